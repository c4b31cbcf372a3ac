//! The stored outcomes of each session's latest retryable write.
//!
//! They lie in pages by statement number, so that a bulk costs few keys and one statement one lookup. A later write
//! of the session overwrites them. Page 0 always names the latest transaction number. The document that a
//! `findAndModify` returned has a page of its own, which only its retry reads.

use std::collections::BTreeMap;
use std::io;

use ballast_control::OwnerId;
use ballast_control::clock::wall_clock;
use ballast_query::{Code, Error};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::draft::Draft;
use crate::entry::{Raw, Receipt, decode, encode};
use crate::layout;
use crate::protocol::{Failure, Outcome, Retry};
use crate::store::Source;

const STATEMENTS_PER_PAGE: u32 = 128;
const IMAGE_PAGE: u32 = u32::MAX;
/// Added to a statement's number for the choice of its shard, which is an outcome of its own.
pub(crate) const CHOICE: u32 = 1 << 31;
/// How long a session's receipts outlast its last write.
pub const SESSION_MINUTES: u32 = 30;

#[derive(Default, Serialize, Deserialize)]
struct Page {
    transaction: i64,
    cluster_time: u64,
    outcomes: BTreeMap<u32, Outcome>,
}

fn load(source: &impl Source, session: &[u8; 16], page: u32) -> io::Result<Option<Page>> {
    source.get(&layout::receipts(session, page))?.map(|bytes| decode(&bytes)).transpose()
}

/// The outcomes that earlier tries of one write left.
pub(crate) struct Earlier {
    retry: Retry,
    page: (u32, Option<Page>),
}

impl Earlier {
    /// `None` for a first try.
    pub(crate) fn find(source: &impl Source, retry: Retry) -> Result<Option<Self>, Failure> {
        match load(source, &retry.session, 0)? {
            Some(Page { transaction, .. }) if transaction > retry.transaction => {
                let message =
                    format!("txnNumber {} is older than the session's latest, {transaction}", retry.transaction);
                Err(Error::new(Code::TRANSACTION_TOO_OLD, message).into())
            }
            Some(page) if page.transaction == retry.transaction => Ok(Some(Self { retry, page: (0, Some(page)) })),
            _ => Ok(None),
        }
    }

    pub(crate) fn outcome(&mut self, source: &impl Source, statement: u32) -> io::Result<Option<Outcome>> {
        let number = statement / STATEMENTS_PER_PAGE;
        if self.page.0 != number {
            self.page = (number, load(source, &self.retry.session, number)?);
        }
        let page = self.page.1.as_ref().filter(|page| page.transaction == self.retry.transaction);
        Ok(page.and_then(|page| page.outcomes.get(&statement).cloned()))
    }
}

/// The keys and values that store `receipts` on top of `source`.
pub(crate) fn pages<'a>(
    source: &impl Source,
    receipts: impl Iterator<Item = &'a Receipt>,
    cluster_time: u64,
) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut open: Vec<(Retry, u32, Page)> = Vec::new();
    for Receipt { retry, statement, outcome } in receipts {
        let own = statement / STATEMENTS_PER_PAGE;
        for number in [0, own] {
            let at = match open.iter().rposition(|(of, page, _)| (of, *page) == (retry, number)) {
                Some(at) => at,
                None => {
                    let stored =
                        load(source, &retry.session, number)?.filter(|page| page.transaction == retry.transaction);
                    let outcomes = stored.unwrap_or_default().outcomes;
                    open.push((*retry, number, Page { transaction: retry.transaction, cluster_time, outcomes }));
                    open.len() - 1
                }
            };
            if number == own {
                open[at].2.outcomes.insert(*statement, outcome.clone());
                break;
            }
        }
    }
    Ok(open
        .into_iter()
        .map(|(retry, number, page)| (layout::receipts(&retry.session, number), encode(&page)))
        .collect())
}

/// It begins as every page does.
type ImagePage<'a> = (i64, u64, Raw<'a>);

pub(crate) fn keep_image(draft: &mut Draft<'_>, retry: Retry, image: &[u8]) {
    let page: ImagePage<'_> = (retry.transaction, (wall_clock() as u64 / 1000 + 1) << 32, Raw(image));
    draft.keep(OwnerId::default(), &layout::receipts(&retry.session, IMAGE_PAGE), &encode(&page));
}

pub(crate) fn image(source: &impl Source, retry: Retry) -> io::Result<Option<Bytes>> {
    let Some(page) = source.get(&layout::receipts(&retry.session, IMAGE_PAGE))? else { return Ok(None) };
    let (transaction, _, image): ImagePage<'_> = decode(&page)?;
    Ok((transaction == retry.transaction).then(|| page.slice_ref(image.0)))
}

pub(crate) fn has_expired(page: &[u8], now_seconds: u64) -> io::Result<bool> {
    let (_, cluster_time): (i64, u64) = decode(page)?;
    Ok((cluster_time >> 32) + u64::from(SESSION_MINUTES) * 60 < now_seconds)
}
