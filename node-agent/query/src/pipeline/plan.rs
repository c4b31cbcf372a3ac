//! Splits a pipeline into what shards run and what the router runs.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::Pipeline;
use super::external::{CollStats, Facet, GraphLookup, Lookup, Merge, Target, UnionWith};
use super::optimize::{drop_overwritten, optimize};
use super::run::{Output, ShardPart};
use super::stage::{Spec, Stage, needed_fields};
use super::stages::{Distinct, Match, Slice, Tally, Transform};
use crate::Filter;

/// A shard recurses once for each.
const MAX_SHARD_STAGES: usize = 16;

#[derive(Clone, Debug)]
pub struct Plan {
    pub source: Source,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Scan(Scan),
    Documents(Vec<Bytes>),
    CollStats(CollStats),
    IndexStats,
    DataDistribution,
}

/// A read of a collection.
#[derive(Clone, Debug)]
pub struct Scan {
    pub filter: Bytes,
    pub parsed: Arc<Filter>,
    /// A sort that an index may give.
    pub sort: Option<Bytes>,
    pub shard: ShardPart,
    /// Applies to the rows of all shards together.
    pub(super) slice: Slice,
    pub(super) ending: Ending,
}

/// What the router makes of the rows.
#[derive(Clone, Debug)]
pub(super) enum Ending {
    Documents,
    Count(Arc<Tally>),
    /// Joins partial results.
    Merge(Stages),
}

#[derive(Clone, Debug)]
pub enum Step {
    Pure(Stages),
    Lookup(Arc<Lookup>),
    GraphLookup(Arc<GraphLookup>),
    UnionWith(Arc<UnionWith>),
    Facet(Arc<Facet>),
    Out(Target),
    Merge(Arc<Merge>),
}

/// Consecutive stages that need nothing but their input.
#[derive(Clone, Debug)]
pub struct Stages(pub(super) Arc<[Stage]>);

impl Step {
    pub(super) fn targets(&self) -> Vec<Target> {
        match self {
            Self::Lookup(lookup) => lookup.from.iter().chain(&lookup.inner_targets).cloned().collect(),
            Self::GraphLookup(graph) => vec![graph.from.clone()],
            Self::UnionWith(union) => union.from.iter().cloned().chain(union.pipeline.targets()).collect(),
            Self::Facet(facet) => facet.facets.iter().flat_map(|(_, steps)| steps).flat_map(Self::targets).collect(),
            Self::Pure(_) | Self::Out(_) | Self::Merge(_) => Vec::new(),
        }
    }
}

impl Pipeline {
    pub fn plan(self) -> Plan {
        let mut rest = VecDeque::from(optimize(self.stages));
        let source = match rest.pop_front_if(|stage| matches!(stage, Stage::Source(_))) {
            Some(Stage::Source(source)) => *source,
            _ => Source::Scan(split_scan(&mut rest)),
        };
        Plan { source, steps: into_steps(rest) }
    }

    /// For a pipeline whose input comes from another stage.
    pub fn steps(self) -> Vec<Step> {
        into_steps(optimize(self.stages))
    }
}

fn into_steps(stages: impl IntoIterator<Item = Stage>) -> Vec<Step> {
    let (mut steps, mut stages) = (Vec::new(), stages.into_iter().peekable());
    while let Some(stage) = stages.next() {
        steps.push(match stage {
            Stage::External(step) => step,
            first => {
                let more = std::iter::from_fn(|| stages.next_if(|stage| !matches!(stage, Stage::External(_))));
                Step::Pure(Stages(std::iter::once(first).chain(more).collect()))
            }
        });
    }
    steps
}

/// Removes the next stage if it is of this kind, and gives what it holds.
macro_rules! take {
    ($stages:expr, $kind:path) => {
        match $stages.pop_front_if(|stage| matches!(stage, $kind(_))) {
            Some($kind(inner)) => Some(inner),
            _ => None,
        }
    };
}

/// Takes the stages that the scan runs from the front of `rest`.
fn split_scan(rest: &mut VecDeque<Stage>) -> Scan {
    let filter = take!(rest, Stage::Match).unwrap_or_else(Match::everything);
    drop_overwritten(rest);
    let stages = take_streaming(rest);
    let order = take!(rest, Stage::Sort);
    let sort = order.as_ref().filter(|_| stages.is_empty()).and_then(|order| order.spec());
    let slice = take!(rest, Stage::Slice).unwrap_or(Slice::ALL);
    let merge = |stage| Ending::Merge(Stages(Arc::new([stage])));
    let is_whole = order.is_none() && slice == Slice::ALL;
    let (output, ending) = if let Some(order) = order {
        let output = Output::Sorted { sort: order.spec(), top: order.top, trim: take_trim(rest) };
        (output, Ending::Documents)
    } else if let Some(tally) = take!(rest, Stage::Count) {
        (Output::Count, Ending::Count(tally))
    } else if is_whole && let Some(group) = take!(rest, Stage::Group) {
        (Output::Groups(group.spec), merge(Stage::MergeGroups(group.parsed)))
    } else if is_whole && let Some(distinct) = take!(rest, Stage::Distinct) {
        (Output::Distinct(distinct), merge(Stage::Distinct(Distinct::of_results())))
    } else {
        (Output::Documents { trim: take_trim(rest) }, Ending::Documents)
    };
    Scan { filter: filter.spec(), parsed: filter.parsed, sort, shard: ShardPart { stages, output }, slice, ending }
}

/// Takes the leading stages that work on one document at a time.
fn take_streaming(rest: &mut VecDeque<Stage>) -> Vec<Spec> {
    let spec = |stage: &Stage| match stage {
        Stage::Match(filter) => Some(Spec::Filter(filter.spec())),
        Stage::Transform(transform) if !matches!(**transform, Transform::Positional(..)) => {
            Some(transform.spec.clone())
        }
        Stage::Unwind(unwind) => Some(unwind.spec.clone()),
        _ => None,
    };
    let mut specs: Vec<_> = rest.iter().take(MAX_SHARD_STAGES).map_while(spec).collect();
    let mut taken = specs.len();
    // A step cannot end within a document. So a shard unwinds only once, and only where the result shrinks again.
    let mut unwinds = (0..taken).filter(|&place| matches!(rest[place], Stage::Unwind(_)));
    if let Some(place) = unwinds.next() {
        let shrinks = match rest.get(taken) {
            Some(Stage::Group(group)) => group.is_compact(),
            next => matches!(next, Some(Stage::Count(_))),
        };
        if !shrinks || unwinds.next().is_some() {
            taken = place;
            specs.truncate(place);
        } else if let Some(names) = needed_fields(rest.range(place..)) {
            specs.insert(place, Spec::Keep(names));
        }
    }
    rest.drain(..taken);
    specs
}

/// What shards drop from the documents that they send. A projection that can fail stays in the router, since it must
/// not see the documents that a limit cuts off.
fn take_trim(rest: &mut VecDeque<Stage>) -> Option<Spec> {
    let needed = needed_fields(&*rest);
    let trims_best = |stage: &mut Stage| match stage {
        Stage::Transform(transform) => transform.only_drops() && (needed.is_none() || transform.hides_the_rest()),
        _ => false,
    };
    match rest.pop_front_if(trims_best) {
        Some(Stage::Transform(transform)) => Some(transform.spec),
        _ => needed.map(Spec::Keep),
    }
}
