import math

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats
from sklearn import metrics

import leastwise as lw
from leastwise import info

FAIR, LOADED = [1 / 6] * 6, [0.4, 0.1, 0.01, 0.09, 0.25, 0.15]
ROWS = [[0.3, 0.5, 0.2], [0, 0, 1], [0.4, 0.5, 0.1]]
LOSS = -(math.log(0.5) + math.log(0.4)) / 3


def close(value, rel=1e-13):
    return pytest.approx(value, rel=rel, abs=0)


def test_dice_and_coins():
    assert info.entropy(FAIR, base=2) == close(math.log2(6))
    assert round(info.entropy(LOADED, base=2), 6) == 2.150601
    assert round(info.kl_divergence(LOADED, FAIR, base=2), 6) == 0.434361
    assert info.kl_divergence(FAIR, LOADED) == close(info.cross_entropy(FAIR, LOADED) - info.entropy(FAIR))
    assert [str(info.entropy(p, base=2)) for p in (0, 0.5, 1)] == ["0.0", "1.0", "0.0"]
    assert info.bernoulli_entropy([0, 0.5, 1], base=2).tolist() == [0, 1, 0]
    assert info.entropy(1e-30) == close(1e-30 * (1 + 30 * math.log(10)))


def test_zeros_are_exact():
    assert info.cross_entropy([1, 0], [1, 0]) == info.kl_divergence([1, 0], [1, 0]) == 0
    assert info.cross_entropy([0.5, 0.5], [1, 0]) == info.kl_divergence([0.5, 0.5], [1, 0]) == math.inf
    assert info.log_loss([0, 0], [[0, 1], [1, 0]]) == math.inf
    assert info.log_loss([0, 0], [[0, 1], [1, 0]], weights=[0, 1]) == 0
    assert info.log_loss([0], [[1e-300, 1]]) == close(300 * math.log(10))
    assert info.kl_divergence([1, 0], [5e-324, 1]) == close(-math.log(5e-324))


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_any_axis_agrees_with_scipy(axis):
    logits = np.random.default_rng(0).normal(size=(2, 3, 4, 5))
    p, q = (special.softmax(own, axis) for own in logits)
    entropy, divergence = stats.entropy(p, base=3, axis=axis), stats.entropy(p, q, base=3, axis=axis)
    assert info.entropy(p, 3, axis) == close(entropy)
    assert info.entropy(logits[0], 3, axis, logits=True) == close(entropy)
    assert info.kl_divergence(p, q, 3, axis) == close(divergence, 1e-12)
    assert info.kl_divergence(*logits, 3, axis, logits="both") == close(divergence, 1e-12)
    assert info.cross_entropy(p, logits[1], 3, axis, logits=True) == close(entropy + divergence)


def test_extreme_logits():
    assert info.log_loss([0], [[-1000, 1000]], logits=True) == 2000
    assert info.log_loss([1], [[0, 50]], logits=True) == close(math.exp(-50))
    assert info.log_loss([1, 0], [np.inf, -800], logits=True) == 0
    assert info.entropy([1e300, 1e300, -np.inf], 2, logits=True) == 1
    assert info.kl_divergence([0.5, 0.5], [0, -2000], logits=True) == close(1000 - math.log(2))


def test_a_small_divergence_keeps_its_digits():
    p, q = [0.25, 0.75], [0.25 + 2**-27, 0.75 - 2**-27]
    with mpmath.workdps(60):
        exact = float(sum(a * mpmath.log(mpmath.mpf(a) / b) for a, b in zip(p, q, strict=True)))
    assert info.kl_divergence(p, q) == close(exact, 1e-7)


@pytest.mark.parametrize(
    "labels",
    [
        [1, 2, 0],
        [1.0, 2.0, 0.0],
        [2, 3, 1],
        np.array([1, 2, 0], np.uint64),
        ["b", "c", "a"],
        np.array(["b", "c", "a"]),
        pd.Series(["b", "c", "a"], dtype="category"),
        pl.Series(["b", "c", "a"]),
        pl.Series(["b", "c", "a"], dtype=pl.Categorical),
        [[1], [2], [0]],
        np.eye(3, dtype=bool)[[1, 2, 0]],
    ],
)
def test_log_loss_from_any_labels(labels):
    assert round(LOSS, 6) == 0.536479
    assert info.log_loss(labels, ROWS) == close(LOSS)


