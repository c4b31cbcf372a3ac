"""Clients that stay with one node while it is cut off from the others."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from confluent_kafka import KafkaError, Message, Producer
from pymongo.errors import PyMongoError

from harness.clients import Addresses, mongo_client
from harness.manifests import DATABASE

# Enough hashed keys that each of a few shards is all but certain to get one.
KEYS = 32


@dataclass(frozen=True)
class Acknowledged:
    records: int
    documents: int


class Witness:
    """Writes to the given partitions of `orders`, and to every shard of `customers` through one router."""

    def __init__(self, addresses: Addresses, partitions: list[int]) -> None:
        self._partitions = partitions
        settings = {**addresses.kafka, "acks": "all", "retries": 0, "message.timeout.ms": 2000}
        self._producer = Producer({**settings, "log_level": 0})
        self._client = mongo_client(addresses.mongo_uri, w="majority", retryWrites=False, socketTimeoutMS=2000)
        self._documents = self._client[DATABASE].customers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def write(self) -> Acknowledged:
        """Sends one record to each partition and `KEYS` documents, all at once, and waits 2 s for the answers."""
        errors: list[KafkaError | None] = []

        def delivered(error: KafkaError | None, _: Message) -> None:
            errors.append(error)

        for partition in self._partitions:
            self._producer.produce("orders", b"", b"witness", partition, on_delivery=delivered)
        with ThreadPoolExecutor(KEYS) as threads:
            inserted = sum(threads.map(self._insert, range(KEYS)))
        self._producer.flush(10)
        return Acknowledged(sum(error is None for error in errors), inserted)

    def read(self) -> int:
        """How many of `KEYS` reads, spread over the shards, are answered."""
        with ThreadPoolExecutor(KEYS) as threads:
            return sum(threads.map(self._find, range(KEYS)))

    def is_connected(self) -> bool:
        return bool(self._client.admin.command("ping")["ok"])

    def _insert(self, number: int) -> bool:
        try:
            self._documents.insert_one({"_id": f"witness-{time.time_ns()}-{number}"})
        except PyMongoError:
            return False
        return True

    def _find(self, number: int) -> bool:
        try:
            self._documents.find_one({"_id": number})
        except PyMongoError:
            return False
        return True
