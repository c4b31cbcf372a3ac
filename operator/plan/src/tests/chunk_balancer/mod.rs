//! The chunk planner, run round after round on simulated shards.

mod shards;

use std::iter::repeat_n;

use ballast_control::catalog::{Balancing, Deed, Motive, Phase, Shard, Tag, What};
use ballast_control::messages::{GroupReading, Readings};

use super::zones::{change_collection, cut, zone};
use super::*;
use shards::{Cluster, reasons};

const SEEDS: u64 = 24;
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn cluster_of(shards: u32) -> String {
    format!("StorageCluster demo nodes: 3, shards: {shards}")
}

fn keyed(name: &str, chunk_mib: u64) -> String {
    format!("Collection {name} database: shop, shardKey: [{{field: k}}], chunkSize: {chunk_mib}Mi")
}

/// With `mib` in the collection `c`, as ten keys for each.
fn filled(shards: u32, chunk_mib: u64, mib: usize) -> Cluster {
    let mut cluster = Cluster::new(&[&cluster_of(shards), &keyed("c", chunk_mib)]);
    cluster.fill("c", repeat_n(MIB / 10, mib * 10));
    cluster
}

impl Cluster {
    fn bytes(&self, zone: Option<&str>) -> Vec<u64> {
        self.sums(zone, |_, reading| reading.bytes)
    }

    #[track_caller]
    fn assert_even(&self, zone: Option<&str>) {
        let bytes = self.bytes(zone);
        let (least, most) = (bytes[0], bytes[bytes.len() - 1]);
        assert!(most * 10 <= least * 11 || (least < 3 * MIB && most - least <= MIB), "{zone:?} has {bytes:?}");
    }

    fn apply(&mut self, lines: &[&str]) {
        self.world.apply(lines);
        self.world.catalog = self.world.healthy().catalog;
    }

    fn stop(&mut self) {
        self.world.catalog.apply(Edit::ConfigureBalancer(Balancing { is_stopped: true, ..Balancing::DEFAULT }));
    }

    fn tag(&mut self, shards: &[&str], min: i32, max: i32) {
        for name in shards {
            let shard = Shard { tags: ["own".to_owned()].into(), ..self.shard(name).clone() };
            self.world.catalog.apply(Edit::PutShard(shard));
        }
        let tag = Tag { min: cut(min), max: Some(cut(max)), zone: "own".to_owned(), is_declared: false };
        change_collection(&mut self.world, |collection| collection.tags = vec![tag]);
    }
}

#[test]
fn a_large_chunk_splits_at_its_median_and_small_ones_merge() {
    let mut cluster = filled(1, 4, 12);
    cluster.settle();
    let bounds = |cluster: &Cluster| cluster.map("c").iter().skip(1).map(|it| it.chunk.min.clone()).collect::<Vec<_>>();
    assert_eq!(bounds(&cluster), [30, 60, 90].map(|key| cut(key).key));
    cluster.assert_still();

    cluster.fill("c", repeat_n(MIB / 10, 60));
    cluster.settle();
    assert_eq!(bounds(&cluster), [cut(30).key], "empty chunks join a neighbour of any size");
    cluster.fill("c", repeat_n(KIB, 60));
    cluster.settle();
    assert_eq!(cluster.map("c").count(), 1);
}

#[test]
fn a_single_key_value_is_jumbo_until_it_shrinks() {
    let mut cluster = filled(1, 2, 0);
    cluster.fill("c", [KIB, KIB, 5 * MIB, KIB]);
    assert_eq!(cluster.settle(), "JumboChunks");
    assert_eq!(cluster.map("c").iter().map(|it| it.chunk.is_jumbo).collect::<Vec<_>>(), [false, true, false]);
    assert_eq!(cluster.step().remarks[0].about, [key(Kind::Collection, "c")]);
    cluster.assert_still();
    cluster.fill("c", [KIB; 4]);
    assert_eq!((cluster.settle().as_str(), cluster.map("c").count()), ("", 1));
}

#[test]
fn a_chunk_that_a_client_has_changed_rests_for_five_minutes() {
    let mut cluster = filled(3, 2, 12);
    let split = cluster.map("c").split(vec![cut(-1)], Deed { at: cluster.now, motive: Motive::Hand });
    cluster.world.catalog.apply(split.unwrap());
    cluster.now += 298_000;
    assert_eq!(cluster.step().edits, []);
    cluster.now += 2000;
    cluster.settle();
    cluster.assert_even(None);
}

