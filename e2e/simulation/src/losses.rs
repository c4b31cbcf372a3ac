//! Loses, damages and rolls back the catalog, within the limits that `docs/catalog-recovery.md` states.

use std::time::Duration;

use ballast_control::catalog::{Catalog, Page, PageId};
use ballast_control::{Moment, NodeId};

use crate::store::Store;
use crate::world::World;

/// Long enough for a running operator to read every page, and for a new one to hear every agent.
const NOTICING_TIME: Duration = Duration::from_secs(16);

#[derive(Default)]
pub(crate) struct Losses {
    pub(crate) are_possible: bool,
    backup: Option<Store>,
    /// Until when faults pause, if no operator notices a restore sooner.
    unnoticed_until: Moment,
}

impl World {
    /// The first time, it takes the backup.
    pub(crate) fn lose_catalog(&mut self) {
        let is_open = self.operators.values().all(|operator| operator.coordinator.intended().is_some());
        let has_spread = self.agents.iter().all(|agent| agent.written.cluster().is_some());
        if !is_open || !has_spread || self.operators.is_empty() {
            return;
        }
        let Some(backup) = self.losses.backup.take() else { return self.losses.backup = Some(self.store.clone()) };
        let (all, kind) = (self.store.pages(), self.network.rng.usize(..5));
        let some: Vec<_> = all.iter().copied().filter(|_| self.network.rng.bool()).collect();
        match kind {
            0 => self.restore(&Store::default(), &all),
            1 => {
                self.setting.has_lost_catalog = true;
                some.into_iter()
                    .for_each(|id| self.store.replace(id, Some(Page { needs_recovery: true, ..Page::default() })));
            }
            _ => {
                self.restore(&if kind == 2 { Store::default() } else { backup }, if kind == 3 { &all } else { &some });
                // Only an agent with newer pages can show this, so one must be within reach.
                self.cuts.clear();
                self.pauses.values_mut().chain(self.outages.values_mut()).for_each(|until| *until = self.network.now);
                (self.network.slowness, self.setting.store_failures) = (0, 0);
                self.losses.unnoticed_until = self.network.now + NOTICING_TIME;
            }
        }
        if self.network.rng.bool() {
            let operators = std::mem::take(&mut self.operators);
            self.network.sever(|_, ends| ends.iter().any(|end| operators.contains_key(end)));
        }
    }

    pub(crate) fn restore(&mut self, backup: &Store, pages: &[PageId]) {
        self.setting.has_lost_catalog = true;
        pages.iter().for_each(|&id| self.store.replace(id, backup.page(id).cloned()));
    }

    /// Whether a fault now could keep a restore from being noticed. One is safe again once a recovery has marked the root.
    pub(crate) fn hides_a_restore(&mut self) -> bool {
        if self.store.page(PageId::Root).is_none_or(|root| root.needs_recovery) {
            self.losses.unnoticed_until = Moment(0);
        }
        self.network.now < self.losses.unnoticed_until
    }

    /// Whether its disk has a page that no other has, in a world where the store may lose it too.
    pub(crate) fn is_last_witness(&self, node: NodeId) -> bool {
        let edits = |catalog: &Catalog, id| catalog.pages.get(&id).map_or(0, |page| page.edits);
        let others = || self.agents.iter().filter(|agent| agent.machine.node != node);
        let mut own = self.agents[node.0 as usize].written.pages.iter();
        self.losses.are_possible && own.any(|(&id, page)| others().all(|other| edits(&other.written, id) < page.edits))
    }
}
