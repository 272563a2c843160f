"""The record of what a command wrote, without which nothing is ever replaced."""

from __future__ import annotations

import os
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path

import ijson

from poultrydata.core.errors import InputError
from poultrydata.media.hashing import cache_folder, hash_file, hash_value
from poultrydata.media.json_pieces import Entries, json_pieces
from poultrydata.media.listing import RECEIPT, files_under


def file_receipt(path: Path, command: str) -> Path:
    """Exists if `command` wrote a file with this content. It is in the cache, not beside it."""
    return cache_folder("written") / hash_value([command, hash_file(path)])


def write_receipt(folder: Path, command: str) -> None:
    sizes = ((name, os.lstat(f"{folder}/{name}").st_size) for name in files_under(folder))
    with open(folder / RECEIPT, "wb") as file:
        file.writelines(json_pieces({"command": command, "sizes": Entries(dict, sizes)}))


def refuse_foreign_files(folder: Path, command: str) -> None:
    """Refuse a folder that holds anything but what `command` wrote, as it wrote it."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError("this is a file.", file=folder, fix="Give a folder for the output.")
    receipt = folder / RECEIPT
    finished = receipt.stat().st_mtime_ns if receipt.is_file() else 0
    with closing(_listed_sizes(receipt, command)) as sizes:
        for name in files_under(folder):
            if _is_label_cache(folder, name) and finished:
                continue
            # The receipt and the folder are in the same order, so one pass over each will do.
            size = next((size for listed, size in sizes if listed == name), None)
            status = os.lstat(f"{folder}/{name}")
            if size is None:
                cause = f"it holds {name}, which `{command}` did not write."
            elif status.st_size != size or status.st_mtime_ns > finished:
                cause = f"{name} was changed after `{command}` wrote it."
            else:
                continue
            fix = "Choose a new or empty folder for the output."
            raise InputError(cause, file=folder, fix=fix)


def _listed_sizes(receipt: Path, command: str) -> Generator[tuple[str, int], None, None]:
    with suppress(FileNotFoundError, ijson.JSONError, UnicodeError), open(receipt, "rb") as file:
        if next(ijson.items(file, "command"), None) == command:
            file.seek(0)
            yield from ijson.kvitems(file, "sizes")


def _is_label_cache(folder: Path, name: str) -> bool:
    """Ultralytics leaves one beside each folder of labels that it trains on."""
    is_named_so = name.startswith("labels") and name.endswith(".cache")
    return is_named_so and (folder / name.removesuffix(".cache")).is_dir()
