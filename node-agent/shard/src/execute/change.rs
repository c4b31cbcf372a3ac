//! Updates, deletes and upserts, with MongoDB's rules for changing a shard key.

use std::sync::Arc;

use ballast_query::{Code, Error, Filter, Update, Updated, document, prepare_insert};
use bytes::Bytes;

use super::TURN_EFFORT;
use super::edit::Scope;
use super::keys::{Keys, changes_shard_key, id_document};
use super::search::{First, Search};
use crate::commit::Underway;
use crate::holding::Ownership;
use crate::protocol::{Change, Failure, Image, Outcome, Selection, Upsert};

/// A search starts again only because another write got through, so this is rarely reached.
const MAX_RESTARTS: u32 = 1000;

/// What a statement keeps between its turns. Its methods give `None` while it has more to do.
#[derive(Default)]
pub(super) struct Running {
    search: Option<Search>,
    first_look: Option<u64>,
    /// Keeps a write to many documents from losing its ranges midway.
    underway: Option<Arc<Underway>>,
    update: Option<Update>,
    restarts: u32,
    has_met_duplicate: bool,
    matched: u64,
    changed: u64,
}

impl Running {
    pub(super) fn has_changed(&self) -> bool {
        self.changed > 0
    }

    pub(super) fn probe(
        &mut self,
        scope: &mut Scope<'_, '_>,
        selection: &Selection,
    ) -> Result<Option<Outcome>, Failure> {
        let search = match &mut self.search {
            Some(search) => search,
            none => none.insert(Search::begin(scope, selection, &mut self.first_look)?),
        };
        match search.first(scope)? {
            First::Is(found) => Ok(Some(Outcome::Found(found.sort_key.into()))),
            First::None => Ok(Some(Outcome::Absent(search.quiet(scope)))),
            First::Unfinished => Ok(None),
            First::Spoiled => self.restart(),
        }
    }

    pub(super) fn change(&mut self, scope: &mut Scope<'_, '_>, change: &Change) -> Result<Option<Outcome>, Failure> {
        if change.multi && self.underway.is_none() {
            // A hand-over of other ranges need not delay the refusal.
            scope.ownership.check(&change.selection.ranges)?;
            let (now, commits) = (scope.draft.now, scope.draft.commits());
            let underway = commits.pins.begin_write(scope.collection, now, commits.released.clone());
            self.underway = Some(underway.ok_or(Failure::Blocked)?);
        }
        if let (None, Some(update)) = (&self.update, &change.update) {
            self.update = Some(update.parse(&change.selection.variables)?);
        }
        scope.admit_update(change.update.as_ref())?;
        let search = match &mut self.search {
            Some(search) => search,
            none => {
                let search = none.insert(Search::begin(scope, &change.selection, &mut self.first_look)?);
                if let Upsert::FromFilter = change.upsert {
                    search.walk.filter.check_upsert()?;
                }
                if change.multi && self.update.is_some() {
                    search.walk.visit_once();
                }
                search
            }
        };
        // Worked out in each turn, since an index can be added between two.
        let may_change_indexes = self.update.as_ref().is_none_or(|update| may_change_indexes(update, scope.ownership));
        let mut edit = Edit { scope, change, update: self.update.as_ref(), may_change_indexes };
        let ending = if change.multi {
            if !edit.change_next(search, (&mut self.matched, &mut self.changed))? {
                return Ok(None);
            }
            match self.matched {
                0 => edit.upsert(&search.walk.filter),
                matched => Ok(Outcome::Done { matched, changed: self.changed }),
            }
        } else {
            match (search.first(edit.scope)?, &change.attempt) {
                (First::Unfinished, _) => return Ok(None),
                (First::Spoiled, _) => return self.restart(),
                (First::Is(found), Some(attempt))
                    if attempt.bound.as_ref().is_some_and(|max| found.sort_key[..] > max[..]) =>
                {
                    Ok(Outcome::Missed(attempt.number))
                }
                (First::Is(found), _) => edit.change_one(&found.document, &search.walk.filter),
                (First::None, _) if search.was_dodged(edit.scope) => return self.restart(),
                (First::None, Some(attempt)) if matches!(change.upsert, Upsert::Nothing) => {
                    Ok(Outcome::Missed(attempt.number))
                }
                (First::None, _) => edit.upsert(&search.walk.filter),
            }
        };
        match ending {
            // Whatever it found may be different once the key is free.
            Err(failure @ (Failure::Blocked | Failure::Arriving)) => {
                self.search = None;
                Err(failure)
            }
            // Another upsert may have inserted the match behind this walk.
            Err(Failure::Error(error))
                if error.code == Code::DUPLICATE_KEY
                    && search.was_interrupted()
                    && !std::mem::replace(&mut self.has_met_duplicate, true) =>
            {
                self.restart()
            }
            ending => ending.map(Some),
        }
    }

    fn restart(&mut self) -> Result<Option<Outcome>, Failure> {
        (self.search, self.restarts) = (None, self.restarts + 1);
        if self.restarts > MAX_RESTARTS {
            let message = format!("other writes changed the matching documents {MAX_RESTARTS} times in a row");
            return Err(Error::new(Code::WRITE_CONFLICT, message).into());
        }
        Ok(None)
    }
}

/// Goes by top-level fields, since padding an array adds null keys under any path inside it. A partial index also
/// depends on the fields of its filter.
fn may_change_indexes(update: &Update, ownership: &Ownership) -> bool {
    let may_change = |path: &str| update.may_change(path.split_once('.').map_or(path, |(top, _)| top));
    ownership.indexes.iter().any(|index| {
        index.spec.partial().is_some() || index.spec.columns().iter().any(|column| may_change(&column.path))
    })
}

