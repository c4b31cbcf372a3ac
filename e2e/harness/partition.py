"""The first partition of a topic, as one node serves it, and control over which node that is."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kafka.protocol.admin import DeleteRecordsRequest
from kafka.record.default_records import DefaultRecordBatchBuilder

from harness.dev import DevCluster
from harness.waiting import wait_for
from harness.wire import KafkaConnection, batches

EARLIEST, LATEST = -2, -1

#: A key and its value, or None for a tombstone.
Pair = tuple[bytes, bytes | None]


def now() -> int:
    return time.time_ns() // 1_000_000


class Partition(KafkaConnection):
    """A connection to one node, or else to the leader."""

    def __init__(self, cluster: DevCluster, topic: str, node: int | None = None) -> None:
        self.topic = topic
        self.node = wait_for(f"a leader of {topic}", lambda: leader_of(cluster, topic)) if node is None else node
        super().__init__(cluster.kafka_port + self.node)

    def write(self, pairs: Sequence[Pair], timestamp: int | None = None, producer_id: int = -1) -> int:
        """Commits one batch, the producer's first if it has one, and returns its offset."""
        first = min(producer_id, 0)
        builder = DefaultRecordBatchBuilder(2, 0, False, producer_id, first, first, 1 << 30)
        for offset, (key, value) in enumerate(pairs):
            builder.append(offset, now() if timestamp is None else timestamp, key, value, [])
        return int(checked(self.produce(self.topic, bytes(builder.build()))).base_offset)

    def bounds(self) -> tuple[int, int]:
        start, end = (checked(self.list_offset(self.topic, which)).offset for which in (EARLIEST, LATEST))
        return start, end

    def stored(self) -> list[Any]:
        """The batches that a reader of uncommitted records is sent."""
        found, (offset, end) = [], self.bounds()
        while offset < end:
            found += batches(checked(self.fetch(self.topic, offset)))
            offset = found[-1].next_offset
        return found

    def pairs(self) -> list[Pair]:
        """Aborted records too, but no markers."""
        data = [batch for batch in self.stored() if not batch.is_control_batch]
        return [(record.key, record.value) for batch in data for record in batch]

    def markers(self) -> list[int]:
        return [batch.base_offset for batch in self.stored() if batch.is_control_batch]

    def delete_records(self, offset: int, partition: int = 0, version: int = 2) -> tuple[int, int]:
        """The error code and the low watermark."""
        topic = DeleteRecordsRequest.DeleteRecordsTopic
        asked = topic(
            name=self.topic, partitions=[topic.DeleteRecordsPartition(partition_index=partition, offset=offset)]
        )
        answer = (
            self.call(DeleteRecordsRequest(version=version, timeout_ms=20_000, topics=[asked])).topics[0].partitions[0]
        )
        return answer.error_code, answer.low_watermark


def checked(answer: Any) -> Any:
    if answer.error_code:
        raise ConnectionRefusedError(f"the partition answered with error {answer.error_code}")
    return answer


def leader_of(cluster: DevCluster, topic: str, asked: int = 0) -> int | None:
    with KafkaConnection(cluster.kafka_port + asked) as connection:
        found = [
            each.leader_id for each in connection.metadata(topic).topics[0].partitions if each.partition_index == 0
        ]
    return int(found[0]) if found and found[0] >= 0 else None


def segment_files(cluster: DevCluster, node: int) -> list[Path]:
    """Of all the node's replicas."""
    return sorted(Path(cluster.node(node)["dataDir"]).glob("log/segments/*"))


def holds(cluster: DevCluster, node: int, content: bytes) -> bool:
    """Whether these bytes are in any segment of the node."""

    def search() -> list[Path]:
        return [file for file in segment_files(cluster, node) if content in file.read_bytes()]

    return bool(wait_for("a listing that no rewrite overtakes", search, ignore=(FileNotFoundError,)))


@contextmanager
def led_by(cluster: DevCluster, topic: str, node: int, nudge: Pair) -> Iterator[Partition]:
    """Makes one of three nodes the leader. It must be ahead of the third, for which `nudge` may be written."""
    cluster.wait_until_balanced()
    with Partition(cluster, topic) as leader:
        if leader.node == node:
            yield leader
            return
        cluster.kill_node(3 - node - leader.node)
        leader.write([nudge])
    with cluster.frozen(leader.node), Partition(cluster, topic, node) as heir:
        wait_for(f"node {node} to lead", heir.bounds, ignore=(ConnectionRefusedError,))
        yield heir
