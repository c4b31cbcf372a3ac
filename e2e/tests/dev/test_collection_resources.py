"""Collection resources and what drivers do to the same collections."""

import itertools

import pytest
from pymongo.errors import DuplicateKeyError, OperationFailure

from harness import manifests
from harness.processes import CommandError
from harness.tools import REPOSITORY
from harness.waiting import wait_for

UNIQUE_EMAIL = {"keys": [{"field": "email"}], "unique": True}
numbers = itertools.count()


@pytest.fixture
def collection(database):
    return database[f"declared-{next(numbers)}"]


def resources_of(cluster, collection):
    """The mirrors too, whose names start with the data's."""
    names = (resource["name"] for resource in cluster.status()["resources"] if resource["kind"] == "Collection")
    return [name for name in names if name == collection.name or name.startswith(f"shop-{collection.name}-")]


def test_the_example_gives_the_indexes_that_a_driver_would(shared, database):
    shared.apply((REPOSITORY / "examples/indexes.yaml").read_text())
    before = list(database.sessions.list_indexes())
    database.sessions.create_index("token", unique=True)
    database.sessions.create_index([("customer", 1), ("startedAt", -1)], partialFilterExpression={"isOpen": True})
    database.sessions.create_index("lastSeenAt", name="expiry", expireAfterSeconds=86400)
    assert (list(database.sessions.list_indexes()), len(before)) == (before, 4)


def test_a_manifest_keeps_its_indexes_and_leaves_the_rest_to_clients(shared, collection):
    shared.apply(manifests.collection(collection.name, None, indexes=[UNIQUE_EMAIL]))
    collection.create_index("theirs")
    collection.insert_one({"email": "a"})
    with pytest.raises(DuplicateKeyError):
        collection.insert_one({"email": "a"})
    for change in (lambda: collection.drop_index("email_1"), collection.drop, lambda: collection.rename("other")):
        with pytest.raises(OperationFailure, match=f"Collection {collection.name}"):
            change()
    shared.apply(manifests.collection(collection.name, None))
    assert list(collection.index_information()) == ["_id_", "theirs_1"]
    collection.insert_one({"email": "a"})


def test_a_failed_build_is_reported_and_deleting_its_manifest_spares_the_collection(shared, collection):
    collection.insert_many([{"_id": 1, "email": "a"}, {"_id": 2, "email": "a"}])
    manifest = manifests.collection(collection.name, None, indexes=[UNIQUE_EMAIL])
    with pytest.raises(CommandError, match=r"cannot build index email_1.*E11000"):
        shared.apply(manifest)
    shared.delete(manifest)
    assert collection.delete_one({"_id": 2}).deleted_count == 1

    shared.apply(manifest)
    with pytest.raises(DuplicateKeyError):
        collection.insert_one({"email": "a"})
    assert resources_of(shared, collection) == [collection.name]
    shared.delete(manifest)
    assert collection.count_documents({}) == 0


def test_a_failed_build_succeeds_once_the_duplicates_are_gone(shared, collection):
    collection.insert_many([{"_id": 1, "email": "a"}, {"_id": 2, "email": "a"}])
    with pytest.raises(CommandError, match="E11000"):
        shared.apply(manifests.collection(collection.name, None, indexes=[UNIQUE_EMAIL]))
    collection.delete_one({"_id": 2})

    def is_ready():
        (report,) = (resource for resource in shared.status()["resources"] if resource["name"] == collection.name)
        return report["conditions"][0]["status"]

    wait_for("the next attempt", is_ready)
    assert collection.index_information()["email_1"]["unique"]


def test_a_filter_that_no_index_can_have_is_reported(shared, collection):
    index = {"keys": [{"field": "a"}], "partialFilterExpression": '{"a": {"$ne": 1}}'}
    manifest = manifests.collection(collection.name, None, indexes=[index])
    with pytest.raises(CommandError, match="cannot build index a_1"):
        shared.apply(manifest)
    shared.delete(manifest)


def test_a_shard_key_is_set_on_a_filled_collection_unless_it_holds_an_array(shared, collection):
    collection.insert_many([{"_id": number, "k": number, "tags": [number]} for number in range(20)])
    by_tags = manifests.collection(collection.name, {"tags": 1})
    with pytest.raises(CommandError, match="cannot set shardKey"):
        shared.apply(by_tags)
    shared.delete(by_tags)
    shared.apply(manifests.collection(collection.name, {"k": "hashed"}))
    assert collection.database.command("collStats", collection.name)["sharded"]
    assert "k_hashed" in collection.index_information()
    assert [collection.find_one({"k": number})["_id"] for number in range(20)] == list(range(20))


def test_out_replaces_a_declared_collection_and_a_failed_one_leaves_nothing_behind(shared, database, collection):
    manifest = manifests.collection(collection.name, None, indexes=[UNIQUE_EMAIL])
    shared.apply(manifest)
    database.aggregate([{"$documents": [{"email": "a"}]}, {"$out": collection.name}])
    with pytest.raises(OperationFailure, match="E11000"):
        database.aggregate([{"$documents": [{"email": "b"}, {"email": "b"}]}, {"$out": collection.name}])
    assert collection.distinct("email") == ["a"]
    temporary = {"name": {"$regex": "^tmp"}}
    wait_for("the temporary collection to go", lambda: not database.list_collection_names(filter=temporary))
    shared.delete(manifest)
    assert collection.name not in database.list_collection_names()


def test_a_mirror_comes_and_goes_with_its_collection(shared, database, collection):
    collection.insert_one({"_id": 1})
    wait_for("a mirror", lambda: len(resources_of(shared, collection)) == 1)
    renamed = database[f"{collection.name}x"]
    collection.rename(renamed.name)
    wait_for("the mirror to go", lambda: not resources_of(shared, collection))
    (mirror,) = wait_for("the next mirror", lambda: resources_of(shared, renamed) or None)
    assert (collection.name in database.list_collection_names(), renamed.count_documents({})) == (False, 1)
    shared.delete(manifests.collection(mirror, None, name=renamed.name))
    assert renamed.name not in database.list_collection_names()
