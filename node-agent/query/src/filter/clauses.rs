//! Says which clauses of a validator a document fails.
//!
//! A report follows the validator as it was written, which the parsed tree no longer does. So each clause is parsed
//! again by itself, and valid documents pay nothing.

use std::collections::BTreeSet;

use bson::spec::ElementType;
use bson::{RawDocument, RawDocumentBuf};

use super::Node;
use super::operators::starts_with_operator;
use super::report::Report;
use super::search::visit_all;
use super::types::TypeSet;
use super::validator::parse;
use crate::expression::type_name;
use crate::{Field, Result, Value, Writer, fields, find, is_truthy, path};

pub(super) fn explain(validator: &RawDocument, document: &RawDocument, report: &mut Report) {
    Failure { document, is_negated: false }.explain(validator, report);
}

#[derive(Clone, Copy)]
struct Failure<'a> {
    document: &'a RawDocument,
    /// Whether the clauses at hand were meant not to match.
    is_negated: bool,
}

impl Failure<'_> {
    fn explain(self, filter: &RawDocument, report: &mut Report) {
        match &split(filter)[..] {
            [only] => fields(only).for_each(|clause| self.explain_clause(only, &clause, report)),
            clauses => {
                report.text("operatorName", "$and");
                self.list(clauses.iter().map(AsRef::as_ref), report);
            }
        }
    }

    fn list<'f>(self, filters: impl Iterator<Item = &'f RawDocument>, report: &mut Report) {
        let failed = (0..).zip(filters).filter(|(_, filter)| self.verdict(filter) != Ok(!self.is_negated));
        let name = if self.is_negated { "clausesSatisfied" } else { "clausesNotSatisfied" };
        report.list(name, failed, |report, (index, filter)| {
            report.value("index", Value::Int32(index));
            report.document("details", |report| self.explain(filter, report));
        });
    }

    /// `filter` has only this clause.
    fn explain_clause(self, filter: &RawDocument, clause: &Field<'_>, report: &mut Report) {
        let is_top_level = clause.name().starts_with('$') && !path::is_reference_field(clause.name());
        let (operator, operand) = if is_top_level { (clause.name(), clause.value()) } else { operator_of(clause) };
        report.text("operatorName", operator);
        match (operator, operand) {
            ("$and" | "$or" | "$nor", Value::Array(branches)) => {
                let inner = if operator == "$nor" { self.negated() } else { self };
                inner.list(fields(branches).filter_map(|branch| branch.document()), report);
            }
            ("$not", _) => {
                report.document("details", |report| self.negated().explain(&single(clause.name(), operand), report));
            }
            ("$jsonSchema", _) if self.is_negated => report.text("reason", "schema matched"),
            ("$jsonSchema", _) => {
                if let Ok(Node::Schema(schema)) = parse(filter) {
                    schema.explain("schemaRulesNotSatisfied", Value::Document(self.document), report);
                }
            }
            _ => {
                report.value("specifiedAs", Value::Document(filter));
                if is_top_level {
                    self.explain_expression(filter, report);
                } else {
                    self.explain_field(clause.name(), operator, operand, report);
                }
            }
        }
    }

    fn explain_expression(self, filter: &RawDocument, report: &mut Report) {
        match self.verdict(filter) {
            Ok(result) => {
                report.text("reason", if result { "expression did match" } else { "expression did not match" });
                report.value("expressionResult", Value::Boolean(result));
            }
            Err(error) => {
                report.text("reason", "failed to evaluate aggregation expression");
                report.document("details", |report| {
                    report.value("code", Value::Int32(error.code.0));
                    report.text("codeName", &error.code.name());
                    report.text("errmsg", &error.message);
                });
            }
        }
    }

    fn explain_field(self, dotted: &str, operator: &str, operand: Value<'_>, report: &mut Report) {
        let is_opposite = matches!(operator, "$ne" | "$nin") || (operator == "$exists" && !is_truthy(operand));
        let reason = reasons(operator)[usize::from(self.is_negated != is_opposite)];
        if operator == "$exists" {
            return report.text("reason", reason);
        }
        let Some(values) = self.considered(dotted, matches!(operator, "$all" | "$size" | "$elemMatch")) else {
            return report.text("reason", "field was missing");
        };
        let types = values.iter().fold(TypeSet::default(), |types, value| types.union(TypeSet::of(&[value.kind()])));
        match expected_types(operator).filter(|expected| !types.iter().any(|kind| expected.contains(kind))) {
            Some(expected) => {
                report.text("reason", "type did not match");
                list_types("consideredType", types, report);
                list_types("expectedType", expected, report);
            }
            None => report.text("reason", reason),
        }
        one_or_many("consideredValue", values, report);
        if operator == "$type" {
            list_types("consideredType", types, report);
        }
    }

    /// The values that an operator looked at. None if the first is missing.
    fn considered(&self, dotted: &str, whole_arrays: bool) -> Option<Vec<Value<'_>>> {
        let path = path::split(dotted).ok()?;
        let mut found = Vec::new();
        visit_all(Value::Document(self.document), &path, true, |value| found.push(value));
        found.first()?.as_ref()?;
        let mut values = Vec::new();
        for value in found.into_iter().flatten() {
            match value {
                Value::Array(array) if !whole_arrays => values.extend(fields(array).map(|element| element.value())),
                _ => values.push(value),
            }
        }
        Some(values)
    }

    fn verdict(self, filter: &RawDocument) -> Result<bool> {
        parse(filter)?.matches(Value::Document(self.document))
    }

    fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}

