"""Designs and their levels as the plain values of a saved file's header."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from leastwise.design.bases import Basis, Spline
from leastwise.design.blocks import Dropped
from leastwise.design.design import Design, Role, Term, flag_of
from leastwise.design.formula import Factor, Formula, parse_factor
from leastwise.design.ids import LevelIndex, whole_levels, whole_numbers
from leastwise.design.layout import Layout
from leastwise.sources.table import Column, Kind, Levels, Spelling
from leastwise.store.archive import Archive, checked, require, texts
from leastwise.store.fields import Codec, Sizes

_FLAGS = ("penalised", "labelled", "linked")  # written only where they are set
_PARTS = ("absorbed", "endogenous", "instruments")  # of a formula, after its '|'


def _texts_of(terms: tuple[Term, ...]) -> list[list[str]]:
    return [[factor.text for factor in term] for term in terms]


def design_header(design: Design) -> dict[str, Any]:
    formula = design.formula
    return {
        "columns": {
            name: [column.kind, column.rounding, column.order, column.sparse] for name, column in design.schema.items()
        },
        "codes": {name: column.codes for name, column in design.schema.items() if column.codes},
        "zones": {name: column.zone for name, column in design.schema.items() if column.zone},
        "spellings": {name: _shown(column.spelling) for name, column in design.schema.items() if column.spelling},
        "scalings": {name: column.scalings for name, column in design.schema.items() if column.scalings},
        "targets": [factor.text for factor in formula.targets],
        "terms": _texts_of(formula.terms),
        **{name: _texts_of(terms) for name in _PARTS if (terms := getattr(formula, name))},
        "intercept": formula.intercept,
        "offsets": [factor.text for factor in formula.offsets],
        "weights": design.weights and design.weights.text,
        "counts": design.counts and design.counts.text,
        "roles": {role: [factor.text for factor in factors] for role, factors in design.roles.items()},
        "where": design.where,
        "keep_missing": design.keep_missing,
        "skipped": design.skipped,
        "positional": design.positional,
        "bases": {factor.text: basis for factor, basis in design.bases.items()},
        "fills": {factor.text: fill for factor, fill in design.fills.items()},
        "flagged": [factor.text for factor in design.flags.values()],
        **{name: True for name in _FLAGS if getattr(design, name)},
    }


def _shown(spelling: Spelling) -> dict[str, Any]:
    return {name: value for name, value in spelling._asdict().items() if value}


def _read_spelling(shown: Mapping[str, Any]) -> Spelling:
    decimal, nearby, separator, first, letter = (
        checked(shown.get(name, ""), str) for name in ("decimal", "nearby", "separator", "first", "letter")
    )
    places, years = (tuple(sorted(checked(n, int) for n in shown.get(name, ()))) for name in ("places", "years"))
    valid = set(decimal + nearby) <= set(".,") and set(first) <= set("dm") and set(years) <= set(range(100))
    require(valid, "a column has an unknown spelling")
    missing, words = (texts(shown.get(name, [])) for name in ("missing", "words"))
    padded, blank = (checked(shown.get(name, False), bool) for name in ("padded", "blank"))
    return Spelling(decimal, nearby, separator, places, padded, first, years, missing, words, letter, blank)


def read_design(header: Mapping[str, Any]) -> Design:
    schema = {
        name: Column(Kind(kind), checked(rounding, float), texts(order), sparse=checked(sparse, bool))
        for name, (kind, rounding, order, sparse) in header["columns"].items()
    }
    for name, zone in header.get("zones", {}).items():
        schema[name] = schema[name]._replace(zone=checked(zone, str))
    for name, shown in header.get("spellings", {}).items():
        schema[name] = schema[name]._replace(spelling=_read_spelling(shown))
    for name, codes in header.get("codes", {}).items():
        pairs = tuple((checked(label, str), checked(code, float)) for label, code in codes)
        schema[name] = schema[name]._replace(codes=pairs)
    for name, stored in header.get("scalings", {}).items():
        own = tuple((checked(text, str), checked(centre, float), checked(size, float)) for text, centre, size in stored)
        require(all(math.isfinite(centre) and 0 < size < math.inf for _, centre, size in own), "a scaling is not valid")
        schema[name] = schema[name]._replace(scalings=own)
    flags = {flag_of(factor): factor for factor in (parse_factor(text, schema) for text in texts(header["flagged"]))}
    known = {flag.text: flag for flag in flags}

    def factor(text: str) -> Factor:
        if text not in known:
            known[text] = parse_factor(checked(text, str), schema)
        return known[text]

    def terms_of(stored: Any) -> tuple[Term, ...]:
        terms = tuple(tuple(map(factor, texts(term))) for term in checked(stored, list))
        require(all(terms) and len(set(terms)) == len(terms), "a term is empty or repeated")
        return terms

    terms, parts = terms_of(header["terms"]), [terms_of(header.get(name, [])) for name in _PARTS]
    bases: dict[Factor, Basis | Spline] = {}
    for text, stored in header["bases"].items():
        if spline := factor(text).spline:
            knots = tuple(checked(knot, float) for knot in stored[1])
            fits = len(knots) == factor(text).degree - spline.least_df + 2 and all(map(math.isfinite, knots))
            require(fits and list(knots) == sorted(knots) and knots[0] < knots[-1], "a spline has the wrong knots")
            bases[factor(text)] = Spline(spline.degree, knots, spline.natural)
            continue
        origin, first, centres, norms = stored
        require(len(centres) == len(norms) == factor(text).degree, "a polynomial has the wrong degree")
        bases[factor(text)] = Basis(float(origin), float(first), tuple(map(float, centres)), tuple(map(float, norms)))
    weights, counts = (None if header[role] is None else factor(header[role]) for role in ("weights", "counts"))
    targets, offsets = (tuple(map(factor, texts(own))) for own in (header["targets"], header.get("offsets", [])))
    design = Design(
        Formula(targets, terms, checked(header["intercept"], bool), frozenset(), (), offsets, *parts),
        schema,
        weights,
        counts,
        {Role(role): tuple(map(factor, texts(own))) for role, own in header["roles"].items()},
        checked(header["keep_missing"], bool),
        texts(header["skipped"]),
        positional=checked(header["positional"], int),
        bases=bases,
        fills={factor(text): checked(fill, float) for text, fill in header["fills"].items()},
        flags=flags,
        where=checked(header["where"], str),
        **{name: checked(header.get(name, False), bool) for name in _FLAGS},
    )
    require(design.learnt and not any(target.degree for target in design.formula.targets), "its design is incomplete")
    return design


def layout_header(layout: Layout) -> dict[str, Any]:
    return {"design": design_header(layout.design), "levels": {f.text: labels for f, labels in layout.levels.items()}}


def read_layout(header: Mapping[str, Any]) -> Layout:
    design = read_design(header["design"])
    levels = {factor: list(texts(header["levels"][factor.text])) for factor in design.categorical}
    require(all(levels.values()), "a factor has no levels")
    return Layout(design, levels)


def read_dropped(header: Mapping[str, Any]) -> Dropped:
    causes = Counter({name: checked(count, int) for name, count in header["causes"].items()})
    sums = float(header["target_sum"]), float(header["target_count"])
    return Dropped(checked(header["rows"], int), causes, *sums, checked(header["weightless"], int))


class DroppedCodec(Codec):
    def write(self, name: str, value: Dropped, archive: Archive) -> None:
        archive.header[name] = vars(value)

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Dropped:
        return read_dropped(archive.header[name])


class IndexCodec(Codec):
    """For each factor of each index: a code for each level, into a list of whole numbers or else of texts."""

    def write(self, name: str, value: Sequence[LevelIndex], archive: Archive) -> None:
        archive.header[name] = []
        for f, index in enumerate(value):
            archive.header[name].append(labels := [])
            for i, column in enumerate(index.columns()):
                archive.arrays[f"{name}_{f}_{i}_codes"] = column.codes
                if (numbers := whole_numbers(column.labels)) is not None:
                    archive.arrays[f"{name}_{f}_{i}_numbers"] = numbers
                labels.append(column.labels if numbers is None else None)

    def read(self, name: str, archive: Archive, sizes: Sizes) -> list[LevelIndex]:
        indexes = []
        for f, stored in enumerate(checked(archive.header[name], list)):
            columns = [self._column(f"{name}_{f}_{i}", own, archive) for i, own in enumerate(checked(stored, list))]
            require(len({len(column.codes) for column in columns}) == 1, "its levels differ in number")
            indexes.append(LevelIndex.in_order(columns))
            require(len(indexes[-1]) == len(columns[0].codes), "a level is repeated")
        sizes["levels"] = sum(map(len, indexes))
        return indexes

    def _column(self, name: str, labels: object, archive: Archive) -> Levels:
        none = np.empty(0, np.int32)
        if labels is None:
            column = whole_levels(none, archive.array(f"{name}_numbers", None, of="i"))
        else:
            column = Levels(none, list(texts(labels)))
        return column._replace(codes=archive.indices(f"{name}_codes", len(column.labels)).astype(np.int32))
