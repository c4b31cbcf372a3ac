use bson::raw::{CString, RawArrayBuf, RawDocumentBuf, RawJavaScriptCodeWithScope};
use bson::{Binary, DateTime, RawBson, Timestamp, oid::ObjectId, rawbson, rawdoc};
use fastrand::Rng;

use super::*;

fn decimal(text: &str) -> RawBson {
    RawBson::Decimal128(text.parse().unwrap())
}

fn holder(value: &RawBson) -> RawDocumentBuf {
    rawdoc! { "": value.clone() }
}

fn held(holder: &RawDocument) -> Value<'_> {
    fields(holder).next().unwrap().value()
}

fn key(value: &RawBson) -> Vec<u8> {
    let mut out = Vec::new();
    encode(held(&holder(value)), &mut out);
    out
}

#[test]
fn numbers_sort_by_value_whatever_their_type() {
    use RawBson::{Double, Int32, Int64};
    let rising = [
        vec![Double(f64::NAN), Double(-f64::NAN), decimal("NaN")],
        vec![Double(f64::NEG_INFINITY), decimal("-Infinity")],
        vec![decimal("-1E+400")],
        vec![Double(f64::MIN)],
        vec![decimal("-9223372036854775808.5")],
        vec![Int64(i64::MIN), Double(i64::MIN as f64), decimal("-9223372036854775808")],
        vec![Int64(i64::MIN + 1)],
        vec![decimal("-1E-6176")],
        vec![Int32(0), Double(-0.0), Double(0.0), decimal("-0E+20")],
        vec![decimal("1E-400")],
        vec![Double(5e-324)],
        vec![decimal("0.1")],
        vec![Double(0.1), decimal("0.1000000000000000055511151231257827")],
        vec![Int32(1), Int64(1), Double(1.0), decimal("1.00")],
        vec![Double(2.5), decimal("2.50")],
        vec![Int64(1 << 53), Double(9007199254740992.0)],
        vec![decimal("9007199254740992.5")],
        vec![Int64((1 << 53) + 1), decimal("9007199254740993")],
        vec![Int64(i64::MAX)],
        vec![Double(i64::MAX as f64)],
        vec![decimal("18446744073709551615.5")],
        vec![Double(u64::MAX as f64), decimal("18446744073709551616")],
        vec![Double(f64::MAX)],
        vec![decimal("9.999999999999999999999999999999999E+6144")],
        vec![Double(f64::INFINITY), decimal("Infinity")],
    ];
    let placed = || rising.iter().enumerate().flat_map(|(place, equal)| equal.iter().map(move |value| (place, value)));
    for (a_place, a) in placed() {
        for (b_place, b) in placed() {
            assert_eq!(compare(held(&holder(a)), held(&holder(b))), a_place.cmp(&b_place), "{a:?} {b:?}");
            assert_eq!(key(a).cmp(&key(b)), a_place.cmp(&b_place), "{a:?} {b:?}");
        }
    }
}

/// Clusters around the powers of two where the number types part ways.
fn random_number(rng: &mut Rng) -> RawBson {
    let sign = if rng.bool() { 1 } else { -1 };
    let near = sign * ((1i128 << rng.choice([0, 1, 31, 53, 54, 62, 63, 64, 70]).unwrap()) + rng.i128(-2..3));
    match rng.u8(..8) {
        0 => RawBson::Int32(near as i32),
        1 => RawBson::Int64(near as i64),
        2 => RawBson::Double(near as f64),
        3 => RawBson::Double(near as f64 / 10.0),
        4 => decimal(&format!("{near}.{}", rng.choice(["0", "00", "1", "5"]).unwrap())),
        5 => decimal(&format!("{near}E-1")),
        6 => RawBson::Double(f64::from_bits(rng.u64(..))),
        _ => RawBson::Decimal128(bson::Decimal128::from_bytes(rng.u128(..).to_le_bytes())),
    }
}

fn random_text(rng: &mut Rng, alphabet: &[char]) -> String {
    (0..rng.u8(..3)).map(|_| *rng.choice(alphabet).unwrap()).collect()
}

fn random_document(rng: &mut Rng, depth: u8) -> RawDocumentBuf {
    (0..rng.u8(..3))
        .map(|_| (CString::try_from(random_text(rng, &['a', 'b'])).unwrap(), random_value(rng, depth)))
        .collect()
}

