"""A column with no values, as on a day when nobody filled it in, takes its type from the moments that it joins."""

from dataclasses import replace

from leastwise.data.design import Design
from leastwise.data.formula import parse_factor
from leastwise.data.moments.patterns import Patterns
from leastwise.errors import FormulaError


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
