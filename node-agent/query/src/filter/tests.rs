use bson::raw::{CString, cstr};
use bson::{RawBson, RawDocumentBuf, Regex, rawbson, rawdoc};
use fastrand::Rng;

use super::*;
use crate::testing::key_of;
use crate::{Code, compare};

fn assert_matches(documents: &[RawDocumentBuf], cases: &[(RawDocumentBuf, &[usize])]) {
    for (filter, expected) in cases {
        let parsed = Filter::parse(filter, &Default::default()).unwrap();
        let found: Vec<_> = (0..documents.len()).filter(|&index| parsed.matches(&documents[index]).unwrap()).collect();
        assert_eq!(found, *expected, "{:?}", bson::Document::try_from(filter.as_ref()));
    }
}

#[test]
fn comparisons_stay_within_a_type_and_treat_null_and_nan_apart() {
    let documents = [
        rawdoc! {"v": 1},
        rawdoc! {"v": 2.5},
        rawdoc! {"v": f64::NAN},
        rawdoc! {"v": null},
        rawdoc! {},
        rawdoc! {"v": "1"},
        rawdoc! {"v": [0, 9]},
        rawdoc! {"v": []},
    ];
    assert_matches(
        &documents,
        &[
            (rawdoc! {"v": 1.0}, &[0]),
            (rawdoc! {"v": null}, &[3, 4]),
            (rawdoc! {"v": {"$gte": null}}, &[3, 4]),
            (rawdoc! {"v": {"$gt": null}}, &[]),
            (rawdoc! {"v": {"$lt": 2}}, &[0, 6]),
            (rawdoc! {"v": {"$gt": 2, "$lt": 3}}, &[1, 6]),
            (rawdoc! {"v": {"$lte": f64::NAN}}, &[2]),
            (rawdoc! {"v": {"$gt": f64::NAN}}, &[]),
            (rawdoc! {"v": {"$gt": RawBson::MinKey}}, &[0, 1, 2, 3, 4, 5, 6, 7]),
            (rawdoc! {"v": {"$ne": 9}}, &[0, 1, 2, 3, 4, 5, 7]),
            (rawdoc! {"v": {"$in": [[], "1", null]}}, &[3, 4, 5, 7]),
            (rawdoc! {"v": {"$nin": [null, 0]}}, &[0, 1, 2, 5, 7]),
            (rawdoc! {"v": {"$exists": 0}}, &[4]),
            (rawdoc! {"v": {"$not": {"$gt": 0}}}, &[2, 3, 4, 5, 7]),
            (rawdoc! {"$nor": [{"v": null}, {"v": {"$gt": 0}}], "$comment": "x"}, &[2, 5, 7]),
        ],
    );
}

#[test]
fn paths_reach_through_arrays() {
    let documents = [
        rawdoc! {"a": {"b": 1}},
        rawdoc! {"a": [{"b": 1}, {"c": 1}]},
        rawdoc! {"a": [{"b": [1, 5]}]},
        rawdoc! {"a": [1, 2]},
        rawdoc! {"a": 5},
        rawdoc! {"a": [[{"b": 1}]]},
        rawdoc! {"a": {"0": {"b": 1}}},
    ];
    assert_matches(
        &documents,
        &[
            (rawdoc! {"a.b": 1}, &[0, 1, 2]),
            (rawdoc! {"a.b": null}, &[1, 4, 6]),
            (rawdoc! {"a.b": 1, "a.c": 1}, &[1]),
            (rawdoc! {"a.0.b": 1}, &[1, 2, 5, 6]),
            (rawdoc! {"a.1": 2}, &[3]),
            (rawdoc! {"a.b": {"$exists": false}}, &[3, 4, 5, 6]),
        ],
    );
}

#[test]
fn numeric_parts_do_not_multiply_the_work() {
    let document = (0..49).fold(rawdoc! {}, |inner, _| rawdoc! {"0": [inner]});
    let filter = RawDocumentBuf::from_iter([(CString::try_from(["0"; 150].join(".")).unwrap(), 1)]);
    assert!(!Filter::parse(&filter, &Default::default()).unwrap().matches(&document).unwrap());
}

