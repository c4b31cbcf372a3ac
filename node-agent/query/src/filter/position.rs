//! The array element that `$` stands for, in an update or a projection.

use bson::RawDocument;

use super::search::Search;
use super::test::Comparison;
use super::{Node, Test};
use crate::{Result, Value};

impl Node {
    /// Of several conditions that matched in arrays, MongoDB heeds the last by operator, and then by path. Those
    /// under a negation or an `$or` do not count.
    pub(super) fn position(&self, document: &RawDocument) -> Result<Option<usize>> {
        let mut last = None;
        for node in self.conditions() {
            let Node::Field(path, test) = node else { continue };
            let order = (test.precedence(), path);
            if last.is_none_or(|(other, _)| order >= other)
                && let Some(position) = test.position(document, path)?
            {
                last = Some((order, position));
            }
        }
        Ok(last.map(|(_, position)| position))
    }
}

impl Test {
    fn position(&self, document: &RawDocument, path: &[String]) -> Result<Option<usize>> {
        let mut element = None;
        let mut search = Search::new(self.takes_whole_arrays(), |found: Option<Value<'_>>| match (self, found) {
            (Test::ElemMatch(filter), Some(value)) => {
                element = filter.first_match(value)?;
                Ok(element.is_some())
            }
            _ => self.passes(found),
        });
        search.finds(Value::Document(document), path)?;
        Ok(search.position.or(element))
    }

    fn precedence(&self) -> u8 {
        match self {
            Test::ElemMatch(filter) => u8::from(!filter.tests_fields()),
            Test::Size(_) => 2,
            Test::OneOf(values, patterns) => match (values.len(), patterns.len()) {
                (1, 0) => 3,
                (0, 1) => 8,
                _ => 11,
            },
            Test::Compare(Comparison { above: false, inclusive }, _) => 5 - u8::from(*inclusive),
            Test::Compare(Comparison { above: true, inclusive }, _) => 6 + u8::from(*inclusive),
            Test::Mod { .. } => 9,
            Test::Exists => 10,
            Test::Bits(bits) => 12 + 2 * u8::from(!bits.all) + u8::from(!bits.set),
            Test::Type(_) => 16,
        }
    }
}
