//! The groups of one partition of `__consumer_offsets`: their timers, their size, and how the log rebuilds them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use ballast_control::Moment;

use super::group::{Head, Member, Membership};
use super::records::Key;
use super::world::Rules;
use super::{Committed, Group, Name, Step};
use crate::ledger::Entry;

/// One tick handles at most so many groups, and no further one after so many bytes, to let requests in between.
const TICK_GROUPS: usize = 128;
const TICK_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Coordinator {
    groups: BTreeMap<Name, Held>,
    /// At most one for each group, and never after its earliest deadline. Heartbeats leave it alone.
    timers: BTreeSet<(Moment, Name)>,
    /// The groups in which each producer has offsets pending.
    open: BTreeMap<i64, BTreeSet<Name>>,
    bytes: usize,
    next_sweep: Moment,
    /// How many topics had been deleted when the last sweep began.
    swept_deletions: usize,
    unswept: Vec<Name>,
    /// Until the log has been read, since compaction may leave a head after its members.
    loading: BTreeMap<Name, (Option<Head>, BTreeMap<Name, Member>)>,
}

#[derive(Default)]
struct Held {
    group: Group,
    timer: Option<Moment>,
    bytes: usize,
}

impl Coordinator {
    pub(crate) fn group(&self, name: &str) -> Option<&Group> {
        self.groups.get(name).map(|held| &held.group)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.groups.iter().map(|(name, held)| (&**name, &held.group))
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// When [`Self::tick`] is due. It is also due when the catalog changes.
    pub(super) fn deadline(&self) -> Option<Moment> {
        let sweep = if self.unswept.is_empty() { self.next_sweep } else { Moment(0) };
        (!self.groups.is_empty()).then(|| self.timers.first().map_or(sweep, |(timer, _)| sweep.min(*timer)))
    }

    /// Acts on a group, and stores what has changed. A group that does not exist is blank.
    pub(super) fn with<T>(
        &mut self,
        name: &str,
        step: &mut Step<'_>,
        act: impl FnOnce(&mut Group, &mut Step<'_>) -> T,
    ) -> T {
        let name = self.groups.get_key_value(name).map_or_else(|| name.into(), |(name, _)| name.clone());
        let held = self.groups.entry(name.clone()).or_default();
        step.turn_to(name.clone(), held.bytes);
        let result = act(&mut held.group, step);
        held.group.conclude(step);
        if let Some(wake) = step.wake.take().filter(|&wake| held.timer.is_none_or(|timer| wake < timer)) {
            held.set_timer(Some(wake), &name, &mut self.timers);
        }
        if let Some(id) = step.producer {
            self.open.entry(id).or_default().insert(name.clone());
        }
        held.weigh(&name, &mut self.bytes);
        if !held.group.exists {
            held.set_timer(None, &name, &mut self.timers);
            self.groups.remove(&name);
        }
        result
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let deletions = step.world.deleted.len();
        if self.unswept.is_empty() && step.now >= self.next_sweep || deletions != self.swept_deletions {
            self.unswept = self.groups.keys().cloned().collect();
            (self.next_sweep, self.swept_deletions) = (step.now + step.world.rules.sweep_interval, deletions);
        }
        for _ in 0..TICK_GROUPS {
            if step.written_bytes > TICK_BYTES {
                break;
            } else if let Some((_, name)) = self.timers.first().filter(|(timer, _)| *timer <= step.now).cloned() {
                self.groups.entry(name.clone()).or_default().set_timer(None, &name, &mut self.timers);
                self.with(&name, step, Group::tick);
            } else if let Some(name) = self.unswept.pop() {
                self.with(&name, step, Group::sweep);
            } else {
                break;
            }
        }
    }

    pub(super) fn replay(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let (at, record, producer) = match entry {
            Entry::Record(at, record, producer) => (at, record, producer),
            Entry::Marker { producer_id, commits } => {
                for name in self.open.remove(&producer_id).unwrap_or_default() {
                    if let Some(held) = self.groups.get_mut(&name) {
                        held.group.offsets.end_transaction(producer_id, commits);
                        held.weigh(&name, &mut self.bytes);
                    }
                }
                return Ok(());
            }
        };
        let unknown = || io::Error::other(format!("the group record at offset {at} has a format that is unknown"));
        let (name, key) = record.key.and_then(Key::decode).ok_or_else(unknown)?;
        match (key, record.value) {
            (Key::Offset(topic, partition), Some(value)) => {
                let committed = Committed::decode(value).ok_or_else(unknown)?;
                let held = match self.groups.get_mut(name) {
                    Some(held) => held,
                    None => self.groups.entry(name.into()).or_default(),
                };
                held.group.offsets.put((topic, partition), committed, producer);
                if let Some(id) = producer {
                    self.open.entry(id).or_default().insert(name.into());
                }
            }
            (Key::Offset(topic, partition), None) => {
                self.groups.get_mut(name).into_iter().for_each(|held| held.group.offsets.forget((topic, partition)));
            }
            (Key::Head, Some(value)) => self.loading.entry(name.into()).or_default().0 = Some(Head::open(value)?),
            (Key::Member(id), Some(value)) => {
                self.loading.entry(name.into()).or_default().1.insert(id.into(), Member::open(value)?);
            }
            (Key::Member(id), None) => drop(self.loading.get_mut(name).map(|(_, members)| members.remove(id))),
            // A group is deleted only without members, and after its offsets.
            (Key::Head, None) => {
                self.loading.remove(name);
                if self.group(name).is_some_and(|group| group.offsets.is_empty()) {
                    self.groups.remove(name);
                }
            }
        }
        Ok(())
    }

    pub(super) fn loaded(&mut self, now: Moment, rules: &Rules) {
        self.groups.retain(|_, held| !held.group.offsets.is_empty());
        for (name, (head, members)) in std::mem::take(&mut self.loading) {
            if let Some(head) = head {
                self.groups.entry(name).or_default().group.membership = Membership::restore(head, members);
            }
        }
        for (name, held) in &mut self.groups {
            held.group.exists = true;
            held.weigh(name, &mut self.bytes);
        }
        self.resume(now, rules);
    }

    /// Starts every session and timeout anew.
    pub(super) fn resume(&mut self, now: Moment, rules: &Rules) {
        for (name, held) in self.groups.iter_mut().filter(|(_, held)| held.group.has_members()) {
            held.group.resume(now, rules);
            held.set_timer(Some(now), name, &mut self.timers);
        }
    }
}

impl Held {
    fn set_timer(&mut self, timer: Option<Moment>, name: &Name, timers: &mut BTreeSet<(Moment, Name)>) {
        if let Some(earlier) = std::mem::replace(&mut self.timer, timer) {
            timers.remove(&(earlier, name.clone()));
        }
        timers.extend(timer.map(|timer| (timer, name.clone())));
    }

    fn weigh(&mut self, name: &str, total: &mut usize) {
        *total -= self.bytes;
        self.bytes = if self.group.exists { self.group.bytes(name) } else { 0 };
        *total += self.bytes;
    }
}
