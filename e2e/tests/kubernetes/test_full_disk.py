"""Volumes that fill up, and grow."""

from functools import partial

import pytest

from harness import manifests
from harness.filling import Fillers
from harness.kubernetes.installation import cluster
from harness.processes import CommandError
from harness.waiting import wait_for

PODS = [f"demo-{node}" for node in range(3)]


def sized(size, **spec):
    return manifests.storage_cluster(shards=1, storage={"size": size, "storageClassName": "small"}, **spec)


def is_full(demo):
    return any(it["type"] == "DiskFull" for it in demo.get("storagecluster", "demo")["status"]["conditions"])


def runs(demo):
    pods = [demo.get("pod", name) for name in PODS]
    return [(pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["restartCount"]) for pod in pods]


def grow(local, demo, size, **spec):
    demo.apply(sized(size, **spec))
    for claim in (f"data-{pod}" for pod in PODS):

        def asks_for_more(claim=claim):
            return demo.get("pvc", claim)["spec"]["resources"]["requests"]["storage"] == size

        wait_for(f"{claim} to ask for {size}", asks_for_more, interval=0.5)
        local.grow_volume(demo.name, claim)


@pytest.mark.slow
def test_full_volumes_serve_reads_and_deletes_and_take_writes_again_once_they_have_grown(local, operator):
    manifest = sized("64Mi") + manifests.topic("bulk") + manifests.collection("bulk", None)
    with cluster(local, "full-disk", manifest) as demo, demo.client(partial(Fillers, demo.addresses)) as clients:

        def fill(topic):
            clients.fill(topic)
            wait_for("the notice", lambda: is_full(demo), interval=0.5)
            assert clients.lost() == []

        def resume():
            wait_for("writes to resume", clients.can_write, 60, interval=0.5)
            wait_for("the notice to go", lambda: not is_full(demo), interval=0.5)

        first_runs = runs(demo)
        assert clients.can_write()
        clients.create_topic("scratch")
        fill("scratch")
        clients.delete_topic("scratch")
        resume()

        fill("bulk")
        grow(local, demo, "96Mi")
        resume()
        assert runs(demo) == first_runs

        fill("bulk")
        grow(local, demo, "160Mi", pod={"annotations": {"edition": "second"}})

        def has_rolled():
            return not {uid for uid, _ in runs(demo)} & {uid for uid, _ in first_runs}

        wait_for("every Pod to be replaced", has_rolled, 150, interval=1, ignore=(CommandError, KeyError))
        demo.wait_until_balanced()
        resume()
        assert [restarts for _, restarts in runs(demo)] == [0, 0, 0]
        assert clients.lost() == []
