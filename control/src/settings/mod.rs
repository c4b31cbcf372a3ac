//! Kafka's and MongoDB's settings: which exist, what they accept, and their values with the defaults filled in.

mod tables;

use std::collections::BTreeMap;
use std::str::FromStr;

pub use self::tables::{BROKER, MONGO, TOPIC};
use crate::Durability;

/// Settings that differ from their defaults, as Kafka writes them.
pub type Config = BTreeMap<String, String>;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// The topics that hold the coordinators' state. The operator makes them, and clients may only read them.
pub const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

pub const MIN_IN_SYNC: &str = "min.insync.replicas";
/// Like a broker's [`MIN_IN_SYNC`], it is not in [`BROKER`]: the operator derives it from the cluster's replication.
pub const DEFAULT_REPLICAS: &str = "default.replication.factor";
pub const MAX_TOPIC_PARTITIONS: u32 = 10_000;

/// Keeps a stored ratio short.
const MAX_RATIO_LENGTH: usize = 32;
const NEVER: &str = "9223372036854775807";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Int(i64, i64),
    /// The first value, or one in the range of the other two.
    IntOr(i64, i64, i64),
    Long(i64),
    /// From 0 to 1.
    Ratio,
    Word(&'static [&'static str]),
    Words(&'static [&'static str]),
}

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    /// The broker setting that Kafka takes the default from.
    pub broker_name: &'static str,
    /// Why it takes no value but its default.
    pub fixed_because: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("the setting {0:?} is not supported")]
    Unsupported(String),
    #[error("the setting {name:?} must be {expected}, not {value:?}")]
    BadValue { name: &'static str, expected: String, value: String },
    #[error("{0}")]
    Conflict(String),
}

#[derive(Clone, Copy)]
pub struct Table(pub &'static [Setting]);

impl Table {
    pub fn find(self, name: &str) -> Result<&'static Setting, SettingError> {
        let found = self.0.iter().find(|setting| setting.name == name);
        found.ok_or_else(|| SettingError::Unsupported(name.chars().take(100).collect()))
    }

    /// The value in the form in which it is stored.
    pub fn check(self, name: &str, value: &str) -> Result<String, SettingError> {
        let Setting { name, kind, default, fixed_because, .. } = *self.find(name)?;
        let accepted = kind.accept(value.trim()).filter(|value| fixed_because.is_none() || value == default);
        accepted.ok_or_else(|| SettingError::BadValue {
            name,
            expected: fixed_because.map_or_else(|| kind.expected(), |reason| format!("{default:?} ({reason})")),
            value: value.chars().take(100).collect(),
        })
    }

    /// The operator stores checked values only. Panics if the table lacks `name`, or its default is no `T`.
    pub fn get<T: FromStr>(self, config: &Config, name: &str) -> T {
        let default = || self.find(name).ok()?.default.parse().ok();
        config.get(name).and_then(|value| value.parse().ok()).or_else(default).expect("the table has this setting")
    }
}

/// Refuses a topic's settings that are valid one by one, but contradict each other or its durability.
pub fn check_together(config: &Config, durability: Durability) -> Result<(), SettingError> {
    let [least, most] = ["min.compaction.lag.ms", "max.compaction.lag.ms"];
    if TOPIC.get::<i64>(config, least) > TOPIC.get(config, most) {
        return Err(SettingError::Conflict(format!("the setting {least:?} cannot be above {most:?}")));
    }
    // With Disk, every write is synced before it counts, which meets any bound.
    let is_bounded = |name: &&str| durability != Durability::Disk && config.get(*name).is_some_and(|it| it != NEVER);
    match ["flush.messages", "flush.ms"].into_iter().find(is_bounded) {
        Some(name) => Err(SettingError::Conflict(format!("the setting {name:?} needs a topic with durability Disk"))),
        None => Ok(()),
    }
}

impl Kind {
    fn accept(self, text: &str) -> Option<String> {
        let integer = |min, max| text.parse().ok().filter(|n: &i64| (min..=max).contains(n)).map(|n| n.to_string());
        match self {
            Self::Boolean => text.to_ascii_lowercase().parse().ok().map(|flag: bool| flag.to_string()),
            Self::Int(min, max) => integer(min, max),
            Self::IntOr(other, min, max) => integer(other, other).or(integer(min, max)),
            Self::Long(min) => integer(min, i64::MAX),
            Self::Ratio => {
                let fits =
                    text.len() <= MAX_RATIO_LENGTH && text.parse().is_ok_and(|it: f64| (0.0..=1.0).contains(&it));
                fits.then(|| text.to_owned())
            }
            Self::Word(words) => words.contains(&text).then(|| text.to_owned()),
            Self::Words(words) => {
                let mut chosen = Vec::new();
                for word in text.split(',').map(str::trim).filter(|_| !text.is_empty()) {
                    if !chosen.contains(&word) {
                        chosen.push(words.contains(&word).then_some(word)?);
                    }
                }
                Some(chosen.join(","))
            }
        }
    }

    fn expected(self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Int(min, max) => format!("an integer from {min} to {max}"),
            Self::IntOr(other, min, max) => format!("{other} or an integer from {min} to {max}"),
            Self::Long(i64::MIN) => "an integer".to_owned(),
            Self::Long(min) => format!("an integer of at least {min}"),
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::Word(words) => format!("one of {}", words.join(", ")),
            Self::Words(words) => format!("a list out of {}", words.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_stored_in_one_form_or_refused_with_its_cause() {
        let cases = [
            ("retention.ms", " +5 ", Ok("5")),
            ("preallocate", "TRUE", Ok("true")),
            ("cleanup.policy", "compact, delete,compact", Ok("compact,delete")),
            ("cleanup.policy", "", Ok("")),
            ("cleanup.policy", "compact,", Err("a list out of compact, delete")),
            ("compression.gzip.level", "0", Err("-1 or an integer from 1 to 9")),
            ("unclean.leader.election.enable", "False", Ok("false")),
            ("unclean.leader.election.enable", "true", Err("loses acknowledged writes")),
            ("leader.replication.throttled.replicas", "*", Err("balancer.bandwidth")),
            ("internal.segment.bytes", "1", Err("\"internal.segment.bytes\" is not supported")),
        ];
        for (name, value, expected) in cases {
            match (TOPIC.check(name, value), expected) {
                (Err(error), Err(cause)) => assert!(error.to_string().contains(cause), "{error}"),
                (found, _) => assert_eq!(found.as_deref().ok(), expected.ok(), "{name}={value}"),
            }
        }
    }

    #[test]
    fn every_default_is_a_value_of_its_kind() {
        for table in [TOPIC, BROKER, MONGO] {
            for Setting { name, default, .. } in table.0 {
                assert_eq!(table.check(name, default).as_deref(), Ok(*default));
            }
        }
    }
}
