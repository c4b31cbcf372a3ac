//! From a document of update operators to its changes.

use std::collections::BTreeMap;

use bson::RawDocument;

use super::action::{Action, Arithmetic, Bitwise};
use super::arrays::{ArrayAction, Push};
use super::change::{Change, Changes, Part};
use super::rename;
use crate::error::bad_value;
use crate::expression::type_name;
use crate::filter::ElementFilter;
use crate::number::Number;
use crate::path::{self, Allowance, Path};
use crate::{Code, Error, Field, Result, Value, Variables, fields};

#[derive(Default)]
pub(super) struct ArrayFilters {
    filters: Vec<ElementFilter>,
    /// The number of each identifier's filter, and whether a path has used it.
    identifiers: BTreeMap<String, (usize, bool)>,
    allowance: Allowance,
}

impl ArrayFilters {
    pub(super) fn is_empty(&self) -> bool {
        self.filters.is_empty()
    }

    fn path(&mut self, dotted: &str) -> Result<Vec<Part>> {
        let path = split(dotted)?;
        self.allowance.spend(&path)?;
        if is_dynamic(&path[0]) || path.iter().filter(|part| *part == "$").count() > 1 {
            return Err(bad_value(format!("the path '{dotted}' starts with a positional operator, or has two '$'")));
        }
        let parts = path.into_iter().map(|part| match identifier(&part) {
            None if part == "$" => Ok(Part::Position),
            None => Ok(Part::Name(part)),
            Some("") => Ok(Part::Elements(None)),
            Some(identifier) => {
                let unknown = || bad_value(format!("no array filter has the identifier '{identifier}' of '{dotted}'"));
                let (number, is_used) = self.identifiers.get_mut(identifier).ok_or_else(unknown)?;
                *is_used = true;
                Ok(Part::Elements(Some(*number)))
            }
        });
        parts.collect()
    }
}

pub(super) fn array_filters(list: Option<&RawDocument>) -> Result<ArrayFilters> {
    let mut parsed = ArrayFilters::default();
    for filter in list.into_iter().flat_map(fields) {
        let mistyped = || Error::new(Code::TYPE_MISMATCH, "each of arrayFilters must be a document");
        let (identifier, filter) =
            ElementFilter::for_array_filter(filter.document().ok_or_else(mistyped)?, &mut parsed.allowance)?;
        if parsed.identifiers.contains_key(&identifier) {
            return Err(malformed(format!("several array filters have the identifier '{identifier}'")));
        }
        parsed.identifiers.insert(identifier, (parsed.filters.len(), false));
        parsed.filters.push(filter);
    }
    Ok(parsed)
}

pub(super) fn operators(update: &RawDocument, mut filters: ArrayFilters, variables: &Variables) -> Result<Changes> {
    let mut list = Vec::new();
    if let Err(error) = collect(update, &mut filters, variables, &mut list) {
        // MongoDB reports whichever comes first, so a conflict before the error goes ahead of it.
        return Err(Changes::new(list, Vec::new()).err().unwrap_or(error));
    }
    let changes = Changes::new(list, filters.filters)?;
    match filters.identifiers.iter().find(|(_, (_, is_used))| !is_used) {
        Some((identifier, _)) => Err(malformed(format!("the update does not use the array filter '{identifier}'"))),
        None => Ok(changes),
    }
}

fn collect(
    update: &RawDocument,
    filters: &mut ArrayFilters,
    variables: &Variables,
    list: &mut Vec<Change>,
) -> Result<()> {
    for operator in fields(update) {
        let name = operator.name();
        let parse = action_parser(name).ok_or_else(|| malformed(format!("unknown update operator: {name}")))?;
        for field in fields(operator.document().ok_or_else(|| malformed(format!("{name} needs a document of fields")))?)
        {
            let path = if name == "$rename" {
                list.push(Change { path: filters.path(field.name())?, action: Action::Unset });
                filters.path(rename::target(&field)?)?
            } else {
                filters.path(field.name())?
            };
            list.push(Change { path, action: parse(&field, variables, &mut filters.allowance)? });
        }
    }
    Ok(())
}

