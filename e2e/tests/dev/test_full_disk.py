"""Nodes whose folders are small file systems."""

from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from pymongo.read_concern import ReadConcern

from harness import apps, manifests
from harness.clients import committed_offsets, consume, mongo_client
from harness.dev import DevCluster
from harness.filling import BURST, MIB, CollectionFiller, TopicFiller, volume
from harness.waiting import wait_for

SMALL, LARGE = 64, 512
MANIFEST = manifests.storage_cluster(shards=1) + manifests.topic("bulk") + manifests.topic("orders")


class Scene:
    def __init__(self, stack, folder, sizes):
        self.cluster = DevCluster(folder, MANIFEST)
        nodes = self.cluster.data / "nodes"
        self.volumes = [stack.enter_context(volume(nodes / str(node), size)) for node, size in enumerate(sizes)]
        stack.enter_context(self.cluster).wait_until_balanced()
        self.pids = self.cluster.node_pids()
        self.client = stack.enter_context(mongo_client(self.cluster.mongo_uri))
        self.records = TopicFiller(self.cluster.bootstrap, "bulk")
        self.documents = CollectionFiller(self.client[manifests.DATABASE].bulk)
        assert not self.records.write()
        assert not self.documents.write()

    def full_nodes(self):
        status = self.cluster.status()
        notices = [it["message"] for it in status["resources"][0]["conditions"] if it["type"] == "DiskFull"]
        return {node["id"] for node in status["nodes"] if any(node["name"] in notice for notice in notices)}

    def wait_for_full(self, *nodes):
        wait_for(f"exactly the nodes {nodes} to be full", lambda: self.full_nodes() == set(nodes))

    def finish(self):
        """Writes resume, every replica catches up, no node has crashed, and nothing is lost."""
        self.wait_for_full()
        wait_for("records to be taken", lambda: not self.records.write())
        wait_for("documents to be taken", lambda: not self.documents.write())
        self.cluster.wait_until_balanced()
        assert self.cluster.node_pids() == self.pids
        assert (self.records.lost(), self.documents.lost()) == ([], [])


@pytest.fixture
def disks(tmp_path):
    with ExitStack() as stack:
        yield lambda *sizes: Scene(stack, tmp_path, sizes)


def test_two_full_disks_refuse_writes_serve_reads_and_recover_after_a_delete(disks):
    scene = disks(LARGE, SMALL, SMALL)
    bootstrap = scene.cluster.bootstrap
    wait_for("records to be refused", scene.records.is_refused, interval=0)
    scene.wait_for_full(1, 2)
    assert scene.records.write() == {KafkaError.KAFKA_STORAGE_ERROR}
    refusal = scene.documents.write()
    assert refusal.details["codeName"] == "OutOfDiskSpace"
    assert refusal.details["errmsg"] in ("the disk of node 1 is full", "the disk of node 2 is full")
    assert refusal.has_error_label("RetryableWriteError")
    assert all(it.free() >= 3 * MIB for it in scene.volumes)

    assert scene.records.lost() == []
    assert scene.documents.collection.with_options(read_concern=ReadConcern("linearizable")).find_one({"_id": 0})
    assert scene.documents.collection.delete_one({"_id": 0}).deleted_count == 1
    del scene.documents.acknowledged[0]
    with closing(Consumer({"bootstrap.servers": bootstrap, "group.id": "readers"})) as consumer:
        consumer.commit(offsets=[TopicPartition("bulk", 0, 7)], asynchronous=False)
    assert committed_offsets(bootstrap, "readers") == {("bulk", 0): 7}

    patient, reports = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "linger.ms": 0}), []
    for number in range(20):
        patient.produce("orders", b"%d" % number, on_delivery=lambda error, _: reports.append(error))
        patient.poll(0.02)
    assert reports == []

    admin = AdminClient({"bootstrap.servers": bootstrap})
    [deleted] = admin.delete_records([TopicPartition("bulk", 0, -1)]).values()
    deleted.result(30)
    scene.records.acknowledged.clear()
    patient.flush(30)
    assert reports == [None] * 20
    assert [int(message.value()) for message in consume(bootstrap, "orders", [0])[0]] == list(range(20))
    scene.finish()


