//! Asks the shards of one stream, and follows which there are.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ballast_control::catalog::Catalog;
use ballast_control::{OwnerId, ids};
use ballast_query::{Code, Error, Result};
use ballast_shard::{Failure, Heard, Listen, NameEnding, Standing, Token, ordered_shards};
use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, timeout};

use super::Options;
use super::merge::{Merge, Source};
use crate::Router;
use crate::memory::Use;

/// The log that one round reads from all shards together.
const ROUND_BYTES: usize = 2 << 20;
/// What each shard reads while memory is short, and for a stream that waits. It takes no share of the pool.
const MIN_PAGE_BYTES: usize = 32 << 10;
/// How often all shards hear that the stream is still there.
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
const REMINDER_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Sources {
    pub(super) merge: Merge,
    /// What all its requests share.
    request: Listen,
    /// The last that was looked through for shards.
    catalog: Weak<Catalog>,
    reminded: Instant,
}

impl Router {
    /// `None` once the shard has been removed.
    async fn ask_feed<T, F>(&self, shard: OwnerId, ask: impl Fn() -> F) -> Result<Option<T>>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let attempt = || async {
            match ask().await {
                Err(_) if self.host.catalog().is_deleted(shard) => Ok(None),
                answer => answer.map(Some),
            }
        };
        self.persist(shard, None, true, attempt).await
    }

    /// `None` for each shard that has been removed.
    async fn standings(&self, shards: &[OwnerId]) -> Result<Vec<Option<Standing>>> {
        let ask = |&shard: &OwnerId| self.ask_feed(shard, move || self.shards.standing(&self.host, shard));
        try_join_all(shards.iter().map(ask).collect::<Vec<_>>()).await
    }
}

impl Sources {
    /// Without a start, it has each change that begins after this call, and none that was answered before it.
    pub(super) async fn open(router: &Router, options: &Options) -> Result<Self> {
        let shards: Vec<_> = ordered_shards(&router.host.catalog()).collect();
        let standings: Vec<_> = router.standings(&shards).await?.into_iter().flatten().collect();
        let Some(latest) = standings.iter().map(|standing| standing.time).max() else {
            return Err(Error::new(Code::HOST_UNREACHABLE, "the cluster has no shard yet"));
        };
        let mut merge = Merge::new(options.start.unwrap_or(Token::after(latest)), latest);
        let partners = standings.iter().flat_map(|standing| standing.partners.keys());
        shards.iter().chain(partners).for_each(|&shard| merge.add(shard));
        let request = Listen::first(options.watched.clone(), options.full_document, ids::random());
        let mut sources = Self { merge, request, catalog: Weak::new(), reminded: Instant::now() };
        sources.follow_catalog(router).await?;
        sources.level(router, sources.merge.position()).await.map(|()| sources)
    }

    /// Must come between hearing from shards and taking events.
    pub(super) async fn follow_catalog(&mut self, router: &Router) -> Result<()> {
        loop {
            let catalog = router.host.catalog();
            if Arc::as_ptr(&catalog) != self.catalog.as_ptr() {
                ordered_shards(&catalog).for_each(|shard| self.merge.add(shard));
                self.catalog = Arc::downgrade(&catalog);
            }
            let is_gone = |shard| catalog.shard(shard).is_none() && catalog.is_deleted(shard);
            if !self.merge.shards().any(is_gone) {
                return Ok(());
            }
            let rest: Vec<_> = self.merge.shards().filter(|&shard| !is_gone(shard)).collect();
            if let Some(standings) = router.standings(&rest).await?.into_iter().collect::<Option<Vec<_>>>() {
                self.merge.settle(&standings, is_gone)?;
            }
        }
    }

    /// A shard that is being removed waits only for streams that it hears from, and a backlog may keep one from asking.
    pub(super) async fn remind(&mut self, router: &Router, delivered: Token) {
        if self.reminded.elapsed() < REMINDER_INTERVAL {
            return;
        }
        self.reminded = Instant::now();
        let remind = |shard| {
            let listen = Listen { after: u64::MAX, delivered: delivered.passed_on(shard), ..self.request.clone() };
            async move { router.shards.listen(&router.host, shard, &listen).await.ok() }
        };
        let reminders: Vec<_> = self.merge.shards().map(remind).collect();
        timeout(REMINDER_PATIENCE, join_all(reminders)).await.ok();
    }

    /// Waits until some shard has an event, or each has waited in vain.
    pub(super) async fn listen(&mut self, router: &Router, delivered: Token, wait: Duration) -> Result<()> {
        let request = |(shard, source)| {
            (shard, Listen { wait, max_bytes: MIN_PAGE_BYTES, ..self.request_for(shard, source, delivered) })
        };
        let mut answers = ask_all(router, self.merge.empty().map(request).collect());
        while self.merge.is_idle()
            && let Some(answer) = answers.next().await
        {
            let Some((shard, heard)) = answer? else { break };
            self.merge.hear(shard, heard);
        }
        Ok(())
    }

    /// Brings the shards that hold the stream back up to the others.
    pub(super) async fn level(&mut self, router: &Router, delivered: Token) -> Result<()> {
        let (reach, mut memory) = (self.merge.latest(), router.cursor_memory.share());
        let round_bytes = if memory.resize_for(Use::Transit, ROUND_BYTES) { ROUND_BYTES } else { 0 };
        let max_bytes = (round_bytes / self.merge.shards().count().max(1)).max(MIN_PAGE_BYTES);
        let request =
            |(shard, source)| (shard, Listen { reach, max_bytes, ..self.request_for(shard, source, delivered) });
        let mut answers = ask_all(router, self.merge.lagging().map(request).collect());
        while let Some(answer) = answers.next().await {
            if let Some((shard, heard)) = answer? {
                self.merge.hear(shard, heard);
            }
        }
        Ok(())
    }

    /// Of all shards' events for one drop or rename, only the last counts. So no change under the old name follows it.
    pub(super) async fn is_last(&self, router: &Router, ending: &NameEnding, token: Token) -> Result<bool> {
        let ask = |shard| router.ask_feed(shard, move || router.shards.ends_later(&router.host, shard, ending, token));
        let others: Vec<_> = self.merge.shards().filter(|&shard| shard != token.shard).map(ask).collect();
        Ok(!try_join_all(others).await?.contains(&Some(true)))
    }

    fn request_for(&self, shard: OwnerId, source: &Source, delivered: Token) -> Listen {
        let (after, offset, delivered) = (source.after, source.offset, delivered.passed_on(shard));
        Listen { after, offset, delivered, ..self.request.clone() }
    }
}

fn ask_all(
    router: &Router,
    requests: Vec<(OwnerId, Listen)>,
) -> FuturesUnordered<impl Future<Output = Result<Option<(OwnerId, Heard)>>>> {
    let ask = move |(shard, listen): (OwnerId, Listen)| async move {
        let heard = router.ask_feed(shard, || router.shards.listen(&router.host, shard, &listen)).await?;
        Ok(heard.map(|heard| (shard, heard)))
    };
    requests.into_iter().map(ask).collect()
}
