"""Topics that Kafka clients make, as a user of kubectl sees them."""

import json
from functools import partial

import pytest

from harness import manifests
from harness.admin import Admin
from harness.kubernetes.scenarios import api_server_down
from harness.remote import RemoteError
from harness.waiting import wait_for

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def admin(quickstart):
    with quickstart.client(partial(Admin, quickstart.addresses.bootstrap)) as admin:
        yield admin


def resources_of(cluster, name):
    return [topic for topic in cluster.get("topics")["items"] if topic["spec"].get("name") == name]


def mirror_of(cluster, name):
    (mirror,) = wait_for(f"a mirror of {name}", lambda: resources_of(cluster, name))
    return f"topic/{mirror['metadata']['name']}"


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


def test_creation_fails_while_the_api_server_is_down_and_leaves_nothing_behind(provider, quickstart, admin):
    with api_server_down(provider):
        with pytest.raises(RemoteError, match=r"REQUEST_TIMED_OUT.*nothing was changed"):
            admin.create("late", operation_timeout=5)
        assert admin.partitions()["orders"] == 12
    admin.create("late")
    mirror_of(quickstart, "late")
