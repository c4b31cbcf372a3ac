"""Real clients that write steadily through faults, and then check what can be read."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Self

from confluent_kafka import KafkaError, Message, Producer
from pymongo.errors import ConnectionFailure, DuplicateKeyError, OperationFailure

from harness.clients import (
    IMPATIENT_KAFKA,
    IMPATIENT_MONGO,
    Addresses,
    Servers,
    consume,
    mongo_client,
    partition_leaders,
    reaching,
)
from harness.history import History, longest_gap
from harness.manifests import DATABASE
from harness.waiting import wait_for

LIFETIME_SECONDS = 1200
MONGO_WRITERS = 3
MAX_CLIENTS = 16
WRITES_PER_DOCUMENT = 3

Steps = Callable[[float], Iterator[None]]


class TopicWriter:
    """An idempotent acks=all producer that numbers the records of every partition."""

    def __init__(self, servers: Servers, topic: str) -> None:
        self.servers, self.topic = servers, topic
        self.histories = {partition: History() for partition in partition_leaders(servers, topic)}
        self.key = f"workload-{time.time_ns()}".encode()
        self._offsets: dict[tuple[int, int], int | None] = {}
        self._failures: list[str] = []

    def write(self, steps: Steps) -> None:
        settings = {**reaching(self.servers), "enable.idempotence": True, "acks": "all"}
        producer = Producer({**settings, **IMPATIENT_KAFKA})
        for _ in steps(0.02):
            for partition, history in self.histories.items():
                number = history.next_number()
                report = partial(self._delivered, partition, number)
                producer.produce(self.topic, b"%d" % number, self.key, partition, on_delivery=report)
            producer.poll(0)
        if waiting := producer.flush(60):
            self._failures.append(f"{waiting} records got no answer")

    def _delivered(self, partition: int, number: int, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failures.append(f"record {number} of partition {partition} failed: {error}")
        else:
            self._offsets[partition, number] = message.offset()
            self.histories[partition].acknowledged[number] = time.monotonic()

    def violations(self) -> list[str]:
        found = self._failures[:10]
        # A Service sends connections to a dead machine until Kubernetes misses it, and each would hang for 30 s.
        records = consume(self.servers, self.topic, self.histories, socket_connection_setup_timeout_ms=1000)
        for partition, messages in records.items():
            if [message.offset() for message in messages] != list(range(len(messages))):
                found.append(f"partition {partition}: offsets are not consecutive")
            read = [
                (int(message.value() or b""), message.offset()) for message in messages if message.key() == self.key
            ]
            faults = self.histories[partition].violations([number for number, _ in read])
            for number, offset in read:
                # librdkafka gives no offset when a request timed out and a later one showed that it had landed.
                if (told := self._offsets.get((partition, number))) not in (offset, None):
                    faults.append(f"record {number} was acknowledged at offset {told}, but is at {offset}")
            found += [f"partition {partition}: {fault}" for fault in faults[:10]]
        return found


class CollectionWriter:
    """Retryable majority writes, one at a time: an insert, a few `$inc` on that document, and so on.

    Each `$inc` makes a new field, so the fields' order is the order of the writes, and a field's value is how
    often its write was applied. An insert that is applied twice shows as a duplicate key.
    """

    def __init__(self, uri: str, collection: str, name: str) -> None:
        self.uri, self.collection, self.name = uri, collection, name
        self.history = History()
        self._failures: list[str] = []
        #: Those that left a write's outcome unknown, too.
        self.errors: list[str] = []

    def write(self, steps: Steps) -> None:
        with mongo_client(self.uri, w="majority", retryWrites=True, **IMPATIENT_MONGO) as client:
            documents = client[DATABASE][self.collection]
            key, room = "", 0
            for _ in steps(0.005):
                number = self.history.next_number()
                try:
                    if room == 0:
                        key = f"{self.name}-{number}"
                        documents.insert_one({"_id": key, "writer": self.name, f"w{number}": 1})
                        room = WRITES_PER_DOCUMENT
                    elif documents.update_one({"_id": key}, {"$inc": {f"w{number}": 1}}).modified_count != 1:
                        self._failures.append(f"write {number} did not find the acknowledged insert {key}")
                except DuplicateKeyError:
                    self._failures.append(f"the retry of insert {key} was not recognised")
                    room = 0
                except (ConnectionFailure, OperationFailure) as error:
                    self.errors.append(f"{self.name}: write {number}: {error}")
                    if isinstance(error, OperationFailure) and not error.has_error_label("RetryableWriteError"):
                        self._failures.append(f"write {number} failed for good: {error}")
                    room = 0  # The outcome is unknown, so the document may not exist.
                else:
                    self.history.acknowledged[number] = time.monotonic()
                    room -= 1

    def violations(self) -> list[str]:
        with mongo_client(self.uri) as client:
            found = list(client[DATABASE][self.collection].find({"writer": self.name}))
        found.sort(key=lambda document: int(document["_id"].rpartition("-")[2]))
        fields = [field for document in found for field in document.items() if field[0] not in ("_id", "writer")]
        read = [int(name[1:]) for name, times in fields for _ in range(times)]
        return [f"{self.name}: {fault}" for fault in self._failures[:10] + self.history.violations(read)]


class Workload:
    """Writes to a topic and a hashed collection while its context is open, or until `violations` is called."""

    def __init__(self, addresses: Addresses, topic: str = "orders", collection: str = "customers") -> None:
        self._topic = TopicWriter(addresses.kafka, topic)
        names = (f"writer{index}-{time.time_ns()}" for index in range(MONGO_WRITERS))
        self._collections = [CollectionWriter(addresses.mongo_uri, collection, name) for name in names]
        self._partitions = list(self._topic.histories.values())
        self._documents = [writer.history for writer in self._collections]
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(MAX_CLIENTS)
        self._running: list[Future[None]] = []

    def __enter__(self) -> Self:
        self._running = [self._threads.submit(client, self._steps) for client in self._clients()]
        return self

    def _clients(self) -> list[Callable[[Steps], None]]:
        return [self._topic.write, *(writer.write for writer in self._collections)]

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._threads.shutdown()

    def reach(self, addresses: Addresses) -> None:
        """Reads through these from now on, as after the cluster's passwords have changed."""
        self._topic.servers = addresses.kafka
        for writer in self._collections:
            writer.uri = addresses.mongo_uri

    def leaders(self) -> dict[int, int]:
        """The node that leads each partition."""
        return partition_leaders(self._topic.servers, self._topic.topic)

    def wait_for_progress(self, seconds: float = 60) -> None:
        """Returns once every partition, and all but certainly every shard, has acknowledged new writes."""
        marks = [(history, history.sent, 10) for history in self._partitions]
        marks += [(history, history.sent, 20 * WRITES_PER_DOCUMENT) for history in self._documents]

        def has_progressed() -> bool:
            for writer in self._running:
                if writer.done():
                    writer.result()
            return all(history.is_acknowledged_from(number, count) for history, number, count in marks)

        wait_for("new writes to be acknowledged", has_progressed, seconds)

    def violations(self) -> list[str]:
        """Stops writing, reads everything back, and lists each broken promise."""
        self.__exit__()
        for writer in self._running:
            writer.result()
        return self._topic.violations() + [fault for writer in self._collections for fault in writer.violations()]

    def errors(self) -> list[str]:
        """What MongoDB's driver has raised. A record that fails is always a violation."""
        return [error for writer in self._collections for error in writer.errors]

    def gaps(self, since: float) -> dict[str, float]:
        """After `violations`: each client's longest pause that ended after `since` (by `time.monotonic`)."""
        return {"kafka": longest_gap(self._partitions, since), "mongodb": longest_gap(self._documents, since)}

    def _steps(self, pause: float) -> Iterator[None]:
        end = time.monotonic() + LIFETIME_SECONDS
        while not self._stopping.wait(pause) and time.monotonic() < end:
            yield
