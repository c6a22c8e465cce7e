"""Draws a recording before and after cleaning."""

from typing import Any

import numpy as np

from leastwise.display.plots import BLUE, GREY, Plot, describe, panels
from leastwise.signal.denoising.artefacts import SLOW
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.overview import Overview

_RANGE = 80  # dB


def plot_denoised(overview: Overview, times: Array, reductions: Array) -> Plot:
    figure, axes = panels(4, columns=1, size=(9, 2.3))
    seconds = overview.length / overview.rate
    if overview.rate < SLOW:
        _waveforms(overview, axes[0], axes[1])
    else:
        for own, title, levels in zip(axes, ("Before", "After"), overview.spectrograms(), strict=False):
            extent = (0, seconds, 0, overview.rate / 2)
            image = own.imshow(
                levels.T, origin="lower", aspect="auto", extent=extent, vmin=-_RANGE, cmap="magma", vmax=0
            )
            own.grid(False)
            describe(own, title, "", "frequency, Hz")
        figure.colorbar(image, ax=axes[:2], label="dB from the loudest")
    axes[2].stairs(np.where(np.isfinite(reductions), reductions, np.nan), [*times, seconds], baseline=None, linewidth=2)
    axes[2].axhline(0, color="black", linewidth=0.8)
    axes[2].set_xlim(0, seconds)
    describe(axes[2], "Reduction on held-out stretches", "seconds", "dB")
    for name, colour, levels in zip(("before", "after"), (GREY, BLUE), overview.spectra(), strict=True):
        axes[3].plot(overview.frequencies, levels, colour, linewidth=0.9, label=name)
    axes[3].set_xlim(0, overview.rate / 2)
    axes[3].legend(frameon=False, ncols=2, loc="upper right")
    describe(axes[3], "Spectrum", "frequency, Hz", "dB from the loudest")
    return figure


def _waveforms(overview: Overview, whole: Any, detail: Any) -> None:
    count = overview.extremes.shape[1]
    times = np.repeat(np.arange(count) * overview.length / count / overview.rate, 2)
    near = (overview.detail_start + np.arange(overview.detail.shape[1])) / overview.rate
    for colour, extremes, samples in zip((GREY, BLUE), overview.extremes, overview.detail, strict=True):
        whole.plot(times, extremes.ravel(), colour, linewidth=0.6, alpha=0.6 if colour == GREY else 1)
        detail.plot(near, samples, colour, linewidth=0.9, alpha=0.6 if colour == GREY else 1)
    whole.set_xlim(0, overview.length / overview.rate)
    detail.set_xlim(near[0], near[-1])
    describe(whole, "Before (grey) and after (blue)", "", "primary")
    describe(detail, "Where most was removed", "", "primary")
