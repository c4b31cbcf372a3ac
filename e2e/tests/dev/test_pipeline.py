"""Collection to topic to derived collection, and the rebuild of a lost shard."""

import json
import random
import sys
from contextlib import suppress

import pytest
from pymongo.errors import PyMongoError

from harness import manifests
from harness.clients import mongo_client, produce
from harness.derived import KEPT, MIRROR, RECOVERIES, derived, move_a_chunk, source_status, wait_until_equal
from harness.dev import DevCluster
from harness.filling import MIB, volume
from harness.processes import run
from harness.racing import repeating
from harness.tools import REPOSITORY
from harness.waiting import wait_for

COPIES = [recovery.lower() for recovery in RECOVERIES]
PIPELINE = (
    manifests.storage_cluster()
    + manifests.topic("changes", 4, config=KEPT)
    + manifests.collection("orders", {"zone": "hashed"}, changeTopic="changes")
    + "".join(derived(recovery.lower(), "changes", MIRROR, recovery) for recovery in RECOVERIES)
)
EVENTS = manifests.storage_cluster() + manifests.topic("events", 3, config=KEPT)


@pytest.mark.manifest((REPOSITORY / "examples/pipeline.yaml").read_text())
def test_the_example_runs(own):
    printed = run(sys.executable, REPOSITORY / "examples/pipeline.py", own.mongo_uri)
    assert printed.splitlines()[-1] == "ada's order is deleted: [{'_id': 2, 'customer': 'bob', 'total': 30}]"


