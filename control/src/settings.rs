//! Kafka's settings: which exist, what they accept, and their values with the defaults filled in.

use std::collections::BTreeMap;
use std::str::FromStr;

/// Settings that differ from their defaults, as Kafka writes them.
pub type Config = BTreeMap<String, String>;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// The topics that hold the coordinators' state. The operator makes them, and clients may only read them.
pub const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

const INT_MAX: i64 = i32::MAX as i64;
const NEVER: &str = "9223372036854775807";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    Int(i64, i64),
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
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("the setting {0:?} is not supported")]
    Unsupported(String),
    #[error("the setting {name:?} must be {expected}, not {value:?}")]
    BadValue { name: &'static str, expected: String, value: String },
}

#[derive(Clone, Copy)]
pub struct Table(pub &'static [Setting]);

const fn setting(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { name, kind, default }
}

pub static TOPIC: Table = Table(&[
    setting("cleanup.policy", Kind::Words(&["compact", "delete"]), "delete"),
    setting("compression.type", Kind::Word(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer"),
    setting("delete.retention.ms", Kind::Long(0), "86400000"),
    setting("max.compaction.lag.ms", Kind::Long(1), NEVER),
    setting("max.message.bytes", Kind::Int(0, INT_MAX), "1048588"),
    setting("message.timestamp.after.max.ms", Kind::Long(0), "3600000"),
    setting("message.timestamp.before.max.ms", Kind::Long(0), NEVER),
    setting("message.timestamp.type", Kind::Word(&["CreateTime", "LogAppendTime"]), "CreateTime"),
    setting("min.cleanable.dirty.ratio", Kind::Ratio, "0.5"),
    setting("min.compaction.lag.ms", Kind::Long(0), "0"),
    setting("retention.bytes", Kind::Long(i64::MIN), "-1"),
    setting("retention.ms", Kind::Long(-1), "604800000"),
    setting("segment.bytes", Kind::Int(1 << 20, INT_MAX), "1073741824"),
    setting("segment.ms", Kind::Long(1), "604800000"),
]);

pub static BROKER: Table = Table(&[
    setting("auto.create.topics.enable", Kind::Boolean, "true"),
    setting("group.consumer.heartbeat.interval.ms", Kind::Int(1, INT_MAX), "5000"),
    setting("group.consumer.session.timeout.ms", Kind::Int(1, INT_MAX), "45000"),
    setting("group.initial.rebalance.delay.ms", Kind::Int(0, INT_MAX), "3000"),
    setting("group.max.session.timeout.ms", Kind::Int(1, INT_MAX), "1800000"),
    setting("group.min.session.timeout.ms", Kind::Int(1, INT_MAX), "6000"),
    setting("log.cleaner.backoff.ms", Kind::Long(1), "15000"),
    setting("log.retention.check.interval.ms", Kind::Long(1), "300000"),
    setting("num.partitions", Kind::Int(1, 10_000), "1"),
    setting("offset.metadata.max.bytes", Kind::Int(0, i16::MAX as i64), "4096"),
    setting("offsets.retention.check.interval.ms", Kind::Long(1), "600000"),
    setting("offsets.retention.minutes", Kind::Int(1, INT_MAX), "10080"),
    setting("producer.id.expiration.ms", Kind::Int(1, INT_MAX), "86400000"),
    setting("transaction.max.timeout.ms", Kind::Int(1, INT_MAX), "900000"),
    setting("transactional.id.expiration.ms", Kind::Int(1, INT_MAX), "604800000"),
]);

impl Table {
    pub fn find(self, name: &str) -> Result<&'static Setting, SettingError> {
        let found = self.0.iter().find(|setting| setting.name == name);
        found.ok_or_else(|| SettingError::Unsupported(name.chars().take(100).collect()))
    }

    /// The value in the form in which it is stored.
    pub fn check(self, name: &str, value: &str) -> Result<String, SettingError> {
        let Setting { name, kind, .. } = *self.find(name)?;
        let refusal =
            || SettingError::BadValue { name, expected: kind.expected(), value: value.chars().take(100).collect() };
        kind.accept(value.trim()).ok_or_else(refusal)
    }

    /// The operator stores checked values only. Panics if the table lacks `name`, or its default is no `T`.
    pub fn get<T: FromStr>(self, config: &Config, name: &str) -> T {
        let default = || self.find(name).ok()?.default.parse().ok();
        config.get(name).and_then(|value| value.parse().ok()).or_else(default).expect("the table has this setting")
    }
}

impl Kind {
    fn accept(self, text: &str) -> Option<String> {
        let integer = |min, max| text.parse().ok().filter(|n: &i64| (min..=max).contains(n)).map(|n| n.to_string());
        match self {
            Self::Boolean => text.to_ascii_lowercase().parse().ok().map(|flag: bool| flag.to_string()),
            Self::Int(min, max) => integer(min, max),
            Self::Long(min) => integer(min, i64::MAX),
            Self::Ratio => text.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)).then(|| text.to_owned()),
            Self::Word(words) => words.contains(&text).then(|| text.to_owned()),
            Self::Words(words) => {
                let chosen: Vec<_> = text.split(',').map(str::trim).filter(|_| !text.is_empty()).collect();
                chosen.iter().all(|word| words.contains(word)).then(|| chosen.join(","))
            }
        }
    }

    fn expected(self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Int(min, max) => format!("an integer from {min} to {max}"),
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
    fn every_default_is_a_value_of_its_kind() {
        for table in [TOPIC, BROKER] {
            for Setting { name, default, .. } in table.0 {
                assert_eq!(table.check(name, default).as_deref(), Ok(*default));
            }
        }
    }
}
