//! The recipient's work, from the first question to its decision.

use futures::future::try_join_all;

use super::copies::Copies;
use super::desk::Arrival;
use super::messages::{Ask, Closing, Opening, Parcel, Reply};
use super::post::{Post, Turned, commit, glance};
use super::records::{Foreign, Handover, Passage, Place, Stage, Weight, refusal};
use super::sweep::Sweep;
use crate::draft::Draft;
use crate::feed::Notice;
use crate::holding::Ownership;
use crate::protocol::Failure;
use crate::publication::log_debts;
use crate::store::unpack;
use crate::{derived, receipts};

/// How many parcels are being read, sent or synced at a time.
const LANES: usize = 3;
const MAX_ATTEMPTS: u32 = 16;
/// Once it has pulled this many parcels more than it cloned, writes have to wait for it.
const SPARE_PARCELS: usize = 4;

/// After an error it can begin again, also on another leader.
pub(super) async fn receive(post: &impl Post, passage: &Passage) -> Result<(), Failure> {
    match take_over(post, passage).await {
        Err(Failure::Error(error)) => commit(post, |draft| decline(draft, passage, &error.message).map(Some)).await,
        outcome => outcome,
    }
}

async fn take_over(post: &impl Post, passage: &Passage) -> Result<(), Failure> {
    let handover = match post.ask(passage, Ask::Open).await? {
        Reply::Opened(opening) => fetch(post, passage, &opening).await?,
        Reply::HandedOver(handover) => handover,
        Reply::Over(reason) => return Err(refusal(reason)),
        Reply::Parcel(_) | Reply::NotYet => return Err(Failure::Unknown),
    };
    commit(post, |draft| own(draft, passage, &handover)).await
}

async fn fetch(post: &impl Post, passage: &Passage, opening: &Opening) -> Result<Handover, Failure> {
    post.follow(passage.collection, opening.version).await?;
    let stage = commit(post, |draft| begin(draft, passage, opening).map(Some)).await?;
    if !matches!(stage, Stage::Receiving { attempt: 1, .. }) {
        let mut sweep = Sweep::new(passage, &stage);
        commit(post, |draft| sweep.turn(draft)).await?;
    }
    let fetch = Fetch { post, passage, stage, session: opening.session };
    let cloned = try_join_all((0..LANES).map(|_| fetch.clone_lane())).await?;
    fetch.catch_up(cloned.into_iter().fold(Weight::default(), |sum, lane| sum + lane)).await
}

/// One session.
struct Fetch<'a, P> {
    post: &'a P,
    passage: &'a Passage,
    /// No entry of this session is logged once the shard has left it.
    stage: Stage,
    session: u64,
}

impl<P: Post> Fetch<'_, P> {
    async fn parcel(&self, ask: Ask) -> Result<Parcel, Failure> {
        match self.post.ask(self.passage, ask).await? {
            Reply::Parcel(parcel) => Ok(parcel),
            _ => Err(Failure::Unknown),
        }
    }

    fn with_copies<T>(
        &self,
        draft: &mut Draft<'_>,
        work: impl FnOnce(&mut Copies<'_, '_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.passage.expect(draft, &self.stage)?;
        let holding = self.passage.holding(draft)?;
        work(&mut Copies { draft, collection: self.passage.collection, ownership: holding.ownership()? })
    }

    async fn clone_lane(&self) -> Result<Weight, Failure> {
        let mut weight = Weight::default();
        loop {
            let mut rest = self.parcel(Ask::Copy { session: self.session }).await?.documents;
            if rest.is_empty() {
                return Ok(weight);
            }
            let load = |draft: &mut Draft<'_>| {
                let loaded = self.with_copies(draft, |copies| copies.load(&mut rest))?;
                draft.desk().arrival.iter_mut().for_each(|arrival| arrival.done += loaded.documents.bytes as u64);
                weight = weight + loaded;
                Ok(rest.is_empty().then_some(()))
            };
            commit(self.post, load).await?;
        }
    }

    async fn catch_up(&self, mut weight: Weight) -> Result<Handover, Failure> {
        let (session, mut is_close) = (self.session, false);
        let mut patience = weight.documents.bytes as usize + SPARE_PARCELS * self.post.parcel_bytes();
        loop {
            let look = |draft: &mut Draft<'_>| {
                draft.desk().arrival.iter_mut().for_each(|arrival| arrival.is_cloned = true);
                self.with_copies(draft, |copies| Ok(copies.ownership.settled_version()))
            };
            let (version, is_urgent) = (glance(self.post, look).await?, patience == 0);
            let closing = version.filter(|_| is_close || is_urgent).map(|version| Closing { version, is_urgent });
            let parcel = match self.parcel(Ask::Pull { session, closing }).await {
                Err(Failure::Blocked) => continue,
                parcel => parcel?,
            };
            weight = weight + self.patch(&parcel).await?;
            patience = patience.saturating_sub(parcel.len());
            if let Some(version) = version.filter(|_| parcel.is_last()) {
                match self.post.ask(self.passage, Ask::HandOver { session, version, weight }).await? {
                    Reply::HandedOver(handover) => return Ok(handover),
                    _ => continue,
                }
            }
            // One of the two is building an index.
            if is_close && !parcel.has_more {
                self.post.pause().await;
            }
            is_close |= !parcel.has_more;
        }
    }

    async fn patch(&self, parcel: &Parcel) -> Result<Weight, Failure> {
        let mut weight = Weight::default();
        if parcel.len() == 0 && !parcel.is_last() {
            return Ok(weight);
        }
        let (mut documents, mut pages) = (parcel.documents.clone(), parcel.receipts.clone());
        let mut luggage = parcel.luggage.clone();
        let mut patch = |copies: &mut Copies<'_, '_>| {
            weight = weight + copies.patch(&mut documents)?;
            derived::unpack_luggage(copies.draft, copies.collection, &std::mem::take(&mut luggage));
            unpack(&std::mem::take(&mut pages))
                .try_for_each(|(key, page)| receipts::import(copies.draft, key, page))?;
            // An `_id` that is taken fails the migration before anything has been handed over.
            Ok((documents.is_empty() && (!parcel.is_last() || copies.unpark()?)).then_some(()))
        };
        commit(self.post, |draft| self.with_copies(draft, &mut patch)).await?;
        Ok(weight)
    }
}

