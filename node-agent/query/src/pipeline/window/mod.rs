//! `$setWindowFields`.
//!
//! The documents are sorted by partition. For one partition at a time, the inputs of the functions are kept in memory,
//! while the documents themselves wait in a queue that can spill.

mod bags;
mod column;
mod frame;
mod function;
mod moments;
mod queue;
mod series;

use std::collections::BTreeSet;
use std::sync::Arc;

use ballast_control::key;
use bson::RawDocument;
use bytes::Bytes;

use self::column::{Axis, Column};
pub(super) use self::frame::Offset;
use self::function::Function;
use super::arguments::{Argument, FAILED_TO_PARSE, MISSING, Options, UNKNOWN, WRONG_TYPE, ensure, field_path};
use super::run::{Blocking, Claim, Operator, Sorted, Sorter, Stream, Workspace};
use super::{empty_document, limits, nested};
use crate::expression::Expression;
use crate::path::Path;
use crate::{Field, OwnedValue, Result, Sort, Value, Variables, document, fields};

#[derive(Debug)]
pub(super) struct Windows {
    partition: Option<Expression>,
    sort: Sort,
    outputs: Vec<(Path, Arc<Function>)>,
}

impl Windows {
    pub(super) fn parse(stage: &Field<'_>, variables: &Variables) -> Result<Self> {
        let options = Options::of(stage, &["partitionBy", "sortBy", "output"], (FAILED_TO_PARSE, UNKNOWN))?;
        let specs = options.require("output", MISSING)?.to_document(WRONG_TYPE)?;
        let partition =
            options.get("partitionBy").map(|spec| Expression::parse(spec.value(), variables)).transpose()?;
        check_partition(partition.as_ref().and_then(Expression::constant).flatten())?;
        let sort = options.given("sortBy").map(|sort| sort.to_document(WRONG_TYPE)).transpose()?;
        let sort = Sort::parse(sort.unwrap_or(empty_document()))?;
        let output =
            |spec: Field<'_>| Ok((field_path(spec.name())?, Arc::new(Function::parse(&spec, &sort, variables)?)));
        let outputs: Vec<_> = fields(specs).map(output).collect::<Result<_>>()?;
        let mut paths: Vec<_> = outputs.iter().map(|(path, _)| path).collect();
        paths.sort_unstable();
        ensure!(
            paths.windows(2).all(|pair| !pair[1].starts_with(pair[0])),
            6307900,
            "two outputs have colliding paths"
        );
        Ok(Self { partition, sort, outputs })
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.outputs.iter().map(|(path, _)| path)
    }

    pub(super) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.sort.dependencies(names);
        self.partition.iter().all(|partition| partition.dependencies(names))
            && self.outputs.iter().all(|(_, function)| function.dependencies(names))
    }

    pub(super) fn start(stage: Arc<Self>, workspace: &Arc<dyn Workspace>) -> Box<dyn Operator> {
        Sorting { stage, sorter: Sorter::new(u64::MAX, workspace), workspace: workspace.clone(), key: Vec::new() }
            .start()
    }

    fn partition_key(&self, document: &RawDocument, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        if let Some(partition) = &self.partition {
            let value = partition.evaluate(document)?;
            check_partition(value.value())?;
            key::encode(value.or_null(), out);
        }
        Ok(())
    }
}

fn check_partition(value: Option<Value<'_>>) -> Result<()> {
    ensure!(value.and_then(Value::as_array).is_none(), WRONG_TYPE, "partitionBy cannot give an array");
    Ok(())
}

struct Sorting {
    stage: Arc<Windows>,
    sorter: Sorter,
    workspace: Arc<dyn Workspace>,
    key: Vec<u8>,
}

impl Blocking for Sorting {
    fn add(&mut self, input: Bytes) -> Result<()> {
        let current = document(&input)?;
        self.stage.partition_key(current, &mut self.key)?;
        self.stage.sort.key_into(current, &mut self.key)?;
        self.sorter.push(&self.key, &input)
    }

    fn finish(self) -> Result<Stream> {
        let Self { stage, sorter, workspace, .. } = self;
        let (mut sorted, mut partition) = (sorter.finish()?, None);
        Ok(Box::new(move || {
            if partition.as_ref().is_none_or(Partition::is_finished) {
                // The last one gives its memory back first.
                partition = None;
                partition = Some(Partition::read(&stage, &mut sorted, &workspace)?);
            }
            partition.as_mut().map_or(Ok(None), |partition| partition.next(&stage))
        }))
    }
}

struct Partition {
    documents: Sorted,
    axis: Axis,
    columns: Vec<Column>,
    given: usize,
    _claim: Claim,
}

impl Partition {
    /// Takes the documents of the next partition. There are none at the end.
    fn read(stage: &Windows, sorted: &mut Sorted, workspace: &Arc<dyn Workspace>) -> Result<Self> {
        let (mut prefix, mut previous) = (Vec::new(), Vec::new());
        if let Some(first) = sorted.peek() {
            stage.partition_key(document(first.value)?, &mut prefix)?;
        }
        let (mut documents, mut claim, mut weight) = (Sorter::new(u64::MAX, workspace), Claim::new(workspace), 0);
        let mut axis = Axis::default();
        let columns = stage.outputs.iter().map(|(_, function)| Column::new(function.clone()));
        let mut columns: Vec<_> = columns.collect::<Result<_>>()?;
        let position_path = stage.sort.paths().next().filter(|_| columns.iter().any(Column::reads_positions));
        while let Some(row) = sorted.peek().filter(|row| axis.ties.is_empty() || row.key.starts_with(&prefix)) {
            let current = document(row.value)?;
            axis.ties.push(!axis.ties.is_empty() && row.key == previous);
            row.key.clone_into(&mut previous);
            if let Some(path) = position_path {
                let position = OwnedValue::from(nested::get(current, path).unwrap_or(Value::Null));
                weight += position.weight();
                axis.positions.push(position);
            }
            for column in &mut columns {
                weight += column.read(current)?;
            }
            claim.require(weight + axis.ties.len(), "a partition of $setWindowFields")?;
            // Equal keys keep their order, so the sorter is a queue here.
            documents.push(&[], row.value)?;
            sorted.take()?;
        }
        Ok(Self { documents: documents.finish()?, axis, columns, given: 0, _claim: claim })
    }

    fn is_finished(&self) -> bool {
        self.given == self.axis.ties.len()
    }

    fn next(&mut self, stage: &Windows) -> Result<Option<Bytes>> {
        let Some(mut result) = self.documents.take()? else { return Ok(None) };
        for ((path, _), column) in stage.outputs.iter().zip(&mut self.columns) {
            let value = column.value(self.given, &self.axis)?;
            limits::check_bytes(value.weight())?;
            result = nested::with(document(&result)?, path, Some(value.value()))?;
        }
        self.given += 1;
        Ok(Some(result))
    }
}
