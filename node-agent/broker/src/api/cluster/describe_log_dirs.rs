//! DescribeLogDirs, v1-5.
//!
//! A node has one folder. Its volume also holds the journal and the shards, which are not listed.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::topics::{Topic, TopicKey};

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: DescribeLogDirsRequest = call.decode(body)?;
    if let Err(denial) = permit.cluster() {
        return call.reply(&DescribeLogDirsResponse::default().with_error_code(denial.code()));
    }
    let known = broker.topics()?;
    let wanted = request.topics.map(|topics| {
        let mut groups = BTreeSet::new();
        for topic in topics {
            let key = TopicKey::Name(topic.topic.0);
            groups.extend(
                topic.partitions.iter().filter_map(|&index| Some(permit.partition(&known, &key, index).ok()?.1)),
            );
        }
        groups
    });
    let describe = |topic: &Topic| {
        let groups = topic.groups().filter(|id| wanted.as_ref().is_none_or(|wanted| wanted.contains(id)));
        let partitions = groups.filter_map(|id| broker.host.group(id)).map(|group| {
            let size = group.lock().log().size() as i64;
            DescribeLogDirsPartition::default().with_partition_index(group.id().index as i32).with_partition_size(size)
        });
        DescribeLogDirsTopic::default().with_name(TopicName(topic.name.clone())).with_partitions(partitions.collect())
    };

    let folder = broker.host.dir();
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let mut result = DescribeLogDirsResult::default().with_log_dir(folder.display().to_string().into());
    match rustix::fs::statvfs(&folder) {
        Ok(volume) => {
            let bytes = |blocks: u64| i64::try_from(blocks.saturating_mul(volume.f_frsize)).unwrap_or(i64::MAX);
            (result.total_bytes, result.usable_bytes) = (bytes(volume.f_blocks), bytes(volume.f_bavail));
            result.topics = permit.listing(&known).map(describe).filter(|topic| !topic.partitions.is_empty()).collect();
        }
        Err(error) => {
            tracing::error!(folder = %folder.display(), %error, "cannot measure the volume");
            result.error_code = ResponseError::KafkaStorageError.code();
        }
    }
    call.reply(&DescribeLogDirsResponse::default().with_results(vec![result]))
}
