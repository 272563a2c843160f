"""The options for reading a SRC, which every command that has one takes alike."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from poultrydata.core.errors import InputError

Options = dict[str, Any]  # Keyword arguments for `load`; only those that the user gave.


def _option(name: str, kind: Any, flag: str, metavar: str | None, text: str) -> inspect.Parameter:
    option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading the labels")
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind if kind is bool else kind | None, option],
    )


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


def options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which reach it together as its parameter `read`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {parameter.name: arguments.pop(parameter.name) for parameter in _PARAMETERS}
        read = {name: value for name, value in given.items() if value}
        if "image_size" in read:
            read["image_size"] = _size(read["image_size"])
        command(**arguments, read=read)

    signature = inspect.signature(command, eval_str=True)
    own = [parameter for name, parameter in signature.parameters.items() if name != "read"]
    run.__signature__ = signature.replace(parameters=[*own, *_PARAMETERS])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in (*own, *_PARAMETERS)}
    return run


def _size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"\s*(\d{1,9})(?:\s*[xX×*, ]\s*(\d{1,9}))?\s*", text)
    if sides is None:
        raise InputError(f"--image-size takes a size such as 1920x1080, not {text!r}.")
    return int(sides[1]), int(sides[2] or sides[1])
