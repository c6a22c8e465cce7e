"""`prepare`: from an estimator's arguments to its dataset."""

from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, Literal, NamedTuple, TypedDict, cast

import numpy as np

from leastwise.dataset.dataset import Dataset, Summed
from leastwise.dataset.read import open_data
from leastwise.design.binding import (
    ColumnNames,
    Targets,
    formula_of,
    make_design,
    require_numeric_targets,
    role_factors,
    scale_factors,
    unused_columns,
)
from leastwise.design.design import Design, Role
from leastwise.design.formula import Factor, Formula, names_in, parse_expression, parse_factor, render
from leastwise.design.formula.syntax import layers
from leastwise.design.where import where_rows
from leastwise.design.whole_columns import learn
from leastwise.errors import DataError, FormulaError, OptionError, choose, warn
from leastwise.moments.source import MomentsSource
from leastwise.numerics.jit import count_job
from leastwise.sources.arrays import PairSource
from leastwise.sources.inputs import Data, Inputs, Values
from leastwise.sources.source import Source, require_repeatable
from leastwise.sources.sparse_matrices import refuse_wide
from leastwise.sources.table import Advised, Column, Kind, Schema

Offsets = Literal["refused", "subtracted", "linked"]
_AFTER_BAR = {
    Role.ABSORBED: "Fixed effects after '|' are for lw.fit and lw.glm, and need the rows, not moments. Use + C(g).",
    Role.INSTRUMENT: "Instruments after '|' are for lw.fit, and need the rows, not moments. Leave them out here.",
}


class RowOptions(TypedDict, total=False):
    """What every estimator takes by keyword. `lw.fit` describes them."""

    weights: Values
    counts: Values
    missing: str
    where: str | None
    client: Any


class LinearOptions(RowOptions, total=False):
    intercept: bool


def prepare(
    data: Data,
    target: Values,
    *,
    intercept: bool = True,
    weights: Values = None,
    counts: Values = None,
    missing: str = "drop",
    where: str | None = None,
    client: Any = None,
    roles: Mapping[Role, Values] | None = None,
    second_pass: str = "",
    targets: Targets = "numbers",
    penalised: bool = False,
    offsets: Offsets = "refused",
    takes: Collection[Role] = (),
) -> Dataset:
    """Bind the arguments to columns, and learn what the formula needs of whole columns. No other row is read yet.

    Args:
        roles: Further columns, or arrays, by what they are for. None stands for none.
        second_pass: Names what will read the rows again, so that a stream is refused before it is touched.
        targets: What the target may hold. With "either", a lone one of text, categories or booleans holds classes.
        penalised: Whether every level has a column, with no baseline.
        offsets: What becomes of offset() in a formula. It is in `Block.offset`, and may be subtracted from the targets.
        takes: Which of Role.ABSORBED and Role.INSTRUMENT the formula may have, after '|'.
    """
    if not isinstance(intercept, int | np.bool_):
        raise OptionError(f"intercept takes True or False, not a {type(intercept).__name__}. Pass weights by keyword.")
    given = Arguments(weights, counts, missing, where, client, roles or {}, offsets, takes)
    return dataset_of(*bind(data, target, given, bool(intercept), second_pass, targets, penalised))


def dataset_of(source: Source, design: Design) -> Dataset:
    if isinstance(source, MomentsSource):
        return Summed(design, *source.moments.supply(learn(source, design)), source)
    return Dataset(source, learn(source, design))


class Arguments(NamedTuple):
    """The row options, and the columns that have a role."""

    weights: Values = None
    counts: Values = None
    missing: str = "drop"
    where: str | None = None
    client: Any = None
    roles: Mapping[Role, Values] = {}
    offsets: Offsets = "refused"
    takes: Collection[Role] = ()


