"""Options, and the logs of failed tests."""

import json
import os
import re
import shutil
import signal
from collections.abc import Generator

import pytest

from harness.dev import DevCluster
from harness.kubernetes.installation import DEFAULT_PROVIDER, PROVIDERS
from harness.kubernetes.provider import Provider
from harness.mongo_peer import MongoPeer
from harness.processes import CommandError
from harness.tools import REPOSITORY

LOGS = REPOSITORY / "target/e2e-logs"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")
    parser.addoption("--provider", choices=sorted(PROVIDERS), default=DEFAULT_PROVIDER, help="where Kubernetes runs")
    parser.addoption("--cluster-name", default="ballast-e2e", help="runs with different names can share a machine")


def pytest_configure():
    os.environ.setdefault("BALLAST_LOG", "info")
    # Like Ctrl-C, so that fixtures stop their servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def mongo_peer(tmp_path_factory):
    """The URI of a real MongoDB with two shards."""
    if uri := os.environ.get("MONGODB_PEER_URI"):
        yield uri
        return
    with MongoPeer(tmp_path_factory.mktemp("mongodb"), shards=2, copies=1) as peer:
        yield peer.uri


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        folder = LOGS / re.sub(r"[^\w.-]+", "_", item.name)[:100]
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            for fixture in (item.funcargs or {}).values():
                if isinstance(fixture, DevCluster):
                    shutil.copy(fixture.log, folder)
                    (folder / "status.json").write_text(json.dumps(fixture.status(), indent=2))
                elif isinstance(fixture, Provider):
                    fixture.save_logs(folder)
        except (OSError, CommandError) as error:
            report.sections.append(("could not save all logs", str(error)))
        report.sections.append(("server logs", str(folder)))
    return report
