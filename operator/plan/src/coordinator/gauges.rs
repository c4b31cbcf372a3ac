//! The latest readings of leaders. Cloning shares them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ballast_control::catalog::Extent;
use ballast_control::messages::{ChunkReading, GroupReading, Readings, Survey};
use ballast_control::{GroupId, OwnerId};

/// By their lower bounds, each with the shard that sent it.
type ChunkReadings = BTreeMap<Vec<u8>, (OwnerId, ChunkReading)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    groups: Arc<BTreeMap<GroupId, GroupReading>>,
    chunks: BTreeMap<OwnerId, Arc<ChunkReadings>>,
}

impl Gauges {
    pub fn record(&mut self, readings: Readings) {
        Arc::make_mut(&mut self.groups).extend(readings.groups);
        for Survey { collection, shard, chunks } in readings.surveys {
            let known = Arc::make_mut(self.chunks.entry(collection).or_default());
            known.extend(chunks.into_iter().map(|reading| (reading.range.min.clone(), (shard, reading))));
        }
    }

    pub fn group(&self, id: GroupId) -> Option<&GroupReading> {
        self.groups.get(&id)
    }

    /// `None` until the chunk's shard has measured it with its present bounds.
    pub fn chunk(&self, collection: OwnerId, extent: Extent) -> Option<&ChunkReading> {
        let (shard, reading) = self.chunks.get(&collection)?.get(&extent.chunk.min)?;
        (*shard == extent.chunk.shard && reading.range.max.as_deref() == extent.max()).then_some(reading)
    }
}
