"""Runs each client in a process of its own, connected once and kept for all rounds."""

import multiprocessing
import traceback
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Self

from bench.workload import Driver, PreparedRound, Share, Target

ROUND_LIMIT_SECONDS = 300

# A plain fork would copy a process in which client libraries have threads running.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["bench.compaction", "bench.files", "bench.transactions"])


class ClientError(Exception):
    """A client failed; the message is its traceback."""


class Clients:
    def __init__(self, driver: Driver, target: Target, count: int, operations_each: int) -> None:
        self.operations = count * operations_each
        self._arguments = [(driver, target, Share(client, operations_each)) for client in range(count)]
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []

    def __enter__(self) -> Self:
        try:
            for arguments in self._arguments:
                ours, theirs = CONTEXT.Pipe()
                process = CONTEXT.Process(target=_serve, args=(theirs, *arguments), daemon=True)
                process.start()
                theirs.close()
                self._processes.append(process)
                self._pipes.append(ours)
            self._collect()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
            process.join()

    def pids(self) -> list[int]:
        return [process.pid for process in self._processes if process.pid]

    def prepare_round(self) -> None:
        self._step()

    def run_round(self) -> list[float]:
        """Follows `prepare_round`."""
        return self._step()

    def _step(self) -> list[float]:
        for pipe in self._pipes:
            pipe.send(None)
        return self._collect()

    def _collect(self) -> list[float]:
        latencies: list[float] = []
        for pipe in self._pipes:
            if not pipe.poll(ROUND_LIMIT_SECONDS):
                raise ClientError(f"a client did not finish within {ROUND_LIMIT_SECONDS} s")
            answer = pipe.recv()
            if isinstance(answer, ClientError):
                raise answer
            latencies += answer
        return latencies


def _serve(pipe: Connection, driver: Driver, target: Target, share: Share) -> None:
    try:
        run_round = driver.connect(target, share)
        pipe.send([])
        while True:
            pipe.recv()
            if isinstance(run_round, PreparedRound):
                run_round.prepare()
            pipe.send([])
            pipe.recv()
            pipe.send(run_round())
    except (EOFError, KeyboardInterrupt):
        return
    except Exception:
        pipe.send(ClientError(traceback.format_exc()))
