"""Which images a network has seen. Its weights remember, so that no study tests it on them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import msgspec

from poultrydata.core.errors import InputError, require_extra
from poultrydata.detectors.blueprint import METADATA_KEY

_DIGITS = 14


class _Exposure(msgspec.Struct):
    seen: frozenset[str] | None = None


def fingerprints(hashes: Iterable[str]) -> list[str]:
    """As much of each image's SHA-256 as tells millions of them apart."""
    return [digest[:_DIGITS] for digest in hashes]


def images_seen(weights: Path) -> frozenset[str] | None:
    """The fingerprints of its training and validation images, or None if it does not say."""
    if weights.suffix.lower() != ".safetensors":
        return None
    try:
        return msgspec.json.decode(read_metadata(weights)[METADATA_KEY], type=_Exposure).seen
    except (KeyError, RecursionError, msgspec.DecodeError):
        return None  # Loading them will say what is wrong.


def read_metadata(weights: Path) -> dict[str, str]:
    """The text in the header of a `.safetensors` file."""
    require_extra("train", "safetensors")
    import safetensors

    try:
        with safetensors.safe_open(weights, "numpy") as file:
            return file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise InputError(f"these weights are damaged ({error}).", file=weights) from None
