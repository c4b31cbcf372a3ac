"""What a user of kubectl and Helm sees."""

import re
import shutil
from contextlib import contextmanager
from functools import partial

import pytest

from harness import manifests
from harness.kubernetes.installation import CHART, Cluster, cluster, wait_for_machines
from harness.processes import CommandError
from harness.waiting import wait_for
from harness.workload import Workload

pytestmark = pytest.mark.timeout(900)
KINDS = ["collections", "shardzones", "storageclusters", "storageusers", "topics"]


def conditions(resource):
    return {condition["type"]: condition for condition in resource.get("status", {}).get("conditions", [])}


def zones_of_pods(namespace):
    nodes = {node["metadata"]["name"]: node["metadata"]["labels"] for node in namespace.get("nodes")["items"]}
    pods = namespace.get("pods")["items"]
    return {pod["metadata"]["name"]: nodes[pod["spec"]["nodeName"]]["topology.kubernetes.io/zone"] for pod in pods}


def test_the_quickstart_gets_pods_claims_and_conditions(quickstart):
    zones = zones_of_pods(quickstart)
    assert sorted(zones.values()) == ["zone-1", "zone-2", "zone-3"]
    assert {f"demo-{node['id']}": node["zone"] for node in quickstart.status()["nodes"]} == zones
    claims = quickstart.get("persistentvolumeclaims")["items"]
    assert [(c["status"]["phase"], c["spec"]["resources"]["requests"]["storage"]) for c in claims] == [
        ("Bound", "10Gi")
    ] * 3
    quickstart.kubectl("wait", "storagecluster/demo", "--for", "condition=Balanced")
    for resource in quickstart.get("ballast")["items"]:
        assert conditions(resource)["Ready"]["observedGeneration"] == resource["metadata"]["generation"]


@contextmanager
def cordoned(provider, zone):
    machines = f"--selector=topology.kubernetes.io/zone={zone}"
    provider.kubectl("cordon", machines)
    try:
        yield
    finally:
        provider.kubectl("uncordon", machines)


def test_a_new_pod_waits_for_a_zone_that_is_away_for_a_moment(provider, operator):
    def reasons():
        scheduled = [conditions(pod).get("PodScheduled", {}) for pod in world.get("pods")["items"]]
        return sorted(condition.get("reason", condition.get("status", "")) for condition in scheduled)

    wait_for_machines(provider)
    world = Cluster(provider, "zone-away")
    with cordoned(provider, "zone-2"):
        world.apply(manifests.storage_cluster())
        wait_for("one Pod of three to wait", lambda: reasons() == ["True", "True", "Unschedulable"], 90, interval=0.5)
    world.wait_until_ready()
    assert sorted(zones_of_pods(world).values()) == ["zone-1", "zone-2", "zone-3"]
    provider.kubectl("delete", "namespace", world.name, "--wait=false")


@pytest.mark.slow
def test_a_cluster_starts_without_a_zone_that_stays_away_and_its_pods_follow_their_volumes(provider, operator):
    world = Cluster(provider, "zone-gone")
    with cordoned(provider, "zone-2"):
        world.apply(manifests.storage_cluster())
        world.wait_until_ready()
    zones = zones_of_pods(world)
    assert (len(zones), set(zones.values())) == (3, {"zone-1", "zone-3"})
    world.kubectl("delete", "pods", "--all")
    for pod in zones:
        world.kubectl("wait", "pod", pod, "--for", "create")
        assert "DoNotSchedule" not in str(world.get("pod", pod)["spec"])
        world.kubectl("wait", "pod", pod, "--for", "condition=Ready", "--timeout", "1m")
    assert zones_of_pods(world) == zones
    provider.kubectl("delete", "namespace", world.name, "--wait=false")


def test_both_clients_work_through_the_service(quickstart):
    service = quickstart.addresses.at(quickstart.service_host)
    with quickstart.client(partial(Workload, service)) as workload:
        workload.wait_for_progress()
        assert workload.violations() == []


def test_one_operator_is_active_and_its_standby_is_elsewhere(operator):
    operator.wait_for_standby()
    zones = zones_of_pods(operator)
    assert operator.active_pod() in zones
    assert len(set(zones.values())) == 2


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("storagecluster", {"NAME": "demo", "NODES": "3", "READY": "True"}),
        ("topic", {"NAME": "orders", "CLUSTER": "demo", "PARTITIONS": "12", "READY": "True"}),
        ("collection", {"NAME": "customers", "CLUSTER": "demo", "DATABASE": "shop", "READY": "True"}),
    ],
)
def test_printer_columns(quickstart, kind, row):
    headings, cells = quickstart.kubectl("get", kind, row["NAME"]).splitlines()
    assert row.items() <= dict(zip(headings.split(), cells.split(), strict=True)).items()


@pytest.mark.parametrize("kind", KINDS)
def test_explain_describes_every_field(operator, kind):
    explained = operator.kubectl("explain", f"{kind}.spec")
    assert "FIELDS:" in explained
    assert "<no description>" not in explained


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (manifests.topic("bad", replication={"replicas": 2, "minInSync": 3}), "minInSync cannot be above replicas"),
        (manifests.topic("orders", 11), "partitions cannot be reduced"),
        (manifests.topic("orders", 12, cluster="other"), "cluster cannot be changed"),
        (manifests.topic("bad", name="a/b"), "Kafka topic name"),
        (manifests.topic("bad", partitons=3), "unknown field"),
        (manifests.collection("customers", {"region": 1}), "shardKey cannot be changed"),
        (manifests.collection("customers", None), "shardKey cannot be changed"),
        (manifests.collection("bad", {"a": "hashed", "b": "hashed"}), "at most one field"),
        (manifests.collection("customers", {"_id": "hashed"}, writes="AnyReplica"), "writes cannot be changed"),
        (manifests.collection("bad", None, writes="AnyReplica", changeTopic="orders"), "different orders"),
        (manifests.storage_cluster(nodes=0), "spec.nodes"),
    ],
    ids=lambda value: "manifest" if value.startswith("---") else value,
)
def test_a_bad_change_is_refused_at_apply_time(quickstart, manifest, cause):
    with pytest.raises(CommandError, match=re.escape(cause)):
        quickstart.apply(manifest)


