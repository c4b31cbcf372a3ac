"""librdkafka and pymongo, set up as the tests need them."""

import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from pymongo import MongoClient

Document = dict[str, Any]

# With their defaults, both clients wait from 20 s to minutes on a server that has gone silent.
IMPATIENT_KAFKA: dict[str, Any] = {
    "socket.timeout.ms": 1500,
    "request.timeout.ms": 1400,
    "socket.connection.setup.timeout.ms": 1000,
    "topic.metadata.refresh.interval.ms": 500,
    "metadata.max.age.ms": 900_000,
    "reconnect.backoff.max.ms": 500,
    "retry.backoff.max.ms": 200,
    "log_level": 2,
}
IMPATIENT_MONGO: dict[str, Any] = {"heartbeatFrequencyMS": 500, "connectTimeoutMS": 1000}


@dataclass(frozen=True)
class Addresses:
    bootstrap: str
    mongo_uri: str


def dotted(settings: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments as Kafka's settings."""
    return {name.replace("_", "."): value for name, value in settings.items()}


def mongo_client(uri: str, **options: Any) -> MongoClient[Document]:
    deadlines: dict[str, Any] = {"serverSelectionTimeoutMS": 20_000, "socketTimeoutMS": 40_000}
    return MongoClient(uri, **deadlines | options)


def partition_leaders(bootstrap: str, topic: str) -> dict[int, int]:
    """Each partition's leader, as librdkafka learns it; -1 where there is none."""
    client = Producer({"bootstrap.servers": bootstrap, "allow.auto.create.topics": False, **IMPATIENT_KAFKA})
    found = client.list_topics(topic, timeout=20).topics[topic]
    if found.error:
        raise KafkaException(found.error)
    return {number: partition.leader for number, partition in found.partitions.items()}


def produce(bootstrap: str, topic: str, records: Iterable[dict[str, Any]], **settings: Any) -> list[Message]:
    """Sends records, given as arguments of `Producer.produce`, and returns their delivery reports."""
    reports: list[Message] = []
    producer = Producer({"bootstrap.servers": bootstrap, **dotted(settings)})
    for record in records:
        producer.produce(topic, on_delivery=lambda _, message: reports.append(message), **record)
    if waiting := producer.flush(60):
        raise TimeoutError(f"{waiting} records got no answer")
    for report in reports:
        if error := report.error():
            raise KafkaException(error)
    return reports


def consume(
    bootstrap: str, topic: str, partitions: Iterable[int], seconds: float = 60, **overrides: Any
) -> dict[int, list[Message]]:
    """Every record of the partitions, from the beginning to the present end."""
    records: dict[int, list[Message]] = {partition: [] for partition in partitions}
    settings: dict[str, Any] = {
        "bootstrap.servers": bootstrap,
        "group.id": "unused",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "check.crcs": True,
        "fetch.wait.max.ms": 50,
        **dotted(overrides),
    }
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in records])
        unfinished, deadline = set(records), time.monotonic() + seconds
        while unfinished:
            if time.monotonic() > deadline:
                raise TimeoutError(f"partitions {sorted(unfinished)} of {topic} did not reach their end")
            for message in consumer.consume(1000, 0.05):
                error, partition = message.error(), message.partition()
                if error is None and partition is not None:
                    records[partition].append(message)
                elif error is not None and error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(partition)
                else:
                    raise KafkaException(error)
    return records


def committed_offsets(bootstrap: str, group: str) -> dict[tuple[str, int], int]:
    """The group's offset for each topic and partition."""
    admin = AdminClient({"bootstrap.servers": bootstrap})
    answer = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)], request_timeout=30)[group]
    return {(found.topic, found.partition): found.offset for found in answer.result(60).topic_partitions}
