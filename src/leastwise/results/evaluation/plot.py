"""Draws a classifier's ROC curves, its calibration and, for two features, its decision boundary."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.display.plots import COLOURS, GREY, Plot, describe, label, panels
from leastwise.errors import DataWarning
from leastwise.numerics.extended import Floats
from leastwise.results.evaluation.confusion import Confusion, Judged
from leastwise.results.evaluation.result import Evaluation

_GRID = 300
_FEWEST_ROWS = 10  # behind a point of calibration
_MARKERS = "o^sDvPX*"


def draw(judged: Judged, total: Confusion, result: Evaluation, strengths: Callable[[Any], Floats]) -> Plot:
    figure, axes = panels(2 + bool(judged.features), 3, (4.6, 4.4))
    roc, calibration = axes[:2]
    for k, ranking, bins in zip(judged.ranked, total.rankings, total.calibration, strict=True):
        if np.isnan(result.aucs[k]):
            continue
        name = label(judged.labels[k], 20) if k < len(COLOURS) else None
        colour = _colour(k)
        weight, predicted, seen = _pooled(bins, bins[0].sum() * min(_FEWEST_ROWS / total.n, 0.1))
        roc.plot(*ranking.roc(), color=colour, label=name and f"{name}: AUC {result.aucs[k]:.3f}")
        points = predicted / weight, seen / weight
        calibration.plot(*points, color=colour, linewidth=1)
        calibration.scatter(*points, 10 + 150 * weight / weight.sum(), color=colour)
    for own in (roc, calibration):
        own.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1, zorder=1)
    if roc.get_legend_handles_labels()[0]:
        roc.legend(fontsize=9, frameon=False, loc="lower right")
    else:
        roc.text(0.5, 0.8, "A curve needs rows of two classes.", ha="center")
    rows = f"{result.n:,} {f'{result.rows} ' * (result.training is not None)}rows"
    describe(roc, f"ROC on {rows}", "false positive rate", "true positive rate")
    paired = len(judged.labels) == 2
    claim = "predicted probability" if judged.probabilistic else "(score + 1) / 2" if paired else "score"
    share = f"share that is {label(judged.labels[1], 20)}" if paired else "share that is of the class"
    describe(calibration, "Calibration (larger dots hold more rows)", claim, share)
    if judged.features:
        _boundary(axes[2], judged, total.sample, strengths)
        shown = f", with {len(total.sample):,} of the rows" * (len(total.sample) < total.rows)
        describe(axes[2], f"Decision boundary{shown}", *map(label, judged.features))
    return figure


def _pooled(bins: Floats, least: float) -> Floats:
    """Neighbouring bins are joined until each has this weight: a share of two or three rows is noise."""
    starts = [0]
    for i in range(1, bins.shape[1]):
        if min(bins[0, starts[-1] : i].sum(), bins[0, i:].sum()) >= least:
            starts.append(i)
    return np.add.reduceat(bins, starts, axis=1)


def _colour(k: int) -> str:
    return COLOURS[k] if 0 <= k < len(COLOURS) else GREY


def _boundary(axes: Any, judged: Judged, sample: Floats, strengths: Callable[[Any], Floats]) -> None:
    sample = sample[np.isfinite(sample).all(axis=1)]
    truth, points = sample[:, 1], sample[:, 2:]
    for k in np.unique(truth).astype(int):
        name = "unseen class" if k < 0 else label(judged.labels[k], 20) if k < len(COLOURS) else None
        style = {"color": _colour(k), "marker": _MARKERS[k % len(_MARKERS)], "linewidths": 0, "clip_on": False}
        axes.scatter(*points[truth == k].T, 14, alpha=0.75, label=name, zorder=3, **style)
    if not len(points) or not np.ptp(points, axis=0).all():
        return
    # The grid stays within the rows' range, outside which a term such as log(x) may have no value.
    x, y = np.meshgrid(*np.linspace(points.min(axis=0), points.max(axis=0), _GRID).T)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        values = strengths(dict(zip(judged.features, (x.ravel(), y.ravel()), strict=True)))
    chosen = judged.decide(values)
    for k in np.unique(chosen[chosen >= 0]):
        lead = (values[:, k] - np.delete(values, k, axis=1).max(axis=1)).reshape(x.shape)
        axes.contourf(x, y, lead, [0, np.inf], colors=[_colour(k)], alpha=0.13)
        if np.nanmin(lead) < 0 < np.nanmax(lead):
            axes.contour(x, y, lead, [0], colors="black", linewidths=1)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=9, framealpha=0.8, edgecolor="none")
