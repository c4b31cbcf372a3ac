"""What the chart and a StorageCluster can be set to: outside clients, Pod overrides, and namespaces."""

from functools import partial

import pytest

from harness import manifests
from harness.clients import Addresses
from harness.kubernetes.installation import CHART, Cluster, Namespace, cluster, install_chart
from harness.processes import CommandError
from harness.waiting import wait_for
from harness.workload import Workload

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize(
    ("value", "cause"),
    [("operator.replica=3", "replica"), ("image.pullPolicy=Sometimes", "pullPolicy"), ("watchNamespaces={A}", "A")],
)
def test_a_mistyped_value_is_refused_by_name(provider, value, cause):
    with pytest.raises(CommandError, match=f"(?s)schema.*{cause}"):
        provider.helm("template", CHART, "--set", value)


@pytest.mark.slow
def test_outside_clients_and_pod_overrides(provider, operator):
    def outside():
        secret = demo.secret()
        found = (secret / "external-kafka-bootstrap").exists() and Addresses.of(secret, "external-")
        return found and found.bootstrap.count(",") == 2 and found

    def services():
        return {it["metadata"]["name"]: it for it in demo.get("services", "--selector=ballast.dev/node")["items"]}

    zoned = {"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "Exists"}]}
    pod = {
        "labels": {"team": "a"},
        "annotations": {"note": "b"},
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zoned]}}
        },
        "tolerations": [{"key": "storage", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "registry"}],
    }
    with cluster(provider, "outside", manifests.quickstart(pod=pod, external={"type": "NodePort"})) as demo:
        made = demo.get("pod/demo-1")
        assert (made["metadata"]["labels"]["team"], made["metadata"]["annotations"]["note"]) == ("a", "b")
        assert made["spec"]["affinity"].keys() == {"nodeAffinity", "podAntiAffinity"}
        assert pod["tolerations"][0] in made["spec"]["tolerations"]
        assert made["spec"]["imagePullSecrets"] == pod["imagePullSecrets"]

        addresses = wait_for("three external addresses", outside, 60, interval=0.5)
        assert (
            f"{made['status']['hostIP']}:{services()['demo-1']['spec']['ports'][0]['nodePort']}" in addresses.bootstrap
        )
        with demo.client(partial(Workload, addresses), has_names=False) as workload:
            workload.wait_for_progress()
            assert workload.violations() == []

        # No load balancer runs here, so the test gives the addresses that one would.
        balanced = {"type": "LoadBalancer", "annotations": {"dns": "{pod}.example"}, "sourceRanges": ["10.0.0.0/8"]}
        demo.apply(manifests.storage_cluster(pod=pod, external=balanced))
        wait_for("load balancers", lambda: {it["spec"]["type"] for it in services().values()} == {"LoadBalancer"})
        for name, service in services().items():
            assert service["metadata"]["annotations"]["dns"] == f"{name}.example"
            assert service["spec"]["loadBalancerSourceRanges"] == balanced["sourceRanges"]
            given = f'{{"status": {{"loadBalancer": {{"ingress": [{{"hostname": "{name}.example"}}]}}}}}}'
            demo.kubectl("patch", "service", name, "--subresource=status", "--type=merge", "-p", given)
        expected = ",".join(f"demo-{node}.example:9092" for node in range(3))
        wait_for("their addresses", lambda: (found := outside()) and found.bootstrap == expected, interval=0.5)

        demo.apply(manifests.storage_cluster(pod=pod))
        wait_for("the Services to go", lambda: not services())


@pytest.mark.slow
def test_an_operator_for_one_namespace_runs_two_clusters_there_and_reaches_no_other(provider, operator):
    small = manifests.quickstart(nodes=1)
    home, own, other = Namespace(provider, "scoped-home"), Cluster(provider, "scoped"), Cluster(provider, "unscoped")
    operator.kubectl("scale", "deployment/ballast-operator", "--replicas=0")
    try:
        operator.kubectl("wait", "pods", "--all", "--for", "delete", "--timeout", "1m")
        install_chart(home, "--set", "watchNamespaces={scoped},crds.install=false,operator.replicas=1")
        other.apply(small)
        own.apply(small + manifests.resource("StorageCluster", "second", {"nodes": 1}))
        own.wait_until_ready()
        assert own.kubectl("get", "pods", "-o", "name").split() == ["pod/demo-0", "pod/second-0"]
        with own.client(partial(Workload, own.addresses)) as workload:
            workload.wait_for_progress()
            assert workload.violations() == []
        assert other.get("pods")["items"] == []
        account = "--as=system:serviceaccount:scoped-home:ballast-operator"
        for action in ("get secrets", "create pods", "list storageclusters"):
            with pytest.raises(CommandError, match=r"(?m)^no$"):
                other.kubectl("auth", "can-i", *action.split(), account)
        assert "is forbidden" not in home.kubectl("logs", "deployment/ballast-operator")
        provider.helm("uninstall", "ballast", "--namespace", home.name, "--wait")
    finally:
        provider.kubectl("delete", "namespace", home.name, own.name, other.name, "--wait=false")
        operator.kubectl("scale", "deployment/ballast-operator", "--replicas=2")
        operator.wait_for_standby()
