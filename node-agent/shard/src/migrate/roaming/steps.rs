//! What a copy does next about one move, from its log, its catalog and a look at the other copies.

use ballast_control::Epoch;
use ballast_control::catalog::{Migration, Phase};
use serde::{Deserialize, Serialize};

use super::parts::{Footing, Part, Roster};

/// What a copy's catalog says of a move.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Word {
    Open,
    Recalled,
    /// It can no longer fail.
    Decided,
    /// An old catalog may say so of a move that has yet to begin, so the operator must have confirmed it.
    Over {
        /// The map gives the range to this copy's shard.
        is_ours: bool,
    },
}

/// One copy's answer to a look.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    /// In which it serves. Later questions are for this epoch only.
    pub(super) epoch: Epoch,
    pub(super) footing: Footing,
    /// A recipient has only recent changes left to pull.
    pub(super) is_cloned: bool,
}

pub(super) struct Outlook {
    pub(super) is_donor: bool,
    pub(super) part: Option<Part>,
    pub(super) word: Word,
    pub(super) is_cloned: bool,
    /// As this copy's catalog has it.
    pub(super) roster: Roster,
    /// One for each copy, if [`Self::needs_a_look`]. `None` if it did not answer, or has been replaced.
    pub(super) donors: Vec<Option<Sighting>>,
    pub(super) recipients: Vec<Option<Sighting>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Wait,
    Enter(Part),
    /// Pulls from every donor, and from its siblings: it has dropped what they passed on before it began, and that may
    /// stem from a donor that is lost by now.
    Clone,
    /// What has changed on each donor since.
    Pull,
    /// Every donor.
    Seal,
    /// Pulls from every donor, and then owns the range.
    TakeOver,
    /// The same from its own shard's copies, since the move has ended without it.
    Adopt,
    /// Deletes its copy of the range, and then ends.
    Clear,
    End,
    Report(Phase),
}

impl From<&Migration> for Word {
    fn from(intent: &Migration) -> Self {
        match intent.phase {
            Phase::Commit => Self::Decided,
            _ if intent.is_recalled => Self::Recalled,
            _ => Self::Open,
        }
    }
}

impl Sighting {
    fn part(&self) -> Option<&Part> {
        if let Footing::At(part) = &self.footing { Some(part) } else { None }
    }

    pub(super) fn seal(&self) -> Option<&Roster> {
        if let Some(Part::Sealed(roster)) = self.part() { Some(roster) } else { None }
    }

    pub(super) fn gives(&self) -> bool {
        matches!(self.part(), Some(Part::Giving | Part::Sealed(_)))
    }
}

fn all(copies: &[Option<Sighting>], holds: impl Fn(&Sighting) -> bool) -> bool {
    !copies.is_empty() && copies.iter().all(|copy| copy.as_ref().is_some_and(&holds))
}

impl Outlook {
    pub(super) fn needs_a_look(&self) -> bool {
        !self.is_donor && !matches!(self.word, Word::Over { .. }) && self.part != Some(Part::Clearing)
    }

    pub(super) fn sees_all(&self) -> bool {
        self.donors.iter().chain(&self.recipients).all(Option::is_some)
    }

    pub(super) fn next_step(&self) -> Step {
        let when = |is_due, step| if is_due { step } else { Step::Wait };
        match (&self.part, self.word) {
            (Some(Part::Clearing), _) => Step::Clear,
            (Some(Part::Giving | Part::Owning), Word::Over { .. }) => Step::End,
            (Some(Part::Receiving), Word::Over { is_ours: true }) => Step::Adopt,
            (_, Word::Over { is_ours }) => Step::Enter(if is_ours { Part::Receiving } else { Part::Clearing }),
            (Some(Part::Owning), _) => {
                when(all(&self.recipients, |it| it.part() == Some(&Part::Owning)), Step::Report(Phase::Done))
            }
            (Some(Part::Receiving), word) if word == Word::Decided || self.sees_a_seal() => self.take_over(),
            (_, Word::Recalled) => Step::Report(Phase::Fail),
            (None, _) if self.is_donor => Step::Enter(Part::Giving),
            (Some(Part::Giving | Part::Sealed(_)), _) => Step::Wait,
            (None, Word::Decided) => Step::Enter(Part::Receiving),
            // A sibling could pass on what an earlier move has left, and a donor could purge the tombstone of what is pulled.
            (None, _) => when(
                all(&self.recipients, |it| it.footing != Footing::Busy) && all(&self.donors, Sighting::gives),
                Step::Enter(Part::Receiving),
            ),
            (Some(Part::Receiving), _) if !all(&self.donors, Sighting::gives) => Step::Wait,
            (Some(Part::Receiving), _) if self.are_all_cloned() => Step::Report(Phase::Commit),
            (Some(Part::Receiving), _) => self.fetch(),
        }
    }

    /// From the first seal until a recipient owns it, the range takes no write. So that begins only with all at hand.
    fn take_over(&self) -> Step {
        match () {
            () if all(&self.donors, |it| it.seal().is_some()) => Step::TakeOver,
            () if !all(&self.donors, Sighting::gives) => Step::Wait,
            () if self.sees_a_seal() || self.are_all_cloned() => Step::Seal,
            () => self.fetch(),
        }
    }

    fn fetch(&self) -> Step {
        match () {
            () if self.is_cloned => Step::Pull,
            () if self.sees_all() => Step::Clone,
            () => Step::Wait,
        }
    }

    fn are_all_cloned(&self) -> bool {
        self.is_cloned && all(&self.recipients, |it| it.is_cloned || it.part() == Some(&Part::Owning))
    }

    /// A seal shows that the move is decided. But a catalog that lacks a replacement from before then would lead this
    /// copy to the replaced donor, and past the one that takes writes.
    fn sees_a_seal(&self) -> bool {
        let is_known = |roster: &Roster| roster.iter().zip(&self.roster).all(|(theirs, ours)| theirs <= ours);
        self.donors.iter().flatten().filter_map(Sighting::seal).any(is_known)
    }
}
