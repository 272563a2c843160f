"""What one file's name says: the picture that it is a copy of, its video and its place in that."""

from __future__ import annotations

import math
import re
from enum import IntEnum
from typing import NamedTuple

from poultrydata.leakage.words import (
    CHANGE_WORDS,
    SERIAL_WORDS,
    has_digit,
    is_stock,
    names_a_source,
    names_a_video,
    words,
)

SEPARATORS = "-_. #"

# Roboflow turns hen.jpg into hen_jpg.rf.<hash>.jpg, and does so again at every upload.
_ROBOFLOW = re.compile(
    r"(?:[_-](?:jpe?g|png|bmp|webp|tiff?|heic))*(?:\.rf\.[0-9a-z]|[_-]rf[_-][0-9a-z]{20})", re.I
)
_CHANGES = "|".join(sorted(CHANGE_WORDS))
_COPY_SUFFIX = re.compile(
    rf"[-_. ]{{1,3}}(?:(?:{_CHANGES})(?:[-_]{{0,2}}\d{{1,3}}(?:[._]\d{{1,3}})?| \(\d+\))?"
    r"|(?:r|row|x)\d+[-_]?(?:c|col|y)\d+|\d+__\d+___\d+)$",
    re.I,
)
_COPY_PREFIX = re.compile(
    r"^(?:copy of |(?:aug|augmented|flip|flipped|rotated)(?:[-_]?\d{1,2}(?=[-_]\D))?[-_])+", re.I
)
_WINDOW = re.compile(r"_(0|[1-9]\d{1,4})_(0|[1-9]\d{1,4})_([1-9]\d{1,4})_([1-9]\d{1,4})$")

_HASH = re.compile(  # A UUID, or a run of hex digits that no number with a letter after it fits.
    r"(?:^|[-_.])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?=[0-9a-f]*[0-9][a-f][0-9a-f])[0-9a-f]{6,})(?:_[a-z])?$"
)
_REPEAT = re.compile(r"(.+?)(?: ?\(([0-9]{1,9})\)|--?([0-9]{1,9})-)")  # Roboflow's is the second.
_FRAME = re.compile(
    r"(.*)(?:frames?|frm|帧|프레임|кадр)[-_ .#=]{0,3}([0-9]{1,15})(?![0-9])(.*)", re.I | re.S
)
_SHORT_FRAME_WORD = re.compile(r"(?<![a-z])fr?$", re.I)
_VIDEO_FILE = re.compile(
    r"(.+?)[._-](?:mp4|avi|mov|mkv|webm|m4v|mpe?g|wmv|mts|flv|3gp|dav|h26[45](?=\D*\d*$))"
    r"(?![a-z0-9])(.*)",
    re.I | re.S,
)
_GRAB = re.compile(r"(.+?)(?:_Moment|[._]Still[0-9]{3})")  # Windows Photos and Premiere.
_SECONDS = r"(?P<s>[0-9]{1,7}(?:\.[0-9]{1,6})?)"
_CLOCK = r"(?P<m>[0-9]{2})(?P=by)(?P<s>[0-9]{2})"
_OFFSETS = [
    re.compile(rf"(?P<video>.+?)[-_ .#]{shape}", re.I | re.S)
    for shape in (
        rf"(?:frame at )?(?:(?P<h>[0-9]{{1,2}})h)?(?P<m>[0-9]{{1,3}})m{_SECONDS}s[0-9]*",
        rf"t?{_SECONDS} ?s(?:ecs?)?",
        r"t?(?P<ms>[0-9]{1,9}) ?ms",
        rf"(?:t|sec|time)[-_=]?{_SECONDS}",
        # Three numbers are a time only if they are set apart, or start at hour 00.
        rf"(?<=[_ ])(?P<h>[0-9]{{1,2}})(?P<by>[-.:]){_CLOCK}(?:[-.][0-9]{{1,6}})?",
        rf"(?P<h>00)(?P<by>[-._:]){_CLOCK}(?:[-._][0-9]{{1,6}})?",
        r"(?<=[^\W\d_][-_])(?P<s>[0-9]{1,5}\.[0-9]{1,2})",
    )
]
_SOURCE_AFTER = re.compile(r"[^\W\d_]+[-_ ]?[0-9]+")
_COUNTER_FIRST = re.compile(r"([0-9]{1,7})[-_ ]([^\W\d_]+[0-9]{1,2})")
_LAST_NUMBER = re.compile(r"(.*?)(?<![0-9])([0-9]{1,15})((?:[-_. ][0-9]+x[0-9]+)?[^0-9]*)", re.S)
# Memory cards, WhatsApp (whose date is when it was sent), and a date or a time of day alone.
_NO_FRAME = re.compile(
    r"[A-Z_]{4}\d{4}|IMG-\d{8}-WA\d+|.*(?<!\d)20\d\d([-_.])\d\d\1\d\d"
    r"|[0-2]\d([-.:])[0-5]\d\2[0-5]\d"
)
_MOMENT = re.compile(r"20[0-3]\d([-_.]?)[01]\d\1[0-3]\d(?:[-_T ]?\d\d\D?\d\d)|1[4-9]\d{8}")


class Form(IntEnum):
    """How surely a name is that of a frame."""

    NONE = 0
    UNNAMED = 1  # frame_0012: a frame, but of which video?
    NUMBERED = 2  # yard_0012: perhaps a frame of "yard".
    FRAME = 3  # yard_frame12, yard_mp4-12, clip3_0012.


