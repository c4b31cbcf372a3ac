"""Nodes that come and go under `ballast dev`, and what `plan` and `status` say about it."""

import json
import os
import pty
import subprocess
import time
from contextlib import contextmanager

import pytest

from harness import manifests
from harness.clients import consume, mongo_client, produce
from harness.dev import is_running
from harness.processes import CommandError, run
from harness.waiting import wait_for

MIB = 1 << 20


def cluster_of(nodes, **spec):
    return manifests.storage_cluster(nodes, shards=1, **spec)


def plan(cluster, manifest, *options):
    return run(cluster.binary, "plan", "-f", "-", "--dir", cluster.data, *options, stdin=manifest)


def fill(cluster, partitions, mebibytes):
    records = [{"value": os.urandom(MIB // 4), "partition": n % partitions} for n in range(4 * mebibytes)]
    produce(cluster.bootstrap, "events", records)
    wait_for("the bytes to show", lambda: cluster.node(0)["bytes"] >= 0.95 * mebibytes * MIB)


@contextmanager
def watching(cluster, *options):
    command = [cluster.binary, "status", "--watch", "--dir", cluster.data, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            yield watch.stdout
        finally:
            watch.terminate()


@pytest.mark.manifest(cluster_of(3) + manifests.topic("events", 4))
def test_a_plan_foretells_what_a_watch_then_shows(own):
    fill(own, 4, 16)
    assert "Nothing would move" in plan(own, cluster_of(3))
    larger = cluster_of(4, balancer={"bandwidth": "1Mi"})
    foretold = json.loads(plan(own, larger, "-o", "json"))
    (flow,) = [flow for flow in foretold["moves"] if flow["name"] == "events"]
    assert (flow["from"], flow["to"], flow["count"], foretold["obstacles"]) == ("demo-0", "demo-3", 2, [])
    assert "replicas of events" in plan(own, larger)
    assert len(own.status()["nodes"]) == 3

    own.apply(larger)
    with watching(own, "-o", "json") as lines:
        running = (move for line in lines for move in json.loads(line)["moves"] if move["name"] == "events")
        move = next(move for move in running if move["secondsLeft"])
    assert (move["kind"], move["phase"], move["to"]) == ("replica", "COPY", "demo-3")
    assert move["bytesDone"] < move["bytes"]
    own.apply(cluster_of(4))
    own.wait_until_balanced()
    assert own.node(3)["bytes"] == pytest.approx(foretold["nodes"][3]["after"]["bytes"], rel=0.05)
    assert "█" * 16 in run(own.binary, "status", "--dir", own.data)


def test_a_watch_redraws_a_terminal_without_scrolling_it(shared):
    screen, terminal = pty.openpty()
    with subprocess.Popen([shared.binary, "status", "--watch", "--dir", shared.data], stdout=terminal) as watch:
        os.close(terminal)
        try:
            drawn = b""
            while b"\x1b[?7h" not in drawn:
                drawn += os.read(screen, 1 << 16)
        finally:
            watch.terminate()
            os.close(screen)
    assert drawn.startswith(b"\x1b[H\x1b[?7lCluster demo: ")
    assert b"\x1b[K\x1b[ENODE " in drawn
    assert b"\n" not in drawn


def test_a_plan_names_what_is_refused_or_impossible_and_changes_nothing(shared):
    with pytest.raises(CommandError, match="partitions cannot be reduced"):
        plan(shared, manifests.topic("orders", 11))
    printed = plan(shared, manifests.topic("planned", replication={"replicas": 5}))
    assert "Topic planned" in printed.partition("This would remain")[2]
    assert "planned" not in [resource["name"] for resource in shared.status()["resources"]]


@pytest.mark.manifest(cluster_of(4) + manifests.topic("events", 4))
def test_an_emptied_node_sees_its_clients_off_and_its_number_can_come_back(own):
    produce(own.bootstrap, "events", [{"value": b"kept", "partition": n} for n in range(4)])
    pid, folder = own.node(3)["pid"], own.data / "nodes/3"
    with (
        mongo_client(own.mongo_uri, heartbeatFrequencyMS=500, retryWrites=False, retryReads=False) as client,
        mongo_client(f"mongodb://127.0.0.1:{own.mongo_port + 3}") as only_there,
    ):
        client.shop.items.insert_many({"_id": n, "count": 0} for n in range(10))
        cursor = only_there.shop.items.find(batch_size=2)
        next(cursor)
        assert "data is moving" in own.apply(cluster_of(3))
        wait_for("the node to wait for its clients", lambda: "once their clients" in json.dumps(own.status()), 60)
        time.sleep(2)
        assert len(list(cursor)) == 9
        only_there.close()

        updates, deadline = 0, time.monotonic() + 60
        while is_running(pid) and time.monotonic() < deadline:
            updates += client.shop.items.update_many({}, {"$inc": {"count": 1}}).modified_count
        assert not is_running(pid)
        assert sum(item["count"] for item in client.shop.items.find()) == updates
    own.wait_until_balanced()
    assert (len(own.children()), folder.exists()) == (3, False)
    # As when a backup is put there, ahead of the node's return.
    folder.mkdir()
    own.status()
    assert folder.exists()

    own.apply(cluster_of(4))
    own.wait_until_balanced()
    assert own.node(3)["replicas"] > 0
    assert [len(messages) for messages in consume(own.bootstrap, "events", range(4)).values()] == [1] * 4


@pytest.mark.slow
@pytest.mark.manifest(cluster_of(4, replaceLostNodeAfter="1s") + manifests.topic("events", 4))
def test_a_node_that_is_removed_while_lost_keeps_its_folder(own):
    produce(own.bootstrap, "events", [{"value": b"kept", "partition": n} for n in range(4)])
    with own.frozen(3):
        wait_for("the node to be missed", lambda: not own.node(3)["up"])
        own.apply(cluster_of(3, replaceLostNodeAfter="1s"))
        wait_for("the node to be forgotten", lambda: len(own.status()["nodes"]) == 3, 60)
    assert len(own.children()) == 3
    assert (own.data / "nodes/3/log").is_dir()

    own.apply(cluster_of(4))
    own.wait_until_balanced()
    assert [len(messages) for messages in consume(own.bootstrap, "events", range(4)).values()] == [1] * 4
