"""`lw.singular_values`: those of an unknown linear map, from what comes out of it."""

import glob
import os
from typing import Any, Unpack

import numpy as np

from leastwise.dataset.prepare import RowOptions, prepare
from leastwise.dataset.read import open_data
from leastwise.design.layout import numeric_layout
from leastwise.design.levels import refuse_text
from leastwise.errors import DataError, listing
from leastwise.models.least_squares.fit import fit
from leastwise.moments.source import MomentsSource
from leastwise.numerics.extended import Floats
from leastwise.solvers.least_squares import triangular_root
from leastwise.sources.inputs import Data, Inputs
from leastwise.sources.names import match_column


def singular_values(outputs: Data, inputs: Any = None, **options: Unpack[RowOptions]) -> Floats:
    """The singular values of A, largest first, from rows of y = Ax + b.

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
    if inputs is None:
        return _from_covariance(outputs, options)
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
        raise DataError(
            f"The inputs {listing(found.aliased)} are constant, or follow from the others, so the map is not "
            "determined. Give more varied inputs, or leave those out."
        )
    return np.linalg.svd(found.coef.reshape(len(found.terms), -1)[1:], compute_uv=False)


def _from_covariance(outputs: Any, options: RowOptions) -> Floats:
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
    # From the factor, since the covariance's small eigenvalues would have lost half their digits.
    root = triangular_root(scatter, numeric_layout(design))[1:, 1:]
    values = np.zeros(root.shape[1])
    values[: len(root)] = np.linalg.svd(root, compute_uv=False)
    return values * (scatter.n / (scatter.n - 1) / scatter.weight) ** 0.5
