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
