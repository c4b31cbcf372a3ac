"""What a run has measured, and the bars that it is held to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from bench.usage import Memory
from bench.workload import Api, Failover, Workload, api_of

BALLAST = "Ballast"
CLUSTER = "Cluster"
BALANCING = "Balancing"
CONSISTENCY = "Consistency"
JIT_AT_REST = 0.03
GAP_SECONDS = 1
READY_SECONDS = 2
OPERATOR_GAP_SECONDS = 5
MOVE_FACTOR = 10
STALL_SECONDS = 0.1
ROUND_SECONDS = 1

Verdict = Literal["met", "MISSED", "not measured"]


@dataclass(frozen=True)
class Sample:
    """One round. All times are in seconds."""

    operations: int
    seconds: float
    server_cpu: float
    client_cpu: float
    latencies: list[float]


@dataclass(frozen=True)
class Footprint:
    system: str
    api: Api
    processes: int
    empty: Memory
    peak: Memory
    idle_cores: float


@dataclass(frozen=True)
class WarmUp:
    seconds: float
    # The compilers' share of the servers' CPU at its end.
    jit_share: float


@dataclass(frozen=True)
class Move:
    """Of one chunk. `stall` is the longest that a writer into it waited, in seconds."""

    size: int
    seconds: float
    stall: float


@dataclass(frozen=True)
class Planning:
    seconds: float
    pages_per_split: int


@dataclass
class Findings:
    """The table of a study, which measures something that no peer has."""

    title: str
    header: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)
    bars: list["Bar"] = field(default_factory=list)


@dataclass
class Results:
    """`samples` and `gaps` are keyed by the name of the workload and of the system."""

    workloads: Sequence[Workload]
    failovers: Sequence[Failover]
    samples: dict[tuple[str, str], list[Sample]] = field(default_factory=dict)
    gaps: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    footprints: list[Footprint] = field(default_factory=list)
    kafka_warm_up: WarmUp | None = None
    ready: list[float] = field(default_factory=list)
    # By client, when a leader and the active operator die together on Kubernetes.
    operator_gaps: dict[str, float] = field(default_factory=dict)
    # By shard key and system.
    moves: dict[tuple[str, str], list[Move]] = field(default_factory=dict)
    planning: Planning | None = None
    findings: list[Findings] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def part(self, name: str) -> "Results":
        """What belongs to one protocol, to `CLUSTER`, to `BALANCING` or to `CONSISTENCY`."""
        if name == CONSISTENCY:
            return Results([], [], findings=self.findings)
        if name == BALANCING:
            return Results([], [], moves=self.moves, planning=self.planning)
        if name == CLUSTER:
            return Results([], [], ready=self.ready, operator_gaps=self.operator_gaps)
        return Results(
            [workload for workload in self.workloads if api_of(workload.data) == name],
            [failover for failover in self.failovers if api_of(failover.data) == name],
            self.samples,
            self.gaps,
            [footprint for footprint in self.footprints if footprint.api == name],
            self.kafka_warm_up if name == "Kafka" else None,
        )


@dataclass(frozen=True)
class Bar:
    claim: str
    figure: str
    verdict: Verdict


def server_cpu(samples: Sequence[Sample]) -> float:
    """Seconds for each operation."""
    return median(sample.server_cpu / sample.operations for sample in samples)


def move_rate(moves: Sequence[Move]) -> float:
    """Bytes a second."""
    return median(move.size / move.seconds for move in moves)


def percentile(samples: Sequence[Sample], share: float) -> float | None:
    """By nearest rank over the requests of all rounds, since one round may have too few for a p99."""
    latencies = sorted(latency for sample in samples for latency in sample.latencies)
    return latencies[math.ceil(share * len(latencies)) - 1] if latencies else None


def bars(results: Results) -> Iterator[Bar]:
    for workload in results.workloads:
        if workload.has_bar:
            yield _cpu_bar(results, workload)
    for failover in results.failovers:
        if failover.has_bar:
            yield _time_bar(f"`{failover.name}`", results.gaps.get((failover.name, BALLAST), []), GAP_SECONDS)
    if results.ready:
        yield _time_bar("`ready`", results.ready, READY_SECONDS)
    if together := list(results.operator_gaps.values()):
        yield _time_bar("`--kubernetes`, gap when the operator dies too", together, OPERATOR_GAP_SECONDS)
    for (key, system), moves in results.moves.items():
        if system == BALLAST:
            what = f"`chunk-move` on `{key}`"
            yield _move_bar(what, moves, results.moves.get((key, "MongoDB")))
            yield _time_bar(f"{what}, write stall", [move.stall for move in moves], STALL_SECONDS)
    for findings in results.findings:
        yield from findings.bars
    if planning := results.planning:
        yield _time_bar("`planning`, a round", [planning.seconds], ROUND_SECONDS)
        pages = planning.pages_per_split
        yield Bar("`planning`: a split rewrites one page", str(pages), "met" if pages == 1 else "MISSED")


def has_passed(results: Results) -> bool:
    return not results.failures and all(bar.verdict != "MISSED" for bar in bars(results))


def _cpu_bar(results: Results, workload: Workload) -> Bar:
    peer = api_of(workload.data)
    claim = f"`{workload.name}`: under {workload.cpu_share:.0%} of {peer}'s server CPU"
    ours, theirs = (results.samples.get((workload.name, system)) for system in (BALLAST, peer))
    if not (ours and theirs):
        return Bar(claim, "", "not measured")
    share = server_cpu(ours) / server_cpu(theirs)
    warm_up = results.kafka_warm_up
    if share < workload.cpu_share and peer == "Kafka" and warm_up and warm_up.jit_share > JIT_AT_REST:
        return Bar(claim, f"{share:.0%} of a cold Kafka's", "not measured")
    return Bar(claim, f"{share:.0%} of {peer}'s", "met" if share < workload.cpu_share else "MISSED")


def _move_bar(what: str, ours: Sequence[Move], theirs: Sequence[Move] | None) -> Bar:
    claim = f"{what}: {MOVE_FACTOR} times MongoDB's rate"
    if not theirs:
        return Bar(claim, "", "not measured")
    factor = move_rate(ours) / move_rate(theirs)
    return Bar(claim, f"{factor:.1f} times", "met" if factor >= MOVE_FACTOR else "MISSED")


def _time_bar(what: str, times: Sequence[float], limit: float) -> Bar:
    claim = f"{what}: at most {limit} s"
    if not times:
        return Bar(claim, "", "not measured")
    return Bar(claim, f"{max(times):.2f} s, the worst of {len(times)}", "met" if max(times) <= limit else "MISSED")
