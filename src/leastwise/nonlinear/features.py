"""Turns any source into a matrix of standardised features, with a column for each level of a category."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from leastwise.classify.labels import check_count, classes_of
from leastwise.data.accumulate import Tally, out_of_range, require_rows
from leastwise.data.binding import bind, require_numeric_targets
from leastwise.data.blocks import NOTHING_DROPPED, Block, Dropped
from leastwise.data.design import Design
from leastwise.data.encoding import Encoder
from leastwise.data.inputs import Inputs
from leastwise.data.layout import Layout
from leastwise.data.learning import learn
from leastwise.data.levels import check_levels, levels_in, refusing_crowds
from leastwise.data.source import Source
from leastwise.data.table import Levels, Table
from leastwise.errors import FormulaError, LimitError, OptionError
from leastwise.linear.losses import warn_of_loss
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.regression import LARGEST, SMALLEST
from leastwise.store.archive import Archive, require

MAX_FEATURES = 5_000
MAX_VALUES = 250_000_000
_FARTHEST = 1e7  # standard deviations: from much further, rounding would make all rows equally near


class Scaling(NamedTuple):
    """Features are (columns - centre) * factor. A constant column has a factor of zero."""

    centre: Floats
    factor: Floats

    @staticmethod
    def of(columns: Floats, counts: Floats | None, name: str) -> "Scaling":
        shares = np.full(len(columns), 1 / len(columns)) if counts is None else counts / counts.sum()
        with np.errstate(all="ignore"):
            moved = columns - columns[0]  # so that a constant column is exactly zero
            mean = np.einsum("i,ij->j", shares, moved)
            moved -= mean
            spread = np.sqrt(np.einsum("i,ij,ij->j", shares, moved, moved))
            if not (spread <= LARGEST).all() or any(moved[:, j].any() for j in np.flatnonzero(spread < SMALLEST)):
                raise out_of_range(name)
            return Scaling(columns[0] + mean, np.where(spread > 0, 1 / spread, 0.0))

    @staticmethod
    def read(saved: Archive, layout: Layout) -> "Scaling":
        width = len(layout.keys) - layout.design.formula.intercept
        require(width > 0, "it has no terms")
        return Scaling(finite(saved, "centre", width), finite(saved, "factor", width))

    def features(self, layout: Layout, block: Block) -> Floats:
        values = np.zeros((block.length, len(self.centre)))
        _fill(values, layout, block)
        with np.errstate(all="ignore"):
            values -= self.centre
            values *= self.factor
        if values.size and not -_FARTHEST <= values.min() <= values.max() <= _FARTHEST:
            np.nan_to_num(values, copy=False)
            values /= np.maximum(np.abs(values).max(axis=1, keepdims=True) / _FARTHEST, 1)
        return values


class Rows(NamedTuple):
    """The complete rows, in memory."""

    layout: Layout
    scaling: Scaling
    x: Floats
    y: Floats  # a column for each target, or 0 and 1 for each class
    weights: Floats  # they average one
    counts: Floats
    labels: tuple[str, ...]
    dropped: Dropped
    inputs: tuple[Path, ...]

    @property
    def n(self) -> int:
        return int(self.counts.sum())

    def shared(self) -> dict[str, Any]:
        """The fields that every smoother has."""
        return {name: getattr(self, name) for name in ("layout", "n", "dropped", "labels", "inputs", "scaling")}

    def sample(self, most: int, seed: int) -> Indices:
        total = len(self.x)
        return np.arange(total) if total <= most else np.sort(np.random.default_rng(seed).choice(total, most, False))


def finite(saved: Archive, name: str, *shape: int | None) -> Floats:
    values = saved.array(name, *shape)
    require(bool(values.size and np.isfinite(values).all()), f"{name} is empty or not finite")
    return values


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise OptionError(f"{name}={value!r:.40} must be a whole number from {least}.")
    return int(value)


def bound(data: Any, target: Any, *, classes: bool, **options: Any) -> tuple[Source, Design]:
    """With `classes`, a lone target of text, categories or booleans makes the design labelled."""
    base = Inputs(data).base
    if hasattr(base, "supply"):
        raise OptionError("This method needs the rows, and moments hold none. Give it the data.")
    data = data if base.in_memory and not base.paths else base  # a stream can be opened only once
    named = isinstance(target, list | tuple) and all(isinstance(name, str) and name in base.schema for name in target)
    try:
        source, design = bind(data, target, penalised=True, labelled=classes and not named, **options)
    except FormulaError:  # several targets are numbers; any other fault is raised again
        source, design = bind(data, target, penalised=True, **options)
    targets = design.formula.targets
    given = np.asarray(target) if isinstance(target, list | tuple) else target
    coded = str(getattr(given, "dtype", "")) in ("bool", "category")  # a bare array's schema says only "numbers"
    design = replace(design, labelled=classes and len(targets) == 1 and (targets[0].categorical or coded))
    if not design.labelled:
        require_numeric_targets(source, design)
    return source, learn(source, design)


def targets_of(encoder: Encoder, block: Block) -> Floats:
    columns = [block.select(encoder.numbers(target)) for target in encoder.design.formula.targets]
    return np.column_stack(columns).astype(np.float64, copy=False)


def read_rows(data: Any, target: Any, *, classes: bool, **options: Any) -> Rows:
    """`options` are the weights, the counts and what to do with missing values."""
    source, design = bound(data, target, classes=classes, **options)
    if not design.formula.terms:
        raise FormulaError("There is no column to predict from. Put one on the right of the formula, as in 'y ~ x'.")
    check_size(source.length or 0, len(design.dense_keys) - 2 + len(design.sparse_terms))

    def read(table: Table) -> tuple[Block, Any]:
        encoder = Encoder(design, table, limited=True)
        block = encoder.block()
        if not design.labelled:
            return block, targets_of(encoder, block)
        codes, labels = encoder.levels(design.formula.targets[0])
        return block, Levels(block.select(codes), labels)

    blocks, targets, length = [], [], 0
    with refusing_crowds(design):
        for block, values in source.map(read, design.request):
            blocks.append(block)
            targets.append(values)
            check_size(length := length + block.length, len(design.dense_keys) - 2)
    dropped = sum((block.dropped for block in blocks), NOTHING_DROPPED)
    if not length:
        require_rows(Tally(None, dropped))
    levels = levels_in(design, {key for block in blocks for key in block.keys})
    check_levels(source, design, levels, length + dropped.rows)
    layout = Layout(design, levels, length)
    keys = layout.keys[design.formula.intercept :]
    check_size(length, len(keys))

    x, start = np.zeros((length, len(keys))), 0
    for block in blocks:
        _fill(x[start : (start := start + block.length)], layout, block)
    weights, counts = (_joined([getattr(block, role) for block in blocks], length) for role in ("weights", "counts"))
    scaling = Scaling.of(x, counts, "a column")
    # Two levels are then √2 apart, which is the root mean square distance of two standardised numbers.
    scaling.factor[[all(isinstance(part, str) for _, part in key) for key in keys]] = 1.0
    x -= scaling.centre
    x *= scaling.factor
    labels, y = _indicators(source, design, targets) if design.labelled else ((), np.concatenate(targets))
    if max(y.max(), -y.min()) > LARGEST:
        raise out_of_range("the target")
    weights /= weights.max()
    weights /= np.average(weights, weights=counts)
    warn_of_loss(design, dropped, int(counts.sum()), None if labels else float(np.average(y[:, 0], weights=counts)))
    return Rows(layout, scaling, x, y, weights, counts, labels, dropped, source.paths)


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_FEATURES:
        raise LimitError(
            f"There are {columns:,} columns, with one for each level, past this method's limit of {MAX_FEATURES:,}. "
            "Use fewer terms, or lw.ridge."
        )
    if rows * columns > MAX_VALUES:
        raise LimitError(
            f"This method holds its rows in memory, and {rows:,} rows of {columns:,} columns are past the limit of "
            f"{MAX_VALUES:,} values. Use a sample of the rows, or fewer terms."
        )


def _joined(parts: Sequence[Any], length: int) -> Floats:
    return np.ones(length) if parts[0] is None else np.concatenate(parts, dtype=np.float64)


def _fill(out: Floats, layout: Layout, block: Block) -> None:
    """Write the model's columns, less the intercept, over zeros."""
    places = layout.places(block) - layout.design.formula.intercept
    columns = (own for panel in block.dense.panels for own in (panel.T if panel.ndim == 2 else [panel]))
    for place, column in zip(places[1:], columns, strict=False):
        if place >= 0:
            out[:, place] = column
    if block.sparse:
        starts, codes, values, _ = block.sparse
        rows, own = np.repeat(np.arange(block.length), np.diff(starts)), places[block.dense.width :][codes]
        out[rows[own >= 0], own[own >= 0]] = values[own >= 0]


def _indicators(source: Source, design: Design, parts: list[Levels]) -> tuple[tuple[str, ...], Floats]:
    target, seen = design.formula.targets[0], {labels[code] for codes, labels in parts for code in np.unique(codes)}
    check_levels(source, design, {target: sorted(seen)}, 0)
    check_count(target, seen)
    classes = classes_of(design, seen)
    place = {label: i for i, label in enumerate(classes)}
    codes = np.concatenate([np.array([place.get(label, 0) for label in labels], int)[own] for own, labels in parts])
    check_size(len(codes), len(classes))
    return classes, np.eye(len(classes))[codes]
