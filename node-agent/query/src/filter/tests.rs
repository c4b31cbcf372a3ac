//! What recorded cases cannot show: what a planner learns from a filter, limits and large inputs.

use bson::raw::{CString, RawArrayBuf, cstr};
use bson::{RawBson, RawDocumentBuf, Regex, rawbson, rawdoc};
use fastrand::Rng;

use super::*;
use crate::index::{IndexSpec, Keys};
use crate::testing::{filter, key_of, nested};
use crate::{MAX_DOCUMENT_DEPTH, find};

fn named(name: &str, value: impl Into<RawBson>) -> RawDocumentBuf {
    RawDocumentBuf::from_iter([(CString::try_from(name).unwrap(), value.into())])
}

fn regex(pattern: &str, options: &str) -> RawBson {
    Regex { pattern: pattern.try_into().unwrap(), options: options.try_into().unwrap() }.into()
}

fn random_value(rng: &mut Rng, depth: u8) -> RawBson {
    match rng.u8(..if depth == 0 { 4 } else { 10 }) {
        0 | 1 => rng.i32(0..3).into(),
        2 => rng.choice([RawBson::Null, RawBson::Null, RawBson::MinKey, RawBson::MaxKey, RawBson::Undefined]).unwrap(),
        3 => rng.choice([rawbson!(f64::NAN), rawbson!(1.0), rawbson!("a"), rawbson!("ab"), regex("^a", "")]).unwrap(),
        4..7 => named(rng.choice(["b", "b", "b", "c"]).unwrap(), random_value(rng, depth - 1)).into(),
        _ => RawArrayBuf::from_iter((0..rng.u8(..3)).map(|_| random_value(rng, depth - 1))).into(),
    }
}

fn random_operators(rng: &mut Rng, depth: u8) -> RawDocumentBuf {
    let operators = (0..rng.u8(1..3)).map(|_| {
        let list = |rng: &mut Rng| rawbson!([random_value(rng, 0), random_value(rng, 1)]);
        let comparisons = [cstr!("$eq"), cstr!("$ne"), cstr!("$gt"), cstr!("$gte"), cstr!("$lt"), cstr!("$lte")];
        match rng.u8(..if depth == 0 { 9 } else { 13 }) {
            0..4 => (rng.choice(comparisons).unwrap(), random_value(rng, 0)),
            4 => (rng.choice(comparisons).unwrap(), random_value(rng, 2)),
            5 => (rng.choice([cstr!("$in"), cstr!("$nin"), cstr!("$all")]).unwrap(), list(rng)),
            6 => (cstr!("$exists"), rng.bool().into()),
            7 => (cstr!("$type"), rng.choice(["null", "int", "array", "object", "undefined", "regex"]).unwrap().into()),
            8 => (cstr!("$regex"), rng.choice(["^a", "^ab?", "^ab", "b", "^b|a", "^a$"]).unwrap().into()),
            9 | 10 => (cstr!("$not"), random_operators(rng, depth - 1).into()),
            11 => (cstr!("$elemMatch"), random_operators(rng, depth - 1).into()),
            _ => (cstr!("$elemMatch"), random_filter(rng, &["b"], depth - 1).into()),
        }
    });
    operators.collect()
}

fn random_filter(rng: &mut Rng, paths: &[&str], depth: u8) -> RawDocumentBuf {
    let path = *rng.choice(paths).unwrap();
    match rng.u8(..if depth == 0 { 7 } else { 10 }) {
        0..6 => named(path, random_operators(rng, depth)),
        6 => {
            let operands = rawbson!([format!("${path}"), {"$literal": random_value(rng, 0)}]);
            named("$expr", named(rng.choice(["$eq", "$gt", "$gte", "$lt", "$lte", "$ne"]).unwrap(), operands))
        }
        _ => {
            let branches = rawbson!([random_filter(rng, paths, depth - 1), random_filter(rng, paths, depth - 1)]);
            named(rng.choice(["$and", "$and", "$or", "$or", "$nor"]).unwrap(), branches)
        }
    }
}

