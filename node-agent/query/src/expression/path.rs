//! Field paths as expressions read them: an array on the way gives an array, and a number is only a name.

use std::iter::successors;

use bson::RawDocument;

use super::Evaluated;
use super::build::{ArrayBuilder, MAX_COMPUTED_DEPTH};
use super::node::Scope;
use crate::{Code, Error, Result, Value, fields, find};

#[derive(Clone, Debug)]
pub(super) struct Path {
    source: Source,
    dotted: Box<str>,
    names: Box<[Box<str>]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Root,
    /// The variable at `index` in the frame that lies `outward` steps from the innermost.
    Variable {
        outward: usize,
        index: usize,
    },
    /// A variable that has no value yet.
    Unknown,
}

impl Path {
    pub(super) fn new(source: Source, dotted: &str) -> Path {
        Path { source, dotted: dotted.into(), names: dotted.split_terminator('.').map(Box::from).collect() }
    }

    /// None if it starts at a variable, and empty for the whole document.
    pub(super) fn in_root(&self) -> Option<&str> {
        matches!(self.source, Source::Root).then_some(&self.dotted)
    }

    #[inline]
    pub(super) fn evaluate<'a>(&self, scope: Scope<'a>) -> Result<Evaluated<'a>> {
        self.follow(match self.source {
            Source::Root => Some(Value::Document(scope.root)),
            Source::Unknown => None,
            Source::Variable { outward, index } => {
                successors(scope.frame, |frame| frame.outer).nth(outward).and_then(|frame| frame.values[index].value())
            }
        })
    }

    #[inline]
    pub(super) fn follow<'a>(&self, start: Option<Value<'a>>) -> Result<Evaluated<'a>> {
        follow(start, &self.names)
    }
}

#[inline]
fn follow<'a>(mut value: Option<Value<'a>>, names: &[Box<str>]) -> Result<Evaluated<'a>> {
    for (index, name) in names.iter().enumerate() {
        value = match value {
            Some(Value::Document(document)) => find(document, name).map(|field| field.value()),
            Some(Value::Array(array)) => return follow_each(array, &names[index..]),
            _ => return Ok(Evaluated::Missing),
        };
    }
    Ok(value.into())
}

fn follow_each(array: &RawDocument, names: &[Box<str>]) -> Result<Evaluated<'static>> {
    let mut found = ArrayBuilder::default();
    for document in fields(array).filter_map(|element| element.document()) {
        if let Some(value) = follow(Some(Value::Document(document)), names)?.value() {
            found.push(value)?;
        }
    }
    Ok(found.finish())
}

/// Checks a dotted path as aggregation does.
pub fn check_field_path(dotted: &str) -> Result<()> {
    if dotted.is_empty() {
        Err(Error::new(Code(40352), "a field path cannot be empty"))
    } else if dotted.ends_with('.') {
        Err(Error::new(Code(40353), format!("the field path '{dotted}' ends with a dot")))
    } else if dotted.split('.').count() > MAX_COMPUTED_DEPTH {
        Err(Error::new(Code::OVERFLOW, format!("a field path may have at most {MAX_COMPUTED_DEPTH} parts")))
    } else {
        dotted.split('.').try_for_each(check_field_name)
    }
}

/// Checks one part of a path as aggregation does.
pub fn check_field_name(name: &str) -> Result<()> {
    let (code, problem) = match name {
        "" => (15998, "is empty"),
        "$id" | "$ref" | "$db" | "$recordId" | "$sortKey" => return Ok(()),
        _ if name.starts_with('$') => (16410, "starts with '$'; $getField and $setField can reach such fields"),
        _ if name.contains('\0') => (16411, "holds a null byte"),
        _ if name.contains('.') => (16412, "holds a dot; $getField and $setField can reach such fields"),
        _ => return Ok(()),
    };
    Err(Error::new(Code(code), format!("the field name '{name}' {problem}")))
}
