"""Any text gives a result or a LeastwiseError."""

import random

import numpy as np
import pytest

from leastwise.design.formula import (
    evaluate,
    evaluate_levels,
    parse_expression,
    parse_factor,
    parse_formula,
    render,
)
from leastwise.design.formula.functions import BINARY, FUNCTIONS
from leastwise.errors import LeastwiseError

COLUMNS = ["x", "z", "A", "big", "g", "h", "flag", "day", "moment", "`unit price`"]
LITERALS = ["0", "1", "2", "0.5", "1e308", "pi", "NA", "Inf", "TRUE", "'q'", "'2024-01-31'", ".", "blob"]
OPERATORS = [*BINARY, *"+++-:*^~=", "%in%"]
CALLS = [
    *(name for name in FUNCTIONS if name not in OPERATORS),
    *["I", "C", "poly", "ifelse", "round", "log"] * 5,
    "factor",
    "relevel",
    "Treatment",
    "cbind",
]
KEYWORDS = [""] * 30 + ["x=", "base=", "raw=", "degree=", "ref="]
NOISE = [*"()`'\"\\,.%=~!-[]{}$#;@ \n\x00\ud800é", "<-", "1e", ""]


def expression(rng, depth):
    draw = rng.random()
    if depth == 0 or draw < 0.15:
        return rng.choice(COLUMNS * 3 + LITERALS)
    if draw < 0.5:
        return f"{expression(rng, depth - 1)} {rng.choice(OPERATORS)} {expression(rng, depth - 1)}"
    if draw < 0.65:
        return rng.choice(["({})", "({})", "-{}", "!{}"]).format(expression(rng, depth - 1))
    count = rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 3])
    return f"{rng.choice(CALLS)}({', '.join(rng.choice(KEYWORDS) + expression(rng, depth - 1) for _ in range(count))})"


def formula_text(rng):
    text = rng.choice(["y ~ ", "~", "", f"{expression(rng, 1)} ~ "]) + expression(rng, rng.randint(1, 4))
    cut = rng.randrange(len(text))
    return text[:cut] + rng.choice(NOISE) + text[cut + rng.randint(0, 1) :] if rng.random() < 0.25 else text


@pytest.mark.parametrize("seed", range(3))
def test_a_formula_is_refused_or_works_throughout(table, schema, seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(2000):
        text = formula_text(rng)
        try:
            node = parse_expression(text)
        except LeastwiseError:
            node = None
        assert node is None or parse_expression(render(node)) == node, text
        try:
            formula = parse_formula(text, schema, ["y", "x", "g"])
        except LeastwiseError:
            continue
        accepted += 1
        for factor in {*formula.targets, *(factor for term in formula.terms for factor in term)}:
            assert parse_factor(factor.text, schema) == factor, text
            if "as.Date(" in factor.text and {"g", "h"} & set(factor.columns):
                continue  # their text is not dates, which only the rows can show
            if factor.categorical:
                codes, labels = evaluate_levels(factor, table, schema)
                assert codes.shape == (4,), text
                assert -1 <= codes.min() <= codes.max() < len(labels), text
            else:
                values = evaluate(factor, table, schema)
                assert (values.shape, values.dtype) == ((4,), np.float64), text
    assert accepted > 300
