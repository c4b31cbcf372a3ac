"""Asks real MongoDB for the answers of cases: `e2e/python -m recorded.record FILE...` fills them in again."""

import sys
import tempfile
import uuid
from pathlib import Path

from harness.clients import Document
from harness.mongo_peer import MongoPeer
from recorded.replay import CASES, Replay, connect, dumps, read_cases


def record(area: str, cases: list[Document], uri: str) -> None:
    """Replaces the file of `area`. The server needs two shards."""
    lines = [dumps(_answered(case, uri)) + "\n" for case in cases]
    (CASES / f"{area}.jsonl").write_text("".join(lines), encoding="utf-8")


def _answered(case: Document, uri: str) -> Document:
    key, splits, seed = case.get("key"), case.get("splits", []), case.get("seed", [])
    case = {"name": case["name"], "key": key, "splits": splits, "seed": seed, "commands": case["commands"]}
    database = f"case{uuid.uuid4().hex}"
    with connect(uri) as client:
        replay = Replay(client, case | {"database": database})
        replay.create()
        answers = [replay.answer(step) for step in replay.steps()]
        client.drop_database(database)
    if seed and (seeded := answers.pop(0)) != {"n": len(seed)}:
        raise ValueError(f"MongoDB refused the seed of {case['name']}: {seeded}")
    final = answers.pop()
    commands = [step | {"expect": answer} for step, answer in zip(case["commands"], answers, strict=True)]
    is_unchanged = dumps(final) == dumps({"docs": sorted(seed, key=dumps)})
    return case | {"commands": commands, "final": "seed" if is_unchanged else final}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, MongoPeer(Path(folder), shards=2, copies=1) as peer:
        for file in map(Path, sys.argv[1:]):
            record(file.stem, read_cases(file), peer.uri)
