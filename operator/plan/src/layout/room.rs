//! How many more partitions and collections a cluster can serve, and how much more its catalog can hold.

use std::collections::BTreeMap;

use ballast_control::catalog::{BinnedData, Catalog, Collection, Database, Edit, Page, PageId, RECORD_PAGE_BYTES};
use ballast_control::envelope;
use ballast_crds::StorageClusterSpec;

/// Every node holds the whole catalog, and the operator looks at every group each second.
const MAX_PARTITIONS: u64 = 100_000;
/// A replica that has been written to takes about 8 KiB, so replicas get a quarter of a node's memory.
const MEMORY_PER_REPLICA: u64 = 32 << 10;
/// The operator looks at every collection's resource for each change.
const MAX_COLLECTIONS: usize = 50_000;
/// A ConfigMap holds 1 MiB, and a page that outgrew it could never be written again. The rest is for tombstones.
const MAX_PAGE_BYTES: usize = 900 << 10;
/// What a page of collections has for their records. The rest is for small chunk maps and their changelog.
const MAX_RECORDS_BYTES: usize = 640 << 10;

/// What is in the bin does not count, since it gives way.
#[derive(Clone)]
pub(super) struct Room {
    partitions: u64,
    replicas: u64,
    nodes: u64,
    pub(super) replicas_per_node: u64,
    collections: usize,
    /// At least the size of each page that has been looked at.
    page_bytes: BTreeMap<PageId, usize>,
    /// Of what must leave the bin, in the same write as the growth that it makes room for.
    pub(super) purges: Vec<Edit>,
}

impl Room {
    /// Replicas are spread evenly, so the smallest node sets the limit.
    pub(super) fn of(spec: &StorageClusterSpec, catalog: &Catalog) -> Self {
        let memory = |(pool, _)| spec.resources_of(pool).and_then(|resources| resources.memory_limit());
        let memories = spec.pool_sizes().map(|pool| memory(pool).unwrap_or(ballast_control::DEFAULT_NODE_MEMORY));
        let counts = || catalog.topics().map(|topic| (u64::from(topic.partitions), topic.replication.replicas));
        Self {
            partitions: counts().map(|(partitions, _)| partitions).sum(),
            replicas: counts().map(|(partitions, replicas)| partitions * u64::from(replicas)).sum(),
            nodes: spec.pool_sizes().map(|(_, nodes)| u64::from(nodes)).sum(),
            replicas_per_node: memories.min().unwrap_or_default() / MEMORY_PER_REPLICA,
            collections: catalog.collections().count(),
            page_bytes: BTreeMap::new(),
            purges: Vec::new(),
        }
    }

    /// Counts further partitions, or says why they do not fit.
    pub(super) fn take(&mut self, more: u32, copies: u8) -> Result<(), String> {
        let partitions = self.partitions + u64::from(more);
        if partitions > MAX_PARTITIONS {
            return Err(format!("the cluster would have {partitions} partitions, and the limit is {MAX_PARTITIONS}"));
        }
        self.take_replicas(u64::from(more) * u64::from(copies))?;
        self.partitions = partitions;
        Ok(())
    }

    pub(super) fn take_replicas(&mut self, more: u64) -> Result<(), String> {
        let replicas = self.replicas + more;
        let each = replicas.div_ceil(self.nodes);
        if more > 0 && each > self.replicas_per_node {
            return Err(format!(
                "each node would hold {each} replicas of partitions, and its memory allows {}; add nodes or memory",
                self.replicas_per_node
            ));
        }
        self.replicas = replicas;
        Ok(())
    }

    /// Counts a new or changed collection, or says why it does not fit.
    pub(super) fn fit(&mut self, catalog: &Catalog, old: Option<&Collection>, new: &Collection) -> Result<(), String> {
        if old.is_none() && self.collections >= MAX_COLLECTIONS {
            return Err(format!("the cluster has {MAX_COLLECTIONS} collections and views, which is the limit"));
        }
        let growth = record_size(new).saturating_sub(old.map_or(0, record_size));
        self.grow(catalog, PageId::of_collection(&new.namespace), growth, "collections, indexes or options")?;
        self.collections += usize::from(old.is_none());
        Ok(())
    }

    /// Counts a record again that [`Self::fit`] has taken for replaced.
    pub(super) fn keep(&mut self, catalog: &Catalog, old: &Collection) -> Result<(), String> {
        self.grow(catalog, PageId::of_collection(&old.namespace), record_size(old), "collections")
    }

    pub(super) fn fit_database(&mut self, catalog: &Catalog, new: &Database) -> Result<(), String> {
        self.grow(catalog, PageId::of_database(&new.name), envelope::seal(0, &(&new.name, new)).len(), "databases")
    }

    pub(super) fn grow(&mut self, catalog: &Catalog, page: PageId, growth: usize, what: &str) -> Result<(), String> {
        if growth == 0 {
            return Ok(());
        }
        let size = |page: &Page| page.encode().len().saturating_sub(page.chunk_bytes().min(RECORD_PAGE_BYTES));
        let stored = || catalog.pages.get(&page).map_or(0, |page| size(page));
        let limit = if matches!(page, PageId::Collections(_)) { MAX_RECORDS_BYTES } else { MAX_PAGE_BYTES };
        let mut bytes = *self.page_bytes.entry(page).or_insert_with(stored) + growth;
        if bytes > limit {
            let freed = self.reclaim(catalog, page, bytes - limit);
            bytes =
                bytes.saturating_sub(freed.ok_or_else(|| format!("catalog page {page} has no room for more {what}"))?);
        }
        self.page_bytes.insert(page, bytes);
        Ok(())
    }

    /// Purges the oldest of a page's bin and returns their bytes, but only if they are enough.
    fn reclaim(&mut self, catalog: &Catalog, page: PageId, needed: usize) -> Option<usize> {
        let (mut purges, mut freed) = (Vec::new(), 0);
        for binned in catalog.bin() {
            let purge = binned.purge();
            let is_moving =
                matches!(binned.data, BinnedData::Collection(it) if catalog.chunks(it).migrations().next().is_some());
            if PageId::of_edit(&purge) == page && !is_moving && !self.purges.contains(&purge) {
                freed += binned.record_bytes();
                purges.push(purge);
            }
            if freed >= needed {
                self.purges.append(&mut purges);
                return Some(freed);
            }
        }
        None
    }
}

fn record_size(collection: &Collection) -> usize {
    envelope::seal(0, &(&collection.namespace, collection)).len()
}
