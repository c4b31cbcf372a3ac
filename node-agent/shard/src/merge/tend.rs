//! Runs an exchange for each copy that this node serves.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::ShardKind;
use ballast_control::{Epoch, GroupId, ids};
use ballast_replication::{Group, Host};
use futures::future::{join, join_all};
use rustc_hash::FxHashMap;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::exchange::{Exchange, Peer, Progress};
use super::ledger::{Cursor, Standing, keep};
use super::purge::Purge;
use super::version::Origin;
use crate::draft::{self, Draft};
use crate::gate::Gate;
use crate::machine::Replica;
use crate::protocol::Failure;
use crate::{Shards, layout};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_PURGE_PAUSE: Duration = Duration::from_secs(60);

pub(crate) async fn tend(shards: Arc<Shards>, host: Arc<Host>) {
    let (mut catalogs, mut leaders) = (host.catalog_changes(), host.leader_changes());
    let mut running: FxHashMap<(GroupId, Epoch), JoinHandle<()>> = FxHashMap::default();
    loop {
        let catalog = catalogs.borrow_and_update().clone();
        let mut serving = FxHashMap::default();
        for shard in catalog.shards().filter(|shard| shard.kind == ShardKind::AnyReplica) {
            for group in shard.groups().filter_map(|copy| host.group(copy)) {
                let term = group.lock().serving();
                serving.extend(term.map(|term| ((group.id(), term.epoch), (group, shard.groups().count() as u32))));
            }
        }
        for ((copy, _), task) in running.extract_if(|key, _| !serving.contains_key(key)).collect::<Vec<_>>() {
            task.abort();
            task.await.ok();
            shards.signals.exchanges.0.write().remove(&copy);
        }
        for (key, (group, copies)) in serving {
            running.entry(key).or_insert_with(|| tokio::spawn(serve(shards.clone(), host.clone(), group, copies)));
        }
        tokio::select! {
            Ok(()) = catalogs.changed() => {}
            Ok(()) = leaders.changed() => {}
        }
    }
}

async fn serve(shards: Arc<Shards>, host: Arc<Host>, group: Arc<Group>, copies: u32) {
    let gate = &Gate { host: &host, signals: &shards.signals, group };
    let exchange = &Arc::new(insist(|| gate.open_exchange(copies)).await);
    shards.signals.exchanges.0.write().insert(gate.group.id(), exchange.clone());
    let others = (0..copies).filter(|&copy| copy != gate.group.id().index);
    let traffic = others.map(|copy| join(exchange.keep_pulling(gate, copy), exchange.keep_pushing(gate, copy)));
    let upkeep = async {
        gate.become_whole(exchange).await;
        gate.keep_purging(exchange).await;
    };
    join(join_all(traffic), upkeep).await;
}

async fn insist<T, F: Future<Output = Result<T, Failure>>>(attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(failure) => tracing::debug!(?failure, "a copy cannot log its standing yet"),
        }
        sleep(RETRY_PAUSE).await;
    }
}

