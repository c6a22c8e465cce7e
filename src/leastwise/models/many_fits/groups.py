"""`lw.fit_by`: a least-squares fit for each group, from one pass over the rows."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce
from itertools import compress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Unpack

import numpy as np

from leastwise.dataset.dataset import Dataset, Summed
from leastwise.dataset.prepare import LinearOptions, prepare
from leastwise.design.blocks import Block
from leastwise.design.design import Design, Key, Role
from leastwise.design.ids import LevelIndex, distinct, some_labels
from leastwise.design.layout import Layout
from leastwise.design.new_rows import Unseen, for_rows
from leastwise.design.saved import IndexCodec
from leastwise.design.typed_levels import level_ranks, typed_column
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import DataError, OptionError, listing
from leastwise.inference.estimates import ratio
from leastwise.inference.sandwich import Classical
from leastwise.models.least_squares.model import Fit
from leastwise.models.least_squares.result import warn_of_digits
from leastwise.models.many_fits import shared
from leastwise.moments.scatter import Scatter
from leastwise.numerics.batch import PRESENT, RANK, RSS, Answers, Batch, N, entry, problem_seconds, sum_noise
from leastwise.numerics.distributions import t_reach, t_tails
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import run_kernel
from leastwise.numerics.outer_sums import ROW_SECONDS, SetSums, merge_groups, solve_groups, sum_groups
from leastwise.numerics.sparse import Pairs
from leastwise.numerics.threads import ordered_map
from leastwise.results.model import Model
from leastwise.results.prediction import BROKEN_RELATION, Predictor
from leastwise.results.summary import term_rows
from leastwise.sources.inputs import Data, Values
from leastwise.sources.table import Levels, label_of
from leastwise.store.archive import require
from leastwise.store.fields import Array

if TYPE_CHECKING:
    import polars as pl

_TOGETHER = 4096  # groups that one thread solves at a time
_REMEDY = "Use fewer terms, or fit some of the groups at a time with where=."


def fit_by(data: Data, target: Values = None, *, by: Values, **options: Unpack[LinearOptions]) -> "GroupFits":
    """Fit the same model to each group of rows, with classical standard errors.

    Args:
        by: The column that gives each row's group, a list of up to three, or an array.
        options: `intercept`, `weights`, `counts`, `missing`, `where` and `client`, as in `lw.fit`.

    Example:
        >>> import leastwise as lw
        >>> rows = {"firm": list("aaabbb"), "x": [1, 2, 3, 1, 2, 3], "y": [2, 4, 7, 9, 8, 6]}
        >>> fits = lw.fit_by(rows, "y ~ x", by="firm")
        >>> fits.coef[:, 1].round(6).tolist(), round(fits["b"].r2, 3)
        ([2.5, -1.5], 0.964)
    """
    if by is None or (isinstance(by, list | tuple) and not by):
        raise OptionError("by takes the name of the column that gives each row's group.")
    rows = prepare(data, target, roles={Role.GROUP: by}, offsets="subtracted", **options)
    shared.require_one_target(rows.design, "fit_by")
    fits = _read(rows)
    warn_of_digits(fits.digits)
    return fits


class _BlockGroups(NamedTuple):
    """The groups of one block."""

    groups: list[Levels]  # a row for each
    keys: list[Key]  # of its columns after the dense ones
    sums: SetSums
    log_weights: Floats


def _groups_in(design: Design, block: Block) -> tuple[list[Levels], Indices]:
    """The groups of the block's table, with those that have no complete row, and the group of each of its own rows."""
    columns = [block.factors.levels(factor) for factor in design.roles[Role.GROUP]]
    if block.kept is not None:
        named = reduce(operator.and_, [column.codes >= 0 for column in columns])
        columns = [Levels(codes[named], labels) for codes, labels in columns]
    if len(columns) == 1:
        present, codes = distinct(columns[0].codes.astype(np.int64))
        groups = [Levels(np.arange(len(present), dtype=np.int32), some_labels(columns[0].labels, present))]
    else:
        codes = (index := LevelIndex(len(columns))).add(columns)
        groups = index.columns()
    return groups, (codes if block.kept is None else codes[block.kept[named]]).astype(np.int64)


