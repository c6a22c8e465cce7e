"""Chooses between holding moments and holding rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from leastwise.data.binding import bind, require_numeric_targets
from leastwise.data.design import Design
from leastwise.data.folds import Folds
from leastwise.data.learning import learn
from leastwise.data.source import Source
from leastwise.errors import LimitError
from leastwise.linear.penalised.study import MomentStudy, Study
from leastwise.linear.penalised.wide import RowStudy, is_plain_and_wide, looks_wide


def read_study(
    data: Any,
    target: Any,
    beside: Mapping[str, Any],
    options: Mapping[str, Any],
    plan: Callable[[Source, Design], Folds | None] = lambda *_: None,
    one_out: bool = False,
) -> tuple[Study, Source]:
    """`beside` has the arguments of `bind` that have a value for each row, and `options` the others."""

    def opened(table: Any) -> tuple[Source, Design, Folds | None]:
        source, design = bind(table, target, **beside, **options, penalised=True)
        require_numeric_targets(source, design)
        design = learn(source, design)
        return source, design, plan(source, design)

    if options.get("missing", "drop") == "drop" and is_plain_and_wide(data, one_out, target, *beside.values()):
        source, design, folds = opened(np.zeros(data.shape[0]))  # naming its columns would take longer than the fit
        if study := RowStudy.of_matrix(data, source, design, folds):
            return study, source
    source, design, folds = opened(data)
    if not looks_wide(source, design, one_out):
        try:
            return MomentStudy.read(source, design, folds), source
        except LimitError:  # later rows may have more levels than the first ones showed
            if not (design.coded_terms and source.repeatable) or hasattr(source, "supply"):
                raise
    return RowStudy.read(source, design, folds), source
