//! The stored outcomes of each session's latest retryable write.
//!
//! They lie in pages by statement number, so that a bulk costs few keys and one statement one lookup. A later write
//! of the session overwrites them. Page 0 always names the latest transaction number. The document that a
//! `findAndModify` returned has a page of its own, which only its retry reads.
//!
//! A receipt does not name its document, so a migration copies all receipts of the sessions that have written to its
//! collection. That does no harm, since a statement takes effect on one shard only.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use ballast_control::OwnerId;
use ballast_control::clock::wall_clock;
use ballast_control::key::KeyRange;
use ballast_query::{Code, Error};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::draft::Draft;
use crate::entry::{Operation, Raw, Receipt, decode, encode};
use crate::index::IndexChanges;
use crate::layout;
use crate::protocol::{Failure, Outcome, Retry};
use crate::store::{Packed, Source};

const STATEMENTS_PER_PAGE: u32 = 128;
const IMAGE_PAGE: u32 = u32::MAX;
/// Added to a statement's number for the choice of its shard, which is an outcome of its own.
pub(crate) const CHOICE: u32 = 1 << 31;
/// How long a session's receipts outlast its last write.
pub const SESSION_MINUTES: u32 = 30;

#[derive(Serialize, Deserialize)]
struct Page {
    transaction: i64,
    cluster_time: u64,
    /// The one that the session has written to, or `None` for several.
    collection: Option<OwnerId>,
    outcomes: BTreeMap<u32, Outcome>,
}

impl Page {
    /// The later transaction stands, and within one the later outcome.
    fn merge(self, other: Self) -> Self {
        let collection = self.collection.filter(|_| self.collection == other.collection);
        let (old, mut new) = if self.transaction > other.transaction { (other, self) } else { (self, other) };
        if old.transaction == new.transaction {
            let news = std::mem::replace(&mut new.outcomes, old.outcomes);
            for (statement, outcome) in news {
                if new.outcomes.get(&statement).is_none_or(|known| lateness(known) < lateness(&outcome)) {
                    new.outcomes.insert(statement, outcome);
                }
            }
        }
        Self { collection, cluster_time: old.cluster_time.max(new.cluster_time), ..new }
    }
}

/// Orders what different shards can know of one statement. The shard that an upsert went on to knows only an insert.
fn lateness(outcome: &Outcome) -> (u8, u32) {
    match outcome {
        Outcome::Missed(attempt) => (0, *attempt),
        Outcome::Chose(choice) => (0, choice.attempt),
        Outcome::Done { changed: 1.., .. } => (2, 0),
        Outcome::Upserted(_) => (3, 0),
        _ => (1, 0),
    }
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
    receipts: impl Iterator<Item = (OwnerId, &'a Receipt)>,
    cluster_time: u64,
) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut open: Vec<(Retry, u32, Page)> = Vec::new();
    for (collection, Receipt { retry, statement, outcome }) in receipts {
        let own = statement / STATEMENTS_PER_PAGE;
        for number in [0, own] {
            let at = match open.iter().rposition(|(of, page, _)| (of, *page) == (retry, number)) {
                Some(at) => at,
                None => {
                    let (collection, outcomes) = (Some(collection), BTreeMap::new());
                    let mut page = Page { transaction: retry.transaction, cluster_time, collection, outcomes };
                    if let Some(stored) = load(source, &retry.session, number)? {
                        page = stored.merge(page);
                    }
                    open.push((*retry, number, page));
                    open.len() - 1
                }
            };
            let page = &mut open[at].2;
            page.collection.take_if(|only| *only != collection);
            if number == own {
                // A migration may have brought a later transaction while this one was prepared.
                // Another copy's run may have got less far.
                let is_news = page.outcomes.get(statement).is_none_or(|known| lateness(known) <= lateness(outcome));
                if page.transaction == retry.transaction && is_news {
                    page.outcomes.insert(*statement, outcome.clone());
                }
                break;
            }
        }
    }
    // Merged receipts come in any order, and the last value of a key stands.
    open.sort_by_key(|(retry, ..)| retry.transaction);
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

/// For a write that another copy has run, and that its session may have left behind.
pub(crate) fn keep_image_unless_outdated(draft: &mut Draft<'_>, retry: Retry, image: &[u8]) -> io::Result<()> {
    let stored = draft.head().get(&layout::receipts(&retry.session, IMAGE_PAGE))?;
    if stored.map(|page| decode::<i64>(&page)).transpose()?.is_none_or(|latest| latest < retry.transaction) {
        keep_image(draft, retry, image);
    }
    Ok(())
}

pub(crate) fn image(source: &impl Source, retry: Retry) -> io::Result<Option<Bytes>> {
    let Some(page) = source.get(&layout::receipts(&retry.session, IMAGE_PAGE))? else { return Ok(None) };
    let (transaction, _, image): ImagePage<'_> = decode(&page)?;
    Ok((transaction == retry.transaction).then(|| page.slice_ref(image.0)))
}

/// The sessions that may have written to a collection.
pub(crate) fn sessions(source: &impl Source, collection: OwnerId) -> io::Result<BTreeSet<[u8; 16]>> {
    let mut sessions = BTreeSet::new();
    for pair in source.scan(&KeyRange::prefixed(layout::RECEIPTS)) {
        let (key, page) = pair?;
        if let Some((session, [0, 0, 0, 0])) = key[layout::RECEIPTS.len()..].split_first_chunk()
            && decode::<(i64, u64, Option<OwnerId>)>(&page)?.2.is_none_or(|only| only == collection)
        {
            sessions.insert(*session);
        }
    }
    Ok(sessions)
}

/// Adds the keys and pages of a session's latest write.
pub(crate) fn export(source: &impl Source, session: &[u8; 16], out: &mut Packed) -> io::Result<()> {
    let mut latest = None;
    for pair in source.scan(&KeyRange::prefixed(&[layout::RECEIPTS, session].concat())) {
        let (key, page) = pair?;
        let transaction: i64 = decode(&page)?;
        if transaction == *latest.get_or_insert(transaction) {
            out.push(&[&key], &[&page]);
        }
    }
    Ok(())
}

/// Logs what a page from another shard adds.
pub(crate) fn import(draft: &mut Draft<'_>, key: &[u8], page: &[u8]) -> io::Result<()> {
    let own = draft.head().get(key)?;
    let merged = match &own {
        None => page.to_vec(),
        Some(own) if !key.ends_with(&IMAGE_PAGE.to_be_bytes()) => encode(&decode::<Page>(own)?.merge(decode(page)?)),
        Some(own) if decode::<i64>(own)? < decode(page)? => page.to_vec(),
        Some(_) => return Ok(()),
    };
    if own.as_deref() != Some(&merged[..]) {
        let keep = Operation::Keep { key: Raw(key), value: Raw(&merged) };
        draft.log_migration(OwnerId::default(), keep, IndexChanges::default());
    }
    Ok(())
}

pub(crate) fn has_expired(page: &[u8], now_seconds: u64) -> io::Result<bool> {
    let (_, cluster_time): (i64, u64) = decode(page)?;
    Ok((cluster_time >> 32) + u64::from(SESSION_MINUTES) * 60 < now_seconds)
}
