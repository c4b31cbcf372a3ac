"""Transactions by single requests: late, repeated and out of turn, under both parts of KIP-890."""

import uuid
from copy import copy

import pytest
from kafka.protocol.admin import DeleteRecordsRequest
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.record.default_records import DefaultRecordBatchBuilder

from harness import manifests
from harness.clients import consume
from harness.transactions import (
    RawProducer,
    call_any,
    call_leader,
    coordinator,
    describe_producers,
    fetch_committed,
    leader_port,
    list_transactions,
    stable_offset,
)
from harness.waiting import wait_for
from harness.wire import KafkaConnection, batches, produce_request, record_batch

UNKNOWN_TOPIC, INVALID_TOPIC, TOPIC_DENIED, INVALID_REQUEST, OUT_OF_ORDER = 3, 17, 29, 42, 45
OLD_EPOCH, INVALID_STATE, WRONG_PRODUCER, INVALID_TIMEOUT, COORDINATOR_FENCED = 47, 48, 49, 50, 52
ID_DENIED, NOT_ATTEMPTED, UNSTABLE_OFFSET, FENCED, ID_NOT_FOUND, ABORTABLE, BAD_PATTERN = 53, 55, 88, 90, 105, 120, 128

both_parts = pytest.mark.parametrize("bumps", [False, True], ids=["part 1", "part 2"])


def started(cluster, **options):
    producer = RawProducer(cluster.bootstrap, f"txn-{uuid.uuid4()}", **options)
    assert producer.init() == 0
    return producer


def write(producer, topic, value, sequence=0):
    assert producer.bumps or producer.add(topic) == [0]
    assert producer.produce(topic, value, sequence) == 0


def finish(producer, *, commits):
    assert producer.end(commits=commits) == 0
    producer.wait_until("CompleteCommit" if commits else "CompleteAbort")


def committed(cluster, topic):
    """What librdkafka shows a read_committed consumer."""
    return [message.value() for message in consume(cluster.bootstrap, topic, [0])[0]]


def ends(cluster, topic):
    fetched = fetch_committed(cluster.bootstrap, topic)
    return fetched.last_stable_offset, fetched.high_watermark


def test_the_second_part_is_a_finalized_feature(shared):
    answer = call_any(
        shared.bootstrap, ApiVersionsRequest(version=3, client_software_name="t", client_software_version="1")
    )
    levels = {feature.name: feature.max_version_level for feature in answer.finalized_features}
    assert (levels["transaction.version"], answer.finalized_features_epoch >= 0) == (2, True)


def test_every_version_commits(shared, new_topic):
    topic, producer, group = new_topic(), started(shared), f"group-{uuid.uuid4()}"
    for version in range(6):
        assert (producer.init(version), producer.epoch) == (0, version + 1)
        assert producer.add(topic, version=min(version, 3)) == [0]
        assert producer.produce(topic, b"%d" % version, 0, version=3 + version) == 0
        assert producer.add_offsets(group, min(version, 4)) == 0
        assert producer.commit_offset(group, topic, version, version) == 0
        assert producer.end(commits=True, version=version) == 0
        producer.wait_until("CompleteCommit")
        assert stable_offset(shared.bootstrap, group, topic) == (0, version)
    assert committed(shared, topic) == [b"%d" % version for version in range(6)]


@both_parts
def test_an_open_transaction_holds_the_stable_offset_and_an_abort_is_listed(shared, new_topic, bumps):
    topic, slow, quick = new_topic(), started(shared, bumps=bumps), started(shared, bumps=bumps)
    write(slow, topic, b"aborted")
    write(quick, topic, b"committed")
    finish(quick, commits=True)
    assert (ends(shared, topic), batches(fetch_committed(shared.bootstrap, topic))) == ((0, 3), [])
    finish(slow, commits=False)
    fetched = fetch_committed(shared.bootstrap, topic)
    assert [(found.producer_id, found.first_offset) for found in fetched.aborted_transactions] == [(slow.id, 0)]
    markers = [(batch.is_control_batch, batch.producer_epoch) for batch in batches(fetched)]
    assert markers == [(False, 0), (False, 0), (True, bumps), (True, bumps)]
    assert (ends(shared, topic), committed(shared, topic)) == ((4, 4), [b"committed"])


def test_a_write_outside_its_transaction_is_refused(shared, new_topic):
    topic, other, producer = new_topic(), new_topic(), started(shared)

    def codes():
        return [producer.produce(topic, b"stray", 1, version) for version in (7, 10, 11)]

    refused = [INVALID_STATE, INVALID_STATE, ABORTABLE]
    assert codes() == refused
    write(producer, topic, b"kept")
    finish(producer, commits=True)
    assert codes() == refused
    assert producer.add(other) == [0]
    assert codes() == refused
    assert [producer.commit_offset("group", topic, 1, version) for version in (3, 4)] == [INVALID_STATE, ABORTABLE]
    assert ends(shared, topic) == (2, 2)


