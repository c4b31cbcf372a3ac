//! Applies changes in one pass over a document, copying the fields that they leave alone.

use std::borrow::Cow;

use bson::raw::{RawArrayBuf, RawDocument, cstr};
use bson::spec::ElementType;

use super::Updated;
use super::arithmetic::Number;
use super::change::{Action, Change, Encoded, name_order};
use crate::document::{check_depth, check_size};
use crate::raw::{Field, Writer, fields};
use crate::{Code, Error, Result, path};

/// MongoDB's limit on the nulls that one change may add to an array.
const MAX_PADDING: usize = 1_500_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Update,
    /// The insert of an upsert.
    Insert,
}

/// `changes` are sorted by path, and no path lies inside another.
pub(super) fn rewrite(document: &RawDocument, changes: &[Change], occasion: Occasion) -> Result<Updated> {
    let mut rewriter = Rewriter {
        occasion,
        out: Writer::with_capacity(document.as_bytes().len() + 64),
        updated: Writer::with_capacity(128),
        removed: Vec::new(),
    };
    let updated_fields = rewriter.updated.open(ElementType::EmbeddedDocument, "updatedFields");
    rewriter.container(document, false, changes, 0)?;
    let Rewriter { out, updated: mut description, removed, .. } = rewriter;
    check_size(out.position() + 1)?;
    let document = out.finish();
    fields(&document).try_for_each(|field| check_depth(&field, 1))?;

    description.close(updated_fields);
    let mut description = description.finish();
    description.append(cstr!("removedFields"), RawArrayBuf::from_iter(removed));
    description.append(cstr!("truncatedArrays"), RawArrayBuf::new());
    Ok(Updated { document, description })
}

/// In its methods, the paths of `changes` agree in their first `depth` parts, and part `depth` names a field.
struct Rewriter {
    occasion: Occasion,
    out: Writer,
    updated: Writer,
    removed: Vec<String>,
}

impl Rewriter {
    fn container(&mut self, old: &RawDocument, is_array: bool, changes: &[Change], depth: usize) -> Result<()> {
        let mut pending: Vec<_> = by_field(changes, depth).map(|group| (&group[0].path[depth], Some(group))).collect();
        let mut length = 0;
        for field in fields(old) {
            let order = if is_array { ("0", length) } else { name_order(field.name()) };
            let found = pending.binary_search_by_key(&order, |(name, _)| name_order(name));
            match found.ok().and_then(|index| pending[index].1.take()) {
                Some(group) => self.existing(&field, is_array, group, depth)?,
                None => self.out.copy(&field),
            }
            length += 1;
        }
        for group in pending.into_iter().filter_map(|(_, group)| group) {
            let Some(creating) = self.first_creating(group) else { continue };
            if is_array {
                length = self.pad(length, creating, depth)? + 1;
            } else if depth == 0 && creating.path[0].starts_with('$') {
                let message = format!("an update cannot add the field '{}', which starts with '$'", creating.path[0]);
                return Err(Error::new(Code::DOLLAR_PREFIXED_FIELD_NAME, message));
            }
            let (kind, start) = self.create(group, depth)?;
            self.updated.put(kind, &creating.path[..=depth].join("."), self.out.since(start));
        }
        Ok(())
    }

    fn existing(&mut self, field: &Field<'_>, in_array: bool, changes: &[Change], depth: usize) -> Result<()> {
        if changes[0].path.len() == depth + 1 {
            return self.overwrite(field, in_array, &changes[0]);
        }
        if let Some(children) = field.children() {
            let start = self.out.open(field.kind(), field.name());
            self.container(children, field.kind() == ElementType::Array, changes, depth + 1)?;
            self.out.close(start);
        } else if let Some(creating) = self.first_creating(changes) {
            return Err(not_viable(creating, depth + 1, field.kind()));
        } else {
            self.out.copy(field);
        }
        Ok(())
    }

    fn overwrite(&mut self, field: &Field<'_>, in_array: bool, change: &Change) -> Result<()> {
        let dotted = || change.path.join(".");
        let value = match &change.action {
            Action::SetOnInsert(_) if self.occasion == Occasion::Update => Cow::Owned(field.into()),
            Action::Set(value) | Action::SetOnInsert(value) => Cow::Borrowed(value),
            Action::Increment(step) => {
                let overflow = || Error::new(Code::BAD_VALUE, format!("$inc would overflow '{}'", dotted()));
                Cow::Owned(Number::of(field)?.checked_add(*step).ok_or_else(overflow)?.as_bson().into())
            }
            // Later elements keep their indexes.
            Action::Unset if in_array => Cow::Owned(Encoded { kind: ElementType::Null, bytes: Vec::new() }),
            Action::Unset => {
                self.removed.push(dotted());
                return Ok(());
            }
        };
        self.out.put(value.kind, field.name(), &value.bytes);
        if (value.kind, &value.bytes[..]) != (field.kind(), field.value_bytes()) {
            self.updated.put(value.kind, &dotted(), &value.bytes);
        }
        Ok(())
    }

    /// Writes a new field, and returns its type and the position of its value.
    fn create(&mut self, changes: &[Change], depth: usize) -> Result<(ElementType, usize)> {
        let Change { path, action } = &changes[0];
        check_size(self.out.position())?;
        if path.len() == depth + 1
            && let Some(value) = self.initial_value(action)
        {
            self.out.put(value.kind, &path[depth], &value.bytes);
            return Ok((value.kind, self.out.position() - value.bytes.len()));
        }
        let start = self.out.open(ElementType::EmbeddedDocument, &path[depth]);
        for group in by_field(changes, depth + 1) {
            if self.first_creating(group).is_some() {
                self.create(group, depth + 1)?;
            }
        }
        self.out.close(start);
        Ok((ElementType::EmbeddedDocument, start))
    }

    /// Fills an array with nulls up to the index that a change names, and returns that index.
    fn pad(&mut self, length: usize, change: &Change, depth: usize) -> Result<usize> {
        let index = path::index(&change.path[depth]).ok_or_else(|| not_viable(change, depth, ElementType::Array))?;
        if index - length > MAX_PADDING {
            let message = format!("'{}' would pad an array with more than {MAX_PADDING} nulls", change.path.join("."));
            return Err(Error::new(Code::CANNOT_BACKFILL_ARRAY, message));
        }
        (length..index).for_each(|gap| self.out.put(ElementType::Null, &gap.to_string(), &[]));
        Ok(index)
    }

    /// What an action gives a field that does not exist. None if it leaves the field missing.
    fn initial_value<'a>(&self, action: &'a Action) -> Option<Cow<'a, Encoded>> {
        match action {
            Action::Set(value) => Some(Cow::Borrowed(value)),
            Action::SetOnInsert(value) => (self.occasion == Occasion::Insert).then_some(Cow::Borrowed(value)),
            Action::Increment(step) => Some(Cow::Owned(step.as_bson().into())),
            Action::Unset => None,
        }
    }

    fn first_creating<'a>(&self, changes: &'a [Change]) -> Option<&'a Change> {
        changes.iter().find(|change| self.initial_value(&change.action).is_some())
    }
}

fn by_field(changes: &[Change], depth: usize) -> impl Iterator<Item = &[Change]> {
    changes.chunk_by(move |a, b| a.path[depth] == b.path[depth])
}

fn not_viable(change: &Change, depth: usize, kind: ElementType) -> Error {
    let (name, parent) = (&change.path[depth], change.path[..depth].join("."));
    Error::new(Code::PATH_NOT_VIABLE, format!("cannot create the field '{name}' in '{parent}', of type {kind:?}"))
}