def test_a_topic_explains_a_problem_then_becomes_ready_grows_and_is_deleted(quickstart):
    def events():
        return quickstart.get("events", "--field-selector", "involvedObject.name=logs")["items"]

    quickstart.apply(manifests.topic("logs", config={"no.such.setting": 1}))
    quickstart.kubectl("wait", "topic/logs", "--for", "condition=Ready=False")
    assert "no.such.setting" in conditions(quickstart.get("topic/logs"))["Ready"]["message"]
    wait_for("a warning", lambda: any(e["type"] == "Warning" and "no.such.setting" in e["message"] for e in events()))
    for partitions in (2, 5):
        quickstart.apply(manifests.topic("logs", partitions))
        quickstart.kubectl("wait", "topic/logs", "--for", "condition=Ready")
        with quickstart.client(partial(Workload, quickstart.addresses, "logs")) as workload:
            assert len(workload.leaders()) == partitions
            workload.wait_for_progress()
    wait_for("an event of recovery", lambda: any(event["type"] == "Normal" for event in events()))
    quickstart.kubectl("delete", "topic/logs", "--timeout", "1m")


def test_writes_source_and_change_topic_apply_and_a_replayed_topic_outlasts_its_collection(quickstart):
    def reason(name):
        return conditions(quickstart.get(name)).get("Ready", {}).get("reason")

    names = ["collection/carts", "collection/logged", "collection/replayed"]
    quickstart.apply(
        manifests.collection("carts", {"_id": "hashed"}, writes="AnyReplica")
        + manifests.collection("logged", None, changeTopic="changes")
        + manifests.collection("replayed", {"_id": "hashed"}, source={"topic": "changes", "recovery": "Replay"})
    )
    wait_for("the missing topic to show", lambda: reason("collection/replayed") == "TopicMissing", 60)
    quickstart.apply(manifests.topic("changes", config={"cleanup.policy": "compact"}))
    quickstart.kubectl("wait", *names, "--for", "condition=Ready", "--timeout", "2m")
    copies = {(shard["kind"], len(set(shard["replicas"]))) for shard in quickstart.status()["shards"]}
    assert copies == {("Leader", 3), ("AnyReplica", 3), ("Replay", 1)}
    quickstart.kubectl("delete", "topic/changes", "--wait=false")
    wait_for("the deletion to be held", lambda: reason("topic/changes") == "NeededForReplay", 60)
    quickstart.kubectl("delete", *names, "--timeout", "1m")
    wait_for("the topic to go", lambda: all(it["name"] != "changes" for it in quickstart.status()["topics"]), 60)


def test_the_operator_may_not_do_more_than_it_needs(operator):
    account = "--as=system:serviceaccount:ballast-system:ballast-operator"
    for action in (
        "delete secrets",
        "create serviceaccounts --subresource=token",
        "deletecollection persistentvolumeclaims",
        "delete persistentvolumes",
        "delete configmaps",
        "create pods --subresource=exec",
    ):
        with pytest.raises(CommandError, match=r"(?m)^no$"):
            operator.kubectl("auth", "can-i", *action.split(), account)


def test_replicas_spread_over_zones_and_a_shard_zone_stays_on_its_nodes(provider, operator):
    german = [{"collection": "accounts", "min": {"region": "DE"}, "max": {"region": "DF"}}]
    manifest = (
        manifests.storage_cluster(pools=[{"name": "eu", "nodes": 3}])
        + manifests.shard_zone("eu", "eu", german, shards=2)
        + manifests.collection("accounts", {"region": 1})
    )
    with cluster(provider, "zones", manifest) as world:
        assert {"demo-0", "demo-eu-0", "demo-eu-2"} <= set(zones_of_pods(world))
        status = world.status()
        nodes = {node["id"]: node for node in status["nodes"]}

        def placement(shard_zone, attribute):
            shards = [shard for shard in status["shards"] if shard["zone"] == shard_zone]
            return [sorted(nodes[node][attribute] for node in shard["replicas"]) for shard in shards]

        assert placement(None, "zone") + placement("eu", "zone") == [["zone-1", "zone-2", "zone-3"]] * 5
        assert placement("eu", "pool") == [["eu"] * 3] * 2


def test_definitions_and_data_survive_an_upgrade_and_an_uninstall(operator, quickstart, tmp_path):
    with quickstart.client(partial(Workload, quickstart.addresses)) as workload:
        workload.wait_for_progress()
        newer = shutil.copytree(CHART, tmp_path / "chart")
        definition = newer / "templates/crd-topics.yaml"
        definition.write_text(definition.read_text().replace("A Kafka topic in", "A newer topic in"))
        operator.helm("upgrade", "ballast", newer, "--reuse-values", "--wait")
        assert "A newer topic in" in operator.kubectl("get", "crd/topics.ballast.dev", "-o", "json")
        operator.helm("uninstall", "ballast", "--wait")
        operator.kubectl("wait", "pods", "--all", "--for", "delete", "--timeout", "1m")
        assert len(quickstart.get("ballast")["items"]) == 3
        workload.wait_for_progress()
        operator.install()
        quickstart.wait_until_balanced()
        workload.wait_for_progress()
        assert workload.violations() == []
