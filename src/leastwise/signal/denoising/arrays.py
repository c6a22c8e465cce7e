"""`lw.signal.denoise`."""

from typing import Any

import numpy as np

from leastwise.errors import DataError
from leastwise.signal.denoising.job import Job
from leastwise.signal.denoising.result import Denoised
from leastwise.signal.denoising.tracks import Track
from leastwise.signal.inputs import channels, positive


def denoise(
    primary: Any, reference: Any, rate: float, voice_only: Any = None, *, reference_rate: float | None = None
) -> Denoised:
    """Take out of the primary the noise that the reference hears. The lag, drift and filter need no tuning.

    Args:
        primary: The wanted signal with noise. If it has several columns, each is cleaned.
        reference: The noise as another sensor heard it, with a column for each sensor if there are several.
        rate: Samples a second.
        voice_only: A clip of the wanted signal without the noise, with a column for the primary and then one for each
            reference. It undoes the colouring where the wanted signal leaks into a reference.
        reference_rate: The reference's own rate, if that differs.

    Example:
        >>> import numpy as np, leastwise as lw
        >>> noise, voice = np.random.default_rng(0).normal(size=(2, 16_000)) * [[1], [0.01]]
        >>> primary = voice + np.convolve(noise, [0.6, -0.3, 0.2])[:16_000]
        >>> round(float(lw.signal.denoise(primary, noise, 16_000).cleaned.std()), 3)
        0.01
    """
    rate = positive(rate, "rate")
    other = rate if reference_rate is None else positive(reference_rate, "reference_rate")
    clip = [] if voice_only is None else _tracks(voice_only, "voice_only", rate)
    primaries = _tracks(primary, "the primary", rate)
    job = Job(primaries, _tracks(reference, "the reference", other), clip)
    cleaned, start = np.empty((primaries[0].length, len(primaries))), 0
    for block in job.cleaned():
        cleaned[start : start + len(block)] = block
        start += len(block)
    return job.result(cleaned.reshape(np.shape(primary)))


def _tracks(values: Any, name: str, rate: float) -> list[Track]:
    array = channels(values, name)
    if np.iscomplexobj(array):
        raise DataError(f"There are complex numbers in {name}. Give real samples, or use lw.signal.wiener.")
    if array.shape[1] > max(len(array), 1):
        raise DataError(f"The shape of {name} is {array.shape}. Transpose it, so that it has a row for each sample.")
    several = array.shape[1] > 1
    return [Track.of(f"column {i} of {name}" if several else name, rate, one) for i, one in enumerate(array.T)]
