//! Runs a write's statements against the head of the log, and logs the documents that result.

use std::ops::ControlFlow;

use ballast_control::{OwnerId, key};
use ballast_query::{Code, Error, Update, Value, Writer, document, find, prepare_insert, shard_key};
use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;

use crate::draft::Draft;
use crate::entry::{DocumentKey, Operation, Raw, Receipt};
use crate::holding::Ownership;
use crate::index::{self, IndexChanges};
use crate::layout::{self, MAX_KEY_BYTES};
use crate::protocol::{Failure, Outcome, Retry, Selection, Statement, Upsert, Write};
use crate::receipts::{CHOICE, Earlier};
use crate::store::Source;
use crate::walk::{Effort, Halt, Walk};

/// The work of one turn of the group's lock: well under a millisecond for cached documents.
const TURN_EFFORT: usize = 512 << 10;
const ENTRY_OVERHEAD_BYTES: usize = 96;
const MAX_MESSAGE_BYTES: usize = 512;
const ONE_CHANGE: Outcome = Outcome::Done { matched: 1, changed: 1 };

/// A write in progress. It needs as many turns as its work is long.
pub(crate) struct Execution<'a> {
    write: &'a Write,
    outcomes: Vec<Outcome>,
    search: Option<Search>,
    rests_on_reads: bool,
}

/// An update or a delete in progress.
struct Search {
    walk: Walk,
    /// `None` deletes.
    update: Option<Update>,
    update_bytes: usize,
    matched: u64,
    changed: u64,
}

/// What one statement works with during one turn.
struct Scope<'a, 'b> {
    draft: &'a mut Draft<'b>,
    effort: &'a mut Effort,
    collection: OwnerId,
    ownership: &'a Ownership,
    /// Set while a retryable statement has yet to log its receipt.
    owed: Option<(Retry, u32)>,
}

impl<'a> Execution<'a> {
    pub(crate) fn new(write: &'a Write) -> Self {
        Self { write, outcomes: Vec::with_capacity(write.statements.len()), search: None, rests_on_reads: false }
    }

    pub(crate) fn is_done(&self) -> bool {
        let stopped = self.write.ordered && matches!(self.outcomes.last(), Some(Outcome::Failed(_)));
        stopped || self.outcomes.len() == self.write.statements.len()
    }

    /// Whether an answer reports something other than a change, which is true only if the state it read is committed.
    pub(crate) fn rests_on_reads(&self) -> bool {
        self.rests_on_reads
    }

    pub(crate) fn into_outcomes(self) -> Vec<Outcome> {
        self.outcomes
    }

    /// About the size of the next turn's batch.
    pub(crate) fn size_hint(&self) -> usize {
        let mut bytes = 0;
        for (_, statement) in &self.write.statements[self.outcomes.len()..] {
            bytes +=
                ENTRY_OVERHEAD_BYTES + if let Statement::Insert(document) = statement { document.len() } else { 0 };
            if bytes >= TURN_EFFORT / 2 {
                break;
            }
        }
        bytes
    }

    pub(crate) fn turn(&mut self, draft: &mut Draft<'_>, ownership: &Ownership) -> Result<(), Failure> {
        let Write { collection, retry, statements, .. } = self.write;
        // Looked up in each turn, since another try of this write may have run in between.
        let mut earlier = retry.map(|retry| Earlier::find(&draft.head(), retry)).transpose()?.flatten();
        let mut effort = Effort(TURN_EFFORT);
        while !self.is_done() && !effort.is_spent() {
            let (number, statement) = &statements[self.outcomes.len()];
            let number = if let Statement::Choose { .. } = statement { number + CHOICE } else { *number };
            effort.spend(0);
            let repeat = earlier.as_mut().map(|earlier| earlier.outcome(&draft.head(), number)).transpose()?.flatten();
            if let Some(outcome) = repeat.filter(|outcome| stands(outcome, statement)) {
                self.rests_on_reads = true;
                self.finish(outcome);
                continue;
            }
            let owed = retry.map(|retry| (retry, number));
            let mut scope = Scope { draft, effort: &mut effort, collection: *collection, ownership, owed };
            let outcome = match scope.run(statement, &mut self.search) {
                Ok(Some(outcome)) => outcome,
                Ok(None) => return Ok(()),
                Err(Failure::Error(mut error)) => {
                    error.message.truncate(error.message.floor_char_boundary(MAX_MESSAGE_BYTES));
                    Outcome::Failed(error)
                }
                Err(failure) => return Err(failure),
            };
            // Without a receipt, a repeat could do what its first try reported as not done.
            if scope.owed.is_some() {
                scope.log(Operation::Nothing, IndexChanges::default(), &outcome);
            }
            self.finish(outcome);
        }
        Ok(())
    }

