"""Installs third-party programs on first use, into a cache outside the repository."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("BALLAST_TOOLS") or Path.home() / ".cache/ballast")
KAFKA_VERSION = "4.4.0"
KUBERNETES_VERSION = "1.34.3"
KIND_MODULE = "sigs.k8s.io/kind@v0.30.0"  # Its default node image runs Kubernetes 1.34.


class MissingToolError(Exception):
    """A program is needed and cannot be installed; the message says what to do."""


def debian(*packages: str) -> None:
    """Installs those of the Debian packages that are missing."""
    if not shutil.which("dpkg-query"):
        raise MissingToolError(f"this system has no apt; install the equivalents of: {' '.join(packages)}")
    missing = [package for package in packages if not _is_installed(package)]
    if not missing:
        return
    root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    if root and not (shutil.which("sudo") and subprocess.run([*root, "true"], capture_output=True).returncode == 0):
        raise MissingToolError(f"installing needs root; run: sudo apt-get install {' '.join(missing)}")
    apt = [*root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
    _install("Debian's package lists", [*apt, "update"])
    # Without --no-remove, Debian's containerd would replace Docker's.
    _install(" ".join(missing), [*apt, "install", "--yes", "--no-install-recommends", "--no-remove", *missing])


def program(name: str, debian_package: str) -> str:
    """The path of a program on PATH, installed from its Debian package if it is not there."""
    if not shutil.which(name):
        debian(debian_package)
    if path := shutil.which(name):
        return path
    raise MissingToolError(f"{name} is not on PATH, although the package {debian_package} is installed")


def conda(name: str, *specs: str) -> Path:
    """The bin folder of an environment that holds these conda-forge packages."""

    def create(prefix: Path) -> None:
        if not shutil.which("micromamba"):
            raise MissingToolError(f"micromamba must be on PATH, to install from conda-forge: {' '.join(specs)}")
        options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
        _install(" ".join(specs), ["micromamba", "create", *options, *specs])

    return _cached(name, specs, create) / "bin"


def maven(name: str, *artifacts: str) -> str:
    """A Java class path of `group:artifact:version` coordinates and all that they need at run time."""

    def create(folder: Path) -> None:
        folder.mkdir()
        (folder / "pom.xml").write_text(_pom(artifacts))
        copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={folder / 'jars'}"]
        _install(" ".join(artifacts), [program("mvn", "maven"), "-B", "-q", "-f", str(folder / "pom.xml"), *copy])

    return os.pathsep.join(sorted(map(str, (_cached(name, artifacts, create) / "jars").glob("*.jar"))))


def npm(name: str, package: str) -> Path:
    """The node_modules folder of a `name@version` package."""

    def create(folder: Path) -> None:
        _install(package, [program("npm", "npm"), "install", "--prefix", str(folder), "--ignore-scripts", package])

    return _cached(name, (package,), create) / "node_modules"


def go() -> str:
    """The go program. Debian's is too old for the modules that the tests build."""
    if path := shutil.which("go"):
        return path
    raise MissingToolError("Go 1.26 or later must be on PATH; https://go.dev/doc/install tells how")


def built(name: str, sources: Path, create: Callable[[Path], object]) -> Path:
    """A folder that `create` makes once for each state of the files under `sources`."""
    files = sorted(file for file in sources.rglob("*") if file.is_file())
    return _cached(name, tuple(file.read_text() for file in files), create)


def kafka_applications_classpath() -> str:
    """Kafka's clients, Streams, Connect and command-line tools, with a logger."""
    parts = (f"org.apache.kafka:{name}:{KAFKA_VERSION}" for name in ("kafka-streams", "connect-runtime", "kafka-tools"))
    return maven("kafka-applications", *parts, *(f"org.slf4j:slf4j-{part}:2.0.17" for part in ("api", "simple")))


def kafkajs() -> Path:
    """The node_modules folder that holds kafkajs."""
    return npm("kafkajs", "kafkajs@2.2.4")


