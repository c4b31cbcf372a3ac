//! Runs a write's statements against the head of the log, and logs the documents that result.

mod change;
mod edit;
mod keys;
mod search;
mod versioned;

use std::time::{Duration, Instant};

use ballast_control::OwnerId;
use ballast_control::key::{KeyRange, RangeSet};
use ballast_query::{Code, Error, document};
use ballast_replication::Need;
use bytes::Bytes;

use self::change::Running;
use self::edit::Scope;
pub(crate) use self::edit::insert_prepared;
pub(crate) use self::keys::{Keys, claims_of, key_document};
use crate::commit::{self, Claim, Part};
use crate::draft::Draft;
use crate::entry::Operation;
use crate::gate::ARRIVAL_WAIT;
use crate::holding::Ownership;
use crate::index::IndexChanges;
use crate::merge;
use crate::protocol::{Concern, Decision, Failure, Outcome, Phase, Statement, Write, Written};
use crate::receipts::{self, CHOICE, Earlier};
use crate::walk::Effort;
use crate::write::{Job, Proof, Turn};

/// The most work in one turn of the group's lock: well under a millisecond for cached documents.
const TURN_EFFORT: usize = 512 << 10;
/// An expression or a regex can take long for each document. So turns begin small, and grow while they are quick.
const FIRST_EFFORT: usize = 16 << 10;
const MIN_EFFORT: usize = 2 << 10;
const SLOW_TURN: Duration = Duration::from_millis(10);
const ENTRY_OVERHEAD_BYTES: usize = 96;
const MAX_MESSAGE_BYTES: usize = 1024;
/// Once the errors of one write take this much, later ones keep only their codes.
const MAX_ERROR_BYTES: usize = 1 << 20;

/// A write in progress. It needs as many turns as its work is long.
pub(crate) struct Execution<'a> {
    write: &'a Write,
    need: Need,
    deadline: Option<Instant>,
    effort: usize,
    written: Written,
    running: Running,
    /// Whether an answer reports something other than a change, which is true only if the state it read is committed.
    rests_on_reads: bool,
    error_bytes: usize,
    /// When it first met a range that is arriving.
    early_since: Option<Instant>,
}

impl Job for Execution<'_> {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        let Write { collection, retry, phase, .. } = self.write;
        let holding = draft.holding(*collection).ok_or(Failure::NotOwned)?;
        let (space, ownership) = merge::subject(*collection, holding.ownership()?, self.is_of_conflicts());
        let (ownership, now) = ((space, &*ownership), draft.now);
        // A shard that waited while others hold keys for the same commit could wait for ever.
        let without_waiting = |turn| if turn == Turn::Blocked { Turn::Done } else { turn };
        match *phase {
            Phase::Prepare { .. } if draft.desk().holds_back(*collection, phase, now) => Ok(Turn::Done),
            _ if draft.desk().holds_back(*collection, phase, now) => Ok(Turn::Blocked),
            Phase::Direct => self.run_statements(draft, ownership, None),
            // A build would not see the keys of a prepared document.
            Phase::Prepare { .. } if ownership.1.builds_unique() || !draft.commits().may_prepare(*collection, now) => {
                Ok(Turn::Done)
            }
            Phase::Prepare { txn, is_arrival } => {
                let mut part = Part { txn, collection: *collection, retry: *retry, is_arrival, inserts: Vec::new() };
                let turn = self.run_statements(draft, ownership, Some(&mut part))?;
                part.log(draft);
                Ok(without_waiting(turn))
            }
            Phase::Decide(txn, _) if !draft.commits().renew(txn, now) => Err(Failure::Unavailable),
            Phase::Decide(txn, ref limit) => {
                let turn = without_waiting(self.run_statements(draft, ownership, None)?);
                let done = self.written.outcomes.len() - usize::from(self.has_failed());
                let cut = self.write.statements.get(done).map_or(limit.cut, |(number, _)| *number);
                commit::log_decision(draft, *collection, txn, &Decision { cut, ..limit.clone() });
                if turn == Turn::Done {
                    draft.commits().release(txn);
                }
                Ok(turn)
            }
        }
    }

    fn need(&self) -> Option<Need> {
        Some(self.need)
    }

    fn size_hint(&self) -> usize {
        let mut bytes = 0;
        for (_, statement) in &self.write.statements[self.written.outcomes.len()..] {
            bytes += match statement {
                Statement::Insert(document) => ENTRY_OVERHEAD_BYTES + document.len(),
                _ => 4 * ENTRY_OVERHEAD_BYTES,
            };
            if bytes >= self.effort / 2 {
                break;
            }
        }
        bytes
    }

    fn pace(&mut self, took: Duration) {
        let effort = if took < SLOW_TURN { 2 * self.effort } else { self.effort / 2 };
        self.effort = effort.clamp(MIN_EFFORT, TURN_EFFORT);
    }

    fn concern(&self) -> Concern {
        self.write.concern
    }

    fn proof(&self) -> Proof {
        match (&self.write.phase, self.written.outcomes.last()) {
            // All that it rests on lies before the decision, in the same epoch.
            (_, Some(Outcome::Leaving { .. })) => Proof::None,
            (Phase::Prepare { .. } | Phase::Decide(..), _) => Proof::Quorum,
            _ if self.rests_on_reads => Proof::Lease,
            _ => Proof::Concern,
        }
    }
}

