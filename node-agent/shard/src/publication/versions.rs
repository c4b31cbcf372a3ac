//! Keeps a write from running before its shard has logged the change topic that this node already knows of.
//!
//! A request's own version is not enough, since its router may be cut off from the operator.

use std::sync::{Arc, Weak};

use ballast_control::OwnerId;
use ballast_control::catalog::Catalog;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Those of the collections with a change topic. Found once for each catalog, which has no index by id.
#[derive(Default)]
pub(crate) struct PublishedVersions(Mutex<(Weak<Catalog>, FxHashMap<OwnerId, u64>)>);

impl PublishedVersions {
    /// The version that a shard must have logged before it runs a write that was routed by `routed`.
    pub(crate) fn for_write(&self, catalog: &Arc<Catalog>, collection: OwnerId, routed: u64) -> u64 {
        let (seen, versions) = &mut *self.0.lock();
        if !std::ptr::eq(seen.as_ptr(), Arc::as_ptr(catalog)) {
            *seen = Arc::downgrade(catalog);
            *versions =
                catalog.records().filter(|it| it.change_topic.is_some()).map(|it| (it.id, it.version)).collect();
        }
        versions.get(&collection).map_or(routed, |&known| known.max(routed))
    }
}

#[cfg(test)]
mod tests {
    use ballast_control::catalog::{Collection, Edit, Namespace};

    use super::*;

    #[test]
    fn a_write_with_an_old_version_needs_the_one_that_names_the_topic() {
        let id = OwnerId(2);
        let catalog = |version, topic: Option<&str>| {
            let namespace = Namespace { database: "shop".into(), collection: "c".into() };
            let bare = Collection::new(id, namespace, Vec::new(), Vec::new());
            let mut catalog = Catalog::default();
            catalog.apply(Edit::PutCollection(Collection { version, change_topic: topic.map(Into::into), ..bare }));
            Arc::new(catalog)
        };
        let versions = PublishedVersions::default();
        assert_eq!(versions.for_write(&catalog(2, None), id, 1), 1);
        let named = catalog(3, Some("t"));
        assert_eq!([1, 3, 4].map(|routed| versions.for_write(&named, id, routed)), [3, 3, 4]);
        assert_eq!(versions.for_write(&named, OwnerId(9), 1), 1);
        assert_eq!(versions.for_write(&catalog(4, Some("u")), id, 3), 4);
    }
}
