import pickle

import pytest

from leastwise.design.formula import all_columns, column_factor, parse_formula
from leastwise.errors import DataError, FormulaError, LimitError
from leastwise.sources.table import Column, Kind

DOT = ["y", "a", "b", "c", "d"]

# The intercept and term labels from terms() in R 4.6.1, for a data frame with the columns of DOT.
FROM_R = {
    "a + b + a": "1 a b",
    "b:a + a + b": "1 a b b:a",
    "a*b*c": "1 a b c a:b a:c b:c a:b:c",
    "a*b*c - a:b:c": "1 a b c a:b a:c b:c",
    "a*b - b:a": "1 a b",
    "(a + b + c)^2": "1 a b c a:b a:c b:c",
    "(a + b + c)^2 - a:b": "1 a b c a:c b:c",
    "(a + b + c + d)^3": "1 a b c d a:b a:c a:d b:c b:d c:d a:b:c a:b:d a:c:d b:c:d",
    "(a + b)^9": "1 a b a:b",
    "(a:b + c + d)^2": "1 c d a:b c:d a:b:c a:b:d",
    "(a + b):(c + d)": "1 a:c a:d b:c b:d",
    "(a + b)*(c + d)": "1 a b c d a:c a:d b:c b:d",
    "a:b*c": "1 c a:b a:b:c",
    "a:a": "1 a",
    "a/b": "1 a a:b",
    "a/b/c": "1 a a:b a:b:c",
    "a/(b + c)": "1 a a:b a:c",
    "(a + b)/c": "1 a b a:b:c",
    "a*b/c": "1 a b a:b a:b:c",
    "a + b %in% a": "1 a a:b",
    "(a + b) %in% (c + d)": "1 a:c:d b:c:d",
    "a*b %in% c": "1 a b:c a:b:c",
    "a - a + b + a": "1 b a",
    "a + b - (a - b)": "1 b",
    "-b + a:b": "1 b:a",
    "a:b^2": "1 a:b",
    "a - 1": "a",
    "a + 0": "a",
    "0 + a": "a",
    "-1 + a": "a",
    "a - 0": "1 a",
    "a - 1 + 1": "1 a",
    "a - (b - 1)": "1 a",
    "(a - 1)*b": "a b a:b",
    "a/b - 1": "a a:b",
    "1": "1",
    "0": "",
    ".": "1 a b c d",
    ". - b": "1 a c d",
    ".^2": "1 a b c d a:b a:c a:d b:c b:d c:d",
    ".:c": "1 c a:c b:c c:d",
    "c*.": "1 c a b d c:a c:b c:d",
    "d + .": "1 d a b c",
    "(. - a)^2 + a": "1 b c d a b:c b:d c:d",
    "log(a)*b + sqrt(c)": "1 log(a) b sqrt(c) log(a):b",
    "a + y:a": "1 a y:a",
}


def spelled(formula):
    return " ".join(["1"] * formula.intercept + [":".join(factor.name for factor in term) for term in formula.terms])


def numeric(names):
    return dict.fromkeys(names, Column(Kind.NUMBER))


@pytest.mark.parametrize(("right", "expected"), FROM_R.items())
def test_terms_are_those_of_r(schema, right, expected):
    assert spelled(parse_formula(f"y ~ {right}", schema, DOT)) == expected


@pytest.mark.parametrize(
    ("text", "targets", "terms"),
    [
        ("cbind(y, log(a)) ~ .", ["y", "log(a)"], "1 b c d"),
        ("y + a ~ .", ["y", "a"], "1 b c d"),
        ("(y + a) ~ .", ["y + a"], "1 b c d"),
        ("y - a ~ .", ["y - a"], "1 b c d"),
        ("y + 1 ~ a", ["y + 1"], "1 a"),
        ("y/1000 ~ a", ["y/1000"], "1 a"),
        ("~ .", [], "1 y a b c d"),
        ("a + b", [], "1 a b"),
        ("Y ~ A + a + I(a^2) + I(A ** 2.0) + np.log(b) + log(x = b)", ["y"], "1 a I(a**2) log(b)"),
        ("y ~ (a > 2) + b %% 2", ["y"], "1 I(a > 2) I(b %% 2)"),
        ("y ~ `unit price`:`2024`\n + Größe", ["y"], "1 Größe unit price:2024"),
    ],
)
def test_targets_and_names(schema, text, targets, terms):
    formula = parse_formula(text, schema, DOT)
    assert ([target.name for target in formula.targets], spelled(formula), formula.notes) == (targets, terms, ())


def test_dotted_columns_are_those_never_written(schema):
    assert parse_formula("y ~ . + a - b + log(c)", schema, DOT).dotted == {"c", "d"}
    assert parse_formula("y ~ .^2 - a:b", schema, DOT).dotted == {"a", "b", "c", "d"}


