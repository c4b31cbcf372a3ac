//! Format strings, and printing dates by them.

use std::iter::{from_fn, repeat_n};

use super::civil::{HOUR, MINUTE, MONTHS};
use super::zone::Zone;
use crate::expression::build::check_size;
use crate::{Code, Error, Result};

pub(crate) const ISO_FORMAT: &str = "%Y-%m-%dT%H:%M:%S.%LZ";
pub(crate) const PARSED_SPECIFIERS: &str = "bBdGHjLmMSuVYzZ";
pub(crate) const PRINTED_SPECIFIERS: &str = "bBdGHjLmMSuUVwYzZ";

pub(super) enum Piece {
    Literal(char),
    Specifier(char),
    /// A `%` at the end.
    Unfinished,
}

pub(super) fn pieces(format: &str) -> impl Iterator<Item = Piece> {
    let mut characters = format.chars();
    from_fn(move || {
        Some(match characters.next()? {
            '%' => match characters.next() {
                Some('%') => Piece::Literal('%'),
                Some(letter) => Piece::Specifier(letter),
                None => Piece::Unfinished,
            },
            literal => Piece::Literal(literal),
        })
    })
}

pub(crate) fn check_format(format: &str, specifiers: &str) -> Result<()> {
    pieces(format).try_for_each(|piece| match piece {
        Piece::Unfinished => Err(Error::new(Code(18535), "a date format cannot end with a single '%'")),
        Piece::Specifier(letter) if !specifiers.contains(letter) => {
            Err(Error::new(Code(18536), format!("'%{letter}' has no meaning in this date format")))
        }
        _ => Ok(()),
    })
}

/// The format must have passed [`check_format`].
pub(crate) fn format(format: &str, instant: i64, zone: &Zone) -> Result<String> {
    let local = zone.local(instant);
    let date = local.date();
    let month = MONTHS[date.month as usize - 1];
    let mut out = String::with_capacity(format.len() + 8);
    for piece in pieces(format) {
        match piece {
            Piece::Literal(literal) => out.push(literal),
            Piece::Specifier('b') => out.push_str(&month[..3]),
            Piece::Specifier('B') => out.push_str(month),
            Piece::Specifier('Y') => push_padded(&mut out, date.year, 4)?,
            Piece::Specifier('m') => push_padded(&mut out, date.month, 2)?,
            Piece::Specifier('d') => push_padded(&mut out, date.day, 2)?,
            Piece::Specifier('H') => push_padded(&mut out, local.hour(), 2)?,
            Piece::Specifier('M') => push_padded(&mut out, local.minute(), 2)?,
            Piece::Specifier('S') => push_padded(&mut out, local.second(), 2)?,
            Piece::Specifier('L') => push_padded(&mut out, local.millisecond(), 3)?,
            Piece::Specifier('j') => push_padded(&mut out, local.day_of_year(), 3)?,
            Piece::Specifier('w') => push_padded(&mut out, local.weekday(), 1)?,
            Piece::Specifier('U') => push_padded(&mut out, local.week(), 2)?,
            Piece::Specifier('G') => push_padded(&mut out, local.iso_year(), 4)?,
            Piece::Specifier('V') => push_padded(&mut out, local.iso_week(), 2)?,
            Piece::Specifier('u') => push_padded(&mut out, local.iso_weekday(), 1)?,
            Piece::Specifier('Z') => out.push_str(itoa::Buffer::new().format(zone.offset(instant) / MINUTE)),
            Piece::Specifier('z') => {
                let offset = zone.offset(instant);
                out.push(if offset < 0 { '-' } else { '+' });
                push_padded(&mut out, offset.abs() / HOUR, 2)?;
                push_padded(&mut out, offset.abs() / MINUTE % 60, 2)?;
            }
            Piece::Specifier(_) | Piece::Unfinished => {}
        }
        check_size(out.len())?;
    }
    Ok(out)
}

fn push_padded(out: &mut String, number: i64, width: usize) -> Result<()> {
    if !(0..=9999).contains(&number) {
        return Err(Error::new(Code(18537), format!("only the years 0 to 9999 can be printed, not {number}")));
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend(repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
    Ok(())
}
