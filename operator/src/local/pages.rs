//! The catalog as files, one for each page.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ballast_control::catalog::{Page, PageId};
use ballast_control::envelope;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::folder::create_durably;
use crate::conductor::{PageStore, Token};

const FORMAT: u16 = 1;

/// A file holds a revision, which is the token, and the page. The folder's lock keeps other processes out.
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
        Page::decode(&bytes).with_context(|| format!("cannot read {}", self.path(PageId::Root).display()))
    }

    fn path(&self, page: PageId) -> PathBuf {
        self.folder.join(page.to_string())
    }

    fn load(&self, page: PageId) -> anyhow::Result<Option<(u64, Vec<u8>)>> {
        let path = self.path(page);
        let unreadable = || format!("cannot read {}", path.display());
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => envelope::open(FORMAT, &read.with_context(unreadable)?).map(Some).with_context(unreadable),
        }
    }

    fn locked<T>(&self, page: PageId, action: impl FnOnce() -> T) -> T {
        let lock = self.locks.lock().entry(page).or_default().clone();
        let _held = lock.lock();
        action()
    }

    fn read_now(&self, page: PageId) -> anyhow::Result<Option<(Token, Vec<u8>)>> {
        let stored = self.locked(page, || self.load(page))?;
        // A swap that failed or was killed may have renamed its file without making that durable.
        File::open(&self.folder)?.sync_all()?;
        Ok(stored.map(|(revision, bytes)| (revision.to_string(), bytes)))
    }

    fn list_now(&self) -> anyhow::Result<Vec<(PageId, Token, Vec<u8>)>> {
        let mut pages = Vec::new();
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
            let (path, revision) = (self.path(page), current.unwrap_or(0) + 1);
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
    async fn a_damaged_page_is_an_error_and_not_an_absent_page() {
        let folder = tempfile::tempdir().unwrap();
        let pages = FilePages::open(folder.path().to_owned()).unwrap();
        fs::write(pages.path(PAGE), "rotten bytes").unwrap();
        assert!(format!("{:#}", pages.list().await.unwrap_err()).contains("topics-3: it is damaged"));
        assert!(pages.swap(PAGE, None, vec![0]).await.is_err());
    }
}
