"""The classes of a target: their order, and their values as the user gave them."""

import re
from collections.abc import Collection, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.formula import Factor
from leastwise.design.formula.functions import typed
from leastwise.design.levels import ordered_levels
from leastwise.errors import DataError, LimitError, OptionError, listing
from leastwise.numerics.extended import Indices
from leastwise.sources.table import Kind, label_of

MAX_CLASSES = 200


def check_count(target: Factor, labels: Sized) -> None:
    if len(labels) > MAX_CLASSES:
        raise LimitError(
            f"The target {target.name!r} has more than the limit of {MAX_CLASSES} classes. "
            "If it is a quantity, use lw.fit (leastwise fit)."
        )


def classes_of(design: Design, labels: Collection[str], positive: Any = None) -> tuple[str, ...]:
    """The labels in order. Of two, the second is the positive one."""
    target = design.formula.targets[0]
    check_count(target, labels)
    ordered = ordered_levels(design, target, set(labels))
    if len(ordered) < 2:
        raise DataError(
            f"The target {target.name!r} has only the class {listing(ordered)} in the rows used. It needs two."
        )
    if not target.declared:
        _check_meant(design, target, ordered)
    if positive is None:
        return tuple(ordered)
    if len(ordered) > 2:
        raise OptionError(
            f"positive= is for two classes, and there are {len(ordered)}. For one against the rest, write a target "
            f'such as I({target.text} == "{ordered[-1]}"); for another baseline, C({target.text}, baseline=...).'
        )
    wanted = label_of(positive)
    matches = [label for label in ordered if label == wanted]
    matches = matches or [label for label in ordered if _alike(label) == _alike(wanted)]
    if len(matches) != 1:
        raise OptionError(f"positive={positive!r} is not a class of {target.name!r}. Choose from {listing(ordered)}.")
    return tuple(sorted(ordered, key=lambda label: label == matches[0]))


def _alike(label: str) -> str:
    folded = label.strip().casefold()
    return {"true": "1", "false": "0"}.get(folded, folded.removesuffix(".0"))


def _check_meant(design: Design, target: Factor, labels: list[str]) -> None:
    remedy = f"If they are classes, write C({target.text})."
    values = class_values(design, labels)
    if values.dtype.kind == "f" and len(labels) > 2:
        fractions = listing(values[values % 1 != 0].tolist(), 2)
        raise DataError(
            f"The target {target.name!r} holds fractions, such as {fractions}. For a quantity, use "
            f"lw.fit; for shares, lw.glm with the binomial family. {remedy}"
        )
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(label.strip().casefold(), label)) != label:
            raise DataError(f"The target {target.name!r} has both {other!r} and {label!r}. Spell them alike. {remedy}")


def class_values(design: Design, labels: Sequence[str]) -> NDArray[Any]:
    """Booleans, whole numbers, floats or text, as the target held them."""
    target = design.formula.targets[0]
    kind = design.schema[target.column].kind if target.column else typed(target.node, design.schema)[1]
    if kind is not Kind.TEXT and set(labels) <= {"False", "True"}:
        return np.array([label == "True" for label in labels])
    if kind is not Kind.TEXT and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels):
        return np.array(list(map(int, labels)))
    return np.array(list(map(float, labels))) if kind is Kind.NUMBER else np.array(labels, object)


def class_places(block: Block, classes: tuple[str, ...]) -> Indices:
    """The place among `classes` of each of a block's own labels. One that is none of them is in no row."""
    return np.array([classes.index(label) if label in classes else 0 for label in block.classes])


def class_codes(block: Block, classes: tuple[str, ...]) -> Indices:
    """The place among `classes` of each row's class."""
    return class_places(block, classes)[block.dense.panels[-1].astype(np.int64)]
