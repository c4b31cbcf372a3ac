use bson::{Decimal128, rawdoc};

use super::*;
use crate::MAX_DOCUMENT_BYTES;
use crate::testing::nested;

fn apply(document: &RawDocument, update: &RawDocument) -> Result<Option<RawDocumentBuf>> {
    Ok(Update::parse(update)?.apply(document)?.map(|updated| updated.document))
}

fn upsert(filter: RawDocumentBuf, update: RawDocumentBuf) -> Result<RawDocumentBuf, Code> {
    Update::parse(&update)
        .unwrap()
        .upsert(&Filter::parse(&filter, &Default::default()).unwrap())
        .map_err(|error| error.code)
}

fn decimal(text: &str) -> Decimal128 {
    text.parse().unwrap()
}

#[test]
fn fields_change_in_place_and_new_ones_follow_in_name_order() {
    let cases = [
        (
            rawdoc! {"z": 1, "y": 1},
            rawdoc! {"$set": {"b.c": 1, "y": "s", "10": 1, "9": 1}, "$inc": {"b.a": 2}},
            rawdoc! {"z": 1, "y": "s", "9": 1, "10": 1, "b": {"a": 2, "c": 1}},
        ),
        (rawdoc! {"a": [1]}, rawdoc! {"$set": {"a.3.b": 9, "a.1": 2}}, rawdoc! {"a": [1, 2, null, {"b": 9}]}),
        (rawdoc! {"a": [1, 2], "b": 1}, rawdoc! {"$unset": {"a.0": 1, "b": 1}}, rawdoc! {"a": [null, 2]}),
        (rawdoc! {"a": 1}, rawdoc! {"$set": {"a": 1.0}}, rawdoc! {"a": 1.0}),
        (rawdoc! {"a": i32::MAX}, rawdoc! {"$inc": {"a": 1}}, rawdoc! {"a": 1i64 << 31}),
        (rawdoc! {"a": 1}, rawdoc! {"$inc": {"a": 0.5}}, rawdoc! {"a": 1.5}),
        (rawdoc! {"a": 1}, rawdoc! {"$inc": {"a": decimal("0.10")}}, rawdoc! {"a": decimal("1.10")}),
        (rawdoc! {"a": 0.1}, rawdoc! {"$inc": {"a": decimal("1")}}, rawdoc! {"a": decimal("1.100000000000000")}),
        (rawdoc! {"a": f64::INFINITY}, rawdoc! {"$inc": {"a": decimal("1")}}, rawdoc! {"a": decimal("Infinity")}),
        (rawdoc! {"_id": 1, "a": 1}, rawdoc! {"b": 2}, rawdoc! {"_id": 1, "b": 2}),
        (rawdoc! {"_id": 1, "a": 1}, rawdoc! {"b": 2, "_id": 1}, rawdoc! {"_id": 1, "b": 2}),
    ];
    for (document, update, expected) in cases {
        assert_eq!(apply(&document, &update), Ok(Some(expected)));
    }
}

#[test]
fn an_update_that_changes_nothing_says_so() {
    let document = rawdoc! {"_id": 1, "a": 1, "n": f64::NAN, "list": [1]};
    let updates = [
        rawdoc! {"$set": {"_id": 1, "a": 1, "n": f64::NAN}},
        rawdoc! {"$inc": {"a": 0}},
        rawdoc! {"$unset": {"x.y": 1, "a.b": 1, "list.7": 1, "list.x": 1}},
        rawdoc! {"$setOnInsert": {"a": 2, "b": 2}, "$set": {}},
        document.clone(),
    ];
    for update in updates {
        assert_eq!(apply(&document, &update), Ok(None));
    }
}

