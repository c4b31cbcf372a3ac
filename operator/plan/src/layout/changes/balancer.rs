//! Decides what clients ask of zones and of the balancer. What resources declare is not theirs to change.

use std::ops::RangeInclusive;

use ballast_control::catalog::{Balancing, Collection, Cut, Edit, PageId, Shard, ShardKind, Tag};
use ballast_control::key::KeyRange;
use ballast_control::messages::{BalancerChange, Denial, Ground};

use super::Clerk;

/// As in MongoDB.
const CHUNK_SIZES: RangeInclusive<u64> = 1 << 20..=1 << 30;
/// What a name takes on a page, besides its text.
const NAME_OVERHEAD_BYTES: usize = 4;

impl Clerk<'_> {
    pub(super) fn change_balancer(&mut self, change: &BalancerChange) -> Result<(), Denial> {
        let current = self.catalog.balancing();
        let wanted = match change {
            BalancerChange::Start if !current.is_enabled => {
                let key = self.layout.cluster_key();
                return Err(Ground::Forbidden.because(format!("the resource {key} sets balancer.enabled to false")));
            }
            BalancerChange::Start => Balancing { is_stopped: false, ..current },
            BalancerChange::Stop => Balancing { is_stopped: true, ..current },
            BalancerChange::ChunkSize(bytes) => Balancing { chunk_size: checked_size(*bytes)?, ..current },
            BalancerChange::JoinZone { shard, zone } => return self.join(self.known_shard(*shard)?, zone),
            BalancerChange::LeaveZone { shard, zone } => return self.leave(self.known_shard(*shard)?, zone),
        };
        if wanted != current {
            self.edit(Edit::ConfigureBalancer(wanted));
        }
        Ok(())
    }

    fn join(&mut self, mut shard: Shard, zone: &str) -> Result<(), Denial> {
        check_declared(&shard)?;
        if zone.is_empty() {
            return Err(Ground::BadName.because("a zone's name cannot be empty"));
        }
        if shard.is_in(zone) {
            return Ok(());
        }
        if self.catalog.shards().any(|other| other.zone.as_deref() == Some(zone)) {
            return Err(declared_zone(zone, "its shards"));
        }
        let room = self.layout.room.grow(&self.catalog, PageId::Root, zone.len() + NAME_OVERHEAD_BYTES, "zones");
        room.map_err(|full| Ground::Full.because(full))?;
        shard.tags.insert(zone.to_owned());
        self.edit(Edit::PutShard(shard));
        Ok(())
    }

    fn leave(&mut self, mut shard: Shard, zone: &str) -> Result<(), Denial> {
        check_declared(&shard)?;
        if shard.zone.as_deref() == Some(zone) {
            return Err(declared_zone(zone, "its shards"));
        }
        if !shard.tags.remove(zone) {
            return Ok(());
        }
        let is_last = !self.catalog.shards().any(|it| it.id != shard.id && it.kind == shard.kind && it.is_in(zone));
        let uses_it = |collection: &&Collection| collection.tags.iter().any(|tag| tag.zone == zone);
        if is_last && let Some(Collection { namespace, .. }) = self.catalog.collections().find(uses_it) {
            let message = format!("{} is the last shard of zone {zone}, which has a range of {namespace}", shard.name);
            return Err(Ground::BadRange.because(message));
        }
        self.edit(Edit::PutShard(shard));
        Ok(())
    }

    pub(super) fn tag(
        &mut self,
        before: &Collection,
        min: &Cut,
        max: Option<&Cut>,
        zone: Option<&str>,
    ) -> Result<(), Denial> {
        let range = KeyRange { min: min.key.clone(), max: max.map(|max| max.key.clone()) };
        if !range.ends_after(&range.min) {
            return Err(Ground::BadRange.because("min is not below max"));
        }
        if let Some(zone) = zone.filter(|zone| !self.catalog.shards().any(|shard| shard.is_in(zone))) {
            return Err(Ground::Missing.because(format!("zone {zone} does not exist")));
        }
        let at = before.tags.partition_point(|tag| !tag.range().ends_after(&range.min));
        let overlapped = before.tags.get(at).filter(|tag| range.ends_after(&tag.min.key));
        let mut after = before.clone();
        match (overlapped, zone) {
            (Some(tag), Some(zone)) if tag.range() == range && tag.zone == zone => return Ok(()),
            (Some(tag), _) if tag.is_declared => return Err(declared_zone(&tag.zone, "these keys")),
            (Some(tag), Some(_)) => {
                return Err(Ground::BadRange.because(format!("the range overlaps one of zone {}", tag.zone)));
            }
            (Some(tag), None) if tag.range() == range => drop(after.tags.remove(at)),
            (_, None) => return Ok(()),
            (None, Some(zone)) => {
                let tag = Tag { min: min.clone(), max: max.cloned(), zone: zone.to_owned(), is_declared: false };
                after.tags.insert(at, tag);
            }
        }
        self.put(before, after)
    }

    pub(super) fn tune(
        &mut self,
        before: &Collection,
        chunk_size: Option<u64>,
        is_balanced: Option<bool>,
    ) -> Result<(), Denial> {
        let chunk_size = match chunk_size {
            None => before.chunk_size,
            Some(0) => None,
            Some(bytes) => Some(checked_size(bytes)?),
        };
        if chunk_size != before.chunk_size && before.declaration.has_chunk_size {
            self.unclaimed_collection(&before.namespace, "change its spec.chunkSize instead")?;
        }
        let is_balanced = is_balanced.unwrap_or(before.is_balanced);
        self.put(before, Collection { chunk_size, is_balanced, ..before.clone() })
    }

    fn put(&mut self, before: &Collection, after: Collection) -> Result<(), Denial> {
        if after != *before {
            self.layout.room.fit(&self.catalog, Some(before), &after).map_err(|full| Ground::Full.because(full))?;
            self.edit(Edit::PutCollection(after));
        }
        Ok(())
    }
}

/// A sibling follows its shard, in zones and as a database's primary.
pub(super) fn check_declared(shard: &Shard) -> Result<(), Denial> {
    let Some((declared, _)) = shard.name.rsplit_once('-').filter(|_| shard.kind != ShardKind::Leader) else {
        return Ok(());
    };
    Err(Ground::Forbidden.because(format!("shard {} follows {declared}; name that one instead", shard.name)))
}

fn checked_size(bytes: u64) -> Result<u64, Denial> {
    let refusal = || Ground::BadConfig.because("the chunk size must be between 1 and 1024 MiB");
    CHUNK_SIZES.contains(&bytes).then_some(bytes).ok_or_else(refusal)
}

fn declared_zone(zone: &str, what: &str) -> Denial {
    Ground::Forbidden.because(format!("ShardZone {zone} declares {what}; change that resource instead"))
}
