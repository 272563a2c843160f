"""`poultrydata init`"""

from __future__ import annotations

from pathlib import Path

from poultrydata.cli import reading
from poultrydata.cli.options import AsJson, OutFolder, Source
from poultrydata.cli.printing import show


@reading.options
def init(
    src: Source, read: reading.Options, out: OutFolder = Path("."), as_json: AsJson = False
) -> None:
    """Write a commented manifest and study for your own data.

    Example: `poultrydata init farm/labels`
    """
    from poultrydata import starter

    show(starter.init(src, out, **read), as_json)
