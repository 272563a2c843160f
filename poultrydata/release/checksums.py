"""Hashing many files on all cores, and the lines of `SHA256SUMS`."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from poultrydata.core.parallel import parallel_map
from poultrydata.core.progress import progress
from poultrydata.media.hashing import hash_file
from poultrydata.release.lock import LOCK

_LARGEST_BATCH = 256
_SUM_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")


def hash_each(
    files: Iterable[tuple[str, str]], description: str, total: int, workers: int | None = None
) -> Iterator[tuple[str, str]]:
    """For each name and path in turn, the name and the file's SHA-256."""
    # Label files are so small that handing each to a thread would cost more than hashing it.
    size, waiting = min(_LARGEST_BATCH, 1 + total // _LARGEST_BATCH), iter(files)
    batches = iter(lambda: list(islice(waiting, size)), [])
    hashed = parallel_map(
        lambda batch: [(name, hash_file(path)) for name, path in batch], batches, workers=workers
    )
    return progress((pair for batch in hashed for pair in batch), description, total)


def sum_lines(outputs: Iterable[tuple[str, str]], lock_hash: str) -> Iterator[bytes]:
    """The lines that `sha256sum --check` reads, from outputs in the order of their names."""
    for name, digest in heapq.merge(outputs, [(LOCK, lock_hash)]):
        yield f"{digest}  {name}\n".encode()


def read_sums(path: Path) -> Iterator[tuple[str, str]]:
    """Each name and its SHA-256; none if there is no such file."""
    if path.is_file():
        with open(path, encoding="utf-8", errors="replace") as file:
            yield from ((line[2], line[1]) for line in map(_SUM_LINE.match, file) if line)
