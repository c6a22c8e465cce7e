"""A design: a formula bound to columns, with all that is needed to turn any rows into numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import groupby, product

from leastwise.design.bases import Basis, Spline
from leastwise.design.formula import Factor, Formula, Node, render
from leastwise.design.formula.scaling import known
from leastwise.sources.source import Request
from leastwise.sources.table import MAX_COLUMNS, MAX_WIDE_COLUMNS, Kind, Schema

Term = tuple[Factor, ...]

# A design column, the same in every formula that has it: for each factor, its level or its power.
Key = frozenset[tuple[str, int | str]]
CONSTANT: Key = frozenset()

MISSING_LEVEL = "(missing)"

_BLOCK_VALUES = 4_000_000  # enough to hide Python's share of a block, and few enough to answer Ctrl-C at once


class Role(StrEnum):
    """What a column is for, other than being a term, a target, a weight or a count. A row that lacks it is dropped."""

    CLUSTER = "cluster"  # rows whose errors may be correlated
    TIME = "time"  # the order of the rows, or the period of each
    CLOCK = "clock"  # the time of each row, read as a number
    GROUP = "by"  # rows that have a fit, or windows, of their own
    FOLD_GROUP = "groups"  # rows that stay together in cross-validation
    CLASS = "class"  # the least-squares classifier's target, which is read as a term
    ABSORBED = "absorbed"  # the factors of `Formula.absorbed`; whole numbers among them are read the quick way
    INSTRUMENT = "instrument"  # the factors of `Formula.instruments`, which are encoded as terms are


def powers(factor: Factor) -> range:
    return range(1, max(factor.degree, 1) + 1)


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term)


def flag_of(factor: Factor) -> Factor:
    """The 0/1 factor that marks its gaps."""
    name = render(factor.node, shown=True) if factor.degree else factor.name
    return replace(factor, name=f"{name}[missing]", text=f"{factor.text}[missing]", degree=0, raw=False, spline=None)


@dataclass(frozen=True, eq=False)
class Design:
    formula: Formula
    schema: Schema  # the columns that it reads
    weights: Factor | None = None
    counts: Factor | None = None
    roles: Mapping[Role, tuple[Factor, ...]] = field(default_factory=dict)
    keep_missing: bool = False
    skipped: tuple[str, ...] = ()  # columns that `.` left out because they only number the rows
    unused: tuple[str, ...] = ()  # other columns that `.` stands for, and the formula takes out
    positional: int = 0  # the width of the matrix that it was bound to, if its columns had no names
    bases: Mapping[Factor, Basis | Spline] = field(default_factory=dict)  # of orthogonal polynomials and splines
    fills: Mapping[Factor, float] = field(default_factory=dict)  # what stands in for a missing number
    flags: Mapping[Factor, Factor] = field(default_factory=dict)  # a 0/1 factor, and whose gaps it marks
    penalised: bool = False  # every level has a column
    labelled: bool = False  # the target holds classes; in a block, its column has the codes of `Encoder.levels`
    where: str = ""  # the test that chose the rows; the source has applied it already
    linked: bool = False  # a link stands between the offsets and the target, so they are not subtracted from it

    @property
    def clusters(self) -> tuple[Factor, ...]:
        return self.roles.get(Role.CLUSTER, ())

    @property
    def subtracts_offsets(self) -> bool:
        """Whether a block's targets are less the offsets, as least squares wants them."""
        return bool(self.formula.offsets) and not self.linked

    @cached_property
    def groupings(self) -> tuple[Factor, ...]:
        """The factors that have a role, and those of fixed effects. They are read as levels."""
        levelled = [factors for role, factors in self.roles.items() if role not in (Role.INSTRUMENT, Role.CLOCK)]
        return tuple(dict.fromkeys(factor for factors in (*levelled, *self.formula.absorbed) for factor in factors))

    @cached_property
    def encoded_terms(self) -> tuple[Term, ...]:
        """The terms and, except in new rows, the instruments."""
        return self.formula.terms + (self.formula.instruments if Role.INSTRUMENT in self.roles else ())

    @property
    def limit(self) -> int:
        """The most columns. What holds a p x p matrix keeps to MAX_COLUMNS whatever this is."""
        return MAX_WIDE_COLUMNS if self.penalised else MAX_COLUMNS

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """Those on the right-hand side."""
        return tuple(dict.fromkeys(factor for term in self.encoded_terms for factor in term))

    @cached_property
    def categorical(self) -> tuple[Factor, ...]:
        return tuple(factor for factor in self.factors if factor.categorical)

    @cached_property
    def lacking(self) -> tuple[Factor, ...]:
        """The factors that depend on whole columns, wherever in the formula they stand."""
        factors = (*self.formula.targets, *self.factors, *self.formula.offsets, *self.groupings)
        return tuple(dict.fromkeys(factor for factor in factors if factor.lacks))

    @cached_property
    def unlearnt_scalings(self) -> tuple[Node, ...]:
        calls = (call for factor in self.lacking for call in factor.scalings)
        return tuple(dict.fromkeys(call for call in calls if None in known(call, self.schema)))

    @cached_property
    def learnt(self) -> bool:
        """Whether it knows all that it needs to of whole columns."""
        return not self.unlearnt_scalings and all(
            (factor in self.bases or factor.raw or not factor.degree)
            and (factor in self.fills or not self.keep_missing)
            for factor in self.factors
            if not factor.categorical and factor not in self.flags
        )

    @cached_property
    def identities(self) -> dict[Factor, str]:
        """A name for each factor's values that leaves out how they are coded."""
        names: dict[tuple[str, bool], Factor] = {}
        for factor in dict.fromkeys((*self.factors, *self.formula.targets)):
            name = factor.text if factor in self.flags or (factor.degree and not factor.raw) else render(factor.node)
            coded = factor.categorical and factor not in self.formula.targets
            while (name, coded) in names:  # as in x + I(x): two columns with one key would be taken for each other
                name += "'"
            names[name, coded] = factor
        return {factor: name for (name, _), factor in names.items()}

    def key(self, term: Term, parts: tuple[int | str, ...]) -> Key:
        return frozenset(zip(map(self.identities.__getitem__, term), parts, strict=True))

    def columns_of(self, term: Term, levels: Mapping[Factor, Sequence[str]]) -> Iterator[tuple[Key, str]]:
        """The key and the name of each of a term's columns. The first factor varies fastest, as in R."""
        parts: list[Sequence[int | str]] = [levels[f] if f in levels else powers(f) for f in reversed(term)]
        for backwards in product(*parts):
            named = zip(term, cell := backwards[::-1], strict=True)
            yield (
                self.key(term, cell),
                ":".join(f"{f.name}[{p}]" if f in levels or f.degree else f.name for f, p in named),
            )

    def shapes_of(self, term: Term) -> list[Key]:
        """The keys of a term's columns, with the empty label for any level."""
        return [key for key, _ in self.columns_of(term, {f: [""] for f in term if f in self.categorical})]

    def bare(self, term: Term) -> str | None:
        """The column that a term is, if it is numeric and used as it stands."""
        factor = term[0]
        changed = len(term) > 1 or factor.categorical or factor.degree or factor in self.fills or factor in self.flags
        recoded = (self.labelled or self.subtracts_offsets) and factor in self.formula.targets
        labelled = factor.column and self.schema[factor.column].codes
        return None if changed or recoded or labelled else factor.column

    @cached_property
    def coded_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.encoded_terms if any(factor.categorical for factor in term))

    @cached_property
    def sparse_terms(self) -> dict[str, Term]:
        bare = {name: term for term in self.encoded_terms if (name := self.bare(term)) is not None}
        return {name: term for name, term in bare.items() if self.schema[name].sparse}

    @cached_property
    def sparse_keys(self) -> list[Key]:
        return [self.key(term, (1,)) for term in self.sparse_terms.values()]

    @cached_property
    def dense_terms(self) -> tuple[Term, ...]:
        """The numeric terms, then the targets."""
        elsewhere = {*self.coded_terms, *self.sparse_terms.values()}
        return (*(t for t in self.encoded_terms if t not in elsewhere), *((f,) for f in self.formula.targets))

    @cached_property
    def dense_keys(self) -> tuple[Key, ...]:
        return (CONSTANT, *(self.key(t, parts) for t in self.dense_terms for parts in product(*map(powers, t))))

    @cached_property
    def recipe(self) -> list[tuple[list[str], list[Term]]]:
        """The dense terms in runs: of columns that need no work, or of terms to compute."""
        runs = groupby(self.dense_terms, lambda term: self.bare(term) is not None)
        return [([term[0].columns[0] for term in run], []) if bare else ([], list(run)) for bare, run in runs]

    @cached_property
    def roundings(self) -> dict[str, float]:
        """The relative rounding of each factor's inputs."""
        return {name: max(self.schema[c].rounding for c in f.columns) for f, name in self.identities.items()}

    def rounding(self, key: Key) -> float:
        return max((self.roundings[name] for name, part in key if isinstance(part, int)), default=0.0)

    @cached_property
    def request(self) -> Request:
        scalars = [
            *self.formula.targets,
            *self.formula.offsets,
            *self.roles.get(Role.CLOCK, ()),
            *(factor for factor in (self.weights, self.counts) if factor),
        ]
        coded = {*self.categorical, *self.formula.targets} if self.labelled else {*self.categorical} - {*scalars}
        numbers = {c for f in (*self.factors, *scalars) if not (f in coded and f.column) for c in f.columns}
        columns = tuple(dict.fromkeys(c for f in (*self.factors, *scalars, *self.groupings) for c in f.columns))
        timed = {c for c in columns if self.schema[c].kind in (Kind.DATE, Kind.DATETIME, Kind.DURATION, Kind.BOOLEAN)}
        cost = len(self.dense_keys) + 12 * len(self.coded_terms) + min(len(self.sparse_terms), 64)
        return Request(columns, frozenset(columns) - numbers - timed, max(8192, _BLOCK_VALUES // cost))

    @cached_property
    def text(self) -> str:
        """The formula, written out."""
        formula = self.formula
        right = _written([term for term in formula.terms if term not in formula.endogenous]) or "1"
        right += "".join(f" + offset({factor.text})" for factor in formula.offsets)
        right += f" | {_written(formula.absorbed)}" if formula.absorbed else "" if formula.intercept else " - 1"
        if formula.endogenous:
            right += f" | {_written(formula.endogenous)} ~ {_written(formula.instruments)}"
        return f"{' + '.join(target.text for target in formula.targets)} ~ {right}".lstrip()


def _written(terms: Sequence[Term]) -> str:
    return " + ".join(":".join(factor.text for factor in term) for term in terms)
