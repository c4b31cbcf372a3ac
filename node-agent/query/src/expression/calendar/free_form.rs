//! Reads a date in any of the usual forms, with no format given.
//!
//! The text is a row of parts, such as a date, a time and a zone. At each place, the form that matches the most wins.

use std::sync::LazyLock;

use pcre2::bytes::{Captures, Regex, RegexBuilder};

use super::civil::{Date, SECOND, month_named, weekday_named};
use super::reading::{Reading, zone_offset};

/// Longer texts are no dates.
const MAX_BYTES: usize = 256;

/// Stand for their patterns in `FORMS`.
const TERMS: &[(&str, &str)] = &[
    ("{YYYY}", r"(?<year>\d{4})"),
    ("{YY}", r"(?<year>\d\d)"),
    ("{Y}", r"(?<year>\d{1,4})"),
    ("{MM}", r"(?<month>0\d|1[0-2])"),
    ("{M}", r"(?<month>1[0-2]|0?\d)"),
    (
        "{Month}",
        "(?<month>(?i:january|february|march|april|may|june|july|august|september|october|november|december|\
         jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)|XI{0,2}|I[VX]|VI{0,3}|I{1,3})",
    ),
    ("{DD}", r"(?<day>[0-2]\d|3[01])"),
    ("{D}", r"(?<day>3[01]|[0-2]?\d)(?:st|nd|rd|th)?"),
    ("{hh}", r"(?<hour>[01]\d|2[0-4])"),
    ("{h}", r"(?<hour>2[0-4]|[01]?\d)"),
    ("{h12}", r"(?<hour>1[0-2]|0?[1-9])"),
    ("{mm}", r"(?<minute>[0-5]\d)"),
    ("{m}", r"(?<minute>[0-5]?\d)"),
    ("{ss}", r"(?<second>60|[0-5]\d)"),
    ("{s}", r"(?<second>60|[0-5]?\d)"),
    ("{f}", r"(?<fraction>\d+)"),
    ("{am}", r"(?<half>[AaPp])\.?[Mm]\.?(?=[ \t]|$)"),
    ("{offset}", r"(?:GMT)?[+-](?:2[0-4]|[01]?\d)(?::[0-5]\d:[0-5]\d|[0-5]\d[0-5]\d|:?[0-5]?\d)?"),
    ("{_}", r"[ \t.-]*"),
];

/// Of two that match as much, the first wins.
const FORMS: &[&str] = &[
    r"{YYYY}-{M}-{D}[Tt ]{h}:{m}:{s}(?:\.{f})?(?<zone>Z$|{offset})?",
    r"(?<year>[+-]\d{4,9})-{MM}-{DD}",
    r"{Y}-{M}-{D}",
    r"{h12}(?:[:.]{mm}|[:.]{m}[:.]{ss})?[ \t]*{am}",
    r"{h12}:{mm}:{ss}[:.]{f}{am}",
    r"[Tt]?{h}[:.]{m}(?:[:.]{s}(?:\.{f})?)?",
    r"[Tt]{h}",
    r"[Tt]?(?<time_or_year>{hh}{mm})",
    r"[Tt]?{hh}{mm}{ss}",
    r"{M}/{D}(?:/{Y})?",
    r"{YYYY}/{M}/{D}/?",
    r"{YYYY}-{M}(?<first>)",
    r"{D}{_}{Month}{_}{Y}",
    r"{D}[.\t-]{M}[.-]{YYYY}",
    r"{D}[.\t]{M}\.{YY}",
    r"{Month}{_}{YYYY}(?<first>)",
    r"{YYYY}{_}{Month}(?<first>)",
    r"{Month}{_}{D}[,.stndrh\t ]+{Y}",
    r"{Month}{_}{D}(?:[,.stndrh\t ]+|$)",
    r"{D}{_}{Month}",
    r"{YYYY}{MM}{DD}(?:T{h}:{mm}:{ss}|[Tt]{h}{mm}{ss})?",
    r"{YYYY}:{MM}:{DD} {hh}:{mm}:{ss}",
    r"{YYYY}[.-]?(?<day_of_year>36[0-6]|3[0-5]\d|(?!000)[0-2]\d\d)",
    r"{YYYY}-?W(?<week>0[1-9]|[1-4]\d|5[0-3])(?:-?(?<week_day>[0-7]))?",
    r"{Y}-{Month}-{DD}",
    r"{D}/{Month}/{YYYY}:{hh}:{mm}:{ss}[ \t]+(?<zone>{offset})",
    r"{YYYY}",
    r"@(?<unix>-?\d{1,15})(?:\.(?<fraction>\d{0,6}))?",
    r"(?<weekday>(?i:(?:mon|tues|wednes|thurs|fri|satur|sun)days?|mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat|sun))",
    r"{Month}",
    r"(?i:(?<noon>noon)|midnight)",
    r"(?<zone>{offset}|\(?[A-Za-z]{1,6}\)?)",
    r"{Month}{_}{D}[,.stndrh\t ]+{h12}[:.]{mm}(?:[:.]{ss})?[ \t]*{am}",
    r"{Month}{_}{D}[,.stndrh\t ]+[Tt]?{h}[:.]{m}(?:[:.]{s})?",
];

