//! Decides where each statement of a write goes.

use std::borrow::Cow;

use ballast_control::catalog::{KeyField, ShardKind};
use ballast_control::key::RangeSet;
use ballast_control::{OwnerId, key};
use ballast_query::{Code, Error, Filter, Result, Sort, Update, Value, document, fields, find, prepare_insert};
use ballast_shard::{Change, Outcome, Retry, Statement, Upsert};
use bson::oid::ObjectId;
use bson::raw::cstr;
use bytes::Bytes;

use super::operation::is_replacement;
use super::{Operation, Options, Wanted};
use crate::conflicts;
use crate::owners::Owners;
use crate::target::{self, Targets};

pub(super) enum Route {
    One(OwnerId, Statement),
    /// A write to many documents, whose shard keys must not change meanwhile if `is_pinned`.
    Each {
        parts: Vec<(OwnerId, Statement)>,
        is_pinned: bool,
    },
    Keyless(Box<Keyless>),
}

/// A change of one document whose shard is not known yet.
pub(super) struct Keyless {
    pub(super) change: Change,
    pub(super) shards: Vec<(OwnerId, RangeSet)>,
    /// What to insert if nothing matches, and where. An error counts only in that case.
    pub(super) upsert: Option<Result<(OwnerId, Bytes)>>,
}

/// What routing one statement depends on.
pub(super) struct Routing<'a> {
    pub(super) owners: &'a Owners<'a>,
    pub(super) options: &'a Options,
    pub(super) number: u32,
    pub(super) is_alone: bool,
    /// What is left of a write to many documents that some shards have refused.
    pub(super) rest: Option<&'a RangeSet>,
}

