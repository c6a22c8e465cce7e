import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")

AWKWARD = '[a]_1 & 50% #$x$ *{\\input{x}} ~^ <b>|`q` "q" a--b β≥ 中 Ж é ą Ħ'


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    firm, year = np.repeat(np.arange(60), 6), np.tile([8, 9, 10, 11, 12, 14], 60)
    x, z, noise = rng.normal(size=(3, 360))
    treated = (firm % 2).astype(float)
    y = x + 0.1 * z + firm / 30 + treated * (year > 10) + noise
    kind = rng.choice(["a", "b", "c"], 360)
    return pl.DataFrame({"firm": firm, "year": year, "x": x, "z": z, "treated": treated, "kind": kind, "y": y})


def rows_of(table):
    lines = [line for line in table.markdown().splitlines() if line.startswith("| ")]
    return [[cell.strip().replace("\\", "") for cell in line.split("|")[1:-1]] for line in lines]


def names_of(table):
    names = [row[0] for row in rows_of(table)[3:] if row[0]]
    return names[: names.index("n")]


def test_a_panel_table_is_short_however_the_effects_are_written(panel):
    fits = [lw.fit(panel, f"y ~ x {effects}") for effects in ("| firm", "+ C(firm) + C(year)")]
    table = lw.side_by_side(fits)
    assert len(str(table).splitlines()) <= 12
    assert names_of(table) == ["x", "firm effects", "year effects"]
    assert rows_of(table)[5:7] == [["firm effects", "yes", "yes"], ["year effects", "no", "yes"]]
    assert names_of(lw.side_by_side(fits, keep="*")) == [*fits[1].terms, "firm effects"]