#[test]
fn scaling_out_and_in_moves_little_more_than_it_must() {
    for chunk_mib in [2, 64] {
        let mut cluster = filled(3, chunk_mib, 36);
        for (shards, needed_mib) in [(3, 24), (6, 18), (4, 12)] {
            cluster.moved_bytes = 0;
            cluster.apply(&[&cluster_of(shards)]);
            assert_eq!((cluster.settle().as_str(), cluster.world.catalog.shards().count()), ("", shards as usize));
            cluster.assert_even(None);
            cluster.assert_still();
            let moved = cluster.moved_bytes / MIB;
            assert!(moved <= needed_mib * if chunk_mib == 2 { 13 } else { 18 } / 10, "{moved} MiB for {shards} shards");
        }
        assert!(cluster.most_at_once > 1);
    }
}

#[test]
fn nothing_moves_for_a_small_gap_or_one_that_cannot_be_closed() {
    let mut cluster = filled(3, 64, 1);
    cluster.assert_still();
    let names = ["a", "b", "d", "e"].map(|name| format!("Collection {name} database: shop"));
    cluster.apply(&names.each_ref().map(String::as_str));
    cluster.data.clear();
    for (name, bytes) in [("a", 100 * MIB), ("b", KIB), ("d", KIB), ("e", KIB)] {
        cluster.fill(name, [bytes / 2; 2]);
    }
    assert_eq!((cluster.settle().as_str(), cluster.moved_bytes), ("UnevenShards", 0));
}

#[test]
fn unsharded_collections_move_whole_and_sharded_ones_fill_up_around_them() {
    let mut cluster = filled(1, 4, 40);
    for name in ["a", "b"] {
        cluster.apply(&[&format!("Collection {name} database: shop")]);
        cluster.fill(name, repeat_n(MIB, 15));
    }
    cluster.apply(&[&cluster_of(4)]);
    cluster.settle();
    cluster.assert_even(None);
    cluster.assert_still();
    assert_eq!([cluster.map("a").count(), cluster.map("b").count()], [1, 1]);
}

#[test]
fn each_collection_spreads_though_the_totals_are_even() {
    let mut cluster = Cluster::new(&[&cluster_of(2), &keyed("a", 2), &keyed("b", 2)]);
    for name in ["a", "b"] {
        cluster.fill(name, repeat_n(MIB / 10, 300));
    }
    assert_eq!(cluster.bytes(None)[0], cluster.bytes(None)[1]);
    cluster.settle();
    cluster.assert_even(None);
    let of_a = cluster.sums(None, |name, reading| if name == "a" { reading.bytes } else { 0 });
    assert!(of_a[1] <= 17 * MIB, "{of_a:?}");
}

#[test]
fn keys_follow_a_zone_that_comes_changes_and_goes_even_with_the_balancer_off() {
    let mut cluster = filled(2, 4, 20);
    cluster.stop();
    let zones = |cluster: &Cluster| [9, 10, 49, 50, 119, 120].map(|key| cluster.owner("c", key).zone.is_some());
    cluster.apply(&[&zone("z", 10, 50)]);
    let about = cluster.step().remarks.into_iter().find(|it| it.reason == "MovingToZones").unwrap().about;
    assert_eq!(about, [key(Kind::Collection, "c"), key(Kind::ShardZone, "z")]);
    cluster.settle();
    assert_eq!((zones(&cluster), cluster.bytes(None)[0]), ([false, true, true, false, false, false], 0));
    cluster.apply(&[&zone("z", 50, 120)]);
    cluster.settle();
    assert_eq!(zones(&cluster), [false, false, false, true, true, false]);
    cluster.world.declared.zones.clear();
    cluster.apply(&[]);
    cluster.settle();
    assert_eq!((zones(&cluster), cluster.world.catalog.shards().count()), ([false; 6], 2));
}

