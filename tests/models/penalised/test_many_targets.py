"""Many targets share their passes and their solves, and each still gets the answer that it would get alone."""

import numpy as np
import polars as pl
import pytest

import leastwise as lw


@pytest.mark.parametrize("weighted", [False, True])
def test_hundreds_of_targets_match_lapack(weighted):
    rng = np.random.default_rng(0)
    X, weights = 5 + rng.standard_normal((900, 4)), rng.uniform(1, 2, 900) if weighted else None
    Y = X @ rng.standard_normal((4, 400)) + rng.standard_normal((900, 400))
    Y[17, 399] = np.nan
    kept = np.arange(900) != 17
    root = np.sqrt(weights[kept, None]) if weighted else np.ones((899, 1))
    design = np.c_[np.ones(899), X[kept]] * root
    coef, rss = np.linalg.lstsq(design, Y[kept] * root)[:2]
    fit = lw.fit(X, Y, weights=weights)
    np.testing.assert_allclose(fit.coef, coef, atol=1e-11)
    np.testing.assert_allclose(fit.sigma, np.sqrt(rss / 894), rtol=1e-11)

    extra = np.sqrt(0.3 * np.square(root).sum()) * np.eye(5)[1:]
    shrunk = np.linalg.lstsq(np.r_[design, extra], np.r_[Y[kept] * root, np.zeros((4, 400))])[0]
    np.testing.assert_allclose(lw.ridge(X, Y, alpha=0.3, standardize=False, weights=weights).coef, shrunk, atol=1e-10)


def test_targets_that_choose_different_alphas():
    rng = np.random.default_rng(1)
    frame = pl.DataFrame({"a": rng.standard_normal(200), "b": rng.standard_normal(200), "g": rng.choice([*"uvw"], 200)})
    frame = frame.with_columns(
        (pl.col("a") + noise * pl.Series(rng.standard_normal(200))).alias(name)
        for name, noise in zip("pqr", (0.1, 9, 0.1), strict=True)
    )
    together = lw.ridge(frame, "cbind(p, q, r) ~ a + b + g")
    assert len(set(together.alpha)) > 1
    for at, name in enumerate("pqr"):
        alone = lw.ridge(frame, f"{name} ~ a + b + g", alpha=together.alpha[at])
        np.testing.assert_allclose(together.coef[:, at], alone.coef, atol=1e-12)