def test_a_factor_that_is_the_subject_is_shown(panel):
    for right in ("C(firm %% 12)", "x + C(firm %% 12, 3)"):
        fit = lw.fit(panel, f"y ~ {right}")
        assert names_of(lw.side_by_side(fit)) == fit.terms


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"keep": ["z", "x"]}, ["z", "x", "kind effects"]),
        ({"keep": "kind"}, ["kind[b]", "kind[c]"]),
        ({"keep": ["I(x ^ 2)", "z : x", "kind[c]"]}, ["I(x**2)", "x:z", "kind[c]"]),
        ({"keep": "kind[*", "drop": "kind[b]"}, ["kind[c]"]),
        ({"drop": ["Intercept", re.compile("x")]}, ["z", "kind[b]", "kind[c]"]),
        (
            {"keep": ["x:z", "kind"], "labels": {"x": "Size", "kind": "Sector", "kind[c]": "Mining"}},
            ["Size \N{MULTIPLICATION SIGN} z", "Sector[b]", "Mining"],
        ),
    ],
)
def test_keeping_dropping_and_labelling(panel, options, names):
    assert names_of(lw.side_by_side(lw.fit(panel, "y ~ x*z + kind + I(x^2)"), **options)) == names


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "knd"}, "Did you mean 'kind'"),
        ({"drop": 3}, "names of terms"),
        ({"labels": ["a"]}, "mapping"),
        ({"stars": "yes"}, "p-values"),
        ({"stars": [5]}, "p-values"),
    ],
)
def test_bad_options_are_named(panel, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.side_by_side(lw.fit(panel, "y ~ kind"), **options)


@pytest.mark.parametrize(("stars", "cuts"), [(True, [0.05, 0.01, 0.001]), ((0.9, 0.5), [0.9, 0.5]), (False, [])])
def test_stars_follow_the_p_values(panel, stars, cuts):
    fit = lw.fit(panel, "y ~ x + z + kind", cluster="firm")
    cells = {row[0]: row[1] for row in rows_of(lw.side_by_side(fit, stars=stars))}
    assert [cells[term].count("*") for term in fit.terms] == [sum(p < cut for cut in cuts) for p in fit.p]


def test_every_kind_of_model_shows_its_own_numbers(panel):
    fits = [
        lw.fit(panel, "y ~ 1 | firm | x ~ z"),
        lw.logistic(panel, "kind ~ x"),
        lw.logistic(panel, "treated ~ x", alpha=0.1),
        lw.glm(panel, "firm ~ x", family="poisson"),
        lw.quantile_regression(panel, "y ~ x", quantile=[0.25, 0.75]),
        lw.huber(panel, "y ~ x"),
        lw.ridge(panel, "y ~ x"),
        lw.curve_fit(panel, "y = a + x*z", start={"a": 1, "x": 1}),
    ]
    rows = rows_of(lw.side_by_side(fits))
    at = [row[0] for row in rows].index("x")
    slopes = [own.table().filter(pl.col("term") == "x") for own in fits]
    assert_allclose([float(cell) for cell in rows[at][1:]], [v for own in slopes for v in own["estimate"]], rtol=1e-3)
    errors = [v for i, own in enumerate(slopes) if i not in (2, 6) for v in own["std_error"]]
    assert_allclose([float(cell.strip("()")) for cell in rows[at + 1] if cell], errors, rtol=1e-3)
    with pytest.raises(lw.LeastwiseError, match="no single set of coefficients"):
        lw.side_by_side(lw.knn(panel, "y ~ x"))


def test_fits_of_arrays_and_without_terms(panel):
    matrix, y = panel.select("x", "z").to_numpy(), panel["y"].to_numpy()
    assert names_of(lw.side_by_side(lw.fit(matrix, y), lw.lasso(matrix, y))) == ["model", "Intercept", "x0", "x1"]
    assert names_of(lw.side_by_side(lw.fit(panel, "y ~ 1 | firm"))) == ["firm effects"]


def test_unlike_baselines_are_noted(panel):
    table = lw.side_by_side(lw.fit(panel, f"y ~ C(kind, '{level}')") for level in "ab")
    assert "do not share a baseline for 'C(kind)'" in str(table)


@pytest.fixture
def awkward(panel):
    return lw.side_by_side({AWKWARD: lw.fit(panel, "y ~ x + kind")}, labels={"x": AWKWARD}, stars=True)


def test_text_stays_text(awkward):
    cells = []

    class Reader(HTMLParser):
        def handle_data(self, data):
            cells.append(data)

    Reader().feed(awkward.html())
    assert "".join(cells).count(AWKWARD) == str(awkward).count(AWKWARD) == 2
    assert re.sub(r"\\(.)", r"\1", awkward.markdown()).count(AWKWARD) == 2
    assert r"\input" not in awkward.latex()
    assert awkward.plot().rendered()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(awkward, tmp_path):
    lines = [r"\documentclass{article}", r"\begin{document}", awkward.latex(), r"\end{document}"]
    (tmp_path / "table.tex").write_text("\n".join(lines), "utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("sign", "*:")
def test_an_event_study_runs_in_order_through_its_baseline(panel, sign):
    fit, drawn = (lw.fit(panel, f"y ~ treated{own}C(year, 10) | firm + year", cluster="firm") for own in ("*", sign))
    (axes,) = lw.side_by_side(drawn).plot(level=0.9).axes
    estimates, baseline = (line.get_xydata() for line in axes.lines[:2])
    assert estimates[:, 0].tolist() == [8, 9, 10, 11, 12, 14]
    assert_allclose(estimates[:, 1], np.insert(fit.coef[-5:], 2, np.nan))
    assert baseline[np.isfinite(baseline[:, 1])].tolist() == [[10, 0]]
    ends = [segment[:, 1] for segment in axes.collections[0].get_segments() if len(segment)]
    assert_allclose(ends, np.transpose(fit.confidence_interval(0.9))[-5:])


def test_several_terms_have_a_row_each(panel, tmp_path):
    fits = [lw.fit(panel, "y ~ C(kind, 'b') + x"), lw.fit(panel, "y ~ x + z")]
    (axes,) = lw.side_by_side(fits, labels={"kind": "k"}).plot(tmp_path / "terms.svg").axes
    assert [text.get_text() for text in axes.get_yticklabels()] == ["k[a]", "k[b]", "k[c]", "x", "z"]
    assert_allclose(axes.lines[2].get_xdata()[-2:], fits[1].coef[1:])
    assert (tmp_path / "terms.svg").stat().st_size
