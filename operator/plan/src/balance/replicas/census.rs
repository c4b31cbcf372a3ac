//! Makes a round's draft from the catalog, the health of nodes and groups, and the readings.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use ballast_control::catalog::{BinnedTopic, Group, Placer, Replication, Shard, ShardKind};
use ballast_control::{GroupId, NodeId};
use ballast_crds::{Kind, ShardZone};

use super::draft::{Class, Draft, Family, Piece, Selection, Site, Size};
use crate::Slot;
use crate::balance::Scene;
use crate::coordinator::{Blocker, GroupHealth};
use crate::layout::{declared_node_count, selects, zone_name};

/// A group below this size counts as empty, so that it is spread by number.
const EMPTY_BYTES: u64 = 4 << 10;

static UNKNOWN: GroupHealth = GroupHealth {
    leader: None,
    has_settled_leader: false,
    in_sync: Vec::new(),
    lag: 0,
    end: None,
    waiting: None,
    possible_loss: false,
};

/// What the groups of one topic or shard have in common.
#[derive(Clone, Copy)]
struct Owner<'a> {
    name: &'a str,
    resource: &'a str,
    class: Class,
    selection: usize,
    replication: Replication,
    /// Clients may give each partition its own number of replicas.
    is_unclaimed: bool,
    expected_bytes: Option<u64>,
}

pub(super) fn has_all_nodes(scene: &Scene) -> bool {
    let spec = &scene.declared.cluster.spec;
    scene.catalog.nodes().filter(|node| Slot::of(node).is_declared(spec)).count() >= declared_node_count(spec)
}

pub(super) fn take<'a>(scene: &Scene<'a>, chunks_move: bool) -> Draft<'a> {
    let (sites, zones) = sites(scene);
    let shard_zones = [None].into_iter().chain(scene.declared.zones.iter().map(Some));
    let selections = shard_zones.map(|zone| selection(scene, &sites, zone)).collect();
    let mut draft = Draft { sites, zones, selections, families: Vec::new(), pieces: Vec::new(), changes: 0 };
    add_shards(scene, &mut draft, chunks_move);
    let claimed = scene.declared.topics.iter().filter(|topic| crate::mirrored(&topic.metadata).is_none());
    let claimed: BTreeSet<_> = claimed.map(|topic| topic.topic_name()).collect();
    for topic in scene.catalog.topics() {
        let is_claimed = claimed.contains(topic.name.as_str());
        let owner = Owner {
            name: &topic.name,
            resource: if is_claimed { &topic.origin.resource } else { "" },
            class: if topic.is_internal() { Class::Internal } else { Class::Partition },
            selection: 0,
            replication: topic.replication,
            is_unclaimed: !is_claimed && !topic.is_internal(),
            expected_bytes: None,
        };
        add_family(scene, &mut draft, topic.groups().map(|id| (id, owner)));
    }
    add_binned_topics(scene, &mut draft);
    draft
}

/// They make do with the nodes that are declared, and one that has lost its quorum troubles nobody.
fn add_binned_topics<'a>(scene: &Scene<'a>, draft: &mut Draft<'a>) {
    let nodes = declared_node_count(&scene.declared.cluster.spec).try_into().unwrap_or(u8::MAX);
    let has_quorum = |id: &GroupId| {
        scene.observation.groups.get(id).is_none_or(|it| !matches!(it.waiting, Some(Blocker::NoElectionQuorum { .. })))
    };
    for BinnedTopic { topic, .. } in scene.catalog.binned_topics() {
        let owner = Owner {
            name: &topic.name,
            resource: "",
            class: Class::Binned,
            selection: 0,
            replication: Replication { replicas: topic.replication.replicas.min(nodes), ..topic.replication },
            is_unclaimed: false,
            expected_bytes: None,
        };
        add_family(scene, draft, topic.groups().filter(has_quorum).map(|id| (id, owner)));
    }
}

fn sites(scene: &Scene) -> (Vec<Site>, usize) {
    let spec = &scene.declared.cluster.spec;
    let (patience, mut zones) = (spec.lost_node_patience(), BTreeMap::new());
    let sites = scene.catalog.nodes().map(|node| {
        let (health, next_zone) = (scene.observation.nodes.get(&node.id), zones.len());
        let volume = spec.storage_of(&node.pool).size.bytes().filter(|_| scene.declared.has_volumes);
        Site {
            id: node.id,
            zone: *zones.entry(&node.zone).or_insert(next_zone),
            is_declared: Slot::of(node).is_declared(spec),
            is_up: health.is_some_and(|health| health.up),
            is_lost: health.is_some_and(|health| !health.up && health.down_for >= patience),
            capacity: volume.map_or(u64::MAX, |bytes| bytes / 10 * 9),
            size: Size::default(),
            load: 0,
            replicas: [0; 6],
            leaders: [0; 6],
            effort: 0,
        }
    });
    (sites.collect(), zones.len())
}

fn selection(scene: &Scene, sites: &[Site], zone: Option<&ShardZone>) -> Selection {
    let nodes = scene.catalog.nodes().zip(sites);
    let allows: Vec<_> = nodes.map(|(node, site)| site.is_declared && selects(zone, node)).collect();
    let allowed = || sites.iter().zip(&allows).filter(|(_, allows)| **allows).map(|(site, _)| site);
    let zones_up: BTreeSet<_> = allowed().filter(|site| site.is_up).map(|site| site.zone).collect();
    Selection {
        zone: zone.map(|zone| Kind::ShardZone.key(&zone.metadata)),
        count: allowed().count(),
        count_not_lost: allowed().filter(|site| !site.is_lost).count(),
        zones_up: zones_up.into_iter().collect(),
        allows,
    }
}

