//! A copy's work on a move, one message at a time, so that anything can happen between two.

use std::collections::VecDeque;

use ballast_control::Epoch;
use ballast_control::catalog::Phase;

use super::Flaw;
use super::world::{COPIES, Letter, World};
use crate::migrate::records::{Passage, Transit};
use crate::migrate::roaming::parts::{Footing, Part, Roster, enter, errand, footing, misfit};
use crate::migrate::roaming::steps::{Outlook, Sighting, Step, Word};

#[derive(Default)]
pub(super) struct Mover {
    cloned: Option<Passage>,
    round: Option<Round>,
}

struct Round {
    passage: Passage,
    /// What the log held as the round began.
    last: Option<Transit>,
    outlook: Outlook,
    recoveries: [Epoch; 2 * COPIES],
    /// The replicas that were sighted, donors first.
    sighted: Vec<(usize, Epoch)>,
    acts: VecDeque<Act>,
}

enum Act {
    Look(usize),
    Decide,
    Pull(usize, Epoch),
    Cloned,
    Seal(usize, Epoch),
    Erase,
    Enter(Option<Part>),
    Report(Phase),
}

impl World {
    pub(super) fn errand(&self, at: usize) -> Option<(Passage, Option<Part>)> {
        let replica = &self.replicas[at];
        let (shard, catalog) = (replica.shard(), &self.history[replica.known]);
        let range = || misfit(&replica.ownership, &catalog.ranges_of(shard), catalog.intent.as_ref());
        errand(replica.transit.as_ref(), shard, catalog.intent.as_ref(), || Some((Default::default(), range()?)))
    }

    pub(super) fn move_on(&mut self, at: usize) {
        let Some(mut round) = self.replicas[at].mover.round.take().or_else(|| self.begin_round(at)) else { return };
        if round.acts.pop_front().and_then(|act| self.act(at, &mut round, act)).is_some() {
            self.replicas[at].mover.round = Some(round);
        }
    }

    pub(super) fn seal(&mut self, at: usize, epoch: Epoch, passage: &Passage, roster: Roster) {
        let replica = &self.replicas[at];
        if replica.epoch == epoch && footing(replica.transit.as_ref(), None, passage) == Footing::At(Part::Giving) {
            self.log(at, passage, Some(Part::Sealed(roster)));
        }
    }

    fn log(&mut self, at: usize, passage: &Passage, part: Option<Part>) {
        let replica = &mut self.replicas[at];
        enter(&mut replica.ownership, passage, replica.transit.as_ref().and_then(Transit::part), part.as_ref());
        replica.mover.cloned = None;
        replica.transit = Some(Transit { passage: passage.clone(), stage: part.into() });
    }

    fn begin_round(&mut self, at: usize) -> Option<Round> {
        let mut is_confirmed = self.flaw == Some(Flaw::OldCatalogIsBelieved);
        loop {
            let ((passage, part), replica) = (self.errand(at)?, &self.replicas[at]);
            let (shard, catalog) = (replica.shard(), &self.history[replica.known]);
            let word = match catalog.intent.as_ref().filter(|&intent| Passage::from(intent) == passage) {
                Some(intent) => Word::from(intent),
                None if is_confirmed => Word::Over { is_ours: catalog.owner == shard },
                None if replica.lacks_operator => return None,
                None => {
                    (self.replicas[at].known, is_confirmed) = (self.history.len() - 1, true);
                    continue;
                }
            };
            let seats =
                [passage.donor, passage.recipient].map(|shard| shard.0 as usize * COPIES).map(|it| it..it + COPIES);
            let outlook = Outlook {
                is_donor: passage.recipient != shard,
                part,
                word,
                is_cloned: replica.mover.cloned.as_ref() == Some(&passage),
                roster: catalog.recoveries[seats[0].clone()].to_vec(),
                donors: Vec::new(),
                recipients: Vec::new(),
            };
            let looks = seats.into_iter().flatten().filter(|_| outlook.needs_a_look()).map(Act::Look);
            let (acts, last) = (looks.chain([Act::Decide]).collect(), replica.transit.clone());
            return Some(Round { passage, last, outlook, recoveries: catalog.recoveries, sighted: Vec::new(), acts });
        }
    }

