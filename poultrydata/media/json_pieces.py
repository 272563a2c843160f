"""Writing a JSON object whose members may be too long to hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import msgspec

_ENTRIES_AT_ONCE = 1000


class Entries(NamedTuple):
    """The items of a `list`, or the pairs of a `dict`, which is never built."""

    kind: type[list[Any] | dict[str, Any]]
    entries: Iterable[Any]


def json_pieces(members: Mapping[str, object]) -> Iterator[bytes]:
    """The object as indented JSON. Each member's `Entries` are read only when its turn comes."""
    for number, (key, value) in enumerate(members.items()):
        yield b",\n" if number else b"{\n"
        if not isinstance(value, Entries):
            yield _member(key, value)
            continue
        entries, closing = iter(value.entries), b""
        while batch := value.kind(islice(entries, _ENTRIES_AT_ONCE)):
            opening, _, rest = _member(key, batch).partition(b"\n")
            yield b",\n" if closing else opening + b"\n"
            body, _, closing = rest.rpartition(b"\n")
            yield body
        yield b"\n" + closing if closing else _member(key, value.kind())
    yield b"\n}\n"


def _member(key: str, value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode({key: value}), indent=1)[2:-2]
