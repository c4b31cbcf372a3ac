"""A transactional producer that sends single requests, and keeps no rule of the protocol by itself."""

import time
from typing import Any

from kafka.protocol.admin import DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest
from kafka.protocol.consumer import OffsetFetchRequest
from kafka.protocol.metadata import FindCoordinatorRequest
from kafka.protocol.producer import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
    TxnOffsetCommitRequest,
    WriteTxnMarkersRequest,
)
from kafka.record.default_records import DefaultRecordBatchBuilder

from harness.waiting import wait_for
from harness.wire import KafkaConnection, fetch_request, produce_request

GROUP, TRANSACTION = 0, 1
# No leader, the coordinator's three, too few replicas, and a transaction that is still ending.
PASSING = {6, 14, 15, 16, 19, 51}


def ports(bootstrap: str) -> list[int]:
    return [int(address.rpartition(":")[2]) for address in bootstrap.split(",")]


def call(port: int, request: Any) -> Any:
    with KafkaConnection(port) as connection:
        return connection.call(request)


def call_any(bootstrap: str, request: Any) -> Any:
    for port in ports(bootstrap):
        try:
            return call(port, request)
        except ConnectionError:
            continue
    raise ConnectionRefusedError(f"no node of {bootstrap} answers")


def settled(ask: Any, code: str = "error_code") -> Any:
    """The first answer of `ask` that is no passing fault."""

    def probe() -> Any:
        answer = ask()
        return None if getattr(answer, code) in PASSING else answer

    return wait_for("a final answer", probe, interval=0.02, ignore=(ConnectionError,))


def coordinator(bootstrap: str, key: str, kind: int = TRANSACTION) -> Any:
    return settled(lambda: call_any(bootstrap, FindCoordinatorRequest(version=3, key=key, key_type=kind)))


def call_leader(bootstrap: str, topic: str, request: Any) -> Any:
    """Asks the leader of the topic's first partition."""
    return call(leader_port(bootstrap, topic), request)


def leader_port(bootstrap: str, topic: str) -> int:
    for port in ports(bootstrap):
        try:
            with KafkaConnection(port) as connection:
                metadata = connection.metadata(topic)
        except ConnectionError:
            continue
        leaders = [found.leader_id for found in metadata.topics[0].partitions if found.partition_index == 0]
        for broker in metadata.brokers:
            if broker.node_id in leaders:
                return int(broker.port)
    raise ConnectionRefusedError(f"{topic} has no leader")


def fetch_committed(bootstrap: str, topic: str, offset: int = 0) -> Any:
    request = fetch_request(topic, offset)
    request.isolation_level = 1
    return settled(lambda: call_leader(bootstrap, topic, request).responses[0].partitions[0])


def describe_producers(bootstrap: str, topic: str) -> Any:
    topics = [DescribeProducersRequest.TopicRequest(name=topic, partition_indexes=[0])]
    request = DescribeProducersRequest(version=0, topics=topics)
    return settled(lambda: call_leader(bootstrap, topic, request).topics[0].partitions[0]).active_producers


def list_transactions(bootstrap: str, **filters: Any) -> list[Any]:
    """Each node's answer."""
    request = ListTransactionsRequest(version=2, **{"state_filters": [], "producer_id_filters": [], **filters})
    return [settled(lambda port=port: call(port, request)) for port in ports(bootstrap)]


def stable_offset(bootstrap: str, group: str, topic: str) -> tuple[int, int]:
    """The error code and the offset that a read_committed consumer of the group would start from."""
    topics = [OffsetFetchRequest.OffsetFetchRequestTopic(name=topic, partition_indexes=[0])]
    request = OffsetFetchRequest(version=7, group_id=group, topics=topics, require_stable=True)
    found = settled(lambda: call(coordinator(bootstrap, group, GROUP).port, request)).topics[0].partitions[0]
    return found.error_code, found.committed_offset


