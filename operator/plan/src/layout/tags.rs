//! Writes the ranges of ShardZones into their collections as tags, which the balancer follows.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::catalog::{Collection, Edit, Namespace, Tag};
use ballast_crds::{Kind, ResourceKey};

use super::shards::zone_name;
use super::{Effect, Hold, Layout, namespace_of};
use crate::mirrors::mirrored;

impl<'a> Layout<'a> {
    pub(super) fn plan_tags(&mut self) {
        let catalog = self.catalog;
        let named = self.resources_with_ranges();
        // A second record in one round would undo the first.
        let edited = self.edits.iter().filter_map(|edit| match edit {
            Edit::PutCollection(Collection { namespace, .. })
            | Edit::BinCollection(namespace, ..)
            | Edit::DeleteCollection(namespace, _) => Some(namespace),
            _ => None,
        });
        let unsettled: BTreeSet<_> = edited.chain(catalog.renames().map(|(old, _)| old)).cloned().collect();
        for current in catalog.collections().filter(|it| !it.is_view() && !unsettled.contains(&it.namespace)) {
            match named.get(&current.namespace) {
                // Ranges are for the shard key that it is about to get.
                Some(resource) if current.shard_key.is_empty() && !resource.spec.shard_key.is_empty() => {}
                Some(resource) => self.follow_ranges(&Kind::Collection.key(&resource.metadata), current),
                None if current.tags.iter().any(|tag| tag.is_declared) => {
                    self.put_tags(&self.cluster_key(), current, Vec::new());
                }
                None => {}
            }
        }
    }

    /// The claims and mirrors that ShardZones name.
    fn resources_with_ranges(&self) -> BTreeMap<Namespace, &'a ballast_crds::Collection> {
        let has_ranges = |it: &&ballast_crds::Collection| {
            it.metadata.name.as_deref().is_some_and(|name| self.ranges.contains_key(name))
        };
        let stands_for =
            |namespace: &Namespace, it: &ballast_crds::Collection| match self.collection_claims.get(namespace) {
                Some(claim) => claim.metadata.name == it.metadata.name,
                None => mirrored(&it.metadata) == self.catalog.collection(namespace).map(|current| current.id),
            };
        let resources = self.declared.collections.iter().filter(has_ranges).map(|it| (namespace_of(it), it));
        resources.filter(|(namespace, it)| stands_for(namespace, it)).collect()
    }

    /// While its ranges cannot be followed, a collection keeps the tags that it has, so that nothing moves.
    fn follow_ranges(&mut self, key: &ResourceKey, current: &Collection) {
        let tags = self.declared_tags(key, current).unwrap_or_else(|hold| {
            self.hold(key, hold);
            let has_zone = |tag: &Tag| self.declared.zones.iter().any(|zone| zone_name(zone) == tag.zone);
            current.tags.iter().filter(|tag| tag.is_declared && has_zone(tag)).cloned().collect()
        });
        self.put_tags(key, current, tags);
    }

    fn declared_tags(&mut self, key: &ResourceKey, current: &Collection) -> Result<Vec<Tag>, Hold> {
        let mut tags = Vec::new();
        for span in self.checked_spans(Some(key), &current.shard_key, Effect::Harmless)? {
            let Some(zone) = span.zone else { continue };
            let (min, max) = (span.min.into(), span.max.map(Into::into));
            let tag = Tag { min, max, zone: zone_name(zone).to_owned(), is_declared: true };
            if !current.tags.contains(&tag) {
                self.open_shards(Some(zone), current.kind).map_err(|hold| Hold { effect: Effect::Harmless, ..hold })?;
            }
            tags.push(tag);
        }
        Ok(tags)
    }

    /// Clients keep their own tags, but for those that a declared one overlaps.
    fn put_tags(&mut self, key: &ResourceKey, current: &Collection, declared: Vec<Tag>) {
        let is_before = |a: &Tag, b: &Tag| a.max.as_ref().is_some_and(|max| max.key <= b.min.key);
        let is_apart = |own: &Tag| declared.iter().all(|tag| is_before(own, tag) || is_before(tag, own));
        let mut tags: Vec<_> = current.tags.iter().filter(|tag| !tag.is_declared && is_apart(tag)).cloned().collect();
        tags.extend(declared);
        tags.sort_by(|a, b| a.min.key.cmp(&b.min.key));
        if tags == current.tags {
            return;
        }
        let wanted = Collection { tags, ..current.clone() };
        match self.room.fit(self.catalog, Some(current), &wanted) {
            Ok(()) => self.edit(key, Edit::PutCollection(wanted)),
            Err(full) => self.hold(key, Effect::Harmless.because("CatalogFull", full)),
        }
    }
}
