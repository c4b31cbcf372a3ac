"""Single requests on a plain socket, for what real clients do not let a test decide."""

import socket
import struct
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

import bson
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords

from harness.clients import Document

OP_MSG = 2013


class Connection:
    """A connection to a loopback port."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def read(self, count: int) -> bytes:
        """Raises ConnectionError if the server closes first."""
        data = bytearray()
        while len(data) < count:
            part = self.socket.recv(count - len(data))
            if not part:
                raise ConnectionAbortedError("the server closed the connection")
            data += part
        return bytes(data)


class KafkaConnection(Connection):
    """Requests and answers are kafka-python's classes. The helpers send one partition and return its answer."""

    def send(self, request: Any) -> None:
        request.with_header(correlation_id=7, client_id="e2e")
        self.socket.sendall(request.encode(header=True, framed=True))

    def read_frame(self) -> bytes:
        return self.read(int.from_bytes(self.read(4)))

    def receive(self, request: Any) -> Any:
        return request.header.get_response_class().decode(self.read_frame(), header=True)

    def call(self, request: Any) -> Any:
        self.send(request)
        return self.receive(request)

    def metadata(self, topic: str, version: int = 12) -> Any:
        topics = [MetadataRequest.MetadataRequestTopic(name=topic)]
        return self.call(MetadataRequest(version=version, topics=topics, allow_auto_topic_creation=False))

    def partition(self, topic: str, index: int = 0) -> Any:
        return next(found for found in self.metadata(topic).topics[0].partitions if found.partition_index == index)

    def new_producer_id(self) -> int:
        answer = self.call(InitProducerIdRequest(version=1, transactional_id=None, transaction_timeout_ms=0))
        if answer.error_code:
            raise ConnectionRefusedError(f"InitProducerId got error {answer.error_code}")
        return int(answer.producer_id)

    def produce(self, topic: str, batch: bytes, **fields: Any) -> Any:
        return self.call(produce_request(topic, batch, **fields)).responses[0].partition_responses[0]

    def fetch(self, topic: str, offset: int, **fields: Any) -> Any:
        return self.call(fetch_request(topic, offset, **fields)).responses[0].partitions[0]

    def list_offset(self, topic: str, timestamp: int, version: int = 7, read_committed: bool = False) -> Any:
        partition = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition(partition_index=0, timestamp=timestamp)
        topics = [ListOffsetsRequest.ListOffsetsTopic(name=topic, partitions=[partition])]
        request = ListOffsetsRequest(version=version, replica_id=-1, isolation_level=int(read_committed), topics=topics)
        return self.call(request).topics[0].partitions[0]

    def epoch_end(self, topic: str, epoch: int, version: int = 4) -> Any:
        wanted = OffsetForLeaderEpochRequest.OffsetForLeaderTopic
        topics = [wanted(topic=topic, partitions=[wanted.OffsetForLeaderPartition(partition=0, leader_epoch=epoch)])]
        return (
            self.call(OffsetForLeaderEpochRequest(version=version, replica_id=-1, topics=topics))
            .topics[0]
            .partitions[0]
        )


def produce_request(
    topic: str,
    batch: bytes,
    *,
    version: int = 10,
    acks: int = -1,
    timeout_ms: int = 20_000,
    topic_id: Any = None,
    partition: int = 0,
) -> Any:
    partitions = [ProduceRequest.TopicProduceData.PartitionProduceData(index=partition, records=batch)]
    topics = [ProduceRequest.TopicProduceData(name=topic, topic_id=topic_id, partition_data=partitions)]
    return ProduceRequest(version=version, transactional_id=None, acks=acks, timeout_ms=timeout_ms, topic_data=topics)


def fetch_request(
    topic: str,
    offset: int | Mapping[int, int],
    *,
    version: int = 12,
    wait_ms: int = 0,
    max_bytes: int = 1 << 20,
    epoch: int = -1,
    topic_id: Any = None,
    forget: Sequence[int] = (),
    **fields: Any,
) -> Any:
    """`offset` is the first partition's, or one for each partition. `max_bytes` limits each, and the whole reply."""
    partitions = [
        FetchRequest.FetchTopic.FetchPartition(
            partition=index, current_leader_epoch=epoch, fetch_offset=start, partition_max_bytes=max_bytes
        )
        for index, start in ({0: offset} if isinstance(offset, int) else offset).items()
    ]
    named = {"topic": topic, "topic_id": topic_id}
    return FetchRequest(
        version=version,
        max_wait_ms=wait_ms,
        max_bytes=max_bytes,
        topics=[FetchRequest.FetchTopic(**named, partitions=partitions)] if partitions else [],
        forgotten_topics_data=[FetchRequest.ForgottenTopic(**named, partitions=list(forget))] if forget else [],
        **{"min_bytes": 1, **fields},
    )


def record_batch(
    values: Sequence[bytes],
    producer_id: int = -1,
    sequence: int = -1,
    *,
    times: Sequence[int] = (),
    transactional: bool = False,
) -> bytes:
    builder = DefaultRecordBatchBuilder(2, 0, transactional, producer_id, min(producer_id, 0), sequence, 1 << 30)
    for offset, value in enumerate(values):
        builder.append(offset, times[offset] if times else time.time_ns() // 1_000_000, None, value, [])
    return bytes(builder.build())


def batches(fetched: Any) -> list[Any]:
    return list(MemoryRecords(bytes(fetched.records or b"")))


def values(fetched: Any) -> list[bytes]:
    return [record.value for batch in batches(fetched) for record in batch]


class MongoConnection(Connection):
    """A reply's cluster times differ even where the answer is the same, so they are kept apart, in `times`."""

    times: Document

    def receive(self) -> Document:
        message = self.read(int.from_bytes(self.read(4), "little") - 4)
        reply = bson.decode(message[17:])  # After the header, the flags and the section's kind.
        self.times = {name: reply.pop(name) for name in ("operationTime", "$clusterTime") if name in reply}
        return reply

    def call(self, command: Document) -> Document:
        self.socket.sendall(op_msg(bson.encode(command)))
        return self.receive()


def op_msg(body: bytes, *, sections: bytes = b"", flags: int = 0, opcode: int = OP_MSG) -> bytes:
    payload = struct.pack("<IB", flags, 0) + body + sections
    return struct.pack("<iiii", 16 + len(payload), 7, 0, opcode) + payload


def document_sequence(name: str, documents: Sequence[bytes]) -> bytes:
    payload = name.encode() + b"\0" + b"".join(documents)
    return struct.pack("<Bi", 1, 4 + len(payload)) + payload
