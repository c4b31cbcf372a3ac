//! A node's folder of logs.

use std::fs::{self, File, TryLockError};
use std::io::{Error, ErrorKind, Result};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use ballast_control::ReplicaId;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::committer::Committer;
use crate::files::{self, Files};
use crate::housekeeper::{self, Chore};
use crate::journal::{Journal, Origin};
use crate::shared::Shared;
use crate::state::{self, Change, Content, Record, State};
use crate::{Log, Options, Space, Ticket, recovery, table};

const QUEUED_CHORES: usize = 1024;

/// A replica that `Disk::open` found.
pub struct Recovered {
    pub replica: ReplicaId,
    /// `None` if it cannot be trusted. The log is then empty, and its files are set aside.
    pub meta: Option<Vec<u8>>,
    pub log: Log,
    /// Acknowledged appends may be gone. Stays true on every open until a later `store_meta` is durable.
    pub lost_tail: bool,
}

/// All the logs of one node. Dropping the last handle and the last log without `close` is an unclean stop.
#[derive(Clone)]
pub struct Disk {
    pub(crate) shared: Arc<Shared>,
    owner: Arc<Owner>,
}

/// Ends the threads when the last user is gone.
struct Owner {
    shared: Arc<Shared>,
    running: Mutex<Option<Running>>,
}

struct Running {
    committer: JoinHandle<Committer>,
    housekeeper: JoinHandle<()>,
    lock: File,
}

impl Disk {
    /// Locks the folder, which is created if need be, and recovers it. All that it returns is durable.
    /// If the disk has no room for that, it waits.
    pub fn open(dir: &Path, options: Options) -> Result<(Self, Vec<Recovered>)> {
        let space = Space::open(dir)?;
        let lock = space.insist(|| true, || lock(dir))?;
        let (files, state, journal) = space.insist(|| true, || recover(dir, &options))?;
        let options = options.fitted_to(space.measure()?);

        let (chores, chore_queue) = mpsc::sync_channel(QUEUED_CHORES);
        let shared = Arc::new(Shared::new(options, files, space, chores));
        let disk = Self { owner: Arc::new(Owner { shared: shared.clone(), running: Mutex::default() }), shared };
        let recovered = state.replicas.iter().map(|(&id, replica)| Recovered {
            replica: id,
            meta: replica.meta.as_deref().map(Vec::from),
            log: Log::new(disk.clone(), id, replica.content.clone()),
            lost_tail: replica.lost_tail,
        });
        let recovered = recovered.collect();
        let housekeeper = disk.spawn("log-housekeeper", |shared| housekeeper::run(shared, chore_queue))?;
        let committer = disk.spawn("log-committer", |shared| Committer::new(journal, state).run(shared))?;
        *disk.owner.running.lock() = Some(Running { committer, housekeeper, lock });
        Ok((disk, recovered))
    }

    fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        run: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> Result<JoinHandle<T>> {
        let shared = self.shared.clone();
        thread::Builder::new().name(name.to_owned()).spawn(move || run(&shared))
    }

    /// An empty log at offset 0, for an id that no other log has. It has no file until its first append.
    pub fn create(&self, replica: ReplicaId, meta: &[u8]) -> (Log, Ticket) {
        let next_segment = state::first_segment_id();
        let change = Change::Create { meta: Bytes::copy_from_slice(meta), next_segment };
        let ticket = self.shared.record(Record { replica, change }, Vec::new());
        (Log::new(self.clone(), replica, Content::new(next_segment)), ticket)
    }

    pub fn space(&self) -> &Space {
        &self.shared.space
    }

    /// The highest durable ticket.
    pub fn durable(&self) -> watch::Receiver<Ticket> {
        self.shared.durable.subscribe()
    }

    /// Resolves when a write or sync has failed. Nothing later becomes durable,
    /// so the process should exit; the next `open` reports what was lost.
    pub fn failure(&self) -> impl Future<Output = Error> + Send + use<> {
        let shared = self.shared.clone();
        async move {
            let mut failure = shared.failure.subscribe();
            loop {
                if let Err(error) = shared.healthy() {
                    return error;
                }
                // Cannot fail, as `shared` holds the sender.
                let _ = failure.changed().await;
            }
        }
    }

    /// Returns at once unless too much is waiting for a sync.
    pub async fn room(&self) {
        if !self.shared.has_room() {
            // Cannot fail, as `self` holds the sender.
            let _ = self.durable().wait_for(|_| self.shared.has_room()).await;
        }
    }

    /// Syncs everything, Replicated appends too, records a clean stop and unlocks the folder. Later writes fail.
    pub fn close(&self) -> Result<()> {
        let mut running = self.owner.running.lock();
        let Some(running) = running.take() else { return self.shared.healthy() };
        let (committer, _lock) = running.stop(&self.shared)?;
        self.shared.healthy()?;
        committer.finish(&self.shared).inspect_err(|error| self.shared.fail(error))
    }
}

impl Running {
    fn stop(self, shared: &Shared) -> Result<(Committer, File)> {
        shared.stop();
        let committer = self.committer.join();
        // Fails only if the housekeeper has already ended.
        let _ = shared.chores.send(Chore::Stop);
        match (committer, self.housekeeper.join()) {
            (Ok(committer), Ok(())) => Ok((committer, self.lock)),
            _ => Err(Error::other("a disk thread panicked")),
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.running.get_mut().take().map(|running| running.stop(&self.shared)) {
            self.shared.fail(&error);
        }
    }
}

fn recover(dir: &Path, options: &Options) -> Result<(Files, State, Journal)> {
    let files = Files::open(dir, options.open_files)?;
    let state = recovery::recover(&files)?;
    let origin = Origin::fresh();
    let mut journal = Journal::open(dir, origin)?;
    // The table must never be found without the journal's files.
    sync_folder(dir)?;
    table::store(dir, &table::encode(origin, &state))?;
    journal.clear()?;
    Ok((files, state, journal))
}

fn lock(dir: &Path) -> Result<File> {
    let missing: Vec<_> = dir.ancestors().take_while(|folder| !folder.join(".").exists()).collect();
    fs::create_dir_all(dir).map_err(|error| files::at(dir, error))?;
    missing.into_iter().try_for_each(|created| sync_folder(&created.join("..")))?;
    let file = files::open_or_create(&dir.join("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(files::at(dir, Error::new(ErrorKind::ResourceBusy, "another agent is using this folder")))
        }
        Err(TryLockError::Error(error)) => Err(files::at(dir, error)),
    }
}

fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(|error| files::at(folder, error))
}
