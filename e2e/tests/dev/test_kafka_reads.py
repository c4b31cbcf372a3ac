"""Fetch and ListOffsets: isolation, the log's start, compacted logs, sessions, turns and reads from followers."""

import json
import select
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from harness import manifests
from harness.clients import partition_leaders, produce
from harness.waiting import wait_for
from harness.wire import KafkaConnection, batches, fetch_request, record_batch, values

OFFSET_OUT_OF_RANGE, UNKNOWN_TOPIC, NOT_LEADER = 1, 3, 6
SESSION_NOT_FOUND, INVALID_SESSION_EPOCH, UNKNOWN_LEADER_EPOCH, SESSION_TOPIC_ID_ERROR = 70, 71, 75, 106
LARGEST_TIME, EARLIEST, LATEST = -3, -2, -1
FOREVER = {"retention.ms": -1}
MIB = 1 << 20


def zone(node):
    return f"zone-{node + 1}"


def partitions(answer):
    return {found.partition_index: found for topic in answer.responses for found in topic.partitions}


def found_at(connection, topic, timestamp, **fields):
    found = connection.list_offset(topic, timestamp, **fields)
    assert found.error_code == 0
    return found.offset, found.timestamp


def is_waiting(connection):
    return select.select([connection.socket], [], [], 0.3)[0] == []


class Session:
    def __init__(self, connection, topic, offsets, **fields):
        self.connection, self.topic, self.fields = connection, topic, fields
        self.id, self.epoch = 0, 0
        self.first = self.fetch(offsets)
        self.id = self.first.session_id

    def request(self, offsets=None, **fields):
        self.epoch += 1
        session = {"session_id": self.id, "session_epoch": self.epoch - 1}
        return fetch_request(self.topic, offsets or {}, **session | self.fields | fields)

    def fetch(self, offsets=None, **fields):
        return self.connection.call(self.request(offsets, **fields))


@pytest.fixture
def topic(new_topic):
    return new_topic(config=FOREVER)


@pytest.fixture
def leader(shared, topic):
    with shared.connect_to_leader(topic) as connection:
        yield connection


@pytest.fixture
def led_together(shared, new_topic):
    """A topic, three of its partitions, and a connection to the node that leads those."""
    topic = new_topic(9)
    leaders = partition_leaders(shared.bootstrap, topic)
    node = max(range(3), key=list(leaders.values()).count)
    with KafkaConnection(shared.kafka_port + node) as connection:
        yield topic, sorted(index for index in leaders if leaders[index] == node)[:3], connection


def test_read_committed_stops_at_an_open_transaction_and_wakes_at_its_end(shared, leader, topic):
    producer = Producer({"bootstrap.servers": shared.bootstrap, "transactional.id": topic})
    producer.init_transactions(30)
    # Within segment.ms of the marker, which would otherwise start a segment, and a fetch ends with its segment.
    earlier = int(time.time() - 60) * 1000
    for value, end in ((b"kept", producer.commit_transaction), (b"aborted", None)):
        producer.begin_transaction()
        producer.produce(topic, value, timestamp=earlier)
        assert producer.flush(30) == 0
        if end:
            end(30)
    stable = leader.fetch(topic, 0, isolation_level=1)
    assert (stable.high_watermark, stable.last_stable_offset, len(batches(stable))) == (3, 2, 2)
    assert (stable.aborted_transactions, values(leader.fetch(topic, 2))) == ([], [b"aborted"])
    assert [found_at(leader, topic, LATEST, read_committed=level)[0] for level in (False, True)] == [3, 2]
    # As in Kafka, a marker has a time like any record.
    assert found_at(leader, topic, earlier + 1)[0] == 1
    assert found_at(leader, topic, LARGEST_TIME, read_committed=True)[0] == 1

    request = fetch_request(topic, 2, isolation_level=1, wait_ms=600_000)
    leader.send(request)
    assert is_waiting(leader)
    producer.abort_transaction(30)
    woken = partitions(leader.receive(request))[0]
    assert (woken.last_stable_offset, [aborted.first_offset for aborted in woken.aborted_transactions]) == (4, [2])
    assert leader.fetch(topic, 0, isolation_level=1, max_bytes=1).aborted_transactions == []


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_each_time_finds_its_own_record_inside_a_batch(shared, leader, topic, codec):
    times = range(1000, 1500, 10)
    records = [{"value": bytes(200), "timestamp": timestamp, "partition": 0} for timestamp in times]
    produce(shared.bootstrap, topic, records, compression_type=codec, linger_ms=1000)
    assert any(batch.last_offset_delta > 10 for batch in batches(leader.fetch(topic, 0)))
    assert [found_at(leader, topic, timestamp - 5) for timestamp in times] == list(enumerate(times))
    assert [found_at(leader, topic, timestamp) for timestamp in (LARGEST_TIME, 1491)] == [(49, 1490), (-1, -1)]


