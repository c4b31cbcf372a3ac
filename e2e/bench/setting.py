"""The hardware and versions that figures belong to."""

import datetime
import os
import platform
import shlex
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path

import confluent_kafka
import pymongo

from harness import tools
from harness.processes import run


def describe(
    arguments: Sequence[str], systems: Collection[str], is_prebuilt: bool, folder: Path, minutes: float
) -> str:
    versions = [f"librdkafka {confluent_kafka.libversion()[0]}", f"pymongo {pymongo.version}"]
    if "kafka" in systems:
        versions.append(f"Kafka {tools.KAFKA_VERSION} on {run('java', '--version').splitlines()[0]}")
    if "mongodb" in systems:
        versions.append(f"MongoDB {run(tools.mongodb() / 'mongod', '--version').split()[2].removeprefix('v')}")
    if "ballast" in systems:
        versions.append("Ballast from `$BALLAST_BINARY`" if is_prebuilt else f"Ballast {_revision()}")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    file_system = run("df", "--output=fstype", folder).split()[-1]
    return (
        f"`{shlex.join(['./bench', *arguments])}` took {minutes:.1f} minutes on {datetime.date.today()}.\n"
        f"Hardware, shared by servers and clients: {len(os.sched_getaffinity(0))} cores ({_processor()}), "
        f"{memory:.0f} GiB, {file_system}, Linux {platform.release()}.\n"
        f"Versions: {', '.join(versions)}."
    )


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def _revision() -> str:
    found = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=tools.REPOSITORY, capture_output=True)
    return found.stdout.decode().strip() or "from source"
