"""`lw.mlp`: a small neural network. scikit-learn trains it; it predicts from its arrays alone."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

import numpy as np

from leastwise.dataset.prepare import RowOptions
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import DataError, LimitError, OptionError
from leastwise.models.smoothers.search import in_blocks
from leastwise.models.smoothers.smoother import Features, Smoother, Standardiser, read_features, whole_number
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.threads import serial_blas
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import Archive, checked, require
from leastwise.store.fields import Array, Codec, Sizes

MAX_LAYERS, MAX_UNITS = 8, 2_048
_FEWEST_ROWS = 10


Layers = tuple[Floats, ...]  # each has a row for each input, and then its biases


class _LayersCodec(Codec):
    def write(self, name: str, value: Layers, archive: Archive) -> None:
        archive.header[name] = len(value)
        archive.arrays.update({f"layer{i}": layer for i, layer in enumerate(value)})

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Layers:
        layers, width = [], sizes["slopes"]
        for i in range(checked(archive.header[name], int)):
            layers.append(Array(width + 1, None, finite=True).read(f"layer{i}", archive, sizes))
            width = layers[-1].shape[1]
        require(
            len(layers) > 1 and width == (len(archive.header["classes"]) or sizes["targets"]), "its layers do not fit"
        )
        return tuple(layers)


@dataclass(frozen=True, eq=False, repr=False)
class Network(Smoother):
    """What `lw.mlp` returns. It holds no rows.

    Example:
        >>> import leastwise as lw
        >>> lw.mlp(list(range(20)), list(range(20)), hidden=8).hidden
        (8,)
    """

    layers: Annotated[Layers, _LayersCodec()]  # the last gives the targets in their own units, or each class's score
    epochs: float  # the passes over the rows that led to these weights

    kind = "mlp"
    method = "Neural network"
    reported = "hidden epochs"

    @property
    def hidden(self) -> tuple[int, ...]:
        return tuple(layer.shape[1] for layer in self.layers[:-1])

    def _smooth(self, x: Floats) -> Floats:
        scores = np.concatenate(list(in_blocks(lambda part: forward(self.layers, x[part]), len(x), 2048)))
        return np.exp(log_probabilities(scores)) if self.labels else scores

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        measure = "log loss" if self.labels else "mean squared error"
        return [
            [
                f"Hidden layers of {', '.join(map(str, self.hidden))} rectified units, on standardised columns.",
                f"The best weights came after {number(self.epochs, 3)} epochs, with a {measure} of "
                f"{number(self.held_out_error, 4)} on the rows set aside.",
            ]
        ]


def mlp(
    data: Data,
    target: Values = None,
    hidden: int | tuple[int, ...] = (64, 32),
    *,
    seed: int = 0,
    **options: Unpack[RowOptions],
) -> Network:
    """Estimate E[y | x] by a network that minimises squared error or, for a target of classes, cross-entropy.

    `data`, `target` and the row options are as in `lw.fit`. It standardises the columns and the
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
    rows = read_features(data, target, "either", options).with_copies_merged()
    if rows.units < _FEWEST_ROWS:
        raise DataError(
            f"A network needs {_FEWEST_ROWS} rows, to set some aside, and there are {rows.units}. Use lw.fit."
        )
    layers, epochs, error = train(rows, sizes, seed)
    return Network(**rows.shared(), held_out_error=error, layers=layers, epochs=epochs)


_BATCH = 256
_STEP = 0.005
_DECAY = 0.01  # scikit-learn's alpha
_ROUND = (8, 200)  # the fewest batches and the most; between them, a round is an epoch
_MOST_ROUNDS = 200
_PATIENCE = 15  # rounds without a gain
_GAIN = 0.002
_MEMORY = 0.75  # of the running average of the weights, which takes out the batches' noise
_MOST_ASIDE = 20_000


def forward(layers: Layers, x: Floats) -> Floats:
    for layer in layers[:-1]:
        x = np.maximum(x @ layer[:-1] + layer[-1], 0)
    return x @ layers[-1][:-1] + layers[-1][-1]


