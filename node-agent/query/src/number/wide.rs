//! Powers, logarithms and trigonometry of decimals, computed with spare digits and rounded once.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::LazyLock;

use dec::Context;

use super::Decimal;

type Digits = dec::Decimal<30>;

/// 90 digits. Operations give NaN or an infinity where a double would.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Wide(Digits);

/// Above ten to this power, taking whole turns off an angle would leave too few digits.
pub(crate) const MAX_ANGLE_DIGITS: i32 = 50;
/// Below ten to this power, `x` is as good as `sin x`, `asinh x` and their like.
const NEGLIGIBLE_DIGITS: i32 = -20;

static HALF_PI: LazyLock<Wide> = LazyLock::new(|| Wide::from(1).atan() * 2.into());

fn context() -> Context<Digits> {
    // decNumber refuses to take logarithms with a wider range of exponents.
    const MAX_EXPONENT: isize = 999_999;
    let mut context = Context::<Digits>::default();
    context.set_max_exponent(MAX_EXPONENT).and(context.set_min_exponent(-MAX_EXPONENT)).expect("these are in range");
    context
}

impl Wide {
    pub(crate) fn rounded(self) -> Decimal {
        self.0.to_decimal128()
    }

    fn apply(mut self, operation: impl FnOnce(&mut Context<Digits>, &mut Digits)) -> Wide {
        operation(&mut context(), &mut self.0);
        self
    }

    pub(crate) fn exp(self) -> Wide {
        self.apply(Context::<Digits>::exp)
    }

    pub(crate) fn ln(self) -> Wide {
        self.apply(Context::<Digits>::ln)
    }

    pub(crate) fn log10(self) -> Wide {
        self.apply(Context::<Digits>::log10)
    }

    pub(crate) fn sqrt(self) -> Wide {
        self.apply(Context::<Digits>::sqrt)
    }

    pub(crate) fn pow(self, exponent: Wide) -> Wide {
        self.apply(|context, base| context.pow(base, &exponent.0))
    }

    fn abs(self) -> Wide {
        self.apply(Context::<Digits>::abs)
    }

    /// The number of digits before the point, which is negative for small numbers.
    pub(crate) fn magnitude(self) -> i32 {
        if self.0.is_zero() { i32::MIN } else { self.0.exponent() + self.0.digits() as i32 }
    }

    fn is_signed(self) -> bool {
        self.rounded().is_signed()
    }

    /// For a function with `f(-x) = -f(x)` that is close to `x` near zero, given for positive numbers.
    fn odd(self, function: impl FnOnce(Wide) -> Wide) -> Wide {
        match self.0.is_nan() || self.magnitude() < NEGLIGIBLE_DIGITS {
            true => self,
            false if self.is_signed() => -function(-self),
            false => function(self),
        }
    }

    pub(crate) fn sin(self) -> Wide {
        self.odd(|angle| {
            let angle = angle.apply(|context, angle| context.rem_near(angle, &(*HALF_PI * 4.into()).0));
            series(angle, |n| -angle * angle / (2 * n * (2 * n + 1)).into())
        })
    }

    pub(crate) fn cos(self) -> Wide {
        (*HALF_PI - self).sin()
    }

    pub(crate) fn tan(self) -> Wide {
        self.odd(|angle| angle.sin() / angle.cos())
    }

    pub(crate) fn asin(self) -> Wide {
        self.odd(|sine| (sine / (Wide::from(1) - sine * sine).sqrt()).atan())
    }

    pub(crate) fn acos(self) -> Wide {
        if self == 1.into() { 0.into() } else { *HALF_PI - self.asin() }
    }

    pub(crate) fn atan(self) -> Wide {
        self.odd(|tangent| {
            if tangent.0.is_infinite() {
                return *HALF_PI;
            }
            // Halving the angle three times makes the series short.
            let halve = |x: Wide| x / (Wide::from(1) + (Wide::from(1) + x * x).sqrt());
            let x = halve(halve(halve(tangent)));
            series(x, |n| -x * x * (2 * n - 1).into() / (2 * n + 1).into()) * 8.into()
        })
    }

    pub(crate) fn atan2(self, x: Wide) -> Wide {
        let slope = match (self.0, x.0) {
            (y, x) if y.is_nan() || x.is_nan() => return self + Wide(x),
            (y, x) if y.is_infinite() && x.is_infinite() => 1.into(),
            (y, x) if y.is_zero() || x.is_infinite() => 0.into(),
            _ => (self / x).abs(),
        };
        let angle = if x.is_signed() { *HALF_PI * 2.into() - slope.atan() } else { slope.atan() };
        if self.is_signed() { -angle } else { angle }
    }

    pub(crate) fn sinh(self) -> Wide {
        self.odd(|x| (x.exp() - (-x).exp()) / 2.into())
    }

    pub(crate) fn cosh(self) -> Wide {
        (self.exp() + (-self).exp()) / 2.into()
    }

    pub(crate) fn tanh(self) -> Wide {
        self.odd(|x| Wide::from(1) - Wide::from(2) / ((x + x).exp() + 1.into()))
    }

    pub(crate) fn asinh(self) -> Wide {
        self.odd(|x| (x + (x * x + 1.into()).sqrt()).ln())
    }

    pub(crate) fn acosh(self) -> Wide {
        (self + (self * self - 1.into()).sqrt()).ln()
    }

    pub(crate) fn atanh(self) -> Wide {
        self.odd(|x| ((Wide::from(1) + x) / (Wide::from(1) - x)).ln() / 2.into())
    }
}

/// Sums a series whose term `n` is the one before it times `ratio(n)`, until the terms stop counting.
fn series(first: Wide, ratio: impl Fn(i32) -> Wide) -> Wide {
    const MAX_TERMS: i32 = 100;
    let (mut sum, mut term) = (first, first);
    for n in 1..MAX_TERMS {
        term = term * ratio(n);
        if sum + term == sum {
            break;
        }
        sum = sum + term;
    }
    sum
}

impl From<Decimal> for Wide {
    fn from(number: Decimal) -> Wide {
        Wide(number.into())
    }
}

impl From<i32> for Wide {
    fn from(number: i32) -> Wide {
        Wide(number.into())
    }
}

impl Neg for Wide {
    type Output = Wide;

    fn neg(self) -> Wide {
        self.apply(Context::<Digits>::neg)
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Wide {
            type Output = Wide;

            fn $method(self, other: Wide) -> Wide {
                self.apply(|context, number| context.$method(number, &other.0))
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);
