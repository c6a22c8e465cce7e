"""The wild cluster bootstrap of the t statistic, with the hypothesis imposed, from each cluster's moments.

The algebra is that of Roodman, MacKinnon, Nielsen and Webb (2019): no draw refits the model.
"""

from collections.abc import Iterator

import numpy as np

from leastwise.errors import LimitError
from leastwise.inference.cluster_labels import as_texts
from leastwise.inference.cluster_rows import ClusterRows
from leastwise.numerics.extended import Floats

FEWEST_DRAWS, MOST_DRAWS = 99, 1_000_000

_MOST_WORK = 5e11  # multiplications, or about a minute
_BATCH = 2_000_000  # signs that are held at once
_TIE = 1e-9  # the draws of all ones and all minus ones give the sample back, but for rounding


def draws_made(clusters: int, draws: int) -> int:
    """Every pattern of signs is tried once if there are no more of them than `draws`."""
    return int(min(draws, 2 ** min(clusters, 62)))


def _signs(clusters: int, draws: int) -> Iterator[Floats]:
    """Batches with a row for each draw. They are the same on every call."""
    made, step = draws_made(clusters, draws), max(1, _BATCH // clusters)
    random = np.random.default_rng(0)
    for start in range(0, made, step):
        numbers = np.arange(start, min(start + step, made))
        if made == 2**clusters:
            yield 1.0 - 2.0 * (numbers[:, None] >> np.arange(clusters) & 1)
        else:
            packed = random.integers(0, 256, (len(numbers), -(-clusters // 8)), np.uint8)
            yield 1.0 - 2.0 * np.unpackbits(packed, axis=1, count=clusters)


def wild_p_values(held: ClusterRows, loadings: Floats, estimates: Floats, draws: int) -> Floats:
    """For the hypothesis that an estimate is zero, with a column for each target.

    Each row of `loadings` has length one and gives a coefficient from the whitened ones. `estimates` are in its units.
    """
    clusters, width = len(held.labels), loadings.shape[1]
    made = draws_made(clusters, draws)
    if made * clusters * min(clusters, 2 * width) * estimates.size > _MOST_WORK:
        raise LimitError(
            f"{made:,} draws of {clusters:,} clusters for {estimates.size:,} coefficients would take too long. "
            "Ask for fewer with bootstrap=, or leave it out: with many clusters, the usual p-values are accurate."
        )
    # In the order of the labels, so that a cluster's signs do not depend on the order of the rows.
    order = sorted(range(clusters), key=as_texts(held.labels).__getitem__)
    scores = [held.sums(held.design, residuals)[order] for residuals in held.residuals]
    found = np.empty(estimates.shape)
    for i, loading in enumerate(loadings):
        information = held.sums(held.design, held.design @ loading)[order]
        for target, (own, estimate) in enumerate(zip(scores, estimates[i], strict=True)):
            error = float(np.linalg.norm(own @ loading))
            found[i, target] = _p_value(own + estimate * information, information, loading, estimate, error, draws)
    return found


def _p_value(scores: Floats, information: Floats, loading: Floats, estimate: float, error: float, draws: int) -> float:
    """`scores` are each cluster's under the hypothesis, and `information` is its X'X times the loading."""
    clusters, shares, extreme = len(scores), scores @ loading, 0
    for signs in _signs(clusters, draws):
        refitted = signs * shares - np.linalg.multi_dot([signs, scores, information.T])
        errors = np.sqrt(np.einsum("ij,ij->i", refitted, refitted))
        extreme += int(np.count_nonzero(np.abs(signs @ shares) * error >= (1 - _TIE) * abs(estimate) * errors))
    made = draws_made(clusters, draws)
    return extreme / made if made == 2**clusters else (extreme + 1) / (made + 1)
