//! From the name of a stage to its parser, and the rules on where a stage may stand.

use std::sync::Arc;

use bson::RawDocument;
use bytes::Bytes;

use super::arguments::{Argument, WRONG_TYPE, ensure, fail, only_field};
use super::external::{self, CollStats, Facet, GraphLookup, Lookup, Merge, UnionWith};
use super::group::{BucketAuto, Group};
use super::stage::{Portable, Spec, Stage};
use super::stages::{self, Densify, Match, Order, Slice, Tally, Transform, Unwind};
use super::window::Windows;
use super::{Pipeline, Source, Step, shared};
use crate::{Error, Field, Result, Variables, fields};

/// MongoDB's limits.
const MAX_STAGES: usize = 1000;
const MAX_NESTING: usize = 20;

const UNSUPPORTED: [&str; 18] = [
    "$currentOp",
    "$geoNear",
    "$listCatalog",
    "$listClusterCatalog",
    "$listLocalSessions",
    "$listSampledQueries",
    "$listSearchIndexes",
    "$listSessions",
    "$operationMetrics",
    "$planCacheStats",
    "$querySettings",
    "$queryStats",
    "$rankFusion",
    "$search",
    "$searchBeta",
    "$searchMeta",
    "$vectorSearch",
    "$_internalAllCollectionStats",
];

#[derive(Clone, Copy)]
pub(crate) struct Parser<'a> {
    pub(super) variables: &'a Variables,
    /// False while a pipeline is only checked, before the document that sets its variables is known.
    pub(super) knows_variables: bool,
    nesting: usize,
    within: Within,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Within {
    Command,
    Lookup,
    UnionWith,
    Facet,
}

impl<'a> Parser<'a> {
    pub(super) fn new(variables: &'a Variables) -> Self {
        Self { variables, knows_variables: true, nesting: 0, within: Within::Command }
    }

    /// The parser for a pipeline inside a stage.
    pub(super) fn nested(self, within: Within) -> Result<Self> {
        ensure!(self.nesting < MAX_NESTING, 232, "pipelines are nested more than {MAX_NESTING} deep");
        Ok(Self { nesting: self.nesting + 1, within, ..self })
    }

