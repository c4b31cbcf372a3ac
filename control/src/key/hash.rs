//! MongoDB's hash for hashed shard keys, so that chunk bounds mean the same in both systems.

use bson::RawDocument;
use md5::{Digest, Md5};

use super::{number, rank};
use crate::value::{Value, fields};

const SEED: i32 = 0;

/// Equal values have equal hashes. A number is first truncated to an int64.
pub fn hash(value: Value<'_>) -> i64 {
    let mut digest = Md5::new();
    digest.update(SEED.to_le_bytes());
    digest.update(rank(value).to_le_bytes());
    add_value(value, &mut digest);
    u128::from_le_bytes(digest.finalize().into()) as i64
}

fn add_value(value: Value<'_>, digest: &mut Md5) {
    match value {
        Value::Int32(integer) => digest.update(i64::from(integer).to_le_bytes()),
        Value::Int64(integer) => digest.update(integer.to_le_bytes()),
        Value::Double(double) => digest.update((double as i64).to_le_bytes()),
        Value::Decimal128(decimal) => digest.update(number::truncate(decimal).to_le_bytes()),
        Value::String(text) => {
            digest.update((text.len() as u32 + 1).to_le_bytes());
            digest.update(text);
            digest.update([0]);
        }
        Value::ObjectId(id) => digest.update(id.bytes()),
        Value::Document(children) | Value::Array(children) => add_fields(children, digest),
        _ => digest.update(value.encoded()),
    }
}

fn add_fields(children: &RawDocument, digest: &mut Md5) {
    for field in fields(children) {
        let value = field.value();
        digest.update(rank(value).to_le_bytes());
        digest.update(field.name_bytes());
        digest.update([0]);
        add_value(value, digest);
    }
    digest.update(0i32.to_le_bytes());
}
