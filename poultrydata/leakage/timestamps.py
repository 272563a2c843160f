"""When a picture was taken, from its name or its EXIF data, and which shots form one session."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags

from poultrydata.core.errors import InputError
from poultrydata.leakage.words import SERIAL_WORDS, SITE_WORDS, SUBJECT_WORDS, names_a_source
from poultrydata.media.images import open_image

# Shots of one camera that follow each other this closely are one recording.
SESSION_GAP_SECONDS = 300
_SLOWEST_TIME_LAPSE_SECONDS = 1800

_TIME = (
    r"(?:[-_T ]|[-_ ][^\W\d_]{1,3}[-_ ]|[-_ ]a[-_ ]las[-_ ]|_T|--|__| - )?"
    r"(?P<hour>\d\d|\d(?=[-_.:h]))[-_.:h]?(?P<minute>\d\d)"
    r"(?:[-_.:m]?(?P<second>\d\d)(?:s?\d{0,6})|(?<=[-.:h]\d\d)|(?<=\d{12}))(?!\d)"
    r"(?:[-_\s]?(?P<half>[AP]M|[ap]m(?![a-z])))?"
)
_YEAR_FIRST = re.compile(
    rf"(?<!\d)(?P<year>20\d\d)[-_.:年]?(?P<month>[01]\d)[-_.:月]?(?P<day>[0-3]\d)日?{_TIME}"
)
_YEAR_LAST = re.compile(
    rf"(?<!\d)(?P<day>[0-3]\d)[-_.](?P<month>[0-3]\d)[-_.](?P<year>20\d\d){_TIME}"
)
# Six numbers that are all set apart need no leading zeros: 5-1-2024, 9.3.7.
_UNPADDED = re.compile(
    r"(?<!\d)(?=20\d\d\D|\d\d?\D\d\d?\D20\d\d\D)(\d{1,4})[-_.年](\d\d?)[-_.月](\d{1,4})"
    r"[-_ T,日]{1,3}(\d\d?)[-_.:时](\d\d?)[-_.:分](\d\d?)(?!\d)"
)
# Seconds since 1970, from 2014 to 2033, or their thousandths, millionths or billionths.
_EPOCH = re.compile(r"(?<!\d)(1[4-9]\d{8})(?:\d{3}){0,3}(?!\d)")
_MAY_HOLD_ONE = re.compile(r"20[0-3]\d.{5}|1[4-9]\d{8}")
_COUNTER = re.compile(r"^\d{3,}(?=[-_ ])")
_TOKEN = re.compile(r"([^\W\d_]+)[-_ ]?\d*|\d+")
_WHOLE_WORD = re.compile(r"(?<![^\W_])([^\W\d_]+)([-_ ]?\d+)?(?![^\W_])")
# What phones and recorders add about one shot, and not about the camera.
_SHOT_WORDS = (
    SERIAL_WORDS
    | SUBJECT_WORDS
    | {"cover", "edited", "frame", "from", "hdr", "mp", "night", "portrait", "timing", "vid"}
    | {"alarm", "detection", "ios", "main", "motion", "pro", "sub"}
)


class Stamp(NamedTuple):
    """A moment, in seconds since 1970 on the camera's own clock, and what tells that camera."""

    camera: str
    seconds: float


