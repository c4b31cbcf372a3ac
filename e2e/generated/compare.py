"""Sends the commands of one seed to MongoDB and to Ballast, and reports where the answers differ."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from random import Random

from generated import pipelines, queries, updates, values
from generated.expressions import Expressions
from harness.clients import Document
from recorded.replay import Replay, agrees, connect, dumps, loads

DOCUMENTS = 24
COMMANDS = 40
KEYS: tuple[Document | None, ...] = (None, {"_id": "hashed"}, {"k": "hashed"})


def _expression(random: Random, documents: list[Document]) -> Document:
    """On one document, so that only one error is possible."""
    only = {"$match": {"_id": random.choice(documents)["_id"]}}
    project = {"$project": {"r": Expressions(random).anything(random.randint(1, 2))}}
    return {"run": {"aggregate": "c", "pipeline": [only, project], "cursor": {}}}


KINDS: dict[str, Callable[[Random, list[Document]], Document]] = {
    "query": lambda random, _: queries.read(random),
    "index": lambda random, _: queries.read(random),
    "update": updates.write,
    "expression": _expression,
    "pipeline": lambda random, _: pipelines.aggregate(random),
}


class Comparison:
    """Holds MongoDB's and Ballast's collection for each shard key. Seeds reuse them, as making one is slow."""

    def __init__(self, pairs: list[tuple[Replay, Replay]]) -> None:
        self._pairs = pairs

    def differences(self, kind: str, seed: int) -> Iterator[str]:
        random, (mongodb, ballast) = Random(f"{kind} {seed}"), self._pairs[seed % len(self._pairs)]
        documents = values.documents(random, DOCUMENTS)
        if kind == "pipeline":
            documents = values.without_extremes(documents)
        ballast.answer({"run": {"dropIndexes": "c", "index": "*"}})
        _fill(mongodb, documents)
        _fill(ballast, documents)
        if kind == "index" or (kind != "query" and seed % 2):
            # Only Ballast gets them, as they may not change any answer. Some cannot be built, which is no difference.
            for _ in range(8):
                ballast.answer({"run": {"createIndexes": "c", "indexes": [queries.index(random)]}})
        steps = [KINDS[kind](random, documents) for _ in range(COMMANDS)]
        for step in [*steps, {"run": {"find": "c"}}]:
            want, got = mongodb.answer(step), ballast.answer(step)
            if not agrees(got, want):
                yield _report(f"{kind} {seed}", step["run"], want, got, mongodb.errors + ballast.errors, documents)
                if kind == "update":
                    return


@contextmanager
def comparison(mongodb_uri: str, ballast_uri: str) -> Iterator[Comparison]:
    with ExitStack() as stack:

        def collection(uri: str, key: Document | None) -> Replay:
            client, database = stack.enter_context(connect(uri)), f"generated{uuid.uuid4().hex}"
            # The seed tells the replay which ObjectIds no server has made.
            replay = Replay(client, {"database": database, "key": key, "seed": list(values.OTHERS), "commands": []})
            replay.create()
            stack.callback(client.drop_database, database)
            return replay

        yield Comparison([(collection(mongodb_uri, key), collection(ballast_uri, key)) for key in KEYS])


def _fill(server: Replay, documents: list[Document]) -> None:
    server.answer({"run": {"delete": "c", "deletes": [{"q": {}, "limit": 0}]}})
    inserted = server.answer({"run": {"insert": "c", "documents": documents, "ordered": False}})
    if inserted != {"n": len(documents)}:
        raise ValueError(f"the documents were refused: {server.errors}")


def _report(name: str, run: Document, want: Document, got: Document, errors: list[str], seed: list[Document]) -> str:
    """Leaves out the documents that both gave, and shows an input that the rest came from."""
    theirs, ours = ([dumps(document) for document in answer.get("docs", [])] for answer in (want, got))
    if theirs and ours and set(theirs) != set(ours):
        want = {"only": [loads(text) for text in theirs if text not in ours]}
        got = {"only": [loads(text) for text in ours if text not in theirs]}
    shown = dumps([run, want, got])
    inputs = [document for document in seed if any(f'"_id":{document["_id"]}{end}' in shown for end in ",}")]
    lines = [f"{name}: {dumps(run)}", f"MongoDB: {dumps(want)}", f"Ballast: {dumps(got)}"]
    return "\n  ".join([*lines, f"errors: {errors}", f"seeded: {dumps(inputs[:2])}"])