def test_all_columns_is_the_dot_formula(schema):
    dot = [name for name in schema if name != "blob"]
    assert all_columns(column_factor("2024", schema), schema, dot) == parse_formula("`2024` ~ .", schema, dot)
    assert all_columns(None, schema, dot) == parse_formula("~ .", schema, dot)


@pytest.mark.parametrize(
    ("text", "terms", "note"),
    [
        ("y ~ b + a-b", "1 a", "`a-b`"),
        ("y ~ a:b", "1 a:b", "`a:b`"),
        ("y ~ log(a)", "1 log(a)", "`log(a)`"),
        ("y ~ a + 0", "a", "`0`"),
        ("y ~ a^2", "1 a", "I(a**2)"),
        ("y ~ b + a**2", "1 b a", "I(a**2)"),
        ("y ~ a + y", "1 a", "target 'y'"),
        ("y ~ a - b", "1 a", "Removing 'b'"),
    ],
)
def test_likely_slips_get_a_note(text, terms, note):
    formula = parse_formula(text, numeric(["y", "a", "b", "a-b", "a:b", "log(a)", "0"]), [])
    assert spelled(formula) == terms
    assert [note in given for given in formula.notes] == [True]


def test_backticks_need_no_note():
    assert parse_formula("y ~ `a-b` + aa:b", numeric(["y", "aa", "b", "a-b", "a:b"]), []).notes == ()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("y ~ a + log(offset(b))", "stands alone"),
        ("y ~ a | g | b", "too many"),
        ("y ~ a | g * b", "cannot be a fixed effect"),
        ("y ~ a | b ~ a", "too few instruments"),
        ("y ~ a + (1 | g)", "random effects"),
        ("y ~ cr(a, df=3)", "'cr'"),
        ("y ~ I(a - mean(a))", "whole column"),
        ("y ~ sqr(a)", "sqrt()"),
        ("y ~ a/1000", "I(x/1000)"),
        ("y ~ 1*a", "no term"),
        ("y ~ a^0.5", "I(a**0.5)"),
        ("y ~ 2024", "`2024`"),
        ("y ~ log(2024)", "`2024`"),
        ("y ~ unit price", "`unit price`"),
        ("y ~ 'unit price'", "backticks"),
        ("y ~ Sepal.Lenght", "'Sepal.Length'"),
        ("y = a + b", "'~'"),
        ("y ~ a ~ b", "only one"),
        ("y ~ (a ~ b)", "'~'"),
        ("y ~ log(.)", "whole terms"),
        (". ~ a", "whole terms"),
        ("y + y ~ a", "twice"),
        ("cbind() ~ a", "one or more"),
        ("poly(y, 2) ~ a", "cannot be a target"),
        ("y ~ C(g, 'p') + a:C(g, 'q')", "both be called 'C(g)'"),
        (None, "must be text"),
    ],
)
def test_refusals_name_the_cause(schema, text, said):
    with pytest.raises(FormulaError) as caught:
        parse_formula(text, schema, DOT)
    assert said in str(caught.value)


def test_an_unusable_column_matters_only_if_it_remains(schema):
    dot = ["y", "a", "blob"]
    assert spelled(parse_formula("y ~ . - blob", schema, dot)) == "1 a"
    for text in ("y ~ .", "y ~ a:blob", "y ~ C(blob)", "blob ~ a"):
        with pytest.raises(DataError, match="holds bytes"):
            parse_formula(text, schema, dot)
    with pytest.raises(DataError, match="holds bytes"):
        all_columns(None, schema, dot)


def test_wide_tables_and_long_formulas_work():
    names = [f"x{i}" for i in range(50_000)]
    schema = numeric(["y", *names])
    assert spelled(parse_formula("y ~ . - x0 - 1", schema, names)) == " ".join(names[1:])
    typed = parse_formula("y ~ " + " + ".join(names[:10_000]).upper(), schema, names)
    assert pickle.loads(pickle.dumps(typed)).terms == all_columns(None, schema, names[:10_000]).terms


@pytest.mark.parametrize(
    "right",
    [".^9", ".:.", "+".join("." * 600), ":".join(f"x{i}" for i in range(33)), "./x0", "poly(x0, 51)"],
    ids=lambda right: right[:12],
)
def test_expansion_has_limits(right):
    names = [f"x{i}" for i in range(2000)]
    with pytest.raises(LimitError):
        parse_formula(right, numeric(names), names)


def test_a_huge_power_stops_when_nothing_is_new(schema):
    assert spelled(parse_formula("(a + b)^1e300", schema, [])) == "1 a b a:b"
