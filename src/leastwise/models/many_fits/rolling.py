"""`lw.rolling`: a least-squares fit for each row, on a window of the rows up to it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from leastwise.dataset.dataset import Dataset, Training
from leastwise.dataset.prepare import Arguments, LinearOptions, bind, dataset_of
from leastwise.design.blocks import Block
from leastwise.design.design import Design, Key, Role
from leastwise.design.formula import Factor
from leastwise.design.ids import LevelIndex
from leastwise.design.layout import Layout
from leastwise.design.time_order import chronological, require_time_order
from leastwise.design.typed_levels import typed_column, typed_times
from leastwise.display.report import Grid, Report, Summarises
from leastwise.errors import DataError, FormulaError, OptionError
from leastwise.models.least_squares.result import warn_of_digits
from leastwise.models.many_fits import shared
from leastwise.models.many_fits.windows import Reach, Window, bounds
from leastwise.numerics.batch import RANK, Answers, Batch, N, Variables, problem_seconds
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import run_kernel
from leastwise.numerics.outer_sums import ROW_SECONDS, Observations, Windows, padded, solve_windows, stretches
from leastwise.numerics.threads import ordered_map
from leastwise.results.summary import brief, design_notes, rows_line, term_rows, title_line
from leastwise.sources.inputs import Data, Values
from leastwise.sources.source import require_repeatable
from leastwise.sources.table import Kind, Levels
from leastwise.store.atomic import StrPath

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot

_TOGETHER = 32_768  # windows that one thread solves at a time


def rolling(
    data: Data,
    target: Values = None,
    window: Window = 250,
    by: Values = None,
    time: Values = None,
    *,
    min_rows: int | None = None,
    **options: Unpack[LinearOptions],
) -> "RollingFits":
    """Fit the model again at each row, on a window that ends there. Standard errors are classical.

    Args:
        window: A number of rows; a span of `time`, such as "30d" or "6mo"; or "expanding" (or None) for all so far.
        by: The column that gives each row's group, or a list of up to three. A window stays within its group.
        time: The column that orders the rows. Without it, they are taken as they stand.
        min_rows: The fewest complete rows that give a fit. By default a window of rows must have reached its length.
        options: `intercept`, `weights`, `counts`, `where` and `client`, as in `lw.fit`.

    Example:
        >>> import leastwise as lw
        >>> lw.rolling({"x": [1, 2, 3, 4], "y": [3, 5, 6, 10]}, "y ~ x", window=3).coef[:, 1].round(6).tolist()
        [nan, nan, 1.5, 2.5]
    """
    reach = Reach.of(window)
    if min_rows is not None and not (isinstance(min_rows, int | np.integer) and min_rows > 0):
        raise OptionError(f"min_rows={min_rows!r} must be a whole number above zero.")
    if reach.unit == "rows" and (min_rows or 0) > reach.amount:
        raise OptionError(f"min_rows={min_rows} is more than a window of {reach.label} holds. Lower it.")
    given: dict[str, Any] = {**options, "roles": {Role.GROUP: by, Role.TIME: time}, "offsets": "subtracted"}
    intercept = given.pop("intercept", True)
    source, design = bind(data, target, Arguments(**given), intercept)
    shared.require_one_target(design, "rolling")
    _refuse_hindsight(design)
    clock = next(iter(design.roles.get(Role.TIME, ())), None)
    column = design.schema[clock.columns[0]] if clock else None
    reach = reach.measured_by(clock.name if clock else None, column)
    if column and column.kind not in (Kind.TEXT, Kind.CATEGORY):
        design = replace(design, roles={Role.CLOCK if r is Role.TIME else r: own for r, own in design.roles.items()})
    rows = dataset_of(source, design)
    if type(rows) is not Dataset:
        require_repeatable(source, "rolling")
    if not clock and by is None and source.repeatable:
        require_time_order(source, design, "rolling", "Give time={name!r} (--time).")
    fits = _fit(rows, reach, min_rows)
    warn_of_digits(fits.digits)
    return fits


def _refuse_hindsight(design: Design) -> None:
    if design.keep_missing:
        raise OptionError(
            'missing="indicator" fills gaps from later rows too, which a window must not see. Leave it out.'
        )
    for factor in design.lacking:
        raise FormulaError(
            f"{factor.name} is learnt from the whole column, and a window must not see later rows. Use the column as "
            f"it is, or give {factor.lacks}."
        )


class _TableRows(NamedTuple):
    """One table's rows. `data` has only the complete ones."""

    data: Observations
    keys: list[Key]
    complete: NDArray[np.bool_]
    labels: dict[Factor, Levels]  # of the groups, and of a time that is text
    times: Floats


