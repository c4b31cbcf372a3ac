"""Uses an object that lives in another process, so that it can live in another network namespace."""

import os
import pickle
import select
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

T = TypeVar("T")
CALL_SECONDS = 240


class RemoteError(Exception):
    """The other process raised; the message is its traceback."""


class _Proxy:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self._exchange((method, arguments, keywords))

    def _exchange(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        if not select.select([self._process.stdout], [], [], CALL_SECONDS)[0]:
            raise TimeoutError(f"waited {CALL_SECONDS} s for {request}")
        failure, result = pickle.load(self._process.stdout)
        if failure:
            raise RemoteError(failure)
        return result


@contextmanager
def remote(prefix: list[str], create: Callable[[], AbstractContextManager[T]]) -> Iterator[T]:
    """Enters `create()` in a Python process run under the command `prefix`. Only its methods can be used."""
    path = f"PYTHONPATH={Path(__file__).resolve().parents[1]}"
    command = [*prefix, "env", path, sys.executable, "-B", "-m", "harness.remote"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            proxy = _Proxy(process)
            proxy._exchange(create)
            yield cast(T, proxy)
        finally:
            with suppress(PermissionError):  # Under sudo, it ends when its input closes.
                process.terminate()


def _serve() -> None:
    def answer(work: Callable[[], object]) -> None:
        reply: tuple[str | None, object]
        try:
            reply = (None, work())
        except Exception:
            reply = (traceback.format_exc(), None)
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    contexts: list[Any] = []
    try:
        create = pickle.load(sys.stdin.buffer)
        answer(lambda: contexts.append(create().__enter__()))
        while True:
            method, arguments, keywords = pickle.load(sys.stdin.buffer)
            answer(partial(getattr(contexts[0], method), *arguments, **keywords))
    except EOFError:
        os._exit(0)  # The caller is gone, so there is no reason to wait for the object's threads.


if __name__ == "__main__":
    _serve()
