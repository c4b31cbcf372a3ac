//! Between instants and wall clocks.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::civil::{DAY, DAYS_PER_ERA, HOUR, Local, MINUTE, SECOND};
use crate::{Code, Error, Result};

#[derive(Clone, Debug)]
pub(crate) enum Zone {
    /// Milliseconds ahead of UTC.
    Fixed(i64),
    Named(TimeZone),
}

impl Zone {
    pub(crate) const UTC: Zone = Zone::Fixed(0);

    /// Takes a name of the IANA database, in its exact case, or `+HH`, `+HHMM` or `+HH:MM`.
    pub(crate) fn parse(name: &str) -> Result<Zone> {
        let named = || TimeZone::get(name).ok().filter(|zone| zone.iana_name() == Some(name)).map(Zone::Named);
        let zone = if name == "UTC" { Some(Zone::UTC) } else { fixed_offset(name).map(Zone::Fixed).or_else(named) };
        zone.ok_or_else(|| Error::new(Code(40485), format!("'{name:.100}' is no time zone")))
    }

    pub(crate) fn is_utc(&self) -> bool {
        matches!(self, Zone::Fixed(0))
    }

    /// Milliseconds ahead of UTC.
    #[inline]
    pub(crate) fn offset(&self, instant: i64) -> i64 {
        match self {
            Zone::Fixed(offset) => *offset,
            Zone::Named(zone) => millis(zone.to_offset(stand_in(Local::new(0, instant)))),
        }
    }

    #[inline]
    pub(crate) fn local(&self, instant: i64) -> Local {
        let utc = Local::new(0, instant);
        Local::new(utc.days, utc.millis + self.offset(instant))
    }

    /// None if it is out of a date's range. A time that the clocks skip is read by the offset before the change.
    /// Of a time that they show twice, the second is taken, unless `near` is in summer time.
    pub(crate) fn instant(&self, local: Local, near: Option<i64>) -> Option<i64> {
        let offset = match self {
            Zone::Fixed(offset) => *offset,
            Zone::Named(zone) => {
                let in_summer = |instant| zone.to_offset_info(stand_in(Local::new(0, instant))).dst().is_dst();
                millis(match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(stand_in(local))).offset() {
                    AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => offset,
                    AmbiguousOffset::Fold { before, .. } if near.is_some_and(in_summer) => before,
                    AmbiguousOffset::Fold { after, .. } => after,
                })
            }
        };
        (i128::from(local.days) * i128::from(DAY) + i128::from(local.millis - offset)).try_into().ok()
    }
}

fn millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

/// A time within `jiff`'s range at which the same rules hold.
fn stand_in(utc: Local) -> Timestamp {
    const LIMIT: i64 = 10 * DAYS_PER_ERA;
    let days = if utc.days > LIMIT { LIMIT + utc.days % DAYS_PER_ERA } else { utc.days.max(-LIMIT) };
    Timestamp::from_second(days * (DAY / SECOND) + utc.millis / SECOND).expect("the days were brought into range")
}

fn fixed_offset(text: &str) -> Option<i64> {
    let (sign, digits) = match *text.as_bytes() {
        [sign, a, b] => (sign, [a, b, b'0', b'0']),
        [sign, a, b, c, d] | [sign, a, b, b':', c, d] => (sign, [a, b, c, d]),
        _ => return None,
    };
    let [a, b, c, d] = digits.map(|digit| char::from(digit).to_digit(10).map(i64::from));
    let offset = (a? * 10 + b?) * HOUR + (c? * 10 + d?) * MINUTE;
    match sign {
        b'+' => Some(offset),
        b'-' => Some(-offset),
        _ => None,
    }
}
