"""What a file's name and header say about the moment that it shows."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePosixPath

from PIL import ExifTags

from poultrydata.media.images import open_image

_THERMAL_WORDS = {"thermal", "therm", "thermo", "tir", "ir", "infrared", "lwir", "temp", "t"}
_RGB_WORDS = {"rgb", "vis", "visible", "visual", "color", "colour", "photo", "optical", "dc", "v"}
_FILLER = {"img", "image", "images", "jpegimages", "flir", "raw", "radiometric", "w"}
_SAYS_NOTHING = _THERMAL_WORDS | _RGB_WORDS | _FILLER

_CLOCK = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.:/]?(\d\d)[-_.:/]?(\d\d)[-_ T/]{0,3}"
    r"(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)(?:[.,](\d+)|[-_]?(\d{3}|\d{6}))?(?!\d)"
)
_UNIX_TIME = re.compile(r"(?<![\d.])([12]\d{9})(?:[._]?(\d{1,9}))?(?!\d)")


def without_suffix(file: str) -> str:
    return unicodedata.normalize("NFC", file.removesuffix(PurePosixPath(file).suffix))


def shared_words(text: str) -> tuple[str, ...]:
    """The words and numbers of a name, less those that only tell the two cameras apart."""
    return tuple(word for word in _words(text) if word not in _SAYS_NOTHING)


def is_named_thermal(file: str) -> bool:
    """Whether the last word of a path that names a camera names the thermal one."""
    cameras = [w for w in _words(without_suffix(file)) if w in _THERMAL_WORDS or w in _RGB_WORDS]
    return bool(cameras) and cameras[-1] in _THERMAL_WORDS


def moment(file: str, path: str) -> float | None:
    """Seconds at which a picture was taken: by its name, or else by its EXIF data.

    The time at which the file was changed is no use, as copying resets it.
    """
    name = without_suffix(file)
    if (seconds := _clock_time(name)) is not None:
        return seconds
    if found := _UNIX_TIME.search(name):
        return float(f"{found[1]}.{found[2] or 0}")
    # Pillow raises many kinds for damaged tags.
    with suppress(Exception), open_image(path) as image:
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        fraction = str(tags.get(ExifTags.Base.SubsecTimeOriginal, "")).strip("\0 ")
        return _clock_time(f"{tags.get(ExifTags.Base.DateTimeOriginal)}.{fraction or 0}")
    return None


def _words(text: str) -> list[str]:
    words = re.findall(r"\d+|[^\W\d_]+", text.casefold())
    return [word.lstrip("0") or "0" for word in words]


def _clock_time(text: str) -> float | None:
    for found in reversed(list(_CLOCK.finditer(text))):
        with suppress(ValueError):
            whole = datetime.strptime("".join(found.groups("")[:6]), "%Y%m%d%H%M%S")
            return whole.replace(tzinfo=UTC).timestamp() + float(f"0.{found[7] or found[8] or 0}")
    return None
