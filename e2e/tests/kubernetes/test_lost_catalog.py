"""Every Ballast object is lost, the operator is installed again, and only the claims are left."""

from functools import partial

import pytest

from harness import manifests
from harness.kubernetes.installation import cluster
from harness.waiting import wait_for
from harness.workload import Workload

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

DATA = manifests.topic("orders", 3) + manifests.collection("customers", {"_id": "hashed"})
POOLS = [{"name": "eu", "nodes": 1}]


def test_data_outlives_every_object_but_the_claims_and_is_adopted_again(provider, operator):
    def names(kind):
        return {item["metadata"]["name"]: item["metadata"]["uid"] for item in demo.get(kind)["items"]}

    with (
        cluster(provider, "lost-catalog", manifests.storage_cluster(pools=POOLS) + DATA) as demo,
        demo.client(partial(Workload, demo.addresses)) as workload,
    ):
        workload.wait_for_progress()
        assert workload.violations() == []
        claims, nodes = names("pvc"), {node["id"]: node["name"] for node in demo.status()["nodes"]}

        operator.helm("uninstall", "ballast", "--wait")
        wait_for("the operators to end", lambda: not operator.get("pods")["items"], 120, interval=0.5)
        for resource in ("topic/orders", "collection/customers", "storagecluster/demo"):
            demo.kubectl("patch", resource, "--type=merge", "--patch", '{"metadata": {"finalizers": null}}')
            demo.kubectl("delete", resource)
        demo.kubectl("delete", "pods", "--all", "--grace-period=1")
        demo.kubectl("delete", "configmaps,secrets,services", "--all")
        operator.install()

        # The pool is no longer declared, and its node is asked all the same.
        demo.apply(manifests.storage_cluster())
        demo.wait_until_ready()
        told = wait_for("the event", lambda: demo.get("events", "--field-selector=reason=CatalogRecovered")["items"])
        assert told[0]["message"].endswith("nodes heard: " + ", ".join(map(str, nodes)))
        wait_for("mirrors", lambda: [name[:7] for name in names("topics")] == ["orders-"] and names("collections"))
        assert {claims[f"data-demo-{node}"] for node in range(3)} <= set(names("pvc").values())
        workload.reach(demo.addresses)
        assert workload.violations() == []

        demo.apply(DATA)
        demo.wait_until_ready()
        wait_for("the mirrors to go", lambda: [*names("topics"), *names("collections")] == ["orders", "customers"])
        assert workload.violations() == []
        with demo.client(partial(Workload, demo.addresses)) as later:
            later.wait_for_progress()
            assert later.violations() == []
