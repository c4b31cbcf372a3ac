"""Clients that use documents as registers, and record a history for `linearizability`."""

import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from harness.clients import IMPATIENT_MONGO, Document, mongo_client
from harness.linearizability import Operation
from harness.manifests import DATABASE
from harness.racing import repeating
from harness.waiting import wait_for

# A client that gives up soon goes on to try a stale leader with other requests.
IMPATIENT: dict[str, Any] = {**IMPATIENT_MONGO, "socketTimeoutMS": 1500, "serverSelectionTimeoutMS": 1500}
PAUSE_SECONDS = 0.02


class Registers:
    """The documents `{_id: <register>, value}`, whose value is None at first. Each write has a value of its own."""

    def __init__(self, collection: Collection[Document], count: int) -> None:
        collection.insert_many({"_id": register, "value": None} for register in range(count))
        self.history: list[Operation] = []
        self._name, self._count = collection.name, count
        self._values = itertools.count()
        self._latest: dict[int, Any] = dict.fromkeys(range(count))

    def read(self, collection: Collection[Document], register: int) -> None:
        began = time.monotonic()
        document = collection.find_one({"_id": register})
        value = self._latest[register] = document["value"] if document else "missing"
        self.history.append(Operation(register, "read", value, began, time.monotonic()))

    def write(self, collection: Collection[Document], register: int) -> None:
        self._update(collection, Operation(register, "write", next(self._values), time.monotonic(), None), {})

    def swap(self, collection: Collection[Document], register: int) -> None:
        expected = self._latest[register]
        operation = Operation(register, "swap", next(self._values), time.monotonic(), None, expected)
        self._update(collection, operation, {"value": expected})

    def _update(self, collection: Collection[Document], operation: Operation, condition: Document) -> None:
        try:
            result = collection.update_one(
                {"_id": operation.register, **condition}, {"$set": {"value": operation.value}}
            )
            operation = replace(operation, ended=time.monotonic())
            if not result.matched_count:
                assert condition, f"{operation} found no document"
                operation = replace(operation, kind="mismatch")
        finally:
            self.history.append(operation)

    @contextmanager
    def raced(self, uris: Sequence[str], **options: Any) -> Iterator[Callable[..., None]]:
        """Runs a reader and a writer through each URI. Gives a function that waits until the clients of the URIs with
        the given positions have had further answers."""
        answers = [0] * (2 * len(uris))

        def act(client: int, collection: Collection[Document], draw: random.Random, _: int) -> None:
            request = draw.choice([self.write, self.swap]) if client % 2 else self.read
            try:
                request(collection, draw.randrange(self._count))
                answers[client] += 1
            except PyMongoError:
                pass
            time.sleep(draw.uniform(0, PAUSE_SECONDS))

        def advance(*positions: int) -> None:
            goals = {client: count + 15 for client, count in enumerate(answers) if client // 2 in positions}
            wait_for(f"answers through {positions}", lambda: all(answers[it] >= goals[it] for it in goals), 90)

        with ExitStack() as stack:
            steps = []
            for client in range(len(answers)):
                connected = stack.enter_context(mongo_client(uris[client // 2], **IMPATIENT | options))
                steps.append(partial(act, client, connected[DATABASE][self._name], random.Random(client)))
            stack.enter_context(repeating(*steps))
            yield advance
