//! Runs stages in the router. Documents are pulled, so no stage gets ahead of the client.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::workspace::{GRAIN_BYTES, Workspace};
use crate::pipeline::Stages;
use crate::pipeline::arguments::fail;
use crate::pipeline::group::{BucketAuto, Grouping};
use crate::pipeline::stage::Stage;
use crate::pipeline::stages::{Densify, Unwind};
use crate::pipeline::window::Windows;
use crate::{Result, document};

/// A chain reports after about this many bytes have moved, where each move counts as at least `MOVE_BYTES`.
const BUSY_BYTES: usize = 8 << 20;
const MOVE_BYTES: usize = 256;

#[derive(Debug)]
pub enum Next {
    Document(Bytes),
    /// It needs more input.
    Hungry,
    /// It has worked for a while, and goes on with the next call.
    Busy,
    Done,
}

/// A running stage. It gets input only after it has said that it is hungry.
pub(crate) trait Operator: Send {
    fn push(&mut self, document: Bytes) -> Result<()>;

    /// Once the input has `ended`, `Hungry` means `Done`.
    fn pull(&mut self, ended: bool) -> Result<Next>;

    /// How many inputs are worth fetching for this many outputs.
    fn demand(&self, wanted: u64) -> u64 {
        wanted
    }

    /// About the memory that it holds without having claimed it.
    fn weight(&self) -> usize {
        0
    }
}

/// Gives documents until it has no more.
pub(crate) type Stream = Box<dyn FnMut() -> Result<Option<Bytes>> + Send>;

/// A stage that gives nothing until it has seen all of its input.
pub(crate) trait Blocking: Send + Sized + 'static {
    fn add(&mut self, document: Bytes) -> Result<()>;
    fn finish(self) -> Result<Stream>;

    fn start(self) -> Box<dyn Operator> {
        Box::new(Blocked { filling: Some(self), output: None, bytes: 0 })
    }
}

struct Blocked<T> {
    filling: Option<T>,
    output: Option<Stream>,
    bytes: usize,
}

impl<T: Blocking> Operator for Blocked<T> {
    fn push(&mut self, document: Bytes) -> Result<()> {
        self.bytes += document.len();
        self.filling.as_mut().map_or(Ok(()), |filling| filling.add(document))
    }

    fn pull(&mut self, ended: bool) -> Result<Next> {
        if let Some(filled) = self.filling.take_if(|_| ended) {
            self.output = Some(filled.finish()?);
        }
        let next = self.output.as_mut().map_or(Ok(None), |output| output())?;
        if ended && next.is_none() {
            (self.output, self.bytes) = (None, 0);
        }
        Ok(next.map_or(Next::Hungry, Next::Document))
    }

    fn demand(&self, _: u64) -> u64 {
        u64::MAX
    }

    fn weight(&self) -> usize {
        self.bytes.min(GRAIN_BYTES)
    }
}

/// A stage that makes at most one document of each.
struct Mapping<F> {
    map: F,
    ready: Option<Bytes>,
}

fn mapping(map: impl FnMut(Bytes) -> Result<Option<Bytes>> + Send + 'static) -> Box<dyn Operator> {
    Box::new(Mapping { map, ready: None })
}

impl<F: FnMut(Bytes) -> Result<Option<Bytes>> + Send> Operator for Mapping<F> {
    fn push(&mut self, document: Bytes) -> Result<()> {
        self.ready = (self.map)(document)?;
        Ok(())
    }

    fn pull(&mut self, _: bool) -> Result<Next> {
        Ok(self.ready.take().map_or(Next::Hungry, Next::Document))
    }
}

fn start(stage: Stage, workspace: &Arc<dyn Workspace>) -> Box<dyn Operator> {
    match stage {
        // A rare match would otherwise keep the whole page that it came in, and a batch a page for each document.
        Stage::Match(filter) => {
            mapping(move |input| Ok(filter.parsed.matches(document(&input)?)?.then(|| Bytes::copy_from_slice(&input))))
        }
        Stage::Transform(transform) => mapping(move |input| transform.apply(document(&input)?)),
        Stage::Unwind(unwind) => Unwind::start(unwind.parsed),
        Stage::Sort(order) => order.start(workspace),
        Stage::Slice(slice) => slice.start(),
        Stage::Group(group) => Grouping::of_documents(group.parsed, workspace).start(),
        Stage::MergeGroups(group) => Grouping::of_partial_groups(group, workspace).start(),
        Stage::Count(tally) => (tally, 0).start(),
        Stage::Distinct(distinct) => distinct.values().start(),
        Stage::BucketAuto(buckets) => BucketAuto::start(buckets, workspace),
        Stage::Windows(windows) => Windows::start(windows, workspace),
        Stage::Densify(densify) => Densify::start(densify),
        // Only a view's stages can come before a source.
        Stage::Source(_) | Stage::External(_) => {
            mapping(|_| fail!(40602, "this stage must be the first, also of a view"))
        }
    }
}

pub struct Chain {
    input: VecDeque<Bytes>,
    input_bytes: usize,
    has_ended: bool,
    operators: Vec<Box<dyn Operator>>,
    /// The operator to ask next. All later ones are hungry.
    level: usize,
    /// The operators before this one are done.
    first: usize,
    moved: usize,
    /// The inputs since the last output.
    fruitless: u64,
}

impl Chain {
    pub fn new(stages: &Stages, workspace: &Arc<dyn Workspace>) -> Self {
        let operators: Vec<_> = stages.0.iter().map(|stage| start(stage.clone(), workspace)).collect();
        let level = operators.len() - 1;
        Self {
            input: VecDeque::new(),
            input_bytes: 0,
            has_ended: false,
            operators,
            level,
            first: 0,
            moved: 0,
            fruitless: 0,
        }
    }

    pub fn push(&mut self, document: Bytes) {
        self.input_bytes += document.len();
        self.input.push_back(document);
    }

    pub fn end(&mut self) {
        self.has_ended = true;
    }

    pub fn pull(&mut self) -> Result<Next> {
        while self.first < self.operators.len() {
            self.moved += MOVE_BYTES;
            if self.moved > BUSY_BYTES {
                self.moved = 0;
                return Ok(Next::Busy);
            }
            let ended = self.level == self.first && (self.first > 0 || (self.has_ended && self.input.is_empty()));
            match self.operators[self.level].pull(ended)? {
                Next::Document(document) => {
                    self.moved += document.len();
                    let Some(next) = self.operators.get_mut(self.level + 1) else {
                        self.fruitless = 0;
                        return Ok(Next::Document(document));
                    };
                    next.push(document)?;
                    self.level += 1;
                }
                Next::Busy => {}
                Next::Hungry if self.level > self.first => self.level -= 1,
                Next::Hungry if !ended => {
                    let Some(document) = self.input.pop_front() else { return Ok(Next::Hungry) };
                    self.input_bytes -= document.len();
                    self.fruitless += 1;
                    self.operators[0].push(document)?;
                }
                Next::Hungry | Next::Done => {
                    self.level += 1;
                    self.first = self.level;
                }
            }
        }
        Ok(Next::Done)
    }

    /// How many inputs are worth fetching for this many outputs. It doubles while a filter lets nothing through.
    pub fn demand(&self, wanted: u64) -> u64 {
        self.operators.iter().rev().fold(wanted, |wanted, operator| operator.demand(wanted)).max(self.fruitless)
    }

    /// About the memory that it holds, besides what its stages have claimed.
    pub fn weight(&self) -> usize {
        self.input_bytes + self.operators.iter().map(|operator| operator.weight()).sum::<usize>()
    }
}
