//! The orders of `ballast undelete`, which are annotations of the StorageCluster.
//!
//! An order names an id and the time of its deletion. So one that is left behind does not undo a later deletion.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::OwnerId;
use ballast_control::catalog::{Binned, BinnedData, Catalog, Edit};
use ballast_crds::Kind;

use crate::Declared;
use crate::balance::Scene;
use crate::layout::Clerk;
use crate::mirrors::made_for;
use crate::reception::has_stored_migrations;

const KEY_PREFIX: &str = "ballast.dev/undelete-";

/// The annotation that brings one deletion back as `name`.
pub(crate) fn order(id: &str, deleted_at: i64, name: &str) -> (String, String) {
    (format!("{KEY_PREFIX}{id}"), format!("{deleted_at} {name}"))
}

/// What is ordered back, each with the name that it is to get.
fn ordered<'a>(declared: &'a Declared, catalog: &'a Catalog) -> Vec<(Binned<'a>, &'a str)> {
    let parse = |(key, value): (&String, &'a String)| {
        let (id, (at, name)) = (u64::from_str_radix(key.strip_prefix(KEY_PREFIX)?, 16).ok()?, value.split_once(' ')?);
        Some(((OwnerId(id), at.parse::<i64>().ok()?), name))
    };
    let orders: BTreeMap<_, _> = declared.cluster.metadata.annotations.iter().flatten().filter_map(parse).collect();
    let bin = if orders.is_empty() { Vec::new() } else { catalog.bin() };
    bin.into_iter().filter_map(|binned| Some((binned, *orders.get(&(binned.id(), binned.deletion.at))?))).collect()
}

fn decide(declared: &Declared, catalog: &Catalog, binned: &Binned, name: &str) -> Option<Result<Vec<Edit>, String>> {
    Some(Clerk::new(declared, catalog, BTreeSet::new())?.restoration(binned, name))
}

/// Carries out one order, so that two never take the same name.
pub(super) fn restoration(scene: &Scene) -> Vec<Edit> {
    let due = ordered(scene.declared, scene.catalog).into_iter().filter(|(binned, _)| is_at_rest(scene, binned));
    let mut allowed = due.filter_map(|(binned, name)| decide(scene.declared, scene.catalog, &binned, name)?.ok());
    // As for a client's rename, the new name must not be in a rename whose end could still be lost.
    let is_free = |edit: &Edit| match edit {
        Edit::BeginRename(_, new) => {
            ![scene.catalog, &scene.observation.catalog].iter().any(|it| it.is_renaming(&new.namespace))
        }
        _ => true,
    };
    allowed.find(|edits| edits.iter().all(is_free)).unwrap_or_default()
}

/// Why orders are not carried out.
pub(crate) fn refusals(declared: &Declared, catalog: &Catalog) -> BTreeMap<OwnerId, String> {
    let refusal = |(binned, name)| Some((Binned::id(&binned), decide(declared, catalog, &binned, name)?.err()?));
    ordered(declared, catalog).into_iter().filter_map(refusal).collect()
}

/// Its deletion is stored, or a crash could leave it under two names. And its deleted mirror is gone, which would
/// delete it again.
fn is_at_rest(scene: &Scene, binned: &Binned) -> bool {
    let Scene { declared, catalog, observation, .. } = *scene;
    let stored = &observation.catalog;
    let is_stored = match binned.data {
        BinnedData::Topic(topic) => {
            stored.binned_topics().iter().any(|it| it.topic == *topic && it.deletion == binned.deletion)
        }
        BinnedData::Collection(it) => {
            stored.record(&it.namespace) == Some(it) && has_stored_migrations(it, stored, catalog)
        }
    };
    let topics = declared.topics.iter().map(|it| (Kind::Topic, &it.metadata));
    let resources = topics.chain(declared.collections.iter().map(|it| (Kind::Collection, &it.metadata)));
    let mut mirrors = resources.filter(|(_, metadata)| made_for(metadata) == Some(binned.id()));
    is_stored
        && !mirrors.any(|(kind, it)| it.deletion_timestamp.is_some() || declared.deletions.contains(&kind.key(it)))
}
