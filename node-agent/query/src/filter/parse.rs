//! From a filter document to its tree: the top level and the logical operators.

use bson::RawDocument;

use super::operators::starts_with_operator;
use super::{Node, Schema};
use crate::error::bad_value;
use crate::expression::Expression;
use crate::number::Number;
use crate::path::{self, Allowance};
use crate::{Code, Error, Field, Result, Value, Variables, fields};

/// MongoDB's limit for a filter's path.
const MAX_PARTS: usize = 199;

pub(super) const TOP_LEVEL_OPERATORS: &[&str] = &[
    "$alwaysFalse",
    "$alwaysTrue",
    "$and",
    "$comment",
    "$expr",
    "$jsonSchema",
    "$nor",
    "$or",
    "$sampleRate",
    "$text",
    "$where",
];

/// Where a filter stands, which decides what it may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Query,
    Validator,
    /// `$pull` or `arrayFilters`.
    Update,
}

pub(super) struct Parser<'a> {
    variables: &'a Variables,
    pub(super) place: Place,
    pub(super) allowance: Allowance,
    /// Inside an `$elemMatch`.
    pub(super) is_nested: bool,
}

impl<'a> Parser<'a> {
    pub(super) fn new(variables: &'a Variables, place: Place) -> Self {
        Self { variables, place, allowance: Allowance::default(), is_nested: false }
    }

    pub(super) fn filter(&mut self, filter: &RawDocument) -> Result<Node> {
        let mut conditions = Vec::new();
        for field in fields(filter) {
            conditions.push(match field.name() {
                "$comment" => continue,
                "$and" => Node::all(self.branches(&field)?),
                "$or" => Node::any(self.branches(&field)?),
                "$nor" => Node::any(self.branches(&field)?).negated(),
                name if name.starts_with('$') && !path::is_reference_field(name) => {
                    self.top_level(name, field.value())?
                }
                name => self.on_path(name, field.value())?,
            });
        }
        Ok(Node::all(conditions))
    }

    fn on_path(&mut self, dotted: &str, condition: Value<'_>) -> Result<Node> {
        if dotted.split('.').nth(MAX_PARTS).is_some() {
            return Err(Error::new(Code(5729100), format!("a filter's path has more than {MAX_PARTS} parts")));
        }
        let path = path::split(dotted)?;
        match condition {
            Value::Document(document) if starts_with_operator(document) => self.operators(Some(&path), document),
            value => self.literal(Some(&path), value),
        }
    }

    fn branches(&mut self, field: &Field<'_>) -> Result<Vec<Node>> {
        let misshapen = || bad_value(format!("{} needs a non-empty array of documents", field.name()));
        let mut branches = Vec::new();
        for branch in fields(field.array().filter(|array| !array.is_empty()).ok_or_else(misshapen)?) {
            self.allowance.spend(&[])?;
            branches.push(self.filter(branch.document().ok_or_else(misshapen)?)?);
        }
        Ok(branches)
    }

    fn top_level(&mut self, name: &str, operand: Value<'_>) -> Result<Node> {
        self.allowance.spend(&[])?;
        let number = Number::of(operand);
        match name {
            "$expr" | "$sampleRate" | "$text" | "$where" if self.is_nested => {
                Err(bad_value(format!("{name} applies only to a whole document")))
            }
            "$expr" | "$jsonSchema" if self.place == Place::Update => {
                Err(Error::new(Code::QUERY_FEATURE_NOT_ALLOWED, format!("{name} is not allowed here")))
            }
            "$text" | "$where" if self.place != Place::Query => Err(bad_value(format!("{name} is not allowed here"))),
            "$text" => Err(Error::unsupported("text search ($text)")),
            "$where" => Err(Error::unsupported("JavaScript ($where)")),
            "$expr" => Ok(Node::Expr(Box::new(Expression::parse(operand, self.variables)?))),
            "$jsonSchema" => Ok(Node::Schema(Box::new(Schema::parse(operand, &mut self.allowance)?))),
            "$sampleRate" => match number.map(Number::to_f64) {
                Some(rate @ 0.0..=1.0) => Ok(Node::Sample(rate)),
                _ => Err(bad_value("$sampleRate needs a number from 0 to 1")),
            },
            "$alwaysTrue" | "$alwaysFalse" if number.and_then(Number::to_i64) != Some(1) => {
                Err(Error::new(Code::FAILED_TO_PARSE, format!("{name} needs the number 1")))
            }
            "$alwaysTrue" => Ok(Node::And(Vec::new())),
            "$alwaysFalse" => Ok(Node::Or(Vec::new())),
            _ => Err(bad_value(format!("unknown top level operator: {name}"))),
        }
    }
}
