"""What `denoise` found, and the tally that gathers it block by block."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.display.report import Grid, Report, Summarises
from leastwise.signal.denoising.changes import Piece
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.lines import Line
from leastwise.signal.denoising.overview import Overview
from leastwise.signal.denoising.paths import Paths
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
    """A cleaned signal, and how it was cleaned. With several references, `lag`, `drift` and `leak` are arrays.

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
    references: tuple[str, ...]
    """Their names."""
    lag: Any
    """Seconds by which the noise comes later in the reference than in the primary, at the start."""
    drift: Any
    """Parts per million by which the reference's clock is fast, so that its lag grows."""
    leak: Any
    """The wanted signal's level in the reference over that in the primary, in dB; NaN where nothing shows a leak."""
    method: str
    """The kind of least squares that did better on held-out samples: "weighted", "plain", "both" or "none"."""
    lines: tuple[Line, ...]
    """The `frequency` and `amplitude` of each line of hum that was removed, beyond what the filter took."""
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
    weights: Array = field(repr=False)
    """The filter that held longest: a row for each tap and, with several references, a column for each."""
    lags: Array = field(repr=False)
    """How many samples each tap looks back, with the reference's lag at the start included."""
    _powers: Array = field(repr=False)
    _overview: Overview = field(repr=False)

    @property
    def frequencies(self) -> Array:
        """Those of `response` and `coherence`, in hertz."""
        return self._overview.frequencies.copy()

    @property
    def response(self) -> Array:
        """The complex gain of `weights` at each frequency."""
        folded = np.zeros((2 * len(self.frequencies) - 2, *self.weights.shape[1:]))
        np.add.at(folded, self.lags % len(folded), self.weights)
        return np.fft.rfft(folded, axis=0)

    @property
    def coherence(self) -> Array:
        """At each frequency, the share of the primary's power that the aligned references explain together."""
        return self._overview.coherence()

    def to_dict(self) -> dict[str, Any]:
        """Everything but the samples, the filter and the spectra."""
        shown = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "cleaned" and f.repr}
        return shown | {"lines": [line._asdict() for line in self.lines]}

    def summary(self) -> Report:
        """What was removed, with which references, and the held-out reduction over time."""
        text = [f"Noise cancelling: {self.length:,} samples at {self.rate:,g} Hz ({self.length / self.rate:,.1f} s)"]
        if self.references and not self.taps and not self.lines:
            text.append(f"Nothing of the primary is predicted by {', '.join(self.references)}.")
        if not (self.taps or self.lines):
            return Report([[*text, "The primary is unchanged."], self.notes])
        text.append(f"Held-out reduction {self.reduction:.1f} dB")
        tables = []
        if self.taps:
            method = "weighted and plain" if self.method == "both" else self.method
            text[-1] += f", by {method} least squares with up to {self.taps:,} tap{'s' * (self.taps > 1)} a reference"
        if self.references:
            clocks = zip(self.references, np.atleast_1d(self.lag), np.atleast_1d(self.drift), strict=True)
            rows = [[name, f"{lag * 1e3:z,.2f}", f"{drift:z.1f}"] for name, lag, drift in clocks]
            tables.append(Grid(["reference", "lag, ms", "drift, ppm"], rows, narrow=True))
        if len(self.changes):
            shown = ", ".join(f"{time:,.2f}" for time in self.changes[:8]) + ", ..." * (len(self.changes) > 8)
            text.append(f"The path changes at {shown} s")
        if self.lines:
            loudest = sorted(sorted(self.lines, key=lambda line: -line.amplitude)[:_MOST_ROWS])
            rows = [[f"{line.frequency:,.2f}", f"{line.amplitude:.3g}"] for line in loudest]
            rows += [[f"{more} fainter", ""]] if (more := len(self.lines) - len(rows)) else []
            tables.append(Grid(["line removed, Hz", "amplitude"], rows))
        firsts = np.arange(0, len(self.times), -(-len(self.times) // _MOST_ROWS))
        edges = [*self.times[firsts], self.length / self.rate]
        levels = _decibels(*np.add.reduceat(self._powers, firsts, axis=1))
        rows = [
            [f"{round(start, 2):,g} to {round(stop, 2):,g}", "-" if np.isnan(level) else f"{level:z.1f}"]
            for start, stop, level in zip(edges, edges[1:], levels, strict=False)
        ]
        return Report([text, *tables, Grid(["seconds", "reduction, dB"], rows), self.notes])

    def plot(self, path: StrPath | None = None) -> "Plot":
        """Before and after: spectrograms of sound or waveforms of slower signals, the held-out reduction over time, and
        the spectra. `path` is a PNG, SVG or PDF file."""
        from leastwise.signal.denoising.plot import plot_denoised

        return plot_denoised(self._overview, self.times, self.reductions).saved(path)


class RunningReport:
    """Powers and lines are pooled over the primary's channels. Clocks, filters and pictures are those of the first."""

    def __init__(self, length: int, rate: float, references: Sequence[str]) -> None:
        self.length, self.rate, self.references, self.taps = length, rate, tuple(references), 0
        self.interval = rate * np.ceil(_FEWEST_SAMPLES / rate)
        self.powers = np.zeros((2, max(round(length / self.interval), 1)))
        self.overview = Overview(length, rate)
        self.methods: set[str] = set()
        self.leaked = np.zeros(4 + len(references))
        self.difference = 0.0  # the most that any stretch differs from a copy of a reference
        self.lines: dict[float, list[Line]] = {}
        self.clocks: list[list[tuple[float, float]]] = []  # for each stretch, each reference's first lag and drift
        self.changes: list[float] = []
        self.longest: tuple[Piece, list[int]] | None = None  # with each reference's lag

    def add(self, blocks: Sequence[CleanedBlock]) -> None:
        count = self.powers.shape[1]
        for block in blocks:
            intervals = np.minimum(block.scored // self.interval, count - 1).astype(int)
            self.powers += [np.bincount(intervals, values**2, count) for values in (block.before, block.after)]
            if block.paths and block.paths.pieces:
                self.taps = max(self.taps, *(fir.taps.shape[1] for *_, fir in block.paths.pieces if fir.taps.any()))
                self.methods.add(block.paths.method)
                self.leaked += block.paths.leaked
            for nominal, line in block.lines.items():
                near = (known for known in self.lines if abs(known - nominal) < 0.004 * nominal)
                self.lines.setdefault(next(near, nominal), []).append(line)
        first = blocks[0]
        references = first.paths.references[:, : len(first.cleaned)] if first.paths else None
        cleaned = np.where(np.isnan(first.cleaned), first.primary, first.cleaned)
        self.overview.add(first.start, first.primary, cleaned, references)
        if first.paths and first.paths.pieces:
            self._follow(first.paths, first.start, len(cleaned))

    def _follow(self, paths: Paths, start: int, length: int) -> None:
        self.difference = max(self.difference, paths.difference)
        self.changes += [(start + piece.start) / self.rate for piece in paths.pieces if 0 < piece.start < length]
        self.clocks.append([(clock.moved(0).lag, clock.drift) for clock in paths.clocks])
        piece = max((one for one in paths.pieces if one.fir.taps.any()), key=lambda one: one.stop - one.start)
        if not self.longest or piece.stop - piece.start > 1.1 * (self.longest[0].stop - self.longest[0].start):
            self.longest = piece, [round(lag) for lag, _ in self.clocks[-1]]

    def _filter(self) -> tuple[Array, Array]:
        if not self.longest:
            return np.zeros((0, len(self.references))), np.zeros(0, int)
        (*_, fir), shifts = self.longest
        lags = np.arange(-fir.ahead - max(shifts), fir.behind - min(shifts))
        columns = [
            np.pad(taps, (max(shifts) - own, own - min(shifts))) for taps, own in zip(fir.taps, shifts, strict=True)
        ]
        return np.column_stack(columns), lags

    def result(self, cleaned: Array, leak: Array, notes: Sequence[str]) -> Denoised:
        clocks = np.array(self.clocks) if self.clocks else np.zeros((1, len(self.references), 2))
        weights, lags = self._filter()
        lines = tuple(sorted(Line(*map(float, np.mean(own, axis=0))) for own in self.lines.values()))
        arrays: dict[str, Any] = {
            "lag": clocks[0, :, 0] / self.rate,
            "drift": np.median(clocks[:, :, 1], axis=0) * 1e6,
            "leak": leak,
            "changes": np.array(self.changes),
            "times": np.arange(self.powers.shape[1]) * self.interval / self.rate,
            "reductions": _decibels(*self.powers),
            "weights": weights,
            "lags": lags,
        }
        for array in arrays.values():
            array.flags.writeable = False
        if len(self.references) == 1:
            arrays |= {name: float(arrays[name][0]) for name in ("lag", "drift", "leak")} | {"weights": weights[:, 0]}
        return Denoised(
            cleaned=cleaned,
            rate=self.rate,
            length=self.length,
            references=self.references,
            method="both" if len(self.methods) > 1 else next(iter(self.methods), "none"),
            lines=lines,
            taps=self.taps,
            reduction=float(_decibels(*self.powers.sum(axis=1))) if self.taps or lines else 0.0,
            notes=tuple(notes),
            _powers=self.powers,
            _overview=self.overview,
            **arrays,
        )
