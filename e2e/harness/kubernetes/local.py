"""Kubernetes in namespaces of this machine, with no Docker engine; `local.sh` does the work."""

import itertools
import os
import shutil
import sys
from pathlib import Path

from harness import tools
from harness.kubernetes.provider import Provider
from harness.processes import run

RUNTIME = ("containerd", "runc", "containernetworking-plugins", "etcd-server", "busybox-static")
UTILITIES = ("iproute2", "iptables", "conntrack", "openssl", "procps")


def is_available() -> bool:
    return sys.platform == "linux" and os.geteuid() == 0


class Local(Provider):
    def __init__(self, name: str) -> None:
        if not is_available():
            raise tools.MissingToolError("the local provider needs root on Linux; use --provider kind")
        # The path must be short, as it holds Unix sockets.
        super().__init__(name, Path("/var/cache") / name)

    def install(self) -> None:
        tools.debian(*RUNTIME, *UTILITIES)
        tools.kubernetes_servers()

    def up(self) -> None:
        self._script("up")

    def down(self) -> None:
        self._script("down")

    def load_image(self, archive: Path) -> None:
        self._script("load", str(archive))

    def kill_node(self, node: str) -> None:
        self._script("kill", node.removeprefix("node"))

    def boot_node(self, node: str) -> None:
        self._script("boot", node.removeprefix("node"))

    def cut_node(self, node: str) -> None:
        self._script("cut", node.removeprefix("node"))

    def heal_node(self, node: str) -> None:
        self._script("heal", node.removeprefix("node"))

    def stop_api_server(self) -> None:
        self._script("api-stop")

    def start_api_server(self) -> None:
        self._script("api-start")

    def freeze_api_server(self) -> None:
        """It still accepts connections, and answers none."""
        self._script("api-signal", "STOP")

    def thaw_api_server(self) -> None:
        self._script("api-signal", "CONT")

    def kill_container(self, node: str, container_id: str) -> None:
        """It needs no API server."""
        self._script("kill-container", node.removeprefix("node"), container_id.removeprefix("containerd://"))

    def add_machine(self) -> str:
        """Boots the lowest absent one of node1 to node6, with empty disks. Node N is in zone (N - 1) mod 3 + 1."""
        number = next(number for number in itertools.count(1) if not (self.folder / f"node{number}").exists())
        self._script("add", str(number))
        return f"node{number}"

    def remove_machine(self, node: str) -> None:
        """It goes with its disks and its Node. The volumes that were in use stay, tied to it."""
        self._script("remove", node.removeprefix("node"))

    def grow_volume(self, namespace: str, claim: str) -> None:
        """Does a storage driver's part for a claim of the class `small`: gives it the size that it asks for."""
        self._script("grow", namespace, claim)

    def save_logs(self, folder: Path) -> None:
        shutil.copytree(self.folder / "log", folder / "cluster", dirs_exist_ok=True)
        for pods in self.folder.glob("node*/var-log/pods"):
            shutil.copytree(pods, folder / "pods", dirs_exist_ok=True)

    def _network(self, node: str | None) -> str:
        return f"/run/netns/{self.name}-{node or 'hub'}"

    def _name_server(self) -> str:
        return "10.77.0.1"

    def _api_prefix(self) -> list[str]:
        return ["nsenter", f"--net={self._network(None)}"]

    def _script(self, *arguments: str) -> None:
        path = os.pathsep.join([str(tools.kubernetes_servers()), str(tools.kubernetes_clients()), os.environ["PATH"]])
        environment = {**os.environ, "NAME": self.name, "DIR": str(self.folder), "PATH": path}
        run(Path(__file__).with_name("local.sh"), *arguments, environment=environment, seconds=400)
