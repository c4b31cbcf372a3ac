"""Each client library, with its default settings, in groups, in transactions and on a compacted topic."""

import pytest
from confluent_kafka import Producer

from harness import apps, manifests
from harness.clients import committed_offsets, consume
from harness.processes import run
from harness.waiting import wait_for

every_client = pytest.mark.parametrize("client", apps.CLIENTS)


def lines(prefix, count=30):
    return [f"{prefix}{number}:value{number}" for number in range(count)]


def write(cluster, client, command, topic, records):
    run(*apps.CLIENTS[client](), cluster.bootstrap, command, topic, stdin=apps.text(records))


def read(cluster, client, topic, count):
    """As the group that has the client's and the topic's name."""
    command = ["consume", topic, f"{client}-{topic}", str(count)]
    return run(*apps.CLIENTS[client](), cluster.bootstrap, *command).splitlines()


def stored(cluster, topic, partitions, **settings):
    messages = [m for found in consume(cluster.bootstrap, topic, partitions, **settings).values() for m in found]
    return [f"{m.key().decode()}:{(m.value() or b'').decode()}" for m in messages]


@every_client
def test_a_group_resumes_from_its_commit(shared, new_topic, client):
    topic = new_topic(partitions=3)
    for records in lines("first"), lines("second"):
        write(shared, client, "produce", topic, records)
        assert sorted(read(shared, client, topic, len(records))) == sorted(records)
    assert sum(committed_offsets(shared.bootstrap, f"{client}-{topic}").values()) == 60


@pytest.mark.parametrize("client", [name for name in apps.CLIENTS if not name.endswith("consumer")])
def test_an_aborted_transaction_is_stored_and_skipped(shared, new_topic, client):
    topic, before, aborted, after = new_topic(partitions=3), lines("before"), lines("aborted"), lines("after")
    write(shared, client, "commit", topic, before)
    write(shared, "librdkafka" if client == "kcat" else client, "abort", topic, aborted)
    write(shared, client, "commit", topic, after)
    assert sorted(read(shared, client, topic, 60)) == sorted(before + after)
    everything = stored(shared, topic, range(3), isolation_level="read_uncommitted")
    assert sorted(everything) == sorted(before + aborted + after)


@pytest.mark.parametrize("client", [name for name in apps.CLIENTS if name != "kcat"])
def test_a_copy_commits_its_offsets_in_its_transactions(shared, new_topic, client):
    source, target, records = new_topic(partitions=2), new_topic(partitions=2), lines("key", 10)
    write(shared, "kcat", "produce", source, records)
    run(*apps.CLIENTS[client](), shared.bootstrap, "copy", source, target, "10", target)
    # A commit is answered before its markers are written.
    wait_for("the offsets", lambda: sum(committed_offsets(shared.bootstrap, target).values()) == 10)
    wait_for("the copies", lambda: sorted(stored(shared, target, range(2))) == records)


@pytest.fixture(scope="module")
def compacted(shared):
    """A topic and its records. Compaction has removed its first batches, parts of others, aborts and a tombstone."""
    topic = "compacted-for-clients"
    config = {"cleanup.policy": "compact", "max.compaction.lag.ms": 100, "segment.ms": 100, "delete.retention.ms": 0}
    shared.apply(manifests.topic(topic, config=config))
    producer = Producer({"bootstrap.servers": shared.bootstrap, "transactional.id": topic, "compression.type": "gzip"})
    producer.init_transactions(30)
    latest = {}

    def transaction(keys, value, commit=True):
        producer.begin_transaction()
        for key in keys:
            producer.produce(topic, value, key)
        producer.flush(30)
        (producer.commit_transaction if commit else producer.abort_transaction)(30)
        for key in keys if commit else ():
            latest.pop(key, None)
            latest[key] = value

    for turn in range(30):
        kept = [f"kept{turn}"] if turn % 10 == 9 else []
        transaction(["a", *kept, "b"], f"value{turn}", commit=turn % 4 != 2)
    transaction(["a"], None)
    del latest["a"]

    def is_compacted():
        # Only a write closes the segment that is being written.
        transaction([f"filler{len(latest)}"], "")
        return stored(shared, topic, [0]) == [f"{key}:{value}" for key, value in latest.items()]

    wait_for("compaction", is_compacted, 60)
    return topic, [f"{key}:{value}" for key, value in latest.items()]


@every_client
def test_a_compacted_topic_is_read_to_its_end(shared, compacted, client):
    topic, records = compacted
    assert read(shared, client, topic, len(records)) == records
