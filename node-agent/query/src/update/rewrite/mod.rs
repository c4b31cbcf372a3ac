//! Applies changes in one pass over a document, copying the fields that they leave alone.

mod missing;

use bson::RawDocument;
use bson::spec::ElementType;
use smallvec::SmallVec;

use super::action::{Action, Effect};
use super::change::{Changes, Part, Pending, array_index, merge, name_order};
use super::description::{Description, within};
use super::{Updated, check_growth, dollar_prefixed, immutable_id, rename};
use crate::error::bad_value;
use crate::expression::type_name;
use crate::filter::ElementFilter;
use crate::{Code, Error, Field, OwnedValue, Result, Value, Writer, fields};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Update,
    /// The insert of an upsert.
    Insert,
}

/// Changes that have reached the same value. They are sorted by what is left of their paths, and free of conflicts.
type Batch<'a> = SmallVec<[Pending<'a>; 2]>;

/// `position` is what `$` stands for. None if nothing is modified.
pub(super) fn rewrite(
    document: &RawDocument,
    changes: &Changes,
    position: Option<usize>,
    occasion: Occasion,
) -> Result<Option<Updated>> {
    let position = position.map(|position| position.to_string());
    let mut rewriter = Rewriter {
        document,
        array_filters: &changes.array_filters,
        position: position.as_deref(),
        occasion,
        out: Writer::with_capacity(document.as_bytes().len() + 64),
        description: Description::new(),
        modifications: 0,
    };
    let batch: Batch<'_> =
        changes.list.iter().map(|change| Pending { path: &change.path, action: &change.action }).collect();
    rewriter.container(
        document,
        Place { is_top: true, is_array: false, in_array: false },
        &batch,
        &mut String::new(),
    )?;
    let Rewriter { out, description, modifications, .. } = rewriter;
    Ok((modifications > 0).then(|| Updated { document: out.finish(), description: description.finish() }))
}

/// In its methods, `path` leads to the value at hand.
struct Rewriter<'a> {
    document: &'a RawDocument,
    array_filters: &'a [ElementFilter],
    position: Option<&'a str>,
    occasion: Occasion,
    out: Writer,
    description: Description,
    modifications: usize,
}

/// What holds a field.
#[derive(Clone, Copy)]
struct Place {
    is_top: bool,
    is_array: bool,
    /// Whether it is an array, or lies in one.
    in_array: bool,
}

/// The changes for one field of a document or array.
struct Group<'a> {
    name: &'a str,
    /// In an array, the index that the name gives.
    index: Option<usize>,
    batch: Batch<'a>,
    is_done: bool,
}

