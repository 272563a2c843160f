"""The files under a folder, in the order of their relative names, and one folder at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator

# Lists what a command wrote into its folder, so that only those files are ever replaced.
RECEIPT = ".poultrydata.json"
_LEFT_BY_FILE_MANAGERS = {".DS_Store", "Thumbs.db", "desktop.ini"}


def files_under(folder: str | os.PathLike[str], prefix: str = "") -> Iterator[str]:
    """Each file's relative name, less the receipt and what file managers leave."""
    for name in names_in(folder, follow_links=False):
        if name.endswith("/"):
            yield from files_under(os.path.join(folder, name), prefix + name)
        elif prefix + name != RECEIPT and name not in _LEFT_BY_FILE_MANAGERS:
            yield prefix + name


def names_in(folder: str | os.PathLike[str], *, follow_links: bool) -> list[str]:
    """What one folder holds, sorted. The names of folders end in a slash."""
    with os.scandir(folder) as entries:
        return sorted(e.name + "/" * e.is_dir(follow_symlinks=follow_links) for e in entries)
