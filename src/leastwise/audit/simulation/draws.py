"""The replicates' rows. A draw depends on the seed, the replicate, and the row's position or cluster alone."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from leastwise.design.folds import scrambled
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import kernel

_STEPS = 2**16  # a draw is one of this many quantiles, so one hash serves four replicates
_AT_ONCE = 150_000  # draws, which should stay in cache
_EXACT_TO = 100.0  # the mean past which a count is drawn by the Cornish-Fisher expansion
_COPIES, _NOISE, _SCATTER = range(3)  # independent streams


class Draw(NamedTuple):
    """For each replicate and row: its copies, and the sum and sum of squares of their weighted errors."""

    copies: Floats
    sums: Floats
    squares: Floats


@cache
def _normal() -> Floats:
    from scipy.special import ndtri

    quantiles: Floats = ndtri((np.arange(_STEPS) + 0.5) / _STEPS)
    return quantiles / quantiles.std()


@kernel
def _count(steps: Any, trials: Floats, share: float, poisson: bool, normal: Floats, out: Floats) -> None:
    """Quantiles of the binomial distribution, or of the Poisson with its mean."""
    odds, lost = (share, 0.0) if poisson else (share / (1 - share), share)
    none = np.exp(trials * (-share if poisson else np.log1p(-share)))
    for r in range(len(out)):
        for i in range(len(trials)):
            mean = trials[i] * share
            if mean > _EXACT_TO:
                z = normal[steps[r, i]]
                out[r, i] = np.rint(mean + z * np.sqrt(mean * (1 - lost)) + (1 - 2 * lost) * (z * z - 1) / 6)
                continue
            k, chance, left = 0.0, none[i], (steps[r, i] + 0.5) / _STEPS
            while left > chance:
                left -= chance
                chance *= odds * (trials[i] if poisson else trials[i] - k) / (k + 1)
                k += 1
            out[r, i] = k


@cache
def _single(share: float, poisson: bool) -> Floats:
    out = np.empty((1, _STEPS))
    _count(np.arange(_STEPS, dtype=np.uint16)[None], np.ones(_STEPS), share, poisson, _normal(), out)
    return out[0]


def _counted(steps: Any, trials: Floats | None, share: float, poisson: bool = False) -> Floats:
    """Of these trials, or of one."""
    if share == 1 and not poisson:
        return np.broadcast_to(1.0 if trials is None else trials, steps.shape)
    if trials is None:
        return _single(share, poisson).take(steps)
    out = np.empty((1, steps.size))
    _count(steps.reshape(1, -1), np.broadcast_to(trials, steps.shape).flatten(), share, poisson, _normal(), out)
    return out.reshape(steps.shape)


class Scheme(NamedTuple):
    method: str
    seed: int
    scale: float  # of Gaussian noise, or what the wild bootstrap multiplies residuals by
    by_cluster: bool

    def _steps(self, keys: Any, replicates: range, stream: int) -> Any:
        words = np.arange(replicates.start // 4, -(-replicates.stop // 4), dtype=np.uint64)
        bits = scrambled(keys + words[:, None], stream).view(np.uint16).reshape(len(words), len(keys), 4)
        steps = np.ascontiguousarray(bits.transpose(0, 2, 1)).reshape(-1, len(keys))
        return steps[replicates.start % 4 :][: len(replicates)]

    def cluster_keys(self, labels: Sequence[Any]) -> Any:
        digests = (hashlib.blake2b(str(own).encode(errors="surrogatepass"), digest_size=8).digest() for own in labels)
        return scrambled(np.frombuffer(b"".join(digests), np.int64), self.seed)

    def cluster_copies(self, keys: Any, replicates: range, share: float = 1.0) -> Floats:
        return _counted(self._steps(keys, replicates, _COPIES), None, share, self.method == "rows")

    def samples(self, fitted_block: FittedBlock, replicates: range, share: float = 1.0) -> Iterator[tuple[range, Draw]]:
        """A few replicates at a time, each of which keeps this share of the observations on average."""
        codes = None
        if self.by_cluster:
            codes, labels = fitted_block.block.cells(fitted_block.design.clusters[:1])
        keys = self.cluster_keys(labels) if self.by_cluster else scrambled(fitted_block.positions, self.seed)
        step = 4 * max(1, _AT_ONCE // (4 * fitted_block.block.length))
        for start in range(0, len(replicates), step):
            own = replicates[start : start + step]
            yield (
                own,
                self._of_rows(fitted_block, keys, own, share)
                if codes is None
                else self._of_clusters(fitted_block, keys, codes, own, share),
            )

    def _of_clusters(self, fitted_block: FittedBlock, keys: Any, codes: Any, replicates: range, share: float) -> Draw:
        copies, errors = (
            self.cluster_copies(keys, replicates, share)[:, codes] * fitted_block.counts,
            fitted_block.errors,
        )
        if self.method == "wild":
            signs = 2 * _counted(self._steps(keys, replicates, _NOISE), None, 0.5) - 1
            errors = signs[:, codes] * (self.scale * errors)
        return Draw(copies, copies * errors, copies * errors**2)

    def _of_rows(self, fitted_block: FittedBlock, keys: Any, replicates: range, share: float) -> Draw:
        counts, errors = fitted_block.block.counts, fitted_block.errors
        if share == 1 and self.method != "rows":
            copies = np.broadcast_to(fitted_block.counts, (len(replicates), len(keys)))
        else:
            copies = _counted(self._steps(keys, replicates, _COPIES), counts, share, self.method == "rows")
        if self.method == "rows":
            return Draw(copies, copies * errors, copies * errors**2)
        steps = self._steps(keys, replicates, _NOISE)
        if self.method == "wild":
            heads = _counted(steps, None, 0.5) * copies if counts is None else _counted(steps, copies, 0.5)
            errors = self.scale * errors
            return Draw(copies, (2 * heads - copies) * errors, copies * errors**2)
        noise = _normal().take(steps)
        noise *= self.scale if share == 1 else self.scale * (copies > 0)
        if counts is None:
            return Draw(copies, noise, noise**2)
        from scipy.special import gammaincinv

        # The copies scatter about their mean as a chi-squared variable, independently of it.
        squares, several = noise**2, copies > 1
        places = (self._steps(keys, replicates, _SCATTER)[several] + 0.5) / _STEPS
        squares[several] += 2 * self.scale**2 * gammaincinv((copies[several] - 1) / 2, places)
        return Draw(copies, noise * np.sqrt(copies), squares)
