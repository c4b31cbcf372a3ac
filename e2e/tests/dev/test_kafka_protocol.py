"""Single Kafka requests, on a healthy cluster and across a change of leader."""

import select
import time
from functools import partial

import pytest
from kafka.protocol.metadata import ApiVersionsRequest

from harness import manifests
from harness.waiting import wait_for
from harness.wire import KafkaConnection, fetch_request, produce_request, record_batch, values

PRODUCE, FETCH, LIST_OFFSETS, METADATA, OFFSET_FOR_LEADER_EPOCH = 0, 1, 2, 3, 23
OFFSET_OUT_OF_RANGE, CORRUPT_MESSAGE, UNKNOWN_TOPIC, NOT_LEADER, TIMED_OUT = 1, 2, 3, 6, 7
NOT_ENOUGH_REPLICAS, NOT_ENOUGH_REPLICAS_AFTER_APPEND, UNSUPPORTED_VERSION, OUT_OF_ORDER_SEQUENCE = 19, 20, 35, 45
FENCED_LEADER_EPOCH, UNKNOWN_LEADER_EPOCH, UNKNOWN_TOPIC_ID = 74, 75, 100
EARLIEST, LATEST = -2, -1

one_partition = pytest.mark.manifest(manifests.storage_cluster() + manifests.topic("events"))


@pytest.fixture
def topic(new_topic):
    return new_topic()


@pytest.fixture
def leader(shared, topic):
    with shared.connect_to_leader(topic) as connection:
        yield connection


def kill_leader(cluster, topic):
    """Returns a connection to the next leader."""
    with cluster.connect_to_leader(topic) as connection:
        old = connection.partition(topic).leader_id
    cluster.kill_node(old)

    def new_leader():
        for node in {0, 1, 2} - {old}:
            with KafkaConnection(cluster.kafka_port + node) as survivor:
                if survivor.partition(topic).leader_id == node:
                    return KafkaConnection(cluster.kafka_port + node)
        return None

    return wait_for("a new leader", new_leader)


def test_every_advertised_version_of_the_data_apis_works(leader, topic):
    ranges = {api.api_key: api for api in leader.call(ApiVersionsRequest(version=0)).api_keys}

    def versions(api, oldest=0):
        return range(max(ranges[api].min_version, oldest), ranges[api].max_version + 1)

    for version in versions(METADATA):
        answer = leader.metadata(topic, version)
        assert (len(answer.brokers), [len(found.partitions) for found in answer.topics]) == (3, [1]), version
    topic_id, epoch = answer.topics[0].topic_id, answer.topics[0].partitions[0].leader_epoch
    sent = [b"v%d" % version for version in versions(PRODUCE, oldest=3)]  # Like Kafka, it only advertises 0 to 2.
    for offset, value in enumerate(sent):
        answer = leader.produce(topic, record_batch([value]), version=int(value[1:]), topic_id=topic_id)
        assert (answer.error_code, answer.base_offset) == (0, offset), value
    for version in versions(FETCH):
        answer = leader.fetch(topic, 0, version=version, topic_id=topic_id)
        assert (values(answer), answer.high_watermark) == (sent, len(sent)), version
    for version in versions(LIST_OFFSETS):
        assert [leader.list_offset(topic, end, version).offset for end in (EARLIEST, LATEST)] == [0, len(sent)], version
    for version in versions(OFFSET_FOR_LEADER_EPOCH):
        assert leader.epoch_end(topic, epoch, version).end_offset == len(sent), version


def test_api_versions_from_the_future_is_answered_in_the_oldest_layout(leader, topic):
    request = b"\x00\x12\x00\x63" + b"\x00\x00\x00\x07" + b"\x00\x00\x00" + b"\x01\x01\x00"
    leader.socket.sendall(len(request).to_bytes(4) + request)
    assert leader.read_frame()[:6] == b"\x00\x00\x00\x07" + UNSUPPORTED_VERSION.to_bytes(2)
    assert leader.partition(topic).error_code == 0


def test_pipelined_requests_are_answered_in_order(leader, topic):
    requests = [produce_request(topic, record_batch([b"x"]), acks=(-1, 1)[number % 2]) for number in range(200)]
    for request in requests:
        leader.send(request)
    offsets = [leader.receive(request).responses[0].partition_responses[0].base_offset for request in requests]
    assert offsets == list(range(200))


def test_a_long_poll_waits_for_a_record(shared, leader, topic):
    began = time.monotonic()
    assert values(leader.fetch(topic, 0, wait_ms=300)) == []
    assert time.monotonic() - began >= 0.29
    request = fetch_request(topic, 0, wait_ms=600_000)
    leader.send(request)
    assert select.select([leader.socket], [], [], 0.3)[0] == []
    with shared.connect_to_leader(topic) as producer:
        producer.produce(topic, record_batch([b"news"]))
    assert values(leader.receive(request).responses[0].partitions[0]) == [b"news"]


def test_a_fetch_gives_whole_batches_and_at_least_one(leader, topic):
    leader.produce(topic, record_batch([b"a", b"b"]))
    leader.produce(topic, record_batch([b"c"]))
    assert values(leader.fetch(topic, 1, max_bytes=1)) == [b"a", b"b"]
    assert values(leader.fetch(topic, 2)) == [b"c"]
    assert [leader.fetch(topic, offset).error_code for offset in (3, 4)] == [0, OFFSET_OUT_OF_RANGE]


