"""The summary keeps to one screen, and users' text stays text in it."""

from html.parser import HTMLParser

import numpy as np
import pytest

import leastwise as lw

RNG = np.random.default_rng(11)
X = RNG.normal(size=(900, 300))
HOSTILE = ["<script>alert(1)</script>", "\x1b[2J\x07", "a\nb\r", "\u202eabc", "$x$", r"\(x\)", "[bold]&amp;"]


@pytest.mark.parametrize(
    ("data", "target"),
    [
        (X[:, 1:], X[:, 0]),
        (X[:, 40:], X[:, :40]),
        (X[:, 2:], X[:, :2]),
        ({f"{'Why? ' * 60}{j}": np.r_[np.nan, X[1:, j % 20]] for j in range(40)}, X[:, 99]),
        (X[:20], X[20:40, 0]),
        ({"g": [f"level {i % 300}" for i in range(900)], "x": X[:, 1], "y": X[:, 0]}, "y ~ g*x"),
        ({f"{'How strongly do you agree? ' * 9}{j}": X[:, j] * 1e-9 for j in range(5)}, X[:, 9]),
        ({"g": [f"{'漢字' * 40}{i % 3}" for i in range(900)], "y": X[:, 0]}, "y"),
    ],
)
def test_one_screen(data, target):
    fit = lw.fit(data, target)
    lines = str(fit).splitlines()
    assert len(lines) <= 45
    assert max(len(line) + line.count("漢") + line.count("字") for line in lines) <= 100
    assert all(term in str(fit.summary(full=True)) for term in fit.terms[-3:])


def test_shortened_names_still_differ():
    fit = lw.fit({f"{'a long question ' * 9}{j}": X[:, j] for j in range(3)}, X[:, 9])
    assert [line.split("  ")[0][-1] for line in str(fit).splitlines() if line.startswith("a long")] == list("012")


def test_names_that_differ_in_the_middle_too():
    fit = lw.fit({f"{'a long question ' * 9}{j}{' or not' * 9}": X[:, j] for j in range(3)}, X[:, 9])
    assert len({line.split("  ")[0] for line in str(fit).splitlines() if line.startswith("a lo")}) == 3


def test_what_was_left_out_is_said():
    a = np.r_[np.nan, X[1:, 1]]
    text = str(lw.fit({"a": a, "twice": 2 * a, "y": X[:, 0]}, "y ~ . - 1"))
    assert "1 dropped for missing values (a in 1, twice in 1)" in text
    assert "aliased with other terms: 'twice'" in text
    assert "Uncentred R²" in text


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_hostile_names_and_levels():
    data = {name: X[:70, j] for j, name in enumerate(HOSTILE)} | {"g": HOSTILE * 10}
    fit = lw.fit(data, HOSTILE[1])
    assert str(fit).replace("\n", "").isprintable()
    page = Page(fit._repr_html_())
    assert page.tags <= {"p", "br", "span", "table", "thead", "tbody", "tr", "th", "td"}
    assert page.text.isprintable()
    assert all(f"g[{level}]" in page.text for level in HOSTILE if level.isprintable())
    assert r"\(" not in fit._repr_html_()  # a notebook would typeset it
