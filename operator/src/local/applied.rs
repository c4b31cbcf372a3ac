//! The resources that users have applied, and the mirrors: what the API server holds under Kubernetes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, ensure};
use ballast_control::envelope;
use ballast_crds::{Kind, Recovery, Resource, ResourceKey, validate};
use ballast_plan::{Declared, GENERATION_LABEL, MirrorStep, mirrored};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::manifest::Manifest;

const FORMAT: u16 = 1;

/// Changes return a new value, so a refused one leaves nothing behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Applied {
    /// The cluster that the folder's data belongs to, even after its StorageCluster is deleted.
    pub(super) cluster: Option<String>,
    /// In the order of their first apply, which settles who owns a data name.
    resources: Vec<Resource>,
    /// Topics and Collections whose data is still to be erased.
    deletions: BTreeSet<ResourceKey>,
}

impl Applied {
    pub(super) fn load(path: &Path) -> anyhow::Result<Self> {
        let load = || match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(Self::default()),
            read => Ok(serde_json::from_str(&envelope::open::<String>(FORMAT, &read?)?)?),
        };
        load().with_context(|| format!("cannot read {}", path.display()))
    }

    pub(super) fn store(&self, path: &Path) -> anyhow::Result<()> {
        envelope::replace_file(path, &envelope::seal(FORMAT, &serde_json::to_string(self)?))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// What the planners see, still without nodes. None while there is no StorageCluster.
    pub(super) fn declared(&self) -> Option<Declared> {
        let mut declared = self.resources.iter().find_map(|resource| match resource {
            Resource::StorageCluster(cluster) => {
                Some(Declared { has_volumes: false, ..Declared::new(cluster.clone()) })
            }
            _ => None,
        })?;
        self.resources.iter().cloned().for_each(|resource| declared.add(resource));
        declared.deletions = self.deletions.clone();
        Some(declared)
    }

    /// The state after applying manifests, and a line for each of their resources.
    pub(super) fn with(&self, manifests: &[Manifest]) -> anyhow::Result<(Self, Vec<String>)> {
        let mut next = self.clone();
        let mut new = manifests.iter().flat_map(|manifest| &manifest.resources);
        let first_cluster = new.find(|resource| resource.kind() == Kind::StorageCluster);
        next.cluster = next.cluster.or(first_cluster.map(|cluster| cluster.cluster().to_owned()));
        let mut places = next.resources.iter().map(Resource::key).zip(0..).collect();
        let mut changes = Vec::new();
        for manifest in manifests {
            for resource in &manifest.resources {
                let verb = next.put(resource.clone(), &mut places).with_context(|| manifest.origin.clone())?;
                changes.push(format!("{} {verb}", resource.key()));
            }
        }
        Ok((next, changes))
    }

    fn put(&mut self, mut new: Resource, places: &mut BTreeMap<ResourceKey, usize>) -> anyhow::Result<&'static str> {
        let key = new.key();
        let old = places.get(&key).map(|&place| &self.resources[place]);
        validate(&new, old)?;
        self.check_cluster(&new)?;
        ensure!(!self.deletions.contains(&key), "{key} is still being deleted");

        let ObjectMeta { name, mut labels, annotations, .. } = std::mem::take(new.metadata_mut());
        // What a user applies is no mirror.
        labels.iter_mut().for_each(|labels| drop(labels.remove(GENERATION_LABEL)));
        let generation = old.map_or(Some(1), |old| old.metadata().generation);
        *new.metadata_mut() = ObjectMeta { name, labels, annotations, generation, ..ObjectMeta::default() };
        match old {
            Some(old) if *old == new => Ok("unchanged"),
            Some(_) => {
                new.metadata_mut().generation = generation.map(|generation| generation + 1);
                self.resources[places[&key]] = new;
                Ok("configured")
            }
            None => {
                places.insert(key, self.resources.len());
                self.resources.push(new);
                Ok("created")
            }
        }
    }

    /// A manifest for another cluster means a wrong `--dir`, and must not touch its namesake here.
    fn check_cluster(&self, resource: &Resource) -> anyhow::Result<()> {
        let (key, wanted) = (resource.key(), resource.cluster());
        let own =
            self.cluster.as_ref().with_context(|| format!("{key} needs a manifest for StorageCluster {wanted}"))?;
        ensure!(wanted == own, "{key}: this folder holds {own}, so cluster {wanted} needs another --dir");
        Ok(())
    }

    /// The state in which the Topics and Collections among `doomed` are being erased.
    pub(super) fn erasing<'a>(&self, doomed: impl IntoIterator<Item = &'a Resource>) -> anyhow::Result<Self> {
        let known: BTreeSet<_> = self.resources.iter().map(Resource::key).collect();
        let mut next = self.clone();
        for resource in doomed {
            let key = resource.key();
            self.check_cluster(resource)?;
            ensure!(known.contains(&key), "{key} does not exist");
            if holds_data(&key) {
                next.deletions.insert(key);
            }
        }
        next.check_replays()?;
        Ok(next)
    }

    /// The operator would only hold such a deletion back, and here there is no finalizer to take off.
    fn check_replays(&self) -> anyhow::Result<()> {
        for resource in self.resources.iter().filter(|it| !self.deletions.contains(&it.key())) {
            if let Resource::Collection(collection) = resource
                && let Some(source) = collection.spec.source.as_ref().filter(|it| it.recovery == Recovery::Replay)
            {
                let (key, topic) = (resource.key(), Kind::Topic.named(&source.topic));
                ensure!(
                    !self.deletions.contains(&topic),
                    "{key} is rebuilt from {topic}; delete that collection first"
                );
            }
        }
        Ok(())
    }

    /// The state with an annotation of the StorageCluster set or removed.
    pub(super) fn annotated(&self, key: String, value: Option<String>) -> Self {
        let mut next = self.clone();
        if let Some(cluster) = next.resources.iter_mut().find(|resource| resource.kind() == Kind::StorageCluster) {
            let annotations = &mut cluster.metadata_mut().annotations;
            annotations.get_or_insert_default().remove(&key);
            annotations.get_or_insert_default().extend(value.map(|value| (key, value)));
            annotations.take_if(|all| all.is_empty());
        }
        next
    }

    /// The state after the operator's own changes to mirrors.
    pub(super) fn mirroring(&self, steps: Vec<MirrorStep>) -> Self {
        let (mut written, mut removed) = (BTreeMap::new(), BTreeSet::new());
        for step in steps {
            match step {
                MirrorStep::Create(mirror) | MirrorStep::Update(mirror) => drop(written.insert(mirror.key(), mirror)),
                MirrorStep::Remove(mirror) => drop(removed.insert(mirror.key())),
            }
        }
        let mut next = self.without(&removed);
        for resource in &mut next.resources {
            // A user's resource that took a mirror's name stays as it is.
            if let Some(mirror) = written.remove(&resource.key()).filter(|_| mirrored(resource.metadata()).is_some()) {
                *resource = mirror;
            }
        }
        next.resources.extend(written.into_values());
        next
    }

    pub(super) fn without(&self, keys: &BTreeSet<ResourceKey>) -> Self {
        let mut next = self.clone();
        next.resources.retain(|resource| !keys.contains(&resource.key()));
        next.deletions.retain(|key| !keys.contains(key));
        next
    }
}

