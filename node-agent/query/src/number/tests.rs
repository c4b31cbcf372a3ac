use super::wide::Wide;
use super::*;

#[test]
fn decimals_keep_their_digits_between_the_two_layouts() {
    let mut random = fastrand::Rng::with_seed(1);
    let finite = (0..2000).map(|_| {
        let limit = 10u128.pow(random.u32(0..=34));
        format!("{}{}E{}", ["", "-"][random.usize(..2)], random.u128(..limit), random.i32(-6176..=6111))
    });
    for text in finite.chain(["Infinity", "-Infinity", "NaN"].map(String::from)) {
        let stored: bson::Decimal128 = text.parse().unwrap();
        let converted = decimal::from_bson(stored);
        assert_eq!(converted.to_le_bytes(), text.parse::<Decimal>().unwrap().to_le_bytes(), "{text}");
        assert_eq!(decimal::to_bson(converted), stored, "{text}");
    }
}

#[test]
fn any_sixteen_bytes_are_a_decimal() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..5000 {
        let value = Value::Decimal128(bson::Decimal128::from_bytes(random.u128(..).to_le_bytes()));
        assert!(crate::compare(Number::of(value).unwrap().value(), value).is_eq(), "{value:?}");
    }
}

#[test]
fn sums_and_deviations_agree_however_their_terms_are_split() {
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..300 {
        let terms: Vec<_> = (0..20)
            .map(|_| match random.usize(..=round % 3) {
                0 => Number::Int32(random.i32(..)),
                1 => Number::Int64(random.i64(..) >> 2),
                _ => Number::Double(f64::from(random.i32(..)) / 8.0),
            })
            .collect();
        let over = |terms: &[Number]| {
            let mut state = (Sum::default(), Deviation::default());
            for &term in terms {
                state.0.add(term);
                state.1.add(term);
            }
            postcard::from_bytes::<(Sum, Deviation)>(&postcard::to_stdvec(&state).unwrap()).unwrap()
        };
        let (left, right) = terms.split_at(random.usize(..=terms.len()));
        let (whole, mut merged, right) = (over(&terms), over(left), over(right));
        merged.0.merge(&right.0);
        merged.1.merge(&right.1);
        let is_close = |a: f64, b: f64| (a / b - 1.0).abs() < 1e-14;
        assert_eq!(merged.0.total().value().kind(), whole.0.total().value().kind());
        assert_eq!(merged.0.total().to_i64().is_some(), whole.0.total().to_i64().is_some());
        assert!(is_close(merged.0.mean().unwrap().to_f64(), whole.0.mean().unwrap().to_f64()));
        assert!(is_close(merged.1.sample().unwrap(), whole.1.sample().unwrap()));
    }
}

#[test]
fn functions_of_decimals_are_undone_by_their_inverses() {
    type Function = fn(Wide) -> Wide;
    let pairs: [(Function, Function); 6] = [
        (Wide::sin, Wide::asin),
        (Wide::tan, Wide::atan),
        (Wide::sinh, Wide::asinh),
        (Wide::tanh, Wide::atanh),
        (Wide::exp, Wide::ln),
        (Wide::acos, Wide::cos),
    ];
    for text in ["0.5", "-0.9999", "1E-19", "-3E-25", "0.1234567890123456789012345678901234"] {
        let number: Decimal = text.parse().unwrap();
        for (index, (function, inverse)) in pairs.into_iter().enumerate() {
            assert_eq!(inverse(function(number.into())).rounded(), number, "pair {index}");
        }
    }
}
