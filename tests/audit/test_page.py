"""The audit's plots, its page (also in a real browser), and its command."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw
from leastwise.cli import main

FORMULA = "body_mass_g ~ flipper_length_mm + species"
ODD = ["<script>document.title='ran'</script>", r"$\frac{$ & {{ 7 * 7 }}", "\x1b[2J体重", "w" * 300]


@pytest.fixture(scope="module")
def odd():
    """An audit whose columns' names are markup, mathematics, control codes, and very long."""
    X = np.random.default_rng(0).normal(size=(200, 5))
    frame = pl.DataFrame(X[:, :4], schema=ODD).with_columns(y=X.sum(axis=1) + X[:, 0] ** 2)
    return lw.examine(lw.fit(frame, "y"), frame)


@pytest.fixture(scope="module")
def page(odd):
    return odd.html()


def test_the_page_leads_with_its_verdict_and_stands_alone(odd, page):
    assert page.index(odd.verdict[0]) < page.index("<main>")
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("<figcaption>Healthy") == 5


def test_names_stay_text(odd, page):
    assert "<script" not in page
    assert "\x1b" not in page + str(odd)
    assert all(name in html.unescape(page) for name in ODD[:2])
    picture = ElementTree.fromstring(base64.b64decode(re.search(r"base64,([^\"]*)", page)[1]))
    assert any(ODD[1] in text for text in picture.itertext())


FRAMES = """<!doctype html><pre id="seen"></pre>
<iframe src="page.html" width="1280"></iframe><iframe src="page.html" width="360"></iframe>
<script>onload = () => seen.textContent = JSON.stringify([...Array(2).keys()].map(i => {
  const page = frames[i].document, root = page.documentElement, pictures = [...page.images];
  return {
    title: page.title, first: page.body.innerText.split("\\n")[0], spill: root.scrollWidth - root.clientWidth,
    drawn: pictures.filter(own => own.naturalWidth && own.width > 280).length,
    columns: new Set(pictures.map(own => own.x)).size,
    requests: frames[i].performance.getEntriesByType("resource").length,
  };
}))</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_in_a_browser_wide_and_narrow(odd, page, tmp_path):
    (tmp_path / "page.html").write_text(page, "utf-8")
    (tmp_path / "frames.html").write_text(FRAMES)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update "
    flags += "disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)  # it will not start as root otherwise
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    run = subprocess.run([*command, (tmp_path / "frames.html").as_uri()], capture_output=True, check=True, timeout=120)
    seen = json.loads(html.unescape(re.search(r'id="seen">(.*?)</pre>', run.stdout.decode())[1]))
    for own, columns in zip(seen, (3, 1), strict=True):
        assert own.pop("title").startswith("Audit of")
        assert own == {"first": odd.verdict[0], "spill": 0, "drawn": 5, "columns": columns, "requests": 0}


def test_plots_of_many_rows_are_bounded_and_keep_the_outlier(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 300_000))
    y[123_456] = 30
    fit = lw.fit(x, y)
    _, residuals, quantiles, *_ = fit.plot(x, tmp_path / "plots.png", target=y).axes
    assert (tmp_path / "plots.png").read_bytes().startswith(b"\x89PNG")
    dots = np.asarray(residuals.collections[0].get_offsets())
    assert len(dots) < 3_000
    assert dots[:, 1].max() == pytest.approx(30, rel=0.01)
    expected, seen = np.asarray(quantiles.collections[0].get_offsets()).T
    exact = np.sort(fit.residuals(x, y) / fit.sigma)[(stats.norm.cdf(expected) * len(y)).astype(int)]
    assert_allclose(seen, exact, atol=0.01)


def test_a_term_beyond_overturning_still_has_a_trail():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    (line,) = lw.fit(x, x + noise).plot(x, target=x + noise).axes[-1].lines[1:]
    removed, estimate = line.get_data()
    assert removed[-1] >= 100
    assert (np.diff(estimate) < 0).all()


@pytest.mark.parametrize(
    ("y", "formula", "status"),
    [
        ([2, 4, 6, 8, 10, 12, 14, 16], "y ~ x", "unknown"),
        ([5] * 8, "y ~ x", "unknown"),
        ([1, 4], "y ~ x", "unknown"),
        ([1, 4, 2], "y ~ x", "unknown"),
        ([3, 1, 4, 1, 5, 9, 2, 6], "y ~ 1", "sound"),
        ([3, 1, 4, 1, 5, 9, 2, 6], "y ~ x - 1", "sound"),
        ([3, 1, 4, 1, 5, 9, 2, 6], "y ~ I(x > 7)", "sound"),
        ([1, -1] * 4, "y ~ I(x > 4)", "sound"),
    ],
)
def test_degenerate_fits(y, formula, status):
    data = {"x": np.arange(1.0, len(y) + 1), "y": y}
    audit = lw.examine(lw.fit(data, formula), data)
    assert audit.status == status
    assert "nan" not in str(audit)
    assert audit.plot().axes[0].get_title("left").startswith("Coefficients")


def test_the_command(penguins, tmp_path, capsys):
    assert main(["audit", str(penguins), FORMULA, "--html", str(tmp_path / "page.html")]) == 0
    assert capsys.readouterr().out.splitlines()[0] in (tmp_path / "page.html").read_text("utf-8")
    assert main(["audit", str(penguins), FORMULA, "--term", "species[Gentoo]", "--errors", "HC3", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert ([own["term"] for own in result["terms"]], result["fit"]["errors"]) == (["species[Gentoo]"], "HC3")
    assert main(["fit", str(penguins), FORMULA, "--plot", str(tmp_path / "plots.svg")]) == 0
    assert b"<svg" in (tmp_path / "plots.svg").read_bytes()


def test_bad_input(penguins, tmp_path, capsys, monkeypatch):
    copy = shutil.copy(penguins, tmp_path)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(penguins.read_bytes())))
    for arguments, message in [
        ([copy, FORMULA, "--html", copy], "overwrite the input"),
        ([copy, FORMULA, "--term", "species"], "species[Gentoo]"),
        ([copy, "body_mass_g", "~", "sex"], "quotes"),
        (["-", FORMULA], "only once"),
    ]:
        assert main(["audit", *map(str, arguments)]) == 1
        out, err = capsys.readouterr()
        assert not out
        assert message in err
