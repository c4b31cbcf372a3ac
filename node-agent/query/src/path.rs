//! Dotted field paths.

use crate::{Code, Error, Result};

/// MongoDB's limit. It also bounds every recursion along a path.
const MAX_PARTS: usize = 200;

pub(crate) type Path = Vec<String>;

pub(crate) fn split(dotted: &str) -> Result<Path> {
    let path: Path = dotted.split('.').take(MAX_PARTS + 1).map(String::from).collect();
    if path.len() > MAX_PARTS {
        return Err(Error::new(Code::OVERFLOW, format!("a field path has more than {MAX_PARTS} parts")));
    }
    Ok(path)
}

/// Splits a path of a sort or a projection, where no part may be empty or look like an operator.
pub(crate) fn split_strictly(dotted: &str) -> Result<Path> {
    let path = split(dotted)?;
    let is_operator = |part: &String| part.starts_with('$') && !is_reference_field(part);
    let (code, problem) = match () {
        () if dotted.is_empty() => (40352, "is empty"),
        () if dotted.ends_with('.') => (40353, "ends with a dot"),
        () if path.iter().any(String::is_empty) => (15998, "has an empty part"),
        () if path.iter().any(is_operator) => (16410, "has a part that starts with '$'"),
        () => return Ok(path),
    };
    Err(Error::new(Code(code), format!("the field path '{dotted}' {problem}")))
}

/// The fields of a DBRef start with `$`, but are data.
pub(crate) fn is_reference_field(name: &str) -> bool {
    matches!(name, "$ref" | "$id" | "$db")
}

/// The array index that a part names: digits, with no leading zero.
pub(crate) fn index(part: &str) -> Option<usize> {
    match part.as_bytes() {
        [b'0'] | [b'1'..=b'9', ..] => part.parse().ok(),
        _ => None,
    }
}
