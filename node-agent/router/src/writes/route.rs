//! Decides where each statement of a write goes.

use std::borrow::Cow;

use ballast_control::catalog::Collection;
use ballast_control::{OwnerId, key};
use ballast_query::{Code, Error, Filter, Result, Update, Value, Variables, document, prepare_insert};
use ballast_shard::{RangeSet, Retry, Selection, Statement, Upsert};
use bson::RawDocument;
use bson::oid::ObjectId;
use bson::raw::cstr;
use bytes::Bytes;

use crate::target;

pub(crate) enum Route {
    One(OwnerId, Statement),
    Each(Vec<(OwnerId, Statement)>),
    Keyless(Keyless),
}

impl Route {
    pub(crate) fn may_upsert(&self) -> bool {
        match self {
            Self::One(_, Statement::Update { upsert, .. }) => !matches!(upsert, Upsert::Nothing),
            Self::Keyless(keyless) => keyless.change.upsert,
            Self::One(..) | Self::Each(_) => false,
        }
    }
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
    pub(crate) fn route(self, collection: &Collection, retry: Option<Retry>, number: usize) -> Result<Route> {
        let filter = Filter::parse(document(&self.filter)?, &Variables::default())?;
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
            let built = update.upsert(&filter)?;
            let (home, new) = place(collection, &built, retry, number)?;
            Ok((home, new.into_owned().into_bytes().into()))
        });
        Ok(Route::Keyless(Keyless { change: self, shards: targets.shards, upsert }))
    }

    pub(crate) fn statement(&self, ranges: RangeSet, upsert: Upsert) -> Statement {
        let (selection, multi) =
            (Selection { filter: self.filter.clone(), ranges, ..Selection::default() }, self.multi);
        match self.update.clone() {
            Some(update) => Statement::Update { selection, update, multi, upsert },
            None => Statement::Delete { selection, multi },
        }
    }
}

/// The shard of the new document of statement `number`, the same in every try, and the document as it is stored.
pub(crate) fn place<'a>(
    collection: &Collection,
    document: &'a RawDocument,
    retry: Option<Retry>,
    number: usize,
) -> Result<(OwnerId, Cow<'a, RawDocument>)> {
    let prepared = match retry.filter(|_| collection.shard_key.iter().any(|field| field.path == "_id")) {
        Some(retry) if matches!(document.get("_id"), Ok(None)) => {
            let mut named = document.to_owned();
            named.append(cstr!("_id"), repeatable_id(retry, number));
            Cow::Owned(prepare_insert(&named)?.into_owned())
        }
        _ => prepare_insert(document)?,
    };
    Ok((target::of_document(collection, &prepared)?, prepared))
}

/// A fresh `_id` could send a retry to another shard, and so insert the document twice or never.
fn repeatable_id(retry: Retry, number: usize) -> ObjectId {
    let hash = |half| key::hash(Value::String(&format!("{:?} {} {number} {half}", retry.session, retry.transaction)));
    let halves = [0, 1].map(|half| hash(half).to_le_bytes());
    ObjectId::from_bytes(std::array::from_fn(|index| halves.as_flattened()[index]))
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn every_try_of_a_keyless_upsert_has_the_same_document_and_home() {
        let collection = target::tests::collection(&[("_id", true)], &[&[], &[0]]);
        let upsert = |transaction, number| {
            let [filter, update] = [rawdoc! { "a": 1 }, rawdoc! { "b": 2 }].map(|part| part.into_bytes().into());
            let change = Change { filter, update: Some(update), multi: false, upsert: true };
            let route = change.route(&collection, Some(Retry { session: [1; 16], transaction }), number).unwrap();
            assert!(route.may_upsert());
            let Route::Keyless(keyless) = route else { panic!("the filter names no shard key") };
            keyless.upsert.unwrap().unwrap()
        };
        assert_eq!(upsert(1, 0), upsert(1, 0));
        assert_ne!(upsert(1, 0), upsert(1, 1));
        assert_ne!(upsert(1, 0), upsert(2, 0));
    }
}
