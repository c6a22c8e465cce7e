"""scikit-learn's linear models on leastwise's solvers: change one import.

Each class derives from its namesake, and so has its parameters, defaults and predictions. Only the fitting differs.

>>> from leastwise.sklearn import LinearRegression
>>> LinearRegression().fit([[1], [2], [3], [4]], [3, 5, 6, 10]).coef_.round(6).tolist()
[2.2]
"""

from leastwise.sklearn.classifiers import LogisticRegression, RidgeClassifier
from leastwise.sklearn.generalised import GammaRegressor, PoissonRegressor, TweedieRegressor
from leastwise.sklearn.quantile import QuantileRegressor
from leastwise.sklearn.regressors import ElasticNet, Lasso, LinearRegression, Ridge
from leastwise.sklearn.tuned import ElasticNetCV, LassoCV, RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "PoissonRegressor",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "TweedieRegressor",
]
