"""A catalog that is deleted, damaged or restored from a backup is recovered from the nodes."""

import json
import re
import shutil

import pytest

from harness import manifests
from harness.admin import Admin
from harness.clients import consume, mongo_client, produce
from harness.processes import run
from harness.waiting import wait_for
from harness.workload import Workload

EU = {"pools": [{"name": "eu", "nodes": 1}]}


def small(**spec):
    orders, customers = manifests.topic("orders", 3), manifests.collection("customers", {"_id": "hashed"})
    return manifests.storage_cluster(**spec) + orders + customers


def recoveries(cluster):
    return cluster.log.read_text().count("has been recovered")


def values(cluster, topic):
    return [record.value() for record in consume(cluster.bootstrap, topic, [0])[0]]


def restore(cluster, backup):
    (cluster.data / "catalog").rename(cluster.folder / "replaced")
    backup.rename(cluster.data / "catalog")


@pytest.mark.manifest(small(**EU))
def test_only_the_nodes_folders_are_left_and_later_manifests_adopt_the_data(own):
    places = [(node["id"], node["name"]) for node in own.status()["nodes"]]
    with Workload(own.addresses) as workload:
        workload.wait_for_progress()
        assert workload.violations() == []
        own.stop()
        shutil.rmtree(own.data / "catalog")
        (own.data / "manifests").unlink()
        shutil.rmtree(own.data / "nodes/1")
        own.manifest = manifests.storage_cluster(**EU)
        own.start()
        assert recoveries(own) == 1
        assert [(node["id"], node["name"]) for node in own.status()["nodes"]] == places

        def resource_of_orders():
            return next(topic.get("resource") for topic in own.status()["topics"] if topic["name"] == "orders")

        assert wait_for("a mirror", resource_of_orders).startswith("orders-")
        assert workload.violations() == []
        own.apply(small(**EU))
        assert resource_of_orders() == "orders"
        own.wait_until_balanced()
        assert workload.violations() == []


@pytest.mark.manifest(small())
def test_a_catalog_that_is_rolled_back_under_a_running_operator_loses_nothing(own):
    backup = shutil.copytree(own.data / "catalog", own.folder / "backup", ignore=shutil.ignore_patterns("*.new"))
    with Workload(own.addresses) as workload, Admin(own.bootstrap) as admin, mongo_client(own.mongo_uri) as client:
        admin.create("later")
        produce(own.bootstrap, "later", [{"value": b"kept"}])
        client.shop.later.insert_one({"_id": "kept"})
        own.apply(manifests.storage_cluster(nodes=4, shards=3))
        restore(own, backup)
        wait_for("a recovery", lambda: recoveries(own), 60)
        own.wait_until_balanced()
        workload.wait_for_progress()
        assert (values(own, "later"), list(client.shop.later.find())) == ([b"kept"], [{"_id": "kept"}])
        assert workload.violations() == []


@pytest.mark.slow
@pytest.mark.manifest(small())
def test_a_backup_with_other_voters_and_a_damaged_page_are_recovered_at_the_start(own):
    backup = shutil.copytree(own.data / "catalog", own.folder / "backup", ignore=shutil.ignore_patterns("*.new"))
    with Workload(own.addresses) as workload:
        for node in (0, 1):
            own.wipe_node(node)
            own.wait_until_balanced()
        workload.wait_for_progress()
        assert workload.violations() == []
        own.kill_everything()
        restore(own, backup)
        own.start()
        assert (recoveries(own), workload.violations()) == (1, [])

        own.stop()
        next((own.data / "catalog").glob("groups-*")).write_text("rotten bytes")
        own.start()
        assert (recoveries(own), workload.violations()) == (2, [])


@pytest.mark.slow
@pytest.mark.manifest(small())
def test_a_recovery_waits_for_every_node_until_a_person_gives_one_up(own):
    with Workload(own.addresses) as workload, Admin(own.bootstrap) as admin:
        workload.wait_for_progress()
        with own.frozen(2):
            workload.wait_for_progress()
            (own.data / "catalog").rename(own.folder / "lost")

            def order():
                return re.search(r"have not answered: 2\. .* with (\S+)=(\S+),", own.status().get("halted", ""))

            key, value = wait_for("the wait to show", order, 60).groups()
            workload.wait_for_progress()
            assert recoveries(own) == 0
            cluster = json.loads(manifests.storage_cluster().removeprefix("---"))
            cluster["metadata"]["annotations"] = {key: value}
            (own.folder / "order.yaml").write_text(json.dumps(cluster))
            run(own.binary, "apply", "-f", own.folder / "order.yaml", "--dir", own.data)
            assert "given up by order: 2" in own.log.read_text()
            admin.create("later", replicas=2)
        own.wait_until_balanced()
        assert (recoveries(own), "later" in admin.partitions(), workload.violations()) == (1, True, [])
