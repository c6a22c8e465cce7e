"""`leastwise fit --save`, `predict` and `show`."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats.anova import anova_lm

import leastwise as lw
from leastwise.cli import main

FORMULA = "body_mass_g ~ species + flipper_length_mm"


@pytest.fixture
def run(penguins, tmp_path, monkeypatch, capsys):
    """Run a command beside birds.csv and mass.lw; return its output and its messages."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(penguins, "birds.csv")

    def command(*arguments, status=0):
        assert main(arguments) == status
        return capsys.readouterr()

    command("fit", "birds.csv", FORMULA, "--save", "mass.lw")
    return command


@pytest.fixture(scope="module")
def peer(penguins):
    return smf.ols(FORMULA, pd.read_csv(penguins)).fit()


def test_one_row_for_each_with_intervals(run, peer):
    out = run("predict", "mass.lw", "birds.csv", "--interval", "prediction", "--level", "0.9", "--residuals").out
    found, wanted = pd.read_csv(io.StringIO(out)), peer.get_prediction().summary_frame(0.1).iloc[:, [0, 4, 5]]
    assert list(found) == [f"{kind}_body_mass_g" for kind in ("predicted", "lower", "upper", "residual")]
    assert_allclose(found, wanted.assign(residual=peer.resid).reindex(range(344)), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "read"), [("o.csv", pl.read_csv), ("o.parquet", pl.read_parquet), ("o.arrow", pl.read_ipc)]
)
def test_files_hold_every_bit_and_every_row(run, name, read):
    assert run("predict", "mass.lw", "birds.csv", "-o", name).out == ""
    assert_array_equal(read(name).to_series(), lw.fit("birds.csv", FORMULA).predict("birds.csv"))


def test_order_over_many_blocks(run):
    length = np.arange(200_000.0)
    pl.DataFrame({"flipper_length_mm": length, "species": "Adelie"}).write_parquet("many.parquet")
    run("predict", "mass.lw", "many.parquet", "-o", "out.parquet")
    coef = lw.load("mass.lw").coef
    assert_allclose(pl.read_parquet("out.parquet").to_series(), coef[0] + coef[3] * length, atol=1e-7)


def test_kept_columns_stay_text_and_new_levels_are_named(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,flipper_length_mm,Species\n007,200,Gentoo\n=1+1,200,Emperor\n")
    assert "Emperor" in run("predict", "mass.lw", "new.csv", "--keep", "id", "-o", "out.xlsx").err
    found = pl.read_excel("out.xlsx")
    assert found["id"].to_list() == ["007", "=1+1"]
    assert found["predicted_body_mass_g"].is_null().to_list() == [False, True]


def test_no_rows_give_a_header(run, tmp_path):
    (tmp_path / "none.csv").write_text("species,flipper_length_mm\n")
    assert run("predict", "mass.lw", "none.csv").out.split() == ["predicted_body_mass_g"]


def test_the_scale_of_a_logarithm_is_labelled(run):
    run("fit", "birds.csv", "log(body_mass_g) ~ species", "--save", "log.lw")
    assert run("predict", "log.lw", "birds.csv").out.startswith("predicted_log(body_mass_g)\n8.2")
    assert run("predict", "log.lw", "birds.csv", "--scale", "original").out.startswith("predicted_body_mass_g\n3")


@pytest.mark.parametrize(
    "arguments",
    [
        ("predict", "mass.lw", "birds.csv", "-o", "./birds.csv"),
        ("predict", "mass.lw", "birds.csv", "-o", "link.csv"),
        ("predict", "mass.lw", "birds.csv", "-o", "model.csv"),
        ("fit", "birds.csv", FORMULA, "--save", "link.csv"),
    ],
)
def test_inputs_are_never_overwritten(run, tmp_path, arguments):
    (tmp_path / "link.csv").symlink_to("birds.csv")
    (tmp_path / "model.csv").symlink_to("mass.lw")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "overwrite" in run(*arguments, status=1).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("birds.csv", "mass.lw"), "not saved by leastwise"),
        (("absent.lw", "birds.csv"), "absent.lw"),
        (("mass.lw", "bad.csv"), "long"),
        (("mass.lw", "birds.csv", "--keep", "ring"), "ring"),
        (("mass.lw", "bad.csv", "--residuals"), "body_mass_g"),
    ],
)
def test_a_failure_leaves_the_old_output(run, tmp_path, arguments, message):
    (tmp_path / "bad.csv").write_text("species,flipper_length_mm\nAdelie,180\nAdelie,190\nAdelie,long\n")
    (old := tmp_path / "out.csv").write_text("old")
    assert message in run("predict", *arguments, "-o", "out.csv", status=1).err
    assert old.read_text() == "old"


def test_show_repeats_the_fit(run):
    for options in ((), ("--json",), ("--anova", "--vif", "--test", "species")):
        assert run("show", "mass.lw", *options).out == run("fit", "birds.csv", FORMULA, *options).out


def test_show_tests_hypotheses(run, peer):
    found = json.loads(run("show", "mass.lw", "--json", "--anova", "--test", "flipper_length_mm = 40").out)
    assert found["tests"][0]["p_value"] == pytest.approx(peer.f_test("flipper_length_mm = 40").pvalue)
    assert_allclose(pl.DataFrame(found["anova"])["sum_sq"], anova_lm(peer).sum_sq)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--cluster island --cluster bill_depth_mm", {"cluster": ["island", "bill_depth_mm"]}),
        ("--errors newey-west --lags 3 --counts year", {"errors": "Newey-West", "lags": 3, "counts": "year"}),
        (
            "--errors HC3 --weights year --missing indicator",
            {"errors": "HC3", "weights": "year", "missing": "indicator"},
        ),
    ],
)
def test_inference_options_reach_the_fit(run, flags, options):
    found = json.loads(run("fit", "birds.csv", "body_mass_g ~ sex", "--json", *flags.split()).out)
    assert found["std_error"] == lw.fit("birds.csv", "body_mass_g ~ sex", **options).std_error.tolist()


@pytest.mark.parametrize(("style", "mark"), [("text", "short"), ("markdown", "| mass | short |"), ("latex", "tabular")])
def test_show_sets_models_side_by_side(run, style, mark):
    run("fit", "birds.csv", "body_mass_g ~ species", "--save", "short.lw")
    out = run("show", "mass.lw", "short.lw", "--format", style).out
    assert mark in out
    assert "Gentoo" in out


def test_show_takes_the_options_of_a_table(run, tmp_path):
    run("fit", "birds.csv", "body_mass_g ~ species + ns(flipper_length_mm, df=2)", "--save", "long.lw")
    options = ["--keep", "ns*", "--keep", "species", "--drop", "species[Gentoo]", "--stars", "--plot", "terms.png"]
    out = run("show", *options, "--label", "ns(flipper_length_mm, df=2)=Flipper", "long.lw", "--format", "html").out
    assert out.index("Flipper[2]") < out.index("species[Chinstrap]")
    assert "***" in out
    assert "Gentoo" not in out
    assert (tmp_path / "terms.png").stat().st_size
