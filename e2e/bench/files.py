"""GridFS, through pymongo with its default block size."""

import itertools
from dataclasses import dataclass
from functools import partial

from gridfs import GridFSBucket

from bench.documents import collection_of, timed
from bench.queries import HALF
from bench.workload import Bucket, Round, Share, Target, Workload, expect, noise


def _bucket(target: Target) -> GridFSBucket:
    return GridFSBucket(collection_of(target).database, target.name)


@dataclass(frozen=True)
class Upload:
    file_bytes: int

    def connect(self, target: Target, share: Share) -> Round:
        bucket, numbers = _bucket(target), itertools.count()

        def request(number: int) -> None:
            bucket.upload_from_stream_with_id(number, f"file-{number}", noise(number, self.file_bytes))

        return lambda: [timed(partial(request, next(numbers))) for _ in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        bucket = _bucket(target)
        for number in range(operations):
            _compare(bucket, number, self.file_bytes)


@dataclass(frozen=True)
class Download:
    file_bytes: int

    def connect(self, target: Target, share: Share) -> Round:
        Upload(self.file_bytes).connect(target, share)()
        compare = partial(_compare, _bucket(target), size=self.file_bytes)
        return lambda: [timed(partial(compare, number)) for number in range(share.operations)]

    def verify(self, target: Target, operations: int) -> None:
        """Each file has been compared."""


def _compare(bucket: GridFSBucket, number: int, size: int) -> None:
    expect(f"file {number}", bucket.open_download_stream(number).read(), noise(number, size))


WORKLOADS = [
    Workload(
        f"gridfs-{verb}-{label}",
        f"{verb} files of {title}",
        Bucket(),
        driver(size),
        count,
        operation_bytes=size,
        table="GridFS",
        cpu_share=HALF,
    )
    for verb, driver in (("upload", Upload), ("download", Download))
    for label, title, size, count in (("small", "50 KB", 50_000, 200), ("large", "16 MB", 16_000_000, 8))
]
