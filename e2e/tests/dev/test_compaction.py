"""Compacted topics, as real clients read them."""

import itertools
import os
import random
from contextlib import closing
from pathlib import Path

import kafka
import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from harness import manifests, tools
from harness.clients import IMPATIENT_KAFKA, consume, produce
from harness.partition import Partition, holds, led_by, now, segment_files
from harness.processes import run
from harness.waiting import wait_for

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
EAGER = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
PURGING = {**EAGER, "delete.retention.ms": 0}
HOUR = 3_600_000


def cluster_with(config, durability="Disk", **spec):
    """A marker for a cluster of one topic, `table`."""
    cluster = manifests.storage_cluster(kafka={"config": {"log.cleaner.backoff.ms": 100}}, **spec)
    return pytest.mark.manifest(
        cluster + manifests.topic("table", config=config, replication={"durability": durability})
    )


def wait_for_pairs(partition, expected):
    try:
        wait_for("compaction", lambda: partition.pairs() == expected)
    except TimeoutError:
        assert partition.pairs() == expected


def let_the_cleaner_run(cluster, new_topic):
    """Returns once every node has looked at every topic."""
    secret = os.urandom(16)
    with Partition(cluster, new_topic(config=EAGER)) as witness:
        witness.write([(b"k", secret), (b"k", b"new")])
    wait_for("a pass on each node", lambda: not any(holds(cluster, node, secret) for node in range(3)))


def read_by_librdkafka(bootstrap, topic, fetch_bytes):
    found = consume(bootstrap, topic, [0], fetch_message_max_bytes=fetch_bytes)[0]
    return [(message.offset(), message.key(), message.value()) for message in found]


def read_by_kafka_python(bootstrap, topic, fetch_bytes):
    found, partition = [], kafka.TopicPartition(topic, 0)
    settings = {"max_partition_fetch_bytes": fetch_bytes, "fetch_max_wait_ms": 50, "auto_offset_reset": "earliest"}
    with closing(kafka.KafkaConsumer(bootstrap_servers=bootstrap.split(","), **settings)) as consumer:
        consumer.assign([partition])
        end = consumer.end_offsets([partition])[partition]

        def has_read_all():
            found.extend(consumer.poll(100).get(partition, []))
            return consumer.position(partition) == end

        wait_for("kafka-python to reach the end", has_read_all, interval=0)
    return [(record.offset, record.key, record.value) for record in found]


def read_by_kcat(bootstrap, topic, fetch_bytes):
    settings = [f"fetch.message.max.bytes={fetch_bytes}", "check.crcs=true", "fetch.wait.max.ms=50"]
    options = ["-b", bootstrap, "-t", topic, "-C", "-e", "-q", "-f", r"%o %k %s\n", *(f"-X{it}" for it in settings)]
    rows = map(str.split, run(tools.program("kcat", "kcat"), *options).splitlines())
    return [(int(offset), key.encode(), value.encode()) for offset, key, value in rows]


READERS = [read_by_librdkafka, read_by_kafka_python, read_by_kcat]


