//! MongoDB's order of values, with binary string comparison.

use std::cmp::Ordering;

use bson::raw::RawDocument;

use super::number;
use crate::value::{Value, fields};

/// Where a value's type sorts. These are MongoDB's own numbers, since its hash includes them.
#[inline]
pub fn rank(value: Value<'_>) -> i32 {
    match value {
        Value::MinKey => -1,
        Value::Undefined => 0,
        Value::Null => 5,
        Value::Int32(_) | Value::Int64(_) | Value::Double(_) | Value::Decimal128(_) => 10,
        Value::String(_) | Value::Symbol(_) => 15,
        Value::Document(_) => 20,
        Value::Array(_) => 25,
        Value::Binary(..) => 30,
        Value::ObjectId(_) => 35,
        Value::Boolean(_) => 40,
        Value::DateTime(_) => 45,
        Value::Timestamp(_) => 47,
        Value::Regex { .. } => 50,
        Value::DbPointer(_) => 55,
        Value::Code(_) => 60,
        Value::CodeWithScope(..) => 65,
        Value::MaxKey => 127,
    }
}

/// A total order: NaN equals itself and is below every other number.
#[inline]
pub fn compare(a: Value<'_>, b: Value<'_>) -> Ordering {
    rank(a).cmp(&rank(b)).then_with(|| compare_within_rank(a, b))
}

fn compare_within_rank(a: Value<'_>, b: Value<'_>) -> Ordering {
    use Value::*;
    match (a, b) {
        (Int32(_) | Int64(_) | Double(_) | Decimal128(_), _) => number::compare(a, b),
        (String(a) | Symbol(a) | Code(a), String(b) | Symbol(b) | Code(b)) => a.cmp(b),
        (Document(a), Document(b)) => compare_documents(a, b),
        (Array(a), Array(b)) => compare_in_turn(fields(a), fields(b), |a, b| compare(a.value(), b.value())),
        (Binary(a_subtype, a), Binary(b_subtype, b)) => {
            (a.len(), u8::from(a_subtype), a).cmp(&(b.len(), b_subtype.into(), b))
        }
        (ObjectId(a), ObjectId(b)) => a.cmp(&b),
        (Boolean(a), Boolean(b)) => a.cmp(&b),
        (DateTime(a), DateTime(b)) => a.cmp(&b),
        (Timestamp(a), Timestamp(b)) => a.cmp(&b),
        (Regex { pattern, options }, Regex { pattern: b, options: b_options }) => {
            (pattern, options).cmp(&(b, b_options))
        }
        (DbPointer(a), DbPointer(b)) => (a.len(), a).cmp(&(b.len(), b)),
        (CodeWithScope(a, a_scope), CodeWithScope(b, b_scope)) => {
            a.cmp(b).then_with(|| compare_documents(a_scope, b_scope))
        }
        // The remaining ranks hold one value each.
        _ => Ordering::Equal,
    }
}

fn compare_documents(a: &RawDocument, b: &RawDocument) -> Ordering {
    compare_in_turn(fields(a), fields(b), |a, b| {
        let (a_name, a, b_name, b) = (a.name_bytes(), a.value(), b.name_bytes(), b.value());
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
