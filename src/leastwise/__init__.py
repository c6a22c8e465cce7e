"""Fast and exact linear estimation.

>>> import leastwise as lw
>>> lw.fit([1, 2, 3, 4], [3, 5, 6, 10]).predict([5]).round(6).tolist()
[11.5]
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from leastwise.errors import (
    ClusterError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    LeastwiseError,
    LeastwiseWarning,
    LimitError,
    OptionError,
    PrecisionWarning,
    SeparationError,
)

if TYPE_CHECKING:
    from leastwise import info, signal
    from leastwise.audit.examine import examine
    from leastwise.audit.influence import influence
    from leastwise.audit.perturbation import worst_perturbation
    from leastwise.audit.simulation.run import simulate
    from leastwise.comparison.trials import compare
    from leastwise.dataset.read import read
    from leastwise.models.curves.fit import curve_fit
    from leastwise.models.curves.result import Curve
    from leastwise.models.descent.fit import descend
    from leastwise.models.descent.result import Descent
    from leastwise.models.least_squares.diagnostics.overturn import overturn
    from leastwise.models.least_squares.fit import Fit, fit
    from leastwise.models.linear_classifier import LinearClassifier, linear_classifier
    from leastwise.models.lmmse import lmmse
    from leastwise.models.load import load
    from leastwise.models.logistic.fit import logistic
    from leastwise.models.logistic.result import Logistic
    from leastwise.models.moments import moments
    from leastwise.models.penalised.fit import elastic_net, lasso, ridge
    from leastwise.models.penalised.result import PenalisedFit
    from leastwise.models.singular_values import singular_values
    from leastwise.models.smoothers.conditional_mean import ConditionalMean, conditional_mean
    from leastwise.models.smoothers.kernel import KernelRegression, kernel_regression
    from leastwise.models.smoothers.neighbours import Neighbours, knn
    from leastwise.models.smoothers.network import Network, mlp
    from leastwise.moments.summary import Moments
    from leastwise.results.evaluation.result import Evaluation
    from leastwise.results.model import Model
    from leastwise.results.side_by_side import side_by_side

__version__ = "0.2.0"

# Each name is imported on first use, so that `leastwise --help` loads no numerical library.
_HOMES = {
    "examine": "audit.examine",
    "influence": "audit.influence",
    "worst_perturbation": "audit.perturbation",
    "simulate": "audit.simulation.run",
    "compare": "comparison.trials",
    "read": "dataset.read",
    "curve_fit": "models.curves.fit",
    "Curve": "models.curves.result",
    "descend": "models.descent.fit",
    "Descent": "models.descent.result",
    "overturn": "models.least_squares.diagnostics.overturn",
    "Fit": "models.least_squares.fit",
    "fit": "models.least_squares.fit",
    "LinearClassifier": "models.linear_classifier",
    "linear_classifier": "models.linear_classifier",
    "lmmse": "models.lmmse",
    "load": "models.load",
    "logistic": "models.logistic.fit",
    "Logistic": "models.logistic.result",
    "moments": "models.moments",
    "ridge": "models.penalised.fit",
    "lasso": "models.penalised.fit",
    "elastic_net": "models.penalised.fit",
    "PenalisedFit": "models.penalised.result",
    "singular_values": "models.singular_values",
    "ConditionalMean": "models.smoothers.conditional_mean",
    "conditional_mean": "models.smoothers.conditional_mean",
    "KernelRegression": "models.smoothers.kernel",
    "kernel_regression": "models.smoothers.kernel",
    "Neighbours": "models.smoothers.neighbours",
    "knn": "models.smoothers.neighbours",
    "Network": "models.smoothers.network",
    "mlp": "models.smoothers.network",
    "Moments": "moments.summary",
    "Evaluation": "results.evaluation.result",
    "Model": "results.model",
    "side_by_side": "results.side_by_side",
}

__all__ = [
    "ClusterError",
    "ConditionalMean",
    "ConvergenceWarning",
    "Curve",
    "DataError",
    "DataWarning",
    "Descent",
    "Evaluation",
    "Fit",
    "FormulaError",
    "KernelRegression",
    "LeastwiseError",
    "LeastwiseWarning",
    "LimitError",
    "LinearClassifier",
    "Logistic",
    "Model",
    "Moments",
    "Neighbours",
    "Network",
    "OptionError",
    "PenalisedFit",
    "PrecisionWarning",
    "SeparationError",
    "compare",
    "conditional_mean",
    "curve_fit",
    "descend",
    "elastic_net",
    "examine",
    "fit",
    "influence",
    "info",
    "kernel_regression",
    "knn",
    "lasso",
    "linear_classifier",
    "lmmse",
    "load",
    "logistic",
    "mlp",
    "moments",
    "overturn",
    "read",
    "ridge",
    "side_by_side",
    "signal",
    "simulate",
    "singular_values",
    "worst_perturbation",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    home = import_module(f"leastwise.{_HOMES.get(name, name)}")
    globals()[name] = getattr(home, name) if name in _HOMES else home
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    """Importing the package `leastwise.moments` would put it in the place of the function `lw.moments`."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
