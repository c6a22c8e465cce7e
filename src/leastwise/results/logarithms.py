"""Targets that are logarithms, and how to give their predictions in the original units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leastwise.design.formula.factors import Factor
from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats

_INVERSES: dict[str, tuple[float, float]] = {  # y = exp(factor * value) - offset
    "log": (1.0, 0.0),
    "log2": (float(np.log(2)), 0.0),
    "log10": (float(np.log(10)), 0.0),
    "log1p": (1.0, 1.0),
}


class Logarithm(NamedTuple):
    """A target that is the logarithm of something."""

    factor: float
    offset: float

    @staticmethod
    def of(target: Factor) -> "Logarithm | None":
        node = target.node
        if node.kind == "call" and node.value in _INVERSES and len(node.args) == 1:
            return Logarithm(*_INVERSES[node.value])
        return None

    def undo(self, values: Floats, smearing: float = 1.0) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(self.factor * values) * smearing - self.offset


def to_undo(targets: Sequence[Factor], smearings: Floats) -> list[Logarithm | None]:
    """For each target, the logarithm that scale="original" undoes."""
    logarithms = [Logarithm.of(target) for target in targets]
    for target, logarithm, smearing in zip(targets, logarithms, smearings, strict=True):
        if logarithm is None and target.column is None:
            raise OptionError(f'scale="original" undoes log, log2, log10 and log1p, but the target is {target.name}.')
        if logarithm and np.isnan(smearing):
            raise OptionError(
                "Smearing needs the residuals, which a fit from a stream or moments lacks. Fit the files."
            )
    return logarithms
