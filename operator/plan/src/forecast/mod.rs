//! What a change would move: the real planners, run on a copy in which every move ends at once.

mod estimates;
mod rehearsal;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::rehearsal::Rehearsal;
use crate::coordinator::Observation;
use crate::status::{MoveKind, MovePhase, moves};
use crate::{Declared, Status, assess, status};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// These count replicas.
    pub nodes: Vec<Shift>,
    /// These count chunks.
    pub shards: Vec<Shift>,
    pub moves: Vec<Flow>,
    /// Of all moves.
    pub bytes: u64,
    /// The least that the bandwidth allows.
    pub seconds: u64,
    /// The partitions and shards that get another preferred leader.
    pub leaders: usize,
    /// What would still be wrong in the end.
    pub obstacles: Vec<String>,
    /// False if time ran out before the planners came to rest.
    pub complete: bool,
}

/// A node or shard. It has no share where it does not exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shift {
    pub name: String,
    pub zone: Option<String>,
    pub before: Option<Share>,
    pub after: Option<Share>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub count: u64,
    pub bytes: u64,
}

/// The moves of one collection, topic or shard from one place to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub kind: MoveKind,
    pub name: String,
    /// `None` for added replicas.
    pub from: Option<String>,
    pub to: String,
    #[serde(flatten)]
    pub amount: Share,
}

/// `declared` has the change, and a record for each node that it adds. It gives up once `is_late` says so.
pub fn forecast(declared: &Declared, observation: &Observation, now: i64, is_late: impl Fn() -> bool) -> Forecast {
    let mut rehearsal = Rehearsal::new(declared, observation, now);
    let (mut flows, mut complete) = (BTreeMap::<_, Share>::new(), false);
    while !complete && !is_late() {
        complete = !rehearsal.plan();
        for running in moves(declared.cluster_name(), &rehearsal.observation) {
            if let Some(to) = running.to.filter(|_| running.phase != MovePhase::Retire) {
                let amount = flows.entry((running.kind, running.name, running.from, to)).or_default();
                *amount = Share { count: amount.count + 1, bytes: amount.bytes + running.bytes };
            }
        }
        complete &= !rehearsal.finish();
    }
    let (before, after) =
        (status::status(declared, observation), assess(declared, &rehearsal.observation, rehearsal.now));
    let bytes: u64 = flows.values().map(|amount| amount.bytes).sum();
    let senders = before.nodes.len().max(after.nodes.len()) as u64;
    Forecast {
        nodes: shifts(&before, &after, |status| {
            let nodes = status.nodes.iter();
            nodes
                .map(|it| (it.name.clone(), Some(it.zone.clone()), Share { count: it.replicas, bytes: it.bytes }))
                .collect()
        }),
        shards: shifts(&before, &after, |status| {
            let shards = status.shards.iter();
            shards
                .map(|it| (it.name.clone(), it.zone.clone(), Share { count: it.chunks, bytes: it.group.bytes }))
                .collect()
        }),
        moves: flows
            .into_iter()
            .map(|((kind, name, from, to), amount)| Flow { kind, name, from, to, amount })
            .collect(),
        bytes,
        seconds: bytes.div_ceil(rehearsal.observation.catalog.balancing().bandwidth.saturating_mul(senders).max(1)),
        leaders: observation
            .catalog
            .groups()
            .filter(|old| {
                rehearsal
                    .observation
                    .catalog
                    .group(old.id)
                    .is_some_and(|new| new.replicas.first() != old.replicas.first())
            })
            .count(),
        obstacles: obstacles(&after),
        complete,
    }
}

/// Those that exist now, and then the new ones.
fn shifts(
    before: &Status,
    after: &Status,
    shares: impl Fn(&Status) -> Vec<(String, Option<String>, Share)>,
) -> Vec<Shift> {
    let old = shares(before).into_iter();
    let mut shifts: Vec<_> =
        old.map(|(name, zone, share)| Shift { name, zone, before: Some(share), after: None }).collect();
    for (name, zone, share) in shares(after) {
        match shifts.iter_mut().find(|shift| shift.name == name) {
            Some(shift) => shift.after = Some(share),
            None => shifts.push(Shift { name, zone, before: None, after: Some(share) }),
        }
    }
    shifts
}

/// Leaves out what agents would see to, such as building an index.
fn obstacles(status: &Status) -> Vec<String> {
    let mut obstacles = Vec::new();
    for report in &status.resources {
        let findings = report.conditions.iter().filter(|it| !it.status && (it.is_moving || !it.is_routine()));
        obstacles.extend(findings.map(|finding| format!("{}: {}", report.key, finding.message)));
    }
    obstacles.dedup();
    obstacles
}
