//! Brings what a shard holds of a collection up to the catalog's version.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::{self, Collection, ShardKind, Sharding, shard_key};
use ballast_control::messages::Verdict;
use ballast_query::index::IndexSpec;
use ballast_query::{Code, Error, document};
use ballast_replication::Locked;

use super::Validation;
use super::changes::marks;
use crate::draft;
use crate::gate::Gate;
use crate::holding::{Holding, Index, Ownership, Stage};
use crate::layout::{self, DOCUMENTS};
use crate::machine::Replica;
use crate::migrate::roaming::join_late;
use crate::overlay::Head;
use crate::protocol::Failure;
use crate::store::Source;
use ballast_control::key::{KeyRange, RangeSet};

impl Gate<'_> {
    /// Logs this node's version of a collection, which must be `version` at least. No other may be in flight.
    pub(crate) fn follow(&self, locked: &mut Locked<'_>, id: OwnerId, version: u64) -> Result<(), Failure> {
        let catalog = self.host.catalog();
        let holding: Holding = match catalog.record_with_id(id).filter(|collection| collection.version >= version) {
            Some(collection) => {
                let replica = locked.machine::<Replica>();
                let held = replica.holdings.get(&id).map(|holding| holding.ownership()).transpose()?;
                let (shard, map) = (self.group.id().owner, catalog.chunks(collection));
                let is_expected = map.migrations().any(|migration| migration.recipient == shard)
                    || collection.indexes.iter().any(|index| index.unbuilt.contains(&shard));
                let head = Head { overlay: &replica.overlay, store: &replica.store };
                let mut ownership = followed(held, collection, shard, || map.ranges_of(shard), &head)?;
                if held.is_none() && ownership.ranges.is_empty() && !is_expected {
                    return Err(Failure::NotOwned);
                }
                if held.is_none() && collection.kind == ShardKind::AnyReplica {
                    join_late(&mut ownership, shard, map.migrations());
                }
                ownership.into()
            }
            None if catalog.is_deleted(id) => Holding::Dropped,
            // The router's node has heard from the operator before this one.
            None => return Err(Failure::Unavailable),
        };
        // A shard may first hear of a collection from a request, long after the catalog last changed.
        if holding.ownership().is_ok_and(Ownership::has_ttl) {
            self.signals.followed.notify_one();
        }
        draft::hold(locked, id, holding)
    }
}

/// What `shard` holds once it follows `collection`.
///
/// The catalog's `mapped` ranges count only for a shard that has been in no migration under this shard key, since any
/// version of the map then gives it the same. Both sides of a migration take the collection up before it begins.
pub(super) fn followed(
    held: Option<&Ownership>,
    collection: &Collection,
    shard: OwnerId,
    mapped: impl FnOnce() -> RangeSet,
    head: &impl Source,
) -> Result<Ownership, Failure> {
    let mut ownership = match held {
        None => Ownership::new(collection.shard_key.clone(), mapped()),
        // The collection got its shard key on another shard.
        Some(held) if held.shard_key.is_empty() && held.ranges.is_empty() && !collection.shard_key.is_empty() => {
            if held.foreign.is_some() {
                return Err(Failure::Blocked);
            }
            let mut keyed =
                Ownership { shard_key: collection.shard_key.clone(), ranges: mapped(), handed: None, ..held.clone() };
            keyed.lay_out_afresh();
            keyed
        }
        Some(held) => held.clone(),
    };
    let is_undecided = |sharding: &&Sharding| ownership.verdict.as_ref().is_none_or(|it| it.0 != sharding.proposal);
    let proposed = collection.sharding.as_ref().filter(is_undecided).filter(|_| !ownership.ranges.is_empty());
    let asks = held.is_some() && (proposed.is_some() || collection.next_index > ownership.next_index);
    // The overlay does not show all arriving documents.
    let is_filled = asks && (ownership.foreign.is_some() || has_documents(head, collection.id)?);

    ownership.version = collection.version;
    ownership.namespace = collection.namespace.to_string();
    // What replaces a derived collection has had no name, so no rename tells of it.
    ownership.is_replaced = collection.source.is_none() && collection.deletion.is_some_and(|it| it.is_replacement);
    ownership.validation = Arc::new(Validation::new(collection.options.clone()));
    ownership.change_topic.clone_from(&collection.change_topic);
    ownership.is_derived = collection.source.is_some();
    ownership.follow_indexes(collection, is_filled);
    if let Some(sharding) = proposed {
        let verdict = ownership.judge(sharding, is_filled, head, collection.id)?;
        ownership.take_key(sharding, &verdict, shard);
        ownership.verdict = Some((sharding.proposal, verdict));
    }
    if collection.shard_key.is_empty() && !ownership.layout().is_empty() {
        // The catalog has yet to hear that the chunks have spread, so this version routes wrongly too.
        ownership.oldest_version = collection.version + 1;
    } else if collection.is_binned()
        || held.is_some_and(|held| held.oldest_version > held.version || held.namespace != ownership.namespace)
    {
        ownership.oldest_version = collection.version;
    }
    Ok(ownership)
}

