"""Solves for fixed effects on their levels alone: C A = B, where C counts the levels that meet and B sums by level.

The largest factor's block of C is diagonal, and is eliminated. Conjugate gradients finish a well-mixed panel in a few
steps. If they make little progress, what is left of C is written out, and factored or coarsened.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np

from leastwise.design.ids import Codes
from leastwise.numerics.extended import Floats
from leastwise.numerics.level_rows import through
from leastwise.solvers.preconditioners import Inverse, factored, inverse_root, multilevel, reciprocal

TOLERANCE = 1e-12  # of the residual, against the sums

_TRIAL_STEPS = 3  # over which progress is judged
_PLAIN_STEPS, _COARSE_STEPS, _MOST_STEPS = 10, 250, 5_000
_LITTLE_WORK, _MOST_WORK = 3e8, 3e10  # multiplications in a factorisation
_MOST_ENTRIES = 50_000_000  # of the reduced matrix, if it is to be written out
_FEW_LEVELS = 64  # up to which the reduced matrix is simply inverted


class Absorber:
    """`weights` has each factor's total weight by level, and `pairs` a sparse matrix of them for factors f < g."""

    def __init__(self, weights: Sequence[Floats], pairs: Mapping[tuple[int, int], Any]) -> None:
        from scipy.sparse import csr_array, hstack

        self.weights, self.pairs = weights, pairs
        self.largest = largest = max(range(len(weights)), key=lambda f: len(weights[f]))
        self.others = [f for f in range(len(weights)) if f != largest]
        self.firsts = np.cumsum([0, *(len(weights[f]) for f in self.others)])
        self.inverse = reciprocal(weights[largest], weights[largest])
        self.other_weights = np.concatenate([np.empty(0), *(weights[f] for f in self.others)])
        ties = [self._between(largest, f).tocsr() for f in self.others] or [csr_array((len(self.inverse), 0))]
        self.ties = ties[0] if len(ties) == 1 else hstack(ties, "csr")
        self._mixed = True  # until plain steps have proved slow
        self._factor: Inverse | None = None

    @staticmethod
    def of_rows(codes: Sequence[Codes], sizes: Sequence[int], weights: Floats) -> "Absorber":
        """For rows that are held in memory: each factor's codes and number of levels, and each row's weight."""
        from scipy.sparse import coo_array

        pairs = {
            (f, g): coo_array((weights, (codes[f], codes[g])), (sizes[f], sizes[g])).tocsr()
            for f, g in combinations(range(len(codes)), 2)
        }
        totals = [np.bincount(own, weights, size).astype(float) for own, size in zip(codes, sizes, strict=True)]
        return Absorber(totals, pairs)

    def _between(self, f: int, g: int) -> Any:
        return self.pairs[f, g] if f < g else self.pairs[g, f].T

    @cached_property
    def _among_others(self) -> Any:
        from scipy.sparse import block_array, diags_array

        others = self.others
        blocks = [[diags_array(self.weights[f]) if f == g else self._between(f, g) for g in others] for f in others]
        return block_array(blocks, format="csr")

    @cached_property
    def _work(self) -> float:
        """The multiplications in writing out the reduced matrix, which also bound its entries."""
        return float(np.square(np.diff(self.ties.indptr), dtype=float).sum())

    def _times(self, values: Floats) -> Floats:
        """The reduced matrix times these."""
        return np.asarray(self._among_others @ values - through(self.ties, self.inverse, values))

    @cached_property
    def _reduced(self) -> Any:
        """The reduced matrix, or None if it might be too large."""
        ties, inverse = self.ties, self.inverse
        if min(self._work, float(len(self.other_weights)) ** 2) > _MOST_ENTRIES:
            return None
        scaled = type(ties)(
            (ties.data * np.repeat(inverse, np.diff(ties.indptr)), ties.indices, ties.indptr), ties.shape
        )
        return self._among_others - ties.T.tocsr() @ scaled

    @cached_property
    def _by_diagonal(self) -> Inverse:
        ties = self.ties
        squares = np.square(ties.data / (unit := self.other_weights.max()))  # weights may be tiny or huge
        lost = type(ties)((squares, ties.indices, ties.indptr), ties.shape).T @ (self.inverse * unit) * unit
        return partial(np.multiply, reciprocal(self.other_weights - lost, self.other_weights)[:, None])

    @cached_property
    def _coarsened(self) -> Inverse:
        return multilevel(self._reduced, self.other_weights)

    @cached_property
    def root(self) -> Floats:
        """R such that R R' inverts the reduced matrix. It is dense, so the other factors must have few levels."""
        if (size := len(self.other_weights)) <= _FEW_LEVELS:
            return inverse_root(self._times(np.eye(size)), self.other_weights) if size else np.empty((0, 0))
        return inverse_root(self._reduced.toarray(), self.other_weights)

    def solve(self, sums: Sequence[Floats], tolerance: float = TOLERANCE) -> list[Floats]:
        """From each factor's weighted sums (levels by columns), effects whose total for a row is its fitted value."""
        return self.solve_with_residuals(sums, tolerance)[0]

    def solve_with_residuals(
        self, sums: Sequence[Floats], tolerance: float = TOLERANCE
    ) -> tuple[list[Floats], list[Floats]]:
        """With B - C A for each of `others`; the largest factor has none but rounding."""
        means = sums[self.largest] * self.inverse[:, None]
        if not self.others:
            return [means], []
        stacked = np.concatenate([sums[f] for f in self.others])
        goal = tolerance**2 * (np.einsum("ij,ij->j", means, sums[self.largest]) + self._size(stacked))
        found, left = self._reduced_solution(stacked - self.ties.T @ means, goal)
        shared = self.ties @ found
        shared *= self.inverse[:, None]
        means -= shared
        effects = np.split(found, self.firsts[1:-1])
        effects.insert(self.largest, means)
        return effects, np.split(left, self.firsts[1:-1])

    def _size(self, residuals: Floats) -> Floats:
        return between_squares(residuals, self.other_weights)

    def _reduced_solution(self, right: Floats, goal: Floats) -> tuple[Floats, Floats]:
        """The solution, and its residual. Each method is tried for about as long as it takes to set up the next."""
        found, left, size = np.zeros_like(right), right, self._size
        if len(right) <= _FEW_LEVELS:
            return _refined(self._times, partial(np.matmul, self.root @ self.root.T), size, right, found, goal)

        def reaches_goal(times: Inverse, inverse: Inverse, steps: float) -> bool:
            nonlocal found, left
            found = found + _conjugate_gradients(times, inverse, size, left, goal, steps)
            return bool((size(left := right - times(found)) <= 4 * goal).all())

        if self._mixed:
            if reaches_goal(self._times, self._by_diagonal, _PLAIN_STEPS + 2 * self._work / self.ties.nnz):
                return found, left
            self._mixed = False
        if self._reduced is None:
            reaches_goal(self._times, self._by_diagonal, math.inf)
            return found, left
        self._factor = self._factor or factored(self._reduced, self.other_weights, _LITTLE_WORK)
        if not self._factor and reaches_goal(self._reduced.dot, self._coarsened, _COARSE_STEPS):
            return found, left
        self._factor = self._factor or factored(self._reduced, self.other_weights, _MOST_WORK)
        if self._factor:
            return _refined(self._reduced.dot, self._factor, size, right, found, goal)
        reaches_goal(self._reduced.dot, self._coarsened, math.inf)
        return found, left

    def shortfall(self, residuals: Floats, explained: Floats) -> Floats:
        """For each column, a bound on the sum of squares that better effects could still explain.

        `residuals` is the sum over the levels of (B - C A)² over their weight, and `explained` that of A² times it.
        """
        if not self.others:
            return residuals
        # An error hides behind a small residual only along a weak tie, and the weakest is a single light pair.
        lightest = min(float(matrix.data.min()) for matrix in self.pairs.values())
        weakest = lightest / (float(self.weights[0].sum()) * math.sqrt(len(self.other_weights)))
        return np.minimum(residuals / weakest, np.sqrt(residuals) * np.sqrt(explained) + residuals)

    def leverage(self, codes: Sequence[Codes]) -> Floats:
        """That which the effects give a row of weight one."""
        step, own = max(1, 2_000_000 // (self.root.shape[1] + 1)), self.inverse[codes[self.largest]]
        for start in range(0, len(own), step):
            rows = self.whitened_others([factor[start : start + step] for factor in codes])
            own[start : start + step] += np.einsum("ij,ij->i", rows, rows)
        return own

    def rough_leverage(self, codes: Sequence[Codes], weights: Floats | float) -> Floats:
        """For rows of these weights, as if the factors were unrelated. It needs no inverse."""
        left = (1 - weights / totals[own] for totals, own in zip(self.weights, codes, strict=True))
        return np.asarray(1 - math.prod(left))

    def whitened_others(self, codes: Sequence[Codes]) -> Floats:
        """Orthonormal columns that span what the other factors add to the largest, for rows of weight one."""
        levels, places = np.unique(codes[self.largest], return_inverse=True)
        rows = -(self.inverse[levels, None] * (self.ties[levels] @ self.root))[places]
        for f, first in zip(self.others, self.firsts, strict=False):
            rows += self.root[first + codes[f]]
        return np.asarray(rows)


Size = Callable[[Floats], Floats]


def between_squares(sums: Floats, weights: Floats) -> Floats:
    """For each column, the sum of squares that levels with these sums and weights would explain by themselves."""
    return np.asarray(np.einsum("ij,ij->j", sums * reciprocal(weights, weights)[:, None], sums))


def _refined(
    times: Inverse, inverse: Inverse, size: Size, right: Floats, found: Floats, goal: Floats
) -> tuple[Floats, Floats]:
    """With an inverse that is all but exact, conjugate gradients would only chase the rounding along the null space."""
    left, before = right - times(found) if found.any() else right, np.full(len(goal), np.inf)
    while (((now := size(left)) > goal) & (now < 0.9 * before)).any():
        found = found + inverse(left)
        left, before = right - times(found), np.minimum(now, before)
    return found, left


def _conjugate_gradients(
    times: Inverse, inverse: Inverse, size: Size, right: Floats, goal: Floats, steps: float
) -> Floats:
    """Each column on its own. It gives up once its progress shows that it would need more than so many steps."""
    found, left, direction = np.zeros_like(right), right.copy(), np.zeros_like(right)
    active, before, least = np.ones(len(goal), bool), np.ones(len(goal)), size(right)
    distances = []  # of the worst column from its goal
    for step in range(_MOST_STEPS):
        now = size(left)
        # In a singular system, steps past the rounding make the residual grow again.
        active &= (now > goal) & ~((least < 1e6 * goal) & (now > 100 * least))
        if not active.any():
            break
        distances.append(float(np.log(np.minimum(least, now)[active] / goal[active]).max()))
        pace = (distances[step // 2] - distances[step]) / max(step - step // 2, 1)
        if step >= max(_TRIAL_STEPS, steps / 10) and distances[step] > pace * (steps - step):
            break
        least, guess = np.minimum(least, now), inverse(left)
        gain = np.einsum("ij,ij->j", left, guess)
        direction *= np.divide(gain, before, out=np.zeros(len(goal)), where=active & (before > 0))
        direction += guess
        moved = times(direction)
        curvature = np.einsum("ij,ij->j", direction, moved)
        active &= curvature > 0
        length, before = np.divide(gain, curvature, out=np.zeros(len(goal)), where=active), gain
        found += length * direction
        left -= length * moved
    return found
