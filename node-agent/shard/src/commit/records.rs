//! What commits across shards keep in a shard's store.

use std::io;

use ballast_control::OwnerId;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::draft::Draft;
use crate::entry::{decode, encode};
use crate::layout;
use crate::protocol::{Decision, Retry, Txn};
use crate::store::Source;
use ballast_control::key::KeyRange;

/// The inserts that one turn has prepared.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) txn: Txn,
    pub(crate) collection: OwnerId,
    pub(crate) retry: Option<Retry>,
    pub(crate) is_arrival: bool,
    pub(crate) inserts: Vec<(u32, Bytes)>,
}

impl Part {
    pub(crate) fn log(&self, draft: &mut Draft<'_>) {
        let Some((first, _)) = self.inserts.first() else { return };
        draft.keep(self.collection, &[&parts_of(self.txn)[..], &first.to_be_bytes()].concat(), &encode(self));
    }
}

/// The parts of one commit, or of all, with their keys.
pub(super) fn parts(source: &impl Source, txn: Option<Txn>) -> impl Iterator<Item = io::Result<(Bytes, Part)>> {
    let range = KeyRange::prefixed(&txn.map_or_else(|| layout::PREPARED.to_vec(), parts_of));
    source.scan(&range).map(|pair| pair.and_then(|(key, part)| Ok((key, decode(&part)?))))
}

fn parts_of(txn: Txn) -> Vec<u8> {
    [layout::PREPARED, &encode(&txn)].concat()
}

pub(super) fn decision_key(txn: Txn) -> Vec<u8> {
    [layout::DECISIONS, &encode(&txn)].concat()
}

pub(crate) fn log_decision(draft: &mut Draft<'_>, collection: OwnerId, txn: Txn, decision: &Decision) {
    draft.keep(collection, &decision_key(txn), &encode(decision));
    draft.commits().note_decision();
}

/// Nothing is committed without a decision.
pub(super) fn cut(source: &impl Source, txn: Txn) -> io::Result<u32> {
    source.get(&decision_key(txn))?.map_or(Ok(0), |decision| Ok(decode::<Decision>(&decision)?.cut))
}

pub(super) fn decisions(source: &impl Source) -> impl Iterator<Item = io::Result<(Txn, Decision)>> {
    let read = |(key, decision): (Bytes, Bytes)| Ok((decode(&key[layout::DECISIONS.len()..])?, decode(&decision)?));
    source.scan(&KeyRange::prefixed(layout::DECISIONS)).map(move |pair| pair.and_then(read))
}
