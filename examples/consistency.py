"""Under skewed noise, least squares still closes in on the truth as 1/√n, and its error tends to a Gaussian.

Run: python examples/consistency.py [PLOT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import leastwise as lw

SLOPE = 2.0


def main(path="consistency.png"):
    rng = np.random.default_rng(0)
    x = rng.exponential(size=20_000)
    population = {"x": x, "y": SLOPE * x + rng.exponential(size=len(x)) - 1}  # the noise has a skewness of 2
    simulation = lw.simulate(lw.fit(population, "y ~ x - 1"), population, "rows")
    print(simulation, end="\n\n")

    figure = Figure(figsize=(12, 3.2), layout="constrained")
    first, *others = figure.subplots(1, 4)
    first.loglog(simulation.sizes, simulation.rmse[:, 0], "o", label="resampled")
    first.loglog(simulation.sizes, (2 * simulation.sizes) ** -0.5, label="theory, 1/√(2n)")
    first.set(xlabel="rows", ylabel="root mean squared error", title="Consistency")
    first.legend()

    z = np.linspace(-4, 5, 200)
    for axes, n in zip(others, (5, 50, 1_000), strict=True):
        # Each column is a fresh target for the same x, and one fit serves them all.
        targets = SLOPE * x[:n, None] + rng.exponential(size=(n, 2_000)) - 1
        errors = (lw.fit(x[:n], targets, intercept=False).coef[0] - SLOPE) * np.linalg.norm(x[:n])
        skewness = np.mean((errors - errors.mean()) ** 3) / errors.std() ** 3
        print(f"n = {n:>5,}: skewness {skewness:.2f}")
        axes.hist(errors, 45, range=(-4, 5), density=True, alpha=0.6)
        axes.plot(z, np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        axes.set(xlabel="error, in standard errors", title=f"n = {n:,}: skewness {skewness:.2f}")
    figure.savefig(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
