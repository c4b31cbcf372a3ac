"""Replays one recorded case. docs/testing.md describes the format."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bson import DatetimeConversion, Int64, ObjectId, json_util
from pymongo import MongoClient

from harness.clients import Document, mongo_client

CASES = Path(__file__).with_name("cases")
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


def read_cases(file: Path) -> list[Document]:
    return [loads(line) for line in file.read_text(encoding="utf-8").split("\n") if line]


def load_cases() -> list[Document]:
    """Each gets a `database` of its own."""
    cases = (case for file in sorted(CASES.glob("*.jsonl")) for case in read_cases(file))
    return [case | {"database": f"case{number}x"} for number, case in enumerate(cases)]


@dataclass
class Outcome:
    """Both lists are empty when the case passes."""

    wrong_answers: list[str] = field(default_factory=list)
    #: The server's words for each command that it refused as unsupported.
    refusals: list[str] = field(default_factory=list)


def connect(uri: str) -> MongoClient[Document]:
    """A case numbers its writes from 1, so it cannot reuse a pooled session and needs a client of its own."""
    return mongo_client(uri, retryReads=False, datetime_conversion="DATETIME_MS")


def agrees(got: Document, want: Document) -> bool:
    return dumps(got) == dumps(want) or (want == {"error": None} and "error" in got)


class Replay:
    """One case in its own session, through a client from `connect`."""

    def __init__(self, client: MongoClient[Document], case: Document) -> None:
        self._client, self._case, self._database = client, case, case["database"]
        self._session = client.start_session(causal_consistency=False)
        self._inputs = dumps([case["seed"], [step["run"] for step in case["commands"]]])
        self._shards = [shard["_id"] for shard in client.admin.command("listShards")["shards"]]
        #: The server's words for the errors of the last command.
        self.errors: list[str] = []

    def create(self) -> None:
        """Makes the collection `c` as a driver would. The keys from each of its `splits` on go to the second shard."""
        self._client.admin.command("enableSharding", self._database, primaryShard=self._shards[0])
        if self._case["key"]:
            self._client.admin.command("shardCollection", f"{self._database}.c", key=self._case["key"])
        else:
            self._client[self._database].command("create", "c")
        for point in self._case.get("splits", []):
            self._client.admin.command("split", f"{self._database}.c", middle=point)
            move = {"min": point, "toShard": self._shards[1], "waitForDelete": True}
            self._client.admin.command("moveRange", f"{self._database}.c", **move)

    def steps(self) -> list[Document]:
        """The case's commands, between its seed and a look at what is left."""
        seed, final = self._case["seed"], self._case.get("final")
        seeding = [{"run": {"insert": "c", "documents": seed}, "expect": {"n": len(seed)}}] if seed else []
        final = {"docs": sorted(seed, key=dumps)} if final == "seed" else final
        return [*seeding, *self._case["commands"], {"run": {"find": "c"}, "expect": final}]

    def run(self) -> Outcome:
        outcome = Outcome()
        for step in self.steps():
            got, want = self.answer(step), step["expect"]
            if agrees(got, want):
                continue
            if refusals := [message for message in self.errors if UNSUPPORTED.search(message)]:
                outcome.refusals += refusals
                if next(iter(step["run"])) not in READS:
                    break  # The later answers depend on what this command would have done.
            else:
                report = f"{dumps(step['run'])}\n  MongoDB: {dumps(want)}\n  Ballast: {dumps(got)} {self.errors}"
                outcome.wrong_answers.append(report)
        return outcome

    def _send(self, command: Document, database: str | None) -> Document:
        target, codec = self._client[database or self._database], self._client.codec_options
        reply: Document = target.command(self._fill(command), check=False, session=self._session, codec_options=codec)
        self.errors = [error["errmsg"] for error in [reply, *reply.get("writeErrors", [])] if "errmsg" in error]
        return reply

    def _fill(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._fill(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [self._fill(item) for item in value]
        if type(value) is not str:
            return value
        if value == "<uuid>":
            return next(self._client[self._database].list_collections(filter={"name": "c"}))["info"]["uuid"]
        shards = {"<shard0>": self._shards[0], "<shard1>": self._shards[1]}
        return shards.get(value, value.replace("<db>", self._database))

    def answer(self, step: Document) -> Document:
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
        kept = {name: reply[name] for name in step.get("keep", []) if name in reply}
        result = self._mask(result | _summary(reply) | kept, step.get("bags", []))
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
        if type(value) is not str:
            return value
        return f"<shard{self._shards.index(value)}>" if value in self._shards else value.replace(self._database, "<db>")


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
