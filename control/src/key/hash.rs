//! MongoDB's hash for hashed shard keys, so that chunk bounds mean the same in both systems.

use bson::raw::{RawBsonRef, RawIter};
use md5::{Digest, Md5};

use super::{bson_bytes, number, rank};

const SEED: i32 = 0;

/// Equal values have equal hashes. A number is first truncated to an int64.
pub fn hash(value: RawBsonRef<'_>) -> i64 {
    let mut digest = Md5::new();
    digest.update(SEED.to_le_bytes());
    digest.update(rank(value).to_le_bytes());
    add_value(value, &mut digest);
    u128::from_le_bytes(digest.finalize().into()) as i64
}

fn add_value(value: RawBsonRef<'_>, digest: &mut Md5) {
    match value {
        RawBsonRef::Int32(integer) => digest.update(i64::from(integer).to_le_bytes()),
        RawBsonRef::Int64(integer) => digest.update(integer.to_le_bytes()),
        RawBsonRef::Double(double) => digest.update((double as i64).to_le_bytes()),
        RawBsonRef::Decimal128(decimal) => digest.update(number::truncate(decimal).to_le_bytes()),
        RawBsonRef::String(text) => {
            digest.update((text.len() as u32 + 1).to_le_bytes());
            digest.update(text);
            digest.update([0]);
        }
        RawBsonRef::ObjectId(id) => digest.update(id.bytes()),
        RawBsonRef::Document(document) => add_fields(document.iter_elements(), digest),
        RawBsonRef::Array(array) => add_fields(array.iter_elements(), digest),
        _ => digest.update(bson_bytes(value)),
    }
}

fn add_fields(fields: RawIter<'_>, digest: &mut Md5) {
    for field in fields.flatten() {
        let Ok(value) = field.value() else { continue };
        digest.update(rank(value).to_le_bytes());
        digest.update(field.key().as_str());
        digest.update([0]);
        add_value(value, digest);
    }
    digest.update(0i32.to_le_bytes());
}