class Reading(NamedTuple):
    """A name, read.

    Attributes:
        video: The part before the frame number.
        frame: Its frame or serial number, or -1.
        seconds: How far into the video it lies, where the name tells that instead, or NaN.
    """

    form: Form
    video: str = ""
    frame: int = -1
    seconds: float = math.nan


def without_roboflow_hash(stem: str) -> str:
    found = _ROBOFLOW.search(stem)
    return stem[: found.start()] if found else stem


def without_marks(stem: str) -> str:
    """The name of the picture that this one, by its name, is a copy or a tile of."""
    original = _COPY_PREFIX.sub("", stem)
    if window := _WINDOW.search(original):  # A square tile by its corners, as SAHI names them.
        left, top, right, bottom = map(int, window.groups())
        if right - left == bottom - top >= 128:
            original = original[: window.start()]
    # "pen_edge_012" may be a frame of the video "pen_edge", so the original must hold a number.
    while (suffix := _COPY_SUFFIX.search(original)) and (
        has_digit(original[: suffix.start()]) or not suffix[0][-1].isdigit()
    ):
        original = original[: suffix.start()]
    return original or stem


def read_name(text: str) -> Reading:
    """Read a name that has no folder, suffix or marks of a copy."""
    repeat = _REPEAT.fullmatch(text)  # "pen1_0012 (2)", or a folder renamed at one go.
    reading = _read_frame(repeat[1] if repeat else text)
    if repeat and reading.form is Form.NONE:
        form = Form.NUMBERED if names_a_source(repeat[1]) else Form.NONE
        reading = Reading(form, repeat[1], int(repeat[2] or repeat[3]))
    form, video, frame, seconds = reading
    return Reading(form, video.rstrip(SEPARATORS), frame, seconds)


def holds_for_any_number(reading: Reading, head: str, number: str) -> bool:
    """Whether `head` reads the same before any other number of this length."""
    if not 0 < len(number) < 16 or reading.frame != int(number) or _WINDOW.search(head + number):
        return False
    other = ("2" if set(number) == {"1"} else "1") * len(number)
    return read_name(head + other)[:3] == (reading.form, reading.video, int(other))


def after_frame_number(text: str) -> str:
    """What follows the number in a name such as `frame_12_yard`."""
    found = _FRAME.fullmatch(text)
    return found[3].strip(SEPARATORS) if found else ""


def _read_frame(text: str) -> Reading:
    if (found := _FRAME.fullmatch(text)) and not _MOMENT.match(found[2] + found[3]):
        video, number, rest = found[1], int(found[2]), found[3].strip(SEPARATORS)
        if file := _VIDEO_FILE.fullmatch(video):
            return Reading(Form.FRAME, file[1], number)
        if not is_stock(video):
            return Reading(Form.FRAME, video, number)
        if (source := _SOURCE_AFTER.match(rest)) and names_a_source(source[0]):  # frame_12_clip3
            return Reading(Form.FRAME, source[0], number)
        return Reading(Form.UNNAMED, "", number)
    if found := _HASH.search(text):
        return _read_frame(text[: found.start()])
    grab = _GRAB.fullmatch(text)
    offset = _read_offset(grab[1] if grab else text)
    if file := _VIDEO_FILE.fullmatch(text):
        numbers = re.findall("[0-9]+", file[2])
        is_frame = len(numbers) == 1 and len(numbers[0]) < 16 and offset is None
        seconds = offset[1] if offset else math.nan
        return Reading(Form.FRAME, file[1], int(numbers[0]) if is_frame else -1, seconds)
    if offset:
        form = Form.FRAME if grab else Form.NONE if is_stock(offset[0]) else Form.NUMBERED
        return Reading(form, offset[0], -1, offset[1])
    if grab:
        return Reading(Form.FRAME, grab[1])
    if (found := _COUNTER_FIRST.fullmatch(text)) and names_a_source(found[2]):
        return Reading(Form.NUMBERED, found[2], int(found[1]))
    if found := _LAST_NUMBER.fullmatch(text):
        head = (Form.NONE, "") if _NO_FRAME.fullmatch(text) else _read_head(found[1], found[2])
        return Reading(*head, int(found[2]))
    return Reading(Form.NONE)


def _read_offset(text: str) -> tuple[str, float] | None:
    """The video and the seconds in a name such as `pen1_01m20s`."""
    for shape in _OFFSETS:
        if found := shape.fullmatch(text):
            parts = found.groupdict()
            units = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}.items()
            return found["video"], sum(float(parts.get(unit) or 0) * n for unit, n in units)
    return None


def _read_head(head: str, number: str) -> tuple[Form, str]:
    """Read what stands before the last number of a name."""
    video = head.rstrip(SEPARATORS)
    is_separate = video != head or (len(number) > 3 and len(video) > 2 and video.isalpha())
    if video == "scene" and len(number) == 5:  # VLC's scene filter.
        return Form.UNNAMED, ""
    if (marker := _SHORT_FRAME_WORD.search(video)) and not is_stock(video[: marker.start()]):
        is_clear = video[marker.start() - 1] in SEPARATORS and len(number) > 2
        return Form.FRAME if is_clear else Form.NUMBERED, video[: marker.start()]
    found = words(video)
    if video.lower().endswith(last := "".join(found[-1:])) and last in SERIAL_WORDS:
        video, is_separate = video[: -len(last)].rstrip(SEPARATORS), True  # clip3_img12
    if is_stock(video) or not is_separate:
        return Form.NONE, ""
    return Form.FRAME if names_a_video(video) and has_digit(video) else Form.NUMBERED, video
