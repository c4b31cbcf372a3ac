"""One Kubernetes cluster and one installation of the chart, for all tests here."""

import pytest

from harness.kubernetes.installation import PROVIDERS, QUICKSTART, Operator, cluster


@pytest.fixture(scope="session")
def provider(pytestconfig):
    with PROVIDERS[pytestconfig.getoption("--provider")]("ballast-e2e").running() as provider:
        yield provider


@pytest.fixture(scope="session")
def operator(provider):
    return Operator(provider)


@pytest.fixture(scope="module")
def quickstart(request, provider, operator):
    namespace = request.path.stem.replace("_", "-")
    with cluster(provider, namespace, QUICKSTART.read_text()) as made:
        yield made


@pytest.fixture(autouse=True)
def rbac_suffices(operator):
    yield
    for pod in operator.get("pods")["items"]:
        statuses = pod["status"].get("containerStatuses", [])
        if "deletionTimestamp" not in pod["metadata"] and any("running" in status["state"] for status in statuses):
            assert "is forbidden: User" not in operator.kubectl("logs", pod["metadata"]["name"])
