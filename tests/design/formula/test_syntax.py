import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leastwise.design.formula import Node, compute, names_in, parse_expression, quote, render
from leastwise.errors import FormulaError, LimitError
from leastwise.sources.names import match_column
from leastwise.sources.table import Column, Kind


@pytest.mark.parametrize(
    ("text", "value"),
    {
        "-2^2": -4,
        "2^3^2": 512,
        "2**-1*4": 2,
        "8/4/2": 1,
        "8 - 4 - 2": 2,
        "2*7 %% 4": 6,
        "-7 %% 3": 2,
        "-7 %/% 2": -4,
        "1 + 2 > 2": 1,
        "!1 == 2": 1,
        "!0 & 0": 0,
        "TRUE | True & FALSE": 1,
        "2 > 1 & 3 > 2": 1,
        ".5e1 + 2L + 1.": 8,
    }.items(),
)
def test_precedence_is_that_of_r(text, value):
    assert compute(parse_expression(text), {}.__getitem__) == value


@pytest.mark.parametrize(
    ("text", "canonical"),
    {
        "y=a * exp( -b*x )": "y = a*exp(-b*x)",
        "a+2.0*b=1": "a + 2*b = 1",
        "y~`a`:b+I(x^2)-1": "y ~ a:b + I(x**2) - 1",
        "f(x,k='a\"b',j=TRUE)": 'f(x, k="a\\"b", j=TRUE)',
        "a< -1e-7": "a < -1e-07",
        r"`a\`b`+`.`+`pi`+.x+größe": r"`a\`b` + `.` + `pi` + .x + größe",
    }.items(),
)
def test_canonical_text(text, canonical):
    assert render(parse_expression(text)) == canonical
    assert parse_expression(canonical) == parse_expression(text)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text() | st.text("`\\\"'.1eL_ \n\u0301\u00a0"))
def test_any_name_or_string_can_be_spelled(text):
    assert parse_expression(quote(text)) == Node("name", text)
    assert parse_expression(render(Node("string", text))) == Node("string", text)


@pytest.mark.parametrize(
    ("text", "said"),
    {
        " ": "empty",
        "y ~": "ends too soon",
        "log(x": "')' is missing",
        "a + b)": "character 6",
        "a + * b": "operand is missing",
        "`a + b": "never closed",
        "1 < x < 3": "Join comparisons",
        "x<-1": "'< -'",
        "a % 2": "%%",
        "a && b": "Write &",
        "d$x": "column alone",
        "1e999": "too large",
        r"`a\b`": "two backslashes",
        "__import__('os').getcwd()": "Cannot read '.getcwd'",
        "a \x1b b": r"'\x1b'",
    }.items(),
)
def test_malformed_text_is_explained(text, said):
    with pytest.raises(FormulaError) as caught:
        parse_expression(text)
    assert said in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000 + "x" + ")" * 5000,
        "f(" * 5000,
        "-" * 5000 + "x",
        "x^" * 5000 + "x",
        "(" * 30 + "x" + "^x*x+x>x&x)" * 30,
        "x+" * 500_000 + "x",
    ],
    ids=lambda text: text[-12:],
)
def test_length_and_nesting_have_limits(text):
    with pytest.raises(LimitError):
        parse_expression(text)


@pytest.mark.parametrize(
    ("text", "value"), [("x" + " + x" * 9999, 10_000), ("abs(" * 99 + "x" + ")" * 99, 1)], ids="ab"
)
def test_the_largest_trees_need_no_deep_recursion(text, value):
    node = parse_expression(text)
    assert {pickle.loads(pickle.dumps(node))} == {node}
    assert (render(node), names_in(node), compute(node, lambda _: 1.0)) == (text, ("x",), value)


def test_columns_match_exactly_or_unambiguously():
    schema = dict.fromkeys(["Mass", "mass", " Cafe\u0301 ", "STRASSE"], Column(Kind.NUMBER))
    assert [match_column(name, schema) for name in ("mass", "café", "Straße")] == ["mass", " Cafe\u0301 ", "STRASSE"]
    with pytest.raises(FormulaError, match="'Mass', 'mass'"):
        match_column("MASS", schema)
    with pytest.raises(FormulaError, match="The columns are: 'Mass'"):
        match_column("q", schema)


def test_the_nearest_of_many_columns_is_suggested():
    schema = dict.fromkeys([f"sensor_{i}" for i in range(50_000)], Column(Kind.NUMBER))
    with pytest.raises(FormulaError, match="Did you mean 'sensor_43210'"):
        match_column("sensr_43210", schema)
