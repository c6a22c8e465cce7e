"""The wanted signal as a reference hears it, learnt from a clip that has no noise.

Where the voice reaches the reference through G, even the ideal filter W leaves it coloured by 1 - WG. Taking G times
the primary out of the reference leaves only noise there, and the filter that is then fitted is W / (1 - WG).
"""

from dataclasses import replace

import numpy as np

from leastwise.signal.denoising.alignment import Clock, Stretch
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.length import choose_length, first_fit
from leastwise.signal.denoising.tracks import Track
from leastwise.signal.normal_equations import convolve

_MOST_SAMPLES = 2**20  # of the clip


def leak(primary: Track, voice: Track, heard: Track) -> Track:
    """The primary through the path by which `voice`, the clip's primary, became `heard`, its reference."""
    clip = Stretch(heard, [voice], [], 0, min(heard.length, _MOST_SAMPLES))
    (clock,) = clip.clocks([Clock()], drifting=False)
    problem, scales, _ = clip.regression([clock])
    fir = choose_length(problem, first_fit(problem))
    if fir.taps.any():
        fir = problem.fit(fir, problem.rows, rounds=2)
    taps = fir.taps.T.astype(np.float64) * clip.scale / scales[0]

    def read(start: int, stop: int) -> Array:
        samples = primary.centred(start + round(clock.lag) - fir.behind, stop - start + len(taps))[0]
        return convolve(samples[:, None], taps, -fir.ahead)[fir.behind :][: stop - start]

    return replace(primary, read=read)
