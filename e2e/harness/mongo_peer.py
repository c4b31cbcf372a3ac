"""Sharded MongoDB on loopback: one mongos, a one-member config server, and a replica set for each shard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure

from harness import tools
from harness.peer import Peer
from harness.processes import free_ports

CONFIG_SERVER = "config"
# The default of half the machine's memory is meant for a mongod that has the machine to itself.
CACHE_GB = 1
# No socket file in /tmp, and no CPU spent on diagnostics or on logging slow operations.
QUIET = ("--nounixsocket", "--quiet", "--slowms=60000", "--setParameter=diagnosticDataCollectionEnabled=false")


class MongoPeer(Peer):
    """The shards are named `shard-0`, `shard-1`, ..., and each has `copies` members."""

    def __init__(self, folder: Path, shards: int = 3, copies: int = 3) -> None:
        super().__init__(folder)
        self.shards = [f"shard-{shard}" for shard in range(shards)]
        self._port = free_ports(2 + shards * copies)
        self._sets = {CONFIG_SERVER: [self._port + 1]}
        for index, shard in enumerate(self.shards):
            self._sets[shard] = [self._port + 2 + index * copies + copy for copy in range(copies)]
        self.uri = f"mongodb://127.0.0.1:{self._port}"

    def shard_collection(self, namespace: str, key: Mapping[str, int | str]) -> None:
        _command(self._port, "shardCollection", namespace, key=key)

    def drop_collection(self, database: str, name: str) -> None:
        _command(self._port, "drop", name, database=database)

    def kill_primary(self, shard: str) -> None:
        """SIGKILL. `revive` starts it again."""
        self.kill(f"{shard}-{next(port for port in self._sets[shard] if _hello(port).get('isWritablePrimary'))}")

    def wait_until_in_sync(self) -> None:
        """Returns once every replica set has a primary, and secondaries that hold its last write."""

        def is_in_sync(ports: list[int]) -> bool:
            members = [_hello(port) for port in ports]
            return (
                all(member.get("isWritablePrimary") or member.get("secondary") for member in members)
                and any(member["isWritablePrimary"] for member in members)
                and len({member["lastWrite"]["opTime"]["ts"].as_datetime() for member in members}) == 1
            )

        self._wait_for("MongoDB's replica sets to be in sync", lambda: all(map(is_in_sync, self._sets.values())))

    def _start(self) -> None:
        for name, ports in self._sets.items():
            role = "--configsvr" if name == CONFIG_SERVER else "--shardsvr"
            for port in ports:
                data = self.folder / f"{name}-{port}"
                data.mkdir()
                options = [role, f"--replSet={name}", f"--dbpath={data}", f"--wiredTigerCacheSizeGB={CACHE_GB}"]
                self._launch(data.name, [*_server("mongod", port), *options])
        for name in self._sets:
            self._initiate(name)
        self._launch("mongos", [*_server("mongos", self._port), f"--configdb={self._address(CONFIG_SERVER)}"])
        self.wait_until_in_sync()
        self._wait_for("mongos", lambda: bool(_hello(self._port)))
        for shard in self.shards:
            _command(self._port, "addShard", self._address(shard), name=shard)

    def _initiate(self, name: str) -> None:
        ports = self._sets[name]
        self._wait_for(f"the members of {name}", lambda: all(map(_hello, ports)))
        members = [{"_id": index, "host": f"127.0.0.1:{port}"} for index, port in enumerate(ports)]
        _command(ports[0], "replSetInitiate", {"_id": name, "members": members})

    def _address(self, name: str) -> str:
        return f"{name}/" + ",".join(f"127.0.0.1:{port}" for port in self._sets[name])


def _server(program: str, port: int) -> list[str]:
    return [str(tools.mongodb() / program), "--bind_ip=127.0.0.1", f"--port={port}", *QUIET]


def _command(port: int, command: str, value: object = 1, database: str = "admin", **fields: Any) -> dict[str, Any]:
    client: MongoClient[dict[str, Any]]
    with MongoClient("127.0.0.1", port, directConnection=True, serverSelectionTimeoutMS=2000) as client:
        reply: dict[str, Any] = client[database].command(command, value, **fields)
        return reply


def _hello(port: int) -> dict[str, Any]:
    """Empty while the server does not answer."""
    try:
        return _command(port, "hello")
    except ConnectionFailure:
        return {}