def log_probabilities(scores: Floats) -> Floats:
    scores = scores - scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def train(rows: Features, hidden: tuple[int, ...], seed: int) -> tuple[Layers, float, float]:
    """The best layers, the epochs that led to them, and their error on the rows set aside."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    rng = np.random.default_rng(seed)
    aside = _set_aside(rows, rng)
    held, used = np.flatnonzero(aside), np.flatnonzero(rows.counts > aside)
    held_x, held_scale = rows.x[held], (aside * rows.weights)[held]
    scale = (rows.counts - aside) * rows.weights
    scale, even = (scale / scale[used].mean()).astype(np.float32), np.ptp(scale[used]) == 0
    target = Standardiser.of(rows.y, rows.counts, "the target")
    y: Any = rows.y.argmax(axis=1) if rows.labels else ((rows.y - target.centre) * target.factor).astype(np.float32)
    held_y, x = y[held], rows.x.astype(np.float32)
    y = y[:, 0] if y.shape[1:] == (1,) else y

    def losses(layers: Layers) -> Floats:
        scores = forward(layers, held_x)
        each = -log_probabilities(scores)[np.arange(len(held)), held_y, None] if rows.labels else (scores - held_y) ** 2
        return held_scale @ each / held_scale.sum()

    batch = min(_BATCH, len(used))
    length = batch * int(np.clip(round(len(used) / batch), *_ROUND))
    network = (MLPClassifier if rows.labels else MLPRegressor)(
        hidden_layer_sizes=hidden,
        alpha=_DECAY * batch / rows.units,  # it is divided by the batch, and should weigh less against more rows
        batch_size=batch,
        learning_rate_init=_STEP,
        shuffle=False,
        random_state=np.random.RandomState(rng.integers(2**32)),
    )
    if not (even or "sample_weight" in inspect.signature(network.partial_fit).parameters):
        raise OptionError("A network needs scikit-learn 1.7 for weights, counts or repeated rows. Upgrade it.")
    options = {"classes": np.arange(len(rows.labels))} if rows.labels else {}
    queue: Indices = used[:0]
    average: Layers = ()
    best, least, best_round, mark, marked_round = average, np.inf, 0, np.inf, 0
    with serial_blas():
        for done in range(1, _MOST_ROUNDS + 1):
            while len(queue) < length:
                queue = np.r_[queue, rng.permutation(used)]
            own, queue = queue[:length], queue[length:]
            _advance(network, x[own], y[own], **options, **({} if even else {"sample_weight": scale[own]}))
            latest = _layers(network, len(rows.labels))
            average = tuple(_MEMORY * a + (1 - _MEMORY) * b for a, b in zip(average or latest, latest, strict=True))
            for layers in (latest, average):
                if (loss := float(losses(layers).sum())) < least:
                    best, least, best_round = layers, loss, done
            if least < mark * (1 - _GAIN) - 1e-6:
                mark, marked_round = least, done
            if done - marked_round >= _PATIENCE:
                break
        epochs = best_round * length / len(used)
        if rows.labels:
            return best, epochs, least
        spread = np.divide(1, target.factor, out=np.zeros_like(target.factor), where=target.factor > 0)
        last = best[-1] * spread
        last[-1] += target.centre
        return (*best[:-1], last), epochs, float(losses(best) @ spread**2)


def _set_aside(rows: Features, rng: np.random.Generator) -> Floats:
    """How many of each row's observations judge the training: evenly spaced ones, class by class."""
    wanted = min(max(rows.units // 10, min(rows.units // 5, 200)), _MOST_ASIDE)
    order = rng.permutation(len(rows.x))
    if rows.labels:
        order = order[np.argsort(rows.y.argmax(axis=1)[order], kind="stable")]
    aside = np.empty(len(order))
    units = rows.counts / rows.leaving  # copies go together
    aside[order] = np.diff(np.floor(units[order].cumsum() * (wanted / rows.units) + 0.5), prepend=0)
    return aside * rows.leaving


def _advance(network: Any, x: Any, y: Any, **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Training interrupted")  # scikit-learn turns Ctrl-C into this warning
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            network.partial_fit(x, y, **options)
        except UserWarning as warning:
            raise warning.__context__ or warning from None


def _layers(network: Any, classes: int) -> Layers:
    layers = [np.vstack(pair, dtype=np.float64) for pair in zip(network.coefs_, network.intercepts_, strict=True)]
    if classes == 2:  # it has only the second class's score
        layers[-1] = np.column_stack([np.zeros(len(layers[-1])), layers[-1]])
    return tuple(layers)