def test_writes_that_no_transaction_could_cover_are_refused(shared, new_topic):
    topic, producer = new_topic(), started(shared)
    write(producer, topic, b"open")

    def code(topic, request):
        return call_leader(shared.bootstrap, topic, request).responses[0].partition_responses[0].error_code

    nameless, stranger = producer.produce_request(topic, b"stray", 1), copy(producer)
    nameless.transactional_id, stranger.id = None, producer.id + 1000
    plain = produce_request(topic, record_batch([b"stray"], producer.id, 1))
    internal = "__transaction_state"
    assert [code(topic, nameless), stranger.produce(topic, b"stray", 0), code(topic, plain)] == [
        ID_DENIED,
        WRONG_PRODUCER,
        INVALID_STATE,
    ]
    assert code(internal, produce_request(internal, record_batch([b"stray"]))) == INVALID_TOPIC
    assert producer.add(topic, "missing", internal) == [NOT_ATTEMPTED, UNKNOWN_TOPIC, TOPIC_DENIED]


@both_parts
def test_pipelined_batches_stay_in_order_while_the_first_is_verified(shared, new_topic, bumps):
    topic, producer = new_topic(), started(shared, bumps=bumps)
    assert bumps or producer.add(topic) == [0]
    requests = [producer.produce_request(topic, b"%d" % sequence, sequence) for sequence in range(5)]
    with KafkaConnection(leader_port(shared.bootstrap, topic)) as connection:
        for request in requests:
            connection.send(request)
        answers = [connection.receive(request).responses[0].partition_responses[0] for request in requests]
    assert [(answer.error_code, answer.base_offset) for answer in answers] == [(0, offset) for offset in range(5)]


def test_requests_held_back_into_the_next_transaction_do_not_tear_it(shared, new_topic):
    first, second, producer = new_topic(), new_topic(), started(shared, bumps=True)
    write(producer, first, b"one")
    late = copy(producer)
    finish(producer, commits=True)
    write(producer, first, b"two")
    assert [late.end(commits=True), late.end(commits=False)] == [FENCED, FENCED]
    assert [late.produce(first, b"late", 1), late.produce(second, b"late", 0)] == [OLD_EPOCH, OLD_EPOCH]
    assert producer.produce(second, b"gap", 1) == OUT_OF_ORDER
    write(producer, second, b"two")
    finish(producer, commits=False)
    assert (committed(shared, first), committed(shared, second)) == ([b"one"], [])


@pytest.mark.parametrize(
    ("bumps", "outcome", "expected"),
    [
        # To a commit and an abort from the epoch that the transaction had, and then from the current one.
        (False, None, [FENCED, FENCED, INVALID_STATE, INVALID_STATE]),
        (False, True, [0, INVALID_STATE, 0, INVALID_STATE]),
        (False, False, [INVALID_STATE, 0, INVALID_STATE, 0]),
        (True, None, [FENCED, FENCED, INVALID_STATE, 0]),
        (True, True, [0, INVALID_STATE, INVALID_STATE, 0]),
        (True, False, [INVALID_STATE, 0, INVALID_STATE, 0]),
    ],
)
def test_an_end_with_no_open_transaction(shared, new_topic, bumps, outcome, expected):
    producer = started(shared, bumps=bumps)
    before = copy(producer)
    if outcome is None:
        assert producer.init() == 0
    else:
        write(producer, new_topic(), b"record")
        finish(producer, commits=outcome)
    senders = [copy(before), copy(before), copy(producer), copy(producer)]
    assert [sender.end(commits=index % 2 == 0) for index, sender in enumerate(senders)] == expected
    assert senders[3].epoch == producer.epoch + bumps
    assert all(sender.epoch == producer.epoch for sender, code in zip(senders[:2], expected, strict=False) if not code)


@both_parts
def test_a_new_producer_aborts_and_fences_the_old_one(shared, new_topic, bumps):
    topic, old = new_topic(), started(shared, bumps=bumps)
    write(old, topic, b"old")
    new = copy(old)
    assert (new.init(), new.id, new.epoch, ends(shared, topic)) == (0, old.id, 2, (2, 2))
    assert old.produce(topic, b"old", 1) == OLD_EPOCH
    assert old.add(topic, version=1) + old.add(topic, version=2) == [OLD_EPOCH, FENCED]
    assert [old.add_offsets("group", version) for version in (1, 2)] == [OLD_EPOCH, FENCED]
    assert [old.end(commits=True, version=version) for version in (1, 2, 5)] == [OLD_EPOCH, FENCED, FENCED]
    assert [old.init(version, claims=True) for version in (3, 4)] == [OLD_EPOCH, FENCED]
    write(new, topic, b"new")
    finish(new, commits=True)
    assert committed(shared, topic) == [b"new"]


