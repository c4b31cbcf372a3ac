"""What Prometheus and a log store are given. The chart's PodMonitors are in kubernetes/test_monitoring.py."""

import json
import os
import subprocess
from urllib.parse import quote

import pytest

from harness import manifests, tools
from harness.clients import mongo_client
from harness.dev import DevCluster, ballast_binary
from harness.laggard import Laggard
from harness.processes import free_ports, run
from harness.waiting import wait_for
from harness.web import ALERTS, DASHBOARD, Figures, fetch

GROUP = 'billing "eu"} 1\n\\'
BEHIND = 30


@pytest.fixture(scope="module")
def port():
    return free_ports(5)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, port):
    manifest = (
        manifests.storage_cluster(shards=2) + manifests.topic("orders") + manifests.collection("customers", {"k": 1})
    )
    with DevCluster(tmp_path_factory.mktemp("metrics"), manifest, options=["--metrics-port", str(port)]) as cluster:
        cluster.wait_until_balanced()
        with Laggard(cluster.bootstrap, "orders", GROUP) as laggard:
            laggard.fall_behind(BEHIND)
        with mongo_client(cluster.mongo_uri) as client:
            client.shop.customers.insert_many({"k": n} for n in range(100))
        yield cluster


def operator(port):
    return Figures(fetch(f"http://127.0.0.1:{port}/metrics"))


def nodes(port):
    return [fetch(f"http://127.0.0.1:{port + 1 + node}/metrics") for node in range(3)]


def test_the_operator_tells_lag_and_sizes_by_name(cluster, port):
    labels = {"storage_cluster": "demo", "group": GROUP, "topic": "orders"}
    wait_for("the lag", lambda: operator(port).total("consumer_lag_records", **labels) == BEHIND)
    wait_for("a size", lambda: operator(port).total("collection_bytes", collection="shop.customers") or None)
    figures = operator(port)
    assert (figures.total("node_up"), figures.total("groups", kind="shard")) == (3, 2)
    assert figures.total("topic_written_records", topic="orders") >= BEHIND
    (row,) = [line for line in run(cluster.binary, "status", "--dir", cluster.data).splitlines() if "billing" in line]
    assert row.split()[-2:] == [str(BEHIND), "orders"]


def test_a_node_tells_totals_and_no_names(cluster, port):
    groups = operator(port).total("groups")
    wait_for("all leaders", lambda: Figures(*nodes(port)).total("leaders") == groups)
    pages = nodes(port)
    figures = Figures(*pages)
    assert figures.total("replicas") == 3 * groups
    assert figures.total("kafka_requests_total", api="Produce") >= 1
    assert figures.total("mongodb_request_seconds_count", command="insert") == 1
    assert 0 < figures.total("disk_free_bytes") <= figures.total("disk_bytes")
    for metric in ("disk_sync_seconds_count", "process_cpu_seconds_total", "process_resident_bytes"):
        assert figures.total(metric) > 0
    assert not [name for name in ("orders", "customers", "billing", "demo") for page in pages if name in page.text]
    assert fetch(f"http://127.0.0.1:{port + 1}/").status == 404


def test_moves_elections_and_a_lost_node_are_counted(cluster, port):
    before, status = operator(port), cluster.status()
    holder = status["collections"][0]["chunks"][0]["shard"]
    (other,) = [shard["name"] for shard in status["shards"] if shard["name"] != holder]
    with mongo_client(cluster.mongo_uri) as client:
        client.admin.command("moveChunk", "shop.customers", find={"k": 0}, to=other)
    moves = before.total("moves_total", kind="chunk") + 1
    wait_for("the move", lambda: operator(port).total("moves_total", kind="chunk") == moves)
    leader = status["topics"][0]["partitions"][0]["leader"]

    def shows_the_loss():
        now = operator(port)
        counts = [now.total(f"groups_{name}") for name in ("without_leader", "under_replicated", "at_min_in_sync")]
        return now.total("node_up", node=f"demo-{leader}") == 0 and counts == [0, *2 * [now.total("groups")]]

    with cluster.frozen(leader):
        wait_for("under-replication", shows_the_loss)
    assert operator(port).total("elections_total") > before.total("elections_total")
    wait_for("its end", lambda: operator(port).total("groups_under_replicated") == 0)


@pytest.mark.parametrize("setting", [None, "json", "text", "xml"])
def test_an_agent_logs_json_unless_told_otherwise(tmp_path, setting):
    (tmp_path / "file").touch()
    command = [ballast_binary(), "agent", "--cluster", 'de"mo', "--node", "7", "--dir", tmp_path / "file"]
    environment = os.environ | {"BALLAST_LOG_FORMAT": setting or ""}
    failed = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)
    assert failed.returncode == 1
    if setting in ("text", "xml"):
        assert failed.stderr.startswith("error: cannot open" if setting == "text" else "error: BALLAST_LOG_FORMAT")
        return
    line = json.loads(failed.stderr)
    assert (line["level"], line["cluster"], line["node"]) == ("error", 'de"mo', "7")
    assert line["message"].startswith("cannot open the data")


