//! A topic's settings, parsed.

use ballast_control::settings::{Config, TOPIC};

use crate::records::Codec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Compression {
    /// Batches stay as they came.
    Producer,
    Fixed(Option<Codec>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) max_message_bytes: usize,
    pub(crate) compression: Compression,
    pub(crate) log_append_time: bool,
    pub(crate) timestamp_before_max_ms: i64,
    pub(crate) timestamp_after_max_ms: i64,
    pub(crate) segment_bytes: u64,
    pub(crate) segment_ms: i64,
    /// The two words of `cleanup.policy`.
    pub(crate) deletes: bool,
    pub(crate) compacts: bool,
    /// `None` is no limit, and so it is for both unless the topic `deletes`.
    pub(crate) retention_ms: Option<i64>,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) min_dirty_ratio: f64,
    pub(crate) min_compaction_lag_ms: i64,
    pub(crate) max_compaction_lag_ms: i64,
    pub(crate) delete_retention_ms: i64,
}

impl Settings {
    pub(crate) fn parse(config: &Config) -> Self {
        let policy: String = TOPIC.get(config, "cleanup.policy");
        let deletes = policy.contains("delete");
        let retention = |name| Some(TOPIC.get::<i64>(config, name)).filter(|&limit| deletes && limit >= 0);
        Self {
            max_message_bytes: TOPIC.get(config, "max.message.bytes"),
            compression: match TOPIC.get::<String>(config, "compression.type").as_str() {
                "uncompressed" => Compression::Fixed(None),
                "gzip" => Compression::Fixed(Some(Codec::Gzip)),
                "snappy" => Compression::Fixed(Some(Codec::Snappy)),
                "lz4" => Compression::Fixed(Some(Codec::Lz4)),
                "zstd" => Compression::Fixed(Some(Codec::Zstd)),
                _ => Compression::Producer,
            },
            log_append_time: TOPIC.get::<String>(config, "message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: TOPIC.get(config, "message.timestamp.before.max.ms"),
            timestamp_after_max_ms: TOPIC.get(config, "message.timestamp.after.max.ms"),
            segment_bytes: TOPIC.get(config, "segment.bytes"),
            segment_ms: TOPIC.get(config, "segment.ms"),
            deletes,
            compacts: policy.contains("compact"),
            retention_ms: retention("retention.ms"),
            retention_bytes: retention("retention.bytes").map(i64::cast_unsigned),
            min_dirty_ratio: TOPIC.get(config, "min.cleanable.dirty.ratio"),
            min_compaction_lag_ms: TOPIC.get(config, "min.compaction.lag.ms"),
            max_compaction_lag_ms: TOPIC.get(config, "max.compaction.lag.ms"),
            delete_retention_ms: TOPIC.get(config, "delete.retention.ms"),
        }
    }
}