@pytest.mark.parametrize("is_open", [False, True], ids=["idle", "open"])
def test_a_producer_bumps_its_own_epoch_and_may_ask_twice(shared, new_topic, is_open):
    producer = started(shared)
    if is_open:
        write(producer, new_topic(), b"record")
    retry = copy(producer)
    assert [(sender.init(claims=True), sender.epoch) for sender in (producer, retry)] == [(0, 1), (0, 1)]


@both_parts
def test_a_transaction_times_out_and_its_producer_can_go_on(shared, new_topic, bumps):
    topic, producer = new_topic(), started(shared, bumps=bumps, timeout_ms=2000)
    write(producer, topic, b"late")
    producer.wait_until("CompleteAbort")
    assert ends(shared, topic) == (2, 2)
    assert producer.produce(topic, b"late", 1) == OLD_EPOCH
    assert producer.end(commits=True) == (INVALID_STATE if bumps else FENCED)
    assert copy(producer).end(commits=False) == (0 if bumps else FENCED)
    producer.timeout_ms = 60_000
    assert (producer.init(claims=True), producer.epoch) == (0, 1)
    write(producer, topic, b"in time")
    finish(producer, commits=True)
    assert committed(shared, topic) == [b"in time"]


def test_a_bad_start_is_refused(shared):
    codes = [RawProducer(shared.bootstrap, "bad", timeout_ms=timeout).init() for timeout in (0, 900_001)]
    unknown = RawProducer(shared.bootstrap, "bad")
    assert (codes, RawProducer(shared.bootstrap, "").init()) == ([INVALID_TIMEOUT] * 2, INVALID_REQUEST)
    assert (unknown.end(commits=True), unknown.describe().error_code) == (WRONG_PRODUCER, ID_NOT_FOUND)


@both_parts
def test_offsets_are_unstable_until_their_transaction_ends(shared, new_topic, bumps):
    topic, producer, group = new_topic(), started(shared, bumps=bumps), f"group-{uuid.uuid4()}"
    for offset, commits in [(5, True), (9, False)]:
        assert bumps or producer.add_offsets(group) == 0
        assert producer.commit_offset(group, topic, offset) == 0
        assert stable_offset(shared.bootstrap, group, topic) == (UNSTABLE_OFFSET, -1)
        finish(producer, commits=commits)
        assert stable_offset(shared.bootstrap, group, topic) == (0, 5)


def test_transactions_and_producers_are_described(shared, new_topic):
    topic, producer, idle = new_topic(), started(shared), started(shared)
    write(producer, topic, b"first")
    write(producer, topic, b"second", 1)
    state = producer.describe()
    assert (state.transaction_state, state.producer_id, state.transaction_timeout_ms) == (
        "Ongoing",
        producer.id,
        60_000,
    )
    assert [(found.topic, found.partitions) for found in state.topics] == [(topic, [0])]
    assert (idle.describe().transaction_state, idle.describe().transaction_start_time_ms) == ("Empty", -1)
    (found,) = describe_producers(shared.bootstrap, topic)
    described = (found.producer_id, found.last_sequence, found.current_txn_start_offset, found.coordinator_epoch)
    assert described == (producer.id, 1, 0, -1)

    def listed(**filters):
        answers = list_transactions(shared.bootstrap, **filters)
        return {state.transactional_id for answer in answers for state in answer.transaction_states} & both

    both = {producer.name, idle.name}
    assert listed() == both
    assert (
        listed(state_filters=["Ongoing"])
        == listed(transactional_id_pattern=f".*{producer.name[4:]}")
        == {producer.name}
    )
    assert listed(producer_id_filters=[idle.id]) == {idle.name}
    assert listed(state_filters=["Ongoing"], duration_filter=600_000) == listed(transactional_id_pattern="txn") == set()
    assert list_transactions(shared.bootstrap, state_filters=["Odd"])[0].unknown_state_filters == ["Odd"]
    assert list_transactions(shared.bootstrap, transactional_id_pattern="(")[0].error_code == BAD_PATTERN
    finish(producer, commits=True)
    assert describe_producers(shared.bootstrap, topic)[0].current_txn_start_offset == -1


