//! Operators that search strings with regular expressions.

use std::borrow::Cow;
use std::ops::Range;

use super::prelude::*;
use crate::regex::{Found, Regex};

const SYNTAX: Syntax = named(51103, 31024, &[("input", 31022), ("regex", 31023), ("options", OPTIONAL)]);

pub(super) static OPERATORS: &[Operator] = &[
    operator("$regexMatch", SYNTAX, is_match).prepared_by(prepare),
    operator("$regexFind", SYNTAX, find).prepared_by(prepare),
    operator("$regexFindAll", SYNTAX, find_all).prepared_by(prepare),
];

fn prepare(call: &mut Call) -> Result<()> {
    if call.operands[1..].iter().all(Node::is_fixed) {
        call.prepared = call.ahead(compile)?.map_or(Prepared::Nothing, Prepared::Regex);
    }
    Ok(())
}

/// None if the pattern is nullish.
fn compile(operands: &Operands<'_>) -> Result<Option<Regex>> {
    let (regex, options) = (operands.get(1)?, operands.get(2)?);
    let (pattern, own_options) = match regex.or_null() {
        Value::Regex { pattern, options } => (Some(pattern), options),
        _ if regex.is_nullish() => (None, ""),
        _ => (Some(operands.string(&regex, 51105)?), ""),
    };
    let options = match options.is_nullish() {
        true => own_options,
        false => Some(operands.string(&options, 51106)?)
            .filter(|_| own_options.is_empty())
            .ok_or_else(|| operands.error(51107, "got options both in 'regex' and in 'options'"))?,
    };
    for (text, code) in [(pattern.unwrap_or_default(), 51109), (options, 51110)] {
        if text.contains('\0') {
            return Err(operands.error(code, "cannot take a null byte in its pattern or options"));
        }
    }
    let regex = pattern.map(|pattern| Regex::new(pattern, options)).transpose();
    regex.map_err(
        |error| if error.code == Regex::INVALID_PATTERN { Error { code: Code(51111), ..error } } else { error },
    )
}

/// None if the input or the pattern is nullish.
fn search<T>(operands: &Operands<'_>, run: impl FnOnce(&Regex, &str) -> Result<T>) -> Result<Option<T>> {
    let input = operands.get(0)?;
    let text = (!input.is_nullish()).then(|| operands.string(&input, 51104)).transpose()?;
    let regex = match operands.prepared() {
        Prepared::Regex(regex) => Some(Cow::Borrowed(regex)),
        _ => compile(operands)?.map(Cow::Owned),
    };
    regex.zip(text).map(|(regex, text)| run(&regex, text)).transpose()
}

fn is_match<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    Ok(search(operands, Regex::is_match)?.unwrap_or(false).into())
}

fn find<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let found = search(operands, |regex, text| {
        let found = regex.find_at(text, 0)?;
        found.map(|found| describe(text, &found, code_points(text, 0..found.whole.start))).transpose()
    })?;
    Ok(found.flatten().unwrap_or(Evaluated::NULL))
}

fn find_all<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let mut matches = ArrayBuilder::default();
    search(operands, |regex, text| {
        let (mut start, mut counted, mut index) = (0, 0, 0);
        while let Some(found) = regex.find_at(text, start)? {
            index += code_points(text, counted..found.whole.start);
            matches.push(describe(text, &found, index)?.or_null())?;
            counted = found.whole.start;
            start = text.ceil_char_boundary(found.whole.end.max(counted + 1).max(start + 1));
            if start == text.len() {
                break;
            }
        }
        Ok(())
    })?;
    Ok(matches.finish())
}

fn code_points(text: &str, bytes: Range<usize>) -> usize {
    text.get(bytes).map_or(0, |part| part.chars().count())
}

fn describe(text: &str, found: &Found, index: usize) -> Outcome<'static> {
    // `\C` can match half a character, which no string can hold.
    let part = |bytes: Option<Range<usize>>| bytes.and_then(|bytes| text.get(bytes)).map_or(Value::Null, Value::String);
    let captures = build::array(found.groups.iter().cloned().map(part))?;
    let (whole, index) = (part(Some(found.whole.clone())), Value::Int32(index as i32));
    build::object([("match", whole), ("idx", index), ("captures", captures.or_null())])
}
