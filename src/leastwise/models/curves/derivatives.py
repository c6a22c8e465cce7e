"""Derivatives of a model by its parameters: complex steps, and differences where those cannot be had."""

from collections.abc import Callable

import numpy as np

from leastwise.numerics.extended import Floats

EPSILON = float(np.finfo(float).eps)
ModelValues = Callable[[Floats], Floats]


def norm(values: Floats) -> float:
    flat = values.ravel()
    return float(flat @ flat) ** 0.5


def complex_steps(theta: Floats) -> Floats:
    """So small against the parameters, in any units, that the steps' squares vanish."""
    return np.abs(theta) * 1e-30 + 1e-100


def difference(values: ModelValues, theta: Floats, j: int, centre: Floats) -> Floats:
    """A five-point derivative. The step is searched for, since a parameter's size says little of its reach."""

    overshot = False  # the step went past what the parameter shapes, such as a narrow peak

    def slope(step: float) -> Floats:
        nonlocal overshot
        up, down = theta.copy(), theta.copy()
        up[j], down[j] = theta[j] + step, theta[j] - step
        above, below = values(up), values(down)
        overshot = norm(above + below - 2 * centre) > norm(above - below) + 100 * noise
        both = (above - below) / (up[j] - down[j])
        if np.isfinite(both).all():
            return both
        either = np.where(np.isfinite(above), (above - centre) / (up[j] - theta[j]), (centre - below) / step)
        return np.where(np.isfinite(both), both, either)  # at the edge of the model's domain

    step, noise = 1e-4 * (abs(theta[j]) or 1.0), EPSILON * norm(np.nan_to_num(centre))
    best, least = np.zeros_like(centre), 0.1
    for _ in range(12):
        wide, narrow = np.nan_to_num(slope(step)), np.nan_to_num(slope(step / 2))
        size = norm(narrow)
        rounding, bending = (noise / step / size, norm(wide - narrow) / size) if size else (np.inf, 0.0)
        if (error := rounding + bending**2) < least:
            best, least = (4 * narrow - wide) / 3, error
        if least < 1e-10 or step < 100 * EPSILON * abs(theta[j]):
            break
        step *= min(max(rounding * 1e11, 10), 1e4) if 10 * rounding > bending and not overshot else 0.03
    return best
