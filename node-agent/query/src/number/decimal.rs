//! Decimal128 between BSON's layout, decNumber's layout, and the other number types.

use std::io::Write;

use dec::{Context, Rounding};

/// decNumber packs three digits in ten bits, where BSON stores one binary integer.
pub type Decimal = dec::Decimal128;

pub(crate) const EXPONENT_BIAS: i32 = 6176;
const COEFFICIENT_BITS: u32 = 113;
const DIGITS: u32 = 34;
const COEFFICIENT_LIMIT: u128 = 10u128.pow(DIGITS);
/// Both layouts mark the special values with the five bits after the sign.
const INFINITY: u128 = 0b11110 << 122;
const NAN: u128 = 0b11111 << 122;
const SIGN: u128 = 1 << 127;

pub(crate) fn context(rounding: Rounding) -> Context<Decimal> {
    let mut context = Context::<Decimal>::default();
    context.set_rounding(rounding);
    context
}

pub(crate) fn from_bson(number: bson::Decimal128) -> Decimal {
    let bits = u128::from_le_bytes(number.bytes());
    let exponent_at = |shift: u32| (bits >> shift & 0x3FFF) as i32 - EXPONENT_BIAS;
    let coefficient = bits & ((1 << COEFFICIENT_BITS) - 1);
    // IEEE 754 reads a coefficient of more than 34 digits as zero.
    let (coefficient, exponent) = match bits & NAN {
        NAN | INFINITY => return Decimal::from_le_bytes((bits & (SIGN | NAN)).to_le_bytes()),
        _ if bits >> 125 & 0b11 == 0b11 => (0, exponent_at(COEFFICIENT_BITS - 2)),
        _ => (if coefficient < COEFFICIENT_LIMIT { coefficient } else { 0 }, exponent_at(COEFFICIENT_BITS)),
    };
    from_parts(bits & SIGN != 0, coefficient, exponent)
}

pub(crate) fn to_bson(number: Decimal) -> bson::Decimal128 {
    let bits = u128::from_le_bytes(number.to_le_bytes());
    let magnitude = match number.is_finite() {
        true => ((number.exponent() + EXPONENT_BIAS) as u128) << COEFFICIENT_BITS | number.coefficient().unsigned_abs(),
        false => bits & NAN,
    };
    bson::Decimal128::from_bytes((bits & SIGN | magnitude).to_le_bytes())
}

pub(crate) fn from_parts(negative: bool, mut coefficient: u128, exponent: i32) -> Decimal {
    const NEGATIVE: u8 = 0x80;
    let digits = coefficient.checked_ilog10().map_or(1, |log| log + 1);
    let mut thousands = [0; 13];
    for unit in &mut thousands[..digits.div_ceil(3) as usize] {
        (*unit, coefficient) = ((coefficient % 1000) as u16, coefficient / 1000);
    }
    dec::Decimal::from_raw_parts(digits, exponent, if negative { NEGATIVE } else { 0 }, thousands).to_decimal128()
}

pub(crate) fn from_integer(integer: i128) -> Decimal {
    from_parts(integer < 0, integer.unsigned_abs(), 0)
}

/// Keeps exactly 15 digits, as MongoDB does wherever a double meets a decimal in arithmetic.
pub(crate) fn from_f64_rounded(number: f64) -> Decimal {
    if !number.is_finite() {
        return from_f64(number);
    }
    if number == 0.0 {
        return from_parts(number.is_sign_negative(), 0, 0);
    }
    let mut buffer = [0; 24];
    let text = print(&mut buffer, format_args!("{:.14e}", number.abs()));
    let (digits, exponent) = text.split_once('e').unwrap_or_default();
    let digits = digits.bytes().filter(u8::is_ascii_digit).fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
    from_parts(number < 0.0, digits, exponent.parse::<i32>().unwrap_or_default() - 14)
}

/// Keeps up to 34 digits.
pub(crate) fn from_f64(number: f64) -> Decimal {
    // No double has more places than this.
    format!("{number:.1074}").trim_end_matches('0').parse().unwrap_or(Decimal::NAN)
}

pub(crate) fn to_f64(number: Decimal) -> f64 {
    let magnitude = if number.is_finite() {
        let (coefficient, exponent) = (number.coefficient().unsigned_abs(), number.exponent());
        print(&mut [0; 48], format_args!("{coefficient}e{exponent}")).parse().unwrap_or(f64::NAN)
    } else if number.is_nan() {
        f64::NAN
    } else {
        f64::INFINITY
    };
    if number.is_signed() { -magnitude } else { magnitude }
}

/// None for NaN, and out of range.
pub(crate) fn to_i64(number: Decimal, rounding: Rounding) -> Option<i64> {
    let whole = context(rounding).quantize(number, Decimal::ONE);
    whole.is_finite().then(|| whole.coefficient().try_into().ok())?
}

/// Formats with no allocation. Each caller's buffer holds its longest text.
fn print<'a>(buffer: &'a mut [u8], text: std::fmt::Arguments<'_>) -> &'a str {
    let mut rest = &mut *buffer;
    let unused = rest.write_fmt(text).map_or(0, |()| rest.len());
    str::from_utf8(&buffer[..buffer.len() - unused]).unwrap_or_default()
}

pub(crate) fn absolute(number: Decimal) -> Decimal {
    Decimal::from_le_bytes((u128::from_le_bytes(number.to_le_bytes()) & !SIGN).to_le_bytes())
}

/// The same number with all 34 digits, as MongoDB gives results that it does not know to be exact.
pub(crate) fn padded(number: Decimal) -> Decimal {
    if !number.is_finite() || number.is_zero() {
        return number;
    }
    let zeros = DIGITS - number.digits();
    from_parts(
        number.is_signed(),
        number.coefficient().unsigned_abs() * 10u128.pow(zeros),
        number.exponent() - zeros as i32,
    )
}

/// Has the sign of the dividend. decNumber alone gives up when the quotient has more than 34 digits.
pub(crate) fn remainder(dividend: Decimal, divisor: Decimal) -> Decimal {
    if !dividend.is_finite() || !divisor.is_finite() || divisor.is_zero() || dividend.exponent() < divisor.exponent() {
        return dividend % divisor;
    }
    let modulus = divisor.coefficient().unsigned_abs();
    let scalings = divisor.exponent()..dividend.exponent();
    let rest = scalings.fold(dividend.coefficient().unsigned_abs() % modulus, |rest, _| rest * 10 % modulus);
    from_parts(dividend.is_signed(), rest, divisor.exponent())
}
