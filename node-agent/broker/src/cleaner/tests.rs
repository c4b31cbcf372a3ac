//! Random writes and passes, against what a consumer should read.

use std::collections::BTreeMap;

use ballast_control::Offset;
use ballast_log::batch::{self, HEADER_BYTES, Header};
use ballast_log::{Cleaned, Summary, Times};
use bytes::BytesMut;
use fastrand::Rng;

use super::keys::KeyMap;
use super::plan::Plan;
use super::sieve::{Sieve, Verdict};
use crate::partition::Aborted;
use crate::records::{Builder, CONTROL, TRANSACTIONAL, marker, plain_records};
use crate::settings::Settings;

const DELETE_RETENTION_MS: i64 = 10;

/// From `name=value` words.
pub(super) fn settings(config: &str) -> Settings {
    let pairs = config.split_whitespace().filter_map(|pair| pair.split_once('='));
    Settings::parse(&pairs.map(|(name, value)| (name.into(), value.into())).collect())
}

/// One for each time, of 10 offsets and 100 bytes.
pub(super) fn segments(times: &[i64]) -> impl Iterator<Item = Summary> + Clone {
    (0..).step_by(10).zip(times).map(|(base, &time)| Summary {
        offsets: Offset(base)..Offset(base + 10),
        size: 100,
        times: Times { opened: time, first: Some(time), newest: time },
    })
}

/// The offset of each key's newest committed record, and its value.
type Table = BTreeMap<Vec<u8>, (Offset, Option<Vec<u8>>)>;

#[derive(Default)]
struct Replica {
    batches: Vec<(Header, BytesMut)>,
    end: Offset,
    /// The first offset of each producer's open transaction.
    open: BTreeMap<i64, Offset>,
    aborted: Vec<Aborted>,
    cleaned: Cleaned,
    /// The batch whose header a producer's state rests on.
    needed: Option<Offset>,
}

impl Replica {
    fn append(&mut self, mut batch: BytesMut) {
        batch::stamp(&mut batch, self.end, 0);
        let header = Header::parse(&batch).unwrap();
        self.end = header.end_offset;
        self.batches.push((header, batch));
    }

    fn write(&mut self, producer: Option<i64>, records: impl IntoIterator<Item = (u8, Option<u8>)>) {
        let mut builder = Builder::default();
        records.into_iter().for_each(|(key, value)| builder.push(&[key], value.as_ref().map(std::slice::from_ref)));
        if let Some(producer) = producer {
            builder.join_transaction(producer, 0);
            self.open.entry(producer).or_insert(self.end);
        }
        self.append(builder.finish(0).unwrap());
    }

    fn finish(&mut self, producer_id: i64, commits: bool) {
        if let Some(first) = self.open.remove(&producer_id).filter(|_| !commits) {
            self.aborted.push(Aborted { producer_id, first, marker: self.end });
            self.aborted.sort_by_key(|it| (it.producer_id, it.marker));
        }
        self.append(marker(producer_id, 0, commits, 0, 0));
    }

    fn pass(&mut self, most_keys: usize, purge_limit: Offset, now: i64) {
        let stable = self.open.values().copied().min().unwrap_or(self.end);
        let plan =
            Plan { dirty: self.cleaned.to..stable, dirty_ratio: 1.0, purge_below: purge_limit.min(self.cleaned.to) };
        let mut keys = KeyMap::new(plan.dirty.clone(), most_keys);
        self.batches.iter().for_each(|(header, batch)| keys.add(header, batch, &self.aborted).unwrap());
        let mut sieve = Sieve::new(&plan, keys, now, DELETE_RETENTION_MS);
        self.batches.retain_mut(|(header, batch)| {
            match sieve.judge(header, batch, || self.needed == Some(header.base_offset)).unwrap() {
                Verdict::Keep => {}
                Verdict::Drop => return false,
                Verdict::Replace(new) => {
                    let old = std::mem::replace(header, Header::parse(&new).unwrap());
                    let identity = |it: &Header| (it.base_offset, it.end_offset, it.producer_id, it.base_sequence);
                    assert_eq!(identity(header), identity(&old));
                    *batch = new;
                }
            }
            true
        });
        assert!(sieve.purged.below <= Some(purge_limit));
        self.cleaned = sieve.cleaned;
    }

