//! Passes on what an event changed: to the machine and those who wait, to the cluster, and to the host's chores.

use std::mem;

use ballast_control::Offset;
use ballast_control::messages::{Report, Standing};
use ballast_log::Ticket;

use super::gauge::Gauge;
use crate::chores::Chore;
use crate::leaders::Advert;
use crate::protocol::{Ending, Replica, Term};
use crate::storage::{Access, Storage, or_exit};
use crate::waiters::Waiters;

/// What others have been told about the replica, so that only changes are passed on.
#[derive(Default)]
pub(super) struct Published {
    commit: Offset,
    floor: Offset,
    following: Option<i32>,
    /// The term in which it is in charge, and whether appends are paused.
    charge: (Option<Term>, bool),
    pub(super) report: Option<Report>,
    advert: Option<Advert>,
    pub(super) ticket: Option<Ticket>,
    pub(super) tick: bool,
    pub(super) positions: bool,
    pub(super) gauge: Gauge,
    ended: bool,
}

impl Published {
    pub(super) fn at(commit: Offset) -> Self {
        Self { commit, ..Self::default() }
    }

    pub(super) fn update(&mut self, replica: &Replica, waiters: &mut Waiters, io: &mut Access) {
        self.tell_clients(replica, waiters, io);
        self.tell_cluster(replica, io);
        self.ask_for_chores(replica, io);
    }

    fn tell_clients(&mut self, replica: &Replica, waiters: &mut Waiters, io: &mut Access) {
        let commit = replica.commit();
        let has_committed = mem::replace(&mut self.commit, commit) < commit;
        if has_committed {
            let Storage { machine, log, .. } = io.storage;
            or_exit(machine.committed(commit, log), io.group.id(), "apply committed entries");
        }
        let has_raised_floor = mem::replace(&mut self.floor, replica.floor()) < self.floor;
        if has_raised_floor {
            io.storage.trim(self.floor, io.group.id());
        }
        let charge = (replica.in_charge().ok(), replica.is_paused());
        let earlier = mem::replace(&mut self.charge, charge);
        match charge.0 == earlier.0 {
            true => waiters.release(replica),
            false => {
                io.storage.passes_over_full = false;
                waiters.depose();
            }
        }
        let has_changed_role = mem::replace(&mut self.following, replica.following()) != self.following
            || charge != earlier
            || (self.advert.is_some() && replica.serving().is_none())
            || replica.ending().is_some();
        if has_committed || has_raised_floor || has_changed_role {
            waiters.wake_watchers(io.group.id());
        }
    }

    fn tell_cluster(&mut self, replica: &Replica, io: &Access) {
        let (group, report) = (io.group, replica.report(io));
        let leadership = match &report {
            Some(Report { standing: Standing::Leading(leadership), .. }) => Some(leadership),
            _ => None,
        };
        if leadership.is_some() && !mem::replace(&mut self.positions, true) {
            group.services.reports.positions_moved(group.weak.clone());
        }
        if leadership.is_some() {
            group.stir();
        }
        if report == self.report {
            return;
        }
        let advert = replica.serving().zip(leadership).map(|(term, leadership)| Advert {
            epoch: term.epoch,
            kafka_epoch: term.kafka_epoch,
            in_sync: replica.in_sync(leadership).into(),
        });
        if advert.as_ref().map(|it| it.epoch) != self.advert.as_ref().map(|it| it.epoch) {
            self.gauge = Gauge::default();
        }
        if advert != self.advert {
            group.services.leaders.advertise(group.id(), advert.clone(), &group.services.peers);
        }
        group.services.reports.changed(group.id(), report.clone());
        (self.report, self.advert) = (report, advert);
    }

    fn ask_for_chores(&mut self, replica: &Replica, io: &mut Access) {
        if let Some(ticket) = replica.awaited_ticket()
            && self.ticket.is_none()
        {
            self.ticket = Some(ticket);
            io.group.ask(|group| Chore::AwaitSync(group, ticket));
        }
        if !self.tick && replica.needs_tick(io) {
            self.tick = true;
            io.group.ask(Chore::Tick);
        }
        if let Some(ending) = replica.ending()
            && !mem::replace(&mut self.ended, true)
        {
            if ending == Ending::Diverged {
                tracing::warn!(group = %io.group.id(), "starting afresh: an election gave up entries that it had applied");
            }
            io.group.ask(Chore::Erase);
        }
    }
}
