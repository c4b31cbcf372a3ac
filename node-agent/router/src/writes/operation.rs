//! One statement of a client's write, before it is known where it goes.

use std::sync::Arc;

use ballast_query::document::{fill_empty_timestamps, next_timestamp};
use ballast_query::{Error, OwnedValue, Result, Value, Variables, document, fields};
use ballast_shard::{Change, Modification, Selection, Upsert};
use bson::RawDocument;
use bytes::Bytes;

use super::Options;

pub(crate) enum Operation {
    Insert(Bytes),
    Change(Box<Wanted>),
    /// Its fault is a write error, so the statements before it still run.
    Refused(Error),
}

/// An update or a delete. Its variables are kept apart until it is routed, since a whole batch shares them.
pub(crate) struct Wanted {
    pub(crate) change: Change,
    pub(crate) variables: Arc<Variables>,
    /// Further variables, whose values are not evaluated.
    pub(crate) constants: Option<Bytes>,
}

impl Operation {
    /// Updates one document. `update` is a document or a pipeline.
    pub(crate) fn update(filter: Bytes, update: OwnedValue, variables: Arc<Variables>, upsert: Upsert) -> Self {
        let (spec, is_pipeline) = (update.value().encoded().into(), matches!(update.value(), Value::Array(_)));
        let update = Some(Modification { spec, is_pipeline, array_filters: None });
        let selection = Selection { filter, ..Selection::default() };
        let change = Change { selection, update, upsert, ..Change::default() };
        Self::Change(Box::new(Wanted { change, variables, constants: None }))
    }
}

impl Wanted {
    pub(super) fn upserts(&self) -> bool {
        !matches!(self.change.upsert, Upsert::Nothing)
    }

    /// All that a shard needs but the ranges to look in.
    pub(super) fn complete(&self, options: &Options) -> Result<Change> {
        let mut change = self.change.clone();
        change.selection.variables = Variables::clone(&self.variables);
        for constant in self.constants.as_deref().map(document).transpose()?.into_iter().flat_map(fields) {
            change.selection.variables.bind(constant.name(), Some(constant.value().into()));
        }
        if let Some(update) = change.update.as_mut().filter(|update| is_replacement(update)) {
            update.spec = options.stamp(&update.spec)?;
        }
        Ok(change)
    }
}

pub(super) fn is_replacement(update: &Modification) -> bool {
    let first = document(&update.spec).ok().and_then(|spec| fields(spec).next());
    !update.is_pipeline && !first.is_some_and(|field| field.name().starts_with('$'))
}

impl Options {
    /// Fills in the empty timestamps of a whole document.
    pub(super) fn stamp(&self, bytes: &Bytes) -> Result<Bytes> {
        let whole: &RawDocument = document(bytes)?;
        let stamped = self.fills_timestamps.then(|| fill_empty_timestamps(whole, next_timestamp)).flatten();
        Ok(stamped.map_or_else(|| bytes.clone(), |stamped| stamped.into_bytes().into()))
    }
}
