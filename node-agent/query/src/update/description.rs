//! A change stream's `updateDescription`.

use bson::spec::ElementType;
use bson::{RawDocument, RawDocumentBuf, rawdoc};
use rustc_hash::FxHashSet;

use crate::{Field, MAX_DOCUMENT_BYTES, Value, Writer, fields};

pub(super) struct Description {
    out: Writer,
    updated_fields: usize,
    removed: Vec<String>,
    truncated: Vec<(String, i32)>,
    /// About the size so far. Each change repeats its whole path, so this can far exceed the document.
    bytes: usize,
    limit: usize,
}

impl Description {
    pub(super) fn new() -> Description {
        let mut out = Writer::with_capacity(128);
        let updated_fields = out.open(ElementType::EmbeddedDocument, "updatedFields");
        Description {
            out,
            updated_fields,
            removed: Vec::new(),
            truncated: Vec::new(),
            bytes: 0,
            limit: MAX_DOCUMENT_BYTES,
        }
    }

    pub(super) fn update(&mut self, path: &str, kind: ElementType, value: &[u8]) {
        if self.has_room(path, value.len()) {
            self.out.put(kind, path, value);
        }
    }

    pub(super) fn remove(&mut self, path: &str) {
        if self.has_room(path, 0) {
            self.removed.push(path.into());
        }
    }

    /// Empty if it has outgrown its limit.
    pub(super) fn finish(mut self) -> RawDocumentBuf {
        if self.bytes > self.limit {
            return RawDocumentBuf::new();
        }
        self.out.close(self.updated_fields);
        let start = self.out.open(ElementType::Array, "removedFields");
        for (index, path) in self.removed.iter().enumerate() {
            self.out.value(itoa::Buffer::new().format(index), Value::String(path));
        }
        self.out.close(start);
        let start = self.out.open(ElementType::Array, "truncatedArrays");
        for (index, (path, length)) in self.truncated.into_iter().enumerate() {
            let entry = rawdoc! { "field": path, "newSize": length };
            self.out.value(itoa::Buffer::new().format(index), Value::Document(&entry));
        }
        self.out.close(start);
        self.out.finish()
    }

    fn has_room(&mut self, path: &str, value_bytes: usize) -> bool {
        self.bytes += path.len() + 2 + value_bytes;
        self.bytes <= self.limit
    }

    /// Adds the difference between two documents, if `is_describable` allows it.
    fn add_fields(&mut self, old: &RawDocument, new: &RawDocument, path: &mut String) {
        let mut rest = fields(new).peekable();
        for before in fields(old) {
            match rest.next_if(|after| after.name_bytes() == before.name_bytes()) {
                Some(after) => self.add_field(Some(before), after, path),
                None => within(path, before.name(), |path| self.remove(path)),
            }
        }
        rest.for_each(|after| self.add_field(None, after, path));
    }

    fn add_elements(&mut self, old: &RawDocument, new: &RawDocument, path: &mut String) {
        let mut rest = fields(old);
        fields(new).for_each(|after| self.add_field(rest.next(), after, path));
        if rest.next().is_some() && self.has_room(path, 4) {
            self.truncated.push((path.clone(), fields(new).count() as i32));
        }
    }

    fn add_field(&mut self, before: Option<Field<'_>>, after: Field<'_>, path: &mut String) {
        if before.is_some_and(|before| before.bytes == after.bytes) || self.bytes > self.limit {
            return;
        }
        within(path, after.name(), |path| match (before.map(|before| before.value()), after.value()) {
            (Some(Value::Document(old)), Value::Document(new)) if is_describable(old, new) => {
                self.add_fields(old, new, path);
            }
            (Some(Value::Array(old)), Value::Array(new)) if !new.is_empty() => self.add_elements(old, new, path),
            _ => self.update(path, after.kind(), after.value_bytes()),
        });
    }
}

/// Describes what a pipeline did. Empty if that takes about as much as the new document.
pub(super) fn of_difference(old: &RawDocument, new: &RawDocument) -> RawDocumentBuf {
    /// What MongoDB's log adds to a difference, before it compares the sizes.
    const OVERHEAD: usize = 28;
    if !is_describable(old, new) {
        return RawDocumentBuf::new();
    }
    let mut description = Description { limit: new.as_bytes().len().saturating_sub(OVERHEAD), ..Description::new() };
    description.add_fields(old, new, &mut String::new());
    description.finish()
}

/// A description cannot move fields, or tell a name with a dot from a path.
fn is_describable(old: &RawDocument, new: &RawDocument) -> bool {
    let mut rest = fields(new).peekable();
    let is_gone = |before: &Field<'_>| rest.next_if(|after| after.name_bytes() == before.name_bytes()).is_none();
    let gone: FxHashSet<_> = fields(old).filter(is_gone).map(|field| field.name_bytes()).collect();
    let is_plain = |field: Field<'_>| !field.name_bytes().is_empty() && !field.name_bytes().contains(&b'.');
    !rest.any(|after| gone.contains(after.name_bytes())) && fields(old).chain(fields(new)).all(is_plain)
}

/// Runs `work` with one more part on a dotted path.
pub(super) fn within<T>(path: &mut String, name: &str, work: impl FnOnce(&mut String) -> T) -> T {
    let length = path.len();
    if length > 0 {
        path.push('.');
    }
    path.push_str(name);
    let result = work(path);
    path.truncate(length);
    result
}
