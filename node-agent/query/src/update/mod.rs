//! Updates: a replacement, or operators. An operator is a variant of `change::Action`.

mod arithmetic;
mod change;
mod rewrite;
#[cfg(test)]
mod tests;

use bson::{RawDocument, RawDocumentBuf};

use crate::document::check_size;
use crate::raw::{Writer, fields, find};
use crate::{Code, Error, Filter, Result, compare, prepare_insert};
use change::Change;
use rewrite::{Occasion, rewrite};

#[derive(Clone, Debug)]
pub struct Update(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Replacement(RawDocumentBuf),
    /// Sorted by path, and no path lies inside another.
    Changes(Vec<Change>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Updated {
    pub document: RawDocumentBuf,
    /// A change stream's `updateDescription`. Empty for a replacement, which has none.
    pub description: RawDocumentBuf,
}

impl Update {
    pub fn parse(update: &RawDocument) -> Result<Update> {
        let is_operator = |name: &str| name.starts_with('$');
        if !fields(update).any(|field| is_operator(field.name())) {
            return Ok(Update(Kind::Replacement(update.to_owned())));
        }
        if let Some(plain) = fields(update).find(|field| !is_operator(field.name())) {
            let message = format!("the update mixes operators with the plain field '{}'", plain.name());
            return Err(Error::new(Code::UNSUPPORTED_FORMAT, message));
        }
        Ok(Update(Kind::Changes(change::parse(update)?)))
    }

    /// `update` is a document of operators, a replacement, or a pipeline. `variables` include the constants of `c`.
    pub fn parse_statement(
        update: crate::Value<'_>,
        _array_filters: Option<&RawDocument>,
        _variables: &crate::Variables,
    ) -> Result<Update> {
        Update::parse(update.as_document().ok_or_else(|| Error::unsupported("a pipeline update"))?)
    }

    /// False only if no document's value at `path` can change.
    pub fn may_change(&self, _path: &str) -> bool {
        true
    }

    /// Updates a stored document that `filter` matched. None if that changes nothing.
    pub fn apply_to(&self, document: &RawDocument, _filter: &Filter) -> Result<Option<Updated>> {
        self.apply(document)
    }

    pub fn is_replacement(&self) -> bool {
        matches!(self.0, Kind::Replacement(_))
    }

    /// Updates a stored document. None if that changes nothing.
    pub fn apply(&self, document: &RawDocument) -> Result<Option<Updated>> {
        let updated = match &self.0 {
            // MongoDB counts any other replacement as a change, even if the result is the same.
            Kind::Replacement(replacement) if replacement.as_bytes() == document.as_bytes() => return Ok(None),
            Kind::Replacement(replacement) => {
                let document = prepare_insert(&replace(document, replacement)?)?.into_owned();
                Updated { document, description: RawDocumentBuf::new() }
            }
            Kind::Changes(changes) => rewrite(document, changes, Occasion::Update)?,
        };
        if !self.is_replacement() && updated.document.as_bytes() == document.as_bytes() {
            return Ok(None);
        }
        check_id_kept(document, &updated.document)?;
        Ok(Some(updated))
    }

    /// The document to insert when the filter matched none. It still needs `prepare_insert`.
    pub fn upsert(&self, filter: &Filter) -> Result<RawDocumentBuf> {
        let mut equalities = filter.equalities();
        if self.is_replacement() {
            equalities.retain(|(path, _)| path[0] == "_id");
            if equalities.iter().any(|(path, _)| path.len() > 1) {
                let message = "to upsert a replacement, the filter must give the whole _id, not a field inside it";
                return Err(Error::new(Code::NOT_EXACT_VALUE_FIELD, message));
            }
        }
        let base = rewrite(&RawDocumentBuf::new(), &change::from_equalities(equalities)?, Occasion::Insert)?.document;
        let document = match &self.0 {
            Kind::Replacement(replacement) => replace(&base, replacement)?,
            Kind::Changes(changes) => rewrite(&base, changes, Occasion::Insert)?.document,
        };
        check_id_kept(&base, &document)?;
        Ok(document)
    }
}

/// The replacement, with the old `_id` unless it has its own.
fn replace(old: &RawDocument, replacement: &RawDocument) -> Result<RawDocumentBuf> {
    let mut out = Writer::with_capacity(replacement.as_bytes().len() + 32);
    if let (None, Some(id)) = (find(replacement, "_id"), find(old, "_id")) {
        out.copy(&id);
    }
    fields(replacement).for_each(|field| out.copy(&field));
    check_size(out.position() + 1)?;
    Ok(out.finish())
}

fn check_id_kept(old: &RawDocument, new: &RawDocument) -> Result<()> {
    match (find(old, "_id"), find(new, "_id")) {
        (None, _) => Ok(()),
        (Some(old), Some(new)) if compare(old.value(), new.value()).is_eq() => Ok(()),
        _ => Err(Error::new(Code::IMMUTABLE_FIELD, "the update would change the immutable field '_id'")),
    }
}
