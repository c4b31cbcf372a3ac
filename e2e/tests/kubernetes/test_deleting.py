"""Deleting a resource, a cluster, the chart or a namespace: what stays, and that nothing hangs."""

import json
import re
from contextlib import contextmanager
from functools import partial

import pytest

from harness import manifests
from harness.dev import ballast_binary
from harness.kubernetes.installation import Cluster, cluster
from harness.tools import REPOSITORY, kubernetes_clients
from harness.waiting import wait_for
from harness.workload import Workload

pytestmark = pytest.mark.timeout(900)
DATA = manifests.topic("orders", 3) + manifests.collection("customers", {"_id": "hashed"})
# One node is enough where nothing is read back.
SMALL = manifests.storage_cluster(1) + DATA + manifests.shard_zone("near", "default", []) + manifests.user("app")
EVERYTHING = manifests.storage_cluster() + DATA + manifests.user("app")


@pytest.fixture(scope="module")
def demo(provider, operator):
    with cluster(provider, "deleting", EVERYTHING) as made:
        yield made


@contextmanager
def written(demo):
    """What is written before the block must be there after it, for a client with the same Secret."""
    with demo.client(partial(Workload, demo.addresses)) as workload:
        workload.wait_for_progress()
        assert workload.violations() == []
        yield
        assert workload.violations() == []


@contextmanager
def uninstalled(operator):
    operator.helm("uninstall", "ballast", "--wait")
    try:
        operator.kubectl("wait", "pods", "--all", "--for", "delete", "--timeout", "1m")
        yield
    finally:
        operator.install()


def wait_until_gone(namespace):
    namespace.provider.kubectl("wait", "namespace", namespace.name, "--for", "delete", "--timeout", "3m")


def test_deleted_resources_return_and_their_manifests_adopt_them(demo):
    def undelete(*arguments):
        return demo.provider.run(ballast_binary(), "undelete", *arguments, "--namespace", demo.name)

    with written(demo):
        demo.kubectl("delete", "topic/orders", "collection/customers", "--timeout", "1m")
        assert sorted(line.split()[1] for line in undelete().splitlines()[1:]) == ["orders", "shop.customers"]
        undelete("topic", "orders")
        undelete("collection", "shop.customers")
        wait_for("two mirrors", lambda: len(demo.get("ballast", "--selector=ballast.dev/mirror")["items"]) == 2)
        assert "ballast.dev/undelete" not in str(demo.get("storagecluster/demo")["metadata"]["annotations"])
        demo.apply(EVERYTHING)
        wait_for("the mirrors to go", lambda: not demo.get("ballast", "--selector=ballast.dev/mirror")["items"])
        demo.wait_until_ready()


@pytest.mark.slow
def test_a_cluster_whose_deletion_is_held_fails_over_and_is_adopted_again_with_its_password(demo):
    def secrets():
        return {name: demo.get("secret", name)["data"] for name in ("demo-admin", "demo.authority", "demo.nodes")}

    def hold(finalizers):
        demo.kubectl(
            "patch", "storagecluster/demo", "--type=merge", "-p", json.dumps({"metadata": {"finalizers": finalizers}})
        )

    before = secrets()
    with demo.client(partial(Workload, demo.addresses)) as workload:
        workload.wait_for_progress()
        hold(["example.com/held"])
        demo.kubectl("delete", "storagecluster/demo", "--wait=false")
        demo.kubectl("delete", "pod", f"demo-{workload.leaders()[0]}", "--grace-period=0", "--force")
        workload.wait_for_progress()
        assert workload.violations() == []

        hold(None)
        demo.kubectl("delete", "topics,collections", "--all", "--timeout", "1m")
        wait_for("the Pods to go", lambda: not demo.get("pods")["items"], 120, interval=0.5)
        demo.apply(EVERYTHING)
        demo.wait_until_ready()
        assert secrets() == before
        assert workload.violations() == []


@pytest.mark.slow
def test_a_namespace_goes_also_when_its_pods_and_secrets_went_first(provider, operator):
    whole, gutted = namespaces = [Cluster(provider, name) for name in ("whole", "gutted")]
    for namespace in namespaces:
        namespace.apply(SMALL)
    for namespace in namespaces:
        namespace.wait_until_ready()
    gutted.kubectl("delete", "secrets,pods", "--all", "--wait=false")
    provider.kubectl("delete", "namespace", whole.name, gutted.name, "--wait=false")
    for namespace in namespaces:
        wait_until_gone(namespace)


@pytest.mark.slow
def test_without_the_chart_data_stays_and_the_documented_command_releases_a_namespace(provider, operator, demo):
    (command,) = re.findall(r"(?m)^kubectl get topics,collections .*$", (REPOSITORY / "docs/deleting.md").read_text())
    orphan = Cluster(provider, "orphan")
    orphan.apply(SMALL)
    orphan.wait_until_ready()
    with written(demo):
        with uninstalled(operator):
            provider.kubectl("delete", "namespace", orphan.name, "--wait=false")
            kinds = "ballast,pods,persistentvolumeclaims,secrets,configmaps"
            wait_for(
                "all but two resources to go",
                lambda: sorted(it["kind"] for it in orphan.get(kinds)["items"]) == ["Collection", "Topic"],
                120,
                interval=1,
            )
            script = f'PATH="$0:$PATH"; {command.replace("NAMESPACE", orphan.name)}'
            provider.run("sh", "-c", script, kubernetes_clients())
            wait_until_gone(orphan)
        demo.wait_until_balanced()
