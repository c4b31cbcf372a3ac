"""Each recorded case gets MongoDB's answer. Those that `excluded.txt` names get a refusal that names a feature."""

from pathlib import Path

import pytest

from harness import manifests
from harness.dev import DevCluster
from recorded import replay

CASES = replay.load_cases()
LINES = Path(replay.__file__).with_name("excluded.txt").read_text().splitlines()
EXCLUDED = {line for line in LINES if line and not line.startswith("#")}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("recorded"), manifests.storage_cluster(shards=2)) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with replay.connect(f"mongodb://127.0.0.1:{cluster.mongo_port}") as client:
        yield client


def check(case, outcome):
    assert not outcome.wrong_answers, "\n".join(outcome.wrong_answers)
    if case["name"] in EXCLUDED:
        assert outcome.refusals, f"{case['name']} passes: remove it from e2e/recorded/excluded.txt"
    else:
        assert outcome.refusals == []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_answers_as_mongodb(client, case):
    run = replay.Replay(client, case)
    run.create()
    check(case, run.run())


def test_only_real_cases_are_excluded_and_no_name_is_used_twice():
    names = [case["name"] for case in CASES]
    assert len(set(names)) == len(names)
    assert set(names) >= EXCLUDED
