"""The operator's port, the logs of Pods, and the chart's objects for Prometheus, whose operator does not run here."""

import base64
import json
import re
from functools import partial

import pytest

from harness import commands, tools, web
from harness.kubernetes.installation import CHART
from harness.laggard import Laggard
from harness.processes import CommandError, run
from harness.waiting import wait_for
from harness.web import Figures

KINDS = ["--api-versions=monitoring.coreos.com/v1/PodMonitor", "--api-versions=monitoring.coreos.com/v1/PrometheusRule"]


@pytest.fixture(scope="module")
def fetch(quickstart):
    with quickstart.client(web.Client) as client:
        yield client.fetch


def token(namespace, secret):
    stored = wait_for(secret, lambda: namespace.get("secret", secret), ignore=(CommandError,))
    return base64.b64decode(stored["data"]["token"]).decode()


def addresses(namespace):
    return {pod["metadata"]["name"]: pod["status"]["podIP"] for pod in namespace.get("pods")["items"]}


def bearer(operator):
    return {"Authorization": f"Bearer {token(operator, 'ballast-metrics')}"}


def test_the_operators_port_shows_nothing_without_the_right_token(quickstart, operator, fetch):
    root = f"https://{addresses(operator)[operator.active_pod()]}:7401"
    own, of_metrics = token(quickstart, "demo.status"), token(operator, "ballast-metrics")
    status = f"{root}/status/{quickstart.name}/demo"
    assert fetch(f"{root}/ready").status == 200
    assert json.loads(fetch(status, "GET", {"Ballast-Token": own}).text)["cluster"] == "demo"
    assert fetch(status, "DELETE", {"Ballast-Token": own}).status == 405
    unknown = fetch(f"{status}2", "GET", {"Ballast-Token": own})
    assert unknown.status == 404
    for headers in ({}, *({"Ballast-Token": wrong} for wrong in ("", own[:-1], of_metrics))):
        assert fetch(status, "GET", headers) == fetch(status, "POST", headers) == unknown
    for headers in ({}, *({"Authorization": wrong} for wrong in ("Bearer ", f"Bearer {own}", of_metrics))):
        assert fetch(f"{root}/metrics", "GET", headers).status == 401


def test_every_metric_that_the_chart_names_is_served(quickstart, operator, fetch):
    servers = quickstart.addresses
    with quickstart.client(partial(commands.Commands, servers.mongo_uri, "shop")) as mongo:
        mongo.run("insert", "customers", documents=[{}])
    with quickstart.client(partial(Laggard, servers.kafka, "orders", "billing")) as laggard:
        laggard.fall_behind(7)
    operators = [f"https://{address}:7401/metrics" for address in addresses(operator).values()]
    agents = [f"http://{address}:7402/metrics" for address in addresses(quickstart).values()]
    headers = bearer(operator)

    def with_lag():
        figures = Figures(*(fetch(url, "GET", headers) for url in operators), *map(fetch, agents))
        lag = figures.total("consumer_lag_records", namespace=quickstart.name, storage_cluster="demo", group="billing")
        return lag == 7 and figures

    figures = wait_for("the lag", with_lag)
    assert web.charted_metrics() - figures.names == set()
    assert figures.total("operator_active") == 1


def test_pods_log_json_with_no_token(quickstart, operator):
    logs = operator.kubectl("logs", operator.active_pod()), quickstart.kubectl("logs", "demo-1")
    of_operator, of_agent = ([json.loads(line) for line in log.splitlines()] for log in logs)
    name = f"{quickstart.name}/demo"
    assert {(line["cluster"], line["node"]) for line in of_agent} == {(name, "1")}
    assert (name, "1", "reached an agent") in [(it.get("cluster"), it.get("node"), it["message"]) for it in of_operator]
    for secret in (token(quickstart, "demo.status"), token(operator, "ballast-metrics")):
        assert secret not in "".join(logs)


@pytest.mark.slow
def test_a_new_operator_knows_the_lag_on_idle_partitions_and_takes_a_new_token(quickstart, operator, fetch):
    def lag():
        return {group["name"]: group["lag"] for group in quickstart.status()["consumerGroups"]}.get("idle")

    with quickstart.client(partial(Laggard, quickstart.addresses.kafka, "orders", "idle")) as laggard:
        laggard.fall_behind(5)
    wait_for("the lag", lambda: lag() == 5)
    operator.kubectl("delete", "pod", operator.active_pod())
    wait_for("the lag again", lambda: lag() == 5, 60, ignore=(CommandError,))
    operator.wait_for_standby()

    url, old = f"https://{addresses(operator)[operator.active_pod()]}:7401/metrics", bearer(operator)
    operator.kubectl("delete", "secret", "ballast-metrics")
    wait_for("the new token to pass", lambda: fetch(url, "GET", bearer(operator)).status == 200)
    assert fetch(url, "GET", old).status == 401


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], []),
        (KINDS, ["PodMonitor", "PodMonitor", "PrometheusRule", "ConfigMap"]),
        ([*KINDS, "--set=monitoring.podMonitors=false,monitoring.dashboard=false"], ["PrometheusRule"]),
        (["--set=monitoring.dashboard=true"], ["ConfigMap"]),
    ],
)
def test_the_chart_adds_monitoring_where_it_can_work_or_is_asked_for(options, expected):
    rendered = run(
        tools.kubernetes_clients() / "helm", "template", CHART, "--set=monitoring.labels.release=it", *options
    )
    objects = [part for part in rendered.split("\n---\n") if "templates/monitoring.yaml" in part]
    assert sorted(re.search(r"^kind: (\w+)", part, re.M)[1] for part in objects) == sorted(expected)
    assert all('"release":"it"' in part for part in objects)
    for dashboard in re.findall(r"ballast.json: (.*)", rendered):
        assert json.loads(dashboard) == web.DASHBOARD.read_text()
