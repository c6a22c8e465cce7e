"""Fast and exact linear estimation.

>>> import leastwise as lw
>>> lw.fit([1, 2, 3, 4], [3, 5, 6, 10]).predict([5]).round(6).tolist()
[11.5]
"""

from importlib import import_module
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
    from leastwise.audit.overturn import overturn
    from leastwise.audit.perturbation import worst_perturbation
    from leastwise.audit.simulation.run import simulate
    from leastwise.classify.judging.evaluation import Evaluation
    from leastwise.classify.least_squares import linear_classifier
    from leastwise.classify.logistic.fitting import logistic
    from leastwise.classify.logistic.result import Logistic
    from leastwise.classify.scoring import LinearClassifier
    from leastwise.comparison.trials import compare
    from leastwise.data.moments.kept import Moments
    from leastwise.data.opening import read
    from leastwise.data.summarising import moments
    from leastwise.linear.descent.fitting import descend
    from leastwise.linear.descent.result import Descent
    from leastwise.linear.fit import fit
    from leastwise.linear.lmmse import lmmse
    from leastwise.linear.penalised.fitting import elastic_net, lasso, ridge
    from leastwise.linear.penalised.result import PenalisedFit
    from leastwise.linear.result import Fit
    from leastwise.linear.side_by_side import side_by_side
    from leastwise.linear.singular import singular_values
    from leastwise.loading import load
    from leastwise.nonlinear.curves.fitting import curve_fit
    from leastwise.nonlinear.curves.result import Curve
    from leastwise.nonlinear.kernel import KernelRegression, kernel_regression
    from leastwise.nonlinear.means import ConditionalMean, conditional_mean
    from leastwise.nonlinear.neighbours import Neighbours, knn
    from leastwise.nonlinear.network import Network, mlp

# Each name is imported on first use, so that `leastwise --help` loads no numerical library.
_HOMES = {
    "Fit": "linear.result:Fit",
    "fit": "linear.fit:fit",
    "PenalisedFit": "linear.penalised.result:PenalisedFit",
    "ridge": "linear.penalised.fitting:ridge",
    "lasso": "linear.penalised.fitting:lasso",
    "elastic_net": "linear.penalised.fitting:elastic_net",
    "Descent": "linear.descent.result:Descent",
    "descend": "linear.descent.fitting:descend",
    "LinearClassifier": "classify.scoring:LinearClassifier",
    "linear_classifier": "classify.least_squares:linear_classifier",
    "Evaluation": "classify.judging.evaluation:Evaluation",
    "info": "info",
    "signal": "signal",
    "Logistic": "classify.logistic.result:Logistic",
    "logistic": "classify.logistic.fitting:logistic",
    "lmmse": "linear.lmmse:lmmse",
    "singular_values": "linear.singular:singular_values",
    "examine": "audit.examine:examine",
    "influence": "audit.influence:influence",
    "overturn": "audit.overturn:overturn",
    "worst_perturbation": "audit.perturbation:worst_perturbation",
    "simulate": "audit.simulation.run:simulate",
    "ConditionalMean": "nonlinear.means:ConditionalMean",
    "conditional_mean": "nonlinear.means:conditional_mean",
    "Neighbours": "nonlinear.neighbours:Neighbours",
    "knn": "nonlinear.neighbours:knn",
    "KernelRegression": "nonlinear.kernel:KernelRegression",
    "kernel_regression": "nonlinear.kernel:kernel_regression",
    "Network": "nonlinear.network:Network",
    "mlp": "nonlinear.network:mlp",
    "Curve": "nonlinear.curves.result:Curve",
    "curve_fit": "nonlinear.curves.fitting:curve_fit",
    "compare": "comparison.trials:compare",
    "load": "loading:load",
    "side_by_side": "linear.side_by_side:side_by_side",
    "read": "data.opening:read",
    "Moments": "data.moments.kept:Moments",
    "moments": "data.summarising:moments",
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
    if name not in _HOMES:
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    module, _, attribute = _HOMES[name].partition(":")
    home = import_module(f"leastwise.{module}")
    globals()[name] = getattr(home, attribute) if attribute else home
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