def _part_of(design: Design, block: Block) -> _TableRows:
    complete = np.ones(block.length, bool) if block.kept is None else block.kept
    times = [np.array(block.factors.numbers(clock), np.float64) for clock in design.roles.get(Role.CLOCK, ())]
    labels = {factor: block.factors.levels(factor) for factor in design.groupings}
    data = shared.observations(block)
    shared.require_range(np.einsum("ij,ij", data.values, data.values))
    return _TableRows(data, block.keys, complete, labels, times[0] if times else np.empty(0))


def _joined_levels(parts: list[_TableRows], factor: Factor) -> Levels:
    """One column for all the rows, with -1 for a gap."""
    index, codes = LevelIndex(1), []
    for own, labels in (part.labels[factor] for part in parts):
        codes.append(np.r_[index.add([Levels(np.arange(len(labels), dtype=np.int32), labels)]), -1][own])
    places, labels = index.columns()[0]
    return Levels(np.r_[places, -1][np.concatenate(codes)].astype(np.int32), labels)


def _joined_rows(parts: list[_TableRows], layout: Layout, variables: Variables) -> Observations:
    """The complete rows, with the columns [1, the variables, the target]. The parts are let go as they are copied."""
    design = layout.design
    wanted = [design.dense_keys[0], *(layout.keys[place] for place in variables.places[1:])]
    scale, counts = (np.concatenate([part.data[i] for part in parts]) for i in (2, 3))
    length, target = sum(len(part.data.values) for part in parts), len(design.dense_keys) - 1
    values = np.empty((length, len(wanted) + 1))
    low = np.empty((length * any(len(part.data.low) for part in parts), len(wanted) + 1))

    def copy(start: int, part: _TableRows) -> None:
        own, keys = part[:2]
        places = {key: i for i, key in enumerate([*design.dense_keys, *keys]) if i != target}
        columns = np.array([*(places.get(key, -1) for key in wanted), target])
        for out, source in ((values, own.values), (low, own.low)):
            plain = np.array_equal(columns, np.arange(source.shape[1]))
            out[start : start + len(source)] = source if plain else source[:, columns] * (columns >= 0)

    starts = np.cumsum([0, *(len(part.data.values) for part in parts[:-1])])
    list(ordered_map(lambda pair: copy(*pair), ((start, parts.pop(0)) for start in starts)))
    return Observations(values, low, scale, counts)


