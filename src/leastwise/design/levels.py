"""The levels of categorical factors: their order, and the signs that a column was not meant to be one."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import NoReturn

import numpy as np

from leastwise.design.design import MISSING_LEVEL, Design, Key, Term, powers, term_name
from leastwise.design.formula import Factor, quote
from leastwise.design.formula.periods import first_day
from leastwise.errors import DataError, FormulaError, LeastwiseError, LimitError, listing, warn
from leastwise.sources.source import Request, Source
from leastwise.sources.table import MAX_COLUMNS, Kind

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_FEWEST_ROWS_OF_IDS = 8


def levels_in(design: Design, keys: Iterable[Key], *, baselines: bool = True) -> dict[Factor, list[str]]:
    """Each categorical factor's levels among these columns, the baseline first."""
    found: dict[str, set[str]] = {design.identities[factor]: set() for factor in design.categorical}
    for key in keys:
        for name, part in key:
            if isinstance(part, str) and name in found:
                found[name].add(part)
    return {
        f: ordered_levels(design, f if baselines else replace(f, baseline=None), found[design.identities[f]])
        for f in design.categorical
    }


def ordered_levels(design: Design, factor: Factor, labels: set[str]) -> list[str]:
    column = design.schema[factor.columns[0]]
    declared = [label for label in dict.fromkeys(column.order) if label in labels] if factor.column else []
    rest = sorted(labels.difference(declared, [MISSING_LEVEL]))
    if not (factor.column and column.kind is Kind.TEXT) and all(map(_NUMBER.fullmatch, rest)):
        rest.sort(key=float)
    ordered = [*declared, *rest, *(labels - set(declared)) & {MISSING_LEVEL}]
    if factor.baseline is None:
        return ordered
    baseline = factor.baseline
    if baseline not in labels and _NUMBER.fullmatch(baseline):  # a file may write 2.5 as 2.50, or 1 as 01
        alike = [label for label in ordered if _NUMBER.fullmatch(label) and float(label) == float(baseline)]
        baseline = alike[0] if len(alike) == 1 else baseline
    if baseline not in labels:
        raise FormulaError(
            f"The baseline {factor.baseline!r} is not a level of {factor.name} in the rows used. "
            f"Choose from {listing(ordered)}."
        )
    return sorted(ordered, key=lambda label: label != baseline)


def _ids(design: Design, counts: Mapping[Factor, int], rows: int) -> list[Factor]:
    """The text columns that `.` swept in although nearly every row has its own value."""
    swept = [f for f in counts if f.column in design.formula.dotted and not f.declared]
    return [factor for factor in swept if counts[factor] > 0.8 * rows and rows >= _FEWEST_ROWS_OF_IDS]


def _corrected(design: Design, culprits: list[Factor], added: Sequence[str] = ()) -> str:
    """The formula without these factors, through `.` where that is how they came."""
    formula = design.formula
    kept = tuple(term for term in formula.terms if not any(factor in culprits for factor in term))
    if formula.terms and all(len(term) == 1 and term[0].column in formula.dotted for term in formula.terms):
        rest = " - ".join([".", *map(quote, [*design.unused, *(factor.name for factor in culprits)])])
        kept = ((replace(formula.terms[0][0], text=rest),),)
    kept += tuple((replace(formula.terms[0][0], text=text),) for text in added)
    return replace(design, formula=replace(formula, terms=kept)).text


def _absorbing(design: Design, terms: list[Term]) -> str:
    """The advice to take these terms as fixed effects, where they can be."""
    formula = design.formula
    if not terms or not all(factor.categorical for term in terms for factor in term) or design.penalised:
        return ""
    bare = (tuple(replace(f, text=quote(f.column)) if f.column else f for f in term) for term in terms)
    kept = tuple(term for term in formula.terms if term not in terms)
    absorbed = replace(formula, terms=kept, absorbed=(*formula.absorbed, *bare))
    return f"To absorb it as a fixed effect, write {replace(design, formula=absorbed).text}. "


def _crowded_interactions(design: Design, counts: Mapping[Factor, int]) -> list[Term]:
    """The largest interactions, without which the design would fit; none if the factors alone are too many."""
    size = {term: prod(counts.get(f) or len(powers(f)) for f in term) for term in design.formula.terms}
    rest = sorted((term for term in size if len(term) > 1 and not counts.keys().isdisjoint(term)), key=size.__getitem__)
    culprits: list[Term] = []
    while rest and sum(counts.values()) <= MAX_COLUMNS < sum(size[term] for term in size if term not in culprits):
        culprits.append(rest.pop())
    return culprits


