"""MongoDB's database tools, unchanged."""

import gzip
import json
import random
import struct
import uuid
from datetime import datetime

import bson
import pytest
from bson import Binary, Code, DBRef, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.datetime_ms import DatetimeMS
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS, RawBSONDocument
from gridfs import GridFSBucket
from pymongo import IndexModel

from harness.clients import mongo_client
from harness.mongo_apps import tool

VALUES = [
    *(1, Int64(1), 1.0, -0.0, float("nan"), float("inf"), Decimal128("1.00"), Decimal128("-1E-6176")),
    *(None, True, "", "é\0", ObjectId(), datetime(2024, 1, 1), DatetimeMS(-(2**63)), MinKey(), MaxKey()),
    *(Timestamp(5, 1), Timestamp(0, 0), Regex("^a", "i"), Code("f()"), Code("f()", {"x": 1}), DBRef("c", 1)),
    *(Binary(b"0123456789abcdef", subtype) for subtype in (0, 2, 3, 4, 5, 128)),
    *([], {}, [[1], {"b": [None]}], {"z": 1, "a": 2, "$price": 3, "a.b": 4, "": 5}),
]
# Undefined, a DBPointer and a symbol, which pymongo cannot write.
DEPRECATED = {0x06: b"", 0x0C: b"\2\0\0\0c\0" + bytes(range(12)), 0x0E: b"\2\0\0\0s\0"}
INDEXES = [
    IndexModel("number", unique=True),
    IndexModel([("customer.name", 1), ("total", -1)], name="by_customer"),
    IndexModel("items.sku"),
    IndexModel("coupon", sparse=True),
    IndexModel("total", partialFilterExpression={"total": {"$gt": 90}}),
    IndexModel([("customer.name", "hashed")]),
    IndexModel("placed", expireAfterSeconds=2**31 - 1),
]
VALIDATOR = {"$jsonSchema": {"required": ["number"], "properties": {"total": {"bsonType": "int", "minimum": 0}}}}
SCAN = random.Random(1).randbytes(1_000_000)


def order(number):
    items = [{"sku": f"sku-{sku}", "count": number % 5} for sku in range(number % 4)]
    fields = {"number": number, "customer": {"name": f"c{number % 50}"}, "total": number % 100, "items": items}
    return fields | {"placed": datetime(2024, 1, 1 + number % 28)} | ({"coupon": "A"} if number % 7 == 0 else {})


def raw(kind, payload):
    fields = b"\x10_id\0" + struct.pack("<iB", -kind, kind) + b"value\0" + payload
    return RawBSONDocument(struct.pack("<i", len(fields) + 5) + fields + b"\0")


@pytest.fixture(scope="module")
def original(mongo_peer):
    """A database in MongoDB."""
    with mongo_client(mongo_peer) as client:
        shop = client[f"clients_{uuid.uuid4().hex}"]
        values = [{"_id": number, "value": value} for number, value in enumerate(VALUES)]
        values += [raw(kind, payload) for kind, payload in DEPRECATED.items()]
        values += [{"_id": key} for key in (None, "key", 0.5, {"a": [1]}, ObjectId(), MaxKey(), b"\0")]
        shop.command("insert", "values", documents=values, bypassEmptyTsReplacement=True)
        shop.values.insert_one({"_id": "largest", "value": bytes((16 << 20) - 34)})
        orders = shop.create_collection("orders", validator=VALIDATOR, validationLevel="moderate")
        orders.create_indexes(INDEXES)
        orders.insert_many(map(order, range(2500)))
        shop.create_collection("empty")
        shop.create_collection("large_orders", viewOn="orders", pipeline=[{"$match": {"total": {"$gt": 90}}}])
        GridFSBucket(shop).upload_from_stream("scan.pdf", SCAN)
        yield shop
        client.drop_database(shop)


@pytest.fixture
def empty(database):
    fresh = database.client[f"clients_{uuid.uuid4().hex}"]
    yield fresh
    database.client.drop_database(fresh)


def dumped(uri, database, folder):
    """Dumps a database. Gives each file's contents, without the order of documents and indexes, and without UUIDs."""
    tool("mongodump", uri, f"--db={database.name}", "--gzip", f"--out={folder}")
    files = {}
    for file in (folder / database.name).glob("*.bson.gz"):
        documents = bson.decode_all(gzip.decompress(file.read_bytes()), DEFAULT_RAW_BSON_OPTIONS)
        files[file.name] = sorted(bytes(document.raw) for document in documents)
    for file in (folder / database.name).glob("*.metadata.json.gz"):
        metadata = files[file.name] = json.loads(gzip.decompress(file.read_bytes()))
        metadata.pop("uuid", None)
        # JSON text, since the order of a key's fields counts.
        metadata["indexes"] = {
            index["name"]: index | {"key": json.dumps(index["key"])} for index in metadata["indexes"]
        }
    return files


