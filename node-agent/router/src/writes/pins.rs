//! Keeps shard keys from changing, and chunks from moving, under a write to many documents.

use std::collections::BTreeMap;

use ballast_control::key::RangeSet;
use ballast_control::{OwnerId, ids};
use ballast_query::Result;
use ballast_shard::{Courier, Failure, PIN_RENEWAL, Step};
use futures::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use super::batch::Batch;
use super::queue::Routed;

impl Batch<'_> {
    /// Sends nothing unless it gets all pins. Waiting for one while it holds others could lock two hand-overs and two
    /// writes in a ring.
    pub(super) async fn send_pinned(
        &mut self,
        pinned: BTreeMap<OwnerId, Vec<RangeSet>>,
        statements: Vec<Routed>,
    ) -> Result<()> {
        let (router, collection, version) = (self.router, self.collection.id, self.collection.version);
        let (pin, shards) = (ids::random(), pinned.keys().copied().collect::<Vec<_>>());
        let (renewal, unpin) = (Step::Pin { collection, pin, ranges: Vec::new() }, Step::Unpin(pin));
        let tell_all = |step| timeout(PIN_RENEWAL, join_all(shards.iter().map(move |&shard| router.step(shard, step))));
        let take = |(shard, ranges)| async move {
            let step = &Step::Pin { collection, pin, ranges };
            let attempt = || async move {
                match router.step(shard, step).await {
                    Err(Failure::Blocked) => Ok(false),
                    taken => taken.map(|_| true),
                }
            };
            router.reach(shard, (collection, version), true, attempt).await
        };
        let pinned_write = async {
            let answers = try_join_all(pinned.into_iter().map(take)).await?;
            for answer in answers {
                match answer {
                    Ok(true) => {}
                    Ok(false) => self.note_queue(),
                    Err(forwards) => self.note_refusal(&forwards),
                }
            }
            if self.refusals.is_pending { Ok(()) } else { self.send(statements).await }
        };
        let renewals = async {
            loop {
                sleep(PIN_RENEWAL).await;
                tell_all(&renewal).await.ok();
            }
        };
        let result = tokio::select! {
            result = pinned_write => result,
            never = renewals => never,
        };
        // A pin that is not taken back expires.
        tell_all(&unpin).await.ok();
        result
    }
}
