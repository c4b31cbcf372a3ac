//! The fields of a Fetch request that matter to a consumer's fetch.

use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use crate::api::Call;
use crate::error::Hangup;
use crate::topics::TopicKey;
use crate::wire::{ByTopic, Reader};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Request {
    pub(super) version: i16,
    pub(super) max_wait: Duration,
    pub(super) min_bytes: usize,
    pub(super) max_bytes: usize,
    pub(super) is_read_committed: bool,
    pub(super) session_id: i32,
    /// -1 wants no session and 0 a new one. Any other lists only what has changed.
    pub(super) session_epoch: i32,
    pub(super) positions: Vec<(PartitionKey, Position)>,
    /// The partitions that leave the session.
    pub(super) forgotten: Vec<PartitionKey>,
    /// The client's zone, or empty.
    pub(super) rack: StrBytes,
}

impl Request {
    pub(super) fn has_topic_ids(&self) -> bool {
        self.version >= 13
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PartitionKey {
    pub(super) topic: TopicKey,
    pub(super) index: i32,
}

impl PartitionKey {
    /// A copy that does not keep its request's buffer alive.
    pub(super) fn detached(&self) -> Self {
        match &self.topic {
            TopicKey::Name(name) => Self { topic: TopicKey::Name(name.to_string().into()), index: self.index },
            TopicKey::Id(_) => self.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Position {
    pub(super) claimed_epoch: i32,
    pub(super) offset: i64,
    /// The epoch of the record before `offset`, or -1.
    pub(super) last_epoch: i32,
    pub(super) max_bytes: usize,
}

pub(super) fn decode(Call { version, .. }: Call, mut body: Reader) -> Result<Request, Hangup> {
    let size = |reader: &mut Reader| reader.i32().map(|size| size.max(0) as usize);
    if version <= 14 {
        let _replica_id = body.i32()?;
    }
    let mut request = Request {
        version,
        max_wait: Duration::from_millis(size(&mut body)? as u64),
        min_bytes: size(&mut body)?,
        max_bytes: size(&mut body)?,
        is_read_committed: body.is_read_committed()?,
        session_id: if version >= 7 { body.i32()? } else { 0 },
        session_epoch: if version >= 7 { body.i32()? } else { -1 },
        ..Default::default()
    };
    let positions = body.topics(request.has_topic_ids(), |reader| {
        let index = reader.i32()?;
        let claimed_epoch = if version >= 9 { reader.i32()? } else { -1 };
        let offset = reader.i64()?;
        let last_epoch = if version >= 12 { reader.i32()? } else { -1 };
        if version >= 5 {
            let _log_start = reader.i64()?;
        }
        Ok((index, Position { claimed_epoch, offset, last_epoch, max_bytes: size(reader)? }))
    })?;
    request.positions = flat(positions, |topic, (index, position)| (PartitionKey { topic, index }, position));
    if version >= 7 {
        let has_ids = request.has_topic_ids();
        let forgotten = body.structures(|reader| Ok((reader.topic(has_ids)?, reader.indexes()?)))?;
        request.forgotten = flat(forgotten.unwrap_or_default(), |topic, index| PartitionKey { topic, index });
    }
    if version >= 11 {
        request.rack = body.string()?.unwrap_or_default();
    }
    Ok(request)
}

fn flat<T, U>(topics: ByTopic<T>, entry: impl Fn(TopicKey, T) -> U) -> Vec<U> {
    let mut entries = Vec::with_capacity(topics.iter().map(|(_, partitions)| partitions.len()).sum());
    for (topic, partitions) in topics {
        entries.extend(partitions.into_iter().map(|partition| entry(topic.clone(), partition)));
    }
    entries
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
    use kafka_protocol::messages::{ApiKey, FetchRequest};
    use uuid::Uuid;

    use super::*;
    use crate::api::samples::{handled, versions};

    #[test]
    fn every_version_decodes() {
        for version in versions(ApiKey::Fetch) {
            let key = if version >= 13 { TopicKey::Id(Uuid::from_u128(9)) } else { TopicKey::Name("orders".into()) };
            let since = |first, value| if version >= first { value } else { -1 };
            let position = Position { claimed_epoch: since(9, 2), offset: 3, last_epoch: since(12, 4), max_bytes: 5 };
            let (sessions, rack) = (usize::from(version >= 7), if version >= 11 { "zone" } else { "" });
            let partition = FetchPartition::default()
                .with_partition(1)
                .with_current_leader_epoch(since(9, 2))
                .with_fetch_offset(3)
                .with_last_fetched_epoch(since(12, 4))
                .with_partition_max_bytes(5);
            let topic = FetchTopic::default().with_topic(key.name()).with_topic_id(key.id());
            let forgotten = ForgottenTopic::default().with_topic(key.name()).with_topic_id(key.id());
            let request = FetchRequest::default()
                .with_max_wait_ms(6)
                .with_min_bytes(7)
                .with_max_bytes(8)
                .with_isolation_level(1)
                .with_session_id(sessions as i32)
                .with_session_epoch(since(7, 2))
                .with_topics(vec![topic.with_partitions(vec![partition; 2])])
                .with_forgotten_topics_data(vec![forgotten.with_partitions(vec![9]); sessions])
                .with_rack_id(rack.into());
            let expected = Request {
                version,
                max_wait: Duration::from_millis(6),
                min_bytes: 7,
                max_bytes: 8,
                is_read_committed: true,
                session_id: sessions as i32,
                session_epoch: since(7, 2),
                positions: vec![(PartitionKey { topic: key.clone(), index: 1 }, position); 2],
                forgotten: vec![PartitionKey { topic: key, index: 9 }; sessions],
                rack: rack.into(),
            };
            assert_eq!(handled(&request, version, decode), expected);
        }
    }
}
