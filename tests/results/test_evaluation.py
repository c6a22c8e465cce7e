import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import leastwise as lw
from leastwise.results.evaluation.confusion import Ranking
from leastwise.sources.source import merge_in_order


def rows(seed, n=900):
    """Rounded, so that many scores are tied."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=n).round(), "b": rng.normal(size=n).round()})
    signal = frame.a + 0.4 * frame.b + rng.normal(size=n)
    frame["y"] = np.where(signal > 0.5, "yes", "no")
    frame["k"] = np.array(["low", "mid", "top"])[np.digitize(signal, [-0.7, 0.7])]
    return frame.assign(w=rng.uniform(0.5, 2, n), c=rng.integers(0, 4, n))


@pytest.fixture(params=["linear_classifier", "logistic"])
def method(request):
    return getattr(lw, request.param)


@pytest.mark.parametrize(("target", "threshold"), [("y", None), ("y", 0.3), ("k", None)])
def test_agrees_with_scikit_learn(method, target, threshold):
    fit, new = method(rows(0), f"{target} ~ a + b", weights="w", counts="c"), rows(1)
    truth, predicted, scale = new[target], fit.predict(new, threshold), {"sample_weight": new.w * new.c}
    scores = fit.predict_proba(new) if fit.probabilistic else fit.decision_function(new)
    scores = scores[:, 1] if scores.shape[1:] == (2,) else scores
    how = {"pos_label": "yes"} if target == "y" else {"average": "macro"}
    for data in (new, (new[start : start + 100] for start in range(0, len(new), 100))):
        judged = fit.evaluate(data, threshold=threshold)
        assert (judged.rows, judged.n) == ("new", new.c.sum())
        assert_allclose(judged.confusion, metrics.confusion_matrix(truth, predicted, **scale))
        assert_allclose(judged.accuracy, metrics.accuracy_score(truth, predicted, **scale))
        assert_allclose(judged.precision, metrics.precision_score(truth, predicted, **how, **scale))
        assert_allclose(judged.recall, metrics.recall_score(truth, predicted, **how, **scale))
        onehot = truth == "yes" if target == "y" else pd.get_dummies(truth).to_numpy()
        assert_allclose(judged.auc, metrics.roc_auc_score(onehot, scores, **scale), rtol=1e-12)
        loss = pytest.approx(metrics.log_loss(truth, scores, **scale)) if fit.probabilistic else None
        assert judged.to_dict()["log_loss"] == loss


def test_training_rows_are_recognised(method, tmp_path):
    import dask.dataframe as dd

    train = rows(0)
    fit = method(train, "y ~ a + b")
    train.to_csv(tmp_path / "rows.csv", index=False)
    for data in (train, train[::-1], tmp_path / "rows.csv", dd.from_pandas(train, 3)):
        assert "900 training rows" in str(fit.evaluate(data))
    assert fit.evaluate(train.rename(columns={"y": "truth"}), "truth").training
    assert "899 new rows" in str(fit.evaluate(train[1:]))
    assert fit.evaluate(train.assign(a=rows(1).a)).training is False
    X = train[["a", "b"]].to_numpy()
    fit = method(X, train.y, weights=train.w)
    assert fit.evaluate(X, train.y, weights=train.w).training is True
    assert fit.evaluate(X, train.y).training is None


def test_gaps_and_unseen_classes(method):
    fit = method(rows(0), "y ~ a")
    new = {"a": [5, -5, 5, None, 5], "y": ["yes", "no", "maybe", "no", None]}
    with pytest.warns(lw.LeastwiseWarning, match="never saw the class 'maybe'"):
        judged = fit.evaluate(new)
    assert (judged.n, judged.n_dropped, judged.unseen) == (3, 2, ("maybe",))
    assert judged.confusion.tolist() == [[1, 0], [0, 1], [0, 1]]
    assert (judged.accuracy, judged.precision, judged.log_loss) == (2 / 3, 0.5, np.inf if fit.probabilistic else None)
    lone = fit.evaluate({"a": [-5], "y": ["no"]})
    assert np.isnan([lone.auc, lone.precision, lone.recall]).all()
    for data, message in [({"a": [1]}, "lack"), ({"a": [1], "y": ["Y"]}, "Spell"), (rows(0)[:0], "no row")]:
        with pytest.raises(lw.LeastwiseError, match=message):
            fit.evaluate(data)


def test_binned_auc_is_bounded_and_does_not_depend_on_the_blocks():
    rng = np.random.default_rng(3)
    hits, ones = rng.random(20_000) < 0.3, np.ones(20_000)
    scores = hits + rng.normal(size=20_000)
    whole = Ranking.of(scores, hits, ones, 1000)
    merged = merge_in_order(Ranking.of(scores[i::40], hits[i::40], ones[i::40], 1000) for i in range(40))
    auc, error = merged.auc()
    assert len(merged.keys) <= 1000
    assert whole.auc() == (auc, error)
    assert abs(auc - metrics.roc_auc_score(hits, scores)) <= error < 0.005


def test_plots(method, tmp_path):
    train = rows(0).replace({"yes": "$\\bad$"})
    fit = method(train, "y ~ a + b")
    figure = fit.plot(train, tmp_path / "judged.png")
    assert (tmp_path / "judged.png").read_bytes().startswith(b"\x89PNG")
    assert [axes.get_title("left").split()[0] for axes in figure.axes] == ["ROC", "Calibration", "Decision"]
    false, true = figure.axes[0].lines[0].get_data()
    assert np.trapezoid(true, false) == pytest.approx(fit.evaluate(train).auc)
    assert len(method(train, "k ~ a").plot(train).axes) == 2


def test_classes_and_weights_given_in_other_ways(method):
    train = rows(0).assign(y=rows(0).y == "yes")
    fit = method(train, "y ~ a + b")
    assert fit.evaluate(train, "y ~ a + b").training
    assert fit.evaluate(train.assign(y=train.y.astype(int))).training
    with pytest.raises(lw.LeastwiseError, match="different orders"):
        fit.evaluate(train, weights=train.w[::-1])


def test_a_separating_level_costs_nothing_or_everything():
    data = {"x": [1, 2, 3, 4, 5, 6, 2, 5], "rare": [0] * 6 + [1, 1], "y": [0, 1, 0, 0, 1, 1, 1, 1]}
    with pytest.warns(lw.LeastwiseWarning, match="rare"):
        fit = lw.logistic(data, "y")
    assert fit.evaluate({"x": [1], "rare": [1], "y": [1]}).log_loss == 0
    judged = fit.evaluate({"x": [1, 6], "rare": [1, 1], "y": [0, 1]})
    assert (judged.log_loss, judged.auc) == (np.inf, 0.5)