    /// `None` ends the round.
    fn act(&mut self, at: usize, round: &mut Round, act: Act) -> Option<()> {
        match act {
            Act::Look(seat) => {
                let sighting = self.look(at, round, seat);
                let Outlook { donors, recipients, .. } = &mut round.outlook;
                if donors.len() < COPIES { donors.push(sighting) } else { recipients.push(sighting) }
            }
            Act::Decide => round.acts = self.decide(at, round).into(),
            Act::Pull(from, epoch) => {
                let source = &self.replicas[from];
                let records = (source.epoch == epoch && self.reaches(at, from)).then_some(source.records)?;
                let footing = footing(source.transit.as_ref(), None, &round.passage);
                let is_served = matches!(footing, Footing::At(Part::Giving | Part::Sealed(_)));
                (is_served || source.shard() == self.replicas[at].shard()).then_some(())?;
                self.replicas[at].absorb(records, self.flaw);
            }
            Act::Cloned => self.replicas[at].mover.cloned = Some(round.passage.clone()),
            Act::Seal(donor, epoch) if self.reaches(at, donor) => {
                self.seal(donor, epoch, &round.passage, round.outlook.roster.clone());
            }
            Act::Seal(donor, epoch) => {
                self.letters.push(Letter::Seal(donor, epoch, round.passage.clone(), round.outlook.roster.clone()));
            }
            Act::Erase => (self.replicas[at].records, self.replicas[at].sent) = Default::default(),
            Act::Enter(part) if self.replicas[at].transit == round.last => self.log(at, &round.passage, part),
            Act::Report(phase) if !self.replicas[at].lacks_operator => {
                self.letters.push(Letter::Report(round.passage.id, phase));
            }
            Act::Enter(_) | Act::Report(_) => return None,
        }
        Some(())
    }

    fn look(&mut self, at: usize, round: &mut Round, seat: usize) -> Option<Sighting> {
        let relic = (0..self.seated[seat]).rfind(|&earlier| self.replicas[earlier].seat == seat);
        let found = relic.filter(|_| self.rng.u32(..8) == 0).unwrap_or(self.seated[seat]);
        let replica = &self.replicas[found];
        (self.reaches(at, found) && replica.epoch >= round.recoveries[seat]).then(|| {
            round.sighted.push((found, replica.epoch));
            Sighting {
                epoch: replica.epoch,
                footing: footing(replica.transit.as_ref(), Some(&replica.ownership), &round.passage),
                is_cloned: replica.mover.cloned.as_ref() == Some(&round.passage),
            }
        })
    }

    fn decide(&mut self, at: usize, round: &mut Round) -> Vec<Act> {
        let outlook = &mut round.outlook;
        match (self.flaw, outlook.word) {
            (Some(Flaw::AbsentDonorIsPassedOver), Word::Decided) => outlook.donors.retain(Option::is_some),
            (Some(Flaw::SealsBeforeTheDecision), Word::Open) if outlook.is_cloned => outlook.word = Word::Decided,
            _ => {}
        }
        let donors = || round.sighted[..outlook.donors.iter().flatten().count()].iter().copied();
        let pulls = || donors().map(|(donor, epoch)| Act::Pull(donor, epoch));
        let own = Act::Enter(Some(Part::Owning));
        match outlook.next_step() {
            _ if outlook.word == Word::Open && !outlook.sees_all() && self.rng.u32(..8) == 0 => {
                vec![Act::Report(Phase::Fail)]
            }
            Step::Wait => Vec::new(),
            Step::Enter(part) => vec![Act::Enter(Some(part))],
            Step::Clone if self.flaw == Some(Flaw::CloneSkipsSiblings) => pulls().chain([Act::Cloned]).collect(),
            Step::Clone => {
                round.sighted.iter().map(|&(copy, epoch)| Act::Pull(copy, epoch)).chain([Act::Cloned]).collect()
            }
            Step::Pull => pulls().collect(),
            Step::Seal => donors().map(|(donor, epoch)| Act::Seal(donor, epoch)).collect(),
            Step::TakeOver if self.flaw == Some(Flaw::OwnsWithNoLastPull) => vec![own],
            Step::TakeOver => pulls().chain([own]).collect(),
            Step::Adopt => {
                let siblings = self.copies_of(self.replicas[at].shard());
                siblings.into_iter().map(|it| Act::Pull(it, self.replicas[it].epoch)).chain([own]).collect()
            }
            Step::Clear => vec![Act::Erase, Act::Enter(None)],
            Step::End => vec![Act::Enter(None)],
            Step::Report(phase) => vec![Act::Report(phase)],
        }
    }
}
