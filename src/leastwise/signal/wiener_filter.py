"""The least-squares FIR filter, from signals or from known correlations."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leastwise.errors import DataError, warn
from leastwise.signal.filtered import Filtered, check_references, through
from leastwise.signal.inputs import Samples, channels, numbers, pair, positive, whole
from leastwise.signal.normal_equations import Inverse, check_size, convolve, correlate, sample_gram, stationary_gram

_SLACK = 1e-9  # for the rounding of correlations that the caller computed
_REPEATS, _SHORT = 4, 256  # so many calls of one length, under so many times the taps, look like the blocks of a stream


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
    _lengths: deque[int] = field(default_factory=lambda: deque(maxlen=_REPEATS), init=False)  # of the latest calls

    def __post_init__(self) -> None:
        self.weights.flags.writeable = False

    @property
    def lags(self) -> Samples:
        """How many samples each tap looks back."""
        return np.arange(len(self.weights)) - self.lookahead

    def process(self, primary: Any, reference: Any) -> Filtered:
        """Clean a whole recording. The reference is zero outside its samples, so give blocks to `stream` instead."""
        primary, reference = pair(primary, reference)
        self._lengths.append(len(primary))
        if 1 < len(self.weights) > len(primary) / _SHORT and self._lengths.count(len(primary)) == _REPEATS:
            warn(
                "Wiener.process takes each call as a whole recording, and forgets the samples before it. "
                "For the blocks of one recording, make stream = found.stream() and call stream.process."
            )
        estimate = self.apply(reference)
        return Filtered(primary - estimate, estimate)

    def apply(self, reference: Any) -> Samples:
        """The noise that a whole reference predicts."""
        return through(self.weights, channels(reference, "the reference"), self.lookahead)

    def stream(self) -> "WienerStream":
        """The same filter for samples that arrive in blocks.

        >>> import leastwise as lw
        >>> stream = lw.signal.wiener([0, 2, 4, 6], [1, 2, 3, 4], taps=2).stream()
        >>> [stream.process([d], [x]).cleaned.round(9).item() for d, x in [(1, 5), (11, 0)]]
        [1.0, 1.0]
        """
        return WienerStream(self)

    def __repr__(self) -> str:
        return (
            f"Wiener(lags {self.lags[0]} to {self.lags[-1]}, {self.weights[0].size} reference(s), mse={self.mse:.6g})"
        )


class WienerStream:
    """A Wiener filter that remembers the samples before each block. Its output is `delay` samples late."""

    def __init__(self, found: Wiener) -> None:
        self.weights, self.delay = found.weights, found.lookahead
        self._primary: Samples = np.zeros(self.delay)
        self._reference: Samples = np.zeros((len(self.weights) - 1, self.weights[0].size))

    def process(self, primary: Any, reference: Any) -> Filtered:
        """Clean the next samples, and return as many."""
        primary, reference = pair(primary, reference)
        if not (count := len(primary)):
            return Filtered(np.zeros(0), np.zeros(0))
        check_references(self.weights, reference)
        primary, reference = np.concatenate([self._primary, primary]), np.concatenate([self._reference, reference])
        self._primary, self._reference = primary[count:].copy(), reference[count:].copy()
        estimate = through(self.weights, reference)[-count:]
        return Filtered(primary[:count] - estimate, estimate)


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
