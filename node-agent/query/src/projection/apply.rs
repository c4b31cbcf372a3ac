//! Applies a projection in one pass over a document.

use bson::RawDocument;
use bson::spec::ElementType;
use smallvec::{SmallVec, smallvec};

use super::Mode;
use super::tree::{Action, Tree};
use crate::filter::ElementFilter;
use crate::pipeline::limits::check_bytes;
use crate::{Code, Error, Field, Result, Value, Writer, fields};

pub(super) struct Pass<'a> {
    pub(super) mode: Mode,
    pub(super) root: &'a RawDocument,
    pub(super) out: &'a mut Writer,
}

impl Pass<'_> {
    /// Without an `input`, it writes only the computed fields.
    pub(super) fn document(&mut self, tree: &Tree, input: Option<&RawDocument>) -> Result<()> {
        let includes = self.mode == Mode::Include;
        let mut written: SmallVec<[bool; 32]> = smallvec![false; tree.entries.len()];
        for field in input.into_iter().flat_map(fields) {
            let Some((place, action)) = tree.get(field.name_bytes()) else {
                if !includes {
                    self.out.copy(&field);
                }
                continue;
            };
            let name = &tree.entries[place].0;
            match action {
                Action::Named if includes => self.out.copy(&field),
                Action::Named => {}
                Action::Compute(_) | Action::FirstMatch(_) if includes => continue,
                Action::Compute(_) | Action::FirstMatch(_) => self.compute(name, action)?,
                Action::Nested(inner) => _ = self.part_of(&field, name, inner)?,
                Action::Slice { skip, limit } => match field.array() {
                    Some(array) => {
                        let from_end = || fields(array).count().saturating_sub(skip.unsigned_abs() as usize);
                        let skip = usize::try_from(*skip).unwrap_or_else(|_| from_end());
                        write_array(name, fields(array).skip(skip).take(*limit), self.out);
                    }
                    None => self.out.copy(&field),
                },
            }
            written[place] = true;
        }
        if tree.computes {
            for ((name, action), _) in tree.entries.iter().zip(written).filter(|(_, written)| !written) {
                self.compute(name, action)?;
            }
        }
        Ok(())
    }

    fn compute(&mut self, name: &str, action: &Action) -> Result<()> {
        match action {
            Action::Compute(expression) => {
                if let Some(value) = expression.evaluate(self.root)?.value() {
                    self.out.value(name, value);
                }
            }
            Action::FirstMatch(filter) => {
                if let Some(element) = first_match(self.root, name, filter)? {
                    write_array(name, [element], self.out);
                }
            }
            Action::Nested(inner) if inner.computes => self.nested(name, inner, None)?,
            Action::Named | Action::Nested(_) | Action::Slice { .. } => {}
        }
        check_bytes(self.out.position())
    }

    fn nested(&mut self, name: &str, tree: &Tree, input: Option<&RawDocument>) -> Result<()> {
        let start = self.out.open(ElementType::EmbeddedDocument, name);
        self.document(tree, input)?;
        self.out.close(start);
        Ok(())
    }

    /// Writes what becomes of a value when fields inside it are named. False if nothing does.
    fn part_of(&mut self, field: &Field<'_>, name: &str, tree: &Tree) -> Result<bool> {
        if let Some(array) = field.array() {
            let start = self.out.open(ElementType::Array, name);
            let mut length = 0usize;
            for element in fields(array) {
                length += usize::from(self.part_of(&element, itoa::Buffer::new().format(length), tree)?);
            }
            self.out.close(start);
        } else if field.document().is_some() || tree.computes {
            self.nested(name, tree, field.document())?;
        } else if self.mode == Mode::Include {
            return Ok(false);
        } else {
            self.out.put(field.kind(), name, field.value_bytes());
        }
        Ok(true)
    }
}

fn first_match<'a>(root: &'a RawDocument, name: &str, filter: &ElementFilter) -> Result<Option<Field<'a>>> {
    for element in crate::find(root, name).and_then(|field| field.array()).into_iter().flat_map(fields) {
        if filter.matches(element.value())? {
            return Ok(Some(element));
        }
    }
    Ok(None)
}

fn write_array<'a>(name: &str, elements: impl IntoIterator<Item = Field<'a>>, out: &mut Writer) {
    let start = out.open(ElementType::Array, name);
    for (index, element) in elements.into_iter().enumerate() {
        out.put(element.kind(), itoa::Buffer::new().format(index), element.value_bytes());
    }
    out.close(start);
}

/// Copies a document, and cuts the first array on `path` down to the element at `position`.
pub(super) fn keep_position(
    document: &RawDocument,
    path: &[String],
    position: Option<usize>,
    out: &mut Writer,
) -> Result<()> {
    for field in fields(document) {
        match (path.split_first().filter(|(name, _)| name.as_bytes() == field.name_bytes()), field.value()) {
            (Some((name, _)), Value::Array(array)) => {
                let unmatched = || Error::new(Code(51246), "the filter matched no array element for the positional $");
                let absent = || Error::new(Code(51247), "the projected array has no element where the filter matched");
                write_array(name, [fields(array).nth(position.ok_or_else(unmatched)?).ok_or_else(absent)?], out);
            }
            (Some((name, rest)), Value::Document(inner)) => {
                let start = out.open(ElementType::EmbeddedDocument, name);
                keep_position(inner, rest, position, out)?;
                out.close(start);
            }
            _ => out.copy(&field),
        }
    }
    Ok(())
}
