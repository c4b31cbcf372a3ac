//! The donor's answers.

use std::sync::Arc;

use ballast_control::key::RangeSet;
use parking_lot::Mutex;

use super::desk::{Hush, Session};
use super::messages::{Ask, Closing, Opening, Parcel, Reply};
use super::post::{Post, Turned, commit, glance};
use super::records::{Ending, Foreign, Handover, Passage, Place, Stage, Weight};
use super::source::{Copier, Sieve, estimate};
use crate::derived::{self, Luggage};
use crate::draft::Draft;
use crate::protocol::Failure;
use crate::store::{Packed, Source};
use crate::{layout, receipts};

/// The most changes that one pull reads, under the group's lock. With no more than these left, writes may be held.
const PULLED_AT_ONCE: usize = if cfg!(test) { 4 } else { 1024 };

pub(super) async fn serve(post: &impl Post, passage: &Passage, ask: Ask) -> Result<Reply, Failure> {
    match ask {
        Ask::Open => open(post, passage).await,
        Ask::Copy { session } => {
            let copier = glance(post, |draft| Ok(session_of(draft, session)?.copier.clone())).await?;
            let (copier, max_bytes) = (copier.ok_or(Failure::Unavailable)?, post.parcel_bytes());
            let documents = post.aside(move || copier.lock().next(max_bytes)).await?;
            post.throttle(documents.len()).await;
            Ok(Reply::Parcel(Parcel { documents, ..Parcel::default() }))
        }
        Ask::Pull { session, closing } => {
            // The recipient keeps receipts even if the migration fails, so their writes must be committed.
            let (parcel, hush) =
                commit(post, |draft| pull(draft, passage, session, closing, post.parcel_bytes())).await?;
            if hush.is_none() {
                post.throttle(parcel.len()).await;
            }
            Ok(Reply::Parcel(parcel))
        }
        Ask::HandOver { session, version, weight } => {
            commit(post, |draft| hand_over(draft, passage, session, version, weight).map(Some)).await
        }
        Ask::Conclude(ending) => {
            commit(post, |draft| conclude(draft, passage, &ending).map(Some)).await?;
            Ok(Reply::Over(ending.err().unwrap_or_default()))
        }
    }
}

async fn open(post: &impl Post, passage: &Passage) -> Result<Reply, Failure> {
    // A hand-over that is logged must be told even to a recipient whose catalog is ahead.
    post.follow(passage.collection, 0).await.ok();
    let opening = match commit(post, |draft| begin(draft, passage).map(Some)).await? {
        Reply::Opened(opening) => opening,
        other => return Ok(other),
    };
    // The store now has all that was logged before the session began.
    let look =
        |draft: &mut Draft<'_>| Ok((draft.view(), Sieve::new(passage.holding(draft)?.ownership()?, &passage.range)));
    let ((view, sieve), owned) = (glance(post, look).await?, passage.clone());
    let survey = move || {
        let (bytes, clients) =
            (estimate(&view, owned.collection, &sieve)?, receipts::sessions(&view, owned.collection)?);
        Ok((bytes, clients, Arc::new(Mutex::new(Copier::new(view, &owned, sieve)))))
    };
    let (bytes, mut clients, copier) = post.aside(survey).await?;
    let equip = |draft: &mut Draft<'_>| {
        let session = session_of(draft, opening.session)?;
        session.clients.append(&mut clients);
        session.copier = Some(copier.clone());
        Ok(())
    };
    glance(post, equip).await?;
    Ok(Reply::Opened(Opening { bytes, ..opening }))
}

fn begin(draft: &mut Draft<'_>, passage: &Passage) -> Result<Reply, Failure> {
    let is_new = match passage.place(draft)? {
        Place::Before => true,
        Place::At(Stage::Giving) => false,
        Place::At(Stage::HandedOver(handover)) => return Ok(Reply::HandedOver(handover)),
        Place::At(Stage::Ended(Err(reason))) => return Ok(Reply::Over(reason)),
        Place::At(_) | Place::Past => return Ok(Reply::Over("the donor has gone on to other work".into())),
    };
    let (holding, wanted) = (passage.holding(draft)?, RangeSet::from_iter([passage.range.clone()]));
    let Some(ownership) = holding.ownership().ok().filter(|ownership| ownership.ranges.covers(&wanted)) else {
        let reason = "the donor does not own the range";
        return abort(draft, passage, reason).map(|()| Reply::Over(reason.into()));
    };
    if is_new {
        passage.log(draft, Stage::Giving);
    }
    end_session(draft, passage);
    let mut session = Session::new(passage.collection, Sieve::new(ownership, &passage.range).locators);
    session.luggage = Luggage::of(passage.collection, ownership, &passage.range);
    Ok(Reply::Opened(Opening {
        session: draft.desk().session.insert(session).id,
        version: ownership.version,
        shard_key: ownership.shard_key.clone(),
        keeps_id_layout: ownership.keeps_id_layout,
        layout_indexes: ownership.indexes.iter().filter(|index| index.is_layout).map(|index| index.id).collect(),
        bytes: 0,
    }))
}

fn session_of<'a>(draft: &'a mut Draft<'_>, id: u64) -> Result<&'a mut Session, Failure> {
    draft.desk().session.as_mut().filter(|session| session.id == id).ok_or(Failure::Unavailable)
}

fn end_session(draft: &mut Draft<'_>, passage: &Passage) {
    draft.desk().session = None;
    draft.commits().pins.end_hand_over(passage.collection);
    draft.commits().released.notify_waiters();
}