type ActionParser = fn(&Field<'_>, &Variables, &mut Allowance) -> Result<Action>;

fn action_parser(operator: &str) -> Option<ActionParser> {
    Some(match operator {
        "$set" => |field, _, _| Ok(Action::Set(field.value().into())),
        "$setOnInsert" => |field, _, _| Ok(Action::SetOnInsert(field.value().into())),
        "$unset" => |_, _, _| Ok(Action::Unset),
        "$inc" => |field, _, _| arithmetic(Arithmetic::Add, field),
        "$mul" => |field, _, _| arithmetic(Arithmetic::Multiply, field),
        "$min" => |field, _, _| Ok(Action::Min(field.value().into())),
        "$max" => |field, _, _| Ok(Action::Max(field.value().into())),
        "$rename" => |field, _, _| split(field.name()).map(Action::Rename),
        "$currentDate" => |field, variables, _| current_date(field.value(), variables),
        "$bit" => |field, _, _| bitwise(field.value()),
        "$push" => {
            |field, _, allowance| Push::parse(field.value(), allowance).map(|push| ArrayAction::Push(push).into())
        }
        "$addToSet" => |field, _, _| ArrayAction::add_to_set(field.value()).map(Action::from),
        "$pop" => |field, _, _| match Number::of(field.value()).and_then(Number::to_i64) {
            Some(end @ (1 | -1)) => Ok(ArrayAction::Pop { first: end == -1 }.into()),
            _ => Err(malformed("$pop needs 1 or -1")),
        },
        "$pull" => |field, _, allowance| Ok(ArrayAction::Pull(ElementFilter::for_pull(field, allowance)?).into()),
        "$pullAll" => |field, _, _| {
            let values = fields(field.array().ok_or_else(|| bad_value("$pullAll needs an array"))?);
            Ok(ArrayAction::PullAll(values.map(|element| element.value()).collect()).into())
        },
        _ => return None,
    })
}

fn arithmetic(operation: Arithmetic, field: &Field<'_>) -> Result<Action> {
    let mistyped = || {
        let message = format!("{operation} needs a number for '{}', not {}", field.name(), type_name(field.kind()));
        Error::new(Code::TYPE_MISMATCH, message)
    };
    Ok(Action::Arithmetic(operation, Number::of(field.value()).ok_or_else(mistyped)?))
}

fn current_date(operand: Value<'_>, variables: &Variables) -> Result<Action> {
    let kind = match operand {
        Value::Boolean(_) => Some("date"),
        Value::Document(options) if fields(options).all(|option| option.name() == "$type") => {
            fields(options).last().and_then(|option| option.value().as_str())
        }
        _ => None,
    };
    match kind {
        Some("date") => Ok(Action::CurrentDate(variables.now)),
        Some("timestamp") => Ok(Action::CurrentTimestamp),
        _ => Err(bad_value("$currentDate needs true, {$type: 'date'} or {$type: 'timestamp'}")),
    }
}

fn bitwise(operand: Value<'_>) -> Result<Action> {
    let misshapen = || bad_value("$bit needs a document of 'and', 'or' and 'xor', each with an int32 or int64");
    let steps = fields(operand.as_document().filter(|steps| !steps.is_empty()).ok_or_else(misshapen)?).map(|step| {
        let operation = match step.name() {
            "and" => Bitwise::And,
            "or" => Bitwise::Or,
            "xor" => Bitwise::Xor,
            _ => return None,
        };
        Some((
            operation,
            Number::of(step.value()).filter(|number| matches!(number, Number::Int32(_) | Number::Int64(_)))?,
        ))
    });
    steps.collect::<Option<_>>().map(Action::Bit).ok_or_else(misshapen)
}

pub(super) fn split(dotted: &str) -> Result<Path> {
    let path = path::split(dotted)?;
    if path.iter().any(String::is_empty) {
        return Err(Error::new(Code::EMPTY_FIELD_NAME, format!("the update path '{dotted}' has an empty field name")));
    }
    Ok(path)
}

pub(super) fn is_dynamic(part: &str) -> bool {
    part == "$" || identifier(part).is_some()
}

fn identifier(part: &str) -> Option<&str> {
    part.strip_prefix("$[")?.strip_suffix(']')
}

fn malformed(message: impl Into<String>) -> Error {
    Error::new(Code::FAILED_TO_PARSE, message)
}
