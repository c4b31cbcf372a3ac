"""A malformed or oversized frame gets an error or closes its own connection, and harms nothing else."""

import random
import socket
import struct
from contextlib import suppress

import bson
import pytest

from harness.wire import KafkaConnection, MongoConnection, document_sequence, op_msg, produce_request, record_batch

MIB = 1 << 20
PING = {"ping": 1, "$db": "admin"}


def kafka_frame(api, version, body):
    request = struct.pack(">hhih", api, version, 7, 0) + body
    return struct.pack(">i", len(request)) + request


def nested(depth):
    """A document with this many levels, itself included, built without recursion."""
    sizes = range(5 + 8 * (depth - 1), 5, -8)
    return b"".join(struct.pack("<i", size) + b"\x03a\0" for size in sizes) + bson.encode({}) + b"\0" * (depth - 1)


def insert(collection, *documents):
    body = bson.encode({"insert": collection, "$db": "shop"})
    return op_msg(body, sections=document_sequence("documents", documents))


def sized(size, key=1):
    return bson.encode({"_id": key, "filler": bytes(size - len(bson.encode({"_id": key, "filler": b""})))})


KAFKA_FRAMES = {
    "one byte over 100 MiB": struct.pack(">i", 100 * MIB + 1),
    "one byte over 2 MiB, and no Produce": struct.pack(">ihh", 2 * MIB + 1, 3, 1),
    "negative size": struct.pack(">i", -1),
    "empty": struct.pack(">i", 0),
    "half a header": struct.pack(">ih", 2, 3),
    "HTTP": b"GET / HTTP/1.1\r\n\r\n",
    "unknown API": kafka_frame(9999, 0, b""),
    "unknown version": kafka_frame(3, 999, b""),
    "no body": kafka_frame(1, 11, b""),
    "unknown isolation level": kafka_frame(1, 4, struct.pack(">iiiibi", -1, 0, 0, 0, 2, 0)),
    "two billion topics": kafka_frame(3, 1, struct.pack(">i", 2**31 - 1)),
    "two billion partitions": kafka_frame(0, 7, struct.pack(">hhiih1si", -1, 1, 0, 1, 1, b"t", 2**31 - 1)),
    "records past the end": kafka_frame(0, 7, struct.pack(">hhiih1siii", -1, 1, 0, 1, 1, b"t", 1, 0, MIB)),
}

MONGO_FRAMES = {
    "one byte over 48 MB": lambda: struct.pack("<iiii", 48_000_001, 7, 0, 2013),
    "negative size": lambda: struct.pack("<iiii", -1, 7, 0, 2013),
    "shorter than its header": lambda: struct.pack("<iiii", 15, 7, 0, 2013),
    "no section": lambda: struct.pack("<iiiii", 20, 7, 0, 2013, 0),
    "unknown opcode": lambda: op_msg(bson.encode(PING), opcode=9999),
    "unknown required flag": lambda: op_msg(bson.encode(PING), flags=4),
    "unknown section": lambda: op_msg(bson.encode(PING), sections=b"\x07" + bson.encode({})),
    "wrong checksum": lambda: op_msg(bson.encode(PING), sections=bytes(4), flags=1),
    "empty command": lambda: op_msg(bson.encode({})),
    "document past the end": lambda: op_msg(struct.pack("<i", 1000) + bson.encode(PING)[4:]),
    "unknown type": lambda: insert("customers", bson.encode({"a": 1}).replace(b"\x10a", b"\x55a")),
    "string past the end": lambda: insert("customers", bson.encode({"a": "b"}).replace(b"a\0\x02", b"a\0\x7f")),
    "one byte over 16 MiB": lambda: insert("customers", sized(16 * MIB + 1)),
    "far too deep": lambda: insert("customers", nested(100_000)),
    "just too deep": lambda: insert("customers", nested(181)),
}


@pytest.fixture
def bystanders(shared):
    """Connections that were open before the bad frame, and must work after it."""
    with KafkaConnection(shared.kafka_port) as broker, MongoConnection(shared.mongo_port) as router:
        yield
        assert len(broker.metadata("orders").topics[0].partitions) == 12
        assert router.call({"find": "customers", "$db": "shop"})["ok"] == 1


@pytest.mark.parametrize("name", KAFKA_FRAMES)
def test_a_bad_kafka_frame_closes_its_connection(shared, bystanders, name):
    with KafkaConnection(shared.kafka_port) as connection, pytest.raises(ConnectionError):
        connection.socket.sendall(KAFKA_FRAMES[name])
        connection.read_frame()


@pytest.mark.parametrize("name", MONGO_FRAMES)
def test_a_bad_mongodb_frame_is_refused(shared, bystanders, name):
    with MongoConnection(shared.mongo_port) as connection, suppress(ConnectionError):
        connection.socket.sendall(MONGO_FRAMES[name]())
        reply = connection.receive()
        assert reply["ok"] == 0 or (reply["n"] == 0 and reply["writeErrors"]), reply


def test_a_kafka_frame_just_under_the_limit_gets_an_answer(shared, new_topic):
    topic = new_topic()
    with shared.connect_to_leader(topic) as leader:
        assert leader.produce(topic, bytes(100 * MIB - 1000)).error_code != 0
        assert leader.produce(topic, record_batch([b"x"])).base_offset == 0


def test_documents_at_the_limits_are_stored(shared, new_collection):
    collection = new_collection({"_id": "hashed"})
    with MongoConnection(shared.mongo_port) as router:
        router.socket.sendall(insert(collection.name, sized(16 * MIB, 1), sized(16 * MIB, 2), nested(180)))
        assert router.receive()["n"] == 3
    assert len(bson.encode(collection.find_one({"_id": 1}))) == 16 * MIB


def test_unfinished_frames_hold_up_nobody(shared, new_topic, new_collection):
    topic, collection = new_topic(), new_collection(None)
    with shared.connect_to_leader(topic) as stalled_kafka, MongoConnection(shared.mongo_port) as stalled_mongo:
        stalled_kafka.socket.sendall(kafka_frame(0, 7, bytes(100 * MIB - 10))[:1000])
        stalled_mongo.socket.sendall(struct.pack("<iiii", 48_000_000, 7, 0, 2013))
        with shared.connect_to_leader(topic) as leader, MongoConnection(shared.mongo_port) as router:
            assert leader.produce(topic, record_batch([bytes(900_000)])).error_code == 0
            router.socket.sendall(insert(collection.name, sized(4 * MIB)))
            assert router.receive()["n"] == 1


def test_requests_with_random_bytes_changed_crash_no_node(shared, bystanders, new_topic, new_collection):
    topic, collection, seeded = new_topic(), new_collection({"_id": "hashed"}), random.Random(1)
    produce = produce_request(topic, record_batch([b"a", b"b"]))
    produce.with_header()
    with shared.connect_to_leader(topic) as leader:
        kafka_port = leader.socket.getpeername()[1]
    samples = [
        (kafka_port, produce.encode(header=True, framed=True)),
        (shared.mongo_port, insert(collection.name, bson.encode({"a": [1, {"b": "c"}], "d": 1.5}))),
    ]
    pids = shared.node_pids()
    for port, sample in samples * 300:
        changed = bytearray(sample)
        for _ in range(seeded.randint(1, 3)):
            changed[seeded.randrange(4, len(changed))] = seeded.choice([0, 1, 0x7F, 0x80, 0xFF])
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection, suppress(ConnectionError):
            connection.sendall(changed)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    assert shared.node_pids() == pids
