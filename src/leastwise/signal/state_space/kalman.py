"""`Kalman`: the linear MMSE estimate of a state that moves."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.errors import DataError, LimitError, OptionError
from leastwise.numerics.extended import ROUNDING, Floats
from leastwise.numerics.jit import run_kernel
from leastwise.signal.inputs import numbers
from leastwise.signal.state_space.recursions import Belief, Moves, Sensors, backward, forward

_SLACK = 1e-7  # in a correlation, for covariances that were rounded
_VAGUEST = 1e35  # the first state's variance over the noises'. Beyond it, that variance's rounding swamps them.


@dataclass(frozen=True, eq=False, repr=False)
class States:
    """Estimates of the state: with a first axis of steps from `filter` and `smooth`, and without from a live step.

    >>> import leastwise as lw
    >>> lw.signal.Kalman(1, 1, 0, 1, 0, 1).filter([3, 3]).mean.tolist()
    [[1.5], [2.0]]
    """

    mean: Floats
    cov: Floats  # of the estimate's error
    loglik: float  # of all the outputs so far, if the noises are Gaussian

    def __post_init__(self) -> None:
        self.mean.flags.writeable = self.cov.flags.writeable = False

    @property
    def std_error(self) -> Floats:
        """The roots of the covariances' diagonals, in the shape of `mean`."""
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    def __repr__(self) -> str:
        if self.mean.ndim == 1:
            return f"States(mean={np.array2string(self.mean, precision=6)}, loglik={self.loglik:.6g})"
        return f"States({len(self.mean):,} steps of {self.mean.shape[1]:,} state(s), loglik={self.loglik:.6g})"


