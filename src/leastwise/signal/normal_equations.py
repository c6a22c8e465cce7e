"""Correlations by FFT, and the Gram matrix of lagged references. Signals are zero outside their samples."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from leastwise.errors import LimitError
from leastwise.numerics.extended import ROUNDING, Floats
from leastwise.numerics.factor import ERROR, LEFT, NEEDED, NOISE, SQUARES, System, factorise, factorise_quickly
from leastwise.signal.inputs import Samples

MOST_WEIGHTS = 4096
_LAPACK_FROM = 128
_ROUNDINGS = 16  # of a reference's energy, in an entry that came through FFTs


def stretch(signal: Samples, start: int, stop: int) -> Samples:
    """A copy of rows `start` to `stop`, which may lie before or after the signal."""
    rows = np.zeros((stop - start, *signal.shape[1:]), signal.dtype)
    inside = signal[max(start, 0) : max(stop, 0)]
    rows[max(-start, 0) :][: len(inside)] = inside
    return rows


def transforms(*signals: Samples) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The forward and inverse transforms that suit these signals."""
    return (fft.fft, fft.ifft) if any(map(np.iscomplexobj, signals)) else (fft.rfft, fft.irfft)


def _size(length: int, lags: int) -> int:
    return fft.next_fast_len(min(max(length, 1) + lags, max(4 * lags, 2**14)), real=True)


def correlate(a: Samples, b: Samples, first: int, count: int) -> Samples:
    """Entry [k, i, j] is the sum over n of a[n, i] conj(b[n - first - k, j])."""
    forward, inverse = transforms(a, b)
    size = _size(len(a), count)
    hop, total = size - count + 1, 0.0
    for start in range(0, max(len(a), 1), hop):
        left = forward(a[start : start + hop], size, axis=0)
        right = forward(stretch(b, start - first - count + 1, start - first + hop), axis=0)
        total += left[:, :, None] * right[:, None, :].conj()
    return inverse(total, size, axis=0)[np.arange(1 - count, 1)]


def convolve(reference: Samples, weights: Samples, first: int = 0) -> Samples:
    """Entry n is the sum over k and j of weights[k, j] reference[n - first - k, j]."""
    forward, inverse = transforms(reference, weights)
    size, overlap = _size(len(reference), len(weights)), len(weights) - 1
    response, hop = forward(weights, size, axis=0), size - overlap
    output = np.empty(len(reference), np.result_type(reference, weights))
    for start in range(0, len(reference), hop):
        spectrum = forward(stretch(reference, start - first - overlap, start - first + hop), axis=0)
        output[start : start + hop] = inverse((spectrum * response).sum(axis=1), size)[overlap:][: len(output) - start]
    return output


def check_size(taps: int, references: int, is_complex: bool) -> None:
    if taps * references > (most := MOST_WEIGHTS // (1 + is_complex)):
        raise LimitError(
            f"{taps:,} taps on {references:,} reference(s) are more than the {most:,} weights that a Wiener filter "
            "may have. Use fewer taps, or lw.signal.BlockNLMS."
        )


def stationary_gram(autocorrelation: Samples) -> Samples:
    """The block Toeplitz matrix, with axes tap, reference, tap, reference."""
    taps, references, _ = autocorrelation.shape
    lags = np.concatenate([autocorrelation[:0:-1].conj(), autocorrelation.transpose(0, 2, 1)])
    gram = np.empty((taps, references, taps, references), autocorrelation.dtype)
    for tap in range(taps):
        gram[tap] = lags[tap : tap + taps][::-1].transpose(1, 0, 2)
    return gram


def sample_gram(reference: Samples, taps: int, lookahead: int) -> Samples:
    """The same for the rows that a signal really has: a step down a diagonal gains one row and loses another."""
    length = len(reference)
    gram = stationary_gram(correlate(stretch(reference, lookahead, length + lookahead), reference, -lookahead, taps))
    gained, lost = (stretch(reference, end - taps + 1, end)[::-1] for end in (lookahead, length + lookahead))
    for tap in range(taps - 1):
        change = np.multiply.outer(gained[tap].conj(), gained) - np.multiply.outer(lost[tap].conj(), lost)
        gram[tap + 1, :, 1:] = gram[tap, :, :-1] + change
    return gram


class Inverse(NamedTuple):
    """Solves the equations, giving no weight to a tap that earlier ones explain."""

    root: Floats  # its square is the inverse
    null: Floats  # a row for each direction in which the references do not vary
    doubt: Floats  # how far off the sum of squares along each may be
    definite: bool  # positive semidefinite, to within rounding

    @staticmethod
    def of(gram: Samples) -> "Inverse":
        taps, references = gram.shape[:2]
        matrix = gram.reshape(taps * references, -1)
        energy = np.tile(np.abs(matrix.diagonal()).reshape(taps, -1).max(axis=0), taps)
        if np.iscomplexobj(matrix):  # real and imaginary parts become neighbouring unknowns
            matrix, energy = np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]]), energy.repeat(2)
        size, scale = len(matrix), np.where(energy > 0, energy, 1.0) ** -0.5
        rows, about = np.zeros((2, size, size)), np.zeros((6, size))
        np.multiply(matrix, scale, out=rows[0])
        rows[0] *= scale[:, None]
        about[SQUARES], about[NOISE] = rows[0].diagonal(), _ROUNDINGS * ROUNDING
        system = System(np.zeros((2, 0)), rows, 0, -1, size, about)
        factors = (size >= _LAPACK_FROM and factorise_quickly(system)) or factorise(system)

        needed, left, doubt = factors.state == NEEDED, factors.results[LEFT], factors.results[ERROR]
        remainder = np.abs(factors.rows[0, ~needed]) * (np.arange(size) >= np.flatnonzero(~needed)[:, None])
        definite = bool((remainder <= 10 * np.sqrt(doubt[~needed, None])).all())
        root = np.tril(factors.rows[0], -1)
        np.fill_diagonal(root, 1.0)
        root *= scale
        root *= (needed / np.sqrt(np.where(needed, left, 1.0)))[:, None]
        return Inverse(root, factors.null_space() * scale, doubt[~needed], definite)

    def __call__(self, cross: Samples) -> Samples:
        """The weights for this cross-correlation, which has a row for each tap."""
        return ((self.root @ _parts(cross)) @ self.root).view(cross.dtype).reshape(cross.shape)

    def allows(self, cross: Samples, power: float) -> bool:
        """Whether a primary of this power is uncorrelated with what does not vary, as it must be."""
        return bool((np.abs(self.null @ _parts(cross)) <= 10 * np.sqrt(self.doubt * power)).all())


def _parts(values: Samples) -> Floats:
    return values.ravel().view(np.float64)
