"""An upgrade of the chart, for a cluster that a GitOps tool has applied."""

import json
from functools import partial

import pytest

from harness import manifests
from harness.commands import Commands
from harness.kubernetes.installation import cluster
from harness.kubernetes.operations import pods, uids, undisturbed_writes
from harness.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
MARKS = {
    "labels": {"app.kubernetes.io/instance": "tracked"},
    "annotations": {"argocd.argoproj.io/tracking-id": "tracked"},
}


def tracked(manifest):
    documents = [json.loads(text) for text in manifest.split("---\n")[1:]]
    return "".join(f"---\n{json.dumps(it | {'metadata': it['metadata'] | MARKS})}\n" for it in documents)


def test_an_upgrade_rolls_every_node_fails_no_write_and_leaves_nothing_to_prune(provider, operator):
    def image():
        return demo.get("storagecluster/demo")["status"].get("image")

    manifest = tracked(manifests.quickstart(zoneLabel="kubernetes.io/hostname") + manifests.user("app"))
    try:
        with cluster(provider, "upgrade", manifest) as demo:
            assert sorted(node["zone"] for node in demo.status()["nodes"]) == ["node1", "node2", "node3"]
            claims = uids(demo, "pvc")
            with undisturbed_writes(demo):
                operator.upgrade("next", "--set", "image.pullSecrets={registry}")
                wait_for("the new image", lambda: image() == "localhost/ballast:next", 240, interval=1)
            for pod in pods(demo).values():
                assert pod["spec"]["containers"][0]["image"] == "localhost/ballast:next"
                assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
            assert demo.service_host in demo.kubectl("get", "storagecluster", "-o", "wide").split()

            with demo.client(partial(Commands, demo.addresses.mongo_uri, manifests.DATABASE)) as shop:
                shop.run("create", "mirrored")
            wait_for("a mirror", lambda: demo.get("collections", "--selector=ballast.dev/mirror")["items"] or None)
            kinds = demo.kubectl("api-resources", "--namespaced", "--verbs=list", "-o", "name").split()
            everything = demo.get(",".join(kinds))["items"]
            assert {"PersistentVolumeClaim", "Secret", "ConfigMap", "Pod"} <= {it["kind"] for it in everything}
            marked = [it for it in everything if "tracked" in json.dumps([it["metadata"].get(key) for key in MARKS])]
            assert sorted(it["metadata"]["name"] for it in marked) == ["app", "customers", "demo", "orders"]
            assert {it["metadata"]["generation"] for it in marked} == {1}
            assert demo.kubectl("diff", "-f", "-", stdin=manifest) == ""
            assert uids(demo, "pvc") == claims
    finally:
        operator.helm("rollback", "ballast", "--wait")
        operator.wait_for_standby()
