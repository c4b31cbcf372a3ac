"""MongoDB's drivers and its shell, unchanged. The slow tests show that MongoDB makes them print the same."""

import re
import uuid

import pytest

from harness import mongo_apps
from harness.clients import mongo_client
from harness.processes import run

LIBRARY = """\
indexes: _id_ genre_1_year_-1 isbn_1
inserted: 250
duplicate: 11000
restocked: 33
discarded: 10
bulk: 1 1 1 1
copies left: 1
client bulk: 2 1
found: Book 7
counted: 81 of 241
genres: drama novel poetry
cursor: 241 from 1951 to 1701
shelf: drama 158
shelf: novel 160
shelf: poetry 195
loan: ada Book 7
loan: bob Emma
file: 700000 intact
"""
BLOG = """\
indexes: _id_ author_1_createdAt_-1 draftUntil_1 slug_1 tags_1
not in the schema: name_1
duplicate: 11000 {"email":"ada@example.com"}
stale: VersionError
votes: 0 3
existed: false
post: Engines by Ada
post: Looms by Ada
post: On Engines by Bob
reviews: 1 of 3
search: Engines On Engines
tag: math 2
tag: history 1
"""
# What a person types at the prompt, and something that the shell then shows.
SHELL = {
    "db.items.insertMany(Array.from({length: 50}, (_, n) => ({_id: n, kind: n % 2, n}))).acknowledged": "true",
    "db.items.createIndex({n: 1}, {unique: true})": "n_1",
    "db.items.insertOne({n: 7})": "E11000 duplicate key error",
    "db.items.updateMany({kind: 1}, {$set: {odd: true}})": "modifiedCount: 25",
    "db.items.find().sort({n: -1}).batchSize(7)": 'Type "it" for more',
    "it": "_id: 29",
    "db.items.aggregate([{$group: {_id: '$kind', sum: {$sum: '$n'}}}])": "{ _id: 1, sum: 625 }",
    "db.items.findOneAndDelete({n: 3})": "{ _id: 3, kind: 1, n: 3, odd: true }",
    "db.items.find({n: 5}).explain()": "IXSCAN",
    "db.items.getIndexes()": "name: 'n_1'",
    "db.items.stats().count": "49",
    "db.stats().objects": "49",
    "db.items.renameCollection('things')": "ok: 1",
    "show collections": "things",
    "show dbs": "clients_",
    "db.version()": "8.0.",
    "db.serverStatus().process": "mongos",
    "db.hostInfo().system.cpuAddrSize": "64",
    "db.dropDatabase()": "dropped: 'clients_",
}


@pytest.fixture(params=["ballast", pytest.param("mongodb", marks=pytest.mark.slow)])
def uri(request, shared):
    return shared.mongo_uri if request.param == "ballast" else request.getfixturevalue("mongo_peer")


@pytest.fixture
def empty(uri):
    with mongo_client(uri) as client:
        database = client[f"clients_{uuid.uuid4().hex}"]
        yield database
        client.drop_database(database)


@pytest.mark.parametrize("sharded", [False, True], ids=["unsharded", "sharded"])
@pytest.mark.parametrize(
    "driver",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in mongo_apps.COSTLY)) for name in mongo_apps.LIBRARIES],
)
def test_a_driver_runs_the_library(uri, empty, driver, sharded):
    expected = LIBRARY
    if sharded:
        empty.client.admin.command("shardCollection", empty.books.full_name, key={"isbn": "hashed"})
        expected = LIBRARY.replace("isbn_1", "isbn_1 isbn_hashed")
    assert run(*mongo_apps.LIBRARIES[driver](), uri, empty.name, seconds=120) == expected


def test_mongoose_runs_a_blog(uri, empty):
    assert run(*mongo_apps.node("blog.js"), uri, empty.name, seconds=120) == BLOG


def test_mongosh_answers_at_its_prompt(uri, empty, tmp_path):
    typed = "".join(f"{line}\n" for line in SHELL)
    shown = run(*mongo_apps.mongosh(tmp_path), f"{uri}/{empty.name}", stdin=typed, seconds=180)
    greeting, *answers = re.split(rf"\[(?:direct: )?mongos\] {empty.name}> ", shown)
    assert re.search(r"Using MongoDB:\s+8\.0\.", greeting)
    assert re.search("access control", greeting, re.IGNORECASE)
    for (line, expected), answer in zip(SHELL.items(), answers[:-1], strict=True):
        assert expected in answer, line


@pytest.mark.parametrize("compressor", ["snappy", "zlib", "zstd"])
def test_a_driver_compresses_in_both_directions(shared, compressor):
    agent = f"mongodb://127.0.0.1:{shared.mongo_port}"
    with mongo_client(agent) as client:

        def saved():
            network = client.admin.command("serverStatus")["network"]
            return [network[f"bytes{way}"] - network[f"physicalBytes{way}"] for way in ("In", "Out")]

        before = saved()
        assert run(*mongo_apps.LIBRARIES["go"](), f"{agent}/?compressors={compressor}", compressor) == LIBRARY
        assert all(now - earlier > 600_000 for earlier, now in zip(before, saved(), strict=True))
        client.drop_database(compressor)