def renaming(source, target):
    return f"--nsFrom={source.name}.*", f"--nsTo={target.name}.*"


def test_a_dump_from_mongodb_restores_and_dumps_back_equal(shared, mongo_peer, original, empty, tmp_path):
    first = dumped(mongo_peer, original, tmp_path / "first")
    assert len(first["values.bson.gz"]) == len(VALUES) + len(DEPRECATED) + 8
    tool("mongorestore", shared.mongo_uri, "--gzip", "--stopOnError", *renaming(original, empty), tmp_path / "first")
    assert dumped(shared.mongo_uri, empty, tmp_path / "second") == first
    assert empty.large_orders.count_documents({}) == 225
    assert GridFSBucket(empty).open_download_stream_by_name("scan.pdf").read() == SCAN
    refused = empty.command("insert", "orders", documents=[{"number": 7}, {"total": 1}], ordered=False)
    assert [error["code"] for error in refused["writeErrors"]] == [11000, 121]


def test_an_archive_replaces_what_is_there_and_goes_back_into_mongodb(shared, mongo_peer, original, empty, tmp_path):
    archive = ("--gzip", f"--archive={tmp_path / 'shop.archive'}")
    empty.orders.create_index("stale")
    empty.orders.insert_one({"stale": True})
    tool("mongodump", mongo_peer, f"--db={original.name}", *archive)
    tool("mongorestore", shared.mongo_uri, "--drop", "--stopOnError", *archive, *renaming(original, empty))
    tool("mongodump", shared.mongo_uri, f"--db={empty.name}", *archive)
    tool("mongorestore", mongo_peer, "--stopOnError", *archive)
    try:
        assert dumped(mongo_peer, empty, tmp_path / "last") == dumped(mongo_peer, original, tmp_path / "first")
    finally:
        original.client.drop_database(empty.name)


def test_a_dump_without_a_database_takes_them_all(own, tmp_path):
    with mongo_client(own.mongo_uri) as client:
        for name in ("one", "two"):
            client[name].items.insert_one({"_id": name})
    tool("mongodump", own.mongo_uri, f"--out={tmp_path / 'dump'}")
    for name in ("one", "two"):
        assert bson.decode_all((tmp_path / "dump" / name / "items.bson").read_bytes()) == [{"_id": name}]


def test_import_and_export(shared, empty):
    def use(name, *arguments, stdin=""):
        return tool(name, shared.mongo_uri, f"--db={empty.name}", "--collection=people", *arguments, stdin=stdin)

    people = [{"_id": n, "name": f"p{n}", "born": {"$date": "2000-01-01T00:00:00Z"}} for n in range(1500)]
    use("mongoimport", "--drop", stdin="\n".join(map(json.dumps, people)))
    assert list(map(json.loads, use("mongoexport", "--sort={_id: 1}").splitlines())) == people
    assert len(use("mongoexport").splitlines()) == 1500
    table = ("--type=csv", "--headerline", "--upsertFields=name")
    use("mongoimport", *table, "--mode=merge", stdin="name,home.city\np1,Oslo\np2,Rome\nnew,Lima\n")
    use("mongoimport", *table, "--mode=upsert", stdin="name,home.city\np3,Kyiv\n")
    use("mongoimport", *table, "--mode=delete", stdin="name\np2\n")
    chosen = ('--query={"home": {"$exists": true}}', "--sort={name: -1}", "--limit=2", "--fields=name,home.city,born")
    assert (
        use("mongoexport", "--type=csv", *chosen) == "name,home.city,born\np3,Kyiv,\np1,Oslo,2000-01-01T00:00:00.000Z\n"
    )
    assert empty.people.count_documents({}) == 1500


def test_mongofiles(shared, empty, tmp_path):
    def files(*arguments):
        return tool("mongofiles", shared.mongo_uri, f"--db={empty.name}", *arguments)

    for contents in (b"draft", SCAN):
        (tmp_path / "in").write_bytes(contents)
        files("put", "--replace", f"--local={tmp_path / 'in'}", "scan.pdf")
    assert files("list") == files("search", "pdf") == f"scan.pdf\t{len(SCAN)}\n"
    files("get", f"--local={tmp_path / 'out'}", "scan.pdf")
    assert (tmp_path / "out").read_bytes() == SCAN
    files("delete", "scan.pdf")
    assert (files("list"), empty.fs.chunks.count_documents({})) == ("", 0)
