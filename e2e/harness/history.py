"""Compares what a client was told about its writes with what can be read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass
class History:
    """The writes to one ordered place, such as a partition. They are numbered from 0, in the order of sending."""

    sent: int = 0
    #: When each acknowledgement came, by `time.monotonic`. Any other write has an unknown outcome.
    acknowledged: dict[int, float] = field(default_factory=dict)

    def next_number(self) -> int:
        self.sent += 1
        return self.sent - 1

    def violations(self, read: list[int]) -> list[str]:
        """Empty if every acknowledged write was read once and in order, and every other one at most once."""
        counts = Counter(read)
        confirmed = [number for number in counts if number in self.acknowledged]
        found = {
            "lost": [number for number in self.acknowledged if number not in counts],
            "duplicated": [number for number, count in counts.items() if count > 1],
            "out of order": [later for earlier, later in pairwise(confirmed) if later < earlier],
            "never sent": [number for number in counts if not 0 <= number < self.sent],
        }
        return [f"{len(numbers)} {fault}: {numbers[:10]}" for fault, numbers in found.items() if numbers]

    def is_acknowledged_from(self, number: int, count: int) -> bool:
        """Whether `count` of the writes from `number` on have been acknowledged."""
        return sum(later in self.acknowledged for later in range(number, self.sent)) >= count


def longest_gap(histories: Iterable[History], since: float) -> float:
    """The most seconds between two acknowledgements in one history, of those pauses that ended after `since`."""
    pauses = (pause for history in histories for pause in pairwise(sorted(history.acknowledged.values())))
    return max(end - start for start, end in pauses if end > since)
