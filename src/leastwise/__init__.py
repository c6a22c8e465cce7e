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
from leastwise.sources import forks as _forks  # noqa: F401  # it must see every fork, from the start

if TYPE_CHECKING:
    from leastwise import info, signal
    from leastwise.audit.examine import examine
    from leastwise.audit.influence import influence
    from leastwise.audit.perturbation import worst_perturbation
    from leastwise.audit.simulation.simulate import simulate
    from leastwise.comparison.trials import compare
    from leastwise.dataset.read import read
    from leastwise.inference.derived import Estimate
    from leastwise.models.curves.fit import curve_fit
    from leastwise.models.curves.result import Curve
    from leastwise.models.descent.fit import Descent, descend
    from leastwise.models.glm.fit import glm
    from leastwise.models.glm.result import GeneralisedLinear
    from leastwise.models.least_squares.diagnostics.overturn import overturn
    from leastwise.models.least_squares.fit import fit
    from leastwise.models.least_squares.model import Fit
    from leastwise.models.least_squares.panel.result import PanelFit
    from leastwise.models.linear_classifier import LinearClassifier, linear_classifier
    from leastwise.models.lmmse import lmmse
    from leastwise.models.load import load
    from leastwise.models.logistic.fit import logistic
    from leastwise.models.logistic.result import Logistic
    from leastwise.models.many_fits.groups import GroupFits, fit_by
    from leastwise.models.many_fits.rolling import RollingFits, rolling
    from leastwise.models.moments import moments
    from leastwise.models.penalised import PenalisedFit, elastic_net, lasso, ridge
    from leastwise.models.robust.huber import HuberFit, huber
    from leastwise.models.robust.quantile import QuantileFit, quantile_regression
    from leastwise.models.singular_values import singular_values
    from leastwise.models.smoothers.conditional_mean import ConditionalMean, conditional_mean
    from leastwise.models.smoothers.kernel import KernelRegression, kernel_regression
    from leastwise.models.smoothers.neighbours import Neighbours, knn
    from leastwise.models.smoothers.network import Network, mlp
    from leastwise.moments.summary import Moments
    from leastwise.results.effects.marginal import marginal_effects
    from leastwise.results.evaluation.result import Evaluation
    from leastwise.results.model import Model
    from leastwise.results.side_by_side import side_by_side

__version__ = "0.2.0"

# Each name is imported on first use, so that `leastwise --help` loads no numerical library.
_HOMES = {
    "audit.examine": "examine",
    "audit.influence": "influence",
    "audit.perturbation": "worst_perturbation",
    "audit.simulation.simulate": "simulate",
    "comparison.trials": "compare",
    "dataset.read": "read",
    "inference.derived": "Estimate",
    "models.curves.fit": "curve_fit",
    "models.curves.result": "Curve",
    "models.descent.fit": "descend Descent",
    "models.least_squares.diagnostics.overturn": "overturn",
    "models.least_squares.fit": "fit",
    "models.least_squares.model": "Fit",
    "models.least_squares.panel.result": "PanelFit",
    "models.linear_classifier": "LinearClassifier linear_classifier",
    "models.lmmse": "lmmse",
    "models.load": "load",
    "models.glm.fit": "glm",
    "models.glm.result": "GeneralisedLinear",
    "models.logistic.fit": "logistic",
    "models.logistic.result": "Logistic",
    "models.many_fits.groups": "fit_by GroupFits",
    "models.many_fits.rolling": "rolling RollingFits",
    "models.moments": "moments",
    "models.penalised": "ridge lasso elastic_net PenalisedFit",
    "models.robust.huber": "huber HuberFit",
    "models.robust.quantile": "quantile_regression QuantileFit",
    "models.singular_values": "singular_values",
    "models.smoothers.conditional_mean": "ConditionalMean conditional_mean",
    "models.smoothers.kernel": "KernelRegression kernel_regression",
    "models.smoothers.neighbours": "Neighbours knn",
    "models.smoothers.network": "Network mlp",
    "moments.summary": "Moments",
    "results.effects.marginal": "marginal_effects",
    "results.evaluation.result": "Evaluation",
    "results.model": "Model",
    "results.side_by_side": "side_by_side",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

__all__ = [
    "ClusterError",
    "ConditionalMean",
    "ConvergenceWarning",
    "Curve",
    "DataError",
    "DataWarning",
    "Descent",
    "Estimate",
    "Evaluation",
    "Fit",
    "FormulaError",
    "GeneralisedLinear",
    "GroupFits",
    "HuberFit",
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
    "PanelFit",
    "PenalisedFit",
    "PrecisionWarning",
    "QuantileFit",
    "RollingFits",
    "SeparationError",
    "compare",
    "conditional_mean",
    "curve_fit",
    "descend",
    "elastic_net",
    "examine",
    "fit",
    "fit_by",
    "glm",
    "huber",
    "influence",
    "info",
    "kernel_regression",
    "knn",
    "lasso",
    "linear_classifier",
    "lmmse",
    "load",
    "logistic",
    "marginal_effects",
    "mlp",
    "moments",
    "overturn",
    "quantile_regression",
    "read",
    "ridge",
    "rolling",
    "side_by_side",
    "signal",
    "simulate",
    "singular_values",
    "worst_perturbation",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    home = import_module(f"leastwise.{_HOME_OF.get(name, name)}")
    globals()[name] = getattr(home, name) if name in _HOME_OF else home
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    """Importing the package `leastwise.moments` would put it in the place of the function `lw.moments`."""

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name in _HOME_OF and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