def biome() -> Path:
    """The JavaScript linter."""
    return npm("biome", "@biomejs/biome@2.6.9") / ".bin/biome"


def tsc() -> Path:
    """The type checker for JavaScript."""
    return npm("typescript", "typescript@7.1.2") / ".bin/tsc"


def prometheus(name: str) -> Path:
    """`prometheus` or `promtool`. Debian's package is only unpacked, since installing it starts a server."""

    def create(folder: Path) -> None:
        folder.mkdir()
        # promtool is part of the server's package until Debian 13.
        is_apart = subprocess.run(["apt-cache", "show", name], capture_output=True).stdout
        _install(name, ["env", "-C", str(folder), "apt-get", "download", name if is_apart else "prometheus"])
        _install(name, ["dpkg-deb", "--extract", str(next(folder.glob("*.deb"))), str(folder)])

    if path := shutil.which(name):
        return Path(path)
    debian("apt")
    return _cached(name, (name,), create) / "usr/bin" / name


def kafka_classpath() -> str:
    """Kafka's broker and its command-line tools."""
    return maven("kafka", *(f"org.apache.kafka:{name}:{KAFKA_VERSION}" for name in ("kafka_2.13", "kafka-tools")))


def mongodb() -> Path:
    """The folder of mongod and mongos."""
    return conda("mongodb", "mongodb=8.0")


def mongodb_tools() -> Path:
    """The folder of mongodump, mongorestore, mongoimport, mongoexport and mongofiles."""
    return conda("mongo-tools", "mongo-tools=100.13")


def mongodb_driver_classpath() -> str:
    """MongoDB's synchronous Java driver."""
    return maven("mongodb-driver", "org.mongodb:mongodb-driver-sync:5.15.0")


def mongoose() -> Path:
    """The node_modules folder that holds Mongoose, and the Node.js driver that it is built on."""
    return npm("mongoose", "mongoose@9.12.1")


def mongosh() -> Path:
    """The MongoDB shell."""
    return npm("mongosh", "mongosh@2.12.0") / ".bin/mongosh"


def kubernetes_clients() -> Path:
    """The folder of kubectl and helm."""
    return conda("kubernetes-clients", f"kubernetes-client={KUBERNETES_VERSION}", "kubernetes-helm")


def kubernetes_servers() -> Path:
    """The folder of the control plane, the kubelet, kube-proxy and CoreDNS."""
    parts = (f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node"))
    return conda("kubernetes-servers", *parts, "coredns")


def linters() -> Path:
    """The folder of shellcheck and actionlint."""
    return conda("linters", "shellcheck", "actionlint")


def kind() -> Path:
    """The kind program, built from its Go module."""

    def create(folder: Path) -> None:
        _install(KIND_MODULE, ["env", f"GOBIN={folder}", go(), "install", KIND_MODULE])

    return _cached("kind", (KIND_MODULE,), create) / "kind"


def _cached(name: str, recipe: tuple[str, ...], create: Callable[[Path], object]) -> Path:
    """Creates a folder once for each recipe. An interrupted install leaves no marker, so it starts over."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    marker = folder / ".installed"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            create(folder)
            marker.touch()
    return folder


def _is_installed(package: str) -> bool:
    query = subprocess.run(["dpkg-query", "-W", "-f=${db:Status-Status}", package], capture_output=True, text=True)
    return query.stdout == "installed"


def _install(what: str, command: list[str]) -> None:
    print(f"installing {what}", file=sys.stderr, flush=True)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800)
    if done.returncode != 0:
        raise MissingToolError(f"could not install {what}:\n{(done.stdout + done.stderr)[-4000:]}")


def _pom(artifacts: tuple[str, ...]) -> str:
    def coordinates(artifact: str) -> str:
        group, name, version = artifact.split(":")
        return f"<groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version>"

    dependencies = "".join(f"<dependency>{coordinates(artifact)}</dependency>" for artifact in artifacts)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{coordinates('dev.ballast:tools:1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
