//! Sums that lose no precision on the way, so that they hardly depend on the order of their terms.

use serde::{Deserialize, Serialize};

use super::{Decimal, Number, decimal};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sum {
    terms: u64,
    has_int64: bool,
    /// The integers that came before any double.
    integers: i128,
    doubles: Option<Compensated>,
    /// In decNumber's layout.
    decimals: Option<[u8; 16]>,
}

impl Sum {
    #[inline]
    pub fn add(&mut self, number: Number) {
        self.terms += 1;
        match number {
            Number::Int32(integer) => self.add_integer(integer.into()),
            Number::Int64(integer) => {
                self.has_int64 = true;
                self.add_integer(integer.into());
            }
            Number::Double(double) => self.doubles().add(double),
            Number::Decimal(decimal) => self.add_decimal(decimal),
        }
    }

    pub fn merge(&mut self, other: &Sum) {
        self.terms += other.terms;
        self.has_int64 |= other.has_int64;
        self.add_integer(other.integers);
        if let Some(doubles) = &other.doubles {
            doubles.parts().into_iter().for_each(|part| self.doubles().add(part));
        }
        if let Some(decimals) = other.decimals {
            self.add_decimal(Decimal::from_le_bytes(decimals));
        }
    }

    /// In the widest type of the terms, or a wider one if that cannot hold it.
    pub fn total(&self) -> Number {
        match (self.decimals.map(Decimal::from_le_bytes), &self.doubles, i64::try_from(self.integers)) {
            (Some(decimals), Some(doubles), _) => {
                let [high, low] = doubles.parts().map(decimal::from_f64);
                Number::Decimal(decimals + (high + low))
            }
            (Some(decimals), None, _) => Number::Decimal(decimals + decimal::from_integer(self.integers)),
            (None, Some(doubles), _) => Number::Double(doubles.parts()[0]),
            (None, None, Ok(total)) if self.has_int64 => Number::Int64(total),
            (None, None, Ok(total)) => Number::narrowest(total),
            (None, None, Err(_)) => Number::Double(self.integers as f64),
        }
    }

    /// None without terms.
    pub fn mean(&self) -> Option<Number> {
        (self.terms > 0).then(|| self.total() / Number::Int64(self.terms as i64))
    }

    #[inline]
    fn add_integer(&mut self, integer: i128) {
        match &mut self.doubles {
            Some(doubles) => doubles.add_integer(integer),
            None => self.integers += integer,
        }
    }

    fn add_decimal(&mut self, decimal: Decimal) {
        self.decimals = Some((self.decimals.map_or(Decimal::ZERO, Decimal::from_le_bytes) + decimal).to_le_bytes());
    }

    #[inline]
    fn doubles(&mut self) -> &mut Compensated {
        self.doubles.get_or_insert_with(|| {
            let mut doubles = Compensated::default();
            doubles.add_integer(std::mem::take(&mut self.integers));
            doubles
        })
    }
}

/// A sum of doubles, with the error of its rounding kept beside it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Compensated {
    high: f64,
    low: f64,
    /// The answer once an infinity has turned the other two into NaN.
    plain: f64,
}

impl Compensated {
    #[inline]
    fn add(&mut self, term: f64) {
        self.plain += term;
        let corrected = term + self.low;
        self.low -= corrected - term;
        let high = self.high + corrected;
        let taken = high - self.high;
        self.low += (self.high - (high - taken)) + (corrected - taken);
        self.high = high;
    }

    #[inline]
    fn add_integer(&mut self, integer: i128) {
        let Ok(small) = i32::try_from(integer) else {
            let rounded = integer as f64;
            self.add((integer - rounded as i128) as f64);
            return self.add(rounded);
        };
        self.add(small.into());
    }

    fn parts(&self) -> [f64; 2] {
        if self.high.is_finite() { [self.high, self.low] } else { [self.plain, 0.0] }
    }
}
