"""A collection's changes in its change topic: each once, and in order for each document."""

import itertools
import random
import shutil
from collections import Counter
from contextlib import closing
from datetime import datetime
from uuid import uuid4

import kafka
import pytest
from bson import Binary, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp, encode, json_util
from confluent_kafka import Consumer, TopicPartition
from pymongo.errors import PyMongoError

from harness import apps, manifests
from harness.admin import Admin
from harness.clients import IMPATIENT_MONGO, consume, mongo_client, partition_leaders, produce
from harness.dev import DevCluster
from harness.processes import free_ports, run
from harness.racing import repeating
from harness.waiting import wait_for
from harness.web import Figures, fetch

SHARDS = ["shard-0", "shard-1", "shard-2"]
CLEANER = {"config": {"log.cleaner.backoff.ms": 100}}
EVERY_TYPE = {
    "numbers": [7, Int64(7), 7.0, 0.1 + 0.2, 5e-324, 1e300, -0.0, float("inf"), Decimal128("7.50")],
    "times": [datetime(2020, 1, 2, 3, 4, 5, 60_000), datetime(1960, 1, 1), Timestamp(5, 6)],
    "others": ['é"\n\0', Binary(uuid4().bytes, 4), b"\xff", ObjectId(), Regex("a.", "i"), MinKey(), None, {"a": []}],
}
numbers = itertools.count()


@pytest.fixture(scope="module")
def port():
    return free_ports(5)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, port):
    manifest = manifests.storage_cluster(shards=3, kafka=CLEANER)
    with DevCluster(tmp_path_factory.mktemp("changes"), manifest, options=["--metrics-port", str(port)]) as cluster:
        yield cluster
    shutil.rmtree(cluster.data)


@pytest.fixture
def client(cluster):
    cluster.wait_until_balanced(120)
    with mongo_client(cluster.mongo_uri, **IMPATIENT_MONGO) as client:
        client.admin.command("balancerStop")
        yield client


class Feed:
    """A collection and its change topic, of one name."""

    def __init__(self, cluster, client, key=None, partitions=3, **topic):
        self.cluster, self.key, self.partitions, self.name = cluster, key, partitions, f"feed-{next(numbers)}"
        self.topic = manifests.topic(self.name, partitions, **topic)
        self.collection, self.admin = client[manifests.DATABASE][self.name], client.admin
        cluster.apply(self.topic + self.resource(changeTopic=self.name))

    def resource(self, **spec):
        return manifests.collection(self.name, self.key, **spec)

    def split(self, *points):
        for point in points:
            self.admin.command("split", self.collection.full_name, middle={"k": point})

    def move(self, key, shard):
        def attempt():
            return self.admin.command("moveChunk", self.collection.full_name, find={"k": key}, to=shard)

        wait_for("a chunk to move", attempt, 120, ignore=(PyMongoError,))

    def records(self, **settings):
        partitions = consume(self.cluster.bootstrap, self.name, range(self.partitions), **settings)
        return list(itertools.chain(*partitions.values()))

    def events(self, count):
        """Waits for that many, which must be all. Those of one partition are in its order."""
        records = wait_for(f"{count} records", lambda: found if len(found := self.records()) >= count else None, 90)
        assert len(records) == count
        return [json_util.loads(record.value()) for record in records]

    def stall(self):
        reports = self.cluster.status()["resources"]
        conditions = (it for report in reports if report["name"] == self.name for it in report["conditions"])
        return next((it["message"] for it in conditions if it["type"] == "PublishingStalled"), None)


def replay(events):
    """The documents that result, if each update has added one to `n`."""
    documents = {}
    for event in events:
        key, new = event["documentKey"]["_id"], event.get("fullDocument")
        old = documents.pop(key, None)
        assert (event["operationType"] == "insert") == (old is None), (old, event)
        if new:
            assert new["n"] == (old["n"] if old else 0) + 1, (old, event)
            documents[key] = new
    return [documents[key] for key in sorted(documents)]


def bump(collection, number):
    collection.update_one({"_id": number, "k": number}, {"$inc": {"n": 1}}, upsert=True)