def _sum_block(design: Design, block: Block) -> _BlockGroups:
    (groups, codes), data = _groups_in(design, block), shared.observations(block)
    count, width = len(groups[0].codes), data.values.shape[1]
    shared.require_room(width, count * width**2, _REMEDY)
    sums = SetSums.zeros(count, width)
    run_kernel(
        sum_groups, ROW_SECONDS * len(codes), data, codes, shared.shifted_columns(design, block.dense.width), sums
    )
    logs = np.zeros(count)
    if (each := block.log_weights) is not None:
        logs += np.bincount(codes, each, count)
    return _BlockGroups(groups, block.keys, sums, logs)


def _merged(total: SetSums, groups: Indices, columns: Indices, part: SetSums) -> SetSums:
    run_kernel(merge_groups, 3e-5 * part.triangles.size, total, groups, columns, part)
    return total


def _grown(values: Floats, like: Floats) -> Floats:
    """Zeros, with the values in their first corner."""
    like[tuple(map(slice, values.shape))] = values
    return like


def _read(rows: Dataset) -> "GroupFits":
    design = rows.design
    index, dense = LevelIndex(len(design.roles[Role.GROUP])), len(design.dense_keys)
    places: dict[Key, int] = {}  # of the levels' columns, as they are met
    total, logs = SetSums.zeros(0, dense), np.zeros(0)
    for part in rows.map(partial(_sum_block, design), rows=shared.block_rows(design), empty=True):
        groups = index.add(part.groups).astype(np.int64)
        columns = np.array([*range(dense), *(places.setdefault(key, dense + len(places)) for key in part.keys)])
        width = dense + len(places)
        if len(index) > len(logs) or width > total.shifts.shape[1]:
            shared.require_room(width, len(index) * width**2, _REMEDY)
            count = max(len(index), len(logs) + len(logs) // 2 * (len(index) > len(logs)))
            total, logs = SetSums(*map(_grown, total, SetSums.zeros(count, width))), _grown(logs, np.zeros(count))
        _merged(total, groups, columns, part.sums)
        logs[groups] += part.log_weights
    layout, count = rows.layout, len(index)
    total, logs = SetSums(*(own[:count] for own in total)), logs[:count]
    order, keys = _natural_order(design, index), _all_keys(layout)
    if list(places) != keys[dense:] or (np.diff(order) < 0).any():
        shared.require_room(len(keys), count * len(keys) ** 2, _REMEDY)
        columns = np.array([*range(dense), *map(keys.index, places)])
        total = _merged(SetSums.zeros(count, len(keys)), np.argsort(order), columns, total)
        index, logs = (
            LevelIndex.in_order([Levels(own.codes[order], own.labels) for own in index.columns()]),
            logs[order],
        )
    shared.require_range(total.triangles[:, 0, [entry(j, j) for j in range(len(keys))]])
    return GroupFits(layout, rows.training, [index], *total, logs)


def _natural_order(design: Design, index: LevelIndex) -> Indices:
    return np.lexsort(list(map(partial(level_ranks, design), design.roles[Role.GROUP], index.columns()))[::-1])


def _all_keys(layout: Layout) -> list[Key]:
    """The columns of the sums: the dense ones, and then one for every level, baselines too."""
    design = layout.design
    coded = (key for term in design.coded_terms for key, _ in design.columns_of(term, layout.levels))
    return [*design.dense_keys, *coded, *design.sparse_keys]


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(Model):
    """A fit for each group. `fits[group]` is that group's `Fit`, and arrays have a row for each of `groups`.

    Example:
        >>> import leastwise as lw
        >>> fits = lw.fit_by({"g": [1, 1, 1, 2], "x": [1, 2, 3, 1], "y": [2, 4, 7, 9]}, "y ~ x", by="g")
        >>> fits.groups, fits.reasons
        ([1, 2], [None, 'too few rows'])
    """

    indexes: Annotated[Sequence[LevelIndex], IndexCodec()]
    triangles: Annotated[Floats, Array("levels", 2, "entries", finite=True)]
    shifts: Annotated[Floats, Array("levels", "columns", finite=True)]
    sizes: Annotated[Floats, Array("levels", 2, finite=True)]
    log_weights: Annotated[Floats, Array("levels", finite=True)]

    kind = "groups"
    method = "Least squares by group"
    reported = "by groups terms coef std_error r2 reasons digits"

    @cached_property
    def _answers(self) -> Answers:
        layout, count, variables = self.layout, len(self), shared.variables_of(self.layout)
        keys, answers = _all_keys(layout), Answers.empty(count, layout.size, True)
        own = [keys.index(layout.keys[place]) for place in variables.places[1:]]
        columns = np.array([0, *own, len(layout.design.dense_keys) - 1])
        sums, seconds = SetSums(self.triangles, self.shifts, self.sizes), count * problem_seconds(len(columns))

        def solve(start: int) -> None:
            batch, stop = Batch.empty(len(columns)), min(start + _TOGETHER, count)
            run_kernel(solve_groups, seconds, sums, start, stop, columns, variables, batch, answers)

        list(ordered_map(solve, iter(range(0, count, _TOGETHER))))
        for values in (answers.coef, answers.std_error, answers.centre, answers.statistics[:, RSS]):
            values[self.sizes[:, 0] == 0] = np.nan
        return answers

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.groups)

    @property
    def by(self) -> list[str]:
        return [factor.name for factor in self.layout.design.roles[Role.GROUP]]

    def _group_columns(self) -> "list[pl.Series]":
        design = self.layout.design
        return list(map(partial(typed_column, design), design.roles[Role.GROUP], self.indexes[0].columns()))

    @property
    def groups(self) -> list[Any]:
        """In order. With several columns, each is a tuple."""
        first, *others = (column.to_list() for column in self._group_columns())
        return list(zip(first, *others, strict=True)) if others else first

    @property
    def terms(self) -> list[str]:
        return list(self.layout.names)

    @property
    def coef(self) -> Floats:
        return self._answers.coef.copy()

    @property
    def std_error(self) -> Floats:
        return self._answers.std_error.copy()

    @property
    def r2(self) -> Floats:
        return shared.explained_share(self._answers)

    @property
    def digits(self) -> float:
        """How many digits the arithmetic assures, in the group where they are fewest."""
        return shared.fewest_digits(self._answers)

    @property
    def reasons(self) -> list[str | None]:
        """Why a group has a NaN among its estimates or standard errors; None if it has none."""
        answers, reasons = self._answers, list[str | None]([None] * len(self))
        rows, statistics = self.sizes[:, 0], answers.statistics

        levels, keys = self.layout.levels, _all_keys(self.layout)
        mains = [(term[0], label) for term in self.layout.spans if len(term) == 1 for label in levels.get(term[0], ())]
        places = [keys.index(self.layout.design.key((factor,), (label,))) for factor, label in mains]
        absent = self.triangles[:, 0, [entry(place, place) for place in places]] == 0

        @lru_cache(maxsize=4096)
        def aliased(unknown: bytes, lacking: bytes) -> str:
            names, parts = [term for term, gone in zip(self.terms, unknown, strict=True) if gone], []
            for factor in dict.fromkeys(factor for factor, _ in compress(mains, lacking)):
                gone = [label for own, label in compress(mains, lacking) if own == factor]
                first = next(label for label in levels[factor] if label not in gone)
                moved = first != levels[factor][0] and f"{factor.name}[{first}]" in names
                parts.append(
                    f"no rows with {factor.name} = {', '.join(gone)}" + f", so the baseline is {first}" * moved
                )
                names = [name for name in names if name not in {f"{factor.name}[{own}]" for own in [*gone, first]}]
            return "; ".join(parts + [f"collinear or constant: {', '.join(names)}"] * bool(names))

        for i in np.flatnonzero(np.isnan(answers.std_error).any(axis=1)).tolist():
            if rows[i] < max(statistics[i, PRESENT], 1):
                reasons[i] = "too few rows" if rows[i] else "no complete rows"
            elif statistics[i, RANK] < self.layout.size:
                reasons[i] = aliased(np.isnan(answers.coef[i]).tobytes(), absent[i].tobytes())
            else:
                reasons[i] = "too few rows for standard errors"
        return reasons

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each group and term: estimate, std_error, t, p and limits; and the group's n, r2 and reason."""
        import polars as pl

        coef, error, statistics, *_ = self._answers
        freedom = np.where(statistics[:, N] > statistics[:, RANK], statistics[:, N] - statistics[:, RANK], np.nan)
        known, which = np.unique(freedom, return_inverse=True)
        reach, t = np.array([t_reach(level, own) for own in known])[which, None] * error, ratio(coef, error)
        numbers = {"estimate": coef, "std_error": error, "t": t, "p": t_tails(t, freedom[:, None])}
        numbers |= {"lower": coef - reach, "upper": coef + reach}
        group, term = np.divmod(np.arange(coef.size), self.layout.size)
        whole: dict[str, Any] = {
            "n": statistics[:, N].astype(np.int64),
            "r2": self.r2,
            "reason": pl.Series(self.reasons, dtype=pl.String),
        }
        own = {"term": pl.Series(self.terms).gather(term), **{name: values.ravel() for name, values in numbers.items()}}
        own |= {name: pl.Series(values).gather(group) for name, values in whole.items()}
        labels = {("by_" * (one.name in own) + one.name): one.gather(group) for one in self._group_columns()}
        return pl.DataFrame(labels | own)

    def __getitem__(self, group: Any) -> Fit:
        """The fit of one group, as `lw.fit` would give it on those rows."""
        parts, one = group if isinstance(group, tuple) else (group,), np.zeros(1, np.int32)
        columns = [Levels(one, [label_of(part)]) for part in parts]
        at = int(self.indexes[0].find(columns)[0]) if len(parts) == len(self.by) else -1
        if at < 0:
            raise UnknownGroup(f"There is no group {group!r}. The groups are {listing(list(map(str, self.groups)))}.")
        if not self.sizes[at, 0]:
            raise DataError(f"Group {group!r} has no complete rows, and so no fit.")
        scatter, design = self._scatter(at), self.layout.design
        had = {part for key in scatter.sparse_keys for part in key}
        levels = {}
        for factor, labels in self.layout.levels.items():  # a factor with one level here keeps all, and is aliased
            own = [label for label in labels if (design.identities[factor], label) in had]
            levels[factor] = own if len(own) > 1 else labels
        design = replace(design, roles={})
        return Fit.of(Summed(design, scatter, layout=Layout(design, levels)), Classical())

    def _scatter(self, at: int) -> Scatter:
        keys, dense, (rows, n) = _all_keys(self.layout), len(self.layout.design.dense_keys), self.sizes[at]
        square, (i, j) = np.zeros((2, len(keys), len(keys))), np.tril_indices(len(keys))
        square[:, i, j] = square[:, j, i] = self.triangles[at]
        kept = np.flatnonzero((square[0].diagonal() > 0) | (np.arange(len(keys)) < dense))
        square = square[:, kept[:, None], kept]
        i, j = (own + dense for own in np.nonzero(np.tril(square[0, dense:, dense:])))
        sums, noise = square[:, :, :dense].copy(), sum_noise(rows) * square[0].diagonal()
        own, shift = tuple(keys[k] for k in kept), self.shifts[at, :dense].copy()
        totals = int(rows), int(n), float(self.log_weights[at])
        return Scatter(own, shift, sums, Pairs(i, j, np.ascontiguousarray(square[:, i, j])), noise, True, *totals)

    def _predictor(self) -> Predictor:
        plain, answers = for_rows(self.layout, False), self._answers
        layout = Layout(replace(plain.design, roles={Role.GROUP: self.layout.design.roles[Role.GROUP]}), plain.levels)
        shifts, dense = np.zeros(answers.coef.shape), self.layout.dense
        shifts[:, dense[dense >= 0]] = self.shifts[:, np.flatnonzero(dense >= 0)]
        rules = _GroupRules(layout, self.indexes[0], shifts, np.nan_to_num(answers.coef), answers.centre, answers.probe)
        return Predictor(layout, rules.evaluate, 1, doubt=BROKEN_RELATION, unseen=rules.unseen)

    def _opening(self, full: bool) -> list[str]:
        sizes = self.sizes[:, 1]
        line = f"{len(self):,} groups by {', '.join(self.by)}, of {int(sizes.min()):,} to {int(sizes.max()):,} rows"
        return [*super()._opening(full), line]

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        coef, names = self._answers.coef, self.terms
        rows = term_rows(self.layout, lambda i: [names[i], *shared.spread_cells(coef[:, i])], full)
        counts = Counter(reason for reason in self.reasons if reason).most_common(None if full else 5)
        lines = [f"{count:,} group{'s have' if count > 1 else ' has'} NaN: {reason}." for reason, count in counts]
        return [Grid(["term", "groups", *shared.SPREAD], rows, narrow=not full), lines]

    def _closing(self, full: bool) -> list[str]:
        known = self.r2[~np.isnan(self.r2)]
        median = f"Median R² {number(float(np.median(known)), 4)}. " if len(known) else ""
        return [
            f"{median}Standard errors: classical. The arithmetic assures {int(self.digits)} digits.",
            "table() (-o) has each group's estimates.",
        ]

    def _check(self) -> None:
        super()._check()
        width, factors = len(_all_keys(self.layout)), self.layout.design.roles.get(Role.GROUP, ())
        require(self.shifts.shape[1] == width and self.triangles.shape[2] == entry(width, 0), "its sizes differ")
        require([len(index.singles) for index in self.indexes] == [len(factors)] and len(self) > 0, "it has no groups")
        require(len(self.targets) == 1 and bool((self.sizes >= 0).all()), "its counts are negative")