fn add_shards<'a>(scene: &Scene<'a>, draft: &mut Draft<'a>, chunks_move: bool) {
    let bytes = |shard: &Shard| scene.observation.gauges.shard_bytes(shard);
    // A new shard is given chunks once it serves.
    let chunks_move = chunks_move || scene.catalog.shards().any(|shard| bytes(shard).is_none());
    let mut by_zone = BTreeMap::<_, Vec<_>>::new();
    scene
        .catalog
        .shards()
        .for_each(|shard| by_zone.entry((shard.zone.as_deref(), shard.kind)).or_default().push(shard));
    for ((zone, kind), shards) in by_zone {
        let position = scene.declared.zones.iter().position(|declared| Some(zone_name(declared)) == zone);
        let total: u64 = shards.iter().filter_map(|shard| bytes(shard)).sum();
        let (draining, staying): (Vec<_>, Vec<_>) = shards.into_iter().partition(|shard| shard.is_draining);
        let share = total / staying.len().max(1) as u64;
        let class = if kind == ShardKind::Leader { Class::Shard } else { Class::Sole };
        for (shards, class, expected) in [(staying, class, share), (draining, Class::Draining, 0)] {
            let owner = |shard: &'a Shard| Owner {
                name: &shard.name,
                resource: "",
                class,
                selection: position.map_or(0, |position| position + 1),
                replication: shard.group_replication(),
                is_unclaimed: false,
                expected_bytes: chunks_move.then_some(expected),
            };
            let first = draft.pieces.len();
            let groups = shards.into_iter().flat_map(|shard| shard.groups().zip(iter::repeat(owner(shard))));
            add_family(scene, draft, groups);
            if kind == ShardKind::AnyReplica {
                link_copies(&mut draft.pieces[first..], first);
            }
        }
    }
}

/// A copy moves for evenness only while all of its shard's are sound and at rest.
fn link_copies(pieces: &mut [Piece], mut first: usize) {
    for copies in pieces.chunk_by_mut(|a, b| a.group.id.owner == b.group.id.owner) {
        let (end, are_free) = (first + copies.len(), copies.iter().all(|copy| copy.is_free));
        copies.iter_mut().for_each(|copy| (copy.copies, copy.is_free) = (first..end, are_free));
        first = end;
    }
}

fn add_family<'a>(scene: &Scene<'a>, draft: &mut Draft<'a>, groups: impl Iterator<Item = (GroupId, Owner<'a>)>) {
    let first = draft.pieces.len();
    for (id, owner) in groups {
        if let Some(piece) = scene.catalog.group(id).and_then(|group| piece(scene, draft, group, owner)) {
            // Or it would keep the turns of its nodes from the groups that can be rebuilt.
            if !piece.is_stranded() {
                count_effort(&mut draft.sites, &piece);
            }
            draft.pieces.push(piece);
            draft.tally(draft.pieces.len() - 1, 1);
        }
    }
    if draft.pieces.len() > first {
        draft.families.push(Family { pieces: first..draft.pieces.len() });
    }
}

/// `None` while the page with one of its nodes is missing.
fn piece<'a>(scene: &Scene<'a>, draft: &Draft, group: &'a Group, owner: Owner<'a>) -> Option<Piece<'a>> {
    let sites: Vec<_> = group.replicas.iter().map(|&node| position(&draft.sites, node)).collect::<Option<_>>()?;
    let health = scene.observation.groups.get(&group.id).unwrap_or(&UNKNOWN);
    let reading = scene.observation.gauges.group(group.id);
    let (bytes, load) = reading.map_or((0, 0), |reading| (reading.bytes, reading.load));
    let [now, expected] =
        [bytes, owner.expected_bytes.unwrap_or(bytes)].map(|it| if it < EMPTY_BYTES { 0 } else { it });
    let is_by_hand = group.placer == Placer::Hand;
    let wanted = if is_by_hand && owner.is_unclaimed { sites.len() } else { owner.replication.replicas.into() };
    let allows = &draft.selections[owner.selection].allows;
    let is_sound = !is_by_hand
        && !matches!(owner.class, Class::Draining | Class::Binned)
        && health.leader.is_some()
        && (!group.is_sole() || scene.observation.is_whole(group.id))
        && sites.len() == wanted
        && sites.iter().all(|&site| allows[site] && draft.sites[site].is_up)
        && (group.is_moving() || group.replicas.iter().all(|node| health.in_sync.contains(node)));
    Some(Piece {
        group,
        health,
        owner: owner.name,
        resource: owner.resource,
        class: owner.class,
        selection: owner.selection,
        sites,
        placer: group.placer,
        wanted,
        copies: 0..0,
        is_replaceable: scene.observation.can_spare(group),
        min_in_sync: owner.replication.min_in_sync,
        size: Size { now, expected },
        load,
        awaits_reading: reading.is_none() && health.leader.is_some(),
        is_sound,
        is_free: is_sound && !group.is_moving(),
    })
}

/// Of the move that is already running.
fn count_effort(sites: &mut [Site], piece: &Piece) {
    let group = piece.group;
    let copies = group.joining().chain(group.leaving()).map(|node| (node, piece.effort()));
    let heir = group.replicas.first().filter(|&&first| group.is_moving() && group.moved_from[0] != first);
    for (node, effort) in copies.chain(heir.map(|&node| (node, 1))) {
        if let Some(site) = position(sites, node) {
            sites[site].effort += effort;
        }
    }
}

pub(super) fn position(sites: &[Site], node: NodeId) -> Option<usize> {
    sites.binary_search_by_key(&node, |site| site.id).ok()
}