def partitions_of(cluster, keys, partitions):
    """Where a producer with Kafka's default partitioner puts each key."""
    cluster.apply(manifests.topic(name := f"keys-{next(numbers)}", partitions))
    sent = produce(cluster.bootstrap, name, [{"key": key} for key in keys], partitioner="murmur2")
    return {record.key(): record.partition() for record in sent}


def metric(port, name):
    return Figures(*(fetch(f"http://127.0.0.1:{port + 1 + node}/metrics") for node in range(3))).total(name)


def test_records_are_the_events_of_watch_with_every_type_in_the_partition_of_their_key(cluster, client):
    feed = Feed(cluster, client, {"k": 1}, 5, config={"compression.type": "zstd"})
    collection = feed.collection
    with collection.watch() as stream:
        collection.insert_one({"_id": 0, "k": 0, **EVERY_TYPE})
        feed.split(100)
        for shard, key in zip(SHARDS, (0, 100), strict=False):
            feed.move(key, shard)
        collection.insert_many({"_id": n, "k": "x" * n} for n in range(1, 20))
        collection.update_one({"k": 0}, {"$set": {"a": 1}})
        collection.replace_one({"k": 0}, {"k": 0, "b": 2})
        collection.update_one({"k": 0}, {"$set": {"k": 200}})
        collection.delete_one({"k": 200})
        watched = [stream.next() for _ in range(25)]

    tokens = [event["_id"] for event in watched]
    events = sorted(feed.events(25), key=lambda event: tokens.index(event["_id"]))
    assert encode(events[0]["fullDocument"]) == encode({"_id": 0, "k": 0, **EVERY_TYPE})
    assert events[20].pop("fullDocument") == {"_id": 0, "k": 0, **EVERY_TYPE, "a": 1}
    assert events == watched

    records = feed.records(isolation_level="read_committed")
    assert len(feed.records(isolation_level="read_uncommitted")) == len(records) == 25
    for record in records:
        event = json_util.loads(record.value())
        assert json_util.loads(record.key()) == event["documentKey"]
        assert record.timestamp()[1] // 1000 == event["clusterTime"].time
    places = partitions_of(cluster, [record.key() for record in records], 5)
    assert [record.partition() for record in records] == [places[record.key()] for record in records]


def test_a_change_over_the_topics_size_limit_arrives_and_holds_nothing_up(cluster, client, port):
    feed = Feed(cluster, client, partitions=1, config={"max.message.bytes": 2000})
    texts = ["small", "x" * 2_000_000, "\1" * 6_000_000, "small"]
    feed.collection.insert_many({"_id": n, "text": text} for n, text in enumerate(texts))
    events = feed.events(4)
    assert [event.get("fullDocument", {}).get("text") for event in events] == [*texts[:2], None, "small"]
    assert [event.get("omitted") for event in events] == [None, None, ["fullDocument"], None]
    assert metric(port, "shortened_changes_total") >= 1


def test_the_field_can_be_set_changed_and_removed_and_collections_can_share_a_topic(cluster, client):
    first, second = Feed(cluster, client, {"_id": "hashed"}), Feed(cluster, client, {"_id": "hashed"})
    for step, topic in enumerate([first.name, None, second.name, first.name]):
        cluster.apply(first.resource(**{"changeTopic": topic} if topic else {}))
        first.collection.insert_many({"_id": 10 * step + n} for n in range(10))
    second.collection.insert_one({"_id": 20})

    def changed(feed, count):
        return sorted((event["ns"]["coll"], event["documentKey"]["_id"]) for event in feed.events(count))

    assert changed(first, 20) == [(first.name, n) for n in (*range(10), *range(30, 40))]
    assert changed(second, 11) == sorted([*((first.name, n) for n in range(20, 30)), (second.name, 20)])