@both_parts
def test_an_administrators_abort_takes_the_whole_transaction(shared, new_topic, bumps):
    first, second, producer = new_topic(), new_topic(), started(shared, bumps=bumps)
    write(producer, first, b"kept")
    finish(producer, commits=True)
    write(producer, first, b"aborted", 0 if bumps else 1)
    write(producer, second, b"aborted")
    epoch = describe_producers(shared.bootstrap, first)[0].coordinator_epoch
    assert producer.write_marker(first, commits=True, coordinator_epoch=epoch) == INVALID_REQUEST
    assert producer.write_marker(first, coordinator_epoch=epoch - 1) == COORDINATOR_FENCED
    assert producer.write_marker(first, coordinator_epoch=epoch) == 0
    assert (ends(shared, first), ends(shared, second)) == ((4, 4), (2, 2))
    assert producer.end(commits=True) == (INVALID_STATE if bumps else FENCED)
    assert (committed(shared, first), committed(shared, second)) == ([b"kept"], [])


def test_a_transaction_ends_though_a_topic_of_it_was_made_again(shared, new_topic):
    kept, remade, producer = new_topic(), new_topic(), started(shared)
    write(producer, kept, b"kept")
    write(producer, remade, b"gone")
    shared.delete(manifests.topic(remade))
    shared.apply(manifests.topic(remade))
    finish(producer, commits=True)
    assert (committed(shared, kept), ends(shared, remade)) == ([b"kept"], (0, 0))


def test_records_can_be_deleted_from_inside_an_open_transaction(shared, new_topic):
    topic, producer = new_topic(), started(shared)
    for sequence in range(3):
        write(producer, topic, b"aborted", sequence)
    wanted = DeleteRecordsRequest.DeleteRecordsTopic
    topics = [wanted(name=topic, partitions=[wanted.DeleteRecordsPartition(partition_index=0, offset=2)])]
    deleted = call_leader(shared.bootstrap, topic, DeleteRecordsRequest(version=2, topics=topics, timeout_ms=20_000))
    assert deleted.topics[0].partitions[0].low_watermark == 2
    fetched = fetch_committed(shared.bootstrap, topic, 2)
    assert (fetched.last_stable_offset, batches(fetched)) == (2, [])
    finish(producer, commits=False)
    write(producer, topic, b"kept", 3)
    finish(producer, commits=True)
    assert committed(shared, topic) == [b"kept"]


def test_batches_without_timestamps_are_stored_once(shared, new_topic):
    topic = new_topic()
    with KafkaConnection(leader_port(shared.bootstrap, topic)) as leader:
        producer_id = leader.new_producer_id()

        def send(sequence):
            builder = DefaultRecordBatchBuilder(2, 0, False, producer_id, 0, sequence, 1 << 20)
            builder.append(0, -1, None, b"%d" % sequence, [])
            answer = leader.produce(topic, bytes(builder.build()))
            return answer.error_code, answer.base_offset

        assert [send(sequence) for sequence in (0, 1, 2, 1)] == [(0, 0), (0, 1), (0, 2), (0, 1)]
    assert committed(shared, topic) == [b"0", b"1", b"2"]


@pytest.mark.manifest(manifests.storage_cluster() + manifests.topic("first") + manifests.topic("second"))
def test_open_and_ended_transactions_outlast_their_coordinator_and_a_crash_of_all(own):
    producer, aborted = started(own, bumps=True), started(own)
    write(aborted, "first", b"aborted")
    assert aborted.end(commits=False) == 0
    write(producer, "first", b"one")
    own.kill_node(coordinator(own.bootstrap, producer.name).node_id)
    write(producer, "second", b"one")
    retry = copy(producer)
    assert producer.end(commits=True) == 0
    own.kill_everything()
    own.start()
    assert (retry.end(commits=True), retry.epoch) == (0, producer.epoch)
    producer.wait_until("CompleteCommit")
    assert (ends(own, "first"), ends(own, "second")) == ((4, 4), (2, 2)), "each partition has each marker once"
    assert committed(own, "first") == committed(own, "second") == [b"one"]


@pytest.mark.manifest(
    manifests.storage_cluster(
        kafka={"config": {"transactional.id.expiration.ms": 3000, "producer.id.expiration.ms": 500}}
    )
    + manifests.topic("events")
)
def test_ids_and_producers_expire_but_not_inside_a_transaction(own):
    busy = started(own)
    write(busy, "events", b"busy")
    idle = started(own)
    write(idle, "events", b"idle")
    finish(idle, commits=True)
    wait_for("the id to expire", lambda: idle.describe().error_code == ID_NOT_FOUND)
    wait_for("the producer to expire", lambda: len(describe_producers(own.bootstrap, "events")) == 1)
    assert idle.add("events") == [WRONG_PRODUCER]
    assert busy.produce("events", b"busy", 0) == 0
    assert busy.end(commits=True) == 0
    wait_for("the marker", lambda: ends(own, "events") == (4, 4))
    assert committed(own, "events") == [b"busy", b"idle"]
