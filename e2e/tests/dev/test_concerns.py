"""Read preferences, causal sessions and `j`, on a whole network. `test_leader_modes.py` cuts it."""

import itertools
import time
from contextlib import ExitStack

import pytest
from bson import Binary, Int64, Timestamp
from pymongo import ReadPreference
from pymongo.errors import OperationFailure
from pymongo.read_preferences import Nearest, PrimaryPreferred, Secondary, SecondaryPreferred

from harness import manifests
from harness.clients import mongo_client
from harness.dev import DevCluster
from harness.processes import free_ports
from harness.racing import repeating
from harness.replicas import server_of, writing
from harness.waiting import wait_for
from harness.web import Figures, fetch
from harness.wire import MongoConnection

MANIFEST = manifests.storage_cluster(shards=2, replication={"durability": "Replicated"})
NODES = range(3)
numbers = itertools.count()


@pytest.fixture(scope="module")
def metrics_port():
    return free_ports(4)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, metrics_port):
    with DevCluster(
        tmp_path_factory.mktemp("concerns"), MANIFEST, options=[f"--metrics-port={metrics_port}"]
    ) as cluster:
        cluster.wait_until_balanced()
        yield cluster


@pytest.fixture
def via(cluster):
    """A new collection with one document, through the agent on each node."""
    with ExitStack() as stack:
        clients = [stack.enter_context(mongo_client(cluster.mongo_uri_of(node))) for node in NODES]
        name = f"concerns-{next(numbers)}"
        clients[0].admin.command("balancerStop")
        clients[0][manifests.DATABASE][name].insert_one({"_id": 0, "n": 0})
        yield [client[manifests.DATABASE][name] for client in clients]


def zone(node):
    return {"zone": f"zone-{node + 1}"}


def test_a_read_preference_picks_the_replica(cluster, via):
    leader = server_of(cluster, via[0])
    one, other = (node for node in NODES if node != leader)
    cases = [
        (one, Secondary(), one),
        (other, SecondaryPreferred(max_staleness=90), other),
        (one, Secondary([zone(other)]), other),
        (leader, Secondary([{"zone": "nowhere"}, zone(leader), {"pool": "default", "node": str(one)}]), one),
        (one, Secondary([{"topology.kubernetes.io/zone": f"zone-{other + 1}"}]), other),
        (one, SecondaryPreferred([{"zone": "nowhere"}]), leader),
        (one, PrimaryPreferred([zone(one)]), leader),
        (one, Nearest([zone(leader)]), leader),
        *((node, Nearest(), node) for node in NODES),
    ]
    for agent, preference, expected in cases:
        collection = via[agent].with_options(read_preference=preference)
        wait_for(
            f"{preference} to be served by {expected}",
            lambda it=collection, node=expected: server_of(cluster, it) == node,
        )
        assert wait_for("the document", lambda it=collection: it.find_one(0)) == {"_id": 0, "n": 0}
    assert server_of(cluster, via[leader].with_options(read_preference=Secondary())) != leader
    with pytest.raises(OperationFailure, match="nowhere") as refusal:
        via[0].with_options(read_preference=Nearest([{"zone": "nowhere"}])).find_one()
    assert refusal.value.code == 133


def gossip(seconds_ahead):
    signature = {"hash": Binary(bytes(20)), "keyId": Int64(0)}
    return {"clusterTime": Timestamp(int(time.time()) + seconds_ahead, 1), "signature": signature}


BAD_OPTIONS = [
    {"$readPreference": {"mode": "closest"}},
    {"$readPreference": {"mode": "primary", "tags": [{"zone": "a"}]}},
    {"$readPreference": {"mode": "primary", "maxStalenessSeconds": 90}},
    {"$readPreference": {"mode": "nearest", "maxStalenessSeconds": 89}},
    {"$readPreference": {"mode": "nearest", "maxStalenessSeconds": -1}},
    {"$readPreference": {"mode": "nearest", "maxStalenessSeconds": "90"}},
    {"$readPreference": {"mode": "nearest", "tags": {"zone": "a"}}},
    {"readConcern": {"level": "eventual"}},
    {"readConcern": {"afterClusterTime": 5}},
    {"$clusterTime": 5},
    {"$clusterTime": gossip(2 * 365 * 86_400)},
]


@pytest.mark.parametrize("options", BAD_OPTIONS, ids=lambda options: str(next(iter(options.values())))[:60])
def test_a_bad_option_gets_mongodbs_code(cluster, mongo_peer, options):
    codes = []
    for port in (cluster.mongo_port, int(mongo_peer.rsplit(":", 1)[1].strip("/"))):
        with MongoConnection(port) as server:
            codes.append(server.call({"find": "anything", "$db": "shop", **options})["code"])
    assert codes[0] == codes[1]


