//! Random calls and crashes, against a model. `BALLAST_LOG_SEEDS` runs more seeds.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ballast_control::{Durability, Offset, ReplicaId};
use bytes::Bytes;
use fastrand::Rng;

use super::platter::{Crash, Platter};
use super::{all_batches, batch_of, files_in, wait};
use crate::batch::{self, Header};
use crate::segment::FIRST_POSITION;
use crate::{Cleaned, Disk, Log, Options, Recovered, Rewrite, Rewritten, Ticket};

#[derive(Clone, Debug, Default, PartialEq)]
struct Model {
    meta: Vec<u8>,
    start: Offset,
    /// Trimmed ones too.
    batches: Vec<(Header, Bytes)>,
    checkpoint: Option<(Offset, Vec<u8>)>,
    cleaned: Offset,
    /// Up to here, appends had tickets.
    promised: Offset,
    lost_tail: bool,
    /// Some append since the last ticketed one had no ticket.
    loose: bool,
    /// The last append asked for Replicated.
    replicated: bool,
    /// How often its end was cut or reset.
    cuts: u64,
}

impl Model {
    fn from(&self, start: Offset) -> impl Iterator<Item = &(Header, Bytes)> {
        self.batches.iter().filter(move |(header, _)| header.end_offset > start)
    }

    fn cut(&mut self, end: Offset) {
        self.batches.retain(|(header, _)| header.end_offset <= end);
        self.checkpoint.take_if(|(checkpoint, _)| *checkpoint > end);
        (self.promised, self.cleaned, self.cuts) = (end, self.cleaned.min(end), self.cuts + 1);
    }

    /// With the appends of a later state, but not its rewrites. A Replicated append can outlive an earlier rewrite.
    fn extended(&self, later: &Self, start: Offset) -> Vec<Bytes> {
        let end = self.batches.last().map_or(self.start, |(header, _)| header.end_offset);
        let appended = if self.cuts == later.cuts { later.bytes_from(end.max(start)) } else { Vec::new() };
        [self.bytes_from(start), appended].concat()
    }

    fn bytes_from(&self, start: Offset) -> Vec<Bytes> {
        self.from(start).map(|(_, bytes)| bytes.clone()).collect()
    }
}

fn parsed(batch: &[u8]) -> (Header, Bytes) {
    (Header::parse(batch).unwrap(), Bytes::copy_from_slice(batch))
}

/// A rewrite that the log has yet to be given.
struct Pending {
    rewritten: Rewritten,
    batches: Vec<(Header, Bytes)>,
    is_stale: bool,
}

struct Subject {
    pending: Option<Pending>,
    log: Log,
    now: Model,
    durability: Durability,
    /// Each state, with the ticket that makes it durable. `None`: the replica does not exist.
    history: Vec<(Ticket, Option<Model>)>,
}

struct World {
    rng: Rng,
    options: Options,
    dir: PathBuf,
    disk: Disk,
    subjects: BTreeMap<ReplicaId, Subject>,
}

impl Subject {
    fn erased(&self) -> bool {
        self.history.last().is_some_and(|(_, model)| model.is_none())
    }

    fn append(&mut self, rng: &mut Rng) -> Ticket {
        let mut end = self.log.end();
        let mut bytes = Vec::new();
        for _ in 0..rng.usize(1..4) {
            let mut body = vec![0; [40, 400, 6_000, 20_000][rng.usize(..7) / 2]];
            rng.fill(&mut body);
            let batch = batch_of(end, rng.u32(1..4), rng.i64(0..1_000), &body[rng.usize(..40)..]);
            let header = Header::parse(&batch).unwrap();
            end = header.end_offset;
            bytes.extend_from_slice(&batch);
            self.now.batches.push((header, batch));
        }
        let ticket = self.log.append(bytes.into(), self.durability).unwrap();
        assert!(ticket.is_some() || self.durability == Durability::Replicated);
        self.now.loose = ticket.is_none();
        self.now.replicated = self.durability == Durability::Replicated;
        if ticket.is_some() {
            self.now.promised = end;
        }
        ticket.unwrap_or(self.history.last().unwrap().0)
    }

    fn boundary(&self, rng: &mut Rng) -> Offset {
        let bases: Vec<_> = self.now.from(self.now.start).map(|(header, _)| header.base_offset).collect();
        bases.get(rng.usize(..=bases.len())).copied().unwrap_or(self.log.end())
    }