struct Edit<'a, 'b, 'c> {
    scope: &'a mut Scope<'b, 'c>,
    change: &'a Change,
    /// `None` deletes.
    update: Option<&'a Update>,
    may_change_indexes: bool,
}

impl Edit<'_, '_, '_> {
    /// Changes the next matches, and tells whether that was all.
    fn change_next(&mut self, search: &mut Search, (matched, changed): (&mut u64, &mut u64)) -> Result<bool, Failure> {
        let at_once = match &self.change.update {
            // The walk can step back by one document only.
            _ if self.scope.draft.commits().holds_any() => 1,
            // An update adds its own size to each document, so a large one takes fewer of them in a turn.
            Some(update) => (TURN_EFFORT / update.weight().max(1)).max(1),
            None => usize::MAX,
        };
        let (matches, is_last) = search.next(self.scope, at_once)?;
        for found in &matches {
            let outcome = self.change_one(found, &search.walk.filter);
            if let Err(Failure::Blocked) = outcome {
                search.walk.revisit_last();
            }
            *changed += u64::from(outcome? == Outcome::ONE_CHANGE);
            *matched += 1;
        }
        Ok(is_last)
    }

    fn change_one(&mut self, found: &Bytes, filter: &Filter) -> Result<Outcome, Failure> {
        let old = document(found)?;
        self.scope.image = self.change.image.map(|_| found.clone());
        let Some(update) = self.update else { return self.scope.delete(old).map(|()| Outcome::ONE_CHANGE) };
        let Some(Updated { document: new, description }) = update.apply_to(old, filter)? else {
            return Ok(Outcome::Done { matched: 1, changed: 0 });
        };
        let (ownership, versions) = (self.scope.ownership, (old, &*new));
        if self.change.image == Some(Image::New) {
            self.scope.image = Some(Bytes::copy_from_slice(new.as_bytes()));
        }
        let keys = Keys::of_updated(ownership, &new)?;
        let old_keys = changes_shard_key(ownership, old, &new).then(|| self.admit_key_change(old)).transpose()?;
        self.scope.validate(Some(old), &new)?;
        match old_keys {
            Some(_) if !keys.is_owned() => {
                return self.leave(Some(found), new.into_bytes().into(), Outcome::ONE_CHANGE);
            }
            // Also where its place in the store stays the same: to a reader of changes, the old key has gone.
            Some(old_keys) if old_keys.shard_key() != keys.shard_key() => {
                self.scope.relocate((&old_keys, old), (&keys, &new))?
            }
            _ => self.scope.replace(
                &keys,
                versions,
                (!description.is_empty()).then_some(&description),
                self.may_change_indexes,
            )?,
        }
        Ok(Outcome::ONE_CHANGE)
    }

    fn upsert(&mut self, filter: &Filter) -> Result<Outcome, Failure> {
        let new: Bytes = match (&self.change.upsert, self.update) {
            (Upsert::FromFilter, Some(update)) => {
                Bytes::copy_from_slice(prepare_insert(&self.scope.named_repeatably(update.upsert(filter)?))?.as_bytes())
            }
            (Upsert::Document(new), _) => new.clone(),
            _ => return Ok(Outcome::NO_MATCH),
        };
        let outcome = Outcome::Upserted(id_document(document(&new)?)?.into_bytes().into());
        self.scope.image = (self.change.image == Some(Image::New)).then(|| new.clone());
        // A router that chose this shard took it for the document's home, and has to hear if it is not.
        if Keys::of_updated(self.scope.ownership, document(&new)?)?.is_owned() || self.change.attempt.is_some() {
            return self.scope.insert(document(&new)?, &outcome).map(|()| outcome);
        }
        self.scope.require_leader("an upsert whose document belongs to another shard than its filter")?;
        self.require_retry("an upsert whose document belongs to another shard than its filter")?;
        self.scope.validate(None, document(&new)?)?;
        self.leave(None, new, outcome)
    }

    fn require_retry(&self, what: &str) -> Result<(), Error> {
        let refusal = || Error::new(Code::ILLEGAL_OPERATION, format!("{what} must be a retryable write"));
        self.scope.owed.map(drop).ok_or_else(refusal)
    }

    fn leave(&mut self, old: Option<&Bytes>, new: Bytes, outcome: Outcome) -> Result<Outcome, Failure> {
        if !self.change.is_alone {
            let message = "a write that moves a document to another shard must be the only one in its batch";
            return Err(Error::new(Code::INVALID_OPTIONS, message).into());
        }
        self.scope.leave(old, new, outcome)
    }
}

impl<'b> Edit<'_, 'b, '_> {
    /// The keys of the old version.
    fn admit_key_change(&mut self, old: &bson::RawDocument) -> Result<Keys<'b>, Failure> {
        self.scope.require_leader("an update that changes a shard key")?;
        if self.change.multi {
            return Err(
                Error::new(Code::INVALID_OPTIONS, "an update with multi: true cannot change a shard key").into()
            );
        }
        self.require_retry("an update that changes a shard key")?;
        let now = self.scope.draft.now;
        if !self.scope.draft.commits().pins.admit_move(self.scope.collection, now) {
            return Err(Failure::Blocked);
        }
        Ok(Keys::of(self.scope.ownership, old)?)
    }
}
