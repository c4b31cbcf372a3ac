//! What an agent remembers of its cluster, so that it restarts without the operator or the API server.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ballast_control::catalog::{Catalog, Page, PageId};
use ballast_control::envelope::{self, OpenError};
use ballast_control::{ClusterId, Generation, NodeId, ids};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::warn;

const FORMAT: u16 = 1;
/// Names the file of each page.
const INDEX: &str = "index";

/// Whose data this is, and the latest operator that it has obeyed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Allegiance {
    pub(crate) node: NodeId,
    pub(crate) cluster: ClusterId,
    pub(crate) generation: Generation,
}

#[derive(Clone)]
pub(crate) struct NodeFiles {
    allegiance: PathBuf,
    catalog: PathBuf,
    files: Arc<Mutex<PageFiles>>,
    written: watch::Sender<Catalog>,
}

/// The pages as last stored, each with the number of its file.
type PageFiles = BTreeMap<PageId, (Arc<Page>, u64)>;

impl NodeFiles {
    pub(crate) fn in_folder(dir: &Path) -> Self {
        Self {
            allegiance: dir.join("allegiance"),
            catalog: dir.join("catalog"),
            files: Arc::default(),
            written: watch::Sender::default(),
        }
    }

    /// The catalog on disk. One that could not be written counts too, or a full disk would keep its node from leading.
    pub(crate) fn written(&self) -> watch::Receiver<Catalog> {
        self.written.subscribe()
    }

    pub(crate) fn allegiance(&self) -> io::Result<Option<Allegiance>> {
        load(&self.allegiance)
    }

    pub(crate) fn store_allegiance(&self, allegiance: Allegiance) -> io::Result<()> {
        envelope::replace_file(&self.allegiance, &envelope::seal(FORMAT, &allegiance))
    }

    /// Empty if any of it is missing or damaged, because part of a catalog would deny that the rest exists.
    pub(crate) fn catalog(&self) -> io::Result<Catalog> {
        let mut files = PageFiles::new();
        for (id, number) in load::<Vec<(PageId, u64)>>(&self.catalog.join(INDEX))?.unwrap_or_default() {
            let Some(page) = read(&self.catalog.join(file_name(id, number)), Page::decode)? else {
                return Ok(Catalog::default());
            };
            files.insert(id, (Arc::new(page), number));
        }
        let pages = files.iter().map(|(&id, (page, _))| (id, page.clone())).collect();
        *self.files.lock() = files;
        let catalog = Catalog { pages };
        self.written.send_replace(catalog.clone());
        Ok(catalog)
    }

    pub(crate) fn store_catalog(&self, catalog: &Catalog) -> io::Result<()> {
        let outcome = self.write_catalog(catalog);
        self.written.send_replace(catalog.clone());
        outcome
    }

    /// Changed pages go into new files, and then one write of the index takes them all up. A mix of older and newer pages
    /// could lack a renamed collection, or a segment of a chunk map.
    fn write_catalog(&self, catalog: &Catalog) -> io::Result<()> {
        fs::create_dir_all(&self.catalog)?;
        let mut files = self.files.lock();
        for (&id, page) in &catalog.pages {
            if files.get(&id).is_none_or(|(known, _)| !Arc::ptr_eq(known, page)) {
                let number = ids::random();
                let path = self.catalog.join(file_name(id, number));
                write_synced(&path, &page.encode()).inspect_err(|_| _ = fs::remove_file(&path))?;
                files.insert(id, (page.clone(), number));
            }
        }
        File::open(&self.catalog)?.sync_all()?;
        let index: Vec<_> = files.iter().map(|(&id, &(_, number))| (id, number)).collect();
        envelope::replace_file(&self.catalog.join(INDEX), &envelope::seal(FORMAT, &index))?;
        let kept: HashSet<_> = index.into_iter().map(|(id, number)| file_name(id, number)).collect();
        for entry in fs::read_dir(&self.catalog)? {
            let name = entry?.file_name();
            if name.to_str().is_some_and(|name| name != INDEX && !kept.contains(name)) {
                fs::remove_file(self.catalog.join(name))?;
            }
        }
        Ok(())
    }
}

