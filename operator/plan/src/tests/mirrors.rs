use ballast_crds::{Topic, validate};

use super::*;
use crate::{MirrorStep, mirror_steps};

const NAME: &str = "_Order.Events";

impl World {
    /// Takes the steps that are due, and returns their kinds.
    pub(super) fn reflect(&mut self) -> String {
        let mut kinds = Vec::new();
        for step in mirror_steps(&self.declared, &self.healthy()) {
            let (kind, mirror) = match step {
                MirrorStep::Create(mirror) => ("create", mirror),
                MirrorStep::Update(mirror) => ("update", mirror),
                MirrorStep::Remove(mirror) => ("remove", mirror),
            };
            validate(&mirror, None).unwrap();
            self.declared.topics.retain(|it| Kind::Topic.key(&it.metadata) != mirror.key());
            self.declared.collections.retain(|it| Kind::Collection.key(&it.metadata) != mirror.key());
            if kind != "remove" {
                self.declared.add(mirror);
            }
            kinds.push(kind);
        }
        self.settle();
        assert_eq!(mirror_steps(&self.declared, &self.healthy()), []);
        kinds.join(" ")
    }

    fn mirror(&mut self) -> &mut Topic {
        &mut self.declared.topics[0]
    }

    fn edit_mirror(&mut self, edit: impl FnOnce(&mut ballast_crds::TopicSpec)) {
        edit(&mut self.mirror().spec);
        self.mirror().metadata.generation.iter_mut().for_each(|generation| *generation += 1);
        self.settle();
    }

    /// As Kubernetes does it.
    fn delete_mirror(&mut self) {
        self.mirror().metadata.deletion_timestamp = serde_json::from_value("2027-01-01T00:00:00Z".into()).unwrap();
        self.declared.deletions = [Kind::Topic.key(&self.mirror().metadata)].into();
        self.edit_mirror(|_| ());
    }
}

fn mirrored() -> World {
    let mut world = World::settled(&["StorageCluster demo nodes: 3"]);
    world.change(NAME, create(&[("retention.ms", "-1"), ("segment.ms", "5")])).unwrap();
    assert_eq!(world.reflect(), "create");
    world
}

#[test]
fn a_mirror_follows_its_topic() {
    let mut world = mirrored();
    assert!(world.mirror().metadata.name.as_ref().unwrap().starts_with("order-events-"));
    world.change(NAME, grow(3)).unwrap();
    world.change(NAME, set("segment.ms", "6")).unwrap();
    assert_eq!(world.reflect(), "update");
    let spec = world.mirror().spec.clone();
    assert_eq!((spec.partitions, spec.settings().unwrap()), (3, world.catalog.topic(NAME).unwrap().config.clone()));
    assert!(crate::status(&world.declared, &world.healthy()).ready);

    world.change(NAME, TopicChange::Delete(None)).unwrap();
    assert_eq!((world.reflect().as_str(), world.catalog.topic(NAME)), ("remove", None));
}

#[test]
fn every_topic_name_gives_a_valid_resource() {
    let mut world = World::settled(&["StorageCluster demo nodes: 1"]);
    for name in ["___", "a..b", "A", "a", &"x".repeat(249)] {
        world.change(name, create(&[])).unwrap();
    }
    world.reflect();
    assert_eq!(world.declared.topics.len(), 5);
}

#[test]
fn deleting_a_mirror_erases_only_its_own_topic() {
    let mut world = mirrored();
    let mut recreated = world.clone();
    world.delete_mirror();
    assert_eq!(world.catalog.topic(NAME), None);

    recreated.change(NAME, TopicChange::Delete(None)).unwrap();
    recreated.change(NAME, create(&[])).unwrap();
    recreated.delete_mirror();
    assert_eq!((recreated.settings(NAME).as_str(), recreated.reflect().as_str()), ("", "create"));
}

#[test]
fn a_manifest_adopts_the_topic_with_its_clients_settings() {
    let mut world = mirrored();
    let id = world.catalog.topic(NAME).unwrap().id;
    world.apply(&[&format!("Topic mine name: {NAME}, partitions: 3, config: {{segment.ms: 9}}")]);
    let mut hasty = world.clone();
    assert_eq!(world.reflect(), "remove");
    assert_eq!((world.catalog.topic(NAME).unwrap().id, world.partitions(NAME).len()), (id, 3));
    assert_eq!(world.settings(NAME), "retention.ms=-1 segment.ms=9");

    hasty.delete_mirror();
    assert_eq!(hasty.catalog.topic(NAME), world.catalog.topic(NAME));
}

#[test]
fn deleting_a_manifest_erases_a_clients_topic_only_if_it_was_adopted() {
    for (config, survives) in [("{no.such.setting: 1}", true), ("{}", false)] {
        let mut world = mirrored();
        world.apply(&[&format!("Topic mine name: {NAME}, config: {config}")]);
        world.declared.deletions = [key(Kind::Topic, "mine")].into();
        world.settle();
        assert_eq!(world.catalog.topic(NAME).is_some(), survives, "{config}");
    }
}

#[test]
fn an_edited_mirror_is_its_users_until_a_manifest_comes() {
    let mut world = mirrored();
    world.change(NAME, set("retention.bytes", "7")).unwrap();
    world.edit_mirror(|spec| {
        spec.partitions = 2;
        spec.config.remove("segment.ms");
    });
    assert_eq!((world.settings(NAME).as_str(), world.partitions(NAME).len()), ("retention.bytes=7 retention.ms=-1", 2));
    assert_eq!(world.reflect(), "");
    assert!(world.change(NAME, TopicChange::Delete(None)).unwrap_err().message.contains("Topic order-events-"));

    world.apply(&[&format!("Topic mine name: {NAME}, partitions: 5")]);
    world.delete_mirror();
    assert_eq!(world.partitions(NAME).len(), 5);
}

#[test]
fn a_mirror_from_a_backup_still_shows_the_next_edit() {
    let mut world = mirrored();
    world.change(NAME, set("segment.ms", "6")).unwrap();
    world.reflect();
    world.mirror().metadata.generation = Some(1);
    assert_eq!(world.reflect(), "update");
    world.edit_mirror(|spec| spec.partitions = 2);
    assert_eq!(world.partitions(NAME).len(), 2);
}

#[test]
fn a_catalog_that_is_not_open_removes_no_mirror() {
    let world = mirrored();
    let empty = World::settled(&["StorageCluster demo nodes: 3"]).healthy();
    for observation in [Observation::default(), Observation { halted: Some("why".into()), ..empty }] {
        assert_eq!(mirror_steps(&world.declared, &observation), []);
    }
}
