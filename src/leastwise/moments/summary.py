"""`Moments`: what one pass learns of the rows, under the names of the columns, and its saved file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.design.blocks import Dropped
from leastwise.design.design import Design, Key, Term, term_name
from leastwise.design.formula import parse_factor
from leastwise.design.formula.functions import typed
from leastwise.design.levels import levels_in
from leastwise.design.saved import design_header, read_design, read_dropped
from leastwise.errors import DataError, FormulaError, listing
from leastwise.moments.origins import Origin, distinct
from leastwise.moments.patterns import Patterns, most_patterns
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import check_width, no_rows
from leastwise.numerics.extended import Floats
from leastwise.numerics.sparse import Pairs
from leastwise.sources.source import merge_in_order
from leastwise.sources.spelling import common, family, misread_alone, zones_clash
from leastwise.sources.table import Kind
from leastwise.store import archive
from leastwise.store.archive import Archive, checked, require, texts
from leastwise.store.atomic import StrPath

MOMENTS = "moments"
PRIVACY = "Moments are not anonymous: a level or a pattern of missing values that has one row shows that row."


def write_moments(
    path: StrPath, design: Design, patterns: Patterns, origins: Sequence[Origin], untracked: bool
) -> None:
    scatters = list(patterns.scatters.values())
    index = {key: i for i, key in enumerate(dict.fromkeys(key for own in scatters for key in own.sparse_keys))}
    header = {
        "design": design_header(design),
        "files": [origin[:4] for origin in origins],
        "untracked": untracked,
        "dropped": vars(patterns.dropped),
        "entangled": sorted(patterns.entangled),
        "cells": [sorted(key) for key in index],
        "patterns": [
            {"missing": sorted(pattern), "rows": own.rows, "n": own.n, "log_weight": own.log_weight}
            for pattern, own in patterns.scatters.items()
        ],
    }
    arrays: dict[str, Any] = {}
    for i, own in enumerate(scatters):
        cells = np.array([index[key] for key in own.sparse_keys], np.int64)
        named = {"shift": own.shift, "sums": own.sums, "noise": own.noise, "cells": cells}
        named |= {"pairs": np.array(own.pairs[:2]), "pair_sums": own.pairs.sums}
        arrays |= {f"{name}{i}": values for name, values in named.items()}
    tables = [origin.mark.path for origin in origins if origin.mark and not archive.is_archive(origin.mark.path)]
    archive.write(path, Archive(MOMENTS, header, arrays), tables)


def read_moment_fields(saved: Archive) -> tuple[Design, Patterns, tuple[Origin, ...], bool]:
    header = saved.header
    design = read_design(header["design"])
    width, identities = len(design.dense_keys), set(design.identities.values())
    cells = [frozenset((checked(name, str), part) for name, part in key) for key in header["cells"]]
    require(all(name in identities and type(part) in (str, int) for key in cells for name, part in key), "a stray term")
    scatters = {}
    for i, entry in enumerate(header["patterns"]):
        keys = (*design.dense_keys, *(cells[j] for j in saved.indices(f"cells{i}", len(cells))))
        row, column = saved.array(f"pairs{i}", 2, None, of="i")
        require(len(set(keys)) == len(keys), "a column is repeated")
        require(bool(((width <= column) & (column <= row) & (row < len(keys))).all()), "a product is out of range")
        pairs = Pairs(row, column, saved.array(f"pair_sums{i}", 2, len(row)))
        shift, sums = saved.array(f"shift{i}", width), saved.array(f"sums{i}", 2, len(keys), width)
        noise = saved.array(f"noise{i}", len(keys))
        rows, n = checked(entry["rows"], int), checked(entry["n"], int)
        own = Scatter(keys, shift, sums, pairs, noise, True, rows, n, checked(entry["log_weight"], float))
        require(all(np.isfinite(values).all() for values in (shift, sums, noise, pairs.sums)), "a sum is not finite")
        require(0 < rows <= n and own.weight > 0 and bool((noise >= 0).all()), "a count is not positive")
        scatters[frozenset(texts(entry["missing"]))] = own
    patterns = Patterns(scatters, read_dropped(header["dropped"]), frozenset(texts(header["entangled"])))
    files = (
        Origin(checked(name, str), checked(size, int), checked(digest, str), "".join(texts(first_rows)))
        for name, size, digest, *first_rows in header["files"]
    )
    return design, patterns, tuple(files), checked(header["untracked"], bool)


def _columns(design: Design) -> dict[object, Term]:
    """The terms and targets, each under a key that does not depend on its spelling or its side."""
    terms = (*design.formula.terms, *((target,) for target in design.formula.targets))
    coded = set(design.categorical)
    return {frozenset((design.identities[f], f in coded, max(f.degree, 1)) for f in term): term for term in terms}


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """Immutable sums of products, from `lw.moments`. Add two with `+`, and pass them to `lw.fit` as the data.

    The statistics are those of the complete rows, with a column for each of `terms`.

    Example:
        >>> import leastwise as lw
        >>> lw.moments({"x": [1, 2, 6]}).covariance.round(6).tolist()
        [[7.0]]
    """

    design: Design
    patterns: Patterns
    origins: tuple[Origin, ...] = ()
    untracked: bool = False  # some of the rows came from memory or a stream

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        ours, mine = retyped(self.design, self.patterns, other.design)
        theirs, patterns = retyped(other.design, other.patterns, ours)
        _require_match(ours, theirs)
        origins = distinct([*self.origins, *other.origins])
        schema = {name: common([column, theirs.schema.get(name, column)]) for name, column in ours.schema.items()}
        if theirs.dense_keys != ours.dense_keys:
            scatters = {p: own.select(ours.dense_keys, own.sparse_keys) for p, own in patterns.scatters.items()}
            patterns = replace(patterns, scatters=scatters)
        patterns = mine + patterns
        for scatter in patterns.scatters.values():
            check_width(ours, scatter)
        design = ours if schema == ours.schema else replace(ours, schema=schema)
        return Moments(design, patterns, origins, self.untracked or other.untracked)

    def __radd__(self, other: object) -> "Moments":
        return self if isinstance(other, int) and not other else NotImplemented  # for sum()

    def supply(self, design: Design) -> tuple[Scatter, Dropped]:
        """What reading the rows for a sub-model would have given."""
        self._require_terms(design)
        used = {identity: factor.name for factor, identity in design.identities.items()}
        if unused := sorted(self.patterns.entangled.difference(used)):
            raise DataError(
                f"This model would lose rows to gaps in {listing(unused, 20)}, which it does not use: the rows had "
                f"more than {most_patterns(len(self.design.dense_keys))} patterns of missing values, so these moments "
                "hold only the complete ones. Fit the rows, or make moments with a formula that leaves those out."
            )
        targets = design.dense_keys[len(design.dense_keys) - len(design.formula.targets) :]
        place = self.design.dense_keys.index(targets[0]) if targets and targets[0] in self.design.dense_keys else None
        kept, dropped = self.patterns.tally(used, place)
        wanted = {
            key for term in (*design.coded_terms, *design.sparse_terms.values()) for key in design.shapes_of(term)
        }
        sparse = {key for key in self._sparse_keys if _shape(key) in wanted}
        stand_ins = [self._stand_ins.get(key, key) for key in design.dense_keys]
        parts = [own.select(stand_ins, [key for key in own.sparse_keys if key in sparse]) for own in kept]
        parts = [replace(part, keys=(*design.dense_keys, *part.sparse_keys)) for part in parts]
        if (total := merge_in_order(parts)) is None:
            raise no_rows(self.design, dropped)
        return total, dropped

    @cached_property
    def _sparse_keys(self) -> frozenset[Key]:
        return frozenset().union(*(scatter.sparse_keys for scatter in self.patterns.scatters.values()))

    @cached_property
    def _stand_ins(self) -> dict[Key, Key]:
        """As a target, a logical column is its level True."""
        design = self.design
        alone = [factor for factor, *rest in design.coded_terms if not rest]
        logical = [design.identities[f] for f in alone if typed(f.node, design.schema)[1] is Kind.BOOLEAN]
        return {frozenset([(name, 1)]): frozenset([(name, "True")]) for name in logical}

    def _require_terms(self, design: Design) -> None:
        held = {key for term in _columns(self.design).values() for key in self.design.shapes_of(term)}
        held.update(self._stand_ins)
        for term in _columns(design).values():
            if not held.issuperset(design.shapes_of(term)):
                raise FormulaError(
                    f"These moments cannot supply {term_name(term)!r}. They hold "
                    f"{listing(map(term_name, _columns(self.design).values()), 20)}. "
                    "Make them with a formula that has this term."
                )

    @cached_property
    def _complete(self) -> tuple[list[str], Scatter]:
        """Every level has a column."""
        design = self.design
        scatter = self.supply(design)[0]
        levels = levels_in(design, scatter.keys, baselines=False)
        named = [pair for term in _columns(design).values() for pair in design.columns_of(term, levels)]
        present = {key: name for key, name in named if key in scatter.index}
        return list(present.values()), scatter.select([scatter.keys[0], *present], [])

    @property
    def formula(self) -> str:
        return self.design.text

    @property
    def files(self) -> list[str]:
        """The files that went in."""
        return [origin.name for origin in self.origins]

    @property
    def terms(self) -> list[str]:
        return list(self._complete[0])

    @property
    def count(self) -> int:
        """The complete rows, with their counts."""
        return sum(scatter.n for pattern, scatter in self.patterns.scatters.items() if not pattern)

    @property
    def n_incomplete(self) -> int:
        """The rows with a missing value, which a sub-model may yet use."""
        return self.patterns.dropped.rows + sum(scatter.n for scatter in self.patterns.scatters.values()) - self.count

    @property
    def means(self) -> Floats:
        return self._complete[1].means()[1:]

    @property
    def covariance(self) -> Floats:
        """The sample covariance: the (weighted) mean product about the means, times n / (n - 1)."""
        scatter = self._complete[1]
        return scatter.centred()[1:, 1:] / scatter.weight * (scatter.n / (scatter.n - 1 or np.nan))

    @property
    def correlation(self) -> Floats:
        """NaN for a constant column."""
        centred = self._complete[1].centred()[1:, 1:]
        spread = np.sqrt(np.where(centred.diagonal() > 0, centred.diagonal(), np.nan))
        return np.clip(centred / spread / spread[:, None], -1, 1)

    @property
    def second_moments(self) -> Floats:
        """The (weighted) mean product about zero."""
        scatter = self._complete[1]
        return scatter.about(np.zeros_like(scatter.shift)).sums[0, 1:, 1:] / scatter.weight

    def to_dict(self) -> dict[str, object]:
        names = "formula files count n_incomplete" + " terms means covariance" * bool(self.count)
        return {name: getattr(self, name) for name in names.split()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `lw.load` reads. It is not anonymous: a level or pattern of one row shows that row."""
        write_moments(path, self.design, self.patterns, self.origins, self.untracked)

    def __repr__(self) -> str:
        held = listing(map(term_name, _columns(self.design).values()))
        files = f", from {listing(self.files, 3)}" if self.origins else ""
        return f"Moments of {held}: {self.count:,} complete rows and {self.n_incomplete:,} with gaps{files}"