fn file_name(id: PageId, number: u64) -> String {
    format!("{id}.{number:016x}")
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(bytes)?;
    file.sync_data()
}

fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    read(path, |bytes| envelope::open(FORMAT, bytes))
}

/// A damaged file counts as missing, since the operator supplies its content again.
fn read<T>(path: &Path, open: impl FnOnce(&[u8]) -> Result<T, OpenError>) -> io::Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    match open(&bytes) {
        Ok(value) => Ok(Some(value)),
        Err(OpenError::Damaged) => {
            warn!("{} is damaged; waiting for the operator to supply it", path.display());
            Ok(None)
        }
        Err(error) => Err(io::Error::other(format!("cannot read {}: {error}", path.display()))),
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::OwnerId;
    use ballast_control::catalog::{Database, Edit};

    use super::*;

    fn names(dir: &Path) -> HashSet<PathBuf> {
        fs::read_dir(dir.join("catalog")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    fn stored(dir: &Path) -> Catalog {
        let (files, mut catalog) = (NodeFiles::in_folder(dir), Catalog::default());
        catalog.apply(Edit::Identify(ClusterId(1)));
        catalog.apply(Edit::PutDatabase(Database { name: "shop".into(), primary: OwnerId(1) }));
        files.store_catalog(&catalog).unwrap();
        catalog
    }

    #[test]
    fn a_change_replaces_only_the_file_of_its_page_even_after_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        let first = stored(dir.path());
        let before = names(dir.path());
        fs::write(dir.path().join("catalog").join(file_name(PageId::Root, 7)), "of a write that was cut short")
            .unwrap();

        let files = NodeFiles::in_folder(dir.path());
        let mut catalog = files.catalog().unwrap();
        assert_eq!(catalog, first);
        catalog.apply(Edit::ForgetDatabase("shop".into()));
        files.store_catalog(&catalog).unwrap();
        let after = names(dir.path());
        assert_eq!((after.len(), after.difference(&before).count()), (3, 1));
        assert_eq!(NodeFiles::in_folder(dir.path()).catalog().unwrap(), catalog);
    }

    #[test]
    fn pages_that_were_written_without_the_index_leave_the_earlier_catalog_whole() {
        let dir = tempfile::tempdir().unwrap();
        let (first, files) = (stored(dir.path()), NodeFiles::in_folder(dir.path()));
        let mut catalog = files.catalog().unwrap();
        catalog.apply(Edit::ForgetDatabase("shop".into()));
        catalog.apply(Edit::DeleteShard(OwnerId(1)));
        // A folder in the index's place stops the write where a crash could.
        let (index, aside) = (dir.path().join("catalog").join(INDEX), dir.path().join(INDEX));
        fs::rename(&index, &aside).and_then(|()| fs::create_dir(&index)).unwrap();
        files.store_catalog(&catalog).unwrap_err();
        fs::remove_dir(&index).and_then(|()| fs::rename(&aside, &index)).unwrap();
        assert_eq!(NodeFiles::in_folder(dir.path()).catalog().unwrap(), first);

        files.store_catalog(&catalog).unwrap();
        assert_eq!((NodeFiles::in_folder(dir.path()).catalog().unwrap(), names(dir.path()).len()), (catalog, 3));
    }

    #[test]
    fn one_damaged_page_voids_the_catalog_until_it_is_stored_again() {
        let dir = tempfile::tempdir().unwrap();
        let catalog = stored(dir.path());
        let page = names(dir.path()).into_iter().find(|path| !path.ends_with(INDEX)).unwrap();
        fs::write(page, "rotten bytes").unwrap();

        let files = NodeFiles::in_folder(dir.path());
        assert_eq!(files.catalog().unwrap(), Catalog::default());
        files.store_catalog(&catalog).unwrap();
        assert_eq!(NodeFiles::in_folder(dir.path()).catalog().unwrap(), catalog);
    }
}
