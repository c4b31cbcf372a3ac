//! What a shard makes of the documents that one step of a scan finds.

use std::sync::Arc;

use bson::RawDocument;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ranking::Ranking;
use super::rows::{Rows, RowsWriter};
use crate::pipeline::arguments::fail;
use crate::pipeline::group::Table;
use crate::pipeline::limits::check_memory;
use crate::pipeline::stage::{Spec, Stage};
use crate::pipeline::stages::{Distinct, DistinctValues, Order, Transform};
use crate::{Result, Variables, Writer};

/// From this size on, a buffer that grows by doubling spends more on moving documents than on taking them.
const LARGE_DOCUMENT_BYTES: usize = 32 << 10;
const MAX_RESERVED_BYTES: usize = 4 << 20;

/// The shard's part of a pipeline. The default gives whole documents.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ShardPart {
    pub(in crate::pipeline) stages: Vec<Spec>,
    pub(in crate::pipeline) output: Output,
}

/// A `trim` drops the fields that the router does not need.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::pipeline) enum Output {
    Documents {
        trim: Option<Spec>,
    },
    /// Without a `sort`, the order is random. Only the lowest `top` rows count.
    Sorted {
        sort: Option<Bytes>,
        top: u64,
        trim: Option<Spec>,
    },
    Count,
    Groups(Spec),
    Distinct(Distinct),
}

impl Default for Output {
    fn default() -> Self {
        Self::Documents { trim: None }
    }
}

impl ShardPart {
    /// Whether the number of matches is all that it needs.
    pub fn only_counts(&self) -> bool {
        self.stages.is_empty() && matches!(self.output, Output::Count)
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        let (sort, spec) = match &self.output {
            Output::Documents { trim } => (None, trim.as_ref()),
            Output::Sorted { sort, trim, .. } => (sort.as_ref(), trim.as_ref()),
            Output::Groups(group) => (None, Some(group)),
            Output::Count | Output::Distinct(_) => (None, None),
        };
        sort.map_or(0, Bytes::len) + self.stages.iter().chain(spec).map(Spec::weight).sum::<usize>()
    }
}

/// When a step has enough.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub rows: u64,
    pub bytes: usize,
    /// Whether the documents come in the order of the scan's sort.
    pub is_sorted: bool,
}

pub struct Collector {
    /// Each stage has a buffer that serves all documents.
    stages: Vec<(Stage, Writer)>,
    sink: Sink,
    bounds: Bounds,
}

enum Sink {
    Rows { rows: RowsWriter, keys: Keys, trim: Trim },
    Lowest { ranking: Ranking, keys: Keys, trim: Trim },
    Count(u64),
    Groups(Box<Table>),
    Distinct(DistinctValues),
}

struct Keys(Option<Order>, Vec<u8>);

impl Keys {
    #[inline]
    fn of(&mut self, document: &RawDocument) -> Result<&[u8]> {
        self.0.as_ref().map_or(Ok(&[]), |order| order.key(document, &mut self.1))
    }
}

struct Trim(Option<(Arc<Transform>, Writer)>);

impl Trim {
    fn new(spec: Option<&Spec>, variables: &Variables) -> Result<Self> {
        Ok(Self(match spec.map(|spec| spec.parse(variables)).transpose()?.flatten() {
            Some(Stage::Transform(transform)) => Some((transform.parsed, Writer::with_capacity(256))),
            _ => None,
        }))
    }

    #[inline]
    fn apply<'a>(&'a mut self, document: &'a RawDocument) -> Result<&'a [u8]> {
        let Some((transform, buffer)) = &mut self.0 else { return Ok(document.as_bytes()) };
        Ok(transform.apply_in(document, buffer)?.unwrap_or(document).as_bytes())
    }
}

