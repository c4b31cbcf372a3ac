"""Ballast's chart and clusters, on either provider."""

import base64
import io
import json
import os
import tarfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from harness.clients import Addresses
from harness.dev import ballast_binary
from harness.kubernetes.kind import Kind
from harness.kubernetes.local import Local, is_available
from harness.kubernetes.provider import Provider
from harness.manifests import CLUSTER
from harness.processes import CommandError, run
from harness.remote import remote
from harness.tools import REPOSITORY
from harness.waiting import wait_for

T = TypeVar("T")
PROVIDERS: dict[str, Callable[[str], Provider]] = {"local": Local, "kind": Kind}
DEFAULT_PROVIDER = "local" if is_available() else "kind"
CHART = REPOSITORY / "charts/ballast"
QUICKSTART = REPOSITORY / "examples/quickstart.yaml"


def wait_for_machines(provider: Provider) -> None:
    """Returns once every worker takes Pods. A node loses its taints only some time after it is Ready."""
    workers = ("get", "nodes", "--selector=topology.kubernetes.io/zone", "-o", "jsonpath={.items[*].spec.taints}")
    wait_for("workers without taints", lambda: not provider.kubectl(*workers).strip(), 180, interval=0.5)


class Namespace:
    """A new namespace that enforces the `restricted` Pod Security level."""

    def __init__(self, provider: Provider, name: str) -> None:
        self.provider, self.name = provider, name
        provider.kubectl("create", "namespace", name)
        provider.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return self.provider.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def get(self, *what: str) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self.kubectl("get", *what, "-o", "json"))
        return found

    def apply(self, manifest: str) -> None:
        self.kubectl("apply", "-f", "-", stdin=manifest)

    def node_of(self, pod: str) -> str:
        return str(self.get("pod", pod)["spec"]["nodeName"])


def install_chart(namespace: Namespace, *options: str) -> None:
    """Installs it as users get it: from the archive that `helm package` makes."""
    provider, packages = namespace.provider, namespace.provider.folder / "packages"
    provider.helm("package", CHART, "--destination", packages)
    (package,) = packages.iterdir()
    image = ("--set", "image.repository=localhost/ballast", "--set", "image.tag=e2e")
    provider.helm(
        "install", "ballast", package, "--namespace", namespace.name, *image, *options, "--wait", "--timeout", "3m"
    )


class Operator(Namespace):
    """The chart, installed from an image that is built from this checkout with a cargo `profile`.

    $BALLAST_IMAGE names an archive of localhost/ballast:e2e to take instead.
    """

    def __init__(self, provider: Provider, profile: str = "dev") -> None:
        super().__init__(provider, "ballast-system")
        archive = Path(os.environ.get("BALLAST_IMAGE") or provider.folder / "ballast.tar")
        if not archive.exists():
            run(
                REPOSITORY / "image/build",
                "--profile",
                profile,
                "--name",
                "localhost/ballast:e2e",
                archive,
                seconds=3600,
            )
        self.archive = archive
        provider.load_image(archive)
        wait_for_machines(provider)
        self.install()

    def install(self) -> None:
        install_chart(self)

    def upgrade(self, tag: str, *options: str) -> None:
        """To the same binary under another tag."""
        renamed = self.provider.folder / f"ballast-{tag}.tar"
        with tarfile.open(self.archive) as old, tarfile.open(renamed, "w") as new:
            for entry in old:
                content = (old.extractfile(entry) or io.BytesIO()).read()
                if entry.name.endswith(".json"):
                    content = content.replace(b":e2e", f":{tag}".encode())
                entry.size = len(content)
                new.addfile(entry, io.BytesIO(content))
        self.provider.load_image(renamed)
        self.helm("upgrade", "ballast", CHART, "--reuse-values", "--set", f"image.tag={tag}", *options, "--wait")

    def helm(self, *arguments: str | Path) -> str:
        return self.provider.helm("--namespace", self.name, *arguments)

    def active_pod(self) -> str:
        def holder() -> str | None:
            return self.get("lease", "ballast-operator")["spec"].get("holderIdentity") or None

        return wait_for("an active operator", holder, 60, ignore=(CommandError,))

    def wait_for_standby(self) -> None:
        """Returns once both replicas answer, which a Pod's status may claim for long after its node has died."""

        def both_answer() -> bool:
            pods = [pod["metadata"] for pod in self.get("pods")["items"]]
            names = [pod["name"] for pod in pods if "deletionTimestamp" not in pod]
            for name in names:
                proxy = f"/api/v1/namespaces/{self.name}/pods/https:{name}:7401/proxy/ready"
                self.provider.kubectl("get", "--raw", proxy, "--request-timeout=3s")
            return len(names) == 2

        wait_for("two running operators", both_answer, 180, interval=0.5, ignore=(CommandError,))


class Cluster(Namespace):
    """A namespace that holds, or is about to hold, the StorageCluster `demo`."""

    @property
    def addresses(self) -> Addresses:
        """Those of admin, as its Secret gives them now."""
        return Addresses.of(self.secret())

    def secret(self, user: str = "admin") -> Path:
        """Copies the user's Secret into a folder of files."""
        folder = self.provider.folder / "secrets" / self.name / user
        folder.mkdir(parents=True, exist_ok=True)
        for key, content in self.get("secret", f"{CLUSTER}-{user}")["data"].items():
            (folder / key).write_bytes(base64.b64decode(content or ""))
        return folder

    @property
    def service_host(self) -> str:
        return f"{CLUSTER}.{self.name}.svc.cluster.local"

    def pod_host(self, node: int) -> str:
        return f"{CLUSTER}-{node}.{CLUSTER}-nodes.{self.name}.svc.cluster.local"

    def client(
        self, create: Callable[[], AbstractContextManager[T]], on_node: str | None = None, has_names: bool = True
    ) -> AbstractContextManager[T]:
        """Enters `create()` where Pods can be reached, and gives a stand-in for it."""
        return remote(self.provider.client_prefix(on_node, has_names), create)

    def status(self) -> dict[str, Any]:
        printed = self.provider.run(ballast_binary(), "status", "--namespace", self.name, "-o", "json")
        status: dict[str, Any] = json.loads(printed)
        return status

    def wait_until_ready(self) -> None:
        self.kubectl("wait", "ballast", "--all", "--for", "condition=Ready", "--timeout", "3m")

    def wait_until_balanced(self) -> None:
        def is_balanced() -> bool:
            status = self.status()
            return bool(status["balanced"]) and all(node["up"] for node in status["nodes"])

        wait_for("a balanced cluster", is_balanced, 180, interval=0.5, ignore=(CommandError,))


@contextmanager
def cluster(provider: Provider, namespace: str, manifest: str) -> Iterator[Cluster]:
    """Applies a manifest in a new namespace and waits until it is ready and balanced."""
    wait_for_machines(provider)
    made = Cluster(provider, namespace)
    made.apply(manifest)
    made.wait_until_ready()
    made.wait_until_balanced()
    yield made
    provider.kubectl("delete", "namespace", namespace, "--wait=false")
