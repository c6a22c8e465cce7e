from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import RidgeClassifier

import leastwise as lw


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    n = 600
    frame = pd.DataFrame({"a": rng.normal(size=n), "b": 50 + 9 * rng.normal(size=n), "g": rng.choice(list("pqr"), n)})
    frame["w"], frame["c"] = rng.uniform(0.5, 2, n), rng.integers(0, 4, n)
    signal = frame.a + (frame.g == "q") + rng.normal(size=n)
    frame["y"] = np.where(signal > 0.5, "yes", "no")
    frame["k"] = np.array(["low", "mid", "top"])[np.digitize(signal, [-0.5, 1])]
    return frame.sort_values("k", ignore_index=True)  # a class first appears in the last rows


def columns(table):
    return np.column_stack([table.a, table.b, table.g == "q", table.g == "r"])


def test_an_intercept_moves_the_boundary_between_the_classes():
    rng = np.random.default_rng(1)
    y = np.repeat([1, -1], 200_000)
    X = np.where(y[:, None] > 0, 1.0, -2.0) + rng.normal(size=(len(y), 2))
    free, pinned = lw.linear_classifier(X, y), lw.linear_classifier(X, y, intercept=False)
    assert abs(free.decision_function([-0.5, -0.5])[0]) < 0.005
    assert pinned.decision_function([0, 0])[0] == 0
    assert pinned.predict([0, 0])[0] == 1
    assert free.evaluate(X, y).accuracy > 0.98 > 0.965 > pinned.evaluate(X, y).accuracy


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("target", ["y", "k"])
@pytest.mark.parametrize("alpha", [0, 0.3])
def test_agrees_with_scikit_learn(table, target, intercept, alpha):
    X, scale = columns(table), table.w * table.c
    peer = RidgeClassifier(alpha * scale.sum(), fit_intercept=intercept, solver="svd").fit(X, table[target], scale)
    for data in (X, sparse.csr_array(X)):
        fit = lw.linear_classifier(data, table[target], intercept, table.w, table.c, alpha=alpha, standardize=False)
        assert_array_equal(fit.predict(data), peer.predict(X))
        if target == "y" or intercept:
            scores = fit.decision_function(data)
            assert_allclose(scores if target == "y" else 2 * scores - 1, peer.decision_function(X), atol=1e-11)


@pytest.mark.parametrize("alpha", [0.2, "cv"])
def test_ridge_is_that_of_the_signs(table, alpha):
    ridge = lw.ridge(table.assign(y=np.where(table.y == "yes", 1, -1)), "y ~ a + b + g", alpha)
    fit = lw.linear_classifier(table, "y ~ a + b + g", alpha=alpha)
    assert (fit.terms, fit.alpha) == (ridge.terms, pytest.approx(ridge.alpha))
    assert_allclose(fit.coef, ridge.coef, rtol=1e-9)


@pytest.mark.parametrize("offset", [0, 0.1, 7.3, 1e6 + 0.1])
@pytest.mark.parametrize("step", [1, 0.1, 1 / 3])
@pytest.mark.parametrize("repeats", [1, 60_000])
def test_the_sign_of_zero_is_plus(offset, step, repeats):
    x, y = np.tile(offset + step * np.array([1, 2, 4, 5]), repeats), np.tile([0, 0, 1, 1], repeats)
    new = offset + step * np.array([3, 3 - 1e-6, 3 + 1e-6])
    assert lw.linear_classifier(x, y).predict(new).tolist() == [1, 0, 1]
    assert lw.linear_classifier(x, y, positive=0).predict(new).tolist() == [0, 0, 1]


def test_ties_in_levels_and_among_classes():
    data = {"g": list("aabbbccccccc"), "y": [0, 1, 0, 0, 1, 1, 1, 1, 1, 0, 0, 0]}
    assert lw.linear_classifier(data, "y").decision_function({"g": ["a"]}).tolist() == [0]
    data = {"g": list("aaabbbbccc"), "y": [0, 1, 2, 1, 2, 1, 2, 2, 2, 0]}
    assert lw.linear_classifier(data, "y").predict({"g": ["a", "b", "c"]}).tolist() == [0, 1, 2]
    assert lw.linear_classifier([-1, -2, 3], [0, 0, 1], intercept=False).predict([-1e-20, 0]).tolist() == [0, 1]


@pytest.mark.parametrize("target", ["y", "k"])
def test_every_source_gives_the_same_fit(table, target, tmp_path):
    import dask.dataframe as dd

    formula, path = f"{target} ~ a + b + g", tmp_path / "rows.csv"
    onehot = pd.get_dummies(table[target]).to_numpy(float)
    labels = onehot @ [-1, 1] if target == "y" else onehot
    expected = np.linalg.lstsq(np.c_[np.ones(len(table)), columns(table)], labels)[0]
    table.to_csv(path, index=False)
    stream = (table[start : start + 70] for start in range(0, len(table), 70))
    for data in (table, path, stream, lw.moments(table), dd.from_pandas(table, 4)):
        assert_allclose(lw.linear_classifier(data, formula).coef, expected, rtol=1e-9)


def test_aliased_terms_and_saving(table, tmp_path):
    fit = lw.linear_classifier(table, "k ~ a + I(2 * a) + g")
    fit.save(tmp_path / "model")
    for own in (fit, lw.load(tmp_path / "model")):
        assert own.aliased == [own.terms[2]]
        assert np.isnan(own.coef[2]).all()
        assert "aliased" in str(own)
        assert own.evaluate(table).training
        assert_allclose(own.decision_function(table), lw.linear_classifier(table, "k ~ a + g").decision_function(table))


def test_version_1_still_loads(penguins):
    saved = lw.load(Path(__file__).parents[1] / "fixtures" / "linear-classifier-v1.lw")
    fit = lw.linear_classifier(penguins, "species ~ bill_length_mm + flipper_length_mm + island")
    assert_allclose(saved.decision_function(penguins), fit.decision_function(penguins), atol=1e-12)
    assert str(saved) == str(fit)


def test_a_missing_class_is_never_a_class(table):
    gaps = table.assign(a=table.a.mask(table.index % 50 == 0), y=table.y.mask(table.index % 100 == 1))
    fit = lw.linear_classifier(gaps, "y ~ a + g", missing="indicator")
    signs = lw.fit(gaps.assign(y=gaps.y.map({"yes": 1, "no": -1})), "y ~ a + g", missing="indicator")
    assert (fit.classes.tolist(), fit.n_dropped, fit.terms) == (["no", "yes"], 6, signs.terms)
    assert_allclose(fit.coef, signs.coef)
    assert lw.linear_classifier(gaps, "y ~ a").predict(gaps)[0] is None


def test_labels_keep_their_type(table):
    assert lw.linear_classifier(table, "I(b > 50) ~ b").predict({"b": [0, 99]}).tolist() == [False, True]
    assert lw.linear_classifier(table, "y ~ 1").coef == pytest.approx([2 * (table.y == "yes").mean() - 1])
    assert "'no' is +1" in str(lw.linear_classifier(table, "y ~ a", positive="no"))


def test_bad_input(table):
    noise = np.random.default_rng(0).random(50_000)
    for arguments, message in [
        ((noise, noise), "limit of 200 classes"),
        ((table, "b ~ a"), "limit of 200 classes"),
        (([1, 2], ["a", "a"]), "only the class"),
        ((lw.moments(table), "c ~ a"), r"C\(c\)"),
    ]:
        with pytest.raises(lw.LeastwiseError, match=message):
            lw.linear_classifier(*arguments)
