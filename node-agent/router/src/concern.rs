//! Write concern and read concern.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::Replication;
use ballast_query::{Code, Error, Result, Value};
use ballast_shard::{Acknowledgement, Concern, Consistency, Level, Mode};
use bson::RawDocument;

use crate::fields::{Fields, whole_number};
use crate::preference;

/// MongoDB's limit on a numeric `w`.
const MAX_COPIES: i64 = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WriteConcern {
    pub(crate) concern: Concern,
}

impl WriteConcern {
    pub(crate) fn parse(document: Option<&RawDocument>) -> Result<Self> {
        let Some(document) = document else { return Ok(Self::default()) };
        let mut fields = Fields::new("writeConcern", document)?;
        let journaled = fields.flag("j")?.unwrap_or(false) | fields.flag("fsync")?.unwrap_or(false);
        let timeout = fields.count("wtimeout")?.filter(|&millis| millis > 0);
        let wait_for = match fields.value("w").map(|w| (w, whole_number(w))) {
            None | Some((Value::String("majority"), _)) => Acknowledgement::Committed,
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
        Ok(Self { concern: Concern { wait_for, journaled, timeout } })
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
}

/// From a command's `readConcern` and `$readPreference`.
pub(crate) fn consistency(concern: Option<&RawDocument>, preference: Option<&RawDocument>) -> Result<Consistency> {
    let mut preference = preference.map(preference::parse).transpose()?.flatten();
    let (level, after) = concern.map(read_concern).transpose()?.unwrap_or_default();
    if level == Level::Linearizable && preference.take().is_some_and(|it| it.mode != Mode::PrimaryPreferred) {
        let message = "readConcern 'linearizable' needs the read preference 'primary' or 'primaryPreferred'";
        return Err(Error::new(Code::INVALID_OPTIONS, message));
    }
    Ok(Consistency { level, preference: preference.map(Arc::new), after })
}

fn read_concern(concern: &RawDocument) -> Result<(Level, u64)> {
    let mut fields = Fields::new("readConcern", concern)?;
    let level = match fields.string("level")? {
        None => Level::Default,
        Some("local" | "available") => Level::Local,
        Some("majority") => Level::Majority,
        Some("linearizable") => Level::Linearizable,
        Some("snapshot") => return Err(Error::unsupported("readConcern level 'snapshot'")),
        Some(level) => return Err(Error::new(Code::BAD_VALUE, format!("there is no readConcern level '{level}'"))),
    };
    let after = match fields.value("afterClusterTime") {
        None => 0,
        Some(Value::Timestamp(time)) => time,
        Some(_) => return Err(Error::new(Code::TYPE_MISMATCH, "readConcern.afterClusterTime must be a timestamp")),
    };
    fields.finish().map(|()| (level, after))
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
            (rawdoc! { "w": 1, "j": true }, Ok(Acknowledgement::Appended)),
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
        let replication = Replication { replicas: 3, min_in_sync: 2, durability: ballast_control::Durability::Disk };
        let met = |w: i32| WriteConcern::parse(Some(&rawdoc! { "w": w })).unwrap().check_copies("shard-0", replication);
        assert!(met(3).is_ok());
        assert!(met(4).is_err());
    }
}