fn random_value(rng: &mut Rng, depth: u8) -> RawBson {
    let text = random_text(rng, &['\0', '\u{1}', 'a', '\u{10FFFF}']);
    match rng.u8(..if depth == 0 { 14 } else { 19 }) {
        0..5 => random_number(rng),
        5 | 6 => RawBson::String(text),
        7 => rng.choice([RawBson::Symbol(text.clone()), RawBson::JavaScriptCode(text)]).unwrap(),
        8 => rng.choice([RawBson::MinKey, RawBson::Undefined, RawBson::Null, RawBson::MaxKey]).unwrap(),
        9 => RawBson::Binary(Binary { subtype: rng.u8(..5).into(), bytes: text.into_bytes() }),
        10 => RawBson::ObjectId(ObjectId::from_bytes([rng.u8(..); 12])),
        11 => RawBson::Boolean(rng.bool()),
        12 => RawBson::DateTime(DateTime::from_millis(rng.i64(-300..300))),
        13 => RawBson::Timestamp(Timestamp { time: rng.u32(255..257), increment: rng.u32(..) }),
        14 | 15 => RawBson::Document(random_document(rng, depth - 1)),
        16 | 17 => RawBson::Array((0..rng.u8(..3)).map(|_| random_value(rng, depth - 1)).collect::<RawArrayBuf>()),
        _ => RawJavaScriptCodeWithScope { code: text, scope: random_document(rng, 0) }.into(),
    }
}

#[test]
fn keys_sort_as_their_values_do_and_none_is_a_prefix_of_another() {
    let mut rng = Rng::with_seed(1);
    let values: Vec<_> =
        (0..700).map(|_| random_value(&mut rng, 2)).map(|value| (key(&value), holder(&value))).collect();
    for (a_key, a) in &values {
        for (b_key, b) in &values {
            let (a, b) = (held(a), held(b));
            assert_eq!(a_key.cmp(b_key), compare(a, b), "{a:?} {b:?}");
            assert_eq!(a_key.starts_with(b_key), a_key == b_key, "{a:?} {b:?}");
            if a_key == b_key && !matches!(a, Value::CodeWithScope(..)) {
                assert_eq!(hash(a), hash(b), "{a:?} {b:?}");
            }
        }
    }
}

#[test]
fn a_value_encodes_as_the_bytes_that_it_was_read_from() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let document = rawdoc! { "a": random_value(&mut rng, 2), "b": 1 };
        let found: Vec<_> = fields(&document).collect();
        assert_eq!(found.iter().map(|field| field.name()).collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(
            (found[0].value().kind(), &found[0].value().encoded()[..]),
            (found[0].kind(), found[0].value_bytes())
        );
    }
}

#[test]
fn the_stored_encoding_does_not_change() {
    let expected = [22, 12, b'b', 0, 0xBF, 0xF0, 0, 0, 0, 0, 0, 0, 0, 0, 17, b'c', 0, b'y', 1, 0, 0];
    assert_eq!(key(&rawbson!({"a": 1, "b": "x\0"})), expected);
}

#[test]
fn hashes_are_those_of_mongodb() {
    let cases = [
        (vec![rawbson!(0), rawbson!(f64::NAN), decimal("NaN")], 4854801880128277513),
        (vec![rawbson!(1), rawbson!(1i64), rawbson!(1.9), decimal("1.0")], 5902408780260971510),
        (vec![rawbson!(-1), rawbson!(-1.9)], 1140205862565771219),
        (vec![rawbson!(1i64 << 40)], -7760001454274422498),
        (vec![RawBson::Null], 2338878944348059895),
        (vec![rawbson!("hello")], 5347277839332858538),
        (vec![rawbson!(true)], 6405873908747105701),
        (vec![ObjectId::parse_str("0123456789abcdef01234567").unwrap().into()], 2741278085215419733),
        (vec![DateTime::from_millis(1704067200000).into()], -8085640265431180924),
        (vec![rawbson!({"a": 1})], -8705610352600103477),
    ];
    for (values, expected) in cases {
        for value in values {
            assert_eq!(hash(held(&holder(&value))), expected, "{value:?}");
        }
    }
}
