//! Dates, time zones and their texts.
//!
//! BSON's dates span 584 million years and `jiff`'s 20,000, so the calendar is computed here, and `jiff` gives the
//! zones' offsets.

mod civil;
mod format;
mod free_form;
mod reading;
#[cfg(test)]
mod tests;
mod unit;
mod with_format;
mod zone;

pub(super) use civil::{Date, HOUR, Local, MINUTE, SECOND, weekday_named};
pub(super) use format::{ISO_FORMAT, PARSED_SPECIFIERS, PRINTED_SPECIFIERS, check_format, format};
pub use unit::TimeUnit;
pub(super) use zone::Zone;

use crate::{Code, Error, Result};

/// Milliseconds since 1970.
pub(super) fn parse(text: &str, format: Option<&str>, zone: &Zone) -> Result<i64> {
    let reading = format.map_or_else(|| free_form::read(text), |format| with_format::read(text, format));
    reading.ok_or("it has no known form").and_then(|reading| reading.instant(zone)).map_err(|problem| {
        Error::new(Code::CONVERSION_FAILURE, format!("'{text:.100}' cannot be read as a date: {problem}"))
    })
}
