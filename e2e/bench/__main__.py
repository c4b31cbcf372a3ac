"""Measures Ballast beside Apache Kafka and MongoDB. Exits with 1 if a bar is missed or a workload fails."""

import argparse
import fnmatch
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import (
    changes,
    compaction,
    documents,
    files,
    groups,
    modes,
    queries,
    recovery,
    report,
    setting,
    topics,
    transactions,
    watching,
)
from bench.measure import FULL, QUICK
from bench.results import BALANCING, BALLAST, CLUSTER, CONSISTENCY, Results, has_passed
from bench.run import Run
from bench.workload import Api, api_of
from harness.kubernetes.installation import PROVIDERS
from harness.tools import REPOSITORY

SYSTEMS = ("ballast", "kafka", "mongodb")
APIS: tuple[Api, ...] = ("Kafka", "MongoDB")
AREAS = (topics, groups, transactions, compaction, documents, queries, files)
WORKLOADS = [workload for area in AREAS for workload in area.WORKLOADS]
FAILOVERS = [*topics.FAILOVERS, *documents.FAILOVERS]
STUDIES = {
    "modes": modes.compare,
    "change-topic": changes.time_delivery,
    "watch": watching.follow,
    "recovery": recovery.compare,
}
# The page has figures for each of these, which can be measured apart.
PARTS = {api: [each.name for each in (*WORKLOADS, *FAILOVERS) if api_of(each.data) == api] for api in APIS} | {
    CLUSTER: ["ready"],
    BALANCING: ["chunk-move", "planning"],
    CONSISTENCY: list(STUDIES),
}
NAMES = [name for names in PARTS.values() for name in names]
PAGE = REPOSITORY / "docs/benchmark.md"
FULL_SIZE_BYTES = 10 * 10**9


def whole_parts(options: argparse.Namespace) -> list[str]:
    parts = [part for part, names in PARTS.items() if options.names.issuperset(names)]
    return [part for part in parts if set(options.system) == set(SYSTEMS) and (part != CLUSTER or options.kubernetes)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./bench", description=__doc__, epilog=f"workloads: {', '.join(NAMES)}")
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"a name, its beginning, a glob, or one of {', '.join(PARTS)}; default: all",
    )
    parser.add_argument("--system", action="append", choices=SYSTEMS, help="may be repeated; default: all")
    parser.add_argument("--quick", action="store_true", help="one small round each; too short to warm Kafka up")
    parser.add_argument("--kubernetes", choices=sorted(PROVIDERS), help="also kill a leader and the operator, there")
    parser.add_argument("--image-profile", default="release", help="the cargo profile of the image for --kubernetes")
    parser.add_argument("--dir", type=Path, default=REPOSITORY / "target/bench", help="on the disk to be measured")
    parser.add_argument("--write", action="store_true", help="in docs/benchmark.md, replace the parts measured whole")
    options = parser.parse_args()
    options.system = options.system or SYSTEMS
    options.size = QUICK if options.quick else FULL
    options.names = set()
    for pattern in options.workloads or ["*"]:
        matches = PARTS.get(pattern) or fnmatch.filter(NAMES, pattern) or fnmatch.filter(NAMES, f"{pattern}*")
        if not matches:
            parser.error(f"no workload matches {pattern!r}; there are: {', '.join(NAMES)}")
        options.names.update(matches)
    if options.kubernetes and "ballast" not in options.system:
        parser.error("--kubernetes measures Ballast, which --system leaves out")
    if options.write and not whole_parts(options):
        parser.error(f"--write needs all systems and all workloads of a part, and for {CLUSTER}, --kubernetes")
    if sys.platform != "linux":
        parser.error("the benchmark reads CPU time and memory as Linux reports them")
    return options


def build_release() -> None:
    if subprocess.run(["cargo", "build", "--release", "--locked", "--bin", "ballast"], cwd=REPOSITORY).returncode:
        sys.exit("the release build failed")
    os.environ["BALLAST_BINARY"] = str(REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "release/ballast")


def measure(run: Run, options: argparse.Namespace) -> None:
    with_ballast = "ballast" in options.system
    if with_ballast and "ready" in options.names:
        run.time_start()
    for api in APIS:
        if with_ballast:
            run.measure_ballast(api)
        if api.lower() in options.system:
            run.measure_peer(api)
    for system in (BALLAST, "MongoDB"):
        if system.lower() in options.system and "chunk-move" in options.names:
            run.move_chunks(system)
    if with_ballast and "planning" in options.names:
        run.time_planning()
    for name, conduct in STUDIES.items():
        if with_ballast and name in options.names:
            run.study(name, conduct)
    if options.kubernetes:
        run.kill_operator_node(options.kubernetes, options.image_profile)


def main() -> int:
    options = parse_options()
    # Unwinds, so that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The rebalance workloads keep 150 consumers in one process.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    is_prebuilt = bool(os.environ.get("BALLAST_BINARY"))
    if "ballast" in options.system and not is_prebuilt:
        build_release()
    options.dir.mkdir(parents=True, exist_ok=True)
    needed = FULL_SIZE_BYTES // options.size.divisor
    if shutil.disk_usage(options.dir).free < needed:
        sys.exit(f"{options.dir} needs {needed // 10**9} GB of free space; choose another folder with --dir")

    results = Results(
        [workload for workload in WORKLOADS if workload.name in options.names],
        [failover for failover in FAILOVERS if failover.name in options.names],
    )
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="run-", dir=options.dir)).resolve()
    try:
        measure(Run(results, options.size, folder), options)
    finally:
        if not results.failures:
            shutil.rmtree(folder)

    minutes = (time.monotonic() - began) / 60
    described = setting.describe(sys.argv[1:], options.system, is_prebuilt, options.dir, minutes)
    print(report.render(results, described))
    if results.failures:
        print(f"the servers' logs are in {folder}; no figures were written", file=sys.stderr)
        return 1
    for part in whole_parts(options) if options.write else []:
        PAGE.write_text(report.replace_figures(PAGE.read_text(), part, report.render(results.part(part), described)))
    return 0 if has_passed(results) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
