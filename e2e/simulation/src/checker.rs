//! What must hold after every event.

use std::collections::BTreeMap;
use std::ops::Range;

use ballast_control::messages::{Report, Standing};
use ballast_control::{Epoch, GroupId, Offset};
use ballast_replication::protocol::{Ending, Replica};

use crate::disk::{Disk, Image};
use crate::entries::{self, Entry, FILLER};
use crate::network::Process;
use crate::world::PARTITION;

/// What the default seeds must reach between them, or they show too little.
pub(crate) const STATES: [&str; 19] = [
    "a lost catalog",
    "a commit",
    "a leader",
    "a snapshot",
    "a membership change",
    "a hand-over",
    "a floor",
    "a floor at the log's end",
    "a purge",
    "a rebuild",
    "a follower that serves",
    "a suspect",
    "an erased replica",
    "a read under a lease",
    "a confirmed read",
    "a reported loss",
    "a superseded operator",
    "a group that needs a person",
    "a dismissed node",
];

pub(crate) struct Checker {
    seed: u64,
    groups: BTreeMap<GroupId, Truth>,
    /// How many events left the cluster in each of [`STATES`].
    pub(crate) reached: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
struct Truth {
    /// The full history, and the epoch in which each entry was first seen committed.
    committed: Vec<Entry>,
    epochs: Vec<Epoch>,
    /// Rising, each with the epoch whose leader first showed it.
    floors: Vec<(Offset, Epoch)>,
    leaders: BTreeMap<Epoch, Process>,
    kafka_epochs: BTreeMap<Epoch, i32>,
    /// An operator has said that it may have lost entries, so nothing more is promised about them.
    is_void: bool,
}

impl Checker {
    pub(crate) fn new(seed: u64) -> Self {
        Self { seed, groups: BTreeMap::new(), reached: BTreeMap::new() }
    }

    pub(crate) fn reach(&mut self, state: &'static str) {
        *self.reached.entry(state).or_default() += 1;
    }

    #[track_caller]
    pub(crate) fn require(&self, holds: bool, violation: &str) {
        assert!(holds, "seed {}: {violation}", self.seed);
    }

    pub(crate) fn committed(&self, group: GroupId) -> Offset {
        Offset(self.groups.get(&group).map_or(0, |truth| truth.committed.len() as u64))
    }

    pub(crate) fn loss_reported(&mut self, group: GroupId) {
        self.groups.entry(group).or_default().is_void = true;
        self.reach("a reported loss");
    }

    pub(crate) fn read(&mut self, group: GroupId, is_stale: bool, kind: &'static str) {
        self.require(!is_stale || self.groups[&group].is_void, &format!("{kind} missed a committed entry"));
        self.reach(kind);
    }

    pub(crate) fn ended(&mut self, group: GroupId, ending: Ending) {
        self.require(ending == Ending::Ordered || self.groups[&group].is_void, "a leader lacked a committed entry");
        self.reach("an erased replica");
    }

    pub(crate) fn replica(
        &mut self,
        group: GroupId,
        process: Process,
        replica: &Replica,
        report: Option<&Report>,
        disk: &Disk,
        checked: &mut usize,
    ) {
        let Some(report) = report else { return };
        let leadership = if let Standing::Leading(leadership) = &report.standing { Some(leadership) } else { None };
        let (log, commit) = (&disk.cached, replica.commit().0 as usize);
        let is_forgetful = (report.promised, log.end()) < disk.acknowledged;
        self.require(report.suspect || !is_forgetful, "a replica that is no suspect lacked what it had acknowledged");
        let has_moved = commit > *checked;
        let states = [
            ("a commit", has_moved),
            ("a snapshot", *checked > 0 && log.start > *checked),
            ("a suspect", report.suspect),
            ("a floor", has_moved && replica.floor() > Offset(0)),
            ("a floor at the log's end", commit > 0 && replica.floor() == log.end()),
            ("a purge", has_moved && log.horizon() > 0),
            ("a rebuild", has_moved && disk.rebuilds > 0),
            ("a follower that serves", has_moved && replica.following().is_some()),
            ("a leader", leadership.is_some()),
            ("a membership change", leadership.is_some_and(|leadership| leadership.change.is_some())),
            ("a hand-over", leadership.is_some_and(|leadership| leadership.heir.is_some())),
        ];
        states.into_iter().filter(|&(_, is_reached)| is_reached).for_each(|(state, _)| self.reach(state));

        let unchecked = std::mem::replace(checked, commit).min(commit)..commit;
        let truth = self.groups.entry(group).or_default();
        // A copy that resumes by itself says so in its history.
        truth.is_void |= replica.history().last_loss() != Epoch::default();
        let verdict = truth.agree(replica, report.promised, &log.entries, unchecked.clone());
        let verdict = verdict.and_then(|()| truth.lead(process, replica, &log.entries));
        let verdict = verdict.and_then(|()| match group == PARTITION {
            true => truth.retain(replica, log).and_then(|()| truth.replay(replica, log, unchecked)),
            false => Ok(()),
        });
        if let (Err(violation), false) = (verdict, truth.is_void) {
            self.require(false, violation);
        }
    }
}

impl Truth {
    fn agree(
        &mut self,
        replica: &Replica,
        epoch: Epoch,
        log: &[Entry],
        offsets: Range<usize>,
    ) -> Result<(), &'static str> {
        for offset in offsets {
            match self.committed.get(offset) {
                Some(&entry) if !stands_for(log[offset], entry) => return Err("a committed entry changed"),
                Some(_) => {}
                None if replica.serving().is_none() => return Err("a follower committed before its leader"),
                None => {
                    self.committed.push(log[offset]);
                    self.epochs.push(epoch);
                }
            }
        }
        Ok(())
    }