static COMPILED: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let compile = |form: &&str| {
        let pattern = TERMS.iter().fold(form.to_string(), |form, (term, pattern)| form.replace(term, pattern));
        RegexBuilder::new().jit_if_available(true).build(&format!("(?J)^{pattern}")).expect("the forms are valid")
    };
    FORMS.iter().map(compile).collect()
});

pub(super) fn read(text: &str) -> Option<Reading> {
    let mut rest = Some(text).filter(|text| text.len() <= MAX_BYTES)?;
    let mut reader = Reader::default();
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\0', ',', '.', '\u{a0}', '\u{202f}']).trim_end();
        if rest.is_empty() {
            return Some(reader.reading);
        }
        let part = longest_part(rest)?;
        reader.take(&part)?;
        rest = rest.get(part.length..)?;
    }
}

struct Part<'a> {
    form: &'static Regex,
    captures: Captures<'a>,
    length: usize,
}

fn longest_part(text: &str) -> Option<Part<'_>> {
    let mut longest: Option<Part<'_>> = None;
    for form in COMPILED.iter() {
        let Some(length) = form.find(text.as_bytes()).ok()?.map(|found| found.end()) else { continue };
        if longest.as_ref().is_none_or(|longest| length > longest.length) {
            longest = Some(Part { form, captures: form.captures(text.as_bytes()).ok()??, length });
        }
        if length == text.len() {
            break;
        }
    }
    longest
}

impl<'a> Part<'a> {
    fn text(&self, name: &str) -> Option<&'a str> {
        let groups = self.form.capture_names().iter().enumerate();
        let mut named = groups.filter(|(_, group)| group.as_deref() == Some(name));
        str::from_utf8(named.find_map(|(index, _)| self.captures.get(index))?.as_bytes()).ok()
    }

    fn number(&self, name: &str) -> Option<i64> {
        self.text(name)?.parse().ok()
    }
}

/// Each method gives None if the part says something a second time.
#[derive(Default)]
struct Reader {
    reading: Reading,
    has_time: bool,
}

impl Reader {
    fn take(&mut self, part: &Part<'_>) -> Option<()> {
        if let Some(seconds) = part.number("unix") {
            self.reading.set_date(Date::of_days(0));
            self.reading.set_fraction(part.text("fraction").unwrap_or_default());
            let sign = if part.text("unix")?.starts_with('-') { -1 } else { 1 };
            self.reading.millisecond = seconds * SECOND + sign * self.reading.millisecond;
            return self.set_offset(0);
        }
        if let Some(name) = part.text("weekday") {
            self.reading.weekday = weekday_named(&name[..3]);
        }
        if let Some(zone) = part.text("zone") {
            self.set_offset(zone_offset(zone)?)?;
        }
        match part.number("time_or_year") {
            Some(year) if self.has_time => self.reading.year = Some(year),
            _ => self.take_time(part)?,
        }
        self.take_date(part)
    }

    fn set_offset(&mut self, offset: i64) -> Option<()> {
        self.reading.offset.replace(offset).is_none().then_some(())
    }

    fn take_time(&mut self, part: &Part<'_>) -> Option<()> {
        let Some(hour) = part.number("hour").or(part.text("noon").map(|_| 12)) else { return Some(()) };
        self.reading.hour = match part.text("half") {
            Some("a" | "A") => hour % 12,
            Some(_) => hour % 12 + 12,
            None => hour,
        };
        self.reading.minute = part.number("minute").unwrap_or(0);
        self.reading.second = part.number("second").unwrap_or(0);
        self.reading.set_fraction(part.text("fraction").unwrap_or_default());
        (!std::mem::replace(&mut self.has_time, true)).then_some(())
    }

    fn take_date(&mut self, part: &Part<'_>) -> Option<()> {
        let (had_date, reading) = (self.reading.month.is_some(), &mut self.reading);
        match (part.number("year"), part.text("year").map(str::len)) {
            (Some(year @ ..70), Some(..4)) => reading.year = Some(2000 + year),
            (Some(year @ ..100), Some(..4)) => reading.year = Some(1900 + year),
            (year, _) => reading.year = year.or(reading.year),
        }
        if let Some(week) = part.number("week") {
            reading.set_date(Date::of_iso_week(reading.year?, week, part.number("week_day").unwrap_or(1)));
        } else if let Some(day) = part.number("day_of_year") {
            (reading.month, reading.day) = (Some(1), Some(day));
        } else if let Some(month) = part.text("month") {
            reading.month = month.parse().ok().or_else(|| month_named(month));
            reading.day = part.number("day").or(part.text("first").map(|_| 1));
        } else {
            return Some(());
        }
        (!had_date).then_some(())
    }
}
