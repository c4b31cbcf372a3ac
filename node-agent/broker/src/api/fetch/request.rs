//! The fields of a Fetch request that matter to a consumer's fetch without a session.

use std::time::Duration;

use crate::api::Call;
use crate::error::Hangup;
use crate::wire::{ByTopic, Reader};

#[derive(Debug, PartialEq)]
pub(super) struct Request {
    pub(super) max_wait: Duration,
    pub(super) min_bytes: usize,
    pub(super) max_bytes: usize,
    pub(super) is_read_committed: bool,
    /// Whether it lists only what changed in a session.
    pub(super) is_incremental: bool,
    pub(super) positions: ByTopic<Position>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Position {
    pub(super) index: i32,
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
    let max_wait = Duration::from_millis(size(&mut body)? as u64);
    let (min_bytes, max_bytes, is_read_committed) = (size(&mut body)?, size(&mut body)?, body.i8()? == 1);
    let (_session_id, session_epoch) = if version >= 7 { (body.i32()?, body.i32()?) } else { (0, -1) };
    let positions = body.topics(version >= 13, |reader| {
        let index = reader.i32()?;
        let claimed_epoch = if version >= 9 { reader.i32()? } else { -1 };
        let offset = reader.i64()?;
        let last_epoch = if version >= 12 { reader.i32()? } else { -1 };
        if version >= 5 {
            let _log_start = reader.i64()?;
        }
        Ok(Position { index, claimed_epoch, offset, last_epoch, max_bytes: size(reader)? })
    })?;
    let is_incremental = !matches!(session_epoch, -1 | 0);
    Ok(Request { max_wait, min_bytes, max_bytes, is_read_committed, is_incremental, positions })
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
    use kafka_protocol::messages::{ApiKey, FetchRequest};
    use uuid::Uuid;

    use super::*;
    use crate::api::samples::{handled, versions};
    use crate::topics::TopicKey;

    #[test]
    fn every_version_decodes() {
        for version in versions(ApiKey::Fetch) {
            let key = if version >= 13 { TopicKey::Id(Uuid::from_u128(9)) } else { TopicKey::Name("orders".into()) };
            let since = |first, value| if version >= first { value } else { -1 };
            let position =
                || Position { index: 1, claimed_epoch: since(9, 2), offset: 3, last_epoch: since(12, 4), max_bytes: 5 };
            let partition = FetchPartition::default()
                .with_partition(1)
                .with_current_leader_epoch(since(9, 2))
                .with_fetch_offset(3)
                .with_last_fetched_epoch(since(12, 4))
                .with_partition_max_bytes(5);
            let topic = FetchTopic::default().with_topic(key.name()).with_topic_id(key.id());
            let request = FetchRequest::default()
                .with_max_wait_ms(6)
                .with_min_bytes(7)
                .with_max_bytes(8)
                .with_isolation_level(1)
                .with_session_epoch(since(7, 1))
                .with_topics(vec![topic.with_partitions(vec![partition; 2])]);
            let expected = Request {
                max_wait: Duration::from_millis(6),
                min_bytes: 7,
                max_bytes: 8,
                is_read_committed: true,
                is_incremental: version >= 7,
                positions: vec![(key, vec![position(), position()])],
            };
            assert_eq!(handled(&request, version, decode), expected);
        }
    }
}