def stamps_in_names(stems: Sequence[str], classes: Collection[str]) -> dict[str, Stamp]:
    """The moment in each name that has one, such as `cam2_20240501_120000`."""
    found = {}
    for stem in set(filter(_MAY_HOLD_ONE.search, stems)):
        text = _UNPADDED.sub(lambda at: "-".join(part.zfill(2) for part in at.groups()), stem)
        if match := _YEAR_FIRST.search(text) or _YEAR_LAST.search(text) or _EPOCH.search(text):
            found[stem] = match
    epochs = sorted(int(match[1]) for match in found.values() if match.re is _EPOCH)
    if len(epochs) < 2 or np.quantile(np.diff(epochs), 0.25) > _SLOWEST_TIME_LAPSE_SECONDS:
        found = {stem: m for stem, m in found.items() if m.re is not _EPOCH}  # Scattered: ids.
    is_month_first = _is_month_first([m for m in found.values() if m.re is _YEAR_LAST])
    seconds = {
        stem: _seconds(match, is_month_first and match.re is _YEAR_LAST)
        for stem, match in found.items()
    }

    def day(stem: str) -> str:
        match = found[stem]
        return stem if match.re is _EPOCH else match.string[: match.start("hour")]

    # pen_20240501_000059 is no time if pen_20240501_000060 follows it.
    counted = {day(stem) for stem in found if seconds[stem] is None}
    stamps = {
        stem: Stamp(_camera(stem[: match.start()], match.string[match.end() :], classes), moment)
        for stem, match in found.items()
        if (moment := seconds[stem]) is not None and day(stem) not in counted
    }
    # What no other image has is an id of the shot.
    uses = Counter(stamps[stem].camera for stem in stems if stem in stamps)
    for stem, (camera, moment) in stamps.items():
        if uses[camera] == 1:
            before = _camera(stem[: found[stem].start()], "", classes)
            is_camera = names_a_source(before) or uses[before] > 1
            stamps[stem] = Stamp(before if is_camera else "", moment)
    return stamps


def stamp_in_exif(path: str) -> Stamp | None:
    """The moment at which a JPEG's camera says that it was taken."""
    try:
        with open_image(path) as image:
            tags = image.getexif()
            details = tags.get_ifd(ExifTags.IFD.Exif)
    except (OSError, InputError):
        return None  # Damaged files are the audit's to report.
    found = _YEAR_FIRST.search(str(details.get(ExifTags.Base.DateTimeOriginal, "")))
    if found is None or (seconds := _seconds(found)) is None:
        return None
    camera = (
        f"{tags.get(ExifTags.Base.Model, '')} {details.get(ExifTags.Base.BodySerialNumber, '')}"
    )
    return Stamp(camera.replace("\0", "").strip(), seconds)


def session_starts(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each shot of one camera, when its run of shots without a long pause began."""
    moments, place = np.unique(seconds, return_inverse=True)
    pauses, longest = np.diff(moments), float(SESSION_GAP_SECONDS)
    # A time-lapse is one recording too. Frames that share a moment carry their video's start.
    if len(pauses) > 2 and len(moments) > len(seconds) / 4:
        usual = float(np.median(pauses))
        is_steady = np.mean(np.abs(pauses - usual) <= 0.05 * usual) >= 0.5
        if is_steady and usual <= _SLOWEST_TIME_LAPSE_SECONDS:
            longest = max(longest, 2.5 * usual)
    is_first = np.append(True, pauses > longest)
    return moments[is_first][np.cumsum(is_first) - 1][place]


def _camera(before: str, after: str, classes: Collection[str]) -> str:
    """The parts of a name that may tell one camera from another."""
    parts = [(token[0], token[1] or "") for token in _TOKEN.finditer(_COUNTER.sub("", before))]
    # After the time, a number counts shots or is part of a hash, unless it is a place's.
    for word, number in _WHOLE_WORD.findall(after):
        if word.lower() in SITE_WORDS:
            parts.append((word + number, word))
        elif len(word) > 2 and not number[:1].isdigit():
            parts.append((word, word))
    return " ".join(
        text.strip("-_ ")
        for text, word in parts
        if not (word.lower() in _SHOT_WORDS or word.lower() in classes)
    )


def _is_month_first(dates: list[re.Match[str]]) -> bool:
    """Whether 05-01-2024 is in May here: by which order fits all dates, then in fewer days."""

    def cost(is_month_first: bool) -> tuple[int, float]:
        moments = [_seconds(date, is_month_first) for date in dates]
        valid = [moment for moment in moments if moment is not None]
        return -len(valid), max(valid, default=0) - min(valid, default=0)

    return cost(True) < cost(False)


def _seconds(found: re.Match[str], is_month_first: bool = False) -> float | None:
    if found.re is _EPOCH:
        return float(found[1])
    parts = found.group("year", "month", "day", "hour", "minute", "second")
    year, month, day, hour, minute, second = (int(part or 0) for part in parts)
    if is_month_first:
        month, day = day, month
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].upper() == "PM" else 0)
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return None
