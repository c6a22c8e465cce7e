"""The target of a generalised linear model: its range, and successes out of trials."""

import operator
from dataclasses import replace

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block, Mask
from leastwise.design.classes import classes_of
from leastwise.design.design import Design
from leastwise.errors import DataError, FormulaError, listing
from leastwise.numerics.extended import Floats
from leastwise.numerics.packing import Columns
from leastwise.solvers.families import Binomial, Family


def check_targets(design: Design, family: Family) -> None:
    if len(design.formula.targets) > 1 + isinstance(family, Binomial):
        raise FormulaError(
            "This needs one target, as in 'y ~ x'. For the binomial family only, it may be cbind(successes, failures)."
        )


def _refuse_any(wrong: Mask, values: Floats, name: str, block: Block, rule: str) -> None:
    if wrong.any():
        first = int(wrong.argmax())
        row = block.table.where(int(block.select(np.arange(block.table.length))[first]))
        raise DataError(f"The target {name!r} is {values[first]:g} in {row}. {rule}")


def checked_targets(design: Design, family: Family, block: Block) -> Block:
    """Successes and failures become a number of trials, which also multiplies the weight, and a share."""
    if design.labelled:
        return block
    names = [target.name for target in design.formula.targets]
    columns = block.dense.last(len(names)).T
    if len(names) == 1:
        rule = f"The {family.name} family takes {family.range}. Correct the value, or use another family."
        _refuse_any(~family.holds(columns[0]), columns[0], names[0], block, rule)
        return block
    for name, values in zip(names, columns, strict=True):
        _refuse_any(values < 0, values, name, block, "cbind takes successes and failures, and neither is negative.")
    trials = columns.sum(axis=0, dtype=float)
    dense = Columns([*block.dense.without_last(2), trials, columns[0] / np.where(trials, trials, 1)], block.length)
    block = replace(block, dense=dense, weights=trials if block.weights is None else trials * block.weights)
    if trials.all():
        return block
    dropped = replace(block.dropped, weightless=block.dropped.weightless + int(np.count_nonzero(trials == 0)))
    return replace(block.take(np.flatnonzero(trials)), dropped=dropped)


def trials_of(design: Design, block: Block) -> Floats | float:
    return block.dense.last(2)[:, 0] if len(design.formula.targets) == 2 else 1.0


def _labels(block: Block) -> set[str]:
    return {block.classes[code] for code in np.unique(block.dense.panels[-1]).astype(int).tolist()}


def two_classes(rows: Dataset) -> tuple[str, ...]:
    """None if the target holds numbers."""
    if not rows.design.labelled:
        return ()
    labels: set[str] = rows.reduce(_labels, operator.or_)
    classes = classes_of(rows.design, labels)
    if len(classes) > 2:
        raise DataError(f"The binomial family takes two classes, but there are {listing(classes)}. Use lw.logistic.")
    return classes
