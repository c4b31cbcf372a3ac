"""The linearizability checker, on made-up histories. `dev/test_leader_modes.py` gives it real ones."""

import itertools
import random
from collections import Counter

import pytest

from harness.linearizability import Operation, violations


def parse(text):
    """Operations such as `write 1 @0-3`, `swap 1>2 @4-?` and `read 2 @5-6`, on a register that starts as 0."""
    for written in text.split(", "):
        kind, values, times = written.split()
        *expected, value = map(int, values.split(">"))
        began, ended = times[1:].split("-")
        yield Operation("x", kind, value, int(began), None if ended == "?" else int(ended), *expected)


GOOD = {
    "a read during a write sees either value": "write 1 @0-9, read 0 @1-2, read 1 @3-4",
    "concurrent writes come in either order": "write 1 @0-3, write 2 @1-4, read 1 @5-6",
    "one of two swaps wins": "swap 0>1 @0-3, mismatch 0>2 @1-2, read 1 @4-5",
    "an unknown write never happens": "write 1 @0-?, read 0 @1-2, read 0 @8-9",
    "an unknown write happens late": "write 1 @0-?, write 2 @1-2, read 2 @3-4, read 1 @5-6",
    "an unknown write explains a mismatch": "write 1 @0-?, mismatch 0>2 @1-2",
}
BAD = {
    "a stale read": "write 1 @0-1, read 0 @2-3",
    "a read from the future": "read 1 @0-1, write 1 @2-3",
    "reads go back in time": "write 1 @0-9, read 1 @1-2, read 0 @3-4",
    "readers disagree on an order": "write 1 @0-3, write 2 @1-4, read 1 @5-6, read 2 @7-8",
    "two swaps win": "swap 0>1 @0-3, swap 0>2 @1-4",
    "a swap fails for no reason": "mismatch 0>1 @0-1",
    "a failed swap takes effect": "write 1 @0-1, mismatch 0>2 @2-3, read 2 @4-5",
    "an unknown write is seen and then lost": "write 1 @0-?, read 1 @1-2, read 0 @3-4",
    "an unknown write happens twice": "write 1 @0-?, read 1 @1-2, write 2 @3-4, read 1 @5-6",
    "an unknown swap ignores its condition": "write 1 @0-1, swap 0>2 @2-?, read 2 @3-4",
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_history_is_accepted(name):
    assert violations(parse(GOOD[name]), initial=0) == []


@pytest.mark.parametrize("name", BAD)
def test_a_bad_history_is_rejected(name):
    assert len(violations(parse(BAD[name]), initial=0)) == 1


def test_a_violation_names_the_first_result_that_cannot_be_explained():
    history = [*parse("write 1 @0-1, read 0 @2-3, read 7 @4-5"), Operation("y", "read", 0, 2, 3)]
    assert [(found.operation, found.possible) for found in violations(history, initial=0)] == [(history[1], {1})]


def has_an_order(history):
    """By the definition: some order of all answered operations, and of any others, respects time and the register."""
    for length in range(len(history) + 1):
        for order in itertools.permutations(history, length):
            values = itertools.accumulate(order, lambda value, operation: operation.leaves(value), initial=0)
            pairs = itertools.combinations(order, 2)
            if (
                all(operation.ended is None or operation in order for operation in history)
                and all(map(Operation.fits, order, values))
                and not any(later.ended is not None and later.ended < earlier.began for earlier, later in pairs)
            ):
                return True
    return False


def test_it_agrees_with_trying_every_order():
    draw, verdicts = random.Random(7), Counter()

    def operation(began):
        kind = draw.choice(["read", "write", "swap", "mismatch"])
        ended = None if draw.random() < 0.25 else began + draw.randrange(5)
        return Operation("x", kind, draw.randrange(3), began, ended, draw.randrange(3))

    for _ in range(400):
        history = [operation(began) for began in draw.sample(range(10), 5)]
        verdicts[is_good := has_an_order(history)] += 1
        assert (not violations(history, initial=0)) == is_good, history
    assert min(verdicts[True], verdicts[False]) > 100