impl<'a> Rewriter<'a> {
    fn container(&mut self, old: &RawDocument, place: Place, batch: &[Pending<'a>], path: &mut String) -> Result<()> {
        let mut groups = self.groups(batch, place.is_array)?;
        // MongoDB goes through the fields by name, so the error of the first name is the one to report.
        let mut failure = None;
        let mut length = 0;
        for field in fields(old) {
            let order =
                if place.is_array { (false, (&[][..], length)) } else { (true, name_order(field.name_bytes())) };
            length += 1;
            match groups.binary_search_by(|group| group.order().cmp(&order)) {
                Ok(found) if !std::mem::replace(&mut groups[found].is_done, true) => {
                    let result =
                        within(path, field.name(), |path| self.existing(&field, place, &groups[found].batch, path));
                    if let Err(error) = result {
                        groups.truncate(found);
                        failure = Some(error);
                    }
                }
                _ => self.out.copy(&field),
            }
        }
        for group in groups.iter().filter(|group| !group.is_done) {
            match (place.is_array, group.index) {
                (true, None) => self.blocked(&group.batch, group.name, ElementType::Array, true, path)?,
                (true, Some(index)) => self.add_element(&mut length, index, &group.batch, path)?,
                (false, _) => self.add_field(group, place, path)?,
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Splits changes by the field that they go to, in the order of `Group::order`.
    fn groups(&self, batch: &[Pending<'a>], is_array: bool) -> Result<SmallVec<[Group<'a>; 2]>> {
        let mut groups = SmallVec::<[Group<'a>; 2]>::new();
        for changes in batch.chunk_by(|a, b| a.path[0] == b.path[0]) {
            let name = changes[0].path[0].name(self.position)?;
            let index = if is_array { array_index(name) } else { None };
            groups.push(Group { name, index, batch: changes.iter().map(Pending::advanced).collect(), is_done: false });
        }
        // Two parts can name one field: `$` and a number, or numbers with leading zeros.
        groups.sort_by(|a, b| a.order().cmp(&b.order()));
        let mut merged = Ok(());
        groups.dedup_by(|next, kept| {
            let is_same = next.order() == kept.order();
            if is_same && merged.is_ok() {
                kept.batch.append(&mut next.batch);
                merged = merge(&mut kept.batch);
            }
            is_same
        });
        merged.map(|()| groups)
    }

    /// Applies each change to the elements that its `$[]` or `$[identifier]` selects.
    fn elements(&mut self, old: &RawDocument, batch: &[Pending<'a>], path: &mut String) -> Result<()> {
        let place = Place { is_top: false, is_array: true, in_array: true };
        for element in fields(old) {
            let mut selected = Batch::new();
            for changes in batch.chunk_by(|a, b| a.path[0] == b.path[0]) {
                if let Part::Elements(Some(filter)) = changes[0].path[0]
                    && !self.array_filters[filter].matches(element.value())?
                {
                    continue;
                }
                selected.extend(changes.iter().map(Pending::advanced));
            }
            if selected.is_empty() {
                self.out.copy(&element);
                continue;
            }
            merge(&mut selected)?;
            within(path, element.name(), |path| self.existing(&element, place, &selected, path))?;
        }
        Ok(())
    }

    fn existing(&mut self, field: &Field<'_>, place: Place, batch: &[Pending<'a>], path: &mut String) -> Result<()> {
        let before = self.modifications;
        let is_array = field.kind() == ElementType::Array;
        match (batch[0].path.first(), field.children()) {
            (None, _) => self.overwrite(field, place, batch[0].action, path)?,
            (Some(Part::Elements(_)), _) if !is_array => {
                return Err(bad_value(format!("cannot update the elements of '{path}', which is not an array")));
            }
            (Some(part), Some(children)) => {
                let start = self.out.open(field.kind(), field.name());
                if let Part::Elements(_) = part {
                    self.elements(children, batch, path)?;
                } else {
                    self.container(
                        children,
                        Place { is_top: false, is_array, in_array: place.in_array || is_array },
                        batch,
                        path,
                    )?;
                }
                self.out.close(start);
            }
            (Some(_), None) => {
                for group in self.groups(batch, false)? {
                    self.blocked(&group.batch, group.name, field.kind(), place.in_array, path)?;
                }
                self.out.copy(field);
            }
        }
        if place.is_top && self.modifications > before && field.name_bytes() == b"_id" {
            return Err(immutable_id());
        }
        check_growth(self.out.position())
    }

    fn overwrite(&mut self, field: &Field<'_>, place: Place, action: &Action, path: &mut String) -> Result<()> {
        match action.update(field, path, self.document, self.occasion)? {
            Effect::Keep => {
                self.out.copy(field);
                return Ok(());
            }
            // Later elements keep their indexes.
            Effect::Remove if place.is_array => self.put(field.name(), Value::Null, path),
            Effect::Remove => self.description.remove(path),
            _ if place.is_top && self.is_forbidden(field.name()) => return Err(dollar_prefixed(field.name())),
            _ if place.in_array && matches!(action, Action::Rename(_)) => return Err(rename::through_array()),
            Effect::Set(value) => self.put(field.name(), value.or_null(), path),
            Effect::Append(values) => self.append(field, values, path),
        }
        self.modifications += 1;
        Ok(())
    }

    fn put(&mut self, name: &str, value: Value<'_>, path: &str) {
        let start = self.out.position() + name.len() + 2;
        self.out.value(name, value);
        self.description.update(path, value.kind(), self.out.since(start));
    }

    fn append(&mut self, array: &Field<'_>, values: &[OwnedValue], path: &mut String) {
        let start = self.out.open(ElementType::Array, array.name());
        let length = array.array().into_iter().flat_map(fields).inspect(|element| self.out.copy(element)).count();
        for (index, value) in (length..).zip(values) {
            let mut digits = itoa::Buffer::new();
            let name = digits.format(index);
            within(path, name, |path| self.put(name, value.value(), path));
        }
        self.out.close(start);
    }

    fn is_forbidden(&self, top_level_name: &str) -> bool {
        self.occasion == Occasion::Update && top_level_name.starts_with('$')
    }
}

impl<'a> Group<'a> {
    fn order(&self) -> (bool, (&'a [u8], usize)) {
        self.index.map_or_else(|| (true, name_order(self.name.as_bytes())), |index| (false, (&[], index)))
    }
}

pub(super) fn not_viable(name: &str, parent: &str, kind: ElementType) -> Error {
    Error::new(
        Code::PATH_NOT_VIABLE,
        format!("there can be no field '{name}' in '{parent}', of type {}", type_name(kind)),
    )
}
