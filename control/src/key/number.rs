//! One order and one encoding for int32, int64, double and Decimal128.
//!
//! A key holds the magnitude in three parts, all inverted for a negative number:
//! 1. the largest double that is not above it (8 bytes, top bit set);
//! 2. what a 64-bit integer has beyond that double, and in the lowest bit whether a third part follows (2 bytes);
//! 3. only for a decimal that equals no double and no integer, its exponent and digits (18 bytes).

use std::cmp::Ordering;

use bson::Decimal128;

use crate::value::Value;

const DIGITS: u32 = 34;
const NAN_KEY: [u8; 10] = [0; 10];
/// From here on, doubles skip integers.
const TWO_TO_THE_53: u64 = 1 << 53;

/// The absolute value of any number, in a form whose derived order is the numeric one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Magnitude {
    Zero,
    /// `digits` times ten to the `exponent`, where `digits` has exactly 34 digits.
    Finite {
        exponent: i16,
        digits: u128,
    },
    Infinite,
}

impl Magnitude {
    fn new(digits: u128, exponent: i16) -> Magnitude {
        let Some(log) = digits.checked_ilog10() else { return Magnitude::Zero };
        let padding = DIGITS - 1 - log;
        Magnitude::Finite { exponent: exponent - padding as i16, digits: digits * 10u128.pow(padding) }
    }

    /// Rounds to 34 digits, as MongoDB does to compare a double with a decimal.
    fn of_double(double: f64) -> Magnitude {
        let text = format!("{:.33e}", double.abs());
        let Some((digits, exponent)) = text.split_once('e') else { return Magnitude::Infinite };
        let digits =
            digits.bytes().filter(u8::is_ascii_digit).fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
        Magnitude::new(digits, exponent.parse::<i16>().expect("a double's exponent is small") - 33)
    }

    /// The whole part, and whether that is all of it. None if it does not fit.
    fn whole(self) -> Option<(u64, bool)> {
        match self {
            Magnitude::Zero => Some((0, true)),
            Magnitude::Finite { exponent: exponent @ ..0, digits } => {
                let Some(unit) = 10u128.checked_pow(exponent.unsigned_abs().into()) else { return Some((0, false)) };
                Some(((digits / unit).try_into().ok()?, digits % unit == 0))
            }
            _ => None,
        }
    }
}

/// Whether a decimal is negative, and its magnitude. None for NaN.
fn unpack(decimal: Decimal128) -> Option<(bool, Magnitude)> {
    const EXPONENT_BIAS: i16 = 6176;
    let bits = u128::from_le_bytes(decimal.bytes());
    let digits = bits & ((1 << 113) - 1);
    let magnitude = match (bits >> 122) & 0b11111 {
        0b11111 => return None,
        0b11110 => Magnitude::Infinite,
        // IEEE 754 reads a coefficient of more than 34 digits as zero.
        0b11000.. => Magnitude::Zero,
        _ if digits >= 10u128.pow(DIGITS) => Magnitude::Zero,
        _ => Magnitude::new(digits, ((bits >> 113) & 0x3FFF) as i16 - EXPONENT_BIAS),
    };
    Some((bits >> 127 == 1 && magnitude != Magnitude::Zero, magnitude))
}

/// Whether a value is a double or decimal NaN.
pub fn is_nan(value: Value<'_>) -> bool {
    match value {
        Value::Double(double) => double.is_nan(),
        Value::Decimal128(decimal) => unpack(decimal).is_none(),
        _ => false,
    }
}

