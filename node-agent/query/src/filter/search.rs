//! The values that a path reaches, through arrays.

use ballast_control::value::Fields;
use bson::RawDocument;
use bson::spec::ElementType;
use rustc_hash::FxHashSet;

use crate::{Field, Result, Value, fields, path};

/// The routes to an element can double with each part of a path. Up to this many parts, that is cheaper than
/// remembering them.
const SHORT_PATH: usize = 4;

/// Says which of the values that a path reaches is the one looked for.
pub(super) trait Accept<'a> {
    /// None is a missing value.
    fn value(&mut self, found: Option<Value<'a>>) -> Result<bool>;

    #[inline]
    fn field(&mut self, field: Field<'a>) -> Result<bool> {
        self.value(Some(field.value()))
    }
}

impl<'a, F: FnMut(Option<Value<'a>>) -> Result<bool>> Accept<'a> for F {
    #[inline]
    fn value(&mut self, found: Option<Value<'a>>) -> Result<bool> {
        self(found)
    }
}

/// The field at the end of a path, or else the first array on it with the parts that are left. None if it is missing.
pub(super) type Reached<'a, 'p> = Option<(Field<'a>, &'p [String])>;

/// Follows a path, which has at least one part, through documents.
#[inline(always)]
pub(super) fn descend<'a, 'p>(mut fields: Fields<'a>, mut path: &'p [String]) -> Reached<'a, 'p> {
    loop {
        let field = fields.named(path.split_off_first()?)?;
        if path.is_empty() || field.is(ElementType::Array) {
            return Some((field, path));
        }
        fields = field.document_fields()?;
    }
}

/// Looks along one path for a value that `accept` takes.
pub(super) struct Search<F> {
    accept: F,
    /// Whether an array at the end of the path is offered only as a whole, and not also element by element.
    whole_arrays: bool,
    /// After a find, its index in the outermost array that the path did not enter by number.
    pub(super) position: Option<usize>,
    /// The array elements entered by number, with the length of the path left. A numeric part is both an index and a
    /// name, so there can be many routes to one.
    tried: Option<FxHashSet<(*const u8, usize)>>,
}

impl<'a, F: Accept<'a>> Search<F> {
    #[inline]
    pub(super) fn new(whole_arrays: bool, accept: F) -> Self {
        Self { accept, whole_arrays, position: None, tried: None }
    }

    #[inline]
    pub(super) fn finds(&mut self, value: Value<'a>, path: &[String]) -> Result<bool> {
        match (value, path) {
            (Value::Array(array), _) => self.in_array(array, path),
            (_, []) => self.accept.value(Some(value)),
            (Value::Document(document), _) => self.finds_from(descend(fields(document), path)),
            _ => self.accept.value(None),
        }
    }

    #[inline(always)]
    pub(super) fn finds_from(&mut self, reached: Reached<'a, '_>) -> Result<bool> {
        let Some((field, rest)) = reached else { return self.accept.value(None) };
        if field.is(ElementType::Array)
            && let Some(array) = field.array()
        {
            return self.in_array(array, rest);
        }
        self.accept.field(field)
    }

    fn in_array(&mut self, array: &'a RawDocument, path: &[String]) -> Result<bool> {
        // MongoDB ignores a last dot after an array.
        if !path.is_empty() && path != [""] {
            return self.in_elements(array, path);
        }
        if !self.whole_arrays {
            for (position, element) in fields(array).enumerate() {
                if self.accept.field(element)? {
                    self.position = Some(position);
                    return Ok(true);
                }
            }
        }
        self.accept.value(Some(Value::Array(array)))
    }

    /// Elements that are not documents count only when the path names them by index: they are not even missing.
    fn in_elements(&mut self, array: &'a RawDocument, path: &[String]) -> Result<bool> {
        let index = path::index(&path[0]);
        for (position, element) in fields(array).enumerate() {
            if let Some(document) = element.document()
                && self.finds(Value::Document(document), path)?
            {
                self.position = Some(position);
                return Ok(true);
            }
            if index == Some(position) && self.in_numbered(&element, &path[1..])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn in_numbered(&mut self, element: &Field<'a>, path: &[String]) -> Result<bool> {
        if path.len() > SHORT_PATH && !self.tried.get_or_insert_default().insert((element.bytes.as_ptr(), path.len())) {
            return Ok(false);
        }
        match element.value() {
            value if path.is_empty() => self.accept.value(Some(value)),
            value @ Value::Document(_) => self.finds(value, path),
            Value::Array(array) => self.in_elements(array, path),
            _ => Ok(false),
        }
    }
}

/// Visits all that a path reaches. None is a missing value.
pub(super) fn visit_all<'a>(
    subject: Value<'a>,
    path: &[String],
    whole_arrays: bool,
    mut visit: impl FnMut(Option<Value<'a>>),
) {
    let refuse = |found: Option<Value<'a>>| {
        visit(found);
        Ok(false)
    };
    // Only `refuse` could find something, or fail.
    _ = Search::new(whole_arrays, refuse).finds(subject, path);
}

/// Visits each value for which an `$eq` on `path` matches the document. A missing value counts as null.
pub(crate) fn equality_candidates<'a>(document: &'a RawDocument, path: &[String], visit: &mut impl FnMut(Value<'a>)) {
    visit_all(Value::Document(document), path, false, |found| visit(found.unwrap_or(Value::Null)));
}
