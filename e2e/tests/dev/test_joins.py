"""Stages that read or write other collections, at sizes that the recorded cases cannot hold."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pymongo.errors import ExecutionTimeout, OperationFailure

from harness.waiting import wait_for

HASHED_ID = {"_id": "hashed"}
TOO_LARGE = 10334


def numbers(count):
    return [{"$documents": [{"n": list(range(count))}]}, {"$unwind": "$n"}]


def matching(test):
    return {"let": {"n": "$n"}, "pipeline": [{"$match": {"$expr": test}}]}


@pytest.mark.parametrize("others", [300, 9000], ids=["read whole", "read by keys"])
@pytest.mark.parametrize("form", ["fields", "both", "equality", "range"])
def test_a_lookup_of_many_documents_matches_each_in_order(database, new_collection, others, form):
    other = new_collection(HASHED_ID)
    other.create_index("key")
    other.insert_many([{"_id": k, "key": k // 2} for k in range(others)], ordered=False)
    fields = {"localField": "n", "foreignField": "key"}
    forms = {
        "fields": fields,
        "both": fields | matching({"$gte": ["$_id", "$$n"]}),
        "equality": matching({"$eq": ["$key", "$$n"]}),
        "range": matching({"$and": [{"$gte": ["$key", "$$n"]}, {"$lte": ["$key", "$$n"]}]}),
    }
    joined = database.aggregate([*numbers(600), {"$lookup": {"from": other.name, "as": "found", **forms[form]}}])
    expected = [(n, [k for k in (2 * n, 2 * n + 1) if k < others]) for n in range(600)]
    assert [(local["n"], sorted(found["_id"] for found in local["found"])) for local in joined] == expected


def test_a_pipeline_picks_among_more_matches_than_are_worth_fetching(database, new_collection):
    other = new_collection(HASHED_ID)
    other.insert_many([{"_id": k, "key": k % 2} for k in range(2000)], ordered=False)
    newest = {"localField": "n", "foreignField": "key", "pipeline": [{"$sort": {"_id": -1}}, {"$limit": 1}]}
    joined = database.aggregate([*numbers(3), {"$lookup": {"from": other.name, "as": "found", **newest}}])
    assert [[found["_id"] for found in local["found"]] for local in joined] == [[1998], [1999], []]


def test_matches_beyond_a_documents_size_need_an_unwind(database, new_collection):
    other = new_collection(HASHED_ID)
    other.insert_many([{"_id": k, "key": 1, "filler": bytes(1 << 20)} for k in range(30)])
    lookup = [*numbers(3), {"$lookup": {"from": other.name, "localField": "n", "foreignField": "key", "as": "found"}}]
    unwind = {"$unwind": {"path": "$found", "includeArrayIndex": "at", "preserveNullAndEmptyArrays": True}}
    unwound = database.aggregate([*lookup, unwind, {"$unset": "found"}])
    assert [(found["n"], found["at"]) for found in unwound] == [(0, None), *((1, at) for at in range(30)), (2, None)]
    with pytest.raises(OperationFailure) as refusal:
        list(database.aggregate(lookup))
    assert refusal.value.code == TOO_LARGE


def test_hundreds_of_joins_in_a_row_and_twenty_within_each_other(new_collection):
    collection = new_collection(HASHED_ID)
    collection.insert_one({"_id": 1})
    join = {"from": collection.name, "localField": "_id", "foreignField": "_id", "as": "found"}
    in_a_row = [{"$lookup": join}, {"$set": {"n": {"$sum": ["$n", {"$size": "$found"}]}}}] * 400
    assert [found["n"] for found in collection.aggregate(in_a_row)] == [400]
    nested, expected = [], {"_id": 1}
    for _ in range(20):
        nested = [{"$lookup": {"from": collection.name, "pipeline": nested, "as": "found"}}]
        expected = {"_id": 1, "found": [expected]}
    assert list(collection.aggregate(nested)) == [expected]


def test_out_and_merge_write_many_batches(database, new_collection):
    sharded, widen = new_collection(HASHED_ID), {"$project": {"_id": "$n", "filler": "x" * 1000}}
    database.aggregate([*numbers(3000), widen, {"$out": "replaced"}])
    for _ in range(2):
        database.replaced.aggregate([{"$merge": {"into": sharded.name, "whenMatched": [{"$set": {"again": True}}]}}])
    assert sharded.count_documents({"again": True}) == sharded.count_documents({}) == 3000


def test_an_out_that_is_cut_short_leaves_the_target_and_nothing_else(database):
    database.kept.insert_one({"_id": "old"})
    endless = [{"$set": {"n": {"$range": [0, 1000]}}}, {"$unwind": "$n"}] * 3
    with pytest.raises(ExecutionTimeout):
        database.kept.aggregate([*endless, {"$unset": "_id"}, {"$out": "kept"}], maxTimeMS=1000)
    assert list(database.kept.find()) == [{"_id": "old"}]
    wait_for(
        "its collection to go", lambda: not any(name.startswith("tmp.") for name in database.list_collection_names())
    )


def test_readers_see_the_old_result_of_out_or_the_new(database):
    def replace(count):
        database.aggregate([*numbers(count), {"$out": "watched"}])

    replace(10)
    with ThreadPoolExecutor(1) as threads:
        replacing, seen = threads.submit(lambda: [replace(count) for count in range(11, 20)]), set()
        while not replacing.done():
            seen.add(database.watched.count_documents({}))
        replacing.result()
    assert seen <= set(range(10, 20))
    assert database.watched.count_documents({}) == 19


@pytest.mark.parametrize("place", ["let", "pipeline", "startWith", "merge"])
def test_a_long_expression_in_a_join_does_not_hold_up_the_time_limit(database, place):
    slow = {"$add": [{"$max": {"$range": ["$$n", 100_000]}}] * 20}
    of_document = {"$let": {"vars": {"n": "$n"}, "in": slow}}
    graph = {"from": "none", "connectFromField": "a", "connectToField": "a", "as": "found"}
    stages = {
        "let": {"$lookup": {"from": "none", "let": {"v": of_document}, "pipeline": [], "as": "found"}},
        "pipeline": {"$lookup": {"from": "none", "as": "found", **matching(slow)}},
        "startWith": {"$graphLookup": {"startWith": of_document, **graph}},
        "merge": {
            "$merge": {"into": "none", "let": {"v": of_document}, "whenMatched": [], "whenNotMatched": "discard"}
        },
    }
    # On the network thread, nothing could end the command before the expression does.
    with pytest.raises(ExecutionTimeout):
        database.aggregate([*numbers(1), stages[place]], maxTimeMS=50)
