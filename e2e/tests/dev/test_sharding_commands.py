"""The sharding commands and the database `config`, beyond the recorded cases of `sharding.jsonl`."""

import json
import os
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from bson import MaxKey, MinKey
from gridfs import GridFSBucket
from pymongo.errors import OperationFailure

from harness import manifests, mongo_apps
from harness.clients import mongo_client
from harness.dev import DevCluster
from harness.processes import run
from harness.waiting import wait_for

SHARDS = ["shard-0", "shard-1", "shard-2"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Not the shared one, since these tests stop the balancer."""
    with DevCluster(tmp_path_factory.mktemp("sharding"), manifests.storage_cluster()) as cluster:
        yield cluster


@pytest.fixture
def db(cluster):
    with mongo_client(cluster.mongo_uri) as client:
        db = client[f"d{uuid.uuid4().hex}"]
        client.admin.command("enableSharding", db.name, primaryShard=SHARDS[0])
        yield db
        client.drop_database(db)


@pytest.fixture
def numbers(db):
    """The keys 0 to 99, in one chunk on the first shard."""
    db.client.admin.command("shardCollection", db.numbers.full_name, key={"k": 1})
    db.numbers.insert_many({"k": k} for k in range(100))
    return db.numbers


def ask(collection, command, **options):
    return collection.database.client.admin.command(command, collection.full_name, **options)


def chunks(collection):
    """Each one's lower bound and shard."""
    config = collection.database.client.config
    mine = {"uuid": config.collections.find_one({"_id": collection.full_name})["uuid"]}
    return [(*chunk["min"].values(), chunk["shard"]) for chunk in config.chunks.find(mine).sort("min")]


def counts(collection):
    return {
        name: shard["count"]
        for name, shard in collection.database.command("collStats", collection.name)["shards"].items()
    }


def test_a_chunk_is_halved_right_after_it_is_filled(numbers):
    ask(numbers, "split", find={"k": 7})
    _, (middle, _) = chunks(numbers)
    assert 40 <= middle <= 60
    ask(numbers, "split", bounds=[{"k": middle}, {"k": MaxKey()}])
    assert 65 <= chunks(numbers)[2][0] <= 85


def test_a_chunk_of_one_key_cannot_be_halved(numbers):
    for k in (5, 6):
        ask(numbers, "split", middle={"k": k})
    with pytest.raises(OperationFailure, match="fewer than two") as failure:
        ask(numbers, "split", find={"k": 5})
    assert failure.value.details["codeName"] == "CannotSplit"


def test_moves_from_one_shard_wait_their_turn_and_log_each_phase(numbers):
    targets = {k: SHARDS[1 + k // 20 % 2] for k in (20, 40, 60, 80)}
    for k in targets:
        ask(numbers, "split", middle={"k": k})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: ask(numbers, "moveChunk", find={"k": k}, to=targets[k]), targets))
    assert chunks(numbers) == [(MinKey(), SHARDS[0]), *targets.items()]
    assert counts(numbers) == dict(zip(SHARDS, (20, 40, 40), strict=True))
    changelog = numbers.database.client.config.changelog
    for k in targets:
        mine = {"ns": numbers.full_name, "details.min.k": k, "details.phase": {"$exists": True}}
        phases = ["CLONE", "CATCHUP", "COMMIT", "DONE"]
        assert [entry["details"]["phase"] for entry in changelog.find(mine)] == phases
        assert [entry["details"]["phase"] for entry in changelog.find(mine).sort("$natural", -1)] == phases[::-1]


SLOW_LINKS = {"enabled": False, "bandwidth": "1Mi"}


@pytest.mark.slow
@pytest.mark.manifest(manifests.storage_cluster(balancer=SLOW_LINKS))
def test_a_move_command_outlasts_an_absent_operator_and_says_why_a_move_failed(own):
    def begin_move(collection, to):
        move = pool.submit(ask, collection, "moveChunk", find={"k": 0}, to=to)
        wait_for("the move to begin", lambda: any(it["to"] == to and it["bytesDone"] for it in own.status()["moves"]))
        return move

    with mongo_client(own.mongo_uri) as client, ThreadPoolExecutor(1) as pool:
        client.admin.command("enableSharding", "shop", primaryShard=SHARDS[0])
        large, config = client.shop.large, client.config
        ask(large, "shardCollection", key={"k": 1})
        large.insert_many({"k": k, "payload": os.urandom(100_000)} for k in range(80))

        move = begin_move(large, SHARDS[1])
        os.kill(own.pid, signal.SIGSTOP)
        try:
            time.sleep(3)
        finally:
            os.kill(own.pid, signal.SIGCONT)
        move.result()
        assert counts(large) == {SHARDS[1]: 80}

        move = begin_move(large, SHARDS[2])
        own.apply(manifests.storage_cluster(shards=1, balancer=SLOW_LINKS))
        with pytest.raises(OperationFailure, match="the move failed: the operator recalled it") as failure:
            move.result()
        assert failure.value.details["codeName"] == "OperationFailed"
        ends = list(config.changelog.find({"details.errmsg": "the operator recalled it"}))
        assert [(it["what"], it["details"].get("phase")) for it in ends] == [
            ("moveChunk.error", None),
            ("moveChunk.from", "FAIL"),
        ]
        assert [it["details"]["to"] for it in ends] == [SHARDS[2]] * 2
        assert config.shards.find_one(SHARDS[1])["draining"]
        assert ask(large, "balancerCollectionStatus")["firstComplianceViolation"] == "draining"
        assert large.count_documents({}) == 80


def test_merging_all_joins_each_run_of_one_shard(numbers):
    for k in range(10, 60, 10):
        ask(numbers, "split", middle={"k": k})
    ask(numbers, "moveChunk", find={"k": 20}, to=SHARDS[1])
    ask(numbers, "mergeAllChunksOnShard", shard=SHARDS[0])
    assert chunks(numbers) == [(MinKey(), SHARDS[0]), (20, SHARDS[1]), (30, SHARDS[0])]


def test_an_unsharded_collection_moves_whole(db):
    db.plain.insert_many({"_id": k} for k in range(10))
    ask(db.plain, "moveCollection", toShard=SHARDS[2])
    assert counts(db.plain) == {SHARDS[2]: 10}
    assert db.client.config.collections.count_documents({"_id": db.plain.full_name}) == 0


def test_a_cursor_over_chunks_keeps_the_map_that_it_began_on(numbers):
    for k in range(1, 6):
        ask(numbers, "split", middle={"k": k})
    config = numbers.database.client.config
    cursor = config.chunks.find({"uuid": config.collections.find_one({"_id": numbers.full_name})["uuid"]}, batch_size=2)
    seen = [next(cursor)]
    ask(numbers, "mergeChunks", bounds=[{"k": MinKey()}, {"k": MaxKey()}])
    seen += cursor
    assert [chunk["max"]["k"] for chunk in seen] == [1, 2, 3, 4, 5, MaxKey()]
    assert len({chunk["_id"] for chunk in seen}) == 6


def test_a_zone_range_takes_its_documents_to_the_zone(numbers):
    admin, zone = numbers.database.client.admin, numbers.database.name
    admin.command("balancerStop")
    admin.command("addShardToZone", SHARDS[2], zone=zone)
    ask(numbers, "updateZoneKeyRange", min={"k": 30}, max={"k": 50}, zone=zone)
    assert ask(numbers, "balancerCollectionStatus")["firstComplianceViolation"] == "zoneViolation"
    admin.command("balancerStart")
    wait_for("the zone's chunk to move", lambda: ask(numbers, "balancerCollectionStatus")["balancerCompliant"])
    assert counts(numbers) == {SHARDS[0]: 80, SHARDS[2]: 20}
    with pytest.raises(OperationFailure, match=f"belong in zone {zone}"):
        ask(numbers, "moveChunk", find={"k": 30}, to=SHARDS[0])


def test_settings_are_written_as_documents(db):
    settings = db.client.config.settings
    settings.update_one({"_id": "chunksize"}, {"$set": {"_id": "chunksize", "value": 32}}, upsert=True)
    assert settings.find_one("chunksize")["value"] == 32
    settings.insert_one({"_id": "chunksize", "value": 16.0})
    assert settings.find_one("chunksize")["value"] == 16
    settings.delete_one({"_id": "chunksize"})
    assert settings.find_one("chunksize")["value"] == 64
    for stopped, mode in [(True, "off"), (False, "full")]:
        settings.update_one({"_id": "balancer"}, {"$set": {"stopped": stopped}}, upsert=True)
        assert db.client.admin.command("balancerStatus")["mode"] == mode


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (
            lambda config: config.settings.update_one({"_id": "balancer"}, {"$set": {"activeWindow": {}}}),
            "activeWindow",
        ),
        (lambda config: config.settings.update_one({"_id": "automerge"}, {"$set": {"enabled": False}}), "automerge"),
        (lambda config: config.settings.insert_one({"_id": "other"}), "the setting 'other'"),
        (lambda config: config.settings.insert_one({"_id": "chunksize", "value": 0.5}), "from 1 to 1024"),
        (lambda config: config.settings.find_one_and_delete({}), "database 'config' is not supported"),
        (lambda config: config.chunks.delete_many({}), "delete on config.chunks"),
        (lambda config: config.chunks.drop(), "database 'config' is not supported"),
        (lambda config: config.chunks.find().explain(), "explain on the database 'config'"),
        (lambda config: config.transactions.find_one(), "config.transactions"),
        (lambda config: config.client.local["oplog.rs"].find_one(), "database 'local'"),
    ],
)
def test_what_config_cannot_do_is_refused_by_name(db, attempt, words):
    with pytest.raises(OperationFailure, match=words):
        attempt(db.client.config)


