"""The three systems behind one interface, each with three copies of everything."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from bench import compaction, groups
from bench.topics import leaders
from bench.workload import NODES, Bucket, Collection, Target, Topic
from harness import manifests
from harness.clients import mongo_client
from harness.dev import DevCluster
from harness.kafka_peer import KafkaPeer
from harness.manifests import DATABASE
from harness.mongo_peer import MongoPeer
from harness.waiting import wait_for
from harness.wire import KafkaConnection

SHARD_KEY = {"_id": "hashed"}
BROKER_SETTINGS = groups.SERVER_SETTINGS | compaction.SERVER_SETTINGS
KAFKA_SETTINGS = groups.KAFKA_SETTINGS | {
    # By default a topic's files are erased a minute later, in the middle of another workload.
    "log.segment.delete.delay.ms": "100",
    # As many as Ballast has.
    "offsets.topic.num.partitions": "12",
    "transaction.state.log.num.partitions": "12",
}


class System(Protocol):
    folder: Path

    def pids(self) -> list[int]:
        """Every server process."""

    def create(self, name: str, data: Topic | Collection) -> Target: ...

    def drop(self, name: str, data: Topic | Collection) -> None: ...

    def kill_leader(self, target: Target, data: Topic | Collection) -> None:
        """SIGKILL for the leader of the first partition or shard."""

    def recover(self) -> None:
        """Returns once every server runs and every copy has caught up."""


class Ballast:
    def __init__(self, cluster: DevCluster) -> None:
        self._cluster = cluster
        self.folder = cluster.folder
        self.uri = cluster.mongo_uri

    def pids(self) -> list[int]:
        return [self._cluster.pid, *self._cluster.children()]

    def create(self, name: str, data: Topic | Collection) -> Target:
        if not isinstance(data, Bucket):
            self._cluster.apply(_manifest(name, data))
        self.recover()
        return Target(self._cluster.bootstrap if isinstance(data, Topic) else self._cluster.mongo_uri, name)

    def drop(self, name: str, data: Topic | Collection) -> None:
        if isinstance(data, Bucket):
            _drop_bucket(self._cluster.mongo_uri, name)
        else:
            self._cluster.delete(_manifest(name, data))

    def kill_leader(self, target: Target, data: Topic | Collection) -> None:
        node = leaders(target)[0] if isinstance(data, Topic) else self._cluster.status()["shards"][0]["leader"]
        self._cluster.kill_node(node)

    def recover(self) -> None:
        self._cluster.wait_until_balanced()


class Kafka:
    def __init__(self, peer: KafkaPeer) -> None:
        self._peer = peer
        self.folder = peer.folder

    def pids(self) -> list[int]:
        return self._peer.pids()

    def create(self, name: str, data: Topic | Collection) -> Target:
        assert isinstance(data, Topic)
        flush = {"flush.messages": "1"} if data.durability == "Disk" else {}
        for topic in data.names(name):
            self._peer.create_topic(topic, data.partitions, {**data.config, **flush})
            # A consumer that asks a broker too early reports the topic as missing.
            for address in self._peer.bootstrap.split(","):
                with KafkaConnection(int(address.split(":")[1])) as broker:
                    wait_for(f"{address} to know {topic}", partial(_knows, broker, topic))
        return Target(self._peer.bootstrap, name)

    def drop(self, name: str, data: Topic | Collection) -> None:
        assert isinstance(data, Topic)
        for topic in data.names(name):
            self._peer.delete_topic(topic)

    def kill_leader(self, target: Target, data: Topic | Collection) -> None:
        self._peer.kill_node(leaders(target)[0])

    def recover(self) -> None:
        self._peer.revive()
        self._peer.wait_until_in_sync()


class MongoDB:
    def __init__(self, peer: MongoPeer) -> None:
        self._peer = peer
        self.uri = peer.uri
        self.folder = peer.folder

    def pids(self) -> list[int]:
        return self._peer.pids()

    def create(self, name: str, data: Topic | Collection) -> Target:
        if not isinstance(data, Bucket):
            self._peer.shard_collection(f"{DATABASE}.{name}", SHARD_KEY)
        return Target(self._peer.uri, name)

    def drop(self, name: str, data: Topic | Collection) -> None:
        if isinstance(data, Bucket):
            _drop_bucket(self._peer.uri, name)
        else:
            self._peer.drop_collection(DATABASE, name)

    def kill_leader(self, target: Target, data: Topic | Collection) -> None:
        self._peer.kill_primary(self._peer.shards[0])

    def recover(self) -> None:
        self._peer.revive()
        self._peer.wait_until_in_sync()


@contextmanager
def start_ballast(folder: Path) -> Iterator[Ballast]:
    manifest = manifests.storage_cluster(
        NODES, shards=NODES, storage={"size": "100Gi"}, kafka={"config": BROKER_SETTINGS}
    )
    with DevCluster(folder, manifest) as cluster:
        yield Ballast(cluster)


@contextmanager
def start_kafka(folder: Path) -> Iterator[Kafka]:
    with KafkaPeer(folder, NODES, BROKER_SETTINGS | KAFKA_SETTINGS) as kafka:
        yield Kafka(kafka)


@contextmanager
def start_mongodb(folder: Path) -> Iterator[MongoDB]:
    with MongoPeer(folder, shards=NODES, copies=NODES) as mongo:
        yield MongoDB(mongo)


def _drop_bucket(uri: str, name: str) -> None:
    with mongo_client(uri) as client:
        for part in ("files", "chunks"):
            client[DATABASE].drop_collection(f"{name}.{part}")


def _knows(broker: KafkaConnection, topic: str) -> bool:
    return not broker.metadata(topic).topics[0].error_code


def _manifest(name: str, data: Topic | Collection) -> str:
    if isinstance(data, Topic):
        replication = {"replicas": NODES, "minInSync": 2, "durability": data.durability}
        spec = {"replication": replication, "config": data.config}
        return "".join(manifests.topic(topic, data.partitions, **spec) for topic in data.names(name))
    return manifests.collection(name, SHARD_KEY, writes=data.writes)
