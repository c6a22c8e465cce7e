"""Correlation and convolution by FFT, a stretch at a time. Signals are zero outside their samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft

from leastwise.signal.inputs import Samples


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
