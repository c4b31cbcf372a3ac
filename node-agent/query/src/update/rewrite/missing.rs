//! The changes whose paths a document lacks.

use bson::spec::ElementType;

use super::{Group, Place, Rewriter, not_viable};
use crate::error::bad_value;
use crate::update::action::Action;
use crate::update::change::{Part, Pending};
use crate::update::description::within;
use crate::update::{check_growth, dollar_prefixed, immutable_id, rename};
use crate::{Code, Error, Result, Value};

/// MongoDB's limit on the nulls that one change may add to an array.
const MAX_PADDING: usize = 1_500_000;

impl<'a> Rewriter<'a> {
    pub(super) fn add_field(&mut self, group: &Group<'a>, place: Place, path: &mut String) -> Result<()> {
        let before = self.modifications;
        self.add(group.name, &group.batch, place.in_array, path)?;
        if place.is_top && self.modifications > before && self.is_forbidden(group.name) {
            return Err(dollar_prefixed(group.name));
        }
        // The first operator makes the `_id`, and a second would change it.
        let is_copy = matches!(group.batch[0].action, Action::Copy(_));
        if place.is_top && group.name == "_id" && self.modifications > before + 1 && !is_copy {
            return Err(immutable_id());
        }
        Ok(())
    }

    /// Fills an array of `length` elements with nulls up to a new one.
    pub(super) fn add_element(
        &mut self,
        length: &mut usize,
        index: usize,
        batch: &[Pending<'a>],
        path: &mut String,
    ) -> Result<()> {
        if !self.would_create(batch, true, path)? {
            return Ok(());
        }
        if index - *length > MAX_PADDING {
            let message = format!("'{path}.{index}' would pad an array with more than {MAX_PADDING} nulls");
            return Err(Error::new(Code::CANNOT_BACKFILL_ARRAY, message));
        }
        (*length..index).for_each(|gap| self.out.put(ElementType::Null, itoa::Buffer::new().format(gap), &[]));
        *length = index + 1;
        self.add(itoa::Buffer::new().format(index), batch, true, path)
    }

    /// Writes and describes a new field, unless the changes leave it missing.
    fn add(&mut self, name: &str, batch: &[Pending<'a>], in_array: bool, path: &mut String) -> Result<()> {
        let start = self.out.position() + name.len() + 2;
        within(path, name, |path| {
            if self.would_create(batch, in_array, path)? {
                let kind = self.create(name, batch)?;
                self.description.update(path, kind, self.out.since(start));
            }
            Ok(())
        })
    }

    /// Writes a field for which `would_create` holds, and returns its type.
    fn create(&mut self, name: &str, batch: &[Pending<'a>]) -> Result<ElementType> {
        if batch[0].path.is_empty() {
            let value = batch[0].action.create(self.document, self.occasion)?;
            let value = value.as_ref().map_or(Value::Null, |value| value.or_null());
            self.out.value(name, value);
            self.modifications += 1;
            return check_growth(self.out.position()).map(|()| value.kind());
        }
        let start = self.out.open(ElementType::EmbeddedDocument, name);
        for group in self.groups(batch, false)? {
            if self.would_create(&group.batch, false, "")? {
                self.create(group.name, &group.batch)?;
            }
        }
        self.out.close(start);
        Ok(ElementType::EmbeddedDocument)
    }

    /// Whether any of the changes gives a value to a field that is missing.
    fn would_create(&self, batch: &[Pending<'a>], in_array: bool, path: &str) -> Result<bool> {
        let mut creates = false;
        for change in batch {
            for part in change.path {
                if let Part::Elements(_) = part {
                    return Err(bad_value(format!("an array must exist in or at '{path}' to update its elements")));
                }
                part.name(self.position)?;
            }
            let gives = change.action.gives_a_value(self.document, self.occasion)?;
            if gives && in_array && matches!(change.action, Action::Rename(_)) {
                return Err(rename::through_array());
            }
            creates |= gives;
        }
        Ok(creates)
    }

    /// Checks changes whose next part, `name`, cannot exist in a value of this type.
    pub(super) fn blocked(
        &self,
        batch: &[Pending<'a>],
        name: &str,
        kind: ElementType,
        in_array: bool,
        path: &str,
    ) -> Result<()> {
        for change in batch {
            if self.would_create(&[*change], in_array, path)? || change.action.needs_viable_path() {
                return Err(not_viable(name, path, kind));
            }
        }
        Ok(())
    }
}
