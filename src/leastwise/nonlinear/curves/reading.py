"""Reads a saved curve."""

import numpy as np

from leastwise.data.saving import read_design, read_dropped
from leastwise.nonlinear.curves.equations import parse_equations
from leastwise.nonlinear.curves.result import COSTS, Curve
from leastwise.store.archive import Archive, checked, require, texts


def read_curve(saved: Archive) -> Curve:
    header = saved.header
    design = read_design(header["design"])
    model = parse_equations(texts(header["equations"]), texts(header["parameters"]), design.schema)
    require((model.targets, model.inputs) == (design.formula.targets, design.factors), "its columns do not match")
    p, targets, n = len(model.terms), len(model.targets), checked(header["n"], int)
    coef, root = saved.array("coef", p), saved.array("root", p, None)
    require(0 < p == len(set(model.terms)) and bool(np.isfinite(coef).all()), "its parameters are not valid")
    require(root.shape[1] <= p <= n * targets, "it has too few rows")
    require(header["cost"] in (*COSTS, "own"), "its cost is not known")
    return Curve(
        model=model,
        design=design,
        coef=coef,
        root=root,
        sums=saved.array("sums", 3, targets),
        flags=saved.array("flags", 2, p, of="b"),
        cost=header["cost"],
        deltas=saved.array("deltas", targets * (header["cost"] == "huber")),
        mean_cost=checked(header["mean_cost"], float),
        n=n,
        dropped=read_dropped(header["dropped"]),
        notes=texts(header["notes"]),
    )