def _fit(rows: Dataset, reach: Reach, min_rows: int | None) -> "RollingFits":
    design = rows.design
    parts = list(rows.map(partial(_part_of, design), rows=shared.block_rows(design), empty=True))
    layout, complete = rows.layout, np.concatenate([part.complete for part in parts])
    labels = {factor: _joined_levels(parts, factor) for factor in design.groupings}
    times = np.concatenate([part.times for part in parts]) if Role.CLOCK in design.roles else None
    for clock in design.roles.get(Role.TIME, ()):
        ranks = np.argsort(chronological(design, clock, list(labels[clock].labels)))
        times = np.r_[ranks, np.nan][labels[clock].codes]
    if reach.unit == "rows" and reach.amount < layout.size:
        raise OptionError(f"A window of {reach.label} is too short for {layout.size} coefficients. Lengthen it.")
    variables, length = shared.variables_of(layout), len(complete)
    data = _joined_rows(parts, layout, variables)

    order, groups = _in_order([labels[factor] for factor in design.roles.get(Role.GROUP, ())], times, length)
    starts, stops = bounds(
        reach, groups, None if times is None else times[order], length if groups is None else len(groups)
    )
    if min_rows and reach.unit == "rows":
        starts = np.maximum(starts, bounds(Reach.of(None), groups, None, len(starts))[0])
    used, answered = starts >= 0, np.arange(length)[order]
    if not isinstance(order, slice):
        places = (complete.cumsum() - 1)[order][complete[order]]
        data = Observations(*(own.take(places, 0) if len(own) else own for own in data))
    if not complete.all():
        before = np.r_[0, complete[order].cumsum()]
        starts, stops = before[starts], before[stops]
    used &= stops - starts >= (min_rows or 1)
    answers = _solved(layout, variables, data, Windows(starts[used], stops[used], answered[used]), length)
    if np.isnan(answers.statistics[:, RANK]).all():
        raise DataError(f"No window of {reach.label} has enough rows. Shorten it, or lower min_rows (--min-rows).")
    return RollingFits(layout, rows.training, reach.label, answers, labels, times)


def _in_order(by: list[Levels], times: Floats | None, length: int) -> tuple[Any, Indices | None]:
    """The rows that have a group and a time, in order of those, and the group of each."""
    if not by and (times is None or (np.diff(times, prepend=times[:1]) >= 0).all()):
        return slice(None), None
    known = np.ones(length, bool) if times is None else ~np.isnan(times)
    for column in by:
        known &= column.codes >= 0
    order = np.flatnonzero(known)
    if times is not None:
        order = order[np.argsort(times[order], kind="stable")]
    groups = np.zeros(len(order), np.int32)
    if by:
        groups = LevelIndex(len(by)).add([Levels(codes[order], labels) for codes, labels in by])
    again = np.argsort(groups.astype(np.min_scalar_type(groups.max(initial=0))), kind="stable")
    return order[again], groups[again].astype(np.int64)


def _solved(layout: Layout, variables: Variables, data: Observations, windows: Windows, length: int) -> Answers:
    width, count = data.values.shape[1], len(windows.starts)
    answers, unanswered = Answers.empty(length, layout.size, False), np.ones(length, bool)
    unanswered[windows.row_of_answer] = False
    for values in answers[:3]:
        values[np.flatnonzero(unanswered)] = np.nan
    seconds = 2 * len(data.values) * ROW_SECONDS + count * problem_seconds(width)
    cuts = np.empty(count + 1, np.int64)
    cuts = cuts[: run_kernel(stretches, seconds, windows, cuts)]
    if not count:
        return answers
    depth = int((windows.starts[cuts[1:] - 1] - windows.starts[cuts[:-1]]).max()) + 1
    shared.require_room(width, depth * 2 * width * padded(width), "Use fewer terms, or a shorter window.")
    numeric = [i for i, place in enumerate(variables.places) if i and place in layout.dense]
    shifted = np.array([*numeric, width - 1] * layout.intercept, np.int64)
    data = data._replace(counts=np.r_[0.0, data.counts.cumsum()]) if len(data.counts) else data
    edges = np.unique(np.r_[np.searchsorted(cuts, np.arange(0, count, _TOGETHER)), len(cuts) - 1])

    def solve(i: int) -> None:
        own, kept = cuts[edges[i] : edges[i + 1] + 1], np.empty((depth, 2 * width * padded(width)))
        run_kernel(solve_windows, seconds, data, windows, own, shifted, variables, Batch.empty(width), kept, answers)

    list(ordered_map(solve, iter(range(len(edges) - 1))))
    for values in answers:
        values.flags.writeable = False
    return answers


