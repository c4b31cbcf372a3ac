//! `$out` and `$merge`.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bson::oid::ObjectId;
use bson::{RawDocument, RawDocumentBuf};

use super::{INVALID_NAMESPACE, Target};
use crate::expression::Expression;
use crate::pipeline::arguments::{Argument, MISSING, Options, UNKNOWN, WRONG_TYPE, ensure, fail, field_path};
use crate::pipeline::{Reshape, empty_document, nested, single};
use crate::raw::is_nullish;
use crate::{Field, OwnedValue, Result, Value, Variables, Writer, fields, find};

pub(crate) fn parse_out(stage: &Field<'_>) -> Result<Target> {
    let target = match stage.value().as_str() {
        Some(name) => Target::named(name)?,
        None => {
            let options = Options::of(stage, &["db", "coll", "timeseries"], (16990, UNKNOWN))?;
            if options.get("timeseries").is_some() {
                return Err(crate::Error::unsupported("$out to a time series collection"));
            }
            let [database, collection] = ["db", "coll"].map(|name| options.require(name, MISSING)?.to_text(WRONG_TYPE));
            Target { database: Some(database?.into()), ..Target::named(collection?)? }
        }
    };
    ensure!(!target.collection.contains('$'), 20, "the name of a collection cannot hold '$'");
    writable(target, (17385, 31321))
}

/// The codes are for a system collection, and for one of MongoDB's own databases.
fn writable(target: Target, (system, internal): (i32, i32)) -> Result<Target> {
    let Target { database, collection } = &target;
    if let Some(database) = database {
        let is_valid = !database.is_empty() && !database.contains(['/', '\\', '.', ' ', '"', '$', '\0']);
        ensure!(is_valid, INVALID_NAMESPACE, "'{database}' is no name of a database");
        ensure!(
            !matches!(&database[..], "admin" | "config" | "local"),
            internal,
            "cannot write to the database {database}"
        );
    }
    ensure!(!collection.starts_with("system."), system, "cannot write to the system collection {collection}");
    Ok(target)
}

#[derive(Debug)]
pub struct Merge {
    pub into: Target,
    /// `None` stands for `_id` and the shard key.
    pub on: Option<Vec<String>>,
    matched: Matched,
    unmatched: Otherwise,
}