def too_many_levels(design: Design, counts: Mapping[Factor, int], rows: int) -> LeastwiseError:
    culprits = _ids(design, counts, rows)
    limit = f"The design would have more than the limit of {MAX_COLUMNS:,} columns. In {rows:,} rows, "
    if not culprits and (crossed := _crowded_interactions(design, counts)):
        sizes = (" by ".join(f"{counts[f]:,}" for f in term if f in counts) for term in crossed)
        found = ", ".join(f"{term_name(term)!r} ({size} levels)" for term, size in zip(crossed, sizes, strict=True))
        formula = replace(design.formula, terms=tuple(term for term in design.formula.terms if term not in crossed))
        return LimitError(
            f"{limit}it met too many combinations in the interaction {found}. "
            f"{_absorbing(design, crossed)}Group the levels, or leave it out: "
            f"{_corrected(replace(design, formula=formula), [])}"
        )
    rest = sorted((factor for factor in counts if factor not in culprits), key=counts.__getitem__)
    while rest and (not culprits or sum(map(counts.__getitem__, rest)) > MAX_COLUMNS):
        culprits.append(rest.pop())
    found = ", ".join(f"{factor.name!r} ({counts[factor]:,} levels)" for factor in culprits)
    terms = [term for term in design.formula.terms if any(factor in culprits for factor in term)]
    return LimitError(
        f"{limit}it met {found}. {'' if _ids(design, counts, rows) else _absorbing(design, terms)}"
        f"Leave out what identifies rows or has too many levels: {_corrected(design, culprits)}"
    )


def check_levels(source: Source, design: Design, levels: Mapping[Factor, list[str]], rows: int) -> None:
    """Refuse text columns that are really numbers, ids or levels typed in two ways, unless C() vouches for them."""
    for factor, labels in levels.items():
        if factor.column and not factor.declared and design.schema[factor.column].kind is Kind.TEXT:
            _check_numbers(source, factor.column, [label for label in labels if label != MISSING_LEVEL])
    periods = [factor for factor, labels in levels.items() if _are_periods(design, factor, labels, rows)]
    if ids := _ids(design, {factor: len(labels) for factor, labels in levels.items()}, rows):
        trends = [f"as.Date({factor.text})" for factor in ids if factor in periods]
        raise DataError(
            f"'.' takes in text that identifies rows: {listing((f.name for f in ids), len(ids))}. "
            f"Each value would get a coefficient of its own. Use: {_corrected(design, ids, trends)}"
        )
    for factor in periods:
        warn(
            f"Column {factor.name!r} is read as levels, and nearly each row has its own. "
            f"For a trend in time, write as.Date({factor.text})."
        )
    for factor, labels in levels.items():
        if factor.column and not factor.declared and design.schema[factor.column].kind is Kind.TEXT:
            _check_spelling(source, factor.column, labels)


def _are_periods(design: Design, factor: Factor, labels: list[str], rows: int) -> bool:
    """Whether a column of text names a month or a quarter for each row, and so is no set of period effects."""
    plain = factor.column and not factor.declared and design.schema[factor.column].kind is Kind.TEXT
    return bool(plain) and len(labels) > max(2, 0.8 * rows) and all(first_day(own) is not None for own in labels[:100])


def _check_numbers(source: Source, name: str, labels: list[str]) -> None:
    text = [label for label in labels if not _NUMBER.fullmatch(label)]
    remedy = f"if its values are levels, write C({quote(name)})"
    if text and 2 * len(text) < len(labels):
        raise DataError(
            f"Column {name!r} holds numbers, but also {_first(source, name, set(text))}. "
            f"Correct that cell or leave it empty; {remedy}."
        )
    if not text and any("." in label for label in labels):
        raise DataError(
            f"Column {name!r} holds numbers as text, such as {labels[0]!r}. Convert it to numbers; {remedy}."
        )


def _check_spelling(source: Source, name: str, labels: list[str]) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        plain = re.sub(r"(?<=[^\W\d]{3})\.$", "", plain)  # a full stop after a word
        if (other := spellings.setdefault(plain, label)) != label:
            message = (
                f"Column {name!r} has the levels {other!r} and {label!r}, which differ only in case or spaces, "
                f"a full stop or their Unicode form. Spell them alike or, if they do differ, write C({quote(name)})."
            )
            if not source.in_memory:  # files are typed by hand; a frame's strings come from a program
                raise DataError(message)
            return warn(message)
    return None


def refuse_text(source: Source, name: str, role: str) -> NoReturn:
    classes = " For classes, use lw.logistic (leastwise classify)." if role == "The target" else ""
    raise DataError(
        f"{role} {name!r} must be numbers, but it holds text: {_first(source, name, None)}. "
        f"Correct the cell, or convert the column to numbers.{classes}"
    )


def _first(source: Source, name: str, labels: set[str] | None) -> str:
    """The first cell that holds one of these labels, or any that is not a number."""
    for table in source.tables(Request((name,), frozenset([name]))) if source.repeatable else ():
        codes, own = table.levels(name)
        wanted = [i for i, label in enumerate(own) if (label in labels if labels else not _NUMBER.fullmatch(label))]
        if (found := np.isin(codes, wanted)).any():
            return f"{own[codes[found.argmax()]]!r} in {table.where(int(found.argmax()))}"
    return repr(min(labels)) if labels else "its values are stored as text or categories"