class UnknownGroup(DataError, KeyError):
    __str__ = DataError.__str__


class _GroupRules(NamedTuple):
    """What predicts a row by its own group's fit."""

    layout: Layout
    groups: LevelIndex
    shifts: Floats
    coef: Floats
    centre: Floats
    probe: Floats

    def _find(self, block: Block) -> Indices:
        return self.groups.find([block.levels[f] for f in self.layout.design.roles[Role.GROUP]]).astype(np.int64)

    def evaluate(self, block: Block) -> Floats:
        layout, group = self.layout, self._find(block)
        first, columns = int(layout.intercept), np.zeros((block.length, layout.size))
        layout.fill(columns[:, first:], block)
        columns -= self.shifts[group]
        for j, column in enumerate(block.low.columns if block.low else ()):
            columns[:, layout.dense[column]] += block.low.dense[:, j]  # type: ignore[union-attr]
        fitted = np.einsum("ij,ij->i", columns, self.coef[group]) + self.centre[group]
        fitted[group < 0] = np.nan
        columns[:, :first] = 1.0
        doubt = np.einsum("ij,ij->i", columns, self.probe[group]) * ~np.isnan(fitted)
        return np.column_stack([fitted if block.offset is None else fitted + block.offset, doubt])

    def unseen(self, block: Block) -> Unseen:
        factors = self.layout.design.roles[Role.GROUP]
        places, labels = block.take(np.flatnonzero(self._find(block) < 0)).cells(factors)
        name, counts = ":".join(factor.name for factor in factors), np.bincount(places).tolist()
        return Counter({(name, ":".join(own)): n for own, n in zip(labels, counts, strict=True)})