def test_a_corrupt_batch_and_an_unknown_topic_are_refused(leader, topic):
    batch = record_batch([b"value"])
    assert leader.produce(topic, batch.replace(b"value", b"VALUE")).error_code == CORRUPT_MESSAGE
    assert leader.produce("missing", batch).error_code == UNKNOWN_TOPIC
    assert leader.metadata("missing").topics[0].error_code == UNKNOWN_TOPIC
    assert leader.list_offset(topic, LATEST).offset == 0


def test_a_follower_names_the_leader(shared, leader, topic):
    known = leader.metadata(topic).topics[0]
    node, epoch = known.partitions[0].leader_id, known.partitions[0].leader_epoch
    with KafkaConnection(shared.kafka_port + (node + 1) % 3) as follower:
        answer = follower.call(produce_request(topic, record_batch([b"x"])))
    refusal = answer.responses[0].partition_responses[0]
    assert refusal.error_code == NOT_LEADER
    assert (refusal.current_leader.leader_id, refusal.current_leader.leader_epoch) == (node, epoch)
    assert [(found.node_id, found.port) for found in answer.node_endpoints] == [(node, shared.kafka_port + node)]


@one_partition
def test_a_repeated_batch_is_recognised_by_the_next_leader(own):
    with own.connect_to_leader("events") as first:
        producer = wait_for("a producer id", first.new_producer_id, ignore=(ConnectionRefusedError,))
        sent = [record_batch([b"%d" % number], producer, sequence=number) for number in range(6)]
        assert [first.produce("events", batch).base_offset for batch in sent[:5]] == [0, 1, 2, 3, 4]
    with kill_leader(own, "events") as second:
        answers = [second.produce("events", batch) for batch in sent]
        assert [(answer.error_code, answer.base_offset) for answer in answers] == [(0, offset) for offset in range(6)]
        assert second.produce("events", record_batch([b"gap"], producer, 7)).error_code == OUT_OF_ORDER_SEQUENCE
        assert values(second.fetch("events", 0)) == [b"0", b"1", b"2", b"3", b"4", b"5"]


@one_partition
def test_leader_epochs_rise_and_say_where_each_ended(own):
    with own.connect_to_leader("events") as first:
        old = first.partition("events").leader_epoch
        first.produce("events", record_batch([b"a", b"b"]))
    with kill_leader(own, "events") as second:
        new = second.partition("events")
        assert new.leader_epoch > old
        second.produce("events", record_batch([b"c"]))
        ends = [second.epoch_end("events", epoch) for epoch in (old, new.leader_epoch, new.leader_epoch + 1)]
        assert [(end.leader_epoch, end.end_offset) for end in ends] == [(old, 2), (new.leader_epoch, 3), (-1, -1)]
        assert second.fetch("events", 0, epoch=new.leader_epoch + 1).error_code == UNKNOWN_LEADER_EPOCH
        stale = second.fetch("events", 0, epoch=old, version=16, topic_id=second.metadata("events").topics[0].topic_id)
        assert (stale.error_code, stale.current_leader.leader_id) == (FENCED_LEADER_EPOCH, new.leader_id)


@pytest.mark.slow
@one_partition
def test_an_epoch_never_falls_for_one_topic_id(own):
    def seen_by(node):
        with KafkaConnection(own.kafka_port + node) as connection:
            (topic,) = connection.metadata("events").topics
        is_led = topic.partitions and topic.partitions[0].leader_id >= 0
        return (topic.topic_id, topic.partitions[0].leader_epoch) if is_led else None

    def seen_by_all():
        own.wait_until_balanced()
        return [wait_for("a leader", partial(seen_by, node), ignore=(ConnectionError,)) for node in range(3)]

    def restart_all():
        own.kill_everything()
        own.start()

    before = seen_by_all()
    for upset in [lambda: kill_leader(own, "events").socket.close(), restart_all] * 2:
        upset()
        after = seen_by_all()
        assert {topic_id for topic_id, _ in after} == {before[0][0]}
        assert min(after) > max(before)
        before = after
    own.delete(manifests.topic("events"))
    own.apply(manifests.topic("events"))
    assert before[0][0] not in {topic_id for topic_id, _ in seen_by_all()}
    with own.connect_to_leader("events") as leader:
        assert leader.fetch("events", 0, version=13, topic_id=before[0][0]).error_code == UNKNOWN_TOPIC_ID


@one_partition
def test_the_isr_drops_a_frozen_follower_and_takes_it_back(own):
    with own.connect_to_leader("events") as leader:
        follower = (leader.partition("events").leader_id + 1) % 3

        def in_sync():
            return set(leader.partition("events").isr_nodes)

        wait_for("a full ISR", lambda: in_sync() == {0, 1, 2})
        with own.frozen(follower):
            assert leader.produce("events", record_batch([b"x"])).error_code == 0
            wait_for("the ISR to shrink", lambda: in_sync() == {0, 1, 2} - {follower})
        wait_for("the ISR to grow", lambda: in_sync() == {0, 1, 2})


@one_partition
def test_a_leader_without_followers_acknowledges_and_shows_nothing(own):
    with own.connect_to_leader("events") as leader:
        leader.produce("events", record_batch([b"committed"]))
        with own.frozen(*{0, 1, 2} - {leader.partition("events").leader_id}):
            refusal = leader.produce("events", record_batch([b"doubtful"]), timeout_ms=500).error_code
            assert refusal in (TIMED_OUT, NOT_ENOUGH_REPLICAS, NOT_ENOUGH_REPLICAS_AFTER_APPEND, NOT_LEADER)
            assert b"doubtful" not in values(leader.fetch("events", 0))
            wait_for(
                "acks=1 to be refused", lambda: leader.produce("events", record_batch([b""]), acks=1).error_code != 0
            )
