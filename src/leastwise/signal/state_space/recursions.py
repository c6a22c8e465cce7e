"""The Kalman recursions on factored covariances (Bierman's and Thornton's form of the square-root filter).

A random vector is held as mean + z @ basis, where the parts of z are independent and have the `variances`. Its
covariance is never formed on the way, and no variance is ever a difference, so none can turn negative.

The smoother works on z and not on the state. The filter carries the last step's z in front of the state, which tells
how it depends on the next step's z. So nothing is inverted, and a singular covariance needs no care.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.numerics.extended import ROUNDING, Floats
from leastwise.numerics.jit import inlined, kernel

_TINY = 1e-290  # a smaller variance is zero, before it underflows and loses its digits
_CANCELLED = 256 * ROUNDING  # a sum this far below its terms is their rounding, which gathers over the steps
_WIDE = 8  # columns, from which loops along the rows are quicker


class Moves(NamedTuple):
    """How the state goes from one step to the next. Each array has an entry for every move, or one for them all."""

    transition: Floats  # transposed
    basis: Floats  # of the process noise
    variances: Floats
    shift: Floats  # what the known inputs add


class Sensors(NamedTuple):
    """How the state is seen. Each array has an entry for every step, or one for them all."""

    observation: Floats
    basis: Floats  # of the sensors' noise
    variances: Floats


class Belief(NamedTuple):
    """A mean and a factored covariance."""

    mean: Floats
    basis: Floats
    variances: Floats


@inlined
def _triangulate(rows: Floats, weights: Floats, basis: Floats, variances: Floats, front: int) -> None:
    """Factor rows' diag(weights) rows with a unit lower triangular basis, by Gram-Schmidt. It spoils `rows`.

    The `front` entries are a z, whose variance may be tiny here and yet be all the doubt about an earlier state.
    """
    count, size = rows.shape
    for j in range(size - 1, -1, -1):
        variance = 0.0
        for k in range(count):
            variance += weights[k] * rows[k, j] * rows[k, j]
        variances[j] = variance = 0.0 if variance < _TINY and j >= front else variance
        for i in range(size):
            basis[j, i] = i == j
        if variance == 0.0:
            continue
        if j >= _WIDE:
            _project_by_rows(rows, weights, basis, j, variance)
            continue
        for i in range(j):
            product = 0.0
            for k in range(count):
                product += weights[k] * rows[k, j] * rows[k, i]
            basis[j, i] = slope = product / variance
            if slope != 0.0:
                for k in range(count):
                    rows[k, i] = _less(rows[k, i], slope * rows[k, j])


@inlined
def _project_by_rows(rows: Floats, weights: Floats, basis: Floats, j: int, variance: float) -> None:
    """Take column j out of those before it: the same sums, in the order that runs in vectors."""
    for k in range(len(rows)):
        share = weights[k] * rows[k, j]
        for i in range(j if share else 0):
            basis[j, i] += share * rows[k, i]
    for i in range(j):
        basis[j, i] /= variance
    for k in range(len(rows)):
        own = rows[k, j]
        for i in range(j if own else 0):
            rows[k, i] = _less(rows[k, i], basis[j, i] * own)


@inlined
def _less(value: float, part: float) -> float:
    """Rounding, times a vague prior's variance, would swamp what a precise sensor has shown. So it becomes zero."""
    return 0.0 if abs(value - part) < _CANCELLED * abs(value) else value - part


@inlined
def _observe(
    mean: Floats, basis: Floats, variances: Floats, sensors: Floats, row: int, noise: float, gain: Floats
) -> float:
    """Condition on one output, and return its log density. The sensor's row ends with the output's value."""
    size, states = len(mean), sensors.shape[1] - 1
    first, surprise, scale = size - states, sensors[row, states], abs(sensors[row, states])
    for i in range(states):
        surprise -= sensors[row, i] * mean[first + i]
        scale += abs(sensors[row, i] * mean[first + i])
    for i in range(size):
        gain[i] = 0.0
    total = noise
    for j in range(first, size):
        seen, terms = 0.0, 0.0
        for i in range(first, j + 1):
            seen += sensors[row, i - first] * basis[j, i]
            terms += abs(sensors[row, i - first] * basis[j, i])
        share = variances[j] * seen
        if abs(seen) <= _CANCELLED * terms or share * seen < _TINY:
            continue
        turn = seen / total if total > 0.0 else 0.0
        for i in range(j + 1):
            basis[j, i], gain[i] = basis[j, i] - turn * gain[i], gain[i] + share * basis[j, i]
        variances[j] *= total / (total + share * seen)
        total += share * seen
    if total == 0.0:  # an exact sensor, of something that is known exactly
        return 0.0 if abs(surprise) <= 1e-8 * scale else -math.inf
    step = surprise / total
    for i in range(size):
        mean[i] += gain[i] * step
    return -0.5 * (math.log(2 * math.pi * total) + surprise * step)


@inlined
def _expand(basis: Floats, variances: Floats, cov: Floats, step: int) -> None:
    size = len(variances)
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(i, size):
                total += variances[k] * basis[k, i] * basis[k, j]
            cov[step, i * size + j] = cov[step, j * size + i] = total


@inlined
def _entry(array: Floats, step: int) -> int:
    return min(step, len(array) - 1)


