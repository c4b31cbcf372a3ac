//! The steps of a pipeline after its source. All but `pure` need other collections.

mod config;
mod facet;
mod graph_lookup;
mod hash_join;
mod lookup;
mod memo;
mod merge;
mod out;
mod pure;
mod statistics;
mod union_with;

use ballast_query::Result;
use ballast_query::pipeline::Step as Planned;

pub(super) use self::config::{ConfigStep, DistributionStep};
pub(super) use self::statistics::StatisticsStep;
use super::job::Scope;
use super::step::{Pass, Step};

pub(super) fn start(step: &Planned, scope: &Scope) -> Result<Box<dyn Step>> {
    Ok(match step {
        Planned::Pure(stages) => Box::new(pure::PureStep::new(stages, scope)),
        Planned::Lookup(lookup) => Box::new(lookup::LookupStep::new(lookup.clone(), scope.nested()?)),
        Planned::GraphLookup(graph) => Box::new(graph_lookup::GraphLookupStep::new(graph.clone(), scope.nested()?)),
        Planned::UnionWith(union) => Box::new(union_with::UnionWithStep::new(union.clone(), scope.nested()?)),
        Planned::Facet(facet) => Box::new(facet::FacetStep::new(facet, scope)?),
        Planned::Out(_) | Planned::Merge(_) if scope.job.options.is_dry_run => Box::new(Pass),
        Planned::Out(target) => Box::new(out::OutStep::new(target, scope)),
        Planned::Merge(merge) => Box::new(merge::MergeStep::new(merge.clone(), scope.clone())),
    })
}