    /// Keeps, shrinks or drops each batch of some closed segments.
    fn rewrite(&mut self, rng: &mut Rng) {
        let closed: Vec<_> = self.log.closed_segments().collect();
        if closed.is_empty() {
            return;
        }
        let first = rng.usize(..closed.len());
        let run = &closed[first..=rng.usize(first..closed.len())];
        let offsets = run[0].summary.offsets.clone();
        let unchanged_to = Offset(rng.u64(offsets.start.0..=offsets.end.0));
        let mut rewrite = Rewrite::begin(&run[0], unchanged_to).unwrap();
        let mut expected = self.now.from(offsets.start);
        let mut batches: Vec<(Header, Bytes)> = Vec::new();
        for (index, segment) in run.iter().enumerate() {
            if index > 0 {
                rewrite.extend(segment).unwrap();
            }
            let mut reader = segment.reader().unwrap();
            while let Some(read) = reader.next_batches().unwrap() {
                for (header, batch) in batch::split(read) {
                    assert_eq!(batch, expected.next().unwrap().1);
                    let mut batch = batch.to_vec();
                    match rng.u8(..4) {
                        _ if header.end_offset <= unchanged_to => {}
                        0 => rewrite.keep(&batch).unwrap(),
                        1 => {
                            batch.truncate(rng.usize(batch::HEADER_BYTES..=batch.len()));
                            batch::seal(&mut batch, &Header { max_timestamp: rng.i64(0..1_000), ..header });
                            rewrite.keep(&batch).unwrap();
                            if header.is_filler() {
                                batch = batch::filler(header.base_offset..header.end_offset, 1).into();
                            }
                        }
                        _ => {
                            rewrite.skip(&header).unwrap();
                            batch = batch::filler(header.base_offset..header.end_offset, 1).into();
                        }
                    }
                    let is_filler = parsed(&batch).0.is_filler();
                    if let Some((earlier, _)) = batches.pop_if(|(earlier, _)| is_filler && earlier.is_filler()) {
                        batch = batch::filler(earlier.base_offset..header.end_offset, 1).into();
                    }
                    batches.push(parsed(&batch));
                }
            }
        }
        self.pending = Some(Pending { rewritten: rewrite.finish().unwrap(), batches, is_stale: false });
    }

    fn replace(&mut self, Pending { rewritten, batches, is_stale }: Pending) {
        let offsets = batches[0].0.base_offset..batches[batches.len() - 1].0.end_offset;
        let is_replaced = self.log.replace(rewritten).unwrap();
        assert_eq!(is_replaced, !is_stale && self.now.start <= offsets.start);
        if is_replaced {
            let position = |offset| self.now.batches.partition_point(|(header, _)| header.base_offset < offset);
            let replaced = position(offsets.start)..position(offsets.end);
            self.now.batches.splice(replaced, batches);
            // What made the dropped batches needless must not be lost.
            self.now.promised = self.log.end();
        }
    }

    fn spoil_rewrite(&mut self) {
        self.pending.iter_mut().for_each(|pending| pending.is_stale = true);
    }

    /// At `at`, or inside the filler that starts there.
    fn truncate(&mut self, at: Offset, rng: &mut Rng) -> Ticket {
        let cut = self.now.from(at).next().unwrap().0;
        let end = if cut.is_filler() { Offset(rng.u64(at.0..cut.end_offset.0)) } else { at };
        self.spoil_rewrite();
        self.now.cut(at);
        let ticket = self.log.truncate(end).unwrap();
        if end > at {
            self.history.push((ticket, Some(self.now.clone())));
            self.now.batches.push(parsed(&batch::filler(at..end, 1)));
            (self.now.promised, self.now.loose, self.now.replicated) = (end, false, false);
        }
        ticket
    }

    fn change(&mut self, rng: &mut Rng, disk: &Disk) {
        let value = rng.u64(..).to_be_bytes().to_vec();
        let at = self.boundary(rng);
        let ticket = match rng.u8(..100) {
            0..6 => {
                (self.now.meta, self.now.lost_tail) = (value, false);
                self.log.store_meta(&self.now.meta)
            }
            6..11 if at < self.log.end() => self.truncate(at, rng),
            11..13 => {
                let start = at + rng.u64(..3);
                self.spoil_rewrite();
                (self.now.cleaned, self.now.cuts) = (Offset(0), self.now.cuts + 1);
                (self.now.start, self.now.promised, self.now.batches) = (start, start, Vec::new());
                self.now.checkpoint = rng.bool().then_some((start, value));
                self.log.reset(start, self.now.checkpoint.as_ref().map(|(_, state)| &state[..])).unwrap()
            }
            13..17 => {
                self.log.trim(at).unwrap();
                assert!((self.now.start..=at).contains(&self.log.start()));
                self.now.start = self.log.start();
                disk.shared.last_ticket()
            }
            17..20 => {
                self.log.store_checkpoint(at, &value).unwrap();
                self.now.checkpoint = Some((at, value));
                disk.shared.last_ticket()
            }
            20 => {
                self.history.push((self.log.erase().unwrap(), None));
                self.spoil_rewrite();
                return self.pending.take().into_iter().for_each(|pending| self.replace(pending));
            }
            21..25 => return self.durability = [Durability::Disk, Durability::Replicated][rng.usize(..2)],
            25..29 => return self.log.close_segment(),
            29..31 => return self.log.limit_segments(rng.u64(..50_000), [0, i64::MAX][rng.usize(..2)]),
            31..34 => {
                self.log.store_cleaned(Cleaned { to: at, ..Cleaned::default() }).unwrap();
                self.now.cleaned = at;
                disk.shared.last_ticket()
            }
            34..56 => {
                let Some(pending) = self.pending.take() else { return self.rewrite(rng) };
                self.replace(pending);
                disk.shared.last_ticket()
            }
            _ => self.append(rng),
        };
        self.history.push((ticket, Some(self.now.clone())));
    }

