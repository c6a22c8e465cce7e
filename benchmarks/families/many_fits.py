"""A fit for each group and for each window. Ours come with standard errors, and the peer's do not."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import leastwise as lw
from benchmarks.datasets import names
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, met, race

COLUMNS = names(5)
FORMULA = f"y ~ {' + '.join(COLUMNS)}"
WINDOW = 250


def table(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(2)
    X = rng.standard_normal((5, rows))
    y = 3 + np.arange(1, 6) @ X + rng.standard_normal(rows)
    return pl.DataFrame({**dict(zip(COLUMNS, X, strict=True)), "y": y, "group": rng.permutation(rows) // 100})


def sampled(coef: Any, first: int = 0) -> Answer:
    """The coefficients of a thousand fits, with the intercept first."""
    return {
        f"{i}, {j}": own for i in range(first, len(coef), max(1, len(coef) // 1000)) for j, own in enumerate(coef[i])
    }


def intercept_first(lists: pl.Series) -> Any:
    return np.roll(lists.fill_null([0.0] * 6).list.to_array(6).to_numpy(), 1, axis=1)


def peer_windows(frame: pl.DataFrame) -> pl.Series:
    import polars_ds as pds

    return frame.select(pds.rolling_lin_reg(*COLUMNS, target="y", window_size=WINDOW, add_bias=True)).to_series()


def groups(setting: Setting) -> Iterator[Row]:
    import polars_ds as pds

    frame, fit = table(setting.rows(2_000_000)), pds.lin_reg(*COLUMNS, target="y", add_bias=True).alias("coef")
    peer = Contender(
        "polars-ds",
        lambda: frame.group_by("group").agg(fit),
        lambda out: sampled(intercept_first(out.sort("group")["coef"])),
    )
    ours = Contender("leastwise", lambda: lw.fit_by(frame, FORMULA, by="group"), lambda fits: sampled(fits.coef))
    yield race("20,000 groups of 100 x 5, shuffled", peer, ours, 4, setting)


def windows(setting: Setting) -> Iterator[Row]:
    frame = table(setting.rows(2_000_000))
    peer = Contender(
        "polars-ds",
        lambda: peer_windows(frame),
        lambda out: sampled(intercept_first(out.struct.field("coeffs")), WINDOW),
    )
    ours = Contender("leastwise", lambda: lw.rolling(frame, FORMULA, WINDOW), lambda fits: sampled(fits.coef, WINDOW))
    yield race("2,000,000 x 5, windows of 250", peer, ours, 5, setting, digits=6)


def window_digits(setting: Setting) -> Iterator[Row]:
    plain = table(20_000)
    spiked = plain.with_columns(plain["x0"].clone().scatter(1000, 1e9))
    for title, frame in (("after a spike of 1e9", spiked), ("under an offset of 1e6", plain + 1e6)):
        best = lw.fit(frame[-WINDOW:], FORMULA).coef
        found = (
            intercept_first(peer_windows(frame).struct.field("coeffs"))[-1],
            lw.rolling(frame, FORMULA, WINDOW).coef[-1],
        )
        theirs, ours = (np.clip(-np.log10(np.abs(own / best - 1).max() + 1e-16), 0, 15) for own in found)
        cells = (f"{theirs:.1f} digits", f"{ours:.1f} digits", "", "10 digits", met(ours >= 10))
        yield Row(f"the last window {title}, against `lw.fit`", "polars-ds", *cells)


WORKLOADS = [
    Workload("many-groups", groups, ("polars-ds",)),
    Workload("many-windows", windows, ("polars-ds",)),
    Workload("many-window-digits", window_digits, ("polars-ds",)),
]
