"""The within transformation, from moments: what fixed effects leave of the columns' products, and of any rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block, Mask
from leastwise.design.design import CONSTANT, Design, Key
from leastwise.design.ids import Codes, LevelIndex
from leastwise.moments.level_sums import LevelSums, Meetings, exactly_shifted
from leastwise.numerics.extended import EXTENDED_ROUNDING, ROUNDING, Floats, two_sum
from leastwise.numerics.level_rows import add_rows, crossed, in_parts, plus, subtract_rows
from leastwise.numerics.threads import ordered_map, serial_blas
from leastwise.solvers.absorbing import Absorber, between_squares
from leastwise.solvers.products import Products

Combiner = Callable[[Block, Sequence[Codes]], Floats]  # of a block, and its rows' levels of each effect

_MOST_ROUNDS = 6


def read_level_sums(rows: Dataset, extended: bool) -> LevelSums:
    """One pass."""
    summarise = partial(LevelSums.of, rows.design, extended, not rows.source.in_memory)
    sums = rows.reduce(summarise) if rows.source.distributed else reduce(LevelSums.include, rows.map(summarise))
    many = sums.scatter.rows > 100_000 and rows.source.in_memory  # otherwise threads cost time, or too much memory
    list((ordered_map if many else map)(sums.join, iter(sums.meetings)))
    return sums


class Centring(NamedTuple):
    """What is taken from the columns: a shift and, for each fixed effect, a row for each level. It pickles."""

    design: Design
    keys: tuple[Key, ...]  # of the columns; the first is the constant
    shift: Floats
    indexes: Sequence[LevelIndex] = ()
    effects: Sequence[Floats] = ()  # (parts, levels, columns)

    def combining(self, matrix: Floats) -> Combiner:
        """The function that gives a block's centred columns times a matrix."""
        if self.effects and len(self.effects[0]) == 2:
            return partial(_combined_exactly, self, matrix)
        return partial(_combined, self._replace(effects=[own[0] @ matrix for own in self.effects], indexes=()), matrix)

    def places(self, block: Block) -> list[int]:
        """Of a block's columns among these; -1 for one that is not."""
        index = {key: i for i, key in enumerate(self.keys)}
        return [index.get(key, -1) for key in (*self.design.dense_keys, *block.keys)]


def _combined(centring: Centring, matrix: Floats, block: Block, codes: Sequence[Codes]) -> Floats:
    places = centring.places(block)
    shift, matrix = np.append(centring.shift, 0.0)[places], np.pad(matrix, ((0, 1), (0, 0)))[places]
    values = block.times(shift[: block.dense.width], matrix)
    for table, own in zip(centring.effects, codes, strict=True):
        subtract_rows(values, table, own)
    return values


def _combined_exactly(centring: Centring, matrix: Floats, block: Block, codes: Sequence[Codes]) -> Floats:
    """Where the effects explain nearly all of a column, they are subtracted before anything is rounded."""
    places, values = np.array(centring.places(block)), np.zeros((2, block.length, len(centring.keys)))
    shifted = exactly_shifted(block, np.append(centring.shift, 0.0)[places])
    values[:, :, places[places >= 0]] = shifted[:, :, places >= 0]
    for table, own in zip(centring.effects, codes, strict=True):
        add_rows(values, np.arange(block.length), in_parts(np.full(block.length, -1.0), 2), table, own)
    return np.asarray(values[0] @ matrix)


