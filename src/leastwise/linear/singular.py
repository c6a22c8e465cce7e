"""`lw.singular_values`: those of an unknown linear map, from what comes out of it."""

import glob
import os
from typing import Any

import numpy as np

from leastwise.data.accumulate import accumulate
from leastwise.data.binding import bind
from leastwise.data.formula import match_column
from leastwise.data.inputs import Inputs
from leastwise.data.layout import numeric_layout
from leastwise.data.levels import refuse_text
from leastwise.errors import DataError, listing
from leastwise.linear.fit import fit
from leastwise.linear.losses import warn_of_loss
from leastwise.linear.solve import triangular_root
from leastwise.numerics.extended import Floats


def singular_values(outputs: Any, inputs: Any = None, *, client: Any = None) -> Floats:
    """The singular values of A, largest first, from rows of y = Ax + b.

    Args:
        outputs: Rows of y, from any source. Alone, they give the roots of their covariance's eigenvalues, which are
            right if x is white: uncorrelated, with a variance of one.
        inputs: The rows of x, which then need not be white, or the names of the columns of `outputs` that hold them.
        client: A Dask client or scheduler address.

    Example:
        >>> import leastwise as lw, numpy as np
        >>> x = np.array([[1, 0], [0, 1], [1, 1], [2, 5]])
        >>> lw.singular_values(x * [2, -3], x).round(6).tolist()
        [3.0, 2.0]
    """
    if inputs is None:
        return _from_covariance(outputs, client)
    if isinstance(inputs, os.PathLike) or (isinstance(inputs, str) and (os.path.exists(inputs) or glob.glob(inputs))):
        if isinstance(outputs, str | os.PathLike):
            raise DataError("Two files cannot be read side by side. Put both in one table, and name the input columns.")
        found = fit(inputs, outputs, client=client)
    else:
        given = Inputs(outputs, client)
        names = [inputs] if isinstance(inputs, str) else inputs
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            names = [match_column(name, given.base.schema) for name in names]
        else:
            names = given.attach(inputs, "the inputs", "input", shadow=False)
        targets = [name for name, column in given.base.schema.items() if name not in names and not column.counter]
        if not (names and targets):
            raise DataError("There must be at least one column of inputs, and another of outputs.")
        found = fit(given.source(), targets)
    if found.aliased:
        raise DataError(
            f"The inputs {listing(found.aliased)} are constant, or follow from the others, so the map is not "
            "determined. Give more varied inputs, or leave those out."
        )
    return np.linalg.svd(found.coef.reshape(len(found.terms), -1)[1:], compute_uv=False)


def _from_covariance(outputs: Any, client: Any) -> Floats:
    source, design = bind(outputs, None, client=client)
    if design.formula.targets:  # of saved moments
        columns = [":".join(factor.text for factor in term) for term in design.formula.terms]
        source, design = bind(
            source, f"~ {' + '.join([*columns, *(factor.text for factor in design.formula.targets)])}"
        )
    for factor in design.categorical:
        refuse_text(source, factor.columns[0], "The output")
    scatter, dropped = accumulate(source, design, True)
    warn_of_loss(design, dropped, scatter.n)
    if scatter.n < 2:
        raise DataError("A covariance needs at least two rows. Give a row for each output of the map.")
    # From the factor, since the covariance's small eigenvalues would have lost half their digits.
    root = triangular_root(scatter, numeric_layout(design))[1:, 1:]
    values = np.zeros(root.shape[1])
    values[: len(root)] = np.linalg.svd(root, compute_uv=False)
    return values * (scatter.n / (scatter.n - 1) / scatter.weight) ** 0.5
