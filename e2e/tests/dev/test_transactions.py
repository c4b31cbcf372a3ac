"""Transactions through librdkafka, on a healthy cluster and while nodes are killed."""

import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

from harness import manifests
from harness.clients import consume, produce
from harness.transactions import RawProducer, describe_producers, fetch_committed, list_transactions
from harness.waiting import wait_for

PATIENCE = 60
QUICK = {"reconnect.backoff.max.ms": 500, "retry.backoff.max.ms": 200, "log_level": 2}


def transactional(cluster, name=None, **settings):
    name = name or f"txn-{uuid.uuid4()}"
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": name, **QUICK, **settings})
    producer.init_transactions(PATIENCE)
    return producer


def consumer(cluster, group, **settings):
    defaults = {"enable.auto.commit": False, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 50, **QUICK}
    return closing(Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": group, **defaults, **settings}))


def send(producer, topic, values, partitions=1):
    """Begins a transaction, and has each partition acknowledge each value."""
    producer.begin_transaction()
    for partition in range(partitions):
        for value in values:
            producer.produce(topic, value, partition=partition)
    assert producer.flush(PATIENCE) == 0


def committed(cluster, topic, partitions=1):
    """Each partition's values, once no transaction is unfinished."""

    def is_at_rest():
        answers = list_transactions(cluster.bootstrap, state_filters=["PrepareCommit", "PrepareAbort"])
        return not any(answer.transaction_states for answer in answers)

    wait_for("the last markers", is_at_rest)
    found = consume(cluster.bootstrap, topic, range(partitions))
    return [[message.value() for message in found[partition]] for partition in range(partitions)]


@contextmanager
def killing_in_turn(cluster, work):
    """Runs `work(is_over)` on a thread. It yields a function that kills each node once, between bouts of progress."""
    is_over = threading.Event()

    def kill_each(progress):
        for node in [0, 1, 2, None]:
            goal = progress() + 5
            wait_for("progress", lambda goal=goal: running.done() or progress() >= goal, PATIENCE)
            if node is not None and not running.done():
                cluster.kill_node(node)
                wait_for(f"node {node} to be missed", lambda: not cluster.status()["balanced"])
                cluster.wait_until_balanced()

    with ThreadPoolExecutor() as pool:
        running = pool.submit(work, is_over)
        try:
            yield kill_each
        finally:
            is_over.set()
        running.result()


def test_aborted_records_take_offsets_and_only_uncommitted_readers_see_them(shared, new_topic):
    topic, producer, values = new_topic(), transactional(shared), [b"%d" % number for number in range(10)]
    send(producer, topic, values)
    producer.abort_transaction(PATIENCE)
    assert committed(shared, topic) == [[]]
    with consumer(shared, "unused", **{"isolation.level": "read_uncommitted"}) as reader:
        reader.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        assert [message.value() for message in reader.consume(10, PATIENCE)] == values
        assert reader.get_watermark_offsets(TopicPartition(topic, 0), PATIENCE) == (0, 11)


def test_many_short_transactions_across_epochs_all_show(shared, new_topic):
    topic, name, expected = new_topic(3), f"txn-{uuid.uuid4()}", []
    for epoch in range(3):
        producer = transactional(shared, name, **{"linger.ms": 0})
        producer.list_topics(topic, PATIENCE)
        for number in range(50):
            value = b"%d-%d" % (epoch, number)
            send(producer, topic, [value], 3)
            if number % 7 == 3:
                producer.abort_transaction(PATIENCE)
            else:
                producer.commit_transaction(PATIENCE)
                expected.append(value)
        send(producer, topic, [b"left open"], 3)
    transactional(shared, name)
    assert committed(shared, topic, 3) == [expected] * 3


def test_a_fenced_producer_cannot_commit(shared, new_topic):
    topic, name = new_topic(), f"txn-{uuid.uuid4()}"
    old = transactional(shared, name)
    send(old, topic, [b"old"])
    new = transactional(shared, name)
    send(new, topic, [b"new"])
    with pytest.raises(KafkaException) as refusal:
        old.commit_transaction(PATIENCE)
    assert refusal.value.args[0].code() == KafkaError._FENCED
    new.commit_transaction(PATIENCE)
    assert committed(shared, topic) == [[b"new"]]


def test_an_abandoned_transaction_times_out_and_frees_the_records_behind_it(shared, new_topic):
    topic, producer = new_topic(), transactional(shared, **{"transaction.timeout.ms": 3000})
    producer.list_topics(topic, PATIENCE)
    send(producer, topic, [b"abandoned"])
    produce(shared.bootstrap, topic, [{"value": b"behind"}])
    wait_for("the abort", lambda: fetch_committed(shared.bootstrap, topic).last_stable_offset == 3)
    assert committed(shared, topic) == [[b"behind"]]
    with pytest.raises(KafkaException):
        producer.commit_transaction(PATIENCE)


def test_offsets_count_only_if_their_transaction_commits(shared, new_topic):
    topic, producer = new_topic(), transactional(shared)
    with consumer(shared, f"group-{uuid.uuid4()}") as reader:
        for offset, end in [(5, producer.commit_transaction), (9, producer.abort_transaction)]:
            producer.begin_transaction()
            offsets = [TopicPartition(topic, 0, offset)]
            producer.send_offsets_to_transaction(offsets, reader.consumer_group_metadata(), PATIENCE)
            end(PATIENCE)
            assert reader.committed([TopicPartition(topic, 0)], PATIENCE)[0].offset == 5


@pytest.mark.manifest(
    manifests.storage_cluster(kafka={"config": {"producer.id.expiration.ms": 200}})
    + manifests.topic("plain")
    + manifests.topic("atomic")
)
def test_forgotten_producers_go_on(own):
    plain, atomic = Producer({"bootstrap.servers": own.bootstrap, "enable.idempotence": True}), transactional(own)
    for value in (b"before", b"after"):
        plain.produce("plain", value)
        assert plain.flush(PATIENCE) == 0
        send(atomic, "atomic", [value])
        atomic.commit_transaction(PATIENCE)
        for topic in ("plain", "atomic"):
            wait_for("the producer to expire", lambda topic=topic: not describe_producers(own.bootstrap, topic))
    assert committed(own, "plain") == committed(own, "atomic") == [[b"before", b"after"]]


@pytest.mark.slow
@pytest.mark.manifest(manifests.storage_cluster() + manifests.topic("events", 6))
def test_commits_neither_fail_nor_stick_while_coordinators_and_leaders_are_killed(own):
    values = []

    def commit_in_a_loop(is_over):
        producer = transactional(own, "loop")
        while not is_over.is_set():
            value = b"%d" % len(values)
            send(producer, "events", [value], 6)
            producer.commit_transaction(PATIENCE)
            values.append(value)

    with killing_in_turn(own, commit_in_a_loop) as kill_each:
        kill_each(lambda: len(values))
    assert committed(own, "events", 6) == [values] * 6
    assert RawProducer(own.bootstrap, "loop").init() == 0


class Copier:
    """Consumes `source` in a group, and writes each value doubled to the same partition of `sink`."""

    def __init__(self, cluster, name, seed):
        self.cluster, self.name, self.random = cluster, name, random.Random(seed)
        self.commits = self.aborts = 0

    def run(self, is_done):
        producer = transactional(self.cluster, self.name)
        with consumer(self.cluster, "copiers", **{"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}) as reader:
            reader.subscribe(["source"])
            while not is_done():
                messages = [message for message in reader.consume(20, 0.05) if not message.error()]
                if not messages:
                    continue
                if self._copy(producer, reader, messages):
                    self.commits += 1
                else:
                    producer.abort_transaction(PATIENCE)
                    self.aborts += 1
                    for position in reader.committed(reader.assignment(), PATIENCE):
                        position.offset = max(position.offset, 0)
                        reader.seek(position)

    def _copy(self, producer, reader, messages):
        producer.begin_transaction()
        for message in messages:
            producer.produce("sink", b"%d" % (2 * int(message.value())), partition=message.partition())
        ends = {message.partition(): message.offset() + 1 for message in messages}
        offsets = [TopicPartition("source", partition, end) for partition, end in ends.items()]
        try:
            producer.send_offsets_to_transaction(offsets, reader.consumer_group_metadata(), PATIENCE)
            producer.flush(PATIENCE)
            if self.random.random() < 0.3:
                return False
            producer.commit_transaction(PATIENCE)
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            return False
        return True


@pytest.mark.slow
@pytest.mark.manifest(manifests.storage_cluster() + manifests.topic("source", 4) + manifests.topic("sink", 4))
def test_a_copy_loop_with_random_aborts_is_exact_while_nodes_are_killed_in_turn(own):
    copier, sent = Copier(own, "copier", seed=1), [[] for _ in range(4)]

    def feed(is_over):
        producer = Producer({"bootstrap.servers": own.bootstrap, "enable.idempotence": True, **QUICK})
        while not is_over.is_set():
            for partition, numbers in enumerate(sent):
                numbers.append(4 * len(numbers) + partition)
                producer.produce("source", b"%d" % numbers[-1], partition=partition)
            time.sleep(0.03)
        assert producer.flush(PATIENCE) == 0

    def copied():
        return [[int(value) for value in values] for values in committed(own, "sink", 4)]

    is_done = threading.Event()
    with ThreadPoolExecutor() as pool:
        copying = pool.submit(copier.run, is_done.is_set)
        try:
            with killing_in_turn(own, feed) as kill_each:
                kill_each(lambda: copying.result() if copying.done() else copier.commits)
            total = sum(map(len, sent))
            wait_for("the last copies", lambda: copying.done() or sum(map(len, copied())) >= total, 2 * PATIENCE)
        finally:
            is_done.set()
        copying.result()
    assert copied() == [[2 * number for number in numbers] for numbers in sent]
    assert copier.aborts > 0