    fn check_reads(&mut self, rng: &mut Rng) {
        let (log, now) = (&mut self.log, &self.now);
        assert_eq!(log.end(), now.from(now.start).last().map_or(now.start, |(header, _)| header.end_offset));
        assert_eq!(log.size(), now.from(now.start).map(|(header, _)| header.size as u64).sum::<u64>());
        assert_eq!(log.checkpoint().unwrap(), now.checkpoint);
        assert_eq!(log.cleaned().to, now.cleaned);

        let from = Offset(rng.u64(now.start.0..=log.end().0));
        let (to, max_bytes) = (from + rng.u64(..30), rng.usize(..30_000));
        let overlapping = || now.from(from).map(|(header, _)| *header).filter(|it| from.max(it.base_offset) < to);
        assert_eq!(log.max_timestamp_in(from..to).unwrap(), overlapping().map(|header| header.max_timestamp).max());
        let (time, wanted) = (rng.i64(-100..1_001), |header: &Header| !header.size.is_multiple_of(4));
        let first = overlapping().find(|header| header.max_timestamp >= time && wanted(header));
        assert_eq!(log.seek(from..to, time, wanted).unwrap(), first);

        let mut headers = Vec::new();
        log.headers(from, |header| headers.push(*header)).unwrap();
        assert!(headers.iter().eq(now.from(from).map(|(header, _)| header)));

        let mut most = Vec::new();
        for (header, bytes) in now.from(from).filter(|_| from < to) {
            if !most.is_empty() && (header.end_offset > to || most.len() + bytes.len() > max_bytes) {
                break;
            }
            most.extend_from_slice(bytes);
        }
        let read = log.read(from, to, max_bytes).unwrap();
        let stored = most.clone();
        if let Some(filler) = Header::peek(&most).ok().filter(Header::is_filler) {
            most.splice(..filler.size, batch::filler(from..filler.end_offset, 1));
        }
        assert!(most.starts_with(&read) && read.is_empty() == most.is_empty());
        if let Some(span) = log.locate(from, to, max_bytes).unwrap() {
            let mut located = vec![0; span.length];
            span.file.read_exact_at(&mut located, span.position).unwrap();
            let next = batch::split(&read).last().unwrap().0.end_offset;
            assert_eq!((&located[..], span.end), (&stored[..read.len()], next));
            if read.len() < most.len() {
                let following = log.locate(next, next + 1, 1).unwrap().unwrap();
                assert_eq!(following.position, FIRST_POSITION, "only a segment's end may stop a read early");
            }
        } else {
            assert!(read.is_empty());
        }
    }
}

/// Checks what recovery found against the states that it may find, and returns it as a model.
fn check_recovered(found: &mut Recovered, allowed: &[&Model], crash: Option<Crash>) -> Model {
    let batches = all_batches(&mut found.log);
    let (start, end) = (found.log.start(), found.log.end());
    let meta = found.meta.clone().expect("a crash is not damage");
    let checkpoint = found.log.checkpoint().unwrap();
    let cleaned = found.log.cleaned().to;
    let exact = |model: &&Model| {
        let suspect = model.lost_tail || (crash.is_some() && model.loose);
        (&model.meta, model.start, &model.checkpoint, suspect) == (&meta, start, &checkpoint, found.lost_tail)
            && (model.cleaned, model.bytes_from(start)) == (cleaned, batches.clone())
    };
    // What lies between two allowed states may be half there, so only the older one's promise binds.
    let promised = allowed.iter().map(|model| model.promised).min().unwrap_or_default();
    let short_of_replicated_appends = |model: &&Model| {
        end >= promised && allowed.iter().any(|later| model.extended(later, start).starts_with(&batches))
    };
    let may_lose = crash.is_some() && found.lost_tail && allowed.iter().any(|model| model.replicated);
    assert!(
        allowed.iter().any(exact)
            || (may_lose
                && allowed.iter().any(|model| model.meta == meta)
                && allowed.iter().any(|model| model.start == start)
                && allowed.iter().any(short_of_replicated_appends)),
        "after {crash:?}, replica {} holds {start}..{end}, lost_tail {}",
        found.replica,
        found.lost_tail
    );
    assert!(checkpoint.as_ref().is_none_or(|(at, _)| *at <= end) && cleaned <= end);
    let batches = batches.into_iter().map(|batch| (Header::parse(&batch).unwrap(), batch)).collect();
    Model { meta, start, batches, checkpoint, cleaned, promised: end, lost_tail: found.lost_tail, ..Model::default() }
}

