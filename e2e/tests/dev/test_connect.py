"""A distributed Kafka Connect worker keeps its state in Ballast. The connectors are in apps/java."""

import json
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import pytest

from harness import apps, manifests
from harness.clients import committed_offsets, consume
from harness.processes import free_ports

pytestmark = pytest.mark.manifest(manifests.storage_cluster(kafka={"config": {"group.initial.rebalance.delay.ms": 0}}))


class Pipeline:
    """A file, a source connector, the topic `lines`, a sink connector and another file."""

    def __init__(self, cluster, folder, settings):
        self._cluster, self._folder, self._port = cluster, folder, free_ports(1)
        self._input, self.output, self.lines = folder / "input", folder / "output", []
        self._input.touch()
        self.output.touch()
        self._settings = {
            "bootstrap.servers": cluster.bootstrap,
            "group.id": "connect",
            "listeners": f"http://127.0.0.1:{self._port}",
            "rest.advertised.host.name": "127.0.0.1",
            **{f"{kind}.storage.topic": f"connect-{kind}" for kind in ("config", "offset", "status")},
            **{f"{part}.converter": "org.apache.kafka.connect.storage.StringConverter" for part in ("key", "value")},
            "offset.flush.interval.ms": 500,
            "plugin.discovery": "service_load",
            **settings,
        }

    def worker(self, name):
        file = apps.properties(self._folder / "worker.properties", self._settings)
        command = apps.java("org.apache.kafka.connect.cli.ConnectDistributed", "info")
        return apps.Background(self._folder, name, *command, file)

    def rest(self, method, path, body=None):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=100)) as connection:
            connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
            answer = connection.getresponse()
            content = answer.read()
        if answer.status >= 300:
            raise ConnectionRefusedError(f"{method} {path}: {answer.status} {content.decode()}")
        return json.loads(content or "null")

    def create_connectors(self, worker):
        worker.wait_for("the worker's health", lambda: self.rest("GET", "/health"), ignore=(ConnectionError,))
        source = {"connector.class": "LineSource", "file": str(self._input), "topic": "lines"}
        source |= {f"topic.creation.default.{name}": "-1" for name in ("partitions", "replication.factor")}
        sink = {"connector.class": "LineSink", "file": str(self.output), "topics": "lines"}
        sink |= {"consumer.override.isolation.level": "read_committed"}
        for name, config in {"source": source, "sink": sink}.items():
            # It answers 409 while it rebalances.
            put = partial(self.rest, "PUT", f"/connectors/{name}/config", config)
            worker.wait_for(f"the {name} to be accepted", put, ignore=(ConnectionRefusedError,))

    def pass_lines(self, worker):
        """Returns once 100 more lines have arrived, and both connectors have stored their offsets."""
        self.lines += [f"line {len(self.lines) + number}" for number in range(100)]
        (self._folder / "longer").write_text(apps.text(self.lines))
        (self._folder / "longer").replace(self._input)
        worker.wait_for("the last line", lambda: self.output.read_text().endswith(f"{self.lines[-1]}\n"))
        assert self.output.read_text().splitlines() == self.lines
        messages = consume(self._cluster.bootstrap, "lines", [0])[0]
        assert [message.value().decode() for message in messages] == self.lines

        def are_stored():
            source = [entry["offset"] for entry in self.rest("GET", "/connectors/source/offsets")["offsets"]]
            sink = committed_offsets(self._cluster.bootstrap, "connect-sink").get(("lines", 0), 0)
            return source == [{"lines": len(self.lines)}] and sink > messages[-1].offset()

        worker.wait_for("the offsets to be stored", are_stored, ignore=(ConnectionError,))

    def task_states(self):
        found = self.rest("GET", "/connectors?expand=status")
        return {name: [task["state"] for task in entry["status"]["tasks"]] for name, entry in found.items()}


@pytest.mark.parametrize("exactly_once", ["disabled", pytest.param("enabled", marks=pytest.mark.slow)])
def test_a_worker_goes_on_after_it_and_the_cluster_restart(own, tmp_path, exactly_once):
    pipeline = Pipeline(own, tmp_path, {"exactly.once.source.support": exactly_once})
    with pipeline.worker("first") as worker:
        pipeline.create_connectors(worker)
        pipeline.pass_lines(worker)
        worker.terminate()

    own.kill_everything()
    own.start()

    with pipeline.worker("second") as worker:
        pipeline.pass_lines(worker)
        worker.wait_for("running tasks", lambda: pipeline.task_states() == {"source": ["RUNNING"], "sink": ["RUNNING"]})
