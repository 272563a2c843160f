"""The options for reading a SRC, which every command that has one takes alike."""

from __future__ import annotations

import inspect
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from poultrydata.cli.bundles import Command, bundled, keyword
from poultrydata.core.errors import InputError

Options = dict[str, Any]  # Keyword arguments for `load`; only those that the user gave.


def _option(name: str, kind: Any, flag: str, metavar: str | None, text: str) -> inspect.Parameter:
    option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading the labels")
    if kind is bool:
        return keyword(name, Annotated[bool, option], False)
    return keyword(name, Annotated[kind | None, option], None)


_PARAMETERS = (
    _option("format", str, "--format", "NAME", "Read only the labels in this format."),
    _option("images", Path, "--images", "DIR", "Where the images are, if not with the labels."),
    _option("classes", str, "--classes", "FILE|A,B", "The names that YOLO's class ids stand for."),
    _option("image_size", str, "--image-size", "WxH", "The size of images that are missing."),
    _option("encoding", str, "--encoding", "NAME", "The code page of text that is not UTF-8."),
    _option("skip_bad", bool, "--skip-bad", None, "Record files that cannot be read, and go on."),
    _option(
        "voc_origin", int, "--voc-origin", "0|1", "1 if VOC's pixels count from 1, in and out."
    ),
)


def options(command: Command) -> Command:
    """Give a command the reading options, which reach it together as its parameter `read`."""
    return bundled(command, "read", _PARAMETERS, _given)


def _given(values: dict[str, Any]) -> Options:
    read = {name: value for name, value in values.items() if value}
    if "image_size" in read:
        read["image_size"] = _size(read["image_size"])
    return read


def _size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"\s*(\d{1,9})(?:\s*[xX×*, ]\s*(\d{1,9}))?\s*", text)
    if sides is None:
        raise InputError(f"--image-size takes a size such as 1920x1080, not {text!r}.")
    return int(sides[1]), int(sides[2] or sides[1])