@pytest.mark.slow
def test_a_shorter_retention_frees_full_disks(disks):
    scene = disks(LARGE, SMALL, SMALL)
    wait_for("records to be refused", scene.records.is_refused, interval=0)
    scene.wait_for_full(1, 2)
    scene.cluster.apply(manifests.topic("bulk", config={"retention.ms": "1"}))
    scene.wait_for_full()
    scene.cluster.apply(manifests.topic("bulk"))
    scene.records.acknowledged.clear()
    scene.finish()


@pytest.mark.slow
def test_groups_go_on_without_one_full_node_which_catches_up_once_its_volume_has_grown(disks):
    scene = disks(SMALL, LARGE, LARGE)
    for _ in range(10):
        wait_for("records to be taken", lambda: not scene.records.write(BURST))
        wait_for("documents to be taken", lambda: not scene.documents.write(BURST))
    scene.wait_for_full(0)
    assert scene.volumes[0].free() >= 3 * MIB
    scene.volumes[0].resize(LARGE)
    scene.finish()
    scene.cluster.kill_node(1)
    wait_for("the others to serve", lambda: not scene.records.write())
    assert (scene.records.lost(), scene.documents.lost()) == ([], [])


@pytest.mark.slow
def test_deleting_documents_or_dropping_them_frees_full_disks_even_after_an_election(disks):
    scene = disks(SMALL, SMALL, SMALL)
    collection, kept = scene.documents.collection, scene.documents.acknowledged
    scene.documents.fill()
    leader = scene.cluster.status()["shards"][0]["leader"]
    scene.cluster.kill_node(leader)
    assert scene.documents.lost() == []
    wait_for("the node to return", lambda: scene.cluster.node(leader)["up"] and leader in scene.cluster.node_pids())
    scene.pids = scene.cluster.node_pids()
    collection.delete_many({"_id": {"$mod": [2, 0]}})
    scene.documents.acknowledged = {key: data for key, data in kept.items() if key % 2}
    scene.finish()

    scene.documents.fill()
    collection.drop()
    scene.documents.acknowledged.clear()
    scene.finish()


@pytest.mark.slow
def test_a_replica_too_far_behind_to_take_a_delete_is_copied_afresh(disks):
    scene = disks(SMALL, LARGE, LARGE)
    for _ in range(20):
        wait_for("documents to be taken", lambda: not scene.documents.write(BURST))
    scene.wait_for_full(0)
    kept = dict(list(scene.documents.acknowledged.items())[-10:])
    scene.documents.collection.delete_many({"_id": {"$nin": list(kept)}})
    scene.documents.acknowledged = kept
    scene.finish()


@pytest.mark.slow
def test_nodes_run_and_restart_on_disks_that_something_else_has_filled_to_the_last_byte(disks, tmp_path):
    scene = disks(SMALL, SMALL, SMALL)
    for it in scene.volumes:
        it.clutter()
    scene.wait_for_full(0, 1, 2)
    assert scene.records.write() == {KafkaError.KAFKA_STORAGE_ERROR}
    assert scene.documents.write()
    assert scene.cluster.node_pids() == scene.pids

    scene.cluster.kill_everything()
    for it in scene.volumes:
        it.clutter()
    scene.cluster.start()
    scene.pids = scene.cluster.node_pids()
    assert (scene.records.lost(), scene.documents.lost()) == ([], [])

    sent = [f"key:{number}" for number in range(20)]
    with apps.Background(
        tmp_path, "java", *apps.CLIENTS["java"](), scene.cluster.bootstrap, "produce", "orders"
    ) as java:
        java.write(sent)
        java.wait_for("Java to retry", lambda: "KAFKA_STORAGE_ERROR" in java.log())
        for it in scene.volumes:
            it.tidy()
        assert java.finish() == 0
    assert [int(message.value()) for message in consume(scene.cluster.bootstrap, "orders", [0])[0]] == list(range(20))
    scene.finish()