impl World {
    fn new(seed: u64, dir: PathBuf) -> Self {
        let mut rng = Rng::with_seed(seed);
        let options = Options {
            segment_bytes: [2_000, 30_000, 400_000][rng.usize(..3)],
            direct_bytes: [300, 10_000, usize::MAX][rng.usize(..3)],
            journal_bytes: [4_000, 100_000][rng.usize(..2)],
            unsynced_bytes: [20_000, u64::MAX][rng.usize(..2)],
            open_files: rng.usize(1..8),
            ..Options::default()
        };
        Platter::watch(&dir);
        let (disk, _) = Disk::open(&dir, options.clone()).unwrap();
        Self { rng, options, dir, disk, subjects: BTreeMap::new() }
    }

    fn step(&mut self) {
        let live: Vec<_> = self.subjects.iter().filter(|(_, subject)| !subject.erased()).map(|(id, _)| *id).collect();
        match (self.rng.u8(..100), live.get(self.rng.usize(..3))) {
            (0..3, _) => self.restart(Some(Crash::PowerCut)),
            (3, _) => self.restart(Some(Crash::Kill)),
            (4, _) => self.restart(None),
            (5..25, _) => wait(&self.disk, self.disk.shared.last_ticket()),
            (25..40, Some(id)) => self.subjects.get_mut(id).unwrap().check_reads(&mut self.rng),
            (_, Some(id)) => self.subjects.get_mut(id).unwrap().change(&mut self.rng, &self.disk),
            (_, None) => {
                let id = ReplicaId(self.rng.u64(..));
                let (log, ticket) = self.disk.create(id, b"");
                let history = vec![(Ticket(0), None), (ticket, Some(Model::default()))];
                let (now, durability) = (Model::default(), Durability::Disk);
                self.subjects.insert(id, Subject { pending: None, log, now, durability, history });
            }
        }
    }

    fn restart(&mut self, crash: Option<Crash>) {
        let mut durable = *self.disk.durable().borrow();
        if crash.is_none() {
            self.disk.close().unwrap();
            durable = Ticket(u64::MAX);
        }
        // A power cut follows a clean stop too, and must change nothing.
        let image = self.dir.with_file_name(self.rng.u64(..).to_string());
        Platter::new(&self.dir).crash(crash.unwrap_or(Crash::PowerCut), &image, &mut self.rng);
        self.dir = image;
        let (disk, recovered) = Disk::open(&self.dir, self.options.clone()).unwrap();
        self.disk = disk;
        let mut recovered: BTreeMap<_, _> = recovered.into_iter().map(|found| (found.replica, found)).collect();
        for (id, subject) in std::mem::take(&mut self.subjects) {
            let floor = subject.history.iter().rposition(|(ticket, _)| *ticket <= durable).unwrap();
            let allowed = &subject.history[floor..];
            let Some(mut found) = recovered.remove(&id) else {
                assert!(allowed.iter().any(|(_, model)| model.is_none()), "replica {id} is gone");
                continue;
            };
            let allowed: Vec<_> = allowed.iter().filter_map(|(_, model)| model.as_ref()).collect();
            let now = check_recovered(&mut found, &allowed, crash);
            let history = vec![(Ticket(0), Some(now.clone()))];
            self.subjects.insert(id, Subject { pending: None, log: found.log, now, history, ..subject });
        }
        assert!(recovered.is_empty(), "an erased replica is back");
        let segments: usize = self.subjects.values().map(|subject| subject.log.segments().count()).sum();
        assert_eq!(files_in(&self.dir.join("segments")).len(), segments, "a stray file is left");
    }
}

#[test]
fn a_crash_keeps_all_that_was_durable_and_invents_nothing() {
    let seeds = std::env::var("BALLAST_LOG_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let dir = tempfile::tempdir().unwrap();
        let mut world = World::new(seed, dir.path().join("first"));
        (0..400).for_each(|_| world.step());
    }
}
