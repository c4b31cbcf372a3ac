//! Operators on strings, by bytes and by code points.

use std::iter::once;

use rustc_hash::FxHashSet;

use super::arrays::search_range;
use super::prelude::*;
use crate::expression::text::coerce;

const TRIM: Syntax = named(50696, 50694, &[("input", 50695), ("chars", OPTIONAL)]);
const REPLACE: Syntax = named(51751, 51750, &[("input", 51749), ("find", 51748), ("replacement", 51747)]);

pub(super) static OPERATORS: &[Operator] = &[
    operator("$concat", ANY_NUMBER, concat),
    operator("$toLower", exactly(1), |operands| Ok(coerce(operands.get(0)?.or_null())?.to_ascii_lowercase().into())),
    operator("$toUpper", exactly(1), |operands| Ok(coerce(operands.get(0)?.or_null())?.to_ascii_uppercase().into())),
    operator("$strcasecmp", exactly(2), compare_without_case),
    operator("$strLenBytes", exactly(1), |operands| Ok(operands.string(&operands.get(0)?, 34473)?.len().into())),
    operator("$strLenCP", exactly(1), |operands| Ok(operands.string(&operands.get(0)?, 34471)?.chars().count().into())),
    operator("$substr", exactly(3), substring_by_bytes),
    operator("$substrBytes", exactly(3), substring_by_bytes),
    operator("$substrCP", exactly(3), substring_by_code_points),
    operator("$indexOfBytes", between(2, 4), index_of_bytes),
    operator("$indexOfCP", between(2, 4), index_of_code_points),
    operator("$split", exactly(2), split),
    operator("$trim", TRIM, |operands| trim(operands, |text, unwanted| text.trim_matches(unwanted))),
    operator("$ltrim", TRIM, |operands| trim(operands, |text, unwanted| text.trim_start_matches(unwanted))),
    operator("$rtrim", TRIM, |operands| trim(operands, |text, unwanted| text.trim_end_matches(unwanted))),
    operator("$replaceOne", REPLACE, |operands| replace(operands, 1)),
    operator("$replaceAll", REPLACE, |operands| replace(operands, usize::MAX)),
];

fn concat<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let Some(parts) = operands.all_present(|part| operands.string(part, 16702).map(drop))? else {
        return Ok(Evaluated::NULL);
    };
    let parts = parts.iter().filter_map(|part| part.or_null().as_str());
    let length = parts.clone().map(str::len).sum();
    check_size(length)?;
    let mut joined = String::with_capacity(length);
    joined.extend(parts);
    Ok(joined.into())
}

fn compare_without_case<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (left, right) = (operands.get(0)?, operands.get(1)?);
    let (left, right) = (coerce(left.or_null())?, coerce(right.or_null())?);
    let [left, right] = [&left, &right].map(|text| text.bytes().map(|byte| byte.to_ascii_uppercase()));
    Ok(Value::Int32(left.cmp(right) as i32).into())
}

fn substring_by_bytes<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (input, start, length) = (operands.get(0)?, operands.get(1)?, operands.get(2)?);
    let text = coerce(input.or_null())?;
    operands.number(&start, 16034)?;
    operands.number(&length, 16035)?;
    let start = usize::try_from(operands.coerced(&start, 16034)?);
    let start = start.map_err(|_| operands.error(50752, "cannot start before the string"))?;
    let end =
        usize::try_from(operands.coerced(&length, 16035)?).map_or(usize::MAX, |length| start.saturating_add(length));
    match (start.min(text.len()), end.min(text.len())) {
        (start, _) if !text.is_char_boundary(start) => Err(operands.error(28656, "cannot start within a character")),
        (_, end) if !text.is_char_boundary(end) => Err(operands.error(28657, "cannot end within a character")),
        (start, end) => Ok(text[start..end].to_owned().into()),
    }
}

