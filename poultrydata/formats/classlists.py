"""The files that say what YOLO's class ids mean: data.yaml, classes.txt and *.names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from poultrydata.core.errors import InputError, Problem
from poultrydata.formats.code_pages import class_name, read_with_code_pages
from poultrydata.formats.naming import is_class_list
from poultrydata.formats.source import YAML_SUFFIXES, Source, StrPath
from poultrydata.media.text import code_page_of, read_text

MAX_LIST_BYTES = 4 * 2**20

_USUAL_YAML = ("data.yaml", "dataset.yaml", "data.yml", "dataset.yml")


class ClassList(NamedTuple):
    names: list[str]
    file: str


def read_class_list(path: Path) -> list[str]:
    """The names in a data.yaml, or in a file with one on each line. An id may have none: ""."""
    if code_page_of.get() is None:  # Otherwise it is part of a source, which is settled as a whole.
        return read_with_code_pages(lambda _: read_class_list(path), list)
    if path.suffix.lower() in YAML_SUFFIXES:
        return _yaml_names(read_config(path), path)
    if path.stat().st_size > MAX_LIST_BYTES:
        raise InputError(f"a class list may hold at most {MAX_LIST_BYTES:,} bytes.", file=path)
    # Ids are line numbers, so a blank line between two names must keep its place.
    lines = [
        class_name(line) for line in re.split(r"\r*\n|\r", read_text(path).strip("\x1a \t\r\n"))
    ]
    is_double_spaced = len(lines) > 2 and not any(lines[1::2])
    lines = lines[::2] if is_double_spaced else lines if any(lines) else []
    numbered = [re.fullmatch(rf"{n}\s*[:\s]\s*(.+)", line) for n, line in enumerate(lines)]
    return [match[1] for match in numbered if match] if all(numbered) else lines


def read_config(path: Path) -> dict[str, Any]:
    """The keys of a data.yaml, in lower case; none if the file is some other YAML."""
    from poultrydata.media.documents import read_yaml

    if path.name.lower() not in _USUAL_YAML:
        is_small = path.stat().st_size <= MAX_LIST_BYTES
        if not is_small or not re.search(r"^[\"']?(?:names|nc)[\"']?\s*:", read_text(path), re.M):
            return {}
    values = read_yaml(path)
    return (
        {str(k).strip().lower(): v for k, v in values.items()} if isinstance(values, dict) else {}
    )


def _yaml_names(config: dict[str, Any], path: Path) -> list[str]:
    names = config.get("names")
    if isinstance(names, str):
        listing = path.with_name(re.split(r"[\\/]", names)[-1] or "_")
        is_file = is_class_list(names) and listing.is_file()
        names = read_class_list(listing) if is_file else names.split(",")
    if isinstance(names, dict):
        if not all(str(key).isdecimal() and len(str(key)) < 6 for key in names):
            raise InputError(
                "`names` must map class ids to names.", file=path, fix="Write `0: hen`."
            )
        by_id = {int(key): name for key, name in names.items()}
        names = [by_id.get(number) for number in range(max(by_id, default=-1) + 1)]
    if names is None:
        return []
    if not isinstance(names, list) or any(isinstance(name, list | dict) for name in names):
        raise InputError("`names` must list the classes.", file=path, fix="Write `names: [hen]`.")
    return ["" if name is None else class_name(str(name)) for name in names]


def given_classes(classes: Sequence[str] | StrPath) -> ClassList:
    """The user's own list: names, `"hen,rooster"`, or a file."""
    if isinstance(classes, Sequence) and not isinstance(classes, str):
        return ClassList([class_name(str(name)) for name in classes], "--classes")
    text = str(classes)
    if not isinstance(classes, str) or text.lower().endswith((".txt", ".names", *YAML_SUFFIXES)):
        if not Path(text).is_file():
            raise InputError("there is no such file.", file=text, fix="Check --classes.")
        return ClassList(read_class_list(Path(text)), text)
    return ClassList([class_name(name) for name in text.split(",")], "--classes")


