//! Write concern, read concern and read preference.

use std::time::Duration;

use ballast_control::Durability;
use ballast_control::catalog::Replication;
use ballast_query::{Code, Error, Result, Value};
use ballast_shard::{Acknowledgement, Concern};
use bson::RawDocument;

use crate::fields::{Fields, whole_number};

/// MongoDB's limit on a numeric `w`.
const MAX_COPIES: i64 = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WriteConcern {
    pub(crate) concern: Concern,
    journaled: bool,
}

impl WriteConcern {
    pub(crate) fn parse(document: Option<&RawDocument>) -> Result<Self> {
        let Some(document) = document else { return Ok(Self::default()) };
        let mut fields = Fields::new("writeConcern", document)?;
        let journaled = fields.flag("j")?.unwrap_or(false) | fields.flag("fsync")?.unwrap_or(false);
        let timeout = fields.count("wtimeout")?.filter(|&millis| millis > 0);
        let wait_for = match fields.value("w").map(|w| (w, whole_number(w))) {
            None | Some((Value::String("majority"), _)) => Acknowledgement::Committed,
            // A commit is the first sign that a disk has the write.
            Some((_, Some(0 | 1))) if journaled => Acknowledgement::Committed,
            Some((_, Some(0 | 1))) => Acknowledgement::Appended,
            Some((_, Some(copies @ 2..=MAX_COPIES))) => Acknowledgement::Copies(copies as u8),
            Some((Value::String(mode), _)) => {
                return Err(Error::new(
                    Code::UNKNOWN_REPL_WRITE_CONCERN,
                    format!("writeConcern w: '{mode}' is not supported"),
                ));
            }
            Some(_) => {
                let message = format!("writeConcern.w must be 'majority' or a number from 0 to {MAX_COPIES}");
                return Err(Error::new(Code::FAILED_TO_PARSE, message));
            }
        };
        fields.finish()?;
        let timeout = timeout.map(|millis| Duration::from_millis(millis.min(i32::MAX as u64)));
        Ok(Self { concern: Concern { wait_for, timeout }, journaled })
    }

    pub(crate) fn check_copies(&self, shard: &str, replication: Replication) -> Result<()> {
        match self.concern.wait_for {
            Acknowledgement::Copies(copies) if copies > replication.replicas => Err(Error::new(
                Code::UNSATISFIABLE_WRITE_CONCERN,
                format!("writeConcern w: {copies} cannot be met: {shard} has {} replicas", replication.replicas),
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_journal(&self, shard: &str, replication: Replication) -> Result<()> {
        if self.journaled && replication.durability == Durability::Replicated {
            let message = format!("writeConcern j: true is not supported on {shard}, whose durability is Replicated");
            return Err(Error::new(Code::UNSATISFIABLE_WRITE_CONCERN, message));
        }
        Ok(())
    }
}

/// Leaders serve all reads from committed state, which meets every weaker level.
pub(crate) fn is_linearizable(concern: &RawDocument) -> Result<bool> {
    let mut fields = Fields::new("readConcern", concern)?;
    let level = fields.string("level")?;
    // A read sees every write that was acknowledged before it.
    fields.value("afterClusterTime");
    fields.finish()?;
    match level {
        None | Some("local" | "available" | "majority") => Ok(false),
        Some("linearizable") => Ok(true),
        Some("snapshot") => Err(Error::unsupported("readConcern level 'snapshot'")),
        Some(level) => Err(Error::new(Code::BAD_VALUE, format!("there is no readConcern level '{level}'"))),
    }
}

pub(crate) fn check_read_preference(preference: &RawDocument) -> Result<()> {
    let mut fields = Fields::new("$readPreference", preference)?;
    let mode = fields.required("mode", Fields::string)?;
    if !matches!(mode, "primary" | "primaryPreferred" | "secondaryPreferred" | "nearest") {
        return Err(Error::unsupported(format_args!("$readPreference mode '{mode}'")));
    }
    // A leader is never stale.
    fields.integer("maxStalenessSeconds")?;
    fields.finish()
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn a_write_concern_waits_for_at_least_what_it_names() {
        let cases = [
            (rawdoc! {}, Ok(Acknowledgement::Committed)),
            (rawdoc! { "w": 0 }, Ok(Acknowledgement::Appended)),
            (rawdoc! { "w": 1, "j": true }, Ok(Acknowledgement::Committed)),
            (rawdoc! { "w": 3.0, "wtimeout": 5 }, Ok(Acknowledgement::Copies(3))),
            (rawdoc! { "w": "east" }, Err(Code::UNKNOWN_REPL_WRITE_CONCERN)),
            (rawdoc! { "w": -1 }, Err(Code::FAILED_TO_PARSE)),
            (rawdoc! { "x": 1 }, Err(Code::IDL_UNKNOWN_FIELD)),
        ];
        for (document, expected) in cases {
            let parsed = WriteConcern::parse(Some(&document));
            assert_eq!(
                parsed.map(|parsed| parsed.concern.wait_for).map_err(|error| error.code),
                expected,
                "{document:?}"
            );
        }
    }

    #[test]
    fn a_concern_that_a_shard_cannot_meet_is_refused() {
        let met = |document: bson::RawDocumentBuf, durability| {
            let replication = Replication { replicas: 3, min_in_sync: 2, durability };
            let concern = WriteConcern::parse(Some(&document)).unwrap();
            concern.check_copies("shard-0", replication).and(concern.check_journal("shard-0", replication)).is_ok()
        };
        assert!(met(rawdoc! { "w": 3, "j": true }, Durability::Disk));
        assert!(!met(rawdoc! { "w": 4 }, Durability::Disk));
        assert!(!met(rawdoc! { "j": true }, Durability::Replicated));
    }
}
