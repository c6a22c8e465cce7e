"""A pilot's voice y (variance 1) in helicopter noise z (variance 100), from one microphone and from two.

The helmet's microphone hears y + αz, and the one outside αy + z. Run: python examples/helicopter.py [PLOT.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import leastwise as lw


def estimator(alpha, microphones):
    mixing = np.array([[1, alpha], [alpha, 1]])[:microphones]
    return lw.lmmse(mixing @ np.diag([1, 100]) @ mixing.T, mixing[:, 0], 1)


def main(path="helicopter.png"):
    print(estimator(0.2, 1), estimator(0.2, 2), sep="\n\n")
    alphas = np.linspace(0, 1, 101)
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="α, the share that leaks", ylabel="mean squared error")
    axes.plot(alphas, [estimator(alpha, 1).mse for alpha in alphas], label="the helmet alone")
    axes.plot(alphas, [estimator(alpha, 2).mse for alpha in alphas], ".", label="both microphones")
    axes.set_title("Two microphones cancel the noise, unless both hear the same")
    axes.legend()
    figure.savefig(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
