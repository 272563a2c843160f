"""Which code page a dataset's text is in, so that no class is named by a guess.

Class names are too short for statistics: the bytes of 鸡头 are also Korean, Cyrillic and Thai. They
are settled by the user, or by a word of the field that only one code page gives.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import TypeVar

from poultrydata.core.errors import InputError
from poultrydata.formats.field_words import FIELD_WORDS
from poultrydata.media.text import CODE_PAGES, code_page_of, guess_code_page, plain_name

Result = TypeVar("Result")

# Markup would outvote the few words that are not ASCII.
_FOREIGN_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*+[\x80-\xff][^\s<>\"',;/]*")


# The GBK bytes of these happen to be UTF-8 too, for two letters that fell out of use long ago.
_MISTAKEN_FOR_UTF8 = {ord(word.encode("gbk").decode()): word for word in "鸭头"}


def class_name(text: str) -> str:
    """The one spelling of a class, on whichever system it was typed."""
    return plain_name(text).translate(_MISTAKEN_FOR_UTF8)


class CodePages:
    """Names the code page of each file that is not Unicode, for one reading of a source.

    Attributes:
        guessed: For each file whose code page is only a guess, that and the file's foreign words.
    """

    def __init__(self, stated: str | None, usual: str | None = None) -> None:
        self.guessed: dict[str, tuple[str, bytes]] = {}
        self.proven: set[str] = set()
        self._stated, self._usual, self._last_guess = stated, usual, ""

    def __call__(self, data: bytes, file: str) -> str:
        if self._stated:
            return self._stated
        words = b" ".join(dict.fromkeys(_FOREIGN_WORD.findall(data)))
        readings = _readings(words)
        if page := _by_field_words(readings):
            self.proven.add(page)
            return page
        if self._usual in readings:
            return self._usual
        # One guess serves many files, so that a folder's name is spelled alike in all of them.
        if self._last_guess not in readings:
            self._last_guess = codecs.lookup(guess_code_page(words)).name
        self.guessed[file] = self._last_guess, words
        return self._last_guess

    def run(self, read: Callable[[CodePages], Result]) -> Result:
        token = code_page_of.set(self)
        try:
            return read(self)
        finally:
            code_page_of.reset(token)

    def usual(self) -> str | None:
        """The code page that the other files have shown, for those that were guessed."""
        return next(iter(self.proven)) if self.guessed and len(self.proven) == 1 else None

    def refuse_guessed(self, classes: Iterable[str]) -> None:
        foreign = [name for name in classes if not name.isascii()]
        for file, (page, words) in self.guessed.items() if foreign else ():
            letters = set(words.decode(page, "replace"))
            for name in foreign:
                if all(letter.isascii() or letter in letters for letter in name):
                    raise _unsettled(name.encode(page, "replace"), file)


def read_with_code_pages(
    read: Callable[[CodePages], Result],
    classes_of: Callable[[Result], Iterable[str]],
    stated: str | None = None,
) -> Result:
    """What `read` gives, once it is certain how its classes are spelled.

    Args:
        stated: The user's encoding for text that is not Unicode.
    """
    try:
        "hen".encode(stated or "ascii")
    except (LookupError, ValueError):
        fix = "Give a code page, such as gbk, cp949 or cp1252."
        raise InputError(f"There is no encoding called {stated!r}.", fix=fix) from None
    pages = CodePages(stated)
    try:
        result = pages.run(read)
    except InputError as error:
        if not pages.usual():  # Otherwise a wrong guess may be the cause, and is put right below.
            if pages.guessed:
                error.fix += "\nSome text here is not UTF-8. If names look wrong, give --encoding."
            raise
    if usual := pages.usual():
        result = (pages := CodePages(stated, usual)).run(read)
    pages.refuse_guessed(classes_of(result))
    return result


def _readings(words: bytes) -> dict[str, str]:
    readings = {}
    for page in CODE_PAGES:
        with suppress(UnicodeError):
            readings[page] = words.decode(page)
    return readings


def _by_field_words(readings: dict[str, str]) -> str | None:
    """The code page whose reading has far more words of the field than any other."""
    found = {
        page: len("".join(_words_of(page).findall(text)).encode(page))
        for page, text in readings.items()
    }
    best, most = max(found.items(), key=lambda pair: pair[1], default=(None, 0))
    return best if most > 2 * (sum(found.values()) - most) else None


@cache
def _words_of(page: str) -> re.Pattern[str]:
    return re.compile("|".join(FIELD_WORDS[page].split()), re.IGNORECASE)


def _unsettled(name: bytes, file: str) -> InputError:
    first_page = {text: page for page, text in reversed(_readings(name).items())}
    choices = [(page, text) for text, page in first_page.items() if text.isprintable()]
    choices.sort(key=lambda choice: CODE_PAGES.index(choice[0]))
    lines = [f"  --encoding {page:<7}  {text[:40]}" for page, text in choices]
    return InputError(
        "this is not UTF-8, and a class in it can be read in several ways.",
        file=file,
        fix="\n".join(["Save it as UTF-8, or choose the right reading:", *lines]),
    )