impl Gate<'_> {
    async fn open_exchange(&self, copies: u32) -> Result<Exchange, Failure> {
        // A copy that has lost entries may have acknowledged them, and others may hold the writes that it made.
        let look = self
            .pass_for_any(|locked, _| Ok((locked.history().last_loss(), locked.machine::<Replica>().ledger.standing)));
        let (last_loss, known) = look.await?;
        if known.is_none_or(|known| known.last_loss < last_loss) {
            self.log(|draft| {
                (0..copies).for_each(|copy| draft.forget(&layout::cursor(copy)));
                keep(draft, layout::STANDING, &Standing { origin: Origin(ids::random()), is_whole: false, last_loss });
            })
            .await?;
            // After a restart, it must be known for a copy before its log is applied, or it could be erased unasked.
            self.flush_store().await?;
        }
        self.pass_for_any(|locked, _| {
            let Replica { ledger, store, .. } = locked.machine::<Replica>();
            let cursor = |copy| Cursor::load(&**store, copy).map(|cursor| Mutex::new((cursor, cursor.read)));
            let others = (0..copies).filter(|&copy| copy != self.group.id().index);
            let peers = others.map(|copy| (copy, Peer::default())).collect();
            Ok(Exchange {
                group: self.group.clone(),
                origin: ledger.origin(),
                latest: ledger.latest.subscribe(),
                progress: watch::Sender::new(Progress { is_whole: ledger.is_whole(), round: 1, overdue: 0, peers }),
                cursors: (0..copies).map(cursor).collect::<Result<_, _>>()?,
            })
        })
        .await
    }

    /// Any one of the others may hold the last copy of a write that this one's forerunner made a majority for. A copy
    /// that has lost nothing is as old as its shard, which must be able to start while a node is down.
    async fn become_whole(&self, exchange: &Exchange) {
        let standing = self.group.lock().machine::<Replica>().ledger.standing;
        let Some(standing) = standing.filter(|standing| !standing.is_whole) else { return };
        let needed = if standing.last_loss == Epoch::default() { exchange.majority() } else { exchange.copies() };
        exchange.until(|progress| progress.count(|_, peer| peer.round > 0) >= needed).await;
        let whole = &Standing { is_whole: true, ..standing };
        insist(|| self.log(|draft| keep(draft, layout::STANDING, whole))).await;
        exchange.progress.send_modify(|progress| progress.is_whole = true);
        self.group.stir();
        tracing::info!(group = %self.group.id(), "the copy has merged the others, and serves");
    }

    /// Never returns. It has no timer while nothing is written, or while a copy is away.
    async fn keep_purging(&self, exchange: &Exchange) {
        let (mut latest, mut clean_until, mut flushed) = (exchange.latest.clone(), 0, 0);
        while let Ok(until) = latest.wait_for(|&latest| latest > clean_until).await.map(|latest| *latest) {
            if std::mem::take(&mut self.group.lock().machine::<Replica>().ledger.needs_review) {
                clean_until = 0;
            }
            let pause = Duration::from_secs(self.host.catalog().mongo_setting("ttlMonitorSleepSecs"));
            sleep(pause.min(MAX_PURGE_PAUSE)).await;
            let mut origins = Vec::new();
            let everywhere = |progress: &Progress| -> Vec<_> {
                progress.peers.values().filter(|peer| peer.merged >= until).map(|peer| peer.state.origin).collect()
            };
            let is_everywhere = |progress: &Progress| {
                origins = everywhere(progress);
                origins.len() == progress.peers.len()
            };
            exchange.until(is_everywhere).await;
            // It only keeps a salvage short, so it may fail.
            let shared = Cursor { origin: exchange.origin, read: until, ..Cursor::default() };
            self.log(|draft| keep(draft, &layout::cursor(self.group.id().index), &shared)).await.ok();
            let round = exchange.begin_round();
            exchange.until(|progress| progress.peers.values().all(|peer| peer.round >= round)).await;
            if everywhere(&exchange.progress.borrow()) != origins {
                continue;
            }
            let catalog = self.host.catalog();
            let leaderless = catalog.records().filter(|collection| collection.kind == ShardKind::AnyReplica);
            let moving = leaderless.filter(|collection| catalog.chunks(collection).migrations().next().is_some());
            let mut purge = Purge::new(clean_until, until, flushed, moving.map(|collection| collection.id).collect());
            match self.run(&mut purge, None).await {
                Ok(_) => clean_until = purge.clean_until,
                Err(failure) => tracing::debug!(group = %self.group.id(), ?failure, "tombstones go in a later round"),
            }
            if purge.awaits_flush && exchange.flush_others(self, &origins).await {
                flushed = until;
            }
        }
    }

    /// Returns once the entries are committed.
    async fn log(&self, fill: impl FnOnce(&mut Draft<'_>)) -> Result<(), Failure> {
        let commit = self.pass_for_any(|locked, _| {
            draft::append(locked, 0, |draft| {
                fill(draft);
                Ok(())
            })?;
            let end = locked.log().end();
            Ok(locked.committed(end))
        });
        commit.await?.await.or(Err(Failure::Unavailable))
    }
}