#[test]
fn bad_updates_get_mongodb_codes() {
    let document = rawdoc! {"_id": 1, "long": i64::MAX, "text": "x", "list": [1]};
    let cases = [
        (rawdoc! {"$put": {"a": 1}}, Code::FAILED_TO_PARSE),
        (rawdoc! {"$set": 5}, Code::FAILED_TO_PARSE),
        (rawdoc! {"$set": {"a": 1}, "b": 1}, Code::UNSUPPORTED_FORMAT),
        (rawdoc! {"$push": {"list": 1}}, Code::NOT_IMPLEMENTED),
        (rawdoc! {"$set": {"list.$[]": 1}}, Code::NOT_IMPLEMENTED),
        (rawdoc! {"$set": {"a..b": 1}}, Code::EMPTY_FIELD_NAME),
        (rawdoc! {"$set": {"$a": 1}}, Code::DOLLAR_PREFIXED_FIELD_NAME),
        (rawdoc! {"$set": {"a.b": 1, "a-": 1}, "$unset": {"a": 1}}, Code::CONFLICTING_UPDATE_OPERATORS),
        (rawdoc! {"$set": {"text.b": 1}}, Code::PATH_NOT_VIABLE),
        (rawdoc! {"$set": {"list.b": 1}}, Code::PATH_NOT_VIABLE),
        (rawdoc! {"$set": {"list.99999999999": 1}}, Code::CANNOT_BACKFILL_ARRAY),
        (rawdoc! {"$inc": {"text": 1}}, Code::TYPE_MISMATCH),
        (rawdoc! {"$inc": {"long": "1"}}, Code::TYPE_MISMATCH),
        (rawdoc! {"$inc": {"long": 1}}, Code::BAD_VALUE),
        (rawdoc! {"$set": {"_id": 2}}, Code::IMMUTABLE_FIELD),
        (rawdoc! {"$unset": {"_id": 1}}, Code::IMMUTABLE_FIELD),
        (rawdoc! {"_id": 2}, Code::IMMUTABLE_FIELD),
        (rawdoc! {"$set": {"a.b": nested(99)}}, Code::OVERFLOW),
        (rawdoc! {"$set": {"a": "x".repeat(MAX_DOCUMENT_BYTES - 20)}}, Code::BSON_OBJECT_TOO_LARGE),
    ];
    for (index, (update, code)) in cases.into_iter().enumerate() {
        assert_eq!(apply(&document, &update).err().map(|error| error.code), Some(code), "case {index}");
    }
}

#[test]
fn the_description_lists_what_changed() {
    let update = Update::parse(&rawdoc! {"$set": {"a.b": 2, "same": 1, "new.x": 1}, "$unset": {"a.c": 1}}).unwrap();
    let updated = update.apply(&rawdoc! {"a": {"b": 1, "c": 1}, "same": 1}).unwrap().unwrap();
    assert_eq!(
        updated.description,
        rawdoc! {"updatedFields": {"a.b": 2, "new": {"x": 1}}, "removedFields": ["a.c"], "truncatedArrays": []}
    );
}

#[test]
fn an_upsert_starts_from_the_equalities_of_its_filter() {
    let filter = rawdoc! {"$and": [{"a.b": 1}, {"c": {"$in": [3]}}], "d": {"$gt": 1}, "e": {"$in": [4, 5]}};
    assert_eq!(
        upsert(filter, rawdoc! {"$inc": {"c": 1}, "$setOnInsert": {"z": 1}}),
        Ok(rawdoc! {"a": {"b": 1}, "c": 4, "z": 1})
    );
    assert_eq!(upsert(rawdoc! {"a": 1, "_id": 7}, rawdoc! {"b": 2}), Ok(rawdoc! {"_id": 7, "b": 2}));
    assert_eq!(upsert(rawdoc! {"a": 1, "a.b": 2}, rawdoc! {"$set": {"z": 1}}), Err(Code::NOT_SINGLE_VALUE_FIELD));
    assert_eq!(upsert(rawdoc! {"_id": 1}, rawdoc! {"$set": {"_id": 2}}), Err(Code::IMMUTABLE_FIELD));
}
