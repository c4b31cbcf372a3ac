"""Writers that go on until a full disk refuses them, and remember what was acknowledged."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from confluent_kafka import KafkaError, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from harness.clients import Addresses, Document, Servers, consume, mongo_client, reaching
from harness.manifests import DATABASE
from harness.processes import CommandError, run
from harness.waiting import wait_for

MIB = 1 << 20
OUT_OF_DISK_SPACE = 14031
PIECE_BYTES = 128 << 10
BURST = 32


class Volume:
    """A tmpfs, which is as small as a test wants and can grow."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._clutter = path / "clutter"

    def resize(self, mebibytes: int) -> None:
        run("mount", "-o", f"remount,size={mebibytes}m", self.path)

    def free(self) -> int:
        found = os.statvfs(self.path)
        return found.f_bavail * found.f_frsize

    def clutter(self, leaving: int = 0) -> None:
        """Takes the room, as another program would."""
        with self._clutter.open("ab", buffering=0) as file:
            while (excess := self.free() - leaving) > 0:
                file.write(bytes(min(excess, MIB)))

    def tidy(self) -> None:
        self._clutter.unlink()


@contextmanager
def volume(path: Path, mebibytes: int) -> Iterator[Volume]:
    path.mkdir(parents=True)
    try:
        run("mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "ballast-test", path)
    except CommandError as error:
        pytest.skip(f"cannot mount a small disk; run the test as root, or under `unshare -rm`: {error}")
    try:
        yield Volume(path)
    finally:
        run("umount", "--lazy", path)


class TopicFiller:
    """Writes to partition 0."""

    def __init__(self, bootstrap: Servers, topic: str) -> None:
        self.bootstrap, self.topic = bootstrap, topic
        self.acknowledged: dict[int | None, bytes | None] = {}
        self._producer = Producer({**reaching(bootstrap), "acks": "all", "retries": 0, "log_level": 2})

    def write(self, pieces: int = 1) -> set[int]:
        """Returns the error codes."""
        errors: set[int] = set()

        def note(error: KafkaError | None, message: Message) -> None:
            if error:
                errors.add(error.code())
            else:
                self.acknowledged[message.offset()] = message.value()

        for _ in range(pieces):
            self._producer.produce(self.topic, os.urandom(PIECE_BYTES), partition=0, on_delivery=note)
        assert self._producer.flush(30) == 0, "a write hangs"
        return errors

    def is_refused(self) -> bool:
        return KafkaError.KAFKA_STORAGE_ERROR in self.write(BURST)

    def lost(self) -> list[int | None]:
        found = {message.offset(): message.value() for message in consume(self.bootstrap, self.topic, [0])[0]}
        return [offset for offset, value in self.acknowledged.items() if found.get(offset) != value]


class CollectionFiller:
    def __init__(self, collection: Collection[Document]) -> None:
        self.collection = collection
        self.acknowledged: dict[int, bytes] = {}
        self._ids = count()

    def write(self, pieces: int = 1) -> OperationFailure | None:
        """Returns the refusal of a full disk."""
        documents = {next(self._ids): os.urandom(PIECE_BYTES) for _ in range(pieces)}
        try:
            self.collection.insert_many([{"_id": key, "data": data} for key, data in documents.items()])
        except OperationFailure as error:
            if error.code != OUT_OF_DISK_SPACE:
                raise
            return error
        self.acknowledged |= documents
        return None

    def fill(self) -> None:
        """A node is full for a moment before it has trimmed its log."""

        def stays_refused() -> bool:
            if not self.write(8):
                return False
            time.sleep(2)
            return bool(self.write())

        wait_for("inserts to be refused", stays_refused, 90, interval=0)

    def lost(self) -> list[int]:
        found = {document["_id"]: document["data"] for document in self.collection.find()}
        return [key for key, data in self.acknowledged.items() if found.get(key) != data]


class Fillers:
    """Both, on the topic and the collection `bulk`, with answers that can cross to another process."""

    def __init__(self, addresses: Addresses) -> None:
        self._addresses, self._client = addresses, mongo_client(addresses.mongo_uri)
        self._records = TopicFiller(addresses.kafka, "bulk")
        self._documents = CollectionFiller(self._client[DATABASE].bulk)

    def __enter__(self) -> "Fillers":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def fill(self, topic: str = "bulk") -> None:
        records = self._records if topic == "bulk" else TopicFiller(self._addresses.kafka, topic)
        wait_for("records to be refused", records.is_refused, 90, interval=0)
        self._documents.fill()

    def insert(self, mebibytes: int) -> None:
        for _ in range(mebibytes):
            assert self._documents.write(MIB // PIECE_BYTES) is None

    def delete_topic(self, topic: str) -> None:
        admin = AdminClient(self._addresses.kafka)
        admin.delete_topics([topic])[topic].result(60)

    def can_write(self) -> bool:
        return not self._records.write() and not self._documents.write()

    def lost(self) -> list[int | None]:
        return [*self._records.lost(), *self._documents.lost()]

    def create_topic(self, topic: str) -> None:
        admin = AdminClient(self._addresses.kafka)
        admin.create_topics([NewTopic(topic, 1)])[topic].result(60)
