"""A `ballast dev` cluster whose network can be cut.

It runs in a network namespace of its own, and a relay lets clients reach every node on the usual loopback ports.
The operator and each agent run under a group id of their own, by which the namespace's firewall tells whose
connection a packet belongs to. A cut drops packets silently and in both directions.
"""

import itertools
import os
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Self

from harness.dev import MAX_NODES, DevCluster
from harness.processes import CommandError, run

#: Stands for the operator among node ids.
OPERATOR = MAX_NODES
FIRST_GROUP_ID = 54_000

# `ballast dev` starts agents from the path that it was started from, so a script takes that path's place.
SUPERVISOR = """
set -e
path=$1 script=$2 binary=$3; shift 3
mount --bind "$binary" "$path"
exec 3<"$path"
mount --bind "$script" "$path"
exec setpriv --clear-groups --regid {group} /proc/self/fd/3 "$@"
"""
AGENT = """#!/bin/sh
for argument; do [ "$last" = --node ] && node=$argument; last=$argument; done
exec setpriv --clear-groups --regid $(({first_group} + node)) {binary} "$@"
"""


@cache
def why_cuts_cannot_run() -> str | None:
    """A reason to skip, or None."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "cutting the network needs root on Linux"
    for tool in ("ip", "iptables-restore", "nsenter", "setpriv", "unshare"):
        if not shutil.which(tool):
            return f"cutting the network needs `{tool}`"
    try:
        run("unshare", "--net", "--mount", "iptables-restore", stdin=_rules([]))
    except CommandError as error:
        return f"cutting the network needs namespaces with a firewall: {error}"
    return None


def _rules(severed: list[tuple[int, int]]) -> str:
    """A connection's mark has a bit for each party that has sent on it."""
    lines = ["*filter"]
    for party in range(OPERATOR + 1):
        lines.append(f"-A OUTPUT -m owner --gid-owner {FIRST_GROUP_ID + party} -j CONNMARK --or-mark {1 << party}")
    for one, other in severed:
        both = 1 << one | 1 << other
        lines.append(f"-A INPUT -m connmark --mark {both}/{both} -j DROP")
    return "\n".join([*lines, "COMMIT", ""])


class CuttableCluster(DevCluster):
    """Must be used as a context manager. Cuts also hold for nodes that restart or join meanwhile."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            relay = stack.enter_context(self._start_relay())
            assert relay.stdout and relay.stdout.readline(), "the relay did not start"
            self._inside = ["nsenter", f"--net=/proc/{relay.pid}/ns/net"]
            run(*self._inside, "ip", "link", "set", "lo", "up")
            self.heal()
            binary = shlex.quote(str(self.binary.resolve()))
            script = self._write("agent.sh", AGENT.format(first_group=FIRST_GROUP_ID, binary=binary))
            script.chmod(0o755)
            supervisor = ["sh", "-c", SUPERVISOR.format(group=FIRST_GROUP_ID + OPERATOR), "sh"]
            path = self._write("ballast", "")
            self.launcher = [*self._inside, "unshare", "--mount", *supervisor, str(path), str(script)]
            self.start()
            self._namespace = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._namespace:
            self.stop()

    def _start_relay(self) -> subprocess.Popen[bytes]:
        with ExitStack() as stack:
            ports = range(self.kafka_port, self.mongo_port + MAX_NODES)
            listeners = [stack.enter_context(socket.create_server(("127.0.0.1", port))).fileno() for port in ports]
            relay = Path(__file__).with_name("relay.py")
            command = ["unshare", "--net", sys.executable, "-I", str(relay), *map(str, listeners)]
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=listeners)

    def split(self, *sides: Collection[int]) -> None:
        """Replaces the present cut: no packet passes between two sides. A party on no side still reaches all."""
        pairs = (itertools.product(one, other) for one, other in itertools.combinations(sides, 2))
        severed = list(itertools.chain.from_iterable(pairs))
        assert all(one != other for one, other in severed), f"the sides overlap: {sides}"
        run(*self._inside, "iptables-restore", stdin=_rules(severed))

    def heal(self) -> None:
        self.split()

    @contextmanager
    def cut(self, *sides: Collection[int]) -> Iterator[None]:
        """Holds a `split`, such as `cut({0}, {1, 2, OPERATOR})`."""
        self.split(*sides)
        try:
            yield
        finally:
            self.heal()

    @contextmanager
    def isolated(self, *parties: int) -> Iterator[None]:
        """Cuts each of these off from all others. Clients still reach them."""
        with self.cut(*({party} for party in parties), set(range(OPERATOR + 1)) - set(parties)):
            yield