#[derive(Debug)]
enum Matched {
    Replace,
    Merge,
    Keep,
    Fail,
    Pipeline(RawDocumentBuf, Vec<(String, Expression)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Otherwise {
    Insert,
    Discard,
    Fail,
}

/// The write for one document.
#[derive(Debug)]
pub enum MergeAction {
    Insert(RawDocumentBuf),
    /// `update` is a document or a pipeline.
    Update {
        filter: RawDocumentBuf,
        update: OwnedValue,
        variables: Option<Variables>,
        unmatched: Unmatched,
    },
}

/// What to do when an update matches nothing.
#[derive(Debug)]
pub enum Unmatched {
    Upsert,
    Insert(RawDocumentBuf),
    Discard,
    Fail,
}

impl Merge {
    pub(crate) fn parse(stage: &Field<'_>, variables: &Variables) -> Result<Self> {
        const NOT_WRITABLE: (i32, i32) = (31319, 31320);
        if let Some(name) = stage.value().as_str() {
            let into = writable(Target::named(name)?, NOT_WRITABLE)?;
            return Ok(Self { into, on: None, matched: Matched::Merge, unmatched: Otherwise::Insert });
        }
        let options =
            Options::of(stage, &["into", "on", "let", "whenMatched", "whenNotMatched"], (WRONG_TYPE, UNKNOWN))?;
        let into = writable(parse_into(&options.require("into", MISSING)?)?, NOT_WRITABLE)?;
        let on = options.get("on").map(|on| parse_on(&on)).transpose()?;
        let unmatched = match options.given("whenNotMatched").map(|mode| mode.to_text(WRONG_TYPE)).transpose()? {
            None | Some("insert") => Otherwise::Insert,
            Some("discard") => Otherwise::Discard,
            Some("fail") => Otherwise::Fail,
            Some(mode) => fail!(2, "whenNotMatched has no mode '{mode}'"),
        };
        let bindings = options.given("let").map(|bindings| bindings.to_document(WRONG_TYPE)).transpose()?;
        let matched = match options.get("whenMatched").map(|mode| mode.value()) {
            Some(Value::Array(stages)) => parse_pipeline(stages, bindings, variables)?,
            _ if bindings.is_some() => fail!(51199, "$merge has 'let', but no pipeline"),
            None | Some(Value::String("merge")) => Matched::Merge,
            Some(Value::String("replace")) => Matched::Replace,
            Some(Value::String("keepExisting")) => Matched::Keep,
            Some(Value::String("fail")) => Matched::Fail,
            Some(Value::String(mode)) => fail!(2, "whenMatched has no mode '{mode}'"),
            Some(_) => fail!(51191, "whenMatched must be a string or a pipeline"),
        };
        let writes = unmatched == Otherwise::Insert || !matches!(matched, Matched::Keep | Matched::Fail);
        ensure!(writes, 51181, "with these modes, $merge could never write");
        Ok(Self { into, on, matched, unmatched })
    }

    /// `on` names the fields that identify a document.
    pub fn action(&self, input: &RawDocument, on: &[String], variables: &Variables) -> Result<MergeAction> {
        let mut new = Cow::Borrowed(input);
        if on.iter().any(|name| name == "_id") && find(input, "_id").is_none() {
            let mut out = Writer::with_capacity(input.as_bytes().len() + 17);
            out.value("_id", Value::ObjectId(ObjectId::new()));
            fields(input).for_each(|field| out.copy(&field));
            new = Cow::Owned(out.finish());
        }
        let mut filter = Writer::with_capacity(64);
        for name in on {
            let Some(value) = nested::get(&new, &field_path(name)?).filter(|value| !is_nullish(*value)) else {
                fail!(51132, "$merge needs a value in '{name}' that is not null")
            };
            ensure!(value.as_array().is_none(), 51185, "$merge cannot match on the array in '{name}'");
            filter.value(name, Value::Document(&single("$eq", value)));
        }
        let mut unmatched = match self.unmatched {
            Otherwise::Insert => Unmatched::Upsert,
            Otherwise::Discard => Unmatched::Discard,
            Otherwise::Fail => Unmatched::Fail,
        };
        let (update, variables) = match &self.matched {
            Matched::Fail => return Ok(MergeAction::Insert(new.into_owned())),
            Matched::Replace => (new.into_owned().into(), None),
            Matched::Merge => (single("$set", Value::Document(&new)).into(), None),
            Matched::Keep => (single("$setOnInsert", Value::Document(&new)).into(), None),
            Matched::Pipeline(stages, bindings) => {
                let mut variables = variables.clone();
                variables.bind("new", Some(Value::Document(&new).into()));
                for (name, expression) in bindings {
                    variables.bind(name, expression.evaluate(&new)?.into_owned());
                }
                if self.unmatched == Otherwise::Insert {
                    unmatched = Unmatched::Insert(new.into_owned());
                }
                (OwnedValue::array(stages.clone()), Some(variables))
            }
        };
        Ok(MergeAction::Update { filter: filter.finish(), update, variables, unmatched })
    }
}

fn parse_into(into: &Field<'_>) -> Result<Target> {
    if let Some(name) = into.value().as_str() {
        ensure!(!name.is_empty(), 5786800, "'into' cannot be empty");
        return Target::named(name);
    }
    let options = Options::of(into, &["db", "coll"], (51178, UNKNOWN))?;
    let name = |name| options.given(name).map(|name| name.to_text(WRONG_TYPE)).transpose();
    let Some(collection) = name("coll")?.filter(|name| !name.is_empty()) else { fail!(5786801, "'into' needs 'coll'") };
    Ok(Target { database: name("db")?.filter(|name| !name.is_empty()).map(String::from), ..Target::named(collection)? })
}

fn parse_on(on: &Field<'_>) -> Result<Vec<String>> {
    let names = match on.value().as_str() {
        Some(name) => vec![name],
        None => fields(on.to_array(51186)?).map(|name| name.to_text(51134)).collect::<Result<_>>()?,
    };
    ensure!(!names.is_empty(), 51187, "'on' needs at least one field");
    names.iter().try_for_each(|name| field_path(name).map(drop))?;
    ensure!(names.iter().collect::<BTreeSet<_>>().len() == names.len(), 31465, "'on' names a field twice");
    Ok(names.into_iter().map(String::from).collect())
}

fn parse_pipeline(stages: &RawDocument, bindings: Option<&RawDocument>, variables: &Variables) -> Result<Matched> {
    let bindings = bindings.unwrap_or(empty_document());
    let root = Value::String("$$ROOT");
    ensure!(find(bindings, "new").is_none_or(|new| new.value() == root), 51273, "the variable 'new' must be $$ROOT");
    Reshape::parse_update(stages, &variables.with_unknown(bindings)?.with_unknown(&single("new", root))?)?;
    let binding = |field: Field<'_>| Ok((field.name().into(), Expression::parse(field.value(), variables)?));
    Ok(Matched::Pipeline(stages.to_owned(), fields(bindings).map(binding).collect::<Result<_>>()?))
}