@pytest.mark.manifest(PIPELINE)
def test_derived_collections_end_equal_to_the_source_through_kills_a_wipe_and_moves(own):
    chance, moves = random.Random(1), dict.fromkeys(["orders", *COPIES], 0)
    with mongo_client(own.mongo_uri) as client:
        shop = client[manifests.DATABASE]
        client.admin.command("balancerStop")
        shop.orders.insert_many({"_id": n, "zone": n % 50, "count": 0} for n in range(500))

        def write(turn):
            known = {"_id": chance.randrange(500)}
            with suppress(PyMongoError):
                match turn % 5:
                    case 0:
                        shop.orders.insert_one({"_id": 500 + turn, "zone": turn % 50, "share": chance.random()})
                    case 1:
                        shop.orders.delete_one({"_id": chance.randrange(500 + turn)})
                    case 2 if found := shop.orders.find_one(known):
                        shop.orders.update_one({**known, "zone": found["zone"]}, {"$set": {"zone": turn % 50}})
                    case _:
                        shop.orders.update_one(known, {"$inc": {"count": 1}})

        def move(turn):
            name = list(moves)[turn % len(moves)]
            with suppress(PyMongoError):
                move_a_chunk(shop[name], turn // len(moves))
                moves[name] += 1

        def await_moves():
            before = dict(moves)
            wait_for("a move of each collection", lambda: all(moves[it] > before[it] for it in moves), 120)

        with repeating(write), repeating(move):
            for fault, node in [(own.kill_node, 0), (own.wipe_node, 1), (own.kill_node, 2)]:
                await_moves()
                fault(node)
                wait_for("every replica", lambda: is_whole(own.status()), 120)
            await_moves()
        source = list(shop.orders.find())
        assert sum(order.get("count", 0) for order in source) > 0
        for name in COPIES:
            wait_until_equal(shop[name], source)
            assert shop[name].estimated_document_count() == len(source)
            assert source_status(own, name)["skipped"] == 0


def is_whole(status):
    groups = status["shards"] + [partition for topic in status["topics"] for partition in topic["partitions"]]
    is_full = all(group["leader"] is not None and len(group["inSync"]) == len(group["replicas"]) for group in groups)
    return is_full and all(node["up"] for node in status["nodes"])


@pytest.mark.manifest(EVENTS + derived("replay", "events", (), "Replay", indexes=[{"keys": [{"field": "n"}]}]))
def test_a_lost_shard_is_recomputed_alone_and_never_read_in_part(own):
    count = 30_000
    records = [{"key": f"k{n}", "value": json.dumps({"n": n})} for n in range(count)]
    produce(own.bootstrap, "events", records + [{"key": f"k{n}", "value": "bad"} for n in range(30)])
    with mongo_client(own.mongo_uri) as client:
        replay, answers = client[manifests.DATABASE].replay, []
        wait_for("the last records", lambda: source_status(own, "replay")["skipped"] == 30, 120)
        wait_for("all records", lambda: replay.count_documents({}) == count, 120)
        shards = {it["name"]: it for it in own.status()["shards"] if it["name"].endswith("replay")}
        assert [len(shard["replicas"]) for shard in shards.values()] == [1, 1, 1]
        node = next(iter(shards.values()))["leader"]
        probes = (replay.find({"_id": f"k{n}"}) for n in range(100))
        owners = [probe.explain()["queryPlanner"]["winningPlan"]["shards"][0]["shardName"] for probe in probes]
        spared = f"k{next(n for n, owner in enumerate(owners) if shards[owner]['leader'] != node)}"

        def reading(read):
            def attempt(_):
                with suppress(PyMongoError):
                    answers.append(read())

            return attempt

        def is_building():
            status = source_status(own, "replay")
            return not status["built"] and bool(status["lag"])

        reads = [
            replay.estimated_document_count,
            lambda: replay.count_documents({"n": {"$gte": 0}}, hint="n_1"),
            lambda: replay.database.command("collStats", "replay")["count"],
        ]
        with repeating(*map(reading, reads)):
            own.wipe_node(node)
            assert replay.find_one({"_id": spared}) is not None
            # A fast machine may be done before the status shows it.
            wait_for("the rebuild", lambda: is_building() or own.status()["balanced"], 120)
            if is_building():
                wait_for("the partitions' replicas", lambda: is_whole(own.status()), 120)
                own.kill_node(node)
            before = len(answers)
            wait_for("reads", lambda: len(answers) > before + 2 * len(reads), 180)
        assert set(answers) == {count}
        wait_for("the count of skips", lambda: source_status(own, "replay")["skipped"] == 30, 60)


@pytest.mark.slow
@pytest.mark.parametrize("recovery", RECOVERIES)
@pytest.mark.manifest(EVENTS)
def test_chunks_split_spread_and_drain_while_records_flow(own, recovery):
    own.apply(
        derived("ranged", "events", (), recovery, {"_id": 1}, chunkSize="1Mi", indexes=[{"keys": [{"field": "v"}]}])
    )
    chance, latest = random.Random(1), {}

    def send(turn, count=200):
        changes = {f"k{chance.randrange(20_000)}": {"v": turn, "pad": "x" * 500} for _ in range(count)}
        changes |= {f"k{chance.randrange(20_000)}": None for _ in range(count // 10)}
        records = ({"key": key, "value": value and json.dumps(value)} for key, value in changes.items())
        produce(own.bootstrap, "events", [*records, {"key": f"bad{turn}", "value": "bad"}], enable_idempotence=True)
        latest.update(changes)

    def lies_on(shards):
        (status,) = own.status()["collections"]
        return status["shardCount"] == shards

    send(0, 30_000)
    with repeating(send) as (turns, _):
        wait_for("chunks on every shard", lambda: lies_on(3), 180)
        own.apply(manifests.storage_cluster(shards=1))
        wait_for("chunks on one shard", lambda: lies_on(1), 180)
    with mongo_client(own.mongo_uri) as client:
        ranged, expected = client[manifests.DATABASE].ranged, [{"_id": k, **v} for k, v in latest.items() if v]
        wait_until_equal(ranged, expected)
        assert ranged.count_documents({"v": {"$gte": 0}}, hint="v_1") == len(expected)
    wait_for("each skip to count once", lambda: source_status(own, "ranged")["skipped"] == turns[0] + 1)


def test_a_full_disk_stalls_it_until_there_is_room(tmp_path):
    cluster = DevCluster(tmp_path, EVENTS + derived("replay", "events", (), "Replay"))
    with volume(cluster.data / "nodes/0", 128) as small, cluster, mongo_client(cluster.mongo_uri) as client:
        replay = client[manifests.DATABASE].replay
        cluster.wait_until_balanced()
        wait_until_equal(replay, [])
        small.clutter(4 * MIB)
        wait_for("a full disk", lambda: cluster.node(0)["disk"]["full"])
        produce(cluster.bootstrap, "events", ({"key": f"k{n}", "value": "{}"} for n in range(100)))
        assert "the disk of node 0 is full" in wait_for(
            "the stall", lambda: source_status(cluster, "replay").get("halted")
        )
        assert replay.count_documents({}) < 100
        small.tidy()
        wait_until_equal(replay, ({"_id": f"k{n}"} for n in range(100)))
        wait_for("the end of the stall", lambda: "halted" not in source_status(cluster, "replay"))
