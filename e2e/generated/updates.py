"""Writes. Each has one possible outcome, whatever order a server finds documents in."""

from random import Random

from generated import queries
from generated.expressions import Expressions
from generated.values import NAMES, NUMBERS, SMALL, fields, maybe, one, path, some, value
from harness.clients import Document


def _operator(random: Random, target: str) -> Document:
    def each() -> Document:
        order = random.choice((1, -1, {"a": 1}))
        modifiers = maybe(random, position=random.choice(SMALL), slice=random.choice((0, 2, -2)), sort=order)
        return {"$each": some(random, lambda: value(random, 1), 0)} | {f"${k}": v for k, v in modifiers.items()}

    name, operand = one(
        random,
        lambda: (random.choice(("$set", "$set", "$min", "$max", "$setOnInsert")), value(random, 1)),
        lambda: ("$unset", 1),
        lambda: (random.choice(("$inc", "$mul")), random.choice(NUMBERS)),
        lambda: ("$unset", 1) if "$" in target else ("$rename", path(random)),
        lambda: ("$bit", {random.choice(("and", "or", "xor")): random.choice(SMALL)}),
        lambda: ("$push", each() if random.random() < 0.6 else value(random, 1)),
        lambda: ("$addToSet", {"$each": some(random, lambda: value(random, 1))}),
        lambda: ("$pop", random.choice((1, -1))),
        lambda: ("$pull", one(random, lambda: value(random, 1), lambda: queries.operators(random, 0))),
        lambda: ("$pullAll", some(random, lambda: value(random, 0))),
    )
    return {name: {target: operand}}


def _change(random: Random, where: Document) -> Document:
    array, rest = random.choice((*NAMES, "l")), random.choice(("", "", ".a", ".b.0"))
    expression = Expressions(random).anything(1)

    def plain() -> Document:
        return _operator(random, path(random) if random.random() < 0.7 else random.choice(("n", "l", "l.5", "x.y")))

    return one(
        random,
        *[lambda: {"q": where, "u": plain()}] * 4,
        lambda: {"q": where, "u": _operator(random, "l") | _operator(random, "y")},
        lambda: {"q": where | {array: queries.operators(random)}, "u": _operator(random, f"{array}.${rest}")},
        lambda: {"q": where, "u": _operator(random, f"{array}.$[]{rest}")},
        lambda: {
            "q": where,
            "u": _operator(random, f"{array}.$[e]{rest}"),
            "arrayFilters": [{random.choice(("e", "e.a")): queries.operators(random, 0)}],
        },
        lambda: {"q": where, "u": [{"$set": {path(random, indexes=False): expression}}]},
        lambda: {"q": where, "u": [{"$unset": path(random, indexes=False)}]},
    )


def write(random: Random, documents: list[Document]) -> Document:
    """Most are findAndModify, whose answer shows at once what went wrong."""
    old = random.choice(documents)
    where = {"_id": old["_id"]}
    change = _change(random, where)
    modify = {"findAndModify": "c", "query": change["q"], "update": change["u"], "new": True}
    modify |= {name: change[name] for name in change.keys() & {"arrayFilters"}}
    key = {"_id": old["_id"] + len(documents), "k": 1}
    many = {"q": queries.query(random), "u": {"$inc": {"q": 1}}, "multi": True}
    first = {"query": queries.query(random), "sort": queries.total_order(random), "update": {"$inc": {"q": 1}}}
    run: Document = one(
        random,
        *[lambda: modify] * 8,
        lambda: {"update": "c", "updates": [change, _change(random, where)], "ordered": random.random() < 0.5},
        lambda: {"update": "c", "updates": [many]},
        lambda: {"update": "c", "updates": [{"q": key, "u": key | fields(random, 2), "upsert": True}]},
        lambda: {"findAndModify": "c", **first},
        lambda: {"delete": "c", "deletes": [{"q": queries.query(random) | {"_id": key["_id"]}, "limit": 0}]},
    )
    return {"run": run}