    /// As a replica would that has only these batches: a transaction counts once its marker says so.
    fn table(&self) -> Table {
        let (mut table, mut pending) = (Table::new(), BTreeMap::<i64, Vec<_>>::new());
        for (header, batch) in &self.batches {
            for record in plain_records(&batch[HEADER_BYTES..]).map(Result::unwrap) {
                let waiting = pending.entry(header.producer_id).or_default();
                if header.attributes & CONTROL == 0 {
                    let offset = header.base_offset + record.offset_delta.into();
                    waiting.push((record.key.unwrap().to_vec(), (offset, record.value.map(<[u8]>::to_vec))));
                } else if !record.is_commit() {
                    waiting.clear();
                }
                if header.attributes & (CONTROL | TRANSACTIONAL) != TRANSACTIONAL {
                    for (key, entry) in waiting.drain(..) {
                        let newest = table.entry(key).or_default();
                        *newest = entry.max(newest.clone());
                    }
                }
            }
        }
        table.retain(|_, (_, value)| value.is_some());
        table
    }

    fn counts(&self) -> Vec<i32> {
        self.batches.iter().map(|(header, _)| header.record_count).collect()
    }
}

#[test]
fn passes_change_no_committed_value_and_end_with_one_record_for_each_key() {
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let (mut replica, mut whole, most_keys) = (Replica::default(), Replica::default(), rng.usize(1..30));
        for now in 0..150 {
            let (step, producer, commits) = (rng.u8(..10), rng.i64(0..3), rng.bool());
            let records: Vec<_> =
                (0..rng.u8(1..8)).map(|_| (rng.u8(..20), (rng.u8(..4) > 0).then(|| rng.u8(..)))).collect();
            for replica in [&mut replica, &mut whole] {
                match step {
                    0..3 => replica.write(None, records.clone()),
                    3..5 => replica.write(Some(producer), records.clone()),
                    5..8 => replica.finish(producer, commits),
                    _ => {}
                }
            }
            if step >= 8 {
                replica.pass(most_keys, Offset(rng.u64(..=replica.end.0)), now);
                assert_eq!(replica.table(), whole.table(), "seed {seed}");
            }
        }
        (0..3).for_each(|producer| replica.finish(producer, false));
        for round in 100.. {
            replica.pass(most_keys, replica.end, round * DELETE_RETENTION_MS);
            if replica.cleaned == (Cleaned { to: replica.end, ..Cleaned::default() }) {
                break;
            }
        }
        assert_eq!(replica.table(), whole.table(), "seed {seed}");
        let data = replica.batches.iter().filter(|(header, _)| header.attributes & CONTROL == 0);
        assert_eq!(data.map(|(header, _)| header.record_count as usize).sum::<usize>(), whole.table().len());
    }
}

#[test]
fn a_tombstone_waits_for_its_horizon_and_for_every_replica() {
    let mut replica = Replica::default();
    replica.write(None, [(1, Some(1))]);
    replica.write(None, [(1, None), (2, Some(2))]);
    for (now, purge_limit, counts, revisit) in [
        (100, 3, [2], (Some(110), None)),
        (109, 3, [2], (Some(110), None)),
        (110, 2, [2], (None, Some(Offset(3)))),
        (111, 3, [1], (None, None)),
    ] {
        replica.pass(10, Offset(purge_limit), now);
        assert_eq!(
            (replica.counts(), (replica.cleaned.revisit_at, replica.cleaned.revisit_from)),
            (counts.into(), revisit)
        );
    }
}

#[test]
fn a_marker_outlasts_even_the_empty_batch_of_its_transaction() {
    let mut replica = Replica::default();
    replica.write(Some(7), [(1, Some(1))]);
    replica.finish(7, false);
    for (now, needed, counts) in [
        (0, Some(0), &[0, 1][..]),
        (100, Some(0), &[0, 1]),
        (200, None, &[1]),
        (209, None, &[1]),
        (210, Some(1), &[1]),
        (210, None, &[]),
    ] {
        replica.needed = needed.map(Offset);
        replica.pass(10, replica.end, now);
        assert_eq!(replica.counts(), counts, "at {now}");
    }
}
