"""Topics and collections that clients make, as a user of kubectl sees them."""

import json
from functools import partial

import pytest

from harness import manifests
from harness.admin import Admin
from harness.commands import Commands
from harness.kubernetes.scenarios import api_server_down
from harness.remote import RemoteError
from harness.waiting import wait_for

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def admin(quickstart):
    with quickstart.client(partial(Admin, quickstart.addresses.kafka)) as admin:
        yield admin


@pytest.fixture
def shop(quickstart):
    with quickstart.client(partial(Commands, quickstart.addresses.mongo_uri, manifests.DATABASE)) as shop:
        yield shop


def resources_of(cluster, name, kind="topic"):
    return [resource for resource in cluster.get(kind)["items"] if resource["spec"].get("name") == name]


def mirror_of(cluster, name, kind="topic"):
    (mirror,) = wait_for(f"a mirror of {name}", lambda: resources_of(cluster, name, kind) or None)
    return f"{kind}/{mirror['metadata']['name']}"


def test_a_mirror_follows_its_topic_and_either_takes_the_other_along(quickstart, admin):
    admin.create("Click_Stream", 2, config={"retention.ms": "-1", "segment.ms": "60000"})
    mirror = mirror_of(quickstart, "Click_Stream")
    quickstart.kubectl("wait", mirror, "--for", "condition=Ready")
    admin.grow("Click_Stream", 3)
    admin.alter("Click_Stream", "segment.ms", None, "DELETE")
    spec = {
        "cluster": "demo",
        "name": "Click_Stream",
        "partitions": 3,
        "replication": {"replicas": 3, "durability": "Disk"},
        "config": {"retention.ms": "-1"},
    }
    wait_for("the mirror to follow", lambda: quickstart.get(mirror)["spec"] == spec)
    admin.delete("Click_Stream")
    wait_for("the mirror to go", lambda: not resources_of(quickstart, "Click_Stream"))

    admin.create("Click_Stream")
    quickstart.kubectl("delete", mirror_of(quickstart, "Click_Stream"), "--timeout", "1m")
    wait_for("the topic to go", lambda: "Click_Stream" not in admin.partitions())
    assert resources_of(quickstart, "Click_Stream") == []


def test_a_manifest_adopts_a_topic(quickstart, admin):
    admin.create("Adopted", config={"retention.ms": "-1"})
    mirror = mirror_of(quickstart, "Adopted")
    quickstart.apply(manifests.topic("adopter", 3, name="Adopted"))
    quickstart.kubectl("wait", "topic/adopter", "--for", "condition=Ready")
    quickstart.kubectl("wait", mirror, "--for", "delete")
    assert (admin.partitions()["Adopted"], admin.settings("Adopted")) == (3, {"retention.ms": "-1"})
    with pytest.raises(RemoteError, match="POLICY_VIOLATION"):
        admin.delete("Adopted")
    admin.alter("Adopted", "segment.ms", "60000")
    assert quickstart.get("topic/adopter")["metadata"]["generation"] == 1


@pytest.mark.parametrize("how", ["patch", "apply"])
def test_a_mirror_that_a_user_has_written_is_theirs(quickstart, admin, how):
    admin.create(how, config={"retention.ms": "-1", "segment.ms": "60000"})
    mirror = mirror_of(quickstart, how)
    quickstart.kubectl("wait", mirror, "--for", "condition=Ready")
    if how == "patch":
        quickstart.kubectl(
            "patch", mirror, "--type=merge", "-p", json.dumps({"spec": {"config": {"segment.ms": None}}})
        )
        wait_for("the setting to be reset", lambda: admin.settings(how) == {"retention.ms": "-1"})
    else:
        quickstart.apply(manifests.resource("Topic", mirror.removeprefix("topic/"), quickstart.get(mirror)["spec"]))

    def is_refused():
        try:
            admin.grow(how, 2, validate_only=True)
        except RemoteError as error:
            return "declares this topic" in str(error)

    wait_for("clients to be refused", is_refused)


def test_a_mirror_follows_its_collection_and_either_takes_the_other_along(quickstart, shop):
    shop.run("insert", "Page_Views", documents=[{"_id": 1, "at": 1}])
    mirror = mirror_of(quickstart, "Page_Views", "collection")
    quickstart.kubectl("wait", mirror, "--for", "condition=Ready")
    shop.run("createIndexes", "Page_Views", indexes=[{"key": {"at": -1}, "name": "recent"}])
    keys = [{"field": "at", "descending": True, "hashed": False}]
    indexes = [{"keys": keys, "name": "recent", "unique": False, "sparse": False}]
    wait_for("the mirror to follow", lambda: quickstart.get(mirror)["spec"].get("indexes") == indexes)

    shop.administer("renameCollection", "shop.Page_Views", to="shop.Visits")
    quickstart.kubectl("wait", mirror, "--for", "delete")
    renamed = mirror_of(quickstart, "Visits", "collection")
    assert (shop.run("count", "Visits")["n"], "Page_Views" in shop.collections()) == (1, False)
    quickstart.kubectl("delete", renamed, "--timeout", "1m")
    wait_for("the collection to go", lambda: "Visits" not in shop.collections())


def test_a_manifest_adopts_a_collection_once_its_indexes_are_built(quickstart, shop):
    shop.run("insert", "Users", documents=[{"_id": 1, "email": "a"}, {"_id": 2, "email": "a"}])
    unique = [{"keys": [{"field": "email"}], "unique": True}]
    quickstart.apply(manifests.collection("users", None, name="Users", indexes=unique))
    reason = '--for=jsonpath={.status.conditions[?(@.type=="Ready")].reason}=IndexBuildFailed'
    quickstart.kubectl("wait", "collection/users", reason)
    quickstart.kubectl("delete", "collection/users", "--timeout", "1m")
    assert shop.run("delete", "Users", deletes=[{"q": {"_id": 2}, "limit": 1}])["n"] == 1

    mirror = mirror_of(quickstart, "Users", "collection")
    quickstart.apply(manifests.collection("users", {"email": 1}, name="Users", indexes=unique))
    quickstart.kubectl("wait", "collection/users", "--for", "condition=Ready")
    quickstart.kubectl("wait", mirror, "--for", "delete")
    assert shop.run("collStats", "Users")["sharded"]
    with pytest.raises(RemoteError, match="Collection users"):
        shop.run("drop", "Users")
    shop.run("createIndexes", "Users", indexes=[{"key": {"age": 1}, "name": "age"}])
    assert quickstart.get("collection/users")["metadata"]["generation"] == 1


def test_creation_fails_while_the_api_server_is_down_and_leaves_nothing_behind(provider, quickstart, admin, shop):
    with api_server_down(provider):
        with pytest.raises(RemoteError, match=r"REQUEST_TIMED_OUT.*nothing was changed"):
            admin.create("late", operation_timeout=5)
        assert admin.partitions()["orders"] == 12
        with pytest.raises(RemoteError, match=r"nothing was changed.*HostUnreachable"):
            shop.run("create", "late")
        assert shop.run("insert", "customers", documents=[{}])["n"] == 1
    admin.create("late")
    mirror_of(quickstart, "late")
    assert "late" not in shop.collections()
