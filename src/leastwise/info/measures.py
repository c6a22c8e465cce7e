"""Entropy, cross-entropy, divergence and mutual information."""

from typing import Any, Literal

import numpy as np

from leastwise.errors import DataError, OptionError
from leastwise.info.inputs import Array, both_outcomes, coded, distribution, label_array, numbers, unit
from leastwise.numerics.indexes import require_paired

Logits = bool | Literal["both"]


def _total(terms: Array, base: float | None) -> Any:
    """Summed over the outcomes. No measure here is negative, whatever the rounding."""
    total = np.maximum(terms.sum(axis=-1), 0.0) / unit(base) + 0.0
    return total if total.ndim else float(total)


def _surprises(p: Array, log_p: Array, log_q: Array) -> Array:
    """-p log q. An outcome is possible if its logarithm is finite, even where p has underflowed."""
    with np.errstate(invalid="ignore"):
        return np.where(log_p == -np.inf, 0.0, np.where(log_q == -np.inf, np.inf, -p * log_q))


def _pair(p: Any, q: Any, axis: int | None, logits: Logits) -> tuple[Array, Array, Array, Array]:
    if logits not in (False, True, "both"):
        raise OptionError(f'logits={logits!r} must be False, True (for q) or "both".')
    require_paired({"the distribution p": p, "q": q})
    p, q = numbers(p, "p"), numbers(q, "q")
    # One distribution may be set against many, along any of their axes.
    axes = [-1 if axis is not None and own.ndim == 1 < other.ndim else axis for own, other in ((p, q), (q, p))]
    first, second = distribution(p, "p", axes[0], logits == "both"), distribution(q, "q", axes[1], bool(logits))
    ours, theirs = first[0].shape, second[0].shape
    apart = any(a != b and 1 not in (a, b) for a, b in zip(ours[::-1], theirs[::-1], strict=False))
    if apart or ours[-1] != theirs[-1] or (axis is None and p.shape != q.shape):
        raise DataError(f"p has shape {p.shape} and q has shape {q.shape}. Give both the same outcomes.")
    return *first, *second


def entropy(p: Any, base: float | None = None, axis: int | None = -1, *, logits: bool = False) -> Any:
    """-Σ p log p, along `axis`, or over the whole array if that is None. A lone number is a coin's chance of heads.

    Example:
        >>> import leastwise as lw
        >>> round(lw.info.entropy([1 / 6] * 6, base=2), 6), lw.info.entropy(0.5, base=2)
        (2.584963, 1.0)
    """
    values, logs = distribution(p, "p", axis, logits)
    return _total(_surprises(values, logs, logs), base)


def bernoulli_entropy(p: Any, base: float | None = None, *, logits: bool = False) -> Any:
    """The entropy of a coin, for each chance of heads in `p`.

    Example:
        >>> import leastwise as lw
        >>> lw.info.bernoulli_entropy([0, 0.5, 1], base=2).tolist()
        [0.0, 1.0, 0.0]
    """
    values, logs = both_outcomes(numbers(p, "p"), logits, "p")
    return _total(_surprises(values, logs, logs), base)


def cross_entropy(p: Any, q: Any, base: float | None = None, axis: int | None = -1, *, logits: Logits = False) -> Any:
    """-Σ p log q: infinite if q rules out what p allows. With `logits=True` q holds logits, and with "both" p too.

    Example:
        >>> import leastwise as lw
        >>> lw.info.cross_entropy([1, 0], [0.25, 0.75], base=2)
        2.0
    """
    values, log_p, _, log_q = _pair(p, q, axis, logits)
    return _total(_surprises(values, log_p, log_q), base)


def _divergences(p: Array, log_p: Array, q: Array, log_q: Array) -> Array:
    """p log(p/q) - p + q. These have the same sum as p log(p/q), but none is negative, so they cannot cancel."""
    with np.errstate(all="ignore"):
        excess = (q - p) / p
        far = np.where(log_q == -np.inf, np.inf, p * (log_p - log_q) + (q - p))
        return np.where(log_p == -np.inf, q, np.where(np.abs(excess) < 0.5, p * (excess - np.log1p(excess)), far))


def kl_divergence(p: Any, q: Any, base: float | None = None, axis: int | None = -1, *, logits: Logits = False) -> Any:
    """Σ p log(p/q), the cross-entropy less the entropy of p. The arguments are those of `cross_entropy`.

    Example:
        >>> import leastwise as lw
        >>> round(lw.info.kl_divergence([0.4, 0.1, 0.01, 0.09, 0.25, 0.15], [1 / 6] * 6, base=2), 6)
        0.434361
    """
    return _total(_divergences(*_pair(p, q, axis, logits)), base)


def mutual_information(x: Any, y: Any = None, base: float | None = None) -> float:
    """What one discrete column tells of another, from their frequencies. Alone, `x` is a table of joint probabilities.

    Example:
        >>> import leastwise as lw
        >>> lw.info.mutual_information(["a", "a", "b", "b"], [0, 0, 1, 1], base=2)
        1.0
    """
    if y is None:
        table = numbers(x, "x")
        if table.ndim != 2:
            raise DataError(f"x has shape {table.shape}. Give two columns, x and y, or a table of joint probabilities.")
        joint = distribution(table, "x", None, False)[0]
        cells, width = np.flatnonzero(joint), table.shape[1]
        counts = joint[cells]
    else:
        require_paired({"the column x": x, "y": y})
        (_, first), (labels, second) = coded(label_array(x, "x"), "x"), coded(label_array(y, "y"), "y")
        if len(first) != len(second):
            raise DataError(f"x has {len(first):,} rows and y has {len(second):,}. Give one of each for every row.")
        width = len(labels)
        cells, counts = np.unique(first * width + second, return_counts=True)  # only the pairs that occur
    total = counts.sum()
    rows, columns = (np.bincount(own, counts)[own] for own in np.divmod(cells, width))
    return _total(counts / total * (np.log(counts / rows) - np.log(columns / total)), base)
