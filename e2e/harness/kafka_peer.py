"""Apache Kafka on loopback: KRaft nodes that are each a broker and a controller."""

import base64
import logging
import uuid
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from harness import tools
from harness.apps import properties
from harness.peer import Peer
from harness.processes import free_ports, run

# The heap and collector that Kafka's own start scripts choose.
JVM_OPTIONS = (
    "-Xms1G",
    "-Xmx1G",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
)

# librdkafka logs every refused connection to a node that is still starting.
SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)


class KafkaPeer(Peer):
    """Topics have up to three copies, and need a majority of them in sync. `settings` go to every broker."""

    def __init__(self, folder: Path, nodes: int = 3, settings: Mapping[str, str] | None = None) -> None:
        super().__init__(folder)
        self.nodes = nodes
        self.copies = min(nodes, 3)
        self._settings = settings or {}
        self._port = free_ports(2 * nodes)
        self.bootstrap = ",".join(f"127.0.0.1:{self._port + node}" for node in range(nodes))

    def create_topic(self, name: str, partitions: int, config: Mapping[str, str] | None = None) -> None:
        topic = NewTopic(name, partitions, self.copies, config=dict(config or {}))
        self._admin.create_topics([topic])[name].result(60)
        self._wait_for(f"topic {name}", lambda: name in self._admin.list_topics(timeout=10).topics)
        self.wait_until_in_sync()

    def delete_topic(self, name: str) -> None:
        self._admin.delete_topics([name])[name].result(60)

    def kill_node(self, node: int) -> None:
        """SIGKILL. `revive` starts it again."""
        self.kill(f"kafka-{node}")

    def wait_until_in_sync(self) -> None:
        """Returns once every broker is registered and every replica is in sync."""

        def is_in_sync() -> bool:
            try:
                metadata = self._admin.list_topics(timeout=2)
            except KafkaException:
                return False
            partitions = [partition for topic in metadata.topics.values() for partition in topic.partitions.values()]
            whole = all(partition.leader >= 0 and len(partition.isrs) == self.copies for partition in partitions)
            return whole and len(metadata.brokers) == self.nodes

        self._wait_for("Kafka's replicas to be in sync", is_in_sync)

    def stop(self) -> None:
        # A client that outlived the brokers would keep dialling their ports.
        vars(self).pop("_admin", None)
        super().stop()

    @cached_property
    def _admin(self) -> AdminClient:
        settings = {"bootstrap.servers": self.bootstrap, "reconnect.backoff.max.ms": 500, "enable.metrics.push": False}
        return AdminClient({**settings, "logger": SILENT})  # type: ignore[dict-item]

    def _start(self) -> None:
        java = [tools.program("java", "default-jre-headless"), "-cp", tools.kafka_classpath()]
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        files = [self.folder / f"kafka-{node}.properties" for node in range(self.nodes)]
        for node, file in enumerate(files):
            properties(file, self._properties(node))
            storage = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "--config", str(file)]
            run(*java, "-XX:TieredStopAtLevel=1", *storage, seconds=180)
        for file in files:
            self._launch(file.stem, [*java, *JVM_OPTIONS, "kafka.Kafka", str(file)])
        self.wait_until_in_sync()

    def _properties(self, node: int) -> dict[str, object]:
        def controller(voter: int) -> str:
            return f"127.0.0.1:{self._port + self.nodes + voter}"

        majority = self.copies // 2 + 1
        return {
            "process.roles": "broker,controller",
            "node.id": node,
            "controller.quorum.voters": ",".join(f"{voter}@{controller(voter)}" for voter in range(self.nodes)),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://127.0.0.1:{self._port + node},CONTROLLER://{controller(node)}",
            "log.dirs": self.folder.resolve() / f"kafka-{node}",
            "default.replication.factor": self.copies,
            "min.insync.replicas": majority,
            "offsets.topic.num.partitions": self.nodes,
            "offsets.topic.replication.factor": self.copies,
            "transaction.state.log.replication.factor": self.copies,
            "transaction.state.log.min.isr": majority,
            **self._settings,
        }
