//! Settles what routers have left undone, and forgets decisions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::Shard;
use ballast_replication::Host;
use futures::future::join_all;
use rustc_hash::FxHashMap;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::driver::Courier;
use crate::Shards;
use crate::machine::Replica;
use crate::protocol::{Concern, Decision, Failure, Report, Step, Stepped, Txn, Write, Written};

const INTERVAL: Duration = Duration::from_millis(500);

struct Peers {
    shards: Arc<Shards>,
    host: Arc<Host>,
}

impl Courier for Peers {
    async fn deliver(&self, shard: OwnerId, write: &Write) -> Result<Written, Failure> {
        self.shards.write(&self.host, shard, write).await
    }

    async fn step(&self, shard: OwnerId, step: &Step) -> Result<Stepped, Failure> {
        // A shard is deleted only when it has no decision and nothing prepared.
        if self.host.leader(Shard::group(shard)).is_none() && self.host.catalog().is_deleted(shard) {
            let report = if let Step::Inquire(_) = step { Report::Closed { cut: 0 } } else { Report::Done };
            return Ok(Stepped::from(report));
        }
        self.shards.step(&self.host, shard, step).await
    }
}

/// Each shard has a task of its own, so that one that waits for a lost peer holds up no other.
pub(crate) fn start(shards: &Arc<Shards>, host: &Arc<Host>) {
    let peers = Arc::new(Peers { shards: shards.clone(), host: host.clone() });
    tokio::spawn(async move {
        let mut running: FxHashMap<OwnerId, JoinHandle<()>> = FxHashMap::default();
        loop {
            sleep(INTERVAL).await;
            running.retain(|_, task| !task.is_finished());
            for group in peers.shards.groups() {
                let (shard, mut locked) = (group.id().owner, group.lock());
                if locked.serving().is_some_and(|term| !locked.machine::<Replica>().commits.is_idle(term.epoch)) {
                    let peers = peers.clone();
                    running.entry(shard).or_insert_with(|| tokio::spawn(async move { resolve(&*peers, shard).await }));
                }
            }
        }
    });
}

/// One round for one shard. What fails is left to the next.
pub(crate) async fn resolve(courier: &impl Courier, shard: OwnerId) {
    let Ok(Stepped { report: Report::Undone { in_doubt, decided }, time, .. }) =
        courier.step(shard, &Step::Review).await
    else {
        return;
    };
    let inquiries = join_all(in_doubt.into_iter().map(|txn| async move {
        if let Ok(Stepped { report: Report::Closed { cut }, time, .. }) =
            courier.step(txn.coordinator, &Step::Inquire(txn)).await
        {
            finish(courier, shard, vec![(txn, cut)], time).await;
        }
    }));
    futures::future::join(inquiries, forget(courier, shard, decided, time)).await;
}

async fn forget(courier: &impl Courier, coordinator: OwnerId, mut decided: Vec<(Txn, Decision)>, time: u64) {
    let mut cuts: BTreeMap<OwnerId, Vec<(Txn, u32)>> = BTreeMap::new();
    for (txn, Decision { cut, participants }) in &decided {
        participants.iter().for_each(|&shard| cuts.entry(shard).or_default().push((*txn, *cut)));
    }
    let finishes =
        cuts.into_iter().map(|(shard, cuts)| async move { (shard, finish(courier, shard, cuts, time).await) });
    let finished: BTreeMap<_, _> = join_all(finishes).await.into_iter().collect();
    decided.retain(|(_, decision)| decision.participants.iter().all(|shard| finished[shard]));
    if !decided.is_empty() {
        courier.step(coordinator, &Step::Forget(decided.into_iter().map(|(txn, _)| txn).collect())).await.ok();
    }
}

async fn finish(courier: &impl Courier, shard: OwnerId, cuts: Vec<(Txn, u32)>, after: u64) -> bool {
    courier.step(shard, &Step::Finish(cuts, Concern::default(), after)).await.is_ok()
}
