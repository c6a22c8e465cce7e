"""Judges an epoch. It is a kernel because, on few rows, the calls into NumPy would cost more than the epoch."""

import numpy as np

from leastwise.linear.descent.bowl import Bowl
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import inner, kernel

_EXCESS, _SLOPE, _BEND = range(3)


class Reviewer:
    """Follows a descent from `point`, and keeps each target's `Bowl.excess` until it is within `goal`."""

    def __init__(self, bowl: Bowl, point: Floats, goal: Floats) -> None:
        curvature, gains, bottom = map(np.ascontiguousarray, (bowl.curvature, bowl.gains, bowl.bottom))
        self.fixed = curvature, gains, bottom, goal
        self.state, self.work = np.zeros((3, len(goal))), np.empty((2, len(point)))
        self.review(point, 1.0)

    def review(self, point: Floats, reach: float) -> tuple[Floats, bool, bool]:
        """The excess, whether any is short of its goal, and whether noise holds the descent back.

        It does if the epoch gained far less than one step of at most `reach`, down the exact gradient, would have.
        A reach of zero spares that work.
        """
        behind, noisy = _review(*self.fixed, np.ascontiguousarray(point), reach, self.state, self.work)
        return self.state[_EXCESS].copy(), behind, noisy


@inner
def _form(matrix: Floats, vector: Floats, image: Floats) -> float:
    """vector' matrix vector, for a symmetric matrix. `image` becomes matrix vector."""
    image.fill(0.0)
    for i in range(len(vector)):
        by = vector[i]
        for j in range(len(vector)):
            image[j] += by * matrix[i, j]
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * image[i]
    return total


@kernel
def _review(
    curvature: Floats,
    gains: Floats,
    bottom: Floats,
    goal: Floats,
    point: Floats,
    reach: float,
    state: Floats,
    work: Floats,
) -> tuple[bool, bool]:
    vector, image = work[0], work[1]
    behind, all_noisy, laggards_noisy = False, True, True
    for target in range(len(goal)):
        slope, bend = state[_SLOPE, target], state[_BEND, target]
        size = min(reach, slope / max(bend, 1e-300))
        for i in range(len(vector)):
            vector[i] = point[i, target] - bottom[i, target]
        excess = np.maximum(_form(curvature, vector, image), 0.0)
        noisy = state[_EXCESS, target] - excess <= size * (2 * slope - size * bend) / 4
        all_noisy &= noisy
        if excess > goal[target]:
            behind, laggards_noisy = True, laggards_noisy and noisy
        slope = 0.0
        for i in range(len(vector)):
            vector[i] = gains[i] * image[i]
            slope += vector[i] * image[i]
        state[_EXCESS, target], state[_SLOPE, target] = excess, slope
        if reach:
            state[_BEND, target] = _form(curvature, vector, image)
    return behind, laggards_noisy if behind else all_noisy
