"""Change events, and the errors of change streams, are those of real MongoDB."""

import shutil

import pytest
from bson import Timestamp
from pymongo.errors import OperationFailure

from harness import manifests
from harness.clients import mongo_client
from harness.dev import DevCluster
from harness.watching import take, until_closed

pytestmark = pytest.mark.slow
MEGABYTE = "x" * 2**20


@pytest.fixture(scope="module")
def clients(mongo_peer, tmp_path_factory):
    with (
        DevCluster(tmp_path_factory.mktemp("events"), manifests.storage_cluster(shards=2)) as cluster,
        mongo_client(mongo_peer) as real,
        mongo_client(cluster.mongo_uri) as ours,
    ):
        yield real, ours
    shutil.rmtree(cluster.data)


def shapes(events):
    """With only the types of what differs between two runs."""
    varying = ("_id", "clusterTime", "wallTime")
    return [{name: type(value) if name in varying else value for name, value in event.items()} for event in events]


def failure(action):
    try:
        action()
    except OperationFailure as error:
        return error.code, error.has_error_label("NonResumableChangeStreamError")
    return "accepted"


def edits(database):
    items = database.items
    database.client.admin.command("shardCollection", items.full_name, key={"at.zone": 1, "k": "hashed"})
    key = {"_id": 1, "at.zone": "eu", "k": 5}
    with items.watch() as stream:
        items.insert_one({"_id": 1, "k": 5, "at": {"zone": "eu"}, "a": [1, 2, 3], "b": 1, "pad": "x" * 500})
        items.update_one(key, {"$set": {"a.1": 9, "c.d": 1}, "$unset": {"b": 1}})
        items.update_one(key, {"$push": {"a": 4}, "$inc": {"c.d": 2}})
        items.update_one(key, {"$set": {"c.d": 3}})
        items.update_one(key, [{"$set": {"a": [1, 9], "e": 1}}])
        items.replace_one(key, {"k": 5, "at": {"zone": "eu"}})
        items.delete_one(key)
        items.insert_one({"_id": 2})
        items.delete_one({"_id": 2})
        items.drop()
        return shapes(until_closed(stream))


def full_documents(database):
    database.items.insert_one({"_id": 1})
    stages = [{"$match": {"operationType": "update"}}, {"$set": {"n": "$fullDocument.a"}}, {"$unset": "ns.db"}]
    with database.items.watch(stages, full_document="updateLookup") as stream:
        database.items.insert_one({"_id": 2})
        database.items.update_one({"_id": 1}, {"$set": {"a": 1}})
        return shapes(take(stream, 1))


def renames(database):
    database.old.insert_one({"_id": 1})
    database.new.insert_one({"_id": 2})
    with database.old.watch() as old, database.new.watch() as new, database.watch() as whole:
        database.old.rename("new", dropTarget=True)
        database.new.insert_one({"_id": 3})
        database.client.drop_database(database)
        return [shapes(until_closed(stream)) for stream in (old, new, whole)]


def after_the_end(database):
    items = database.create_collection("items")
    with items.watch() as stream, items.watch([{"$match": {"operationType": "insert"}}]) as narrow:
        items.drop()
        drop, invalidate = until_closed(stream)
        filtered = until_closed(narrow)
    items.insert_one({"_id": 1})
    with items.watch(resume_after=drop["_id"]) as again, items.watch(start_after=invalidate["_id"]) as anew:
        refusal = failure(lambda: items.watch(resume_after=invalidate["_id"]))
        return filtered, shapes(until_closed(again)), shapes(take(anew, 1)), refusal


def large_events(database):
    items = database.items
    items.insert_one({"_id": 1})
    with (
        items.watch(full_document="updateLookup") as whole,
        items.watch([{"$changeStreamSplitLargeEvent": {}}], full_document="updateLookup") as split,
    ):
        items.update_one({"_id": 1}, {"$set": {"pad": MEGABYTE * 9}})
        return failure(lambda: take(whole, 1)), [(sorted(it), it["splitEvent"]) for it in take(split, 2)]


def changed_tokens(database):
    failures = []
    for stage in ({"$project": {"_id": 0}}, {"$set": {"_id.a": 1}}, {"$replaceWith": "$fullDocument"}):
        with database.items.watch([stage]) as stream:
            database.items.insert_one({})
            failures.append(failure(lambda it=stream: take(it, 1)))
    return failures


def refusals(database):
    database.items.insert_one({})
    database.create_collection("view", viewOn="items")
    with database.items.watch() as stream:
        token = stream.resume_token
    admin, start, split = database.client.admin, {"$changeStream": {}}, {"$changeStreamSplitLargeEvent": {}}
    specs = [
        1,
        {"unheardOf": 1},
        {"fullDocument": "always"},
        {"fullDocument": 1},
        {"fullDocumentBeforeChange": "always"},
        {"fullDocumentBeforeChange": "off"},
        {"allChangesForCluster": True},
        {"resumeAfter": 1},
        {"resumeAfter": {}},
        {"resumeAfter": {"_data": "no digits"}},
        {"startAtOperationTime": 1},
        {"resumeAfter": token, "startAfter": token},
        {"resumeAfter": token, "startAtOperationTime": Timestamp(1, 1)},
    ]
    stages = [{"$limit": 1}, {"$group": {"_id": 1}}, {"$unwind": "$a"}, {"$out": "b"}, {"$unheardOf": 1}, start]
    stages += [{"$redact": "$$KEEP"}, {"$changeStreamSplitLargeEvent": 1}]
    cases = [
        *((database, "items", [{"$changeStream": spec}], {}) for spec in specs),
        *((database, "items", [start, stage], {}) for stage in stages),
        (database, "items", [{"$match": {}}, start], {}),
        (database, "items", [start, split, {"$match": {}}], {}),
        (database, "items", [split], {}),
        (database, "items", [start], {"readConcern": {"level": "local"}}),
        (database, "items", [start], {"readConcern": {"level": "majority"}}),
        (database, "view", [start], {}),
        (database, "missing", [start], {}),
        (database, "system.views", [start], {}),
        (admin, 1, [start], {}),
        (admin, 1, [{"$changeStream": {"allChangesForCluster": True}}], {}),
        (database.client.config, 1, [start], {}),
    ]

    def outcome(where, name, pipeline, options):
        return failure(lambda: where.command("aggregate", name, pipeline=pipeline, cursor={}, **options))

    return {f"{number} {case[1:]}".replace(token["_data"], ""): outcome(*case) for number, case in enumerate(cases)}


@pytest.mark.parametrize(
    "scenario", [edits, full_documents, renames, after_the_end, large_events, changed_tokens, refusals]
)
def test_as_in_mongodb(clients, scenario):
    real, ours = (scenario(client[f"changes_{scenario.__name__}"]) for client in clients)
    assert ours == real
