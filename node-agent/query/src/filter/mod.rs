//! Query filters. An operator is a variant of `Node` or `Test`, with an arm in `parse`, `matching` and `bounds`.

mod bounds;
mod clauses;
mod element;
mod implication;
mod interval;
mod matching;
mod operators;
mod parse;
mod position;
mod report;
mod scalar;
mod schema;
mod search;
mod sequence;
mod test;
#[cfg(test)]
mod tests;
mod types;
mod validator;
mod value_set;

use std::collections::BTreeSet;

use bson::RawDocument;

pub use element::ElementFilter;
pub use interval::Interval;
pub(crate) use search::equality_candidates;
pub use validator::Validator;
pub(crate) use value_set::ValueSet;

use crate::expression::Expression;
use crate::path::Path;
use crate::{Code, Error, Result, Value, Variables};
use bounds::Target;
use parse::{Parser, Place};
use schema::Schema;
use sequence::Sequence;
use test::Test;

/// `or_branches` copies the conditions beside an `$or` into each branch, up to about this many in all.
const MAX_COPIED_CONDITIONS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Filter {
    root: Node,
    sequence: Sequence,
}

#[derive(Clone, Debug)]
enum Node {
    /// No child is another `And`. With no children, it always holds.
    And(Vec<Node>),
    /// With no children, it never holds.
    Or(Vec<Node>),
    Not(Box<Node>),
    /// Holds if any value at the path passes the test. `$ne` and its like are negations of this.
    Field(Path, Test),
    /// Tests the element that an `$elemMatch` has reached, without looking into it if it is an array.
    Element(Test),
    /// A long `$all`: each of the values is at the path.
    Every(Path, ValueSet),
    Expr(Box<Expression>),
    Schema(Box<Schema>),
    /// Holds with this probability.
    Sample(f64),
}

impl Filter {
    fn new(root: Node) -> Filter {
        Filter { sequence: Sequence::of(root.conditions()), root }
    }

    pub fn parse(filter: &RawDocument, variables: &Variables) -> Result<Filter> {
        Parser::new(variables, Place::Query).filter(filter).map(Filter::new)
    }

    /// Both filters.
    pub fn and(self, other: Filter) -> Filter {
        Filter::new(Node::all(vec![self.root, other.root]))
    }

    pub fn matches(&self, document: &RawDocument) -> Result<bool> {
        self.sequence.matches(self.root.conditions(), document)
    }

    /// The index of the array element that made a matching document match, which `$` stands for.
    pub fn matching_position(&self, document: &RawDocument) -> Result<Option<usize>> {
        self.root.position(document)
    }

    /// Whether the filter has no condition.
    pub fn is_empty(&self) -> bool {
        self.root.conditions().is_empty()
    }

    /// Sorted, disjoint ranges that hold the key of the value at `path` in every matching document that has no array
    /// on that path. A missing value counts as null. None if it can be anything.
    pub fn bounds(&self, path: &str) -> Option<Vec<Interval>> {
        self.index_bounds(path, false)
    }

    /// Like `bounds`. If `multikey`, documents may have arrays on the path, and the ranges hold at least one of the
    /// keys that a match gives: an element, undefined for an empty array, or null where the path finds nothing.
    pub fn index_bounds(&self, path: &str, multikey: bool) -> Option<Vec<Interval>> {
        self.root.bounds(Target::new(path, multikey)?)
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

    /// Whether a document with no array on these paths matches if, and only if, its values lie in their `bounds`.
    pub fn is_decided_by(&self, paths: &[&str]) -> bool {
        self.root.conditions().iter().all(|node| paths.iter().any(|path| node.has_exact_bounds(path)))
    }

    /// Filters of which every match satisfies at least one: the branches of the first `$or`. Each keeps the tests of
    /// fields beside the `$or`, unless they are very many.
    pub fn or_branches(&self) -> Option<Vec<Filter>> {
        let conditions = self.root.conditions();
        let branches =
            conditions.iter().find_map(|node| if let Node::Or(nodes) = node { Some(nodes) } else { None })?;
        let is_plain = |node: &&Node| matches!(node, Node::Field(path, test) if !matches!(test, Test::ElemMatch(_)) && path.concat().len() < 256);
        let beside = conditions.iter().filter(is_plain).take(MAX_COPIED_CONDITIONS / branches.len().max(1));
        let beside: Vec<_> = beside.collect();
        let join = |branch| Filter::new(Node::all(beside.iter().copied().chain([branch]).cloned().collect()));
        Some(branches.iter().map(join).collect())
    }

    /// True only if every match also matches `other`, which has passed `check_partial`.
    pub fn implies(&self, other: &Filter) -> bool {
        self.root.implies(&other.root)
    }

    /// False only if every match has a value at `path`.
    pub fn may_match_missing(&self, path: &str) -> bool {
        !self.root.requires(&path.split('.').collect::<Vec<_>>())
    }

    /// Refuses what a partial index cannot have as its filter.
    pub fn check_partial(&self) -> Result<()> {
        self.root.check_partial(0)
    }

    /// Refuses what an upsert cannot have as its filter, whether or not a document matches.
    pub fn check_upsert(&self) -> Result<()> {
        if self.root.leaves().any(|node| matches!(node, Node::Expr(_))) {
            return Err(Error::new(Code::QUERY_FEATURE_NOT_ALLOWED, "the filter of an upsert cannot have $expr"));
        }
        Ok(())
    }

    /// Adds the top-level fields that the filter reads. False if it needs the whole document.
    pub fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.root.leaves().all(|node| match node {
            Node::Field(path, _) | Node::Every(path, _) => {
                names.insert(path[0].clone());
                true
            }
            Node::Expr(expression) => expression.dependencies(names),
            _ => matches!(node, Node::Sample(_)),
        })
    }

