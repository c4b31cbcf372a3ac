"""Builds and runs the programs of e2e/apps, and Kafka's own tools.

The client programs share one command line, and read and print records as lines of `key:value`:

    VARIANT BOOTSTRAP produce TOPIC                   sends standard input
    VARIANT BOOTSTRAP commit|abort TOPIC              sends it in a transaction, whose ID is the topic's name
    VARIANT BOOTSTRAP consume TOPIC GROUP COUNT       prints COUNT committed records, commits their offsets and leaves
    VARIANT BOOTSTRAP copy TOPIC GROUP COUNT TARGET   sends them to TARGET, with their offsets, in transactions

franz-go, kafkajs and kafka-python use TLS and log in if $SECRET names the folder with a user's keys.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Self, TypeVar

from harness import tools
from harness.processes import CommandError, run
from harness.waiting import wait_for

T = TypeVar("T")
Command = list[str | Path]

SOURCES = tools.REPOSITORY / "e2e/apps"
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto", "-Xmx256m", "-XX:-UsePerfData")


def javac(classes: Path, sources: Path, classpath: str, lints: str = "all") -> Command:
    """The command that compiles and lints the Java programs in a folder."""
    options: Command = [f"-Xlint:{lints}", "-Werror", "-proc:none", "-cp", classpath]
    return [tools.program("javac", "default-jdk-headless"), *options, "-d", classes, *sources.glob("*.java")]


def kafka_javac(classes: Path) -> Command:
    return javac(classes, SOURCES / "java", tools.kafka_applications_classpath())


@cache
def java_classpath() -> str:
    def create(folder: Path) -> None:
        shutil.copytree(SOURCES / "java/META-INF", folder / "META-INF")
        run(*kafka_javac(folder), seconds=300)

    return os.pathsep.join(
        [str(tools.built("java-apps", SOURCES / "java", create)), tools.kafka_applications_classpath()]
    )


@cache
def go_program(name: str, sources: Path) -> Path:
    def create(folder: Path) -> None:
        run(tools.go(), "build", "-C", sources, "-o", folder / "client", seconds=1800)

    return tools.built(name, sources, create) / "client"


def go_client() -> Path:
    return go_program("go-apps", SOURCES / "go")


def java(main: str, log_level: str = "warn") -> Command:
    """The log goes to standard error."""
    log = [f"-Dorg.slf4j.simpleLogger.{option}" for option in (f"defaultLogLevel={log_level}", "showDateTime=true")]
    return [tools.program("java", "default-jdk-headless"), *QUICK_JVM, *log, "-cp", java_classpath(), main]


def python() -> Command:
    return [sys.executable, SOURCES / "client.py"]


def node(modules: Path, script: Path) -> Command:
    return ["env", f"NODE_PATH={modules}", tools.program("node", "nodejs"), script]


#: A name that ends in `consumer` uses the group protocol of that name (KIP-848).
CLIENTS: dict[str, Callable[[], Command]] = {
    "java": lambda: [*java("Client"), "classic"],
    "java-consumer": lambda: [*java("Client"), "consumer"],
    "librdkafka": lambda: [*python(), "classic"],
    "librdkafka-consumer": lambda: [*python(), "consumer"],
    "kcat": lambda: [SOURCES / "kcat", tools.program("kcat", "kcat")],
    "franz-go": lambda: [go_client(), "franz-go"],
    "franz-go-consumer": lambda: [go_client(), "franz-go-consumer"],
    "sarama": lambda: [go_client(), "sarama"],
    "kafkajs": lambda: [*node(tools.kafkajs(), SOURCES / "node/client.js"), "kafkajs"],
    "kafka-python": lambda: [*python(), "kafka-python"],
}


def text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def properties(file: Path, settings: Mapping[str, object]) -> Path:
    file.write_text(text(f"{name}={value}" for name, value in settings.items()))
    return file


class Background:
    """A program that runs while its context is open, and writes to NAME.out and NAME.log in `folder`."""

    def __init__(self, folder: Path, name: str, *command: str | Path) -> None:
        self._out, self._log = folder / f"{name}.out", folder / f"{name}.log"
        with self._out.open("wb") as out, self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=log, bufsize=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._process:
            self._process.kill()
        if error:
            error.add_note(f"{self._log} ends with:\n{self.log()[-4000:]}")

    def write(self, lines: Iterable[str]) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(text(lines).encode())

    def output(self) -> str:
        return self._out.read_text(errors="replace")

    def printed(self) -> list[str]:
        """Whole lines only."""
        return self.output().split("\n")[:-1]

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for(self, what: str, probe: Callable[[], T | None], ignore: tuple[type[Exception], ...] = ()) -> T:
        """Fails at once if the program has exited."""

        def probe_while_alive() -> T | None:
            if self._process.poll() is not None:
                raise CommandError(f"{self._log.stem} exited with {self._process.returncode} before {what}")
            return probe()

        return wait_for(what, probe_while_alive, 120, interval=0.2, ignore=ignore)

    def terminate(self) -> None:
        """SIGTERM, which lets it clean up."""
        self._process.terminate()
        self._process.wait(60)

    def finish(self) -> int:
        """Closes its input, and returns its exit code."""
        self._process.communicate(timeout=120)
        return self._process.returncode
