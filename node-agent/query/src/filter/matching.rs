//! Whether a document matches.

use super::search::{Search, visit_all};
use super::{Node, ValueSet};
use crate::{Result, Value};

impl Node {
    /// `subject` is a document, or the array element that an `ElementFilter` looks at.
    pub(super) fn matches(&self, subject: Value<'_>) -> Result<bool> {
        match self {
            Node::Field(path, test) => Search::new(test.takes_whole_arrays(), test).finds(subject, path),
            Node::And(nodes) => try_all(nodes, |node| node.matches(subject)),
            Node::Or(nodes) => try_any(nodes, |node| node.matches(subject)),
            Node::Not(node) => Ok(!node.matches(subject)?),
            Node::Element(test) => test.passes(Some(subject)),
            Node::Every(path, values) => Ok(has_every(subject, path, values)),
            Node::Expr(expression) => subject.as_document().map_or(Ok(false), |root| expression.is_true(root)),
            Node::Schema(schema) => schema.accepts(subject),
            Node::Sample(rate) => Ok(fastrand::f64() < *rate),
        }
    }
}

fn has_every(subject: Value<'_>, path: &[String], values: &ValueSet) -> bool {
    let mut present = Vec::new();
    visit_all(subject, path, false, |found| present.extend(values.position(found.unwrap_or(Value::Null))));
    present.sort_unstable();
    present.dedup();
    present.len() == values.len()
}

#[inline]
pub(super) fn try_any<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}

#[inline]
pub(super) fn try_all<T>(items: impl IntoIterator<Item = T>, mut test: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    Ok(!try_any(items, |item| Ok(!test(item)?))?)
}
