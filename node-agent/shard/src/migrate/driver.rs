//! What a shard's leader has to do and to report, from its log and the catalog alone.

use ballast_control::OwnerId;
use ballast_control::catalog::{Migration, Phase};

use super::messages::Ask;
use super::post::{Post, commit};
use super::records::{Ending, Passage, Stage, Transit, Weight};
use super::sweep::Sweep;
use super::{donor, recipient};
use crate::draft::Draft;
use crate::holding::Holding;
use crate::machine::Replica;
use crate::protocol::Failure;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Duty {
    Receive,
    Abort(&'static str),
    Tell(Ending),
    Clear(Ending),
}

/// `intent` is the catalog's latest migration of this shard. The catalog may lag, so its absence means nothing.
pub(super) fn duty(replica: &Replica, shard: OwnerId, intent: Option<&Migration>) -> Option<(Passage, Duty)> {
    const RECALLED: Duty = Duty::Abort("the operator recalled it");
    let Some(Transit { passage, stage }) = replica.transit.as_deref().filter(|transit| !transit.has_ended()) else {
        let intent = intent.filter(|intent| replica.transit.as_ref().is_none_or(|last| last.passage.id < intent.id))?;
        let duty = if intent.recipient == shard { Some(Duty::Receive) } else { intent.is_recalled.then_some(RECALLED) };
        return Some((intent.into(), duty?));
    };
    let is_dropped = replica.holdings.get(&passage.collection).is_some_and(|holding| **holding == Holding::Dropped);
    let duty = match stage {
        Stage::Giving if is_dropped => Duty::Abort("the collection was deleted"),
        Stage::Giving if intent.is_some_and(|intent| intent.id == passage.id && intent.is_recalled) => RECALLED,
        Stage::Giving | Stage::HandedOver(_) | Stage::Ended(_) | Stage::Roaming(_) => return None,
        Stage::Receiving { .. } => Duty::Receive,
        Stage::Telling(ending) => Duty::Tell(ending.clone()),
        Stage::Clearing(ending) => Duty::Clear(ending.clone()),
    };
    Some((passage.clone(), duty))
}

/// The phase that the catalog has yet to hear of from this shard, and the reason of a failure. The hand-over is not
/// reported by itself: it lasts a few commits, and the recipient may still decline.
pub(super) fn news(replica: &Replica, shard: OwnerId, intent: &Migration) -> Option<(Phase, Option<String>)> {
    let transit = replica.transit.as_ref().filter(|transit| transit.passage.id == intent.id)?;
    let is_cloned = replica.desk.arrival.as_ref().is_some_and(|arrival| arrival.is_cloned);
    match &transit.stage {
        Stage::Receiving { .. } if is_cloned && intent.phase < Phase::CatchUp => Some((Phase::CatchUp, None)),
        Stage::Telling(Ok(())) | Stage::Ended(Ok(())) if shard == intent.recipient => Some((Phase::Done, None)),
        Stage::Ended(Err(reason)) if shard == intent.donor => Some((Phase::Fail, Some(reason.clone()))),
        _ => None,
    }
}

/// Each duty can be repeated, by this leader or by another.
pub(super) async fn perform(post: &impl Post, passage: &Passage, duty: Duty) -> Result<(), Failure> {
    match duty {
        Duty::Receive => recipient::receive(post, passage).await,
        Duty::Abort(reason) => commit(post, |draft| donor::abort(draft, passage, reason).map(Some)).await,
        Duty::Tell(ending) => {
            post.ask(passage, Ask::Conclude(ending.clone())).await?;
            let told = |draft: &mut Draft<'_>| {
                passage.expect(draft, &Stage::Telling(ending.clone()))?;
                passage.log(draft, if ending.is_ok() { Stage::Ended(Ok(())) } else { Stage::Clearing(ending.clone()) });
                Ok(Some(()))
            };
            commit(post, told).await
        }
        Duty::Clear(ending) => {
            let stage = Stage::Clearing(ending.clone());
            let mut sweep = Sweep::new(passage, &stage);
            let clear = |draft: &mut Draft<'_>| {
                let Some(()) = sweep.turn(draft)? else { return Ok(None) };
                passage.revise(draft, Weight::default(), |ownership| ownership.foreign = None);
                passage.log(draft, Stage::Ended(ending.clone()));
                Ok(Some(()))
            };
            commit(post, clear).await
        }
    }
}