class ClassLists:
    """Finds the list that applies to each folder of labels: the nearest one at or above it."""

    def __init__(self, source: Source, given: Sequence[str] | StrPath | None) -> None:
        self.given = None if given is None else given_classes(given)
        self.problems: list[Problem] = []
        self._source = source
        self._paths: dict[str, dict[str, Path]] = {}
        self._read: dict[str, ClassList] = {}
        files = source.side | source.labels
        for up, folder in enumerate([source.root, *source.outer]):
            if up or not source.given.is_dir():
                files |= {"../" * up + p.name: str(p) for p in sorted(folder.glob("[!.]*.*"))}
        for name, path in files.items():
            if is_class_list(name) or name.lower().endswith(YAML_SUFFIXES):
                self._paths.setdefault(name.rpartition("/")[0], {})[name] = Path(path)

    def set_aside_broken(self) -> list[InputError]:
        """Stop using the YAML files that cannot be read, and say which they are."""
        errors = []
        for name, path in list(self._source.side.items()):
            if name.lower().endswith(YAML_SUFFIXES):
                try:
                    read_class_list(Path(path))
                except InputError as error:
                    del self._source.side[name], self._paths[name.rpartition("/")[0]][name]
                    errors.append(
                        InputError(error.cause, fix=error.fix, file=name, line=error.line)
                    )
        return errors

    def forget(self, labels: set[str]) -> None:
        """Leave out files that turned out to be the labels of an image called `names.jpg`."""
        for paths in self._paths.values():
            for name in paths.keys() & labels:
                del paths[name]

    def has_key_points(self) -> bool:
        """Whether a data.yaml says that YOLO's rows are poses, which can look like polygons."""
        paths = [path for folder in self._paths.values() for path in folder.values()]
        usual = [path for path in paths if path.name.lower() in _USUAL_YAML]
        for path in [self._source.config] if self._source.config else usual[:1]:
            with suppress(InputError):  # It is refused later, if it is needed.
                return bool(read_config(path).get("kpt_shape"))
        return False

    def nearest(self, folder: str) -> ClassList | None:
        if self._source.config and (names := read_class_list(self._source.config)):
            return ClassList(names, self._source.config.name)
        parts = folder.split("/") if folder else []
        folders = ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]
        folders += ["/".join([".."] * up) for up in range(1, len(self._source.outer) + 1)]
        found = [listing for name in folders for listing in self._lists_in(name)]
        if not found:  # Some keep it in a folder of its own.
            found = [listing for name in self._paths for listing in self._lists_in(name)]
            if len({tuple(listing.names) for listing in found}) > 1:
                raise _tie(found[0], next(f for f in found if f.names != found[0].names))
        if not found:
            return None
        best = found[0]
        for other in found[1:]:
            is_yaml = other.file.lower().endswith(YAML_SUFFIXES)
            is_beside = other.file.rpartition("/")[0] == best.file.rpartition("/")[0]
            if other.names == best.names or not (is_yaml or is_beside):
                continue
            moved = [
                n for i, n in enumerate(best.names) if n in other.names[:i] + other.names[i + 1 :]
            ]
            if moved:
                raise _tie(best, other)
            # The same ids under other names, or a shorter list: the data.yaml is what trains.
            unread, best = (best, other) if is_yaml and not is_beside else (other, best)
            message = f"its classes differ from those of {best.file}, which were used."
            self.problems.append(Problem(unread.file, None, "class-lists-differ", message))
        return best

    def _lists_in(self, folder: str) -> list[ClassList]:
        def rank(name: str) -> tuple[bool, bool, str]:
            base = name.rpartition("/")[2].lower()
            return base not in _USUAL_YAML, base != "classes.txt", name

        paths = self._paths.get(folder, {})
        for name in paths.keys() - self._read.keys():
            self._read[name] = ClassList(read_class_list(paths[name]), name)
        return [self._read[name] for name in sorted(paths, key=rank) if self._read[name].names]


def _tie(first: ClassList, second: ClassList) -> InputError:
    shown = (
        f"{c.file} ({', '.join(c.names[:6])}{', ...' * (len(c.names) > 6)})"
        for c in (first, second)
    )
    return InputError(
        f"Two class lists give the same ids different meanings: {' and '.join(shown)}.",
        fix="Say which is right with --classes FILE.",
    )
