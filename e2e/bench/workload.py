"""What a workload is made of."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, Protocol

# Each peer is named after its protocol.
Api = Literal["Kafka", "MongoDB"]
Durability = Literal["Replicated", "Disk"]
Writes = Literal["Leader", "AnyReplica"]

NODES = 3
OUTPUT_SUFFIX = "-output"
NOISE_BYTES = 16 << 20


class WrongResultError(Exception):
    """A system did not do the work that it acknowledged."""


@dataclass(frozen=True)
class Topic:
    durability: Durability
    partitions: int = 12
    config: Mapping[str, str] = field(default_factory=dict)
    # Whether there is a second topic like it, `Target.output`.
    has_output: bool = False

    def names(self, name: str) -> list[str]:
        return [name, name + OUTPUT_SUFFIX] if self.has_output else [name]


@dataclass(frozen=True)
class Collection:
    """Sharded by the hash of `_id`."""

    # If set, all workloads with this size share one collection, which the first of them loads.
    documents: int = 0
    writes: Writes = "Leader"


@dataclass(frozen=True)
class Bucket(Collection):
    """The two collections of GridFS, which the driver makes."""


@dataclass(frozen=True)
class Target:
    """A topic or collection, as a client finds it."""

    address: str
    name: str
    documents: int = 0

    @property
    def output(self) -> "Target":
        return Target(self.address, self.name + OUTPUT_SUFFIX)


@dataclass(frozen=True)
class Share:
    """One client's part of each round."""

    client: int
    operations: int


# Runs one client's share once, and returns the seconds that each timed request took.
Round = Callable[[], list[float]]


@dataclass(frozen=True)
class PreparedRound:
    """A round with a step before it that is not measured."""

    prepare: Callable[[], None]
    run: Round

    def __call__(self) -> list[float]:
        return self.run()


class Driver(Protocol):
    """The client's side of a workload. It is pickled, since each client is a process of its own."""

    def connect(self, target: Target, share: Share) -> Round:
        """Runs in the client's process, unmeasured; a reader loads its data here."""

    def verify(self, target: Target, operations: int) -> None:
        """Raises unless the system shows the effect of that many operations, warm-up included."""


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    data: Topic | Collection
    driver: Driver
    # In one round at full size, over all clients.
    operations: int
    clients: int = 1
    # If set, throughput and CPU are given for bytes of payload rather than for operations.
    operation_bytes: int | None = None
    # Whether Ballast must cost less server CPU than `cpu_share` of the peer's.
    has_bar: bool = True
    cpu_share: float = 1
    # The title of its table in the report, unless its data decides that.
    table: str | None = None

    @property
    def data_name(self) -> str:
        shared = self.data.documents if isinstance(self.data, Collection) else 0
        return f"orders-{shared}" if shared else self.name


class Writer(Protocol):
    """Writes 0, 1, 2, ... one at a time."""

    def write(self, number: int) -> None:
        """Returns once the write is acknowledged."""

    def read_back(self) -> list[int]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Failover:
    name: str
    title: str
    data: Topic | Collection
    writer: Callable[[Target], Writer]
    has_bar: bool = True


def api_of(data: Topic | Collection) -> Api:
    return "Kafka" if isinstance(data, Topic) else "MongoDB"


def with_settings(client: str, settings: Mapping[str, object]) -> str:
    return ", ".join([client, *(f"`{name}={value}`" for name, value in settings.items())])


def noise(number: int, size: int) -> bytes:
    """Incompressible bytes, the same in every process. Neighbouring numbers share none."""
    start = number % (NOISE_BYTES // size) * size
    return _noise()[start : start + size]


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongResultError(f"{what}: found {found!r:.200}, expected {expected!r:.200}")


@cache
def _noise() -> bytes:
    return random.Random(0).randbytes(NOISE_BYTES)
