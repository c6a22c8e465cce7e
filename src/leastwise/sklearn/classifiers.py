"""Logistic regression and the ridge classifier, as scikit-learn's estimators."""

import inspect
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from leastwise.errors import DataError, DataWarning, OptionError, SeparationError
from leastwise.models.logistic.fit import logistic
from leastwise.models.logistic.result import Logistic
from leastwise.numerics.extended import Floats
from leastwise.sklearn.front import Front, Given, refuse, shortest
from leastwise.sklearn.regressors import Shrinking
from leastwise.sources.source import MemorySource
from leastwise.sources.table import Column, Kind, Levels, Table

_RATIOS = {"l2": 0.0, "l1": 1.0}
_BALANCES_WEIGHTS = "sample_weight" in inspect.signature(compute_class_weight).parameters


class _Classes(MemorySource, Table):
    """Codes as a column of declared categories, so that the classes keep scikit-learn's order and their names."""

    def __init__(self, codes: Any, labels: list[str], start: int = 0) -> None:
        self.codes, self.labels, self.start, self.length = codes, labels, start, len(codes)
        self.schema = {"y": Column(Kind.CATEGORY, order=tuple(labels))}

    def slice(self, start: int, length: int) -> Table:
        return _Classes(self.codes[start : start + length], self.labels, start)

    def numbers(self, name: str) -> Any:
        return self.codes

    def levels(self, name: str) -> Levels:
        return Levels(self.codes, self.labels)


