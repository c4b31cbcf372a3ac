//! Produce, v3-13.
//!
//! Batches are stored as they came, unless their topic names a codec. `acks=all` waits for the write quorum, not for
//! every in-sync replica. Without a quorum, `acks=0` and `acks=1` are refused too.

mod refusals;
mod transactional;

use std::time::Duration;

use ballast_control::{GroupId, Offset};
use ballast_log::batch::Header;
use ballast_replication::{Commit, Locked, Need, Refusal};
use bytes::BytesMut;
use kafka_protocol::ResponseError::{self, NotLeaderOrFollower};
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::protocol::StrBytes;
pub(super) use refusals::Refusals;
use tokio::time::{Instant, timeout, timeout_at};

use self::transactional::{ENROLLING_VERSION, Passes, for_producer};
use super::{Call, Reply};
use crate::access::Permit;
use crate::connection::Output;
use crate::error::{Failure, Hangup};
use crate::partition::{Partition, Verdict, out_of_order};
use crate::records::{self, Codec};
use crate::settings::Settings;
use crate::topics::{TopicKey, Topics};
use crate::transactions::Pass;
use crate::wire::{ByTopic, Reader};
use crate::{Broker, wall_clock};

const ACKS_ALL: i16 = -1;
const CONFIRM_LIMIT: Duration = Duration::from_secs(1);

struct Request {
    transactional_id: Option<StrBytes>,
    acks: i16,
    timeout: Duration,
    batches: ByTopic<(i32, BytesMut)>,
}

fn decode(call: Call, mut body: Reader) -> Result<Request, Hangup> {
    Ok(Request {
        transactional_id: body.string()?,
        acks: body.i16()?,
        timeout: Duration::from_millis(body.i32()?.max(0) as u64),
        batches: body.topics(call.version >= 13, |reader| Ok((reader.i32()?, reader.bytes()?.unwrap_or_default())))?,
    })
}

/// A batch that is in the leader's log.
struct Appended {
    base: Offset,
    log_start: Offset,
    /// -1 unless the broker sets the timestamps.
    append_time: i64,
    /// Under `acks=all`.
    commit: Option<Commit>,
}

type Outcomes = ByTopic<(i32, Result<Appended, Failure>)>;

/// Appends the request's batches. The reply, if one is due, waits for their commits.
pub(super) async fn accept<'a>(
    broker: &'a Broker,
    permit: Permit<'a>,
    refusals: &mut Refusals,
    call: Call,
    body: Reader,
) -> Result<Option<Reply<'a>>, Hangup> {
    let Request { transactional_id, acks, timeout, batches } = decode(call, body)?;
    let deadline = Instant::now() + timeout;
    broker.host.room().await;
    let topics = broker.topics()?;
    let version = call.version;
    let denial = transactional_id.as_ref().and_then(|id| permit.transactional_id(id).err());
    let passes = match (&transactional_id, denial) {
        (Some(id), None) => Box::pin(Passes::fetch(broker, permit, &topics, id, &batches, version)).await,
        _ => Passes::default(),
    };
    let mut appender = Appender { broker, permit, topics: &topics, refusals, passes, version, acks, now: wall_clock() };
    let mut outcomes = Outcomes::with_capacity(batches.len());
    for (key, partitions) in batches {
        let mut results = Vec::with_capacity(partitions.len());
        for (index, batch) in partitions {
            let result = match (denial, acks) {
                (Some(denial), _) => Err(denial.into()),
                (None, ACKS_ALL..=1) => appender.take(&key, index, batch).await,
                _ => Err(Failure::new(ResponseError::InvalidRequiredAcks, format!("acks is {acks}, not 0, 1 or -1"))),
            };
            results.push((index, result));
        }
        outcomes.push((key, results));
    }
    if acks == 0 {
        // Losing the connection is the only way for such a producer to learn that it should ask for metadata.
        let failure = outcomes.into_iter().flat_map(|(_, results)| results).find_map(|(_, result)| result.err());
        return failure.map_or(Ok(None), |failure| Err(Hangup::Unacknowledged(failure)));
    }
    Ok(Some(Box::pin(async move {
        await_commits(&mut outcomes, deadline).await;
        respond(broker, permit, &topics, call, outcomes).await
    })))
}

