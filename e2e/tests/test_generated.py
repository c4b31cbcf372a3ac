"""Ballast answers random commands as real MongoDB does."""

import pytest

from generated.compare import KINDS, comparison
from harness import manifests
from harness.dev import DevCluster

SEEDS = [pytest.param(range(12), id="first"), pytest.param(range(12, 60), id="more", marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("generated"), manifests.storage_cluster(shards=2)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def both(mongo_peer, cluster):
    with comparison(mongo_peer, cluster.mongo_uri) as both:
        yield both


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_answers_as_mongodb(both, kind, seeds):
    differences = [difference for seed in seeds for difference in both.differences(kind, seed)]
    assert not differences, "\n".join(differences[:10])
