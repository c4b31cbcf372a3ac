"""Passes connections from inherited listeners to the same ports in this process's network namespace.

It ends when its input closes, and the namespace goes with its last process.
"""

import asyncio
import socket
import sys
from contextlib import closing, suppress
from functools import partial


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with closing(target), suppress(OSError):
        while data := await source.read(1 << 18):
            target.write(data)
            await target.drain()


async def _relay(port: int, outer_reader: asyncio.StreamReader, outer_writer: asyncio.StreamWriter) -> None:
    with closing(outer_writer), suppress(OSError):
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_copy(outer_reader, inner_writer), _copy(inner_reader, outer_writer))


async def _serve(descriptors: list[int]) -> None:
    for listener in (socket.socket(fileno=descriptor) for descriptor in descriptors):
        await asyncio.start_server(partial(_relay, listener.getsockname()[1]), sock=listener)
    print("relaying", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve([int(argument) for argument in sys.argv[1:]]))
