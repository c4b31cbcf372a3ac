//! `$graphLookup`: a breadth-first search, with one query for each level.

use std::collections::BTreeSet;
use std::sync::Arc;

use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;
use rustc_hash::FxHashSet;

use super::Target;
use super::join::{encode, equal_to_any};
use crate::expression::Expression;
use crate::path::Path;
use crate::pipeline::arguments::{Argument, FAILED_TO_PARSE, Options, ensure, fail, field_path};
use crate::pipeline::limits::check_memory;
use crate::pipeline::{nested, shared, single};
use crate::{ArrayWriter, Field, Filter, OwnedValue, Result, Value, Variables, document, fields, find};

/// A wide level takes several queries, each with about this many bytes of values.
const QUERY_BYTES: usize = 1 << 20;
const ENTRY_BYTES: usize = 48;

#[derive(Debug)]
pub struct GraphLookup {
    pub from: Target,
    start: Expression,
    pub(crate) output: Path,
    rules: Arc<Rules>,
}

#[derive(Debug)]
struct Rules {
    connect_from: Path,
    connect_to: Path,
    max_depth: i64,
    depth_field: Option<Path>,
    restriction: Option<RawDocumentBuf>,
}

const OPTIONS: [&str; 8] = [
    "from",
    "startWith",
    "connectFromField",
    "connectToField",
    "as",
    "maxDepth",
    "depthField",
    "restrictSearchWithMatch",
];

impl GraphLookup {
    pub(crate) fn parse(stage: &Field<'_>, variables: &Variables) -> Result<Self> {
        let options = Options::of(stage, &OPTIONS, (FAILED_TO_PARSE, 40104))?;
        let from = Target::named(options.require("from", FAILED_TO_PARSE)?.to_text(FAILED_TO_PARSE)?)?;
        let path = |name| match options.require(name, 40105)?.to_text(40103)? {
            "" => fail!(40105, "$graphLookup needs '{name}'"),
            dotted => field_path(dotted),
        };
        let max_depth = options.get("maxDepth").map_or(Ok(i64::MAX), |depth| {
            ensure!(depth.to_number(40100)?.to_f64() as i64 >= 0, 40101, "maxDepth cannot be negative");
            depth.to_integer(40102)
        })?;
        let restriction = options.get("restrictSearchWithMatch").map(|filter| filter.to_document(40185)).transpose()?;
        restriction.map(|filter| Filter::parse(filter, variables)).transpose()?;
        let rules = Rules {
            connect_from: path("connectFromField")?,
            connect_to: path("connectToField")?,
            max_depth,
            depth_field: options.get("depthField").map(|name| name.to_path(40103)).transpose()?,
            restriction: restriction.map(RawDocument::to_owned),
        };
        let start = Expression::parse(options.require("startWith", 40105)?.value(), variables)?;
        Ok(Self { from, start, output: path("as")?, rules: Arc::new(rules) })
    }

    pub fn search(&self, local: &RawDocument) -> Result<Search> {
        let mut search = Search {
            rules: self.rules.clone(),
            output: self.output.clone(),
            depth: -1,
            level: Vec::new(),
            next_level: Vec::new(),
            seen_values: FxHashSet::default(),
            seen_ids: FxHashSet::default(),
            found: ArrayWriter::default(),
            weight: 0,
        };
        match self.start.evaluate(local)?.value() {
            Some(Value::Array(values)) => fields(values).for_each(|value| search.follow(value.value())),
            value => value.into_iter().for_each(|value| search.follow(value)),
        }
        Ok(search)
    }

    pub(crate) fn preserves(&self, name: &str) -> bool {
        self.output[0] != name
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.start.dependencies(names)
    }
}

/// The search for one document.
pub struct Search {
    rules: Arc<Rules>,
    output: Path,
    depth: i64,
    /// The values of this depth that have not been asked for yet.
    level: Vec<OwnedValue>,
    next_level: Vec<OwnedValue>,
    seen_values: FxHashSet<Vec<u8>>,
    seen_ids: FxHashSet<Vec<u8>>,
    found: ArrayWriter,
    weight: usize,
}

impl Search {
    /// The next query. `visit` must have had all that the last one found.
    pub fn next_filter(&mut self) -> Result<Option<Bytes>> {
        if self.level.is_empty() {
            if self.next_level.is_empty() || self.depth == self.rules.max_depth {
                return Ok(None);
            }
            self.level = std::mem::take(&mut self.next_level);
            self.depth += 1;
        }
        let (mut values, mut bytes) = (Vec::new(), 0);
        while let Some(value) = self.level.pop_if(|_| bytes < QUERY_BYTES) {
            bytes += value.weight();
            values.push(value);
        }
        let filter = equal_to_any(&self.rules.connect_to, &values.iter().map(OwnedValue::value).collect::<Vec<_>>())?;
        // Unlike in a filter, null is not connected to a missing field.
        let has_null = values.iter().any(|value| value.value() == Value::Null);
        let exists = has_null
            .then(|| single(&self.rules.connect_to.join("."), Value::Document(&bson::rawdoc! {"$exists": true})));
        let all = [Some(document(&filter)?), exists.as_deref(), self.rules.restriction.as_deref()];
        let all: ArrayWriter = all.into_iter().flatten().map(Value::Document).collect();
        Ok(Some(if all.length() == 1 { filter } else { shared(single("$and", all.finish().value())) }))
    }

    pub fn visit(&mut self, found: Bytes) -> Result<()> {
        let (rules, node, mut key) = (self.rules.clone(), document(&found)?, Vec::new());
        let Some(id) = find(node, "_id") else { fail!(40271, "$graphLookup found a document without an _id") };
        let bytes = ENTRY_BYTES + encode(id.value(), &mut key).len();
        if !self.seen_ids.insert(key) {
            return Ok(());
        }
        self.weight += bytes;
        nested::visit(Value::Document(node), &rules.connect_from, &mut |value| self.follow(value));
        let depth = Some(Value::Int64(self.depth));
        let marked = rules.depth_field.as_ref().map(|path| nested::with(node, path, depth)).transpose()?;
        self.found.push(Value::Document(marked.as_deref().map_or(Ok(node), document)?));
        check_memory(self.weight(), 40099, "$graphLookup")
    }

    fn follow(&mut self, value: Value<'_>) {
        let mut key = Vec::new();
        let bytes = 2 * (ENTRY_BYTES + encode(value, &mut key).len());
        if value != Value::Undefined && self.seen_values.insert(key) {
            self.weight += bytes;
            self.next_level.push(value.into());
        }
    }

    fn weight(&self) -> usize {
        self.weight + self.found.bytes()
    }

    pub fn finish(self, local: &RawDocument) -> Result<Bytes> {
        nested::with(local, &self.output, Some(self.found.finish().value()))
    }
}
