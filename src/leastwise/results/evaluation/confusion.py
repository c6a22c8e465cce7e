"""The pass that sets a classifier's predictions beside the true classes, and ranks them for ROC in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.design.blocks import Block
from leastwise.design.classes import check_count
from leastwise.design.design import Design
from leastwise.design.encoder import row_weights
from leastwise.design.formula import column_factor, evaluate_levels
from leastwise.design.layout import Layout
from leastwise.design.new_rows import for_rows, matched
from leastwise.errors import DataError, listing, warn
from leastwise.numerics.extended import Floats, Indices
from leastwise.results.prediction import Finish, linear_predictor
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Inputs, as_source, view
from leastwise.sources.source import Source, merge_in_order
from leastwise.sources.table import Table

EXACT_SCORES = 2_000_000  # distinct ones, shared among the classes
_BINS = 1 << 16  # past that

Keys = NDArray[np.int64]
CALIBRATION_BINS = 10
_SAMPLE = 2000
_LOGICAL = {"0": "False", "1": "True", "False": "0", "True": "1"}


@dataclass(frozen=True)
class Ranking:
    """Scores are held as integers in the same order. Dropping their last bits makes bins that all blocks share."""

    keys: Keys  # increasing
    hits: Floats  # the weight of the class's rows at each
    others: Floats
    room: int  # for keys
    dropped_bits: int = 0

    @staticmethod
    def of(scores: Floats, hits: NDArray[np.bool_], weights: Floats, room: int) -> "Ranking":
        bits = (scores + 0.0).view(np.int64)
        keys = bits ^ ((bits >> 63) & np.iinfo(np.int64).max)
        order = keys.argsort()
        weights = weights[order]
        own = weights * hits[order]
        return _pooled(keys[order], own, weights - own, room, 0)

    def __add__(self, other: "Ranking") -> "Ranking":
        dropped = max(self.dropped_bits, other.dropped_bits)
        keys = np.concatenate([own.keys >> (dropped - own.dropped_bits) for own in (self, other)])
        order = keys.argsort(kind="stable")  # which merges two runs in linear time
        hits, others = np.r_[self.hits, other.hits][order], np.r_[self.others, other.others][order]
        return _pooled(keys[order], hits, others, min(self.room, other.room), dropped)

    def auc(self) -> tuple[float, float]:
        """The chance that a row of the class outscores another row, a tie counting half; and the most it is out by."""
        if not (self.hits.any() and self.others.any()):
            return np.nan, 0.0
        hits, others = self.hits / self.hits.sum(), self.others / self.others.sum()
        tied, below = float(hits @ others) / 2, others.cumsum() - others
        wins, losses = float(hits @ below) + tied, float(others @ (hits.cumsum() - hits)) + tied
        return wins / (wins + losses), tied if self.dropped_bits else 0.0  # exactly 1 if there is no loss

    def roc(self, most: int = 2000) -> tuple[Floats, Floats]:
        """False and true positive rates as the threshold falls, at about `most` points along the curve."""
        false, true = (np.r_[0.0, own[::-1].cumsum()] / own.sum() for own in (self.others, self.hits))
        after = (false + true).searchsorted(np.linspace(0, 2, most // 2))
        kept = np.unique(np.r_[after - 1, after].clip(0, len(true) - 1))
        return false[kept], true[kept]


def _pooled(keys: Keys, hits: Floats, others: Floats, room: int, dropped: int) -> Ranking:
    changes = (keys[1:] ^ keys[:-1]).view(np.uint64)
    if np.count_nonzero(changes) >= room:
        room = min(room, _BINS)
        bits = int(np.partition(changes, -room)[-room]).bit_length()
        return _pooled(keys >> bits, hits, others, room, dropped + bits)
    if changes.all():
        return Ranking(keys, hits, others, room, dropped)
    starts = np.r_[0, np.flatnonzero(changes) + 1]
    return Ranking(keys[starts], np.add.reduceat(hits, starts), np.add.reduceat(others, starts), room, dropped)


class Judged(NamedTuple):
    """What judging needs of a classifier."""

    layout: Layout
    rule: Rule
    finish: Finish
    decide: Callable[[Floats], Indices]
    labels: tuple[str, ...]
    probabilistic: bool
    drawn: bool = False  # whether to gather what only a plot needs
    features: tuple[str, ...] = ()  # the columns to keep a sample of

    @property
    def ranked(self) -> range:
        """The classes that have a curve: of two, only the positive one."""
        return range(len(self.labels) == 2, len(self.labels))


@dataclass(frozen=True)
class Confusion:
    rows: int
    n: int  # with counts
    left_out: int  # for a gap or a new level
    confusion: dict[str, Floats]  # for each true class, the weight that went to each of the fit's
    loss: float
    sums: Floats  # of the rule's sums, and of their sizes
    rankings: list[Ranking]
    calibration: Floats  # for each curve and bin: the weight, and its products with the prediction and the outcome
    sample: Floats  # a random priority, the class and the features

    def __add__(self, other: "Confusion") -> "Confusion":
        confusion = other.confusion | {k: own + other.confusion.get(k, 0.0) for k, own in self.confusion.items()}
        added = ("rows", "n", "left_out", "loss", "sums", "calibration")
        return Confusion(
            **{name: getattr(self, name) + getattr(other, name) for name in added},
            confusion=confusion,
            rankings=[a + b for a, b in zip(self.rankings, other.rankings, strict=True)],
            sample=_fewest(np.concatenate([self.sample, other.sample])),
        )


def tally(judged: Judged, data: Any, target: Any, weights: Any, counts: Any) -> tuple[Confusion, Design]:
    """With the design that was read, which says what weighted the rows."""
    source, design = _bound(judged.layout, data, target, {"weights": weights, "counts": counts})
    factor, layout = design.formula.targets[0], for_rows(judged.layout, False)

    def merge(a: Confusion, b: Confusion) -> Confusion:
        check_count(factor, {*a.confusion, *b.confusion})
        return a + b

    width = len(judged.labels) + judged.rule.matrix.shape[1]
    finish, present = partial(_with_sums, judged.finish), partial(_block, judged, design)
    total = merge_in_order(
        linear_predictor(layout, judged.rule)
        ._replace(finish=finish, width=width)
        .each(source, design.request, present),
        merge,
    )
    if total is None or not total.rows:
        raise DataError("There is no row to judge: none has a class, all the fit's columns and a weight above zero.")
    if unseen := sorted(set(total.confusion) - set(judged.labels)):
        message = f"The fit never saw the class {listing(unseen)} in {factor.name}."
        if len(unseen) == len(total.confusion):
            raise DataError(f"{message} Spell the classes as it knows them: {listing(judged.labels)}.")
        warn(f"{message} Those rows count as errors.")
    return total, design


def _bound(layout: Layout, data: Any, target: Any, given: dict[str, Any]) -> tuple[Source, Design]:
    """The fit's own weights and counts apply where the rows have those columns, unless others are given."""
    design = for_rows(layout, True).design
    if isinstance(target, str):
        own = design.formula.targets[0]
        if {own.name, own.text}.isdisjoint([target, target.partition("~")[0].strip()]):
            if own.column is None:
                raise DataError(f"The fit's target is {own.name}, which it computes itself. Leave out target=.")
            data = as_source(data)
            data = view(data, {own.column: (None, column_factor(target, data.schema).name)}, {})
        target = None
    if target is None and design.positional and isinstance(data, np.ndarray | list | tuple):
        raise DataError("An array of rows holds no classes. Give them too, as in fit.evaluate(X, y).")
    inputs = Inputs(matched(data, design, target))
    names = {
        role: values if isinstance(values, str) else inputs.attach(values, role, role, [f"the {role}"])[0]
        for role, values in given.items()
        if values is not None
    }
    source = inputs.source()
    scales: dict[str, Any] = {role: column_factor(name, source.schema) for role, name in names.items()}
    for role in given.keys() - scales.keys():
        if (own := getattr(layout.design, role)) and all(name in source.schema for name in own.columns):
            scales[role] = own
    schema = {name: source.schema[name] for factor in scales.values() for name in factor.columns}
    return source, replace(design, schema={**design.schema, **schema}, **scales)


