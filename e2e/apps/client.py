"""confluent-kafka and kafka-python, with the command line that harness/apps.py describes."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import confluent_kafka
import kafka

Records = Sequence[Sequence[bytes | None]]


def output(key: bytes | None, value: bytes | None) -> None:
    sys.stdout.buffer.write(b"%s:%s\n" % (key, value))


@dataclass
class Confluent:
    bootstrap: str
    protocol: str

    def produce(self, topic: str, records: Records) -> None:
        self._send(confluent_kafka.Producer({"bootstrap.servers": self.bootstrap}), topic, records)

    def transact(self, topic: str, records: Records, commit: bool) -> None:
        producer = self._begin(topic, records)
        (producer.commit_transaction if commit else producer.abort_transaction)()

    def consume(self, topic: str, group: str, count: int) -> None:
        with closing(self._subscribe(topic, group, auto_commit=True)) as consumer:
            for key, value in self._read(consumer, count):
                output(key, value)
            consumer.commit(asynchronous=False)

    def copy(self, topic: str, group: str, count: int, target: str) -> None:
        with closing(self._subscribe(topic, group, auto_commit=False)) as consumer:
            producer = self._begin(target, self._read(consumer, count))
            positions = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
            producer.commit_transaction()

    def _begin(self, topic: str, records: Records) -> confluent_kafka.Producer:
        producer = confluent_kafka.Producer({"bootstrap.servers": self.bootstrap, "transactional.id": topic})
        producer.init_transactions()
        producer.begin_transaction()
        self._send(producer, topic, records)
        return producer

    def _send(self, producer: confluent_kafka.Producer, topic: str, records: Records) -> None:
        for key, value in records:
            producer.produce(topic, value, key, on_delivery=lambda error, _: self._check(error))
        producer.flush()

    def _subscribe(self, topic: str, group: str, auto_commit: bool) -> confluent_kafka.Consumer:
        settings: dict[str, Any] = {"group.id": group, "group.protocol": self.protocol, "auto.offset.reset": "earliest"}
        settings |= {"bootstrap.servers": self.bootstrap, "enable.auto.commit": auto_commit}
        consumer = confluent_kafka.Consumer(settings)
        consumer.subscribe([topic])
        return consumer

    def _read(self, consumer: confluent_kafka.Consumer, count: int) -> Records:
        messages = consumer.consume(count)
        for message in messages:
            self._check(message.error())
        return [(message.key(), message.value()) for message in messages]

    def _check(self, error: confluent_kafka.KafkaError | None) -> None:
        if error:
            raise confluent_kafka.KafkaException(error)


@dataclass
class KafkaPython:
    brokers: list[str]

    def produce(self, topic: str, records: Records) -> None:
        with closing(kafka.KafkaProducer(**self._access())) as producer:
            self._send(producer, topic, records)

    def transact(self, topic: str, records: Records, commit: bool) -> None:
        with closing(self._begin(topic, records)) as producer:
            (producer.commit_transaction if commit else producer.abort_transaction)()

    def consume(self, topic: str, group: str, count: int) -> None:
        with closing(self._subscribe(topic, group, auto_commit=True)) as consumer:
            for message in islice(consumer, count):
                output(message.key, message.value)
            consumer.commit()

    def copy(self, topic: str, group: str, count: int, target: str) -> None:
        with closing(self._subscribe(topic, group, auto_commit=False)) as consumer:
            records = [(message.key, message.value) for message in islice(consumer, count)]
            positions = {at: kafka.OffsetAndMetadata(consumer.position(at), "", -1) for at in consumer.assignment()}
            with closing(self._begin(target, records)) as producer:
                producer.send_offsets_to_transaction(positions, consumer.group_metadata())
                producer.commit_transaction()

    def _access(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"bootstrap_servers": self.brokers}
        if secret := os.environ.get("SECRET"):
            settings |= {f"sasl_plain_{key}": Path(secret, key).read_text() for key in ("username", "password")}
            settings |= {"security_protocol": "SASL_SSL", "sasl_mechanism": "SCRAM-SHA-512"}
            settings["ssl_cafile"] = f"{secret}/ca.crt"
        return settings

    def _begin(self, topic: str, records: Records) -> Any:
        producer = kafka.KafkaProducer(**self._access(), transactional_id=topic)
        producer.init_transactions()
        producer.begin_transaction()
        self._send(producer, topic, records)
        return producer

    def _send(self, producer: Any, topic: str, records: Records) -> None:
        for answer in [producer.send(topic, value, key) for key, value in records]:
            answer.get()

    def _subscribe(self, topic: str, group: str, auto_commit: bool) -> Any:
        settings = {"group_id": group, "auto_offset_reset": "earliest", "isolation_level": "read_committed"}
        return kafka.KafkaConsumer(topic, **self._access(), enable_auto_commit=auto_commit, **settings)


def read_input() -> Records:
    return [line.split(b":", 1) for line in sys.stdin.buffer.read().splitlines()]


def main(variant: str, bootstrap: str, *command: str) -> None:
    client = KafkaPython(bootstrap.split(",")) if variant == "kafka-python" else Confluent(bootstrap, variant)
    match command:
        case "produce", topic:
            client.produce(topic, read_input())
        case ("commit" | "abort") as end, topic:
            client.transact(topic, read_input(), end == "commit")
        case "consume", topic, group, count:
            client.consume(topic, group, int(count))
        case "copy", topic, group, count, target:
            client.copy(topic, group, int(count), target)
        case _:
            sys.exit(f"no such command: {command}")


if __name__ == "__main__":
    main(*sys.argv[1:])