def test_gridfs_blocks_are_sharded_from_first_use_and_after_a_restore(db):
    bucket, film = GridFSBucket(db), bytes(range(256)) * 4000
    film_id = bucket.upload_from_stream("film", film)
    ask(db.fs.chunks, "moveRange", min={"files_id": film_id, "n": 2}, toShard=SHARDS[1])
    assert counts(db.fs.chunks) == {SHARDS[0]: 2, SHARDS[1]: 2}
    assert bucket.open_download_stream(film_id).read() == film
    # What MongoDB's manual tells users to do.
    ask(db.fs.chunks, "shardCollection", key={"files_id": 1, "n": 1})
    db.restored.chunks.insert_many(db.fs.chunks.find())
    db.restored.chunks.create_index(["files_id", "n"], unique=True)
    db.text.chunks.create_index("title", unique=True)
    sharded = db.client.config.collections.find({"_id": {"$regex": f"^{db.name}"}})
    keys = {entry["_id"].removeprefix(db.name): entry["key"] for entry in sharded}
    assert keys == {name: {"files_id": 1, "n": 1} for name in (".fs.chunks", ".restored.chunks")}


SHELL = """
const ns = db.numbers.getFullName(), zone = db.getName(), seen = {};
sh.stopBalancer();
seen.stopped = [sh.getBalancerState(), sh.isBalancerRunning().mode];
sh.splitAt(ns, {k: 50});
sh.moveChunk(ns, {k: 50}, "shard-1");
sh.moveRange(ns, "shard-2", {k: 90}, {k: MaxKey()});
sh.addShardToZone("shard-2", zone);
sh.updateZoneKeyRange(ns, {k: 90}, {k: MaxKey()}, zone);
sh.disableBalancing(ns);
sh.startBalancer();
sh.enableAutoSplit();
sh.startAutoMerger();
seen.status = sh.status().value;
seen.distribution = db.numbers.getShardDistribution().value.Totals;
seen.sharded = db.numbers.stats().sharded;
sh.enableBalancing(ns);
sh.removeRangeFromZone(ns, {k: 90}, {k: MaxKey()});
sh.removeShardFromZone("shard-2", zone);
print(EJSON.stringify(seen));
"""


