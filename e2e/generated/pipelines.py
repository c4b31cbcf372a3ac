"""Pipelines. None can fail on one document, since servers may differ in which documents they evaluate."""

from random import Random

from generated import queries
from generated.values import NAMES, maybe, one, path, some
from harness.clients import Document

BY_ID = {"$sort": {"_id": 1}}


def _reference(random: Random) -> str:
    return f"${path(random, indexes=False)}"


def _keeping(random: Random) -> list[Document]:
    """Stages that keep `_id` unique, and the typed fields as they are."""
    anywhere = path(random, indexes=False)
    computed = one(random, lambda: _reference(random), lambda: {"$type": _reference(random)}, lambda: "$$REMOVE")
    local, foreign = random.choice((("k", "_id"), ("l", "k"), ("g", "g"), (anywhere, random.choice(NAMES))))
    join = {"from": "c", "localField": local, "foreignField": foreign, "as": "j"}
    correlated = [{"$match": {"$expr": {"$eq": ["$k", "$$k"]}}}, {"$sort": {"q": 1, "_id": 1}}, {"$limit": 2}]
    graph = {"from": "c", "startWith": "$k", "connectFromField": "l", "connectToField": "_id", "as": "j"}
    ids = {"$set": {"j": {"$sortArray": {"input": "$j._id", "sortBy": 1}}}}
    window = {random.choice(("$sum", "$max", "$avg", "$push")): "$q", "window": {"documents": [-1, "current"]}}
    return one(
        random,
        lambda: [{"$match": queries.query(random)}],
        lambda: [{"$match": queries.query(random)}],
        lambda: [{"$addFields": {anywhere: computed}}],
        lambda: [{"$unset": anywhere}],
        lambda: [
            {"$sort": queries.total_order(random, indexes=False)},
            {random.choice(("$skip", "$limit")): random.randint(1, 12)},
        ],
        lambda: [{"$lookup": join}, ids],
        lambda: [{"$lookup": {"from": "c", "let": {"k": "$k"}, "pipeline": correlated, "as": "j"}}, ids],
        lambda: [{"$graphLookup": graph | maybe(random, maxDepth=random.randrange(2))}, ids],
        lambda: [{"$setWindowFields": {"partitionBy": "$k", "sortBy": {"_id": 1}, "output": {"w": window}}}],
    )


def _group(random: Random) -> list[Document]:
    key = random.choice((None, "$k", "$g", "$s", {"k": "$k", "g": "$g"}, {"$type": _reference(random)}))
    number = random.choice(("$q", "$k", "$missing", "$s", {"$multiply": ["$q", "$k"]}))
    ranked = {"sortBy": {"q": -1, "_id": 1}, "output": _reference(random)}
    if random.random() < 0.3:
        in_order = {random.choice(("$first", "$last", "$push")): _reference(random)}
        return [BY_ID, {"$group": {"_id": key, "r": in_order}}]
    accumulator = one(
        random,
        lambda: {random.choice(("$sum", "$avg", "$min", "$max")): number},
        lambda: {random.choice(("$minN", "$maxN")): {"input": "$q", "n": 2}},
        lambda: {random.choice(("$top", "$bottom")): ranked},
        lambda: {random.choice(("$topN", "$bottomN")): ranked | {"n": 2}},
    )
    return [{"$group": {"_id": key, "r": accumulator, "all": {"$addToSet": "$s"}, "count": {"$sum": 1}}}]


def _ending(random: Random) -> list[Document]:
    unwind = {"path": _reference(random), **maybe(random, includeArrayIndex="i", preserveNullAndEmptyArrays=True)}
    return one(
        random,
        lambda: _group(random),
        lambda: [*_group(random), {"$match": {"r": queries.operators(random, 0)}}],
        lambda: [{"$unwind": unwind}, {"$project": dict.fromkeys((*NAMES, "i"), 1)}],
        lambda: [{"$unwind": "$l"}, {"$sortByCount": "$l"}],
        lambda: [{"$project": dict.fromkeys(some(random, lambda: path(random)), random.randrange(2))}],
        lambda: [{"$replaceWith": {"v": _reference(random), "w": "$w", "j": "$j"}}],
        lambda: [{"$count": "count"}],
        lambda: [{"$bucket": {"groupBy": "$q", "boundaries": [0, 2, 5], "default": "other"}}],
        lambda: [{"$bucketAuto": {"groupBy": "$q", "buckets": random.randint(1, 5)}}],
        lambda: [{"$facet": {"page": [BY_ID, {"$limit": 2}], "total": [{"$count": "count"}]}}],
        lambda: [{"$unionWith": {"coll": "c", "pipeline": _keeping(random)}}, {"$project": {"j": 1}}],
    )


def aggregate(random: Random) -> Document:
    pipeline = [stage for stages in some(random, lambda: _keeping(random), 0) for stage in stages]
    return {"run": {"aggregate": "c", "pipeline": pipeline + _ending(random), "cursor": {}}, "bags": ["all"]}
