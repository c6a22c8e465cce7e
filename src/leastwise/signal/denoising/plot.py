"""Draws a recording before and after cleaning."""

import numpy as np

from leastwise.display.plots import Plot, describe, panels
from leastwise.signal.denoising.frames import Array
from leastwise.signal.denoising.spectrograms import Spectrograms

_RANGE = 80  # dB


def plot_denoised(spectrograms: Spectrograms, rate: float, times: Array, reductions: Array) -> Plot:
    figure, axes = panels(3, columns=1, size=(9, 2.6))
    seconds = spectrograms.length / rate
    for own, title, levels in zip(axes, ("Before", "After"), spectrograms.levels(), strict=False):
        extent = (0, seconds, 0, rate / 2)
        image = own.imshow(levels.T, origin="lower", aspect="auto", extent=extent, vmin=-_RANGE, vmax=0, cmap="magma")
        own.grid(False)
        describe(own, title, "", "frequency, Hz")
    figure.colorbar(image, ax=axes[:2], label="dB from the loudest")
    axes[2].stairs(np.where(np.isfinite(reductions), reductions, np.nan), [*times, seconds], baseline=None, linewidth=2)
    axes[2].axhline(0, color="black", linewidth=0.8)
    axes[2].set_xlim(0, seconds)
    describe(axes[2], "Reduction on held-out stretches", "seconds", "dB")
    return figure
