//! Whether a document matches.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use ballast_control::key::{is_nan, rank};
use bson::RawDocument;

use super::{Comparison, Node, Test};
use crate::raw::{Field, fields, find};
use crate::{Value, compare, path};

impl Node {
    pub(super) fn matches(&self, document: &RawDocument) -> bool {
        match self {
            Node::And(nodes) => nodes.iter().all(|node| node.matches(document)),
            Node::Or(nodes) => nodes.iter().any(|node| node.matches(document)),
            Node::Not(node) => !node.matches(document),
            Node::Field(path, test) => Search { test, tried: BTreeSet::new() }.in_document(document, path),
        }
    }
}

impl Test {
    /// None is a missing value.
    fn passes(&self, found: Option<Value<'_>>) -> bool {
        let value = found.unwrap_or(Value::Null);
        match self {
            Test::OneOf(values) => values.binary_search_by(|other| compare(other.value(), value)).is_ok(),
            Test::Compare(comparison, operand) => comparison.holds(value, operand.value()),
            Test::Exists => found.is_some(),
        }
    }
}

impl Comparison {
    fn holds(self, value: Value<'_>, operand: Value<'_>) -> bool {
        let comparable = matches!(operand, Value::MinKey | Value::MaxKey)
            || (rank(value) == rank(operand) && is_nan(value) == is_nan(operand));
        comparable
            && match compare(value, operand) {
                Ordering::Less => !self.above,
                Ordering::Equal => self.inclusive,
                Ordering::Greater => self.above,
            }
    }
}

/// Looks along one path for a value that passes a test.
struct Search<'a> {
    test: &'a Test,
    /// The array elements entered by index, with the length of the path left. A numeric part is both an index and a
    /// name, so without this the routes to an element could double at each level.
    tried: BTreeSet<(*const u8, usize)>,
}

impl Search<'_> {
    fn in_document(&mut self, document: &RawDocument, path: &[String]) -> bool {
        let Some(field) = find(document, &path[0]) else { return self.test.passes(None) };
        let rest = &path[1..];
        if rest.is_empty() {
            let mut elements = field.array().into_iter().flat_map(fields);
            return elements.any(|element| self.test.passes(Some(element.value())))
                || self.test.passes(Some(field.value()));
        }
        match (field.document(), field.array()) {
            (Some(document), _) => self.in_document(document, rest),
            (_, Some(array)) => self.in_array(array, rest),
            _ => self.test.passes(None),
        }
    }

    /// Elements that are not documents count only when the path names them by index: they are not even missing.
    fn in_array(&mut self, array: &RawDocument, path: &[String]) -> bool {
        let index = path::index(&path[0]);
        fields(array).enumerate().any(|(position, element)| {
            element.document().is_some_and(|document| self.in_document(document, path))
                || (index == Some(position) && self.in_element(&element, &path[1..]))
        })
    }

    fn in_element(&mut self, element: &Field<'_>, path: &[String]) -> bool {
        if path.is_empty() {
            return self.test.passes(Some(element.value()));
        }
        self.tried.insert((element.bytes.as_ptr(), path.len()))
            && (element.document().is_some_and(|document| self.in_document(document, path))
                || element.array().is_some_and(|array| self.in_array(array, path)))
    }
}
