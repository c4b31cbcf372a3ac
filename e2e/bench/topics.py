"""Workloads for the Kafka protocol, all driven by librdkafka."""

import itertools
import json
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from bench.workload import (
    Durability,
    Failover,
    Round,
    Share,
    Target,
    Topic,
    Workload,
    WrongResultError,
    expect,
    noise,
    with_settings,
)
from harness.kafka_peer import SILENT
from harness.waiting import wait_for

PATIENCE_SECONDS = 60
BATCHES_IN_FLIGHT = 12
DISTINCT_BATCHES = 8

CLIENT = {"enable.metrics.push": False, "socket.nagle.disable": True, "logger": SILENT}
PRODUCER = {"acks": "all", "enable.idempotence": True, "message.timeout.ms": PATIENCE_SECONDS * 1000}
CONSUMER = {
    "group.id": "bench",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "check.crcs": True,
    # The defaults pause for a second whenever the client's own queue is full.
    "fetch.queue.backoff.ms": 5,
    "fetch.wait.max.ms": 100,
}
# By default the client looks for a dead leader's successor only once a second.
QUICK_RETRIES = {"retry.backoff.max.ms": 100, "topic.metadata.refresh.interval.ms": 100, "metadata.max.age.ms": 900_000}


@dataclass(frozen=True)
class Records:
    """Each batch is filled for one partition and leaves when it is full, so every system gets the same batches."""

    size: int
    per_batch: int
    codec: str = "none"

    def batches(self) -> list[list[bytes]]:
        make = noise if self.codec == "none" else _event
        numbers = itertools.count()
        return [[make(next(numbers), self.size) for _ in range(self.per_batch)] for _ in range(DISTINCT_BATCHES)]

    def values(self) -> set[bytes]:
        return set(itertools.chain.from_iterable(self.batches()))


class Sender:
    """A producer that times the last record of each batch, which shares the fate of the others."""

    def __init__(self, target: Target, settings: Mapping[str, Any]) -> None:
        self.target = target
        self.producer = Producer({"bootstrap.servers": target.address, **CLIENT, **PRODUCER, **settings})
        self.partitions = len(leaders(target))
        self._in_flight = 0
        self._latencies: list[float] = []

    def send(self, partition: int, batch: list[bytes], keys: Iterable[bytes | None] = ()) -> None:
        produce, topic, keys = self.producer.produce, self.target.name, itertools.chain(keys, itertools.repeat(None))
        for value, key in zip(batch[:-1], keys, strict=False):
            produce(topic, value, key, partition)
        produce(topic, batch[-1], next(keys), partition, on_delivery=self._delivered)
        self._in_flight += 1
        self.producer.poll(0)

    def wait(self, in_flight: int = 0) -> None:
        while self._in_flight > in_flight:
            self.producer.poll(1)

    def take_latencies(self) -> list[float]:
        self.wait()
        taken, self._latencies = self._latencies, []
        return taken

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error:
            raise KafkaException(error)
        self._in_flight -= 1
        self._latencies.append(message.latency() or 0)


