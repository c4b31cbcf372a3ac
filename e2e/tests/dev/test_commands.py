"""`ballast dev`, `apply`, `delete` and `status`."""

import signal
import socket
from pathlib import Path

import pytest

from harness import manifests
from harness.admin import Admin
from harness.clients import consume, partition_leaders, produce
from harness.dev import DevCluster, ballast_binary, is_running
from harness.processes import CommandError, run
from harness.waiting import wait_for

TOPIC = """\
# A comment before the first document.
---
apiVersion: ballast.dev/v1alpha1
kind: Topic  # and one beside a value
metadata:
  name: NAME
spec:
  cluster: demo
  partitions: 2
---
# A document of nothing but a comment.
"""


def test_status_describes_the_quickstart(shared):
    shared.wait_until_balanced()
    status = shared.status()
    nodes = [(node["id"], node["pool"], node["zone"], node["up"]) for node in status["nodes"]]
    assert nodes == [(n, "default", f"zone-{n + 1}", True) for n in range(3)]
    assert {node["pid"] for node in status["nodes"]} == set(shared.children())
    assert [Path(node["dataDir"]) for node in status["nodes"]] == [shared.data / f"nodes/{n}" for n in range(3)]
    shards = [(shard["name"], shard["zone"], sorted(shard["replicas"])) for shard in status["shards"]]
    assert shards == [(f"shard-{n}", None, [0, 1, 2]) for n in range(3)]
    assert {shard["leader"] for shard in status["shards"]} == {0, 1, 2}
    assert sorted(partition_leaders(shared.bootstrap, "orders").values()) == [0] * 4 + [1] * 4 + [2] * 4
    assert "shard-2" in run(shared.binary, "status", "--dir", shared.data)


def test_it_listens_on_loopback_only_and_says_where(shared):
    owners = [f"pid={pid}," for pid in [shared.pid, *shared.children()]]
    listeners = [line for line in run("ss", "-Hltnp").splitlines() if any(owner in line for owner in owners)]
    assert {line.split()[3].rpartition(":")[0] for line in listeners} == {"127.0.0.1"}
    before_ready = shared.log.read_text().partition("\nReady")[0]
    assert f"127.0.0.1:{shared.kafka_port}" in before_ready
    assert f"mongodb://127.0.0.1:{shared.mongo_port}" in before_ready


@pytest.mark.parametrize(
    ("name", "text"),
    [("plain", TOPIC), ("crlf", TOPIC.replace("\n", "\r\n")), ("bom", "\ufeff" + TOPIC)],
    ids=["plain", "crlf", "bom"],
)
def test_apply_reads_manifests_as_editors_save_them(shared, name, text):
    shared.apply(text.replace("NAME", name))
    assert len(partition_leaders(shared.bootstrap, name)) == 2


def test_a_topic_grows_and_keeps_its_records(shared):
    shared.apply(manifests.topic("growing", 1, name="Growing_Topic"))
    produce(shared.bootstrap, "Growing_Topic", [{"value": b"old"}])
    shared.apply(manifests.topic("growing", 3, name="Growing_Topic"))
    produce(shared.bootstrap, "Growing_Topic", [{"value": b"new", "partition": 2}])
    read = consume(shared.bootstrap, "Growing_Topic", range(3))
    assert [[message.value() for message in read[index]] for index in range(3)] == [[b"old"], [], [b"new"]]


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (manifests.topic("orders", 11), "partitions cannot be reduced"),
        (manifests.topic("bad", replication={"replicas": 2, "minInSync": 3}), "minInSync"),
        (manifests.topic("bad", partitons=3), "partitons"),
        (manifests.topic("bad", name="a/b"), "Kafka topic name"),
        (manifests.collection("customers", {"region": 1}), "shardKey cannot be changed"),
        (manifests.resource("Topik", "bad", {}), "Topik"),
        ("kind: [unclosed", "line"),
    ],
    ids=["fewer partitions", "minInSync", "unknown field", "name", "shard key", "unknown kind", "not YAML"],
)
def test_a_bad_manifest_is_refused_whole_with_its_cause(shared, manifest, cause):
    with pytest.raises(CommandError, match=cause):
        shared.apply(manifests.topic("innocent") + "---\n" + manifest)
    assert len(partition_leaders(shared.bootstrap, "orders")) == 12
    assert "innocent" not in Admin(shared.bootstrap).partitions()


def test_what_is_deleted_and_applied_again_starts_empty(shared, database):
    both = manifests.topic("brief") + manifests.collection("brief", {"_id": "hashed"})
    shared.apply(both)
    produce(shared.bootstrap, "brief", [{"value": b"old"}])
    database.brief.insert_many([{"_id": number} for number in range(20)])
    shared.delete(both)
    assert "brief" not in Admin(shared.bootstrap).partitions()
    assert list(database.brief.find()) == []
    shared.apply(both)
    assert consume(shared.bootstrap, "brief", [0]) == {0: []}
    assert list(database.brief.find()) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=lambda how: how.name)
def test_a_signal_stops_every_child_and_the_next_start_finds_what_was_applied(own, how):
    own.apply(manifests.topic("later"))
    produce(own.bootstrap, "later", [{"value": b"kept"}])
    children = own.children()
    assert own.stop(how) == 0
    assert not any(map(is_running, children))
    own.start()
    assert [message.value() for message in consume(own.bootstrap, "later", [0])[0]] == [b"kept"]


def test_the_nodes_do_not_outlive_a_killed_supervisor(own):
    children = own.children()
    own.stop(signal.SIGKILL)
    wait_for("the nodes to stop", lambda: not any(map(is_running, children)))


def test_a_folder_serves_one_cluster_at_a_time(shared, tmp_path):
    second = DevCluster(tmp_path)
    second.data = shared.data
    with pytest.raises(CommandError, match=r"already|in use"), second:
        pass
    assert all(node["up"] for node in shared.status()["nodes"])


def test_a_port_in_use_is_named(tmp_path):
    cluster = DevCluster(tmp_path)
    taken = cluster.kafka_port + 1
    with socket.create_server(("127.0.0.1", taken)), pytest.raises(CommandError, match=str(taken)), cluster:
        pass


def test_status_says_when_nothing_runs_in_the_folder(tmp_path):
    with pytest.raises(CommandError, match="ballast dev"):
        run(ballast_binary(), "status", "--dir", tmp_path)
