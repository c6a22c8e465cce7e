"""Finds how the references reach the primary in one stretch. `find_paths` has the steps in order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leastwise.signal.denoising.alignment import MOST_DRIFT, Alignment, Clock, Stretch, correction
from leastwise.signal.denoising.artefacts import plain_filter
from leastwise.signal.denoising.changes import Piece, crossfaded, split
from leastwise.signal.denoising.frames import Array, power
from leastwise.signal.denoising.leakage import leaked_powers
from leastwise.signal.denoising.length import first_fit
from leastwise.signal.denoising.residue import finished, safe_share
from leastwise.signal.denoising.tones import fit_between_tones
from leastwise.signal.denoising.weighted import Filter, WeightedRegression

_DEPTH = 3  # how often a piece may be cut again
_CLEAR = 4  # standard errors by which a drift must differ from none
_WORTHWHILE = 0.005  # and the share of the residual that it must explain
_NEGLIGIBLE = 0.002  # samples gained over a stretch

Pieces = list[Piece]


class Paths(NamedTuple):
    """The clocks and filters of one stretch. The taps are in the signals' own units."""

    clocks: Sequence[Clock]
    references: Array  # aligned with the primary, centred and scaled
    means: Array  # theirs before that
    usable: Array  # the samples that they cover
    pieces: Sequence[Piece] = ()  # none if the references did not help
    method: str = "none"
    leaked: Array | float = 0.0  # see `leaked_powers`
    difference: float = 1.0  # the share of the primary's power that is not a copy of one reference


def find_paths(stretch: Stretch, expected: Sequence[Clock]) -> tuple[Paths, Array, Array]:
    """With the noise that they predict, and the same from filters that never saw the held-out samples."""
    alignment = stretch.aligned(stretch.clocks(expected), stretch.primary)
    alignment, pieces = _refine_drift(stretch, alignment, _whole(stretch, first_fit(alignment.problem)))
    problem, fir = fit_between_tones(alignment.problem, pieces[0].fir)
    alignment, pieces = _follow_changes(stretch, alignment._replace(problem=problem), _whole(stretch, fir))
    problem, trial = _choose_start(alignment.problem, pieces, stretch.begun(alignment.clocks))

    paths = Paths(expected, problem.gram.references, alignment.means, problem.usable)
    if plain := plain_filter(problem, trial, stretch.rate):
        pieces, trial = _whole(stretch, plain[0]), plain[1]
        paths, noise = paths._replace(method="plain"), crossfaded(problem, pieces)
    elif trial.any():
        pieces = _refit(problem, pieces, final=True)
        noise = crossfaded(problem, pieces)
        leaked = leaked_powers(problem, noise) * np.r_[[stretch.scale] * 4, alignment.scales] ** 2
        paths = paths._replace(method="weighted", leaked=leaked)
        noise, trial = finished(problem, noise, pieces), finished(problem, trial, pieces)
    else:
        return paths, np.zeros(stretch.length), np.zeros(stretch.length)

    noise, trial = (one * safe_share(problem, one) * stretch.scale for one in (noise, trial))
    units = stretch.scale / alignment.scales[:, None]
    pieces = [Piece(start, stop, Filter(fir.taps * units, fir.ahead)) for start, stop, fir in pieces]
    difference = _difference(problem, stretch.primary)
    return paths._replace(clocks=alignment.clocks, pieces=pieces, difference=difference), noise, trial


def _difference(problem: WeightedRegression, primary: Array) -> float:
    """The least share of the primary that is left by one reference, scaled and moved by up to a sample."""
    signals = np.vstack([primary, problem.gram.references])
    signals -= signals.mean(axis=1, where=problem.usable, keepdims=True)
    spectra = problem.frames.spectra(signals)[:, problem.rows]
    cross = (spectra[1:] * spectra[0].conj()).sum(axis=1, dtype=np.complex128)
    energies = power(spectra).sum(axis=(1, 2), dtype=np.float64) + 1e-30
    products = (cross @ np.exp(1j * np.outer(problem.frames.angles, np.linspace(-1, 1, 129)))).real
    return float(1 - (products**2 / energies[1:, None]).max() / energies[0])


def _whole(stretch: Stretch, fir: Filter) -> Pieces:
    return [Piece(0, stretch.length, fir)]


def _refit(problem: WeightedRegression, pieces: Pieces, final: bool = False) -> Pieces:
    """The final fit uses the held-out frames too."""
    refitted = []
    for start, stop, fir in pieces:
        if fir.taps.any():
            part = problem.part(start, stop)
            fir = part.fit(fir, part.rows, rounds=3) if final else part.fit(fir, part.training, rounds=2)
        refitted.append(Piece(start, stop, fir))
    return refitted


def _refine_drift(stretch: Stretch, alignment: Alignment, pieces: Pieces) -> tuple[Alignment, Pieces]:
    """Move each clock to where the residual is least. References with the same drift move together."""
    clear, negligible = max(_CLEAR, np.sqrt(_WORTHWHILE * stretch.length)), _NEGLIGIBLE / stretch.length
    for _ in range(5):
        fits = [(alignment.problem.part(start, stop), fir) for start, stop, fir in pieces]
        drifts = np.array([clock.drift for clock in alignment.clocks])
        better = drifts.copy()
        for drift in np.unique(drifts):
            step, error = correction(fits, drifts == drift)
            if abs(drift + step) < max(clear * error, negligible):
                better[drifts == drift] = 0
            elif abs(step) > max(_CLEAR * error, negligible) / 2 and abs(drift + step) < 2 * MOST_DRIFT:
                better[drifts == drift] += step
        if (better == drifts).all():
            break
        clocks = [old.turned(float(new), stretch.length / 2) for old, new in zip(alignment.clocks, better, strict=True)]
        alignment = stretch.aligned(clocks, alignment.problem.primary)
        pieces = _refit(alignment.problem, pieces)
    return alignment, pieces


def _follow_changes(stretch: Stretch, alignment: Alignment, pieces: Pieces) -> tuple[Alignment, Pieces]:
    tried: set[tuple[int, int]] = set()
    for _ in range(_DEPTH):
        alignment, whole = _refine_drift(stretch, alignment, pieces)  # which a change misleads until it is found
        pieces = []
        for start, stop, fir in whole:
            if (start, stop) in tried:
                pieces.append(Piece(start, stop, fir))
            else:
                tried.add((start, stop))
                parts = split(alignment.problem.part(start, stop), fir)
                pieces += [Piece(start + first, start + last, own) for first, last, own in parts]
        if len(pieces) == len(whole):
            break
    return alignment, pieces


def _choose_start(problem: WeightedRegression, pieces: Pieces, begun: Array) -> tuple[WeightedRegression, Array]:
    """The noise may have begun with the recording, and then nothing should be predicted before it. Gives the problem
    that fits better, and its estimate."""
    options = [problem]
    if not begun.all():
        options.append(problem.of(problem.primary, problem.references * begun))
    estimates = [crossfaded(option, pieces) for option in options]
    best = np.argmin([np.sum((problem.primary - one) ** 2, dtype=np.float64) for one in estimates])
    return options[best], estimates[best]
