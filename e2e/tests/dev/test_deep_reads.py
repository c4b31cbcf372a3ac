"""The deepest documents, commands and sub-pipelines together, which must fit on an agent's stack."""

from functools import reduce

import pytest
from pymongo.errors import OperationFailure

DOCUMENT_DEPTH, OVERFLOW = 180, 15
PATH = ".".join(["a"] * (DOCUMENT_DEPTH - 1))


def nest(levels, wrap, inner=1):
    return reduce(lambda value, _: wrap(value), range(levels), inner)


DOCUMENT = {"_id": 1, **nest(DOCUMENT_DEPTH, lambda inner: {"a": inner})}
ARRAYS = {"_id": 2, "a": nest(DOCUMENT_DEPTH - 1, lambda inner: [inner])}
ONE = nest(190, lambda inner: {"$abs": inner}, {"$strLenBytes": {"$toString": "$$ROOT._id"}})
STAGES = {
    "project": [{"$project": nest(190, lambda inner: {"a": inner})}],
    "set": [{"$match": {"_id": 1}}, {"$set": {PATH: ONE}}, {"$unionWith": {"pipeline": [{"$documents": [{}]}]}}],
    "redact": [{"$redact": {"$cond": [ONE, "$$DESCEND", "$$PRUNE"]}}],
    "match": [{"$match": nest(96, lambda inner: {"$nor": [inner]}, {PATH: {"$ne": 0}})}],
    "sort": [{"$sort": {PATH: 1, "_id": 1}}],
    "group": [{"$group": {"_id": "$a", "n": {"$sum": ONE}, "all": {"$addToSet": "$a"}, "top": {"$max": "$a"}}}],
    "window": [{"$setWindowFields": {"partitionBy": {"a": "$a"}, "output": {PATH: {"$sum": 1}}}}],
}


@pytest.fixture
def deep(new_collection):
    collection = new_collection({"_id": "hashed"})
    collection.insert_many([DOCUMENT, ARRAYS])
    return collection


def test_each_stage_on_a_shard_and_in_the_router(deep):
    for name, stages in STAGES.items():
        for before in ([], [{"$unionWith": "nothing"}]):
            assert len(list(deep.aggregate([*before, *stages]))) == 2, name
    # Within the arrays, each of these adds its levels to theirs.
    for fields in ({PATH: ONE}, nest(190, lambda inner: {"a": inner})):
        with pytest.raises(OperationFailure) as refusal:
            deep.aggregate([{"$set": fields}])
        assert refusal.value.code == OVERFLOW
    assert len(deep.distinct("a")) == 2


def test_each_stage_under_the_deepest_views(database, deep):
    def within(view, level):
        lookup = {"$lookup": {"from": view, "pipeline": [], "as": "found"}}
        pipeline = [
            {"$limit": 1},
            {"$facet": {"all": [lookup]}},
            {"$project": {"n": {"$sum": {"$first": "$all.found.n"}}}},
        ]
        return database.create_collection(f"{deep.name}_{level}", viewOn=deep.name, pipeline=pipeline).name

    # A view starts the count of a command's levels afresh.
    stages = [stage for name in ("match", "redact", "set") for stage in STAGES[name]]
    pipeline = [{"$unionWith": "nothing"}, *stages, {"$count": "n"}]
    innermost = database.create_collection(f"{deep.name}_deepest", viewOn=deep.name, pipeline=pipeline).name
    assert list(database[reduce(within, range(18), innermost)].find()) == [{"n": 2}]


def test_joins_on_the_deepest_values(deep):
    graph = {"from": deep.name, "startWith": "$a", "connectFromField": "a", "connectToField": "a", "as": "found"}
    lookup = {"from": deep.name, "localField": "a", "foreignField": "a", "as": "found"}
    for join in ({"$graphLookup": graph}, {"$lookup": lookup}):
        assert [found["found"] for found in deep.aggregate([join, {"$sort": {"_id": 1}}])] == [[DOCUMENT], [ARRAYS]]


def test_out_and_merge_store_nothing_deeper_than_an_insert_may(database, deep):
    for write in ("$out", "$merge"):
        target = database[f"{deep.name}_{write[1:]}"]
        deep.aggregate([{write: target.name}])
        with pytest.raises(OperationFailure) as refusal:
            deep.aggregate([{"$set": {"a": ["$a"]}}, {write: target.name}])
        assert refusal.value.code == OVERFLOW
        assert list(target.find(sort=[("_id", 1)])) == [DOCUMENT, ARRAYS]