@dataclass(frozen=True)
class Produce:
    records: Records
    in_flight: int = BATCHES_IN_FLIGHT

    def connect(self, target: Target, share: Share) -> Round:
        records = self.records
        expect("records left over after whole batches", share.operations % records.per_batch, 0)
        linger = 1000 if records.per_batch > 1 else 0
        settings = {"batch.num.messages": records.per_batch, "linger.ms": linger, "compression.type": records.codec}
        sender = Sender(target, settings)
        batches, turns = itertools.cycle(records.batches()), itertools.count(share.client)

        def produce() -> list[float]:
            for _ in range(share.operations // records.per_batch):
                sender.send(next(turns) % sender.partitions, next(batches))
                sender.wait(self.in_flight - 1)
            return sender.take_latencies()

        return produce

    def verify(self, target: Target, operations: int) -> None:
        with closing(new_consumer(target)) as consumer:
            ends = end_offsets(consumer, target)
            expect("records in the topic", sum(ends.values()), operations)
            tails = {partition: max(0, end - self.records.per_batch) for partition, end in ends.items()}
            sent = self.records.values()
            for messages in _read(consumer, target, tails, operations - sum(tails.values())):
                expect("records that nobody sent", sum(message.value() not in sent for message in messages), 0)


@dataclass(frozen=True)
class Consume:
    """Reads the whole topic in each round, from the page cache. The client checks every batch's CRC."""

    records: Records

    def connect(self, target: Target, share: Share) -> Round:
        Produce(self.records).connect(target, share)()
        consumer, sent = new_consumer(target), self.records.values()
        ends = end_offsets(consumer, target)

        def consume() -> list[float]:
            for messages in _read(consumer, target, dict.fromkeys(ends, 0), share.operations):
                expect("a consumed record was sent", messages[-1].value() in sent, True)
            return []

        return consume

    def verify(self, target: Target, operations: int) -> None:
        """Each round has counted its records."""


@dataclass(frozen=True)
class ProduceToConsume:
    """Sends a record and waits until a consumer has it."""

    size: int

    def connect(self, target: Target, share: Share) -> Round:
        sender, consumer = Sender(target, {"linger.ms": 0}), new_consumer(target)
        consumer.assign([TopicPartition(target.name, partition, 0) for partition in range(sender.partitions)])
        numbers = itertools.count()

        def relay(number: int) -> float:
            value, began = noise(number, self.size), time.perf_counter()
            sender.send(number % sender.partitions, [value])
            message = consumer.poll(PATIENCE_SECONDS)
            took = time.perf_counter() - began
            expect("the consumed record", None if message is None else message.value(), value)
            sender.take_latencies()
            return took

        return lambda: [relay(next(numbers)) for _ in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        with closing(new_consumer(target)) as consumer:
            expect("records in the topic", sum(end_offsets(consumer, target).values()), operations)


class PartitionWriter:
    def __init__(self, settings: Mapping[str, Any], target: Target) -> None:
        self._sender = Sender(target, {"linger.ms": 0, **settings})

    def write(self, number: int) -> None:
        self._sender.send(0, [b"%d" % number])
        self._sender.wait()

    def read_back(self) -> list[int]:
        target = self._sender.target
        with closing(new_consumer(target)) as consumer:
            parts = _read(consumer, target, {0: 0}, end_offsets(consumer, target)[0])
            return [int(message.value() or b"") for messages in parts for message in messages]

    def close(self) -> None:
        self._sender.producer.close()


def leaders(target: Target) -> dict[int, int]:
    """The node that leads each partition, once all have one."""
    settings: dict[str, Any] = {"bootstrap.servers": target.address, "allow.auto.create.topics": False, **CLIENT}
    client = Producer(settings)

    def known() -> dict[int, int] | None:
        partitions = client.list_topics(target.name, timeout=5).topics[target.name].partitions
        found = {number: partition.leader for number, partition in partitions.items()}
        return found if found and min(found.values()) >= 0 else None

    with closing(client):
        return wait_for(f"the leaders of {target.name}", known, PATIENCE_SECONDS, ignore=(KafkaException,))


def new_consumer(target: Target) -> Consumer:
    return Consumer({"bootstrap.servers": target.address, **CLIENT, **CONSUMER})


def end_offsets(consumer: Consumer, target: Target) -> dict[int, int]:
    def end(partition: int) -> int:
        return consumer.get_watermark_offsets(TopicPartition(target.name, partition), PATIENCE_SECONDS)[1]

    return {partition: end(partition) for partition in leaders(target)}


def _read(consumer: Consumer, target: Target, starts: Mapping[int, int], count: int) -> Iterator[list[Message]]:
    """`count` records. An error would take a record's place, and so leave the positions short."""
    assignment = [TopicPartition(target.name, partition, start) for partition, start in starts.items()]
    consumer.assign(assignment)
    left = count
    while left:
        messages = consumer.consume(min(left, 1000), PATIENCE_SECONDS)
        if not messages:
            raise WrongResultError(f"{left} of {count} records never arrived")
        left -= len(messages)
        yield messages
    advanced = (max(0, reached.offset - starts[reached.partition]) for reached in consumer.position(assignment))
    expect("offsets consumed", sum(advanced), count)
    consumer.unassign()


def _event(number: int, size: int) -> bytes:
    """JSON text, which lz4 shrinks to about a third."""
    draw = random.Random(number)
    lines = [
        {"sku": draw.randrange(10**6), "quantity": draw.randint(1, 9), "state": draw.choice(["paid", "sent", "open"])}
        for _ in range(size // 40)
    ]
    return json.dumps({"order": number, "lines": lines}).encode()[:size]


BATCHED = [
    ("small", "100 B, batches of 1,000", Records(100, 1000), 1_000_000),
    ("large", "100 KB, batches of 5", Records(100_000, 5), 2_000),
    ("lz4", "1 KB of JSON, lz4, batches of 250", Records(1000, 250, "lz4"), 200_000),
]


def _produce(durability: Durability) -> Iterator[Workload]:
    topic, suffix = Topic(durability), durability.lower()
    single = Produce(Records(1000, 1), in_flight=1)
    yield Workload(f"produce-single-{suffix}", "produce 1 KB, one at a time, 4 clients", topic, single, 4000, clients=4)
    for name, title, records, count in BATCHED:
        yield Workload(f"produce-{name}-{suffix}", f"produce {title}", topic, Produce(records), count, 1, records.size)


CACHED = Topic("Replicated")
WORKLOADS = [
    *_produce("Replicated"),
    *(
        Workload(f"consume-{name}", f"consume {title}", CACHED, Consume(records), count, 1, records.size)
        for name, title, records, count in BATCHED
    ),
    Workload("relay", "produce 1 KB, then consume it", CACHED, ProduceToConsume(1000), 1000, has_bar=False),
    *_produce("Disk"),
]

# The JIT compiles what is called often, so these make many small requests on every path that is measured.
JIT_WARM_UP = [
    Workload("warm-single", "", CACHED, Produce(Records(1000, 1), in_flight=1), 2000, clients=4),
    Workload("warm-lz4", "", CACHED, Produce(Records(1000, 10, "lz4")), 10_000),
    Workload("warm-disk", "", Topic("Disk"), Produce(Records(100, 10)), 5000),
    Workload("warm-small", "", CACHED, Produce(Records(100, 1000)), 100_000),
    Workload("warm-large", "", CACHED, Produce(Records(100_000, 5)), 100),
    Workload("warm-consume", "", CACHED, Consume(Records(1000, 10)), 50_000),
    Workload("warm-relay", "", CACHED, ProduceToConsume(1000), 300),
]

ONE_PARTITION = Topic("Replicated", partitions=1)
FAILOVERS = [
    Failover(
        "gap-topic",
        with_settings("librdkafka", QUICK_RETRIES),
        ONE_PARTITION,
        partial(PartitionWriter, QUICK_RETRIES),
    ),
    Failover("gap-topic-defaults", "librdkafka, default retries", ONE_PARTITION, partial(PartitionWriter, {}), False),
]
