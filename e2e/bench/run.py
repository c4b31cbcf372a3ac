"""Starts each system in turn, alone on the machine, and collects what it measures."""

import shutil
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from bench import compaction, groups, measure, moves, report, topics, transactions, usage
from bench.results import BALLAST, Findings, Footprint, Results
from bench.systems import System, start_ballast, start_kafka, start_mongodb
from bench.workload import Api, Workload, api_of
from harness.dev import DevCluster
from harness.kubernetes.installation import PROVIDERS, Operator
from harness.kubernetes.scenarios import leader_and_operator_gap


class Run:
    def __init__(self, results: Results, size: measure.Size, folder: Path) -> None:
        self._results = results
        self._size = size
        self._folder = folder
        self._began = time.monotonic()

    def time_start(self) -> None:
        """`ballast dev` with the quickstart, from an empty folder."""
        with self._attempt(f"{BALLAST}: ready"):
            for _ in range(self._size.rounds):
                with self._scratch("ready") as folder:
                    cluster = DevCluster(folder)
                    self._results.ready.append(cluster.start())
                    cluster.stop()
            self._say(f"{BALLAST}: ready", *(f"{seconds:.2f} s" for seconds in self._results.ready))

    def measure_ballast(self, api: Api) -> None:
        """A fresh cluster for each protocol, so that its memory compares with that peer's."""
        with self._scratch(f"ballast-{api.lower()}") as folder:
            self._measure(BALLAST, api, start_ballast(folder))

    def measure_peer(self, api: Api) -> None:
        with self._scratch(api.lower()) as folder:
            self._measure(api, api, start_kafka(folder) if api == "Kafka" else start_mongodb(folder))

    def move_chunks(self, name: str) -> None:
        what, start = f"{name}: chunk-move", start_ballast if name == BALLAST else start_mongodb
        with self._scratch(f"{name.lower()}-moves") as folder, self._attempt(what), start(folder) as system:
            for key in moves.KEYS:
                found = self._results.moves[key, name] = moves.move_chunks(system, key, self._size)
                self._say(what, key, *(f"{move.seconds:.2f} s, stall {move.stall * 1000:.0f} ms;" for move in found))

    def time_planning(self) -> None:
        with self._attempt(f"{BALLAST}: planning"):
            self._results.planning = moves.time_planning()

    def study(self, name: str, conduct: Callable[[Path, measure.Size], Findings]) -> None:
        self._say(f"{BALLAST}: {name}")
        with self._scratch(name) as folder, self._attempt(f"{BALLAST}: {name}"):
            self._results.findings.append(conduct(folder, self._size))

    def kill_operator_node(self, provider_name: str, image_profile: str) -> None:
        """`ballast dev` has no standby operator, so only Kubernetes can show this."""
        what = f"{BALLAST}: Kubernetes"
        self._say(f"{what}: building the image and starting")
        with self._attempt(what), PROVIDERS[provider_name]("ballast-bench").running() as provider:
            try:
                gaps = leader_and_operator_gap(Operator(provider, image_profile), "bench")
            except Exception:
                (logs := self._folder / "kubernetes").mkdir()
                provider.save_logs(logs)
                raise
            self._results.operator_gaps = gaps

    def _measure(self, name: str, api: Api, starting: AbstractContextManager[System]) -> None:
        failovers = [failover for failover in self._results.failovers if api_of(failover.data) == api]
        has_workloads = any(api_of(workload.data) == api for workload in self._results.workloads)
        if not (has_workloads or failovers):
            return
        self._say(f"{name}: starting")
        with self._attempt(name), starting as system:
            if has_workloads:
                self._run_workloads(name, api, system)
            # A peer's gap is a timeout of its own, of about ten seconds, and its restart takes as long again.
            kills = self._size.rounds if name == BALLAST else 1
            for failover in failovers:
                with self._attempt(f"{name}: {failover.name}"):
                    gaps = self._results.gaps[failover.name, name] = measure.run_failover(system, failover, kills)
                    self._say(f"{name}: {failover.name}", *(f"{seconds:.2f} s" for seconds in gaps))

    def _run_workloads(self, name: str, api: Api, system: System) -> None:
        usage.wait_until_quiet(system.pids())
        empty = peak = usage.memory(system.pids())
        if name == "Kafka":
            self._results.kafka_warm_up = measure.warm_up_jit(system, self._warm_up_mix(), self._size)
        last_users = {workload.data_name: workload for workload in self._results.workloads}
        for workload in self._results.workloads:
            if api_of(workload.data) == api:
                with self._attempt(f"{name}: {workload.name}"):
                    samples = measure.run_workload(system, workload, self._size)
                    self._results.samples[workload.name, name] = samples
                    self._say(f"{name}: {workload.name}", *report.figures(workload, samples))
                    peak = max(peak, usage.memory(system.pids()))
                    if last_users[workload.data_name] is workload:
                        system.drop(workload.data_name, workload.data)
                    # Erasing goes on in the background, and must not be charged to what is measured next.
                    usage.wait_until_quiet(system.pids(), seconds=30)
        pids = system.pids()
        idle = usage.cores_used(pids, self._size.rounds)
        self._results.footprints.append(Footprint(name, api, len(pids), empty, peak, idle))

    def _warm_up_mix(self) -> list[Workload]:
        mix = list(topics.JIT_WARM_UP)
        for area in (groups, transactions, compaction):
            if any(workload in self._results.workloads for workload in area.WORKLOADS):
                mix += area.JIT_WARM_UP
        return mix

    @contextmanager
    def _attempt(self, what: str) -> Iterator[None]:
        """One failure fails the run, but does not cost it the other figures."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            cause = (str(error).strip() or repr(error)).splitlines()[-1]
            self._results.failures.append(f"{what}: {cause}")

    @contextmanager
    def _scratch(self, name: str) -> Iterator[Path]:
        """Gigabytes of data go as soon as their system has stopped. After a failure its logs stay."""
        folder, failures = self._folder / name, len(self._results.failures)
        try:
            yield folder
        finally:
            if len(self._results.failures) > failures:
                for log in folder.glob("*.log"):
                    log.rename(self._folder / f"{name}-{log.name}")
            shutil.rmtree(folder, ignore_errors=True)

    def _say(self, *parts: str) -> None:
        print(f"{time.monotonic() - self._began:4.0f} s ", "  ".join(parts), file=sys.stderr, flush=True)
