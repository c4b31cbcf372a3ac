//! What the text of a date says, before it is checked.

use super::civil::{Date, HOUR, Local, MINUTE, SECOND};
use super::zone::Zone;

#[derive(Default)]
pub(super) struct Reading {
    pub year: Option<i64>,
    pub month: Option<i64>,
    pub day: Option<i64>,
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub millisecond: i64,
    /// Milliseconds ahead of UTC.
    pub offset: Option<i64>,
    /// Moves the date on to this day of the week, unless it falls on it. Monday is 1.
    pub weekday: Option<i64>,
}

impl Reading {
    pub(super) fn set_date(&mut self, date: Date) {
        (self.year, self.month, self.day) = (Some(date.year), Some(date.month), Some(date.day));
    }

    /// Takes the digits after the point.
    pub(super) fn set_fraction(&mut self, digits: &str) {
        self.millisecond =
            digits.bytes().chain([b'0'; 3]).take(3).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    }

    pub(super) fn instant(&self, zone: &Zone) -> Result<i64, &'static str> {
        let (Some(year), Some(month), Some(day)) = (self.year, self.month, self.day) else {
            return Err("it lacks the year, the month or the day");
        };
        let date = Date { year, month, day };
        if !date.is_valid() || self.hour > 23 || self.minute > 59 || self.second > 59 {
            return Err("there is no such day or time");
        }
        if self.offset.is_some() && !zone.is_utc() {
            return Err("it has a time zone of its own, beside the argument 'timezone'");
        }
        let millis = self.hour * HOUR + self.minute * MINUTE + self.second * SECOND + self.millisecond;
        let mut local = Local::new(date.days(), millis);
        local.days += self.weekday.map_or(0, |weekday| (weekday - local.iso_weekday()).rem_euclid(7));
        self.offset.map(Zone::Fixed).as_ref().unwrap_or(zone).instant(local, None).ok_or("it is out of range")
    }
}

/// The offset of a zone within a date: `+5`, `-0530`, `GMT+05:30`, `Z` or `(CET)`.
pub(super) fn zone_offset(text: &str) -> Option<i64> {
    let text = text.trim_matches(['(', ')']);
    let signed = text.strip_prefix("GMT").unwrap_or(text);
    let Some(digits) = signed.strip_prefix(['+', '-']) else {
        return abbreviation(text).map(|minutes| minutes * MINUTE);
    };
    let parts: Vec<&str> = match digits.len() {
        _ if digits.contains(':') => digits.split(':').collect(),
        1 | 2 => vec![digits],
        3 | 4 => <[_; 2]>::from(digits.split_at_checked(digits.len() - 2)?).into(),
        6 => vec![digits.get(..2)?, digits.get(2..4)?, digits.get(4..)?],
        _ => return None,
    };
    let parts =
        parts.iter().zip([HOUR, MINUTE, SECOND]).map(|(part, unit)| Some(i64::from(part.parse::<u8>().ok()?) * unit));
    let offset: i64 = parts.sum::<Option<i64>>()?;
    Some(if signed.starts_with('-') { -offset } else { offset })
}

/// In minutes. Where a name has several meanings, this is MongoDB's choice.
fn abbreviation(name: &str) -> Option<i64> {
    Some(match name.to_ascii_uppercase().as_bytes() {
        b"Z" | b"UTC" | b"UCT" | b"GMT" | b"WET" => 0,
        [letter @ b'A'..=b'I'] => i64::from(letter - b'A' + 1) * 60,
        [letter @ b'K'..=b'M'] => i64::from(letter - b'A') * 60,
        [letter @ b'N'..=b'Y'] => i64::from(letter - b'M') * -60,
        b"SST" => -660,
        b"HST" => -600,
        b"AKST" => -540,
        b"PST" | b"AKDT" => -480,
        b"MST" | b"PDT" => -420,
        b"CST" | b"MDT" => -360,
        b"EST" | b"CDT" => -300,
        b"AST" | b"EDT" => -240,
        b"NST" => -210,
        b"ADT" => -180,

        b"CET" | b"MET" | b"BST" | b"WEST" | b"WAT" => 60,
        b"EET" | b"CEST" | b"MEST" | b"IST" | b"CAT" | b"SAST" => 120,
        b"MSK" | b"EEST" | b"IDT" | b"EAT" => 180,
        b"MSD" => 240,
        b"PKT" => 300,
        b"WIB" => 420,
        b"HKT" | b"AWST" | b"WITA" => 480,
        b"KST" => 510,
        b"JST" | b"WIT" | b"AWDT" => 540,
        b"ACST" => 570,
        b"AEST" | b"CHST" => 600,
        b"ACDT" => 630,
        b"AEDT" => 660,
        b"NZST" => 720,
        b"NZDT" => 780,
        _ => return None,
    })
}
