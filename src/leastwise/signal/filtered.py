"""What a filter makes of a pair of signals."""

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leastwise.errors import DataError
from leastwise.signal.inputs import Samples
from leastwise.signal.normal_equations import convolve

if TYPE_CHECKING:
    from leastwise.display.plots import Plot

_POINTS, _FEWEST_SAMPLES = 400, 16


def check_references(weights: Samples, reference: Samples) -> None:
    if reference.shape[1] != weights[0].size:
        raise DataError(f"The filter is for {weights[0].size} reference(s), not {reference.shape[1]}. Give those.")


def through(weights: Samples, reference: Samples, lookahead: int = 0) -> Samples:
    """The references' columns through a filter's weights."""
    check_references(weights, reference)
    return convolve(reference, weights.reshape(len(weights), -1), -lookahead)


@dataclass(frozen=True, eq=False, repr=False)
class Filtered:
    """The primary in two parts: `noise_estimate`, which the reference predicts, and `cleaned`, the rest.

    >>> import leastwise as lw
    >>> lw.signal.LMS(1, step=0.5).process([2, 2, 2], [1, 1, 1]).cleaned.tolist()
    [2.0, 1.0, 0.5]
    """

    cleaned: Samples
    noise_estimate: Samples

    def __post_init__(self) -> None:
        self.cleaned.flags.writeable = self.noise_estimate.flags.writeable = False

    @property
    def reduction(self) -> float:
        """The primary's power over the cleaned signal's, in decibels."""
        before, after = (float(np.linalg.norm(part)) for part in (self.cleaned + self.noise_estimate, self.cleaned))
        with np.errstate(divide="ignore"):
            return float(20 * (np.log10(before) - np.log10(after))) if before or after else 0.0

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Plot":
        """The learning curve, as a matplotlib figure that is also written to `path` if given."""
        from leastwise.display.plots import BLUE, GREY, describe, panels

        if not (length := len(self.cleaned)):
            raise DataError("There are no samples to draw. Process some first.")
        width = max(math.ceil(length / _POINTS), min(_FEWEST_SAMPLES, length // 50), 1)
        starts = np.arange(0, length - width + 1, width)
        counts = np.diff(starts, append=length)
        figure, (axes,) = panels(size=(7.0, 3.8))
        for name, colour, signal in (
            ("primary", GREY, self.cleaned + self.noise_estimate),
            ("cleaned", BLUE, self.cleaned),
        ):
            power = np.add.reduceat(np.abs(signal) ** 2, starts) / counts
            axes.plot(starts + (counts - 1) / 2, 10 * np.log10(np.where(power, power, np.nan)), colour, label=name)
        figure.legend(frameon=False, loc="outside upper right", ncols=2)
        describe(axes, "Learning curve", "sample", "mean square (dB)")
        return figure.saved(path)

    def __repr__(self) -> str:
        return f"Filtered({len(self.cleaned):,} samples, reduced by {self.reduction:.1f} dB)"