/// Documents, and the filters that parse.
fn samples(filters: usize, depth: u8) -> (Vec<RawDocumentBuf>, Vec<(Filter, bson::Document)>) {
    let mut rng = Rng::with_seed(1);
    let documents = (0..120).map(|_| named("a", random_value(&mut rng, 3))).chain([rawdoc! {}]).collect();
    let sources = (0..filters).map(|_| random_filter(&mut rng, &["a", "a.b"], depth));
    let parse = |source: RawDocumentBuf| {
        Some((Filter::parse(&source, &Variables::default()).ok()?, source.as_ref().try_into().unwrap()))
    };
    (documents, sources.filter_map(parse).collect())
}

fn keys_of(path: &str, sparse: bool, document: &RawDocument) -> Keys {
    let mut keys = Keys::default();
    let index = IndexSpec::parse(&rawdoc! {"key": named(path, 1), "name": "i", "sparse": sparse}).unwrap();
    index.keys(document, &mut keys).map(|()| keys).unwrap()
}

#[test]
fn bounds_hold_a_key_of_every_match() {
    let (documents, filters) = samples(2500, 2);
    for path in ["a", "a.b"] {
        let keys: Vec<_> = documents.iter().map(|it| (keys_of(path, false, it), keys_of(path, true, it))).collect();
        for (filter, source) in &filters {
            let bounds = [false, true].map(|multikey| filter.index_bounds(path, multikey));
            assert!(bounds.iter().flatten().all(|set| set.is_sorted_by(|a, b| a.end <= b.start)), "{source}");
            let points = filter.points(path).map(|points| points.into_iter().map(Interval::point).collect());
            let (is_decided, may_miss) = (filter.is_decided_by(&[path]), filter.may_match_missing(path));
            for (document, (keys, sparse_keys)) in documents.iter().zip(&keys) {
                let holds = |set: &Option<Vec<Interval>>| {
                    set.as_ref().is_none_or(|set| keys.iter().any(|key| set.iter().any(|range| range.contains(key))))
                };
                let is_single = !keys.marks.has_arrays();
                let is_right = match filter.matches(document).unwrap() {
                    true if !may_miss && sparse_keys.iter().next().is_none() => false,
                    true => holds(&bounds[1]) && (!is_single || (holds(&bounds[0]) && holds(&points))),
                    false => !(is_single && is_decided && holds(&bounds[0])),
                };
                assert!(is_right, "{path} of {:?} in {source}", bson::Document::try_from(document.as_ref()));
            }
        }
    }
}

#[test]
fn branches_and_implied_filters_hold_every_match() {
    let (documents, filters) = samples(700, 1);
    let matches = |filter: &Filter| -> Vec<_> { documents.iter().map(|it| filter.matches(it).unwrap()).collect() };
    let partial = filters.iter().filter(|(filter, _)| filter.check_partial().is_ok());
    let partial: Vec<_> = partial.map(|(filter, source)| (filter, source, matches(filter))).collect();
    let mut implied = 0;
    for (filter, source) in &filters {
        let found = matches(filter);
        for (_, other, wider) in partial.iter().filter(|(other, ..)| filter.implies(other)) {
            assert!(found.iter().zip(wider).all(|(found, wider)| found <= wider), "{source} implies {other}");
            implied += 1;
        }
        if let Some(branches) = filter.or_branches() {
            let in_a_branch = |document| branches.iter().any(|branch| branch.matches(document).unwrap());
            assert!(documents.iter().zip(&found).all(|(document, found)| !found || in_a_branch(document)), "{source}");
        }
    }
    assert!(implied > 1000, "{implied}");
}

