//! The series of preferred numbers to which `$bucketAuto` rounds its boundaries.

use crate::number::{Number, decimal};
use crate::pipeline::arguments::{ensure, fail};
use crate::{OwnedValue, Result, Value, compare};

#[derive(Clone, Copy, Debug)]
pub(super) enum Granularity {
    /// One decade of the series.
    Series(&'static [u16]),
    PowersOfTwo,
}

impl Granularity {
    pub(super) fn parse(name: &str) -> Result<Self> {
        match SERIES.iter().find(|(known, _)| *known == name) {
            Some((_, series)) => Ok(Self::Series(series)),
            None if name == "POWERSOF2" => Ok(Self::PowersOfTwo),
            None => fail!(40257, "unknown granularity '{name}'"),
        }
    }

    pub(super) fn check(value: Value<'_>) -> Result<()> {
        let Some(number) = Number::of(value) else {
            fail!(40258, "with a granularity, $bucketAuto takes only numbers")
        };
        ensure!(!number.is_nan(), 40259, "with a granularity, $bucketAuto does not take NaN");
        ensure!(number.to_f64() >= 0.0, 40260, "with a granularity, $bucketAuto takes no negative numbers");
        Ok(())
    }

    /// The first number of the series above `value`.
    pub(super) fn above(self, value: Value<'_>) -> OwnedValue {
        self.round(value, |near| near.into_iter().find(|number| compare(number.value(), value).is_gt()))
    }

    /// The last number of the series below `value`.
    pub(super) fn below(self, value: Value<'_>) -> OwnedValue {
        self.round(value, |near| near.into_iter().rfind(|number| compare(number.value(), value).is_lt()))
    }

    /// Zero and infinity stay as they are.
    fn round(self, value: Value<'_>, pick: impl Fn(Vec<Number>) -> Option<Number>) -> OwnedValue {
        let number = Number::of(value).filter(|number| number.to_f64().is_normal());
        number.and_then(|number| pick(self.near(number))).map_or(value, |picked| picked.value()).into()
    }

