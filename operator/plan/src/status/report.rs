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
pub(crate) const BUILDING_INDEXES: &str = "BuildingIndexes";
pub(crate) const SHARDING: &str = "Sharding";
/// Reasons that are part of any ordinary change.
const ROUTINE: [&str; 9] = [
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
}

impl Finding {
    /// Whether its reason is part of any ordinary change.
    pub fn is_routine(&self) -> bool {
        ROUTINE.contains(&self.reason.as_str())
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
            observed_generation: self.generation,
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

/// The changes from one stored status to the next that deserve an event: trouble, its end, and becoming Ready.
pub fn events(old: Option<&ResourceStatus>, new: &ResourceStatus) -> Vec<Event> {
    let is_trouble =
        |it: &Condition| it.type_ == POSSIBLE_LOSS || (it.status != "True" && !ROUTINE.contains(&it.reason.as_str()));
    let mut events = Vec::<Event>::new();
    for condition in &new.conditions {
        let before = old.and_then(|old| old.condition(&condition.type_));
        let is_news =
            before.is_none_or(|before| (&before.status, &before.reason) != (&condition.status, &condition.reason));
        let is_relief = condition.status == "True" && (condition.type_ == READY || before.is_some_and(is_trouble));
        let warning = is_trouble(condition);
        if is_news && (warning || is_relief) && !events.iter().any(|event| event.reason == condition.reason) {
            events.push(Event { warning, reason: condition.reason.clone(), message: condition.message.clone() });
        }
    }
    events
}