class RawProducer:
    """Writes to first partitions. Methods return the error code, after retrying the passing faults.

    With `bumps` it sends the versions of KIP-890's second part, and otherwise the last ones before them.
    """

    def __init__(self, bootstrap: str, name: str, *, bumps: bool = False, timeout_ms: int = 60_000) -> None:
        self.bootstrap, self.name, self.bumps, self.timeout_ms = bootstrap, name, bumps, timeout_ms
        self.id = self.epoch = -1

    def init(self, version: int = 5, *, claims: bool = False) -> int:
        claimed = {"producer_id": self.id, "producer_epoch": self.epoch} if claims else {}
        request = InitProducerIdRequest(
            version=version, transactional_id=self.name, transaction_timeout_ms=self.timeout_ms, **claimed
        )
        return self._adopt(settled(lambda: self._ask(request)))

    def add(self, *topics: str, version: int = 3) -> list[int]:
        request = AddPartitionsToTxnRequest(
            version=version,
            v3_and_below_transactional_id=self.name,
            v3_and_below_producer_id=self.id,
            v3_and_below_producer_epoch=self.epoch,
            v3_and_below_topics=[
                AddPartitionsToTxnRequest.AddPartitionsToTxnTopic(name=topic, partitions=[0]) for topic in topics
            ],
        )

        def probe() -> list[int] | None:
            results = self._ask(request).results_by_topic_v3_and_below
            codes = {result.name: result.results_by_partition[0].partition_error_code for result in results}
            return None if PASSING & set(codes.values()) else [codes[topic] for topic in topics]

        return wait_for("a final answer", probe, interval=0.02, ignore=(ConnectionError,))

    def produce_request(self, topic: str, value: bytes, sequence: int, version: int | None = None) -> Any:
        builder = DefaultRecordBatchBuilder(2, 0, True, self.id, self.epoch, sequence, 1 << 20)
        builder.append(0, time.time_ns() // 1_000_000, None, value, [])
        request = produce_request(topic, bytes(builder.build()), version=version or (12 if self.bumps else 11))
        request.transactional_id = self.name
        return request

    def produce(self, topic: str, value: bytes, sequence: int, version: int | None = None) -> int:
        request = self.produce_request(topic, value, sequence, version)
        answer = settled(lambda: call_leader(self.bootstrap, topic, request).responses[0].partition_responses[0])
        return int(answer.error_code)

    def add_offsets(self, group: str, version: int = 4) -> int:
        request = AddOffsetsToTxnRequest(version=version, group_id=group, **self._fields())
        return int(settled(lambda: self._ask(request)).error_code)

    def commit_offset(self, group: str, topic: str, offset: int, version: int | None = None) -> int:
        wanted = TxnOffsetCommitRequest.TxnOffsetCommitRequestTopic
        partition = wanted.TxnOffsetCommitRequestPartition(partition_index=0, committed_offset=offset)
        request = TxnOffsetCommitRequest(
            version=(5 if self.bumps else 4) if version is None else version,
            group_id=group,
            topics=[wanted(name=topic, partitions=[partition])],
            **self._fields(),
        )
        answer = settled(lambda: call(coordinator(self.bootstrap, group, GROUP).port, request).topics[0].partitions[0])
        return int(answer.error_code)

    def end(self, *, commits: bool, version: int | None = None) -> int:
        version = (5 if self.bumps else 4) if version is None else version
        request = EndTxnRequest(version=version, committed=commits, **self._fields())
        answer = settled(lambda: self._ask(request))
        return self._adopt(answer) if version >= 5 else int(answer.error_code)

    def describe(self) -> Any:
        request = DescribeTransactionsRequest(version=0, transactional_ids=[self.name])
        return settled(lambda: self._ask(request).transaction_states[0])

    def wait_until(self, state: str) -> None:
        wait_for(f"{self.name} to be {state}", lambda: self.describe().transaction_state == state, interval=0.02)

    def write_marker(self, topic: str, *, commits: bool = False, coordinator_epoch: int = 0) -> int:
        """What an admin client's abortTransaction sends."""
        marker = WriteTxnMarkersRequest.WritableTxnMarker(
            producer_id=self.id,
            producer_epoch=self.epoch,
            transaction_result=commits,
            topics=[WriteTxnMarkersRequest.WritableTxnMarker.WritableTxnMarkerTopic(name=topic, partition_indexes=[0])],
            coordinator_epoch=coordinator_epoch,
        )
        request = WriteTxnMarkersRequest(version=1, markers=[marker])
        answer = settled(lambda: call_leader(self.bootstrap, topic, request).markers[0].topics[0].partitions[0])
        return int(answer.error_code)

    def _fields(self) -> dict[str, Any]:
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    def _ask(self, request: Any) -> Any:
        return call(coordinator(self.bootstrap, self.name).port, request)

    def _adopt(self, answer: Any) -> int:
        if not answer.error_code:
            self.id, self.epoch = answer.producer_id, answer.producer_epoch
        return int(answer.error_code)
