//! Adds up the outcomes of a write's statements into its reply.

use std::collections::BTreeMap;

use ballast_control::catalog::Namespace;
use ballast_query::{Code, Error, Result, document};
use ballast_shard::Outcome;
use bson::raw::cstr;
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};
use bytes::Bytes;

use crate::reply;
use crate::writes::queue::MAX_QUEUED_BYTES;

/// Later errors keep only their codes, so that a reply of 100,000 stays within a document's size.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Once the upserted `_id`s take this much, no further upsert starts.
const FULL_ID_BYTES: usize = 8 << 20;
/// With those that had started. The rest of a reply is for messages, and 45 bytes for each statement.
const MAX_ID_BYTES: usize = FULL_ID_BYTES + MAX_QUEUED_BYTES + (512 << 10);

#[derive(Default)]
pub(crate) struct Tally {
    matched: u64,
    changed: u64,
    upserted: BTreeMap<u32, Bytes>,
    id_bytes: usize,
    errors: BTreeMap<u32, Error>,
    pub(crate) timed_out: bool,
}

impl Tally {
    /// A statement that went to several shards has several outcomes.
    pub(crate) fn add(&mut self, statement: u32, outcome: Outcome) {
        match outcome {
            Outcome::Done { matched, changed } => {
                self.matched += matched;
                self.changed += changed;
            }
            Outcome::Upserted(id) => {
                self.id_bytes += id.len();
                self.upserted.insert(statement, id);
            }
            Outcome::Failed(error) => drop(self.errors.entry(statement).or_insert(error)),
            Outcome::Chose(_) => {}
        }
    }

    /// Refuses an upsert before it runs, if the reply may have no room for its `_id`.
    pub(crate) fn admit_upsert(&self) -> Result<()> {
        if self.id_bytes < FULL_ID_BYTES {
            return Ok(());
        }
        let message = "the reply has no room for more upserted _ids; send this upsert in another batch";
        Err(Error::new(Code::BSON_OBJECT_TOO_LARGE, message))
    }

    /// An `_id` that is built from dotted paths can be larger than its statement, and so outgrow the margin.
    pub(crate) fn check_size(&self) -> Result<()> {
        if self.id_bytes <= MAX_ID_BYTES {
            return Ok(());
        }
        let message = "writes of this batch were applied, but their upserted _ids do not fit in a reply";
        Err(Error::new(Code::BSON_OBJECT_TOO_LARGE, message))
    }

    pub(crate) fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    pub(crate) fn reply(&self, namespace: &Namespace, is_update: bool) -> RawDocumentBuf {
        let mut out = rawdoc! { "n": reply::count(self.matched + self.upserted.len() as u64) };
        if is_update {
            out.append(cstr!("nModified"), reply::count(self.changed));
        }
        if !self.upserted.is_empty() {
            let entries = self.upserted.iter().filter_map(|(&index, id)| {
                Some(rawdoc! { "index": index as i32, "_id": document(id).ok()?.get("_id").ok()?? })
            });
            out.append(cstr!("upserted"), RawArrayBuf::from_iter(entries));
        }
        if self.has_errors() {
            out.append(cstr!("writeErrors"), self.write_errors(namespace));
        }
        if self.timed_out {
            let mut error =
                reply::describe(&Error::new(Code::WRITE_CONCERN_FAILED, "waiting for replication timed out"));
            error.append(cstr!("errInfo"), rawdoc! { "wtimeout": true });
            out.append(cstr!("writeConcernError"), error);
        }
        out
    }

    fn write_errors(&self, namespace: &Namespace) -> RawArrayBuf {
        let mut bytes = 0;
        let entries = self.errors.iter().map(|(&index, error)| {
            let mut entry = rawdoc! { "index": index as i32, "code": error.code.0 };
            let message = reply::shorten(&error.message);
            if bytes > MAX_MESSAGE_BYTES {
                entry.append(cstr!("errmsg"), "");
            } else if error.code == Code::DUPLICATE_KEY {
                entry.append(cstr!("errmsg"), format!("E11000 duplicate key error collection: {namespace} {message}"));
                entry.append(cstr!("keyPattern"), rawdoc! { "_id": 1 });
            } else {
                entry.append(cstr!("errmsg"), message);
            }
            bytes += entry.as_bytes().len();
            entry
        });
        entries.collect()
    }
}

#[cfg(test)]
mod tests {
    use ballast_query::MAX_DOCUMENT_BYTES;

    use super::*;
    use crate::wire::MAX_BATCH_STATEMENTS;

    #[test]
    fn upserts_are_refused_while_the_largest_reply_still_fits() {
        let id = Bytes::from(rawdoc! { "_id": "x".repeat(30_000) }.into_bytes());
        let mut tally = Tally::default();
        for statement in 0..MAX_BATCH_STATEMENTS as u32 {
            let had_started = tally.id_bytes + id.len() <= MAX_ID_BYTES;
            let outcome = match tally.admit_upsert() {
                Err(error) if !had_started => Outcome::Failed(error),
                _ => Outcome::Upserted(id.clone()),
            };
            tally.add(statement, outcome);
        }
        assert!(tally.has_errors() && tally.check_size().is_ok());
        let reply = tally.reply(&Namespace { database: "d".into(), collection: "c".into() }, true);
        assert!(reply.as_bytes().len() < MAX_DOCUMENT_BYTES);
        tally.add(MAX_BATCH_STATEMENTS as u32, Outcome::Upserted(id));
        assert!(tally.check_size().is_err());
    }

    #[test]
    fn outcomes_from_shards_in_any_order_make_one_reply() {
        let mut tally = Tally::default();
        let failed = |message| Outcome::Failed(Error::new(Code::BAD_VALUE, message));
        tally.add(3, failed("first"));
        tally.add(2, Outcome::Upserted(rawdoc! { "_id": "x" }.into_bytes().into()));
        tally.add(0, Outcome::Done { matched: 2, changed: 1 });
        tally.add(3, failed("second"));
        tally.add(0, Outcome::Done { matched: 4, changed: 4 });
        let expected = rawdoc! {
            "n": 7,
            "nModified": 5,
            "upserted": [{ "index": 2, "_id": "x" }],
            "writeErrors": [{ "index": 3, "code": 2, "errmsg": "first" }],
        };
        assert_eq!(tally.reply(&Namespace { database: "d".into(), collection: "c".into() }, true), expected);
    }
}