    fn lead(&mut self, process: Process, replica: &Replica, log: &[Entry]) -> Result<(), &'static str> {
        let Some(term) = replica.serving() else { return Ok(()) };
        if *self.leaders.entry(term.epoch).or_insert(process) != process {
            return Err("an epoch had two leaders");
        }
        if self.kafka_epochs.insert(term.epoch, term.kafka_epoch).is_none()
            && !self.kafka_epochs.values().is_sorted_by(|earlier, later| earlier < later)
        {
            return Err("Kafka's leader epoch did not rise");
        }
        match self.epochs.iter().rposition(|&epoch| epoch <= term.epoch) {
            Some(last) if !log.get(last).is_some_and(|&held| stands_for(held, self.committed[last])) => {
                Err("a leader lacked a committed entry")
            }
            Some(last) if replica.commit().0 as usize <= last => Err("the high watermark fell back"),
            _ => Ok(()),
        }
    }

    fn retain(&mut self, replica: &Replica, log: &Image) -> Result<(), &'static str> {
        let (floor, start) = (replica.floor(), Offset(log.start as u64));
        let highest = self.floors.last().map_or(Offset(0), |&(highest, _)| highest);
        let Some(term) = replica.serving() else {
            return if floor.max(start) > highest { Err("a replica dropped entries above the floor") } else { Ok(()) };
        };
        if floor > highest {
            self.floors.push((floor, term.epoch));
        }
        match self.floors.iter().rfind(|&&(_, epoch)| epoch <= term.epoch) {
            Some(&(settled, _)) if floor < settled => Err("the floor fell"),
            _ if floor < start => Err("a leader lacked entries above its floor"),
            _ => Ok(()),
        }
    }

    /// A consumer that reads this log, and later what is committed beyond it, must end with the right map.
    fn replay(&self, replica: &Replica, log: &Image, unchecked: Range<usize>) -> Result<(), &'static str> {
        let commit = unchecked.end;
        if commit < log.horizon() {
            return replica.following().map_or(Ok(()), |_| Err("a follower served half a copy"));
        }
        if unchecked.start >= log.horizon() && !log.entries[unchecked].contains(&FILLER) {
            return Ok(());
        }
        let held = entries::replay(&log.entries, log.start..commit);
        let latest = entries::replay(&self.committed, log.start..self.committed.len());
        held.into_iter().zip(latest).try_for_each(|(held, latest)| match latest.filter(|&latest| latest < commit) {
            Some(latest) if held != Some(latest) => match (entries::is_tombstone(self.committed[latest]), held) {
                (false, _) => Err("compaction lost a value"),
                (true, Some(_)) => Err("a deleted value came back"),
                (true, None) if latest >= log.horizon() => Err("a log lacked a tombstone above its horizon"),
                (true, None) => Ok(()),
            },
            _ => Ok(()),
        })
    }
}

/// Whether compaction had the right to leave a filler is for [`Truth::replay`] to say.
fn stands_for(held: Entry, entry: Entry) -> bool {
    held == entry || held == FILLER
}
