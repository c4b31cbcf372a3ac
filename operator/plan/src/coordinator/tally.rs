//! What an operator has set in motion since it took a cluster over.

use ballast_control::catalog::{Catalog, Edit, Group, Phase};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub elections: u64,
    pub chunk_moves: u64,
    pub failed_chunk_moves: u64,
    pub replica_moves: u64,
}

impl Tally {
    /// `catalog` is as it is before the edit.
    pub(super) fn count(&mut self, edit: &Edit, catalog: &Catalog) {
        match edit {
            Edit::Chunks(edit) => match edit.move_phase() {
                Some(Phase::Clone) => self.chunk_moves += 1,
                Some(Phase::Fail) => self.failed_chunk_moves += 1,
                _ => {}
            },
            Edit::PutGroup(group) if group.is_reassigning() => {
                self.replica_moves += u64::from(!catalog.group(group.id).is_some_and(Group::is_reassigning));
            }
            _ => {}
        }
    }
}
