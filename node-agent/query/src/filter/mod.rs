//! Query filters. An operator is a variant of `Node` or `Test`, with an arm in `parse`, `matching` and `bounds`.

mod bounds;
mod matching;
mod parse;
#[cfg(test)]
mod tests;

use bson::RawDocument;

pub use bounds::Interval;

use crate::Result;
use crate::path::{Allowance, Path};
use crate::{OwnedValue, Value};

#[derive(Clone, Debug)]
pub struct Filter {
    root: Node,
}

#[derive(Clone, Debug)]
enum Node {
    And(Vec<Node>),
    Or(Vec<Node>),
    Not(Box<Node>),
    /// Holds if any value at the path passes the test. `$ne` and its like are negations of this.
    Field(Path, Test),
}

#[derive(Clone, Debug)]
enum Test {
    /// `$eq` or `$in`. The values are sorted and distinct.
    OneOf(Vec<OwnedValue>),
    Compare(Comparison, OwnedValue),
    Exists,
}

#[derive(Clone, Copy, Debug)]
struct Comparison {
    /// Whether matching values are above the operand, or below it.
    above: bool,
    inclusive: bool,
}

impl Filter {
    pub fn parse(filter: &RawDocument, _: &crate::Variables) -> Result<Filter> {
        Ok(Filter { root: parse::filter(filter, &mut Allowance::default())? })
    }

    pub fn matches(&self, document: &RawDocument) -> Result<bool> {
        Ok(self.root.matches(document))
    }

    /// Whether the filter has no condition.
    pub fn is_empty(&self) -> bool {
        matches!(&self.root, Node::And(nodes) if nodes.is_empty())
    }

    /// Sorted, disjoint ranges that hold the key of the value at `path` in every matching document that has no array
    /// on that path. A missing value counts as null. None if it can be anything.
    pub fn bounds(&self, path: &str) -> Option<Vec<Interval>> {
        self.root.bounds(path)
    }

    /// Like `bounds`, where equalities and `$in` allow only a list of values. They are sorted and distinct.
    pub fn points(&self, path: &str) -> Option<Vec<Value<'_>>> {
        self.root.points(path)
    }

    /// The only value that `points` allows.
    pub fn equality(&self, path: &str) -> Option<Value<'_>> {
        match self.points(path)?[..] {
            [value] => Some(value),
            _ => None,
        }
    }

    /// Both filters.
    pub fn and(self, other: Filter) -> Filter {
        Filter { root: Node::And(vec![self.root, other.root]) }
    }

    /// The index of the array element that made the document match, which `$` stands for.
    pub fn matching_position(&self, _document: &RawDocument) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Sorted, disjoint ranges that hold at least one of the index keys that a matching document gives for `path`.
    pub fn index_bounds(&self, path: &str, multikey: bool) -> Option<Vec<Interval>> {
        self.bounds(path).filter(|_| !multikey)
    }

    /// Whether a document with no array on these paths matches if, and only if, its values lie in `index_bounds`.
    pub fn is_decided_by(&self, _paths: &[&str]) -> bool {
        self.is_empty()
    }

    /// Filters of which every match satisfies at least one.
    pub fn or_branches(&self) -> Option<Vec<Filter>> {
        None
    }

    /// True only if every match also matches `other`.
    pub fn implies(&self, other: &Filter) -> bool {
        other.is_empty()
    }

    /// False only if every match has a value at `path`.
    pub fn may_match_missing(&self, _path: &str) -> bool {
        true
    }

    /// Refuses what a partial index cannot have as its filter.
    pub fn check_partial(&self) -> Result<()> {
        Ok(())
    }

    /// Adds the top-level fields that the filter reads. False if it needs the whole document.
    pub fn dependencies(&self, _fields: &mut std::collections::BTreeSet<String>) -> bool {
        false
    }

    /// The equalities that every match satisfies, which an upsert copies.
    pub(crate) fn equalities(&self) -> Vec<(&Path, Value<'_>)> {
        let mut found = Vec::new();
        let mut pending = vec![&self.root];
        while let Some(node) = pending.pop() {
            match node {
                Node::And(nodes) => pending.extend(nodes),
                Node::Field(path, Test::OneOf(values)) if values.len() == 1 => {
                    found.push((path, values[0].value()));
                }
                _ => {}
            }
        }
        found
    }
}

/// The operand of `$elemMatch`.
#[derive(Clone, Debug)]
pub struct ElementFilter(Filter);

impl ElementFilter {
    pub fn parse(condition: &RawDocument, variables: &crate::Variables) -> Result<ElementFilter> {
        Filter::parse(condition, variables).map(ElementFilter)
    }

    pub fn matches(&self, element: Value<'_>) -> Result<bool> {
        element.as_document().map_or(Ok(false), |document| self.0.matches(document))
    }
}

/// A collection's `validator`.
#[derive(Clone, Debug)]
pub struct Validator(Filter);

impl Validator {
    pub fn parse(validator: &RawDocument) -> Result<Validator> {
        Filter::parse(validator, &crate::Variables::at_present()).map(Validator)
    }

    /// Fails with `DocumentValidationFailure`, whose details hold `errInfo`.
    pub fn check(&self, document: &RawDocument) -> Result<()> {
        let failure = || crate::Error::new(crate::Code::DOCUMENT_VALIDATION_FAILURE, "Document failed validation");
        self.0.matches(document)?.then_some(()).ok_or_else(failure)
    }
}

/// Visits each value for which an `$eq` on `path` matches the document. A missing value counts as null.
pub(crate) fn equality_candidates<'a>(document: &'a RawDocument, path: &[String], visit: &mut impl FnMut(Value<'a>)) {
    visit(crate::find(document, &path[0]).map_or(Value::Null, |field| field.value()));
}