def test_a_linearizable_read_is_refused_on_followers(via):
    find = {"find": via[0].name, "readConcern": {"level": "linearizable"}}
    assert via[0].database.command(find, read_preference=PrimaryPreferred())["cursor"]["firstBatch"]
    with pytest.raises(OperationFailure, match="needs the read preference 'primary'"):
        via[0].database.command(find, read_preference=Secondary())


def hand_over(session, successor):
    successor.advance_cluster_time(session.cluster_time)
    successor.advance_operation_time(session.operation_time)


@pytest.mark.parametrize("w", ["majority", 1])
def test_a_session_reads_its_writes_on_followers_through_any_agent_while_chunks_move(via, w):
    admin, name = via[0].database.client.admin, via[0].full_name
    admin.command("shardCollection", name, key={"_id": 1})

    def move(number):
        admin.command("moveChunk", name, find={"_id": 0}, to=f"shard-{number % 2}")

    def write_and_read(number):
        writer, reader = via[number % 3], via[number // 3 % 3].with_options(read_preference=ReadPreference.SECONDARY)
        with writer.database.client.start_session() as first, reader.database.client.start_session() as second:
            writing(writer, w).update_one({"_id": 0}, {"$set": {"n": number}}, session=first)
            hand_over(first, second)
            assert list(reader.find(session=second)) == [{"_id": 0, "n": number}]

    with repeating(move, write_and_read) as (counts, advance):
        while counts[0] < 4 or counts[1] < 100:
            advance(1)


def test_followers_miss_and_repeat_nothing_while_chunks_move(via):
    admin, name = via[0].database.client.admin, via[0].full_name
    documents = [{"_id": n, "pad": "x" * 5000} for n in range(1, 200)]
    admin.command("shardCollection", name, key={"_id": 1})
    via[0].insert_many(documents)
    admin.command("split", name, middle={"_id": 100})
    for node in NODES:
        nearest = via[node].with_options(read_preference=ReadPreference.NEAREST)
        wait_for("every replica to apply", lambda it=nearest: it.count_documents({}) == 200)

    def move(number):
        admin.command("moveChunk", name, find={"_id": number % 2 * 100}, to=f"shard-{number // 2 % 2}")

    def scan(number):
        followers = via[number % 3].with_options(read_preference=ReadPreference.SECONDARY)
        cursor = followers.find({"_id": {"$gt": 0}}, batch_size=20)
        assert sorted(cursor, key=lambda document: document["_id"]) == documents

    with repeating(move, scan) as (_, advance):
        advance(6)


def test_a_gossiped_time_orders_a_write_but_pushes_the_clock_only_a_second(cluster, via):
    with MongoConnection(cluster.mongo_port) as agent:

        def insert(**options):
            reply = agent.call({"insert": via[0].name, "documents": [{}], "$db": "shop", **options})
            assert reply["n"] == 1
            assert agent.times["$clusterTime"]["clusterTime"] >= agent.times["operationTime"]
            return agent.times["operationTime"]

        now = time.time() + 0.9
        ahead = Timestamp(int(now), int(now % 1 * 1e6) << 11)
        first = insert(**{"$clusterTime": gossip(0) | {"clusterTime": ahead}})
        assert ahead < first < insert()
        assert insert(**{"$clusterTime": gossip(3600)}).time <= time.time() + 1


def test_a_batch_of_another_agents_cursor_has_a_time_no_earlier_than_its_documents(cluster, via):
    name = via[0].name
    via[0].insert_many({"_id": n, "pad": "x" * 200_000} for n in range(1, 10))
    with MongoConnection(cluster.mongo_port) as owner, MongoConnection(cluster.mongo_port + 1) as other:
        cursor = owner.call({"find": name, "batchSize": 1, "$db": "shop"})["cursor"]["id"]
        owner.call({"insert": name, "documents": [{"_id": 10}], "$db": "shop", "$clusterTime": gossip(3600)})
        reply = other.call({"getMore": Int64(cursor), "collection": name, "$db": "shop"})
        assert reply["cursor"]["nextBatch"][-1] == {"_id": 10}
        assert other.times["operationTime"] >= owner.times["operationTime"]


@pytest.mark.parametrize(("w", "copies"), [(1, 1), ("majority", 2), (3, 3)])
def test_j_syncs_a_shard_that_otherwise_does_not(cluster, metrics_port, via, w, copies):
    def syncs():
        figures = (Figures(fetch(f"http://127.0.0.1:{metrics_port + 1 + node}/metrics")) for node in NODES)
        return sum(each.total("disk_sync_seconds_count") for each in figures)

    def syncs_of_writes(j):
        before = syncs()
        for _ in range(50):
            writing(via[0], w, j=j).insert_one({})
        return syncs() - before

    wait_for("writes to need few syncs", lambda: syncs_of_writes(j=False) < 25)
    assert syncs_of_writes(j=True) >= 50 * copies