impl Routing<'_> {
    pub(super) fn route(&self, operation: &Operation) -> Result<Route> {
        match operation {
            Operation::Insert(new) => {
                let (shard, new) = self.place(self.stamp(new)?)?;
                Ok(Route::One(shard, Statement::Insert(new)))
            }
            Operation::Change(wanted) => self.route_change(wanted),
            Operation::Refused(error) => Err(error.clone()),
        }
    }

    pub(super) fn route_to_conflicts(&self, operation: &Operation) -> Result<Route> {
        let mut change = match operation {
            Operation::Change(wanted) if wanted.change.update.is_none() => wanted.complete(self.options)?,
            Operation::Refused(error) => return Err(error.clone()),
            _ => return Err(conflicts::refusal(self.owners.collection)),
        };
        check(&change, self.options, true)?;
        change.selection.of_conflicts = true;
        let shards = self.rest.map_or_else(|| conflicts::shards(self.owners), |it| self.owners.of_ranges(it.ranges()));
        if !change.multi {
            return Ok(Route::Keyless(Box::new(Keyless { change, shards, upsert: None })));
        }
        let parts = shards.into_iter().map(|(shard, ranges)| (shard, within(change.clone(), ranges))).collect();
        Ok(Route::Each { parts, is_pinned: false })
    }

    fn route_change(&self, wanted: &Wanted) -> Result<Route> {
        let shard_key = &self.owners.collection.shard_key;
        let mut change = Change { is_alone: self.is_alone, ..wanted.complete(self.options)? };
        check(&change, self.options, !shard_key.is_empty())?;
        if let Upsert::Document(new) = &mut change.upsert {
            *new = self.place(new.clone())?.1;
        }
        // Its shard parses it, so nothing is parsed twice.
        if shard_key.is_empty() {
            return Ok(Route::One(self.owners.first(), within(change, RangeSet::everything())));
        }
        // As in MongoDB, a statement's constants are unknown to the choice of its shards.
        let filter = Filter::parse(document(&change.selection.filter)?, &wanted.variables)?;
        if let Upsert::FromFilter = change.upsert {
            filter.check_upsert()?;
        }
        let Targets { mut shards, exact } = target::of_filter(self.owners, &filter);
        if let Some(rest) = self.rest {
            shards = self.owners.of_ranges(rest.ranges());
        }
        // No document has an array there, so it names no shard.
        let is_array = |field: &KeyField| matches!(filter.equality(&field.path), Some(Value::Array(_)));
        let has_one_shard = shards.len() == 1 && (change.multi || !wanted.upserts() || !shard_key.iter().any(is_array));
        let refuses_array =
            |field: &KeyField| is_array(field) && field.path != "_id" && (field.hashed || change.image.is_some());
        if wanted.upserts() && !change.multi && shard_key.iter().any(refuses_array) {
            return Err(Error::new(Code::NOT_SINGLE_VALUE_FIELD, "an upsert cannot give its shard key an array"));
        }
        if shards.is_empty() {
            // Some shard has to check the hint.
            shards.push((self.owners.first(), RangeSet::default()));
        }
        if change.multi && !exact {
            if wanted.upserts() {
                let message = "a multi upsert must give the whole shard key in its filter";
                return Err(Error::new(Code::SHARD_KEY_NOT_FOUND, message));
            }
            let parts = shards.into_iter().map(|(shard, ranges)| (shard, within(change.clone(), ranges))).collect();
            return Ok(Route::Each { parts, is_pinned: shard_key.iter().any(|field| field.path != "_id") });
        }
        if has_one_shard {
            let (shard, ranges) = shards.remove(0);
            return Ok(Route::One(shard, within(change, ranges)));
        }
        let upsert = match (parse_rest(&change)?, std::mem::take(&mut change.upsert)) {
            (Some(update), Upsert::FromFilter) => Some(update.upsert(&filter).map(|new| new.into_bytes().into())),
            (_, Upsert::Document(new)) => Some(Ok(new)),
            _ => None,
        };
        let upsert = upsert.map(|new| {
            let new = new?;
            // An array that the filter gives is a bad `_id` before it is a bad shard key.
            if matches!(filter.equality("_id"), Some(Value::Array(_))) {
                prepare_insert(document(&new)?)?;
            }
            self.place(new)
        });
        Ok(Route::Keyless(Box::new(Keyless { change, shards, upsert })))
    }

    /// A fresh timestamp in the shard key could send a retry to another shard, and so insert the document twice.
    fn stamp(&self, new: &Bytes) -> Result<Bytes> {
        let whole = document(new)?;
        let is_stamped = |field: &KeyField| {
            let value = find(whole, &field.path).filter(|_| field.path != "_id").map(|found| found.value());
            value == Some(Value::Timestamp(0))
        };
        if self.options.retry.is_some() && self.owners.collection.shard_key.iter().any(is_stamped) {
            return Ok(new.clone());
        }
        self.options.stamp(new)
    }

    /// The shard of a new document, the same in every try, and the document as it is stored.
    fn place(&self, mut bytes: Bytes) -> Result<(OwnerId, Bytes)> {
        let collection = self.owners.collection;
        if let Some(retry) = self.options.retry
            && (collection.kind == ShardKind::AnyReplica
                || collection.shard_key.iter().any(|field| field.path == "_id"))
            && find(document(&bytes)?, "_id").is_none()
        {
            let mut named = document(&bytes)?.to_owned();
            named.append(cstr!("_id"), repeatable_id(retry, self.number));
            bytes = named.into_bytes().into();
        }
        let new = document(&bytes)?;
        // MongoDB reports an array in the shard key before any other fault.
        let first_fault = |error| target::of_document(self.owners, new).err().unwrap_or(error);
        if let Cow::Owned(prepared) = prepare_insert(new).map_err(first_fault)? {
            bytes = prepared.into_bytes().into();
        }
        Ok((target::of_document(self.owners, document(&bytes)?)?, bytes))
    }
}

pub(super) fn within(mut change: Change, ranges: RangeSet) -> Statement {
    change.selection.ranges = ranges;
    Statement::Change(Box::new(change))
}

/// `None` if the operation creates the collection.
pub(super) fn on_missing_collection(operation: &Operation, options: &Options) -> Option<Outcome> {
    let check_only = |wanted: &Wanted| {
        let change = wanted.complete(options)?;
        check(&change, options, false)?;
        Filter::parse(document(&change.selection.filter)?, &change.selection.variables)?;
        parse_rest(&change).map(|_| Outcome::NO_MATCH)
    };
    match operation {
        Operation::Insert(new) => document(new).and_then(prepare_insert).err().map(Outcome::Failed),
        Operation::Change(wanted) if wanted.upserts() => None,
        Operation::Change(wanted) => Some(check_only(wanted).unwrap_or_else(Outcome::Failed)),
        Operation::Refused(error) => Some(Outcome::Failed(error.clone())),
    }
}

