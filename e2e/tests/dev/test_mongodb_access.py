"""Login and grants on the MongoDB port: every command, pipelines, views, cursors, sessions and revocation."""

import random
import struct
import time
import uuid
import zlib
from contextlib import ExitStack, suppress
from functools import cache

import bson
import pytest
from bson import Binary, Int64, MaxKey, MinKey
from gridfs import GridFSBucket
from pymongo.errors import OperationFailure
from pymongo.monitoring import ServerHeartbeatListener

from harness import manifests, mongo_apps
from harness.dev import DevCluster
from harness.mongo_access import Door, Scram, user
from harness.processes import run
from harness.waiting import wait_for
from harness.wire import MongoConnection, op_msg

UNAUTHORIZED, PROTOCOL_ERROR, AUTHENTICATION_FAILED, NOT_IMPLEMENTED, MECHANISM_UNAVAILABLE = 13, 17, 18, 238, 334
LOGIN_SECONDS, STRANGER_BYTES = 10, 8192
OWN = ["shop.items", "shop.spare*"]
USERS = {
    "nobody": {},
    "outsider": {"Admin": ["other.*", "*.other"]},
    "reader": {"Read": OWN},
    "writer": {"Write": OWN},
    "owner": {"Admin": OWN},
    "dba": {"Admin": ["shop.*"]},
    "everywhere": {"Admin": ["*"]},
    "monitor": {"Read": ["cluster"]},
    "auditor": {"Read": ["cluster", "*"]},
    "steward": {"Admin": ["cluster"]},
    "analyst": {"Read": ["lab.open"], "Write": ["lab.out*"], "Admin": ["lab.view*"]},
    "viewer": {"Read": ["lab.view_narrow"]},
    "app": {"Write": ["app_*.*"]},
}
# Who has just enough, and who has nearly enough.
READ = ("reader", "nobody", "outsider", "steward")
WRITE = ("writer", "nobody", "outsider", "reader", "steward")
ADMIN = ("owner", "nobody", "outsider", "writer", "steward")
DATABASE_ADMIN = ("dba", "nobody", "outsider", "owner", "steward")
STATISTICS = ("reader", "nobody")
MONITOR = ("monitor", "nobody", "everywhere")
STEWARD = ("steward", "nobody", "everywhere", "monitor")
ANY_USER = ("nobody",)

