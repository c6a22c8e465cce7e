import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from leastwise.design.formula import compute, evaluate, evaluate_levels, parse_expression, parse_factor
from leastwise.errors import DataError, FormulaError

NUMPY_NAMES = {
    **{name: name for name in ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sign", "floor")},
    **{name: name for name in ("trunc", "round", "square", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ceiling": "ceil",
}


@pytest.mark.parametrize(("name", "numpy_name"), NUMPY_NAMES.items())
@pytest.mark.parametrize("column", ["x", "z"])
def test_functions_agree_with_numpy(table, schema, name, numpy_name, column):
    with np.errstate(all="ignore"):
        expected = getattr(np, numpy_name)(table.numbers(column))
    for spelling in (name, numpy_name, f"np.{numpy_name}"):
        assert_array_equal(evaluate(parse_factor(f"{spelling}({column})", schema), table, schema), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "big*big": [70000**2, 52000**2, 61000**2, 83000**2],
        "single*single": np.float32([0.1, 0.2, 0.3, 0.4]).astype(float) ** 2,
        "flag + flag": [2, 0, 2, 0],
        "log(10^a, base=10)": [1, 2, 3, 4],
        "log(base=a + 1, a + 1)": [1, 1, 1, 1],
        "z %% 3": [2, 0, 1, 2],
        "z %/% 2": [-4, 0, 3, 1],
        "1/z %/% 1": [-1 / 7, inf, 1 / 7, 0.5],
        "(14/z) %/% 2": [-1, inf, 1, 3],
        "z/z": [1, nan, 1, 1],
        "z^-1": [-1 / 7, inf, 1 / 7, 0.5],
        "pmax(z, x, 0.5)": [0.5, 0.5, 7, nan],
        "np.minimum(z, x)": [-7, 0, 0.75, nan],
        "x != 0.5": [1, 0, 1, nan],
        "!x": [0, 0, 0, nan],
        "x > 0.3 & z > 0": [0, 0, 1, nan],
        "x > 0.3 & flag": [0, 0, 1, 0],
        "x > 0.3 | flag": [1, 1, 1, nan],
        "x > 0.3 | z > 0": [0, 1, 1, 1],
        "ifelse(x > 0.3, a, -a)": [-1, 2, 3, nan],
        "ifelse(z > 0, sqrt(z*z*z/z), NA)": [nan, nan, 7, 2],
        "ifelse(flag, x, 0)": [0.25, 0, 0.75, 0],
        "a*(g == 'q')": [0, 2, nan, 0],
        "'e\u0301' != g": [1, 1, nan, 0],
        "g == h": [0, 1, nan, 1],
        "h == 1": [0, 0, 1, 0],
        "flag == TRUE": [1, 0, 1, 0],
        "day >= '2024-01-31'": [0, 1, 1, nan],
        "'2024-01-31' == day + 1": [1, 0, 0, nan],
        "moment >= '2024-01-31'": [0, 1, 1, nan],
        "moment == '2024-01-31 02:00+01:00'": [0, 0, 1, nan],
    }.items(),
)
def test_values(table, schema, text, expected):
    values = evaluate(parse_factor(f"I({text})", schema), table, schema)
    assert values.dtype == np.float64
    assert_array_equal(values, expected)


@pytest.mark.parametrize(
    ("digits", "values", "from_r"),
    [
        (1, [0.15, 0.25, 0.35, 0.45, 0.55, 0.65, -0.15], [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, -0.1]),
        (2, [2.675, 1.005], [2.67, 1.0]),
        (-2, [150.0, 250.0, 1234.0], [200, 200, 1200]),
        (400, [0.0, 0.1, inf], [0, 0.1, inf]),
    ],
)
def test_rounding_is_that_of_r(digits, values, from_r):
    assert_array_equal(compute(parse_expression(f"round(x, {digits})"), lambda _: np.array(values)), from_r)


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "g": ["p", "q", None, "é"],
        "I(x > 0.3)": ["False", "True", "True", None],
        "C(2*x)": ["0.5", "1", "1.5", None],
        "ifelse(x > 0.3, h, 'low')": ["low", "q", "1", None],
        "ifelse(flag, 'on', NA)": ["on", None, "on", None],
    }.items(),
)
def test_levels(table, schema, text, expected):
    codes, labels = evaluate_levels(parse_factor(text, schema), table, schema)
    assert codes.dtype == np.int32
    assert [[*labels, None][code] for code in codes] == expected


def test_text_is_never_passed_off_as_numbers(table, schema):
    with pytest.raises(DataError, match="'g' holds text"):
        evaluate(parse_factor("g", schema), table, schema)
    with pytest.raises(FormulaError, match="not a number"):
        compute(parse_expression("1 + 'a'"), {}.__getitem__)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{name}(b*0.3)" for name in NUMPY_NAMES if name != "acosh"),
        "acosh(1 + b)",
        "2*np.exp(-b*pi)",
        "abs(-b)^b + (-b)^2",
        "log(3, b) + atan2(b, 1 - b)",
        "pmax(b, 0)*pmin(b, 2) + ifelse(b > 0 & !FALSE, b^2, 0)",
        "(5*b) %% 2 + b %/% 2",
    ],
)
def test_complex_steps_give_derivatives(text):
    def at(b):
        return compute(parse_expression(text), {"b": b}.__getitem__)

    assert_allclose(np.imag(at(0.7 + 1e-30j)) / 1e-30, (at(0.7 + 1e-6) - at(0.7 - 1e-6)) / 2e-6, rtol=1e-7, atol=1e-9)