/// Rounds toward zero and saturates. NaN is zero.
pub(super) fn truncate(decimal: Decimal128) -> i64 {
    let Some((negative, magnitude)) = unpack(decimal) else { return 0 };
    let whole = i128::from(magnitude.whole().map_or(u64::MAX, |(whole, _)| whole));
    (if negative { -whole } else { whole }).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub(super) fn compare(a: Value<'_>, b: Value<'_>) -> Ordering {
    use Value::{Double, Int32, Int64};
    match (a, b) {
        (Int32(a), _) => compare(Int64(a.into()), b),
        (_, Int32(b)) => compare(a, Int64(b.into())),
        (Int64(a), Int64(b)) => a.cmp(&b),
        (Double(a), Double(b)) => a.partial_cmp(&b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan())),
        (Int64(a), Double(b)) => match (a as f64).partial_cmp(&b) {
            // The conversion may have rounded, but then the double is whole too.
            Some(Ordering::Equal) => i128::from(a).cmp(&(b as i128)),
            ordering => ordering.unwrap_or(Ordering::Greater),
        },
        (Double(_), Int64(_)) => compare(b, a).reverse(),
        _ => match (sign_and_magnitude(a), sign_and_magnitude(b)) {
            (Some((false, a)), Some((false, b))) => a.cmp(&b),
            (Some((true, a)), Some((true, b))) => b.cmp(&a),
            (Some((a_negative, _)), Some((b_negative, _))) => b_negative.cmp(&a_negative),
            (a, b) => a.is_some().cmp(&b.is_some()),
        },
    }
}

fn sign_and_magnitude(value: Value<'_>) -> Option<(bool, Magnitude)> {
    match value {
        Value::Int64(integer) => Some((integer < 0, Magnitude::new(integer.unsigned_abs().into(), 0))),
        Value::Double(double) if !double.is_nan() => Some((double < 0.0, Magnitude::of_double(double))),
        Value::Decimal128(decimal) => unpack(decimal),
        _ => None,
    }
}

pub(super) fn encode_integer(integer: i64, out: &mut Vec<u8>) {
    let (floor, excess) = split(integer.unsigned_abs());
    write(integer < 0, floor, excess, None, out);
}

pub(super) fn encode_double(double: f64, out: &mut Vec<u8>) {
    if double.is_nan() {
        return out.extend(NAN_KEY);
    }
    write(double < 0.0, double.abs(), 0, None, out);
}

pub(super) fn encode_decimal(decimal: Decimal128, out: &mut Vec<u8>) {
    let Some((negative, magnitude)) = unpack(decimal) else { return out.extend(NAN_KEY) };
    let Magnitude::Finite { exponent, digits } = magnitude else {
        return write(negative, if magnitude == Magnitude::Zero { 0.0 } else { f64::INFINITY }, 0, None, out);
    };
    if let Some((whole, exact)) = magnitude.whole()
        && (exact || whole >= TWO_TO_THE_53)
    {
        let (floor, excess) = split(whole);
        return write(negative, floor, excess, (!exact).then_some((exponent, digits)), out);
    }
    let nearest: f64 = format!("{digits}e{exponent}").parse().expect("digits and an exponent are a float");
    match Magnitude::of_double(nearest).cmp(&magnitude) {
        Ordering::Equal => write(negative, nearest, 0, None, out),
        Ordering::Less => write(negative, nearest, 0, Some((exponent, digits)), out),
        Ordering::Greater => write(negative, nearest.next_down(), 0, Some((exponent, digits)), out),
    }
}

/// The largest double that is not above an integer, and the difference, which is below 2^11.
fn split(integer: u64) -> (f64, u16) {
    let dropped_bits = 11u32.saturating_sub(integer.leading_zeros());
    let excess = integer & ((1 << dropped_bits) - 1);
    ((integer - excess) as f64, excess as u16)
}

fn write(negative: bool, floor: f64, excess: u16, decimal: Option<(i16, u128)>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend((floor.to_bits() | 1 << 63).to_be_bytes());
    out.extend((excess << 1 | u16::from(decimal.is_some())).to_be_bytes());
    if let Some((exponent, digits)) = decimal {
        out.extend((exponent ^ i16::MIN).to_be_bytes());
        out.extend(digits.to_be_bytes());
    }
    if negative {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}