def _with_sums(finish: Finish, block: Block, sums: Floats) -> Floats:
    kept = sums.copy()  # `finish` may work in place
    return np.concatenate([finish(block, sums), kept], axis=1)


def _block(judged: Judged, design: Design, table: Table, values: Floats) -> Confusion:
    factor, classes = design.formula.targets[0], len(judged.labels)
    codes, labels = evaluate_levels(factor, table, design.schema)
    if set(labels).isdisjoint(judged.labels) and {*labels, *judged.labels} <= _LOGICAL.keys():
        labels = [_LOGICAL[label] for label in labels]
    weights, counts = (np.ones(table.length) if own is None else own for own in row_weights(design, table))
    scale = weights * counts
    usable = (scale > 0) & (codes >= 0) & ~np.isnan(values[:, classes - 1] + values[:, -1])
    left_out = int(np.nan_to_num(counts[~usable & (scale != 0)], nan=1.0).sum())
    if not usable.all():
        codes, values, scale, counts = codes[usable], values[usable], scale[usable], counts[usable]
    strengths, sums = values[:, :classes], values[:, classes:]

    present = np.flatnonzero(np.bincount(codes))
    check_count(factor, [labels[i] for i in present])
    cells = np.bincount(present.searchsorted(codes) * classes + judged.decide(strengths), scale, len(present) * classes)
    place = {label: i for i, label in enumerate(judged.labels)}
    truth = np.array([place.get(label, -1) for label in labels], np.int64)[codes]
    loss = 0.0
    if judged.probabilistic:
        with np.errstate(divide="ignore"):
            loss = -float(scale @ np.log(strengths[np.arange(len(truth)), truth] * (truth >= 0)))

    room, ranked = EXACT_SCORES // len(judged.ranked), judged.ranked
    sample = np.empty((0, 2 + len(judged.features)))
    if judged.features:
        priority = np.random.default_rng(table.start).random(len(truth))
        sample = _fewest(np.column_stack([priority, truth, *(table.numbers(f)[usable] for f in judged.features)]))
    return Confusion(
        rows=len(truth),
        n=int(counts.sum()),
        left_out=left_out,
        confusion=dict(zip([labels[i] for i in present], cells.reshape(-1, classes), strict=True)),
        loss=loss,
        sums=np.array([scale @ sums, scale @ np.abs(sums)]),
        rankings=[Ranking.of(_order(judged, strengths, k), truth == k, scale, room) for k in ranked],
        calibration=np.array([_binned(judged, strengths[:, k], truth == k, scale) for k in ranked if judged.drawn]),
        sample=sample,
    )


def _order(judged: Judged, strengths: Floats, k: int) -> Floats:
    """Probabilities are ranked as odds, which stay apart where they themselves crowd against one."""
    own = strengths[:, k]
    if not judged.probabilistic:
        return own
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(own / (strengths[:, 0] if len(judged.labels) == 2 else np.maximum(1 - own, 0.0)))


def _binned(judged: Judged, strengths: Floats, hits: Any, scale: Floats) -> Floats:
    shares = strengths if judged.probabilistic or len(judged.labels) > 2 else (strengths + 1) / 2
    bins = (shares * CALIBRATION_BINS).clip(0, CALIBRATION_BINS - 1).astype(np.int64)
    return np.array([np.bincount(bins, scale * own, CALIBRATION_BINS) for own in (1.0, shares, hits)])


def _fewest(sample: Floats) -> Floats:
    return sample if len(sample) <= _SAMPLE else sample[sample[:, 0].argpartition(_SAMPLE)[:_SAMPLE]]
