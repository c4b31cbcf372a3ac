//! OffsetForLeaderEpoch, v2-4. With it a consumer learns whether its position survived a change of leader.

use kafka_protocol::messages::OffsetForLeaderEpochResponse;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};

use super::{Asked, Call, as_leader};
use crate::connection::Output;
use crate::error::Hangup;
use crate::partition::epochs;
use crate::wire::{ByTopic, Reader};

#[derive(Debug, PartialEq)]
struct Question {
    index: i32,
    claimed_epoch: i32,
    epoch: i32,
}

fn decode(call: Call, mut body: Reader) -> Result<ByTopic<Question>, Hangup> {
    if call.version >= 3 {
        let _replica_id = body.i32()?;
    }
    body.topics(false, |reader| {
        Ok(Question { index: reader.i32()?, claimed_epoch: reader.i32()?, epoch: reader.i32()? })
    })
}

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let known = broker.topics()?;
    let topics = decode(call, body)?.into_iter().map(|(key, questions)| {
        let partitions = questions.into_iter().map(|question| {
            let end = permit.partition(&known, &key, question.index).and_then(|(_, group)| {
                as_leader(broker, group, question.claimed_epoch, |locked| {
                    let log = locked.floor()..locked.log().end();
                    Ok(epochs::end_of(locked.history().entries(), question.epoch, log))
                })
            });
            let unknown =
                EpochEndOffset::default().with_partition(question.index).with_leader_epoch(-1).with_end_offset(-1);
            match end {
                Ok(Some((epoch, end))) => unknown.with_leader_epoch(epoch).with_end_offset(end.0 as i64),
                Ok(None) => unknown,
                Err(error) => unknown.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default().with_topic(key.name()).with_partitions(partitions.collect())
    });
    call.reply(&OffsetForLeaderEpochResponse::default().with_topics(topics.collect()))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
    use kafka_protocol::messages::{ApiKey, OffsetForLeaderEpochRequest};

    use super::super::samples::{handled, versions};
    use super::*;

    #[test]
    fn every_version_decodes() {
        let partition =
            OffsetForLeaderPartition::default().with_partition(1).with_current_leader_epoch(2).with_leader_epoch(3);
        let topic = OffsetForLeaderTopic::default().with_partitions(vec![partition]);
        let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
        for version in versions(ApiKey::OffsetForLeaderEpoch) {
            assert_eq!(handled(&request, version, decode)[0].1, [Question { index: 1, claimed_epoch: 2, epoch: 3 }]);
        }
    }
}
