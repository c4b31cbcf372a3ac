"""Each recorded case gets MongoDB's answer, or a refusal that names an unsupported feature."""

from pathlib import Path

import pytest

from harness.clients import mongo_client
from harness.dev import DevCluster
from recorded import replay

CASES = replay.load_cases()
PASSING = Path(replay.__file__).with_name("passing.txt").read_text().split()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DevCluster(tmp_path_factory.mktemp("recorded"), replay.manifest(CASES)) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """A new client, as cases number their writes from 1 and so cannot reuse a pooled session."""
    uri = f"mongodb://127.0.0.1:{cluster.mongo_port}"
    with mongo_client(uri, retryReads=False, datetime_conversion="DATETIME_MS") as client:
        yield client


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_answers_as_mongodb_or_refuses(client, case):
    outcome = replay.Replay(client, case).run()
    assert not outcome.wrong_answers, "\n".join(outcome.wrong_answers)
    if case["name"] in PASSING:
        assert outcome.refusals == []
    else:
        assert outcome.refusals, f"{case['name']} passes: add it to e2e/recorded/passing.txt"


def test_the_passing_list_names_only_real_cases():
    assert set(PASSING) <= {case["name"] for case in CASES}