/// Finds the faults of a statement that may never reach a shard.
fn parse_rest(change: &Change) -> Result<Option<Update>> {
    change.selection.sort.as_ref().map(|sort| Sort::parse(document(sort)?)).transpose()?;
    change.update.as_ref().map(|update| update.parse(&change.selection.variables)).transpose()
}

/// MongoDB's router looks at the updates of a sharded collection itself, and has other codes than its shards.
fn check(change: &Change, options: &Options, is_sharded: bool) -> Result<()> {
    if let Some(update) = change.update.as_ref().filter(|update| !update.is_pipeline) {
        let (spec, replaces) = (document(&update.spec)?, is_replacement(update));
        if is_sharded && change.image.is_none() && fields(spec).any(|field| field.name().starts_with('$') == replaces) {
            return Err(Error::new(Code::UNSUPPORTED_FORMAT, "the update mixes operators with plain fields"));
        }
        if change.multi && replaces {
            let code = if is_sharded { Code::INVALID_OPTIONS } else { Code::FAILED_TO_PARSE };
            return Err(Error::new(code, "a replacement cannot have multi: true"));
        }
    }
    if change.multi && options.retry.is_some() {
        return Err(Error::new(Code::INVALID_OPTIONS, "a write to many documents cannot have a txnNumber"));
    }
    Ok(())
}

/// A fresh `_id` could send a retry to another shard or copy, and so insert the document twice or never.
fn repeatable_id(retry: Retry, number: u32) -> ObjectId {
    let hash = |half| key::hash(Value::String(&format!("{:?} {} {number} {half}", retry.session, retry.transaction)));
    let halves = [0, 1].map(|half| hash(half).to_le_bytes());
    ObjectId::from_bytes(std::array::from_fn(|index| halves.as_flattened()[index]))
}

#[cfg(test)]
mod tests {
    use ballast_control::catalog::Catalog;
    use bson::{Timestamp, rawdoc};

    use super::*;

    #[test]
    fn no_try_of_an_insert_stamps_its_shard_key() {
        let collection = target::tests::collection(&[("at", true)], &[&[], &[0]]);
        let catalog = Catalog::default();
        let owners = &Owners::new(&catalog, &collection);
        let new = Bytes::from(rawdoc! { "_id": 1, "at": Timestamp { time: 0, increment: 0 } }.into_bytes());
        for retry in [None, Some(Retry { session: [1; 16], transaction: 1 })] {
            let options = Options { retry, fills_timestamps: true, ..Options::default() };
            let routing = Routing { owners, options: &options, number: 0, is_alone: true, rest: None };
            let route = routing.route(&Operation::Insert(new.clone()));
            let Ok(Route::One(_, Statement::Insert(stored))) = route else { panic!("an insert has one shard") };
            assert_eq!(stored == new, retry.is_some());
        }
    }

    #[test]
    fn every_try_of_a_keyless_upsert_has_the_same_document_and_home() {
        let collection = target::tests::collection(&[("_id", true)], &[&[], &[0]]);
        let catalog = Catalog::default();
        let owners = &Owners::new(&catalog, &collection);
        let upsert = |transaction, number| {
            let (filter, update) = (rawdoc! { "a": 1 }.into_bytes().into(), rawdoc! { "b": 2 }.into());
            let operation = Operation::update(filter, update, Default::default(), Upsert::FromFilter);
            let options = Options { retry: Some(Retry { session: [1; 16], transaction }), ..Options::default() };
            let route = Routing { owners, options: &options, number, is_alone: false, rest: None }.route(&operation);
            let Ok(Route::Keyless(keyless)) = route else { panic!("the filter names no shard key") };
            keyless.upsert.unwrap().unwrap()
        };
        assert_eq!(upsert(1, 0), upsert(1, 0));
        assert_ne!(upsert(1, 0), upsert(1, 1));
        assert_ne!(upsert(1, 0), upsert(2, 0));
    }
}
