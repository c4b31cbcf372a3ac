"""Aggregation expressions. Operands mostly have the type that their operator wants, so that most give a value."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from generated.queries import COMPARISONS, PATTERNS
from generated.values import DATES, NAMES, NUMBERS, SMALL, STRINGS, maybe, one, path, some, value

UNITS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond")
ZONES = ("UTC", "America/New_York", "Asia/Kolkata", "+03:30", "-08")
DATE_PARTS = (
    *("$year", "$month", "$dayOfMonth", "$hour", "$minute", "$second", "$millisecond", "$dayOfYear", "$dayOfWeek"),
    *("$week", "$isoWeek", "$isoWeekYear", "$isoDayOfWeek"),
)
TARGETS = ("double", "string", "bool", "date", "int", "long", "decimal", "objectId")
STRAY_SHARE = 0.06


class Expressions:
    def __init__(self, random: Random) -> None:
        self._random = random

    def anything(self, depth: int) -> Any:
        random, inner = self._random, partial(self.anything, depth - 1)
        if depth <= 0:
            return one(random, self._reference, lambda: {"$literal": value(random, 1)})
        typed = (self.number, self.string, self.boolean, self.array, self.date)
        return one(
            random,
            *[lambda: random.choice(typed)(depth)] * 12,
            lambda: {"$cond": [self.boolean(depth - 1), inner(), inner()]},
            lambda: {"$ifNull": some(random, inner, 2)},
            lambda: {
                "$switch": {
                    "branches": [{"case": self._reference(), "then": inner()}],
                    **maybe(random, default=inner()),
                }
            },
            lambda: {"$arrayElemAt": [self.array(depth - 1), self._small()]},
            lambda: {random.choice(("$first", "$last")): [self.array(depth - 1)]},
            lambda: {"$convert": {"input": inner(), "to": random.choice(TARGETS), **maybe(random, onError="no")}},
            lambda: {"$let": {"vars": {"v": inner()}, "in": ["$$v", "$$v.a"]}},
            lambda: {"$mergeObjects": [{"a": inner(), "z": 1}, f"${random.choice(NAMES)}"]},
            lambda: {"$getField": {"field": random.choice(NAMES), "input": inner()}},
            lambda: {"$dateToParts": {"date": self.date(depth - 1), **self._zone(), **maybe(random, iso8601=True)}},
            lambda: {"$reduce": {"input": self.array(depth - 1), "initialValue": 0, "in": ["$$this", "$$value"]}},
        )

    def number(self, depth: int) -> Any:
        random, inner = self._random, partial(self.number, depth - 1)
        return self._typed(
            depth,
            lambda: random.choice(("$n", "$n", "$q", "$k", random.choice(NUMBERS))),
            lambda: {random.choice(("$add", "$multiply", "$sum", "$avg", "$max", "$min")): some(random, inner, 2)},
            lambda: {random.choice(("$subtract", "$divide", "$mod")): [inner(), inner()]},
            lambda: {random.choice(("$abs", "$ceil", "$floor", "$sqrt")): [inner()]},
            lambda: {random.choice(("$round", "$trunc")): [inner(), self._small()]},
            lambda: {random.choice(("$toInt", "$toLong", "$toDouble", "$toDecimal")): [self.anything(depth - 1)]},
            lambda: {"$pow": [random.choice(("$k", "$q")), self._small()]},
            lambda: {random.choice(("$size", "$sum")): [self.array(depth - 1)]},
            lambda: {random.choice(("$strLenCP", "$strLenBytes")): [self.string(depth - 1)]},
            lambda: {random.choice(("$indexOfCP", "$indexOfBytes", "$strcasecmp")): [self.string(0), self.string(0)]},
            lambda: {"$indexOfArray": [self.array(depth - 1), self._small()]},
            lambda: {"$cmp": [self.anything(depth - 1), self.anything(depth - 1)]},
            lambda: {random.choice(DATE_PARTS): {"date": self.date(depth - 1), **self._zone()}},
            lambda: {"$dateDiff": {"startDate": "$d", "endDate": self.date(depth - 1), **self._unit()}},
        )

    def string(self, depth: int) -> Any:
        random, inner = self._random, partial(self.string, depth - 1)
        formats = ("%Y-%m-%d", "%H:%M:%S.%L", "%j %w %U %V %G %u", "%z %Z %%", "%b %B")
        replace = random.choice(("$replaceOne", "$replaceAll"))
        return self._typed(
            depth,
            lambda: random.choice(("$s", random.choice(STRINGS))),
            lambda: {"$concat": some(random, inner)},
            lambda: {random.choice(("$toUpper", "$toLower")): [inner()]},
            lambda: {random.choice(("$substrCP", "$substrBytes")): [inner(), self._small(), self._small()]},
            lambda: {random.choice(("$trim", "$ltrim", "$rtrim")): {"input": inner(), **maybe(random, chars="a ")}},
            lambda: {replace: {"input": inner(), "find": self.string(0), "replacement": "_"}},
            lambda: {random.choice(("$toString", "$type")): [self.anything(depth - 1)]},
            lambda: {"$dateToString": {"date": self.date(depth - 1), "format": random.choice(formats), **self._zone()}},
        )

    def boolean(self, depth: int) -> Any:
        random, inner = self._random, partial(self.anything, depth - 1)
        return self._typed(
            depth,
            lambda: {"$gt": ["$k", 1]},
            lambda: {random.choice(COMPARISONS): [inner(), inner()]},
            lambda: {random.choice(("$and", "$or")): some(random, lambda: self.anything(0), 0)},
            lambda: {random.choice(("$not", "$isArray", "$isNumber", "$toBool")): [inner()]},
            lambda: {"$in": [inner(), self.array(depth - 1)]},
            lambda: {random.choice(("$setEquals", "$setIsSubset")): [self.array(depth - 1), self.array(depth - 1)]},
            lambda: {random.choice(("$allElementsTrue", "$anyElementTrue")): [self.array(depth - 1)]},
            lambda: {"$regexMatch": {"input": self.string(depth - 1), "regex": random.choice(PATTERNS)}},
        )

    def array(self, depth: int) -> Any:
        random, inner = self._random, partial(self.array, depth - 1)
        sets = ("$setUnion", "$setIntersection", "$setDifference")
        return self._typed(
            depth,
            lambda: one(random, lambda: "$l", lambda: some(random, lambda: self.anything(0), 0)),
            lambda: {"$concatArrays": some(random, inner)},
            lambda: {"$reverseArray": [inner()]},
            lambda: {"$slice": [inner(), *some(random, self._small, 1, 2)]},
            lambda: {"$range": some(random, self._small, 2)},
            lambda: {"$map": {"input": inner(), "in": {"$type": "$$this"}}},
            lambda: {"$filter": {"input": inner(), "cond": {"$gt": ["$$this", 1]}, **maybe(random, limit=1)}},
            lambda: {"$zip": {"inputs": some(random, inner), **maybe(random, useLongestLength=True)}},
            lambda: {"$sortArray": {"input": {random.choice(sets): ["$l", [1, 2, 9]]}, "sortBy": -1}},
            lambda: {random.choice(("$firstN", "$lastN", "$minN", "$maxN")): {"input": "$l", "n": self._small()}},
            lambda: {"$split": [self.string(depth - 1), self.string(0)]},
            lambda: {"$objectToArray": [self.anything(0)]},
            lambda: {"$regexFindAll": {"input": self.string(depth - 1), "regex": "(a)|(b)c?"}},
        )

    def date(self, depth: int) -> Any:
        random, inner = self._random, partial(self.date, depth - 1)
        shift = random.choice(("$dateAdd", "$dateSubtract"))
        return self._typed(
            depth,
            lambda: random.choice(("$d", random.choice(DATES))),
            lambda: {random.choice(("$add", "$subtract")): [inner(), "$q"]},
            lambda: {shift: {"startDate": inner(), "amount": self._small(), **self._unit()}},
            lambda: {"$dateTrunc": {"date": inner(), **self._unit(), **maybe(random, binSize=self._small())}},
            lambda: {"$dateFromParts": {"year": 2024, "month": self._small(), "day": "$k", **self._zone()}},
        )

    def _typed(self, depth: int, leaf: Callable[[], Any], *operators: Callable[[], Any]) -> Any:
        if self._random.random() < STRAY_SHARE:
            return self.anything(0)
        return one(self._random, *operators) if depth > 0 else leaf()

    def _reference(self) -> str:
        return f"${path(self._random, indexes=False)}"

    def _small(self) -> Any:
        return self._random.choice((*SMALL, "$k"))

    def _zone(self) -> dict[str, Any]:
        return maybe(self._random, timezone=self._random.choice(ZONES))

    def _unit(self) -> dict[str, Any]:
        return {"unit": self._random.choice(UNITS), **self._zone()}
