"""One Kubernetes cluster and one installation of the chart, for all tests here."""

from datetime import datetime

import pytest

from harness.kubernetes.installation import PROVIDERS, QUICKSTART, Operator, cluster
from harness.kubernetes.local import Local
from harness.processes import CommandError
from harness.waiting import wait_for


@pytest.fixture(scope="session")
def provider(pytestconfig):
    with PROVIDERS[pytestconfig.getoption("--provider")](
        pytestconfig.getoption("--cluster-name")
    ).running() as provider:
        yield provider


@pytest.fixture(scope="session")
def local(provider):
    """For tests that add machines or need the classes `roaming` and `small`."""
    if not isinstance(provider, Local):
        pytest.skip("only the local provider can do this")
    return provider


@pytest.fixture(scope="session")
def operator(provider):
    return Operator(provider)


@pytest.fixture(scope="module")
def quickstart(request, provider, operator):
    namespace = request.path.stem.replace("_", "-")
    with cluster(provider, namespace, QUICKSTART.read_text()) as made:
        yield made


@pytest.fixture(autouse=True)
def rbac_suffices(provider, operator):
    def is_refusal(line):
        # An API server that is starting refuses everything until it has read the roles.
        return "is forbidden: User" in line and not any(
            start < datetime.fromisoformat(line.split()[0]) < end for start, end in provider.api_outages
        )

    def logs():
        return operator.kubectl("logs", "--timestamps", "--tail=-1", "--selector=app.kubernetes.io/name=ballast")

    yield
    # The kubelet of a node that has just booted does not answer yet.
    lines = wait_for("the operators' logs", logs, 120, interval=1, ignore=(CommandError,)).splitlines()
    assert list(filter(is_refusal, lines)) == []
