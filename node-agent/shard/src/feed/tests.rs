use std::time::{Duration, Instant};

use ballast_control::catalog::{Catalog, KeyField};
use ballast_control::key::KeyRange;
use ballast_control::{Epoch, Offset, OwnerId};
use ballast_log::batch::Header;
use ballast_log::{Level, Summary, Times, Usage, batch};
use ballast_query::document;
use bson::rawdoc;
use bytes::BytesMut;

use super::history::time_before;
use super::scan::Reading;
use super::{Chronicle, Notice, Window};
use crate::draft::Draft;
use crate::entry::{DocumentKey, Operation, Raw};
use crate::holding::{Holding, Ownership};
use crate::index::IndexChanges;
use crate::played;
use crate::protocol::{Event, Heard, Listen, Subject, Token, Watched};

const COLLECTION: OwnerId = OwnerId(7);

struct Shard {
    id: OwnerId,
    played: played::Shard,
    log: Vec<BytesMut>,
    _dir: tempfile::TempDir,
}

impl Shard {
    fn new(id: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { id: OwnerId(id), played: played::Shard::open(dir.path().join("store")), log: Vec::new(), _dir: dir }
    }

    fn commit(&mut self, fill: impl FnOnce(&mut Draft<'_>)) -> u64 {
        let end = self.played.commit;
        let mut draft = Draft::new(&mut self.played.replica, end, 0);
        fill(&mut draft);
        let mut sealed = draft.finish().unwrap().unwrap();
        batch::stamp(&mut sealed, end, 0);
        self.played.uncommitted.push(sealed.clone());
        self.played.commit(1);
        self.log.push(sealed);
        self.played.replica.cluster_time
    }

    fn hold(&mut self, holding: Holding) -> u64 {
        self.commit(|draft| draft.log(COLLECTION, Operation::Hold(holding), IndexChanges::default(), None))
    }

    fn name(&mut self, version: u64, namespace: &str) -> u64 {
        let shard_key = vec![KeyField { path: "k".into(), hashed: false }];
        let ownership = Ownership::new(shard_key, [KeyRange::default()].into_iter().collect());
        self.hold(Ownership { version, namespace: namespace.into(), ..ownership }.into())
    }

    fn insert(&mut self, id: i32, is_migration: bool) -> u64 {
        let (new, id) = (rawdoc! { "_id": id, "k": "key", "other": 1 }, id.to_be_bytes());
        let key = DocumentKey { shard_key: Raw(b""), id: Raw(&id), indexed: false };
        let insert = Operation::Insert { key, document: Raw(new.as_bytes()) };
        self.commit(|draft| match is_migration {
            true => draft.log_migration(COLLECTION, insert, IndexChanges::default()),
            false => draft.log(COLLECTION, insert, IndexChanges::default(), None),
        })
    }

    fn events(&self, watched: Watched, after: u64) -> Vec<Event> {
        let listen = Listen { after, ..Listen::first(watched, false, 0) };
        let reading = Reading { shard: self.id, listen: &listen, after, names: &self.played.replica.chronicle.names };
        let mut heard = Heard::default();
        self.log.iter().for_each(|batch| reading.take(&Header::parse(batch).unwrap(), batch, &mut heard).unwrap());
        assert_eq!(heard.through, self.played.replica.cluster_time);
        heard.events
    }

    fn story(&self, watched: Watched, after: u64) -> Vec<String> {
        let line = |event: &Event| {
            let event = document(&event.document).unwrap();
            let name = event.get_document("ns").unwrap().get_str("coll").unwrap();
            format!("{} {name}", event.get_str("operationType").unwrap())
        };
        self.events(watched, after).iter().map(line).collect()
    }

    fn ends_later_than(&self, event: &Event) -> bool {
        let (Subject::Name(ending), replica) = (&event.subject, &self.played.replica) else { panic!("{event:?}") };
        replica.chronicle.ends_later(self.id, &replica.holdings, ending, event.token)
    }
}

#[test]
fn an_event_has_the_name_of_its_time_and_a_migration_has_none() {
    let mut shard = Shard::new(1);
    shard.name(1, "d.a");
    let first = shard.insert(1, false);
    shard.insert(2, true);
    let renamed = shard.name(2, "d.b");
    shard.insert(3, false);
    shard.name(3, "$deleted-7.d.b");
    shard.insert(4, false);
    let erased = shard.hold(Holding::Dropped);

    assert_eq!(shard.story(Watched::Cluster, 0), ["insert a", "rename a", "insert b", "drop b"]);
    assert_eq!(shard.story(Watched::Collection("d.a".into()), first), ["rename a"]);
    assert_eq!(shard.story(Watched::Collection("d.b".into()), 0), ["rename a", "insert b", "drop b"]);
    assert!(shard.story(Watched::Database("e".into()), 0).is_empty());
    let inserted = shard.events(Watched::Cluster, 0).remove(0).document;
    let key = document(&inserted).unwrap().get_document("documentKey").unwrap().to_owned();
    assert_eq!(key, rawdoc! { "k": "key", "_id": 1 });

    let replica = &mut shard.played.replica;
    replica.chronicle = Chronicle::load(&replica.store).unwrap();
    assert_eq!(replica.chronicle.forget(renamed).len(), 1);
    assert_eq!(shard.story(Watched::Cluster, renamed), ["insert b", "drop b"]);
    assert!(matches!(shard.played.replica.chronicle.forget(erased)[..], [(_, None)]));
}

#[test]
fn only_the_last_shard_to_log_a_rename_has_no_later_one() {
    let (mut early, mut late, stranger) = (Shard::new(1), Shard::new(2), Shard::new(3));
    early.name(1, "d.a");
    late.name(1, "d.a");
    let time = early.name(2, "d.b");
    let first = early.events(Watched::Cluster, 0).remove(0);
    assert!(late.ends_later_than(&first) && !stranger.ends_later_than(&first));

    late.commit(|draft| draft.log_notice(Notice::Tick, time));
    late.name(2, "d.b");
    // The old name returns, which must not hide its end.
    early.name(3, "d.a");
    let second = late.events(Watched::Cluster, 0).remove(0);
    assert!(late.ends_later_than(&first) && !early.ends_later_than(&second));
}

#[test]
fn a_tick_from_a_fast_clock_holds_for_all_later_entries() {
    let mut shard = Shard::new(1);
    let ahead = shard.name(1, "d.a") + (3600 << 32);
    assert_eq!(shard.commit(|draft| draft.log_notice(Notice::Tick, ahead)), ahead);
    assert_eq!(shard.insert(1, false), ahead + 1);
    let before: Vec<_> = shard.log.iter().map(|batch| time_before(&Header::parse(batch).unwrap())).collect();
    assert_eq!(before, [0, ahead - (3600 << 32), ahead]);
}

#[test]
fn tokens_sort_as_their_text_and_know_what_each_shard_has_left() {
    let token = |time, shard, part| Token { time, shard: OwnerId(shard), part };
    let tokens = [token(9, 5, 0), token(9, 5, Token::WHOLE), token(9, 16, 0), Token::after(9), token(10, 0, 0)];
    let texts = tokens.map(|token| token.to_document().get_str("_data").unwrap().to_owned());
    assert!(tokens.is_sorted() && texts.is_sorted());
    assert_eq!(texts.each_ref().map(|text| Token::from_digits(text)), tokens.map(Some));
    assert_eq!(["", "82", &"é".repeat(19), &"00".repeat(19)].map(Token::from_digits), [None; 4]);
    assert_eq!(tokens.map(|token| token.passed_on(OwnerId(5))), [8, 9, 9, 9, 9]);
}

#[test]
fn the_window_is_bounded_by_size_age_and_free_room() {
    const HOUR: i64 = 3_600_000;
    // Forty segments of 64 MiB, one for each hour.
    let segments = (0..40).map(|hour: i64| Summary {
        offsets: Offset(hour as u64)..Offset(hour as u64 + 1),
        size: 64 << 20,
        times: Times { opened: 0, first: None, newest: hour * HOUR },
    });
    let start = |free, level, replicas, hour| {
        let window = Window::new(&Catalog::default(), (Usage { total: 1 << 40, free }, level), replicas, hour * HOUR);
        window.start(segments.clone()).map(|offset| offset.0)
    };
    assert_eq!(start(1 << 39, Level::Ample, 3, 39), Some(24));
    assert_eq!(start(1 << 39, Level::Ample, 3, 54), Some(30));
    assert_eq!(start(1 << 39, Level::Ample, 3, 64), None);
    assert_eq!(start(3 << 30, Level::Ample, 3, 39), Some(38));
    assert_eq!(start(1 << 30, Level::Ample, 1, 39), None, "a reserve short of a full disk");
    assert_eq!(start(1 << 39, Level::Full, 3, 39), None);
}

#[test]
fn a_new_leader_of_a_watched_shard_waits_for_streams_that_it_has_not_heard() {
    let (mut shard, now) = (Shard::new(1), Instant::now());
    shard.name(1, "d.a");
    let erased = shard.hold(Holding::Dropped);
    shard.played.replica.lead_readers(Epoch::default(), now);
    shard.commit(|draft| draft.log_notice(Notice::Watched, 0));
    let replica = &mut shard.played.replica;
    assert!(replica.is_vacant() && !replica.has_bequeathed());

    replica.chronicle = Chronicle::load(&replica.store).unwrap();
    assert_eq!(replica.chronicle.marks.last_change, erased);
    replica.lead_readers(Epoch { counter: 1, ..Epoch::default() }, now);
    let waits = [59, 71].map(|seconds| replica.readers.lag_behind(erased, now + Duration::from_secs(seconds)));
    assert_eq!(waits, [true, false]);
}