@dataclass(frozen=True, eq=False)
class Within:
    """The columns of a design, regressed on its fixed effects."""

    sums: LevelSums
    absorber: Absorber
    centring: Centring
    products: Products  # of what the effects leave; the constant's are zero
    total: Products  # before they are taken out

    @staticmethod
    def of(sums: LevelSums) -> "Within":
        """G - B'A - A'R, with R = B - C A, is off by only the square of the error in the effects A."""
        design, sizes, extended = sums.design, sums.sizes, sums.scatter.extended
        total = Products.of(sums.scatter.about(sums.shift), design)
        right = [own[:, :size] for own, size in zip(sums.sums, sizes, strict=True)]
        meetings = {pair: pieces[0] for pair, pieces in sums.meetings.items()}
        pairs = {(f, g): own.matrix((sizes[f], sizes[g])) for (f, g), own in meetings.items()}
        absorber = Absorber([own[0, :, 0].copy() for own in right], pairs)
        with serial_blas():
            solver = _solve_exactly if extended else _solve
            effects, left, explained, shortfall = solver(absorber, right, meetings, total.sums[0].diagonal())
            taken = reduce(plus, map(crossed, effects, right))
            taken[0] += sum((effects[f][0].T @ own for f, own in left.items()), np.zeros_like(taken[0]))
        taken = in_parts(taken[0], 2) if len(taken) == 1 else np.array(two_sum(*taken))
        products = plus(total.sums, -plus(taken, taken.transpose(0, 2, 1)) / 2)
        products[:, 0] = products[:, :, 0] = 0.0
        rounding, squares = EXTENDED_ROUNDING if extended else ROUNDING, total.sums[0].diagonal()
        noise = total.noise + shortfall
        for own, additions, size in zip(explained, sums.roundings, sizes, strict=True):
            # An error in a level's sum counts in proportion to the level's effect.
            rate = rounding * (8 + additions / 4 + (size / 32 if extended else size**0.5 / 8))
            noise = noise + rate * (own + np.sqrt(own) * np.sqrt(squares) + squares / 16)
        centring = Centring(design, total.keys, total.shift, sums.indexes[: len(sizes)], effects)
        within = total._replace(sums=products, noise=noise, shift=np.zeros_like(total.shift))
        return Within(sums, absorber, centring, within, total)

    @cached_property
    def explained(self) -> Mask:
        """Which columns the effects leave nothing of."""
        own = self.products
        return np.asarray(own.sums[0].diagonal() <= own.noise + (12 * own.size * own.rounding) ** 2)

    def explainers(self, key: Key) -> list[int]:
        """The effects that explain a column: the first that does so alone, or else all that take part."""
        assert key != CONSTANT
        column, weights = self.products.keys.index(key), self.absorber.weights
        squares, blur = self.total.sums[0, column, column], 12 * (self.total.size * self.total.rounding)[column]
        for f, (sums, own) in enumerate(zip(self.sums.sums, weights, strict=True)):
            if squares - between_squares(sums[0, : len(own), column, None], own)[0] <= 1e-12 * squares + blur**2:
                return [f]
        effects = [own[0, :, column] for own in self.centring.effects]
        spreads = [w @ np.square(own - own @ w / w.sum()) for own, w in zip(effects, weights, strict=True)]
        return [f for f, spread in enumerate(spreads) if spread > 1e-20 * squares]


class _Effects(NamedTuple):
    effects: list[Floats]  # in parts
    left: dict[int, Floats]  # B - C A, for the factors that have any
    explained: list[Floats]  # by factor and column: the effects' weighted sum of squares
    shortfall: Floats  # see `Absorber.shortfall`


def _judged(absorber: Absorber, effects: list[Floats], left: dict[int, Floats]) -> _Effects:
    weights = absorber.weights
    explained = [np.einsum("i,ij,ij->j", w, own[0], own[0]) for own, w in zip(effects, weights, strict=True)]
    none = np.zeros_like(explained[0])
    residuals = sum((between_squares(own, weights[f]) for f, own in left.items()), none)
    return _Effects(effects, left, explained, absorber.shortfall(residuals, sum(explained, none)))


def _solve(absorber: Absorber, right: list[Floats], _: dict[tuple[int, int], Meetings], __: Floats) -> _Effects:
    effects, left = absorber.solve_with_residuals([own[0] for own in right])
    return _judged(absorber, [own[None] for own in effects], dict(zip(absorber.others, left, strict=True)))


def _solve_exactly(
    absorber: Absorber, right: list[Floats], meetings: dict[tuple[int, int], Meetings], squares: Floats
) -> _Effects:
    """Iterative refinement: each round solves in float64 for a residual that is worked out in extended precision."""
    effects, left, before = [np.zeros(own.shape) for own in right], right, np.full(len(squares), np.inf)
    for _ in range(_MOST_ROUNDS):
        steps = absorber.solve([own[0] for own in left], 1e-10)
        effects = [plus(own, in_parts(step, 2)) for own, step in zip(effects, steps, strict=True)]
        left = [own.copy() for own in right]
        for own, sums, solved in zip(left, right, effects, strict=True):
            add_rows(own, levels := np.arange(own.shape[1]), -sums[:, :, 0], solved, levels)
        for (f, g), pairs in meetings.items():
            weights = -(in_parts(pairs.counts, 2) if pairs.weights is None else pairs.weights)
            add_rows(left[f], pairs.first, weights, effects[g], pairs.second)
            add_rows(left[g], pairs.second, weights, effects[f], pairs.first)
        found = _judged(absorber, effects, {f: own[0] for f, own in enumerate(left)})
        # The rows' own residuals need the effects themselves, whose error is the root of the shortfall.
        if ((found.shortfall <= 1e-44 * squares) | (found.shortfall > before / 100)).all():
            break
        before = found.shortfall
    return found
