"""Numbers such as -999 that stand for a missing value, and were fitted as if they had been measured."""

import re
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.audit.check import Check, joined
from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.display.numbers import number
from leastwise.display.text import named
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import Summaries
from leastwise.sources.source import skipping_none
from leastwise.sources.table import Kind, Table

NAME = "missing_codes"
_KEPT = 12  # distinct values at each end of a column
_MOST_CODES = 5  # at one end, as in surveys that use -1 to -5
_FOLD = 64
_HUGE = 1e20  # netCDF and its kin fill gaps with numbers past this
_NINES = re.compile(r"9+[5-9]?(\.9+)?|8{2,}|7{2,}|6{3,}|3276[78]|65535|214748364[78]")


class Tail(NamedTuple):
    """The lowest distinct values of a column, or of its negative, and how often each occurs."""

    values: Floats
    counts: Floats

    @staticmethod
    def of(values: Floats, counts: Floats) -> "Tail":
        distinct, codes = np.unique(values, return_inverse=True)
        return Tail(distinct[:_KEPT], np.bincount(codes, counts)[:_KEPT].astype(np.float64))

    def __add__(self, other: "Tail") -> "Tail":  # type: ignore[override]
        return Tail.of(np.concatenate([self.values, other.values]), np.concatenate([self.counts, other.counts]))


class Tails(NamedTuple):
    """Both ends of a column. Where an end is not a round number, and so no code, little more than it is kept."""

    low: Tail
    negated_high: Tail

    @property
    def is_binary(self) -> bool:
        return self.low.values.tolist() == [0, 1]

    @property
    def is_count(self) -> bool:
        ends = np.r_[self.low.values, self.negated_high.values]
        return bool(0 <= self.low.values[0] < 10 and (ends == np.round(ends)).all())


def column_tails(fitted_rows: FittedRows) -> dict[str, Tails]:
    """Of each column that the formula reads as numbers, over the rows that were fitted."""
    fit, design = fitted_rows.fit, fitted_rows.fit.layout.design
    if not (names := _numeric_columns(design)):
        return {}
    whole = not (fit.n_dropped or design.weights or design.counts)
    of_table = partial(_table_tails, None if whole else design, names)
    tails = fitted_rows.source.reduce(of_table, design.request, skipping_none()) or ()
    return {name: Tails(tails[2 * i], tails[2 * i + 1]) for i, name in enumerate(names)}


def _numeric_columns(design: Design) -> list[str]:
    factors = (*design.factors, *design.formula.targets)
    names = dict.fromkeys(name for factor in factors if not factor.categorical for name in factor.columns)
    return [name for name in names if design.schema[name].kind is Kind.NUMBER and not design.schema[name].sparse]


def _table_tails(design: Design | None, names: list[str], table: Table) -> Summaries | None:
    """`design` is needed only if the fit left out rows, or counted them."""
    block = Encoder(design, table).block() if design else None
    length, counts = (block.length, block.counts) if block else (table.length, None)
    tails = []
    if not length:
        return None
    for whole in table.panels(names):
        panel = (block.select(whole) if block else whole).reshape(length, -1)
        ends = _ends(panel)
        for column, both, rounds in zip(panel.T, ends, _is_round(ends), strict=True):
            values = np.ascontiguousarray(column, np.float64) if rounds.any() else column
            for sign, end, is_round in zip((1, -1), both, rounds, strict=True):
                tails.append(_lowest(sign * values, counts) if is_round else Tail(np.array([end]), np.ones(1)))
    return Summaries(tails)


