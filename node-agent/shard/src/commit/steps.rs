//! Runs a [`Step`] against the head of a shard's log.

use ballast_control::OwnerId;
use ballast_control::key::RangeSet;
use ballast_query::document;

use super::records::{self, decision_key};
use crate::draft::Draft;
use crate::execute;
use crate::protocol::{Concern, Failure, Report, Step, Txn};
use crate::write::{Job, Proof, Turn};

/// The most decisions that one review lists.
const MAX_DECISIONS: usize = 4096;

pub(crate) struct Stepping<'a> {
    step: &'a Step,
    /// How many commits of a `Finish` are done.
    finished: usize,
    pub(crate) report: Report,
}

impl<'a> Stepping<'a> {
    pub(crate) fn new(step: &'a Step) -> Self {
        Self { step, finished: 0, report: Report::Done }
    }
}

impl Job for Stepping<'_> {
    fn turn(&mut self, draft: &mut Draft<'_>) -> Result<Turn, Failure> {
        let now = draft.now;
        match self.step {
            Step::Begin => self.report = Report::Begun(draft.commits().open(None, [], now)?),
            Step::Close(txn, _) | Step::Inquire(txn) if !draft.commits().can_answer_for(*txn) => {
                return Err(Failure::Unavailable);
            }
            Step::Close(txn, _) => {
                draft.commits().release(*txn);
                self.report = ending(draft, *txn)?;
            }
            Step::Inquire(txn) => {
                draft.commits().expire(now);
                self.report = ending(draft, *txn)?;
            }
            Step::Finish(cuts, _, after) => {
                draft.follow_shard(*after);
                while let Some(&(txn, cut)) = cuts.get(self.finished) {
                    if draft.commits().is_pending(txn)
                        && let turn @ (Turn::More | Turn::Blocked) = finish_part(draft, txn, cut)?
                    {
                        return Ok(turn);
                    }
                    self.finished += 1;
                }
            }
            Step::Review => self.report = review(draft)?,
            Step::Forget(txns) => txns.iter().for_each(|&txn| draft.forget(&decision_key(txn))),
            Step::Pin { collection, pin, ranges } => {
                if !ranges.is_empty() {
                    check_pin(draft, *collection, *pin, ranges)?;
                }
                let commits = draft.commits();
                if !commits.pins.take(*collection, *pin, now) || commits.has_departure(*collection) {
                    return Ok(Turn::Blocked);
                }
            }
            Step::Unpin(pin) => {
                draft.commits().pins.release(*pin);
                draft.commits().released.notify_waiters();
            }
        }
        Ok(Turn::Done)
    }

    fn concern(&self) -> Concern {
        match self.step {
            Step::Close(_, concern) | Step::Finish(_, concern, _) => *concern,
            _ => Concern::default(),
        }
    }

    fn proof(&self) -> Proof {
        match self.step {
            Step::Begin | Step::Pin { .. } | Step::Unpin(_) | Step::Forget(_) => Proof::None,
            // A deposed leader may not know of a prepare, and its word would let the decision be forgotten.
            Step::Close(..) | Step::Inquire(_) | Step::Finish(..) | Step::Review => Proof::Quorum,
        }
    }
}

/// Refuses at once while a hand-over is due, so that the router lets go of its other pins.
fn check_pin(draft: &mut Draft<'_>, collection: OwnerId, pin: u64, ranges: &[RangeSet]) -> Result<(), Failure> {
    let now = draft.now;
    if draft.is_changing(collection) || draft.commits().pins.yields_to_hand_over(collection, pin, now) {
        return Err(Failure::Blocked);
    }
    // A shard that has never taken the collection up has handed none of it over.
    let holding = draft.holding(collection);
    let Some(ownership) = holding.as_ref().and_then(|holding| holding.ownership().ok()) else { return Ok(()) };
    ranges.iter().try_for_each(|ranges| ownership.check(ranges)).map_err(|refusal| match refusal {
        Failure::Moved(_) => refusal,
        _ => Failure::Moved(Vec::new()),
    })
}

fn ending(draft: &mut Draft<'_>, txn: Txn) -> Result<Report, Failure> {
    if draft.commits().is_pending(txn) {
        return Ok(Report::StillOpen);
    }
    Ok(Report::Closed { cut: records::cut(&draft.head(), txn)? })
}

/// Logs the first prepared part that is left as ordinary inserts.
fn finish_part(draft: &mut Draft<'_>, txn: Txn, cut: u32) -> Result<Turn, Failure> {
    let (first, is_last) = {
        let head = draft.head();
        let mut parts = records::parts(&head, Some(txn));
        (parts.next().transpose()?, parts.next().is_none())
    };
    if let Some((key, part)) = first {
        // Inserts that follow a drop in the log would escape its purge.
        if draft.is_changing(part.collection) {
            return Ok(Turn::Blocked);
        }
        let holding = draft.holding(part.collection);
        // The inserts of a dropped collection go with it.
        if let Some(ownership) = holding.as_ref().and_then(|holding| holding.ownership().ok()) {
            for (number, new) in part.inserts.iter().take_while(|(number, _)| *number < cut) {
                let owed = part.retry.map(|retry| (retry, *number));
                execute::insert_prepared(draft, part.collection, ownership, document(new)?, owed)?;
                if part.is_arrival {
                    let now = draft.now;
                    draft.commits().departures.note(part.collection, new, now);
                }
            }
        }
        draft.forget(&key);
        if part.is_arrival {
            draft.hold_reads();
        }
    }
    if !is_last {
        return Ok(Turn::More);
    }
    draft.commits().release(txn);
    Ok(Turn::Done)
}

fn review(draft: &mut Draft<'_>) -> Result<Report, Failure> {
    let now = draft.now;
    let mut decided: Vec<_> = records::decisions(&draft.head()).take(MAX_DECISIONS).collect::<Result<_, _>>()?;
    let commits = draft.commits();
    if decided.is_empty() {
        commits.note_no_decisions();
    }
    let in_doubt = commits.expire(now);
    // The cut of an open commit can still rise.
    decided.retain(|&(txn, _)| !commits.is_pending(txn));
    Ok(Report::Undone { in_doubt, decided })
}
