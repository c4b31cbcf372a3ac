"""Queries, updates and index builds on a collection of orders that is loaded once for all of them."""

import datetime
import heapq
import itertools
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import bson
import pymongo.collection

from bench.documents import Document, collection_of, timed
from bench.workload import Collection, PreparedRound, Round, Share, Target, Workload, expect, noise

Orders = pymongo.collection.Collection[Document]
# Takes the collection, its size and a source of randomness. Returns a function that sends one request and checks it.
Request = Callable[[Orders, int, random.Random], Callable[[], None]]

STATUSES = ("new", "paid", "packed", "sent", "returned")
ORDERS_PER_CUSTOMER = 10
CHANGED_AT_ONCE = 1000
JOINED_AT_ONCE = 1000
START = datetime.datetime(2026, 1, 1)
HALF = 0.5


def _scrambled(number: int, size: int) -> int:
    """A permutation, as the factor shares no divisor with a size."""
    return number * 48_271 % size


def _customer(number: int, size: int) -> int:
    return _scrambled(number, size) // ORDERS_PER_CUSTOMER


def _total(number: int) -> float:
    """Quarters, whose sums are exact in any order. No two are equal."""
    return number * 7919 % 1_000_003 / 4


def _order(number: int, size: int) -> Document:
    """About 230 bytes."""
    return {
        "_id": number,
        "customer": _customer(number, size),
        "status": STATUSES[number % len(STATUSES)],
        "created": START + datetime.timedelta(seconds=number),
        "address": {"city": f"city {number % 997}", "zip": f"{number % 90_001:05}"},
        "tags": ["gift", "express"][: number % 3],
        "note": noise(number, 24).hex(),
        "follows": _scrambled(number + 1, size),
        "total": _total(number),
        "views": 0,
    }


def _loaded(target: Target) -> Orders:
    orders = collection_of(target)
    if "customer_1" not in orders.index_information():
        for start in range(0, target.documents, 5000):
            numbers = range(start, min(start + 5000, target.documents))
            orders.insert_many((_order(number, target.documents) for number in numbers), ordered=False)
        orders.create_index("customer")
    return orders