#[test]
fn refusals_name_the_operator() {
    let regex = Regex { pattern: cstr!("a").into(), options: cstr!("").into() };
    let cases = [
        (rawdoc! {"$or": []}, Code::BAD_VALUE, "$or"),
        (rawdoc! {"$and": [1]}, Code::BAD_VALUE, "$and"),
        (rawdoc! {"$foo": 1}, Code::BAD_VALUE, "$foo"),
        (rawdoc! {"v": {"$not": 1}}, Code::BAD_VALUE, "$not"),
        (rawdoc! {"v": {"$in": [{"$gt": 1}]}}, Code::BAD_VALUE, "$in"),
        (rawdoc! {"v": {"$gt": 1, "w": 1}}, Code::BAD_VALUE, "w"),
        (rawdoc! {"v": {"$size": 1}}, Code::NOT_IMPLEMENTED, "$size"),
        (rawdoc! {"$expr": true}, Code::NOT_IMPLEMENTED, "$expr"),
        (rawdoc! {"v": regex.clone()}, Code::NOT_IMPLEMENTED, "$regex"),
        (rawdoc! {"v": {"$in": [regex]}}, Code::NOT_IMPLEMENTED, "$regex"),
    ];
    for (filter, code, name) in cases {
        let error = Filter::parse(&filter, &Default::default()).unwrap_err();
        assert!(error.code == code && error.message.contains(name), "{error:?}");
    }
}

#[test]
fn bounds_are_tight_for_ranges_and_lists() {
    let filter = rawdoc! {"v": {"$gt": 1, "$lte": 6}, "$or": [{"v": {"$lt": 4}}, {"v": {"$in": [6, 7]}}], "w": 1};
    let filter = Filter::parse(&filter, &Default::default()).unwrap();
    let bounds = filter.bounds("v").unwrap();
    let inside = |value: &i32| bounds.iter().any(|interval| interval.contains(&key_of(Value::Int32(*value))));
    assert_eq!((0..9).filter(inside).collect::<Vec<_>>(), [2, 3, 6]);
    assert_eq!((filter.points("v"), filter.bounds("x")), (None, None));
    assert_eq!(filter.equality("w"), Some(Value::Int32(1)));
}

fn scalars() -> Vec<RawBson> {
    let mut scalars = vec![RawBson::MinKey, RawBson::Null, rawbson!(f64::NAN), rawbson!("a"), RawBson::MaxKey];
    scalars.extend([rawbson!(1), rawbson!(1.0), rawbson!(2), rawbson!(3.5), rawbson!({"a": 1})]);
    scalars
}

fn random_filter(rng: &mut Rng, depth: u8) -> RawDocumentBuf {
    let (operator, operand) = match rng.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => (cstr!("$in"), rawbson!([rng.choice(scalars()).unwrap(), rng.choice(scalars()).unwrap()])),
        1..4 => {
            let names = [cstr!("$eq"), cstr!("$ne"), cstr!("$gt"), cstr!("$gte"), cstr!("$lt"), cstr!("$lte")];
            (rng.choice(names).unwrap(), rng.choice(scalars()).unwrap())
        }
        4 | 5 => return rawdoc! {"$and": [random_filter(rng, depth - 1), random_filter(rng, depth - 1)]},
        _ => return rawdoc! {"$or": [random_filter(rng, depth - 1), random_filter(rng, depth - 1)]},
    };
    rawdoc! {"v": RawDocumentBuf::from_iter([(operator, operand)])}
}

#[test]
fn bounds_and_points_never_exclude_a_match() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let filter = Filter::parse(&random_filter(&mut rng, 3), &Default::default()).unwrap();
        for value in scalars().iter().filter(|&value| filter.matches(&rawdoc! {"v": value.clone()}).unwrap()) {
            let holder = rawdoc! {"v": value.clone()};
            let value = crate::find(&holder, "v").unwrap().value();
            if let Some(bounds) = filter.bounds("v") {
                assert!(bounds.windows(2).all(|pair| pair[0].end <= pair[1].start), "{filter:?}");
                assert!(bounds.iter().any(|interval| interval.contains(&key_of(value))), "{value:?} {filter:?}");
            }
            if let Some(points) = filter.points("v") {
                assert!(points.iter().any(|&point| compare(point, value).is_eq()), "{value:?} {filter:?}");
            }
        }
    }
}
