"""Decides whether a history of reads, writes and compare-and-sets is linearizable, one register at a time.

It sweeps the calls and returns in order of time, and keeps every state that the register can be in. An operation is
put in the order only when a return forces that, so the states stay few.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Operation:
    """A `mismatch` is a compare-and-set that found another value than `expected`, and changed nothing."""

    register: Hashable
    kind: Literal["read", "write", "swap", "mismatch"]
    #: What was read or written.
    value: Hashable
    began: float
    #: None if the outcome is unknown: it may take effect at any later time, or never.
    ended: float | None
    expected: Hashable = None

    def fits(self, value: Hashable) -> bool:
        match self.kind:
            case "read":
                return value == self.value
            case "write":
                return True
            case "swap":
                return value == self.expected
            case "mismatch":
                return value != self.expected

    def leaves(self, value: Hashable) -> Hashable:
        return self.value if self.kind in ("write", "swap") else value


@dataclass(frozen=True)
class Violation:
    """No order of the operations so far explains the result of this one."""

    operation: Operation
    #: What the register could hold, but for the operations that were still running.
    possible: frozenset[Hashable]


#: The register's value, the running operations that have taken effect, and those of unknown outcome that have.
State = tuple[Hashable, frozenset[int], frozenset[int]]


class _States:
    """Of two states that differ in nothing else, the one that has used up more unknown outcomes is of no use."""

    def __init__(self) -> None:
        self._used: defaultdict[tuple[Hashable, frozenset[int]], list[frozenset[int]]] = defaultdict(list)

    def add(self, state: State) -> bool:
        value, early, used = state
        rivals = self._used[value, early]
        if any(rival <= used for rival in rivals):
            return False
        rivals[:] = [used, *(rival for rival in rivals if not used <= rival)]
        return True

    def all(self) -> list[State]:
        return [(value, early, used) for (value, early), rivals in self._used.items() for used in rivals]


def violations(history: Iterable[Operation], initial: Hashable = None) -> list[Violation]:
    """The first violation on each register. Registers that are each linearizable are so together."""
    registers: defaultdict[Hashable, list[Operation]] = defaultdict(list)
    for operation in history:
        registers[operation.register].append(operation)
    return [found for operations in registers.values() if (found := _first_violation(operations, initial))]


def _first_violation(operations: list[Operation], initial: Hashable) -> Violation | None:
    calls = [(operation.began, False, index) for index, operation in enumerate(operations)]
    returns = [(it.ended, True, index) for index, it in enumerate(operations) if it.ended is not None]
    states: list[State] = [(initial, frozenset(), frozenset())]
    running: dict[int, Operation] = {}
    # At equal times calls come first, so the operations count as concurrent.
    for _, is_return, index in sorted(calls + returns):
        if not is_return:
            running[index] = operations[index]
            continue
        before, states = states, _after_return(states, running, index)
        if not states:
            return Violation(operations[index], frozenset(value for value, _, _ in before))
        del running[index]
    return None


def _after_return(states: list[State], running: dict[int, Operation], returning: int) -> list[State]:
    seen, reached = _States(), _States()
    queue = deque(filter(seen.add, states))
    while queue:
        value, early, used = queue.popleft()
        if returning in early:
            reached.add((value, early - {returning}, used))
            continue
        for index, operation in running.items():
            if index not in early and index not in used and operation.fits(value):
                is_unknown = operation.ended is None
                taken = (early, used | {index}) if is_unknown else (early | {index}, used)
                if seen.add(state := (operation.leaves(value), *taken)):
                    queue.append(state)
    return reached.all()
