"""Correct digits on NIST's certified linear problems."""

import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.datasets import REFERENCE
from benchmarks.harness import Row, Setting, Workload, met

# The digits that exact arithmetic reaches once the inputs are rounded to float64.
CEILINGS = {"Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15, "Filip": 7.6, "Longley": 14.6}
CEILINGS |= {"Wampler1": 15, "Wampler2": 13.2, "Wampler3": 15, "Wampler4": 15, "Wampler5": 15}


def digits(found: Any, certified: list[str]) -> float:
    truth = np.array(certified, float)
    return max(0.0, -float(np.log10(max(np.abs(found / truth - 1).max(), 1e-15))))


def certified(_: Setting) -> Iterator[Row]:
    import statsmodels.api as sm

    if not (folder := REFERENCE / "nist" / "linear").is_dir():
        yield Row("NIST linear", result="skipped: set LEASTWISE_REFERENCE to the reference folder")
        return
    for name, ceiling in CEILINGS.items():
        truth = json.loads((folder / "certified.json").read_text())[name]
        rows = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
        X, y = np.hstack([rows[:, 1:] ** k for k in range(1, (truth["degree"] or 1) + 1)]), rows[:, 0]
        with warnings.catch_warnings(action="ignore"):
            theirs = digits(
                sm.OLS(y, sm.add_constant(X) if truth["intercept"] else X).fit().params, truth["coefficients"]
            )
            ours = digits(lw.fit(X, y, truth["intercept"]).coef, truth["coefficients"])
        shown = f"{theirs:.1f} digits", f"{ours:.1f} digits", "", f"{ceiling - 1:.1f} digits"
        yield Row(f"{name}, worst coefficient", "statsmodels", *shown, met(ours >= ceiling - 1))
        if name == "Filip":
            ours = digits(lw.fit({"x": rows[:, 1], "y": y}, "y ~ poly(x, 10, raw=True)").coef, truth["coefficients"])
            yield Row("Filip, through a formula", ours=f"{ours:.1f} digits", target="13 digits", result=met(ours >= 13))


WORKLOADS = [Workload("nist-linear", certified, ("statsmodels",))]