def _shape(key: Key) -> Key:
    """What the columns of a term's levels have in common."""
    return frozenset((name, "" if isinstance(part, str) else part) for name, part in key)


def _require_match(ours: Design, theirs: Design) -> None:
    def refuse(fault: str) -> None:
        raise DataError(f"These moments do not match: {fault}. Make both with the same formula, weights and types.")

    for name, column in ours.schema.items():
        other = theirs.schema.get(name, column)
        numeric = name not in ours.request.labels or name not in theirs.request.labels
        if (family(column.kind) is not family(other.kind) and numeric) or column.sparse != other.sparse:
            kinds = (f"{'sparse ' * own.sparse}{own.kind}" for own in (column, other))
            refuse(f"{name!r} has type {' in the first and '.join(kinds)} in the second")
        levelled = any(factor.column == name for factor in ours.categorical)
        if how := misread_alone(column, other, levelled) or misread_alone(other, column, levelled):
            raise DataError(
                f"These moments do not match: in {name!r} of one, {how}. "
                "Make the moments of all the files at once, or spell them alike."
            )
        if column.kind is Kind.DATETIME and zones_clash(column.zone, other.zone):
            refuse(f"{name!r} has the time zone {column.zone or other.zone} in one, and none in the other")
    first, second = _columns(ours), _columns(theirs)
    only = [
        (side, [term_name(a[key]) for key in a if key not in b])
        for side, a, b in [("first", first, second), ("second", second, first)]
    ]
    if faults := [f"only the {side} has {listing(names)}" for side, names in only if names]:
        refuse(", and ".join(faults))
    if ours.where != theirs.where:
        refuse(f"the first has where={ours.where!r} and the second where={theirs.where!r}")
    for role in ("weights", "counts"):
        names = [repr(factor.name) if (factor := getattr(design, role)) else "none" for design in (ours, theirs)]
        if names[0] != names[1]:
            refuse(f"the {role} are {names[0]} in the first and {names[1]} in the second")


