"""librdkafka and pymongo, set up as the tests need them."""

import re
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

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


#: A bootstrap list, or librdkafka's settings for reaching a cluster and logging in.
Servers = str | dict[str, Any]


def reaching(servers: Servers) -> dict[str, Any]:
    return {"bootstrap.servers": servers} if isinstance(servers, str) else servers


@dataclass(frozen=True)
class Addresses:
    bootstrap: str
    mongo_uri: str
    #: librdkafka's settings for TLS and login.
    security: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, secret: Path, prefix: str = "") -> Self:
        """From a user's Secret as a folder of files. With the prefix "external-", for clients outside Kubernetes."""
        keys = {file.name: file.read_text() for file in secret.iterdir()}
        properties = dict(line.split("=", 1) for line in keys["client.properties"].splitlines())
        security, uri = {"security.protocol": properties["security.protocol"]}, keys[f"{prefix}mongodb-uri"]
        if "ssl.truststore.certificates" in properties:
            security["ssl.ca.location"] = str(secret / "ca.crt")
            uri += f"&tlsCAFile={secret / 'ca.crt'}"
        if mechanism := properties.get("sasl.mechanism"):
            login = {"mechanism": mechanism, "username": keys["username"], "password": keys["password"]}
            security |= {f"sasl.{name}": value for name, value in login.items()}
        return cls(keys[f"{prefix}kafka-bootstrap"], uri, security)

    @property
    def kafka(self) -> dict[str, Any]:
        """As `Servers`."""
        return {"bootstrap.servers": self.bootstrap, **self.security}

    def at(self, host: str, checks_name: bool = True) -> "Addresses":
        """The same user on the standard ports of another host."""
        uri = re.sub(r"(?<=[/@])[^/@]+(?=/\?)", f"{host}:27017", self.mongo_uri)
        if checks_name:
            return Addresses(f"{host}:9092", uri, self.security)
        unchecked = {**self.security, "ssl.endpoint.identification.algorithm": "none"}
        return Addresses(f"{host}:9092", f"{uri}&tlsAllowInvalidHostnames=true", unchecked)


def dotted(settings: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments as Kafka's settings."""
    return {name.replace("_", "."): value for name, value in settings.items()}


def mongo_client(uri: str, **options: Any) -> MongoClient[Document]:
    deadlines: dict[str, Any] = {"serverSelectionTimeoutMS": 20_000, "socketTimeoutMS": 40_000}
    return MongoClient(uri, **deadlines | options)


def partition_leaders(servers: Servers, topic: str) -> dict[int, int]:
    """Each partition's leader, as librdkafka learns it; -1 where there is none."""
    client = Producer({**reaching(servers), "allow.auto.create.topics": False, **IMPATIENT_KAFKA})
    found = client.list_topics(topic, timeout=20).topics[topic]
    if found.error:
        raise KafkaException(found.error)
    return {number: partition.leader for number, partition in found.partitions.items()}


def produce(servers: Servers, topic: str, records: Iterable[dict[str, Any]], **settings: Any) -> list[Message]:
    """Sends records, given as arguments of `Producer.produce`, and returns their delivery reports."""
    reports: list[Message] = []
    producer = Producer({**reaching(servers), **dotted(settings)})
    for record in records:
        producer.produce(topic, on_delivery=lambda _, message: reports.append(message), **record)
    if waiting := producer.flush(60):
        raise TimeoutError(f"{waiting} records got no answer")
    for report in reports:
        if error := report.error():
            raise KafkaException(error)
    return reports


def consume(
    servers: Servers, topic: str, partitions: Iterable[int], seconds: float = 60, **overrides: Any
) -> dict[int, list[Message]]:
    """Every record of the partitions, from the beginning to the present end."""
    records: dict[int, list[Message]] = {partition: [] for partition in partitions}
    settings: dict[str, Any] = {
        **reaching(servers),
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


def committed_offsets(servers: Servers, group: str) -> dict[tuple[str, int], int]:
    """The group's offset for each topic and partition."""
    admin = AdminClient(reaching(servers))
    answer = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)], request_timeout=30)[group]
    return {(found.topic, found.partition): found.offset for found in answer.result(60).topic_partitions}
