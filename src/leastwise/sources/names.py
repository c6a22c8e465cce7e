"""Finding the column that a user means."""

import difflib
import heapq
import unicodedata
from collections.abc import Collection
from functools import cached_property

from leastwise.errors import FormulaError, excerpt, listing
from leastwise.sources.table import Advised, Schema


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold()).strip()


def nearest(name: str, known: Collection[str]) -> list[str]:
    """Up to three of `known` that resemble `name`, best first."""
    wanted = _fold(name[:100])
    pairs = {wanted[i : i + 2] for i in range(len(wanted))}

    def overlap(other: str) -> float:
        other = other.lower()
        return sum(pair in other for pair in pairs) / (len(other) + len(wanted) + 1)

    # difflib alone takes seconds on a wide table.
    shortlist = {_fold(other[:100]): other for other in heapq.nlargest(200, known, key=overlap)}
    return [shortlist[close] for close in difflib.get_close_matches(wanted, shortlist, 3, 0.55)]


class Names:
    """A schema with an index, for matching many names against it."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self.schema:
            index.setdefault(_fold(name), []).append(name)
        return index

    def match(self, name: str) -> str:
        if name in self.schema:
            return name
        found = self._folded.get(_fold(name), [])
        if len(found) == 1:
            return found[0]
        if found:
            raise FormulaError(f"{excerpt(name)} could mean any of the columns {listing(found)}. Spell one exactly.")
        advice = f" {self.schema.advice}".rstrip() if isinstance(self.schema, Advised) else ""
        if close := nearest(name, self.schema):
            advice = f"Did you mean {' or '.join(map(repr, close))}?{advice}"
        else:
            advice = f"The columns are: {listing(self.schema) or 'none'}.{advice}"
        raise FormulaError(f"There is no column {excerpt(name)}. {advice}")


def match_column(name: str, schema: Schema) -> str:
    """The column of this name, or else the only one that differs in case, outer spaces or how accents are composed."""
    return Names(schema).match(name)