    fn finish(&mut self, outcome: Outcome) {
        self.rests_on_reads |= match outcome {
            Outcome::Done { matched, changed } => changed == 0 || changed < matched,
            Outcome::Upserted(_) => false,
            Outcome::Failed(_) | Outcome::Chose(_) => true,
        };
        self.search = None;
        self.outcomes.push(outcome);
    }
}

fn stands(earlier: &Outcome, statement: &Statement) -> bool {
    match (earlier, statement) {
        (Outcome::Chose(Some(shard)), Statement::Choose { ruled_out, .. }) => !ruled_out.contains(shard),
        _ => true,
    }
}

impl Scope<'_, '_> {
    /// `None` if the statement needs another turn.
    fn run(&mut self, statement: &Statement, search: &mut Option<Search>) -> Result<Option<Outcome>, Failure> {
        let (selection, update, multi, upsert) = match statement {
            Statement::Insert(bytes) => return self.insert(document(bytes)?, ONE_CHANGE).map(Some),
            Statement::Choose { candidate, .. } => return Ok(Some(Outcome::Chose(*candidate))),
            Statement::Update { selection, update, multi, upsert } => (selection, Some(update), *multi, upsert),
            Statement::Delete { selection, multi } => (selection, None, *multi, &Upsert::Nothing),
        };
        let search = match search {
            Some(search) => search.walk.check(self.ownership).map(|()| search)?,
            None => search.insert(self.begin(selection, update)?),
        };
        if !self.change_matches(search, multi)? {
            return Ok(None);
        }
        let new = match (upsert, &search.update) {
            (Upsert::FromFilter, Some(update)) if search.matched == 0 => {
                let built = update.upsert(&search.walk.filter)?;
                let new = prepare_insert(&built)?.into_owned();
                if !selection.ranges.contains(&Keys::of(self.ownership, &new)?.shard_key) {
                    return Err(changed_shard_key().into());
                }
                new
            }
            (Upsert::Document(bytes), _) if search.matched == 0 => document(bytes)?.to_owned(),
            _ => return Ok(Some(Outcome::Done { matched: search.matched, changed: search.changed })),
        };
        let id = id_document(&new)?;
        self.insert(&new, Outcome::Upserted(id.into_bytes().into())).map(Some)
    }

    fn begin(&self, selection: &Selection, update: Option<&Bytes>) -> Result<Search, Failure> {
        let mut walk = Walk::open(&self.draft.head(), self.collection, self.ownership, selection, &[])?;
        walk.visit_once();
        let update_bytes = update.map_or(0, Bytes::len);
        let update = update.map(|update| Update::parse(document(update)?)).transpose()?;
        Ok(Search { walk, update, update_bytes, matched: 0, changed: 0 })
    }

