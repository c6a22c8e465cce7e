"""The least-squares FIR filter, from signals or from known correlations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.errors import DataError
from leastwise.signal.filtered import Filtered
from leastwise.signal.inputs import Samples, channels, numbers, pair, positive, whole
from leastwise.signal.normal_equations import Inverse, check_size, convolve, correlate, sample_gram, stationary_gram

_SLACK = 1e-9  # for the rounding of correlations that the caller computed


@dataclass(frozen=True, eq=False, repr=False)
class Wiener:
    """A fixed filter. It estimates primary[n] as the sum over k of weights[k] * reference[n - lags[k]].

    >>> import leastwise as lw
    >>> found = lw.signal.wiener([0, 2, 4, 6], [1, 2, 3, 4], taps=2)
    >>> found.process([1, 11], [5, 0]).cleaned.round(9).tolist()
    [1.0, 1.0]
    """

    weights: Samples  # a row for each tap and, with several references, a column for each
    mse: float
    lookahead: int

    def __post_init__(self) -> None:
        self.weights.flags.writeable = False

    @property
    def lags(self) -> Samples:
        """How many samples each tap looks back."""
        return np.arange(len(self.weights)) - self.lookahead

    def process(self, primary: Any, reference: Any) -> Filtered:
        """Filter a whole recording. The reference is zero outside its samples."""
        primary, reference = pair(primary, reference)
        weights = self.weights.reshape(len(self.weights), -1)
        if reference.shape[1] != weights.shape[1]:
            raise DataError(f"The filter is for {weights.shape[1]} reference(s), not {reference.shape[1]}. Give those.")
        estimate = convolve(reference, weights, -self.lookahead)
        return Filtered(primary - estimate, estimate)

    def __repr__(self) -> str:
        return (
            f"Wiener(lags {self.lags[0]} to {self.lags[-1]}, {self.weights[0].size} reference(s), mse={self.mse:.6g})"
        )


def wiener(primary: Any, reference: Any, taps: int, *, lookahead: int = 0) -> Wiener:
    """The filter of the reference that leaves the least of the primary, in the sum of squares over all its samples.

    `reference` may have a column for each of several. `lookahead` of the taps see the reference's future.

    >>> import leastwise as lw
    >>> lw.signal.wiener([2, 3, -2, 6], [1, 2, 0, 3], taps=2).weights.round(9).tolist()
    [2.0, -1.0]
    """
    taps = whole(taps, "taps")
    lookahead = whole(lookahead, "lookahead", 0, taps - 1)
    primary, reference = pair(primary, reference)
    check_size(taps, reference.shape[1], np.iscomplexobj(primary) or np.iscomplexobj(reference))
    if len(primary) < taps * reference.shape[1]:
        raise DataError(
            f"{len(primary):,} samples cannot determine {taps * reference.shape[1]:,} weights. Use fewer taps."
        )
    reference = reference.astype(np.result_type(primary, reference), copy=False)
    inverse = Inverse.of(sample_gram(reference, taps, lookahead))
    weights, residual = np.zeros((taps, reference.shape[1]), reference.dtype), primary
    # Solving again for the residual wins back the digits that forming the Gram matrix lost.
    for _ in range(4):
        change = inverse(correlate(residual[:, None], reference, -lookahead, taps)[:, 0])
        weights += change
        residual = primary - convolve(reference, weights, -lookahead)
        if np.abs(change).max() <= 1e-6 * np.abs(weights).max():
            break
    return _result(weights, float(np.vdot(residual, residual).real) / len(residual), lookahead)


def wiener_from_correlations(
    autocorrelation: Any, cross_correlation: Any, power: float | None = None, *, lookahead: int = 0
) -> Wiener:
    """The Wiener filter for a stationary primary d and reference x whose correlations are known.

    autocorrelation[k] is E x[n] conj(x[n - k]), and cross_correlation[k] is E d[n] conj(x[n + lookahead - k]).
    With several references they are indexed [k, i, j] and [k, j]. `mse` is NaN without `power`, E |d|².

    >>> import leastwise as lw
    >>> found = lw.signal.wiener_from_correlations([2, 1], [3, 0], power=7)
    >>> found.weights.round(9).tolist(), round(found.mse, 9)
    ([2.0, -1.0], 1.0)
    """
    auto, cross = numbers(autocorrelation, "autocorrelation"), channels(cross_correlation, "cross_correlation")
    taps, references = cross.shape
    if not taps or (auto.shape != (taps, references, references) and (auto.shape, references) != ((taps,), 1)):
        raise DataError(
            f"The shapes of autocorrelation and cross_correlation are {auto.shape} and {np.shape(cross_correlation)}. "
            "Give (taps,) for both or, for several references, (taps, references, references) and (taps, references)."
        )
    lookahead = whole(lookahead, "lookahead", 0, taps - 1)
    power = math.nan if power is None else positive(power, "power")
    kind = np.result_type(auto, cross)
    auto, cross = auto.astype(kind).reshape(taps, references, references), cross.astype(kind)
    check_size(taps, references, np.iscomplexobj(auto))
    inverse = Inverse.of(stationary_gram(auto))
    sizes = np.sqrt(np.abs(auto[0].diagonal()))
    if not inverse.definite or (np.abs(auto[0] - auto[0].conj().T) > _SLACK * np.outer(sizes, sizes)).any():
        raise DataError(
            "No signal has this autocorrelation: its matrix is not symmetric and positive semidefinite. "
            "Start at lag 0, and divide every lag's sum by the same number."
        )
    weights = inverse(cross)
    explained = float(np.vdot(cross, weights).real)
    if not inverse.allows(cross, np.fmax(power, explained)):
        raise DataError(
            "No signal has this cross_correlation with a reference of this autocorrelation, which is singular. "
            "Check that both describe the same reference."
        )
    if explained > power * (1 + _SLACK):
        raise DataError(f"power={power:g} is less than the {explained:g} that the reference explains. Give E |d|².")
    return _result(weights, float(np.maximum(power - explained, 0.0)), lookahead)


def _result(weights: Samples, mse: float, lookahead: int) -> Wiener:
    return Wiener(weights[:, 0] if weights.shape[1] == 1 else weights, mse, lookahead)