@pytest.mark.parametrize("codec", CODECS)
def test_every_client_reads_the_newest_value_of_each_key_at_its_offset(shared, new_topic, codec):
    topic, rng, start = new_topic(config=EAGER), random.Random(1), now() - HOUR
    keys = [b"cold-%d" % n if n % 400 < 100 and n % 3 else b"hot-%d" % rng.randrange(30) for n in range(1200)]
    records = [
        {"key": key, "value": b"%d" % n + b"x" * 900, "timestamp": start + n // 20, "headers": [("n", b"%d" % n)]}
        for n, key in enumerate(keys)
    ]
    for half in (records[:600], records[600:]):
        produce(shared.bootstrap, topic, half, compression_type=codec, batch_num_messages=80, enable_idempotence=True)
    kept = sorted({key: n for n, key in enumerate(keys)}.values())
    expected = [(n, keys[n], records[n]["value"]) for n in kept]
    with Partition(shared, topic) as partition:
        wait_for("compaction", lambda: sum(batch.records_count for batch in partition.stored()) == len(kept))
        assert {batch.compression_type for batch in partition.stored() if batch.records_count > 1} == {CODECS[codec]}
        for time in range(start, start + 61):
            first = next((n for n in kept if records[n]["timestamp"] >= time), -1)
            assert partition.list_offset(topic, time).offset == first
    for reader, fetch_bytes in itertools.product(READERS, [1, 1 << 20]):
        assert reader(shared.bootstrap, topic, fetch_bytes) == expected, (reader, fetch_bytes)
    details = [(message.timestamp()[1], message.headers()) for message in consume(shared.bootstrap, topic, [0])[0]]
    assert details == [(records[n]["timestamp"], records[n]["headers"]) for n in kept]


@pytest.mark.parametrize("idempotent", [False, True], ids=["filler", "empty batch"])
def test_clients_step_over_gaps_up_to_the_logs_end(shared, new_topic, idempotent):
    topic = new_topic(config=PURGING)
    with Partition(shared, topic) as partition:
        for pair in [(b"gone", b"v")] * 15 + [(b"kept", b"v"), (b"gone", b"v"), (b"gone", None)]:
            partition.write([pair], producer_id=partition.new_producer_id() if idempotent else -1)
        wait_for_pairs(partition, [(b"kept", b"v")])
        last = partition.stored()[-1]
        assert (partition.bounds(), last.records_count, last.has_producer_id()) == ((0, 18), 0, idempotent)
    for reader, fetch_bytes in itertools.product(READERS, [1, 1 << 20]):
        assert reader(shared.bootstrap, topic, fetch_bytes) == [(15, b"kept", b"v")], (reader, fetch_bytes)


def test_a_tombstone_removes_its_key_and_stays_for_its_retention(shared, new_topic):
    topic, time = new_topic(config=EAGER), now()
    with Partition(shared, topic) as partition:
        partition.write([(b"a", b"1"), (b"b", b"1")], time)
        partition.write([(b"a", None)], time)
        wait_for_pairs(partition, [(b"b", b"1"), (b"a", None)])
        partition.write([(b"b", b"2")], time)
        wait_for_pairs(partition, [(b"a", None), (b"b", b"2")])
    assert [message.timestamp()[1] for message in consume(shared.bootstrap, topic, [0])[0]] == [time, time]


def test_the_lags_and_the_dirty_ratio_decide_when(shared, new_topic):
    lazy = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 1}
    configs = [
        {**EAGER, "min.compaction.lag.ms": HOUR},
        {**lazy, "segment.ms": 1},
        {**lazy, "max.compaction.lag.ms": 200},
    ]
    young, clean_enough, overdue = [new_topic(config=config) for config in configs]
    for topic in (young, clean_enough, overdue):
        with Partition(shared, topic) as partition:
            partition.write([(b"old", b"1"), (b"old", b"2")], now() - 2 * HOUR)
            partition.write([(b"new", b"1"), (b"new", b"2")])
    let_the_cleaner_run(shared, new_topic)
    for topic, values in {young: b"212", clean_enough: b"1212", overdue: b"22"}.items():
        with Partition(shared, topic) as partition:
            wait_for(f"{values} in {topic}", lambda p=partition, v=values: b"".join(it for _, it in p.pairs()) == v)


def test_a_record_without_a_key_is_refused(shared, new_topic):
    with pytest.raises(KafkaException) as refusal:
        produce(shared.bootstrap, new_topic(config=EAGER), [{"value": b"v"}])
    assert refusal.value.args[0].code() == KafkaError.INVALID_RECORD


@pytest.mark.parametrize(("sent", "stored"), list(itertools.pairwise([*CODECS, "none"])))
def test_a_topics_codec_replaces_the_producers(shared, new_topic, sent, stored):
    topic = new_topic(config={"compression.type": stored.replace("none", "uncompressed")})
    expected = [(n, b"%d" % n, b"x" * 500) for n in range(400)]
    records = [{"key": key, "value": value} for _, key, value in expected]
    produce(shared.bootstrap, topic, records, compression_type=sent, enable_idempotence=True)
    with Partition(shared, topic) as partition:
        assert {batch.compression_type for batch in partition.stored()} == {CODECS[stored]}
    for reader in READERS:
        assert reader(shared.bootstrap, topic, 1 << 20) == expected, reader


