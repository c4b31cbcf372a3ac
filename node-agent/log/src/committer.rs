//! The thread that makes queued work durable. A round takes all that gathered during the last, so there is no timer.

use std::io::{Error, Result};
use std::sync::mpsc::{self, Receiver};

use rustc_hash::FxHashSet;

use crate::files::SegmentKey;
use crate::housekeeper::Chore;
use crate::journal::{Journal, Origin};
use crate::round::{self, Round};
use crate::shared::Shared;
use crate::state::{Change, Edit, State};
use crate::table;

pub(crate) struct Committer {
    journal: Journal,
    state: State,
    /// Segments with bytes that only the current journal file keeps safe.
    dirty: FxHashSet<SegmentKey>,
    /// Reports the end of the running checkpoint.
    checkpoint: Option<Receiver<()>>,
}

impl Committer {
    pub(crate) fn new(journal: Journal, state: State) -> Self {
        Self { journal, state, dirty: FxHashSet::default(), checkpoint: None }
    }

    pub(crate) fn run(mut self, shared: &Shared) -> Self {
        if let Err(error) = self.serve(shared) {
            shared.fail(&error);
        }
        self
    }

    fn serve(&mut self, shared: &Shared) -> Result<()> {
        let mut work = Vec::new();
        while let Some((ticket, bytes)) = shared.take(&mut work) {
            let round = round::plan(work.drain(..), shared.options.direct_bytes);
            shared.files.sync_segments(&round.direct)?;
            shared.healthy()?;
            self.journal.commit(shared, &round.entries, &round.data)?;
            // Worth a write only for what is rare and must never roll back unseen.
            if round.entries.iter().any(|(record, _)| !matches!(record.change, Change::Content(Edit::Extend(_)))) {
                self.journal.vouch(shared)?;
            }
            shared.publish(ticket, bytes);
            self.absorb(shared, round)?;
            self.bound_journal(shared)?;
        }
        Ok(())
    }

    fn absorb(&mut self, shared: &Shared, round: Round) -> Result<()> {
        self.dirty.extend(round.journaled);
        round.entries.into_iter().for_each(|(record, _)| self.state.apply(record));
        if round.garbage.is_empty() { Ok(()) } else { delegate(shared, Chore::Delete(round.garbage)) }
    }

    /// Turns to the other file once that is free. Commits wait for it only when this one is twice as full as it should be.
    fn bound_journal(&mut self, shared: &Shared) -> Result<()> {
        let limit = shared.options.journal_bytes;
        if self.journal.used() < limit {
            return Ok(());
        }
        match &self.checkpoint {
            Some(done) if self.journal.used() / 2 >= limit => done.recv().map_err(|_| housekeeper_gone())?,
            Some(done) if done.try_recv().is_err() => return Ok(()),
            _ => {}
        }
        let table = table::encode(self.journal.turn(), &self.state);
        let (done, checkpoint) = mpsc::sync_channel(1);
        self.checkpoint = Some(checkpoint);
        delegate(shared, Chore::Checkpoint { dirty: self.take_dirty(), table, done })
    }

    fn take_dirty(&mut self) -> Vec<SegmentKey> {
        self.dirty.drain().filter(|&key| self.state.segment(key).is_some()).collect()
    }

    /// The clean stop, once both threads have ended: leaves nothing to replay, scan or suspect.
    pub(crate) fn finish(mut self, shared: &Shared) -> Result<()> {
        for ((key, _), extent) in shared.sync_loose()? {
            self.state.apply(round::extension(key, extent));
        }
        shared.files.sync_segments(&self.take_dirty())?;
        self.state.replicas.values_mut().for_each(|replica| replica.replicated = false);
        let table = table::encode(Origin::fresh(), &self.state);
        shared.insist(|| table::store(&shared.files.root, &table))?;
        self.journal.clear()
    }
}

fn delegate(shared: &Shared, chore: Chore) -> Result<()> {
    shared.chores.send(chore).map_err(|_| housekeeper_gone())
}

fn housekeeper_gone() -> Error {
    Error::other("the disk's housekeeping thread has ended")
}
