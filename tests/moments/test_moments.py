import errno
import os
import pickle
import shutil
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.cli import main
from leastwise.errors import DataError, FormulaError, OptionError

pytestmark = pytest.mark.filterwarnings("ignore:.*were dropped")


@pytest.fixture(scope="module")
def gappy(table):
    rng = np.random.default_rng(1)
    table = table.assign(gust=np.where(table.y > table.y.median(), rng.normal(size=len(table)), np.nan), up=table.b > 4)
    for name in ("a", "g", "y", "w"):
        table[name] = table[name].mask(rng.random(len(table)) < 0.03)
    return table


@settings(max_examples=15)
@given(cuts=st.lists(st.integers(0, 3000), max_size=6), order=st.randoms())
def test_any_split_and_any_order_of_merging(gappy, same, cuts, order):
    bounds = [0, *sorted(cuts), len(gappy)]
    parts = [gappy.iloc[a:b] for a, b in pairwise(bounds)]
    parts = [lw.moments(part[order.sample(list(part), part.shape[1])], weights="w") for part in parts]
    while len(parts) > 1:
        order.shuffle(parts)
        parts.append(parts.pop() + parts.pop())
    for formula in ("y ~ a + b + g", "y ~ b - 1", "a ~ gust + g + up", "up ~ a + g"):
        same(lw.fit(parts[0], formula), lw.fit(gappy, formula, weights="w"))


def test_a_formula_chooses_the_terms(gappy, same):
    m = lw.moments(gappy, "log(y) ~ a + log(b) * g + poly(firm, 3, raw=True) + g:up")
    for formula in ("log(y) ~ log(b)", "log(y) ~ C(g, baseline='q') * log(b)", "a ~ poly(firm, 2, raw=True) + g"):
        same(lw.fit(m, formula), lw.fit(gappy, formula))
    whole = lw.fit(gappy, m.formula)
    for target in (None, "log(y)", "log(y) ~ ."):
        same(lw.fit(m, target), whole)
    assert "a" not in lw.fit(m, "log(y) ~ . - a").terms
    for formula, term in (("y ~ a", "y"), ("log(y) ~ b", "b"), ("log(y) ~ a:g", "a:g"), ("a ~ C(firm)", r"C\(firm\)")):
        with pytest.raises(FormulaError, match=f"cannot supply '{term}'"):
            lw.fit(m, formula)
    with pytest.raises(FormulaError, match="raw=True"):
        lw.moments(gappy, "y ~ poly(a, 2)")
    with pytest.raises(OptionError, match="moments hold no rows"):
        lw.fit(m, errors="HC1")


def test_arrays(table, same):
    x, y = table[["a", "b"]].to_numpy(), table.y.to_numpy()
    fit = lw.fit(lw.moments(x[:99], y[:99]) + lw.moments(x[99:], y[99:]))
    same(fit, lw.fit(x, y))
    np.testing.assert_allclose(fit.predict(x), lw.fit(x, y).predict(x), rtol=1e-12)


def test_statistics_match_numpy(gappy):
    m = lw.moments(gappy, "~ a + y + g", counts="b")
    rows = gappy.dropna(subset=["a", "y", "g"])
    wide = pd.get_dummies(rows[["a", "y", "g"]], dtype=float).to_numpy().repeat(rows.b, axis=0)
    assert (m.terms, m.count) == (["a", "y", "g[first]", "g[p]", "g[q]", "g[r]"], len(wide))
    assert m.n_incomplete == gappy.b.sum() - len(wide)
    np.testing.assert_allclose(m.means, wide.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(m.covariance, np.cov(wide.T), atol=1e-9)
    np.testing.assert_allclose(m.correlation, np.corrcoef(wide.T), atol=1e-10)
    np.testing.assert_allclose(m.second_moments, wide.T @ wide / len(wide), rtol=1e-12)


@pytest.mark.parametrize("blocks", [1, 12])
def test_past_the_limit_of_patterns_a_sub_model_is_refused(same, blocks):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(6000, 13))).add_prefix("x")
    frame.iloc[:, 1:] = frame.iloc[:, 1:].mask(rng.random((6000, 12)) < 0.3)
    m = sum(lw.moments(frame.iloc[i::blocks]) for i in range(blocks))
    same(lw.fit(m, "x0"), lw.fit(frame, "x0"))
    with pytest.raises(DataError, match=r"gaps in 'x12', which it does not use.*512"):
        lw.fit(m, "x0 ~ . - x12")