def transactional(bootstrap, topic):
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": topic, **IMPATIENT_KAFKA})
    producer.init_transactions(30)
    return producer


def begin(producer, topic, key, value):
    producer.begin_transaction()
    producer.produce(topic, key=key, value=value)
    assert producer.flush(30) == 0


def move_on(producer, topic):
    """A partition keeps the headers of a producer's last five batches, and the markers of those."""
    producer.begin_transaction()
    for _ in range(5):
        producer.produce(topic, key=b"later", value=b"v")
        assert producer.flush(30) == 0
    producer.commit_transaction(30)


def committed(bootstrap, topic):
    found = consume(bootstrap, topic, [0], isolation_level="read_committed")[0]
    return [(message.key(), message.value()) for message in found]


def test_only_committed_records_replace_others_and_markers_follow_their_records(shared, new_topic):
    topic = new_topic(config=PURGING)
    producer = transactional(shared.bootstrap, topic)
    with Partition(shared, topic) as partition:
        begin(producer, topic, b"a", b"committed")
        producer.commit_transaction(30)
        begin(producer, topic, b"a", b"aborted")
        partition.write([(b"b", b"1"), (b"b", b"2")])
        let_the_cleaner_run(shared, new_topic)
        assert partition.pairs() == [(b"a", b"committed"), (b"a", b"aborted"), (b"b", b"1"), (b"b", b"2")]
        producer.abort_transaction(30)
        move_on(producer, topic)
        expected = [(b"a", b"committed"), (b"b", b"2"), (b"later", b"v")]
        wait_for_pairs(partition, expected)
        wait_for("the abort's marker to go", lambda: partition.markers() == [1, 11])
    assert committed(shared.bootstrap, topic) == expected


@cluster_with({"cleanup.policy": "compact"}, "Replicated", resources={"limits": {"memory": "8Mi"}})
def test_more_keys_than_the_map_holds_in_one_segment(own):
    # The map of this memory limit holds 14,336 keys.
    keys = [b"%d" % number for number in range(36_000)]
    with Partition(own, "table") as partition:
        for value, start in itertools.product([b"old", b"new"], range(0, len(keys), 18_000)):
            partition.write([(key, value) for key in keys[start : start + 18_000]])
        config = {"cleanup.policy": "compact", "segment.ms": 100}
        own.apply(manifests.topic("table", config=config, replication={"durability": "Replicated"}))
        wait_for("compaction", lambda: sum(batch.records_count for batch in partition.stored()) == len(keys), 120)
        assert partition.pairs() == [(key, b"new") for key in keys]
    own.stop()
    own.start()
    with Partition(own, "table") as partition:
        assert partition.pairs() == [(key, b"new") for key in keys]


@pytest.mark.slow
@cluster_with(PURGING)
def test_each_replica_has_the_same_table_when_it_leads(own):
    rng, table = random.Random(2), {}

    def write(partition, pairs):
        partition.write(pairs)
        for key, value in pairs:
            table.pop(key, None)
            table.update({key: value} if value else {})

    for node in (2, 1, 0, 2):
        nudge = (b"nudge", None)
        with led_by(own, "table", node, nudge) as leader:
            wait_for_pairs(leader, list(table.items()))
            for _ in range(40):
                write(leader, [(b"%d" % rng.randrange(200), rng.choice([None, rng.randbytes(9)])) for _ in range(10)])
            wait_for_pairs(leader, list(table.items()))


@cluster_with(EAGER)
def test_a_follower_that_was_away_goes_on_inside_a_gap(own):
    with Partition(own, "table") as leader:
        away = (leader.node + 1) % 3
        leader.write([(b"k", b"first")])
        wait_for("the follower to copy it", lambda: holds(own, away, b"first"))
        with own.frozen(away):
            wait_for("the follower to be missed", lambda: away not in leader.partition("table").isr_nodes)
            leader.write([(b"k", b"second")])
            leader.write([(b"k", b"third")])
            wait_for_pairs(leader, [(b"k", b"third")])
    with led_by(own, "table", away, (b"nudge", b"v")) as heir:
        wait_for_pairs(heir, [(b"k", b"third"), (b"nudge", b"v")])