@dataclass(frozen=True, eq=False, repr=False)
class RollingFits(Summarises):
    """A fit for each row of the input, in the input's order. A row whose window is too short has NaN.

    Example:
        >>> import leastwise as lw
        >>> lw.rolling({"x": [1, 2, 3], "y": [3, 5, 6]}, "y ~ x", "expanding").table().columns
        ['Intercept', 'x', 'Intercept_std_error', 'x_std_error', 'r2', 'n']
    """

    layout: Layout
    training: Training
    window: str
    _answers: Answers
    _labels: dict[Factor, Levels]
    _times: Floats | None

    @property
    def terms(self) -> list[str]:
        return list(self.layout.names)

    @property
    def coef(self) -> Floats:
        return self._answers.coef

    @property
    def std_error(self) -> Floats:
        return self._answers.std_error

    @property
    def r2(self) -> Floats:
        return shared.explained_share(self._answers)

    @property
    def n(self) -> Indices:
        """The observations in each row's window; zero if it has no fit."""
        return np.nan_to_num(self._answers.statistics[:, N]).astype(np.int64)

    @property
    def digits(self) -> float:
        """How many digits the arithmetic assures, in the window where they are fewest."""
        return shared.fewest_digits(self._answers)

    def _places(self) -> "list[pl.Series]":
        """Each row's groups, and then its time."""
        design = self.layout.design
        columns = [typed_column(design, factor, levels) for factor, levels in self._labels.items()]
        return columns + [
            typed_times(design, clock, np.asarray(self._times)) for clock in design.roles.get(Role.CLOCK, ())
        ]

    def table(self) -> "pl.DataFrame":
        """A row for each of the input's: its group and time, each term's estimate and standard error, r2 and n."""
        import polars as pl

        columns = [(own.name, own) for own in self._places()]
        columns += zip(self.terms, self.coef.T, strict=True)
        columns += zip((f"{term}_std_error" for term in self.terms), self.std_error.T, strict=True)
        frame: dict[str, Any] = {}
        for name, values in [*columns, ("r2", self.r2), ("n", self.n)]:
            while name in frame:  # as when the time is a term too
                name += "_fit"
            frame[name] = values
        return pl.DataFrame(frame)

    def to_dict(self) -> dict[str, Any]:
        names = ("window", "terms", "coef", "std_error", "r2", "n", "digits")
        return {"formula": self.layout.formula} | {name: getattr(self, name) for name in names}

    def summary(self, *, full: bool = False) -> Report:
        layout, roles, names = self.layout, self.layout.design.roles, self.terms
        line = f"Windows of {self.window}"
        if Role.GROUP in roles:
            line += f", within each {', '.join(factor.name for factor in roles[Role.GROUP])}"
        clock = roles.get(Role.CLOCK) or roles.get(Role.TIME)
        line += f", in order of {clock[0].name}" if clock else ", with the rows in the order that they stand"
        rows = term_rows(layout, lambda i: [names[i], *shared.spread_cells(self.coef[:, i])], full)
        closing = [f"Standard errors: classical. The arithmetic assures {int(self.digits)} digits."]
        closing += ["table() (-o) has each row's estimates.", *design_notes(layout)]
        return Report(
            [
                brief(
                    [title_line("Rolling least squares", layout.formula), rows_line(layout, self.training), line], full
                ),
                Grid(["term", "windows", *shared.SPREAD], rows, narrow=not full),
                [*brief(closing, full), *self.training.notes],
            ]
        )

    def plot(self, path: StrPath | None = None, level: float = 0.95) -> "Plot":
        """Draw up to eight coefficients over time, with a band or else a line for each of the first eight groups."""
        import polars as pl

        from leastwise.models.many_fits.plot import Series, rolling_figure

        places, grouped = self._places(), len(self.layout.design.roles.get(Role.GROUP, ()))
        time = places[-1] if len(places) > grouped else pl.Series("row", np.arange(1, len(self.coef) + 1))
        time = pl.Series(time.name, self._times, nan_to_null=True) if time.dtype == pl.String else time
        freedom = self._answers.statistics[:, N] - self._answers.statistics[:, RANK]
        series = Series(self.coef, self.std_error, freedom, places[:grouped], time)
        return rolling_figure(self.terms, series, level).saved(path, self.training.inputs)