@dataclass(frozen=True)
class Repeat:
    request: Request

    def connect(self, target: Target, share: Share) -> Round:
        request = self.request(_loaded(target), target.documents, random.Random(share.client))
        return lambda: [timed(request) for _ in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        """Each answer has been compared."""


def read_indexed(orders: Orders, size: int, draw: random.Random) -> Callable[[], None]:
    def request() -> None:
        customer = draw.randrange(size // ORDERS_PER_CUSTOMER)
        found = [_customer(order["_id"], size) for order in orders.find({"customer": customer})]
        expect("a customer's orders", found, [customer] * ORDERS_PER_CUSTOMER)

    return request


def read_range(orders: Orders, size: int, draw: random.Random) -> Callable[[], None]:
    def request() -> None:
        first = draw.randrange(size // ORDERS_PER_CUSTOMER - 10)
        page = orders.find({"customer": {"$gte": first}}, sort=[("customer", 1)], limit=100)
        expected = [first + place // ORDERS_PER_CUSTOMER for place in range(100)]
        expect("a page of orders", [order["customer"] for order in page], expected)

    return request


def update_one(orders: Orders, size: int, draw: random.Random) -> Callable[[], None]:
    def request() -> None:
        result = orders.update_one({"_id": draw.randrange(size)}, {"$inc": {"views": 1}})
        expect("documents changed", result.modified_count, 1)

    return request


def update_many(orders: Orders, size: int, draw: random.Random) -> Callable[[], None]:
    customers = CHANGED_AT_ONCE // ORDERS_PER_CUSTOMER

    def request() -> None:
        first = draw.randrange(size // ORDERS_PER_CUSTOMER - customers)
        result = orders.update_many({"customer": {"$gte": first, "$lt": first + customers}}, {"$inc": {"views": 1}})
        expect("documents changed", result.modified_count, CHANGED_AT_ONCE)

    return request


def scan_filtered(orders: Orders, size: int, _: random.Random) -> Callable[[], None]:
    wanted = {"status": "paid", "address.city": "city 7", "total": {"$gt": 1000}}
    expected = [number for number in range(7, size, 997) if number % len(STATUSES) == 1 and _total(number) > 1000]
    return lambda: expect("the orders found", sorted(order["_id"] for order in orders.find(wanted)), expected)


def scan_all(orders: Orders, size: int, _: random.Random) -> Callable[[], None]:
    expected = sum(len(bson.encode(_order(number, size))) for number in range(size))
    return lambda: expect("the bytes read", sum(map(len, orders.find_raw_batches())), expected)


def sort_top(orders: Orders, size: int, _: random.Random) -> Callable[[], None]:
    expected = heapq.nlargest(100, range(size), key=_total)
    find = partial(orders.find, sort=[("total", -1)], limit=100)
    return lambda: expect("the largest orders", [order["_id"] for order in find()], expected)


def sort_all(orders: Orders, size: int, _: random.Random) -> Callable[[], None]:
    expected = sorted(range(size), key=_total)

    def request() -> None:
        found = orders.find(projection={"total": 1, "note": 1}, sort=[("total", 1)])
        expect("the order", [order["_id"] for order in found], expected)

    return request


def _group(orders: Orders, size: int, field: str, key: Callable[[int], object]) -> Callable[[], None]:
    totals: dict[object, float] = {}
    for number in range(size):
        totals[key(number)] = totals.get(key(number), 0) + _total(number)
    counts, expected = Counter(map(key, range(size))), heapq.nlargest(5, totals.values())
    group = {"_id": f"${field}", "total": {"$sum": "$total"}, "orders": {"$sum": 1}}
    pipeline: list[Document] = [{"$group": group}, {"$sort": {"total": -1}}, {"$limit": 5}]

    def request() -> None:
        found = list(orders.aggregate(pipeline))
        expect("the largest totals", [group["total"] for group in found], expected)
        expect("their orders", [group["orders"] for group in found], [counts[group["_id"]] for group in found])

    return request


def group_few(orders: Orders, size: int, _: random.Random) -> Callable[[], None]:
    return _group(orders, size, "status", lambda number: STATUSES[number % len(STATUSES)])


def group_many(orders: Orders, size: int, _: random.Random) -> Callable[[], None]:
    return _group(orders, size, "customer", partial(_customer, size=size))


def look_up(orders: Orders, size: int, draw: random.Random) -> Callable[[], None]:
    customers = JOINED_AT_ONCE // ORDERS_PER_CUSTOMER

    def request() -> None:
        first = draw.randrange(size // ORDERS_PER_CUSTOMER - customers)
        pipeline: list[Document] = [
            {"$match": {"customer": {"$gte": first, "$lt": first + customers}}},
            {"$lookup": {"from": orders.name, "localField": "follows", "foreignField": "_id", "as": "earlier"}},
            {"$project": {"totals": "$earlier.total"}},
        ]
        found = {order["_id"]: order["totals"] for order in orders.aggregate(pipeline)}
        expect("the orders joined", len(found), JOINED_AT_ONCE)
        expect("their totals", found, {number: [_total(_scrambled(number + 1, size))] for number in found})

    return request


@dataclass(frozen=True)
class BuildIndex:
    """Each build has another pattern, since a round may hold several."""

    def connect(self, target: Target, share: Share) -> Round:
        orders = _loaded(target)
        patterns = itertools.product([("total", 1), ("total", -1)], [("created", 1), ("created", -1)])
        builds = [partial(orders.create_index, pattern) for pattern in itertools.islice(patterns, share.operations)]
        expect("builds in a round", len(builds), share.operations)
        return PreparedRound(partial(self._drop, orders), lambda: [timed(build) for build in builds])

    def verify(self, target: Target, operations: int) -> None:
        orders = collection_of(target)
        with orders.database.client:
            expect("the index's entries", orders.count_documents({}, hint="total_1_created_1"), target.documents)
            self._drop(orders)

    @staticmethod
    def _drop(orders: Orders) -> None:
        for name in orders.index_information():
            if name.startswith("total"):
                orders.drop_index(name)


def _workloads(size: int, label: str, passes: int, builds: int) -> list[Workload]:
    """`passes` is how often a round goes over the whole collection."""
    rows: list[tuple[str, str, Repeat | BuildIndex, int]] = [
        ("read-indexed", "find 10 by a secondary index", Repeat(read_indexed), 500),
        ("read-range", "find 100 in an index's order", Repeat(read_range), 200),
        ("scan-filtered", "scan with a filter", Repeat(scan_filtered), passes),
        ("scan-all", "read every document", Repeat(scan_all), passes),
        ("sort-top", "sort, and take 100", Repeat(sort_top), passes),
        ("sort-all", "sort, and read two fields of all", Repeat(sort_all), passes),
        ("group-few", "`$group` into 5", Repeat(group_few), passes),
        ("group-many", "`$group` into a tenth as many", Repeat(group_many), passes),
        ("lookup", "`$lookup` by `_id` for 1,000", Repeat(look_up), 3),
        ("update-one", "update one by key", Repeat(update_one), 200),
        ("update-many", "update 1,000 by a secondary index", Repeat(update_many), 10),
        ("index-build", "build a compound index", BuildIndex(), builds),
    ]
    table = f"Queries on {size:,} documents"
    return [
        Workload(f"{name}-{label}", title, Collection(size), driver, operations, table=table, cpu_share=HALF)
        for name, title, driver, operations in rows
    ]


WORKLOADS = [*_workloads(10_000, "10k", passes=20, builds=4), *_workloads(1_000_000, "1m", passes=1, builds=1)]
