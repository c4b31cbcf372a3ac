//! Conditions on one element of an array: those of `$elemMatch`, `$pull` and `arrayFilters`.

use bson::RawDocument;

use super::operators::{is_field_operator, starts_with_operator};
use super::parse::{Parser, Place, TOP_LEVEL_OPERATORS};
use super::{Node, Test};
use crate::path::Allowance;
use crate::{Code, Error, Field, Result, Value, Variables, fields};

#[derive(Clone, Debug)]
pub struct ElementFilter {
    pub(super) node: Node,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// Tests the element itself, whatever its type.
    Value,
    /// Tests the fields of a document.
    Fields,
    /// Also takes an array, as a document whose names are the indexes.
    FieldsOrIndexes,
}

impl ElementFilter {
    /// The operand of `$elemMatch`.
    pub fn parse(condition: &RawDocument, variables: &Variables) -> Result<ElementFilter> {
        Parser::new(variables, Place::Query).element_filter(condition)
    }

    /// The operand of `$pull`.
    pub(crate) fn for_pull(condition: &Field<'_>, allowance: &mut Allowance) -> Result<ElementFilter> {
        let (node, form) = in_update(allowance, |parser| match condition.value() {
            Value::Document(document)
                if fields(document).next().is_some_and(|first| is_field_operator(first.name())) =>
            {
                Ok((parser.operators(Some(&[]), document)?, Form::Value))
            }
            Value::Document(document) => Ok((parser.filter(document)?, Form::Fields)),
            Value::Regex { .. } => Ok((parser.literal(Some(&[]), condition.value())?, Form::Value)),
            value => Ok((Node::Element(Test::OneOf([value].into_iter().collect(), [].into())), Form::Value)),
        })?;
        Ok(ElementFilter { node, form })
    }

    /// One of `arrayFilters`, with the identifier that all its paths start with.
    pub(crate) fn for_array_filter(filter: &RawDocument, allowance: &mut Allowance) -> Result<(String, ElementFilter)> {
        let mut node = in_update(allowance, |parser| parser.filter(filter))?;
        let mut identifier = None;
        node.take_first_part(&mut identifier)?;
        let identifier =
            identifier.ok_or_else(|| Error::new(Code::FAILED_TO_PARSE, "an array filter names no field"))?;
        if !identifier.starts_with(|first: char| first.is_ascii_lowercase())
            || !identifier.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            let message =
                format!("the array filter '{identifier}' must start in lower case, and have only letters and digits");
            return Err(Error::new(Code::BAD_VALUE, message));
        }
        Ok((identifier, ElementFilter { node, form: Form::Value }))
    }

    pub fn matches(&self, element: Value<'_>) -> Result<bool> {
        match (self.form, element) {
            (Form::Value, _) | (_, Value::Document(_)) => self.node.matches(element),
            (Form::FieldsOrIndexes, Value::Array(array)) => self.node.matches(Value::Document(array)),
            _ => Ok(false),
        }
    }

    /// The index of the first element that matches, if the value is an array.
    pub(super) fn first_match(&self, value: Value<'_>) -> Result<Option<usize>> {
        let Value::Array(array) = value else { return Ok(None) };
        for (position, element) in fields(array).enumerate() {
            if self.matches(element.value())? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    pub(super) fn tests_fields(&self) -> bool {
        self.form != Form::Value
    }
}

/// All the conditions of an update share its allowance.
fn in_update<T>(allowance: &mut Allowance, parse: impl FnOnce(&mut Parser<'_>) -> Result<T>) -> Result<T> {
    let variables = Variables::default();
    let mut parser = Parser::new(&variables, Place::Update);
    parser.allowance = std::mem::take(allowance);
    let parsed = parse(&mut parser);
    *allowance = parser.allowance;
    parsed
}

impl Parser<'_> {
    pub(super) fn element_filter(&mut self, condition: &RawDocument) -> Result<ElementFilter> {
        let is_top_level = fields(condition).next().is_some_and(|first| TOP_LEVEL_OPERATORS.contains(&first.name()));
        let is_reference = fields(condition).next().is_some_and(|first| crate::path::is_reference_field(first.name()));
        let was_nested = std::mem::replace(&mut self.is_nested, true);
        let filter = if starts_with_operator(condition) && !is_top_level && !is_reference {
            ElementFilter { node: self.operators(None, condition)?, form: Form::Value }
        } else {
            ElementFilter { node: self.filter(condition)?, form: Form::FieldsOrIndexes }
        };
        self.is_nested = was_nested;
        Ok(filter)
    }
}

impl Node {
    /// Removes the first part of each path. It must be the same in all.
    fn take_first_part(&mut self, common: &mut Option<String>) -> Result<()> {
        match self {
            Node::And(nodes) | Node::Or(nodes) => nodes.iter_mut().try_for_each(|node| node.take_first_part(common)),
            Node::Not(node) => node.take_first_part(common),
            Node::Field(path, _) | Node::Every(path, _) => {
                let first = path.remove(0);
                if let Some(other) = common.as_ref().filter(|other| **other != first) {
                    let message = format!("an array filter must have one identifier, but has '{other}' and '{first}'");
                    return Err(Error::new(Code::FAILED_TO_PARSE, message));
                }
                *common = Some(first);
                Ok(())
            }
            Node::Element(_) | Node::Expr(_) | Node::Schema(_) | Node::Sample(_) => Ok(()),
        }
    }
}
