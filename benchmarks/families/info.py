"""Log loss, with each library's checks of its input included."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import leastwise as lw
from benchmarks.harness import Contender, Row, Setting, Workload, race


def log_loss(rows: int, classes: int, target: float, setting: Setting) -> Iterator[Row]:
    from sklearn import metrics

    rng, length = np.random.default_rng(1), max(setting.rows(rows), 10 * classes)
    probabilities, labels = rng.dirichlet(np.ones(classes), length), rng.permutation(length) % classes
    peer, ours = (
        Contender(name, partial(function, labels, probabilities), lambda loss: {"log loss": loss})
        for name, function in (("scikit-learn", metrics.log_loss), ("leastwise", lw.info.log_loss))
    )
    yield race(f"Log loss, {rows:,} x {classes}", peer, ours, target, setting, digits=12)


WORKLOADS = [
    Workload("log-loss", partial(log_loss, 2_000_000, 10, 5), ("scikit-learn",)),
    Workload("log-loss-100", partial(log_loss, 100, 3, 1), ("scikit-learn",)),
]
