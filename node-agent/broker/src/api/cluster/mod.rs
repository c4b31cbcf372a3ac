//! The requests that describe the cluster and its disks.

mod describe_cluster;
mod describe_log_dirs;
mod describe_topic_partitions;
mod list_partition_reassignments;

use kafka_protocol::messages::ApiKey;

use super::Api;

pub(super) static APIS: &[Api] = &[
    Api::new(ApiKey::DescribeLogDirs, 1..=5, |asked| Box::pin(describe_log_dirs::answer(asked))),
    Api::new(ApiKey::ListPartitionReassignments, 0..=0, |asked| Box::pin(list_partition_reassignments::answer(asked))),
    Api::new(ApiKey::DescribeCluster, 0..=2, |asked| Box::pin(describe_cluster::answer(asked))),
    Api::new(ApiKey::DescribeTopicPartitions, 0..=0, |asked| Box::pin(describe_topic_partitions::answer(asked))),
];
