//! ListOffsets, v1-11.
//!
//! A leader serves only once its high watermark has reached its epoch, so before that it answers "not leader" where
//! Kafka says "offset not available". Both isolation levels see the same offsets, as there are no transactions.

use std::collections::HashMap;

use ballast_control::{GroupId, Offset};
use ballast_log::Log;
use ballast_log::batch::Header;
use ballast_replication::Locked;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListOffsetsResponse;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};

use super::{Asked, Call, as_leader};
use crate::connection::Output;
use crate::error::{Hangup, storage_error, unreadable};
use crate::partition::epochs;
use crate::wire::{ByTopic, Reader};
use crate::{Broker, records};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Earliest,
    Latest,
    Time(i64),
    LargestTime,
    /// An offset in tiered storage, of which there is none.
    Tiered,
}

impl Target {
    fn parse(timestamp: i64, version: i16) -> Result<Self, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::Time(timestamp)),
            (-1, _) => Ok(Self::Latest),
            (-2, _) | (-4, 8..) => Ok(Self::Earliest),
            (-3, 7..) => Ok(Self::LargestTime),
            (-5, 9..) | (-6, 11..) => Ok(Self::Tiered),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

#[derive(Debug, PartialEq)]
struct Question {
    index: i32,
    claimed_epoch: i32,
    target: Result<Target, ResponseError>,
}

struct Found {
    offset: Offset,
    timestamp: i64,
    epoch: i32,
}

fn decode(Call { version, .. }: Call, mut body: Reader) -> Result<ByTopic<Question>, Hangup> {
    let _replica_id = body.i32()?;
    if version >= 2 {
        let _isolation_level = body.i8()?;
    }
    body.topics(false, |reader| {
        Ok(Question {
            index: reader.i32()?,
            claimed_epoch: if version >= 4 { reader.i32()? } else { -1 },
            target: Target::parse(reader.i64()?, version),
        })
    })
}

pub(super) async fn answer(Asked { broker, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
    let request = decode(call, body)?;
    let known = broker.topics()?;
    let mut mentions = HashMap::<_, u32>::new();
    for (key, questions) in &request {
        questions.iter().for_each(|question| *mentions.entry((key, question.index)).or_default() += 1);
    }
    let mut response = ListOffsetsResponse::default();
    for (key, questions) in &request {
        let mut topic = ListOffsetsTopicResponse::default().with_name(key.name());
        for question in questions {
            let found = match known.partition(key, question.index) {
                _ if mentions[&(key, question.index)] > 1 => Err(ResponseError::InvalidRequest),
                Ok((_, group)) => look_up(broker, group, question).await,
                Err(error) => Err(error),
            };
            let none = ListOffsetsPartitionResponse::default().with_partition_index(question.index);
            topic.partitions.push(match found {
                Ok(Some(found)) => none
                    .with_offset(found.offset.0 as i64)
                    .with_timestamp(found.timestamp)
                    .with_leader_epoch(if call.version >= 4 { found.epoch } else { -1 }),
                Ok(None) => none,
                Err(error) => none.with_error_code(error.code()),
            });
        }
        response.topics.push(topic);
    }
    call.reply(&response)
}

async fn look_up(broker: &Broker, group: GroupId, question: &Question) -> Result<Option<Found>, ResponseError> {
    let boundary = |offset_of: fn(&mut Locked<'_>) -> Option<Offset>| {
        as_leader(broker, group, question.claimed_epoch, |locked| {
            let offset = offset_of(locked);
            Ok(offset.map(|offset| Found {
                offset,
                timestamp: -1,
                epoch: epochs::at(locked.history().entries(), offset),
            }))
        })
    };
    let time = match question.target? {
        Target::Earliest => return boundary(|locked| Some(locked.log().start())),
        Target::Latest => return boundary(|locked| Some(locked.commit())),
        Target::Tiered => return boundary(|_| None),
        Target::Time(time) => Some(time),
        Target::LargestTime => None,
    };
    let read = |locked: &mut Locked<'_>| batch_reaching(locked, group, time);
    let Some((time, batch)) = as_leader(broker, group, question.claimed_epoch, read)? else { return Ok(None) };
    let header = Header::parse(&batch).map_err(|error| storage_error(group, error))?;
    let record = records::find_time(header, batch.slice(..header.size), time).await;
    Ok(record.map_err(|error| storage_error(group, error))?.map(|(index, timestamp)| Found {
        offset: header.base_offset + index as u64,
        timestamp,
        epoch: header.leader_epoch,
    }))
}

/// The first batch that reaches `time`, or the log's largest time if none is given, provided that it is committed.
fn batch_reaching(
    locked: &mut Locked<'_>,
    group: GroupId,
    time: Option<i64>,
) -> Result<Option<(i64, Bytes)>, ResponseError> {
    let commit = locked.commit();
    let log = locked.log();
    let time = if time.is_some() { time } else { log.max_timestamp().map_err(|error| storage_error(group, error))? };
    let Some(time) = time.filter(|&time| time >= 0) else { return Ok(None) };
    let base = log.seek_time(time).map_err(|error| {
        match ballast_log::is_damage(&error).then(|| first_damaged_header(locked.log())).flatten() {
            Some(from) => unreadable(locked, group, from, error),
            None => storage_error(group, error),
        }
    })?;
    let Some(base) = base.filter(|&base| base < commit) else { return Ok(None) };
    let batch = locked.log().read(base, commit, 1).map_err(|error| unreadable(locked, group, base, error))?;
    Ok(Some((time, batch)))
}

/// A failed search by time names no offset, and a replica gives up all that follows the one that it reports.
fn first_damaged_header(log: &mut Log) -> Option<Offset> {
    let mut sound_to = log.start();
    let walked = log.headers(sound_to, |header| sound_to = header.end_offset);
    walked.is_err_and(|error| ballast_log::is_damage(&error)).then_some(sound_to)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
    use kafka_protocol::messages::{ApiKey, ListOffsetsRequest};

    use super::super::samples::{handled, versions};
    use super::*;

    #[test]
    fn a_special_time_needs_the_version_that_brought_it() {
        for version in versions(ApiKey::ListOffsets) {
            let partition = ListOffsetsPartition::default().with_partition_index(1).with_timestamp(-3);
            let topic = ListOffsetsTopic::default().with_partitions(vec![partition.with_current_leader_epoch(2)]);
            let expected = Question {
                index: 1,
                claimed_epoch: if version >= 4 { 2 } else { -1 },
                target: if version >= 7 { Ok(Target::LargestTime) } else { Err(ResponseError::UnsupportedVersion) },
            };
            assert_eq!(
                handled(&ListOffsetsRequest::default().with_topics(vec![topic]), version, decode)[0].1,
                [expected]
            );
        }
    }
}
