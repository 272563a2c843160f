"""What a folder's name says about the recording that it holds."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from poultrydata.leakage.words import (
    CHANGE_WORDS,
    HEAP_WORDS,
    SPLIT_WORDS,
    SUBJECT_WORDS,
    has_digit,
    names_a_video,
    words,
)

_NO_RECORDING = HEAP_WORDS | SUBJECT_WORDS | CHANGE_WORDS
# Recorders file their snapshots by day, hour and minute. A minute is no recording of its own.
_MINUTE = re.compile(r"(20\d\d[-_./]?[01]\d[-_./]?[0-3]\d(?:/[^/]+){0,2})/[0-2]\d/[0-5]\d$")
_STOCK_NAMES = re.compile(
    r"voc\d{4}|(coco|images?)20\d\d|img1|\.*|[a-z]:|(extracted.|video.|all.)?frames?"
    r"|(part|chunk|shard|fold|subset)[-_ ]?\d+|(images|labels|dataset)[-_ ](v\d|\d+x\d+|640|1280)"
    r"|1\d\d(canon|apple|media|gopro|andro|nikon|msdcf|olymp|_fuji|_pana|_flir)"  # Memory cards.
)


class Place(NamedTuple):
    """A folder, cut at the level that names a split.

    Attributes:
        scope: What lies above. A folder that holds splits is a dataset, not a recording, unless
            its name says that it is a video's.
        recording: What lies below, less the levels that name only a kind of file or a class.
    """

    scope: str
    recording: str


def read_folder(folder: str, classes: Collection[str]) -> Place:
    """Read a folder's path. `classes` are the dataset's class names, in lower case."""
    levels = [level for level in re.split(r"[/\\]", _MINUTE.sub(r"\1", folder)) if level]
    below = max((i + 1 for i, level in enumerate(levels) if _names_a_split(level)), default=0)
    scope = _telling([level for level in levels[:below] if not _names_a_split(level)], classes)
    recording = _telling(levels[below:], classes)
    if not recording and names_a_video(scope):
        return Place("", scope)
    return Place(scope, recording)


def _telling(levels: list[str], classes: Collection[str]) -> str:
    return "/".join(level for level in levels if _is_telling(level.lower(), classes))


def _is_telling(level: str, classes: Collection[str]) -> bool:
    if _STOCK_NAMES.fullmatch(level) or level in _NO_RECORDING:
        return False
    if level in classes and not level.isdigit():
        return False
    return has_digit(level) or not _NO_RECORDING.issuperset(words(level))  # images2 is no images1.


def _names_a_split(level: str) -> bool:
    found = set(words(level))
    return bool(found & SPLIT_WORDS) and found <= SPLIT_WORDS | _NO_RECORDING | {"frames"}