class LogisticRegression(Front, linear_model.LogisticRegression):  # type: ignore[misc]
    """Logistic and softmax regression, with scikit-learn's default ridge penalty of C=1.

    Example:
        >>> from leastwise.sklearn import LogisticRegression
        >>> LogisticRegression().fit([[1], [2], [3], [4]], ["no", "no", "yes", "yes"]).predict([[0], [9]]).tolist()
        ['no', 'yes']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        given = self._given(X, y, sample_weight)
        # scikit-learn retires a parameter by making "deprecated" its default, and later removes it.
        settings = {name: value for name, value in self.get_params().items() if value != "deprecated"}
        if settings.get("dual") or self.solver == "liblinear" or settings.get("intercept_scaling", 1) != 1:
            raise refuse(
                "solver='liblinear', dual or intercept_scaling", "It never penalises the intercept. Leave them out."
            )
        self.classes_ = np.unique(given.y)
        check_classification_targets(given.y if 2 * len(self.classes_) > len(given.y) else self.classes_.repeat(3))
        codes = np.searchsorted(self.classes_, given.y).astype(np.int32)
        if self.class_weight is not None:
            # The namesake balances the classes' weights if scikit-learn can (from 1.7), and otherwise their rows.
            weighted = {"sample_weight": given.weights} if _BALANCES_WEIGHTS else {}
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=given.y, **weighted)
            given = given._replace(weights=by_class[codes] * (1.0 if given.weights is None else given.weights))
        if len(self.classes_) < 2 or not (given.weights is None or np.bincount(codes, given.weights).all()):
            raise DataError("There is only one class, or a class has no weight. Give rows of at least two classes.")

        alpha, l1_ratio = _penalty(settings)
        alpha /= given.weight
        target: Any = _Classes(codes, [str(label) for label in self.classes_])
        options: dict[str, Any] = {
            "standardize": False,
            "errors": "classical",
            "tolerance": min(max(float(self.tol), 1e-11), 1e-4),
        }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Separation", DataWarning)  # it is an error below
            try:
                self.result_ = logistic(
                    given.data, target, alpha, l1_ratio, intercept=given.intercept, weights=given.weights, **options
                )
            except SeparationError as error:
                raise SeparationError(f"{str(error).partition(' Use ')[0]} Use a finite C.") from None
        if self.result_.limits:
            raise SeparationError(f"{self.result_.notes[0]} Use a finite C.")
        self.result_ = _with_frequencies(self.result_)
        coef = self._shortest(given._replace(y=codes), self.result_.rule.unshifted(given.intercept))
        if len(self.classes_) > 2:
            coef = np.c_[np.zeros(len(coef)), coef]
            coef += np.r_[-coef[: given.intercept].mean(axis=1), _cheapest_shift(coef[given.intercept :], l1_ratio)][
                :, None
            ]
        self._adopt(given, coef, False)
        self.intercept_ = coef[0].astype(given.X.dtype) * given.intercept
        self.n_iter_ = np.array([self.result_.iterations], np.int32)
        return self

    def _shortest(self, given: Given, coef: Floats) -> Floats:
        if not self.result_.aliased:
            return coef
        rows = given.dataset()
        rows.scatter(extended=True)
        return shortest(rows, np.where(self.result_.is_aliased[:, None], np.nan, coef))


def _penalty(settings: dict[str, Any]) -> tuple[float, float]:
    """Its strength against the summed loss, and its l1_ratio. From scikit-learn 1.10, `alpha` stands for 1 / C."""
    if "C" in settings and settings.get("alpha", 1.0) != 1.0:
        raise OptionError("You must set either 'alpha' or the deprecated 'C', but not both.")
    kind = settings.get("penalty", "")
    alpha = 0.0 if kind is None else 1 / settings["C"] if "C" in settings else float(settings["alpha"])
    return alpha, _RATIOS.get(kind, float(settings["l1_ratio"] or 0)) * bool(alpha)


def _with_frequencies(fit: Logistic) -> Logistic:
    """To scikit-learn a weight of two is two rows, whereas leastwise's errors ignore the weights' scale."""
    if (own := fit.unpenalised) is None:
        return fit
    return replace(fit, unpenalised=own._replace(std_error=own.std_error / np.sqrt(own.variance), variance=np.ones(1)))


def _cheapest_shift(slopes: Floats, l1_ratio: float) -> Floats:
    """What to add to each row, which changes no probability, so that its penalty is least."""
    count = slopes.shape[1]
    if not l1_ratio:
        return -slopes.mean(axis=1)
    kinks = np.sort(-slopes, axis=1)
    if l1_ratio == 1:
        return kinks[:, count // 2]
    levels = kinks.mean(axis=1, keepdims=True) + l1_ratio / (1 - l1_ratio) * np.linspace(-1, 1, count + 1)
    return np.median(np.c_[kinks, levels], axis=1)


class RidgeClassifier(Shrinking, linear_model.RidgeClassifier):  # type: ignore[misc]
    """Ridge regression on labels of ±1.

    Example:
        >>> from leastwise.sklearn import RidgeClassifier
        >>> RidgeClassifier().fit([[1], [2], [3], [4]], ["no", "no", "yes", "yes"]).predict([[0], [9]]).tolist()
        ['no', 'yes']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        given = self._given(X, y, sample_weight, multi_output=True)
        labels = given.y if given.y.ndim == 2 and given.y.shape[1] > 1 else column_or_1d(given.y, warn=True)
        self._label_binarizer = LabelBinarizer(neg_label=-1)  # which the namesake's `predict` reads
        if labels.ndim == 2:
            signs = self._label_binarizer.fit_transform(labels)
        else:
            classes = self._label_binarizer.fit(np.unique(labels).repeat(3)).classes_
            signs = np.where(labels[:, None] == classes[len(classes) == 2 :], 1.0, -1.0)
            signs = signs if len(classes) > 1 else -signs  # a lone class is the first, and so negative
        self.__dict__["classes_"] = self._label_binarizer.classes_  # older releases make it a property, with no setter
        weights = given.weights
        if self.class_weight:
            weights = compute_sample_weight(self.class_weight, labels) * (1.0 if weights is None else weights)
        given = given._replace(y=signs, weights=weights)
        coef = self._shrink(given.problem(), 0, np.divide(self.alpha, given.weight))
        self._adopt(given, coef, coef.shape[1] == 1)
        self.n_iter_, self.solver_ = None, "leastwise"
        return self
