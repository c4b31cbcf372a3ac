//! The catalog as files, one for each page.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ballast_control::catalog::{Page, PageId};
use ballast_control::envelope::{self, OpenError};
use ballast_control::{NodeId, ids};
use ballast_crds::DEFAULT_POOL;
use ballast_plan::Slot;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::folder::create_durably;
use crate::conductor::{PageStore, Token};

const FORMAT: u16 = 1;

/// A file holds the page and a revision, which is the token. That is random, so a restored file never fits. The folder's lock keeps other processes out.
#[derive(Clone)]
pub(super) struct FilePages {
    folder: PathBuf,
    /// One for each page, so that different pages sync at the same time.
    locks: Arc<Mutex<BTreeMap<PageId, Arc<Mutex<()>>>>>,
}

impl FilePages {
    pub(super) fn open(folder: PathBuf) -> anyhow::Result<Self> {
        create_durably(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self { folder, locks: Arc::default() })
    }

    /// As stored. Its nodes must run before the operator can open the catalog.
    pub(super) fn root(&self) -> anyhow::Result<Page> {
        let Some((_, bytes)) = self.load(PageId::Root)? else { return Ok(Page::default()) };
        match Page::decode(&bytes) {
            Err(OpenError::Damaged) => Ok(Page::default()),
            root => root.with_context(|| format!("cannot read {}", self.path(PageId::Root).display())),
        }
    }

    fn path(&self, page: PageId) -> PathBuf {
        self.folder.join(page.to_string())
    }

    /// A damaged file has a revision of its own and no bytes.
    fn load(&self, page: PageId) -> anyhow::Result<Option<(u64, Vec<u8>)>> {
        let path = self.path(page);
        let unreadable = || format!("cannot read {}", path.display());
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => match envelope::open(FORMAT, &read.with_context(unreadable)?) {
                Err(OpenError::Damaged) => Ok(Some(Default::default())),
                opened => opened.map(Some).with_context(unreadable),
            },
        }
    }

    /// The folders of nodes that have obeyed an operator. Only the catalog knows their pools.
    fn volumes_now(&self) -> anyhow::Result<Vec<Slot>> {
        let folders = match fs::read_dir(self.folder.with_file_name("nodes")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            folders => folders?,
        };
        let mut volumes = Vec::new();
        for folder in folders {
            let folder = folder?;
            if let Ok(id) = folder.file_name().to_string_lossy().parse()
                && folder.path().join("allegiance").try_exists()?
            {
                volumes.push(Slot { id: NodeId(id), pool: DEFAULT_POOL.to_owned(), ordinal: id });
            }
        }
        Ok(volumes)
    }

    fn locked<T>(&self, page: PageId, action: impl FnOnce() -> T) -> T {
        let lock = self.locks.lock().entry(page).or_default().clone();
        let _held = lock.lock();
        action()
    }

    /// It may have been deleted while `dev` runs.
    fn opened_folder(&self) -> std::io::Result<File> {
        create_durably(&self.folder).and_then(|()| File::open(&self.folder))
    }

    fn read_now(&self, page: PageId) -> anyhow::Result<Option<(Token, Vec<u8>)>> {
        let stored = self.locked(page, || self.load(page))?;
        // A swap that failed or was killed may have renamed its file without making that durable.
        self.opened_folder()?.sync_all()?;
        Ok(stored.map(|(revision, bytes)| (revision.to_string(), bytes)))
    }

    fn list_now(&self) -> anyhow::Result<Vec<(PageId, Token, Vec<u8>)>> {
        let mut pages = Vec::new();
        self.opened_folder()?;
        for entry in fs::read_dir(&self.folder)? {
            // Anything else, such as the staged file of an unfinished swap, is no page.
            if let Ok(page) = entry?.file_name().to_string_lossy().parse() {
                pages.extend(self.read_now(page)?.map(|(token, bytes)| (page, token, bytes)));
            }
        }
        Ok(pages)
    }

    fn swap_now(&self, page: PageId, expected: Option<Token>, bytes: &[u8]) -> anyhow::Result<Token> {
        self.locked(page, || {
            let current = self.load(page)?.map(|(revision, _)| revision);
            ensure!(current.map(|revision| revision.to_string()) == expected, "page {page} has changed");
            let (path, revision) = (self.path(page), ids::random());
            envelope::replace_file(&path, &envelope::seal(FORMAT, &(revision, bytes)))
                .with_context(|| format!("cannot write {}", path.display()))?;
            Ok(revision.to_string())
        })
    }
}

impl PageStore for FilePages {
    async fn list(&self) -> anyhow::Result<Vec<(PageId, Token, Vec<u8>)>> {
        let pages = self.clone();
        spawn_blocking(move || pages.list_now()).await?
    }

    async fn volumes(&self) -> anyhow::Result<Vec<Slot>> {
        let pages = self.clone();
        spawn_blocking(move || pages.volumes_now()).await?
    }

    async fn read(&self, page: PageId) -> anyhow::Result<Option<(Token, Vec<u8>)>> {
        let pages = self.clone();
        spawn_blocking(move || pages.read_now(page)).await?
    }

    async fn swap(&self, page: PageId, expected: Option<Token>, bytes: Vec<u8>) -> anyhow::Result<Token> {
        let pages = self.clone();
        spawn_blocking(move || pages.swap_now(page, expected, &bytes)).await?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: PageId = PageId::Topics(3);

    #[tokio::test]
    async fn of_swaps_from_one_revision_only_one_wins() {
        let folder = tempfile::tempdir().unwrap();
        let pages = FilePages::open(folder.path().join("catalog")).unwrap();
        let first = pages.swap(PAGE, None, vec![0]).await.unwrap();
        assert!(pages.swap(PAGE, None, vec![0]).await.is_err());

        let rivals = (1..9).map(|byte| pages.swap(PAGE, Some(first.clone()), vec![byte]));
        let outcomes = (1..9).zip(futures::future::join_all(rivals).await);
        let winners: Vec<_> = outcomes.filter_map(|(byte, token)| Some((PAGE, token.ok()?, vec![byte]))).collect();
        fs::write(folder.path().join("catalog/topics-3.new"), "half a swap").unwrap();
        assert_eq!(FilePages::open(folder.path().join("catalog")).unwrap().list().await.unwrap(), winners);
    }

    #[tokio::test]
    async fn a_damaged_page_is_not_an_absent_page() {
        let folder = tempfile::tempdir().unwrap();
        let pages = FilePages::open(folder.path().to_owned()).unwrap();
        fs::write(pages.path(PAGE), "rotten bytes").unwrap();
        let (token, bytes) = pages.read(PAGE).await.unwrap().unwrap();
        assert_eq!(Page::decode(&bytes), Err(OpenError::Damaged));
        assert!(pages.swap(PAGE, None, vec![0]).await.is_err());
        assert!(pages.swap(PAGE, Some(token), vec![0]).await.is_ok());
    }
}
