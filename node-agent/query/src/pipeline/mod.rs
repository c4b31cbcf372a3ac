//! Aggregation pipelines. A `find`, a `count` and a `distinct` are pipelines too.
//!
//! [`Pipeline::plan`] splits one into a [`Scan`] and later [`Step`]s. For a scan, each shard runs a [`Collector`] over
//! one bounded step at a time, and the router joins their [`Rows`] in a [`Gather`]. A [`Chain`] runs the stages that
//! need nothing but their input. Steps that need other collections are only described here.

pub(crate) mod arguments;
mod external;
mod group;
pub(crate) mod limits;
mod nested;
mod optimize;
mod parse;
mod per_document;
mod plan;
mod run;
mod stage;
mod stages;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

use bson::RawDocument;
use bytes::Bytes;

pub use self::external::{
    CollStats, Facet, FacetResults, GraphLookup, Join, JoinTable, Lookup, Merge, MergeAction, Search, Target,
    UnionWith, Unmatched,
};
use self::parse::Parser;
pub use self::per_document::PerDocument;
pub use self::plan::{Plan, Scan, Source, Stages, Step};
pub use self::run::{Bounds, Chain, Collector, Gather, Next, Row, Rows, ShardPart, SpillFile, Workspace};
use self::stage::{Portable, Spec, Stage};
pub use self::stages::Reshape;
use self::stages::{Distinct, Match, Order, Slice, Tally, Transform};
use crate::{Projection, Result, Variables, document};

#[derive(Clone, Debug, Default)]
pub struct Pipeline {
    stages: Vec<Stage>,
}

#[derive(Clone, Debug)]
pub struct Find {
    pub filter: Option<Bytes>,
    pub sort: Option<Bytes>,
    pub projection: Option<Bytes>,
    pub skip: u64,
    /// `u64::MAX` for none.
    pub limit: u64,
}

impl Default for Find {
    fn default() -> Self {
        Self { filter: None, sort: None, projection: None, skip: 0, limit: u64::MAX }
    }
}

impl Pipeline {
    pub fn parse(array: &RawDocument, variables: &Variables) -> Result<Self> {
        Parser::new(variables).pipeline(array)
    }

    pub fn for_find(find: Find, variables: &Variables) -> Result<Self> {
        let is_given = |spec: &Bytes| spec.len() > EMPTY_DOCUMENT.len();
        let mut stages = Vec::new();
        let filter = Match::parse(find.filter.unwrap_or(Bytes::from_static(EMPTY_DOCUMENT)), variables)?;
        stages.push(Stage::Match(filter.clone()));
        if let Some(sort) = find.sort.filter(is_given) {
            stages.push(Stage::Sort(Order::parse(sort)?));
        }
        let slice = Slice { skip: find.skip, limit: find.limit };
        if slice != Slice::ALL {
            stages.push(Stage::Slice(slice));
        }
        if let Some(spec) = find.projection.filter(is_given) {
            let projection = Projection::for_find(document(&spec)?, variables)?;
            let transform = if projection.is_positional() {
                Transform::Positional(projection, filter.parsed)
            } else {
                Transform::Project(projection)
            };
            stages.push(Stage::Transform(Portable::new(Spec::Projection(spec), transform)));
        }
        Ok(Self { stages })
    }

    /// Always gives one document, `{n}`.
    pub fn for_count(filter: Option<Bytes>, skip: u64, limit: u64, variables: &Variables) -> Result<Self> {
        let mut pipeline = Self::for_find(Find { filter, skip, limit, ..Find::default() }, variables)?;
        pipeline.stages.push(Stage::Count(Arc::new(Tally::even_of_nothing("n"))));
        Ok(pipeline)
    }

    /// Always gives one document, `{values}`.
    pub fn for_distinct(filter: Option<Bytes>, key: &str, variables: &Variables) -> Result<Self> {
        let mut pipeline = Self::for_find(Find { filter, ..Find::default() }, variables)?;
        pipeline.stages.push(Stage::Distinct(Distinct::parse(key)?));
        Ok(pipeline)
    }

    pub fn then(mut self, next: Self) -> Self {
        self.stages.extend(next.stages);
        self
    }

    /// Whether it ends with `$out` or `$merge`.
    pub fn writes(&self) -> bool {
        self.destination().is_some()
    }

    /// The collection that `$out` or `$merge` writes to.
    pub fn destination(&self) -> Option<&Target> {
        match self.stages.last()? {
            Stage::External(Step::Out(target)) => Some(target),
            Stage::External(Step::Merge(merge)) => Some(&merge.into),
            _ => None,
        }
    }

    /// Whether it starts with `$shardedDataDistribution`.
    pub fn reads_distribution(&self) -> bool {
        matches!(self.stages.first(), Some(Stage::Source(source)) if matches!(**source, Source::DataDistribution))
    }

    /// Whether it starts with `$collStats`, which is about a view itself and not about what the view reads.
    pub fn reads_statistics(&self) -> bool {
        matches!(self.stages.first(), Some(Stage::Source(source)) if matches!(**source, Source::CollStats(_)))
    }

    /// The other collections that it reads, at any depth.
    pub fn targets(&self) -> Vec<Target> {
        let steps =
            self.stages.iter().filter_map(|stage| if let Stage::External(step) = stage { Some(step) } else { None });
        steps.flat_map(Step::targets).collect()
    }
}

const EMPTY_DOCUMENT: &[u8] = &[5, 0, 0, 0, 0];

fn empty_document() -> &'static RawDocument {
    RawDocument::from_bytes(EMPTY_DOCUMENT).expect("five bytes make an empty document")
}

/// Whether two runs of these stages or this filter can differ. Errs on the side of yes.
fn may_be_random(spec: &[u8]) -> bool {
    ["$rand", "$sample", "$sampleRate"].iter().any(|operator| may_name(spec, operator))
}

/// Whether a document may have a field of this name, at any depth.
fn may_name(spec: &[u8], name: &str) -> bool {
    spec.windows(name.len() + 1).any(|window| window.split_last() == Some((&0, name.as_bytes())))
}

/// A document of one field.
fn single(name: &str, value: crate::Value<'_>) -> bson::RawDocumentBuf {
    let mut out = crate::Writer::with_capacity(64);
    out.value(name, value);
    out.finish()
}

fn shared(document: bson::RawDocumentBuf) -> Bytes {
    document.into_bytes().into()
}