def test_changes_wait_for_a_missing_topic_through_traded_chunks_a_wiped_disk_and_a_drop(cluster, client, port):
    feed = Feed(cluster, client, {"k": 1})
    feed.split(10)
    cluster.delete(feed.topic)
    for turn in range(4):
        for key in (0, 10):
            feed.move(key, SHARDS[(turn + key // 10) % 2])
            for number in range(key, key + 10):
                bump(feed.collection, number)
    assert "the topic does not exist" in wait_for("a notice", feed.stall)
    assert metric(port, "unpublished_changes") >= 80

    cluster.wipe_node(cluster.status()["shards"][0]["leader"])
    cluster.wait_until_balanced(120)
    expected = list(feed.collection.find().sort("_id"))
    cluster.delete(feed.resource())
    cluster.apply(feed.topic)
    assert replay(feed.events(80)) == expected
    wait_for("empty outboxes", lambda: metric(port, "unpublished_changes") == 0)


def test_changes_are_given_up_once_nothing_names_their_missing_topic(cluster, client, port):
    feed = Feed(cluster, client)
    cluster.delete(feed.topic)
    feed.collection.insert_many({} for _ in range(7))
    wait_for("a notice", feed.stall)
    cluster.apply(feed.resource())
    wait_for("their count", lambda: metric(port, "discarded_changes_total") == 7)
    assert (feed.stall(), metric(port, "unpublished_changes")) == (None, 0)


def test_changes_are_kept_while_a_collection_on_another_shard_names_their_missing_topic(cluster, client, port):
    feed, other = Feed(cluster, client, {"k": 1}), Feed(cluster, client, {"k": 1})
    feed.move(0, "shard-0")
    other.move(0, "shard-1")
    cluster.apply(other.resource(changeTopic=feed.name))
    cluster.delete(feed.topic)
    discarded = metric(port, "discarded_changes_total")
    bump(feed.collection, 0)
    cluster.apply(feed.resource())
    # It returns only once the shard has logged that the field is gone.
    bump(feed.collection, 0)
    wait_for("a notice", lambda: "shard-0" in (other.stall() or ""))
    cluster.apply(feed.topic)
    assert replay(feed.events(1)) == [{"_id": 0, "k": 0, "n": 1}]
    assert metric(port, "discarded_changes_total") == discarded


@pytest.mark.parametrize("durability", ["Disk", pytest.param("Replicated", marks=pytest.mark.slow)])
def test_each_change_arrives_once_and_in_order_under_kills_a_wiped_disk_and_moves(cluster, client, durability):
    feed = Feed(cluster, client, {"k": 1}, replication={"durability": durability})
    feed.split(8, 16)
    draw, outcomes = random.Random(1), []

    def write(_):
        number = draw.randrange(24)
        try:
            if draw.random() < 0.9:
                bump(feed.collection, number)
            elif not feed.collection.delete_one({"_id": number, "k": number}).deleted_count:
                return
            outcomes.append("done")
        except PyMongoError:
            outcomes.append("unknown")

    def depose(node):
        """It wakes up as a stale leader, with batches on their way."""
        with cluster.frozen(node):
            wait_for("another leader", lambda: cluster.status()["shards"][2].get("leader") not in (None, node), 60)
            advance(5)

    faults = [
        lambda: depose(cluster.status()["shards"][2]["leader"]),
        lambda: cluster.kill_node(cluster.status()["shards"][0]["leader"]),
        lambda: cluster.kill_node(partition_leaders(cluster.bootstrap, feed.name)[0]),
        lambda: cluster.wipe_node(cluster.status()["shards"][1]["leader"]),
    ]
    with repeating(write, write, write) as (_, advance):
        for turn, fault in enumerate(faults):
            for chunk in range(3):
                feed.move(8 * chunk, SHARDS[(chunk + turn) % 3])
                advance(10)
            fault()
            advance(20)
            cluster.wait_until_balanced(120)
    for number in range(24):
        bump(feed.collection, number)
    expected = list(feed.collection.find().sort("_id"))

    def published():
        events = [json_util.loads(record.value()) for record in feed.records()]
        return events if len(events) >= outcomes.count("done") + 24 and replay(events) == expected else None

    assert len(wait_for("every change", published, 90)) <= len(outcomes) + 24


# After all that wipe a disk, since its topic has one replica.
def test_repeats_are_dropped_after_compaction_deletion_growth_and_a_crash(cluster, client, port):
    """While one partition is down, the shard cannot clear its outbox. So its next leader repeats all of it."""
    config = {"cleanup.policy": "compact,delete", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    feed = Feed(cluster, client, replication={"replicas": 1, "minInSync": 1}, config=config)
    leaders = partition_leaders(cluster.bootstrap, feed.name)
    assert len(set(leaders.values())) == 3
    servers = ",".join(f"127.0.0.1:{cluster.kafka_port + leaders[partition]}" for partition in (1, 2))
    keys = [b'{"_id":%d}' % n for n in range(60)]
    places = partitions_of(cluster, keys, 3)
    ids, counts = sorted(range(60), key=lambda n: places[keys[n]]), Counter(places.values())

    def held(partition):
        return [record.value() for record in consume(servers, feed.name, [partition])[partition]]

    with cluster.frozen(leaders[0]), mongo_client(cluster.mongo_uri_of(leaders[1])) as near, Admin(servers) as admin:
        collection = near[manifests.DATABASE][feed.name]
        wait_for("a leader", lambda: collection.count_documents({}) == 0, ignore=(PyMongoError,))
        collection.insert_many({"_id": n} for n in ids)
        wait_for("the other partitions", lambda: [len(held(it)) for it in (1, 2)] == [counts[1], counts[2]], 90)
        assert "partition 0" in wait_for("a notice", feed.stall, 60)
        produce(
            servers, feed.name, [{"key": key, "value": "new", "partition": 1} for key in places if places[key] == 1]
        )
        wait_for("compaction", lambda: held(1) == [b"new"] * counts[1], 60)
        for deleted in admin.client.delete_records([TopicPartition(feed.name, 2, counts[2])]).values():
            deleted.result(60)
        cluster.kill_everything()
    cluster.start(120)
    cluster.apply(manifests.topic(feed.name, 5, replication={"replicas": 1, "minInSync": 1}, config=config))
    feed.collection.insert_one({"_id": "last"})

    wait_for("an empty outbox", lambda: metric(port, "unpublished_changes") == 0 and feed.stall() is None, 90)
    with closing(Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": "unused"})) as consumer:
        ends = [consumer.get_watermark_offsets(TopicPartition(feed.name, it), 30)[1] for it in range(5)]
    assert metric(port, "published_changes_total") >= 61, "all were sent again"
    assert sum(ends) == 60 + counts[1] + 1


@pytest.mark.slow
def test_other_clients_read_the_batches(cluster, client):
    feed = Feed(cluster, client, partitions=1)
    feed.collection.insert_many({"_id": n} for n in range(3))
    feed.events(3)
    expected = [record.value() for record in feed.records()]
    settings = {"auto_offset_reset": "earliest", "consumer_timeout_ms": 60_000, "isolation_level": "read_committed"}
    with closing(kafka.KafkaConsumer(feed.name, bootstrap_servers=cluster.bootstrap.split(","), **settings)) as python:
        assert [next(python).value for _ in expected] == expected
    arguments = f"--bootstrap-server {cluster.bootstrap} --topic {feed.name} --partition 0 --offset earliest"
    arguments += " --max-messages 3 --isolation-level read_committed"
    printed = run(*apps.java("org.apache.kafka.tools.consumer.ConsoleConsumer"), *arguments.split(), seconds=120)
    assert printed.encode().splitlines()[:3] == expected


@pytest.mark.slow
def test_a_draining_shard_stays_until_its_changes_are_out(cluster, client):
    feed = Feed(cluster, client, {"k": 1})
    feed.move(0, "shard-2")
    cluster.delete(feed.topic)
    bump(feed.collection, 0)
    client.admin.command("balancerStart")
    cluster.apply(manifests.storage_cluster(shards=2, kafka=CLEANER))
    wait_for("the chunks to leave", lambda: not client.config.chunks.count_documents({"shard": "shard-2"}), 120)
    bump(feed.collection, 0)
    wait_for("both shards to wait", lambda: (feed.stall() or "").count("shard-") == 2)
    assert "shard-2" in feed.stall()

    cluster.apply(feed.topic)
    assert replay(feed.events(2)) == [{"_id": 0, "k": 0, "n": 2}]
    wait_for("the shard to go", lambda: len(cluster.status()["shards"]) == 2, 120)
