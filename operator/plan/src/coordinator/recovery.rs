//! The coordinator's way from a catalog that it cannot trust to one that it can. `docs/catalog-recovery.md` has the rules.

use std::mem;

use ballast_control::catalog::PageId;
use ballast_control::messages::{Testimony, Welcome};
use ballast_control::{GroupId, Moment, NodeId};

use super::hearing::{Hearing, Outcome, are_most_informed};
use super::inquest::Inquest;
use super::ledger::{Ledger, Stop, StoreRequest};
use super::view::Contact;
use super::{Coordinator, Gauges};
use crate::Slot;

impl Coordinator {
    /// Whether [`Self::found_volumes`] is due.
    pub fn lacks_volumes(&self) -> bool {
        self.inquest.as_ref().is_some_and(Inquest::lacks_volumes)
    }

    /// The nodes that may have data on a disk.
    pub fn found_volumes(&mut self, volumes: Vec<Slot>) {
        if let Some(inquest) = &mut self.inquest {
            inquest.found_volumes(volumes);
        }
    }

    /// Whether [`Self::testified`] is due for this node.
    pub fn lacks_testimony(&self, node: NodeId) -> bool {
        self.inquest.as_ref().is_some_and(|inquest| !inquest.has_heard(node))
    }

    pub fn testified(&mut self, node: NodeId, testimony: Testimony) {
        if let Some(inquest) = &mut self.inquest {
            inquest.testified(node, testimony);
        }
    }

    /// The value of the annotation [`super::RECOVER_WITHOUT`].
    pub fn recover_without(&mut self, order: Option<&str>) {
        if let Some(inquest) = &mut self.inquest {
            inquest.order = order.map(str::to_owned);
        }
    }

    /// Whether there is an observation to show: of the whole catalog, or of a recovery that waits for nodes.
    pub fn has_findings(&self) -> bool {
        self.ledger.is_whole() || self.inquest.as_ref().is_some_and(|inquest| !inquest.sought().is_empty())
    }

    /// What a node shows as it accepts this operator must be no newer than what the store held.
    pub(super) fn examine(&mut self, welcome: &Welcome) {
        let Some(generation) = self.ledger.generation() else { return };
        for (&id, &(stamp, version)) in &welcome.pages {
            self.ledger.witness(id, stamp, welcome.edits.get(&id).copied().unwrap_or_default());
            // An operator before the restore had the same generation.
            let sent = self.ledger.stored().pages.get(&id).filter(|_| self.hearing.is_none());
            if stamp == generation && sent.is_none_or(|page| page.version < version) {
                self.ledger.distrust();
            }
        }
        let mut promises = welcome.reports.iter().map(|(_, report)| report.promised);
        if promises.any(|epoch| epoch.generation == generation && epoch.counter > self.epoch.counter) {
            self.ledger.distrust();
        }
    }

    /// Begins or ends an inquest or a hearing, if that is due.
    pub(super) fn review(&mut self, now: Moment) {
        if self.ledger.stop().is_none() && self.ledger.generation().is_some() && !self.ledger.is_outranked() {
            self.has_heard_most = self.has_heard_most || are_most_informed(&self.nodes);
            match self.hearing.as_mut().map(|hearing| hearing.outcome(&self.nodes, self.ledger.stored(), now)) {
                Some(Outcome::Over) => (self.hearing, self.pages_changed) = (None, true),
                Some(Outcome::Failed) => self.ledger.distrust(),
                Some(Outcome::Running) => {}
                None => self.ledger.end_recovery(),
            }
        }
        if let Some(stop @ (Stop::Unsound | Stop::Overtaken)) = self.ledger.stop() {
            (self.ledger, self.hearing) = (Ledger::new(self.fresh_id, None), Some(Hearing::TAKEOVER));
            self.inquest = (stop != Stop::Overtaken).then(Inquest::default);
            (self.nodes, self.groups, self.gauges) = (Default::default(), Default::default(), Gauges::default());
            self.has_heard_most = false;
            self.abandoned += mem::take(&mut self.asked);
        }
        let Some(Ok(salvage)) = self.inquest.as_ref().map(Inquest::conclude) else { return };
        self.recovered = (!salvage.is_blank()).then(|| salvage.notice());
        self.hearing = Some(Hearing::Recovery { awaited: salvage.witnesses.clone(), since: None });
        (self.ledger, self.inquest) = (Ledger::new(salvage.cluster.unwrap_or(self.fresh_id), Some(salvage)), None);
    }

    pub(super) fn requests(&mut self, now: Moment) -> Vec<StoreRequest> {
        let requests = match &self.inquest {
            _ if self.abandoned > 0 => Vec::new(),
            Some(inquest) => inquest.request(now).filter(|_| self.asked == 0).into_iter().collect(),
            None => self.ledger.requests(now),
        };
        self.asked += requests.len();
        requests
    }

    pub(super) fn halt(&self) -> Option<String> {
        let wait = self.inquest.as_ref()?.conclude().err()?;
        Some(format!("the catalog is lost or out of date, and is being recovered from the nodes: {wait}"))
    }

    /// An agent holds an order back only if it has the page with the voters that the order names. Pages are sent once
    /// the takeover is complete, so until then a group is tended only if every agent already has its page.
    pub(super) fn may_tend(&self, group: GroupId) -> bool {
        let page = PageId::of_group(group);
        let is_held = |version| {
            self.nodes.values().all(|contact| match contact {
                Contact::Up(agent) => agent.pages.get(&page).is_some_and(|held| held.1 == version),
                Contact::Down { .. } => true,
            })
        };
        self.hearing.is_none() && (self.ledger.is_whole() || self.ledger.inherited_version(page).is_some_and(is_held))
    }
}