    /// A rising stretch of the series, which reaches past `number` on both sides.
    fn near(self, number: Number) -> Vec<Number> {
        let is_decimal = matches!(number, Number::Decimal(_));
        let typed = move |number: Number| if is_decimal { number.to_decimal() } else { number };
        match self {
            Self::Series(series) => {
                let middle = (number.to_f64().log10() - f64::from(series[0]).log10()).floor() as i32;
                let [ten, one] = [10, 1]
                    .map(|exact| if is_decimal { typed(Number::Int32(exact)) } else { Number::Double(exact.into()) });
                let scales = (middle - 1..=middle + 1).map(|exponent| power(ten, one, exponent));
                scales
                    .flat_map(|scale| series.iter().map(move |&digits| typed(Number::Double(digits.into())) * scale))
                    .collect()
            }
            Self::PowersOfTwo => {
                let middle = number.to_f64().log2().floor() as i32;
                // A power that is a decimal has all 34 digits.
                let padded_one = Number::Decimal(decimal::from_parts(false, 10u128.pow(33), -33));
                let one = if is_decimal { padded_one } else { Number::Int32(1) };
                let pad = |power| if is_decimal { power * padded_one } else { power };
                (middle - 1..=middle + 1).map(|exponent| pad(power(Number::Int32(2), one, exponent))).collect()
            }
        }
    }
}

/// Step by step, which rounds as MongoDB does.
fn power(base: Number, one: Number, exponent: i32) -> Number {
    (0..exponent.abs()).fold(one, |power, _| if exponent < 0 { power / base } else { power * base })
}

const SERIES: [(&str, &[u16]); 12] = [
    ("R5", &[10, 16, 25, 40, 63]),
    ("R10", &[100, 125, 160, 200, 250, 315, 400, 500, 630, 800]),
    ("R20", &[100, 112, 125, 140, 160, 180, 200, 224, 250, 280, 315, 355, 400, 450, 500, 560, 630, 710, 800, 900]),
    (
        "R40",
        &[
            100, 106, 112, 118, 125, 132, 140, 150, 160, 170, 180, 190, 200, 212, 224, 236, 250, 265, 280, 300, 315,
            355, 375, 400, 425, 450, 475, 500, 530, 560, 600, 630, 670, 710, 750, 800, 850, 900, 950,
        ],
    ),
    (
        "R80",
        &[
            103, 109, 115, 122, 128, 136, 145, 155, 165, 175, 185, 195, 206, 218, 230, 243, 258, 272, 290, 307, 325,
            345, 365, 387, 412, 437, 462, 487, 515, 545, 575, 615, 650, 690, 730, 775, 825, 875, 925, 975,
        ],
    ),
    ("1-2-5", &[10, 20, 50]),
    ("E6", &[10, 15, 22, 33, 47, 68]),
    ("E12", &[10, 12, 15, 18, 22, 27, 33, 39, 47, 56, 68, 82]),
    ("E24", &[10, 11, 12, 13, 15, 16, 18, 20, 22, 24, 27, 30, 33, 36, 39, 43, 47, 51, 56, 62, 68, 75, 82, 91]),
    (
        "E48",
        &[
            100, 105, 110, 115, 121, 127, 133, 140, 147, 154, 162, 169, 178, 187, 196, 205, 215, 226, 237, 249, 261,
            274, 287, 301, 316, 332, 348, 365, 383, 402, 422, 442, 464, 487, 511, 536, 562, 590, 619, 649, 681, 715,
            750, 787, 825, 866, 909, 953,
        ],
    ),
    (
        "E96",
        &[
            100, 102, 105, 107, 110, 113, 115, 118, 121, 124, 127, 130, 133, 137, 140, 143, 147, 150, 154, 158, 162,
            165, 169, 174, 178, 182, 187, 191, 196, 200, 205, 210, 215, 221, 226, 232, 237, 243, 249, 255, 261, 267,
            274, 280, 287, 294, 301, 309, 316, 324, 332, 340, 348, 357, 365, 374, 383, 392, 402, 412, 422, 432, 442,
            453, 464, 475, 487, 499, 511, 523, 536, 549, 562, 576, 590, 604, 619, 634, 649, 665, 681, 698, 715, 732,
            750, 768, 787, 806, 825, 845, 866, 887, 909, 931, 953, 976,
        ],
    ),
    (
        "E192",
        &[
            100, 101, 102, 104, 105, 106, 107, 109, 110, 111, 113, 114, 115, 117, 118, 120, 121, 123, 124, 126, 127,
            129, 130, 132, 133, 135, 137, 138, 140, 142, 143, 145, 147, 149, 150, 152, 154, 156, 158, 160, 162, 164,
            165, 167, 169, 172, 174, 176, 178, 180, 182, 184, 187, 189, 191, 193, 196, 198, 200, 203, 205, 208, 210,
            213, 215, 218, 221, 223, 226, 229, 232, 234, 237, 240, 243, 246, 249, 252, 255, 258, 261, 264, 267, 271,
            274, 277, 280, 284, 287, 291, 294, 298, 301, 305, 309, 312, 316, 320, 324, 328, 332, 336, 340, 344, 348,
            352, 357, 361, 365, 370, 374, 379, 383, 388, 392, 397, 402, 407, 412, 417, 422, 427, 432, 437, 442, 448,
            453, 459, 464, 470, 475, 481, 487, 493, 499, 505, 511, 517, 523, 530, 536, 542, 549, 556, 562, 569, 576,
            583, 590, 597, 604, 612, 619, 626, 634, 642, 649, 657, 665, 673, 681, 690, 698, 706, 715, 723, 732, 741,
            750, 759, 768, 777, 787, 796, 806, 816, 825, 835, 845, 856, 866, 876, 887, 898, 909, 920, 931, 942, 953,
            965, 976, 988,
        ],
    ),
];
