"""What the plots need of any number of rows, in bounded memory: histograms of all, a sample, and the outermost."""

from typing import NamedTuple

import numpy as np

from leastwise.numerics.extended import Floats, Indices

POSITION, FITTED, RESIDUAL, LEVERAGE, COOK = range(5)  # the rows of a table of points
SAMPLED = 2_500

_OUTERMOST = 50
_BINS = 2_048


class Sketch(NamedTuple):
    """Residuals are standardised: each is divided by its own standard deviation under the model."""

    sample: Floats
    outermost: Floats  # the rows with the largest residuals, leverages and Cook's distances
    residuals: Floats  # for each bin of residuals: the count, and their sum
    trend: Floats  # for each bin of fitted values: the count, their sum, and the sums of residuals and their squares

    @staticmethod
    def of(points: Floats, scaled: Floats, counts: Floats | None, share: float) -> "Sketch":
        """`scaled` is the fitted values at a size of about one, and `share` how much of a block to sample."""

        def histogram(by: Floats, *values: Floats) -> Floats:
            # Bins widen away from zero, so that no range has to be known beforehand.
            bins = ((by / (4 + np.abs(by)) + 1) * (_BINS / 2 - 0.5)).astype(np.intp)
            weighted = values if counts is None else [own * counts for own in values]
            return np.array([np.bincount(bins, own, _BINS) for own in (counts, *weighted)], float)

        residual = points[RESIDUAL]
        return Sketch(
            _sampled(points[:, _lots(points) <= share]),
            _outermost(points),
            histogram(residual, residual),
            histogram(scaled, points[FITTED], residual, residual**2),
        )

    def merged(self, other: "Sketch") -> "Sketch":
        outermost = np.hstack([self.outermost, other.outermost])
        return Sketch(
            _sampled(np.hstack([self.sample, other.sample])),
            _outermost(outermost) if outermost.shape[1] > SAMPLED else outermost,
            self.residuals + other.residuals,
            self.trend + other.trend,
        )

    def points(self) -> Floats:
        both = np.hstack([self.sample, _outermost(self.outermost)])
        return both[:, np.unique(both[POSITION], return_index=True)[1]]

    def quantiles(self) -> tuple[Floats, Floats]:
        """For each bin that has any: the share of all residuals that lie below its middle, and their mean."""
        counts, sums = self.residuals[:, self.residuals[0] > 0]
        return (counts.cumsum() - counts / 2) / counts.sum(), sums / counts

    def bands(self, count: int) -> Floats:
        """The mean fitted value, residual and squared residual of up to `count` groups of about equal size."""
        bins = self.trend[:, self.trend[0] > 0]
        groups = ((bins[0].cumsum() - bins[0] / 2) / bins[0].sum() * count).astype(int)
        pooled = np.add.reduceat(bins, np.unique(groups, return_index=True)[1], axis=1)
        return pooled[1:] / pooled[0]


def _lots(points: Floats) -> Floats:
    """A number from 0 to 1 that a row's position alone decides, and that follows no period of the input."""
    mixed = (points[POSITION].astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)).view(np.int64) * 2.0**-53


def _largest(values: Floats, count: int) -> Indices:
    return np.argpartition(values, -count)[-count:] if len(values) > count else np.arange(len(values))


def _sampled(points: Floats) -> Floats:
    return points[:, _largest(-_lots(points), SAMPLED)] if points.shape[1] > SAMPLED else points


def _outermost(points: Floats) -> Floats:
    sizes = (np.abs(points[RESIDUAL]), points[LEVERAGE], points[COOK])
    return points[:, np.unique(np.concatenate([_largest(size, _OUTERMOST) for size in sizes]))]