impl<'a> Execution<'a> {
    pub(crate) fn new(write: &'a Write) -> Self {
        let inserts = matches!(write.statements.first(), Some((_, Statement::Insert(_))));
        let grows = |(_, statement): &(u32, Statement)| match statement {
            Statement::Insert(_) => true,
            Statement::Change(change) => change.update.is_some(),
            Statement::Probe(_) | Statement::Choose(_) | Statement::Depart(_) => false,
        };
        let deletes = |(_, statement): &(u32, Statement)| matches!(statement, Statement::Change(_));
        let need = match &write.statements {
            all if all.iter().any(grows) => Need::Growth,
            all if all.iter().any(deletes) => Need::Removal,
            _ => Need::Upkeep,
        };
        Self {
            write,
            need,
            effort: if inserts { TURN_EFFORT } else { FIRST_EFFORT },
            deadline: write.time_limit.and_then(|limit| Instant::now().checked_add(limit)),
            written: Written { outcomes: Vec::with_capacity(write.statements.len()), ..Written::default() },
            running: Running::default(),
            rests_on_reads: false,
            error_bytes: 0,
            early_since: None,
        }
    }

    pub(crate) fn into_written(self) -> Written {
        self.written
    }

    /// All statements of a write are about one collection.
    fn is_of_conflicts(&self) -> bool {
        match self.write.statements.first() {
            Some((_, Statement::Change(change))) => change.selection.of_conflicts,
            Some((_, Statement::Probe(selection))) => selection.of_conflicts,
            _ => false,
        }
    }

    fn has_failed(&self) -> bool {
        self.written.outcomes.last().is_some_and(Outcome::stops)
    }

    fn run_statements(
        &mut self,
        draft: &mut Draft<'_>,
        (space, ownership): (OwnerId, &Ownership),
        mut part: Option<&mut Part>,
    ) -> Result<Turn, Failure> {
        let Write { retry, statements, phase, .. } = self.write;
        let txn = match *phase {
            Phase::Direct => None,
            Phase::Prepare { txn, .. } | Phase::Decide(txn, _) => Some(txn),
        };
        let holder = retry.and_then(|retry| draft.commits().holder(Claim::session(retry)));
        let is_held = holder.is_some() && holder != txn;
        // Looked up in each turn, since another try of this write may have run in between.
        let mut earlier = retry.map(|retry| Earlier::find(&draft.head(), retry)).transpose()?.flatten();
        let is_late = txn.is_none() && self.deadline.is_some_and(|deadline| draft.now >= deadline);
        let mut effort = Effort(self.effort);
        while let Some((number, statement)) = statements.get(self.written.outcomes.len()) {
            if self.has_failed() && (self.write.ordered || txn.is_some()) {
                break;
            }
            if effort.is_spent() {
                return Ok(Turn::More);
            }
            effort.spend(0);
            let number = if let Statement::Choose(_) = statement { number + CHOICE } else { *number };
            let repeat = earlier.as_mut().map(|earlier| earlier.outcome(&draft.head(), number)).transpose()?.flatten();
            if let Some(outcome) = repeat.filter(|outcome| stands(outcome, statement)) {
                if let (Statement::Change(change), Some(retry)) = (statement, retry)
                    && change.image.is_some()
                {
                    self.written.image = receipts::image(&draft.head(), *retry)?;
                }
                self.rests_on_reads = true;
                self.finish(outcome);
                continue;
            } else if is_late {
                self.finish(Outcome::Failed(Error::new(Code::MAX_TIME_MS_EXPIRED, "operation exceeded time limit")));
                continue;
            } else if is_held {
                return Ok(Turn::Blocked);
            }
            let mut scope = Scope::new(draft, &mut effort, space, ownership);
            scope.is_of_conflicts = space != self.write.collection;
            let owed = retry.filter(|_| !matches!(statement, Statement::Probe(_))).map(|retry| (retry, number));
            (scope.validates, scope.owed) = (!self.write.bypass_validation, owed);
            let outcome = match self.run(&mut scope, (number, statement), part.as_deref_mut()) {
                Ok(Some(outcome)) => outcome,
                Ok(None) => continue,
                Err(Failure::Blocked) => return Ok(Turn::Blocked),
                Err(Failure::Error(error)) => Outcome::Failed(self.shorten(error)),
                Err(Failure::Moved(forwards)) if !self.running.has_changed() => Outcome::Moved(forwards),
                Err(Failure::Arriving) if txn.is_none() && self.awaits_arrival(scope.draft.now) => {
                    return Ok(Turn::Blocked);
                }
                Err(Failure::NotOwned | Failure::Arriving) if !self.running.has_changed() => Outcome::Moved(Vec::new()),
                Err(failure) => return Err(failure),
            };
            if part.is_none() && !matches!(outcome, Outcome::Leaving { .. } | Outcome::Moved(_)) {
                self.conclude(scope, &outcome)?;
            }
            self.finish(outcome);
        }
        Ok(Turn::Done)
    }

