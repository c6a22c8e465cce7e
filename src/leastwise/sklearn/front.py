"""What the scikit-learn classes share: checking the input, and handing back a result under their names."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.prepare import prepare
from leastwise.display.report import Report
from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats
from leastwise.sklearn.seen_rows import SeenRows
from leastwise.solvers.least_squares import triangular_root
from leastwise.solvers.penalised import PenalisedProblem, is_wide, pose_problem
from leastwise.sources.arrays import MatrixSource
from leastwise.sources.sparse_matrices import is_sparse


class Given(NamedTuple):
    """Checked arguments of `fit`."""

    X: Any
    y: Any
    weights: Floats | None
    intercept: bool
    names: Any = None

    @property
    def wide(self) -> bool:
        return is_wide(self.X.shape[0], self.X.shape[1], not isinstance(self.X, np.ndarray), False)

    @property
    def weight(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum())

    @property
    def data(self) -> Any:
        """X, under its columns' names if it had any."""
        if self.names is None or self.wide or not isinstance(self.X, np.ndarray):
            return self.X
        source = MatrixSource(self.X, "x")
        source.schema = dict(zip(self.names, source.schema.values(), strict=True))
        source.index, source.positional = {name: j for j, name in enumerate(self.names)}, False
        return source

    def take(self, rows: Any) -> "Given":
        if len(rows) and (np.diff(rows) == 1).all():
            rows = slice(rows[0], rows[-1] + 1)  # a view
        return self._replace(
            X=self.X[rows], y=self.y[rows], weights=None if self.weights is None else self.weights[rows]
        )

    def dataset(self, penalised: bool = False, data: Any = None) -> Dataset:
        data = self.data if data is None else data
        return prepare(data, self.y, intercept=self.intercept, weights=self.weights, penalised=penalised)

    def problem(self, one_out: bool = False) -> PenalisedProblem:
        return pose_problem(self.data, self.y, partial(self.dataset, True), one_out, {"weights": self.weights})


def shortest(rows: Dataset, coef: Floats) -> Floats:
    """Of all coefficients that fit as well as these, whose aliased ones are NaN: those with the least slopes."""
    if not np.isnan(coef).any():
        return coef
    first, coef, basis = int(rows.design.formula.intercept), np.nan_to_num(coef), np.linalg.qr(centred_root(rows).T)[0]
    slopes = basis @ (basis.T @ coef[first:])
    means = rows.scatter().means()[rows.scatter().positions(rows.layout.keys)]
    return np.concatenate([coef[:first] + means[first:] @ (coef[first:] - slopes), slopes])


def centred_root(rows: Dataset) -> Floats:
    """The R of a QR factorisation of the centred, weighted X."""
    first = int(rows.design.formula.intercept)
    return triangular_root(rows.scatter(), rows.layout)[first:, first:]


class Front:
    """It goes before the namesake among a class's bases."""

    fit_intercept: bool
    _validate_params: Any
    result_: Any
    _seen: SeenRows | None

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()  # type: ignore[misc]  # each fit would inspect the signature again

    def _given(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Given:
        self._validate_params()
        X, y = validate_data(
            self, X, y, skip_check_array=_are_plain(X, y), accept_sparse="csr", dtype=[np.float64, np.float32], **checks
        )
        weights = (
            None
            if sample_weight is None
            else _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        )
        y = y.toarray() if is_sparse(y) else y
        y = y.astype(np.float64, copy=False) if checks.get("y_numeric") else y
        return Given(X, y, weights, bool(self.fit_intercept), getattr(self, "feature_names_in_", None))

    def _continued(self, X: Any, y: Any, sample_weight: Any, penalised: bool) -> Given:
        """Add rows to those seen so far."""
        first = "_seen" not in vars(self)
        given = self._given(X, y, sample_weight, reset=first, multi_output=True, y_numeric=True)
        rows = given.dataset(penalised)
        design, scatter = rows.design, rows.scatter(extended=True)
        if not first:
            if self._seen is None:
                raise OptionError("partial_fit cannot follow fit on wide data. Use partial_fit from the first rows on.")
            before = self._seen.summed
            if len(design.formula.targets) != len(before.design.formula.targets):
                raise OptionError("y has another number of targets than before. Give every batch the same.")
            scatter = before.scatter() + scatter.select(before.design.dense_keys, before.design.sparse_keys)
            design = before.design
        self._seen = SeenRows(design, [scatter])
        return given

    def _adopt(self, given: Given, coef: Floats, flat: bool) -> None:
        """`coef` has a row for each term, and a column for each target."""
        coef, first = coef.astype(given.X.dtype), int(given.intercept)
        self.coef_ = coef[first:, 0] if flat else coef[first:].T.copy()
        self.intercept_ = 0.0 if not first else coef[0, 0] if given.y.ndim == 1 and flat else coef[0]

    def summary(self) -> Report:
        """leastwise's own summary of the fit, which is `result_`. Its alpha is per unit of weight."""
        check_is_fitted(self)
        return self.result_.summary()


def _are_plain(X: Any, y: Any) -> bool:
    """Whether scikit-learn's checks, which take longer than a small fit, would pass these arrays as they are."""
    if not (type(X) is type(y) is np.ndarray and X.dtype == np.float64 and y.dtype.kind in "fi"):
        return False
    with np.errstate(all="ignore"):
        return X.ndim == 2 and y.shape == X.shape[:1] and X.size > 0 and bool(np.isfinite(X.sum() + y.sum()))


def refuse(option: str, remedy: str) -> OptionError:
    return OptionError(f"leastwise cannot honour {option}. {remedy}")