/// A filter for each operator. `$options` stays with its `$regex`.
fn split(filter: &RawDocument) -> Vec<RawDocumentBuf> {
    let mut clauses = Vec::new();
    for field in fields(filter).filter(|field| field.name() != "$comment") {
        let operators = field.document().filter(|inner| !field.name().starts_with('$') && starts_with_operator(inner));
        let Some(operators) = operators else {
            clauses.push(single(field.name(), field.value()));
            continue;
        };
        for operator in fields(operators).filter(|operator| operator.name() != "$options") {
            let mut out = Writer::with_capacity(64);
            out.copy(&operator);
            if let Some(options) = (operator.name() == "$regex").then(|| find(operators, "$options")).flatten() {
                out.copy(&options);
            }
            clauses.push(single(field.name(), Value::Document(&out.finish())));
        }
    }
    clauses
}

fn single(name: &str, value: Value<'_>) -> RawDocumentBuf {
    let mut out = Writer::with_capacity(64);
    out.value(name, value);
    out.finish()
}

fn operator_of<'a>(clause: &Field<'a>) -> (&'a str, Value<'a>) {
    match clause.document().filter(|inner| starts_with_operator(inner)).and_then(|inner| fields(inner).next()) {
        Some(operator) => (operator.name(), operator.value()),
        None if clause.kind() == ElementType::RegularExpression => ("$regex", clause.value()),
        None => ("$eq", clause.value()),
    }
}

/// What to say when an operator's test did not pass, and when it did.
fn reasons(operator: &str) -> [&'static str; 2] {
    match operator {
        "$exists" => ["path does not exist", "path does exist"],
        "$type" => ["type did not match", "type did match"],
        "$in" | "$nin" => ["no matching value found in array", "matching value found in array"],
        "$regex" => ["regular expression did not match", "regular expression did match"],
        "$mod" => ["$mod did not evaluate to expected remainder", "$mod did evaluate to expected remainder"],
        "$size" => ["array length was not equal to given size", "array length was equal to given size"],
        "$all" => ["array did not contain all specified values", "array did contain all specified values"],
        "$elemMatch" => ["array did not satisfy the child predicate", "array did satisfy the child predicate"],
        _ if operator.starts_with("$bits") => {
            ["bitwise operator failed to match", "bitwise operator matched successfully"]
        }
        _ => ["comparison failed", "comparison succeeded"],
    }
}

fn expected_types(operator: &str) -> Option<TypeSet> {
    Some(match operator {
        "$regex" => TypeSet::of(&[ElementType::String, ElementType::Symbol, ElementType::RegularExpression]),
        "$mod" => TypeSet::NUMBERS,
        "$size" | "$elemMatch" => TypeSet::of(&[ElementType::Array]),
        _ if operator.starts_with("$bits") => TypeSet::NUMBERS.union(TypeSet::of(&[ElementType::Binary])),
        _ => return None,
    })
}

fn list_types(name: &str, types: TypeSet, report: &mut Report) {
    let names: BTreeSet<_> = types.iter().map(type_name).collect();
    if !names.is_empty() {
        one_or_many(name, names.into_iter().map(Value::String).collect(), report);
    }
}

fn one_or_many(name: &str, values: Vec<Value<'_>>, report: &mut Report) {
    match values[..] {
        [only] => report.value(name, only),
        _ => report.values(&format!("{name}s"), values),
    }
}
