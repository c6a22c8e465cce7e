"""A curve's rows in memory, their total cost, and its local quadratic as a least-squares problem of p + 1 rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.linalg.lapack import dgeqrf

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.gather import Gathered, gather
from leastwise.dataset.prepare import Arguments, bind, dataset_of
from leastwise.design.formula import Factor, Formula
from leastwise.design.levels import refuse_text
from leastwise.errors import LimitError, OptionError, warn
from leastwise.models.curves.costs import Cost, Squared, UserCost
from leastwise.models.curves.forms import CurveModel, bind_function, norm, parse_equations, starting_names
from leastwise.numerics.extended import Floats
from leastwise.numerics.threads import ordered_map
from leastwise.sources.inputs import Data, Values
from leastwise.sources.table import Schema

MAX_VALUES = 200_000_000
T = TypeVar("T")
_BLOCK = 16_384
SAMPLE = 10_000


class CurveRows(NamedTuple):
    """Each input and each target is a row of its array."""

    x: Floats
    y: Floats
    weights: Floats | None

    def take(self, index: Any) -> "CurveRows":
        return CurveRows(self.x[:, index], self.y[:, index], None if self.weights is None else self.weights[index])

    @staticmethod
    def of(held: Gathered, weighted: bool) -> "CurveRows":
        x, y = np.ascontiguousarray(held.matrix.T), np.ascontiguousarray(held.targets.T)
        x.flags.writeable = y.flags.writeable = False  # the user's function is handed views of them
        return CurveRows(x, y, held.scale if weighted else None)


def bind_curve(
    data: Data, model: str | Sequence[str] | Callable[..., Any], start: Any, target: Values, given: Arguments
) -> tuple[Dataset, CurveModel]:
    """The dataset's terms are the curve's inputs."""
    named = isinstance(target, str) or (isinstance(target, list | tuple) and all(isinstance(t, str) for t in target))
    texts, curves = [model] if isinstance(model, str) else model, list[CurveModel]()
    if callable(texts):
        if target is None:
            raise OptionError("A function needs target=, a column's name or an array of the values to fit.")
    elif not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise OptionError(
            "The model must be an equation such as 'y = a*exp(-b*x)', a list of them, or a function. "
            "Pass an array of y as target=."
        )
    elif named:
        raise OptionError("An equation names its own target, on the left. Leave target out.")
    if given.missing != "drop":
        raise OptionError("A curve has no term for an indicator of missing values. Leave out missing.")

    def formula(schema: Schema, targets: tuple[Factor, ...], others: list[str]) -> Formula:
        if callable(texts):
            curves.append(bind_function(texts, start, targets, others, schema))
        else:
            curves.append(parse_equations(texts, starting_names(start), schema))
            if hidden := [name for name in curves[0].terms if name in schema]:
                warn(
                    f"{hidden[0]!r} is both a column and in start. It is fitted as a parameter; "
                    "rename it to use the column."
                )
        return Formula(curves[0].targets, tuple((factor,) for factor in curves[0].inputs))

    source, design = bind(data, target, given, make_formula=formula)
    for factor in design.categorical:
        refuse_text(source, factor.columns[0], "Column")
    return dataset_of(source, design), curves[0]


def gather_curve(rows: Dataset, repeated: bool = False) -> Gathered:
    """With `repeated`, each row stands as often as it counts."""

    def check_size(length: int, inputs: int) -> None:
        if length * (inputs + len(rows.design.formula.targets)) > MAX_VALUES:
            raise LimitError(f"A curve's columns are held in memory, up to {MAX_VALUES:,} values. Fit a sample.")

    if (rows.source.length or 0) <= SAMPLE and (values := rows.plain_rows()) is not None:  # `gather` would take longer
        ones, first = np.ones(len(values)), values.shape[1] - len(rows.design.formula.targets)
        check_size(len(values), first)
        return Gathered(values[:, :first], values[:, first:], ones, ones, np.zeros(len(ones), np.int64), [], {})
    held = gather(rows, dense=True, check_size=check_size)
    if not (repeated and rows.design.counts):
        return held
    check_size(rows.census.n, held.matrix.shape[1])
    return held.take(np.arange(len(held.counts)).repeat(held.counts.astype(np.int64)))._replace(
        counts=np.ones(rows.census.n)
    )


def triangle(columns: Floats) -> Floats:
    """R of the QR factorisation of a matrix, given as its columns, which are overwritten."""
    width, out = len(columns), np.zeros((len(columns), len(columns)))
    factored = dgeqrf(columns.T, overwrite_a=True)[0]
    for i in range(min(width, len(factored))):
        out[i, i:] = factored[i, i:]
    return out


class CurveProblem:
    def __init__(self, model: CurveModel, rows: CurveRows, cost: Cost, low: Floats, high: Floats) -> None:
        self.model, self.rows, self.cost, self.low, self.high = model, rows, cost, low, high
        self.bounded = max(low.tolist()) > -np.inf or min(high.tolist()) < np.inf
        length = rows.y.shape[1]
        step = _BLOCK if model.rowwise and not isinstance(cost, UserCost) else length
        self.blocks = [rows] if length <= step else [rows.take(slice(at, at + step)) for at in range(0, length, step)]
        self.offset = 0.0  # keeps the total positive, where the user's cost may not be
        self._fitted: tuple[bytes, list[Floats]] = (b"", [])
        self._local: tuple[bytes, Floats] = (b"", np.empty(0))
        self._total = 0.0

    @cached_property
    def variation(self) -> Floats:
        """Each target's weighted sum of squares about its mean."""
        _, y, weights = self.rows
        if weights is None:
            centred = y - y.sum(axis=1, keepdims=True) / y.shape[1]
            return np.asarray(np.vecdot(centred, centred))
        return np.asarray(np.square(y - (y @ weights / weights.sum())[:, None]) @ weights)

    def but(
        self, *, model: CurveModel | None = None, rows: CurveRows | None = None, cost: Cost | None = None
    ) -> "CurveProblem":
        return CurveProblem(model or self.model, rows or self.rows, cost or self.cost, self.low, self.high)

    def sampled(self, theta: Floats) -> "CurveProblem":
        """On a seeded sample, where the rows are many and the model takes them one by one. Otherwise itself."""
        length = self.rows.y.shape[1]
        if length <= 4 * SAMPLE:
            return self
        index = np.sort(np.random.default_rng(0).integers(length, size=SAMPLE))
        trial = self.but(rows=self.rows.take(index))
        trial.offset = self.offset * SAMPLE / length
        try:
            alike = self.model.rowwise or np.allclose(trial.fitted(theta), self.fitted(theta)[:, index], 1e-12, 0)
            return trial if alike and trial.total(theta) < np.inf else self
        except Exception:  # the user's function or cost has arrays of its own, as long as the data
            return self

    def each(self, function: Callable[[int], T]) -> list[T]:
        """Apply a function to each block's index."""
        if len(self.blocks) == 1:
            return [function(0)]
        return list(ordered_map(np.errstate(all="ignore")(function), iter(range(len(self.blocks)))))

    def _evaluate(self, theta: Floats) -> list[Floats]:
        def one(index: int) -> tuple[Floats, float]:
            x, y, weights = self.blocks[index]
            fitted = self.model.values(x, theta)
            costs = self.cost.value(y, fitted)
            return fitted, float((costs if weights is None else costs * weights).sum())

        if (key := theta.tobytes()) != self._fitted[0]:
            parts = self.each(one)
            self._fitted, self._total = (key, [part[0] for part in parts]), sum(part[1] for part in parts)
        return self._fitted[1]

    def fitted(self, theta: Floats) -> Floats:
        return np.concatenate(self._evaluate(theta), axis=1)

    def total(self, theta: Floats) -> float:
        """Infinite where the model or the cost is undefined."""
        self._evaluate(theta)
        return self._total if abs(self._total) < np.inf else np.inf

    def length(self, theta: Floats) -> float:
        """The residuals' norm, or what stands for it under another cost."""
        return float(max(self.total(theta) + self.offset, 0.0) ** 0.5)

    def local(self, theta: Floats) -> Floats:
        """An upper triangle [r, J] such that |r + J step|² changes as the total does, to second order."""
        if (key := theta.tobytes()) == self._local[0]:
            return self._local[1]
        values = self._evaluate(theta)

        def one(index: int) -> Floats:
            x, y, weights = self.blocks[index]
            columns = np.empty((len(theta) + 1, *y.shape))
            columns[1:] = self.model.slopes(x, theta)
            if isinstance(self.cost, Squared):
                np.subtract(values[index], y, out=columns[0])
            else:
                slope, bend = self.cost.derivatives(y, values[index])
                columns[0] = slope / bend
                weights = bend / 2 * (1.0 if weights is None else weights)
            if weights is not None:
                columns *= np.sqrt(weights)
            return triangle(columns.reshape(len(columns), -1))

        parts = self.each(one)
        found = parts[0] if len(parts) == 1 else triangle(np.concatenate(parts).T)
        if not np.isfinite(found).all():
            found = np.zeros_like(found)
        if found[0, 0] < 0:
            found[0] *= -1.0
        self._local = key, found
        return found

    def jacobian(self, theta: Floats) -> Floats:
        """For the residuals (length, 0, ..., 0). An optimiser cannot tell these from the real ones, rotated."""
        local = self.local(theta)
        slopes = local[:, 1:].copy()
        if not isinstance(self.cost, Squared) and (length := self.length(theta)):
            slopes[0] *= local[0, 0] / length
        return slopes

    def size(self) -> float:
        """The norm of the weighted targets."""
        _, y, weights = self.rows
        return norm(y if weights is None else y * np.sqrt(weights))
