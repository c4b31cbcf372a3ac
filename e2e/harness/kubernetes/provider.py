"""What the tests need from a Kubernetes cluster."""

import fcntl
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Self

from harness import tools
from harness.processes import run


class Provider(ABC):
    """A cluster with three worker nodes, each in a zone of its own. Nodes go by their Kubernetes names."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        #: When the API server was stopped, and when it was ready again.
        self.api_outages: list[tuple[datetime, datetime]] = []

    @abstractmethod
    def install(self) -> None:
        """Installs the programs that it needs, or raises `MissingToolError`."""

    @abstractmethod
    def up(self) -> None:
        """Replaces whatever an earlier run under this name has left."""

    @abstractmethod
    def down(self) -> None: ...

    @abstractmethod
    def load_image(self, archive: Path) -> None: ...

    @abstractmethod
    def kill_node(self, node: str) -> None:
        """Like a loss of power: everything on the node ends, and its connections fall silent."""

    @abstractmethod
    def boot_node(self, node: str) -> None: ...

    @abstractmethod
    def cut_node(self, node: str) -> None:
        """Drops all traffic to and from the node. What runs there still reaches its Pods."""

    @abstractmethod
    def heal_node(self, node: str) -> None: ...

    @abstractmethod
    def stop_api_server(self) -> None: ...

    @abstractmethod
    def start_api_server(self) -> None: ...

    @abstractmethod
    def save_logs(self, folder: Path) -> None:
        """Copies the logs of nodes and Pods. It needs no API server."""

    @abstractmethod
    def _network(self, node: str | None) -> str:
        """The path of a node's network namespace, or of the control plane's."""

    @abstractmethod
    def _name_server(self) -> str: ...

    @abstractmethod
    def _api_prefix(self) -> list[str]:
        """Runs a command where it reaches the API server."""

    @contextmanager
    def running(self) -> Iterator[Self]:
        self.install()
        with (tools.CACHE / f"{self.name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RuntimeError(f"another run is using the cluster {self.name}") from None
            try:
                self.up()
                yield self
            finally:
                self.down()

    def client_prefix(self, node: str | None = None, has_names: bool = True) -> list[str]:
        """Runs a command where it reaches Pods and Services, also by name: on a node, or on the control plane.

        Without names, it is like a client outside Kubernetes.
        """
        server = self._name_server() if has_names else "127.0.0.2"
        resolver = self.folder / f"resolv-{server}.conf"
        resolver.write_text(f"nameserver {server}\noptions timeout:1\n")
        root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        with_resolver = ["sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"', str(resolver)]
        return [*root, "nsenter", f"--net={self._network(node)}", "unshare", "--mount", *with_resolver]

    def run(self, *command: str | Path, stdin: str = "", seconds: float = 240) -> str:
        """Runs a client of the API server with this cluster's kubeconfig."""
        return run(*self._api_prefix(), "env", f"KUBECONFIG={self.kubeconfig}", *command, stdin=stdin, seconds=seconds)

    def kubectl(self, *arguments: str | Path, stdin: str = "") -> str:
        return self.run(tools.kubernetes_clients() / "kubectl", *arguments, stdin=stdin)

    def helm(self, *arguments: str | Path) -> str:
        return self.run(tools.kubernetes_clients() / "helm", *arguments)
