//! The requests that describe the cluster and its disks.

mod describe_cluster;
mod describe_log_dirs;
mod describe_topic_partitions;
mod list_partition_reassignments;

use ballast_control::access::Access::Read;
use kafka_protocol::messages::ApiKey;

use super::Api;
use crate::access::NEEDS;

pub(super) static APIS: &[Api] = &[
    Api::new(ApiKey::DescribeLogDirs, 1..=5, NEEDS.cluster(Read).topic(Read), |asked| {
        Box::pin(describe_log_dirs::answer(asked))
    }),
    Api::new(ApiKey::ListPartitionReassignments, 0..=0, NEEDS.cluster(Read).topic(Read), |asked| {
        Box::pin(list_partition_reassignments::answer(asked))
    }),
    Api::new(ApiKey::DescribeCluster, 0..=2, NEEDS, |asked| Box::pin(describe_cluster::answer(asked))),
    Api::new(ApiKey::DescribeTopicPartitions, 0..=0, NEEDS.topic(Read), |asked| {
        Box::pin(describe_topic_partitions::answer(asked))
    }),
];
