//! The folder of a local cluster, and the locks that keep it to one.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use ballast_control::NodeId;

/// How long the nodes of a killed `dev` may take to stop.
const ORPHAN_LIMIT: Duration = Duration::from_secs(30);
const ORPHAN_POLL: Duration = Duration::from_millis(10);

pub(super) struct Folder {
    path: PathBuf,
    _own_lock: File,
    nodes_lock: File,
}

impl Folder {
    /// Refuses a folder that another `dev` uses, and waits for the nodes that a dead one left behind.
    pub(super) async fn claim(path: &Path) -> anyhow::Result<Self> {
        let unusable = || format!("cannot use the folder {}", path.display());
        let path = std::path::absolute(path).with_context(unusable)?;
        create_durably(&path).with_context(unusable)?;
        let own_lock = File::create(path.join("dev.lock")).with_context(unusable)?;
        if !try_lock(&own_lock).with_context(unusable)? {
            bail!("another `ballast dev` is already running in {}; stop it, or choose another --dir", path.display());
        }
        let nodes_lock = File::create(path.join("nodes.lock")).with_context(unusable)?;
        let began = Instant::now();
        while !try_lock(&nodes_lock).with_context(unusable)? {
            if began.elapsed() > ORPHAN_LIMIT {
                bail!("nodes of an earlier `ballast dev` are still running in {}", path.display());
            }
            tokio::time::sleep(ORPHAN_POLL).await;
        }
        Ok(Self { path, _own_lock: own_lock, nodes_lock })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn catalog(&self) -> PathBuf {
        self.path.join("catalog")
    }

    pub(super) fn secrets(&self) -> PathBuf {
        self.path.join("secrets")
    }

    pub(super) fn manifests(&self) -> PathBuf {
        self.path.join("manifests")
    }

    pub(super) fn node(&self, id: NodeId) -> PathBuf {
        self.path.join("nodes").join(id.0.to_string())
    }

    /// A file for each child to inherit. Its lock lasts until the last of them has exited.
    pub(super) fn nodes_lock(&self) -> io::Result<File> {
        self.nodes_lock.try_clone()
    }
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Creates a folder and its missing parents so that they survive a power cut. Other users cannot enter them.
pub(super) fn create_durably(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    missing.into_iter().try_for_each(|created| File::open(created.join(".."))?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_folder_has_one_owner_and_the_next_waits_for_its_children() {
        let temporary = tempfile::tempdir().unwrap();
        let path = temporary.path().join("new/folder");
        let first = Folder::claim(&path).await.unwrap();
        let refusal = Folder::claim(&path).await.err().unwrap();
        assert!(refusal.to_string().contains("another `ballast dev`"), "{refusal}");

        let held_by_child = first.nodes_lock().unwrap();
        drop(first);
        let mut second = Box::pin(Folder::claim(&path));
        assert!(futures::poll!(&mut second).is_pending());
        drop(held_by_child);
        assert!(second.await.is_ok());
    }
}
