"""`ballast recover`, when too many disks or nodes are gone for good."""

import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bson
import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition

from harness import manifests
from harness.clients import IMPATIENT_KAFKA, consume, mongo_client, produce
from harness.dev import DevCluster, is_running
from harness.processes import CommandError, run
from harness.waiting import wait_for

MANIFEST = (
    manifests.storage_cluster(3)
    + manifests.topic("orders", 2)
    + manifests.collection("accounts", {"_id": 1}, chunkSize="2Mi")
    + manifests.collection("customers", {"_id": "hashed"})
)
ACCOUNTS = f"{manifests.DATABASE}.accounts"


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[DevCluster]:
    with DevCluster(tmp_path, MANIFEST) as cluster:
        yield cluster


def recover(cluster: DevCluster, *options: str) -> str:
    return run(cluster.binary, "recover", "--dir", cluster.data, *options)


def groups(cluster: DevCluster) -> list[dict[str, Any]]:
    status = cluster.status()
    return [*status["shards"], *(partition for topic in status["topics"] for partition in topic["partitions"])]


def restart_without_disks(cluster: DevCluster, *nodes: int) -> None:
    """The others restart too, since a leader that survives needs no recovery."""
    running = cluster.status()["nodes"]
    for node in running:
        os.kill(node["pid"], signal.SIGKILL)
    wait_for("the nodes to die", lambda: not any(is_running(node["pid"]) for node in running), interval=0.01)
    for node in nodes:
        shutil.rmtree(running[node]["dataDir"])
    wait_for("the nodes to be missed", lambda: not cluster.status()["ready"])
    wait_for("the nodes to return", lambda: all(node["current"] for node in cluster.status()["nodes"]))
    wait_until_stranded(cluster)


def wait_until_stranded(cluster: DevCluster) -> None:
    def are_all_stranded() -> bool:
        return 0 < len(cluster.status().get("stranded", [])) == len(groups(cluster))

    wait_for("every group to need recovery", are_all_stranded)


def wait_for_three_copies(cluster: DevCluster) -> None:
    wait_for("three copies of everything", lambda: all(len(group["inSync"]) == 3 for group in groups(cluster)), 60)


def write(cluster: DevCluster, numbers: range, node: int = 0) -> None:
    records = ({"value": b"%d" % number, "partition": 0} for number in numbers)
    produce(f"127.0.0.1:{cluster.kafka_port + node}", "orders", records, enable_idempotence=True)
    with mongo_client(f"mongodb://127.0.0.1:{cluster.mongo_port + node}", w="majority") as client:
        for name in ("accounts", "customers"):
            client[manifests.DATABASE][name].insert_many({"_id": number} for number in numbers)


def assert_holds(cluster: DevCluster, numbers: list[int], node: int = 0) -> None:
    records = consume(f"127.0.0.1:{cluster.kafka_port + node}", "orders", [0])[0]
    assert [int(record.value() or b"") for record in records] == numbers
    with mongo_client(f"mongodb://127.0.0.1:{cluster.mongo_port + node}") as client:
        for name in ("accounts", "customers"):
            documents = client[manifests.DATABASE][name]
            assert [it["_id"] for it in documents.find().sort("_id")] == numbers, name
            wait_for(f"the count of {name}", lambda: documents.estimated_document_count() == len(numbers))  # noqa: B023


def documents_in(folder: Path) -> list[dict[str, Any]]:
    return [document for file in folder.glob("*.bson") for document in bson.decode_all(file.read_bytes())]


def move_accounts(cluster: DevCluster, node: int = 0) -> None:
    """Moves the collection's one chunk to the next shard."""
    with mongo_client(f"mongodb://127.0.0.1:{cluster.mongo_port + node}") as client:
        client.admin.command("balancerStop")
        collection = client.config.collections.find_one({"_id": ACCOUNTS})
        assert collection
        (chunk,) = client.config.chunks.find({"uuid": collection["uuid"]})
        to = f"shard-{(int(chunk['shard'].rpartition('-')[2]) + 1) % 3}"
        client.admin.command("moveChunk", ACCOUNTS, find={"_id": 0}, to=to, _waitForDelete=True)