#[test]
fn a_clients_zone_waits_for_the_balancer_and_keeps_its_last_shard() {
    let mut cluster = filled(3, 64, 1);
    cluster.tag(&["shard-2"], 3, 6);
    let mut stopped = cluster.clone();
    stopped.stop();
    stopped.assert_still();
    cluster.settle();
    assert_eq!([2, 3, 5, 6].map(|key| cluster.owner("c", key).name == "shard-2"), [false, true, true, false]);

    cluster.apply(&[&cluster_of(2)]);
    let round = cluster.step();
    assert_eq!((reasons(&round).as_str(), round.edits.len()), ("ZoneWithoutShards DrainingShards", 0));
    cluster.tag(&["shard-1"], 3, 6);
    cluster.settle();
    assert_eq!((cluster.owner("c", 3).name.as_str(), cluster.world.catalog.shards().count()), ("shard-1", 2));
}

#[test]
fn a_chunk_splits_at_tags_whose_bounds_are_too_long_for_one_split() {
    let mut cluster = filled(1, 4, 1);
    cluster.tag(&["shard-0"], 0, 1);
    let long = |key| catalog::Cut { document: vec![0; 12_000], ..cut(key) };
    let tag = |min| Tag { min: long(min), max: Some(long(min + 1)), zone: "own".to_owned(), is_declared: false };
    change_collection(&mut cluster.world, |collection| collection.tags = [0, 2, 4, 6, 8].map(tag).into());
    cluster.settle();
    assert_eq!(cluster.map("c").count(), 11);
}

#[test]
fn a_shard_goes_only_once_it_is_vacant_and_its_last_move_is_stored() {
    let mut cluster = filled(2, 2, 8);
    cluster.settle();
    cluster.apply(&[&cluster_of(1)]);
    let (before, doomed) = (cluster.observe(), cluster.shard("shard-1").id);
    while cluster.map("c").shards().contains(&doomed) {
        cluster.step();
    }
    let deletes = |it: Observation| cluster.plan_with(&it).edits.contains(&Edit::DeleteShard(doomed));
    assert!(!deletes(Observation { catalog: before.catalog, ..cluster.observe() }));
    assert!(!deletes(Observation { gauges: before.gauges, ..cluster.observe() }));
    assert!(deletes(cluster.observe()));
}

#[test]
fn a_hot_range_is_split_and_shared_and_the_bytes_stay_even() {
    let mut cluster = filled(3, 8, 60);
    cluster.settle();
    cluster.data.get_mut("c").unwrap()[100..112].iter_mut().for_each(|lump| lump.load = 100);
    (0..120).for_each(|_| drop(cluster.step()));
    let loads = cluster.sums(None, |_, reading| reading.load);
    assert!(loads[2] <= 600, "{loads:?}");
    cluster.assert_even(None);
    cluster.now += 600_000;
    cluster.settle();
    cluster.assert_still();
}

#[test]
fn a_busy_shard_whose_chunks_show_no_load_yet_is_not_taken_for_cool() {
    let mut cluster = filled(2, 2, 8);
    cluster.settle();
    cluster.now += 600_000;
    let keys: Vec<_> = (0..80).filter(|&key| cluster.owner("c", key).name == "shard-0").collect();
    keys.into_iter().for_each(|key| cluster.data.get_mut("c").unwrap()[key as usize].load = 100);
    for (traffic, edits) in [(0, 1), (1000, 0)] {
        let mut observation = cluster.observe();
        let reading =
            |(name, load)| (Shard::group(cluster.shard(name).id), GroupReading { load, ..Default::default() });
        let groups = [("shard-0", 1000), ("shard-1", traffic)].map(reading).into();
        observation.gauges.record(Readings { groups, surveys: Vec::new() });
        assert_eq!(cluster.plan_with(&observation).edits.len(), edits);
    }
}

#[test]
fn a_rising_key_or_one_hot_key_is_only_reported() {
    for (is_rising, hot_keys, advice) in [(true, 5, "hash the key"), (false, 1, "single key value")] {
        let mut cluster = filled(3, 64, 1);
        cluster.is_rising = is_rising;
        cluster.data.get_mut("c").unwrap()[..hot_keys].iter_mut().for_each(|lump| lump.load = 1000);
        cluster.assert_still();
        let round = cluster.step();
        assert!(reasons(&round) == "HotSpot" && round.remarks[0].message.contains(advice), "{round:?}");
    }
}

