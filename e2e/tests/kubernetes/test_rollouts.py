"""Changes of the Pod template and of the volumes' size, while clients write."""

import time

import pytest

from harness import manifests
from harness.kubernetes.installation import cluster
from harness.kubernetes.operations import (
    edit,
    is_serving,
    new_pods_obstructed,
    notes,
    pods,
    uids,
    undisturbed_writes,
    wait_for_reason,
    wait_for_successor,
)
from harness.waiting import wait_for

pytestmark = pytest.mark.timeout(600)


def container(pod):
    return pod["spec"]["containers"][0]


def test_new_resources_reach_one_pod_at_a_time_and_no_write_fails(quickstart):
    demo = quickstart
    with undisturbed_writes(demo):
        edit(demo, resources={"requests": {"cpu": "50m", "memory": "200Mi"}})
        wait_for_reason(demo, "Applied")
    assert [container(pod)["resources"]["requests"]["cpu"] for pod in pods(demo).values()] == ["50m"] * 3
    assert sorted(notes(demo, "Restarting")) == [f"restarting demo-{n}: its Pod template has changed" for n in range(3)]


@pytest.mark.slow
def test_a_rollout_waits_for_a_pause_and_a_lagging_node_but_not_for_a_topic_with_one_copy(operator, quickstart):
    def labelled():
        return [name for name, pod in pods(demo).items() if "team" in pod["metadata"]["labels"]]

    demo = quickstart
    demo.apply(manifests.topic("scratch", 3, replication={"replicas": 1}))
    wait_for_reason(demo, "NoSpareCopy", "scratch")
    with undisturbed_writes(demo):
        before = uids(demo)
        edit(demo, paused=True, nodes=4, pod={"labels": {"team": "data"}})
        wait_for_reason(demo, "Paused")
        demo.kubectl("delete", "pod", "demo-0", "--wait=false")
        before["demo-0"] = wait_for_successor(demo, "demo-0", before["demo-0"])["metadata"]["uid"]
        time.sleep(6)
        assert (uids(demo), labelled()) == (before, [])

        with new_pods_obstructed(operator, demo, demo.node_of("demo-2")):
            edit(demo, paused=False, nodes=3)
            wait_for_successor(demo, "demo-2", before["demo-2"])
            time.sleep(8)
            wait_for_reason(demo, "RollingOut", "demo-2")
            assert labelled() == ["demo-2"] and all(map(is_serving, pods(demo).values()))
        wait_for_reason(demo, "Applied")
    assert labelled() == ["demo-0", "demo-1", "demo-2"]


@pytest.mark.slow
def test_claims_follow_a_larger_size_and_a_class_that_cannot_expand_is_named(provider, quickstart):
    def sizes():
        return {claim["spec"]["resources"]["requests"]["storage"] for claim in demo.get("pvc")["items"]}

    def allow_expansion(answer):
        provider.kubectl("patch", "storageclass", "standard", "--patch", f'{{"allowVolumeExpansion": {answer}}}')

    demo = quickstart
    before = uids(demo)
    edit(demo, storage={"size": "50Gi"})
    wait_for_reason(demo, "VolumeCannotGrow", '"standard"')
    allow_expansion("true")
    try:
        wait_for("larger claims", lambda: sizes() == {"50Gi"}, 60, interval=0.5)
        # The provider's volumes have 100Gi from the start, and no driver that would grow them.
        wait_for_reason(demo, "Applied")
        edit(demo, storage={"size": "20Gi"})
        wait_for_reason(demo, "VolumeCannotShrink", "data-demo-0")
        edit(demo, paused=True, storage={"size": "200Gi"})
        wait_for_reason(demo, "VolumesGrowing", "data-demo-0")
        wait_for("larger claims", lambda: sizes() == {"200Gi"}, 60, interval=0.5)
    finally:
        allow_expansion("false")
    assert uids(demo) == before


@pytest.mark.slow
def test_a_bad_image_stops_at_one_pod_and_reverting_it_heals(provider, operator):
    def is_rebuilt():
        status = demo.status()
        return status["nodes"][3]["replicas"] == 0 and not status["moves"]

    manifest = manifests.quickstart(nodes=4, shards=3, replaceLostNodeAfter="10s")
    with cluster(provider, "bad-image", manifest) as demo, undisturbed_writes(demo):
        before, claims = uids(demo), uids(demo, "pvc")
        edit(demo, image="localhost/missing:1")
        wait_for_reason(demo, "RolloutStuck", "demo-3 cannot pull the image localhost/missing:1")
        wait_for("its replicas to be rebuilt on the others", is_rebuilt, 120, interval=1)
        edit(demo, image="localhost/busybox:1")
        wait_for_reason(demo, "RolloutStuck", "demo-3 keeps exiting")

        edit(demo, image=None)
        wait_for_reason(demo, "Applied")
        demo.wait_until_balanced()
        assert [name for name, uid in uids(demo).items() if uid != before[name]] == ["demo-3"]
        assert uids(demo, "pvc") == claims
