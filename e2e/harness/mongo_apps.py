"""Builds and runs the programs of e2e/apps/mongodb, and MongoDB's own tools.

Each program takes a connection string and the name of a database. The library is the same application on every
driver, and prints the same lines: it stocks `books`, lends two of them, reports on both collections, and stores a file.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from harness import apps, tools
from harness.apps import Command
from harness.processes import run

SOURCES = apps.SOURCES / "mongodb"
RUST_MANIFEST = SOURCES / "rust/Cargo.toml"
RUST_TARGET = tools.CACHE / "rust-driver-target"
# By default, mongosh calls its makers to report its use and to look for updates and snippets.
OFFLINE_SHELL = {"enableTelemetry": False, "telemetryEndpoint": "", "updateURL": "", "snippetIndexSourceURLs": ""}


def javac(classes: Path) -> Command:
    """The command that compiles and lints the Java program. The driver's classes name annotations that it lacks."""
    return apps.javac(classes, SOURCES / "java", tools.mongodb_driver_classpath(), lints="all,-classfile")


def cargo(verb: str) -> Command:
    tools.debian("libssl-dev", "pkg-config")
    return ["cargo", verb, "--locked", "--manifest-path", RUST_MANIFEST, "--target-dir", RUST_TARGET]


def java() -> Command:
    classes = tools.built("java-library", SOURCES / "java", lambda folder: run(*javac(folder), seconds=300))
    classpath = os.pathsep.join([str(classes), tools.mongodb_driver_classpath()])
    return [tools.program("java", "default-jdk-headless"), *apps.QUICK_JVM, "-cp", classpath, "Library"]


def java_trusting(authority: Path, folder: Path) -> Command:
    """Java's driver takes no `tlsCAFile`, but the trust store of its virtual machine."""
    (program, *arguments), store = java(), folder / "trust.p12"
    keytool = Path(program).resolve().with_name("keytool")
    run(keytool, "-importcert", "-noprompt", "-file", authority, "-keystore", store, "-storepass", "public")
    return [program, f"-Djavax.net.ssl.trustStore={store}", "-Djavax.net.ssl.trustStorePassword=public", *arguments]


@cache
def rust() -> Command:
    run(*cargo("build"), seconds=1800)
    return [RUST_TARGET / "debug/library"]


def node(script: str) -> Command:
    return apps.node(tools.mongoose(), SOURCES / "node" / script)


LIBRARIES: dict[str, Callable[[], Command]] = {
    "pymongo": lambda: [sys.executable, SOURCES / "library.py"],
    "node": lambda: node("library.js"),
    "java": java,
    "go": lambda: [apps.go_program("go-library", SOURCES / "go")],
    "rust": rust,
}
#: These take minutes to build, so only the slow tests use them.
COSTLY = {"rust"}


def mongosh(home: Path) -> Command:
    """The shell, with its settings, history and logs in `home`."""
    settings = home / ".mongodb/mongosh/config"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(json.dumps(OFFLINE_SHELL))
    return ["env", f"HOME={home}", tools.program("node", "nodejs"), tools.mongosh()]


def tool(name: str, uri: str, *arguments: str | Path, stdin: str = "") -> str:
    """Runs one of the database tools, such as mongodump."""
    return run(tools.mongodb_tools() / name, f"--uri={uri}", *arguments, stdin=stdin, seconds=300)


def install(full: bool) -> None:
    for name, command in LIBRARIES.items():
        if full or name not in COSTLY:
            command()
    tools.mongodb_tools()
    tools.mongosh()
