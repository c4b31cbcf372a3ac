use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::*;

#[test]
fn the_calendar_agrees_with_jiff() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let instant = random.i64(-300_000_000_000_000..250_000_000_000_000);
        let expected = TimeZone::UTC.to_datetime(Timestamp::from_millisecond(instant).unwrap()).date();
        let (local, week) = (Zone::UTC.local(instant), expected.iso_week_date());
        let date = Date { year: expected.year().into(), month: expected.month().into(), day: expected.day().into() };
        assert_eq!((local.date(), date.days()), (date, local.days));
        assert_eq!(local.day_of_year(), i64::from(expected.day_of_year()));
        assert_eq!((local.iso_year(), local.iso_week()), (week.year().into(), week.week().into()));
        assert_eq!(Date::of_iso_week(local.iso_year(), local.iso_week(), local.iso_weekday()), date);
    }
}

#[test]
fn the_ends_of_time_give_errors_and_never_wrap_around() {
    let units = ["millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"];
    let extremes = [i64::MIN, i64::MIN / 2, -400_000_000, 0, 400_000_000, i64::MAX / 2, i64::MAX];
    for zone in ["UTC", "+99:99", "-12", "America/New_York"].map(|name| Zone::parse(name).unwrap()) {
        for unit in units.map(|name| TimeUnit::parse(name).unwrap()) {
            for (a, b) in extremes.into_iter().flat_map(|a| extremes.map(|b| (a, b))) {
                if let Ok(sum) = unit.add_in(&zone, a, b) {
                    assert!(b == 0 || sum.cmp(&a) == b.cmp(&0), "{a} + {b} {unit:?}");
                }
                if let Ok(count) = unit.between(&zone, a, b, 7) {
                    assert!(count == 0 || count.cmp(&0) == b.cmp(&a), "{b} - {a} in {unit:?}");
                }
                if let Ok(start) = unit.truncate(&zone, a, b.max(1), 7) {
                    assert!(start <= a, "{a} by {b} {unit:?}");
                }
            }
        }
    }
}

#[test]
fn a_damaged_text_is_a_date_or_a_failed_conversion() {
    let mut random = fastrand::Rng::with_seed(2);
    let alphabet: Vec<char> = "0123456789-+:./ TZW@(é日\0".chars().collect();
    for (text, format) in [
        ("2024-01-15T10:20:30.456+05:30", "%Y-%m-%dT%H:%M:%S.%L%z"),
        ("15 Jan 2024 10:20 -300", "%d %b %Y %H:%M %Z"),
        ("2024-W03-2", "%G-W%V-%u"),
        ("@999999999999999.5", "@%Y%j"),
    ] {
        for _ in 0..500 {
            let mut damaged: Vec<char> = text.chars().collect();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..damaged.len());
                damaged.splice(at..at + random.usize(..2), random.choice(&alphabet).copied());
            }
            let damaged = String::from_iter(damaged);
            for error in [None, Some(format)].into_iter().filter_map(|format| parse(&damaged, format, &Zone::UTC).err())
            {
                assert_eq!(error.code, Code::CONVERSION_FAILURE, "{damaged}");
            }
        }
    }
}
