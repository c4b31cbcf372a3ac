"""Workloads for transactions: producing, and copying from one topic to another together with the offsets."""

import itertools
import time
from collections import Counter
from dataclasses import dataclass, replace

from confluent_kafka import Producer

from bench.groups import TABLE, Group, committed, positions
from bench.topics import CACHED, CLIENT, PATIENCE_SECONDS, Produce, Records, end_offsets, leaders
from bench.workload import PreparedRound, Round, Share, Target, Workload, expect, noise
from harness.clients import consume

RECORDS = 10
SIZE = 1000
PARTITIONS_EACH = 2
ABORT_EVERY = 10


class Transactions:
    def __init__(self, target: Target, client: int) -> None:
        settings = {"bootstrap.servers": target.address, "transactional.id": f"{target.name}-{client}", **CLIENT}
        # Batches leave at the flush, so that every system gets the same ones.
        self.producer = Producer({**settings, "linger.ms": 1000})
        self.producer.init_transactions(PATIENCE_SECONDS)
        self.producer.list_topics(target.name, PATIENCE_SECONDS)
        self._topic, self._partitions = target.name, len(leaders(target))
        self._turns = itertools.count(client)

    def begin(self, values: list[bytes]) -> None:
        first = next(self._turns)
        self.producer.begin_transaction()
        for number, value in enumerate(values):
            self.producer.produce(self._topic, value, None, (first + number % PARTITIONS_EACH) % self._partitions)
        expect("unanswered records", self.producer.flush(PATIENCE_SECONDS), 0)


@dataclass(frozen=True)
class Transact:
    def connect(self, target: Target, share: Share) -> Round:
        expect("transactions left over after the last abort", share.operations % ABORT_EVERY, 0)
        transactions = Transactions(target, share.client)

        def transact(is_aborted: bool) -> float:
            began, producer = time.perf_counter(), transactions.producer
            transactions.begin([noise(is_aborted, SIZE)] * RECORDS)
            (producer.abort_transaction if is_aborted else producer.commit_transaction)(PATIENCE_SECONDS)
            return time.perf_counter() - began

        return lambda: [transact(number % ABORT_EVERY == 0) for number in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        kept = operations - operations // ABORT_EVERY
        expect("the committed records", _committed_values(target), {noise(False, SIZE): kept * RECORDS})


@dataclass(frozen=True)
class Transform:
    """Each client is a group of its own, and copies the whole topic in each round, with every value reversed."""

    records = Records(SIZE, RECORDS)

    def connect(self, target: Target, share: Share) -> Round:
        group, transactions = Group.steady(target, share.client, 1), Transactions(target.output, share.client)
        member, producer = group.members[0], transactions.producer
        if share.client == 0:
            Produce(self.records).connect(target, replace(share, operations=share.operations * RECORDS))()
        ends: dict[int, int] = {}

        def learn_ends() -> None:
            """Not before the first round, when the first client has filled the topic."""
            ends.update(end_offsets(member, target))

        def copy() -> list[float]:
            latencies = []
            for messages in group.reread(member, ends, RECORDS):
                began = time.perf_counter()
                transactions.begin([(message.value() or b"")[::-1] for message in messages])
                metadata = member.consumer_group_metadata()
                producer.send_offsets_to_transaction(positions(member), metadata, PATIENCE_SECONDS)
                producer.commit_transaction(PATIENCE_SECONDS)
                latencies.append(time.perf_counter() - began)
            expect("committed offsets", committed(member, target, ends), ends)
            return latencies

        return PreparedRound(learn_ends, copy)

    def verify(self, target: Target, operations: int) -> None:
        originals = _committed_values(target)
        copies = operations * RECORDS // originals.total()
        expected = {value[::-1]: count * copies for value, count in originals.items()}
        expect("the copied records", _committed_values(target.output), expected)


def _committed_values(target: Target) -> Counter[bytes]:
    partitions = consume(target.address, target.name, leaders(target), PATIENCE_SECONDS)
    return Counter(message.value() or b"" for messages in partitions.values() for message in messages)


WITH_OUTPUT = replace(CACHED, has_output=True)
WORKLOADS = [
    Workload(
        "transaction-produce",
        "a transaction of 10 KB over 2 partitions, 1 in 10 aborted, 8 clients",
        CACHED,
        Transact(),
        400,
        clients=8,
        table=TABLE,
    ),
    Workload(
        "transaction-transform",
        "consume, transform and produce 10 KB with its offsets, 4 clients",
        WITH_OUTPUT,
        Transform(),
        240,
        clients=4,
        table=TABLE,
    ),
]

JIT_WARM_UP = [replace(workload, name=f"warm-{workload.name}") for workload in WORKLOADS]
