"""Ordinary mistakes get an error that names the culprit."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw

X = np.random.default_rng(8).normal(size=(24, 3))
Y = X.sum(axis=1) ** 2
FRAME = pd.DataFrame({"price": X[:, 0], "g": list("abc") * 8, "y": Y})
ROW = np.arange(24)


@pytest.mark.parametrize(
    ("data", "target", "message"),
    [
        (FRAME.assign(price=np.where(ROW == 5, -np.inf, ROW)), "y", "'price' is -inf in row 5"),
        (X, np.where(ROW == 7, np.inf, Y), "'y' is inf in row 7"),
        ({"v": [10**400] * 24}, Y, "'v' is inf in row 0"),
        (FRAME.assign(price=[*range(23), "3 kg"]), "y", "'price' holds numbers, but also '3 kg' in row 23"),
        (X.astype(str), Y, "'x0' holds numbers as text"),
        (FRAME, "g", "'g' must be numbers"),
        (FRAME, "y ~ prise", "'price'"),
        (FRAME[:0], "y", "empty"),
        (pl.DataFrame(), "y", "empty"),
        ([], [], "empty"),
        (FRAME.assign(price=None), "y", "price in 24"),
        (X + 1j, Y, "'x0' holds complex"),
        (X, Y + 1j, "'y0' holds complex"),
        (X, Y[1:], "24 rows, but there are 23"),
        ({"a": ROW, "y": Y[1:]}, "y", "'y' has shape"),
        ([[1, 2], [3]], [1, 2], "differ in length"),
        (X[None], Y, "shape"),
        (None, "y", "NoneType"),
        (FRAME, FRAME.y[::-1], "different orders"),
        (FRAME.assign(v=list(X)), "y", "'v' holds values such as array"),
        ({"v": np.array(["a", [1]] * 12, object)}, Y, "'v' mixes text"),
        (FRAME.assign(v=["a", [1]] * 12), "y", "'v' mixes text"),
        ({"v": ROW.astype("m8[M]")}, Y, "'v' counts months"),
        (pa.table([ROW, ROW, Y], ["a", "a", "y"]), "y", "more than one column named 'a'"),
        (pa.table({"v": [pa.MonthDayNano([1, 1, 1])] * 24}), Y, "'v' has type"),
        (pl.LazyFrame({"y": Y}).select("q"), "y", "Cannot collect"),
        (X * 1e-200, Y, "'x0' lie outside"),
    ],
)
def test_the_culprit_is_named(data, target, message):
    with pytest.raises(lw.LeastwiseError, match=re.escape(message)):
        lw.fit(data, target)


def test_weights_in_the_place_of_intercept():
    with pytest.raises(lw.LeastwiseError, match="weights by keyword"):
        lw.fit(X, Y, Y)


def test_ragged_new_rows():
    with pytest.raises(lw.LeastwiseError, match="differ in length"):
        lw.fit(X, Y).predict([[1, 2, 3], [4]])


@pytest.mark.parametrize("rows", [40, 30_000])
@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    ("formula", "terms"),
    [("y", ["Intercept", "x", "z"]), ("sqrt(y) ~ . - z - 1", ["x"]), ("y ~ . + x:z", ["Intercept", "x", "z", "x:z"])],
)
def test_the_formula_without_ids_works(rows, in_file, formula, terms, tmp_path):
    ids = {name: [f"{name[0]}-{i}x" for i in range(rows)] for name in ("order id", "a`b")}
    data = pl.DataFrame({**ids, **dict(zip("xzy", np.random.default_rng(9).random((3, rows)), strict=True))})
    if in_file:
        data.write_csv(data := tmp_path / "ids.csv")
    with pytest.raises(lw.LeastwiseError, match=r"'order id'.*'a`b'") as caught:
        lw.fit(data, formula)
    assert lw.fit(data, str(caught.value).rpartition(": ")[2]).terms == terms


@pytest.mark.parametrize("formula", ["y ~ C(a)", "y ~ C(b)*C(c)", "y ~ C(b):C(c):C(d)"])
def test_too_many_levels(formula):
    row = np.arange(20_000)
    with pytest.raises(lw.LeastwiseError, match="limit of 12,000"):
        lw.fit({"a": row, "b": row % 200, "c": row % 100, "d": row % 50, "y": row / 7}, formula)


def test_too_many_columns():
    with pytest.raises(lw.LeastwiseError, match="limit of 12,000"):
        lw.fit(np.broadcast_to(1.0, (5, 20_000)), np.arange(5))


@pytest.mark.parametrize("twin", ["CAF\xc9 X", "caf\xe9\xa0x", "caf\xe9  x", "\uff43af\xe9 x"])
def test_levels_typed_in_two_ways(twin):
    data = {"g": ["caf\xe9 x", twin, "tea"] * 4, "y": np.arange(12.0)}
    with pytest.warns(lw.LeastwiseWarning, match="differ only in"):
        lw.fit(data, "y ~ g")
    assert len(lw.fit(data, "y ~ C(g)").terms) == 3
