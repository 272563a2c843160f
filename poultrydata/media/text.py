"""Text from files: Unicode, or else a code page of Windows."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

from poultrydata.core.errors import InputError

# Chinese, Korean, Japanese; Western, Central European, Turkish, Cyrillic, Greek, Arabic, Thai.
CODE_PAGES = (
    "gb18030",
    "cp950",
    "cp949",
    "cp932",
    "cp1252",
    "cp1250",
    "cp1254",
    "cp1251",
    "cp1253",
    "cp1256",
    "cp874",
)

# A job that knows more than a file's bytes do sets this, to name the code page of each file.
code_page_of: ContextVar[Callable[[bytes, str], str] | None] = ContextVar("code_page", default=None)


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a file, without its byte order mark."""
    return decode_text(Path(path).read_bytes(), path)


def decode_text(data: bytes, file: str | os.PathLike[str], declared: str | None = None) -> str:
    """The text in `data`, which came from `file`. `declared` counts if that is not Unicode."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        choose = code_page_of.get()
        encoding = declared or (choose(data, os.fspath(file)) if choose else guess_code_page(data))
    try:
        return data.decode(encoding)
    except (UnicodeError, LookupError):
        cause = f"this is not text in UTF-8, or in {encoding}."
        raise InputError(cause, file=file, fix="Save it as UTF-8.") from None


def guess_code_page(data: bytes) -> str:
    """The likeliest code page. A few words are too little to be sure of it."""
    import chardet

    found = chardet.detect(data, include_encodings=CODE_PAGES, empty_input_encoding="cp1252")
    return found["encoding"] or "cp1252"


def plain_name(text: str) -> str:
    """A class, a farm or a video as one spelling, whatever accents and spaces it was typed with."""
    return re.sub(r"[\x00-\x1f\xa0]", " ", unicodedata.normalize("NFC", text)).strip()
