"""Which coefficients a table shows, and under what labels."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from leastwise.design.design import Term, term_name
from leastwise.design.formula import Factor
from leastwise.design.layout import INTERCEPT
from leastwise.errors import OptionError, excerpt, listing
from leastwise.results.side_by_side.columns import Coefficient, FitColumn, effect_name, part_name, plain_name
from leastwise.sources.names import nearest

Pattern = str | re.Pattern[str]
Patterns = Pattern | Iterable[Pattern] | None

MANY_LEVELS = 10  # of a factor that is taken for fixed effects
MANY_CELLS = 50  # the same, of an interaction


def _compact(name: str) -> str:
    return re.sub(r"[\s`]", "", name).replace("^", "**")


def _spelling(name: str) -> frozenset[str]:
    """The same for names that differ in spaces, backticks, the sign for a power or the order of an interaction."""
    return frozenset(_compact(name).split(":"))


def _names(row: Coefficient) -> set[str]:
    """Its own name and its term's, with C() and without."""
    bare = ":".join(part_name(f, part, plain_name(f)) for f, part in zip(row.term, row.parts, strict=True))
    return {row.name, bare, term_name(row.term), effect_name(row.term), ":".join(f.text for f in row.term)} - {""}


def _matches(pattern: Pattern, rows: Sequence[Coefficient]) -> list[Coefficient]:
    """By the strictest reading that finds any."""
    if isinstance(pattern, re.Pattern):
        return [row for row in rows if pattern.search(row.name)]
    spelling, wild = _spelling(pattern), re.sub(r"[\[?]", r"[\g<0>]", _compact(pattern))  # only * is special
    return (
        [row for row in rows if pattern in _names(row)]
        or [row for row in rows if spelling in map(_spelling, _names(row))]
        or [row for row in rows if any(fnmatchcase(_compact(name), wild) for name in _names(row))]
    )


def selected(
    option: str, patterns: Patterns, rows: Sequence[Coefficient], idle: Collection[Pattern] = ()
) -> list[Coefficient]:
    """The rows that the patterns name, in the patterns' order. Only those in `idle` may name none."""
    found: list[Coefficient] = []
    for pattern in patterns if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]:
        if not isinstance(pattern, str | re.Pattern):
            raise OptionError(f"{option} takes names of terms, not {type(pattern).__name__}. Give a name or a list.")
        if not (own := _matches(pattern, rows)) and pattern not in idle:
            text = pattern if isinstance(pattern, str) else pattern.pattern
            terms = list(dict.fromkeys(term_name(row.term) or row.name for row in rows))
            close = nearest(text, [*terms, *(row.name for row in rows)])
            advice = f"Did you mean {excerpt(close[0])}?" if close else f"Choose from {listing(terms)}."
            raise OptionError(f"{option} names {excerpt(text)}, which has no coefficient in any of the fits. {advice}")
        found += own
    return list(dict.fromkeys(found))


def all_rows(columns: Sequence[FitColumn]) -> list[Coefficient]:
    """In order of first appearance, with the levels of a term together."""
    rows = {row.key: row for column in columns[::-1] for row in column.coefficients}
    terms: dict[frozenset[str], dict[Coefficient, None]] = {frozenset([INTERCEPT]): {}}
    for column in columns:
        for row in column.coefficients:
            terms.setdefault(frozenset([f.name for f in row.term] or [row.name]), {})[rows[row.key]] = None
    return [row for own in terms.values() for row in own]


def _dummy_effects(column: FitColumn, absorbed: set[str]) -> set[str]:
    """The terms of one fit that stand for fixed effects."""
    sizes = {term: len(span) for term, span in column.spans.items() if any(f.categorical for f in term)}
    mains = {term: len(column.fit.layout.levels[term[0]]) for term in sizes if len(term) == 1}
    units = {term for term, levels in mains.items() if levels >= MANY_LEVELS}
    periods = {term for term in mains if units and term[0].declared and mains[term] > 2}
    studied = {term for term in mains if term[0].baseline is not None}  # nobody chooses the baseline of a nuisance
    found = (units | periods) - studied | {term for term in sizes if sizes[term] >= MANY_CELLS}
    repeated = {term for term in sizes if all(f.categorical for f in term) and effect_name(term) in absorbed}
    if (own := found - repeated) and len(found | repeated) == len(column.spans):  # then one of them is the subject
        subject = min(own, key=lambda term: (sizes[term], term_name(term)))
        found -= {subject} if sizes[subject] < MANY_CELLS else set()
    return set(map(term_name, found | repeated))


def shown_rows(columns: Sequence[FitColumn], keep: Patterns, drop: Patterns) -> list[Coefficient]:
    rows, absorbed = all_rows(columns), {effect_name(term) for column in columns for term in column.absorbed}
    dropped = set() if drop is None else set(selected("drop", drop, rows, {INTERCEPT, *absorbed}))
    if keep is not None:
        return [row for row in selected("keep", keep, rows) if row not in dropped]
    effects = [_dummy_effects(column, absorbed) for column in columns]
    if all(own or column.absorbed for own, column in zip(effects, columns, strict=True)):
        dropped.add(Coefficient(INTERCEPT))  # it is only the effect of the first unit
    hidden = set[str]().union(*effects)
    return [row for row in rows if row not in dropped and term_name(row.term) not in hidden]


def effects_of(column: FitColumn, shown: Sequence[Coefficient]) -> list[Term]:
    """What a fit absorbs, and its sets of dummies of which the table shows none."""
    keys = {row.key for row in shown}
    hidden = [
        term
        for term, span in column.spans.items()
        if len(span) > 1
        and any(factor.categorical for factor in term)
        and keys.isdisjoint(column.coefficients[place].key for place in span)
    ]
    return [*column.absorbed, *hidden]


class Relabelling:
    """The user's labels. One for a factor serves in all its levels and interactions."""

    def __init__(self, labels: Mapping[str, str] | None) -> None:
        if not isinstance(labels, Mapping | None):
            raise OptionError('labels takes a mapping from names to labels, as in {"educ": "Years of school"}.')
        self._exact = {str(name): str(label) for name, label in (labels or {}).items()}
        self._spelt = {_spelling(name): label for name, label in self._exact.items()}

    def _given(self, name: str) -> str | None:
        return self._exact.get(name, self._spelt.get(_spelling(name)))

    def name(self, name: str) -> str:
        return name if (label := self._given(name)) is None else label

    def factor(self, factor: Factor) -> str:
        return self._given(factor.name) or self._given(factor.text) or self.name(plain_name(factor))

    def _part(self, factor: Factor, part: int | str) -> str:
        whole = self._given(part_name(factor, part)) or self._given(part_name(factor, part, plain_name(factor)))
        label = self.factor(factor)
        return whole or part_name(factor, part, label * (label != plain_name(factor)))

    def coefficient(self, row: Coefficient) -> str:
        if (label := self._given(row.name)) is not None:
            return label
        parts = list(map(self._part, row.term, row.parts))
        return row.name if ":".join(parts) in ("", row.name) else " \N{MULTIPLICATION SIGN} ".join(parts)

    def effect(self, term: Term) -> str:
        name = effect_name(term)
        label = self._given(name) or ":".join(map(self.factor, term))
        return self._given(f"{name} effects") or f"{label} effects"
