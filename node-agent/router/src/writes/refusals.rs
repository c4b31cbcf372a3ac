//! What a batch does about statements whose keys have moved: it routes them again, and nothing that has run.

use std::collections::BTreeMap;

use ballast_control::OwnerId;
use ballast_control::key::{KeyRange, RangeSet};
use ballast_query::{Error, Result};
use ballast_shard::{Outcome, Statement, Write, Written};

use super::batch::Batch;
use crate::failover::{Answer, Chase};

#[derive(Default)]
pub(super) struct Refusals {
    /// Whatever is routed from now on could overtake a refused statement.
    pub(super) is_pending: bool,
    /// The ranges in which writes to many documents have yet to run.
    pub(super) rests: BTreeMap<u32, RangeSet>,
    chase: Chase,
}

impl Batch<'_> {
    /// Whether to send nothing further of the present pass.
    pub(super) fn is_interrupted(&self) -> bool {
        self.refusals.is_pending || self.tally.is_stopped()
    }

    pub(super) fn note_refusal(&mut self, forwards: &[(KeyRange, OwnerId)]) {
        self.refusals.is_pending = true;
        self.owners.learn(forwards);
    }

    /// A shard has other work go first. Two hand-overs that wait for a long write may never let it pass at one time.
    pub(super) fn note_queue(&mut self) {
        self.refusals.is_pending = true;
        self.refusals.chase.note_queue();
    }

    pub(super) fn record(&mut self, write: &Write, answer: Answer<Written>) {
        let written = match answer {
            Ok(written) => written,
            Err(forwards) => {
                self.note_refusal(&forwards);
                return write.statements.iter().for_each(|statement| self.refusals.keep_rest(statement));
            }
        };
        for (statement, outcome) in write.statements.iter().zip(&written.outcomes) {
            match outcome {
                Outcome::Moved(forwards) => {
                    self.note_refusal(forwards);
                    self.refusals.keep_rest(statement);
                }
                _ => self.refusals.chase = Chase::default(),
            }
        }
        self.tally.add_all(write, written);
    }

    /// After a pass over `numbers`: those that need another, once it is time for that.
    pub(super) async fn left_of(&mut self, numbers: &[u32]) -> Result<Option<Vec<u32>>> {
        if !std::mem::take(&mut self.refusals.is_pending) || self.tally.is_stopped() {
            return Ok(None);
        }
        Box::pin(self.refusals.chase.pause(self.router)).await?;
        self.owners.refresh(self.router.host.catalog())?;
        let is_left = |number: &u32| !self.tally.has(*number) || self.refusals.rests.contains_key(number);
        Ok(Some(numbers.iter().copied().filter(is_left).collect()))
    }

    /// A statement that has run on other shards cannot be planned again, and must not pass for complete.
    pub(super) fn fail_if_begun(&mut self, numbers: impl Iterator<Item = u32>, error: &Error) {
        let was_dropped = self.router.host.catalog().collection_with_id(self.collection.id).is_none();
        for number in numbers {
            if self.tally.has(number) && !was_dropped {
                self.tally.add(number, Outcome::Failed(error.clone()));
            }
        }
    }
}

impl Refusals {
    fn keep_rest(&mut self, (number, statement): &(u32, Statement)) {
        let Statement::Change(change) = statement else { return };
        if change.multi {
            let rest = self.rests.entry(*number).or_default();
            // The parts of a statement share no key.
            let mut ranges = [rest.ranges(), change.selection.ranges.ranges()].concat();
            ranges.sort_by(|one, other| one.min.cmp(&other.min));
            *rest = ranges.into_iter().collect();
        }
    }
}