impl Collector {
    pub fn new(part: &ShardPart, variables: &Variables, mut bounds: Bounds) -> Result<Self> {
        let mut stages = Vec::new();
        for spec in &part.stages {
            stages.extend(spec.parse(variables)?.map(|stage| (stage, Writer::with_capacity(256))));
        }
        // An index is offered only a sort that comes first.
        bounds.is_sorted &= stages.is_empty() && matches!(part.output, Output::Sorted { sort: Some(_), .. });
        let rows = RowsWriter::default();
        let sink = match &part.output {
            Output::Documents { trim } => {
                Sink::Rows { rows, keys: Keys(None, Vec::new()), trim: Trim::new(trim.as_ref(), variables)? }
            }
            Output::Sorted { sort, top, trim } => {
                let keys = Keys(Some(sort.clone().map_or(Ok(Order::RANDOM), Order::parse)?), Vec::new());
                let (top, trim) = (*top, Trim::new(trim.as_ref(), variables)?);
                if !bounds.is_sorted {
                    bounds.rows = u64::MAX;
                }
                if bounds.is_sorted || top == u64::MAX {
                    Sink::Rows { rows, keys, trim }
                } else {
                    Sink::Lowest { ranking: Ranking::new(top), keys, trim }
                }
            }
            Output::Count => Sink::Count(0),
            Output::Groups(spec) => match spec.parse(variables)? {
                Some(Stage::Group(group)) => Sink::Groups(Box::new(Table::new(group.parsed))),
                _ => fail!(1, "a shard was asked to group by another kind of stage"),
            },
            Output::Distinct(distinct) => Sink::Distinct(distinct.clone().values()),
        };
        Ok(Self { stages, sink, bounds })
    }

    /// Takes a document that has passed the filter, and tells whether the step should go on.
    #[inline]
    pub fn push(&mut self, document: &RawDocument) -> Result<bool> {
        if document.as_bytes().len() >= LARGE_DOCUMENT_BYTES {
            self.reserve_page();
        }
        pass(&mut self.stages, document, &mut self.sink)?;
        let Bounds { rows: max_rows, bytes: max_bytes, .. } = self.bounds;
        Ok(match &mut self.sink {
            Sink::Rows { rows, .. } => rows.count < max_rows && rows.bytes.len() < max_bytes,
            Sink::Lowest { ranking, .. } => {
                if ranking.weight() >= max_bytes {
                    ranking.shrink();
                }
                ranking.weight() < max_bytes
            }
            Sink::Count(count) => *count < max_rows,
            Sink::Groups(table) => table.weight() < max_bytes,
            Sink::Distinct(values) => values.weight() < max_bytes,
        })
    }

    /// Before a second row, makes room for a page of rows like the first.
    #[cold]
    fn reserve_page(&mut self) {
        if let Sink::Rows { rows: RowsWriter { count: 1, bytes }, .. } = &mut self.sink {
            let more = (self.bounds.bytes.min(MAX_RESERVED_BYTES) / bytes.len()) as u64;
            bytes.reserve_exact(more.min(self.bounds.rows.saturating_sub(1)) as usize * bytes.len());
        }
    }

    pub fn finish(self) -> Result<Rows> {
        let mut out = RowsWriter::default();
        match self.sink {
            Sink::Rows { rows, .. } => out = rows,
            Sink::Lowest { mut ranking, .. } => ranking.sorted().for_each(|row| out.push(row.key, row.value)),
            Sink::Count(count) => return Ok(Rows::counted(count)),
            Sink::Groups(mut table) => table.drain(|_, partial| {
                out.push(&[], partial);
                Ok(())
            })?,
            Sink::Distinct(values) => out.push(&[], &values.into_document()),
        }
        Ok(out.finish(self.bounds.is_sorted))
    }
}

fn pass(stages: &mut [(Stage, Writer)], document: &RawDocument, sink: &mut Sink) -> Result<()> {
    let Some(((stage, buffer), rest)) = stages.split_first_mut() else { return sink.take(document) };
    let next = match stage {
        Stage::Match(filter) => filter.parsed.matches(document)?.then_some(document),
        Stage::Transform(transform) => transform.apply_in(document, buffer)?,
        Stage::Unwind(unwind) => return unwind.for_each(document, buffer, &mut |part| pass(rest, part, sink)),
        _ => fail!(1, "a shard was given a stage that it cannot run"),
    };
    next.map_or(Ok(()), |next| pass(rest, next, sink))
}

impl Sink {
    #[inline]
    fn take(&mut self, document: &RawDocument) -> Result<()> {
        match self {
            Self::Rows { rows, keys, trim } => rows.push(keys.of(document)?, trim.apply(document)?),
            Self::Lowest { ranking, keys, trim } => {
                let key = keys.of(document)?;
                if ranking.admits(key) {
                    ranking.push(key, trim.apply(document)?);
                }
            }
            Self::Count(count) => *count += 1,
            Self::Groups(table) => {
                table.add(document)?;
                check_memory(table.weight() / 2, 146, "grouping one unwound document")?;
            }
            Self::Distinct(values) => values.visit(document)?,
        }
        Ok(())
    }
}
