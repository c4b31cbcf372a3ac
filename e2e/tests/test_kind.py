"""The real kind program accepts the provider's flags and configuration. A stand-in for Docker starts nothing."""

import pytest

from harness import tools
from harness.kubernetes.kind import Kind
from harness.processes import CommandError

pytestmark = pytest.mark.slow

DOCKER = """\
#!/bin/sh
PATH=/usr/bin:/bin
echo "$*" >>"${0%/*}/calls"
case $1 in
  info) echo '{}' ;;
  network) echo 1500 ;;
  run)
    # kind gives up at the first failure, so wait until it has asked for every node.
    for _ in $(seq 100); do [ "$(grep -c '^run ' "${0%/*}/calls")" -ge 4 ] || sleep 0.2; done
    echo "the stand-in starts no container" >&2
    exit 1 ;;
esac
"""


@pytest.fixture
def kind(tmp_path, monkeypatch):
    tools.kind()
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    (tmp_path / "env").symlink_to("/usr/bin/env")
    monkeypatch.setenv("PATH", str(tmp_path))
    provider = Kind("flags")
    provider.folder, provider.kubeconfig = tmp_path, tmp_path / "kubeconfig"
    return provider


def test_kind_gets_as_far_as_starting_four_nodes(kind, tmp_path):
    with pytest.raises(CommandError, match="the stand-in starts no container"):
        kind.up()
    started = [call.split() for call in (tmp_path / "calls").read_text().splitlines() if call.startswith("run ")]
    names = sorted(call[call.index("--name") + 1] for call in started)
    assert names == ["flags-control-plane", "flags-worker", "flags-worker2", "flags-worker3"]


def test_kind_gets_as_far_as_looking_for_nodes(kind, tmp_path):
    archive = tmp_path / "image.tar"
    archive.touch()
    with pytest.raises(CommandError, match='no nodes found for cluster "flags"'):
        kind.load_image(archive)
    with pytest.raises(CommandError, match='unknown cluster "flags"'):
        kind.save_logs(tmp_path / "logs")
