"""Waiting with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(
    what: str,
    probe: Callable[[], T | None],
    seconds: float = 30,
    *,
    interval: float = 0.1,
    ignore: tuple[type[Exception], ...] = (),
) -> T:
    """The first result of `probe` that is neither None nor False. Errors in `ignore` count as "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        cause = None
        try:
            result = probe()
            if result is not None and result is not False:
                return result
        except ignore as error:
            cause = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}") from cause
        time.sleep(interval)
