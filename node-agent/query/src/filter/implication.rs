//! Whether an index that leaves documents out, a partial or a sparse one, still has every match.

use super::test::are_comparable;
use super::{Node, Test};
use crate::{Code, Error, Result, compare, path};

/// MongoDB's limit on the nesting of a partial index's filter.
const MAX_PARTIAL_DEPTH: usize = 4;

impl Node {
    pub(super) fn implies(&self, other: &Node) -> bool {
        match (self, other) {
            (_, Node::And(wanted)) => wanted.iter().all(|node| self.implies(node)),
            (Node::Or(branches), _) => branches.iter().all(|node| node.implies(other)),
            (_, Node::Or(choices)) if choices.iter().any(|node| self.implies(node)) => true,
            (Node::And(known), _) => known.iter().any(|node| node.implies(other)),
            (Node::Field(path, test), Node::Field(other_path, other_test)) if path == other_path => {
                test.implies(other_test)
            }
            (_, Node::Field(path, Test::Exists)) => self.requires(&path.iter().map(String::as_str).collect::<Vec<_>>()),
            _ => false,
        }
    }

    /// True only if every match has a value at the path.
    pub(super) fn requires(&self, wanted: &[&str]) -> bool {
        if wanted.iter().skip(1).any(|part| path::index(part).is_some()) {
            return false;
        }
        let common = |path: &[String]| path.iter().zip(wanted).take_while(|(a, b)| a == *b).count();
        match self {
            Node::And(nodes) => nodes.iter().any(|node| node.requires(wanted)),
            Node::Or(nodes) => nodes.iter().all(|node| node.requires(wanted)),
            Node::Field(path, test) if common(path) == wanted.len() => !test.passes_missing(),
            Node::Field(path, Test::ElemMatch(filter)) if common(path) == path.len() => {
                filter.node.requires(&wanted[path.len()..])
            }
            // On a longer path, `$ne: null` also holds where an array has no documents to look into.
            Node::Not(node) if wanted.len() == 1 => {
                matches!(&**node, Node::Field(path, test) if common(path) == 1 && test.passes_missing())
            }
            _ => false,
        }
    }

    pub(super) fn check_partial(&self, depth: usize) -> Result<()> {
        let refuse = |code, what| Err(Error::new(code, format!("the filter of a partial index cannot have {what}")));
        if depth == 0 && self.leaves().any(|node| matches!(node, Node::Expr(_) | Node::Schema(_))) {
            return refuse(Code::QUERY_FEATURE_NOT_ALLOWED, "$expr or $jsonSchema");
        }
        match self {
            _ if depth == MAX_PARTIAL_DEPTH => refuse(Code::CANNOT_CREATE_INDEX, "more than 4 levels"),
            Node::And(nodes) => nodes.iter().try_for_each(|node| node.check_partial(depth + 1)),
            Node::Or(nodes) if !nodes.is_empty() => nodes.iter().try_for_each(|node| node.check_partial(depth + 1)),
            Node::Field(_, Test::OneOf(values, patterns)) if (values.len(), patterns.len()) != (0, 1) => Ok(()),
            Node::Field(_, Test::Compare(..) | Test::Exists | Test::Type(_)) | Node::Every(..) => Ok(()),
            _ => refuse(
                Code::CANNOT_CREATE_INDEX,
                "operators other than $eq, $gt, $gte, $lt, $lte, $in, $type, $exists: true, $and and $or",
            ),
        }
    }
}

impl Test {
    /// True only if each value that passes this test passes the other.
    fn implies(&self, other: &Test) -> bool {
        match (self, other) {
            (_, Test::Exists) => !self.passes_missing(),
            (Test::Type(types), Test::Type(other)) => other.includes(*types),
            // Equal values can differ in type, so they say nothing of `$type`.
            (Test::OneOf(values, patterns), Test::OneOf(..) | Test::Compare(..)) => {
                patterns.is_empty() && values.iter().all(|value| other.passes(Some(value)) == Ok(true))
            }
            (Test::Compare(range, edge), Test::Compare(wider, other_edge)) => {
                let (edge, other_edge) = (edge.value(), other_edge.value());
                range.above == wider.above
                    && are_comparable(edge, other_edge)
                    && (wider.holds(edge, other_edge) || (!range.inclusive && compare(edge, other_edge).is_eq()))
            }
            _ => false,
        }
    }
}
