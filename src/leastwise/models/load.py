"""`lw.load`: a fixed table from a saved file's kind to its model."""

from importlib import import_module
from typing import Any

from leastwise.errors import DataError
from leastwise.moments.source import read_moments
from leastwise.moments.summary import MOMENTS
from leastwise.store.archive import opened
from leastwise.store.atomic import StrPath

# A model's class is imported only when its kind is met.
_MODELS = {
    "conditional-mean": "smoothers.conditional_mean:ConditionalMean",
    "kernel-regression": "smoothers.kernel:KernelRegression",
    "knn": "smoothers.neighbours:Neighbours",
    "mlp": "smoothers.network:Network",
    "curve": "curves.result:Curve",
    "descent": "descent.fit:Descent",
    "glm-panel": "glm.panel_result:GeneralisedPanel",
    "glm": "glm.result:GeneralisedLinear",
    "groups": "many_fits.groups:GroupFits",
    "huber": "robust.huber:HuberFit",
    "quantile": "robust.quantile:QuantileFit",
    "least-squares": "least_squares.model:Fit",
    "panel": "least_squares.panel.result:PanelFit",
    "linear-classifier": "linear_classifier:LinearClassifier",
    "logistic": "logistic.result:Logistic",
    "reduced-rank": "least_squares.reduced_rank:ReducedRank",
    "penalised": "penalised:PenalisedFit",
}


def load(path: StrPath) -> Any:
    """Read what `save` wrote. The file is data: loading it runs no code.

    Example:
        >>> import leastwise as lw, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lw.fit([1, 2, 3, 4], [3, 5, 6, 10]).save(f"{folder}/line.lw")
        ...     lw.load(f"{folder}/line.lw").terms
        ['Intercept', 'x0']
    """
    with opened(path) as saved:
        if saved.kind == MOMENTS:
            return read_moments(saved)
        if saved.kind in _MODELS:
            module, _, name = _MODELS[saved.kind].partition(":")
            return getattr(import_module(f"leastwise.models.{module}"), name).read(saved)
    raise DataError(f"{str(path)!r} holds a {saved.kind!r} model, which this leastwise does not know. Upgrade it.")
