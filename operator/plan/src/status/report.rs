//! One resource's conditions, as its status and as events.

use ballast_crds::{ResourceKey, ResourceStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Clients can use it now.
pub const READY: &str = "Ready";
/// All of its spec is in effect.
pub const APPLIED: &str = "Applied";
/// Every replica is a caught-up voter, and no move is due.
pub const BALANCED: &str = "Balanced";
/// Present only after an election that may have lost acknowledged writes.
pub const POSSIBLE_LOSS: &str = "PossibleLoss";

pub(crate) const CREATING: &str = "Creating";
pub(crate) const UPDATING: &str = "Updating";
pub(crate) const DELETING: &str = "Deleting";
pub(super) const STARTING: &str = "Starting";
pub(super) const CATALOG_SPREADING: &str = "CatalogSpreading";
pub(super) const REPLICAS_BEHIND: &str = "ReplicasBehind";
pub(crate) const BUILDING_INDEXES: &str = "BuildingIndexes";
pub(crate) const SHARDING: &str = "Sharding";
pub(crate) const WAITING_FOR_TOPIC: &str = "WaitingForTopic";
pub(crate) const NEEDED_FOR_REPLAY: &str = "NeededForReplay";
pub(crate) const REBUILDING: &str = "Rebuilding";
/// Reasons that are part of any ordinary change.
const ROUTINE: &[&str] = &[
    WAITING_FOR_TOPIC,
    REBUILDING,
    CREATING,
    UPDATING,
    DELETING,
    STARTING,
    CATALOG_SPREADING,
    BUILDING_INDEXES,
    SHARDING,
    "WaitingForNodes",
    "WaitingForZone",
];

/// A condition without its times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: bool,
    pub reason: String,
    pub message: String,
    /// It is false only until the balancer is done.
    #[serde(default, rename = "moving", skip_serializing_if = "std::ops::Not::not")]
    pub is_moving: bool,
}

impl Finding {
    pub fn new(type_: &str, status: bool, reason: &str, message: impl Into<String>) -> Self {
        Self { type_: type_.to_owned(), status, reason: reason.to_owned(), message: message.into(), is_moving: false }
    }

    /// Whether it is one of those that are present only while they hold, such as `PossibleLoss`.
    pub fn is_notice(&self) -> bool {
        ![READY, APPLIED, BALANCED].contains(&self.type_.as_str())
    }

    /// Whether its reason is part of any ordinary change.
    pub fn is_routine(&self) -> bool {
        self.is_moving || ROUTINE.contains(&self.reason.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceReport {
    #[serde(flatten)]
    pub key: ResourceKey,
    /// The `metadata.generation` that was judged.
    pub generation: Option<i64>,
    pub conditions: Vec<Finding>,
    /// It is in `Declared::deletions` and the stored catalog holds no data of it, so it can be dropped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
    /// Of a StorageCluster: the nodes that its default pool has now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<i32>,
}

impl ResourceReport {
    pub fn condition(&self, type_: &str) -> Option<&Finding> {
        self.conditions.iter().find(|finding| finding.type_ == type_)
    }

    pub fn is(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|finding| finding.status)
    }

    /// The status to store. It equals `old` while nothing has changed, so the write can be skipped.
    pub fn to_status(&self, old: Option<&ResourceStatus>, now: Timestamp) -> ResourceStatus {
        let condition = |finding: &Finding| {
            let old = old.and_then(|old| old.condition(&finding.type_));
            // Every catalog write takes a moment to reach the nodes. That must not unsettle what they already serve.
            let served = old.filter(|old| old.status == "True" && old.observed_generation == self.generation);
            if let Some(served) = served.filter(|_| finding.reason == CATALOG_SPREADING) {
                return served.clone();
            }
            let status = if finding.status { "True" } else { "False" };
            Condition {
                type_: finding.type_.clone(),
                status: status.to_owned(),
                reason: finding.reason.clone(),
                message: finding.message.clone(),
                observed_generation: self.generation,
                last_transition_time: old
                    .filter(|old| old.status == status)
                    .map_or(Time(now), |old| old.last_transition_time.clone()),
            }
        };
        ResourceStatus {
            endpoint: None,
            image: None,
            observed_generation: self.generation,
            nodes: self.nodes,
            conditions: self.conditions.iter().map(condition).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// The changes from a stored status to that of `report` that deserve an event: trouble, its end, becoming Ready, and the
/// start and end of balancing.
pub fn events(old: Option<&ResourceStatus>, report: &ResourceReport) -> Vec<Event> {
    let was_trouble = |it: &Condition| it.status != "True" && !ROUTINE.contains(&it.reason.as_str());
    let mut events = Vec::<Event>::new();
    for finding in &report.conditions {
        let before = old.and_then(|old| old.condition(&finding.type_));
        let is_news = before.is_none_or(|it| (it.status == "True", &it.reason) != (finding.status, &finding.reason));
        let is_relief = finding.status && (finding.type_ == READY || before.is_some_and(was_trouble));
        let is_start = finding.is_moving && finding.type_ == BALANCED;
        let warning = finding.is_notice() || (!finding.status && !finding.is_routine());
        if is_news && (warning || is_relief || is_start) && !events.iter().any(|event| event.reason == finding.reason) {
            events.push(Event { warning, reason: finding.reason.clone(), message: finding.message.clone() });
        }
    }
    events
}
