//! Judges each resource. Messages hold nothing that changes by itself, such as lag or time.

mod disks;
mod publishing;

use std::collections::BTreeMap;

use ballast_control::catalog::{Group, Replication, Shard, ShardKind, Topic};
use ballast_control::{GroupId, OwnerId};
use ballast_crds::{DEFAULT_POOL, Kind, ResourceKey};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::collections::conflict_notice;
use super::report::{CATALOG_SPREADING, CREATING, DELETING, REBUILDING, REPLICAS_BEHIND, STARTING, UPDATING};
use super::{APPLIED, BALANCED, Finding, POSSIBLE_LOSS, READY, ResourceReport};
use crate::Declared;
use crate::coordinator::{Blocker, GroupHealth, Observation};
use crate::layout::{Effect, Hold, Layout, namespace_of};
use crate::wording::listed;

/// Why a condition is false: a reason and a message.
struct Objection(&'static str, String);

type Verdict = Result<(), Objection>;

impl From<&Hold> for Objection {
    fn from(hold: &Hold) -> Self {
        Self(hold.reason, hold.message.clone())
    }
}

fn object(reason: &'static str, message: Option<String>) -> Verdict {
    message.map_or(Ok(()), |message| Err(Objection(reason, message)))
}

fn finding(type_: &str, verdict: Verdict, reason: &'static str, message: &str) -> Finding {
    let status = verdict.is_ok();
    let Objection(reason, message) = verdict.err().unwrap_or_else(|| Objection(reason, message.to_owned()));
    Finding::new(type_, status, reason, message)
}

/// A group that a resource needs.
#[derive(Clone, Copy)]
struct Part<'a> {
    id: GroupId,
    owner: &'a str,
    is_shard: bool,
    replication: Replication,
}

impl<'a> Part<'a> {
    fn of_shard(shard: &'a Shard) -> Self {
        Self { id: Shard::group(shard.id), owner: &shard.name, is_shard: true, replication: shard.replication }
    }

    fn of_topic(topic: &'a Topic) -> impl Iterator<Item = Self> {
        let part = |index| Self {
            id: topic.group(index),
            owner: &topic.name,
            is_shard: false,
            replication: topic.replication,
        };
        (0..topic.partitions).map(part)
    }
}

impl std::fmt::Display for Part<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_shard { write!(f, "{}", self.owner) } else { write!(f, "{}/{}", self.owner, self.id.index) }
    }
}

pub(super) fn reports(declared: &Declared, observation: &Observation) -> Vec<ResourceReport> {
    let catalog = &observation.catalog;
    let siblings = catalog.shards().filter(|shard| shard.kind != ShardKind::Leader);
    let siblings = siblings.filter_map(|shard| Some((shard.id, observation.as_one_group(shard)?))).collect();
    let judge = Judge { declared, observation, layout: Layout::plan(declared, catalog), siblings };
    let mut reports = vec![judge.cluster()];
    for topic in &declared.topics {
        let parts: Vec<_> = catalog.topic(topic.topic_name()).into_iter().flat_map(Part::of_topic).collect();
        reports.push(judge.report(Kind::Topic, &topic.metadata, &parts));
    }
    for collection in &declared.collections {
        let stored = catalog.collection(&namespace_of(collection));
        let shards = stored.map(|it| catalog.chunks(it).shards()).unwrap_or_default();
        let parts: Option<Vec<_>> = shards.into_iter().map(|id| catalog.shard(id).map(Part::of_shard)).collect();
        let mut report = judge.report(Kind::Collection, &collection.metadata, &parts.unwrap_or_default());
        report.conditions.extend(stored.and_then(|it| conflict_notice(it, observation)));
        report.conditions.extend(stored.and_then(|it| publishing::notice(it, observation)));
        reports.push(report);
    }
    for zone in &declared.zones {
        let parts: Vec<_> =
            catalog.shards().filter(|shard| shard.zone == zone.metadata.name).map(Part::of_shard).collect();
        reports.push(judge.report(Kind::ShardZone, &zone.metadata, &parts));
    }
    reports.extend(declared.users.iter().map(|user| judge.report(Kind::StorageUser, &user.metadata, &[])));
    reports
}

struct Judge<'a> {
    declared: &'a Declared,
    observation: &'a Observation,
    /// `None` until the catalog is open.
    layout: Option<Layout<'a>>,
    /// Each Replay and AnyReplica shard as one group.
    siblings: BTreeMap<OwnerId, (Group, GroupHealth)>,
}

