"""A `ballast dev` cluster on free ports."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from harness.clients import Addresses, partition_leaders
from harness.manifests import CLUSTER
from harness.processes import CommandError, free_ports, run
from harness.tools import REPOSITORY
from harness.waiting import wait_for
from harness.wire import KafkaConnection

MAX_NODES = 8


def ballast_binary() -> Path:
    """$BALLAST_BINARY, or the debug build."""
    return Path(os.environ.get("BALLAST_BINARY") or REPOSITORY / "target/debug/ballast")


class DevCluster:
    """Keeps its data and `dev.log` in `folder`. As a context manager it starts and stops the cluster.

    `manifest` is YAML text; without it the cluster runs the built-in quickstart.
    """

    def __init__(
        self, folder: Path, manifest: str | None = None, binary: Path | None = None, options: Sequence[str] = ()
    ) -> None:
        self.binary = binary or ballast_binary()
        self.folder = folder
        self.data = folder / "data"
        self.log = folder / "dev.log"
        self.kafka_port = free_ports(2 * MAX_NODES)
        self.mongo_port = self.kafka_port + MAX_NODES
        self.manifest = manifest
        self.options = options
        #: A command that replaces itself with the rest of its arguments.
        self.launcher: list[str] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._node_count = 0
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, seconds: float = 60) -> float:
        """Starts the cluster, or starts it again on its data. Returns the seconds until it printed `Ready`."""
        command = [*self.launcher, str(self.binary), "dev", "--dir", str(self.data)]
        command += ["--kafka-port", str(self.kafka_port), "--mongo-port", str(self.mongo_port), *self.options]
        if self.manifest is not None:
            command += ["-f", str(self._write("start.yaml", self.manifest))]
        with self.log.open("ab") as log:
            earlier, began = log.tell(), time.monotonic()
            process = self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def is_ready() -> bool:
            exited = process.poll() is not None
            printed = self.log.read_bytes()[earlier:].decode(errors="replace")
            if exited:
                raise CommandError(f"`ballast dev` exited with {process.returncode}:\n{printed}")
            return any(line.startswith("Ready") for line in printed.splitlines())

        try:
            wait_for(f"`Ready` in {self.log}", is_ready, seconds, interval=0.01)
            took = time.monotonic() - began
            self._node_count = len(self.status()["nodes"])
        except BaseException:
            self.stop()
            raise
        return took

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int | None:
        """Stops the cluster as a user would, and returns its exit code; None if it was not running."""
        if self._process is None:
            return None
        self._process.send_signal(how)
        try:
            code = self._process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill_everything()
            raise
        self._process = None
        return code

    def kill_everything(self) -> None:
        """SIGKILL for the supervisor and every node, none of which gets to react."""
        assert self._process is not None
        self._process.send_signal(signal.SIGSTOP)
        children = self.children()
        for pid in [*children, self._process.pid]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._process.wait(30)
        self._process = None
        wait_for("the nodes to die", lambda: not any(map(is_running, children)))

    @property
    def pid(self) -> int:
        """The supervisor, which also runs the operator."""
        assert self._process is not None
        return self._process.pid

    def children(self) -> list[int]:
        """The supervisor's child processes, as the kernel knows them."""
        rows = (line.split() for line in run("ps", "-A", "-o", "pid=,ppid=").splitlines())
        return [int(pid) for pid, parent in rows if int(parent) == self.pid]

    @property
    def bootstrap(self) -> str:
        return ",".join(f"127.0.0.1:{self.kafka_port + node}" for node in range(self._node_count))

    @property
    def mongo_uri(self) -> str:
        return "mongodb://" + ",".join(f"127.0.0.1:{self.mongo_port + node}" for node in range(self._node_count))

    def mongo_uri_of(self, node: int) -> str:
        return f"mongodb://127.0.0.1:{self.mongo_port + node}"

    @property
    def addresses(self) -> Addresses:
        """Those of admin, with TLS and login if the manifest asks for them."""
        return Addresses.of(self.secret())

    def secret(self, user: str = "admin") -> Path:
        """The folder with the user's keys."""
        return self.data / "secrets" / f"{CLUSTER}-{user}"

    def connect_to_leader(self, topic: str) -> KafkaConnection:
        """A plain connection to the leader of the topic's first partition."""
        return KafkaConnection(self.kafka_port + partition_leaders(self.bootstrap, topic)[0])

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(run(self.binary, "status", "--dir", self.data, "-o", "json"))
        return status

    def node(self, node: int) -> dict[str, Any]:
        nodes: dict[int, dict[str, Any]] = {entry["id"]: entry for entry in self.status()["nodes"]}
        return nodes[node]

    def node_pids(self) -> dict[int, int]:
        return {entry["id"]: entry["pid"] for entry in self.status()["nodes"] if entry.get("pid")}

    def apply(self, manifest: str) -> str:
        """Returns once the change is in effect, but for the data that has yet to move."""
        return run(self.binary, "apply", "-f", self._write("apply.yaml", manifest), "--dir", self.data)

    def delete(self, manifest: str) -> str:
        return run(self.binary, "delete", "-f", self._write("delete.yaml", manifest), "--dir", self.data)

    def kill_node(self, node: int) -> None:
        """SIGKILL. The supervisor starts the node again after 3 s."""
        pid = self.node_pids()[node]
        os.kill(pid, signal.SIGKILL)
        wait_for(f"node {node} to die", lambda: not is_running(pid), interval=0.01)

    def wipe_node(self, node: int) -> None:
        """Kills a node and removes its data. Returns once the status shows that it is gone."""
        folder = self.node(node)["dataDir"]
        self.kill_node(node)
        shutil.rmtree(folder)
        wait_for(f"node {node} to be missed", lambda: not self.status()["balanced"])

    @contextmanager
    def frozen(self, *nodes: int) -> Iterator[None]:
        """Holds the nodes in SIGSTOP."""
        running = self.node_pids()
        pids = [running[node] for node in nodes]
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)

    def wait_until_balanced(self, seconds: float = 60) -> None:
        """Returns once every node is up, every replica is a caught-up voter, and no move is due."""

        def is_balanced() -> bool:
            status = self.status()
            return bool(status["balanced"]) and all(node["up"] for node in status["nodes"])

        wait_for("a balanced cluster", is_balanced, seconds)

    def _write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_bytes(text.encode())
        return path


def is_running(pid: int) -> bool:
    """False for a zombie too."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")