def bind(
    data: Data,
    target: Any,
    given: Arguments,
    intercept: bool = True,
    second_pass: str = "",
    targets: Targets = "numbers",
    penalised: bool = False,
    make_formula: Callable[[Schema, tuple[Factor, ...], list[str]], Formula] | None = None,
) -> tuple[Source, Design]:
    """The first half of `prepare`: the rows that `where` keeps, and a design that has yet to learn.

    A model that is not written as a formula makes its own from the schema, the targets and the unused columns.
    """
    count_job()
    plain = given.weights is given.counts is given.where is None and not make_formula and given.missing == "drop"
    if plain and _are_plain(data, target) and (not given.roles or all(v is None for v in given.roles.values())):
        return PairSource(cast(Any, data), target), _plain_design(
            cast(Any, data).shape[1], intercept, penalised, targets == "classes"
        )
    where = "" if given.where is None else given.where
    if not isinstance(where, str):
        raise OptionError(f"where takes a test as text, such as 'year >= 2000', not a {type(where).__name__}.")
    if isinstance(target, int | np.integer):  # pandas numbers the columns that have no names
        target = str(target)
    refuse_wide(data, penalised)
    roles = {role: _several(value) for role, value in given.roles.items() if value is not None}
    if type(data).__name__ == "LazyFrame" and isinstance(target, str):
        from leastwise.dataset.lazy_frames import narrowed

        data = narrowed(data, target, [given.weights, given.counts, where or None, *chain(*roles.values())])  # type: ignore[arg-type]
    inputs = Inputs(data, base := open_data(data, given.client))
    keep_missing = given.missing != "drop" and choose("missing", given.missing, ("drop", "indicator")) == "indicator"
    if not base.repeatable:
        require_repeatable(base, second_pass, 'missing="indicator"' * keep_missing, _whole(target))
    weights, counts = given.weights, given.counts
    if isinstance(base, MomentsSource):
        require_repeatable(base, "This model" * bool(make_formula))
        target, weights, counts, where = _for_moments(base, target, given, bool(roles))
    if not base.schema and target is not None and base.length in (0, None):
        raise DataError("The table is empty: it has no columns.")
    coded = targets == "either" and _is_coded(target)
    if not isinstance(target, str | None) and (not _is_names(target) or _are_labels(target, targets, base.schema)):
        target = inputs.attach(target, "the target", "y")
    named = tuple((role, tuple(n for one in own for n in _names(inputs, one, role))) for role, own in roles.items())
    scales = _names(inputs, weights, "weights"), _names(inputs, counts, "counts")
    source = inputs.source()
    target = target if isinstance(target, str | None) else tuple(target)
    if make_formula:
        others = unused_columns(
            source.schema,
            [*scale_factors(source.schema, *scales), *chain(*role_factors(source.schema, named).values())],
        )
        stated = formula_of(target, source.schema, [])
        others = [name for name in others if all(name not in factor.columns for factor in stated.targets)]
        target = make_formula(source.schema, stated.targets, others)
    try:
        design = make_design(
            tuple(source.schema.items()),
            target,
            intercept,
            *scales,
            named,
            keep_missing,
            (base.width if isinstance(base, MomentsSource) else len(base.schema)) if source.positional else 0,
            penalised,
            "classes" if coded else targets,
            where,
        )
    except FormulaError as error:
        if isinstance(base.schema, Advised) and base.schema.advice:
            raise FormulaError(f"{error} {base.schema.advice}") from None
        raise
    for role, refusal in _AFTER_BAR.items():
        if role in design.roles and (role not in given.takes or isinstance(base, MomentsSource)):
            raise FormulaError(refusal)
    if design.formula.offsets:
        if given.offsets == "refused" or isinstance(base, MomentsSource):
            raise FormulaError(
                "offset() is for lw.fit, lw.glm and lw.logistic, and not from moments. Here, subtract it from "
                "the target, as in 'I(y - z) ~ x'."
            )
        design = replace(design, linked=given.offsets == "linked")
    for note in design.formula.notes:
        warn(note)
    if not design.labelled and (design.formula.targets or targets != "optional"):
        require_numeric_targets(source, design)
    return source if isinstance(base, MomentsSource) else where_rows(source, where), design


def _several(value: Any) -> Sequence[Any]:
    """A role may have a few columns. A short list of numbers is one column, however."""
    few = isinstance(value, list | tuple) and len(value) <= 3 and all(isinstance(one, Sized) for one in value)
    return value if few else [value]


def _is_coded(target: Any) -> bool:
    """Whether an array holds classes, where its schema would say only "numbers"."""
    values = np.asarray(target) if isinstance(target, list | tuple) else target
    return str(getattr(values, "dtype", "")) in ("bool", "category") and np.ndim(values) == 1


def _are_labels(texts: Sequence[str], targets: Targets, schema: Schema) -> bool:
    """Whether a list of text gives each row's class, and does not name columns."""
    return len(texts) > 1 and (targets == "classes" or (targets == "either" and not set(texts) <= set(schema)))


def _are_plain(X: Any, y: Any) -> bool:
    """Whether these are a float64 matrix and vector. The general route would take a sixth of a small fit's time."""
    arrays = type(X) is type(y) is np.ndarray and X.dtype == y.dtype == np.float64
    return bool(arrays and X.ndim == 2 and y.shape == X.shape[:1] and 0 < X.shape[1] < 1_000)


@lru_cache(maxsize=32)
def _plain_design(width: int, intercept: bool, penalised: bool, labelled: bool) -> Design:
    columns = tuple(PairSource(np.empty((0, width)), np.empty(0)).schema.items())
    return make_design(
        columns, ("y",), intercept, (), (), (), False, width, penalised, "classes" if labelled else "numbers", ""
    )


def _whole(target: Any) -> str:
    """A term of a formula that depends on a whole column, if there is one."""
    with suppress(FormulaError):
        for layer in layers(parse_expression(target)) if isinstance(target, str) else ():
            for node in layer:
                if node.kind == "call" and node.value in ("poly", "bs", "ns", "scale", "center"):
                    factor = parse_factor(render(node), dict.fromkeys(names_in(node), Column(Kind.NUMBER)))
                    if factor.lacks:
                        return f"{factor.name} without {factor.lacks}"
    return ""


def _for_moments(source: MomentsSource, target: Any, given: Arguments, roles: bool) -> tuple[str, Any, Any, str]:
    """The formula, and the weights, counts and test of rows that the moments were made with."""
    if roles or (not isinstance(target, str | None) and not _is_names(target)):
        raise OptionError("Arrays, groups and clusters need the rows, and moments hold none. Give the rows themselves.")
    design = source.moments.design
    weights, counts = (factor and factor.name for factor in (design.weights, design.counts))
    kept = (("weights", given.weights, weights), ("counts", given.counts, counts), ("where", given.where, design.where))
    for option, value, own in kept:
        if value is not None and not (isinstance(value, str) and value == own):
            raise OptionError(f"Moments keep the {option} that they were made with. Give {option}= to lw.moments.")
    return source.formula_for(target), weights, counts, design.where


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(name, str) for name in value)


def _names(inputs: Inputs, value: Any, role: str) -> ColumnNames:
    """The column that `value` names, or those that it is attached as."""
    if value is None:
        return ()
    return (value,) if isinstance(value, str) else tuple(inputs.attach(value, str(role), str(role), shadow=False))
