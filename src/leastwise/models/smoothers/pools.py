"""Pools what belongs to the equal rows of a matrix."""

from typing import Annotated, NamedTuple

import numpy as np

from leastwise.numerics.extended import Floats, Indices
from leastwise.store.fields import Array


class Pool(NamedTuple):
    """For each group: its observations, their total weight, and their mean and centred squares for each target."""

    counts: Annotated[Floats, Array("groups", finite=True)]
    weights: Annotated[Floats, Array("groups", finite=True)]
    means: Annotated[Floats, Array("groups", "targets", finite=True)]
    squares: Annotated[Floats, Array("groups", "targets", finite=True)]

    def merged(self, codes: Indices, firsts: Indices) -> "Pool":
        """The groups that have one code, as one. See `distinct`."""
        if len(firsts) == len(codes):
            return self

        def total(values: Floats) -> Floats:
            return np.column_stack([np.bincount(codes, column) for column in values.T])

        counts, weights = total(np.column_stack([self.counts, self.weights])).T
        own, means = self.weights[:, None], self.means[firsts]
        for _ in range(2):  # the second round takes up the first one's rounding
            means = means + total(own * (self.means - means[codes])) / weights[:, None]
        squares = total(self.squares + own * (self.means - means[codes]) ** 2)
        return Pool(counts, weights, means, squares)