impl<'a> Judge<'a> {
    fn cluster(&self) -> ResourceReport {
        let catalog = &self.observation.catalog;
        let all: Vec<_> =
            catalog.shards().map(Part::of_shard).chain(catalog.topics().flat_map(Part::of_topic)).collect();
        // A topic or shard that is still being made takes nothing away from the clients of a running cluster.
        let running: Vec<_> = all.iter().filter(|part| self.is_founded(part)).copied().collect();
        let has_started = running.iter().any(|part| part.is_shard);
        let mut report = self.report(
            Kind::StorageCluster,
            &self.declared.cluster.metadata,
            if has_started { &running } else { &all },
        );
        report.conditions.push(finding(
            BALANCED,
            self.balanced(&all),
            "Balanced",
            "every replica is a caught-up voter, and no move is due",
        ));
        report.conditions.extend(disks::notice(self.declared, self.observation));
        report.conditions.extend(publishing::notice_of_former_topics(self.observation));
        report.nodes = catalog.nodes().filter(|node| node.pool == DEFAULT_POOL).count().try_into().ok();
        report
    }

    fn report(&self, kind: Kind, metadata: &ObjectMeta, parts: &[Part<'_>]) -> ResourceReport {
        let key = kind.key(metadata);
        let mut conditions = vec![
            finding(READY, self.ready(&key, parts), "Serving", "clients can use it"),
            finding(APPLIED, self.applied(&key, parts), "Applied", "all of the spec is in effect"),
        ];
        let doubtful = parts.iter().filter(|part| self.health(part).is_some_and(|it| it.possible_loss));
        conditions.extend(listed(doubtful).map(|doubtful| {
            let message = format!("an election found only replicas that may have lost acknowledged writes: {doubtful}");
            finding(POSSIBLE_LOSS, Ok(()), "PossibleLoss", &message)
        }));
        let is_done = |layout: &Layout| !layout.changing.contains(&key) && layout.held_deletion(&key).is_none();
        let erased = self.declared.deletions.contains(&key) && self.layout().is_ok_and(is_done);
        ResourceReport { key, generation: metadata.generation, conditions, erased, nodes: None }
    }

    fn layout(&self) -> Result<&Layout<'a>, Objection> {
        object(super::RECOVERING, self.observation.halted.clone())?;
        self.layout.as_ref().ok_or_else(|| Objection(STARTING, "the operator is opening the catalog".to_owned()))
    }

