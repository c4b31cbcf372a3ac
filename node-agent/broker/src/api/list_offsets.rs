//! ListOffsets, v1-11.
//!
//! A leader serves only once its high watermark has reached its epoch, so before that it answers "not leader" where
//! Kafka says "offset not available". The largest time is sought only among the records that the client may read.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use ballast_control::{GroupId, Offset};
use ballast_log::Log;
use ballast_log::batch::Header;
use ballast_replication::Locked;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListOffsetsResponse;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};

use super::{Asked, Call, as_leader, visible_end};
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
    is_read_committed: bool,
    target: Result<Target, ResponseError>,
}

struct Found {
    offset: Offset,
    timestamp: i64,
    epoch: i32,
}

fn decode(Call { version, .. }: Call, mut body: Reader) -> Result<ByTopic<Question>, Hangup> {
    let _replica_id = body.i32()?;
    let is_read_committed = version >= 2 && body.is_read_committed()?;
    body.topics(false, |reader| {
        Ok(Question {
            index: reader.i32()?,
            claimed_epoch: if version >= 4 { reader.i32()? } else { -1 },
            is_read_committed,
            target: Target::parse(reader.i64()?, version),
        })
    })
}

pub(super) async fn answer(Asked { broker, permit, call, body, .. }: Asked<'_>) -> Result<Output, Hangup> {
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
            let found = match permit.partition(&known, key, question.index) {
                _ if mentions[&(key, question.index)] > 1 => Err(ResponseError::InvalidRequest),
                Ok((_, group)) => Lookup { broker, group, question }.run().await,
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

struct Lookup<'a> {
    broker: &'a Broker,
    group: GroupId,
    question: &'a Question,
}

/// A batch, and the first of its offsets that counts.
struct Candidate {
    header: Header,
    batch: Bytes,
    from: Offset,
}

impl Lookup<'_> {
    async fn run(&self) -> Result<Option<Found>, ResponseError> {
        let boundary = |of: fn(Range<Offset>) -> Option<Offset>| {
            self.visible(Offset(0), |locked, range| {
                let history = locked.history().entries();
                Ok(of(range).map(|offset| Found { offset, timestamp: -1, epoch: epochs::at(history, offset) }))
            })
        };
        match self.question.target? {
            Target::Earliest => boundary(|range| Some(range.start)),
            Target::Latest => boundary(|range| Some(range.end)),
            Target::Tiered => boundary(|_| None),
            Target::Time(time) => self.first_at(time, Offset(0)).await,
            Target::LargestTime => self.latest_record().await,
        }
    }

    /// Runs `read` on the offsets that the client may read, from `from` on.
    fn visible<T>(
        &self,
        from: Offset,
        read: impl FnOnce(&mut Locked<'_>, Range<Offset>) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        as_leader(self.broker, self.group, self.question.claimed_epoch, |locked| {
            let range = from.max(locked.floor())..visible_end(locked, self.question.is_read_committed);
            read(locked, range)
        })
    }

    async fn first_at(&self, time: i64, mut from: Offset) -> Result<Option<Found>, ResponseError> {
        // A batch can reach the time with deleted records alone.
        while let Some(candidate) = self.batch_reaching(time, from)? {
            from = candidate.header.end_offset;
            if let Some(found) = self.search(candidate, Some(time)).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    async fn latest_record(&self) -> Result<Option<Found>, ResponseError> {
        // The header of a batch that the log's start cuts through also speaks for deleted records.
        let (from, in_cut_batch) = match self.batch_reaching(0, Offset(0))? {
            Some(first) if first.header.base_offset < first.from => {
                (first.header.end_offset, self.search(first, None).await?.filter(|found| found.timestamp >= 0))
            }
            _ => (Offset(0), None),
        };
        let largest = self.visible(from, |locked, range| {
            locked.log().max_timestamp_in(range).map_err(|error| self.failed_search(locked, error))
        })?;
        match largest.filter(|&time| time > in_cut_batch.as_ref().map_or(-1, |found| found.timestamp)) {
            Some(time) => self.first_at(time, from).await,
            None => Ok(in_cut_batch),
        }
    }

    fn batch_reaching(&self, time: i64, from: Offset) -> Result<Option<Candidate>, ResponseError> {
        self.visible(from, |locked, Range { start: from, end }| {
            let header = locked.log().seek(from..end, time, |header| header.record_count > 0);
            let Some(header) = header.map_err(|error| self.failed_search(locked, error))? else { return Ok(None) };
            let base = header.base_offset;
            let batch = locked.log().read(base, end, 1).map_err(|error| unreadable(locked, self.group, base, error))?;
            Ok(Some(Candidate { header, batch, from }))
        })
    }

    async fn search(&self, candidate: Candidate, time: Option<i64>) -> Result<Option<Found>, ResponseError> {
        let Candidate { header, batch, from } = candidate;
        let record = records::find_record(header, batch, from, time).await;
        let record = record.map_err(|error| storage_error(self.group, error))?;
        Ok(record.map(|(offset, timestamp)| Found { offset, timestamp, epoch: header.leader_epoch }))
    }

    fn failed_search(&self, locked: &mut Locked<'_>, error: io::Error) -> ResponseError {
        match ballast_log::is_damage(&error).then(|| first_damaged_header(locked.log())).flatten() {
            Some(from) => unreadable(locked, self.group, from, error),
            None => storage_error(self.group, error),
        }
    }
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
                is_read_committed: false,
                target: if version >= 7 { Ok(Target::LargestTime) } else { Err(ResponseError::UnsupportedVersion) },
            };
            assert_eq!(
                handled(&ListOffsetsRequest::default().with_topics(vec![topic]), version, decode)[0].1,
                [expected]
            );
        }
    }
}
