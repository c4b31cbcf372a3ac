"""Runs one workload, or one series of leader kills, against a running system."""

import itertools
import os
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from bench import usage
from bench.clients import Clients
from bench.results import JIT_AT_REST, Sample, WarmUp
from bench.systems import System
from bench.workload import NODES, Collection, Failover, Target, Workload, expect
from harness.waiting import wait_for

# Warm-up goes on while each round costs less than this share of the one before.
STILL_WARMING = 0.9
STEADY_WRITES = 100
STEADY_SECONDS = 0.5


@dataclass(frozen=True)
class Size:
    """Each workload runs 1/`divisor` of its operations in a round."""

    divisor: int
    rounds: int
    most_warm_up_rounds: int
    most_jit_seconds: float


FULL = Size(divisor=1, rounds=3, most_warm_up_rounds=4, most_jit_seconds=900)
QUICK = Size(divisor=5, rounds=1, most_warm_up_rounds=1, most_jit_seconds=5)


def warm_up_jit(system: System, workloads: Sequence[Workload], size: Size) -> WarmUp:
    """Runs the workloads in turn, so that none undoes what was compiled for another, until the compilers rest."""
    servers, began, jit_share = system.pids(), time.monotonic(), 1.0
    with ExitStack() as stack:
        connected = [stack.enter_context(_clients(w, system.create(w.name, w.data), size)) for w in workloads]
        while jit_share > JIT_AT_REST and time.monotonic() - began < size.most_jit_seconds:
            jit_before, all_before = usage.jit_seconds(servers), usage.cpu_seconds(servers)
            for clients in connected:
                clients.prepare_round()
                clients.run_round()
            # A spare compiler thread exits once it is idle, and takes its count along.
            if (compiling := usage.jit_seconds(servers) - jit_before) >= 0:
                jit_share = compiling / (usage.cpu_seconds(servers) - all_before)
    for workload in workloads:
        system.drop(workload.name, workload.data)
    return WarmUp(time.monotonic() - began, jit_share)


def run_workload(system: System, workload: Workload, size: Size) -> list[Sample]:
    target, servers = system.create(workload.data_name, workload.data), system.pids()
    if isinstance(workload.data, Collection):
        target = replace(target, documents=workload.data.documents // size.divisor)
    with _clients(workload, target, size) as clients:
        stored_bytes = NODES * clients.operations * (workload.operation_bytes or 0)
        warm_ups: list[float] = []
        while len(warm_ups) < size.most_warm_up_rounds and _is_still_warming(warm_ups):
            warm_ups.append(_sample(system, clients, stored_bytes).server_cpu)
        samples = [_sample(system, clients, stored_bytes) for _ in range(size.rounds)]
    expect("the server processes after the workload", system.pids(), servers)
    workload.driver.verify(target, (len(warm_ups) + len(samples)) * clients.operations)
    return samples


def run_failover(system: System, failover: Failover, kills: int) -> list[float]:
    """For each kill, the longest time between two acknowledgements."""
    system.recover()
    target = system.create(failover.name, failover.data)
    gaps: list[float] = []
    written = 0
    with closing(failover.writer(target)) as writer:
        for _ in range(kills):
            system.recover()
            with closing(SteadyWrites(writer.write, written)) as writes:
                writes.wait_until_steady()
                steady = len(writes.acknowledged) - 1
                system.kill_leader(target, failover.data)
                writes.wait_until_steady()
            written += len(writes.acknowledged)
            gaps.append(max(after - before for before, after in itertools.pairwise(writes.acknowledged[steady:])))
        expect("the writes read back", writer.read_back(), list(range(written)))
    return gaps


class SteadyWrites:
    """Writes on a thread of its own, and notes when each write was acknowledged."""

    def __init__(self, write: Callable[[int], object], first: int) -> None:
        self.acknowledged: list[float] = []
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._outcome = self._thread.submit(self._write, write, first)

    def wait_until_steady(self) -> None:
        enough, earliest = len(self.acknowledged) + STEADY_WRITES, time.monotonic() + STEADY_SECONDS

        def is_steady() -> bool:
            return self._outcome.done() or (len(self.acknowledged) >= enough and self.acknowledged[-1] > earliest)

        wait_for("writes to be acknowledged", is_steady, 120)
        if self._outcome.done():
            self._outcome.result()

    def close(self) -> None:
        self._stop.set()
        self._thread.shutdown()
        self._outcome.result()

    def _write(self, write: Callable[[int], object], first: int) -> None:
        while not self._stop.is_set():
            write(first + len(self.acknowledged))
            self.acknowledged.append(time.monotonic())


def _clients(workload: Workload, target: Target, size: Size) -> Clients:
    each = max(1, workload.operations // size.divisor // workload.clients)
    return Clients(workload.driver, target, workload.clients, each)


def _is_still_warming(costs: list[float]) -> bool:
    return len(costs) < 2 or costs[-1] < STILL_WARMING * costs[-2]


def _warm_free_pages(folder: Path, size: int) -> None:
    """A virtual machine may give free pages back to its host. Their next use then costs several times the copy."""
    with tempfile.TemporaryFile(dir=folder) as file:
        for block in itertools.repeat(bytes(1 << 20), size * 5 // 4 >> 20):
            file.write(block)


def _sample(system: System, clients: Clients, stored_bytes: int) -> Sample:
    servers = system.pids()
    clients.prepare_round()
    # A load or a dropped index leaves work that must not be charged to this round.
    usage.wait_until_quiet(servers, seconds=30)
    # Otherwise this round's syncs would wait for the pages that earlier rounds left dirty.
    os.sync()
    usage.wait_until_quiet(servers)
    _warm_free_pages(system.folder, stored_bytes)
    server_before, client_before = usage.cpu_seconds(servers), usage.cpu_seconds(clients.pids())
    jit_before, began = usage.jit_seconds(servers), time.perf_counter()
    latencies = clients.run_round()
    seconds = time.perf_counter() - began
    client_cpu = usage.cpu_seconds(clients.pids()) - client_before
    usage.wait_until_quiet(servers)
    # A rare path, such as a rebalance, is still being compiled after the warm-up. An old broker is past that.
    server_cpu = usage.cpu_seconds(servers) - server_before - max(0, usage.jit_seconds(servers) - jit_before)
    return Sample(clients.operations, seconds, server_cpu, client_cpu, latencies)
