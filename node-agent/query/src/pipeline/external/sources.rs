//! `$documents`, `$collStats` and `$unionWith`.

use bytes::Bytes;

use super::{Target, check_input};
use crate::expression::Expression;
use crate::pipeline::arguments::{Argument, FAILED_TO_PARSE, Options, UNKNOWN, WRONG_TYPE, ensure};
use crate::pipeline::parse::{Parser, Within};
use crate::pipeline::{Pipeline, empty_document, limits, shared};
use crate::{Field, Result, Value, fields};

pub(crate) fn parse_documents(stage: &Field<'_>, parser: Parser<'_>) -> Result<Vec<Bytes>> {
    let expression = Expression::parse(stage.value(), parser.variables)?;
    if !parser.knows_variables {
        return Ok(Vec::new());
    }
    let own = |element: Field<'_>| {
        let document = element.to_document(40228)?;
        limits::check(document).map(|()| shared(document.to_owned()))
    };
    match expression.evaluate(empty_document())?.or_null() {
        Value::Array(array) => fields(array).map(own).collect(),
        Value::Document(document) => {
            ensure!(stage.document().is_none_or(|spec| !spec.is_empty()), 51270, "$documents takes an array");
            Ok(vec![shared(document.to_owned())])
        }
        _ => Ok(Vec::new()),
    }
}

/// The sections that were asked for.
#[derive(Clone, Debug)]
pub struct CollStats {
    pub latency: bool,
    pub storage_scale: Option<u64>,
    pub count: bool,
    pub query_exec: bool,
}

impl CollStats {
    pub(crate) fn parse(stage: &Field<'_>) -> Result<Self> {
        let options =
            Options::of(stage, &["latencyStats", "storageStats", "count", "queryExecStats"], (5447000, UNKNOWN))?;
        let section = |name, known: &[&str], unknown| {
            options.given(name).map(|section| Options::of(&section, known, (WRONG_TYPE, unknown))).transpose()
        };
        let scale = |storage: Options<'_>| {
            let scale = storage
                .given("scale")
                .map_or(Ok(1.0), |scale| scale.to_number(WRONG_TYPE).map(|scale| scale.to_f64()))?;
            ensure!(scale >= 1.0, 2, "'scale' must be at least 1");
            Ok(scale as u64)
        };
        let storage = section("storageStats", &["scale", "verbose", "waitForLock", "numericOnly"], UNKNOWN)?;
        Ok(Self {
            latency: section("latencyStats", &["histograms"], UNKNOWN)?.is_some(),
            storage_scale: storage.map(scale).transpose()?,
            count: section("count", &[], 31170)?.is_some(),
            query_exec: section("queryExecStats", &[], 31170)?.is_some(),
        })
    }
}

#[derive(Debug)]
pub struct UnionWith {
    /// `None` if the pipeline starts with `$documents`.
    pub from: Option<Target>,
    pub pipeline: Pipeline,
}

impl UnionWith {
    pub(crate) fn parse(stage: &Field<'_>, parser: Parser<'_>) -> Result<Self> {
        if let Some(name) = stage.value().as_str() {
            return Ok(Self { from: Some(Target::named(name)?), pipeline: Pipeline::default() });
        }
        let options = Options::of(stage, &["coll", "pipeline"], (FAILED_TO_PARSE, UNKNOWN))?;
        let from = options.given("coll").map(|name| Target::named(name.to_text(WRONG_TYPE)?)).transpose()?;
        let stages = options.get("pipeline").map_or(Ok(empty_document()), |stages| stages.to_array(WRONG_TYPE))?;
        let pipeline = parser.nested(Within::UnionWith)?.pipeline(stages)?;
        check_input(from.as_ref(), &pipeline)?;
        Ok(Self { from, pipeline })
    }
}
