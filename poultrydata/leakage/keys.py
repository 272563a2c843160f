"""Keys: a text for each image, which those that belong together share. "" says nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from poultrydata.core.errors import InputError, suggest

Keys = NDArray[np.object_]


def as_keys(texts: Iterable[str]) -> Keys:
    return np.fromiter(texts, object)


def no_keys(count: int) -> Keys:
    return np.full(count, "", dtype=object)


def mapped(function: Callable[[str], str], keys: Keys) -> Keys:
    """`function` of each key, called once for equal ones."""
    codes, distinct = pd.factorize(keys)
    return as_keys(map(function, distinct))[codes]


def column_keys(images: pd.DataFrame, column: str) -> Keys:
    """A column's values as text, with "" for those that are missing."""
    if column not in images:
        raise InputError(
            f"There is no column called {column!r}.",
            fix=f"{suggest(column, map(str, images.columns))} Add columns in samples.csv.",
        )
    codes, values = pd.factorize(images[column])
    texts = [
        f"{value:.15g}" if isinstance(value, float) else str(value).strip() for value in values
    ]
    return as_keys([*texts, ""])[codes]


def first_of(columns: Sequence[Keys], count: int) -> Keys:
    """Each image's first key that says something."""
    first = no_keys(count)
    for keys in reversed(columns):
        np.copyto(first, keys, where=keys != "")
    return first


def giving_way(guess: Keys, surer: Keys) -> Keys:
    """`guess`, less the images that surer evidence puts in several recordings of one guess."""
    if not (guess.any() and surer.any()):
        return guess
    both = np.flatnonzero((guess != "") & (surer != ""))
    kept = guess.copy()
    kept[both[clashes(guess[both], 0, surer[both])]] = ""
    return kept


def clashes(keys: NDArray[Any], places: NDArray[Any] | int, owners: NDArray[Any]) -> NDArray[Any]:
    """Whether each image's key has a place, such as a frame number, that two owners claim."""
    key, owner = pd.factorize(keys)[0], pd.factorize(owners)[0]
    claims = pd.DataFrame({"key": key, "place": places, "owner": owner}).drop_duplicates()
    return np.isin(key, claims["key"][claims.duplicated(["key", "place"])])
