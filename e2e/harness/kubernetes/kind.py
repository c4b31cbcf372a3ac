"""Kubernetes in Docker. Clients join the nodes' network namespaces, so this needs Linux, and root or sudo."""

import shutil
import sys
from pathlib import Path

from harness import tools
from harness.kubernetes.provider import Provider
from harness.processes import CommandError, run
from harness.waiting import wait_for

API_MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml"
PARKED_MANIFEST = "/etc/kubernetes/kube-apiserver.yaml"


class Kind(Provider):
    def __init__(self, name: str) -> None:
        super().__init__(name, tools.CACHE / name)
        self._control_plane = f"{name}-control-plane"

    def install(self) -> None:
        if sys.platform != "linux" or not shutil.which("docker"):
            raise tools.MissingToolError("the kind provider needs Docker on Linux; as root, use --provider local")
        tools.kind()

    def up(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.down()
        config = Path(__file__).with_name("kind.yaml")
        self._kind("create", "cluster", "--config", config, "--kubeconfig", self.kubeconfig, "--wait", "5m")

    def down(self) -> None:
        self._kind("delete", "cluster", "--kubeconfig", self.kubeconfig)

    def load_image(self, archive: Path) -> None:
        self._kind("load", "image-archive", archive)

    def kill_node(self, node: str) -> None:
        self.cut_node(node)  # The rules end with the container.
        run("docker", "kill", node)

    def boot_node(self, node: str) -> None:
        run("docker", "start", node)

    def cut_node(self, node: str) -> None:
        self._drop_rules(node, "--insert")

    def heal_node(self, node: str) -> None:
        self._drop_rules(node, "--delete")

    def stop_api_server(self) -> None:
        run("docker", "exec", self._control_plane, "mv", API_MANIFEST, PARKED_MANIFEST)
        list_api_servers = (
            "docker",
            "exec",
            self._control_plane,
            "crictl",
            "ps",
            "--quiet",
            "--name",
            "kube-apiserver",
        )
        wait_for("the API server to stop", lambda: not run(*list_api_servers).strip(), 120)

    def start_api_server(self) -> None:
        run("docker", "exec", self._control_plane, "mv", PARKED_MANIFEST, API_MANIFEST)
        wait_for("the API server", lambda: self.kubectl("get", "--raw", "/readyz"), 120, ignore=(CommandError,))

    def save_logs(self, folder: Path) -> None:
        self._kind("export", "logs", folder)

    def _network(self, node: str | None) -> str:
        pid = run("docker", "inspect", "--format", "{{.State.Pid}}", node or self._control_plane).strip()
        return f"/proc/{pid}/ns/net"

    def _name_server(self) -> str:
        return "10.96.0.10"  # kubeadm gives CoreDNS the tenth address of kind's default Service range.

    def _api_prefix(self) -> list[str]:
        return []

    def _drop_rules(self, node: str, action: str) -> None:
        for chain, interface in (("PREROUTING", "--in-interface"), ("POSTROUTING", "--out-interface")):
            run("docker", "exec", node, "iptables", "-t", "mangle", action, chain, interface, "eth0", "-j", "DROP")

    def _kind(self, *arguments: str | Path) -> None:
        run("env", "KIND_EXPERIMENTAL_PROVIDER=docker", tools.kind(), *arguments, "--name", self.name, seconds=900)
