//! Deletes the Pod of a node that is neither declared nor in the catalog, and then its claim if that holds nothing.
//!
//! The Pod goes first. One that ran on a deleted claim could be declared again, and would lose its data at its next start.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::NodeId;
use ballast_plan::Slot;

use super::{Board, Turns, Work, spare_claims};
use crate::kubernetes::api::Trouble;
use crate::kubernetes::snapshot::{Life, Snapshot};

#[derive(Debug, PartialEq)]
enum Chore {
    RemovePod { name: String, uid: String },
    RemoveClaim(Slot),
}

/// The nodes that this operator has seen before they were emptied. The catalog's word on any other may be about an
/// earlier life of that number, as when it was restored from a backup.
#[derive(Default)]
struct Witnessed(BTreeMap<NodeId, Slot>);

impl Witnessed {
    fn chores(&mut self, snapshot: &Snapshot, slots: &[Slot], emptied: &BTreeSet<NodeId>) -> Vec<Chore> {
        let places: BTreeSet<_> = slots.iter().map(|slot| (&slot.pool, slot.ordinal)).collect();
        let is_wanted = |slot: &Slot| places.contains(&(&slot.pool, slot.ordinal));
        let surplus: Vec<_> = snapshot.pods.iter().filter(|(_, pod)| !is_wanted(&pod.slot)).collect();
        self.0.retain(|id, slot| emptied.contains(id) && !is_wanted(slot));
        self.0.extend(slots.iter().filter(|slot| !emptied.contains(&slot.id)).map(|slot| (slot.id, slot.clone())));
        let running = surplus.iter().filter(|(_, pod)| pod.life != Life::Terminating);
        let pods = running.map(|&(name, pod)| Chore::RemovePod { name: name.clone(), uid: pod.uid.clone() });
        let has_pod = |id| surplus.iter().any(|(_, pod)| pod.slot.id == id);
        let claims = self.0.values().filter(|slot| !is_wanted(slot) && !has_pod(slot.id));
        pods.chain(claims.cloned().map(Chore::RemoveClaim)).collect()
    }
}

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble, mut witnessed) = (Turns::of(board), Trouble::default(), Witnessed::default());
    loop {
        let judgement = turns.next().await;
        let Some((cluster, emptied)) =
            judgement.snapshot.staying_cluster().filter(|it| !it.spec.paused).zip(judgement.emptied.as_ref())
        else {
            continue;
        };
        // Each rests on the latest judgement, since the node may be declared again at any moment.
        for chore in witnessed.chores(&judgement.snapshot, &judgement.slots, emptied) {
            turns.again = true;
            if turns.judgements.has_changed().unwrap_or(true) {
                break;
            }
            let outcome = match &chore {
                Chore::RemovePod { name, uid } => work.delete_pod(name, uid, None).await,
                Chore::RemoveClaim(slot) => spare_claims::remove(&work.context.client, cluster, slot).await,
            };
            if let (Some(()), Chore::RemoveClaim(slot)) = (trouble.check("remove a node", outcome), chore) {
                witnessed.0.remove(&slot.id);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::fixtures::{pod_mut, running, slot};

    #[test]
    fn a_claim_goes_after_its_pod_and_only_if_its_node_was_empty_and_is_not_wanted_again() {
        let (mut snapshot, mut witnessed, emptied) = (running(4), Witnessed::default(), [1, 3].map(NodeId).into());
        assert_eq!(witnessed.chores(&snapshot, &[0, 1, 2, 3].map(slot), &BTreeSet::new()), []);

        pod_mut(&mut snapshot, "demo-3").life = Life::Terminating;
        let pods = ["demo-1", "demo-2"].map(|name| Chore::RemovePod { name: name.into(), uid: String::new() });
        assert_eq!(witnessed.chores(&snapshot, &[slot(0)], &emptied), pods);

        let claims = [1, 3].map(|id| Chore::RemoveClaim(slot(id)));
        assert_eq!(witnessed.chores(&running(1), &[slot(0)], &emptied), claims);
        assert_eq!(witnessed.chores(&running(1), &[slot(0), slot(1)], &emptied), claims[1..]);
    }

    #[test]
    fn a_claim_stays_if_the_catalog_called_its_node_empty_from_the_start() {
        let (mut witnessed, emptied) = (Witnessed::default(), [NodeId(1)].into());
        witnessed.chores(&running(2), &[slot(0), slot(1)], &emptied);
        witnessed.chores(&running(2), &[slot(0)], &emptied);
        assert_eq!(witnessed.chores(&running(1), &[slot(0)], &emptied), []);
    }
}
