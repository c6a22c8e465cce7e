"""Trains a network with scikit-learn's Adam, a round at a time.

The stopping is ours: scikit-learn's judges classes by accuracy, and knows neither counts nor averaged weights.
"""

import warnings
from typing import Any

import numpy as np

from leastwise.nonlinear.features import Rows, Scaling
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.threads import serial_blas

Layers = tuple[Floats, ...]  # each has a row for each input, and then its biases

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


def train(rows: Rows, hidden: tuple[int, ...], seed: int) -> tuple[Layers, float, float]:
    """The best layers, the epochs that led to them, and their error on the rows set aside."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    rng = np.random.default_rng(seed)
    aside = _set_aside(rows, rng)
    held, used = np.flatnonzero(aside), np.flatnonzero(rows.counts > aside)
    held_x, held_scale = rows.x[held], (aside * rows.weights)[held]
    scale = (rows.counts - aside) * rows.weights
    scale, even = (scale / scale[used].mean()).astype(np.float32), np.ptp(scale[used]) == 0
    target = Scaling.of(rows.y, rows.counts, "the target")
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
        alpha=_DECAY * batch / rows.n,  # it is divided by the batch, and should weigh less against more rows
        batch_size=batch,
        learning_rate_init=_STEP,
        shuffle=False,
        random_state=np.random.RandomState(rng.integers(2**32)),
    )
    options = {"classes": np.arange(len(rows.labels))} if rows.labels else {}
    queue: Indices = used[:0]
    average: Layers = ()
    best, least, best_round, mark, marked_round = average, np.inf, 0, np.inf, 0
    with serial_blas():
        for done in range(1, _MOST_ROUNDS + 1):
            while len(queue) < length:
                queue = np.r_[queue, rng.permutation(used)]
            own, queue = queue[:length], queue[length:]
            _advance(network, x[own], y[own], sample_weight=None if even else scale[own], **options)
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


def _set_aside(rows: Rows, rng: np.random.Generator) -> Floats:
    """How many of each row's observations judge the training: evenly spaced ones, class by class."""
    wanted = min(max(rows.n // 10, min(rows.n // 5, 200)), _MOST_ASIDE)
    order = rng.permutation(len(rows.x))
    if rows.labels:
        order = order[np.argsort(rows.y.argmax(axis=1)[order], kind="stable")]
    aside = np.empty(len(order))
    aside[order] = np.diff(np.floor(rows.counts[order].cumsum() * (wanted / rows.n) + 0.5), prepend=0)
    return aside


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