#[test]
fn a_field_passes_undecoded_as_its_value_does() {
    use search::Accept;
    let edge = 1i64 << 53;
    let integers = [i64::MIN, -edge - 1, -edge, -1, 0, 1, 256, edge, edge + 1, i64::MAX];
    let numbers = integers.map(|it| [rawbson!(it), rawbson!(it as i32), rawbson!(it as f64)]);
    let mut values = numbers.concat();
    values.extend(integers.map(|it| bson::DateTime::from_millis(it).into()));
    values.extend([f64::NAN, f64::INFINITY, -0.0, 0.5].map(RawBson::from));
    values.extend(["", "a", "a\0", "ab", "b", "é", "a long text", "a long test"].map(RawBson::from));
    values.extend([*b"aaaaaaaaaaaz", *b"zaaaaaaaaaaa"].map(|id| bson::oid::ObjectId::from_bytes(id).into()));
    values.extend(["1", "NaN"].map(|text| text.parse::<bson::Decimal128>().unwrap().into()));
    values.extend([true.into(), false.into(), RawBson::Symbol("a".into()), rawbson!({}), rawbson!([1])]);
    values.extend([RawBson::Null, RawBson::MinKey, RawBson::MaxKey]);

    let mut rng = Rng::with_seed(1);
    let mut conditions = vec![rawdoc! {"$exists": true}];
    for (at, value) in values.iter().enumerate() {
        conditions.extend(["$eq", "$gt", "$gte", "$lt", "$lte"].map(|operator| named(operator, value.clone())));
        for reach in [4, 12, values.len()] {
            let members = (0..rng.u8(..9)).map(|_| values[(at + rng.usize(..reach)) % values.len()].clone());
            conditions.push(rawdoc! {"$in": RawArrayBuf::from_iter(members)});
        }
    }
    let values = named("all", RawArrayBuf::from_iter(values));
    for condition in conditions {
        let Node::Field(_, test) = filter(&named("a", condition)).root else { continue };
        for field in crate::fields(find(&values, "all").unwrap().array().unwrap()) {
            assert_eq!((&test).field(field), test.passes(Some(field.value())), "{:?} in {test:?}", field.value());
        }
    }
}

#[test]
fn the_order_of_conditions_changes_no_result() {
    let (documents, filters) = samples(1000, 1);
    for pair in filters.windows(2) {
        let both = pair[0].0.clone().and(pair[1].0.clone());
        for document in &documents {
            let as_written = both.root.matches(Value::Document(document));
            assert_eq!(both.matches(document), as_written, "{} and {}", pair[0].1, pair[1].1);
        }
    }
}

#[test]
fn an_equality_does_not_hide_an_error_before_it() {
    let failing = rawdoc! {"$or": [{"$expr": {"$divide": [1, "$a"]}}, {"a": 1}], "b": 1};
    assert!(filter(&failing).matches(&rawdoc! {"a": 0, "b": 2}).is_err());
}