def test_two_wiped_disks_leave_one_copy_to_go_on_from(cluster: DevCluster) -> None:
    write(cluster, range(50))
    assert "No partition or shard needs recovery" in recover(cluster)
    with pytest.raises(CommandError, match="no partition or shard needs recovery"):
        recover(cluster, "--lost", "1,2", "--accept-loss")
    with mongo_client(cluster.mongo_uri, w=3) as client:
        client[manifests.DATABASE]["customers"].update_many({}, {"$set": {"copied": True}})
    wait_for("no lag", lambda: all(group["lag"] == 0 for group in groups(cluster)))
    restart_without_disks(cluster, 1, 2)

    preview = recover(cluster)
    assert "records: from offset 50 on" in preview
    assert "--lost 1,2 --accept-loss" in preview
    for name in ("orders/0", "shard-0", ACCOUNTS, "consumer groups and their offsets", "the state of transactions"):
        assert name in preview
    for lost, refusal in [("0,1,2", "node 0 is up and has its data"), ("1", "name all"), ("1,2,9", "no node 9")]:
        with pytest.raises(CommandError, match=refusal):
            recover(cluster, "--lost", lost, "--accept-loss")
    assert all(group["leader"] is None for group in groups(cluster))

    assert "Recovered" in recover(cluster, "--lost", "1,2", "--accept-loss")
    conditions = [it["type"] for report in cluster.status()["resources"] for it in report["conditions"]]
    assert "PossibleLoss" in conditions
    write(cluster, range(50, 60))
    wait_for_three_copies(cluster)
    cluster.kill_node(0)
    assert_holds(cluster, list(range(60)), node=1)


@pytest.mark.slow
def test_with_no_copy_left_everything_starts_empty(cluster: DevCluster) -> None:
    write(cluster, range(50))
    move_accounts(cluster)
    restart_without_disks(cluster, 0, 1, 2)
    assert "records: all" in recover(cluster)
    recover(cluster, "--lost", "0,1,2", "--accept-loss")
    write(cluster, range(50, 60))
    move_accounts(cluster)
    assert_holds(cluster, list(range(50, 60)))
    wait_for_three_copies(cluster)


@pytest.mark.slow
def test_a_survivor_that_was_behind_goes_on_and_old_voters_return_to_its_history(cluster: DevCluster) -> None:
    write(cluster, range(50))
    wait_for("no lag", lambda: all(group["lag"] == 0 for group in groups(cluster)))
    settings = {"bootstrap.servers": f"127.0.0.1:{cluster.kafka_port + 1}", "auto.offset.reset": "error"}
    consumer = Consumer({**settings, **IMPATIENT_KAFKA, "group.id": "late", "enable.auto.commit": False})

    # Node 0 misses these writes and the move. The other two then fall silent as leaders, until after the recovery.
    pid = cluster.node_pids()[0]
    os.kill(pid, signal.SIGSTOP)
    wait_for("others to lead", lambda: all(group["leader"] in (1, 2) for group in groups(cluster)))
    write(cluster, range(50, 70), node=1)
    move_accounts(cluster, node=1)
    consumer.assign([TopicPartition("orders", 0, 0)])
    assert len(consumer.consume(70, 30)) == 70
    consumer.pause(consumer.assignment())
    with cluster.frozen(1, 2):
        os.kill(pid, signal.SIGKILL)
        wait_for("node 0 to return", lambda: cluster.node(0)["current"])
        wait_until_stranded(cluster)
        assert "records: from offset 50 on" in recover(cluster)
        recover(cluster, "--lost", "1,2", "--accept-loss")
        write(cluster, range(100, 130))
        # The move is among what the recipient has lost, so the donor's copy is set aside.
        salvage = Path(cluster.node(0)["dataDir"], "salvage")
        wait_for("the chunk's file", lambda: len(documents_in(salvage)) == 50)
        with mongo_client(f"mongodb://127.0.0.1:{cluster.mongo_port}") as client:
            client[manifests.DATABASE]["accounts"].insert_many(documents_in(salvage))
        assert_holds(cluster, [*range(50), *range(100, 130)])

    wait_for_three_copies(cluster)
    consumer.resume(consumer.assignment())
    error = wait_for("the consumer to notice", lambda: consumer.poll(1), 30).error()
    assert error and error.code() in (KafkaError._LOG_TRUNCATION, KafkaError._AUTO_OFFSET_RESET), error
    consumer.close()
    move_accounts(cluster)
    cluster.kill_node(0)
    assert_holds(cluster, [*range(50), *range(100, 130)], node=1)
