"""Large files, while nodes are killed."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from gridfs import GridFSBucket
from pymongo.errors import ConnectionFailure

from harness import manifests
from harness.clients import mongo_client

MEBIBYTE = 1 << 20
NODE_MEBIBYTES = 512
NOISE = random.Random(1).randbytes(MEBIBYTE)

pytestmark = pytest.mark.manifest(manifests.storage_cluster(shards=1))


def block(number):
    """Each mebibyte of the file is unlike the others, and cannot be compressed."""
    return NOISE[number:] + NOISE[:number]


def leader(cluster):
    return cluster.status()["shards"][0]["leader"]


def peak_mebibytes(cluster):
    reports = (Path(f"/proc/{pid}/status").read_text() for pid in cluster.node_pids().values())
    return max(int(re.search(r"VmHWM:\s*(\d+) kB", report)[1]) for report in reports) >> 10


@pytest.mark.parametrize("blocks", [128, pytest.param(2048, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
def test_a_file_goes_in_and_comes_out_while_its_leader_is_killed(own, blocks):
    peaks = []

    def killing_midway(victim):
        """The numbers of the blocks. The node dies during the third quarter of the transfer."""
        with ThreadPoolExecutor(1) as thread:
            yield from range(blocks // 2)
            peaks.append(peak_mebibytes(own))
            killed = thread.submit(own.kill_node, victim)
            yield from range(blocks // 2, blocks * 3 // 4)
            killed.result()
        yield from range(blocks * 3 // 4, blocks)
        own.wait_until_balanced(600)
        peaks.append(peak_mebibytes(own))

    with mongo_client(own.mongo_uri) as client, GridFSBucket(client.media).open_upload_stream("film") as upload:
        for number in killing_midway(leader(own)):
            upload.write(block(number))
    victim = leader(own)
    with mongo_client(f"mongodb://127.0.0.1:{own.mongo_port + (victim + 1) % 3}") as client:
        download = GridFSBucket(client.media).open_download_stream_by_name("film")
        assert [number for number in killing_midway(victim) if download.read(MEBIBYTE) != block(number)] == []
        assert (download.read(), download.length) == (b"", blocks * MEBIBYTE)
    assert max(peaks) < NODE_MEBIBYTES


def test_a_download_can_go_on_from_where_it_was_when_its_agent_dies(own):
    """As with a mongos: a driver sends `getMore` only to the server that opened the cursor, and never repeats it."""
    film = b"".join(map(block, range(64)))
    with mongo_client(f"mongodb://127.0.0.1:{own.mongo_port}") as client:
        bucket = GridFSBucket(client.media)
        download = bucket.open_download_stream(bucket.upload_from_stream("film", film))
        start = download.read(MEBIBYTE)
        own.kill_node(0)
        # A driver that has already noticed waits for the agent instead, and opens a new cursor by itself.
        with suppress(ConnectionFailure):
            assert start + download.read() == film
        download.seek(len(start))
        assert start + download.read() == film
