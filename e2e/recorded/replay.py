"""Replays one recorded case. docs/testing.md describes the format."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bson import DatetimeConversion, Int64, ObjectId, json_util
from pymongo import MongoClient

from harness import manifests
from harness.clients import Document

EXTENDED_JSON = json_util.CANONICAL_JSON_OPTIONS.with_options(datetime_conversion=DatetimeConversion.DATETIME_MS)
UNSUPPORTED = re.compile(r"not supported|unsupported|no such command", re.IGNORECASE)
READS = ("find", "count", "distinct", "listIndexes", "listCollections")


def dumps(value: Any) -> str:
    """Canonical Extended JSON, except that an int32 is a plain number."""
    text = json_util.dumps(value, json_options=EXTENDED_JSON, separators=(",", ":"), ensure_ascii=False)
    return re.sub(r'\{"\$numberInt":"(-?\d+)"\}', r"\1", text)


def loads(text: str) -> Any:
    """The inverse of `dumps`; it keeps the $regex query operator as a document."""
    return json.loads(text, object_hook=lambda d: d if "$regex" in d else json_util.object_hook(d, EXTENDED_JSON))


def load_cases() -> list[Document]:
    """Each gets a `database` of its own."""
    lines = Path(__file__).with_name("cases").joinpath("sample.jsonl").read_text(encoding="utf-8").split("\n")
    return [loads(line) | {"database": f"case{number}"} for number, line in enumerate(lines) if line]


def manifest(cases: list[Document]) -> str:
    """Two shards, as in the recording, and a zone that takes each split collection's upper chunk elsewhere."""
    ranges = [
        {"collection": case["database"], "min": point, "max": {name: {"$maxKey": 1} for name in point}}
        for case in cases
        for point in json.loads(dumps(case["splits"]))
    ]
    collections = (manifests.collection(c["database"], c["key"], database=c["database"], name="c") for c in cases)
    return manifests.storage_cluster(shards=2) + manifests.shard_zone("upper", "default", ranges) + "".join(collections)


@dataclass
class Outcome:
    """Both lists are empty when the case passes."""

    wrong_answers: list[str] = field(default_factory=list)
    #: The server's words for each command that it refused as unsupported.
    refusals: list[str] = field(default_factory=list)


class Replay:
    """One case in its own session. The client must decode dates as DATETIME_MS."""

    def __init__(self, client: MongoClient[Document], case: Document) -> None:
        self._client, self._case, self._database = client, case, case["database"]
        self._session = client.start_session(causal_consistency=False)
        self._inputs = dumps([case["seed"], [step["run"] for step in case["commands"]]])
        self._errors: list[str] = []

    def run(self) -> Outcome:
        outcome, seed = Outcome(), self._case["seed"]
        seeding = [{"run": {"insert": "c", "documents": seed}, "expect": {"n": len(seed)}}] if seed else []
        final = {"docs": sorted(seed, key=dumps)} if self._case["final"] == "seed" else self._case["final"]
        with self._session:
            for step in [*seeding, *self._case["commands"], {"run": {"find": "c"}, "expect": final}]:
                got, want = self._answer(step), step["expect"]
                if dumps(got) == dumps(want) or (want == {"error": None} and "error" in got):
                    continue
                if refusals := [message for message in self._errors if UNSUPPORTED.search(message)]:
                    outcome.refusals += refusals
                    if next(iter(step["run"])) not in READS:
                        break  # The later answers depend on what this command would have done.
                else:
                    report = f"{dumps(step['run'])}\n  MongoDB: {dumps(want)}\n  Ballast: {dumps(got)} {self._errors}"
                    outcome.wrong_answers.append(report)
        return outcome

    def _send(self, command: Document, database: str | None) -> Document:
        named = loads(dumps(command).replace("<db>", self._database))
        target, codec = self._client[database or self._database], self._client.codec_options
        reply: Document = target.command(named, check=False, session=self._session, codec_options=codec)
        self._errors = [error["errmsg"] for error in [reply, *reply.get("writeErrors", [])] if "errmsg" in error]
        return reply

    def _answer(self, step: Document) -> Document:
        """Runs one command and reduces its reply to the parts that are compared."""
        command, database = step["run"], step.get("db")
        reply = self._send(command, database)
        result: Document = {}
        while reply.get("ok") and "cursor" in reply:
            cursor = reply["cursor"]
            result.setdefault("docs", []).extend(cursor.get("firstBatch", cursor.get("nextBatch")))
            if not cursor["id"]:
                break
            if len(result["docs"]) > 10_000:
                raise ValueError("the cursor does not end")
            more = {"getMore": Int64(cursor["id"]), "collection": cursor["ns"].split(".", 1)[1], "batchSize": 7}
            reply = self._send(more | {k: command[k] for k in ("txnNumber", "autocommit") if k in command}, database)
        if not reply.get("ok"):
            return {"error": reply.get("code")}
        result = self._mask(result | _summary(reply), step.get("bags", []))
        if not step.get("sorted"):
            result.get("docs", result.get("values", [])).sort(key=dumps)
        return result or {"ok": 1}

    def _mask(self, value: Any, bags: list[str]) -> Any:
        """Hides server-made ObjectIds and the database's name, and sorts the arrays named in `bags`."""
        if isinstance(value, dict):
            masked = {k: self._mask(v, bags) for k, v in value.items()}
            return {k: sorted(v, key=dumps) if k in bags and isinstance(v, list) else v for k, v in masked.items()}
        if isinstance(value, list):
            return [self._mask(item, bags) for item in value]
        if isinstance(value, ObjectId) and str(value) not in self._inputs:
            return "<oid>"
        return value.replace(self._database, "<db>") if type(value) is str else value


def _summary(reply: Document) -> Document:
    result: Document = {name: int(reply[name]) for name in ("n", "nModified") if name in reply}
    result |= {name: reply[name] for name in ("upserted", "value", "values") if name in reply}
    if "lastErrorObject" in reply:
        result["lastErrorObject"] = dict(sorted(reply["lastErrorObject"].items()))
    if reply.get("writeErrors"):
        result["writeErrors"] = [{"index": error["index"], "code": error["code"]} for error in reply["writeErrors"]]
    if "writeConcernError" in reply:
        result["writeConcernError"] = reply["writeConcernError"].get("code")
    return result
