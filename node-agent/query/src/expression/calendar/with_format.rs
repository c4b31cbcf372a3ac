//! Reads a date by a format string.

use super::civil::{Date, MINUTE, month_named};
use super::format::{Piece, pieces};
use super::reading::{Reading, zone_offset};

pub(super) fn read(text: &str, format: &str) -> Option<Reading> {
    let (mut rest, mut reading) = (Rest(text), Reading::default());
    let (mut iso_year, mut iso_week, mut iso_weekday) = (None, None, None);
    for piece in pieces(format) {
        match piece {
            Piece::Literal(literal) => rest.0 = rest.0.strip_prefix(literal)?,
            Piece::Specifier('Y') => reading.year = Some(rest.number(1, 4)?),
            Piece::Specifier('m') => reading.month = Some(rest.number(1, 2)?),
            Piece::Specifier('b' | 'B') => reading.month = Some(month_named(rest.take(9, u8::is_ascii_alphabetic))?),
            Piece::Specifier('d') => reading.day = Some(rest.number(1, 2)?),
            // MongoDB counts from 0 here, though it prints from 1.
            Piece::Specifier('j') => {
                reading.set_date(Date::of_days(
                    Date { year: reading.year?, month: 1, day: 1 }.days() + rest.number(1, 3)?,
                ));
            }
            Piece::Specifier('H') => reading.hour = rest.number(1, 2)?,
            Piece::Specifier('M') => reading.minute = rest.number(2, 2)?,
            Piece::Specifier('S') => reading.second = rest.number(2, 2)?,
            Piece::Specifier('L') => reading.set_fraction(rest.digits(1, 3)?),
            Piece::Specifier('G') => iso_year = Some(rest.number(1, 4)?),
            Piece::Specifier('V') => iso_week = Some(rest.number(1, 2).filter(|week| (1..=53).contains(week))?),
            Piece::Specifier('u') => iso_weekday = Some(rest.number(1, 1).filter(|day| (1..=7).contains(day))?),
            Piece::Specifier('z') => reading.offset = Some(rest.zone()?),
            Piece::Specifier('Z') => reading.offset = Some(rest.signed_number()? * MINUTE),
            Piece::Specifier(_) | Piece::Unfinished => return None,
        }
    }
    if iso_year.or(iso_week).or(iso_weekday).is_some() {
        let is_unmixed = reading.year.or(reading.month).or(reading.day).is_none();
        reading.set_date(Date::of_iso_week(
            iso_year.filter(|_| is_unmixed)?,
            iso_week.unwrap_or(1),
            iso_weekday.unwrap_or(1),
        ));
    }
    rest.0.is_empty().then_some(reading)
}

struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    /// `wanted` must accept only ASCII.
    fn take(&mut self, most: usize, wanted: impl Fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.bytes().take(most).take_while(wanted).count());
        taken
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<&'a str> {
        Some(self.take(most, u8::is_ascii_digit)).filter(|digits| digits.len() >= least)
    }

    fn number(&mut self, least: usize, most: usize) -> Option<i64> {
        self.digits(least, most)?.parse().ok()
    }

    fn signed_number(&mut self) -> Option<i64> {
        match self.take(1, |byte| b"+-".contains(byte)) {
            "+" => self.number(1, 9),
            "-" => self.number(1, 9).map(|number| -number),
            _ => None,
        }
    }

    fn zone(&mut self) -> Option<i64> {
        self.take(usize::MAX, |byte| b" \t(".contains(byte));
        let start = self.0;
        self.take(6, u8::is_ascii_alphabetic);
        if !self.take(1, |byte| b"+-".contains(byte)).is_empty() {
            self.take(8, |byte| byte.is_ascii_digit() || *byte == b':');
        }
        self.take(usize::MAX, |byte| *byte == b')');
        zone_offset(&start[..start.len() - self.0.len()])
    }
}