ITEMS, LOW, HIGH = "shop.items", {"_id": MinKey()}, {"_id": MaxKey()}
INSERT = {"insert": "items", "documents": [{"_id": 100}]}
UPDATE = {"update": "items", "updates": [{"q": {"_id": 1}, "u": {"$set": {"a": 1}}}]}
MODIFY = {"findAndModify": "items", "query": {"_id": 2}, "update": {"$set": {"a": 1}}}
BULK = {"bulkWrite": 1, "ops": [{"insert": 0, "document": {"_id": 101}}], "nsInfo": [{"ns": ITEMS}]}
BYPASS = {"bypassDocumentValidation": True}
OPEN = ["hello", "ping", "buildInfo", "connectionStatus", "whatsmyuri", "isdbgrid", "logout"]
# Each of these has a test of its own below.
LOGINS, CURSORS = ["saslStart", "saslContinue", "authenticate"], ["getMore", "killCursors"]
# In an order in which all succeed.
COMMANDS = [
    (ANY_USER, "admin", {"listCommands": 1}),
    (ANY_USER, "admin", {"listDatabases": 1}),
    (ANY_USER, "admin", {"startSession": 1}),
    (ANY_USER, "admin", {"refreshSessions": []}),
    (ANY_USER, "admin", {"endSessions": []}),
    (READ, "shop", {"find": "items"}),
    (READ, "shop", {"count": "items"}),
    (READ, "shop", {"distinct": "items", "key": "_id"}),
    (READ, "shop", {"aggregate": "items", "pipeline": [], "cursor": {}}),
    (READ, "shop", {"aggregate": "items", "pipeline": [{"$indexStats": {}}], "cursor": {}}),
    (READ, "shop", {"explain": {"find": "items"}}),
    (READ, "shop", {"explain": {"aggregate": "items", "pipeline": [], "cursor": {}}}),
    (READ, "shop", {"listIndexes": "items"}),
    (READ, "shop", {"dataSize": ITEMS}),
    (("reader", "nobody", "steward"), "shop", {"listCollections": 1}),
    *(
        (who, database, command)
        for who in (STATISTICS, ("monitor",))
        for database, command in [
            ("shop", {"collStats": "items"}),
            ("shop", {"dbStats": 1}),
            ("shop", {"aggregate": "items", "pipeline": [{"$collStats": {"count": {}}}], "cursor": {}}),
            ("admin", {"balancerCollectionStatus": ITEMS}),
        ]
    ),
    *((MONITOR, "admin", {name: 1}) for name in ("serverStatus", "hostInfo", "getCmdLineOpts", "listShards")),
    *((MONITOR, "admin", {name: 1}) for name in ("getDefaultRWConcern", "balancerStatus")),
    (MONITOR, "admin", {"getLog": "startupWarnings"}),
    (MONITOR, "admin", {"getParameter": "*"}),
    (MONITOR, "admin", {"aggregate": 1, "pipeline": [{"$shardedDataDistribution": {}}], "cursor": {}}),
    (MONITOR, "config", {"find": "chunks"}),
    (MONITOR, "config", {"listCollections": 1}),
    (STEWARD, "admin", {"balancerStop": 1}),
    (STEWARD, "config", {"update": "settings", "updates": [{"q": {"_id": "chunksize"}, "u": {"$set": {"value": 9}}}]}),
    (WRITE, "shop", INSERT),
    (WRITE, "shop", UPDATE),
    (WRITE, "shop", MODIFY),
    (WRITE, "admin", BULK),
    (WRITE, "shop", {"explain": UPDATE}),
    (WRITE, "shop", {"delete": "items", "deletes": [{"q": {"_id": 3}, "limit": 1}]}),
    (WRITE, "shop", {"createIndexes": "items", "indexes": [{"key": {"a": 1}, "name": "a"}]}),
    (WRITE, "shop", {"dropIndexes": "items", "index": "old"}),
    (WRITE, "shop", {"create": "spare_new"}),
    (WRITE, "admin", {"renameCollection": "shop.spare_new", "to": "shop.spare_renamed"}),
    (DATABASE_ADMIN, "admin", {"renameCollection": "shop.spare_renamed", "to": "shop.taken"}),
    (DATABASE_ADMIN, "admin", {"renameCollection": "shop.hidden", "to": "shop.spare_found"}),
    (WRITE, "shop", {"drop": "spare_found"}),
    *((ADMIN, "shop", command | BYPASS) for command in (INSERT, UPDATE, MODIFY)),
    (ADMIN, "admin", BULK | BYPASS),
    (ADMIN, "shop", {"collMod": "items", "validationLevel": "moderate"}),
    (("owner", "nobody", "writer", "steward"), "admin", {"enableSharding": "shop"}),
    (DATABASE_ADMIN, "admin", {"enableSharding": "shop", "primaryShard": "shard-0"}),
    (ADMIN, "admin", {"shardCollection": "shop.spare_sharded", "key": {"_id": 1}}),
    (ADMIN, "admin", {"split": ITEMS, "middle": {"_id": 5}}),
    (ADMIN, "admin", {"clearJumboFlag": ITEMS, "find": {"_id": 5}}),
    (ADMIN, "admin", {"mergeChunks": ITEMS, "bounds": [LOW, HIGH]}),
    (ADMIN, "admin", {"moveChunk": ITEMS, "find": {"_id": 5}, "to": "shard-1"}),
    (ADMIN, "admin", {"moveRange": ITEMS, "min": LOW, "max": HIGH, "toShard": "shard-1"}),
    (ADMIN, "admin", {"mergeAllChunksOnShard": ITEMS, "shard": "shard-1"}),
    (ADMIN, "admin", {"moveCollection": "shop.spare", "toShard": "shard-1"}),
    (ADMIN, "admin", {"configureCollectionBalancing": ITEMS, "chunkSize": 7}),
    (STEWARD, "admin", {"addShardToZone": "shard-1", "zone": "east"}),
    (STEWARD, "admin", {"addShardToZone": "shard-0", "zone": "east"}),
    (STEWARD, "admin", {"updateZoneKeyRange": ITEMS, "min": LOW, "max": HIGH, "zone": "east"}),
    (STEWARD, "admin", {"removeShardFromZone": "shard-0", "zone": "east"}),
    (STEWARD, "admin", {"balancerStart": 1}),
    (DATABASE_ADMIN, "shop", {"dropDatabase": 1}),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    users = "".join(user(name, **levels) for name, levels in USERS.items())
    with DevCluster(tmp_path_factory.mktemp("access"), manifests.storage_cluster(shards=2, security={}) + users) as it:
        yield it


@pytest.fixture(scope="module")
def door(cluster):
    return Door(cluster)


@pytest.fixture(scope="module")
def line(door):
    """A user's connection to a node, which the tests share."""
    with ExitStack() as lines:
        yield cache(lambda name, node=0: lines.enter_context(door.line(name, node)))


@pytest.fixture(scope="module")
def root(door):
    with door.client("admin") as client:
        client.lab.open.insert_many({"_id": n, "secret": n} for n in range(10))
        client.lab.closed.insert_many({"_id": n} for n in range(10))
        client.admin.command("shardCollection", "keys.people", key={"name": 1})
        client.admin.command("split", "keys.people", middle={"name": "Lovelace"})
        yield client


def everything(root):
    """All that a command of the table could change."""
    state = {table: list(root.config[table].find()) for table in ("collections", "settings", "shards", "tags")}
    state["chunks"] = root.config.chunks.count_documents({})
    for entry in root.shop.list_collections():
        collection = root.shop[entry["name"]]
        state[collection.full_name] = (entry, list(collection.find()), list(collection.list_indexes()))
    return state


def is_refused(reply):
    return reply.get("code") == UNAUTHORIZED and set(reply) == {"ok", "code", "codeName", "errmsg"}


def batch(reply):
    return reply["cursor"].get("firstBatch", reply["cursor"].get("nextBatch"))


def is_closed(connection):
    try:
        return connection.socket.recv(1) == b""
    except ConnectionError:
        return True


def test_every_command_needs_its_grant(cluster, door, line, root):
    listed = root.admin.command("listCommands")["commands"]
    assert set(listed) == {next(iter(command)) for *_, command in COMMANDS} | {*OPEN, *LOGINS, *CURSORS}
    assert {name for name, about in listed.items() if not about["requiresAuth"]} == {*OPEN, *LOGINS}

    def refusals():
        with door.stranger() as stranger:
            assert [stranger.ask({name: 1})["ok"] for name in OPEN] == [1] * len(OPEN)
            others = [(ANY_USER, "shop", {name: Int64(1)}) for name in [*CURSORS, "currentOp", "unheardOf"]]
            for _, database, command in COMMANDS + others:
                assert is_refused(stranger.ask(command, database)), command
        for (_, *lacking), database, command in COMMANDS:
            for name in lacking:
                reply = line(name).ask(command, database)
                assert is_refused(reply), (name, command, reply)
                yield reply

    while_missing = list(refusals())
    assert root.shop.list_collection_names() == []
    root.admin.command("shardCollection", ITEMS, key={"_id": 1})
    for name in ("items", "spare", "hidden"):
        root.shop[name].insert_many({"_id": n} for n in range(10))
    root.shop.items.create_index("old", name="old")
    before = everything(root)
    assert list(refusals()) == while_missing
    assert everything(root) == before
    for (name, *_), database, command in COMMANDS:
        reply = line(name).ask(command, database)
        assert reply["ok"] == 1, (name, command, reply)


def test_listings_show_only_what_is_granted(cluster, line, root):
    def databases(name):
        return {it["name"]: it["sizeOnDisk"] for it in line(name).ask({"listDatabases": 1})["databases"]}

    assert (databases("nobody"), list(databases("analyst"))) == ({}, ["lab"])
    assert 0 < databases("analyst")["lab"] < databases("monitor")["lab"]
    for conditions, expected in [({}, ["open"]), ({"name": "closed"}, [])]:
        listing = line("analyst").ask({"listCollections": 1, "filter": conditions}, "lab")
        assert [entry["name"] for entry in batch(listing)] == expected
    assert [line(name).ask({"dbStats": 1}, "lab")["objects"] for name in ("analyst", "monitor")] == [10, 20]


@pytest.mark.parametrize("table", ["chunks", "changelog"])
def test_key_values_in_config_need_read_on_all_data(cluster, line, root, table):
    monitor, auditor = (batch(line(name).ask({"find": table}, "config")) for name in ("monitor", "auditor"))
    assert (len(monitor), "Lovelace" in str(monitor), "Lovelace" in str(auditor)) == (len(auditor), False, True)
    guess = {"count": "chunks", "query": {"min.name": "Lovelace"}}
    assert [line(name).ask(guess, "config")["n"] for name in ("monitor", "auditor")] == [0, 1]


def reading(source):
    """Stages that read `source`, at several depths."""
    graph = {"from": source, "startWith": "$_id", "connectFromField": "_id", "connectToField": "_id", "as": "x"}
    plain = [{"$lookup": {"from": source, "localField": "_id", "foreignField": "_id", "as": "x"}}]
    plain += [{"$graphLookup": graph}, {"$unionWith": source}]
    plain += [{"$unionWith": {"coll": source, "pipeline": [{name: {}}]}} for name in ("$collStats", "$indexStats")]
    wrappers = [
        lambda stage: stage,
        lambda stage: {"$facet": {"a": [], "b": [stage]}},
        lambda stage: {"$unionWith": {"coll": "open", "pipeline": [stage]}},
        lambda stage: {"$lookup": {"pipeline": [{"$documents": [{"_id": 1}]}, {"$facet": {"a": [stage]}}], "as": "y"}},
    ]
    return [wrap(stage) for stage in plain for wrap in wrappers]


def test_a_pipeline_needs_a_grant_on_all_that_it_touches(cluster, line, root):
    def aggregate(stage, **options):
        return {"aggregate": "open", "pipeline": [stage], "cursor": {}, **options}

    chunks = {"$lookup": {"from": {"db": "config", "coll": "chunks"}, "pipeline": [], "as": "x"}}
    elsewhere = {"db": "keys", "coll": "out"}
    writes = [{"$out": "open"}, {"$out": elsewhere}, {"$merge": "closed"}, {"$merge": {"into": elsewhere}}]
    for stage in [*reading("closed"), *reading("missing"), chunks, *writes]:
        for command in (aggregate(stage), aggregate(stage, explain=True), {"explain": aggregate(stage)}):
            assert is_refused(line("analyst").ask(command, "lab")), command
    assert is_refused(line("analyst").ask(aggregate({"$out": "out"}, **BYPASS), "lab"))
    mixed = BULK | {"nsInfo": [{"ns": "lab.out"}, {"ns": "lab.closed"}]}
    assert is_refused(line("analyst").ask(mixed))
    assert (sorted(root.lab.list_collection_names()), root.keys.list_collection_names()) == (
        ["closed", "open"],
        ["people"],
    )
    for stage in [*reading("open"), {"$out": "out"}, {"$merge": "out_merged"}]:
        assert line("analyst").ask(aggregate(stage), "lab")["ok"] == 1, stage
    assert [len(batch(line("analyst").ask({"find": name}, "lab"))) for name in ("out", "out_merged")] == [10, 10]


def test_conflicts_need_a_grant_on_their_own_name(tmp_path):
    name = "carts.conflicts"
    users = user("owner", Admin=["shop.carts", "shop.open"]) + user("reader", Read=["shop.carts*", "shop.open"])
    users += user("resolver", Write=[f"shop.{name}"])
    carts = manifests.collection("carts", None, writes="AnyReplica")
    reads = [{"find": name}, {"count": name}, {"distinct": name, "key": "document"}, {"explain": {"find": name}}]
    reads += [{"aggregate": name, "pipeline": [], "cursor": {}}]
    joins = [{"aggregate": "carts", "pipeline": [stage], "cursor": {}} for stage in reading(name)]
    deletes = [{"delete": name, "deletes": [{"q": {}, "limit": 0}]}, {"findAndModify": name, "remove": True}]
    with ExitStack() as stack:
        cluster = stack.enter_context(DevCluster(tmp_path, manifests.storage_cluster(security={}) + users + carts))
        cluster.wait_until_balanced()
        door = Door(cluster)
        owner, reader, resolver = (stack.enter_context(door.line(it)) for it in ("owner", "reader", "resolver"))
        wait_for("the collection", lambda: batch(reader.ask({"listCollections": 1}, "shop")))
        for commands, allowed, refused in [(reads, reader, owner), (joins, reader, owner), (deletes, resolver, reader)]:
            for command in commands:
                assert is_refused(refused.ask(command, "shop")), command
                assert allowed.ask(command, "shop")["ok"] == 1, command
        assert all(is_refused(owner.ask(command, "shop")) for command in deletes)
        assert is_refused(resolver.ask({"find": "carts"}, "shop"))


def test_a_view_shows_only_what_its_author_could_read(cluster, line, root):
    def ask(name, **command):
        return line(name).ask(command, "lab")

    assert is_refused(ask("analyst", create="view_a", viewOn="closed"))
    for stage in reading("closed"):
        assert is_refused(ask("analyst", create="view_a", viewOn="open", pipeline=[stage])), stage
    assert ask("analyst", create="view_a", viewOn="open")["ok"] == 1
    assert is_refused(ask("analyst", collMod="view_a", viewOn="closed"))
    assert ask("admin", create="view_narrow", viewOn="closed", pipeline=[{"$limit": 1}])["ok"] == 1
    assert is_refused(ask("analyst", collMod="view_narrow", pipeline=[]))
    assert batch(ask("viewer", find="view_narrow")) == [{"_id": 0}]
    assert is_refused(ask("viewer", find="closed"))


@pytest.mark.parametrize("node", [0, 1], ids=["at-its-agent", "through-another"])
def test_a_cursor_is_its_users_own(cluster, line, root, node):
    def opened():
        return line("analyst").ask({"find": "open", "batchSize": 1}, "lab")["cursor"]["id"]

    cursor = opened()
    more, kill = {"getMore": cursor, "collection": "open", "batchSize": 1}, {"killCursors": "open", "cursors": [cursor]}
    for name, command in [("everywhere", more), ("admin", more), ("everywhere", kill), ("monitor", kill)]:
        assert is_refused(line(name, node).ask(command, "lab")), (name, command)
    assert [found["_id"] for found in batch(line("analyst", node).ask(more, "lab"))] == [1]
    for name, victim in [("analyst", cursor), ("steward", opened())]:
        assert line(name, node).ask(kill | {"cursors": [victim]}, "lab")["cursorsKilled"] == [victim]


def test_two_users_share_nothing_by_sharing_a_session_id(cluster, line, root):
    session = {"lsid": {"id": Binary.from_uuid(uuid.uuid4())}, "txnNumber": Int64(1)}

    def count(name, node, key):
        command = {"findAndModify": "counts", "query": {"_id": key}, "update": {"$inc": {"n": 1}}, "upsert": True}
        return line(name, node).ask(command | {"new": True} | session, "app_sessions")["value"]

    assert count("everywhere", 0, "private") == {"_id": "private", "n": 1}
    assert count("app", 0, "own") == {"_id": "own", "n": 1}
    assert line("app").ask({"endSessions": [session["lsid"]]})["ok"] == 1
    assert count("everywhere", 1, "private") == {"_id": "private", "n": 1}


def test_a_lost_grant_stops_open_cursors_and_a_lost_user_is_cut_off(cluster, door, root):
    cluster.apply(user("temp", Read=["lab.open", "lab.closed"]))
    with door.line("temp") as first, door.line("temp", 1) as second:
        union = {"aggregate": "open", "pipeline": [{"$unionWith": "closed"}], "cursor": {"batchSize": 1}}
        listing = {"listCollections": 1, "cursor": {"batchSize": 0}}
        commands = [{"find": "closed", "batchSize": 1}, union, listing, {"find": "open", "batchSize": 1}]
        *lost, kept = ({"getMore": first.ask(it, "lab")["cursor"]["id"], "collection": "open"} for it in commands)
        cluster.apply(user("temp", Read=["lab.open"]))
        for connection in (first, second):
            wait_for("the grant to go", lambda it=connection: is_refused(it.ask({"count": "closed"}, "lab")))
            assert all(is_refused(connection.ask(more, "lab")) for more in lost)
        assert len(batch(second.ask(kept, "lab"))) == 9

        old = door.scram("temp")
        (cluster.secret("temp") / "password").write_text("another-password")
        assert is_closed(first)
        assert is_closed(second)
    with door.stranger() as stranger:
        assert stranger.ask(old.proceed(stranger.ask(old.start())))["code"] == AUTHENTICATION_FAILED
    with door.line("temp") as renewed:
        cluster.delete(user("temp"))
        assert is_closed(renewed)


def test_a_login_goes_as_in_mongodb(cluster, door):
    def users():
        return [it["user"] for it in line.ask({"connectionStatus": 1})["authInfo"]["authenticatedUsers"]]

    scram, empty = door.scram("reader"), {"saslContinue": 1, "conversationId": 1, "payload": b""}
    with door.stranger() as line:
        assert line.ask(empty)["code"] == PROTOCOL_ERROR
        for command in (scram.start() | {"mechanism": "SCRAM-SHA-1"}, {"authenticate": 1, "mechanism": "MONGODB-X509"}):
            assert line.ask(command)["code"] == MECHANISM_UNAVAILABLE
        failures = []
        for name in ("reader", "unknown"):
            assert line.ask({"hello": 1, "saslSupportedMechs": f"admin.{name}"})["saslSupportedMechs"] == [
                "SCRAM-SHA-256"
            ]
            wrong = Scram(name, "wrong")
            # No deadline may cut the pause after a failure short.
            failures.append(line.ask(wrong.proceed(line.ask(wrong.start())) | {"maxTimeMS": 1}))
        assert (failures[0], failures[0]["code"]) == (failures[1], AUTHENTICATION_FAILED)

        assert (line.ask(scram.proceed(line.ask(scram.start(), "any")), "any")["done"], users()) == (False, [])
        assert (line.ask(empty, "any")["done"], users()) == (True, ["reader"])
        privileges = line.ask({"connectionStatus": 1, "showPrivileges": True})["authInfo"][
            "authenticatedUserPrivileges"
        ]
        assert [it["resource"] for it in privileges] == [{"db": "shop", "collection": "items"}]
        refusal = line.ask({"createUser": "eve"})
        assert (refusal["code"], "StorageUser" in refusal["errmsg"]) == (NOT_IMPLEMENTED, True)
        other = door.scram("admin")
        attempt = other.start(skipEmptyExchange=True)
        assert (line.ask(other.proceed(line.ask(attempt)))["code"], users()) == (AUTHENTICATION_FAILED, ["reader"])

        assert (line.ask({"logout": 1})["ok"], users()) == (1, [])
        assert is_refused(line.ask({"find": "items"}, "shop"))
        challenge = line.ask({"hello": 1, "speculativeAuthenticate": attempt | {"db": "admin"}})
        assert (line.ask(other.proceed(challenge["speculativeAuthenticate"]))["done"], users()) == (True, ["admin"])


def test_pymongo_works_with_the_secrets_uri(cluster, door):
    film = random.Random(1).randbytes(3_000_000)
    with door.client("app") as client:
        bucket = GridFSBucket(client.app_media)
        assert bucket.open_download_stream(bucket.upload_from_stream("film", film)).read() == film
        with pytest.raises(OperationFailure, match=r"not authorized.*Read on lab\.open"):
            client.lab.open.find_one()


def test_a_stranger_may_send_only_small_messages_and_only_over_tls(cluster, door, line):
    ping = {"ping": 1, "$db": "admin", "comment": "x" * STRANGER_BYTES}
    large = op_msg(bson.encode(ping))
    packed = struct.pack("<iiB", 2013, len(large) - 16, 2) + zlib.compress(large[16:])
    for message in (large[:4], struct.pack("<iiii", 16 + len(packed), 7, 0, 2012) + packed):
        with door.stranger() as stranger:
            stranger.socket.settimeout(LOGIN_SECONDS / 2)
            stranger.socket.sendall(message)
            assert is_closed(stranger)
    assert line("nobody").call(ping)["ok"] == 1
    with MongoConnection(cluster.mongo_port) as plain, pytest.raises(ConnectionError):
        plain.call({"ping": 1, "$db": "admin"})


class Heartbeats(ServerHeartbeatListener):
    def __init__(self):
        self.failures = []

    def started(self, event):
        pass

    def succeeded(self, event):
        pass

    def failed(self, event):
        self.failures.append(event.reply)


@pytest.mark.slow
def test_strangers_are_sent_away_and_monitors_stay(cluster, door):
    hello, heartbeats = op_msg(bson.encode({"hello": 1, "$db": "admin", "comment": "x" * 99})), Heartbeats()
    with ExitStack() as held:
        for mode in ("stream", "poll"):
            options = {"serverMonitoringMode": mode, "heartbeatFrequencyMS": 11_000, "event_listeners": [heartbeats]}
            held.enter_context(door.client("nobody", **options)).admin.command("ping")
        without_tls = held.enter_context(MongoConnection(cluster.mongo_port))
        silent, dribbling, pinging, halfway, monitor = (held.enter_context(door.stranger()) for _ in range(5))
        idle = held.enter_context(door.line("nobody"))
        for greeted in (dribbling, monitor):
            greeted.ask({"hello": 1})
        halfway.ask({"hello": 1, "speculativeAuthenticate": door.scram("nobody").start()})
        for byte in hello[: 2 * (LOGIN_SECONDS + 3)]:
            with suppress(OSError):
                dribbling.socket.sendall(bytes([byte]))
                pinging.ask({"ping": 1})
            time.sleep(0.5)
        for gone in (without_tls, silent, dribbling, pinging, halfway):
            gone.socket.settimeout(3)
            assert is_closed(gone)
        assert (monitor.ask({"hello": 1})["ok"], idle.ask({"listDatabases": 1})["ok"], heartbeats.failures) == (
            1,
            1,
            [],
        )


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["node", "java", "go"])
def test_a_driver_logs_in_over_tls(cluster, door, driver, tmp_path):
    command, uri = mongo_apps.LIBRARIES[driver](), door.uri("app")
    if driver == "java":
        command, uri = mongo_apps.java_trusting(door.authority, tmp_path), door.secret("app", "mongodb-uri")
    printed = run(*command, uri, f"app_{driver}", seconds=120)
    assert printed.endswith("file: 700000 intact\n")


