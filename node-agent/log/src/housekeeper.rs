//! The thread for slow work that no commit waits for. Chores run in order, so it never syncs a file that it deleted.

use std::io::Result;
use std::sync::mpsc::{Receiver, SyncSender};

use crate::files::SegmentKey;
use crate::shared::Shared;
use crate::table;

pub(crate) enum Chore {
    Delete(Vec<SegmentKey>),
    /// Frees a journal file: syncs the segments that it has bytes of, then stores the table as of its end.
    Checkpoint {
        dirty: Vec<SegmentKey>,
        table: Vec<u8>,
        done: SyncSender<()>,
    },
    /// Syncs Replicated appends, so that a restart need not scan them.
    Settle,
    Stop,
}

pub(crate) fn run(shared: &Shared, chores: Receiver<Chore>) {
    if let Err(error) = serve(shared, &chores) {
        shared.fail(&error);
    }
}

fn serve(shared: &Shared, chores: &Receiver<Chore>) -> Result<()> {
    for chore in chores {
        match chore {
            Chore::Delete(garbage) => garbage.into_iter().try_for_each(|key| shared.files.remove(key))?,
            Chore::Checkpoint { dirty, table, done } => {
                shared.files.sync_segments(&dirty)?;
                // A sync that failed on the other thread may have taken the error that this one should have seen.
                shared.healthy()?;
                shared.insist(|| table::store(&shared.files.root, &table))?;
                // Nobody listens once the committer has failed.
                let _ = done.send(());
            }
            Chore::Settle => shared.settle(shared.sync_loose()?),
            Chore::Stop => break,
        }
    }
    Ok(())
}
