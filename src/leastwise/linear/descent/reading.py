"""Reads a saved descent."""

import numpy as np

from leastwise.data.scatter import Scatter
from leastwise.linear.descent.result import Descent
from leastwise.linear.descent.run import Plan
from leastwise.linear.model import read_model
from leastwise.numerics.sparse import Pairs
from leastwise.store.archive import Archive, checked, require, texts


def read_descent(saved: Archive) -> Descent:
    shared, header = read_model(saved), saved.header
    layout = shared["shape"]
    dense = layout.design.dense_keys
    keys = (*dense, *(layout.keys[i] for i in saved.indices("sparse", len(layout.keys))))
    row, column = saved.indices("pair_row", len(keys)), saved.indices("pair_column", len(keys))
    pairs = Pairs(row, column, saved.array("pair_sums", 2, len(row)))
    require(len(set(keys)) == len(keys) and len(row) == len(column), "its moments do not fit its terms")
    origin, sums = saved.array("origin", len(dense)), saved.array("sums", 2, len(keys), len(dense))
    noise, rows = saved.array("noise", len(keys)), checked(header["rows"], int)
    finite = all(np.isfinite(values).all() for values in (origin, sums, noise, pairs.sums))
    require(finite and rows > 0 and noise.min() >= 0 and sums[0, 0, 0] > 0, "its moments are not those of any rows")
    curve = saved.array("curve", None, 1 + 2 * len(layout.design.formula.targets))
    require(len(curve) > 1, "it has no history")
    return Descent(
        **shared,
        plan=Plan.of(header["batch_size"], header["step"], None),
        standardize=checked(header["standardize"], bool),
        converged=checked(header["converged"], bool),
        aliased=texts(header["aliased"]),
        curve=curve,
        scatter=Scatter(keys, origin, sums, pairs, noise, checked(header["extended"], bool), rows, shared["n"], 0.0),
    )