@pytest.mark.slow
def test_the_shell_and_the_tools_work_for_a_limited_user(cluster, door, root, tmp_path):
    uri = door.uri("app")
    typed = "use app_shell\ndb.notes.insertOne({_id: 'first'})\nshow dbs\nshow collections\ndb.notes.stats().count\n"
    shown = run(*mongo_apps.mongosh(tmp_path), uri, stdin=typed, seconds=180)
    assert ("insertedId: 'first'" in shown, "lab " in shown, "Error" in shown) == (True, False, False), shown
    mongo_apps.tool("mongodump", uri, f"--out={tmp_path / 'dump'}")
    assert all(folder.name.startswith("app_") for folder in (tmp_path / "dump").iterdir() if folder.is_dir())
    names = ("--nsInclude=app_shell.*", "--nsFrom=app_shell.*", "--nsTo=app_copy.*")
    mongo_apps.tool("mongorestore", uri, "--stopOnError", *names, tmp_path / "dump")
    assert list(root.app_copy.notes.find()) == [{"_id": "first"}]


@pytest.mark.slow
def test_a_large_file_goes_in_and_comes_out_over_tls(cluster, door):
    film = random.Random(2).randbytes(96 << 20)
    with door.client("app") as client:
        bucket = GridFSBucket(client.app_films)
        assert bucket.open_download_stream(bucket.upload_from_stream("film", film)).read() == film
