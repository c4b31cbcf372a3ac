//! What must hold after every event.

use std::collections::BTreeMap;

use ballast_control::messages::{Report, Standing};
use ballast_control::{Epoch, GroupId, Offset};
use ballast_replication::protocol::{Ending, Replica};

use crate::disk::{Disk, Entry};
use crate::network::Process;

/// What the default seeds must reach between them, or they show too little.
pub(crate) const STATES: [&str; 12] = [
    "a commit",
    "a leader",
    "a snapshot",
    "a membership change",
    "a hand-over",
    "a suspect",
    "an erased replica",
    "a read under a lease",
    "a confirmed read",
    "a reported loss",
    "a superseded operator",
    "a group that needs a person",
];

pub(crate) struct Checker {
    seed: u64,
    groups: BTreeMap<GroupId, Truth>,
    /// How many events left the cluster in each of [`STATES`].
    pub(crate) reached: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
struct Truth {
    /// Each with the epoch in which it was first seen committed.
    committed: Vec<(Entry, Epoch)>,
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
        let states = [
            ("a commit", commit > *checked),
            ("a snapshot", *checked > 0 && log.start > *checked),
            ("a suspect", report.suspect),
            ("a leader", leadership.is_some()),
            ("a membership change", leadership.is_some_and(|leadership| leadership.change.is_some())),
            ("a hand-over", leadership.is_some_and(|leadership| leadership.heir.is_some())),
        ];
        states.into_iter().filter(|&(_, is_reached)| is_reached).for_each(|(state, _)| self.reach(state));

        let unchecked = std::mem::replace(checked, commit).min(commit)..commit;
        let truth = self.groups.entry(group).or_default();
        let verdict = truth.agree(replica, report.promised, &log.entries, unchecked);
        let verdict = verdict.and_then(|()| truth.lead(process, replica, &log.entries));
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
        offsets: std::ops::Range<usize>,
    ) -> Result<(), &'static str> {
        for offset in offsets {
            match self.committed.get(offset) {
                Some(&(entry, _)) if entry != log[offset] => return Err("a committed entry changed"),
                Some(_) => {}
                None if replica.serving().is_none() => return Err("a follower committed before its leader"),
                None => self.committed.push((log[offset], epoch)),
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
        match self.committed.iter().rposition(|&(_, epoch)| epoch <= term.epoch) {
            Some(last) if log.get(last) != Some(&self.committed[last].0) => Err("a leader lacked a committed entry"),
            Some(last) if replica.commit().0 as usize <= last => Err("the high watermark fell back"),
            _ => Ok(()),
        }
    }
}
