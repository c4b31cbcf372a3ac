//! What recorded cases cannot show: descriptions, limits and large inputs.

use bson::raw::{CString, RawArrayBuf};
use bson::{Bson, Document, RawBson, Timestamp, rawbson, rawdoc};
use fastrand::Rng;

use super::*;
use crate::document::{fill_empty_timestamps, next_timestamp};
use crate::testing::{filter, nested, update};

fn apply(document: &RawDocument, operators: &RawDocument) -> Result<Option<Updated>> {
    update(operators)?.apply_to(document, &filter(&rawdoc! {}))
}

fn named(name: String, value: impl Into<RawBson>) -> RawDocumentBuf {
    RawDocumentBuf::from_iter([(CString::try_from(name).unwrap(), value.into())])
}

#[test]
fn the_description_lists_what_changed() {
    let document = rawdoc! {"a": {"b": 1, "c": 1}, "same": 1, "list": [1, 2], "empty": [], "old": 1};
    let cases = [
        (
            rawdoc! {"$set": {"a.b": 2, "same": 1, "new.x": 1}, "$unset": {"a.c": 1}},
            rawdoc! {"a.b": 2, "new": {"x": 1}},
            rawbson!(["a.c"]),
        ),
        (rawdoc! {"$push": {"list": 3, "empty": 1}}, rawdoc! {"list.2": 3, "empty": [1]}, rawbson!([])),
        (rawdoc! {"$pop": {"list": 1}}, rawdoc! {"list": [1]}, rawbson!([])),
        (rawdoc! {"$max": {"list.$[]": 2}}, rawdoc! {"list.0": 2}, rawbson!([])),
        (rawdoc! {"$unset": {"list.0": 1}}, rawdoc! {"list.0": null}, rawbson!([])),
        (rawdoc! {"$rename": {"old": "a.d"}}, rawdoc! {"a.d": 1}, rawbson!(["old"])),
    ];
    for (operators, updated, removed) in cases {
        let expected = rawdoc! {"updatedFields": updated, "removedFields": removed, "truncatedArrays": []};
        assert_eq!(apply(&document, &operators).unwrap().unwrap().description, expected);
    }
}

fn random_document(rng: &mut Rng, depth: u8) -> Document {
    let mut names = ["a", "b", "c"];
    if rng.u8(..8) == 0 {
        rng.shuffle(&mut names);
    }
    let kept: Vec<_> = names.into_iter().filter(|_| rng.u8(..4) > 0).collect();
    kept.into_iter().map(|name| (name.to_owned(), random_value(rng, depth))).collect()
}

fn random_value(rng: &mut Rng, depth: u8) -> Bson {
    match rng.u8(..if depth == 0 { 1 } else { 3 }) {
        0 => rng.i32(0..2).into(),
        1 => Bson::Document(random_document(rng, depth - 1)),
        _ => Bson::Array((0..rng.u8(..4)).map(|_| random_value(rng, depth - 1)).collect()),
    }
}

/// Does what a change stream's reader would.
fn replay(document: Document, description: &RawDocument) -> Bson {
    fn at<'a>(value: &'a mut Bson, path: &str) -> &'a mut Bson {
        path.split('.').filter(|part| !part.is_empty()).fold(value, |value, part| match value {
            Bson::Array(array) => {
                let index: usize = part.parse().unwrap();
                array.resize(array.len().max(index + 1), Bson::Null);
                &mut array[index]
            }
            other => other.as_document_mut().unwrap().entry(part.to_owned()).or_insert(Bson::Null),
        })
    }
    let (mut value, description) = (Bson::from(document), Document::try_from(description).unwrap());
    for entry in description.get_array("truncatedArrays").unwrap().iter().filter_map(Bson::as_document) {
        let array = at(&mut value, entry.get_str("field").unwrap()).as_array_mut().unwrap();
        array.truncate(entry.get_i32("newSize").unwrap() as usize);
    }
    for path in description.get_array("removedFields").unwrap().iter().filter_map(Bson::as_str) {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        at(&mut value, parent).as_document_mut().unwrap().remove(name);
    }
    description
        .get_document("updatedFields")
        .unwrap()
        .iter()
        .for_each(|(path, new)| *at(&mut value, path) = new.clone());
    value
}