#[test]
fn a_failing_recipient_is_tried_less_and_less_often_and_holds_up_no_other() {
    let mut cluster = filled(1, 2, 30);
    cluster.settle();
    cluster.apply(&[&cluster_of(3)]);
    cluster.broken = [cluster.shard("shard-1").id].into();
    (0..120).for_each(|_| drop(cluster.step()));
    let failures =
        cluster.world.catalog.changelog().filter(|it| matches!(it.what, What::Move { phase: Phase::Fail, .. }));
    assert!((4..=8).contains(&failures.count()));
    assert!(cluster.bytes(None)[1] >= 9 * MIB && reasons(&cluster.step()).contains("MoveFailed"));
    cluster.broken.clear();
    cluster.settle();
    cluster.assert_even(None);
}

#[test]
fn a_chunk_that_cannot_move_holds_up_no_other() {
    let mut cluster = filled(1, 2, 30);
    cluster.settle();
    cluster.apply(&[&cluster_of(2)]);
    let mut trial = cluster.clone();
    trial.step();
    cluster.stuck = (0..300).find(|&key| trial.owner("c", key).name == "shard-1");
    cluster.settle();
    cluster.assert_even(None);

    cluster.stuck = (0..300).find(|&key| cluster.owner("c", key).name == "shard-1");
    cluster.apply(&[&cluster_of(1)]);
    (0..30).for_each(|_| drop(cluster.step()));
    assert!((1..2 * MIB).contains(&cluster.bytes(None)[0]), "{:?}", cluster.bytes(None));
}

#[test]
fn a_move_that_should_not_end_is_recalled() {
    let mut begun = filled(1, 2, 8);
    begun.settle();
    begun.apply(&[&cluster_of(2)]);
    begun.begin();
    type Mishap = fn(&mut Cluster);
    let cases: [(Mishap, bool); 5] = [
        (|it| it.now += 600_000, false),
        (|it| it.leaderless = [it.shard("shard-1").id].into(), false),
        (|it| (it.now, it.leaderless) = (it.now + 60_000, [it.shard("shard-1").id].into()), true),
        (|it| it.apply(&[&cluster_of(1)]), true),
        (|it| it.apply(&["ShardZone z ranges: [{collection: c, min: {}, max: {k: 1000}}]"]), true),
    ];
    for (case, (change, expected)) in cases.into_iter().enumerate() {
        let mut cluster = begun.clone();
        change(&mut cluster);
        cluster.begin();
        assert_eq!(cluster.world.catalog.migrations().any(|it| it.is_recalled), expected, "case {case}");
    }
}

#[test]
fn nothing_is_decided_about_chunks_that_are_not_measured() {
    let cluster = filled(3, 2, 12);
    let round = cluster.plan_with(&cluster.world.healthy());
    assert_eq!((reasons(&round).as_str(), round.edits.len()), ("Measuring", 0));
}

#[test]
fn a_reading_from_before_the_shard_key_makes_no_jumbo() {
    let round = filled(1, 2, 12).plan_misreading(|_, it| (it.middle, it.is_keyless) = (None, true));
    assert_eq!((reasons(&round).as_str(), round.edits.len()), ("Measuring", 0));
}

#[test]
fn a_gap_counts_only_once_it_outweighs_what_shards_have_grown_between_their_readings() {
    let mut cluster = filled(3, 64, 30);
    cluster.settle();
    let early = cluster.owner("c", 0).id;
    for (drift, expected) in [(0, true), (2 * MIB, true), (8 * MIB, false)] {
        let round = cluster.plan_misreading(|extent, it| {
            if extent.chunk.shard == early && extent.chunk.min.is_empty() {
                (it.bytes, it.drift) = (it.bytes + 4 * MIB, drift);
            }
        });
        assert_eq!((!round.edits.is_empty(), reasons(&round) == "Measuring"), (expected, !expected), "{drift}");
    }
}

#[test]
fn a_zone_is_not_applied_while_its_chunk_waits_to_be_measured() {
    let mut cluster = filled(1, 64, 1);
    cluster.apply(&[&zone("z", 3, 6)]);
    cluster.step();
    let round = cluster.plan_with(&cluster.world.healthy());
    assert_eq!((reasons(&round).as_str(), round.edits.len()), ("MovingToZones Measuring", 0));
}

