//! Updates: a replacement, a pipeline, or operators. An operator is a variant of `Action`.

mod action;
mod arrays;
mod change;
mod description;
mod parse;
mod rename;
mod rewrite;
#[cfg(test)]
mod tests;

use bson::{RawDocument, RawDocumentBuf};

use crate::document::{check_depth, check_id, check_size, reference_length};
use crate::pipeline::Reshape;
use crate::{Code, Error, Filter, MAX_DOCUMENT_BYTES, Result, Value, Variables, Writer, compare, fields, find, path};
use change::Changes;
use rewrite::{Occasion, rewrite};

/// What MongoDB's own documents may have beyond the limit. Only within it does an update get a code of its own.
const SPARE_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug)]
pub struct Update(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Replacement(RawDocumentBuf),
    Pipeline(Reshape),
    Operators(Changes),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Updated {
    /// It can equal the old one, since MongoDB counts some updates as changes whatever they give.
    pub document: RawDocumentBuf,
    /// A change stream's `updateDescription`. Empty if the change is to be told as a replacement.
    pub description: RawDocumentBuf,
}

impl Update {
    /// `update` is a document of operators, a replacement, or a pipeline. `variables` include the constants of `c`.
    pub fn parse_statement(
        update: Value<'_>,
        array_filters: Option<&RawDocument>,
        variables: &Variables,
    ) -> Result<Update> {
        let array_filters = parse::array_filters(array_filters)?;
        let refuse = |message| Err(Error::new(Code::FAILED_TO_PARSE, message));
        Ok(Update(match update {
            Value::Array(_) if !array_filters.is_empty() => {
                return refuse("a pipeline update cannot have arrayFilters");
            }
            Value::Array(stages) => Kind::Pipeline(Reshape::parse_update(stages, variables)?),
            Value::Document(update) if fields(update).next().is_some_and(|first| first.name().starts_with('$')) => {
                Kind::Operators(parse::operators(update, array_filters, variables)?)
            }
            Value::Document(replacement) => Kind::Replacement(replacement.to_owned()),
            _ => return refuse("an update must be a document or a pipeline"),
        }))
    }

    pub fn is_replacement(&self) -> bool {
        matches!(self.0, Kind::Replacement(_))
    }

    /// False only if no document's values at `path` can change.
    pub fn may_change(&self, path: &str) -> bool {
        match &self.0 {
            Kind::Operators(changes) => changes.list.iter().any(|change| change.may_touch(path)),
            Kind::Pipeline(stages) => !stages.preserves(path.split_once('.').map_or(path, |(first, _)| first)),
            Kind::Replacement(_) => true,
        }
    }

    /// Updates a stored document that `filter` matched. None if MongoDB would not count it as modified.
    pub fn apply_to(&self, document: &RawDocument, filter: &Filter) -> Result<Option<Updated>> {
        let updated = match &self.0 {
            Kind::Operators(changes) => {
                let position = if changes.is_positional() { filter.matching_position(document)? } else { None };
                rewrite(document, changes, position, Occasion::Update)?
            }
            Kind::Replacement(replacement) if replacement.as_bytes() == document.as_bytes() => None,
            Kind::Replacement(replacement) => {
                check_top_level_names(replacement)?;
                Some(Updated { document: replace(document, replacement)?, description: RawDocumentBuf::new() })
            }
            Kind::Pipeline(stages) => {
                let reshaped = stages.apply(document)?;
                if reshaped.as_bytes() == document.as_bytes() {
                    return Ok(None);
                }
                let new = replace(document, &reshaped)?;
                Some(Updated { description: description::of_difference(document, &new), document: new })
            }
        };
        updated.iter().try_for_each(|updated| check_limits(&updated.document, Code(17419)))?;
        Ok(updated)
    }

    /// The document to insert when the filter matched none. It still needs `prepare_insert`.
    pub fn upsert(&self, filter: &Filter) -> Result<RawDocumentBuf> {
        filter.check_upsert()?;
        let mut equalities = filter.equalities();
        if self.is_replacement() {
            equalities.retain(|(path, _)| path[0] == "_id");
            if equalities.iter().any(|(path, _)| path.len() > 1) {
                let message = "to upsert a replacement, the filter must give the whole _id, not a field inside it";
                return Err(Error::new(Code::NOT_EXACT_VALUE_FIELD, message));
            }
        }
        let fill = |document: RawDocumentBuf, changes: &Changes| {
            Ok::<_, Error>(rewrite(&document, changes, None, Occasion::Insert)?.map_or(document, |new| new.document))
        };
        let base = fill(RawDocumentBuf::new(), &Changes::from_equalities(equalities)?)?;
        // The filter's paths can be deeper than any document, which the steps below must not meet.
        check_limits(&base, Code(17420))?;
        let document = match &self.0 {
            Kind::Replacement(replacement) => replace(&base, replacement)?,
            Kind::Pipeline(stages) => replace(&base, &stages.apply(&base)?)?,
            Kind::Operators(changes) => fill(base, changes)?,
        };
        check_limits(&document, Code(17420)).map(|()| document)
    }
}

/// The replacement with an `_id` in front: its own, which must equal the old one, or else the old one.
fn replace(old: &RawDocument, replacement: &RawDocument) -> Result<RawDocumentBuf> {
    let (old_id, new_id) = (find(old, "_id"), find(replacement, "_id"));
    let mut out = Writer::with_capacity(replacement.as_bytes().len() + 32);
    if let Some(id) = new_id.or(old_id) {
        out.copy(&id);
    }
    for field in fields(replacement) {
        if field.name_bytes() != b"_id" {
            out.copy(&field);
            continue;
        }
        check_id(&field)?;
        if old_id.or(new_id).is_some_and(|id| compare(id.value(), field.value()).is_ne()) {
            return Err(immutable_id());
        }
    }
    Ok(out.finish())
}

/// An update may write a top-level name that starts with `$` only as part of a DBRef.
fn check_top_level_names(document: &RawDocument) -> Result<()> {
    let mut rest = fields(document);
    loop {
        let reference = reference_length(rest.clone());
        match rest.nth(reference.saturating_sub(1)) {
            Some(field) if reference == 0 && field.name_bytes().starts_with(b"$") => {
                return Err(dollar_prefixed(field.name()));
            }
            Some(_) => {}
            None => return Ok(()),
        }
    }
}

fn check_limits(document: &RawDocument, too_large: Code) -> Result<()> {
    fields(document).try_for_each(|field| check_depth(&field, 1))?;
    check_growth(document.as_bytes().len())?;
    check_size(document.as_bytes().len()).map_err(|error| Error { code: too_large, ..error })
}

/// Stops a document that is still being written.
fn check_growth(bytes: usize) -> Result<()> {
    if bytes > MAX_DOCUMENT_BYTES + SPARE_BYTES { check_size(bytes) } else { Ok(()) }
}

fn dollar_prefixed(name: &str) -> Error {
    let code = if path::is_reference_field(name) { Code::INVALID_DB_REF } else { Code::DOLLAR_PREFIXED_FIELD_NAME };
    Error::new(code, format!("only a pipeline update can write the top-level field '{name}', which starts with '$'"))
}

fn immutable_id() -> Error {
    Error::new(Code::IMMUTABLE_FIELD, "the update would modify the immutable field '_id'")
}
