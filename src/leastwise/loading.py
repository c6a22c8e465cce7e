"""`lw.load`: a fixed table from a saved file's kind to its reader."""

from importlib import import_module
from typing import Any

from leastwise.errors import DataError
from leastwise.store.archive import opened
from leastwise.store.atomic import StrPath

# A reader takes an `Archive`, and is imported only when its kind is met.
_READERS = {
    "conditional-mean": "nonlinear.means:read_conditional_mean",
    "kernel-regression": "nonlinear.kernel:read_kernel_regression",
    "knn": "nonlinear.neighbours:read_neighbours",
    "mlp": "nonlinear.network:read_network",
    "curve": "nonlinear.curves.reading:read_curve",
    "descent": "linear.descent.reading:read_descent",
    "least-squares": "linear.result:read_fit",
    "linear-classifier": "classify.scoring:read_linear_classifier",
    "logistic": "classify.logistic.result:read_logistic",
    "reduced-rank": "linear.reduced_rank:read_reduced_rank",
    "moments": "data.moments.source:read_moments",
    "penalised": "linear.penalised.result:read_penalised",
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
        if saved.kind in _READERS:
            module, _, reader = _READERS[saved.kind].partition(":")
            return getattr(import_module(f"leastwise.{module}"), reader)(saved)
    raise DataError(f"{str(path)!r} holds a {saved.kind!r} model, which this leastwise does not know. Upgrade it.")
