//! Values as text, for the operators that take more than strings.

use std::borrow::Cow;

use super::calendar::{self, Zone};
use super::type_name;
use crate::{Code, Error, Result, Value};

/// What `$toUpper`, `$substr` and their like make of their input.
pub(super) fn coerce(value: Value<'_>) -> Result<Cow<'_, str>> {
    Ok(match value {
        Value::String(text) | Value::Symbol(text) | Value::Code(text) => text.into(),
        Value::Null | Value::Undefined => "".into(),
        Value::Int32(number) => number.to_string().into(),
        Value::Int64(number) => number.to_string().into(),
        Value::Double(number) if number.is_finite() => general(&format!("{number:.5e}"), 6).into(),
        Value::Double(number) => number.to_string().to_lowercase().into(),
        Value::Decimal128(number) => number.to_string().into(),
        Value::DateTime(millis) => calendar::format(calendar::ISO_FORMAT, millis, &Zone::UTC)?.into(),
        Value::Timestamp(timestamp) => {
            let millis = (timestamp >> 32) as i64 * 1000;
            let [month, time] = ["%b", "%H:%M:%S"].map(|format| calendar::format(format, millis, &Zone::UTC));
            format!("{} {:2} {}:{}", month?, Zone::UTC.local(millis).date().day, time?, timestamp as u32).into()
        }
        _ => {
            let message = format!("a value of type {} cannot be used as a string", type_name(value.kind()));
            return Err(Error::new(Code(16007), message));
        }
    })
}

/// The shortest text that reads back as the same double.
pub(super) fn shortest(number: f64) -> String {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => general(&format!("{number:e}"), 16),
    }
}

/// Lays out Rust's scientific notation as C's `%g` would, with an exponent from ten to the `plain_digits` on.
fn general(scientific: &str, plain_digits: i32) -> String {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or_default();
    if (-4..plain_digits).contains(&exponent) {
        return scientific.parse::<f64>().unwrap_or_default().to_string();
    }
    format!("{}e{exponent:+03}", mantissa.trim_end_matches('0').trim_end_matches('.'))
}