class Kalman:
    """A square-root Kalman filter and smoother, for the model

        y[t] = observation @ x[t] + feedthrough @ inputs[t] + noise
        x[t + 1] = transition @ x[t] + control @ inputs[t] + process noise

    A matrix that varies has a first axis of steps. A number in place of a square matrix multiplies the identity.

    Args:
        transition: n x n.
        observation: m x n.
        process_cov: The n x n covariance of the process noise. Any of the three covariances may be singular.
        noise_cov: The m x m covariance of the outputs' noise.
        mean: That of the first state, before its output is seen.
        cov: Its covariance, which may be huge, such as 1e12.
        control: n x k, for k known inputs.
        feedthrough: m x k.

    Example:
        >>> import leastwise as lw
        >>> level = lw.signal.Kalman(transition=1, observation=1, process_cov=1, noise_cov=1, mean=0, cov=1e12)
        >>> level.smooth([1, float("nan"), 5]).mean.round(6).tolist()
        [[2.0], [3.0], [4.0]]
    """

    def __init__(
        self,
        transition: Any,
        observation: Any,
        process_cov: Any,
        noise_cov: Any,
        mean: Any,
        cov: Any,
        *,
        control: Any = None,
        feedthrough: Any = None,
    ) -> None:
        seen = _real(observation, "observation")
        if not seen.ndim:
            others = {"transition": transition, "process_cov": process_cov, "mean": np.ravel(mean), "cov": cov}
            seen = seen * np.eye(max(np.atleast_1d(_real(own, name)).shape[-1] for name, own in others.items()))
        width, states = np.atleast_2d(seen).shape[-2:]
        if not width * states:
            raise DataError("observation is empty. Give a row for each output and a column for each state.")
        self._states, self._width = states, width
        self._transition = _transposed(transition, states)
        self._observation = _matrices(seen, "observation", width, states)
        self._process = _factored(process_cov, "process_cov", states)
        self._noise = _factored(noise_cov, "noise_cov", width)
        self._control = None if control is None else _matrices(control, "control", states)
        self._feedthrough = None if feedthrough is None else _matrices(feedthrough, "feedthrough", width)
        self._mean, self._cov = _real(mean, "mean").ravel(), _factored(cov, "cov", states)
        if len(self._mean) not in (1, states) or len(self._cov[0]) > 1:
            raise DataError(
                f"mean and cov have the shapes {np.shape(mean)} and {np.shape(cov)}. They describe the first state, "
                f"which has {states} entries, as observation has {states} columns."
            )
        self._check_prior()
        self.reset()

    def filter(self, y: Any, inputs: Any = None) -> States:
        """Each state, given the outputs up to its step. `y` has a row for each step, and NaN where one is missing."""
        outputs, moves, sensors = self._series(y, inputs)
        return _filtered(self._prior(0), moves, sensors, outputs, 0)

    def smooth(self, y: Any, inputs: Any = None) -> States:
        """Each state, given all the outputs."""
        outputs, moves, sensors = self._series(y, inputs)
        steps, states = len(outputs), self._states
        filtered, kept = np.empty((steps, 2 * states)), np.empty((steps, states * (2 * states + 1)))
        work = _work(steps, 2 * states, self._width)
        loglik = run_kernel(forward, work, self._prior(states), moves, sensors, outputs, 0, filtered, kept)
        means, covs = np.empty((steps, states)), np.empty((steps, states**2))
        run_kernel(backward, work / 2, filtered, kept, means, covs)
        return _checked(States(means, covs.reshape(steps, states, states), float(loglik)))

    def step(self, y: Any, inputs: Any = None) -> States:
        """For live use: `update` with this step's outputs, and then `predict`. Returns what `update` did."""
        # Checked first, since an error after the update would leave the outputs counted.
        self._live_effect(None if self._control is None else self._control[:1], "control", inputs, self._states)
        found = self.update(y, inputs)
        if any(own is not None and 1 < len(own) == self._step for own in self._moving().values()):
            self._ended = True  # the move after the last step was left out
        else:
            self.predict(inputs)
        return found

    def update(self, y: Any, inputs: Any = None, *, observation: Any = None, noise_cov: Any = None) -> States:
        """Take in outputs of the present step, and return its state. Matrices given here serve this call alone."""
        if self._ended:
            raise DataError(f"The model's {self._step + 1:,} steps are used up. Call reset, or give more.")
        outputs = _outputs(np.full(self._width, np.nan) if y is None else y).reshape(1, -1)
        if outputs.shape[1] != self._width:
            raise DataError(f"y has {outputs.shape[1]} values, but a step has {self._width}. For many, use filter.")
        seen = self._observation
        if observation is not None:
            seen = _matrices(observation, "observation", self._width, self._states)
        noise = self._noise if noise_cov is None else _factored(noise_cov, "noise_cov", self._width)
        sensors = Sensors(self._now(seen, "observation"), *(self._now(part, "noise_cov") for part in noise))
        outputs = outputs - self._live_effect(self._feedthrough, "feedthrough", inputs, self._width)
        return self._advance(Moves(self._transition, *self._process, np.zeros((1, self._states))), sensors, outputs, 0)

    def predict(self, inputs: Any = None, *, transition: Any = None, process_cov: Any = None) -> States:
        """Move on to the next step, and return its state. Matrices given here serve this call alone."""
        matrix = self._transition if transition is None else _transposed(transition, self._states)
        basis, variances = self._process if process_cov is None else _factored(process_cov, "process_cov", self._states)
        moves = Moves(
            self._now(matrix, "transition"),
            self._now(basis, "process_cov"),
            self._now(variances, "process_cov"),
            self._live_effect(self._control, "control", inputs, self._states),
        )
        return self._advance(moves, Sensors(self._observation, *self._noise), np.full((1, self._width), np.nan), 1)

    def reset(self) -> None:
        """Take the live steps back to the first state. `filter` and `smooth` always start there."""
        self._belief, self._step, self._loglik, self._ended = self._prior(0), 0, 0.0, False

    def __repr__(self) -> str:
        return f"Kalman({self._states} state(s), {self._width} output(s))"

    def _check_prior(self) -> None:
        prior, process, noise = (variances.max(initial=0) for _, variances in (self._cov, self._process, self._noise))
        gain = np.square(self._observation).max()
        if self._states > 1 and 0 < (finest := max(process * gain, noise)) < prior * gain / _VAGUEST:
            raise LimitError(
                f"cov holds {prior:g}, which is over {_VAGUEST:g} times the noises' variances and would leave no "
                f"digits for them. cov={1e16 * finest / gain:.0e} says as well that nothing is known."
            )

    def _moving(self) -> dict[str, Floats | None]:
        return {"transition": self._transition, "process_cov": self._process[0], "control": self._control}

    def _prior(self, front: int) -> Belief:
        """The first state, behind `front` entries that are zero. Its basis is made triangular by a move from zero."""
        states, size = self._states, front + self._states
        belief = Belief(np.zeros(size), np.eye(size), np.zeros(size))
        move = Moves(np.zeros((1, states, states)), *self._cov, self._mean + np.zeros((1, states)))
        unseen, kept = np.full((1, self._width), np.nan), np.empty((1, size**2))
        sensors = Sensors(self._observation, *self._noise)
        run_kernel(forward, _work(1, size, self._width), belief, move, sensors, unseen, 1, np.empty((1, size)), kept)
        return belief

    def _series(self, y: Any, inputs: Any) -> tuple[Floats, Moves, Sensors]:
        outputs = _outputs(y)
        outputs = outputs.reshape(-1, 1) if outputs.ndim < 2 and self._width == 1 else outputs
        if outputs.shape[1:] != (self._width,):
            raise DataError(
                f"y has the shape {outputs.shape}, and observation has {self._width} row(s). Give y a row for each "
                "step, of that many outputs. An observation that varies has the shape (steps, outputs, states)."
            )
        steps = len(outputs)
        moving = self._moving()
        seeing = {"observation": self._observation, "noise_cov": self._noise[0], "feedthrough": self._feedthrough}
        for name, matrices in (moving | seeing).items():
            if matrices is not None and len(matrices) not in (1, steps, steps - (name in moving)):
                raise DataError(f"{name} has {len(matrices):,} steps and y has {steps:,}. Give a matrix for each step.")
        known = self._inputs(inputs, steps)
        if self._feedthrough is not None:
            outputs = outputs - _effect(self._feedthrough, "feedthrough", known)
        shift = np.zeros((1, self._states)) if self._control is None else _effect(self._control, "control", known)
        return outputs, Moves(self._transition, *self._process, shift), Sensors(self._observation, *self._noise)

    def _inputs(self, inputs: Any, steps: int) -> Floats:
        """A row for each step."""
        if (inputs is None) != (self._control is None and self._feedthrough is None):
            raise OptionError("inputs go with the model's control or feedthrough matrix. Give both, or neither.")
        if inputs is None:
            return np.zeros((steps, 0))
        known = _real(inputs, "inputs")
        known = known.reshape((1, -1) if steps == 1 else (-1, 1)) if known.ndim < 2 else known
        if known.ndim != 2 or len(known) != steps:
            raise DataError(f"inputs has the shape {np.shape(inputs)}. Give a row for each of the {steps:,} steps.")
        return known

    def _now(self, matrices: Floats, name: str) -> Floats:
        if 1 < len(matrices) <= self._step:
            raise DataError(f"{name} has {len(matrices):,} steps, which are used up. Call reset, or give more.")
        return matrices if len(matrices) == 1 else matrices[self._step : self._step + 1]

    def _live_effect(self, matrices: Floats | None, name: str, inputs: Any, size: int) -> Floats:
        if matrices is None and inputs is None:
            return np.zeros((1, size))
        known = self._inputs(inputs, 1)
        return np.zeros((1, size)) if matrices is None else _effect(self._now(matrices, name), name, known)

    def _advance(self, moves: Moves, sensors: Sensors, outputs: Floats, moved: int) -> States:
        found = _filtered(self._belief, moves, sensors, outputs, moved)
        self._step, self._loglik, self._ended = self._step + moved, self._loglik + found.loglik, False
        return States(found.mean[0], found.cov[0], self._loglik)