fn has_documents(head: &impl Source, collection: OwnerId) -> io::Result<bool> {
    let documents = KeyRange::prefixed(&layout::prefix(collection, DOCUMENTS));
    Ok(head.visit(&documents, false, |_, _| ControlFlow::Break(()))?.is_break())
}

impl Ownership {
    fn follow_indexes(&mut self, collection: &Collection, is_filled: bool) {
        let is_listed = |id: u32| collection.indexes.iter().any(|index| index.id == id);
        self.indexes.retain(|index| is_listed(index.id));
        self.failures.retain(|&(id, _)| is_listed(id));
        for catalog::Index { id, spec, .. } in &collection.indexes {
            let spec = document(spec).and_then(IndexSpec::parse).map(Arc::new);
            match (self.indexes.iter_mut().find(|index| index.id == *id), spec) {
                (Some(index), Ok(spec)) => index.spec = spec,
                (None, Ok(spec)) if *id >= self.next_index => {
                    // Looking for older duplicates takes entries.
                    let is_layout = self.is_layout(&spec) && !(is_filled && spec.is_unique());
                    let stage = if is_filled && !is_layout { Stage::Filling } else { Stage::Ready };
                    self.indexes.push(Index { id: *id, spec, stage, is_layout });
                }
                (None, Err(error)) if *id >= self.next_index => self.failures.push((*id, error)),
                _ => {}
            }
        }
        self.next_index = collection.next_index;
    }

    /// Whether the documents themselves lie in its order.
    pub(super) fn is_layout(&self, spec: &IndexSpec) -> bool {
        spec.columns().len() == self.layout().len() && spec.supports_shard_key(self.layout())
    }

    fn lay_out_afresh(&mut self) {
        let layouts: Vec<_> = self.indexes.iter().filter(|it| self.is_layout(&it.spec)).map(|it| it.id).collect();
        self.renew_indexes(|index| layouts.contains(&index.id));
    }

    fn judge(&self, sharding: &Sharding, is_filled: bool, head: &impl Source, id: OwnerId) -> io::Result<Verdict> {
        let key = &sharding.shard_key;
        let refused = |message: &str| Verdict::Refused(Code::INVALID_OPTIONS.0, message.into());
        if let Err(Error { message, .. }) = self.indexes.iter().try_for_each(|index| index.spec.check_shard_key(key)) {
            return Ok(refused(&message));
        }
        if !is_filled {
            return Ok(Verdict::Empty);
        }
        let mut is_supported = shard_key::is_id(key);
        for index in self.indexes.iter().filter(|it| it.stage == Stage::Ready && it.spec.supports_shard_key(key)) {
            let marks = marks(head, id, index.id)?;
            is_supported |= !(0..key.len()).any(|column| marks.is_multikey(column));
        }
        Ok(match is_supported {
            true => Verdict::Filled,
            false => {
                refused("a collection with documents needs an index that starts with the shard key and holds no arrays")
            }
        })
    }

    fn take_key(&mut self, sharding: &Sharding, verdict: &Verdict, shard: OwnerId) {
        match verdict {
            Verdict::Refused(..) => return,
            Verdict::Filled => self.keeps_id_layout = true,
            Verdict::Empty => self.ranges = RangeSet::of_shard(&sharding.chunks_if_empty, shard),
        }
        self.shard_key.clone_from(&sharding.shard_key);
        if *verdict == Verdict::Empty {
            self.lay_out_afresh();
        }
    }
}