def test_a_mismatch_says_which(table):
    m = lw.moments(table)
    for other, cause in (
        (lw.moments(table.drop(columns="b")), "only the first has 'b'"),
        (lw.moments(table.assign(b=table.g)), "'b' has type number in the first and text"),
        (lw.moments(table, "~ a + b + w + g + firm + y", weights="w"), "weights are none in the first and 'w'"),
    ):
        with pytest.raises(DataError, match=cause):
            m + other


def test_daily_files_and_rolling_windows(gappy, same, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for day in range(3):
        gappy[1000 * day : 1000 * day + 1000].to_csv("today.csv", index=False)
        assert main(["moments", "today.csv", "-o", f"day{day}.lwm", "--formula", "y ~ a + log(b) + g"]) == 0
        assert (
            main(["moments", *(["all.lw"] if day else ["day0.lwm"]), *["today.csv"] * (day > 0), "-o", "all.lw"]) == 0
        )
    assert "not anonymous" in capsys.readouterr().err
    same(lw.fit("all.lw", "y ~ log(b) + g"), lw.fit(gappy, "y ~ log(b) + g"))
    same(lw.fit("day[12].lwm", "y ~ a"), lw.fit(gappy[1000:], "y ~ a"))
    same(lw.fit(pickle.loads(pickle.dumps(lw.load("all.lw")))), lw.fit("all.lw"))
    assert main(["fit", "all.lw", "y ~ a", "--save", "model"]) == main(["show", "all.lw"]) == 0

    before = Path("all.lw").read_bytes()
    shutil.copy("today.csv", "copy.csv")
    with open("today.csv", "a") as grown:
        grown.write("1,1,1,p,1,1,1,True\n")
    for again, cause in (("copy.csv", "already counted"), ("day1.lwm", "already counted"), ("today.csv", "shorter")):
        assert main(["moments", "all.lw", again, "-o", "all.lw"]) == 1
        assert cause in capsys.readouterr().err
    assert main(["moments", "copy.csv", "-o", "copy.csv"]) == main(["fit", "model", "y"]) == 1
    assert Path("all.lw").read_bytes() == before


def test_saved_moments_of_a_frame_count_once(table, tmp_path):
    lw.moments(table).save(tmp_path / "m")
    (lw.load(tmp_path / "m") + lw.moments(table[:9])).save(tmp_path / "total")
    with pytest.raises(DataError, match="already counted"):
        lw.load(tmp_path / "total") + lw.load(tmp_path / "m")


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupted_save_leaves_the_old_file(table, tmp_path, monkeypatch, fault):
    lw.moments(table[:50]).save(tmp_path / "m")

    def fail(*_):
        raise fault

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises((KeyboardInterrupt, DataError)):
        lw.moments(table).save(tmp_path / "m")
    assert (lw.load(tmp_path / "m").count, os.listdir(tmp_path)) == (50, ["m"])


def test_a_damaged_header_gives_moments_or_a_clear_error(gappy, tmp_path):
    lw.moments(gappy[:200], "y ~ a * g").save(tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as file:
        members = {name: file.read(name) for name in file.namelist()}
    rng, refused = np.random.default_rng(0), 0
    for _ in range(150):
        lines = members["leastwise.json"].splitlines()
        lines[rng.integers(len(lines))] = lines[rng.integers(len(lines))]
        with zipfile.ZipFile(tmp_path / "bad", "w") as file:
            for name, content in (members | {"leastwise.json": b"\n".join(lines)}).items():
                file.writestr(name, content)
        try:
            lw.fit(tmp_path / "bad", "y ~ a + g")
        except lw.LeastwiseError:
            refused += 1
    assert refused > 50


def test_the_version_one_file_opens(penguins, same):
    m = lw.load(Path(__file__).parents[1] / "fixtures" / "moments-v1.lwm")
    formula = "body_mass_g ~ flipper_length_mm + species"
    same(lw.fit(m, formula), lw.fit(penguins, formula))
