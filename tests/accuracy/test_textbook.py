"""What the textbook says of least squares: as a function of moments, as a projection, as maximum likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw

N = 40


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    return rng.normal(size=(N, 3)) @ rng.normal(size=(3, 3)) + [1, -2, 3]


@pytest.fixture
def Y(rng, X):
    return 4 + X @ rng.normal(size=(3, 2)) + rng.normal(size=(N, 2))


@pytest.fixture
def y(Y):
    return Y[:, 0]


def test_a_linear_fit_is_the_mmse_formula_on_data_averages(X, Y):
    R_x, R_yx, R_y = X.T @ X / N, Y.T @ X / N, Y.T @ Y / N
    W = R_yx @ np.linalg.inv(R_x)
    fit = lw.fit(X, Y, intercept=False)
    assert_allclose(fit.coef, W.T, rtol=1e-10)
    assert_allclose(np.sum(fit.mse), np.trace(R_y - W @ R_yx.T), rtol=1e-10)


def test_an_affine_fit_is_the_same_on_covariances(X, Y):
    C = np.cov(np.c_[X, Y].T, bias=True)
    W = C[3:, :3] @ np.linalg.inv(C[:3, :3])
    fit = lw.fit(X, Y)
    assert_allclose(fit.coef, np.c_[Y.mean(axis=0) - W @ X.mean(axis=0), W].T, rtol=1e-10)
    assert_allclose(np.sum(fit.mse), np.trace(C[3:, 3:] - W @ C[:3, 3:]), rtol=1e-10)


def test_a_column_of_ones_is_an_intercept(X, y):
    affine, linear = lw.fit(X, y), lw.fit(np.c_[X, np.ones(N)], y, intercept=False)
    assert_allclose(np.roll(linear.coef, 1), affine.coef, rtol=1e-10)
    assert_allclose(np.roll(linear.std_error, 1), affine.std_error, rtol=1e-10)
    assert_allclose(linear.mse, affine.mse, rtol=1e-10)


def test_one_regressor_leaves_the_share_that_its_correlation_does_not_explain(X, y):
    rho, fit = np.corrcoef(X[:, 0], y)[0, 1], lw.fit(X[:, :1], y)
    assert_allclose(fit.mse, y.var() * (1 - rho**2), rtol=1e-10)
    assert_allclose(fit.r2, rho**2, rtol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_residual_is_orthogonal_to_every_column(X, y, intercept):
    fit = lw.fit(X, y, intercept=intercept)
    fitted = fit.predict(X)
    design = np.c_[np.ones(N), X] if intercept else X
    assert_allclose(design.T @ (y - fitted), 0, atol=1e-10)
    assert_allclose(N * fit.mse, y @ y - fitted @ fitted, rtol=1e-10)


@pytest.mark.filterwarnings("ignore::leastwise.errors.DataWarning")
@pytest.mark.parametrize("columns", [[0, 1, 2], [0, 1, 1, 2]], ids=["full rank", "a column twice"])
def test_fitted_values_are_a_projection_whose_trace_is_the_rank(X, y, columns):
    design = X[:, columns]
    P = lw.fit(design, np.eye(N), intercept=False).predict(design)
    assert_allclose(P, X @ np.linalg.inv(X.T @ X) @ X.T, atol=1e-12)
    assert_allclose(np.trace(P), 3)
    assert_allclose(lw.fit(design, y, intercept=False).predict(design), P @ y, atol=1e-10)


def test_least_squares_maximises_the_gaussian_likelihood(X, y):
    def cross_entropy(parameters):
        bias, *weights, variance = parameters
        return -stats.norm.logpdf(y, bias + X @ weights, np.sqrt(variance)).mean()

    fit = lw.fit(X, y)
    best = np.r_[fit.coef, fit.mse]
    assert_allclose(-fit.loglik / N, cross_entropy(best), rtol=1e-12)
    for step in 1e-5 * np.r_[np.eye(5), -np.eye(5)]:
        assert cross_entropy(best + step) > cross_entropy(best)


def test_variances_and_information_criteria(X, y):
    fit = lw.fit(X, y)
    rss = np.sum((y - fit.predict(X)) ** 2)
    assert_allclose([fit.mse, fit.sigma**2], [rss / N, rss / (N - 4)], rtol=1e-10)
    loglik, parameters = -N / 2 * (np.log(2 * np.pi * rss / N) + 1), 5  # the variance is the fifth
    assert_allclose(fit.loglik, loglik, rtol=1e-10)
    assert_allclose([fit.aic, fit.bic], parameters * np.array([2, np.log(N)]) - 2 * loglik, rtol=1e-10)


@pytest.mark.parametrize("n", [100, 1_600])
def test_estimates_tend_to_a_gaussian_on_the_truth_that_narrows_with_the_root_of_n(rng, n):
    def sample():
        x = rng.normal(size=(n, 1))
        return lw.fit(x, 1 + 2 * x[:, 0] + rng.exponential(size=n) - 1)  # skewed noise of variance one

    fits = [sample() for _ in range(400)]
    errors = np.array([fit.coef - [1, 2] for fit in fits]) * np.sqrt(n)
    assert_allclose(errors.mean(axis=0), 0, atol=0.2)
    assert_allclose(errors.std(axis=0), 1, rtol=0.15)
    assert min(stats.kstest(column, "norm").pvalue for column in errors.T) > 1e-3
    assert_allclose(np.mean([fit.std_error for fit in fits], axis=0) * np.sqrt(n), 1, rtol=0.05)
