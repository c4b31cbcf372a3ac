//! The settings of topics, brokers and routers, with Kafka's and MongoDB's names, ranges and defaults.

use super::Kind::{Boolean, Int, IntOr, Long, Ratio, Word, Words};
use super::{Kind, MAX_TOPIC_PARTITIONS, MIN_IN_SYNC, NEVER, Setting, Table};

const INT_MAX: i64 = i32::MAX as i64;
const NO_THROTTLES: &str = "the StorageCluster's spec.balancer.bandwidth limits moves";

const fn setting(name: &'static str, kind: Kind, default: &'static str) -> Setting {
    Setting { name, kind, default, broker_name: name, fixed_because: None }
}

impl Setting {
    const fn on_brokers(self, broker_name: &'static str) -> Self {
        Self { broker_name, ..self }
    }

    const fn fixed(self, because: &'static str) -> Self {
        Self { fixed_because: Some(because), ..self }
    }
}

pub static TOPIC: Table = Table(&[
    setting("cleanup.policy", Words(&["compact", "delete"]), "delete").on_brokers("log.cleanup.policy"),
    setting("compression.type", Word(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer"),
    setting("delete.retention.ms", Long(0), "86400000").on_brokers("log.cleaner.delete.retention.ms"),
    setting("flush.messages", Long(1), NEVER).on_brokers("log.flush.interval.messages"),
    setting("flush.ms", Long(0), NEVER).on_brokers("log.flush.interval.ms"),
    setting("max.compaction.lag.ms", Long(1), NEVER).on_brokers("log.cleaner.max.compaction.lag.ms"),
    setting("max.message.bytes", Int(0, INT_MAX), "1048588").on_brokers("message.max.bytes"),
    setting("message.timestamp.after.max.ms", Long(0), "3600000").on_brokers("log.message.timestamp.after.max.ms"),
    setting("message.timestamp.before.max.ms", Long(0), NEVER).on_brokers("log.message.timestamp.before.max.ms"),
    setting("message.timestamp.type", Word(&["CreateTime", "LogAppendTime"]), "CreateTime")
        .on_brokers("log.message.timestamp.type"),
    setting("min.cleanable.dirty.ratio", Ratio, "0.5").on_brokers("log.cleaner.min.cleanable.ratio"),
    setting("min.compaction.lag.ms", Long(0), "0").on_brokers("log.cleaner.min.compaction.lag.ms"),
    setting(MIN_IN_SYNC, Int(1, INT_MAX), "2"),
    setting("retention.bytes", Long(i64::MIN), "-1").on_brokers("log.retention.bytes"),
    setting("retention.ms", Long(-1), "604800000").on_brokers("log.retention.ms"),
    setting("segment.bytes", Int(1 << 20, INT_MAX), "1073741824").on_brokers("log.segment.bytes"),
    setting("segment.ms", Long(1), "604800000").on_brokers("log.roll.ms"),
    // Tuning hints that no client could see the effect of. They are stored, and nothing reads them.
    setting("compression.gzip.level", IntOr(-1, 1, 9), "-1"),
    setting("compression.lz4.level", Int(1, 17), "9"),
    setting("compression.zstd.level", Int(-131_072, 22), "3"),
    setting("file.delete.delay.ms", Long(0), "60000").on_brokers("log.segment.delete.delay.ms"),
    setting("index.interval.bytes", Int(0, INT_MAX), "4096").on_brokers("log.index.interval.bytes"),
    setting("preallocate", Boolean, "false").on_brokers("log.preallocate"),
    setting("segment.index.bytes", Int(4, INT_MAX), "10485760").on_brokers("log.index.size.max.bytes"),
    setting("segment.jitter.ms", Long(0), "0").on_brokers("log.roll.jitter.ms"),
    // These do nothing without remote storage, in Kafka too.
    setting("local.retention.bytes", Long(-2), "-2").on_brokers("log.local.retention.bytes"),
    setting("local.retention.ms", Long(-2), "-2").on_brokers("log.local.retention.ms"),
    setting("remote.copy.lag.bytes", Long(-1), "-1").on_brokers("log.remote.copy.lag.bytes"),
    setting("remote.copy.lag.ms", Long(-1), "0").on_brokers("log.remote.copy.lag.ms"),
    setting("remote.log.copy.disable", Boolean, "false"),
    setting("remote.log.delete.on.disable", Boolean, "false"),
    // Features that Ballast lacks.
    setting("errors.deadletterqueue.group.enable", Boolean, "false").fixed("there are no share groups"),
    setting("follower.replication.throttled.replicas", Words(&[]), "").fixed(NO_THROTTLES),
    setting("leader.replication.throttled.replicas", Words(&[]), "").fixed(NO_THROTTLES),
    setting("max.decompressed.message.bytes", Int(1, INT_MAX), "104857600").fixed("all topics have one limit"),
    setting("remote.storage.enable", Boolean, "false").fixed("there is no remote storage"),
    setting("unclean.leader.election.enable", Boolean, "false").fixed("such an election loses acknowledged writes"),
]);

pub static BROKER: Table = Table(&[
    setting("auto.create.topics.enable", Boolean, "true"),
    setting("delete.topic.enable", Boolean, "true"),
    setting("group.consumer.heartbeat.interval.ms", Int(1, INT_MAX), "5000"),
    setting("group.consumer.session.timeout.ms", Int(1, INT_MAX), "45000"),
    setting("group.initial.rebalance.delay.ms", Int(0, INT_MAX), "3000"),
    setting("group.max.session.timeout.ms", Int(1, INT_MAX), "1800000"),
    setting("group.min.session.timeout.ms", Int(1, INT_MAX), "6000"),
    setting("log.cleaner.backoff.ms", Long(1), "15000"),
    setting("log.retention.check.interval.ms", Long(1), "300000"),
    setting("num.partitions", Int(1, MAX_TOPIC_PARTITIONS as i64), "1"),
    setting("offset.metadata.max.bytes", Int(0, i16::MAX as i64), "4096"),
    setting("offsets.retention.check.interval.ms", Long(1), "600000"),
    setting("offsets.retention.minutes", Int(1, INT_MAX), "10080"),
    setting("producer.id.expiration.ms", Int(1, INT_MAX), "86400000"),
    setting("transaction.max.timeout.ms", Int(1, INT_MAX), "900000"),
    setting("transactional.id.expiration.ms", Int(1, INT_MAX), "604800000"),
]);

pub static MONGO: Table = Table(&[
    setting("cursorTimeoutMillis", Long(1), "600000"),
    setting("ttlMonitorSleepSecs", Int(1, INT_MAX), "60"),
    setting("changeStreamHistoryMB", Int(0, INT_MAX), "1024"),
    setting("changeStreamHistorySeconds", Int(0, INT_MAX), "86400"),
]);
