"""What `denoise` found, and the tally that gathers it block by block."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.display.report import Grid, Report, Summarises
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.spectrograms import Spectrograms
from leastwise.signal.denoising.stretches import CleanedBlock
from leastwise.store.atomic import StrPath

if TYPE_CHECKING:
    from leastwise.display.plots import Plot

_MOST_ROWS = 12  # of the summary's table
_FEWEST_SAMPLES = 1000  # in an interval of the report, so that it has held-out ones


def _decibels(before: Any, after: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return 10 * np.log10(np.divide(before, after))


@dataclass(frozen=True, eq=False, repr=False)
class Denoised(Summarises):
    """A cleaned signal, and how it was cleaned. With several references, `lag` and `drift` are arrays.

    Example:
        >>> import numpy as np, leastwise as lw
        >>> noise, hiss = np.random.default_rng(0).normal(size=(2, 8000))
        >>> lw.signal.denoise(noise + hiss / 100, np.roll(noise, 20), 8000).lag
        0.0025
    """

    cleaned: Array
    """The primary less its noise. It is empty if it was written to a file."""
    rate: float
    length: int
    lag: Any
    """Seconds by which the noise comes later in the reference than in the primary, at the start."""
    drift: Any
    """Parts per million by which the reference's clock is fast, so that its lag grows."""
    taps: int
    """The length of the longest filter; 0 if the reference did not help."""
    changes: Array
    """The seconds at which the path from the reference changed."""
    reduction: float
    """The fall in the primary's power in dB, on stretches that the filter was not fitted on."""
    times: Array
    """The start of each interval of `reductions`, in seconds."""
    reductions: Array
    notes: tuple[str, ...]
    _powers: Array = field(repr=False)
    _spectrograms: Spectrograms = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the samples."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "cleaned" and f.repr}

    def summary(self) -> Report:
        """The lag, the drift and the held-out reduction over time."""
        opening = f"Noise cancelling: {self.length:,} samples at {self.rate:,g} Hz ({self.length / self.rate:,.1f} s)"
        if not self.taps:
            return Report([[opening, "The reference predicts nothing of the primary, which is unchanged."], self.notes])
        lines = [opening, f"Held-out reduction {self.reduction:.1f} dB, with up to {self.taps:,} taps a reference"]
        if len(self.changes):
            shown = ", ".join(f"{time:,.2f}" for time in self.changes[:8]) + ", ..." * (len(self.changes) > 8)
            lines.append(f"The path changes at {shown} s")
        clocks = zip(np.atleast_1d(self.lag), np.atleast_1d(self.drift), strict=True)
        sensors = [[str(i), f"{lag * 1e3:,.2f}", f"{drift:.1f}"] for i, (lag, drift) in enumerate(clocks, 1)]
        firsts = np.arange(0, len(self.times), -(-len(self.times) // _MOST_ROWS))
        edges = [*self.times[firsts], self.length / self.rate]
        levels = _decibels(*np.add.reduceat(self._powers, firsts, axis=1))
        rows = [
            [f"{round(start, 2):,g} to {round(stop, 2):,g}", "-" if np.isnan(level) else f"{level:.1f}"]
            for start, stop, level in zip(edges, edges[1:], levels, strict=False)
        ]
        tables = Grid(["reference", "lag, ms", "drift, ppm"], sensors), Grid(["seconds", "reduction, dB"], rows)
        return Report([lines, *tables, self.notes])

    def plot(self, path: StrPath | None = None) -> "Plot":
        """Spectrograms before and after, and the held-out reduction over time. `path` is a PNG, SVG or PDF file."""
        from leastwise.signal.denoising.plot import plot_denoised

        return plot_denoised(self._spectrograms, self.rate, self.times, self.reductions).saved(path)


class RunningReport:
    """Powers are added over the primary's channels. The clocks are those of the first."""

    def __init__(self, length: int, rate: float) -> None:
        self.length, self.rate, self.taps = length, rate, 0
        self.interval = rate * np.ceil(_FEWEST_SAMPLES / rate)
        self.powers = np.zeros((2, max(round(length / self.interval), 1)))
        self.spectrograms = Spectrograms(length, rate)
        self.lags: Any = None
        self.drifts: list[list[float]] = []
        self.changes: list[float] = []

    def add(self, blocks: Sequence[CleanedBlock]) -> None:
        for block in blocks:
            intervals = np.minimum(block.scored // self.interval, self.powers.shape[1] - 1).astype(int)
            for total, values in zip(self.powers, (block.before, block.after), strict=True):
                total += np.bincount(intervals, values**2, len(total))
            self.spectrograms.add(block.start, block.primary, block.cleaned)
            self.taps = max([self.taps, *(fir.taps.shape[1] for *_, fir in block.pieces if fir.taps.any())])
        first = blocks[0]
        self.changes += [piece.start / self.rate for piece in first.pieces[1:]]
        if any(piece.fir.taps.any() for piece in first.pieces):
            self.drifts.append([clock.drift for clock in first.clocks])
            if self.lags is None:
                self.lags = [clock.moved(0).lag for clock in first.clocks]

    def result(self, cleaned: Array, references: int, notes: Sequence[str]) -> Denoised:
        lag = np.array(self.lags or [0.0] * references) / self.rate
        drift = np.median(self.drifts or [[0.0] * references], axis=0) * 1e6
        times, reductions = np.arange(self.powers.shape[1]) * self.interval / self.rate, _decibels(*self.powers)
        changes = np.array(self.changes)
        for array in (lag, drift, times, reductions, changes):
            array.flags.writeable = False
        clocks: tuple[Any, Any] = (lag, drift) if references > 1 else (float(lag[0]), float(drift[0]))
        reduction = float(_decibels(*self.powers.sum(axis=1))) if self.taps else 0.0
        return Denoised(
            cleaned, self.rate, self.length, *clocks, self.taps, changes, reduction, times, reductions, tuple(notes),
            self.powers, self.spectrograms,
        )  # fmt: skip