    /// Objects unless the catalog has all of the spec, leaving out holds that are milder than `tolerance`.
    fn stored(&self, key: &ResourceKey, parts: &[Part<'_>], tolerance: Effect) -> Verdict {
        let layout = self.layout()?;
        layout.held_deletion(key).map_or(Ok(()), |hold| Err(Objection::from(hold)))?;
        object(DELETING, self.declared.deletions.contains(key).then(|| "it is being deleted".to_owned()))?;
        let mut holds: Vec<_> =
            layout.holds.get(key).into_iter().flatten().filter(|hold| hold.effect <= tolerance).collect();
        holds.sort_by_key(|hold| hold.effect);
        if let Some(worst) = holds.first() {
            return Err(Objection(
                worst.reason,
                holds.iter().map(|hold| hold.message.as_str()).collect::<Vec<_>>().join("; "),
            ));
        }
        let lacks_parts = parts.is_empty() && key.kind != Kind::StorageUser;
        if lacks_parts || parts.iter().any(|part| self.group(part).is_none()) {
            let creating = || Objection(CREATING, "it is being written to the catalog".to_owned());
            return Err(layout.awaited_nodes.as_ref().map_or_else(creating, Objection::from));
        }
        object(UPDATING, layout.changing.contains(key).then(|| "a change is being written to the catalog".to_owned()))
    }

    fn ready(&self, key: &ResourceKey, parts: &[Part<'_>]) -> Verdict {
        self.stored(key, parts, Effect::Blocks)?;
        self.led(parts)?;
        let behind = self.observation.nodes.values().any(|node| node.up && !node.current);
        object(CATALOG_SPREADING, behind.then(|| "the latest catalog has not reached every node".to_owned()))
    }

    fn applied(&self, key: &ResourceKey, parts: &[Part<'_>]) -> Verdict {
        self.stored(key, parts, Effect::Harmless)?;
        let changing = parts.iter().any(|part| {
            let group = self.group(part).filter(|group| group.membership.is_some());
            group.is_some_and(|group| !group.commits_by(part.replication.min_in_sync))
        });
        object(UPDATING, changing.then(|| "minInSync is being changed".to_owned()))?;
        let starting = listed(parts.iter().filter(|part| self.has_starting_copy(part)));
        object(CREATING, starting.map(|names| format!("copies of {names} are starting")))
    }

    fn led(&self, parts: &[Part<'_>]) -> Verdict {
        let health = |part: &Part<'_>| self.health(part);
        let leaderless: Vec<_> =
            parts.iter().filter(|part| health(part).is_none_or(|it| it.leader.is_none())).collect();
        let Some(names) = listed(&leaderless) else { return Ok(()) };
        let blockers = leaderless.iter().filter_map(|part| health(part)?.waiting.as_ref());
        let cause = blockers.take(1).map(|blocker| format!("; the first waits because {blocker}")).collect::<String>();
        if leaderless.iter().all(|part| health(part).is_some_and(|it| it.waiting == Some(Blocker::Refilling))) {
            return Err(Objection(REBUILDING, format!("not all of the data is in place yet in {names}")));
        }
        let reason = if leaderless.iter().any(|part| self.is_founded(part)) { "LeaderMissing" } else { CREATING };
        let down = self.down_nodes().map(|down| format!("; {down}")).unwrap_or_default();
        Err(Objection(reason, format!("no leader for {names}{cause}{down}")))
    }

    fn balanced(&self, parts: &[Part<'_>]) -> Verdict {
        let layout = self.layout()?;
        if let Some(hold) = &layout.awaited_nodes {
            return Err(hold.into());
        }
        let has_started = parts.iter().any(|part| self.is_founded(part));
        object(if has_started { "NodesDown" } else { CREATING }, self.down_nodes())?;
        let is_new = parts.is_empty() || parts.iter().any(|part| !self.is_founded(part));
        object(CREATING, is_new.then(|| "new replicas are being created".to_owned()))?;
        self.led(parts)?;
        let behind = parts.iter().filter(|part| {
            self.group(part)
                .zip(self.health(part))
                .is_none_or(|(group, health)| group.replicas.iter().any(|node| !health.in_sync.contains(node)))
        });
        object(REPLICAS_BEHIND, listed(behind).map(|names| format!("replicas are not caught up in {names}")))?;
        let is_changing = !layout.changing.is_empty() || !self.declared.fresh.is_empty();
        object(UPDATING, is_changing.then(|| "a change is being written to the catalog".to_owned()))
    }

    fn is_founded(&self, part: &Part<'_>) -> bool {
        self.group(part).is_some_and(|group| group.membership.is_some())
    }

    /// A majority serves already. But a copy can do without the operator only once it has been elected.
    fn has_starting_copy(&self, part: &Part<'_>) -> bool {
        let Observation { catalog, nodes, .. } = self.observation;
        let shard = catalog.shard(part.id.owner).filter(|shard| shard.kind == ShardKind::AnyReplica);
        shard.into_iter().flat_map(|shard| shard.groups()).filter_map(|id| catalog.group(id)).any(|copy| {
            copy.recovery.is_none()
                && copy.replicas.iter().all(|node| nodes.get(node).is_some_and(|it| it.up))
                && !self.observation.is_whole(copy.id)
        })
    }

    fn group(&self, part: &Part<'_>) -> Option<&Group> {
        self.siblings.get(&part.id.owner).map(|(group, _)| group).or_else(|| self.observation.catalog.group(part.id))
    }

    fn health(&self, part: &Part<'_>) -> Option<&GroupHealth> {
        self.siblings.get(&part.id.owner).map(|(_, health)| health).or_else(|| self.observation.groups.get(&part.id))
    }

    fn down_nodes(&self) -> Option<String> {
        let nodes = self.observation.catalog.nodes().map(|node| node.id);
        let down = listed(nodes.filter(|id| self.observation.nodes.get(id).is_none_or(|node| !node.up)))?;
        let mut nodes = self.observation.nodes.iter();
        let cause = nodes.find_map(|(id, node)| Some(format!(" (node {id}: {})", node.problem.as_ref()?)));
        Some(format!("nodes down: {down}{}", cause.unwrap_or_default()))
    }
}