fn begin(draft: &mut Draft<'_>, passage: &Passage, opening: &Opening) -> Result<Stage, Failure> {
    let attempt = match passage.place(draft)? {
        Place::Before => 1,
        Place::At(Stage::Receiving { attempt, .. }) if attempt < MAX_ATTEMPTS => attempt + 1,
        Place::At(Stage::Receiving { .. }) => return Err(refusal(format!("the copy broke off {MAX_ATTEMPTS} times"))),
        Place::At(_) | Place::Past => return Err(Failure::Unavailable),
    };
    let holding = passage.holding(draft)?;
    let ownership = holding.ownership()?;
    let is_empty = ownership.ranges.is_empty() && attempt == 1;
    if ownership.shard_key != opening.shard_key || !is_empty && ownership.keeps_id_layout != opening.keeps_id_layout {
        return Err(refusal("the two shards order the collection differently"));
    }
    if ownership.ranges.without(&passage.range) != ownership.ranges {
        return Err(refusal("the recipient owns part of the range already"));
    }
    passage.revise(draft, Weight::default(), |ownership| {
        ownership.foreign = Some((passage.range.clone(), Foreign::Arriving));
        ownership.handed.take_if(|(range, _)| range.intersect(&passage.range).is_some());
        // With the same keys in its store, a cursor's position means the same on both shards.
        if is_empty {
            ownership.keeps_id_layout = opening.keeps_id_layout;
            ownership.renew_indexes(|index| opening.layout_indexes.contains(&index.id));
        }
    });
    let stage = Stage::Receiving { session: opening.session, attempt };
    passage.log(draft, stage.clone());
    let arrival = Arrival { id: passage.id, began: draft.now, done: 0, total: opening.bytes, is_cloned: false };
    draft.desk().arrival = Some(arrival);
    Ok(stage)
}

fn own(draft: &mut Draft<'_>, passage: &Passage, handover: &Handover) -> Turned<()> {
    let Place::At(Stage::Receiving { session, .. }) = passage.place(draft)? else { return Err(Failure::Unavailable) };
    let (holding, collection, now) = (passage.holding(draft)?, passage.collection, draft.now);
    let ownership: &Ownership = holding.ownership()?;
    if session != handover.session {
        return Err(refusal("the recipient's copy is not the one that was handed over"));
    }
    if ownership.next_index != handover.next_index {
        return Err(refusal("an index was added during the hand-over"));
    }
    if !(Copies { draft, collection, ownership }).unpark()? {
        return Ok(None);
    }
    let cluster_time = draft.cluster_time();
    *cluster_time = handover.cluster_time.max(*cluster_time);
    draft.log_notice(Notice::Gained { donor: passage.donor, time: handover.cluster_time }, 0);
    log_debts(draft, collection, passage.donor, &handover.outbox_ends);
    derived::adopt(draft, collection, &passage.range, handover.offsets.clone())?;
    passage.revise(draft, handover.weight, |ownership| ownership.gain(&passage.range));
    passage.log(draft, Stage::Telling(Ok(())));
    // Only the donor knew which keys have just changed. What is no document matches every filter.
    draft.commits().departures.note(collection, &[], now);
    draft.desk().arrival = None;
    Ok(Some(()))
}

pub(super) fn decline(draft: &mut Draft<'_>, passage: &Passage, reason: &str) -> Result<(), Failure> {
    if let Place::Before | Place::At(Stage::Receiving { .. }) = passage.place(draft)? {
        let orphan = |ownership: &mut Ownership| ownership.foreign.iter_mut().for_each(|it| it.1 = Foreign::Orphaned);
        passage.revise(draft, Weight::default(), orphan);
        passage.log(draft, Stage::Telling(Err(reason.into())));
        draft.desk().arrival = None;
    }
    Ok(())
}
