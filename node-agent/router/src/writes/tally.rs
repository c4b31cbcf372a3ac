//! Adds up the outcomes of a write's statements into its reply.

use ballast_query::{Code, Error, Result, document};
use ballast_shard::{Outcome, Write, Written};
use bson::raw::cstr;
use bson::{RawArrayBuf, RawBsonRef, RawDocumentBuf, rawdoc};
use bytes::Bytes;

use super::queue::MAX_QUEUED_BYTES;
use super::{Operation, Options};
use crate::reply;

/// Later errors keep only their codes, so that a reply of 100,000 stays within a document's size.
const MAX_ERROR_BYTES: usize = 1 << 20;
/// Once the upserted `_id`s take this much, no further upsert starts.
const FULL_ID_BYTES: usize = 8 << 20;
/// With those that had started. The rest of a reply is for messages, and 45 bytes for each statement.
const MAX_ID_BYTES: usize = FULL_ID_BYTES + MAX_QUEUED_BYTES + (512 << 10);

pub(crate) struct Tally {
    effects: Vec<Option<Effect>>,
    ordered: bool,
    has_errors: bool,
    id_bytes: usize,
    error_bytes: usize,
    pub(super) timed_out: bool,
    pub(super) unmet_concern: Option<Error>,
    /// The document that `findAndModify` returns.
    pub(crate) image: Option<Bytes>,
    pub(crate) had_keyless: bool,
}

/// What one statement did, on all its shards.
#[derive(Clone, Default)]
pub(crate) struct Effect {
    pub(crate) matched: u64,
    pub(crate) changed: u64,
    /// A document that holds just the new `_id`.
    pub(crate) upserted: Option<Bytes>,
    pub(crate) error: Option<Box<Error>>,
}

impl Effect {
    pub(crate) fn count(&self) -> u64 {
        self.matched + u64::from(self.upserted.is_some())
    }

    pub(crate) fn upserted_id(&self) -> Option<RawBsonRef<'_>> {
        document(self.upserted.as_ref()?).ok()?.get("_id").ok()?
    }

    /// Adds the fields of its error, if it has one.
    pub(crate) fn with_error(&self, mut entry: RawDocumentBuf) -> RawDocumentBuf {
        let Some(error) = &self.error else { return entry };
        entry.append(cstr!("code"), error.code.0);
        entry.append(cstr!("errmsg"), error.message.as_str());
        reply::with_details(entry, error)
    }
}

impl Tally {
    pub(crate) fn new(statements: usize, options: &Options) -> Self {
        Self {
            effects: vec![None; statements],
            ordered: options.ordered,
            has_errors: false,
            id_bytes: 0,
            error_bytes: 0,
            timed_out: false,
            unmet_concern: options.unmet_concern.clone(),
            image: None,
            had_keyless: false,
        }
    }

    pub(super) fn add_all(&mut self, write: &Write, written: Written) {
        self.timed_out |= written.timed_out;
        self.image = written.image;
        for ((number, _), outcome) in write.statements.iter().zip(written.outcomes) {
            if !matches!(outcome, Outcome::Moved(_)) {
                self.add(*number, outcome);
            }
        }
    }

    /// A statement that went to several shards has several outcomes.
    pub(super) fn add(&mut self, statement: u32, outcome: Outcome) {
        let effect = self.effects[statement as usize].get_or_insert_default();
        match outcome {
            Outcome::Done { matched, changed } => {
                effect.matched += matched;
                effect.changed += changed;
            }
            Outcome::Upserted(id) => {
                self.id_bytes += id.len();
                effect.upserted = Some(id);
            }
            Outcome::Failed(error) if effect.error.is_none() => {
                let mut fit = |bytes: usize| {
                    let fits = self.error_bytes + bytes <= MAX_ERROR_BYTES;
                    self.error_bytes += if fits { bytes } else { 0 };
                    fits
                };
                let message = Some(reply::shorten(&error.message)).filter(|message| fit(message.len()));
                let short = Error::new(error.code, message.unwrap_or_default());
                let details = error.details.filter(|details| fit(details.len()));
                (effect.error, self.has_errors) = (Some(Box::new(Error { details, ..short })), true);
            }
            _ => {}
        }
    }

    pub(super) fn has(&self, statement: u32) -> bool {
        self.effects[statement as usize].is_some()
    }

    /// Whether an ordered write has met an error.
    pub(crate) fn is_stopped(&self) -> bool {
        self.ordered && self.has_errors
    }

    /// Refuses an upsert before it runs, if the reply may have no room for its `_id`.
    pub(super) fn admit(&self, operation: &Operation) -> Result<()> {
        if self.id_bytes < FULL_ID_BYTES || !matches!(operation, Operation::Change(wanted) if wanted.upserts()) {
            return Ok(());
        }
        let message = "the reply has no room for more upserted _ids; send this upsert in another batch";
        Err(Error::new(Code::BSON_OBJECT_TOO_LARGE, message))
    }

