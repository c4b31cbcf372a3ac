//! An index's key pattern, such as `{a: 1, b: -1}`.

use ballast_control::key::{self, is_nan, rank};
use bson::RawDocument;

use crate::path::{self, Path};
use crate::{Code, Error, Field, Result, Value, compare, fields};

/// MongoDB's limit.
const MAX_COLUMNS: usize = 32;
const ZERO: Value<'static> = Value::Int32(0);

/// One field of a pattern.
#[derive(Clone, Debug)]
pub struct Column {
    pub path: String,
    pub order: Order,
    pub(super) parts: Path,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
    Hashed,
}

impl Order {
    /// Appends a value's part of an index key.
    #[inline]
    pub fn encode(self, value: Value<'_>, out: &mut Vec<u8>) {
        let start = out.len();
        key::encode(if self == Self::Hashed { Value::Int64(key::hash(value)) } else { value }, out);
        if self == Self::Descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

/// The name that drivers give an index, such as `a_1_b_-1`.
pub fn default_name(pattern: &RawDocument) -> String {
    let name = |field: Field<'_>| match field.value() {
        Value::String(kind) => format!("{}_{kind}", field.name()),
        Value::Int32(number) => format!("{}_{number}", field.name()),
        Value::Int64(number) => format!("{}_{number}", field.name()),
        Value::Double(number) => format!("{}_{number}", field.name()),
        _ => format!("{}_", field.name()),
    };
    fields(pattern).map(name).collect::<Vec<_>>().join("_")
}

pub(super) fn is_number(value: Value<'_>) -> bool {
    rank(value) == rank(ZERO)
}

pub(super) fn cannot_create(message: impl Into<String>) -> Error {
    Error::new(Code::CANNOT_CREATE_INDEX, message)
}

pub(super) fn parse(pattern: &RawDocument) -> Result<Vec<Column>> {
    if pattern.is_empty() {
        return Err(cannot_create("an index needs at least one field"));
    }
    if fields(pattern).nth(MAX_COLUMNS).is_some() {
        return Err(Error::new(Code(13103), format!("an index has more than {MAX_COLUMNS} fields")));
    }
    let kinds: Vec<_> = fields(pattern).filter_map(|field| field.value().as_str()).collect();
    if kinds.iter().any(|kind| *kind != kinds[0]) {
        return Err(cannot_create("an index cannot be of several special types"));
    }
    let columns = fields(pattern).map(|field| column(&field)).collect::<Result<_>>()?;
    if kinds.len() > 1 {
        return Err(Error::new(Code(31303), "only one field of an index can be hashed"));
    }
    Ok(columns)
}

fn column(field: &Field<'_>) -> Result<Column> {
    let path = field.name();
    let order =
        match field.value() {
            Value::String("hashed") => Order::Hashed,
            Value::String(kind @ ("text" | "2d" | "2dsphere" | "2dsphere_bucket" | "geoHaystack" | "columnstore")) => {
                return Err(Error::unsupported(format!("a {kind} index")));
            }
            value if is_number(value) && !is_nan(value) && compare(value, ZERO).is_ne() => {
                if compare(value, ZERO).is_gt() { Order::Ascending } else { Order::Descending }
            }
            _ => {
                let message = format!("the index field '{path}' needs a positive or negative number, or \"hashed\"");
                return Err(cannot_create(message));
            }
        };
    let parts = path::split(path)?;
    if parts.last().is_some_and(|part| part == "$**") {
        return Err(Error::unsupported("a wildcard index"));
    }
    let is_illegal = |(position, part): (usize, &String)| {
        part.is_empty() || (part.starts_with('$') && (position == 0 || !path::is_reference_field(part)))
    };
    if path == "_fts" || parts.iter().enumerate().any(is_illegal) {
        return Err(cannot_create(format!("'{path}' cannot be a field of an index")));
    }
    Ok(Column { path: path.into(), order, parts })
}
