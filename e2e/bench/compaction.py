"""The workload for compaction. Records are written unmeasured with the cleaner held back; a round lets it go."""

import itertools
import zlib
from dataclasses import dataclass, replace

from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)
from kafka.protocol.admin import DescribeLogDirsRequest

from bench.groups import TABLE
from bench.topics import BATCHES_IN_FLIGHT, CLIENT, PATIENCE_SECONDS, Sender
from bench.workload import NODES, PreparedRound, Round, Share, Target, Topic, Workload, expect, noise
from harness.clients import consume
from harness.waiting import wait_for
from harness.wire import KafkaConnection

SERVER_SETTINGS = {"log.cleaner.backoff.ms": "500"}
PARTITIONS = 3
KEYS = 4000
SIZE = 1000
BATCH_RECORDS = 500
SEGMENT_BYTES = 8 << 20
# A round writes whole segments, and so closes as many bytes as it writes.
SEGMENT_RECORDS = 16 * BATCH_RECORDS
# The open segment, and one record with its overhead for each key.
CLEAN_BYTES = SEGMENT_BYTES + KEYS * SIZE * 6 // 5
HELD_BACK_MS = 86_400_000


@dataclass(frozen=True)
class Compact:
    def connect(self, target: Target, share: Share) -> Round:
        expect("records left over after whole segments", share.operations % (PARTITIONS * SEGMENT_RECORDS), 0)
        sender = Sender(target, {"batch.num.messages": BATCH_RECORDS, "linger.ms": 1000})
        admin = AdminClient({"bootstrap.servers": target.address, **CLIENT})  # type: ignore[dict-item]
        nodes = [KafkaConnection(int(address.split(":")[1])) for address in target.address.split(",")]
        starts = itertools.count(0, BATCH_RECORDS)

        def write() -> None:
            _set_lag(admin, target, HELD_BACK_MS)
            for start in itertools.islice(starts, share.operations // PARTITIONS // BATCH_RECORDS):
                offsets = range(start, start + BATCH_RECORDS)
                keys, values = [_key(offset) for offset in offsets], [noise(offset, SIZE) for offset in offsets]
                for partition in range(PARTITIONS):
                    sender.send(partition, values, keys)
                    sender.wait(BATCHES_IN_FLIGHT - 1)
            sender.take_latencies()
            written = share.operations // PARTITIONS * SIZE
            wait_for("every replica to hold all that was written", lambda: min(_sizes(nodes, target)) > written)

        def clean() -> list[float]:
            _set_lag(admin, target, 0)
            wait_for("every replica to be clean", lambda: max(_sizes(nodes, target)) < CLEAN_BYTES, 120, interval=0.2)
            return []

        return PreparedRound(write, clean)

    def verify(self, target: Target, operations: int) -> None:
        latest = set({_key(offset): offset for offset in range(operations // PARTITIONS)}.values())
        for messages in consume(target.address, target.name, range(PARTITIONS), PATIENCE_SECONDS).values():
            kept = {message.offset() or 0: (message.key(), message.value()) for message in messages}
            expect("latest records that are gone", latest - kept.keys(), set())
            expect("changed records", [at for at, record in kept.items() if record != (_key(at), noise(at, SIZE))], [])


def _key(offset: int) -> bytes:
    """Scattered, so that the records that stay are spread over many batches."""
    return b"%016d" % (zlib.crc32(b"%d" % offset) % KEYS)


def _set_lag(admin: AdminClient, target: Target, milliseconds: int) -> None:
    entry = ConfigEntry("min.compaction.lag.ms", str(milliseconds), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, target.name, incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result(PATIENCE_SECONDS)


def _sizes(nodes: list[KafkaConnection], target: Target) -> list[int]:
    wanted = DescribeLogDirsRequest.DescribableLogDirTopic(topic=target.name, partitions=list(range(PARTITIONS)))
    folders = [node.call(DescribeLogDirsRequest(version=4, topics=[wanted])).results[0] for node in nodes]
    sizes = [found.partition_size for folder in folders for topic in folder.topics for found in topic.partitions]
    expect("replicas", len(sizes), NODES * PARTITIONS)
    return sizes


CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(SEGMENT_BYTES), "min.cleanable.dirty.ratio": "0.01"}
COMPACT = Workload(
    "compact",
    "compact 1 KB records over 12,000 keys, on three replicas",
    Topic("Replicated", PARTITIONS, CONFIG),
    Compact(),
    10 * PARTITIONS * SEGMENT_RECORDS,
    operation_bytes=SIZE,
    table=TABLE,
)
WORKLOADS = [COMPACT]
JIT_WARM_UP = [replace(COMPACT, name="warm-compact")]