def _filtered(belief: Belief, moves: Moves, sensors: Sensors, outputs: Floats, moved: int) -> States:
    (steps, width), states = outputs.shape, len(belief.mean)
    means, covs = np.empty((steps, states)), np.empty((steps, states**2))
    loglik = run_kernel(forward, _work(steps, states, width), belief, moves, sensors, outputs, moved, means, covs)
    return _checked(States(means, covs.reshape(steps, states, states), float(loglik)))


def _checked(found: States) -> States:
    """An overflow spreads to every later step and, in the smoother, back to the first."""
    if not all(np.isfinite(part[:1]).all() and np.isfinite(part[-1:]).all() for part in (found.mean, found.cov)):
        raise DataError(
            "The state or its covariance grew past the largest number. Check that the outputs see every part of the "
            "state that the transition makes grow."
        )
    return found


def _work(steps: int, size: int, width: int) -> float:
    """Roughly the seconds that a pass takes without compiling."""
    return steps * (3e-5 + 1e-6 * (size**3 + 2 * width * size**2 + width**3))


def _real(given: Any, name: str, gaps: bool = False) -> Floats:
    values = numbers(given, name, gaps)
    if np.iscomplexobj(values):
        raise DataError(f"{name} is complex. Make the real and imaginary parts separate states and outputs.")
    return values.copy()


