//! Decides what goes into the bin, what returns from it, and what is erased for good.

mod holdings;
mod orders;
mod purges;

use std::collections::BTreeSet;

use ballast_control::catalog::{BinnedTopic, Catalog, Collection, Deletion, Edit, Tag, Topic};
pub(crate) use holdings::bytes_of;
pub(crate) use orders::{order, refusals};

use super::Layout;
use crate::Declared;
use crate::balance::{self, Scene};

/// The edits of one round: the bin's, and then the balancer's on top of them.
pub fn round(scene: &Scene) -> Vec<Edit> {
    if !scene.observation.is_trusted() {
        return Vec::new();
    }
    let (mut catalog, mut edits) = (scene.catalog.clone(), Vec::new());
    for step in [tidy, super::derivations::switches, orders::restoration, purges::due, purges::for_disks] {
        let more = step(&Scene { catalog: &catalog, ..*scene });
        more.iter().for_each(|edit| catalog.apply(edit.clone()));
        edits.extend(more);
    }
    let scene = Scene { catalog: &catalog, ..*scene };
    let balancing = balance::round(&scene);
    let for_moves = purges::for_moves(&scene, &balancing);
    // The balancer's edits may concern what this purges. It plans them again in its next round.
    edits.extend(if for_moves.is_empty() { balancing.edits } else { for_moves });
    edits
}

fn tidy(scene: &Scene) -> Vec<Edit> {
    let Scene { catalog, observation, .. } = *scene;
    let stored = outdated_records(&observation.catalog);
    let outdated = outdated_records(catalog).into_iter().filter(|it| stored.contains(it));
    let forgotten = outdated.map(|it| Edit::ForgetBinnedTopic(it.topic.name.clone(), it.topic.id));
    // Nobody can change the tags of a collection in the bin, and one without shards would keep the last from draining.
    let has_home = |tag: &&Tag| catalog.shards().any(|shard| !shard.is_draining && shard.may_hold(tag));
    let homeless = catalog.binned_collections().filter(|it| !it.tags.iter().all(|tag| has_home(&tag)));
    let untagged = homeless.filter(|it| !catalog.is_renaming(&it.namespace)).map(|it| {
        Edit::PutCollection(Collection { tags: it.tags.iter().filter(has_home).cloned().collect(), ..it.clone() })
    });
    forgotten.chain(untagged).collect()
}

/// Those that topics have left in the bin when they returned on another page.
fn outdated_records(catalog: &Catalog) -> Vec<&BinnedTopic> {
    let current: BTreeSet<_> = catalog.binned_topics().into_iter().map(|it| (it.topic.id, &it.topic.name)).collect();
    catalog.binned_topic_records().filter(|it| !current.contains(&(it.topic.id, &it.topic.name))).collect()
}

impl Layout<'_> {
    pub(super) fn topic_deletion(&self, topic: &Topic, deletion: Deletion) -> Edit {
        match self.has_bin() {
            true => Edit::BinTopic(topic.name.clone(), topic.id, deletion),
            false => Edit::DeleteTopic(topic.name.clone(), topic.id),
        }
    }

    pub(super) fn collection_deletion(&self, collection: &Collection, deletion: Deletion) -> Edit {
        match self.keeps(collection) {
            true => Edit::BinCollection(collection.namespace.clone(), collection.id, deletion),
            false => Edit::DeleteCollection(collection.namespace.clone(), collection.id),
        }
    }

    /// One that seems empty is kept too, since its readings may be older than its first documents.
    pub(super) fn keeps(&self, collection: &Collection) -> bool {
        self.has_bin() && !collection.is_view() && !collection.namespace.is_temporary()
    }

    fn has_bin(&self) -> bool {
        !self.declared.cluster.spec.recovery_time().is_zero()
    }
}

/// When it is erased, on the wall clock, if nothing needs its room earlier.
pub(crate) fn expiry(declared: &Declared, deletion: Deletion) -> i64 {
    deletion.at.saturating_add(declared.cluster.spec.recovery_time().as_millis().try_into().unwrap_or(i64::MAX))
}
