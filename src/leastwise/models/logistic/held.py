"""Newton steps from rows held in memory, for penalised designs whose Hessian would be larger than their rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.dataset.gather import gather
from leastwise.models.logistic.maximum import Maximisation
from leastwise.numerics.coordinate import Costs
from leastwise.numerics.extended import Floats, Indices
from leastwise.solvers.newton import minimum

_NARROW = 300  # parameters: up to here, a Hessian costs next to nothing
_NEWCOMERS = 20  # the fewest zero coefficients that may enter in one step


def is_worth_holding(setup: Maximisation) -> bool:
    """Whether the rows have no more values than the Hessian."""
    design, objective = setup.rows.layout.design, setup.objective
    parameters = objective.width * (len(objective.loss.classes) - 1)
    in_a_row = len(objective.dense[1]) + len(design.coded_terms) + len(design.sparse_terms) // 100
    return parameters > _NARROW and setup.rows.scatter().rows * in_a_row <= objective.width * parameters


@dataclass(frozen=True, eq=False)
class HeldRows:
    """A theta has a row for the second of two classes, or for each of several."""

    matrix: Any  # of the shifted columns, dense or CSR
    squares: Any  # of its entries
    weights: Floats
    folds: Indices

    @staticmethod
    def of(setup: Maximisation) -> "HeldRows":
        from scipy.sparse import csr_array, hstack

        held, first = gather(setup.rows), int(setup.intercept)
        ones = csr_array(np.ones((len(held.folds), 1)))
        shifted = csr_array(held.matrix) - ones @ csr_array(setup.objective.shift[None, first:])
        matrix = hstack([ones, shifted][1 - first :], "csr")
        matrix = matrix.toarray() if 4 * matrix.nnz > matrix.shape[0] * matrix.shape[1] else matrix
        return HeldRows(matrix, matrix * matrix, held.scale, held.folds)

    def without(self, fold: int, forward: bool) -> "HeldRows":
        trained = self.folds < fold if forward else self.folds != fold
        return HeldRows(self.matrix, self.squares, self.weights * trained, self.folds)

    @cached_property
    def shares(self) -> Floats:
        return self.weights / self.weights.sum()

    def moments(self) -> tuple[Floats, Floats]:
        """Each column's mean, and its mean square."""
        return self.shares @ self.matrix, self.shares @ self.squares

    def size(self, theta: Floats) -> float:
        return float((self.shares @ np.square(self.matrix @ theta.T)).sum()) ** 0.5

    def step(self, theta: Floats, live: Indices, negative_gradient: Floats, costs: Costs) -> tuple[Floats, float]:
        """Towards the minimum of the mean loss's quadratic model plus the penalty; and the curvature that way."""
        from scipy.special import expit, softmax

        scores = self.matrix @ theta.T
        chances, at = expit(scores) if len(theta) == 1 else softmax(scores, axis=1), theta.ravel()[live]
        solve = self._working_set if costs.l1.any() else self._conjugate_gradients
        change = solve(chances, live, at, negative_gradient, costs)
        return change, float(change @ self._times(chances, live, change))

    def _times(self, chances: Floats, live: Indices, change: Floats) -> Floats:
        """The Hessian's product with a change of the live parameters."""
        whole = np.zeros((chances.shape[1], self.matrix.shape[1]))
        whole.ravel()[live] = change
        moves = chances * (self.matrix @ whole.T)
        moves -= chances * (moves if len(whole) == 1 else moves.sum(axis=1, keepdims=True))
        moves *= self.shares[:, None]
        return np.asarray(moves.T @ self.matrix).ravel()[live]

    def _diagonal(self, chances: Floats, live: Indices) -> Floats:
        return np.asarray((self.shares * (chances * (1 - chances)).T) @ self.squares).ravel()[live]

    def _conjugate_gradients(
        self, chances: Floats, live: Indices, at: Floats, negative_gradient: Floats, costs: Costs
    ) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        scale = (self._diagonal(chances, live) + costs.l2 + 1e-290) ** -0.5

        def times(scaled: Floats) -> Floats:
            return scale * (self._times(chances, live, scale * scaled) + costs.l2 * scale * scaled)

        system = LinearOperator((len(live), len(live)), times, dtype=float)
        return scale * np.asarray(cg(system, scale * (negative_gradient - costs.l2 * at), rtol=1e-3, maxiter=1000)[0])

    def _working_set(
        self, chances: Floats, live: Indices, at: Floats, negative_gradient: Floats, costs: Costs
    ) -> Floats:
        """Coordinate descent on the coefficients that are not zero, and on those that most want to leave it."""
        urge = (np.abs(negative_gradient) - costs.l1) / np.sqrt(self._diagonal(chances, live) + 1e-290)
        urge[(at != 0) | (costs.l1 == 0)] = np.inf
        chosen = np.flatnonzero(urge > 0)
        chosen = np.sort(chosen[np.argsort(-urge[chosen])[: 2 * np.count_nonzero(urge == np.inf) + _NEWCOMERS]])
        classes, columns = np.divmod(live[chosen], self.matrix.shape[1])
        gram, change = np.zeros((len(chosen), len(chosen))), np.zeros(len(live))
        parts = [(k, np.flatnonzero(classes == k), self.matrix[:, columns[classes == k]]) for k in np.unique(classes)]
        for k, down, left in parts:
            for other, across, right in parts:
                by = self.shares * chances[:, k] * ((k == other) - chances[:, other])
                block = left.T @ (right * by[:, None])
                gram[np.ix_(down, across)] = block if isinstance(block, np.ndarray) else block.toarray()
        if len(chosen):
            change[chosen] = minimum(
                gram, negative_gradient[chosen], at[chosen], 1.0, Costs(costs.l1[chosen], costs.l2[chosen])
            )[0]
        return change
