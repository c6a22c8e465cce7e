"""Linear prediction: each sample from those before it, and the spectrum that this implies."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from leastwise.errors import DataError, choose
from leastwise.numerics.extended import Floats
from leastwise.signal.inputs import Samples, positive, single, whole
from leastwise.signal.normal_equations import Inverse, check_size, convolve, correlate, sample_gram
from leastwise.signal.wiener_filter import wiener


class Spectrum(NamedTuple):
    frequencies: Floats
    density: Floats  # power for each unit of frequency


@dataclass(frozen=True, eq=False, repr=False)
class LinearPrediction:
    """Predicts samples[n] - mean as the sum over k of coef[k] * (samples[n - 1 - k] - mean).

    >>> import leastwise as lw
    >>> lw.signal.linear_prediction([1, 2, 4, 8], 1, method="covariance", centre=False).forecast([8], 2).round(6)
    array([16., 32.])
    """

    coef: Samples
    variance: float  # of the prediction's error
    mean: complex

    def __post_init__(self) -> None:
        self.coef.flags.writeable = False

    def spectrum(self, points: int = 513, *, rate: float = 1.0) -> Spectrum:
        """The power spectral density, scaled as a periodogram is: its integral is the model's variance.

        The frequencies run from 0 to half the rate or, for a complex signal, from minus half the rate.
        """
        points, rate, one_sided = whole(points, "points", 2), positive(rate, "rate"), np.isrealobj(self.coef)
        cycles = np.linspace(0.0 if one_sided else -0.5, 0.5, points)
        response = np.polyval(np.r_[-self.coef[::-1], 1.0], np.exp(-2j * np.pi * cycles))
        with np.errstate(divide="ignore", invalid="ignore"):
            return Spectrum(cycles * rate, (1 + one_sided) * self.variance / rate / np.abs(response) ** 2)

    def residuals(self, samples: Any) -> Samples:
        """Each sample less its prediction. Before its start, the signal is taken to be at its mean."""
        centred = single(samples, "the samples") - self.mean
        return centred - convolve(centred[:, None], self.coef[:, None], 1)

    def forecast(self, samples: Any, steps: int = 1) -> Samples:
        """The samples that would follow these."""
        order, past = len(self.coef), single(samples, "the samples") - self.mean
        values = np.zeros(order + whole(steps, "steps"), np.result_type(past, self.coef))
        values[max(order - len(past), 0) : order] = past[-order:]
        for step in range(steps):
            values[order + step] = self.coef[::-1] @ values[step : order + step]
        return values[order:] + self.mean

    def __repr__(self) -> str:
        return f"LinearPrediction(order {len(self.coef)}, variance={self.variance:.6g})"


def linear_prediction(
    samples: Any, order: int, *, method: str = "autocorrelation", centre: bool = True
) -> LinearPrediction:
    """The autoregressive model that predicts each sample from the `order` before it with the least squared error.

    Args:
        samples: One channel, real or complex.
        order: How many samples a prediction looks back.
        method: "autocorrelation" (Yule and Walker's) counts the signal as zero beyond its ends, and always gives a
            stable model. "covariance" fits only samples whose whole past is known, which is sharper on short signals.
        centre: Take out the mean first.

    Example:
        >>> import leastwise as lw
        >>> found = lw.signal.linear_prediction([1, -1, 1, -1], 1)
        >>> found.coef.round(9).tolist(), round(found.variance, 9)
        ([-0.75], 0.4375)
    """
    signal, order = single(samples, "the samples"), whole(order, "order")
    padded = choose("method", method, ("autocorrelation", "covariance")) == "autocorrelation"
    check_size(order, 1, np.iscomplexobj(signal))
    if len(signal) < (least := order + 1 if padded else 2 * order):
        raise DataError(f"order={order} needs {least:,} samples, and there are {len(signal):,}. Use a lower order.")
    mean = (signal[0] + np.mean(signal - signal[0])).item() if centre else 0.0
    signal = signal - mean
    if padded:
        found = wiener(np.r_[signal, np.zeros(order)], np.r_[0.0, signal, np.zeros(order - 1)], order)
        return LinearPrediction(found.weights, found.mse * (len(signal) + order) / len(signal), mean)
    return LinearPrediction(*_fit_inside(signal, order), mean)


def _fit_inside(signal: Samples, order: int) -> tuple[Samples, float]:
    """Least squares on the samples from `order` on, refined as the Wiener filter is."""
    past = signal[:-1, None]
    inverse = Inverse.of(sample_gram(past, order, 0) - sample_gram(past[: order - 1], order, 0))
    weights, residual = np.zeros((order, 1), signal.dtype), signal[1:].copy()
    for _ in range(3):
        residual[: order - 1] = 0.0
        weights += inverse(correlate(residual[:, None], past, 0, order)[:, 0])
        residual = signal[1:] - convolve(past, weights)
    return weights[:, 0], float(np.mean(np.abs(residual[order - 1 :]) ** 2))
