//! The Gregorian calendar, extended to all years.

pub(crate) const SECOND: i64 = 1000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// The calendar repeats every 400 years, weekdays included.
pub(super) const DAYS_PER_ERA: i64 = 146_097;
/// From 1 March of the year 0. A year that starts in March has its leap day last.
const DAYS_BEFORE_1970: i64 = 719_468;

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Date {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Date {
    /// Days since 1970. A month or a day out of its range carries over.
    pub(crate) fn days(self) -> i64 {
        let months = self.year * 12 + self.month - 3;
        let (year, month) = (months.div_euclid(12), months.rem_euclid(12));
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        year * 365 + leap_days + (153 * month + 2) / 5 + self.day - 1 - DAYS_BEFORE_1970
    }

    pub(crate) fn of_days(days: i64) -> Date {
        let days = days + DAYS_BEFORE_1970;
        let (era, day) = (days.div_euclid(DAYS_PER_ERA), days.rem_euclid(DAYS_PER_ERA));
        let year = (day - day / 1460 + day / 36_524 - day / (DAYS_PER_ERA - 1)) / 365;
        let day = day - (365 * year + year / 4 - year / 100);
        let month = (5 * day + 2) / 153;
        let year = era * 400 + year + i64::from(month >= 10);
        Date { year, month: (month + 2) % 12 + 1, day: day - (153 * month + 2) / 5 + 1 }
    }

    /// Monday is day 1, and week 1 holds 4 January. A week or a day out of its range carries over.
    pub(crate) fn of_iso_week(year: i64, week: i64, weekday: i64) -> Date {
        let anchor = Local { days: Date { year, month: 1, day: 4 }.days(), millis: 0 };
        Date::of_days(anchor.days - anchor.iso_weekday() + (week - 1) * 7 + weekday)
    }

    pub(super) fn is_valid(self) -> bool {
        Date::of_days(self.days()) == self
    }
}

/// What a wall clock and a calendar show.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Local {
    /// Since 1970.
    pub days: i64,
    /// Since midnight.
    pub millis: i64,
}

impl Local {
    /// The milliseconds may span several days, or be negative.
    pub(crate) fn new(days: i64, millis: i64) -> Local {
        Local { days: days + millis.div_euclid(DAY), millis: millis.rem_euclid(DAY) }
    }

    pub(crate) fn date(self) -> Date {
        Date::of_days(self.days)
    }

    pub(crate) fn hour(self) -> i64 {
        self.millis / HOUR
    }

    pub(crate) fn minute(self) -> i64 {
        self.millis / MINUTE % 60
    }

    pub(crate) fn second(self) -> i64 {
        self.millis / SECOND % 60
    }

    pub(crate) fn millisecond(self) -> i64 {
        self.millis % SECOND
    }

    pub(crate) fn day_of_year(self) -> i64 {
        self.days - Date { month: 1, day: 0, ..self.date() }.days()
    }

    /// Sunday is 1.
    pub(crate) fn weekday(self) -> i64 {
        self.iso_weekday() % 7 + 1
    }

    /// Monday is 1.
    pub(crate) fn iso_weekday(self) -> i64 {
        (self.days + 3).rem_euclid(7) + 1
    }

    /// Week 1 starts on the year's first Sunday.
    pub(crate) fn week(self) -> i64 {
        (self.day_of_year() - self.weekday() + 7) / 7
    }

    pub(crate) fn iso_week(self) -> i64 {
        (self.thursday().day_of_year() + 6) / 7
    }

    pub(crate) fn iso_year(self) -> i64 {
        self.thursday().date().year
    }

    /// An ISO week belongs to the year of its Thursday.
    fn thursday(self) -> Local {
        Local { days: self.days - self.iso_weekday() + 4, ..self }
    }
}

/// Monday is 1.
pub(crate) fn weekday_named(name: &str) -> Option<i64> {
    number_of(name, &WEEKDAYS)
}

pub(super) fn month_named(name: &str) -> Option<i64> {
    const ROMAN: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];
    number_of(name, &MONTHS).or_else(|| number_of(name, &ROMAN)).or(name.eq_ignore_ascii_case("sept").then_some(9))
}

/// Takes a whole name or its first three letters, in any case, and counts from 1.
fn number_of(name: &str, names: &[&str]) -> Option<i64> {
    let is_it =
        |full: &str| name.eq_ignore_ascii_case(if name.len() == 3 { full.get(..3).unwrap_or(full) } else { full });
    names.iter().position(|full| is_it(full)).map(|index| index as i64 + 1)
}
