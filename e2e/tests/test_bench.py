"""The benchmark's arithmetic and verdicts, on made-up samples."""

import pytest

from bench import compaction, queries, report, topics
from bench.results import BALLAST, Move, Planning, Results, Sample, WarmUp, bars, has_passed, percentile

LARGE = next(workload for workload in topics.WORKLOADS if workload.name == "produce-large-replicated")


def rounds(*server_cpu):
    return [Sample(10_000, 2.0, cpu, 0.5, [0.001, 0.002]) for cpu in server_cpu]


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [((1, 1, 9), (2, 2, 2), "met"), ((1, 2, 2), (2, 2, 9), "MISSED"), ((1,), (), "not measured")],
)
def test_the_cpu_bar_compares_medians(ours, theirs, verdict):
    results = Results([LARGE], [], {(LARGE.name, BALLAST): rounds(*ours), (LARGE.name, "Kafka"): rounds(*theirs)})
    assert next(bars(results)).verdict == verdict
    assert has_passed(results) == (verdict != "MISSED")


@pytest.mark.parametrize(("ours", "verdict"), [(0.9, "met"), (1.1, "MISSED")])
def test_a_query_must_cost_under_half(ours, verdict):
    scan = queries.WORKLOADS[0]
    results = Results([LARGE, scan], [], {(scan.name, BALLAST): rounds(ours), (scan.name, "MongoDB"): rounds(2)})
    assert [bar.verdict for bar in bars(results.part("MongoDB"))] == [verdict]


def test_beating_a_cold_kafka_meets_no_bar():
    samples = {(LARGE.name, BALLAST): rounds(1), (LARGE.name, "Kafka"): rounds(2)}
    assert next(bars(Results([LARGE], [], samples, kafka_warm_up=WarmUp(5, 0.5)))).verdict == "not measured"


def test_one_slow_failover_or_one_failure_fails_the_run():
    failover = topics.FAILOVERS[0]
    assert has_passed(Results([], [failover], gaps={(failover.name, BALLAST): [0.1, 1.0]}))
    assert not has_passed(Results([], [failover], gaps={(failover.name, BALLAST): [0.1, 0.1, 1.1]}))
    assert not has_passed(Results([], [], operator_gaps={"kafka": 1, "mongodb": 5.1}))
    assert not has_passed(Results([], [], failures=["lost a write"]))


def test_a_move_is_held_to_its_rate_and_its_stall():
    def verdicts(seconds, stall):
        ours = [Move(60, seconds, 0.01), Move(60, seconds, stall)]
        moves = {("k", BALLAST): ours, ("k", "MongoDB"): [Move(60, 10, 2)]}
        return [bar.verdict for bar in bars(Results([], [], moves=moves))]

    assert verdicts(1, 0.11) == ["met", "MISSED"]
    assert verdicts(1.1, 0.1) == ["MISSED", "met"]
    assert [has_passed(Results([], [], planning=Planning(*it))) for it in ((1, 1), (1.1, 1), (1, 2))] == [
        True,
        False,
        False,
    ]


def test_figures_are_for_each_gigabyte_of_payload():
    assert report.figures(LARGE, rounds(3, 4, 5)) == ["500 MB/s", "1.00", "2.00", "4.00 s/GB", "50%", "0.500 s/GB"]


def test_a_workload_with_a_table_of_its_own_is_listed_only_there():
    workloads = [LARGE, compaction.COMPACT]
    results = Results(workloads, [], {(workload.name, BALLAST): rounds(1) for workload in workloads})
    tables = report.render(results, "").split("### ")
    (table,) = (table for table in tables if compaction.COMPACT.title in table)
    assert table.startswith(compaction.COMPACT.table)
    assert LARGE.title not in table


def test_percentiles_go_by_nearest_rank():
    samples = [Sample(1, 1, 1, 1, list(range(start, 201, 2))) for start in (1, 2)]
    assert (percentile(samples, 0.5), percentile(samples, 0.99)) == (100, 198)


def test_writing_replaces_only_the_figures():
    kafka, mongodb = (report.BEGIN.format(part=part) for part in ("Kafka", "MongoDB"))
    page = f"above\n{kafka}\nold\n{report.END}\n{mongodb}\nkept\n{report.END}\nbelow\n"
    assert report.replace_figures(page, "Kafka", "new") == page.replace("old", "new")
    with pytest.raises(ValueError, match="needs the line"):
        report.replace_figures("no markers", "Kafka", "new")
