"""The binary as a user without a checkout gets it."""

import os

import pytest

from harness.dev import DevCluster, ballast_binary
from harness.processes import run
from harness.tools import REPOSITORY
from harness.workload import Workload


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_binary_that_cargo_installs_from_git_runs_dev(tmp_path, monkeypatch):
    """It installs what is committed. Outside crates come from the debug build, to save minutes."""
    monkeypatch.chdir(tmp_path)
    source = ("--git", REPOSITORY.as_uri(), "--rev", run("git", "-C", REPOSITORY, "rev-parse", "HEAD").strip())
    # Cargo moves the binary out of its target folder, so only the folder of intermediate files is shared.
    monkeypatch.setenv("CARGO_BUILD_BUILD_DIR", os.environ.get("CARGO_TARGET_DIR", str(REPOSITORY / "target")))
    places = ("--root", tmp_path, "--target-dir", tmp_path / "target")
    run("cargo", "install", "--locked", "--debug", *source, *places, "ballast", seconds=1700)
    assert ballast_binary().exists(), "later tests need the debug build"
    with DevCluster(tmp_path, binary=tmp_path / "bin/ballast") as cluster, Workload(cluster.addresses) as workload:
        workload.wait_for_progress()
        assert workload.violations() == []
