//! Deviation and covariance over a sliding window. Values are added and removed in MongoDB's steps, to round as it does.

use crate::number::{Number, Sum};
use crate::{Value, fields};

#[derive(Default)]
pub(super) struct Spread {
    count: i64,
    non_finite: i64,
    sum: Sum,
    squares: Sum,
}

impl Spread {
    /// `sign` is 1 to add the value, and -1 to remove it.
    pub(super) fn change(&mut self, value: Option<Value<'_>>, sign: i64) {
        let Some(number) = value.and_then(Number::of) else { return };
        if !number.is_finite() {
            self.non_finite += sign;
        } else if self.count + sign == 0 {
            *self = Self { non_finite: self.non_finite, ..Self::default() };
        } else {
            let (number, before) = (number.to_f64(), self.count as f64);
            let distance = before * number - self.sum.total().to_f64();
            self.count += sign;
            self.sum.add(Number::Double(number * sign as f64));
            if before > 0.0 {
                self.squares.add(Number::Double(distance * distance * sign as f64 / (before * self.count as f64)));
            }
        }
    }

    pub(super) fn deviation(&mut self, of_sample: bool) -> Option<Number> {
        let freedom = self.count - i64::from(of_sample);
        if self.non_finite > 0 || freedom <= 0 {
            return None;
        }
        // Rounding can leave something where nothing should be.
        if self.count == 1 || self.squares.total().to_f64() < 0.0 {
            self.squares = Sum::default();
            return Some(Number::Int32(0));
        }
        Some(Number::Double((self.squares.total().to_f64() / freedom as f64).sqrt()))
    }
}

#[derive(Default)]
pub(super) struct Covariance {
    count: i64,
    non_finite: i64,
    sums: [Sum; 2],
    products: Sum,
}

impl Covariance {
    /// `sign` is 1 to add a pair of numbers, and -1 to remove it. Anything else does not count.
    pub(super) fn change(&mut self, value: Option<Value<'_>>, sign: i64) {
        let mut numbers =
            value.and_then(Value::as_array).into_iter().flat_map(fields).map(|each| Number::of(each.value()));
        let (Some(Some(x)), Some(Some(y)), None) = (numbers.next(), numbers.next(), numbers.next()) else { return };
        if !x.is_finite() || !y.is_finite() {
            self.non_finite += sign;
            return;
        }
        if self.count + sign == 0 {
            *self = Self { non_finite: self.non_finite, ..Self::default() };
            return;
        }
        let (signed, was_empty) = (|number: Number| number * Number::Int32(sign as i32), self.count == 0);
        let before = self.means();
        self.count += sign;
        self.sums[0].add(signed(x));
        self.sums[1].add(signed(y));
        if !was_empty {
            let (without, with) = if sign > 0 { (before, self.means()) } else { (self.means(), before) };
            self.products.add(signed((x - without[0]) * (y - with[1])));
        }
    }

    fn means(&self) -> [Number; 2] {
        self.sums.each_ref().map(|sum| sum.total() / Number::Int64(self.count.max(1)))
    }

    pub(super) fn result(&self, of_sample: bool) -> Option<Number> {
        match self.count - i64::from(of_sample) {
            ..=0 => None,
            1 if !of_sample => Some(Number::Double(0.0)),
            _ if self.non_finite > 0 => Some(Number::Double(f64::NAN)),
            freedom => Some(self.products.total() / Number::Double(freedom as f64)),
        }
    }
}