def retyped(design: Design, patterns: Patterns, other: Design) -> tuple[Design, Patterns]:
    """The same moments, with the types of `other` for the columns that no row has."""
    differing = [name for name, own in design.schema.items() if own.kind is not other.schema.get(name, own).kind]
    readers = {name: {own for f, own in design.identities.items() if name in f.columns} for name in differing}
    blank = [name for name in differing if all(readers[name] and readers[name] <= gaps for gaps in patterns.scatters)]
    if not blank:
        return design, patterns
    schema = {**design.schema, **{name: other.schema[name] for name in blank}}
    try:
        parsed = {f: parse_factor(f.text, schema) for f in design.identities if not set(blank).isdisjoint(f.columns)}
    except FormulaError:  # as for log() of text: the mismatch is reported by the merge
        return design, patterns
    targets, *terms = (tuple(parsed.get(f, f) for f in own) for own in (design.formula.targets, *design.formula.terms))
    new = replace(design, schema=schema, formula=replace(design.formula, targets=targets, terms=tuple(terms)))
    gone = {design.identities[factor] for factor in parsed}
    scatters = {
        gaps: own.select(new.dense_keys, [key for key in own.sparse_keys if gone.isdisjoint(dict(key))])
        for gaps, own in patterns.scatters.items()
    }
    return new, replace(patterns, scatters=scatters)
