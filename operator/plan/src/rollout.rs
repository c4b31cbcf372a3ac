//! Decides which Pod is replaced next, and which may be evicted meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ballast_control::NodeId;

use crate::disruption::{Presence, Runner, Standing};

#[derive(Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Done,
    Restart(&'a Runner),
    /// For something that passes by itself.
    Wait(String),
    /// Until a user acts.
    Stuck(String),
    Paused,
}

impl Runner {
    /// Why its Pod is to be replaced.
    pub fn restart_reason(&self) -> Option<&'static str> {
        let reasons = [
            (self.is_volume_going, "its claim was deleted, so it gets a new volume"),
            (self.is_outdated, "its Pod template has changed"),
            (self.awaits_remount, "its volume grows only when it is mounted again"),
        ];
        let reason = reasons.into_iter().find(|(applies, _)| *applies);
        reason.filter(|_| self.presence != Presence::Gone).map(|(_, reason)| reason)
    }

    pub fn complaint(&self) -> Option<String> {
        self.fault.as_ref().map(|fault| format!("{} {fault}", self.name))
    }
}

pub fn next_step(nodes: &[Standing], is_paused: bool) -> Step<'_> {
    let mut due: Vec<_> = nodes.iter().filter(|node| node.runner.restart_reason().is_some()).collect();
    due.sort_by_key(|node| (node.is_caught_up, node.runner.is_cordoned, Reverse(node.runner.slot.id)));
    if is_paused && nodes.iter().any(|node| node.runner.is_unproven || node.runner.restart_reason().is_some()) {
        return Step::Paused;
    }
    if let Some(node) = due.iter().find(|node| hindrance(node, nodes).is_none()) {
        return Step::Restart(&node.runner);
    }
    let unproven = nodes.iter().find(|node| node.runner.is_unproven);
    let wait = due.first().and_then(|node| hindrance(node, nodes)).or(unproven.map(awaited));
    match (wait, nodes.iter().find_map(|node| node.runner.complaint())) {
        (None, _) => Step::Done,
        (Some(_), Some(complaint)) => Step::Stuck(complaint),
        (Some(wait), None) => wait,
    }
}

/// Whether the spec's template has been tried and has yet to run in this pool. Other Pods are spared it meanwhile.
pub fn is_template_suspect(nodes: &[Standing], pool: &str) -> bool {
    let tried = || nodes.iter().map(|node| &node.runner).filter(|it| !it.is_outdated && it.presence != Presence::Gone);
    tried().any(|it| it.presence < Presence::Arriving)
        && !tried().any(|it| it.slot.pool == pool && it.presence >= Presence::Arriving)
}

fn hindrance(node: &Standing, nodes: &[Standing]) -> Option<Step<'static>> {
    let Runner { name, slot, presence, fault, .. } = &node.runner;
    let mut others = nodes.iter().filter(|other| other.runner.slot != *slot);
    // Nodes count here, not groups: those of a Pod with a bad image are whole again once they are rebuilt elsewhere.
    let blocker = match presence {
        // It may only be starting again, on a template that works.
        Presence::Down => (fault.is_none() && is_template_suspect(nodes, &slot.pool)).then_some(node),
        _ if node.is_caught_up => others.find(|other| !other.is_caught_up || other.runner.presence < Presence::Rested),
        // The new template may be its cure, and that of others like it.
        _ => others.find(|other| other.runner.restart_reason().is_none() && other.runner.presence < Presence::Rested),
    };
    blocker.map(awaited).or_else(|| {
        let message = format!("{name} cannot restart yet: {}", node.may_stop.as_ref().err()?);
        let is_last_copy = node.runner.is_volume_going && node.may_stop == node.may_lose;
        Some(if is_last_copy {
            Step::Stuck(format!("the claim was deleted, and {message}"))
        } else {
            Step::Wait(message)
        })
    })
}

fn awaited(node: &Standing) -> Step<'static> {
    Step::Wait(format!("waiting for {} to run and catch up", node.runner.name))
}

/// What Kubernetes is to enforce on evictions, also while no operator runs.
///
/// It counts only the guarded Pods, and a new Pod is not one. So an eviction uses the budget up until an operator has
/// seen the successor catch up.
#[derive(Debug, PartialEq, Eq)]
pub struct Budget {
    /// Any other Pod can be evicted at any time.
    pub guarded: BTreeSet<NodeId>,
    /// Whether one of the guarded Pods may go.
    pub is_open: bool,
}

pub fn budget(nodes: &[Standing]) -> Budget {
    let running = || nodes.iter().filter(|node| node.runner.presence > Presence::Down);
    // Only one, since two that lag in different groups may both be needed in a third.
    let exempt = running()
        .filter(|node| !node.is_caught_up && node.may_stop.is_ok())
        .max_by_key(|node| (node.runner.is_cordoned, node.runner.restart_reason().is_some(), node.runner.slot.id));
    let guarded = || running().filter(|node| Some(*node) != exempt);
    Budget {
        guarded: guarded().map(|node| node.runner.slot.id).collect(),
        is_open: guarded().all(|node| node.is_caught_up && node.may_stop.is_ok())
            && exempt.is_none_or(|node| node.runner.presence < Presence::Steady),
    }
}