#[test]
fn bounds_are_tight() {
    let cases: [(_, _, &[i32]); 8] = [
        (rawdoc! {"v": {"$gt": 1, "$lte": 6}, "$or": [{"v": {"$lt": 4}}, {"v": {"$in": [6, 7]}}]}, false, &[2, 3, 6]),
        (rawdoc! {"v": {"$nin": [0, 1, 2, 3], "$not": {"$gt": 5}}}, false, &[4, 5]),
        (rawdoc! {"$expr": {"$and": [{"$gt": ["$v", 2]}, {"$gt": [5, "$v"]}]}}, false, &[3, 4]),
        (rawdoc! {"v": {"$gt": 5, "$lt": 7}}, true, &[6, 7]),
        (rawdoc! {"v": {"$elemMatch": {"$gt": 5, "$lt": 7}}}, true, &[6]),
        (rawdoc! {"v": {"$gt": 1, "$all": [3, 4]}}, true, &[3]),
        (rawdoc! {"v": [2, 5]}, true, &[2]),
        (rawdoc! {"v": {"$type": "string"}}, true, &[]),
    ];
    for (source, multikey, expected) in cases {
        let bounds = filter(&source).index_bounds("v", multikey).unwrap();
        let inside = |value: &i32| bounds.iter().any(|interval| interval.contains(&key_of(Value::Int32(*value))));
        assert_eq!((0..8).filter(inside).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn an_equality_on_a_document_fixes_its_fields() {
    let filter = Filter::parse(&rawdoc! {"m": {"k": 9, "list": [1], "n": {"x": 2}}}, &Default::default()).unwrap();
    let fixed = ["m.k", "m.n.x", "m.list", "m.list.0", "m.other", "mk"].map(|path| filter.equality(path));
    assert_eq!(fixed, [Some(Value::Int32(9)), Some(Value::Int32(2)), None, None, None, None]);
}

#[test]
fn an_anchored_pattern_bounds_its_prefix() {
    let cases =
        [(r"^ab\.c\d", "", "ab.c"), ("^abc*", "", "ab"), (r"^ab\E?", "", "a"), ("^a", "i", ""), ("^a", "m", "")];
    for (pattern, options, prefix) in cases {
        assert_eq!(filter(&named("v", regex(pattern, options))).bounds("v").unwrap()[0], Interval::of_prefix(prefix));
    }
}

#[test]
fn numeric_parts_do_not_multiply_the_work() {
    let document = (0..89).fold(rawdoc! {}, |inner, _| rawdoc! {"0": [inner]});
    assert!(!filter(&named(&["0"; 199].join("."), 1)).matches(&document).unwrap());
}

#[test]
fn long_lists_meet_long_arrays() {
    let numbers = |count| RawArrayBuf::from_iter(0..count);
    let document = rawdoc! {"a": numbers(50_000)};
    assert!(filter(&rawdoc! {"a": {"$all": numbers(50_000)}}).matches(&document).unwrap());
    assert!(!filter(&rawdoc! {"a": {"$all": RawArrayBuf::from_iter(-1..50_000)}}).matches(&document).unwrap());
    assert!(filter(&rawdoc! {"$jsonSchema": {"properties": {"a": {"uniqueItems": true}}}}).matches(&document).unwrap());
    let others = RawArrayBuf::from_iter((0..20_000).map(|number| rawdoc! {"a": {"$ne": number}}));
    assert_eq!(filter(&rawdoc! {"$and": others}).bounds("a").unwrap().len(), 20_001);
}

#[test]
fn the_deepest_filters_fit_the_stack() {
    let wrap = |name, inner| (0..MAX_DOCUMENT_DEPTH + 16).fold(inner, |inner, _| named(name, inner));
    let arrays = (1..MAX_DOCUMENT_DEPTH).fold(rawbson!(1), |inner, _| rawbson!([inner]));
    let validators = [
        named("a", wrap("$not", rawdoc! {"$eq": 2})),
        named("a", wrap("$elemMatch", rawdoc! {"$eq": 2})),
        named("$jsonSchema", wrap("not", rawdoc! {"required": ["b"]})),
        rawdoc! {"$jsonSchema": {"additionalProperties": wrap("items", rawdoc! {"type": "array"}), "required": ["b"]}},
        named(
            "$jsonSchema",
            (0..190).fold(rawdoc! {}, |inner, _| rawdoc! {"additionalProperties": inner, "maxProperties": 0}),
        ),
    ];
    for validator in validators {
        filter(&validator).index_bounds("a", true);
        for document in [named("a", arrays.clone()), nested(MAX_DOCUMENT_DEPTH)] {
            let error = Validator::parse(&validator).unwrap().check(&document).unwrap_err();
            assert_eq!(error.code, Code::DOCUMENT_VALIDATION_FAILURE);
        }
    }
}

#[test]
fn a_report_cannot_multiply_a_large_value() {
    let rules = RawArrayBuf::from_iter(vec![rawdoc! {"enum": [1]}; 10_000]);
    let validator = Validator::parse(&rawdoc! {"$jsonSchema": {"allOf": rules}}).unwrap();
    let details = validator.check(&rawdoc! {"_id": 1, "a": "x".repeat(10_000)}).unwrap_err().details.unwrap();
    let info = find(crate::document(&details).unwrap(), "errInfo").unwrap().document().unwrap();
    assert!(details.len() < 1000 && find(info, "failingDocumentId").is_some());
}

#[test]
fn what_is_out_of_scope_is_refused_by_name() {
    let cases = [
        (rawdoc! {"$where": "true"}, "$where"),
        (rawdoc! {"$text": {"$search": "a"}}, "$text"),
        (rawdoc! {"v": {"$maxDistance": 1, "$near": [0, 0]}}, "$near"),
        (rawdoc! {"v": {"$geoWithin": {}}}, "$geoWithin"),
        (rawdoc! {"$jsonSchema": {"encrypt": {}}}, "encrypt"),
    ];
    for (source, name) in cases {
        let error = Filter::parse(&source, &Variables::default()).unwrap_err();
        assert!(error.code == Code::NOT_IMPLEMENTED && error.message.contains(name), "{error:?}");
    }
}
