"""Clients that race with each other."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness.waiting import wait_for


@contextmanager
def repeating(*steps: Callable[[int], object]) -> Iterator[tuple[list[int], Callable[[int], None]]]:
    """Calls each step with 1, 2, ... in a thread of its own. Gives the number of calls that each has finished."""
    stopping, counts = threading.Event(), [0] * len(steps)

    def repeat(index: int) -> None:
        while not stopping.is_set():
            steps[index](counts[index] + 1)
            counts[index] += 1

    with ThreadPoolExecutor(len(steps)) as pool:
        running = [pool.submit(repeat, index) for index in range(len(steps))]

        def advance(calls: int) -> None:
            goals = [count + calls for count in counts]
            wait_for(
                f"{calls} more calls of each step",
                lambda: any(step.done() for step in running) or all(map(int.__ge__, counts, goals)),
                90,
            )
            for step in running:
                if step.done():
                    step.result()

        try:
            yield counts, advance
        finally:
            stopping.set()
    for step in running:
        step.result()