def test_the_helpers_of_mongosh_work(cluster, numbers, tmp_path):
    uri = f"mongodb://127.0.0.1:{cluster.mongo_port}/{numbers.database.name}"
    shown = run(*mongo_apps.mongosh(tmp_path), uri, "--quiet", "--eval", SHELL, seconds=180)
    seen = json.loads(shown.splitlines()[-1])
    status = seen["status"]
    assert (seen["stopped"], seen["sharded"]) == ([False, "off"], True)
    assert (seen["distribution"]["docs"], seen["distribution"]["chunks"]) == (100, 3)
    assert [shard["_id"] for shard in status["shards"]] == SHARDS
    assert status["active mongoses"] == [{"8.0.0": 3}]
    assert status["balancer"]["Currently enabled"] == "yes"
    assert "Success" in status["balancer"]["Migration Results for the last 24 hours"].values()
    (mine,) = (entry for entry in status["databases"] if entry["database"]["_id"] == numbers.database.name)
    collection = mine["collections"][numbers.full_name]
    assert (collection["shardKey"], collection["balancing"]) == ({"k": 1}, False)
    assert [chunk["on shard"] for chunk in collection["chunks"]] == SHARDS
    assert [tag["min"] for tag in collection["tags"]] == [{"k": 90}]
    (sizes,) = (entry["shards"] for entry in status["shardedDataDistribution"] if entry["ns"] == numbers.full_name)
    assert sorted(shard["numOwnedDocuments"] for shard in sizes) == [10, 40, 50]
