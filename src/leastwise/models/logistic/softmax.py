"""The log loss of two or more classes. The first has a score of zero, so two give logistic regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.classes import class_codes, class_places
from leastwise.design.design import Design
from leastwise.models.logistic.limits import Limit, allowed, probabilities
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.softmax import Sums, softmax_sums
from leastwise.solvers.loss import Loss, Sweep


@dataclass(frozen=True, eq=False)
class Softmax(Loss):
    design: Design
    classes: tuple[str, ...]
    limits: Sequence[Limit] = ()
    untrained: Mapping[int, Indices] = field(default_factory=dict)  # the classes that a fold's training rows lack

    @property
    def scores(self) -> int:
        return len(self.classes) - 1

    def sums(self, sweep: Sweep) -> Sums:
        block, weights, recode = sweep.block, sweep.weights, class_places(sweep.original, self.classes)
        mask = allowed(self.limits, self.design, sweep.original) if self.limits else None
        if sweep.held is not None and sweep.held in self.untrained:  # their loss is infinite whatever the parameters
            assert weights is not None
            weights = weights * ~np.isin(class_codes(sweep.original, self.classes), self.untrained[sweep.held])
        rows = block.dense, block.sparse, sweep.places, recode, weights, mask
        return softmax_sums(*rows, sweep.shift, sweep.coef, sweep.sparse_coef, sweep.hessian)

    def derivatives(self, block: Block, scores: Floats) -> tuple[Floats, Floats]:
        chances = probabilities(self.limits, self.design, block, scores)[:, 1:]
        own = class_codes(block, self.classes)[:, None] == np.arange(1, len(self.classes))
        return own - chances, chances * (1 - chances)
