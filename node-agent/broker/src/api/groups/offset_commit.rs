//! OffsetCommit, v2-10.

use kafka_protocol::ResponseError::{
    self, GroupAuthorizationFailed, InvalidCommitOffsetSize, TransactionalIdAuthorizationFailed,
};
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use kafka_protocol::protocol::StrBytes;

use super::code;
use crate::access::Permit;
use crate::api::Asked;
use crate::connection::Output;
use crate::error::Hangup;
use crate::groups::{Caller, Committed, Committer, Desk, Group, Step};
use crate::leaders::Leaders;
use crate::topics::{Topic, TopicKey, Topics};

/// Each record repeats the names of the group and the topic, so a small request could make a huge batch.
const MAX_KEY_BYTES: usize = 32 << 20;

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let (request, known): (OffsetCommitRequest, _) = (call.decode(body)?, broker.topics()?);
    let mut wishes = Wishes::default();
    for topic in &request.topics {
        let key = if call.version >= 10 { TopicKey::Id(topic.topic_id) } else { TopicKey::Name(topic.name.0.clone()) };
        for wish in &topic.partitions {
            let position = (wish.committed_offset, wish.committed_leader_epoch);
            wishes.add(&known, permit, (&key, wish.partition_index), position, &wish.committed_metadata);
        }
    }
    wishes.forget_future_epochs(&broker.leaders);
    let committer = Committer {
        caller: Caller::new(&request.member_id, &request.group_instance_id),
        epoch: request.generation_id_or_member_epoch,
        producer: None,
        knows_member_epochs: call.version >= 9,
    };
    let retention_ms = Some(request.retention_time_ms).filter(|&ms| ms != -1);
    let outcome = async {
        wishes.check_size(&request.group_id)?;
        let desk = Desk::of(broker, permit, &request.group_id).await?;
        desk.change(&request.group_id, |group, step| wishes.commit(&committer, retention_ms, group, step)).await
    };
    let outcome = outcome.await;
    let mut codes = wishes.codes(outcome);
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(wish, code)| {
            OffsetCommitResponsePartition::default().with_partition_index(wish.partition_index).with_error_code(code)
        });
        let named = OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
        named.with_partitions(partitions.collect())
    });
    call.reply(&OffsetCommitResponse::default().with_topics(topics.collect()))
}

/// The offsets of a request in its order, or why each is refused.
#[derive(Default)]
pub(super) struct Wishes<'a>(Vec<Result<Wish<'a>, ResponseError>>);

struct Wish<'a> {
    topic: &'a Topic,
    partition: ballast_control::GroupId,
    offset: i64,
    leader_epoch: i32,
    metadata: &'a Option<StrBytes>,
}

impl<'a> Wishes<'a> {
    pub(super) fn add(
        &mut self,
        known: &'a Topics,
        permit: Permit<'_>,
        (topic, index): (&TopicKey, i32),
        (offset, leader_epoch): (i64, i32),
        metadata: &'a Option<StrBytes>,
    ) {
        let found = permit.partition(known, topic, index);
        self.0.push(found.map(|(topic, partition)| Wish { topic, partition, offset, leader_epoch, metadata }));
    }

    /// A consumer may commit its place in a deleted topic to the new one of that name. Java would read that epoch back
    /// and ignore every leader with a lower one, for good. Without an epoch it finds the offset out of range.
    pub(super) fn forget_future_epochs(&mut self, leaders: &Leaders) {
        for wish in self.0.iter_mut().flatten().filter(|wish| wish.leader_epoch > 0) {
            let known = leaders.of(wish.partition).map_or_else(|vacancy| vacancy.epoch, |leader| leader.kafka_epoch);
            if wish.leader_epoch > known {
                wish.leader_epoch = -1;
            }
        }
    }

    pub(super) fn are_all_refused(&self) -> bool {
        self.0.iter().all(Result::is_err)
    }

    pub(super) fn check_size(&self, group: &str) -> Result<(), ResponseError> {
        let bytes: usize = self.0.iter().flatten().map(|wish| group.len() + wish.topic.name.len()).sum();
        (bytes <= MAX_KEY_BYTES).then_some(()).ok_or(InvalidCommitOffsetSize)
    }

    pub(super) fn commit(
        &mut self,
        committer: &Committer<'_>,
        retention_ms: Option<i64>,
        group: &mut Group,
        step: &mut Step<'_>,
    ) -> Result<(), ResponseError> {
        group.check_commit(committer, self.0.iter().flatten().map(|wish| wish.partition), step)?;
        for entry in &mut self.0 {
            let Ok(wish) = entry else { continue };
            let committed = Committed {
                topic: wish.topic.id,
                offset: wish.offset,
                leader_epoch: wish.leader_epoch,
                metadata: wish.metadata.clone().unwrap_or_default(),
                time: step.wall,
                expiry: retention_ms.map(|ms| step.wall.saturating_add(ms)),
            };
            if let Err(error) =
                group.commit(committer, (&wish.topic.name, wish.partition.index as i32), committed, step)
            {
                *entry = Err(error);
            }
        }
        Ok(())
    }

    /// A partition's own error comes before that of the whole request, unless that is a denial.
    pub(super) fn codes(self, outcome: Result<(), ResponseError>) -> impl Iterator<Item = i16> {
        let is_denied = matches!(outcome, Err(GroupAuthorizationFailed | TransactionalIdAuthorizationFailed));
        self.0.into_iter().map(move |wish| code(if is_denied { outcome } else { wish.and(outcome) }))
    }
}
