"""The videos and the copies that names tell, given the folders that they are in."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poultrydata.leakage.keys import Keys, as_keys, clashes, no_keys
from poultrydata.leakage.names import SEPARATORS, Form
from poultrydata.leakage.sequences import Names
from poultrydata.leakage.words import CHANGE_WORDS, SPLIT_WORDS, VERSION_WORDS, words

_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_COUNTER = re.compile(r"\d{1,6}[-_ ]")


def named_videos(names: Names, where: Keys, classes: Collection[str]) -> tuple[Keys, Keys]:
    """The videos that names tell for sure, and those that only a prefix and a number suggest.

    Args:
        where: The part of each image's folder that tells something.
    """
    rows = np.flatnonzero(names.form >= Form.NUMBERED)
    places, where = names.place[rows], where[rows]
    videos = _respelt(names.video[rows], places, classes)
    if where.any():  # Two farms may each have a "video1". It is one only if no frames clash.
        apart = clashes(videos, places, where) & (where != "")
        videos[apart] = where[apart] + "/" + videos[apart]
    codes = pd.factorize(videos)[0]
    is_sure = np.isin(codes, codes[names.form[rows] == Form.FRAME])
    sure, numbered = no_keys(len(names.form)), no_keys(len(names.form))
    sure[rows[is_sure]], numbered[rows[~is_sure]] = videos[is_sure], videos[~is_sure]
    return sure, numbered


def _respelt(videos: Keys, places: NDArray[np.float64], classes: Collection[str]) -> Keys:
    """One name for a video that was spelt in several ways, such as `Pen 1` and `thermal_pen-1`."""
    codes, spellings = pd.factorize(videos)
    marks = _any_word(VERSION_WORDS | {rf"{word}\d*" for word in CHANGE_WORDS})
    spellings = _merged(spellings, lambda video: marks.sub("", video))

    # train_pen1 and test_pen1 are one video, and so are 1_pen1 and 2_pen1 if that counts images.
    # But each split or class may also have numbered its own videos, and then frames clash.
    tags = _any_word(SPLIT_WORDS.union(*map(words, classes)))
    lone = set(spellings[np.bincount(codes, minlength=len(spellings)) == 1])

    def untagged(video: str) -> str:
        counter = _COUNTER.match(video) if video in lone else None
        bare = tags.sub("", video[counter.end() :] if counter else video)
        return bare if words(bare) else video

    joined = _merged(spellings, untagged)
    if (joined == spellings).all():
        return spellings[codes]
    known = np.where(places == -1, -np.arange(len(places)) - 0.1, places)  # No place, no clash.
    return np.where(
        clashes(joined[codes], known, spellings[codes]), spellings[codes], joined[codes]
    )


def _any_word(choices: Collection[str]) -> re.Pattern[str]:
    longest_first = "|".join(sorted(choices, key=len, reverse=True))
    return re.compile(rf"(?<![^\W\d_])(?:{longest_first})(?![^\W\d_])[-_. ]?", re.I)


def _merged(spellings: Keys, shorten: Callable[[str], str]) -> Keys:
    """A common name for those that, shortened, differ only in case and separators."""
    given: list[str] = spellings.tolist()
    short = {video: shorten(video).strip(SEPARATORS) or video for video in given}
    alike = defaultdict(list)
    for video, text in short.items():
        alike[" ".join(_TOKEN.findall(text.lower()))].append(video)
    common: dict[str, str] = {}
    for videos in alike.values():
        if len(videos) > 1:
            common |= dict.fromkeys(videos, min(short[video] for video in videos))
    return as_keys(common.get(video, video) for video in given)


def unnamed_videos(names: Names, folders: Keys, scopes: Keys, homes: Keys) -> Keys:
    """`frame_0`, `frame_10` and so on are one video, unless their numbers start again."""
    keys = no_keys(len(folders))
    rows_of = defaultdict(list)
    for row in np.flatnonzero((names.form == Form.UNNAMED) & (homes == "")).tolist():
        rows_of[scopes[row]].append(row)
    for scope, rows in rows_of.items():
        spellings = {re.split(r"(?<=\d)\D", original)[0] for original in names.original[rows]}
        if len(spellings) > len(set(names.frame[rows])):
            continue  # frame01 beside frame001: files of several videos, renamed to fit one folder.
        placed = {(folders[row], names.frame[row]) for row in rows if not names.copied[row]}
        smallest = min(Counter(folder for folder, _ in placed).values(), default=0)
        repeats = len(placed) - len({frame for _, frame in placed})
        for row in rows:
            owner = folders[row] if repeats >= max(smallest, 2) else scope
            keys[row] = f"{owner}/frames".lstrip("/")
    return keys


def named_copies(names: Names, folders: Keys, where: Keys) -> Iterator[tuple[str, Keys]]:
    """For each kind of mark, a key that the copies which have it share with their original."""
    for evidence in sorted(set(names.copied) - {""}):
        copied = set(names.original[names.copied == evidence])
        candidates = np.flatnonzero((names.copied == evidence) | (names.copied == "")).tolist()
        rows = [row for row in candidates if names.original[row] in copied]
        keys = no_keys(len(folders))
        for row in rows:
            keys[row] = f"{where[row]}/{names.original[row]}".lstrip("/")
        # Where numbering starts again in each folder, a copy belongs to the original beside it.
        originals = Counter(keys[row] for row in rows if not names.copied[row])
        for row in rows:
            if originals[keys[row]] > 1:
                keys[row] = f"{folders[row]}/{names.original[row]}"
        yield evidence, keys
