import pickle

import pytest

from leastwise.design.formula import column_factor, parse_factor, render
from leastwise.errors import DataError, FormulaError
from leastwise.sources.table import Column, Kind


@pytest.mark.parametrize(
    ("text", "name", "node", "fields"),
    [
        ("`Unit Price`", "unit price", "`unit price`", {"column": "unit price", "categorical": False}),
        ("g", "g", "g", {"categorical": True, "declared": False}),
        ("flag", "flag", "flag", {"categorical": True}),
        ("day", "day", "day", {"categorical": False}),
        ("np.log(B/a)", "log(b/a)", "log(b/a)", {"column": None, "columns": ("b", "a")}),
        ("I(x^2)", "I(x**2)", "x**2", {"categorical": False, "degree": 0}),
        ("sin(pi*x)", "sin(pi*x)", "sin(np.pi*x)", {"columns": ("x",)}),
        ("I(x > 3)", "I(x > 3)", "x > 3", {"categorical": True, "declared": False}),
        ("I(!flag)", "I(!flag)", "!flag", {"categorical": True}),
        ("I(2*(x > 3))", "I(2*(x > 3))", "2*(x > 3)", {"categorical": False}),
        ("as.numeric(flag)", "as.numeric(flag)", "as.numeric(flag)", {"categorical": False}),
        ("as.factor(a)", "C(a)", "a", {"categorical": True, "declared": True, "column": "a", "baseline": None}),
        ("C(g, Treatment)", "C(g)", "g", {"baseline": None}),
        ("C(a, 4.0)", "C(a)", "a", {"baseline": "4"}),
        ("C(floor(z), base=-7)", "C(floor(z))", "floor(z)", {"baseline": "-7", "column": None}),
        ("C(flag, TRUE)", "C(flag)", "flag", {"baseline": "True"}),
        ("relevel(flag, 'TRUE')", "C(flag)", "flag", {"baseline": "True"}),
        ("C(g, 'e\u0301')", "C(g)", "g", {"baseline": "é"}),
        ("poly(x)", "poly(x, 1)", "x", {"degree": 1, "raw": False}),
        ("poly(x, 3, raw=T)", "poly(x, 3)", "x", {"degree": 3, "raw": True, "column": "x"}),
        ("poly(log(x), degree=2, raw=FALSE)", "poly(log(x), 2)", "log(x)", {"degree": 2, "raw": False}),
    ],
)
def test_fields_survive_text_and_pickle(schema, text, name, node, fields):
    factor = parse_factor(text, schema)
    assert (factor.name, render(factor.node)) == (name, node)
    assert {field: getattr(factor, field) for field in fields} == fields
    assert {parse_factor(factor.text, schema), pickle.loads(pickle.dumps(factor))} == {factor}


@pytest.mark.parametrize(
    "text",
    [
        *(f"C(g, {keyword}='q')" for keyword in ("baseline", "ref", "reference", "base")),
        "C(g, 'q')",
        "C(g, Treatment('q'))",
        "C(g, Treatment(reference='q'))",
        "relevel(g, ref='q')",
        "relevel(factor(g), 'q')",
    ],
)
def test_spellings_of_a_baseline(schema, text):
    assert parse_factor(text, schema).text == 'C(g, baseline="q")'


@pytest.mark.parametrize("name", ["a`b", "a\\b", "two\nlines", ".", "", "pi", "TRUE", "np.pi", "log(x)", "1"])
def test_any_column_can_be_saved_as_text(name):
    schema = {name: Column(Kind.NUMBER)}
    factor = column_factor(name, schema)
    assert factor.name == name
    assert parse_factor(factor.text, schema) == factor


def test_saved_text_keeps_the_meaning_of_pi(schema):
    with_pi = schema | {"pi": Column(Kind.NUMBER)}
    constant, column = parse_factor("I(pi*x)", schema), parse_factor("I(pi*x)", with_pi)
    assert column.columns == ("pi", "x")
    assert parse_factor(constant.text, with_pi) == constant
    with pytest.raises(FormulaError, match="no column 'pi'"):
        parse_factor(column.text, schema)


@pytest.mark.parametrize(
    ("text", "said"),
    {
        "log(g)": "Column 'g' holds text",
        "I(x + h)": "Column 'h' holds text",
        "poly(g, 2)": "Column 'g' holds text",
        "ifelse(g, 1, 0)": "Column 'g' holds text",
        "ifelse(flag, 'a', 0)": "is text",
        "I(g < 'q')": "only by ==",
        "I(x == '3')": "text with a number",
        "I(g = 'q')": "write ==",
        "I(a:b)": "Multiply",
        "I(g %in% x)": 'g %in% c("a", "b")',
        "I(day > '31/01/2024')": "not a date",
        "I(moment - day)": "86400",
        "I(moment > day + 1)": "86400",
        "I(2*pi)": "reads no column",
        "log()": "lacks",
        "exp(x, 2)": "too many",
        "pmin(x, 0, na.rm=TRUE)": "no keywords",
        "max(x, 0)": "pmax",
        "log(C(a))": "whole term",
        "C(g, Sum)": "treatment coding",
        "C(g, contr.treatment(3))": "position",
        "C(g, 'p', ref='q')": "too many",
        "relevel(g, ref=2)": "position",
        "factor(g, 'q')": "list of levels",
        "factor(g, levels='q')": "'levels'",
        "poly(x, 2.5)": "whole degree",
        "poly(x, 0)": "whole degree",
        "poly(x, z)": "one variable",
        "poly(x, 2, TRUE)": "raw=True",
        "poly(x, 2, raw='yes')": "True or False",
    }.items(),
)
def test_refusals_name_the_cause(schema, text, said):
    with pytest.raises(FormulaError) as caught:
        parse_factor(text, schema)
    assert said in str(caught.value)


@pytest.mark.parametrize("make", [parse_factor, column_factor])
def test_an_unusable_column_gives_its_problem(schema, make):
    with pytest.raises(DataError, match="holds bytes"):
        make("blob", schema)
