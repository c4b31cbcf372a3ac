"""What drivers, shells and health checks ask about the server itself."""

import itertools
import uuid

import pytest
from bson import Binary, encode
from pymongo.errors import OperationFailure
from pymongo.server_api import ServerApi

from harness.clients import mongo_client
from harness.waiting import wait_for
from harness.wire import MongoConnection, op_msg

COMMAND_NOT_FOUND, NOT_IMPLEMENTED, API_STRICT_ERROR = 59, 238, 323
SESSION = {"id": Binary.from_uuid(uuid.uuid4())}
COMMANDS = [
    *({name: 1} for name in ("hello", "isMaster", "ping", "startSession", "connectionStatus", "logout")),
    *({name: 1} for name in ("getCmdLineOpts", "hostInfo", "serverStatus", "whatsmyuri", "isdbgrid")),
    *({name: 1} for name in ("getDefaultRWConcern", "getParameter", "getLog", "endSessions")),
    *({name: sessions} for name in ("refreshSessions", "endSessions") for sessions in ([SESSION], [1], [{}])),
    *({"getLog": name} for name in ("*", "startupWarnings", "other")),
    {"connectionStatus": 1, "showPrivileges": True},
    {"getParameter": 1, "featureCompatibilityVersion": 1, "other": 1},
    {"getParameter": {"showDetails": True}, "localLogicalSessionTimeoutMinutes": 1},
]


def types(document, prefix=""):
    found = set()
    for name, value in document.items():
        found.add((prefix + name, type(value)))
        if isinstance(value, dict):
            found |= types(value, f"{prefix}{name}.")
    return found


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: next(iter(command)))
def test_a_reply_has_only_mongodbs_fields_and_types(database, mongo_peer, command):
    with mongo_client(mongo_peer) as peer:
        for name in ("admin", "clients"):
            ours, theirs = (client[name].command(command, check=False) for client in (database.client, peer))
            assert (ours["ok"], ours.get("code")) == (theirs["ok"], theirs.get("code"))
            # A connection's number is 64 bits wide, which drivers allow.
            assert {path for path, _ in types(ours) - types(theirs)} <= {"connectionId"}


def test_the_server_describes_itself_and_its_client(shared):
    with MongoConnection(shared.mongo_port + 1) as agent:

        def ask(name, argument=1):
            return agent.call({name: argument, "$db": "admin"})

        assert ask("whatsmyuri")["you"] == "{}:{}".format(*agent.socket.getsockname())
        assert ask("serverStatus")["pid"] == shared.node_pids()[1]
        assert ask("serverStatus")["host"] == ask("hostInfo")["system"]["hostname"]
        assert ask("getCmdLineOpts")["parsed"]["net"]["port"] == shared.mongo_port + 1
        assert ask("getParameter", "*")["featureCompatibilityVersion"] == {"version": "8.0"}
        sessions = {ask("startSession")["id"]["id"].as_uuid() for _ in range(3)}
        assert [session.version for session in sessions] == [4, 4, 4]


def test_server_status_counts_connections_and_operations(own):
    with MongoConnection(own.mongo_port) as monitor:

        def status(**sections):
            return monitor.call({"serverStatus": 1, "$db": "admin", **sections})

        with mongo_client(f"mongodb://127.0.0.1:{own.mongo_port}", heartbeatFrequencyMS=60_000) as client:
            customers = client.shop.customers
            customers.insert_many([{"_id": key, "filler": bytes(1000)} for key in range(5)])
            customers.update_many({}, {"$set": {"seen": True}})
            assert len(list(customers.find(batch_size=3))) == 5
            assert status()["connections"]["current"] > 1
        wait_for("the client's connections to end", lambda: status()["connections"]["current"] == 1)
        counts = status()["opcounters"]
        assert [counts[name] for name in ("insert", "update", "query", "getmore", "delete")] == [5, 1, 1, 1, 0]
        assert min(status()["network"][name] for name in ("bytesIn", "bytesOut")) > 5000
        assert status()["mem"]["resident"] > 0
        assert "mem" not in status(mem=0)


def test_a_read_ends_when_its_client_leaves_and_a_write_does_not(own):
    def counting(*sizes):
        loops = ([{"$set": {"n": {"$range": [0, size]}}}, {"$unwind": "$n"}] for size in sizes)
        return [{"$documents": [{}]}, *itertools.chain(*loops), {"$count": "n"}]

    for pipeline in (counting(1000, 1000, 1000, 1000), [*counting(100, 100), {"$out": "counted"}]):
        with MongoConnection(own.mongo_port) as leaving:
            leaving.socket.sendall(op_msg(encode({"aggregate": 1, "pipeline": pipeline, "cursor": {}, "$db": "shop"})))
    with MongoConnection(own.mongo_port) as monitor:
        status = {"serverStatus": 1, "$db": "admin"}
        wait_for("both commands to end", lambda: monitor.call(status)["connections"]["current"] == 1)
        found = monitor.call({"find": "counted", "$db": "shop"})["cursor"]["firstBatch"]
    assert [document["n"] for document in found] == [10_000]


def test_the_strict_stable_api_allows_only_its_commands(shared, new_collection):
    name = new_collection(None).name
    with mongo_client(shared.mongo_uri, server_api=ServerApi("1", strict=True, deprecation_errors=True)) as client:
        collection = client.shop[name]
        collection.insert_many([{"_id": key} for key in range(5)])
        assert len(list(collection.find(batch_size=2))) == collection.count_documents({}) == 5
        with pytest.raises(OperationFailure, match="distinct") as refusal:
            collection.distinct("_id")
        assert refusal.value.code == API_STRICT_ERROR


@pytest.mark.parametrize(
    ("name", "code"),
    [
        *((name, NOT_IMPLEMENTED) for name in ("commitTransaction", "abortTransaction", "mapReduce", "eval")),
        *((name, NOT_IMPLEMENTED) for name in ("currentOp", "killSessions", "createUser", "replSetGetStatus")),
        ("atlasVersion", COMMAND_NOT_FOUND),
    ],
)
def test_a_missing_command_is_refused_by_name(database, name, code):
    with pytest.raises(OperationFailure, match=f"{name}.* is not supported") as refusal:
        database.client.admin.command(name)
    assert refusal.value.code == code


def test_a_transaction_is_refused_at_its_first_write_and_not_tried_again(new_collection):
    collection = new_collection(None)
    with collection.database.client.start_session() as session:
        with pytest.raises(OperationFailure, match="multi-document transaction"):
            session.with_transaction(lambda session: collection.insert_one({"_id": 1}, session=session))
        collection.insert_one({"_id": 2}, session=session)
        assert list(collection.find(session=session)) == [{"_id": 2}]
