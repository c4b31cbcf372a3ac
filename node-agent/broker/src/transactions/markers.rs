//! Carries a transaction's marker to the leaders of its partitions.

use std::collections::BTreeMap;
use std::time::Duration;

use ballast_control::GroupId;
use futures::future::join_all;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::calls::{Call, Message, call};
use crate::partition::{Marker, Partition};
use crate::{Broker, wall_clock};

/// For a marker's commit. After it the coordinator looks for the leader again.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between attempts. A change of leaders cuts the longer one short.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));

/// Returns once each partition has committed the marker, or has been deleted.
pub(super) async fn deliver(broker: &Broker, marker: Marker, mut partitions: Vec<GroupId>) {
    let mut leaders = broker.host.leader_changes();
    loop {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            by_node.entry(broker.host.leader(partition).map(|leader| leader.node)).or_default().push(partition);
        }
        let calls = by_node.into_iter().map(|(node, partitions)| async move {
            let Some(node) = node else { return partitions };
            call(broker, node, WriteMarkers { marker, partitions: partitions.clone() }).await.unwrap_or(partitions)
        });
        partitions = join_all(calls).await.concat();
        partitions.retain(|partition| !broker.host.catalog().is_deleted(partition.owner));
        if partitions.is_empty() {
            return;
        }
        sleep(PAUSES.0).await;
        timeout(PAUSES.1, leaders.changed()).await.ok();
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct WriteMarkers {
    marker: Marker,
    partitions: Vec<GroupId>,
}

impl Call for WriteMarkers {
    /// The partitions that may still lack it.
    type Answer = Vec<GroupId>;

    fn into_message(self) -> Message {
        Message::WriteMarkers(self)
    }

    async fn answer(self, broker: &Broker) -> Result<Self::Answer, ResponseError> {
        let attempts = self.partitions.iter().map(|&partition| async move {
            let written = timeout(PATIENCE, write(broker, partition, self.marker)).await;
            written.ok().flatten().is_none().then_some(partition)
        });
        Ok(join_all(attempts).await.into_iter().flatten().collect())
    }
}

async fn write(broker: &Broker, partition: GroupId, marker: Marker) -> Option<()> {
    let group = broker.host.group(partition)?;
    let commit = {
        let mut locked = group.writable().await.ok()?;
        if locked.machine::<Partition>().producers.lacks(&marker) {
            locked.append(marker.batch(wall_clock())).ok()?;
        }
        // One that was here already may not be committed yet.
        let end = locked.log().end();
        locked.committed(end)
    };
    commit.await.ok()
}