@cluster_with(PURGING)
def test_a_long_absent_replica_brings_nothing_back(own):
    with Partition(own, "table") as leader:
        away = (leader.node + 1) % 3
        producer = transactional(f"127.0.0.1:{own.kafka_port + leader.node}", "table")
        leader.write([(b"deleted", b"v"), (b"kept", b"v")])
        begin(producer, "table", b"kept", b"aborted")
        wait_for("the follower to copy them", lambda: holds(own, away, b"aborted"))
        with own.frozen(away):
            wait_for("the follower to be missed", lambda: away not in leader.partition("table").isr_nodes)
            leader.write([(b"deleted", None)])
            producer.abort_transaction(30)
            move_on(producer, "table")
            wait_for_pairs(leader, [(b"kept", b"v"), (b"later", b"v")])
            wait_for("the abort's marker to go", lambda: len(leader.markers()) == 1)
    with led_by(own, "table", away, (b"nudge", b"v")):
        found = committed(f"127.0.0.1:{own.kafka_port + away}", "table")
        assert found == [(b"kept", b"v"), (b"later", b"v"), (b"nudge", b"v")]


@pytest.mark.slow
@cluster_with({**PURGING, "segment.ms": 20})
def test_kills_amid_passes_leave_every_replica_with_the_committed_table(own):
    rng, table = random.Random(3), {}
    producer = transactional(own.bootstrap, "table")
    for node in (0, 1, 2) * 2:
        for step in range(30):
            pairs = [(b"%d" % rng.randrange(150), rng.choice([None, rng.randbytes(9)])) for _ in range(10)]
            producer.begin_transaction()
            for key, value in pairs:
                producer.produce("table", key=key, value=value)
            assert producer.flush(60) == 0
            if step == 10:
                own.kill_node(node)
            if rng.random() < 0.4:
                producer.abort_transaction(60)
            else:
                producer.commit_transaction(60)
                table.update(pairs)
        # With no retention, a reader can get a value and miss its tombstone.
        wait_for("the table", lambda: dict.fromkeys(table) | dict(committed(own.bootstrap, "table")) == table)
        own.wait_until_balanced()
    expected = sorted(pair for pair in table.items() if pair[1])
    for node in range(3):
        with led_by(own, "table", node, (b"nudge", None)) as leader:
            wait_for("only committed values", lambda it=leader: sorted(it.pairs(), key=lambda p: p[0]) == expected)


@cluster_with({"cleanup.policy": "compact"})
def test_damage_that_the_cleaner_meets_is_healed_from_a_peer(own):
    with Partition(own, "table") as leader:
        leader.write([(b"k", b"replaced"), (b"k", b"precious")])
    damaged = (leader.node + 1) % 3
    wait_for("the follower to copy it", lambda: holds(own, damaged, b"precious"))
    [file] = [file for file in segment_files(own, damaged) if b"precious" in file.read_bytes()]
    with file.open("r+b") as segment:
        segment.seek(segment.read().index(b"precious"))
        segment.write(b"v")
    own.apply(manifests.topic("table", config=EAGER))
    wait_for("a sound copy", lambda: holds(own, damaged, b"precious") and not holds(own, damaged, b"replaced"))
    assert not holds(own, damaged, b"vrecious")
    [kept] = Path(own.node(damaged)["dataDir"]).glob("log/damaged/*")
    assert b"vrecious" in kept.read_bytes()


def test_the_topic_of_committed_offsets_stays_small(shared, new_topic):
    topic, secret = new_topic(), os.urandom(8).hex()
    partition = kafka.TopicPartition(topic, 0)
    with closing(kafka.KafkaConsumer(bootstrap_servers=shared.bootstrap.split(","), group_id=topic)) as consumer:
        consumer.assign([partition])

        def commit(note):
            consumer.commit({partition: kafka.OffsetAndMetadata(0, note, -1)})

        def is_replaced():
            for _ in range(100):
                commit("x" * 4000)
            return not any(holds(shared, node, secret.encode()) for node in range(3))

        commit(secret)
        wait_for("the first commit to be stored", lambda: holds(shared, 0, secret.encode()))
        wait_for("compaction", is_replaced, 60)
