"""Saving the estimates of E[y | x], and using them from the command."""

import io
import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.cli import main
from leastwise.store import archive

FIXTURES = Path(__file__).parents[2] / "fixtures"
KINDS = ["conditional-mean", "knn", "kernel-regression", "mlp"]


@pytest.mark.parametrize(
    ("method", "formula", "options"),
    [
        (lw.conditional_mean, "body_mass_g + bill_depth_mm ~ species + year", {}),
        (lw.knn, "species ~ .", {"missing": "indicator"}),
        (lw.kernel_regression, "log(body_mass_g) ~ sex + poly(bill_depth_mm, 2)", {"degree": 1}),
        (lw.mlp, "body_mass_g + bill_depth_mm ~ species * bill_length_mm", {}),
        (lw.mlp, "sex ~ .", {}),
    ],
)
def test_a_saved_model_predicts_and_shows_the_same(method, formula, options, penguins, tmp_path, capsys):
    fit, path = method(penguins, formula, **options), str(tmp_path / "model.lw")
    keeps_rows = method in (lw.knn, lw.kernel_regression)
    with pytest.warns(lw.LeastwiseWarning, match="holds the training rows") if keeps_rows else nullcontext():
        fit.save(path)
    assert_array_equal(lw.load(path).predict(penguins), fit.predict(penguins))
    assert main(["predict", path, str(penguins), "--keep", "island"]) == 0
    written = pl.read_csv(io.StringIO(capsys.readouterr().out))
    values = fit.predict(penguins).reshape(344, -1) if fit.classes is None else fit.predict_proba(penguins)
    assert written.columns[0] == "island"
    assert_allclose(written[:, -values.shape[1] :].to_numpy(), values)
    assert main(["show", path]) == 0
    assert capsys.readouterr().out.strip() == repr(fit)
    assert main(["show", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n"] == fit.n


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_files_still_predict(kind):
    """Each was fitted to y = x² + 10 [g = b], five times at each of x = -2 ... 2 and g = a, b. The network is near."""
    found = lw.load(FIXTURES / f"{kind}-v1.lw").predict({"g": ["a", "b", "b"], "x": [-2, 0, 1]})
    assert_allclose(found, [3.776942, 9.864676, 11.359264] if kind == "mlp" else [4, 10, 11], atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_an_array_of_another_shape_is_damage(kind, tmp_path):
    with archive.opened(FIXTURES / f"{kind}-v1.lw") as saved:
        pass
    for name, values in saved.arrays.items():
        archive.write(tmp_path / "bad.lw", saved._replace(arrays=saved.arrays | {name: np.r_[values, values[:1]]}))
        with pytest.raises(lw.LeastwiseError, match="damaged"):
            lw.load(tmp_path / "bad.lw")


def test_a_network_predicts_without_scikit_learn():
    code = "import sys, leastwise as lw; lw.load(sys.argv[1]).predict({'g': ['a'], 'x': [1]}); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, FIXTURES / "mlp-v1.lw"], capture_output=True, check=True)
    assert b"sklearn" not in run.stdout.split()
