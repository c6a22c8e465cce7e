"""The wanted signal as a reference hears it: undone with a clip that has no noise, or shown up by its pauses.

Where the voice reaches the reference through G, even the ideal filter W leaves it coloured by 1 - WG. Taking G times
the primary out of the reference leaves only noise there, and the filter that is then fitted is W / (1 - WG).
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from leastwise.signal.denoising.alignment import Clock, Stretch
from leastwise.signal.denoising.frames import Array, Frames, power, power_of_two, smoothed
from leastwise.signal.denoising.length import choose_length, first_fit
from leastwise.signal.denoising.weighted import WeightedRegression
from leastwise.signal.normal_equations import convolve
from leastwise.signal.recordings.tracks import Track

_MOST_SAMPLES = 2**20  # of the clip
_ACTIVE = 10  # times the power that the residual has in pauses
_STILL, _MARGIN = 1e-4, 3  # of a reference's spread, in a dropout; and the frames each way that it spoils
_LEAST_MISSED = 1e-6  # of the noise: what lies far below it is the filter's own error
_SIGNIFICANT = 4  # the median score of neighbouring frequencies, where chance gives 0.7
_WIDESPREAD = 0.1  # the share of the wanted signal in which a leak must show
_COLOURED = 10 ** (-25 / 10)  # and that it must cancel


def clip_level(voice: Track, heard: Track) -> float:
    """The wanted signal's power in a reference over that in the primary, in dB."""
    length = min(voice.length, _MOST_SAMPLES)
    with np.errstate(divide="ignore"):
        return float(20 * np.log10(heard.centred(0, length)[0].std() / voice.centred(0, length)[0].std()))


def leaked_powers(problem: WeightedRegression, estimate: Array) -> Array:
    """Energies of the wanted signal, which can be added over stretches: all that stands out of the residual; the part
    of that in which a leak shows; and this part as it is in the primary, in the noise estimate and in each reference.

    The pauses fix the filter. If a reference has only noise, what the filter leaves between them is unrelated to it.
    """
    frames = Frames(power_of_two(2 * problem.frames.size, 8, problem.length / 64))
    signals = np.vstack([problem.primary - estimate, estimate, problem.gram.references], dtype=np.float64)
    spectra = frames.spectra(signals * problem.usable)[:, 1:-2]
    left, others = spectra[0], spectra[1:]
    ours, noise = smoothed(power(left)), smoothed(power(others[0]))
    # Noise that the filter missed is related to the reference too. It rises and falls with the estimate.
    loud = noise >= np.median(noise, axis=0)
    missed = np.nanquantile(np.where(loud, ours / (noise + 1e-30), np.nan), 0.2, axis=0) + _LEAST_MISSED
    active = (ours > _ACTIVE * np.quantile(ours, 0.2, axis=0)) & (ours > 3 * _ACTIVE * missed * noise) & (missed < 0.1)
    # Nor can a leak show around a dropout, where noise is left because no reference recorded it.
    dropouts = (np.ptp(frames.cut(problem.gram.references)[..., : frames.hop], axis=2) < _STILL).all(axis=0)[1:-2]
    total = (power(left) * active).sum()
    active[ndimage.maximum_filter1d(dropouts, 2 * _MARGIN + 1)] = False
    weights = active / (noise + 1e-30)
    products = weights * others * left.conj()
    slopes = products.sum(axis=1) / ((weights * power(left)).sum(axis=0) + 1e-30)
    doubt = power(products - slopes[:, None] * weights * power(left)).sum(axis=1)
    scores = power(products[0].sum(axis=0)) / np.where((active.sum(axis=0) >= 8) & (doubt[0] > 0), doubt[0], np.inf)
    clear, energy = ndimage.median_filter(scores, 9) > _SIGNIFICANT, (power(left) * active).sum(axis=0)
    return np.r_[total, energy @ clear, power(np.vstack([1 + slopes[0], slopes])) @ (energy * clear)]


def leak_levels(leaked: Array) -> Array:
    """From `leaked_powers`: in dB for each reference, if the leak colours the wanted signal; otherwise NaN."""
    (active, shown, wanted, cancelled), heard = leaked[:4], leaked[4:]
    if shown <= _WIDESPREAD * active or cancelled <= _COLOURED * wanted:
        return np.full(len(heard), np.nan)
    return 10 * np.log10(np.where(heard > 0, heard, np.nan) / wanted)


def leak(primary: Track, voice: Track, heard: Track) -> Track:
    """The primary through the path by which `voice`, the clip's primary, became `heard`, its reference."""
    clip = Stretch(heard, [voice], [], 0, min(heard.length, _MOST_SAMPLES))
    (clock,) = clip.clocks([Clock()])
    _, problem, scales, _ = clip.aligned([clock], clip.primary)
    fir = choose_length(problem, first_fit(problem))
    if fir.taps.any():
        fir = problem.fit(fir, problem.rows, rounds=2)
    taps = fir.taps.T.astype(np.float64) * clip.scale / scales[0]

    def read(start: int, stop: int) -> Array:
        samples = primary.centred(start + round(clock.lag) - fir.behind, stop - start + len(taps))[0]
        return convolve(samples[:, None], taps, -fir.ahead)[fir.behind :][: stop - start]

    return replace(primary, read=read, missing=0)
