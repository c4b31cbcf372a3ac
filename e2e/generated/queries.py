"""Filters, projections, sorts and indexes."""

from random import Random
from typing import Any

from bson import Regex

from generated.values import NAMES, SMALL, maybe, one, path, some, value
from harness.clients import Document

COMPARISONS = ("$eq", "$ne", "$gt", "$gte", "$lt", "$lte")
TYPES = ("number", "int", "double", "string", "array", "object", "null", "date", "bool", 18, 19)
PATTERNS = ("^a", "b", "^ab?c", "c$", "^$", "\\d", "^.$", "^b|c")
TYPED = ("_id", "k", "n", "q", "s", "l", "g")


def field(random: Random, indexes: bool = True) -> str:
    return path(random, indexes) if random.random() < 0.7 else random.choice(TYPED)


def operators(random: Random, depth: int = 1) -> Document:
    def regex() -> Regex[str]:
        return Regex(random.choice(PATTERNS), random.choice(("", "", "i", "m")))

    def comparison() -> Document:
        return {random.choice(COMPARISONS): value(random, random.choice((0, 0, 1)))}

    def members() -> list[Any]:
        return some(random, lambda: value(random, random.choice((0, 0, 1))) if random.random() < 0.9 else regex(), 0)

    bits = ("$bitsAllSet", "$bitsAnySet", "$bitsAllClear", "$bitsAnyClear")
    if depth and random.random() < 0.25:
        return one(
            random,
            lambda: {"$not": operators(random, depth - 1)},
            lambda: {"$elemMatch": operators(random, depth - 1)},
            lambda: {"$elemMatch": condition(random, depth - 1)},
            lambda: {"$all": some(random, lambda: {"$elemMatch": operators(random, 0)}, 1, 2)},
        )
    return one(
        random,
        comparison,
        comparison,
        lambda: comparison() | comparison(),
        lambda: {"$gte": random.choice(SMALL), "$lt": random.choice(SMALL) + 2},
        lambda: {random.choice(("$in", "$in", "$nin", "$all")): members()},
        lambda: {"$exists": random.random() < 0.5},
        lambda: {"$type": random.choice(TYPES) if random.random() < 0.7 else random.sample(TYPES, 2)},
        lambda: {"$size": random.randrange(4)},
        lambda: {"$regex": regex()},
        lambda: {"$mod": [random.choice((2, 3, -2)), random.choice((0, 1, -1))]},
        lambda: {random.choice(bits): random.choice((1, 3, 6, [0], [1, 63]))},
    )


def condition(random: Random, depth: int) -> Document:
    if depth and random.random() < 0.2:
        return {random.choice(("$and", "$or", "$or", "$nor")): some(random, lambda: query(random, depth - 1))}
    return {field(random): operators(random, depth) if random.random() < 0.75 else value(random, random.randrange(2))}


def query(random: Random, depth: int = 2) -> Document:
    if random.random() < 0.08:
        other = value(random, 0) if random.random() < 0.6 else f"${path(random, indexes=False)}"
        return {"$expr": {random.choice(COMPARISONS): [f"${random.choice((*NAMES, *TYPED))}", other]}}
    return condition(random, depth) | (condition(random, depth) if random.random() < 0.25 else {})


def projection(random: Random) -> Document:
    keep = random.randrange(2)
    named: Document = dict.fromkeys(some(random, lambda: field(random)), keep)
    # MongoDB has codes of its own for a `$slice` that collides with another path.
    whole = [name for name in (*NAMES, "l") if not any(other.startswith(f"{name}.") for other in named)]
    return named | one(
        random,
        dict,
        dict,
        lambda: {"_id": 0},
        lambda: {random.choice(whole): {"$slice": random.choice((1, -2, [1, 1], [-3, 2]))}},
        lambda: {random.choice(NAMES): {"$elemMatch": condition(random, 0)}},
        lambda: {"x": f"${path(random, indexes=False)}"},
    )


def pattern(random: Random, indexes: bool = True) -> Document:
    """At most one path that may hold arrays, since MongoDB refuses parallel ones."""
    names = [field(random, indexes), *random.sample(("k", "n", "q", "s", "g"), random.choice((0, 0, 1, 2)))]
    random.shuffle(names)
    return {name: random.choice((1, -1)) for name in names}


def total_order(random: Random, indexes: bool = True) -> Document:
    return pattern(random, indexes) | {"_id": random.choice((1, -1))}


def index(random: Random) -> Document:
    key = {random.choice(("k", "n", "s")): "hashed"} if random.random() < 0.1 else pattern(random)
    partial = {"partialFilterExpression": {random.choice(("k", "a")): {"$gte": 1}}}
    return {"key": key, "name": f"i{random.random()}"} | random.choice(({}, {}, {}, {"sparse": True}, partial))


def read(random: Random) -> Document:
    found = {"find": "c", "filter": query(random)}
    paging = maybe(random, skip=random.randrange(4), limit=random.randrange(9), batchSize=random.randint(1, 5))
    return one(
        random,
        lambda: {"run": found | {"projection": {"_id": 1}}},
        lambda: {"run": found | {"projection": {"_id": 1}}},
        lambda: {"run": found | {"projection": projection(random)}},
        lambda: {"run": found | {"sort": total_order(random), "projection": {"_id": 1}} | paging, "sorted": True},
        lambda: {"run": {"count": "c", "query": query(random)}},
        lambda: {"run": {"distinct": "c", "key": random.choice(("k", "s", "l", "g")), "query": query(random)}},
    )