    fn awaits_arrival(&mut self, now: Instant) -> bool {
        now < *self.early_since.get_or_insert(now) + ARRIVAL_WAIT
    }

    /// `None` if the statement has more to do.
    fn run(
        &mut self,
        scope: &mut Scope<'_, '_>,
        (number, statement): (u32, &Statement),
        part: Option<&mut Part>,
    ) -> Result<Option<Outcome>, Failure> {
        match (statement, part, &self.write.phase) {
            (Statement::Insert(new), Some(part), _) => scope.prepare(part, number, new)?,
            (Statement::Insert(new), None, _) if scope.has_inserted(document(new)?)? => {}
            (Statement::Insert(new), None, _) => scope.insert(document(new)?, &Outcome::ONE_CHANGE)?,
            (Statement::Change(change), _, Phase::Direct) => return self.running.change(scope, change),
            (Statement::Probe(selection), _, Phase::Direct) => return self.running.probe(scope, selection),
            (Statement::Choose(choice), _, Phase::Direct) => {
                // Choices move with the first chunk.
                scope.ownership.check(&RangeSet::from_iter([KeyRange { min: Vec::new(), max: Some(vec![0]) }]))?;
                return Ok(Some(Outcome::Chose(*choice)));
            }
            (Statement::Depart(verdict), _, Phase::Decide(txn, _)) => {
                verdict.clone()?;
                return scope.depart(*txn).map(Some);
            }
            _ => return Err(Error::new(Code::INTERNAL_ERROR, "a statement has no place in this phase").into()),
        }
        Ok(Some(Outcome::ONE_CHANGE))
    }

    fn conclude(&mut self, mut scope: Scope<'_, '_>, outcome: &Outcome) -> Result<(), Failure> {
        scope.image.take_if(|_| matches!(outcome, Outcome::Failed(_)));
        // Without a receipt, a repeat could do what its first try reported as not done.
        if scope.owed.is_some() {
            scope.log_unchanged(outcome)?;
            scope.log(Operation::Nothing, IndexChanges::default(), outcome);
        }
        let image: Option<Bytes> = scope.image;
        if let (Some(image), Some(retry)) = (&image, self.write.retry) {
            receipts::keep_image(scope.draft, retry, image);
        }
        self.written.image = image;
        Ok(())
    }

    fn shorten(&mut self, mut error: Error) -> Error {
        if self.error_bytes > MAX_ERROR_BYTES {
            return Error::new(error.code, "");
        }
        error.message.truncate(error.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        self.error_bytes += error.message.len() + error.details.as_ref().map_or(0, |details| details.len());
        error
    }

    fn finish(&mut self, outcome: Outcome) {
        self.rests_on_reads |= match outcome {
            Outcome::Done { matched, changed } => changed == 0 || changed < matched,
            Outcome::Upserted(_) => false,
            _ => true,
        };
        self.running = Running::default();
        self.written.outcomes.push(outcome);
    }
}

/// Whether an earlier try's outcome answers this one.
fn stands(earlier: &Outcome, statement: &Statement) -> bool {
    match (earlier, statement) {
        (Outcome::Chose(earlier), Statement::Choose(choice)) => earlier.attempt >= choice.attempt,
        (Outcome::Missed(missed), Statement::Change(change)) => {
            change.attempt.as_ref().is_some_and(|attempt| *missed >= attempt.number)
        }
        (Outcome::Missed(_), _) => false,
        _ => true,
    }
}
