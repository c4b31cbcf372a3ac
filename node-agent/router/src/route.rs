//! Decides where each statement of a write goes.

use ballast_control::OwnerId;
use ballast_control::catalog::Collection;
use ballast_query::{Code, Error, Filter, Result, Update, prepare_insert};
use ballast_shard::{RangeSet, Selection, Statement, Upsert, document};
use bytes::Bytes;

use crate::target;

pub(crate) enum Route {
    One(OwnerId, Statement),
    Each(Vec<(OwnerId, Statement)>),
    Keyless(Keyless),
}

/// An update or a delete.
pub(crate) struct Change {
    pub(crate) filter: Bytes,
    /// `None` deletes.
    pub(crate) update: Option<Bytes>,
    pub(crate) multi: bool,
    pub(crate) upsert: bool,
}

/// A change of one document whose shard is not known yet.
pub(crate) struct Keyless {
    pub(crate) change: Change,
    pub(crate) shards: Vec<(OwnerId, RangeSet)>,
    /// What to insert if nothing matches, and where. An error counts only in that case.
    pub(crate) upsert: Option<Result<(OwnerId, Bytes)>>,
}

impl Change {
    pub(crate) fn route(self, collection: &Collection) -> Result<Route> {
        let filter = Filter::parse(document(&self.filter)?)?;
        let update = self.update.as_ref().map(|update| Update::parse(document(update)?)).transpose()?;
        if self.multi && update.as_ref().is_some_and(Update::is_replacement) {
            return Err(Error::new(Code::INVALID_OPTIONS, "a replacement cannot have multi: true"));
        }
        let mut targets = target::of_filter(collection, &filter);
        if targets.shards.len() == 1 && (targets.exact || !self.upsert) {
            let (shard, ranges) = targets.shards.remove(0);
            let upsert = if self.upsert { Upsert::FromFilter } else { Upsert::Nothing };
            return Ok(Route::One(shard, self.statement(ranges, upsert)));
        }
        if self.multi && self.upsert {
            return Err(Error::new(
                Code::SHARD_KEY_NOT_FOUND,
                "a multi upsert must give the whole shard key in its filter",
            ));
        }
        if self.multi {
            let shards = targets.shards.into_iter();
            return Ok(Route::Each(
                shards.map(|(shard, ranges)| (shard, self.statement(ranges, Upsert::Nothing))).collect(),
            ));
        }
        let upsert = update.filter(|_| self.upsert).map(|update| {
            let new = prepare_insert(&update.upsert(&filter)?)?.into_owned();
            Ok((target::of_document(collection, &new)?, new.into_bytes().into()))
        });
        Ok(Route::Keyless(Keyless { change: self, shards: targets.shards, upsert }))
    }

    pub(crate) fn statement(&self, ranges: RangeSet, upsert: Upsert) -> Statement {
        let (selection, multi) = (Selection { filter: self.filter.clone(), ranges }, self.multi);
        match self.update.clone() {
            Some(update) => Statement::Update { selection, update, multi, upsert },
            None => Statement::Delete { selection, multi },
        }
    }
}
