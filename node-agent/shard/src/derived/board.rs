//! What a leader tells the operator of its derived collections.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::messages::Derivation;

#[derive(Default)]
pub(crate) struct Board(pub(super) BTreeMap<OwnerId, Posting>);

#[derive(PartialEq)]
pub(super) struct Posting {
    /// `None` until the leader has looked at the topic.
    pub(super) reading: Option<Derivation>,
    /// Clients read it, and this replica has taken the place of the only one that had it.
    pub(super) is_replacement: bool,
}

impl Board {
    pub(crate) fn readings(&self) -> Vec<Derivation> {
        self.0.values().filter_map(|posting| posting.reading.clone()).collect()
    }

    /// Not for a build that has halted, which would hold up rollouts for good.
    pub(crate) fn is_refilling(&self) -> bool {
        let is_building = |it: &Derivation| !it.is_built && it.halt.is_none();
        self.0.values().any(|posting| posting.is_replacement && posting.reading.as_ref().is_none_or(is_building))
    }
}
