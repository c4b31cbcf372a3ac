//! Decides what to split, merge and move. Each round starts afresh from the catalog and the latest readings.

pub mod chunks;
mod farewells;
mod pause;
pub mod replicas;

use ballast_control::catalog::{Catalog, Edit};
use ballast_crds::ResourceKey;

pub use self::pause::PAUSED;
use crate::Declared;
use crate::coordinator::Observation;

/// All that a round looks at.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub declared: &'a Declared,
    /// With the edits that are on their way.
    pub catalog: &'a Catalog,
    pub observation: &'a Observation,
    /// The wall clock, in milliseconds.
    pub now: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Round {
    pub edits: Vec<Edit>,
    /// A round with no edit and no remark that keeps the cluster from being Balanced has nothing left to do.
    pub remarks: Vec<Remark>,
}

/// Both planners see the same scene, since one edits only chunks and the other only groups and nodes.
pub fn round(scene: &Scene) -> Round {
    if scene.catalog.cluster().is_none() || scene.observation.halted.is_some() {
        return Round::default();
    }
    let of_chunks = chunks::plan(scene);
    let mut round = replicas::plan(scene, &of_chunks);
    round.edits.extend(of_chunks.edits);
    round.remarks.extend(of_chunks.remarks);
    farewells::delay(scene, &mut round);
    if scene.declared.cluster.spec.paused {
        pause::restrain(scene, &mut round);
    }
    round
}

/// What users are told of a round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// The resources that it concerns, besides the StorageCluster.
    pub about: Vec<ResourceKey>,
    pub weight: Weight,
    /// In CamelCase.
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// The spec cannot be met until a user acts. The cluster is not Balanced, and the resources are not Applied.
    Impossible,
    /// Work is running, or waits for something that passes. The cluster is not Balanced, nor the resources Applied.
    Due,
    /// A jumbo chunk or a hot spot. It changes no condition but its own.
    Advice,
}
