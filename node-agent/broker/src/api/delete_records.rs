//! DeleteRecords, v0-2.
//!
//! The answer waits until no later leader can have a lower floor, rather than for every live replica.
//! A topic that a Replay collection is rebuilt from refuses it.

use std::time::Duration;

use ballast_control::Offset;
use ballast_control::access::Access::Admin;
use ballast_replication::{Commit, Refusal};
use kafka_protocol::ResponseError::{self, NotLeaderOrFollower, OffsetOutOfRange};
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::{ApiKey, DeleteRecordsRequest, DeleteRecordsResponse};
use tokio::time::{Instant, timeout_at};

use super::{Api, Asked};
use crate::Broker;
use crate::access::{NEEDS, Permit};
use crate::connection::Output;
use crate::error::Hangup;
use crate::topics::{TopicKey, Topics};

const HIGH_WATERMARK: i64 = -1;

pub(super) static APIS: &[Api] =
    &[Api::new(ApiKey::DeleteRecords, 0..=2, NEEDS.topic(Admin), |asked| Box::pin(answer(asked)))];

async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request: DeleteRecordsRequest = call.decode(body)?;
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let known = broker.topics()?;
    let mut raised = Vec::new();
    for topic in request.topics {
        let (key, mut partitions) = (TopicKey::Name(topic.name.0), Vec::new());
        for asked in topic.partitions {
            partitions.push((
                asked.partition_index,
                raise(broker, permit, &known, &key, asked.partition_index, asked.offset).await,
            ));
        }
        raised.push((key, partitions));
    }
    let mut response = DeleteRecordsResponse::default();
    for (key, partitions) in raised {
        let mut topic = DeleteRecordsTopicResult::default().with_name(key.name());
        for (index, raised) in partitions {
            let result = DeleteRecordsPartitionResult::default().with_partition_index(index);
            topic.partitions.push(match settle(raised, deadline).await {
                Ok(floor) => result.with_low_watermark(floor.0 as i64),
                Err(error) => result.with_low_watermark(-1).with_error_code(error.code()),
            });
        }
        response.topics.push(topic);
    }
    call.reply(&response)
}

/// The floor to answer with, once the commit has resolved.
type Raised = Result<(Offset, Commit), ResponseError>;

async fn raise(broker: &Broker, permit: Permit<'_>, known: &Topics, key: &TopicKey, index: i32, offset: i64) -> Raised {
    let (topic, id) = permit.partition(known, key, index)?;
    if topic.is_internal {
        return Err(ResponseError::InvalidTopicException);
    }
    let group = broker.host.group(id).ok_or(NotLeaderOrFollower)?;
    let mut locked = group.writable().await.map_err(refused)?;
    locked.serving().ok_or(NotLeaderOrFollower)?;
    if (topic.settings.compacts && !topic.settings.deletes) || broker.host.catalog().replayer(id.owner).is_some() {
        return Err(ResponseError::PolicyViolation);
    }
    let commit = locked.commit();
    let to = match offset {
        HIGH_WATERMARK => commit,
        _ => u64::try_from(offset).ok().map(Offset).filter(|&to| to <= commit).ok_or(OffsetOutOfRange)?,
    };
    let floor = to.max(locked.floor());
    Ok((floor, locked.raise_floor(floor).map_err(refused)?))
}

async fn settle(raised: Raised, deadline: Instant) -> Result<Offset, ResponseError> {
    let (floor, commit) = raised?;
    let settled = timeout_at(deadline, commit).await.map_err(|_| ResponseError::RequestTimedOut)?;
    settled.map(|()| floor).map_err(|_| NotLeaderOrFollower)
}

/// Clients look for the leader again and retry.
fn refused(refusal: Refusal) -> ResponseError {
    if refusal == Refusal::Storage { ResponseError::KafkaStorageError } else { NotLeaderOrFollower }
}
