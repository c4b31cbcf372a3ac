//! A change topic and its publishers, for the model of migrations. Publishers stall for long, and repeat themselves.

use std::collections::BTreeMap;
use std::time::Instant;

use ballast_control::{Offset, OwnerId};
use bson::RawDocumentBuf;

use super::steps::{Clearing, Routing};
use super::{ChangeEvent, Next, Route, items};
use crate::played::Shard;
use crate::write::Turn;

pub(crate) const TOPIC: &str = "changes";
const ROUTE: Route = Route { topic: OwnerId(1), partitions: 1 };

pub(crate) struct Topic {
    random: fastrand::Rng,
    heeds_debts: bool,
    stalled: usize,
    latest: BTreeMap<usize, Offset>,
    /// What a consumer makes of the records, by their keys. Each update adds one to `n`.
    documents: BTreeMap<Vec<u8>, RawDocumentBuf>,
}

impl Topic {
    pub(crate) fn new(seed: u64, heeds_debts: bool) -> Self {
        let (stalled, latest, documents) = Default::default();
        Self { random: fastrand::Rng::with_seed(seed), heeds_debts, stalled, latest, documents }
    }

    pub(crate) fn step(&mut self, shards: &mut [Shard], now: Instant) {
        let at = self.random.usize(..shards.len());
        let Some(queue) = shards[at].replica.outboxes.0.get_mut(TOPIC) else { return };
        match self.random.u32(..4000) {
            0 => self.stalled = at,
            1..10 => queue.delivered = 0,
            10..30 => {
                let mut clearing = Clearing::new(TOPIC, queue.delivered);
                shards[at].take_turn(OwnerId(at as u64), &mut clearing, now).unwrap();
            }
            30..600 if at != self.stalled => self.publish(shards, at, now),
            _ => {}
        }
    }

    fn publish(&mut self, shards: &mut [Shard], at: usize, now: Instant) {
        let (id, replica) = (OwnerId(at as u64), &shards[at].replica);
        let first = replica.outboxes.0[TOPIC].undelivered().start;
        let stretch = replica.outboxes.0[TOPIC].stretch(first, ROUTE);
        let is_done = match stretch.map_or(Next::Unrouted, |it| items::read(&*replica.store, TOPIC, it, 0).unwrap()) {
            Next::Unrouted => shards[at].take_turn(id, &mut Routing(TOPIC, ROUTE), now).map(|_| false).unwrap(),
            Next::Nothing => false,
            Next::Debt(debt) => {
                let mut clearing = Clearing::new(TOPIC, debt.end);
                let answer = shards[debt.donor.0 as usize].take_turn(debt.donor, &mut clearing, now);
                answer == Ok((Turn::Done, false)) || !self.heeds_debts
            }
            Next::Changes(changes, _) => {
                self.take(at, changes[0].event(id).unwrap());
                true
            }
        };
        shards[at].replica.outboxes.0.get_mut(TOPIC).unwrap().delivered = first + u64::from(is_done);
    }

    fn take(&mut self, shard: usize, ChangeEvent { offset, document_key, event, .. }: ChangeEvent) {
        if self.latest.get(&shard) >= Some(&offset) {
            return;
        }
        self.latest.insert(shard, offset);
        let (old, new) = (self.documents.remove(document_key.as_bytes()), event.get_document("fullDocument").ok());
        let counts = [old.as_deref(), new].map(|it| it.map(|document| document.get_i32("n").unwrap()));
        match (event.get_str("operationType").unwrap(), counts) {
            ("insert", [None, Some(_)]) | ("delete", [Some(_), None]) => {}
            ("update", [Some(old), Some(new)]) if new == old + 1 => {}
            other => panic!("{document_key:?} has a record out of order: {other:?}"),
        }
        self.documents.extend(new.map(|new| (document_key.into_bytes(), new.to_owned())));
    }

    /// Publishes all that is left, and gives the documents that result.
    pub(crate) fn finish(mut self, shards: &mut [Shard], now: Instant) -> impl Iterator<Item = RawDocumentBuf> + use<> {
        for step in 0.. {
            assert!(step < 1_000_000, "the publishers wait for each other");
            self.stalled = shards.len();
            self.step(shards, now);
            shards.iter_mut().for_each(|shard| shard.commit(usize::MAX));
            if shards.iter().all(|shard| shard.replica.outboxes.are_empty()) {
                break;
            }
        }
        self.documents.into_values()
    }
}
