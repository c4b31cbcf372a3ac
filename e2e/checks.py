"""Installs what is missing, then runs the linters, the Rust tests and the end-to-end tests."""

import argparse
import shutil
import subprocess
import sys
import time

from harness import apps, browser, mongo_apps, tools
from harness.apps import Command
from harness.kubernetes.installation import CHART, DEFAULT_PROVIDER, PROVIDERS
from harness.processes import CommandError, run

PAGE = "cli/src/ui/page"


def scripts(interpreter: str) -> list[str]:
    """The repository's files whose first line names this interpreter."""
    names = run("git", "-C", tools.REPOSITORY, "ls-files", "-z").split("\0")
    files = (name for name in names if (tools.REPOSITORY / name).is_file())
    return [
        name
        for name in files
        if (tools.REPOSITORY / name).read_bytes().startswith(f"#!/usr/bin/env {interpreter}".encode())
    ]


def linters(full: bool) -> dict[str, Command]:
    python, config = [sys.executable, "-m"], "e2e/pyproject.toml"
    sources = ["e2e", *scripts("python3")]
    mypy = [*python, "mypy", "--config-file", config, "--scripts-are-modules", "--exclude", "^e2e/tests/"]
    gofmt = run(tools.go(), "env", "GOROOT").strip() + "/bin/gofmt"
    classes = tools.REPOSITORY / "target/e2e-classes"
    return {
        "rustfmt": ["cargo", "fmt", "--all", "--check"],
        "rustfmt, driver": ["cargo", "fmt", "--check", "--manifest-path", mongo_apps.RUST_MANIFEST],
        "ruff format": [*python, "ruff", "format", "--config", config, "--check", *sources],
        "ruff": [*python, "ruff", "check", "--config", config, *sources],
        "mypy": [*mypy, *sources],
        "javac, Kafka": apps.kafka_javac(classes),
        "javac, MongoDB": mongo_apps.javac(classes),
        "gofmt": [gofmt, "-d", "e2e/apps"],
        "go vet, Kafka": [tools.go(), "vet", "-C", "e2e/apps/go"],
        "go vet, MongoDB": [tools.go(), "vet", "-C", "e2e/apps/mongodb/go"],
        "biome": [
            tools.biome(),
            "ci",
            "--error-on-warnings",
            "--indent-style=space",
            "--line-width=120",
            "e2e/apps",
            PAGE,
        ],
        "tsc": [tools.tsc(), "--project", PAGE],
        "shellcheck": [tools.linters() / "shellcheck", *scripts("bash")],
        "actionlint": [tools.linters() / "actionlint"],
        "helm lint": [tools.kubernetes_clients() / "helm", "lint", "--strict", CHART],
        "clippy": ["cargo", "clippy", "--locked", "--workspace", "--all-targets", "--", "-D", "warnings"],
        **({"clippy, driver": [*mongo_apps.cargo("clippy"), "--", "-D", "warnings"]} if full else {}),
    }


def tests(pytest_options: list[str]) -> dict[str, Command]:
    return {
        "cargo test": ["cargo", "test", "--locked", "--workspace", "--no-fail-fast"],
        "cargo build": ["cargo", "build", "--locked"],
        "end-to-end": [sys.executable, "-m", "pytest", "e2e/tests", *pytest_options],
    }


def passes(name: str, command: Command) -> bool:
    print(f"== {name}", flush=True)
    began = time.monotonic()
    passed = subprocess.run(command, cwd=tools.REPOSITORY, stdin=subprocess.DEVNULL).returncode == 0
    print(f"== {name} {'passed' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s", flush=True)
    return passed


def install(provider: str, full: bool) -> None:
    """Finds out before the long build what cannot be had."""
    if not shutil.which("cargo"):
        raise tools.MissingToolError("cargo must be on PATH; rustup installs it")
    for program, package in {"cc": "build-essential", "ps": "procps", "ss": "iproute2"}.items():
        tools.program(program, package)
    for command in apps.CLIENTS.values():
        command()
    mongo_apps.install(full)
    browser.install()
    PROVIDERS[provider]("ballast-e2e").install()


def main() -> str | None:
    parser = argparse.ArgumentParser(prog="./test", description=__doc__)
    parser.add_argument("--full", action="store_true", help="add the slow tests")
    parser.add_argument("--provider", choices=sorted(PROVIDERS), default=DEFAULT_PROVIDER, help="where Kubernetes runs")
    options = parser.parse_args()
    try:
        install(options.provider, options.full)
        steps = linters(options.full) | tests([f"--provider={options.provider}", *(["--full"] if options.full else [])])
    except (tools.MissingToolError, CommandError) as error:
        return f"./test: {error}"
    failed = []
    for name, command in steps.items():
        if not passes(name, command):
            failed.append(name)
            if name == "cargo build":
                break  # The end-to-end tests would run an older binary.
    return f"failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
