//! Adding, counting and truncating in units of time.

use super::civil::{DAY, Date, HOUR, Local, MINUTE, SECOND};
use super::zone::Zone;
use crate::{Code, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

/// Days and longer units follow the calendar, and keep the time of day when the clocks change.
enum Length {
    Millis(i64),
    Days(i64),
    Months(i64),
}

impl TimeUnit {
    pub fn parse(name: &str) -> Result<TimeUnit> {
        Ok(match name {
            "millisecond" => TimeUnit::Millisecond,
            "second" => TimeUnit::Second,
            "minute" => TimeUnit::Minute,
            "hour" => TimeUnit::Hour,
            "day" => TimeUnit::Day,
            "week" => TimeUnit::Week,
            "month" => TimeUnit::Month,
            "quarter" => TimeUnit::Quarter,
            "year" => TimeUnit::Year,
            _ => return Err(Error::new(Code::FAILED_TO_PARSE, format!("'{name:.100}' is no unit of time"))),
        })
    }

    /// Its length in UTC. None for months and longer units.
    pub fn millis(self) -> Option<i64> {
        match self.length() {
            Length::Millis(millis) => Some(millis),
            Length::Days(days) => Some(days * DAY),
            Length::Months(_) => None,
        }
    }

    /// Adds in UTC.
    pub fn add(self, instant: i64, amount: i64) -> Result<i64> {
        self.add_in(&Zone::UTC, instant, amount)
    }

    /// A day that the resulting month lacks becomes its last.
    pub(crate) fn add_in(self, zone: &Zone, instant: i64, amount: i64) -> Result<i64> {
        let overflow = |code| Error::new(Code(code), "the date is out of range");
        if self == TimeUnit::Millisecond {
            return instant.checked_add(amount).ok_or_else(|| overflow(159));
        }
        if amount.unsigned_abs() >= self.in_all_dates() {
            return Err(overflow(5976500));
        }
        // MongoDB loses a second before 1970, unless the date falls on a whole second.
        let instant = if instant % SECOND < 0 { instant.saturating_sub(SECOND) } else { instant };
        let local = zone.local(instant);
        let on = |days| zone.instant(Local { days, ..local }, Some(instant));
        match self.length() {
            _ if amount == 0 => Some(instant),
            Length::Millis(millis) => (i128::from(instant) + i128::from(amount) * i128::from(millis)).try_into().ok(),
            Length::Days(days) => on(local.days + amount * days),
            Length::Months(months) => {
                let start = local.date();
                let date = Date { month: start.month + amount * months, ..start };
                on(date.days().min(Date { month: date.month + 1, day: 0, ..date }.days()))
            }
        }
        .ok_or_else(|| overflow(5166406))
    }

    /// How many of the unit's boundaries lie between two instants. Monday is weekday 1.
    pub(crate) fn between(self, zone: &Zone, start: i64, end: i64, first_weekday: i64) -> Result<i64> {
        if self == TimeUnit::Millisecond {
            return end.checked_sub(start).ok_or_else(|| Error::new(Code(5166308), "the dates are too far apart"));
        }
        let on_the_clock =
            self.ordinal(zone.local(end), first_weekday) - self.ordinal(zone.local(start), first_weekday);
        Ok(match self.length() {
            Length::Millis(millis) => on_the_clock + (zone.offset(start) - zone.offset(end)) / millis,
            _ => on_the_clock,
        })
    }

    /// The start of the bin of `size` units that holds the instant. Bins are counted from the year 2000.
    pub(crate) fn truncate(self, zone: &Zone, instant: i64, size: i64, first_weekday: i64) -> Result<i64> {
        const MAX_CALENDAR_BIN: i64 = 100_000_000_000;
        let overflow = |code| Error::new(Code(code), "the bin is out of range");
        let new_year = Local::new(Date { year: 2000, month: 1, day: 1 }.days(), 0);
        let delay = if self == TimeUnit::Week { (first_weekday - new_year.iso_weekday()).rem_euclid(7) } else { 0 };
        let origin = (new_year.days + delay) * DAY - zone.offset(new_year.days * DAY);
        match self.length() {
            Length::Millis(millis) => {
                let bin = size.checked_mul(millis).ok_or_else(|| overflow(5439002))?;
                let elapsed = instant.checked_sub(origin).ok_or_else(|| overflow(5439000))?;
                instant.checked_sub(elapsed.rem_euclid(bin)).ok_or_else(|| overflow(5439001))
            }
            _ if size > MAX_CALENDAR_BIN => Err(overflow(5439006)),
            _ => {
                let elapsed = self.between(zone, origin, instant, first_weekday)?;
                self.add_in(zone, origin, elapsed - elapsed.rem_euclid(size))
            }
        }
    }

    /// Numbers the periods of a unit above the millisecond.
    fn ordinal(self, local: Local, first_weekday: i64) -> i64 {
        match self.length() {
            Length::Millis(millis) => local.days * (DAY / millis) + local.millis / millis,
            // 1970 began on a Thursday.
            Length::Days(days) => (local.days + 4 - first_weekday).div_euclid(days),
            Length::Months(months) => {
                let date = local.date();
                (date.year * 12 + date.month - 1).div_euclid(months)
            }
        }
    }

    /// About how many of a unit above the millisecond lie between the first date and the last.
    fn in_all_dates(self) -> u64 {
        let days = u64::MAX / DAY as u64 + 1;
        match self.length() {
            Length::Millis(millis) => days * (DAY / millis) as u64,
            Length::Days(length) => days / length as u64,
            Length::Months(months) => (days / 365 + 1) * 12 / months as u64,
        }
    }

    fn length(self) -> Length {
        match self {
            TimeUnit::Millisecond => Length::Millis(1),
            TimeUnit::Second => Length::Millis(SECOND),
            TimeUnit::Minute => Length::Millis(MINUTE),
            TimeUnit::Hour => Length::Millis(HOUR),
            TimeUnit::Day => Length::Days(1),
            TimeUnit::Week => Length::Days(7),
            TimeUnit::Month => Length::Months(1),
            TimeUnit::Quarter => Length::Months(3),
            TimeUnit::Year => Length::Months(12),
        }
    }
}