struct Appender<'a> {
    broker: &'a Broker,
    permit: Permit<'a>,
    topics: &'a Topics,
    refusals: &'a mut Refusals,
    passes: Passes,
    version: i16,
    acks: i16,
    now: i64,
}

impl Appender<'_> {
    async fn take(&mut self, key: &TopicKey, index: i32, batch: BytesMut) -> Result<Appended, Failure> {
        let header = records::envelope(&batch)?;
        let result = self.append(key, index, header, batch).await;
        self.refusals.note(key, index, &header, result.is_err());
        result.map_err(|failure| for_producer(failure, self.version))
    }

    async fn append(&self, key: &TopicKey, index: i32, header: Header, batch: BytesMut) -> Result<Appended, Failure> {
        let (topic, id) = self.permit.partition(self.topics, key, index)?;
        if topic.is_internal {
            return Err(Failure::new(
                ResponseError::InvalidTopicException,
                "clients may not write to an internal topic",
            ));
        }
        if self.version < 7 && matches!(Codec::of(header.attributes), Ok(Some(Codec::Zstd))) {
            return Err(Failure::new(ResponseError::UnsupportedCompressionType, "zstd needs Produce v7"));
        }
        let group = self.broker.host.group(id).ok_or(NotLeaderOrFollower)?;
        let (header, batch) = records::admit(header, batch, &topic.settings, self.now).await?;
        let objection = {
            let mut locked = group.writable().await.map_err(|refusal| self.explain(refusal))?;
            let pass = self.passes.of(id, &header)?;
            match self.judge(&mut locked, key, index, &header, pass) {
                Ok(verdict) => return self.store(&mut locked, verdict, &header, batch, &topic.settings),
                Err(objection) => objection,
            }
        };
        // A producer may give up for good on this. A deposed leader that has yet to find out would judge by an old log.
        Err(match Box::pin(timeout(CONFIRM_LIMIT, group.confirm(true))).await {
            Ok(Ok(_)) => objection,
            Ok(Err(refusal)) => self.explain(refusal),
            Err(_elapsed) => NotLeaderOrFollower.into(),
        })
    }

    fn judge(
        &self,
        locked: &mut Locked<'_>,
        key: &TopicKey,
        index: i32,
        header: &Header,
        pass: Option<Pass>,
    ) -> Result<Verdict, Failure> {
        pass.map_or(Ok(()), |pass| pass.check(locked))?;
        let verdict = locked.machine::<Partition>().producers.judge(header)?;
        if verdict == Verdict::Stranger {
            let has_new_epoch = pass.is_some() && self.version >= ENROLLING_VERSION;
            let expected = if has_new_epoch { Some(0) } else { self.refusals.overtaken(key, index, header) };
            if let Some(expected) = expected.filter(|&expected| expected != header.base_sequence) {
                return Err(out_of_order(header, expected));
            }
        }
        Ok(verdict)
    }

    fn store(
        &self,
        locked: &mut Locked<'_>,
        verdict: Verdict,
        header: &Header,
        batch: BytesMut,
        settings: &Settings,
    ) -> Result<Appended, Failure> {
        locked.count_load(batch.len());
        let (offsets, max_timestamp) = match verdict {
            Verdict::Repeat(original) => (original.base..original.end(), original.max_timestamp),
            _ => {
                let appended = locked.admit(Need::Growth).and_then(|()| locked.append(batch));
                (appended.map_err(|refusal| self.explain(refusal))?, header.max_timestamp)
            }
        };
        Ok(Appended {
            base: offsets.start,
            log_start: locked.floor(),
            append_time: if settings.log_append_time { max_timestamp } else { -1 },
            commit: (self.acks == ACKS_ALL).then(|| locked.committed(offsets.end)),
        })
    }

    fn explain(&self, refusal: Refusal) -> Failure {
        match refusal {
            Refusal::NotLeader => NotLeaderOrFollower.into(),
            Refusal::Storage | Refusal::Full(_) => Failure::new(ResponseError::KafkaStorageError, refusal.to_string()),
            // The others may have a new leader, and only this code makes clients look for one.
            Refusal::NoQuorum if self.broker.leaders.is_isolated(&self.topics.catalog) => {
                Failure::new(NotLeaderOrFollower, "this node is cut off from most others")
            }
            Refusal::NoQuorum => Failure::new(ResponseError::NotEnoughReplicas, "the leader reaches too few replicas"),
        }
    }
}

