"""The pieces that summaries are made of."""

from collections.abc import Callable, Sequence

from leastwise.dataset.dataset import Training
from leastwise.dataset.matrix_layout import MatrixLayout
from leastwise.design.layout import Layout
from leastwise.display.numbers import number, p_value
from leastwise.display.text import WIDTH, shortened
from leastwise.errors import listing
from leastwise.inference.estimates import Estimates
from leastwise.sources.table import Kind

_MOST_ROWS = (24, 12, 6)  # of each table, with one, two and more targets
MOST_TARGETS = len(_MOST_ROWS)
_LONGEST_LINE = 2 * WIDTH - 20
_UNITS = {Kind.DATE: "days since 1970", Kind.DATETIME: "seconds since 1970 (UTC)", Kind.DURATION: "seconds"}


def brief(lines: list[str], full: bool) -> list[str]:
    return lines if full else [shortened(line, _LONGEST_LINE) for line in lines]


def title_line(method: str, formula: str) -> str:
    return shortened(f"{method}: {formula}", _LONGEST_LINE)


def rows_line(layout: Layout, training: Training) -> str:
    """Which rows were used, and which were not."""
    if isinstance(layout, MatrixLayout):
        return f"{training.n:,} rows of {layout.width:,} columns"
    design, dropped = layout.design, training.dropped
    rows = f"{training.n:,} {'observations' if design.counts else 'rows'}" + f" where {design.where}" * bool(
        design.where
    )
    rows += "".join(f", {role} {f.name}" for f, role in ((design.weights, "weights"), (design.counts, "counts")) if f)
    if dropped.rows:
        rows += f"; {dropped.rows:,} dropped for missing values ({dropped.explained()})"
    if dropped.weightless:
        rows += f"; {dropped.weightless:,} with a weight or count of zero left out"
    return rows


def aliased_lines(names: Sequence[str]) -> list[str]:
    return [f"Not estimated, because aliased with other terms: {listing(names)}."] if names else []


def more_lines(hidden: int, what: str) -> list[str]:
    return [f"{hidden:,} more {what} are in fit.table() (--full)."] if hidden > 0 else []


def estimate_header(title: str, estimates: Estimates, level: float, *more: str) -> list[str]:
    tail = 50 * (1 - level)
    return [title, "estimate", "std error", estimates.statistic_name, "p", *more, f"{tail:g}%", f"{100 - tail:g}%"]


def estimate_cells(coef: float, error: float, statistic: float, p: float, *rest: float, digits: int = 4) -> list[str]:
    return [
        number(coef),
        number(error, 4),
        number(statistic, 3),
        p_value(p),
        *(number(value, digits) for value in rest),
    ]


def term_rows(layout: Layout, row: Callable[[int], list[str]], full: bool, tables: int = 0) -> list[list[str]]:
    """A row for each column or, to fit one screen, for the first few of each term."""
    spans = [range(layout.design.formula.intercept), *layout.spans.values()]
    most, room = len(layout.names), _MOST_ROWS[min(tables or len(layout.design.formula.targets), MOST_TARGETS) - 1]
    if not full and most > room:
        most = next((m for m in range(room, 1, -1) if sum(min(len(s), m + 1) for s in spans) <= room), 1)
    rows: list[list[str]] = []
    blank = [""] * (len(row(0)) - 1)
    for span in spans:
        if not full and len(rows) >= room and len(layout.names) - span.start > 1:
            return [*rows, [f"... {len(layout.names) - span.start:,} more (--full)", *blank]]
        rows += map(row, span if len(span) <= most + 1 else span[:most])
        if len(span) > most + 1:
            rows.append([f"... {len(span) - most:,} more (--full)", *blank])
    return rows


def design_notes(layout: Layout) -> list[str]:
    """What a reader needs in order to interpret the terms."""
    if isinstance(layout, MatrixLayout):
        return []
    design = layout.design
    contrasted = {f for term, full in layout.full.items() for f in term if f.categorical and f not in full}
    baselines = [f"{factor.name} = {labels[0]}" for factor, labels in layout.levels.items() if factor in contrasted]
    notes = [f"Baselines: {', '.join(baselines)}."] if baselines else []
    if single := [factor.name for factor, labels in layout.levels.items() if len(labels) == 1 and factor in contrasted]:
        notes.append(f"No effect can be estimated for {listing(single)}: the rows used have only one level.")
    numeric = {c for f in (*design.formula.targets, *design.factors) if not f.categorical for c in f.columns}
    for kind, unit in _UNITS.items():
        if names := [name for name, column in design.schema.items() if column.kind is kind and name in numeric]:
            notes.append(f"In {unit}: {listing(names)}.")
    if design.flags:
        flagged = listing(factor.name for factor in design.flags.values())
        notes.append(f"Missing numbers were replaced by their mean, and flagged: {flagged}.")
    if design.skipped:
        skipped = listing(design.skipped)
        notes.append(f"Left out of '.', because it is an index or only numbers the rows: {skipped}.")
    return notes
