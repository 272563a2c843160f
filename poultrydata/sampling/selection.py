"""Which frames of a recording to keep: by interval, by count or by fraction."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

import msgspec

from poultrydata.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

DEFAULT_EVERY = "20s"
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_FRAME_UNITS = ("f", "frame", "frames")


class Thinning(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How each recording is thinned. At most one of `every`, `count` and `fraction` is given.

    Attributes:
        every: One frame per interval: seconds, or a text such as `20s`, `2min` or `10f` (frames).
        count: This many frames, evenly spaced.
        fraction: max(1, round(fraction × n)) of n frames, evenly spaced.
        drop_blurred: Then drop frames that are far less sharp than their neighbours.
        drop_redundant: Then drop frames that barely differ from the last one kept.
    """

    every: str | float | None = None
    count: int | None = None
    fraction: float | None = None
    drop_blurred: bool = False
    drop_redundant: bool = False

    def __post_init__(self) -> None:
        if sum(rule is not None for rule in (self.every, self.count, self.fraction)) > 1:
            raise InputError("Give only one of `every`, `count` and `fraction`.")
        if self.count is not None and self.count < 1:
            raise InputError(f"`count` must be 1 or more, not {self.count}.")
        if self.fraction is not None and not 0 < self.fraction <= 1:
            raise InputError(f"`fraction` must be above 0 and at most 1, not {self.fraction}.")
        if self.every is not None:
            self.interval()

    @property
    def has_rule(self) -> bool:
        return any(rule is not None for rule in (self.every, self.count, self.fraction))

    @property
    def looks_at_pixels(self) -> bool:
        return self.drop_blurred or self.drop_redundant

    def for_video(self) -> Thinning:
        """With the default interval where no rule is given, as nobody wants every frame."""
        return self if self.has_rule else msgspec.structs.replace(self, every=DEFAULT_EVERY)

    def interval(self) -> tuple[float, bool]:
        """The length of `every`, and whether it counts frames and not seconds."""
        match = re.fullmatch(r"(\d*\.?\d+)\s*([a-z]*)", str(self.every).strip().lower())
        length, unit = (float(match[1]), match[2] or "s") if match else (0.0, "")
        if not 0 < length < math.inf or unit not in (*_SECONDS, *_FRAME_UNITS):
            raise InputError(
                f"{self.every!r} is not an interval.",
                fix="Write it as 20s, 500ms, 2min or 1h, or as 10f for every tenth frame.",
            )
        return (length, True) if unit in _FRAME_UNITS else (length * _SECONDS[unit], False)

    def interval_of(self, index: Any, seconds: Any) -> Any:
        """Which interval of `every` a frame lies in, or each of an array of frames."""
        length, in_frames = self.interval()
        # Times are rounded to microseconds, which must not cost a frame its interval.
        return ((index if in_frames else seconds + 2e-6) / length + 1e-9) // 1

    def choose(self, times: NDArray[np.float64]) -> list[int]:
        """Places among frames with these ascending times, in seconds."""
        # Here, as a rebuild with nothing to do reads manifests without NumPy.
        import numpy as np

        from poultrydata.core.spacing import evenly_spaced

        total = len(times)
        if self.every is not None:
            intervals = self.interval_of(np.arange(total), times - times[0])
            return np.unique(intervals, return_index=True)[1].tolist()
        wanted = self.count or max(1, round((self.fraction or 1) * total))
        if wanted == 1:
            return [(total - 1) // 2]
        return evenly_spaced(total, wanted)