@kernel
def forward(
    belief: Belief, moves: Moves, sensors: Sensors, outputs: Floats, moved: int, means: Floats, kept: Floats
) -> float:
    """Filter, leaving `belief` at the last step, and return the log-likelihood. `moved` is 1 to start with a move.

    `belief` has a state's size or, for the smoother, twice that. `kept` gets a row for each step: its covariance
    or, for the smoother, the lower triangle of its basis with the variances on the diagonal.
    """
    mean, basis, variances = belief
    transition, process_basis, process_variances, shift = moves
    observation, noise_basis, noise_variances = sensors
    size, states, width, shocks = len(mean), transition.shape[1], outputs.shape[1], process_basis.shape[1]
    first, loglik = size - states, 0.0
    rows, weights, work = np.zeros((states + shocks, size)), np.zeros(states + shocks), np.zeros(size)
    noise_rows, noise_weights = np.zeros((noise_basis.shape[1], width)), np.zeros(noise_basis.shape[1])
    mixing, noise, missing = np.zeros((width, width)), np.zeros(width), np.zeros(width)
    unmixed = np.zeros((width, states + 1))

    for step in range(len(outputs)):
        if step + moved:
            move = step + moved - 1
            at, noisy, shifted = _entry(transition, move), _entry(process_basis, move), _entry(shift, move)
            for i in range(states):
                total = shift[shifted, i]
                for j in range(states):
                    total += mean[first + j] * transition[at, j, i]
                work[first + i] = total
            for k in range(states):
                weights[k] = variances[first + k]
                for i in range(first):
                    rows[k, i], work[i] = i == k, 0.0
                for i in range(states):
                    total = 0.0
                    for j in range(k + 1):
                        total += basis[first + k, first + j] * transition[at, j, i]
                    rows[k, first + i] = total
            for k in range(shocks):
                weights[states + k] = process_variances[noisy, k]
                for i in range(size):
                    rows[states + k, i] = process_basis[noisy, k, i - first] if i >= first else 0.0
            for i in range(size):
                mean[i] = work[i]
            _triangulate(rows, weights, basis, variances, first)

        # The outputs that are present are recombined so that their noises are independent, and taken one by one.
        changed = step == 0 or len(noise_basis) > 1
        for j in range(width):
            changed |= missing[j] != math.isnan(outputs[step, j])
            missing[j] = math.isnan(outputs[step, j])
        if changed:
            at = _entry(noise_basis, step)
            for k in range(len(noise_weights)):
                noise_weights[k] = noise_variances[at, k]
                for j in range(width):
                    noise_rows[k, j] = 0.0 if missing[j] else noise_basis[at, k, j]
            _triangulate(noise_rows, noise_weights, mixing, noise, 0)
        at = _entry(observation, step)
        for j in range(width - 1, -1, -1):
            if not missing[j]:
                for i in range(states):
                    unmixed[j, i] = observation[at, j, i]
                unmixed[j, states] = outputs[step, j]
                for k in range(j + 1, width):
                    if mixing[k, j] != 0.0:
                        for i in range(states + 1):
                            unmixed[j, i] -= mixing[k, j] * unmixed[k, i]
                loglik += _observe(mean, basis, variances, unmixed, j, noise[j], work)

        for i in range(size):
            means[step, i] = mean[i]
        if first:
            for j in range(size):
                for i in range(j):
                    kept[step, j * (j + 1) // 2 + i] = basis[j, i]
                kept[step, j * (j + 3) // 2] = variances[j]
        else:
            _expand(basis, variances, kept, step)
    return loglik


@kernel
def backward(filtered: Floats, kept: Floats, means: Floats, covs: Floats) -> None:
    """Smooth, from what `forward` kept of beliefs of twice the state's size."""
    steps, states = means.shape
    whole = np.zeros((2 * states, 2 * states))  # the filter's basis, with its variances on the diagonal
    z, earlier = np.zeros(states), np.zeros(states)
    basis, variances, state_basis = np.zeros((states, states)), np.zeros(states), np.zeros((states, states))
    rows, weights = np.zeros((2 * states, states)), np.zeros(2 * states)
    for step in range(steps - 1, -1, -1):
        for j in range(2 * states):
            for i in range(j + 1):
                whole[j, i] = kept[step, j * (j + 1) // 2 + i]
        for k in range(states):
            if step == steps - 1:
                basis[k, k], variances[k] = 1.0, whole[states + k, states + k]
            weights[k], weights[states + k] = whole[k, k], variances[k]
            whole[k, k] = whole[states + k, states + k] = 1.0
        for i in range(states):
            before, now = filtered[step, i], filtered[step, states + i]
            for k in range(states):
                before += z[k] * whole[states + k, i]
                now += z[k] * whole[states + k, states + i]
                back, here = 0.0, 0.0
                for j in range(k + 1):
                    back += basis[k, j] * whole[states + j, i]
                    here += basis[k, j] * whole[states + j, states + i]
                rows[k, i], rows[states + k, i], state_basis[k, i] = whole[k, i], back, here
            earlier[i], means[step, i] = before, now
        _expand(state_basis, variances, covs, step)
        _triangulate(rows, weights, basis, variances, states)
        for i in range(states):
            z[i] = earlier[i]
