//! What a reader of old entries must know and cannot see in them: the names that collections had, and which shards
//! their chunks came from. Every replica works it out as it applies its log, and keeps it in its store.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use ballast_control::OwnerId;
use ballast_control::catalog::KeyField;
use ballast_control::key::KeyRange;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Notice;
use crate::entry::{Entry, Operation, decode, encode};
use crate::holding::Holding;
use crate::layout;
use crate::migrate::Foreign;
use crate::protocol::{NameEnding, Token, is_shown};
use crate::store::{Source, Store};

type Holdings = FxHashMap<OwnerId, Arc<Holding>>;
/// Keys of the store, with their new values.
pub(crate) type Records = Vec<(Vec<u8>, Option<Vec<u8>>)>;

#[derive(Default)]
pub(crate) struct Chronicle {
    /// Shared with readers, who work without the group's lock.
    pub(super) names: Arc<Names>,
    pub(super) partners: BTreeMap<OwnerId, u64>,
    pub(crate) marks: Marks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks {
    /// Once the shard has no chunks, none of its events is later.
    pub(crate) last_change: u64,
    pub(super) has_joined: bool,
    pub(super) is_watched: bool,
}

/// Each collection's, oldest first.
#[derive(Clone, Default)]
pub(super) struct Names(FxHashMap<OwnerId, Vec<Naming>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Naming {
    /// The cluster time of the entry that began it.
    since: u64,
    pub(super) version: u64,
    /// Empty once the collection is erased.
    pub(super) namespace: String,
    pub(super) shard_key: Vec<KeyField>,
    /// That entry is a drop or a rename to clients.
    is_event: bool,
}

impl Names {
    pub(super) fn at(&self, collection: OwnerId, time: u64) -> Option<&Naming> {
        self.0.get(&collection)?.iter().rfind(|naming| naming.since <= time)
    }

    /// The old and the new naming, if the entry at `time` is a drop or a rename.
    pub(super) fn ended_at(&self, collection: OwnerId, time: u64) -> Option<(&Naming, &Naming)> {
        let new = self.at(collection, time).filter(|new| new.since == time && new.is_event)?;
        Some((self.at(collection, time - 1)?, new))
    }
}

/// Only such a shard logs a new name before its client is answered. Another may do so after the old one is reused.
fn has_chunks(holding: &Holding) -> bool {
    holding.ownership().is_ok_and(|ownership| {
        !ownership.ranges.is_empty() || matches!(ownership.foreign, Some((_, Foreign::Arriving | Foreign::Lent)))
    })
}

fn names_key(collection: OwnerId) -> Vec<u8> {
    [layout::NAMES, &collection.0.to_be_bytes()].concat()
}

impl Chronicle {
    pub(crate) fn load(store: &Store) -> io::Result<Self> {
        let names = store.detached_scan(&KeyRange::prefixed(layout::NAMES)).map(|pair| decode(&pair?.1));
        let partners = store.get(layout::PARTNERS)?.map(|stored| decode(&stored)).transpose()?;
        let names = Arc::new(Names(names.collect::<io::Result<_>>()?));
        let (partners, marks) = partners.unwrap_or_default();
        Ok(Self { names, partners, marks })
    }

    /// Takes in a committed batch. `holdings` are those before it.
    pub(crate) fn note(&mut self, entries: &[Entry<'_>], holdings: &Holdings) -> Records {
        let (mut records, marks, mut has_news) = (Records::new(), self.marks, false);
        for entry in entries {
            match &entry.operation {
                Operation::Hold(holding) => {
                    let had_chunks = holdings.get(&entry.collection).is_some_and(|old| has_chunks(old));
                    if had_chunks || has_chunks(holding) {
                        self.marks.last_change = entry.cluster_time;
                    }
                    self.note_name(entry, holding, had_chunks, &mut records);
                    if let Some((_, recipient)) = holding.ownership().ok().and_then(|it| it.handed.as_ref()) {
                        has_news |= self.note_partner(*recipient, 0);
                    }
                }
                Operation::Notice(Notice::Gained { donor, time }) => has_news |= self.note_partner(*donor, *time),
                Operation::Notice(Notice::DatabaseDropped(_)) => self.marks.last_change = entry.cluster_time,
                Operation::Notice(Notice::Joined) => self.marks.has_joined = true,
                Operation::Notice(Notice::Watched) => self.marks.is_watched = true,
                _ => {}
            }
        }
        if has_news || self.marks != marks {
            records.push((layout::PARTNERS.to_vec(), Some(encode(&(&self.partners, self.marks)))));
        }
        records
    }

    fn note_name(&mut self, entry: &Entry<'_>, holding: &Holding, had_chunks: bool, records: &mut Records) {
        let (version, namespace, shard_key, is_replaced) = match holding {
            Holding::Owns(it) => (it.version, it.namespace.as_str(), &it.shard_key[..], it.is_replaced),
            Holding::Dropped => (u64::MAX, "", &[][..], false),
        };
        let old = self.names.at(entry.collection, u64::MAX);
        if old.is_some_and(|old| old.namespace == namespace && old.shard_key == shard_key) {
            return;
        }
        // The rename that has replaced a collection is the event, as in MongoDB.
        let is_event =
            had_chunks && !is_replaced && old.is_some_and(|old| is_shown(&old.namespace) && old.namespace != namespace);
        let (since, namespace, shard_key) = (entry.cluster_time, namespace.to_owned(), shard_key.to_vec());
        let namings = Arc::make_mut(&mut self.names).0.entry(entry.collection).or_default();
        namings.push(Naming { since, version, namespace, shard_key, is_event });
        records.push((names_key(entry.collection), Some(encode(&(entry.collection, &*namings)))));
    }

    fn note_partner(&mut self, shard: OwnerId, time: u64) -> bool {
        let is_news = self.partners.get(&shard) < Some(&time);
        if is_news {
            self.partners.insert(shard, time);
        }
        is_news
    }

    /// Whether this shard's event for the same drop or rename comes after `token`, or has yet to come.
    pub(super) fn ends_later(&self, shard: OwnerId, holdings: &Holdings, ending: &NameEnding, token: Token) -> bool {
        let namings = self.names.0.get(&ending.collection).map_or(&[][..], Vec::as_slice);
        let (before, after) = namings.split_at(namings.partition_point(|naming| naming.version < ending.version));
        before.last().is_some_and(|old| old.namespace == ending.namespace)
            && match after.first() {
                Some(new) => new.is_event && (new.since, shard) > (token.time, token.shard),
                None => holdings.get(&ending.collection).is_some_and(|holding| has_chunks(holding)),
            }
    }

    /// Drops what only entries up to `horizon` needed.
    pub(super) fn forget(&mut self, horizon: u64) -> Records {
        let mut records = Records::new();
        Arc::make_mut(&mut self.names).0.retain(|&collection, namings| {
            let past = namings.partition_point(|naming| naming.since <= horizon);
            let is_erased = namings[..past].last().is_some_and(|naming| naming.version == u64::MAX);
            if namings.drain(..if is_erased { past } else { past.saturating_sub(1) }).count() > 0 {
                records.push((names_key(collection), (!namings.is_empty()).then(|| encode(&(collection, &*namings)))));
            }
            !namings.is_empty()
        });
        records
    }
}
