"""Running commands, and finding ports for servers."""

import random
import shlex
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path


class CommandError(Exception):
    """A command failed; the message holds what it printed."""


def run(
    *command: str | Path, stdin: str = "", seconds: float = 60, environment: Mapping[str, str] | None = None
) -> str:
    """Runs a command to its end and returns its standard output."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=seconds, env=environment)
    if done.returncode != 0:
        error = CommandError(done.stderr + done.stdout)
        error.add_note(f"`{shlex.join(map(str, command))}` exited with {done.returncode}")
        raise error
    return done.stdout


def free_ports(count: int) -> int:
    """The first of `count` free loopback ports in a row, below those that the kernel gives to clients."""
    for _ in range(100):
        first = random.randrange(12_000, 32_000 - count)
        with ExitStack() as held:
            try:
                for port in range(first, first + count):
                    held.enter_context(socket.socket()).bind(("127.0.0.1", port))
            except OSError:
                continue
        return first
    raise OSError(f"found no {count} free ports in a row")