@pytest.mark.slow
def test_prometheus_scrapes_every_port_and_runs_every_query_of_the_dashboard(cluster, port, tmp_path):
    def job(name, port, **labels):
        targets = [{"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": "shop", **labels}}]
        return {"job_name": name, "scrape_interval": "1s", "static_configs": targets}

    def query(expression):
        answer = fetch(f"http://{address}/api/v1/query?query={quote(expression)}")
        assert answer.status in (200, 503), (expression, answer.text)
        return json.loads(answer.text)["data"]["result"] if answer.status == 200 else []

    def is_drawn(target):
        values = {"$namespace": "shop", "$cluster": "demo", "$__rate_interval": "1m", " > 0": ""}
        expression = target["expr"]
        for variable, value in values.items():
            expression = expression.replace(variable, value)
        # This cluster has no certificates.
        return bool(query(expression)) or "certificate" in expression

    jobs = [job(f"node-{n}", port + 1 + n, storage_cluster="demo", node=f"demo-{n}") for n in range(3)]
    config = tmp_path / "prometheus.yaml"
    config.write_text(json.dumps({"scrape_configs": [job("operator", port), *jobs], "rule_files": [str(ALERTS)]}))
    address = f"127.0.0.1:{free_ports(1)}"
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}", f"--web.listen-address={address}"]
    with subprocess.Popen([tools.prometheus("prometheus"), *options]) as prometheus:
        try:
            wait_for(
                "four targets",
                lambda: len(query("count_over_time(up[1m]) > 1 and up == 1")) == 4,
                60,
                ignore=(OSError,),
            )
            targets = [
                target for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel.get("targets", [])
            ]
            assert [target["expr"] for target in targets if not is_drawn(target)] == []
            assert GROUP in [found["metric"]["group"] for found in query("ballast_consumer_lag_records")]
        finally:
            prometheus.terminate()


# An alert, series that fire it within three hours, and series that must not.
STEADY, LAG = "x180", 'consumer_lag_records{group="g",topic="t"'
ALERT_CASES = [
    ("NoActiveOperator", {"operator_active{": "0"}, {"operator_active{": "1"}),
    ("ClusterHalted", {"cluster_halted{": "1"}, {"cluster_halted{": "0"}),
    ("PossibleLoss", {'cluster_condition{type="PossibleLoss"': "1"}, {'cluster_condition{type="Ready"': "1"}),
    ("NoLeader", {"groups_without_leader{": "2"}, {"groups_without_leader{": "0"}),
    ("DiskFull", {"disk_full{": "1"}, {"disk_full{": "0"}),
    ("NodeDown", {"node_up{": "0"}, {"node_up{": "1"}),
    ("UnderReplicated", {"groups_under_replicated{": "1"}, {"groups_under_replicated{": "0"}),
    ("AtMinInSync", {"groups_at_min_in_sync{": "1"}, {"groups_at_min_in_sync{": "0"}),
    ("SpecNotApplied", {'cluster_condition{type="Applied"': "0"}, {'cluster_condition{type="Balanced"': "0"}),
    ("ResourcesNotReady", {"resources_not_ready{": "1"}, {"resources_not_ready{": "0"}),
    ("DiskFilling", *({"disk_bytes{": "100", "disk_free_bytes{": free} for free in ("10", "20"))),
    (
        "SlowDisk",
        *(
            {
                f'disk_sync_seconds_bucket{{le="{le}"': rise
                for le, rise in (("0.1", fast), ("2", "0+9"), ("+Inf", "0+9"))
            }
            for fast in ("0+1", "0+9")
        ),
    ),
    ("KafkaErrors", *({"kafka_requests_total{": "0+10", "kafka_errors_total{": rise} for rise in ("0+5", "0+1"))),
    ("MongoDBErrors", *({"mongodb_requests_total{": "0+10", "mongodb_errors_total{": rise} for rise in ("0+5", "0+1"))),
    ("ConsumerFallingBehind", *({LAG: lag, 'consumer_members{group="g"': "1"} for lag in ("0+500", "900000-500"))),
    ("ChangesUnpublished", {"unpublished_changes{": "0+500"}, {"unpublished_changes{": "40"}),
    ("FrequentElections", {"elections_total{": "0+1"}, {"elections_total{": "500"}),
    ("ChunkMovesFailing", {"failed_chunk_moves_total{": "0+1"}, {"failed_chunk_moves_total{": "9"}),
    ("CertificateExpiring", *({"certificate_expiry_timestamp_seconds{": end} for end in ("86400", "3600+60"))),
]


@pytest.mark.slow
def test_each_alert_fires_for_its_trouble_and_only_then(tmp_path):
    def case(alert, series, fires):
        scope = 'namespace="shop",storage_cluster="demo"}'
        inputs = [
            {"series": f"ballast_{name}{'' if name.endswith('{') else ','}{scope}", "values": values + STEADY}
            for name, values in series.items()
        ]
        firing = f'count(ALERTS{{alertname="Ballast{alert}",alertstate="firing"}})'
        check = {"expr": firing, "eval_time": "3h", "exp_samples": [{"labels": "{}", "value": 1}] * fires}
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    assert len(ALERT_CASES) == ALERTS.read_text().count("- alert:")
    tests = [case(alert, *it) for alert, bad, good in ALERT_CASES for it in ((bad, True), (good, False))]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    run(tools.prometheus("promtool"), "test", "rules", tmp_path / "tests.yaml", seconds=180)
