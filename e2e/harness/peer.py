"""What the Kafka and MongoDB peers share: named server processes that can be killed and started again."""

import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from harness.processes import CommandError
from harness.waiting import wait_for


class Peer:
    """Keeps its data, and a log for each server, in `folder`. As a context manager it starts and stops them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._commands: dict[str, Sequence[str]] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def pids(self) -> list[int]:
        return [process.pid for process in self._running.values()]

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def revive(self) -> None:
        """Starts every server that is not running."""
        for name, command in self._commands.items():
            if name not in self._running:
                with self._log(name).open("ab") as log:
                    self._running[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def stop(self) -> None:
        """SIGKILL: the data is not used again, and the last member of a quorum can take long to stop cleanly."""
        for name in list(self._running):
            self.kill(name)

    def _start(self) -> None:
        raise NotImplementedError

    def _launch(self, name: str, command: Sequence[str]) -> None:
        self._commands[name] = command
        self.revive()

    def _wait_for(self, what: str, condition: Callable[[], bool]) -> None:
        """Fails at once, with its log, when a server has exited."""

        def holds() -> bool:
            for name, process in self._running.items():
                if process.poll() is not None:
                    printed = self._log(name).read_text(errors="replace")[-3000:]
                    raise CommandError(f"{name} exited with {process.returncode}:\n{printed}")
            return condition()

        wait_for(what, holds, 180, interval=0.2)

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"
