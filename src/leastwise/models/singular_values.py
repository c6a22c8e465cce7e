"""`lw.singular_values`: those of an unknown linear map, from what comes out of it."""

import glob
import os
from collections.abc import Mapping
from typing import Any, Unpack, cast

import numpy as np

from leastwise.dataset.prepare import RowOptions, prepare
from leastwise.dataset.read import open_data
from leastwise.design.layout import numeric_layout
from leastwise.design.levels import refuse_text
from leastwise.errors import DataError, listing
from leastwise.models.least_squares.fit import fit
from leastwise.moments.source import MomentsSource
from leastwise.numerics.extended import ROUNDING, Floats
from leastwise.solvers.least_squares import triangular_root
from leastwise.sources.inputs import Data, Inputs
from leastwise.sources.names import match_column

_UNDETERMINED = (
    "are constant, or follow from the others, so the map is not determined. "
    "Give more varied inputs, or leave those out."
)


def singular_values(outputs: Data, inputs: Any = None, **options: Unpack[RowOptions]) -> Floats:
    """The singular values of A, largest first, from rows of y = Ax + b.

    Rows in memory may be complex.

    Args:
        outputs: Rows of y, from any source. Alone, they give the roots of their covariance's eigenvalues, which are
            right if x is white: uncorrelated, with a variance of one.
        inputs: The rows of x, which then need not be white, or the names of the columns of `outputs` that hold them.
        options: As in `lw.fit`.

    Example:
        >>> import leastwise as lw, numpy as np
        >>> x = np.array([[1, 0], [0, 1], [1, 1], [2, 5]])
        >>> lw.singular_values(x * [2, -3], x).round(6).tolist()
        [3.0, 2.0]
    """
    if _is_complex(outputs) or _is_complex(inputs):
        return _from_complex(outputs, inputs, options)
    if inputs is None:
        return _of(_covariance_root(outputs, options))
    if isinstance(inputs, os.PathLike) or (isinstance(inputs, str) and (os.path.exists(inputs) or glob.glob(inputs))):
        if isinstance(outputs, str | os.PathLike):
            raise DataError("Two files cannot be read side by side. Put both in one table, and name the input columns.")
        found = fit(inputs, outputs, **options)  # type: ignore[call-overload]
    else:
        given = Inputs(outputs, open_data(outputs, options.get("client")))
        names = [inputs] if isinstance(inputs, str) else inputs
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            names = [match_column(name, given.base.schema) for name in names]
        else:
            names = given.attach(inputs, "the inputs", "input", shadow=False)
        others = [*names, *(own for own in (options.get("weights"), options.get("counts")) if isinstance(own, str))]
        targets = [name for name, column in given.base.schema.items() if name not in others and not column.counter]
        if not (names and targets):
            raise DataError("There must be at least one column of inputs, and another of outputs.")
        found = fit(given.source(), targets, **options)
    if found.aliased:
        raise DataError(f"The inputs {listing(found.aliased)} {_UNDETERMINED}")
    return np.linalg.svd(found.coef.reshape(len(found.terms), -1)[1:], compute_uv=False)


def _is_complex(data: Any) -> bool:
    if isinstance(data, Mapping):
        return any(map(_is_complex, data.values()))
    if isinstance(data, list | tuple):
        return any(isinstance(item, complex) or (not isinstance(item, float) and _is_complex(item)) for item in data)
    kinds = [data.dtype] if isinstance(data, np.ndarray | np.generic) else np.ravel(getattr(data, "dtypes", []))
    return any(isinstance(kind, np.dtype) and kind.kind == "c" for kind in kinds)


def _complex(values: Any) -> Any:
    """Single precision stays so, since its rounding limits which inputs can be told apart."""
    array = np.asarray(values)
    return array.astype(np.complex64 if array.dtype in (np.float32, np.complex64) else np.complex128, copy=False)


def _complex_columns(data: Any, prefix: str) -> dict[str, Any]:
    """By name. Those of an array are numbered after the prefix."""
    try:
        if isinstance(data, Mapping) or np.ndim(getattr(data, "columns", 0)):
            return {str(name): _complex(data[name]) for name in getattr(data, "columns", data)}
        rows = _complex(data)
        return {f"{prefix}{j}": column for j, column in enumerate(rows[None] if rows.ndim == 1 else rows.T)}
    except (TypeError, ValueError):
        raise DataError("With complex rows, give the outputs and inputs as arrays or frames of numbers.") from None


def _from_complex(outputs: Any, inputs: Any, options: RowOptions) -> Floats:
    """A root of the real and imaginary parts' covariance, recombined, is a root of the complex covariance."""
    y, names = _complex_columns(outputs, "y"), [inputs] if isinstance(inputs, str) else inputs
    named: dict[str, Any] = dict(options)
    for option in ("weights", "counts"):
        if isinstance(name := named.get(option), str) and name in y:
            named[option] = y.pop(name).real
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        if unknown := [name for name in names if name not in y]:
            raise DataError(f"There is no column {listing(unknown)}. Choose the inputs from {listing(y)}.")
        x = {name: y.pop(name) for name in dict.fromkeys(names)}
    else:
        x = {} if inputs is None else _complex_columns(inputs, "x")
    columns = [*x.values(), *y.values()]
    if not y or any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        raise DataError("There must be a column of outputs, and as many rows of inputs as of outputs.")
    parts = _covariance_root(np.stack(columns, 1, dtype=np.complex128).view(np.float64), cast(RowOptions, named))
    root = parts[:, ::2] + 1j * parts[:, 1::2]
    if not x:
        return _of(root)
    sizes = np.linalg.norm(root[:, : len(x)], axis=0)
    scaled = root[:, : len(x)] / np.where(sizes > 0, sizes, 1.0)
    rounding = max(100 * ROUNDING, *(float(np.finfo(column.dtype).eps) for column in x.values()))
    slopes, _, rank, _ = np.linalg.lstsq(scaled, root[:, len(x) :], rcond=len(x) * rounding)
    if rank < len(x):
        raise DataError(f"Some inputs {_UNDETERMINED}")
    return np.linalg.svd(slopes / sizes[:, None], compute_uv=False)


def _of(root: Floats) -> Floats:
    """A value for each column. The covariance's own small eigenvalues would have lost half their digits."""
    values = np.zeros(root.shape[1])
    values[: min(root.shape)] = np.linalg.svd(root, compute_uv=False)
    return values


def _covariance_root(outputs: Any, options: RowOptions) -> Floats:
    source = open_data(outputs, options.get("client"))
    formula = None
    if isinstance(source, MomentsSource):  # their targets are outputs too
        held = source.moments.design.formula
        formula = "~ " + " + ".join(
            ":".join(factor.text for factor in term) for term in (*held.terms, *zip(held.targets))
        )
    rows = prepare(source, formula, **options, targets="optional")
    design = rows.design
    for factor in design.categorical:
        refuse_text(source, factor.columns[0], "The output")
    scatter = rows.scatter(extended=True)
    if scatter.n < 2:
        raise DataError("A covariance needs at least two rows. Give a row for each output of the map.")
    root = triangular_root(scatter, numeric_layout(design))[1:, 1:]
    return root * (scatter.n / (scatter.n - 1) / scatter.weight) ** 0.5
