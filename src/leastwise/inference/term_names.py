"""Finds a fit's terms in what people write, however they spell them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, partial
from typing import NamedTuple

from leastwise.design.formula import parse_factor, render
from leastwise.design.formula.syntax import LETTER, NAME
from leastwise.errors import FormulaError, LeastwiseError, listing
from leastwise.sources.table import Schema

_QUOTED = r"""`(?:[^`\\]|\\.)*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_START = re.compile(rf"(?<!{LETTER})(?:{NAME.pattern})|`(?:[^`\\]|\\.)*`")
_BRACKETS = re.compile(rf"{_QUOTED}|[()\[\]:]")
_COLON = re.compile(r"\s*:\s*")


class Parameters(NamedTuple):
    """What a hypothesis or an expression may name."""

    names: Sequence[str]
    groups: Mapping[str, Sequence[int]]  # whole terms, and the places of those of their columns that have an estimate
    schema: Schema = {}  # noqa: RUF012  # the columns that the terms are made of


def placeholders(text: str, parameters: Parameters) -> tuple[str, dict[str, Sequence[int]]]:
    """The text with term_0, term_1 and so on for the names in it, and the columns of those that are whole terms.

    A name such as species[Gentoo] is no expression, so it has to go before the text is parsed.
    """
    places = {name: i for i, name in reversed(list(enumerate([*parameters.names, *parameters.groups])))}
    present = sorted((name for name in places if name in text), key=len, reverse=True)
    bare = "|".join(re.escape(name) for name in present if not re.fullmatch(r"[\d.]*", name)) or "(?!)"
    quoted = "|".join(map(re.escape, present)) or "(?!)"
    printed = re.compile(rf"`({quoted})`|(?<![\w.])({bare})(?![\w.\[(])")
    spellings = cache(partial(_spellings, list(places), parameters.schema))
    plain, at = "", 0
    while at < len(text):
        exact, end = printed.match(text, at), _end_of_term(text, at)
        name = None
        if end > (exact.end() if exact else at):
            name = spellings().get(_key(text[at:end], parameters.schema))
        if name is None and exact:
            name, end = exact[1] or exact[2], exact.end()
        if name is not None:
            plain, at = f"{plain} term_{places[name]} ", end
            continue
        word = _START.match(text, at)
        # I(x^2) names a term. If the fit lacks it, the square of x's coefficient is not what was meant.
        if word and (re.fullmatch(r"term_\d+", word[0]) or text.startswith("I(", at)):
            raise unreadable(text[at:end], text, parameters.names)
        end = word.end() if word else at + 1
        plain, at = plain + text[at:end], end
    width = len(parameters.names)
    return plain, {f"term_{places[name]}": span for name, span in parameters.groups.items() if places[name] >= width}


def place_of(text: str, parameters: Parameters) -> int:
    """Of one parameter. A term that has a single column stands for that."""
    names, groups, schema = parameters
    if not isinstance(text, str):
        raise FormulaError(f"Name a term, such as {listing(names[-1:])}, and not {text!r}. For a position, use .coef.")
    name: str | None = text
    if text not in names and text not in groups:
        spellings = _spellings([*names, *groups], schema)
        name = spellings.get(_key(text, schema)) or spellings.get(_key(f"I({text})", schema))
        name = "Intercept" if text == "(Intercept)" else name
    if name in names:
        return names.index(str(name))
    if name not in groups:
        near = listing(get_close_matches(text, names, cutoff=0.5) or names)
        raise FormulaError(f"The fit has no term {text!r}. It has terms such as {near}.")
    return only_column(groups[str(name)], text, names)


def only_column(columns: Sequence[int], text: str, names: Sequence[str]) -> int:
    if len(columns) != 1:
        choice = f"Name one of {listing([names[i] for i in columns])}." if columns else "Leave it out."
        raise FormulaError(f"{text!r} names a whole term, which has {len(columns):,} estimates. {choice}")
    return columns[0]


def unreadable(part: str, text: str, names: Sequence[str]) -> FormulaError:
    near = listing(get_close_matches(part, names, cutoff=0.5) or names)
    return FormulaError(f"Cannot read {part!r} in {text!r}. The fit has terms such as {near}.")


def _end_of_term(text: str, start: int) -> int:
    """Where what could be one term's name ends: factors, each with any arguments and level, joined by colons."""
    end = at = start
    while word := _START.match(text, at):
        end = word.end()
        for opening in "([":
            if text.startswith(opening, end):
                end = next((mark.end() for mark, depth in _depths(text, end) if not depth), end)
        if not (colon := _COLON.match(text, end)):
            break
        at = colon.end()
    return end


def _depths(text: str, start: int = 0) -> list[tuple[re.Match[str], int]]:
    """Each bracket, colon and quotation, with the number of brackets that are open after it."""
    found, depth = [], 0
    for mark in _BRACKETS.finditer(text, start):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        found.append((mark, depth))
    return found


def _spellings(names: Sequence[str], schema: Schema) -> dict[Hashable, str | None]:
    """Each name under its key. None where several share a key, as x and X may: only exact names tell those apart."""
    found: dict[Hashable, str | None] = {}
    for name in names:
        key = _key(name, schema)
        found[key] = name if found.get(key, name) == name else None
    return found


def _key(name: str, schema: Schema) -> Hashable:
    """The same for every spelling of a term, and for its factors in any order."""
    colons = [mark.start() for mark, depth in _depths(name) if mark[0] == ":" and not depth]
    pieces = (name[start + 1 : end].strip() for start, end in zip([-1, *colons], [*colons, len(name)], strict=True))
    return frozenset(_factor_key(piece, schema) for piece in pieces)


def _factor_key(piece: str, schema: Schema) -> tuple[str, str]:
    text, level = piece, ""
    if piece not in schema and (levelled := re.fullmatch(r"(?s)(.+?)\[(?:T\.)?(.*)\]", piece)):
        text, level = levelled[1], levelled[2].strip("\"'")
    if text not in schema:
        with suppress(LeastwiseError):  # what is no factor, such as a class or a curve's parameter, has one spelling
            factor = parse_factor(text, schema)
            as_column = factor.name == factor.column or (level and factor.declared)  # C(g)[b] is g[b]
            text = (factor.column or render(factor.node)) if as_column else factor.name
    return text, level
