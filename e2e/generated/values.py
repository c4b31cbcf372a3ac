"""Documents. Few names and values recur, so that filters match and paths meet."""

import datetime
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

from bson import Binary, DatetimeMS, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp

from harness.clients import Document

T = TypeVar("T")

NAMES = ("a", "b", "c")
SMALL = (0, 1, 2, 3, -1, 5)
NUMBERS: Sequence[Any] = (
    *SMALL,
    *(Int64(2), Int64(-7), Int64(2**53 + 1), Int64(2**63 - 1), Int64(-(2**63)), 2**31 - 1, -(2**31)),
    *(1.0, 2.5, -0.0, -1.5, 0.1, 2.0**53, 1e300, math.inf, -math.inf, math.nan),
    *map(Decimal128, ("1", "2.50", "0.1", "-3", "1E+30", "NaN")),
)
STRINGS = ("", "a", "A", "ab", "abc", "b", "a b,c", " pad ", "12", "1.5", "é", "naïve 日本", "line\nbreak")
DATES = tuple(
    DatetimeMS(datetime.datetime.fromisoformat(f"{text}+00:00"))
    for text in ("1970-01-01T00:00", "1965-07-04T10:20:30.123", "2024-02-29T23:59:59.999", "2021-03-14T07:30")
)
OTHERS: Sequence[Any] = (
    *(True, False, MinKey(), MaxKey(), ObjectId("0123456789abcdef01234567"), Timestamp(5, 1)),
    *(b"\x01\x02", Binary(b"\xff" * 16, 4), Regex("^a", "i")),
)


def one(random: Random, *makers: Callable[[], T]) -> T:
    return random.choice(makers)()


def some(random: Random, make: Callable[[], T], least: int = 1, most: int = 3) -> list[T]:
    return [make() for _ in range(random.randint(least, most))]


def maybe(random: Random, **options: Any) -> Document:
    return {name: option for name, option in options.items() if random.random() < 0.4}


def scalar(random: Random) -> Any:
    (kind,) = random.choices([SMALL, NUMBERS, STRINGS, [None], DATES, OTHERS], [6, 3, 3, 2, 1, 1])
    return random.choice(kind)


def value(random: Random, depth: int = 2) -> Any:
    draw = random.random() if depth else 1
    if draw < 0.15:
        return fields(random, depth - 1)
    if draw < 0.3:
        return some(random, lambda: fields(random, depth - 1))
    if draw < 0.5:
        return some(random, lambda: value(random, depth - 1), 0, 4)
    return scalar(random)


def fields(random: Random, depth: int) -> Document:
    return {name: value(random, depth) for name in random.sample(NAMES, random.choice((0, 1, 2, 2, 3, 3)))}


def path(random: Random, indexes: bool = True) -> str:
    later = (*NAMES, "0", "1") if indexes else NAMES
    return ".".join([random.choice(NAMES), *random.choices(later, k=random.choice((0, 0, 0, 1, 1, 2)))])


def without_extremes(value: Any) -> Any:
    """MongoDB wraps MinKey and MaxKey in a document when they pass a `$lookup`."""
    if isinstance(value, dict):
        return {name: without_extremes(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(without_extremes, value))
    return None if isinstance(value, MinKey | MaxKey) else value


def documents(random: Random, count: int) -> list[Document]:
    """`a`, `b` and `c` hold anything. The rest have one type each, so that sums and groups have one right answer."""
    return [
        {
            "_id": number,
            "k": random.randrange(4),
            **fields(random, 2),
            "n": random.choice(NUMBERS),
            "q": random.randrange(-8, 40) / 4,
            "s": random.choice(STRINGS),
            "d": random.choice(DATES),
            "l": some(random, lambda: random.choice(SMALL), 0, 4),
            **maybe(random, g=random.choice(("x", "y", None))),
        }
        for number in range(count)
    ]