/// Whether deleting the resource erases data.
pub(super) fn holds_data(key: &ResourceKey) -> bool {
    matches!(key.kind, Kind::Topic | Kind::Collection)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICKSTART: &str = include_str!("../../../examples/quickstart.yaml");

    fn apply(applied: &Applied, text: &str) -> Result<(Applied, Vec<String>), String> {
        applied.with(&[Manifest::read("a.yaml", text.as_bytes()).unwrap()]).map_err(|error| format!("{error:#}"))
    }

    fn quickstart() -> Applied {
        Applied::default().with(&[Manifest::quickstart().unwrap()]).unwrap().0
    }

    fn orders_of(cluster: &str) -> Resource {
        ballast_crds::parse_manifest(&QUICKSTART.replace("demo", cluster)).unwrap().remove(1)
    }

    #[test]
    fn a_manifest_for_another_cluster_erases_nothing() {
        let error = quickstart().erasing(&[orders_of("other")]).unwrap_err().to_string();
        assert!(error.starts_with("Topic orders: this folder holds demo"), "{error}");
    }

    #[test]
    fn a_second_apply_changes_only_what_differs() {
        let (next, changes) = apply(&quickstart(), &QUICKSTART.replace("partitions: 12", "partitions: 13")).unwrap();
        assert_eq!(
            changes,
            ["StorageCluster demo unchanged", "Topic orders configured", "Collection customers unchanged"]
        );
        let topic = &next.declared().unwrap().topics[0];
        assert_eq!((topic.spec.partitions, topic.metadata.generation), (13, Some(2)));
    }

    #[test]
    fn what_kubernetes_would_refuse_is_refused() {
        let error = apply(&quickstart(), &QUICKSTART.replace("partitions: 12", "partitions: 2")).unwrap_err();
        assert!(error.starts_with("a.yaml: Topic orders is invalid") && error.contains("partitions"), "{error}");
    }

    #[test]
    fn a_folder_keeps_to_one_cluster_even_after_its_deletion() {
        let deleted = quickstart().without(&[ResourceKey { kind: Kind::StorageCluster, name: "demo".into() }].into());
        assert_eq!(deleted.declared(), None);
        let error = apply(&deleted, include_str!("../../../examples/zones.yaml")).unwrap_err();
        assert!(error.contains("this folder holds demo"), "{error}");
        assert_eq!(apply(&deleted, QUICKSTART).unwrap().1[1], "Topic orders unchanged");
    }

    #[test]
    fn a_deletion_survives_a_restart_and_blocks_the_name_until_it_is_done() {
        let orders = [ResourceKey { kind: Kind::Topic, name: "orders".into() }].into();
        let folder = tempfile::tempdir().unwrap();
        quickstart().erasing(&[orders_of("demo")]).unwrap().store(&folder.path().join("manifests")).unwrap();
        let loaded = Applied::load(&folder.path().join("manifests")).unwrap();
        assert_eq!(loaded.declared().unwrap().deletions, orders);
        assert!(apply(&loaded, QUICKSTART).unwrap_err().contains("still being deleted"));

        let erased = loaded.without(&orders);
        assert_eq!(erased.erasing(&[orders_of("demo")]).unwrap_err().to_string(), "Topic orders does not exist");
        assert_eq!(apply(&erased, QUICKSTART).unwrap().1[1], "Topic orders created");
    }
}
