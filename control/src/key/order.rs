//! MongoDB's order of values, with binary string comparison.

use std::cmp::Ordering;

use bson::raw::{RawBsonRef, RawDocument};

use super::{bson_bytes, number, stored_length};

/// Where a value's type sorts. These are MongoDB's own numbers, since its hash includes them.
pub fn rank(value: RawBsonRef<'_>) -> i32 {
    match value {
        RawBsonRef::MinKey => -1,
        RawBsonRef::Undefined => 0,
        RawBsonRef::Null => 5,
        RawBsonRef::Int32(_) | RawBsonRef::Int64(_) | RawBsonRef::Double(_) | RawBsonRef::Decimal128(_) => 10,
        RawBsonRef::String(_) | RawBsonRef::Symbol(_) => 15,
        RawBsonRef::Document(_) => 20,
        RawBsonRef::Array(_) => 25,
        RawBsonRef::Binary(_) => 30,
        RawBsonRef::ObjectId(_) => 35,
        RawBsonRef::Boolean(_) => 40,
        RawBsonRef::DateTime(_) => 45,
        RawBsonRef::Timestamp(_) => 47,
        RawBsonRef::RegularExpression(_) => 50,
        RawBsonRef::DbPointer(_) => 55,
        RawBsonRef::JavaScriptCode(_) => 60,
        RawBsonRef::JavaScriptCodeWithScope(_) => 65,
        RawBsonRef::MaxKey => 127,
    }
}

/// A total order: NaN equals itself and is below every other number.
pub fn compare(a: RawBsonRef<'_>, b: RawBsonRef<'_>) -> Ordering {
    rank(a).cmp(&rank(b)).then_with(|| compare_within_rank(a, b))
}

fn compare_within_rank(a: RawBsonRef<'_>, b: RawBsonRef<'_>) -> Ordering {
    use RawBsonRef::*;
    match (a, b) {
        (Int32(_) | Int64(_) | Double(_) | Decimal128(_), _) => number::compare(a, b),
        (String(a) | Symbol(a) | JavaScriptCode(a), String(b) | Symbol(b) | JavaScriptCode(b)) => a.cmp(b),
        (Document(a), Document(b)) => compare_documents(a, b),
        (Array(a), Array(b)) => compare_in_turn(a.into_iter().flatten(), b.into_iter().flatten(), compare),
        (Binary(a), Binary(b)) => {
            (stored_length(a), u8::from(a.subtype), a.bytes).cmp(&(stored_length(b), b.subtype.into(), b.bytes))
        }
        (ObjectId(a), ObjectId(b)) => a.cmp(&b),
        (Boolean(a), Boolean(b)) => a.cmp(&b),
        (DateTime(a), DateTime(b)) => a.cmp(&b),
        (Timestamp(a), Timestamp(b)) => (a.time, a.increment).cmp(&(b.time, b.increment)),
        (RegularExpression(a), RegularExpression(b)) => (a.pattern, a.options).cmp(&(b.pattern, b.options)),
        (DbPointer(_), DbPointer(_)) => {
            let (a, b) = (bson_bytes(a), bson_bytes(b));
            (a.len(), a).cmp(&(b.len(), b))
        }
        (JavaScriptCodeWithScope(a), JavaScriptCodeWithScope(b)) => {
            a.code.cmp(b.code).then_with(|| compare_documents(a.scope, b.scope))
        }
        // The remaining ranks hold one value each.
        _ => Ordering::Equal,
    }
}

fn compare_documents(a: &RawDocument, b: &RawDocument) -> Ordering {
    compare_in_turn(a.iter().flatten(), b.iter().flatten(), |(a_name, a), (b_name, b)| {
        (rank(a), a_name).cmp(&(rank(b), b_name)).then_with(|| compare_within_rank(a, b))
    })
}

fn compare_in_turn<T>(
    mut a: impl Iterator<Item = T>,
    mut b: impl Iterator<Item = T>,
    compare: impl Fn(T, T) -> Ordering,
) -> Ordering {
    loop {
        match (a.next(), b.next()) {
            (Some(a), Some(b)) => match compare(a, b) {
                Ordering::Equal => {}
                unequal => return unequal,
            },
            (a, b) => return a.is_some().cmp(&b.is_some()),
        }
    }
}