/// The byte at which a code point starts. The end of the text counts as one.
fn byte_of(text: &str, code_point: usize) -> Option<usize> {
    text.char_indices().map(|(byte, _)| byte).chain(once(text.len())).nth(code_point)
}

fn substring_by_code_points<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (input, start, length) = (operands.get(0)?, operands.get(1)?, operands.get(2)?);
    let text = coerce(input.or_null())?;
    operands.number(&start, 34450)?;
    operands.int32(&start, 34451)?;
    operands.number(&length, 34452)?;
    let (length, start) = (operands.index(&length, 34453, 34454)?, operands.index(&start, 34451, 34455)?);
    let rest = &text[byte_of(&text, start).unwrap_or(text.len())..];
    Ok(rest[..byte_of(rest, length).unwrap_or(rest.len())].to_owned().into())
}

fn index_of_bytes<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let (text, sought) = (operands.string(&input, 40091)?, operands.get(1)?);
    let sought = operands.string(&sought, 40092)?;
    let range = search_range(operands)?;
    if sought.is_empty() {
        return Ok(Evaluated::position(Some(range.start).filter(|start| *start <= range.end.min(text.len()))));
    }
    let start = text.ceil_char_boundary(range.start);
    let found = text.get(start..text.floor_char_boundary(range.end)).and_then(|part| part.find(sought));
    Ok(Evaluated::position(found.map(|byte| start + byte)))
}

fn index_of_code_points<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let (text, sought) = (operands.string(&input, 40093)?, operands.get(1)?);
    let sought = operands.string(&sought, 40094)?;
    let range = search_range(operands)?;
    let rest =
        byte_of(text, range.start).map(|start| &text[start..]).filter(|rest| !rest.is_empty() || text.is_empty());
    let found = rest.and_then(|rest| Some(range.start + rest[..rest.find(sought)?].chars().count()));
    // Only the start of the match has to lie within the range.
    Ok(Evaluated::position(found.filter(|index| *index < range.end || text.is_empty())))
}

fn split<'a>(operands: &Operands<'a>) -> Outcome<'a> {
    let (input, separator) = (operands.get(0)?, operands.get(1)?);
    null_if_nullish!(input, separator);
    match (operands.string(&input, 40085)?, operands.string(&separator, 40086)?) {
        (_, "") => Err(operands.error(40087, "needs a separator that is not empty")),
        (text, separator) => build::array(text.split(separator).map(Value::String)),
    }
}

fn trim<'a>(operands: &Operands<'a>, cut: for<'t> fn(&'t str, &dyn Fn(char) -> bool) -> &'t str) -> Outcome<'a> {
    let input = operands.get(0)?;
    null_if_nullish!(input);
    let text = operands.string(&input, 50699)?;
    let Some(unwanted) = operands.optional(1)? else {
        let is_blank = |c| matches!(c, '\0' | '\t'..='\r' | ' ' | '\u{a0}' | '\u{1680}' | '\u{2000}'..='\u{200a}');
        return Ok(cut(text, &is_blank).to_owned().into());
    };
    null_if_nullish!(unwanted);
    let unwanted: FxHashSet<char> = operands.string(&unwanted, 50700)?.chars().collect();
    Ok(cut(text, &|character| unwanted.contains(&character)).to_owned().into())
}

fn replace<'a>(operands: &Operands<'a>, most: usize) -> Outcome<'a> {
    let values = operands.all()?;
    let text_at = |index: usize, code| (!values[index].is_nullish()).then(|| operands.string(&values[index], code));
    let texts = (text_at(0, 51746).transpose()?, text_at(1, 51745).transpose()?, text_at(2, 51744).transpose()?);
    let (Some(text), Some(sought), Some(replacement)) = texts else { return Ok(Evaluated::NULL) };
    let count = text.matches(sought).take(most).count();
    check_size(text.len() - count * sought.len() + count * replacement.len())?;
    Ok(text.replacen(sought, replacement, count).into())
}
