//! The notice that some nodes' disks are full.

use crate::coordinator::Observation;
use crate::status::Finding;
use crate::wording::listed;
use crate::{Declared, Slot};

const DISK_FULL: &str = "DiskFull";

pub(super) fn notice(declared: &Declared, observation: &Observation) -> Option<Finding> {
    let is_full = |id| observation.nodes.get(&id).is_some_and(|health| health.vitals.is_full);
    let full = observation.catalog.nodes().filter(|node| is_full(node.id));
    let names =
        listed(full.map(|node| format!("{} (node {})", Slot::of(node).name(declared.cluster_name()), node.id)))?;
    let remedy = if declared.has_volumes { "raise storage.size" } else { "free room on the disk" };
    let message = format!(
        "no room for new data on {names}; reads and deletes go on. Delete data, shorten retention or {remedy}, and \
         writes resume by themselves"
    );
    Some(Finding::new(DISK_FULL, true, DISK_FULL, message))
}