#[test]
fn a_clients_range_hides_no_shard_zone_from_a_stopped_balancer() {
    let mut cluster = filled(1, 64, 1);
    cluster.stop();
    cluster.tag(&["shard-0"], 1, 2);
    cluster.apply(&[&zone("z", 3, 6)]);
    cluster.settle();
    assert_eq!([2, 3, 5, 6].map(|key| cluster.owner("c", key).zone.is_some()), [false, true, true, false]);
}

#[test]
fn chunks_merge_across_segments_one_recut_a_round() {
    let mut cluster = filled(1, 2, 0);
    cluster.fill("c", repeat_n(KIB, 12_000));
    for start in (0..12_000).step_by(1000) {
        let split = cluster.map("c").split((start + 1..=start + 1000).map(cut).collect(), Deed::default());
        cluster.world.catalog.apply(split.unwrap());
    }
    let catalog = &mut cluster.world.catalog;
    while let edits @ [_, ..] = catalog.segment_edits(catalog).as_slice() {
        edits.iter().for_each(|edit| catalog.apply(edit.clone()));
    }
    assert!(catalog.pages.values().map(|page| page.segments.len()).sum::<usize>() >= 3);
    let recuts = cluster.step().edits.into_iter().filter(|it| matches!(it, Edit::Chunks(it) if it.is_preparatory()));
    assert_eq!(recuts.count(), 1);
    cluster.settle();
    let map = cluster.map("c");
    let sizes: Vec<_> = map.iter().map(|extent| cluster.reading(map, extent).bytes).collect();
    assert!(sizes.iter().all(|&it| it <= MIB) && sizes.windows(2).all(|it| it[0] + it[1] > MIB), "{sizes:?}");
    cluster.assert_still();
}

/// With `is_lumpy`, some data cannot be divided finely enough for even shards.
fn random_cluster(seed: u64, is_lumpy: bool) -> Cluster {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cluster = Cluster::new(&[&cluster_of(random.u32(1..5))]);
    (cluster.is_rough, cluster.random) = (true, random.fork());
    for name in &["c", "d", "e", "f"][..random.usize(1..=4)] {
        let is_whole = is_lumpy && *name != "c" && random.bool();
        let chunk_mib = [2, 8, 64][random.usize(..3)];
        cluster.apply(&[&if is_whole { format!("Collection {name} database: shop") } else { keyed(name, chunk_mib) }]);
        let count = random.usize(150..300);
        let size = |_| if is_lumpy && random.u8(..60) == 0 { random.u64(..12 * MIB) } else { random.u64(1..100 * KIB) };
        let lumps = cluster.fill(name, (0..count).map(size));
        lumps.iter_mut().filter(|_| is_lumpy).take(random.usize(..2) * 8).for_each(|it| it.load = random.u64(..300));
    }
    cluster
}

#[test]
fn any_cluster_comes_to_rest_with_its_keys_in_their_zones() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let is_lumpy = seed % 2 == 1;
        let mut cluster = random_cluster(seed, is_lumpy);
        let mut random = cluster.random.fork();
        let mut pinned = 0..0;
        for _ in 0..3 {
            (0..random.u8(..12)).for_each(|_| drop(cluster.step()));
            cluster.world.declared.zones.clear();
            pinned = random.i32(0..50)..random.i32(0..150);
            if !pinned.is_empty() {
                cluster.world.declare(&[&format!(
                    "{}, shards: {}",
                    zone("z", pinned.start, pinned.end),
                    random.u8(1..3)
                )]);
            }
            cluster.apply(&[&cluster_of(random.u32(1..7))]);
        }
        // Heat is judged only some time after a move.
        for _ in 0..if is_lumpy { 8 } else { 1 } {
            cluster.now += 600_000;
            cluster.settle();
        }
        cluster.assert_still();
        assert!(cluster.world.catalog.shards().all(|shard| !shard.is_draining));
        assert!((0..150).all(|key| cluster.owner("c", key).zone.is_some() == pinned.contains(&key)));
        if !is_lumpy {
            cluster.assert_even(None);
            pinned.take(1).for_each(|_| cluster.assert_even(Some("z")));
        }
    }
}
