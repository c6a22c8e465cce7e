"""A small job needs no compiler, and gives what the kernels give."""

import json
import os
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import exact
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.numerics import jit
from leastwise.numerics.extended import exact_cross

MASS = "body_mass_g ~ flipper_length_mm*sex + species + I(bill_depth_mm^2)"


def without_kernels(job):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit._Budget, "seconds", 1e9)
        patch.setattr(jit._Budget, "jobs", 10**9)
        patch.setattr(jit._Kernel, "made", property(lambda kernel: pytest.fail(f"{kernel.__name__} was compiled")))
        return job()


def python(code, **variables):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    "options", [{}, {"errors": "HC3", "weights": "bill_length_mm"}, {"cluster": "bill_depth_mm"}, {"intercept": False}]
)
def test_both_forms_give_one_fit_and_the_same_bits_of_predictions(penguins, options):
    compiled, plain = lw.fit(penguins, MASS, **options), without_kernels(lambda: lw.fit(penguins, MASS, **options))
    assert_allclose(plain.coef, compiled.coef, rtol=1e-14)
    assert_allclose(plain.std_error, compiled.std_error, rtol=1e-11)
    assert plain.digits >= min(compiled.digits, 14)
    assert_array_equal(without_kernels(lambda: compiled.predict(penguins)), compiled.predict(penguins))


@pytest.mark.parametrize("options", [{"l1_ratio": 1}, {"l1_ratio": 0}, {"l1_ratio": 0, "folds": "loo"}])
def test_both_forms_give_one_penalised_fit(penguins, options):
    compiled = lw.elastic_net(penguins, MASS, **options)
    assert_allclose(without_kernels(lambda: lw.elastic_net(penguins, MASS, **options)).coef, compiled.coef, rtol=1e-7)


@pytest.mark.filterwarnings("ignore::leastwise.PrecisionWarning")
@given(st.integers(0, 10**6), st.sampled_from([0, 1e3, 1e9]), st.sampled_from([1, 1e-4, 1e-8]), st.booleans())
def test_the_array_forms_digits_are_true(seed, offset, apart, outlier):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(25, 3))
    X[:, 2] = X[:, 1] + apart * X[:, 2]
    X[0] *= 1e6**outlier
    X[:, 0] += offset
    y = X @ [1e-3, 2, -1] + rng.normal(size=25)
    fit, best = without_kernels(lambda: lw.fit(X, y)), exact.least_squares(X, y)
    assert fit.aliased or fit.digits <= exact.correct_digits(fit.coef, best.coef, best.std_error)


def test_sliced_products_are_exact_to_thirty_digits():
    rng = np.random.default_rng(0)
    left, right, weights = rng.normal(size=(300, 2)) * [1e-50, 1e9], rng.lognormal(size=(300, 1)), rng.uniform(size=300)
    high, low = exact_cross(left, right, weights)
    for j in range(2):
        terms = [
            Fraction(a) * Fraction(b) * Fraction(w) for a, b, w in zip(left[:, j], right[:, 0], weights, strict=True)
        ]
        assert abs(Fraction(high[j, 0]) + Fraction(low[j, 0]) - sum(terms)) < 1e-31 * sum(map(abs, terms))


def test_a_first_fit_does_not_import_numba_and_a_loop_does(penguins):
    fit = f"lw.fit({str(penguins)!r}, {MASS!r}, errors='HC3').predict({str(penguins)!r})"
    seen = "print('numba' in sys.modules)"
    found = python(f"import sys, leastwise as lw\n{fit}\n{seen}\nfor _ in range(15): {fit}\n{seen}")
    assert found.stdout.split() == ["False", "True"], found.stderr


def test_a_large_command_compiles_only_its_long_loops(tmp_path):
    x = np.random.default_rng(0).normal(size=600_000)
    pl.DataFrame({"x": x, "y": 2 * x + np.sin(x)}).write_parquet(tmp_path / "rows.parquet")
    command = [sys.executable, "-m", "leastwise", "fit", tmp_path / "rows.parquet", "y", "--json"]
    cache = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    found = subprocess.run(command, env=cache, capture_output=True, text=True, check=True)
    assert_allclose(json.loads(found.stdout)["coef"], np.polyfit(x, 2 * x + np.sin(x), 1)[::-1], rtol=1e-9)
    assert list(tmp_path.rglob("gram.*.nbi"))
    assert not list(tmp_path.rglob("factor.*.nbi"))


def test_without_the_jit_a_small_job_works_and_a_large_one_is_explained():
    code = "import numpy as np, leastwise as lw\nfor n in (9, 10**7): print(lw.fit(np.arange(n), np.arange(n) % 2).n)"
    found = python(code, NUMBA_DISABLE_JIT="1")
    assert found.stdout == "9\n"
    assert "Unset NUMBA_DISABLE_JIT" in found.stderr


def test_kept_code_is_never_stale_and_a_damaged_cache_heals(tmp_path):
    package = shutil.copytree(
        Path(lw.__file__).parent, tmp_path / "leastwise", ignore=shutil.ignore_patterns("__pycache__")
    )
    piece = "from leastwise.numerics.jit import inner\n\n@inner\ndef piece():\n    return {}\n"
    (package / "whole.py").write_text(
        "from leastwise.numerics.jit import kernel\nfrom leastwise.piece import piece\n\n"
        "@kernel\ndef whole():\n    return piece()\n"
    )

    def run():
        found = python(
            "from leastwise.whole import whole; print(whole())", PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=""
        )
        return found.stdout.strip(), "compiling" in found.stderr

    (package / "piece.py").write_text(piece.format(1))
    assert [run(), run()] == [("1", True), ("1", False)]
    (package / "piece.py").write_text(piece.format(22))
    assert run() == ("22", True)
    for pattern in ("*.nbi", "*.nbc"):
        for path in package.rglob(pattern):
            path.write_bytes(b"")
        assert [run(), run()] == [("22", True), ("22", False)]
