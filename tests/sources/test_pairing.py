"""Every row meets its own target, or the arguments are refused. Throughout, y = 2x."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import leastwise as lw

FRAME = pd.DataFrame(
    {"k": np.random.default_rng(0).integers(0, 40, 400), "x": np.random.default_rng(1).normal(size=400)}
)
FRAME = FRAME.assign(y=2 * FRAME.x, w=1 + FRAME.x**2)
MIXED = FRAME.sample(frac=1, random_state=0)
SHUFFLES = {
    "merge": lambda d: d.merge(dd.from_pandas(pd.DataFrame({"k": range(40), "z": 1}), 4), on="k", broadcast=False),
    "shuffle": lambda d: d.shuffle("k"),
    "set_index": lambda d: d.set_index("k"),
    "sort_values": lambda d: d.sort_values("k"),
}


def slope(*arguments, **options):
    return lw.fit(*arguments, **options).coef[1]


@pytest.mark.parametrize("name", SHUFFLES)
def test_parts_of_one_shuffled_frame_are_computed_together(name):
    m = SHUFFLES[name](dd.from_pandas(FRAME, 5))
    assert slope(m[["x"]], m["y"]) == pytest.approx(2, rel=1e-12)
    assert slope(m["x"] * 2, m["y"] + 1, weights=m["w"]) == pytest.approx(1, rel=1e-12)
    assert slope(m.drop(columns=m.columns.difference(["x"]).tolist()), m.y) == pytest.approx(2, rel=1e-12)
    array = m[["x", "y"]].to_dask_array(lengths=True)
    assert slope(array[:, :1], array[:, 1]) == pytest.approx(2, rel=1e-12)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda m: (m[["x"]].values, m["y"].values),
        lambda m: (m[["x"]], m["y"].values),
        lambda m: (m[["x"]], m["y"].compute().to_numpy()),
        lambda m: (m[["x"]].compute().to_numpy(), m["y"]),
        lambda m: (m[["x"]], m.shuffle("x")["y"]),
        lambda m: ({"x": m["x"], "y": m["y"]}, "y"),
    ],
)
def test_shuffled_rows_that_are_computed_apart_are_refused(arguments):
    with pytest.raises(lw.DataError, match="cannot be paired"):
        lw.fit(*arguments(dd.from_pandas(FRAME, 5).shuffle("k")))


def test_persisting_fixes_the_order():
    m = dd.from_pandas(FRAME, 5).shuffle("k").persist()
    assert slope(m[["x"]].values, m["y"].values) == pytest.approx(2, rel=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda: lw.fit(FRAME[["x"]].drop(3), FRAME.y.drop(300)),
        lambda: lw.fit(FRAME[["x"]].drop(3), FRAME.y.drop(399)),
        lambda: lw.fit(dd.from_pandas(MIXED[["x"]], 3), MIXED.y),
        lambda: lw.fit(dd.from_pandas(MIXED[["x"]], 4, sort=False), dd.from_pandas(FRAME.y, 4, sort=False)),
        lambda: lw.fit(dd.from_pandas(MIXED[["x"]], 3, sort=False), dd.from_pandas(MIXED.y, 2)),
        lambda: lw.fit({"x": FRAME.x, "y": MIXED.y}, "y"),
        lambda: lw.fit({"x": FRAME.x}, MIXED.y),
        lambda: lw.fit([FRAME[["x"]][:9], FRAME[["x"]][9:]], MIXED.y),
        lambda: lw.fit(FRAME.x.to_numpy(), FRAME.y, weights=MIXED.w),
        lambda: lw.fit(FRAME, "y ~ x", cluster=MIXED.k),
        lambda: lw.logistic(FRAME[["x"]], FRAME.k > 9).evaluate(FRAME[["x"]], MIXED.k > 9),
        lambda: lw.fit(FRAME.set_index("k", append=True)[["x"]], MIXED.set_index("k", append=True).y),
    ],
)
def test_indexes_that_disagree_are_refused(call):
    with pytest.raises(lw.DataError, match=r"different (orders|indexes)"):
        call()


def test_indexes_that_agree_or_only_count_are_paired():
    dated = FRAME.set_axis(pd.date_range("2020-01-01", periods=400))
    restarting = dd.from_pandas(FRAME, 3).reset_index(drop=True)
    for X, y in (MIXED, MIXED.y), (dated, FRAME.y), (restarting, FRAME.y), (MIXED, MIXED.y.to_numpy()):
        assert slope(X[["x"]], y) == pytest.approx(2, rel=1e-12)


@pytest.mark.parametrize("formula", ["y ~ x", "y~x*w", "y ~ .", "y~I(x/w)", "y ~ Sepal.Length"])
def test_the_order_of_r_is_explained(formula):
    with pytest.raises(lw.DataError, match="The data comes first"):
        lw.fit(formula, FRAME)


def test_a_path_may_have_a_tilde(tmp_path):
    FRAME.to_csv(tmp_path / "DATA~1.csv")
    assert lw.fit(tmp_path / "DATA~1.csv", "y ~ x").n == lw.fit(f"{tmp_path}/DATA~*", "y ~ x").n == 400
