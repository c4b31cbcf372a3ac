//! Takes a shard's changes into a partition, each once. A node delivers to its own partitions without a socket.

use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::Shard;
use ballast_control::{GroupId, OwnerId, envelope};
use ballast_log::batch;
use ballast_replication::{Callee, Host, Need, Refusal};
use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::partition::{Partition, Position, Stamp};
use crate::records::{self, Builder};
use crate::settings::Settings;
use crate::wall_clock;

const FORMAT: u16 = 1;
/// A leader that is cut off may not hear that it was replaced.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most that a record takes besides its key and value.
const RECORD_OVERHEAD_BYTES: usize = 28;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeRecord {
    pub position: Position,
    pub timestamp: i64,
    pub key: Bytes,
    pub value: Bytes,
}

impl ChangeRecord {
    /// What a batch takes besides its records.
    pub const BATCH_OVERHEAD_BYTES: usize = batch::HEADER_BYTES;

    /// At least what it takes in a batch.
    pub fn size(&self) -> usize {
        RECORD_OVERHEAD_BYTES + self.key.len() + self.value.len()
    }
}

/// One batch. It may be repeated, also in part, late, or by a deposed leader.
#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub topic: String,
    pub partition: GroupId,
    pub shard: OwnerId,
    /// Ascending, with none left out. The partition must have committed the shard's earlier ones.
    pub records: Vec<ChangeRecord>,
}

/// Any of the records may be in the partition all the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Undelivered {
    #[error("it has no leader that can commit")]
    NoLeader,
    #[error("{0}")]
    Refused(String),
}

impl From<Refusal> for Undelivered {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotLeader | Refusal::NoQuorum => Self::NoLeader,
            Refusal::Storage | Refusal::Full(_) => Self::Refused(refusal.to_string()),
        }
    }
}

pub(crate) fn serve(host: &Arc<Host>) {
    let callee = host.clone();
    host.serve_calls(Callee::Inlet, move |request| {
        let host = callee.clone();
        async move {
            let outcome = match envelope::open::<Delivery>(FORMAT, &request) {
                Ok(delivery) => timeout(PATIENCE, delivery.take(&host)).await.unwrap_or(Err(Undelivered::NoLeader)),
                Err(error) => Err(Undelivered::Refused(format!("its leader cannot read the delivery: {error}"))),
            };
            Bytes::from(envelope::seal(FORMAT, &outcome))
        }
    });
}

impl Delivery {
    /// One try. After `Ok`, the partition has committed every record.
    pub async fn send(&self, host: &Host) -> Result<(), Undelivered> {
        let node = host.leader(self.partition).ok_or(Undelivered::NoLeader)?.node;
        if node == host.node() {
            return timeout(PATIENCE, self.take(host)).await.unwrap_or(Err(Undelivered::NoLeader));
        }
        let reply = host.call(node, Callee::Inlet, envelope::seal(FORMAT, self).into()).await;
        reply.ok().and_then(|reply| envelope::open(FORMAT, &reply).ok()).unwrap_or(Err(Undelivered::NoLeader))
    }

    async fn take(&self, host: &Host) -> Result<(), Undelivered> {
        let settings = self.settings(host)?;
        let (group, shard) = (host.group(self.partition).ok_or(Undelivered::NoLeader)?, Shard::tag(self.shard));
        host.room().await;
        let mut repeats = 0;
        let commit = loop {
            // Compression takes too long for the lock, so a batch that turns out to have repeats is made again.
            let batch = seal(shard, &self.records[repeats..], &settings).await?;
            let mut locked = group.writable().await?;
            let latest = locked.machine::<Partition>().sources.latest(shard);
            let known = self.records.partition_point(|record| Some(record.position) <= latest);
            if std::mem::replace(&mut repeats, known) != known {
                continue;
            }
            if let Some(batch) = batch {
                // The outbox may be what fills the disk, and only a delivery frees it.
                locked.admit(Need::Transfer)?;
                locked.count_load(batch.len());
                locked.append(batch)?;
            }
            // The repeats may not be committed yet either.
            let end = locked.log().end();
            break locked.committed(end);
        };
        commit.await.or(Err(Undelivered::NoLeader))
    }

    fn settings(&self, host: &Host) -> Result<Settings, Undelivered> {
        match host.catalog().topic(&self.topic).filter(|topic| topic.id == self.partition.owner) {
            None => Err(Undelivered::NoLeader),
            Some(topic) if topic.is_internal() => Err(Undelivered::Refused("the topic is an internal one".into())),
            // A change has happened, whatever its size and time. The sender keeps to the size where it can.
            Some(topic) => Ok(Settings {
                max_message_bytes: usize::MAX,
                timestamp_before_max_ms: i64::MAX,
                timestamp_after_max_ms: i64::MAX,
                ..Settings::parse(&topic.config)
            }),
        }
    }
}

/// In the topic's codec and type of timestamp. `None` for no records.
async fn seal(shard: u32, changes: &[ChangeRecord], settings: &Settings) -> Result<Option<BytesMut>, Undelivered> {
    let (mut builder, first) = (Builder::default(), changes.first().map_or(0, |first| first.timestamp));
    changes.iter().for_each(|change| builder.push_later(&change.key, Some(&change.value), change.timestamp - first));
    let Some((plain, last)) = builder.finish(first).zip(changes.last()) else { return Ok(None) };
    let admitted = async { records::admit(records::envelope(&plain)?, plain, settings, wall_clock()).await };
    let (header, mut sealed) = admitted.await.map_err(|failure| Undelivered::Refused(failure.to_string()))?;
    batch::seal(&mut sealed, &Stamp { shard, position: last.position }.on(header));
    Ok(Some(sealed))
}

#[cfg(test)]
mod tests {
    use ballast_control::Offset;

    use super::*;

    #[tokio::test]
    async fn a_batch_names_its_last_change_under_any_codec_and_a_client_cannot_do_so() {
        let position = |offset| Position { kafka_epoch: 3, offset: Offset(offset) };
        let change =
            |at, timestamp| ChangeRecord { position: position(at), timestamp, key: "k".into(), value: "v".into() };
        let changes = [change(7, 1000), change(9, 5000)];
        for codec in ["producer", "zstd"] {
            let settings = Settings::parse(&[("compression.type".into(), codec.into())].into());
            let sealed = seal(5, &changes, &settings).await.unwrap().unwrap();
            let header = records::envelope(&sealed).unwrap();
            assert_eq!(Stamp::of(&header), Some(Stamp { shard: 5, position: position(9) }));
            assert_eq!((header.record_count, header.max_timestamp, header.attributes != 0), (2, 5000, codec == "zstd"));
            assert!(header.size <= ChangeRecord::BATCH_OVERHEAD_BYTES + 2 * changes[0].size());

            let (_, copied) = records::admit(header, sealed, &settings, wall_clock()).await.unwrap();
            batch::verify(&copied).unwrap();
            assert_eq!(Stamp::of(&records::envelope(&copied).unwrap()), None);
        }
    }
}
