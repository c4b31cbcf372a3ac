"""Results as Markdown."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from bench.results import BALLAST, Results, Sample, bars, move_rate, percentile, server_cpu
from bench.usage import Memory
from bench.workload import Collection, Topic, Workload, api_of, with_settings
from harness.clients import IMPATIENT_KAFKA, IMPATIENT_MONGO

BEGIN = "<!-- {part} figures: written by ./bench --write -->"
END = "<!-- end of figures -->"
COLUMNS = ("workload", "system", "throughput", "p50 ms", "p99 ms", "server CPU", "spread", "client CPU")

Row = Sequence[str]


def render(results: Results, setting: str) -> str:
    sections = [
        setting,
        _warm_up(results),
        _table("Bars", ("bar", "measured", "verdict"), ((bar.claim, bar.figure, bar.verdict) for bar in bars(results))),
        _table("Failures", ("what failed",), ([failure] for failure in results.failures)),
        _table("Topics: `Replicated` against Kafka's default", COLUMNS, _like_for_like(results, Topic("Replicated"))),
        _table("Topics: `Disk` against Kafka with `flush.messages=1`", COLUMNS, _like_for_like(results, Topic("Disk"))),
        _table("Topics: Ballast's default, `Disk`, against Kafka's, which does not sync", COLUMNS, _defaults(results)),
        *(_table(title, COLUMNS, _titled(results, title)) for title in _titles(results)),
        _table("Collections", COLUMNS, _like_for_like(results, Collection())),
        _table(
            "Write gap after SIGKILL of a leader", ("client", "system", "kills", "median s", "worst s"), _gaps(results)
        ),
        _table(
            "Write gap on Kubernetes after a leader's and the operator's node dies",
            ("client", "s"),
            _node_gaps(results),
        ),
        _table(
            "Moving a chunk under writes",
            ("shard key", "system", "MB", "MB/s", "s", "worst stall, ms"),
            _moves(results),
        ),
        *(_table(findings.title, findings.header, findings.rows) for findings in results.findings),
        _table(
            "Memory and idle CPU, over all server processes",
            (
                "system",
                "protocol",
                "processes",
                "empty: RSS (PSS) MiB",
                "largest after a workload",
                "idle, % of a core",
            ),
            _footprints(results),
        ),
    ]
    return "\n\n".join(filter(None, sections))


def replace_figures(page: str, part: str, figures: str) -> str:
    begin = BEGIN.format(part=part)
    before, _, rest = page.partition(begin)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"the page needs the line {begin} and, below it, {END}")
    return f"{before}{begin}\n{figures}\n{END}{after}"


def figures(workload: Workload, samples: Sequence[Sample]) -> Row:
    """The columns from throughput on."""
    rate = median(sample.operations / sample.seconds for sample in samples)
    if workload.operation_bytes:
        throughput, scale, unit = f"{number(rate * workload.operation_bytes / 1e6)} MB/s", 1e9, "s/GB"
        scale /= workload.operation_bytes
    else:
        throughput, scale, unit = f"{number(rate)}/s", 1e6, "µs"
    latencies = (percentile(samples, share) for share in (0.5, 0.99))
    costs = [sample.server_cpu for sample in samples]
    return [
        throughput,
        *("" if seconds is None else number(seconds * 1000) for seconds in latencies),
        f"{number(server_cpu(samples) * scale)} {unit}",
        f"{(max(costs) - min(costs)) / median(costs):.0%}" if len(costs) > 1 else "",
        f"{number(median(sample.client_cpu / sample.operations for sample in samples) * scale)} {unit}",
    ]


def number(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}"


def _warm_up(results: Results) -> str:
    if not (warm_up := results.kafka_warm_up):
        return ""
    return f"Kafka warmed up for {warm_up.seconds:.0f} s; by then its JIT took {warm_up.jit_share:.0%} of its CPU."


def _like_for_like(results: Results, kind: Topic | Collection) -> Iterator[Row]:
    for workload in results.workloads:
        if _is_of_kind(workload, kind):
            yield from _pair(results, workload, workload)


def _titles(results: Results) -> Iterable[str]:
    return dict.fromkeys(workload.table for workload in results.workloads if workload.table)


def _titled(results: Results, title: str) -> Iterator[Row]:
    for workload in results.workloads:
        if workload.table == title:
            yield from _pair(results, workload, workload)


def _defaults(results: Results) -> Iterator[Row]:
    unsynced = {
        workload.title: workload for workload in results.workloads if _is_of_kind(workload, Topic("Replicated"))
    }
    for workload in results.workloads:
        theirs = unsynced.get(workload.title)
        if _is_of_kind(workload, Topic("Disk")) and theirs and len(rows := _pair(results, workload, theirs)) == 2:
            yield from rows


def _is_of_kind(workload: Workload, kind: Topic | Collection) -> bool:
    if workload.table:
        return False
    if isinstance(workload.data, Topic) and isinstance(kind, Topic):
        return workload.data.durability == kind.durability
    return type(workload.data) is type(kind)


def _pair(results: Results, ours: Workload, theirs: Workload) -> list[Row]:
    rows: list[Row] = []
    for workload, system in ((ours, BALLAST), (theirs, api_of(theirs.data))):
        if samples := results.samples.get((workload.name, system)):
            rows.append(["" if rows else workload.title, system, *figures(workload, samples)])
    return rows


def _gaps(results: Results) -> Iterator[Row]:
    for failover in results.failovers:
        for system in (BALLAST, api_of(failover.data)):
            if gaps := results.gaps.get((failover.name, system)):
                yield failover.title, system, str(len(gaps)), number(median(gaps)), number(max(gaps))


def _node_gaps(results: Results) -> Iterator[Row]:
    clients = {"kafka": ("librdkafka", IMPATIENT_KAFKA), "mongodb": ("pymongo", IMPATIENT_MONGO)}
    for protocol, seconds in results.operator_gaps.items():
        yield with_settings(*clients[protocol]), number(seconds)


def _moves(results: Results) -> Iterator[Row]:
    for (key, system), moves in sorted(results.moves.items()):
        times = ", ".join(number(move.seconds) for move in moves)
        stall = max(move.stall for move in moves)
        rate = number(move_rate(moves) / 1e6)
        yield f"`{key}`", system, number(moves[0].size / 1e6), rate, times, number(stall * 1000)


def _footprints(results: Results) -> Iterator[Row]:
    def mebibytes(memory: Memory) -> str:
        return f"{memory.resident >> 20:,} ({memory.proportional >> 20:,})"

    for found in results.footprints:
        sizes = map(mebibytes, (found.empty, found.peak))
        yield found.system, found.api, str(found.processes), *sizes, f"{found.idle_cores * 100:.1f}"


def _table(title: str, header: Row, rows: Iterable[Row]) -> str:
    """Padded, to be read in a terminal too. Empty without rows."""
    cells = [[cell.replace("|", "\\|") for cell in row] for row in (header, *rows)]
    if len(cells) == 1:
        return ""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in cells)
    return f"### {title}\n\n" + "\n".join(f"| {line} |" for line in lines)