    /// The equalities that every match satisfies, which an upsert copies.
    pub(crate) fn equalities(&self) -> Vec<(&Path, Value<'_>)> {
        if self.root.never_holds() {
            return Vec::new();
        }
        let conditions = self.root.conditions().iter();
        conditions
            .filter_map(|node| match node {
                Node::Field(path, Test::OneOf(values, patterns)) if patterns.is_empty() => Some((path, values.only()?)),
                _ => None,
            })
            .collect()
    }
}

impl Node {
    /// The nodes that must all hold.
    fn conditions(&self) -> &[Node] {
        match self {
            Node::And(nodes) => nodes,
            _ => std::slice::from_ref(self),
        }
    }

    /// All that the logical operators join.
    fn leaves(&self) -> impl Iterator<Item = &Node> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            loop {
                match pending.pop()? {
                    Node::And(nodes) | Node::Or(nodes) => pending.extend(nodes),
                    Node::Not(node) => pending.push(node),
                    leaf => return Some(leaf),
                }
            }
        })
    }

    fn never_holds(&self) -> bool {
        self.conditions().iter().any(|node| match node {
            Node::Or(nodes) => nodes.is_empty(),
            Node::Field(_, Test::OneOf(values, patterns)) => values.is_empty() && patterns.is_empty(),
            Node::Field(_, Test::ElemMatch(filter)) => filter.node.never_holds(),
            _ => false,
        })
    }

    fn all(nodes: Vec<Node>) -> Node {
        let mut flat = Vec::with_capacity(nodes.len());
        for node in nodes {
            match node {
                Node::And(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        // An expression costs most, and may fail on the documents that the other conditions rule out.
        flat.sort_by_key(|node| matches!(node, Node::Expr(_)));
        <[Node; 1]>::try_from(flat).map_or_else(Node::And, |[only]| only)
    }

    fn any(nodes: Vec<Node>) -> Node {
        let mut flat = Vec::with_capacity(nodes.len());
        for node in nodes {
            match node {
                Node::Or(inner) => flat.extend(inner),
                other => flat.push(other),
            }
        }
        <[Node; 1]>::try_from(flat).map_or_else(|flat| Node::as_list(&flat).unwrap_or(Node::Or(flat)), |[only]| only)
    }

    /// The `$in` that says the same as an `$or` of equalities on one path.
    fn as_list(branches: &[Node]) -> Option<Node> {
        let Node::Field(first, _) = branches.first()? else { return None };
        let lists = branches.iter().map(|branch| match branch {
            Node::Field(path, Test::OneOf(values, patterns)) if path == first => Some((values, patterns)),
            _ => None,
        });
        let lists: Vec<_> = lists.collect::<Option<_>>()?;
        let values = lists.iter().flat_map(|(values, _)| values.iter()).collect();
        let patterns = lists.iter().flat_map(|(_, patterns)| patterns.iter().cloned()).collect();
        Some(Node::Field(first.clone(), Test::OneOf(values, patterns)))
    }

    fn negated(self) -> Node {
        Node::Not(Box::new(self))
    }
}