    pub(super) fn checking<'b>(self, variables: &'b Variables) -> Parser<'b> {
        Parser { variables, knows_variables: false, nesting: self.nesting, within: self.within }
    }

    pub(super) fn pipeline(self, array: &RawDocument) -> Result<Pipeline> {
        let length = fields(array).count();
        ensure!(length <= MAX_STAGES, 7749501, "a pipeline has more than {MAX_STAGES} stages");
        let mut stages = Vec::new();
        for (place, element) in fields(array).enumerate() {
            let Some(spec) = element.document() else { fail!(WRONG_TYPE, "each stage must be a document") };
            let stage = named(spec)?;
            self.check_place(stage.name(), place == 0, place + 1 == length)?;
            if stage.name() == "$match" && place > 0 {
                stages.extend(
                    Match::parse_apart(stage.to_document(15959)?, self.variables)?.into_iter().map(Stage::Match),
                );
            } else {
                stages.extend(self.stage(spec)?);
            }
        }
        Ok(Pipeline { stages })
    }

    fn check_place(self, name: &str, is_first: bool, is_last: bool) -> Result<()> {
        let writes = matches!(name, "$out" | "$merge");
        let is_source =
            matches!(name, "$changeStream" | "$documents" | "$collStats" | "$indexStats" | "$shardedDataDistribution");
        match self.within {
            Within::Facet if writes || is_source || name == "$facet" => fail!(40600, "$facet cannot hold {name}"),
            Within::Lookup if writes => fail!(51047, "$lookup cannot hold {name}"),
            Within::UnionWith if writes => fail!(31441, "$unionWith cannot hold {name}"),
            _ => {}
        }
        ensure!(is_last || !writes, 40601, "{name} must be the last stage");
        ensure!(is_first || !is_source, 40602, "{name} must be the first stage");
        Ok(())
    }

    /// Some stages are shorthand for several.
    pub(super) fn stage(self, spec: &RawDocument) -> Result<Vec<Stage>> {
        let (stage, variables) = (&named(spec)?, self.variables);
        let portable = || Spec::Stage(Bytes::copy_from_slice(spec.as_bytes()));
        let group = |group| Stage::Group(Portable::new(portable(), group));
        let sort = |spec| Order::parse(shared(spec)).map(Stage::Sort);
        if let Some(transform) = Transform::parse(stage, variables)? {
            return Ok(vec![Stage::Transform(Portable::new(portable(), transform))]);
        }
        Ok(match stage.name() {
            "$match" => vec![Stage::Match(Match::parse(shared(stage.to_document(15959)?.to_owned()), variables)?)],
            "$unwind" => vec![Stage::Unwind(Portable::new(portable(), Unwind::parse(stage)?))],
            "$sort" => vec![sort(stage.to_document(15973)?.to_owned())?],
            "$skip" => vec![Stage::Slice(Slice::parse_skip(stage)?)],
            "$limit" => vec![Stage::Slice(Slice::parse_limit(stage)?)],
            "$sample" => vec![Stage::Sort(Order::RANDOM), Stage::Slice(Slice::parse_sample(stage)?)],
            "$count" => vec![Stage::Count(Tally::parse(stage)?.into())],
            "$group" => {
                let parsed = Group::parse(stage, variables)?;
                vec![parsed.as_tally().map_or_else(|| group(parsed), |tally| Stage::Count(tally.into()))]
            }
            "$sortByCount" => vec![group(Group::parse_by_count(stage, variables)?), sort(bson::rawdoc! {"count": -1})?],
            "$bucket" => vec![group(Group::parse_bucket(stage, variables)?), sort(bson::rawdoc! {"_id": 1})?],
            "$bucketAuto" => vec![Stage::BucketAuto(BucketAuto::parse(stage, variables)?.into())],
            "$setWindowFields" => vec![Stage::Windows(Windows::parse(stage, variables)?.into())],
            "$densify" => {
                let (order, densify) = Densify::parse(stage)?;
                vec![sort(order)?, Stage::Densify(densify.into())]
            }
            "$fill" => {
                let parsed = stages::expand_fill(stage)?.into_iter().map(|spec| self.stage(&spec));
                parsed.collect::<Result<Vec<_>>>()?.concat()
            }
            _ => vec![self.external(stage)?],
        })
    }

    /// The stages that read or write something besides their input.
    fn external(self, stage: &Field<'_>) -> Result<Stage> {
        let source = |source| Ok(Stage::Source(Box::new(source)));
        Ok(Stage::External(match stage.name() {
            "$lookup" => Step::Lookup(Arc::new(Lookup::parse(stage, self)?)),
            "$graphLookup" => Step::GraphLookup(Arc::new(GraphLookup::parse(stage, self.variables)?)),
            "$unionWith" => Step::UnionWith(Arc::new(UnionWith::parse(stage, self)?)),
            "$facet" => Step::Facet(Arc::new(Facet::parse(stage, self)?)),
            "$out" => Step::Out(external::parse_out(stage)?),
            "$merge" => Step::Merge(Arc::new(Merge::parse(stage, self.variables)?)),
            "$documents" => return source(Source::Documents(external::parse_documents(stage, self)?)),
            "$collStats" => return source(Source::CollStats(CollStats::parse(stage)?)),
            "$indexStats" => {
                ensure!(stage.to_document(28803)?.is_empty(), 28803, "$indexStats has no options");
                return source(Source::IndexStats);
            }
            "$shardedDataDistribution" => {
                ensure!(stage.to_document(6789100)?.is_empty(), 6789100, "$shardedDataDistribution has no options");
                return source(Source::DataDistribution);
            }
            "$changeStream" => return Err(Error::unsupported("$changeStream in a view, a sub-pipeline or an explain")),
            "$changeStreamSplitLargeEvent" => fail!(20, "$changeStreamSplitLargeEvent needs a $changeStream pipeline"),
            name if UNSUPPORTED.contains(&name) => return Err(Error::unsupported(format_args!("the stage {name}"))),
            name => fail!(40324, "Unrecognized pipeline stage name: '{name}'"),
        }))
    }
}

pub(super) fn named(spec: &RawDocument) -> Result<Field<'_>> {
    let Some(stage) = only_field(spec) else { fail!(40323, "a stage must have exactly one field") };
    Ok(stage)
}
