//! Keeps shard keys from changing under a write to many documents.

use std::collections::BTreeSet;

use ballast_control::{OwnerId, ids};
use ballast_query::Result;
use ballast_shard::{Courier, PIN_RENEWAL, Step};
use futures::future::{join_all, try_join_all};
use tokio::time::{sleep, timeout};

use crate::Router;

impl Router {
    pub(super) async fn while_pinned(
        &self,
        collection: OwnerId,
        shards: &BTreeSet<OwnerId>,
        write: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let id = ids::random();
        let (pin, unpin) = (Step::Pin { collection, pin: id }, Step::Unpin(id));
        let tell_all = |step| timeout(PIN_RENEWAL, join_all(shards.iter().map(move |&shard| self.step(shard, step))));
        let pinned_write = async {
            try_join_all(shards.iter().map(|&shard| {
                self.persist(shard, None, true, {
                    let pin = &pin;
                    move || self.step(shard, pin)
                })
            }))
            .await?;
            write.await
        };
        let renewals = async {
            loop {
                sleep(PIN_RENEWAL).await;
                tell_all(&pin).await.ok();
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
