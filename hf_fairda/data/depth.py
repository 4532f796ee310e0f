"""Images of more than 8 bits: which value is black and which is white, decided for a whole domain.

A file's type does not say. Sensors put 10 or 12 bits in 16-bit files, and float files hold any unit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_OVERSHOOT = 0.05  # How far past a usual range the values may stray.
_LEAST_USED = 1 / 8  # Values that fill less of a usual range, as thermal ones do, are stretched.
_NO_DATA_MARKS, _NO_DATA_SIZE = (-9999, -32767, -32768, -99999), 1e30
_OUTLIER_GAP = 3  # An extreme value this many times the others' size away from them is a mark, not a measurement.
_STRAY_PIXELS, _STRAY_IMAGES = 0.001, 0.02
_MEASURED_PIXELS = 2**16
_SAME_CAMERA = 3  # Depths differ by factors of 4, so ranges closer than this differ only in content.
_MARGIN = 2  # How much dimmer or brighter than a domain's images another may be and still be one of them.
_ENOUGH_IMAGES, _ENOUGH_PIXELS = 8, 16


class Span(NamedTuple):
    """The values of one image, without its marks and stray pixels."""

    is_float: bool
    low: float
    high: float


class Scale(NamedTuple):
    """The values shown as black and white. `dimmest` and `brightest` bound the `high` of the images that chose it."""

    is_float: bool
    black: float
    white: float
    dimmest: float
    brightest: float

    def has_seen(self, span: Span) -> bool:
        return (
            (self.dimmest - self.black) / _MARGIN <= span.high - self.black <= (self.brightest - self.black) * _MARGIN
        ) or self.dimmest <= span.high <= self.brightest

    def holds(self, span: Span) -> bool:
        margin = (_MARGIN - 1) * (self.white - self.black)
        return self.black - margin <= span.low and span.high <= self.white + margin

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Map to uint8. Integers fall into 256 equal bins, so that dropping low bits is exactly what happens."""
        levels = np.nan_to_num(values.astype(np.float64), nan=-np.inf).clip(self.black, self.white) - self.black
        width = self.white - self.black
        binned = not self.is_float and width > 1
        return (levels * (256 / (width + 1)) if binned else np.rint(levels * (255 / width))).astype(np.uint8)


#: How release 0.1.0, whose exports record no scale, read 16-bit files.
FULL_RANGE = Scale(False, 0, 2**16 - 1, 0, 2**16 - 1)


def measure(values: np.ndarray) -> Span:
    step = max(1, int((values.shape[0] * values.shape[1] / _MEASURED_PIXELS) ** 0.5))
    sample = values[::step, ::step].astype(np.float64).ravel()
    sample = sample[(np.abs(sample) < _NO_DATA_SIZE) & ~np.isin(sample, _NO_DATA_MARKS)]
    for extreme in (np.min, np.max) if len(sample) else ():
        others = sample[sample != extreme(sample)]
        if len(others) >= _ENOUGH_PIXELS and others.any():
            is_far = abs(extreme(sample) - extreme(others)) > _OUTLIER_GAP * np.abs(others).max()
            sample = others if is_far else sample
    return Span(values.dtype.kind == "f", *_bounds(sample, sample, _STRAY_PIXELS))


def choose_scales(spans: Sequence[Span], others: Sequence[Span] = ()) -> list[Scale]:
    """Choose a scale for a domain's integer images and one for its float ones.

    `others` are the other domain's. Where they look like the same camera's, both domains get the same scale.
    """
    scales = []
    for is_float in sorted({span.is_float for span in spans}):
        own, other = ([span for span in group if span.is_float == is_float] for group in (spans, others))
        low, high = _domain_bounds(own)
        if other:
            other_low, other_high = _domain_bounds(other)
            joint_low, joint_high = min(low, other_low), max(high, other_high)
            if joint_high - joint_low < _SAME_CAMERA * min(high - low, other_high - other_low):
                low, high = joint_low, joint_high
        highs = [span.high for span in own]
        scales.append(Scale(is_float, *_usual_range(low, high), min(highs), max(highs)))
    return scales


def extend_scales(scales: Sequence[Scale], spans: Sequence[Span]) -> list[Scale]:
    """Add to a model's scales one for new images that are plainly of another depth."""
    unseen = [span for span in spans if not any(s.is_float == span.is_float and s.has_seen(span) for s in scales)]
    if len(unseen) < max(_ENOUGH_IMAGES, len(spans)):  # A few dark images are only dark.
        unseen = [span for span in unseen if not any(s.is_float == span.is_float and s.holds(span) for s in scales)]
    return [*scales, *choose_scales(unseen)]


def scale_for(span: Span, scales: Sequence[Scale]) -> Scale:
    """Take the first scale whose own images were like this one, or else the first that has room for it."""
    usable = [scale for scale in scales if scale.is_float == span.is_float]
    fitting = [scale for scale in usable if scale.has_seen(span)] or [scale for scale in usable if scale.holds(span)]
    return (fitting or choose_scales([span]))[0]


def _domain_bounds(spans: Sequence[Span]) -> tuple[float, float]:
    return _bounds([span.low for span in spans], [span.high for span in spans], _STRAY_IMAGES)


def _bounds(
    lows: Sequence[float] | np.ndarray, highs: Sequence[float] | np.ndarray, stray: float
) -> tuple[float, float]:
    if not len(lows):
        return 0.0, 0.0
    return float(np.quantile(lows, stray, method="lower")), float(np.quantile(highs, 1 - stray, method="higher"))


def _usual_range(low: float, high: float) -> tuple[float, float]:
    white = next((white for white in _USUAL_WHITES if high <= white * (1 + _OVERSHOOT)), None)
    if white and low >= -_OVERSHOOT * white and (high == low or high - low >= _LEAST_USED * white):
        return 0, white
    return low, high if high > low else low + 1