/// Holds back as many writes as can wait by now.
fn hush(draft: &mut Draft<'_>, passage: &Passage, id: u64, closing: Option<Closing>) -> Result<Option<Hush>, Failure> {
    let (holding, collection, now) = (passage.holding(draft)?, passage.collection, draft.now);
    let (ownership, backlog) = (holding.ownership()?, session_of(draft, id)?.backlog());
    // The recipient checks no document against an index, so the donor must have done that.
    let closing = closing.filter(|closing| Some(closing.version) == ownership.settled_version());
    let commits = draft.commits();
    let hush = closing.map(|closing| {
        let is_clear = commits.pins.admit_hand_over(collection, now) && commits.admit_version(collection, now).is_ok();
        match () {
            () if !is_clear || (backlog > PULLED_AT_ONCE && !closing.is_urgent) => Hush::NoPrepares,
            () if commits.has_departure(collection) => Hush::OnlyDecisions,
            () => Hush::Frozen,
        }
    });
    if session_of(draft, id)?.hush(hush, now) {
        draft.commits().released.notify_waiters();
    }
    Ok(hush)
}

fn pull(
    draft: &mut Draft<'_>,
    passage: &Passage,
    id: u64,
    closing: Option<Closing>,
    bytes: usize,
) -> Turned<(Parcel, Option<Hush>)> {
    passage.expect(draft, &Stage::Giving)?;
    let hush = hush(draft, passage, id, closing)?;
    let is_frozen = hush == Some(Hush::Frozen);
    if hush.is_some() && !is_frozen && session_of(draft, id)?.backlog() <= PULLED_AT_ONCE / 2 {
        return Err(Failure::Blocked);
    }
    let sieve = Sieve::new(passage.holding(draft)?.ownership()?, &passage.range);
    let (mut documents, mut pages) = (Packed::default(), Packed::default());
    for _ in 0..PULLED_AT_ONCE {
        let session = session_of(draft, id)?;
        if documents.0.len() + pages.0.len() >= bytes {
            break;
        } else if let Some(locator) = session.take_changed() {
            let found = draft.head().get(&layout::document(passage.collection, &locator, &[]))?.unwrap_or_default();
            let is_within = !found.is_empty() && sieve.passes(&found)?;
            documents.push(&[&locator], &[if is_within { &found } else { &[] }]);
        } else if let Some(client) = session.clients.pop_first() {
            receipts::export(&draft.head(), &client, &mut pages)?;
        } else {
            break;
        }
    }
    let mut unsent = std::mem::take(&mut session_of(draft, id)?.luggage);
    let luggage = unsent.pack(&draft.head(), bytes)?;
    session_of(draft, id)?.luggage = unsent;
    let has_more = session_of(draft, id)?.backlog() > 0;
    Ok(Some((Parcel { documents: documents.0.into(), receipts: pages.0.into(), luggage, has_more, is_frozen }, hush)))
}

fn hand_over(
    draft: &mut Draft<'_>,
    passage: &Passage,
    id: u64,
    version: u64,
    weight: Weight,
) -> Result<Reply, Failure> {
    passage.expect(draft, &Stage::Giving)?;
    let hush = hush(draft, passage, id, Some(Closing { version, is_urgent: false }))?;
    if hush != Some(Hush::Frozen) || session_of(draft, id)?.backlog() > 0 {
        return Ok(Reply::NotYet);
    }
    let next_index = passage.holding(draft)?.ownership()?.next_index;
    let offsets = derived::offsets_of(draft, passage.collection, &passage.range)?;
    passage.revise(draft, -weight, |ownership| {
        ownership.ranges = ownership.ranges.without(&passage.range);
        ownership.foreign = Some((passage.range.clone(), Foreign::Lent));
        ownership.handed = Some((passage.range.clone(), passage.recipient));
    });
    // Every change to the range has been pulled, so it is committed and in its outbox.
    let outbox_ends = draft.outboxes().ends(passage.collection);
    let handover =
        Handover { session: id, weight, next_index, cluster_time: *draft.cluster_time(), outbox_ends, offsets };
    passage.log(draft, Stage::HandedOver(handover.clone()));
    end_session(draft, passage);
    Ok(Reply::HandedOver(handover))
}

/// The first of hand-over and abort decides.
pub(super) fn abort(draft: &mut Draft<'_>, passage: &Passage, reason: &str) -> Result<(), Failure> {
    if let Place::Before | Place::At(Stage::Giving) = passage.place(draft)? {
        passage.log(draft, Stage::Ended(Err(reason.into())));
        end_session(draft, passage);
    }
    Ok(())
}

pub(super) fn conclude(draft: &mut Draft<'_>, passage: &Passage, ending: &Ending) -> Result<(), Failure> {
    match (passage.place(draft)?, ending) {
        (Place::At(Stage::HandedOver(_)), Ok(())) => {
            let orphaned = Some((passage.range.clone(), Foreign::Orphaned));
            passage.revise(draft, Weight::default(), |ownership| ownership.foreign = orphaned);
            passage.log(draft, Stage::Clearing(Ok(())));
        }
        (Place::At(Stage::HandedOver(handover)), Err(_)) => {
            passage.revise(draft, handover.weight, |ownership| ownership.gain(&passage.range));
            passage.log(draft, Stage::Ended(ending.clone()));
        }
        (_, Err(reason)) => abort(draft, passage, reason)?,
        (_, Ok(())) => {}
    }
    Ok(())
}
