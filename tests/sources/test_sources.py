"""Every kind of source gives the same fit, under the same names."""

import datetime as dt
import tracemalloc
from decimal import Decimal

import exact
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import leastwise as lw

RNG = np.random.default_rng(1)
ROWS = 300
X = RNG.integers(0, 100, (ROWS, 9))
Y = X.sum(axis=1) + RNG.normal(size=ROWS)
CODES = np.arange(ROWS) % 3
DAYS = np.datetime64("2024-01-01") + CODES
MOMENTS = DAYS.astype("M8[us]") + CODES * np.timedelta64(90, "m")
TRUTH = exact.least_squares(X, Y)


def unaligned(a):
    if a.dtype == object:  # only a packed record can misalign pointers
        packed = np.zeros(a.shape, [("pad", "i1"), ("value", "O")])["value"]
        packed[...] = a
        return packed
    return np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape)  # and read-only


LAYOUTS = {
    "column-major": np.asfortranarray,
    "backwards": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "backwards column-major": lambda a: np.asfortranarray(a[::-1])[::-1],
    "strided": lambda a: a.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "unaligned": unaligned,
    "masked": np.ma.array,
    "structured": lambda a: np.rec.fromarrays(a.T),
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", ">f8", "f4", ">f4", "f2", "g", "i1", ">i2", "u4", "i8", "u8", "O"])
def test_any_dtype_and_layout(dtype, layout):
    fit = lw.fit(LAYOUTS[layout](X.astype(dtype)), Y)
    assert exact.correct_digits(fit.coef, TRUTH.coef, TRUTH.std_error) >= max(fit.digits, 10)


def test_a_broadcast_column_is_aliased():
    fit = lw.fit({"a": X[:, 0], "b": np.broadcast_to(2.5, ROWS)}, Y)
    assert fit.aliased == ["b"]


@pytest.mark.parametrize("values", [X[:, 0], X[:, 0] / 7, CODES > 0, MOMENTS.astype("M8[ns]"), CODES.astype("m8[ns]")])
def test_masked_entries_are_missing(values):
    fit = lw.fit({"v": np.ma.array(values, mask=np.arange(ROWS) < 5)}, Y)
    assert fit.n_dropped == 5
    assert_allclose(fit.coef, lw.fit({"v": values[5:]}, Y[5:]).coef, rtol=1e-12)


@pytest.mark.parametrize("wrap", [np.asarray, np.asfortranarray, np.ma.array, pd.DataFrame])
@pytest.mark.parametrize("dtype", ["f8", "f4", ">i4"])
def test_no_full_copy(dtype, wrap, monkeypatch):
    monkeypatch.setattr("leastwise.design.design._BLOCK_VALUES", 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    rows = np.tile(X[:, :7], (1000, 1)).astype(dtype)
    data, target = wrap(rows), np.tile(Y, 1000)
    lw.fit(data, target)
    tracemalloc.start()
    lw.fit(data, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2


def written(suffix):
    def write(table, folder):
        getattr(pl.from_arrow(table), f"write_{suffix}")(folder / f"table.{suffix}")
        return folder / f"table.{suffix}"

    return write


SOURCES = {
    "arrow": lambda table, _: table,
    "arrow chunks": lambda table, _: pa.Table.from_batches(table.to_batches(7)),
    "polars": lambda table, _: pl.from_arrow(table),
    "pandas": lambda table, _: table.to_pandas(),
    "pandas on arrow": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas nullable": lambda table, _: table.to_pandas().convert_dtypes(),
    "pandas objects": lambda table, _: table.to_pandas().astype(object).set_axis(["same"] * len(table)),
    "lists": lambda table, _: table.to_pydict(),
    "records": lambda table, _: table.to_pylist(),
    "numpy": lambda table, _: {name: table[name].to_numpy() for name in table.column_names},
    "parquet": written("parquet"),
    "csv": written("csv"),
}
BERLIN = pa.array(MOMENTS).cast(pa.timestamp("us", "Europe/Berlin"))
COLUMNS = {  # the values, their labels, and the distance between them as numbers
    "text": (pa.array(["b", "c", "é"] * 100), ["c", "é"], None),
    "integer": (pa.array(4 * CODES + 2), ["6", "10"], 4),
    "float": (pa.array(CODES / 2), ["0.5", "1"], 0.5),
    "decimal": (pa.array([Decimal(text) for text in ("0.00", "0.50", "1.00")] * 100), ["0.5", "1"], 0.5),
    "date": (pa.array(DAYS), ["2024-01-02", "2024-01-03"], 1),
    "datetime": (pa.array(MOMENTS), ["2024-01-02 01:30", "2024-01-03 03:00"], 91_800),
    "zoned": (BERLIN, ["2024-01-02 01:30", "2024-01-03 03:00"], 91_800),
    "duration": (pa.array((CODES * 60).astype("m8[s]").astype("m8[us]")), ["60", "120"], 60),
    "time": (pa.array([dt.time(9), dt.time(10), dt.time(11)] * 100), ["10:00:00", "11:00:00"], 3600),
}


@pytest.mark.parametrize(
    ("source", "kind"), [(s, k) for s in SOURCES for k in COLUMNS if s != "csv" or k not in ("duration", "time")]
)
def test_same_answer_and_labels_from_every_source(source, kind, tmp_path):
    values, labels, step = COLUMNS[kind]
    gaps = np.arange(ROWS) == 0
    data = SOURCES[source](pa.table({"v": values.take(pa.array(np.arange(ROWS), mask=gaps)), "y": Y}), tmp_path)
    means = np.array([Y[1:][CODES[1:] == code].mean() for code in range(3)])
    fit = lw.fit(data, "y ~ C(v)")
    assert (fit.terms[1:], fit.n_dropped) == ([f"C(v)[{label}]" for label in labels], 1)
    assert_allclose(fit.coef, [means[0], *(means[1:] - means[0])])
    assert lw.fit(data, f"y ~ C(v, '{labels[1]}')").coef[0] == pytest.approx(means[2])
    assert_allclose(fit.predict(pa.table({"v": values[:3]})), means)
    if step:
        assert lw.fit(data, "y").coef[1] * step == pytest.approx(np.polyfit(CODES[1:], Y[1:], 1)[0])


@pytest.mark.parametrize("source", SOURCES)
def test_booleans_and_row_numbers(source, tmp_path):
    flags = pa.array(CODES > 0, mask=np.arange(ROWS) == 0)
    data = SOURCES[source](pa.table({"rownames": np.arange(ROWS) + 1, "b": flags, "y": Y}), tmp_path)
    fit = lw.fit(data, "y")
    assert fit.terms == ["Intercept", "b[True]"]
    assert "only numbers the rows: 'rownames'" in str(fit)
    assert_allclose(fit.coef, np.polyfit(CODES[1:] > 0, Y[1:], 1)[::-1])
    for target in ("b ~ y", "b", "I(b == TRUE) ~ y"):
        assert_allclose(lw.fit(data, target).coef, np.polyfit(Y[1:], CODES[1:] > 0, 1)[::-1])


def test_a_logical_target_as_an_array():
    assert_allclose(lw.fit(X, CODES > 0).coef, np.array(exact.least_squares(X, CODES > 0).coef, float))


@pytest.mark.parametrize("levels", [["z", "unused", "m", "a"], [9, 7, 5, 1]])
@pytest.mark.parametrize("source", ["arrow", "pandas", "pandas on arrow"])
def test_declared_order_without_unused_levels(source, levels):
    frame = pd.DataFrame({"g": pd.Categorical.from_codes(np.array([3, 2, 0])[CODES], levels, ordered=True), "y": Y})
    fit = lw.fit(SOURCES[source](pa.Table.from_pandas(frame), None), "y")
    assert fit.terms == ["Intercept", f"g[{levels[2]}]", f"g[{levels[3]}]"]
    assert fit.coef[0] == pytest.approx(Y[CODES == 2].mean())


def test_periods_are_their_first_instant():
    fit = lw.fit(pd.DataFrame({"p": pd.DatetimeIndex(DAYS).to_period("D"), "y": Y}), "y ~ C(p)")
    assert fit.terms[1:] == ["C(p)[2024-01-02]", "C(p)[2024-01-03]"]


def test_a_pandas_index_kept_by_arrow_is_no_regressor():
    frame = pd.DataFrame({"x": X[:, 0], "y": Y}).sample(frac=1, random_state=0)
    assert lw.fit(pa.Table.from_pandas(frame), "y").terms == ["Intercept", "x"]


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.DataFrame, sparse.csr_array])
def test_a_target_with_a_made_up_name_hides_no_regressor(wrap):
    assert_allclose(lw.fit(wrap(X), wrap(Y[:, None])).coef, np.array(TRUTH.coef, float))


def test_integer_column_names():
    frame = pd.DataFrame(np.c_[X, Y])
    for target in (9, "9", frame[9], "`9` ~ ."):
        assert_allclose(lw.fit(frame, target).coef, np.array(TRUTH.coef, float))