def test_the_columns_can_be_named():
    assert info.log_loss(["y", "x", "z"], ROWS, classes=["z", "y", "x"]) == close(LOSS)
    assert info.log_loss(["y", "x", "z"], pd.DataFrame(ROWS, columns=["z", "y", "x"])) == close(LOSS)
    assert info.log_loss([1, 2, 0], np.transpose(ROWS), 2, axis=0) == close(LOSS / math.log(2))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_log_loss_of_many_blocks(dtype):
    rng = np.random.default_rng(1)
    p, y, w = rng.dirichlet(np.ones(50), 90_000).astype(dtype), rng.integers(0, 50, 90_000), rng.random(90_000)
    losses = -np.log(p[np.arange(len(y)), y].astype(float))
    assert info.log_loss(y, p) == close(losses.mean())
    assert info.log_loss(y, np.asfortranarray(p), weights=w) == close(np.average(losses, weights=w))
    assert info.log_loss(y > 9, w) == close(metrics.log_loss(y > 9, w))
    p[80_000, 3] += 0.01
    with pytest.raises(lw.LeastwiseError, match=r"\[80000\] sum to 1.0"):
        info.log_loss(y, p)


def test_mutual_information():
    rng = np.random.default_rng(2)
    x = rng.integers(-3, 4, 500)
    y = np.array(list("abcd"))[(x + rng.integers(0, 3, 500)) % 4]
    assert info.mutual_information(x, y) == close(metrics.mutual_info_score(x, y))
    assert info.mutual_information(pd.crosstab(x, y, normalize=True)) == close(metrics.mutual_info_score(x, y))
    assert info.mutual_information([0, 0, 0, 1, 1, 1], [0, 1, 2, 0, 1, 2]) == 0
    ids = np.arange(200_000) * 10**9
    assert info.mutual_information(ids, ids) == close(math.log(200_000))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: info.entropy([1.2, -0.2]), r"-0.2 in p at \[1\]"),
        (lambda: info.entropy([[0.5, 0.5], [0.5, 0.4]]), r"at \[1\] sum to 0.9"),
        (lambda: info.entropy([3, 4]), "sum to 7"),
        (lambda: info.entropy([np.nan, 1]), "nan"),
        (lambda: info.entropy([np.inf, 1]), "sum to inf"),
        (lambda: info.entropy(1.5), "from 0 to 1"),
        (lambda: info.entropy([]), "no values"),
        (lambda: info.entropy(["a"]), "real numbers"),
        (lambda: info.entropy([[1], [0.5, 0.5]]), "differ in length"),
        (lambda: info.entropy(FAIR, base=1), "base"),
        (lambda: info.entropy(FAIR, axis=1), "axis"),
        (lambda: info.entropy([np.nan, 0], logits=True), "no distribution"),
        (lambda: info.kl_divergence(FAIR, [1]), "same outcomes"),
        (lambda: info.log_loss([0, 1], ROWS), "2 labels"),
        (lambda: info.log_loss([0, 1, 1, 3], [*ROWS, ROWS[0]], classes=[0, 1, 2]), "hold 3"),
        (lambda: info.log_loss([0, 0, -1], ROWS), "classes="),
        (lambda: info.log_loss(["a", "b", "a"], ROWS), "classes="),
        (lambda: info.log_loss(pd.Categorical(list("abc"), list("cba")), ROWS), "declare the order"),
        (lambda: info.log_loss(["a", np.nan, "b"], ROWS), "missing"),
        (lambda: info.log_loss([0, np.nan, 1], ROWS), "missing"),
        (lambda: info.log_loss(np.ones((3, 3)), ROWS), "one-hot"),
        (lambda: info.log_loss([0, 1, 2], ROWS, weights=[1, -1, 1]), "weights"),
        (lambda: info.mutual_information([1, 2], [1]), "rows"),
        (lambda: info.mutual_information([1, None], [1, 2]), "missing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        call()