def test_a_log_start_inside_a_batch_hides_what_lies_before_it(shared, leader, topic):
    leader.produce(topic, record_batch([b"x"] * 4, times=[900, 100, 500, 200]))
    leader.produce(topic, record_batch([b"y"] * 3, times=[250, 400, 400]))
    admin = AdminClient({"bootstrap.servers": shared.bootstrap})
    for start, largest, after_300 in ((2, (2, 500), (2, 500)), (3, (5, 400), (5, 400)), (7, (-1, -1), (-1, -1))):
        for deleted in admin.delete_records([TopicPartition(topic, 0, start)]).values():
            deleted.result(30)
        assert [found_at(leader, topic, wanted) for wanted in (LARGEST_TIME, 300, 600)] == [
            largest,
            after_300,
            (-1, -1),
        ]
        assert found_at(leader, topic, EARLIEST)[0] == leader.fetch(topic, start).log_start_offset == start
        assert leader.fetch(topic, start - 1).error_code == OFFSET_OUT_OF_RANGE


def test_a_compacted_log_is_searched_and_read_across_its_gaps(shared, new_topic):
    topic = new_topic(config={"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0})
    for group in ([("a", 900), ("b", 110)], [("a", 800), ("c", 130), ("b", 140), ("d", 150)], [("a", 160), ("b", 90)]):
        records = [{"key": key, "value": key, "timestamp": timestamp, "partition": 0} for key, timestamp in group]
        produce(shared.bootstrap, topic, records, linger_ms=1000)
    with shared.connect_to_leader(topic) as leader:

        def first_offsets(start):
            return [record.offset for batch in batches(leader.fetch(topic, start, max_bytes=1)) for record in batch]

        wait_for("compaction", lambda: first_offsets(0)[:1] == [3] and 4 not in first_offsets(0))
        assert first_offsets(1)[0] == 3
        found = [found_at(leader, topic, wanted) for wanted in (0, 131, 151, 161, LARGEST_TIME, EARLIEST)]
        assert found == [(3, 130), (5, 150), (6, 160), (-1, -1), (6, 160), (0, -1)]


def test_a_session_reports_only_what_changed(shared, led_together):
    topic, (first, second, third), leader = led_together
    session = Session(leader, topic, {first: 0, second: 0})
    assert (session.id != 0, set(partitions(session.first))) == (True, {first, second})
    assert partitions(session.fetch()) == {}
    assert set(partitions(session.fetch({third: 0}, forget=[first]))) == {third}

    request = session.request(wait_ms=600_000)
    leader.send(request)
    with KafkaConnection(leader.socket.getpeername()[1]) as producer:
        producer.produce(topic, record_batch([b"forgotten"]), partition=first)
        assert is_waiting(leader)
        producer.produce(topic, record_batch([b"news"]), partition=second)
    assert {index: values(found) for index, found in partitions(leader.receive(request)).items()} == {second: [b"news"]}
    assert values(partitions(session.fetch())[second]) == [b"news"]
    assert partitions(session.fetch({second: 1})) == {}

    shared.delete(manifests.topic(topic, 9))
    wait_for("the deletion", lambda: leader.metadata(topic).topics[0].error_code == UNKNOWN_TOPIC)
    errors = {index: found.error_code for index, found in partitions(session.fetch()).items()}
    assert errors == {second: UNKNOWN_TOPIC, third: UNKNOWN_TOPIC}


def test_a_session_has_kafkas_errors(leader, topic):
    session = Session(leader, topic, {0: 0})

    def ask(epoch, **fields):
        answer = session.fetch(session_epoch=epoch, **fields)
        return answer.error_code, answer.session_id

    assert ask(2) == (INVALID_SESSION_EPOCH, 0)
    assert ask(1, session_id=session.id ^ 1) == (SESSION_NOT_FOUND, 0)
    assert ask(1, version=13) == (SESSION_TOPIC_ID_ERROR, 0)
    assert ask(1) == (0, session.id)
    assert [ask(2, forget=[0]), ask(3)] == [(0, 0), (SESSION_NOT_FOUND, 0)]
    session = Session(leader, topic, {0: 0})
    assert [ask(-1), ask(1)] == [(0, 0), (SESSION_NOT_FOUND, 0)]


@pytest.mark.parametrize("in_session", [False, True])
def test_partitions_take_turns_in_a_reply_too_small_for_two(led_together, in_session):
    topic, indexes, leader = led_together
    for index in indexes * 4:
        leader.produce(topic, record_batch([bytes(100)]), partition=index)
    offsets = dict.fromkeys(indexes, 0)
    session = Session(leader, topic, dict.fromkeys(indexes, 4), max_bytes=200)
    for _ in range(2 * len(indexes)):
        answer = session.fetch(offsets) if in_session else leader.call(fetch_request(topic, offsets, max_bytes=200))
        for index, found in partitions(answer).items():
            offsets[index] += len(values(found))
    assert offsets == dict.fromkeys(indexes, 2)


def test_a_follower_serves_its_zone_and_leaves_doubtful_offsets_to_the_leader(shared, leader, topic):
    leader.produce(topic, record_batch([b"old"]))
    state = wait_for("a full ISR", lambda: (found := leader.partition(topic)) and len(found.isr_nodes) == 3 and found)
    here, there = state.leader_id, (state.leader_id + 1) % 3

    def ask(connection, offset, rack, **fields):
        found = connection.fetch(topic, offset, rack_id=rack, **fields)
        return found.error_code, found.preferred_read_replica, values(found)

    assert ask(leader, 0, zone(here)) == ask(leader, 0, "unknown") == (0, -1, [b"old"])
    assert ask(leader, 0, zone(there), wait_ms=600_000) == (0, there, [])
    assert ask(leader, 9, zone(there)) == (OFFSET_OUT_OF_RANGE, -1, [])
    with KafkaConnection(shared.kafka_port + there) as follower:
        assert ask(follower, 0, zone(there), wait_ms=600_000) == (0, -1, [b"old"])
        assert ask(follower, 0, "") == ask(follower, 0, zone(here)) == (NOT_LEADER, -1, [])
        assert ask(follower, 0, zone(there), epoch=state.leader_epoch + 1)[0] == UNKNOWN_LEADER_EPOCH
        assert ask(follower, 9, zone(there)) == ask(follower, -1, zone(there)) == (0, here, [])

        ahead = fetch_request(topic, 2, rack_id=zone(there), wait_ms=600_000, isolation_level=1)
        follower.send(ahead)
        assert is_waiting(follower)
        for value in (b"seen elsewhere", b"new"):
            leader.produce(topic, record_batch([value]))
        assert values(partitions(follower.receive(ahead))[0]) == [b"new"]

        session = Session(follower, topic, {0: 3}, rack_id=zone(there))
        leader.produce(topic, record_batch([b"newer"]))
        assert values(partitions(session.fetch(wait_ms=600_000))[0]) == [b"newer"]


@pytest.mark.manifest(manifests.storage_cluster() + manifests.topic("events"))
def test_no_client_is_sent_to_a_lost_follower_or_kept_by_a_lone_one(own):
    with own.connect_to_leader("events") as leader:
        here = leader.partition("events").leader_id
        there, other = (here + 1) % 3, (here + 2) % 3

        def preferred():
            return leader.fetch("events", 0, rack_id=zone(there)).preferred_read_replica

        with own.frozen(there):
            wait_for("the leader to serve that zone", lambda: preferred() == -1)
        wait_for("the follower to be named again", lambda: preferred() == there)
    with KafkaConnection(own.kafka_port + there) as follower:
        wait_for("the follower to serve", lambda: follower.fetch("events", 0, rack_id=zone(there)).high_watermark == 0)
        session = Session(follower, "events", {0: 0}, rack_id=zone(there))
        with own.frozen(here, other):
            wait_for(
                "the idle session to hear of it",
                lambda: [found.error_code for found in partitions(session.fetch()).values()] == [NOT_LEADER],
            )


@pytest.mark.manifest(manifests.storage_cluster() + manifests.topic("events"))
def test_a_consumer_reads_in_its_zone_and_outlives_that_follower(own):
    with own.connect_to_leader("events") as leader:
        near = (leader.partition("events").leader_id + 1) % 3
        sources, received = [], []

        def note(statistics):
            for found in json.loads(statistics)["topics"].values():
                sources.append(found["partitions"].get("0", {}).get("broker"))

        settings = {"bootstrap.servers": own.bootstrap, "group.id": "unused", "enable.auto.commit": False}
        settings |= {"client.rack": zone(near), "auto.offset.reset": "error", "topic.metadata.refresh.interval.ms": 500}
        with closing(Consumer(settings | {"statistics.interval.ms": 50, "stats_cb": note, "log_level": 2})) as consumer:
            consumer.assign([TopicPartition("events", 0, 0)])

            def relay(value):
                assert leader.produce("events", record_batch([value])).error_code == 0

                def has_arrived():
                    received.extend(message.value() for message in consumer.consume(10, 0.05))
                    return value in received

                wait_for(f"{value} to arrive", has_arrived, 60, interval=0)

            def reads_nearby():
                assert consumer.poll(0.05) is None
                return near in sources[-1:]

            relay(b"first")
            wait_for("the consumer to move to the follower", reads_nearby)
            relay(b"second")
            own.kill_node(near)
            relay(b"third")
            own.wait_until_balanced()
            relay(b"fourth")
        assert received == [b"first", b"second", b"third", b"fourth"]


def resident_peak(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="looks at a node as Linux shows it")
small_node = manifests.storage_cluster(1, resources={"limits": {"memory": "256Mi"}})


@pytest.mark.manifest(small_node + manifests.topic("events"))
def test_sessions_are_bounded_and_end_with_their_connections(own):
    offsets = dict.fromkeys(range(5000), 0)
    with KafkaConnection(own.kafka_port) as late:
        with ExitStack() as stack:
            for _ in range(100):
                session = Session(stack.enter_context(KafkaConnection(own.kafka_port)), "events", offsets)
                if not session.id:
                    break
            assert (session.id, len(partitions(session.first))) == (0, len(offsets))
        wait_for("room for a session", lambda: Session(late, "events", offsets).id != 0)


@needs_proc
@pytest.mark.manifest(small_node + manifests.topic("events"))
def test_an_abandoned_fetch_ends_long_before_its_wait(own):
    files = Path(f"/proc/{own.node_pids()[0]}/fd")
    before = len(list(files.iterdir()))
    with ExitStack() as stack:
        for _ in range(100):
            session = Session(stack.enter_context(KafkaConnection(own.kafka_port)), "events", {0: 0})
            session.connection.send(session.request(wait_ms=600_000))
        assert is_waiting(session.connection)
        assert len(list(files.iterdir())) > before + 90
    wait_for("the connections to close", lambda: len(list(files.iterdir())) < before + 10, 20)


@pytest.mark.slow
@needs_proc
@pytest.mark.manifest(small_node + manifests.topic("events", 2000, replication={"durability": "Replicated"}))
def test_thousands_of_partitions_advance_under_huge_limits_in_bounded_memory(own):
    offsets, batch = dict.fromkeys(range(2000), 0), record_batch([bytes(100_000)])
    with KafkaConnection(own.kafka_port) as leader:
        for index in offsets:
            assert leader.produce("events", batch, partition=index).error_code == 0
        before = resident_peak(own.node_pids()[0])
        while not all(offsets.values()):
            # The client never moves on, so only the broker's turns can reach the later partitions.
            served = partitions(leader.call(fetch_request("events", dict.fromkeys(offsets, 0), max_bytes=2**31 - 1)))
            fresh = {index: 1 for index, found in served.items() if found.records and not offsets[index]}
            assert 0 < len(fresh) * len(batch) <= 55 * MIB
            offsets |= fresh
    assert resident_peak(own.node_pids()[0]) - before < 32 * MIB
