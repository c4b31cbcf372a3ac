//! Kafka's and MongoDB's settings as a manifest writes them.

use std::collections::BTreeMap;

use ballast_control::settings::{BROKER, Config, MIN_IN_SYNC, MONGO, SettingError, TOPIC, Table};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use crate::{KafkaSpec, MongoSpec, TopicSpec};

impl TopicSpec {
    /// `config` as Kafka writes it, with `replication.minInSync` under Kafka's name.
    pub fn settings(&self) -> Result<Config, SettingError> {
        let mut config = checked(TOPIC, &self.config)?;
        if let Some(count) = self.replication.min_in_sync.map(|count| count.to_string())
            && config.insert(MIN_IN_SYNC.to_owned(), count.clone()).is_some_and(|other| other != count)
        {
            return Err(SettingError::Conflict(format!("the setting {MIN_IN_SYNC:?} contradicts minInSync")));
        }
        Ok(config)
    }
}

impl KafkaSpec {
    /// `config` as Kafka writes it.
    pub fn settings(&self) -> Result<Config, SettingError> {
        checked(BROKER, &self.config)
    }
}

impl MongoSpec {
    pub fn settings(&self) -> Result<Config, SettingError> {
        checked(MONGO, &self.config)
    }
}

fn checked(table: Table, config: &BTreeMap<String, Value>) -> Result<Config, SettingError> {
    config.iter().map(|(name, value)| Ok((name.clone(), table.check(name, &text(value))?))).collect()
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        // Helm turns large integers into floats, which this prints without an exponent or a zero fraction.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// A schema cannot say "number, boolean or string", and CEL cannot see untyped values, so the operator checks them.
pub(crate) fn config_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true},
    })
}