def _ends(panel: Floats) -> Floats:
    """A row for each column: its least value, and the negative of its greatest."""
    low = high = panel
    if panel.flags.c_contiguous and (cut := len(panel) // _FOLD * _FOLD):  # NumPy is slow along many short rows
        folded, width = panel[:cut].reshape(-1, _FOLD * panel.shape[1]), panel.shape[1]
        low, high = (np.vstack([end.reduce(folded).reshape(-1, width), panel[cut:]]) for end in (np.fmin, np.fmax))
    return np.array([np.fmin.reduce(low), np.fmax.reduce(high)], np.float64).T * [1, -1]


def _is_round(values: Floats) -> Floats:
    """Whether each has at most two decimals, to the precision of float32."""
    sizes = np.fmin(np.abs(values), _HUGE)
    return np.asarray(np.abs(sizes - np.round(sizes, 2)) <= 1e-7 * sizes)


def _lowest(values: Floats, counts: Floats | None) -> Tail:
    """A sample gives a bound, so that most rows need not be sorted."""
    sample = np.unique(values[:: len(values) // 2048 + 1])
    kept = values <= (sample[_KEPT - 1] if np.isfinite(sample).sum() >= _KEPT else np.inf)
    if counts is not None:
        return Tail.of(values[kept], counts[kept])
    distinct, repeats = np.unique(values[kept], return_counts=True)
    return Tail(distinct[:_KEPT], repeats[:_KEPT].astype(np.float64))


@dataclass(frozen=True)
class Code:
    column: str
    values: tuple[float, ...]
    count: int
    others: tuple[float, float]  # the range of the column's other values


def _spelt(value: float) -> str:
    return f"{value + 0.0:.0f}" if value.is_integer() and abs(value) < _HUGE else f"{value:.7g}"


def _is_customary(value: float) -> bool:
    return abs(value) >= _HUGE or bool(_NINES.fullmatch(_spelt(abs(value))))


def _code_at(column: str, tail: Tail, opposite: Tail, sign: int, misfit: bool) -> Code | None:
    """The outermost few values, if they lie apart from the rest and either look like codes or pile up."""
    far = -next((value for value in opposite.values if not _is_customary(float(value))), opposite.values[0])
    for size in range(min(_MOST_CODES, len(tail.values) - 2), 0, -1):
        rest, codes = tail.values[size:], [float(sign * value) for value in tail.values[:size]]
        count, gap, width = tail.counts[:size].sum(), rest[0] - tail.values[size - 1], far - rest[0]
        if width <= 0 or not _is_round(np.array(codes)).all():
            continue
        customary = all(map(_is_customary, codes))
        whole = all(code.is_integer() or _is_customary(code) for code in codes)
        # In a column of doses, or of one value for each state, the other values repeat just as often.
        piled = len(rest) >= 5 and tail.counts[:size].min() >= 3 * np.median(tail.counts[size:])
        only_negatives = sign > 0 and max(codes) < 0 <= rest[0] and whole
        spacing = float(np.median(np.diff(rest)))
        if customary and count < 3:
            found = gap >= 2 * width and min(map(abs, codes)) > 90
        elif codes == [0]:  # often a real amount, so it counts only if the fit has suffered
            found = piled and misfit and gap >= 0.2 * width and gap >= 5 * spacing
        elif only_negatives and count >= 3:
            found = gap >= width or (gap > 3 * spacing and (piled or customary)) or (piled and not _all_whole(rest))
        elif customary:
            # A 9 is a code beside a scale of 1 to 5, and 99 beside ages if it is no rarer than the oldest.
            common = len(rest) >= 5 and count >= np.median(tail.counts[size:])
            found = gap >= 0.75 * width or (common and gap >= 5 * spacing and gap >= 0.1 * width)
        else:
            found = whole and piled and gap >= width * (1 if sign > 0 else 5)
        if found:
            low, high = sorted((float(sign * rest[0]), float(sign * far)))
            return Code(column, tuple(codes), int(count), (low, high))
    return None


def _all_whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


def _allowed_for(design: Design, code: Code) -> bool:
    """Whether the formula already treats those rows apart, as with I(x == -999)."""
    readers = [factor for factor in (*design.factors, *design.formula.targets) if code.column in factor.columns]
    return any(factor.categorical or re.search("[<>=]=|!=|[<>]", factor.text) for factor in readers)


def missing_codes(design: Design, tails: dict[str, Tails], misfit: bool) -> Check:
    """`misfit` is whether the residuals show a curve or outliers."""
    if not tails:
        return Check(NAME, "skipped", "The formula reads no column of numbers.")
    targets = {name for target in design.formula.targets for name in target.columns}
    candidates = (
        _code_at(name, tail, opposite, sign, misfit and name not in targets)
        for name, (low, high) in tails.items()
        for tail, opposite, sign in ((low, high, 1), (high, low, -1))
    )
    codes = [code for code in candidates if code and not _allowed_for(design, code)]
    figures = {"columns": list(dict.fromkeys(code.column for code in codes))}
    values = list(dict.fromkeys(value for code in codes for value in code.values))
    if not codes:
        text = "No column has a far value, such as -999, that looks like a code for missing."
        return Check(NAME, "fine", text, "", figures | {"values": values})
    first, spelt = codes[0], list(map(_spelt, values))
    low, high = (number(end, 4) for end in first.others)
    text = f"{named([first.column])} holds {joined(list(map(_spelt, first.values)), 'or')} in {first.count:,} "
    text += f"row{'s' * (first.count > 1)}, and otherwise runs from {low} to {high}. "
    text += "That looks like a code for a missing value, and it was fitted as a number."
    if others := figures["columns"][1:]:
        text += f" The same goes for {named(others)}."
    if all(value < 0 or (value > 90 and _is_customary(value)) for value in values):
        option = spelt[0] if len(spelt) == 1 else f"[{', '.join(spelt)}]"
        flags = " ".join(f"--na-values={value}" for value in spelt)
        advice = f"Read the file with na_values={option} ({flags}), or make those cells missing, and fit again."
    else:  # na_values would take the same number out of columns in which it is real
        advice = "Make those cells missing, and fit again. na_values= does that if no other column has the value."
    return Check(NAME, "problem", text, advice, figures | {"values": values})
