"""CPU time and memory of processes, as Linux counts them."""

import ctypes
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

QUIET_CORES = 0.15
LIBC = ctypes.CDLL(None)


@dataclass(frozen=True, order=True)
class Memory:
    """Bytes. The proportional size counts a page that the processes share only once."""

    resident: int
    proportional: int


def cpu_seconds(pids: Sequence[int]) -> float:
    """User and system time of all threads. /proc has only 10 ms ticks, too coarse for a cheap round."""
    total = 0.0
    for pid in pids:
        clock = ctypes.c_int()
        if error := LIBC.clock_getcpuclockid(pid, ctypes.byref(clock)):
            raise OSError(error, f"process {pid} has no CPU clock: {os.strerror(error)}")
        total += time.clock_gettime(clock.value)
    return total


def jit_seconds(pids: Sequence[int]) -> float:
    """The CPU time of the JVMs' compiler threads."""
    nanoseconds = 0
    for thread in (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()):
        with suppress(FileNotFoundError, ProcessLookupError):
            if "CompilerThre" in (thread / "comm").read_text():
                nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def cores_used(pids: Sequence[int], seconds: float) -> float:
    before = cpu_seconds(pids)
    time.sleep(seconds)
    return (cpu_seconds(pids) - before) / seconds


def wait_until_quiet(pids: Sequence[int], seconds: float = 3) -> None:
    """Lets servers finish what they put off, such as a slower follower's copy or a flush."""
    deadline = time.monotonic() + seconds
    while cores_used(pids, 0.05) > QUIET_CORES and time.monotonic() < deadline:
        pass


def memory(pids: Sequence[int]) -> Memory:
    rows = [line.split() for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()]
    resident, proportional = (sum(int(row[1]) * 1024 for row in rows if row[0] == key) for key in ("Rss:", "Pss:"))
    return Memory(resident, proportional)
