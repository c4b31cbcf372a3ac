//! What update operators ask for, one path at a time.

use std::cmp::Ordering;

use bson::RawDocument;
use bson::spec::ElementType;

use super::arithmetic::Number;
use crate::path::{self, Allowance, Path};
use crate::raw::{Field, fields};
use crate::{Code, Error, Result, Value, compare};

const UNSUPPORTED: &[&str] =
    &["$addToSet", "$bit", "$currentDate", "$max", "$min", "$mul", "$pop", "$pull", "$pullAll", "$push", "$rename"];

#[derive(Clone, Debug)]
pub(super) struct Change {
    pub(super) path: Path,
    pub(super) action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Set(Encoded),
    SetOnInsert(Encoded),
    Increment(Number),
    Unset,
}

/// A value as the bytes that a document holds.
#[derive(Clone, Debug)]
pub(super) struct Encoded {
    pub(super) kind: ElementType,
    pub(super) bytes: Vec<u8>,
}

impl From<&Field<'_>> for Encoded {
    fn from(field: &Field<'_>) -> Encoded {
        Encoded { kind: field.kind(), bytes: field.value_bytes().to_vec() }
    }
}

impl From<Value<'_>> for Encoded {
    fn from(value: Value<'_>) -> Encoded {
        Encoded { kind: value.kind(), bytes: value.encoded() }
    }
}

pub(super) fn parse(update: &RawDocument) -> Result<Vec<Change>> {
    let (mut changes, mut allowance) = (Vec::new(), Allowance::default());
    for operator in fields(update) {
        let name = operator.name();
        let action: fn(&Field<'_>) -> Result<Action> = match name {
            "$set" => |field| Ok(Action::Set(field.into())),
            "$setOnInsert" => |field| Ok(Action::SetOnInsert(field.into())),
            "$inc" => |field| Number::of(field).map(Action::Increment),
            "$unset" => |_| Ok(Action::Unset),
            _ if UNSUPPORTED.contains(&name) => return Err(Error::unsupported(format_args!("the operator {name}"))),
            _ => return Err(Error::new(Code::FAILED_TO_PARSE, format!("unknown update operator: {name}"))),
        };
        let misshapen = || Error::new(Code::FAILED_TO_PARSE, format!("{name} needs a document of fields"));
        for field in fields(operator.document().ok_or_else(misshapen)?) {
            let path = parse_path(field.name())?;
            allowance.spend(&path)?;
            changes.push(Change { path, action: action(&field)? });
        }
    }
    changes.sort_by(|a, b| compare_paths(&a.path, &b.path));
    if let Some((outer, inner)) = first_conflict(&changes) {
        let message = format!("updating the path '{inner}' would create a conflict at '{outer}'");
        return Err(Error::new(Code::CONFLICTING_UPDATE_OPERATORS, message));
    }
    Ok(changes)
}

/// The changes that make an empty document satisfy a filter's equalities.
pub(super) fn from_equalities(mut equalities: Vec<(&Path, Value<'_>)>) -> Result<Vec<Change>> {
    equalities.sort_by(|a, b| compare_paths(a.0, b.0));
    equalities.dedup_by(|a, b| a.0 == b.0 && compare(a.1, b.1).is_eq());
    let set = |(path, value): (&Path, Value<'_>)| Change { path: path.clone(), action: Action::Set(value.into()) };
    let changes: Vec<_> = equalities.into_iter().map(set).collect();
    if let Some((outer, inner)) = first_conflict(&changes) {
        let message = format!("cannot infer the fields to insert: the filter matches both '{outer}' and '{inner}'");
        return Err(Error::new(Code::NOT_SINGLE_VALUE_FIELD, message));
    }
    Ok(changes)
}

fn parse_path(dotted: &str) -> Result<Path> {
    let path = path::split(dotted)?;
    if path.iter().any(String::is_empty) {
        return Err(Error::new(Code::EMPTY_FIELD_NAME, format!("the update path '{dotted}' has an empty field name")));
    }
    if let Some(part) = path.iter().find(|part| *part == "$" || (part.starts_with("$[") && part.ends_with(']'))) {
        return Err(Error::unsupported(format_args!("the positional operator {part}")));
    }
    Ok(path)
}

/// In sorted order, a path comes right before those inside it.
fn first_conflict(sorted: &[Change]) -> Option<(String, String)> {
    let pair = sorted.windows(2).find(|pair| pair[1].path.starts_with(&pair[0].path))?;
    Some((pair[0].path.join("."), pair[1].path.join(".")))
}

fn compare_paths(a: &Path, b: &Path) -> Ordering {
    a.iter().map(|part| name_order(part)).cmp(b.iter().map(|part| name_order(part)))
}

/// New fields are added in the order of their names, except that numbers go by value.
pub(super) fn name_order(name: &str) -> (&str, usize) {
    path::index(name).map_or((name, 0), |index| ("0", index))
}