    /// Changes the next matches, and tells whether that was all.
    fn change_matches(&mut self, search: &mut Search, multi: bool) -> Result<bool, Failure> {
        // An update adds its own size to each document, so a large one takes fewer of them in a turn.
        let at_once = if multi { (TURN_EFFORT / search.update_bytes.max(1)).max(1) } else { 1 };
        let mut matches = Vec::new();
        let halt = search.walk.visit(&self.draft.head(), self.effort, |found| {
            matches.push(found.share());
            Ok(if matches.len() < at_once { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        for found in &matches {
            search.matched += 1;
            search.changed += u64::from(match &search.update {
                Some(update) => self.update(document(found)?, update)?,
                None => self.delete(document(found)?).map(|()| true)?,
            });
        }
        Ok(halt == Halt::End || (!multi && search.matched > 0))
    }

    fn insert(&mut self, new: &RawDocument, outcome: Outcome) -> Result<Outcome, Failure> {
        let keys = Keys::of(self.ownership, new)?;
        if !self.ownership.ranges.contains(&keys.shard_key) {
            return Err(Failure::NotOwned);
        }
        let unique = match keys.indexed {
            true => layout::id_entry(self.collection, &keys.id),
            false => layout::document(self.collection, keys.place(), &keys.id),
        };
        if self.draft.head().get(&unique)?.is_some() {
            return Err(index::duplicate_id(self.ownership, new).into());
        }
        self.effort.spend(new.as_bytes().len());
        let indexes = self.index_changes(&keys, None, Some(new))?;
        self.log(Operation::Insert { key: keys.borrowed(), document: Raw(new.as_bytes()) }, indexes, &outcome);
        Ok(outcome)
    }

    fn update(&mut self, old: &RawDocument, update: &Update) -> Result<bool, Failure> {
        let Some(new) = update.apply(old)? else { return Ok(false) };
        let keys = Keys::of(self.ownership, old)?;
        let new_keys = Keys::of(self.ownership, &new.document).map_err(|error| match error.code {
            Code::SHARD_KEY_NOT_FOUND => Error { code: Code::NOT_SINGLE_VALUE_FIELD, ..error },
            _ => error,
        })?;
        if new_keys.shard_key != keys.shard_key {
            return Err(changed_shard_key().into());
        }
        let document = Raw(new.document.as_bytes());
        let description = (!update.is_replacement()).then(|| Raw(new.description.as_bytes()));
        self.effort.spend(document.0.len());
        let indexes = self.index_changes(&keys, Some(old), Some(&new.document))?;
        self.log(Operation::Update { key: keys.borrowed(), document, description }, indexes, &ONE_CHANGE);
        Ok(true)
    }

    fn delete(&mut self, old: &RawDocument) -> Result<(), Failure> {
        let keys = Keys::of(self.ownership, old)?;
        let paths = self.ownership.shard_key.iter().map(|field| field.path.as_str());
        let mut key_document = Writer::with_capacity(64);
        for path in paths.filter(|&path| path != "_id").chain(["_id"]) {
            value_at(old, path).into_iter().for_each(|value| key_document.value(path, value));
        }
        let key_document = key_document.finish();
        let indexes = self.index_changes(&keys, Some(old), None)?;
        self.log(
            Operation::Delete { key: keys.borrowed(), key_document: Raw(key_document.as_bytes()) },
            indexes,
            &ONE_CHANGE,
        );
        Ok(())
    }

    fn index_changes(
        &mut self,
        keys: &Keys,
        old: Option<&RawDocument>,
        new: Option<&RawDocument>,
    ) -> Result<IndexChanges, Failure> {
        new.map_or(Ok(()), |new| self.ownership.validate(old, new))?;
        let changes =
            index::changes(&self.draft.head(), self.collection, self.ownership, (keys.place(), &keys.id), old, new)?;
        self.effort.spend(changes.weight());
        Ok(changes)
    }

    /// `outcome` goes into the entry if the statement is retryable, which only those that change one document are.
    fn log(&mut self, operation: Operation<'_>, indexes: IndexChanges, outcome: &Outcome) {
        let receipt = self.owed.take().map(|(retry, statement)| Receipt { retry, statement, outcome: outcome.clone() });
        self.draft.log(self.collection, operation, indexes, receipt);
    }
}

struct Keys {
    shard_key: Vec<u8>,
    id: Vec<u8>,
    place_bytes: usize,
    indexed: bool,
}

impl Keys {
    fn of(ownership: &Ownership, document: &RawDocument) -> Result<Self, Error> {
        let mut keys = Self { shard_key: Vec::new(), id: Vec::new(), place_bytes: 0, indexed: ownership.indexes_ids() };
        shard_key(&ownership.shard_key, document, &mut keys.shard_key)?;
        keys.place_bytes = ownership.place(&keys.shard_key).len();
        key::encode(id_of(document)?, &mut keys.id);
        if keys.shard_key.len() + keys.id.len() > MAX_KEY_BYTES {
            let message = format!("the _id and the shard key together take more than {MAX_KEY_BYTES} bytes");
            return Err(Error::new(Code::KEY_TOO_LONG, message));
        }
        Ok(keys)
    }

    fn place(&self) -> &[u8] {
        &self.shard_key[..self.place_bytes]
    }

    fn borrowed(&self) -> DocumentKey<'_> {
        DocumentKey { shard_key: Raw(self.place()), id: Raw(&self.id), indexed: self.indexed }
    }
}

fn value_at<'a>(document: &'a RawDocument, path: &str) -> Option<Value<'a>> {
    path.split('.').try_fold(Value::Document(document), |value, part| Some(find(value.as_document()?, part)?.value()))
}

fn id_of(document: &RawDocument) -> Result<Value<'_>, Error> {
    value_at(document, "_id").ok_or_else(|| Error::new(Code::INVALID_ID_FIELD, "the document has no _id"))
}

fn id_document(document: &RawDocument) -> Result<RawDocumentBuf, Error> {
    let mut id = Writer::with_capacity(32);
    id.value("_id", id_of(document)?);
    Ok(id.finish())
}

fn changed_shard_key() -> Error {
    Error::unsupported("an update that changes a document's shard key")
}