#[test]
fn a_description_turns_the_old_document_into_the_new() {
    let mut rng = Rng::with_seed(1);
    let raw = |document: &Document| RawDocumentBuf::try_from(document).unwrap();
    let mut checked = [0, 0];
    for _ in 0..3000 {
        let [old, other] = [(); 2].map(|()| {
            let mut document = bson::doc! {"padding": "x".repeat(1000)};
            document.extend(random_document(&mut rng, 3));
            document
        });
        let path = ["a", "b", "0", "2", "$[]"];
        let operators = ["$set", "$unset", "$inc", "$push", "$addToSet", "$pull", "$pop", "$min"];
        let operators = (0..2).map(|_| {
            let parts: Vec<_> = (0..rng.u8(1..4)).map(|_| rng.choice(path).unwrap()).collect();
            (rng.choice(operators).unwrap().to_owned(), bson::bson!({ parts.join("."): 1 }))
        });
        let by_operators = apply(&raw(&old), &raw(&operators.collect())).ok().flatten();
        let difference = description::of_difference(&raw(&old), &raw(&other));
        let by_pipeline = (!difference.is_empty()).then(|| Updated { document: raw(&other), description: difference });
        for (count, updated) in checked.iter_mut().zip([by_operators, by_pipeline]) {
            let Some(Updated { document, description }) = updated else { continue };
            assert_eq!(raw(replay(old.clone(), &description).as_document().unwrap()), document, "{old}");
            *count += 1;
        }
    }
    assert!(checked.iter().all(|&count| count > 300), "{checked:?}");
}

#[test]
fn a_description_cannot_multiply_a_long_name() {
    let name = "x".repeat(1 << 20);
    let document = named(name.clone(), RawArrayBuf::from_iter(0..100));
    let updated = apply(&document, &rawdoc! {"$inc": named(name.clone() + ".$[]", 1)}).unwrap().unwrap();
    assert_eq!(updated, Updated { document: named(name, RawArrayBuf::from_iter(1..101)), description: rawdoc! {} });
}

#[test]
fn results_are_bounded_in_size_and_depth() {
    let document = rawdoc! {"_id": 1, "list": RawArrayBuf::from_iter(0..1000)};
    let text = |bytes| "x".repeat(bytes);
    let cases = [
        (rawdoc! {"$set": {"a.b": nested(179)}}, Code::OVERFLOW),
        (rawdoc! {"$set": named(["a"; 200].join("."), 1)}, Code::OVERFLOW),
        (rawdoc! {"$set": {"a": text(MAX_DOCUMENT_BYTES - 20)}}, Code(17419)),
        (rawdoc! {"$set": {"list.$[]": text(MAX_DOCUMENT_BYTES / 2)}}, Code::BSON_OBJECT_TOO_LARGE),
        (rawdoc! {"$set": {"list.01": 7, "list.1": 8}}, Code::CONFLICTING_UPDATE_OPERATORS),
    ];
    for (index, (operators, code)) in cases.into_iter().enumerate() {
        assert_eq!(apply(&document, &operators).err().map(|error| error.code), Some(code), "case {index}");
    }
    let deepest = apply(&document, &rawdoc! {"$set": named(["a"; 180].join("."), 1)}).unwrap().unwrap().document;
    assert!(apply(&deepest, &rawdoc! {"$inc": named(["a"; 180].join("."), 1)}).unwrap().is_some());
}

#[test]
fn long_arrays_take_long_lists() {
    let numbers = |range: std::ops::Range<i32>| RawArrayBuf::from_iter(range);
    let document = rawdoc! {"a": numbers(0..100_000)};
    let cases = [
        (rawdoc! {"$addToSet": {"a": {"$each": numbers(50_000..150_000)}}}, 0..150_000),
        (rawdoc! {"$push": {"a": {"$each": numbers(-100_000..0), "$sort": 1}}}, -100_000..100_000),
        (rawdoc! {"$pullAll": {"a": numbers(10..100_000)}}, 0..10),
        (rawdoc! {"$inc": {"a.$[]": 1}}, 1..100_001),
    ];
    for (operators, expected) in cases {
        assert!(apply(&document, &operators).unwrap().unwrap().document == rawdoc! {"a": numbers(expected)});
    }
}

#[test]
fn may_change_allows_for_arrays() {
    let update = update(&rawdoc! {"$set": {"a.b": 1, "c.0.d": 1, "e.$[].f": 1}, "$rename": {"g": "h"}}).unwrap();
    let paths = ["a", "a.b.x", "a.c", "ab", "c.d", "e.f", "g", "h", "x"];
    assert_eq!(paths.into_iter().filter(|path| !update.may_change(path)).collect::<Vec<_>>(), ["a.c", "ab", "x"]);
}

#[test]
fn the_present_comes_from_the_command_and_timestamps_rise() {
    let operators = rawdoc! {"$currentDate": {"date": true, "stamp": {"$type": "timestamp"}}};
    let variables = Variables { now: 7, ..Variables::default() };
    let update = Update::parse_statement(Value::Document(&operators), None, &variables).unwrap();
    let before = next_timestamp();
    let document = update.upsert(&filter(&rawdoc! {})).unwrap();
    assert_eq!(find(&document, "date").unwrap().value(), Value::DateTime(7));
    assert!(matches!(find(&document, "stamp").unwrap().value(), Value::Timestamp(stamp) if stamp > before));

    let [empty, filled] = [0, 5].map(|increment| Timestamp { time: 0, increment });
    assert_eq!(
        fill_empty_timestamps(&rawdoc! {"_id": empty, "a": empty, "b": {"c": empty}}, || 5),
        Some(rawdoc! {"_id": empty, "a": filled, "b": {"c": empty}})
    );
}
