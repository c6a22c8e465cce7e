"""The picture of one term's simulated estimates."""

import numpy as np
from matplotlib.ticker import LogLocator

from leastwise.display.plots import BLUE, GREY, ORANGE, Plot, describe, label, panels
from leastwise.numerics.extended import Floats, Indices


def draw(term: str, estimates: Floats, truth: float, error: float, sizes: Indices, rmse: Floats) -> Plot:
    figure, (left, right) = panels(2)
    left.hist(
        estimates, int(np.clip(len(estimates) ** 0.5, 5, 60)), density=True, color=BLUE, alpha=0.6, label="replicates"
    )
    if error > 0:
        z = np.linspace(-4, 4, 200)
        density = np.exp(-z * z / 2) / (error * np.sqrt(2 * np.pi))
        left.plot(truth + error * z, density, color=ORANGE, label="the fit's Gaussian")
    left.margins(y=0.25)
    left.locator_params(axis="x", nbins=6)
    describe(left, "Healthy estimates follow the curve", label(term), "density")
    right.loglog(sizes, rmse, "o-", color=BLUE, label="replicates")
    right.loglog(sizes, rmse[-1] * np.sqrt(sizes[-1] / sizes), "--", color=GREY, label="1/√n")
    right.set_xticks(sizes, [f"{size:,}" for size in sizes])
    right.minorticks_off()
    right.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    right.yaxis.set_major_formatter("{x:g}")
    describe(right, "A healthy error shrinks as 1/√n", "rows in the sample", "root mean squared error")
    for axes in (left, right):
        axes.legend(frameon=False, loc="upper right")
    return figure
