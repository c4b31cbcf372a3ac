//! The Kafka topic settings that Ballast honours.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::TopicSpec;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("the topic setting {0:?} is not supported")]
    Unsupported(String),
    #[error("the topic setting {name:?} must be {expected}, not {value}")]
    BadValue { name: String, expected: &'static str, value: String },
}

impl TopicSpec {
    /// `config` as Kafka writes it.
    pub fn settings(&self) -> Result<BTreeMap<String, String>, SettingError> {
        self.config.iter().map(|(name, value)| Ok((name.clone(), setting(name, value)?))).collect()
    }
}

fn setting(name: &str, value: &Value) -> Result<String, SettingError> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        // Helm turns large integers into floats, which this prints without an exponent or a zero fraction.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    };
    let integer = |min: i64, max: i64| text.parse().ok().filter(|n| (min..=max).contains(n)).map(|n| n.to_string());
    let one_of = |words: &[&str]| words.contains(&text.as_str()).then(|| text.clone());
    let (accepted, expected) = match name {
        "max.message.bytes" => (integer(0, i32::MAX.into()), "an integer from 0 to 2147483647"),
        "message.timestamp.type" => (one_of(&["CreateTime", "LogAppendTime"]), "CreateTime or LogAppendTime"),
        "message.timestamp.before.max.ms" | "message.timestamp.after.max.ms" => {
            (integer(0, i64::MAX), "an integer of at least 0")
        }
        "cleanup.policy" => (one_of(&["delete"]), "delete (compaction is not supported)"),
        "retention.ms" | "retention.bytes" => (integer(-1, -1), "-1 (records are kept for ever)"),
        _ => return Err(SettingError::Unsupported(name.chars().take(100).collect())),
    };
    accepted.ok_or_else(|| SettingError::BadValue {
        name: name.to_owned(),
        expected,
        value: format!("{:.100}", value.to_string()),
    })
}