/// Neither failure says that the batch is lost: it may still be committed.
async fn await_commits(outcomes: &mut Outcomes, deadline: Instant) {
    for (_, results) in outcomes {
        for (_, result) in results {
            let Ok(Appended { commit: Some(commit), .. }) = result else { continue };
            match timeout_at(deadline, commit).await {
                Ok(Ok(())) => {}
                Ok(Err(_deposed)) => *result = Err(NotLeaderOrFollower.into()),
                Err(_elapsed) => *result = Err(ResponseError::RequestTimedOut.into()),
            }
        }
    }
}

async fn respond(
    broker: &Broker,
    permit: Permit<'_>,
    topics: &Topics,
    call: Call,
    outcomes: Outcomes,
) -> Result<Output, Hangup> {
    let misdirected = |key: &TopicKey, index, result: &Result<Appended, Failure>| -> Option<GroupId> {
        result.as_ref().err().filter(|failure| failure.code == NotLeaderOrFollower)?;
        Some(permit.partition(topics, key, index).ok()?.1)
    };
    let mut moving = Vec::new();
    for (key, results) in &outcomes {
        moving.extend(results.iter().filter_map(|(index, result)| misdirected(key, *index, result)));
    }
    if !moving.is_empty() {
        broker.leaders.await_elections(moving).await;
    }

    let mut response = ProduceResponse::default();
    let mut hints = Vec::new();
    for (key, results) in outcomes {
        let partitions = results.into_iter().map(|(index, result)| {
            let group = misdirected(&key, index, &result).filter(|_| call.version >= 10);
            let mut partition = describe(result).with_index(index);
            if let Some(hint) = group.and_then(|group| broker.leaders.hint(group, permit.client.listener)) {
                partition.current_leader = LeaderIdAndEpoch::default()
                    .with_leader_id((hint.node.0 as i32).into())
                    .with_leader_epoch(hint.epoch);
                hints.push(hint);
            }
            partition
        });
        let topic = TopicProduceResponse::default().with_name(key.name()).with_topic_id(key.id());
        response.responses.push(topic.with_partition_responses(partitions.collect()));
    }
    response.node_endpoints.extend(permit.client.listener.hinted(&topics.catalog, hints.into_iter()).into_iter().map(
        |node| {
            NodeEndpoint::default().with_node_id(node.id).with_host(node.host).with_port(node.port).with_rack(node.rack)
        },
    ));
    call.reply(&response)
}

fn describe(result: Result<Appended, Failure>) -> PartitionProduceResponse {
    let partition = PartitionProduceResponse::default();
    match result {
        Ok(appended) => partition
            .with_base_offset(appended.base.0 as i64)
            .with_log_start_offset(appended.log_start.0 as i64)
            .with_log_append_time_ms(appended.append_time),
        Err(failure) => partition
            .with_error_code(failure.code.code())
            .with_error_message(failure.cause.map(Into::into))
            .with_base_offset(-1),
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{ApiKey, ProduceRequest};
    use uuid::Uuid;

    use super::super::samples::{handled, versions};
    use super::*;

    #[test]
    fn every_version_decodes_and_leaves_batches_where_they_are() {
        for version in versions(ApiKey::Produce) {
            let key = if version >= 13 { TopicKey::Id(Uuid::from_u128(9)) } else { TopicKey::Name("orders".into()) };
            let partition = PartitionProduceData::default().with_index(4).with_records(Some("batch".into()));
            let partitions = vec![partition.with_unknown_tagged_field(3, "new".into()); 2];
            let topic = TopicProduceData::default().with_name(key.name()).with_topic_id(key.id());
            let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(1500);
            let request = request.with_topic_data(vec![topic.with_partition_data(partitions)]);
            let (frame, decoded) =
                handled(&request, version, |call, mut body| Ok((body.rest().as_ptr_range(), decode(call, body)?)));
            assert_eq!((decoded.transactional_id, decoded.acks, decoded.timeout.as_millis()), (None, -1, 1500));
            assert_eq!(decoded.batches, [(key, vec![(4, BytesMut::from("batch")); 2])]);
            assert!(frame.contains(&decoded.batches[0].1[1].1.as_ptr()));
        }
    }
}
