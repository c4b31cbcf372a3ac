//! A topic's settings, parsed.

use ballast_control::settings::{Config, TOPIC};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) max_message_bytes: usize,
    pub(crate) log_append_time: bool,
    pub(crate) timestamp_before_max_ms: i64,
    pub(crate) timestamp_after_max_ms: i64,
}

impl Settings {
    pub(crate) fn parse(config: &Config) -> Self {
        Self {
            max_message_bytes: TOPIC.get(config, "max.message.bytes"),
            log_append_time: TOPIC.get::<String>(config, "message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: TOPIC.get(config, "message.timestamp.before.max.ms"),
            timestamp_after_max_ms: TOPIC.get(config, "message.timestamp.after.max.ms"),
        }
    }
}