def _outputs(y: Any) -> Floats:
    """With NaN for what is missing, whether that was masked, None or pandas' NA."""
    if isinstance(y, np.ma.MaskedArray):
        y = np.where(np.ma.getmaskarray(y), np.nan, y.data)
    elif pandas := sys.modules.get("pandas"):
        with suppress(ValueError):  # ragged rows, which `_real` reports
            values = np.asarray(y)
            y = np.where(pandas.isna(values), np.nan, values) if values.dtype == object else values
    return _real(y, "y", gaps=True)


def _matrices(given: Any, name: str, height: int, width: int | None = None) -> Floats:
    """With a first axis of steps. `width=None` allows any."""
    values = _real(given, name)
    if values.ndim == 0 and height == (width or 1):
        values = values * np.eye(height)
    elif values.ndim == 1:
        values = values[None] if height == 1 else values[:, None]
    if values.ndim not in (2, 3) or values.shape[-2:] != (height, width or values.shape[-1]) or not values.size:
        raise DataError(
            f"{name} has the shape {np.shape(given)}, which does not fit observation's. Give ({height}, {width or 'k'})"
            f" or, if it varies, (steps, {height}, {width or 'k'})."
        )
    return values.reshape(-1, *values.shape[-2:])


def _transposed(transition: Any, states: int) -> Floats:
    return np.ascontiguousarray(_matrices(transition, "transition", states, states).swapaxes(1, 2))


def _effect(matrices: Floats, name: str, inputs: Floats) -> Floats:
    if matrices.shape[2] != inputs.shape[1]:
        raise DataError(f"inputs has {inputs.shape[1]} columns and {name} has {matrices.shape[2]}. Make them agree.")
    return inputs @ matrices[0].T if len(matrices) == 1 else np.einsum("tij,tj->ti", matrices, inputs[: len(matrices)])


def _factored(given: Any, name: str, size: int) -> tuple[Floats, Floats]:
    """Each step's basis and variances, by elimination with the largest remaining share of a variance as the pivot."""
    left = _matrices(given, name, size, size)
    steps, diagonal = np.arange(len(left)), np.abs(np.diagonal(left, axis1=1, axis2=2))
    rounding = 4 * size * (2.0**-24 if np.asarray(given).dtype == np.float32 else ROUNDING)
    slack = max(_SLACK, 4 * rounding) * np.sqrt(diagonal[:, :, None] * diagonal[:, None, :])
    symmetric = np.abs(left - left.swapaxes(1, 2)) <= slack
    left, basis, variances = (left + left.swapaxes(1, 2)) / 2, np.zeros(left.shape), np.zeros(left.shape[:2])
    rank = 0
    while rank < size:
        shares = np.diagonal(left, axis1=1, axis2=2) / np.where(diagonal > 0, diagonal, np.inf)
        pivot = shares.argmax(axis=1)
        if not (live := shares[steps, pivot] > rounding).any():
            break
        variances[:, rank] = left[steps, pivot, pivot] * live
        column = left[steps, pivot] * live[:, None]
        basis[:, rank] = column / np.where(live, variances[:, rank], 1.0)[:, None]
        left -= basis[:, rank, :, None] * column[:, None, :]
        rank += 1
    for fault, sound in (("symmetric", symmetric), ("positive semidefinite", np.abs(left) <= slack)):
        if not sound.all():
            where = f" at step {np.argwhere(~sound)[0, 0]}" if len(left) > 1 else ""
            raise DataError(f"{name} is not {fault}{where}, so it is no covariance. Check its entries.")
    return basis[:, :rank].copy(), variances[:, :rank].copy()
