//! Gives the brokers their settings, and the topics in which their coordinators keep state.

use ballast_control::catalog::{Edit, Origin, Topic};
use ballast_control::settings::{DEFAULT_REPLICAS, INTERNAL_TOPICS, MIN_IN_SYNC};
use ballast_crds::ReplicationSpec;

use super::Layout;

/// A group's partition follows from this count, so a cluster keeps the one that it was made with.
const INTERNAL_PARTITIONS: u32 = 12;
/// A new coordinator reads its whole partition, so segments close early and tombstones go soon.
const INTERNAL_CONFIG: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("delete.retention.ms", "3600000"), ("segment.bytes", "1048576")];

impl Layout<'_> {
    pub(super) fn plan_brokers(&mut self) {
        let key = self.cluster_key();
        let replication = self.replication(ReplicationSpec::default());
        let derived = [(DEFAULT_REPLICAS, replication.replicas), (MIN_IN_SYNC, replication.min_in_sync)];
        let derived = derived.map(|(name, count)| (name.to_owned(), count.to_string()));
        let Self { declared, catalog, .. } = *self;
        let config = declared.cluster.spec.kafka.settings().map(|own| own.into_iter().chain(derived).collect());
        self.configure(config, catalog.broker_config(), Edit::ConfigureBrokers);
        for name in INTERNAL_TOPICS {
            if let Some(current) = self.catalog.topic(name) {
                let replication = self.changed_replication(&key, current.replication, ReplicationSpec::default());
                if replication != current.replication {
                    self.edit(&key, Edit::PutTopic(Topic { replication, ..current.clone() }));
                }
            } else if self.awaited_nodes.is_none() {
                let topic = Topic {
                    id: self.owner_id("topic", name),
                    name: name.to_owned(),
                    partitions: INTERNAL_PARTITIONS,
                    replication,
                    config: INTERNAL_CONFIG.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
                    origin: Origin::default(),
                };
                self.edit(&key, Edit::PutTopic(topic));
            }
        }
    }
}
