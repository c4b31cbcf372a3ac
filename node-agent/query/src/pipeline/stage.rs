//! A parsed stage, and what the optimiser may assume of it.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::group::{BucketAuto, Group};
use super::parse::Parser;
use super::stages::{Densify, Distinct, Match, Order, Slice, Tally, Transform, Unwind};
use super::window::Windows;
use super::{Source, Step};
use crate::{Projection, Result, Variables, document};

#[derive(Clone, Debug)]
pub(super) enum Stage {
    Source(Box<Source>),
    Match(Match),
    Transform(Portable<Transform>),
    Unwind(Portable<Unwind>),
    Sort(Order),
    Slice(Slice),
    Group(Portable<Group>),
    /// Takes the partial groups of shards instead of documents.
    MergeGroups(Arc<Group>),
    Count(Arc<Tally>),
    Distinct(Distinct),
    BucketAuto(Arc<BucketAuto>),
    Windows(Arc<Windows>),
    Densify(Arc<Densify>),
    External(Step),
}

/// A stage that can run on a shard, with what the shard parses it from.
#[derive(Debug)]
pub(super) struct Portable<T> {
    pub(super) spec: Spec,
    pub(super) parsed: Arc<T>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Spec {
    /// An element of a pipeline. Where it stands for several stages, this means the first.
    Stage(Bytes),
    Filter(Bytes),
    /// That of a `find`.
    Projection(Bytes),
    /// The top-level fields that later stages read.
    Keep(Vec<String>),
    Drop(Vec<String>),
}

impl<T> Portable<T> {
    pub(super) fn new(spec: Spec, parsed: T) -> Self {
        Self { spec, parsed: Arc::new(parsed) }
    }
}

impl<T> Clone for Portable<T> {
    fn clone(&self) -> Self {
        Self { spec: self.spec.clone(), parsed: self.parsed.clone() }
    }
}

impl<T> Deref for Portable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.parsed
    }
}

impl Spec {
    pub(super) fn parse(&self, variables: &Variables) -> Result<Option<Stage>> {
        let projection = match self {
            Self::Stage(spec) => return Ok(Parser::new(variables).stage(document(spec)?)?.into_iter().next()),
            Self::Filter(spec) => return Ok(Some(Stage::Match(Match::parse(spec.clone(), variables)?))),
            Self::Projection(spec) => Projection::for_find(document(spec)?, variables)?,
            Self::Keep(names) => Projection::of_names(names, true),
            Self::Drop(names) => Projection::of_names(names, false),
        };
        Ok(Some(Stage::Transform(Portable::new(self.clone(), Transform::Project(projection)))))
    }

    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Stage(spec) | Self::Filter(spec) | Self::Projection(spec) => spec.len(),
            Self::Keep(names) | Self::Drop(names) => names.iter().map(|name| size_of::<String>() + name.len()).sum(),
        }
    }
}

impl Stage {
    /// Whether each document gives exactly one, in the same order.
    pub(super) fn is_one_to_one(&self) -> bool {
        match self {
            Self::Transform(transform) => !matches!(**transform, Transform::Redact(_)),
            Self::External(Step::Lookup(lookup)) => !lookup.unwinds(),
            Self::External(Step::GraphLookup(_)) => true,
            _ => false,
        }
    }

    /// Whether a filter on this top-level field gives the same result before the stage as after it.
    pub(super) fn preserves(&self, name: &str) -> bool {
        match self {
            Self::Sort(order) => order.top == u64::MAX,
            Self::Transform(transform) => transform.preserves(name),
            Self::Unwind(unwind) => unwind.preserves(name),
            Self::External(Step::Lookup(lookup)) => lookup.preserves(name),
            Self::External(Step::GraphLookup(graph)) => graph.preserves(name),
            _ => false,
        }
    }

    /// Adds the top-level fields that it reads. False if it needs the whole document.
    pub(super) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        match self {
            Self::Match(filter) => filter.parsed.dependencies(names),
            Self::Transform(transform) => transform.dependencies(names),
            Self::Unwind(unwind) => unwind.dependencies(names),
            Self::Sort(order) => order.dependencies(names),
            Self::Group(group) => group.dependencies(names),
            Self::Distinct(distinct) => distinct.dependencies(names),
            Self::BucketAuto(buckets) => buckets.dependencies(names),
            Self::Windows(windows) => windows.dependencies(names),
            Self::Densify(densify) => densify.dependencies(names),
            Self::External(Step::Lookup(lookup)) => lookup.dependencies(names),
            Self::External(Step::GraphLookup(graph)) => graph.dependencies(names),
            Self::Slice(_) | Self::Count(_) | Self::External(Step::UnionWith(_)) => true,
            Self::Source(_) | Self::MergeGroups(_) | Self::External(_) => false,
        }
    }

    /// The top-level fields that it sets, whatever they held.
    pub(super) fn overwritten(&self) -> Vec<&str> {
        let paths = match self {
            Self::Transform(transform) => {
                return transform.projection().into_iter().flat_map(Projection::overwritten).collect();
            }
            Self::Windows(windows) => windows.paths().collect(),
            Self::External(Step::Lookup(lookup)) => vec![&lookup.output],
            Self::External(Step::GraphLookup(graph)) => vec![&graph.output],
            _ => Vec::new(),
        };
        paths.into_iter().filter(|path| path.len() == 1).map(|path| path[0].as_str()).collect()
    }

    /// Whether later stages see nothing of a field that this one does not read.
    pub(super) fn hides_the_rest(&self) -> bool {
        match self {
            Self::Transform(transform) => transform.hides_the_rest(),
            _ => matches!(self, Self::Group(_) | Self::Count(_) | Self::Distinct(_) | Self::BucketAuto(_)),
        }
    }
}

/// The top-level fields that decide the result of these stages. `None` if all do.
pub(super) fn needed_fields<'a>(stages: impl IntoIterator<Item = &'a Stage>) -> Option<Vec<String>> {
    let mut names = BTreeSet::new();
    for stage in stages {
        if !stage.dependencies(&mut names) {
            return None;
        }
        if stage.hides_the_rest() {
            return Some(names.into_iter().collect());
        }
    }
    None
}