    /// An `_id` that is built from dotted paths can be larger than its statement, and so outgrow the margin.
    pub(super) fn check_size(&self) -> Result<()> {
        if self.id_bytes <= MAX_ID_BYTES {
            return Ok(());
        }
        let message = "writes of this batch were applied, but their upserted _ids do not fit in a reply";
        Err(Error::new(Code::BSON_OBJECT_TOO_LARGE, message))
    }

    /// The statements that ran, with their positions.
    pub(crate) fn effects(&self) -> impl Iterator<Item = (i32, &Effect)> {
        (0..).zip(&self.effects).filter_map(|(index, effect)| Some((index, effect.as_ref()?)))
    }

    pub(super) fn concern_error(&self) -> Option<Error> {
        let timeout = || {
            Error::new(Code::WRITE_CONCERN_FAILED, "waiting for replication timed out")
                .with_details(rawdoc! { "errInfo": { "wtimeout": true } })
        };
        self.unmet_concern.clone().or_else(|| self.timed_out.then(timeout))
    }

    pub(crate) fn with_concern_error(&self, mut reply: RawDocumentBuf) -> RawDocumentBuf {
        if let Some(error) = self.concern_error() {
            reply.append(cstr!("writeConcernError"), reply::describe(&error));
        }
        reply
    }

    /// The reply to `insert`, `update` or `delete`.
    pub(crate) fn reply(&self, is_update: bool) -> RawDocumentBuf {
        let sum = |count: fn(&Effect) -> u64| reply::count(self.effects().map(|(_, effect)| count(effect)).sum());
        let mut out = RawDocumentBuf::new();
        if is_update {
            out.append(cstr!("nModified"), sum(|effect| effect.changed));
        }
        out.append(cstr!("n"), sum(Effect::count));
        if self.id_bytes > 0 {
            let entries = self
                .effects()
                .filter_map(|(index, effect)| Some(rawdoc! { "index": index, "_id": effect.upserted_id()? }));
            out.append(cstr!("upserted"), RawArrayBuf::from_iter(entries));
        }
        if self.has_errors {
            let failed = self.effects().filter(|(_, effect)| effect.error.is_some());
            let entries = failed.map(|(index, effect)| effect.with_error(rawdoc! { "index": index }));
            out.append(cstr!("writeErrors"), RawArrayBuf::from_iter(entries));
        }
        self.with_concern_error(out)
    }
}

#[cfg(test)]
mod tests {
    use ballast_query::MAX_DOCUMENT_BYTES;
    use ballast_shard::Upsert;

    use super::*;
    use crate::wire::MAX_BATCH_STATEMENTS;

    #[test]
    fn upserts_are_refused_while_the_largest_reply_still_fits() {
        let id = Bytes::from(rawdoc! { "_id": "x".repeat(30_000) }.into_bytes());
        let upsert = Operation::update(Bytes::new(), rawdoc! {}.into(), Default::default(), Upsert::FromFilter);
        let mut tally = Tally::new(MAX_BATCH_STATEMENTS, &Options::default());
        for statement in 0..MAX_BATCH_STATEMENTS as u32 {
            let had_started = tally.id_bytes + id.len() <= MAX_ID_BYTES;
            let outcome = match tally.admit(&upsert) {
                Err(error) if !had_started => Outcome::Failed(error),
                _ => Outcome::Upserted(id.clone()),
            };
            tally.add(statement, outcome);
        }
        assert!(tally.has_errors && tally.check_size().is_ok());
        assert!(tally.reply(true).as_bytes().len() < MAX_DOCUMENT_BYTES);
        tally.add(0, Outcome::Upserted(id));
        assert!(tally.check_size().is_err());
    }

    #[test]
    fn outcomes_from_shards_in_any_order_make_one_reply() {
        let mut tally = Tally::new(4, &Options::default());
        let failed = |message| Outcome::Failed(Error::new(Code::BAD_VALUE, message));
        tally.add(3, failed("first"));
        tally.add(2, Outcome::Upserted(rawdoc! { "_id": "x" }.into_bytes().into()));
        tally.add(0, Outcome::Done { matched: 2, changed: 1 });
        tally.add(3, failed("second"));
        tally.add(0, Outcome::Done { matched: 4, changed: 4 });
        let expected = rawdoc! {
            "nModified": 5,
            "n": 7,
            "upserted": [{ "index": 2, "_id": "x" }],
            "writeErrors": [{ "index": 3, "code": 2, "errmsg": "first" }],
        };
        assert_eq!(tally.reply(true), expected);
    }
}
