//! What an agent remembers of its cluster, so that it restarts without the operator or the API server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ballast_control::catalog::{Catalog, Page, PageId};
use ballast_control::envelope::{self, OpenError};
use ballast_control::{ClusterId, Generation, NodeId};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

const FORMAT: u16 = 1;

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
    /// The pages as last stored, so that a change encodes only its own.
    encoded: Arc<Mutex<EncodedPages>>,
}

type EncodedPages = BTreeMap<PageId, (Arc<Page>, Bytes)>;

impl NodeFiles {
    pub(crate) fn in_folder(dir: &Path) -> Self {
        Self { allegiance: dir.join("allegiance"), catalog: dir.join("catalog"), encoded: Arc::default() }
    }

    pub(crate) fn allegiance(&self) -> io::Result<Option<Allegiance>> {
        load(&self.allegiance)
    }

    pub(crate) fn store_allegiance(&self, allegiance: Allegiance) -> io::Result<()> {
        envelope::replace_file(&self.allegiance, &envelope::seal(FORMAT, &allegiance))
    }

    pub(crate) fn catalog(&self) -> io::Result<Catalog> {
        let unreadable = |error| io::Error::other(format!("cannot read {}: {error}", self.catalog.display()));
        let pages = load::<Vec<(PageId, Bytes)>>(&self.catalog)?.unwrap_or_default();
        let decode = |(id, bytes): (PageId, Bytes)| Ok((id, Arc::new(Page::decode(&bytes).map_err(unreadable)?)));
        Ok(Catalog { pages: pages.into_iter().map(decode).collect::<io::Result<_>>()? })
    }

    /// All pages go into one file, because a mix of older and newer ones could lack a renamed collection.
    pub(crate) fn store_catalog(&self, catalog: &Catalog) -> io::Result<()> {
        let mut encoded = self.encoded.lock();
        for (&id, page) in &catalog.pages {
            if encoded.get(&id).is_none_or(|(known, _)| !Arc::ptr_eq(known, page)) {
                encoded.insert(id, (page.clone(), page.encode().into()));
            }
        }
        let pages: Vec<_> = encoded.iter().map(|(id, (_, bytes))| (id, bytes)).collect();
        envelope::replace_file(&self.catalog, &envelope::seal(FORMAT, &pages))
    }
}

/// A damaged file counts as missing, since the operator supplies its content again.
fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    match envelope::open(FORMAT, &bytes) {
        Ok(value) => Ok(Some(value)),
        Err(OpenError::Damaged) => {
            warn!("{} is damaged; waiting for the operator to supply it", path.display());
            Ok(None)
        }
        Err(error) => Err(io::Error::other(format!("cannot read {}: {error}", path.display()))),
    }
}
