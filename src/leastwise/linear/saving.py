"""A least-squares fit in the saved-model format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from leastwise.data.saving import layout_header, read_dropped, read_layout
from leastwise.linear.sandwich import Sandwich
from leastwise.linear.solve import Solution, Whitener
from leastwise.store import archive
from leastwise.store.archive import Archive, checked, require, texts
from leastwise.store.atomic import StrPath

KIND = "least-squares"

# The solution's arrays, and their axes: p for terms, t for targets, r for the root's columns.
_AXES = {"coef": "pt", "centred": "2pt", "shift": "p", "unit_errors": "p", "probe": "p", "variation": "p"}
_AXES |= {"rss": "t", "negligible": "t", "ess": "t", "effects": "rt"}


def write_fit(path: StrPath, fit: Mapping[str, Any]) -> None:
    """Save the fields of a `Fit`."""
    solution, sandwich = fit["solution"], fit["sandwich"]
    header = layout_header(fit["layout"]) | {
        "n": fit["n"],
        "log_weight": fit["log_weight"],
        "dropped": vars(fit["dropped"]),
        "digits": solution.digits,
        "conditioning": solution.conditioning,
        "errors": sandwich and {"label": sandwich.label, "freedom": int(sandwich.freedom)},
        "notes": fit["notes"],
    }
    arrays = {name: getattr(solution, name) for name in (*_AXES, "aliased", "pivots")}
    arrays |= solution.whitener._asdict() | {"smearing": fit["smearing"]}
    if sandwich:
        arrays |= {"meat": sandwich.meat, "blind": sandwich.blind, "robust_errors": fit["robust_errors"]}
    archive.write(path, Archive(KIND, header, arrays), fit["inputs"])


def read_fit(saved: Archive) -> dict[str, Any]:
    """The fields of a `Fit`."""
    header = saved.header
    layout = read_layout(header)
    formula = layout.design.formula
    p, t = len(layout.keys), len(formula.targets)
    pivots, absorbed = saved.indices("pivots", p), saved.indices("absorbed", p)
    r, rank, n = len(pivots), len(pivots) + len(absorbed), checked(header["n"], int)
    aliased = saved.array("aliased", p, of="b")
    require(t > 0 and p > 0 and max(rank, 1) <= n and rank == p - aliased.sum(), "its sizes do not agree")
    require(np.array_equal(np.sort(np.r_[pivots, absorbed]), np.flatnonzero(~aliased)), "its columns do not agree")
    require(not formula.intercept or pivots[:1].tolist() == [0], "its intercept is missing")
    factors = [span for term, span in layout.spans.items() if all(factor.categorical for factor in term)]
    require(not len(absorbed) or any(np.isin(absorbed, span).all() for span in factors), "it absorbs no factor")

    sizes = {"2": 2, "p": p, "t": t, "r": r}
    offset = saved.array("offset", r * formula.intercept)
    solution = Solution(
        whitener=Whitener(saved.array("root", p, r), absorbed, saved.array("scale", len(absorbed)), offset),
        aliased=aliased,
        pivots=pivots,
        unresolved=False,
        conditioning=checked(header["conditioning"], float),
        digits=checked(header["digits"], float),
        **{name: saved.array(name, *map(sizes.__getitem__, axes)) for name, axes in _AXES.items()},
    )
    require(0 <= solution.digits <= 16, "its digits are out of range")
    whitener = solution.whitener
    finite = (whitener.root, whitener.scale, offset, solution.centred, solution.shift, solution.rss, solution.effects)
    require(all(np.isfinite(values).all() for values in finite), "it holds numbers that are not finite")
    positive = (whitener.scale, whitener.root[pivots, np.arange(r)])
    require(all([*((values > 0).all() for values in positive), *(solution.rss >= 0)]), "a variance is negative")
    sandwich = None
    if errors := header["errors"]:
        meat, blind = saved.array("meat", t, rank, rank), saved.array("blind", rank, None)
        sandwich = Sandwich(meat, blind, checked(errors["label"], str), checked(errors["freedom"], int))
    return {
        "layout": layout,
        "solution": solution,
        "n": n,
        "log_weight": checked(header["log_weight"], float),
        "dropped": read_dropped(header["dropped"]),
        "sandwich": sandwich,
        "robust_errors": saved.array("robust_errors", p, t) if sandwich else None,
        "smearing": saved.array("smearing", t),
        "notes": texts(header["notes"]),
    }
