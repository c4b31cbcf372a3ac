//! What users are told of chunks: one remark for each kind of news, which names the collections or shards.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::catalog::{ChunkMap, Namespace, Shard, Tag};
use ballast_crds::Kind;

use crate::balance::{Remark, Scene, Weight};
use crate::layout::namespace_of;
use crate::wording::listed;

/// The most telling come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Note {
    Homeless,
    Failed,
    Draining,
    Misplaced,
    Moving,
    Resizing,
    Measuring,
    Full,
    Jumbo,
    Rising,
    HotKey,
    Uneven,
}

impl Note {
    fn wording(self, names: &str, zones: &str) -> (Weight, &'static str, String) {
        use Weight::{Advice, Due, Impossible};
        match self {
            Self::Homeless => (
                Impossible,
                "ZoneWithoutShards",
                format!(
                    "keys of {names} belong in a zone with no shard that stays ({zones}); add a shard to it, or remove its ranges"
                ),
            ),
            Self::Failed => (
                Due,
                "MoveFailed",
                format!("a chunk move has failed, so these shards pause: {names}; config.changelog has the cause"),
            ),
            Self::Draining => (Due, "DrainingShards", format!("shards are being emptied and removed: {names}")),
            Self::Misplaced => {
                (Due, "MovingToZones", format!("chunks of {names} are moving to the shards of their zones"))
            }
            Self::Moving => (Due, "MovingChunks", format!("chunks of {names} are moving")),
            Self::Resizing => (Due, "ResizingChunks", format!("chunks of {names} are being split or merged")),
            Self::Measuring => (Due, "Measuring", format!("chunks of {names} are being measured")),
            Self::Full => (
                Advice,
                "SplitRefused",
                format!("a chunk of {names} cannot split, since the catalog is full or its keys are too long for it"),
            ),
            Self::Jumbo => (
                Advice,
                "JumboChunks",
                format!(
                    "a chunk of {names} is larger than chunkSize, and cannot split since it holds a single key value"
                ),
            ),
            Self::Rising => (
                Advice,
                "HotSpot",
                format!(
                    "the shard key of {names} rises or falls steadily, so one shard takes all inserts; hash the key to spread them"
                ),
            ),
            Self::HotKey => {
                (Advice, "HotSpot", format!("a single key value of {names} takes most of its shard's load"))
            }
            Self::Uneven => (
                Advice,
                "UnevenShards",
                format!(
                    "these shards hold more than others, and none of their chunks can move to close the gap: {names}"
                ),
            ),
        }
    }

    /// Routine work leaves a Collection Applied.
    fn concerns_resources(self) -> bool {
        !matches!(self, Self::Moving | Self::Resizing | Self::Measuring)
    }
}

#[derive(Default)]
pub(super) struct Notes<'a>(BTreeMap<Note, Subjects<'a>>);

#[derive(Default)]
struct Subjects<'a> {
    collections: BTreeSet<&'a Namespace>,
    shards: BTreeSet<&'a str>,
    zones: BTreeSet<&'a str>,
}

impl<'a> Notes<'a> {
    pub(super) fn add(&mut self, note: Note, map: ChunkMap<'a>) {
        self.0.entry(note).or_default().collections.insert(&map.collection().namespace);
    }

    pub(super) fn add_shard(&mut self, note: Note, shard: &'a Shard) {
        let subjects = self.0.entry(note).or_default();
        subjects.shards.insert(&shard.name);
        subjects.zones.extend(shard.zone.as_deref());
    }

    /// It concerns the zone that the chunk is bound for, and the one that it leaves.
    pub(super) fn add_zoned(&mut self, note: Note, map: ChunkMap<'a>, tag: Option<&'a Tag>, from: Option<&'a Shard>) {
        self.add(note, map);
        let zones = tag.map(|tag| tag.zone.as_str()).into_iter().chain(from.and_then(|shard| shard.zone.as_deref()));
        self.0.entry(note).or_default().zones.extend(zones);
    }

    pub(super) fn into_remarks(self, scene: &Scene) -> Vec<Remark> {
        let remark = |(note, Subjects { collections, shards, zones }): (Note, Subjects)| {
            let names = listed(&collections).or_else(|| listed(&shards)).unwrap_or_default();
            let (weight, reason, message) = note.wording(&names, &listed(&zones).unwrap_or_default());
            let mut about = Vec::new();
            if note.concerns_resources() && !collections.is_empty() {
                let resources = scene.declared.collections.iter().filter(|it| collections.contains(&namespace_of(it)));
                about.extend(resources.map(|it| Kind::Collection.key(&it.metadata)));
            }
            let keys = scene.declared.zones.iter().map(|zone| Kind::ShardZone.key(&zone.metadata));
            about.extend(keys.filter(|key| zones.contains(key.name.as_str())));
            about.extend((note == Note::Draining).then(|| Kind::StorageCluster.key(&scene.declared.cluster.metadata)));
            Remark { about, weight, reason, message }
        };
        self.0.into_iter().map(remark).collect()
    }
}
