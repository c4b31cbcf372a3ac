"""A consumer group that is behind."""

from typing import Self

from confluent_kafka import Consumer, TopicPartition

from harness.clients import Servers, produce, reaching


class Laggard:
    def __init__(self, servers: Servers, topic: str, group: str) -> None:
        self._servers, self._topic = servers, topic
        self._consumer = Consumer({**reaching(servers), "group.id": group})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def fall_behind(self, count: int) -> None:
        """Writes records to partition 0, and commits the offset of the first."""
        first = produce(self._servers, self._topic, [{"value": b"x", "partition": 0}] * count)[0].offset()
        assert first is not None
        self._consumer.commit(offsets=[TopicPartition(self._topic, 0, first)], asynchronous=False)
