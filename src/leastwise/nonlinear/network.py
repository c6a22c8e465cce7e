"""`lw.mlp`: a small neural network. scikit-learn trains it; it predicts from its arrays alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import DataError, LimitError, OptionError
from leastwise.nonlinear.features import finite, read_rows, whole_number
from leastwise.nonlinear.model import Smoother, read_smoother
from leastwise.nonlinear.search import in_blocks
from leastwise.nonlinear.training import Layers, forward, log_probabilities, train
from leastwise.numerics.extended import Floats
from leastwise.store.archive import Archive, checked, require

MAX_LAYERS, MAX_UNITS = 8, 2_048
_FEWEST_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Network(Smoother):
    """What `lw.mlp` returns. It holds no rows.

    Example:
        >>> import leastwise as lw
        >>> lw.mlp(list(range(20)), list(range(20)), hidden=8).hidden
        (8,)
    """

    layers: Layers  # the last gives the targets in their own units, or each class's score
    epochs: float  # the passes over the rows that led to these weights

    kind = "mlp"
    method = "Neural network"
    reported = ("hidden", "epochs", "held_out_error")

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(layer.shape[1] for layer in self.layers[:-1])

    def _smooth(self, x: Floats) -> Floats:
        scores = np.concatenate(list(in_blocks(lambda part: forward(self.layers, x[part]), len(x), 2048)))
        return np.exp(log_probabilities(scores)) if self.labels else scores

    def _described(self, full: bool) -> list[Grid | list[str]]:
        measure = "log loss" if self.labels else "mean squared error"
        return [
            [
                f"Hidden layers of {', '.join(map(str, self.hidden))} rectified units, on standardised columns.",
                f"The best weights came after {number(self.epochs, 3)} epochs, with a {measure} of "
                f"{number(self.held_out_error, 4)} on the rows set aside.",
            ]
        ]

    def _saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        layers = {f"layer{i}": layer for i, layer in enumerate(self.layers)}
        return {"layers": len(layers), "epochs": self.epochs}, super()._saved()[1] | layers


def mlp(
    data: Any,
    target: Any = None,
    hidden: int | tuple[int, ...] = (64, 32),
    *,
    weights: Any = None,
    counts: Any = None,
    missing: str = "drop",
    seed: int = 0,
) -> Network:
    """Estimate E[y | x] by a network that minimises squared error or, for a target of classes, cross-entropy.

    `data`, `target`, `weights`, `counts` and `missing` are as in `lw.fit`. It standardises the columns and the
    target, and stops when the error on rows that it has set aside no longer falls.

    Args:
        hidden: The number of units in each hidden layer.
        seed: Decides the first weights, the rows set aside and the batches.

    Example:
        >>> import leastwise as lw, numpy as np
        >>> x = np.linspace(-3, 3, 500)
        >>> lw.mlp(x, x**2).predict([-2, 1]).round().tolist()
        [4.0, 1.0]
    """
    sizes = tuple(
        whole_number("hidden", size, 1) for size in (hidden if isinstance(hidden, list | tuple) else [hidden])
    )
    if not sizes:
        raise OptionError("hidden has no layer. Give sizes such as (64, 32) or, for a line, use lw.fit.")
    if len(sizes) > MAX_LAYERS or max(sizes) > MAX_UNITS:
        raise LimitError(f"hidden is past the limit of {MAX_LAYERS} layers of {MAX_UNITS:,} units. Use fewer.")
    seed = whole_number("seed", seed, 0)
    rows = read_rows(data, target, classes=True, weights=weights, counts=counts, missing=missing)
    if rows.n < _FEWEST_ROWS:
        raise DataError(f"A network needs {_FEWEST_ROWS} rows, to set some aside, and there are {rows.n}. Use lw.fit.")
    layers, epochs, error = train(rows, sizes, seed)
    return Network(**rows.shared(), held_out_error=error, layers=layers, epochs=epochs)


def read_network(saved: Archive) -> Network:
    fields, width, outputs = read_smoother(saved)
    layers = []
    for i in range(checked(saved.header["layers"], int)):
        layers.append(finite(saved, f"layer{i}", width + 1, None))
        width = layers[-1].shape[1]
    require(len(layers) > 1 and width == outputs, "its layers do not fit its targets")
    return Network(**fields, layers=tuple(layers), epochs=checked(saved.header["epochs"], float))
