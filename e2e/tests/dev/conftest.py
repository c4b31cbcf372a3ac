"""Clusters under `ballast dev`: one that harmless tests share, and one for each test that does harm."""

import itertools
import shutil
from contextlib import contextmanager

import pytest

from harness import manifests
from harness.clients import mongo_client
from harness.cuts import CuttableCluster, why_cuts_cannot_run
from harness.dev import DevCluster

numbers = itertools.count()

# Kafka's defaults make a test wait for seconds or minutes.
IMPATIENT = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "group.consumer.heartbeat.interval.ms": 200,
    "log.cleaner.backoff.ms": 100,
    "log.retention.check.interval.ms": 100,
}


@contextmanager
def running(folder, manifest=None):
    with DevCluster(folder, manifest) as cluster:
        yield cluster
    shutil.rmtree(cluster.data)


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("shared"), manifests.quickstart(kafka={"config": IMPATIENT})) as cluster:
        pids = cluster.node_pids()
        yield cluster
        assert cluster.node_pids() == pids, "a node of the shared cluster crashed"


@pytest.fixture
def own(request, tmp_path):
    """The quickstart, or the manifest of the test's `manifest` marker, with every replica in sync."""
    marker = request.node.get_closest_marker("manifest")
    with running(tmp_path, marker and marker.args[0]) as cluster:
        cluster.wait_until_balanced()
        yield cluster


@pytest.fixture(scope="module")
def cuttable(request, tmp_path_factory):
    """The quickstart, or the module's `MANIFEST`, on a network that the module's tests may cut."""
    if reason := why_cuts_cannot_run():
        pytest.skip(reason)
    with CuttableCluster(tmp_path_factory.mktemp("cuttable"), getattr(request.module, "MANIFEST", None)) as cluster:
        cluster.wait_until_balanced()
        yield cluster
    shutil.rmtree(cluster.data)


@pytest.fixture
def new_topic(shared):
    def create(partitions=1, **spec):
        name = f"topic-{next(numbers)}"
        shared.apply(manifests.topic(name, partitions, **spec))
        return name

    return create


@pytest.fixture(scope="package")
def database(shared):
    with mongo_client(shared.mongo_uri) as client:
        yield client[manifests.DATABASE]


@pytest.fixture
def new_collection(shared, database):
    def create(key):
        name = f"collection-{next(numbers)}"
        shared.apply(manifests.collection(name, key))
        return database[name]

    return create
