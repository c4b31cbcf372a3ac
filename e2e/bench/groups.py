"""Workloads for consumer groups: consuming, rebalancing and committing offsets."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, Self

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from bench.topics import CACHED, CLIENT, CONSUMER, PATIENCE_SECONDS, Produce, Records, end_offsets, leaders
from bench.workload import Round, Share, Target, Workload, WrongResultError, expect

Protocol = Literal["classic", "consumer"]

TABLE = "Groups, transactions and compaction"
MEMBERS = 3
POLL_RECORDS = 500
# Members learn of a rebalance from a heartbeat. At the default of seconds, a round would measure idle servers.
HEARTBEAT_MS = 250
# Under KIP-848 librdkafka drops a reply that takes longer than that, and with it news that Kafka does not repeat.
STUCK_SECONDS = 10
# A group forms, loses a member, gets it back, and ends.
SIZES = (MEMBERS, MEMBERS - 1, MEMBERS, 0)
SERVER_SETTINGS = {"group.initial.rebalance.delay.ms": "0", "group.consumer.heartbeat.interval.ms": str(HEARTBEAT_MS)}
KAFKA_SETTINGS = {
    "group.consumer.min.heartbeat.interval.ms": str(HEARTBEAT_MS),
    "group.consumer.assignment.interval.ms": "0",
}


class Group:
    """Consumers that are polled by one thread."""

    def __init__(self, target: Target, number: int, members: int, protocol: Protocol) -> None:
        settings = _settings(target, number) | {"group.protocol": protocol, "auto.offset.reset": "earliest"}
        # The client's default: members without records should not poll more often than real ones do.
        settings["fetch.wait.max.ms"] = 500
        # A member that only commits never polls, and would leave its group during a long warm-up.
        settings["max.poll.interval.ms"] = 3_600_000
        self._is_classic = protocol == "classic"
        if self._is_classic:
            settings["heartbeat.interval.ms"] = HEARTBEAT_MS
        self.target = target
        self.members = [Consumer(settings) for _ in range(members)]
        self._partitions = len(leaders(target))
        self.owned: dict[Consumer, set[int]] = {member: set() for member in self.members}
        self._joined: list[Consumer] = []

    @classmethod
    def steady(cls, target: Target, number: int, members: int, protocol: Protocol = "classic") -> Self:
        """Its members fetch only in `reread`, so that the servers are quiet between rounds."""
        group = cls(target, number, members, protocol)
        _interleave([group.change_to(group.members)])
        for member in group.members:
            group._stop_fetching(member)
        return group

    def change_to(self, wanted: list[Consumer]) -> Iterator[None]:
        """Polls once for each step, until only the `wanted` members own partitions, in equal shares."""
        for _ in range(PATIENCE_SECONDS // STUCK_SECONDS):
            yield from self._try_change(wanted)
            if self._is_settled():
                return
            yield from self._try_change([])
        raise WrongResultError(f"a group of {self.target.name} did not settle")

    def _try_change(self, wanted: list[Consumer]) -> Iterator[None]:
        for member in self.members:
            if member in wanted and member not in self._joined:
                member.subscribe([self.target.name], on_assign=self._assigned, on_revoke=self._revoked)
            elif member in self._joined and member not in wanted:
                member.unsubscribe()
        self._joined, deadline = wanted, time.monotonic() + STUCK_SECONDS
        while not self._is_settled() and time.monotonic() < deadline:
            for member in self.members:
                if (message := member.poll(0)) is not None and (error := message.error()):
                    raise KafkaException(error)
            yield

    def reread(self, member: Consumer, ends: Mapping[int, int], step: int) -> Iterator[list[Message]]:
        """Every record of the member's partitions, `step` at a time."""
        owned = [TopicPartition(self.target.name, partition, 0) for partition in self.owned[member]]
        # `resume` would take up to a second to start fetching.
        (member.assign if self._is_classic else member.incremental_assign)(owned)
        total = sum(ends[start.partition] for start in owned)
        for done in range(0, total, step):
            messages = member.consume(min(step, total - done), PATIENCE_SECONDS)
            expect("records in a poll", len(messages), min(step, total - done))
            yield messages
        self._stop_fetching(member)

    def _stop_fetching(self, member: Consumer) -> None:
        if self._is_classic:
            member.unassign()
        else:
            member.incremental_unassign(member.assignment())

    def _is_settled(self) -> bool:
        share = self._partitions // max(len(self._joined), 1)
        is_even = all(len(owned) == share * (member in self._joined) for member, owned in self.owned.items())
        return is_even and len(set().union(*self.owned.values())) == share * len(self._joined)

    def _assigned(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        self.owned[member] |= {found.partition for found in partitions}

    def _revoked(self, member: Consumer, partitions: list[TopicPartition]) -> None:
        self.owned[member] -= {found.partition for found in partitions}


@dataclass(frozen=True)
class ConsumeInGroup:
    """The members read the whole topic in each round, and commit after each poll."""

    records: Records
    protocol: Protocol

    def connect(self, target: Target, share: Share) -> Round:
        group = Group.steady(target, 0, MEMBERS, self.protocol)
        Produce(self.records).connect(target, share)()
        ends, sent = end_offsets(group.members[0], target), self.records.values()

        def consume() -> list[float]:
            for member in group.members:
                for messages in group.reread(member, ends, POLL_RECORDS):
                    expect("a consumed record was sent", messages[-1].value() in sent, True)
                    member.commit(offsets=positions(member), asynchronous=False)
            expect("committed offsets", committed(group.members[0], target, ends), ends)
            return []

        return consume

    def verify(self, target: Target, operations: int) -> None:
        """Each round has compared its commits with the topic's ends."""


@dataclass(frozen=True)
class Rebalance:
    """Many groups go through `SIZES` at once. Each change is one operation."""

    protocol: Protocol

    def connect(self, target: Target, share: Share) -> Round:
        expect("rebalances left over", share.operations % len(SIZES), 0)
        groups = [Group(target, number, MEMBERS, self.protocol) for number in range(share.operations // len(SIZES))]

        def churn(group: Group, latencies: list[float]) -> Iterator[None]:
            for size in SIZES:
                began = time.perf_counter()
                yield from group.change_to(group.members[:size])
                latencies.append(time.perf_counter() - began)

        def rebalance() -> list[float]:
            latencies: list[float] = []
            _interleave([churn(group, latencies) for group in groups])
            return latencies

        return rebalance

    def verify(self, target: Target, operations: int) -> None:
        """Each change has ended with one owner for every partition."""


@dataclass(frozen=True)
class Commit:
    """Each client is the one member of its group, and commits every partition's offset at a time."""

    clients: int

    def connect(self, target: Target, share: Share) -> Round:
        group, offsets = Group.steady(target, share.client, 1), itertools.count(1)
        member = group.members[0]
        partitions = group.owned[member]

        def commit(offset: int) -> float:
            began = time.perf_counter()
            member.commit(offsets=[TopicPartition(target.name, p, offset) for p in partitions], asynchronous=False)
            return time.perf_counter() - began

        return lambda: [commit(next(offsets)) for _ in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        for client in range(self.clients):
            with closing(Consumer(_settings(target, client))) as consumer:
                found = committed(consumer, target, leaders(target))
                expect("committed offsets", set(found.values()), {operations // self.clients})


def positions(member: Consumer) -> list[TopicPartition]:
    return [found for found in member.position(member.assignment()) if found.offset >= 0]


def committed(consumer: Consumer, target: Target, partitions: Iterable[int]) -> dict[int, int]:
    found = consumer.committed([TopicPartition(target.name, partition) for partition in partitions], PATIENCE_SECONDS)
    return {one.partition: one.offset for one in found}


def _settings(target: Target, group: int) -> dict[str, Any]:
    return {"bootstrap.servers": target.address, **CLIENT, **CONSUMER, "group.id": f"{target.name}-{group}"}


def _interleave(tasks: Sequence[Iterator[None]]) -> None:
    for _ in itertools.zip_longest(*tasks):
        time.sleep(0.005)


def _for_protocol(protocol: Protocol, title: str) -> Iterator[Workload]:
    consume = ConsumeInGroup(Records(1000, 100), protocol)
    name, what = f"group-consume-{protocol}", f"consume 1 KB in a group of 3, commit each 500, {title}"
    yield Workload(name, what, CACHED, consume, 150_000, operation_bytes=1000, table=TABLE)
    name, what = f"group-rebalance-{protocol}", f"rebalance a group of 3, many at once, {title}"
    yield Workload(name, what, CACHED, Rebalance(protocol), 200, table=TABLE)


WORKLOADS = [
    *_for_protocol("classic", "classic"),
    *_for_protocol("consumer", "KIP-848"),
    Workload("group-commit", "commit 12 offsets, 4 groups", CACHED, Commit(4), 2000, clients=4, table=TABLE),
]

JIT_WARM_UP = [
    Workload("warm-group", "", CACHED, ConsumeInGroup(Records(100, 10), "consumer"), 30_000),
    Workload("warm-classic", "", CACHED, Rebalance("classic"), 200),
    Workload("warm-consumer", "", CACHED, Rebalance("consumer"), 200),
    Workload("warm-commit", "", CACHED, Commit(4), 1500, clients=4),
]
