"""One meaning for a column: what its parts show together, and how a part or new rows are read by that.

Each file says only what its own cells show. `common` adds that up for the whole source, and the result is what a design
keeps. `read_as` fills in from it whatever one file, or a model's new rows, leave open.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from leastwise.sources.table import Column, Kind, Spelling

MISSING_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# Among words these could be names, or the minus of a plus; among numbers they cannot.
_MISSING_WORDS = ("na", "n.a.", "N.A.", "#NA", "NAN", "NaT", "Null", "None", "none", "nil", "missing")
MISSING_VALUE = (*MISSING_TEXT, *_MISSING_WORDS, "-", "--", "---", "–", "—", ".", "..", "***", "****", "*****")
INSTANTS = (Kind.DATE, Kind.DATETIME)
_FAMILIES = {Kind.BOOLEAN: Kind.NUMBER, Kind.CATEGORY: Kind.TEXT}
_UTC = ("UTC", "Etc/UTC", "GMT", "+00:00", "UTC+00:00")


def family(kind: Kind) -> Kind:
    """Kinds of one family can stand for each other."""
    return _FAMILIES.get(kind, kind)


def is_local(zone: str) -> bool:
    return bool(zone) and zone not in _UTC


def zones_clash(first: str, second: str) -> bool:
    """Whether times without a zone, which count as UTC, meet local ones. Nothing then says what hour they mean."""
    return not (first and second) and is_local(first or second)


def is_blank(column: Column) -> bool:
    return column.spelling is not None and column.spelling.blank


def common_kind(columns: Sequence[Column]) -> Kind | None:
    """The kind that these parts of a column would have in one file, if they can share one."""
    kinds = {column.kind for column in columns}
    letters = {column.spelling.letter if column.spelling else "" for column in columns if column.kind is Kind.TEXT}
    if letters and all(letters) and kinds <= {Kind.TEXT, Kind.BOOLEAN} and len(letters) + len(kinds) > 2:
        return Kind.BOOLEAN  # one part has only F, and another has T
    if kinds == set(INSTANTS):
        return Kind.DATETIME
    families = set(map(family, kinds))
    if len(families) > 1 and families != {Kind.NUMBER, Kind.TEXT}:  # codes may be digits in one part
        return None
    return next((kind for kind in (Kind.CATEGORY, Kind.TEXT, Kind.NUMBER) if kind in kinds), columns[0].kind)


def common(columns: Iterable[Column]) -> Column:
    """The first of these, with the coarsest rounding, all the declared levels and all that their cells have shown."""
    first, *others = columns = list(columns)
    if not others:
        return first
    zones = [column.zone for column in columns if column.kind in INSTANTS and not is_blank(column)]
    spellings = [column.spelling for column in columns if column.spelling]
    texts = [own.spelling for own in columns if own.spelling and own.kind is Kind.TEXT and not own.spelling.blank]
    return first._replace(
        rounding=max(column.rounding for column in columns),
        order=tuple(dict.fromkeys(label for column in columns for label in column.order)),
        codes=tuple(dict.fromkeys(code for column in columns for code in column.codes)),
        sparse=all(column.sparse for column in columns),
        zone=next(filter(is_local, zones), min(zones, default="")),
        spelling=_common_spelling(spellings, texts) if spellings else None,
    )


def _common_spelling(spellings: Sequence[Spelling], texts: Sequence[Spelling]) -> Spelling:
    def union(marks: Iterable[str]) -> str:
        return "".join(sorted(set("".join(marks))))

    letters = {own.letter for own in spellings if not own.blank}
    return Spelling(
        decimal=union(own.decimal for own in spellings),
        nearby=union(own.nearby for own in spellings),
        separator=union(own.separator for own in [one for one in spellings if one.decimal or one.nearby] or spellings),
        places=tuple(sorted({count for own in spellings for count in own.places}))[:2],
        padded=any(own.padded for own in spellings),
        first=union(own.first for own in spellings),
        years=tuple(sorted({year for own in spellings for year in own.years})),
        missing=tuple(dict.fromkeys(text for own in spellings for text in own.missing)),
        words=tuple(word for word in MISSING_TEXT if texts and all(word in own.words for own in texts)),
        letter=letters.pop() if len(letters) == 1 else "",
        blank=all(own.blank for own in spellings),
    )


def read_as(own: Column, whole: Column) -> Column:
    """How to read written cells that are part of `whole`, or new rows for it. What they plainly show comes first."""
    if (mine := own.spelling) is None:
        return own
    theirs = whole.spelling or Spelling(words=mine.words)
    kind = own.kind
    if family(whole.kind) is Kind.TEXT:
        kind = kind if whole.codes and kind is Kind.NUMBER else Kind.TEXT
    elif mine.letter and whole.kind is Kind.NUMBER:
        kind = Kind.BOOLEAN
    elif mine.blank or kind is Kind.TEXT:  # a cell that is not of this kind will be named
        kind = whole.kind
    # A file is of another convention if its other columns have another mark, or if only it is separated by commas.
    foreign = bool(mine.nearby) and mine.nearby != theirs.nearby
    foreign |= "," not in theirs.separator if mine.separator == "," else theirs.separator == ","
    if not (mine.decimal or foreign):
        mine = mine._replace(decimal=theirs.decimal, nearby=theirs.nearby)
    spelling = mine._replace(
        places=tuple(sorted({*mine.places, *theirs.places}))[:2],
        padded=mine.padded or theirs.padded,
        first=mine.first or theirs.first,
        years=theirs.years or mine.years,
        missing=tuple(dict.fromkeys((*mine.missing, *theirs.missing))),
        words=tuple(word for word in MISSING_TEXT if word in theirs.words or word in whole.levels),
    )
    return own._replace(kind=kind, spelling=spelling, zone=own.zone if own.kind in INSTANTS else whole.zone)


def century_start(years: Sequence[int]) -> int:
    """The start of the hundred years that keep these two-digit ones, in order, closest together."""
    if not years:
        return 1969
    gap, latest = max((after - before, before) for before, after in pairwise([*years, years[0] + 100]))
    return latest + (1900 if latest >= 69 else 2000) + gap // 2 - 99


def misread_alone(own: Column, other: Column, as_levels: bool) -> str:
    """How `own` was read by itself, if beside `other` it would have been read differently."""
    mine, both, beside = own.spelling, common([own, other]).spelling, read_as(own, other).spelling
    if not (mine and both and beside):
        return ""
    guessed = own.kind is Kind.NUMBER and not (mine.decimal or mine.nearby) and 3 in mine.places
    if guessed and (beside.decimal or beside.nearby) == ",":
        return "cells such as 1.234 were read as decimals, though the other has decimal commas"
    if own.kind is Kind.NUMBER and as_levels and mine.padded and len(mine.places) < len(both.places):
        return "a level such as 3.10 was read as 3.1, though the other has fractions of another length"
    alone, together = century_start(mine.years), century_start(both.years)
    if any((year - alone) % 100 + alone != (year - together) % 100 + together for year in mine.years):
        return "years of two digits were put in another century than the other's suggest"
    return ""
