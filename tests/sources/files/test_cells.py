import math
from datetime import UTC, date, datetime

import pytest

from leastwise.errors import DataError
from leastwise.sources.table import Kind


def table(cells, separator="\t"):
    return f"x{separator}y\n" + "".join(f"{cell}{separator}{row % 7}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", "+2", ".5", "−3", "inf", "-Inf"], [1000, 2, 0.5, -3, math.inf, -math.inf]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["1,234.5", "1,234", "12"], [1234.5, 1234, 12]),
        (["1.234,5", "1.234", "12"], [1234.5, 1234, 12]),
        (["1,234,567", "12,34,567", "1,234"], [1234567, 1234567, 1234]),
        (["1 234", "1\u202f234 567,5", "1'234"], [1234, 1234567.5, 1234]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["$1,200.50", "-$3", "4 €"], [1200.5, -3, 4]),
        (["(1,200.50)", "0.25-", "($3.00)", "１２．５"], [-1200.5, -0.25, -3, 12.5]),
        (["12.3%", "5 %"], [0.123, 0.05]),
        (["1", "NA", "N/A", "null", "None", "-", ".", "#N/A", " ", "NaN"], [1] + [None] * 9),
        (["TRUE", "false", "True", "NA"], [1, 0, 1, None]),
        (["T", "F"], [1, 0]),
        (["8:30", "13:00:01.5", "12:15 AM"], [30600, 46801.5, 900]),
        (["F", "F"], ["F", "F"]),
        (["EU", "NA", "AS", ""], ["EU", "NA", "AS", None]),
        (["red", "NA", "None", "-", "Na"], ["red", None, "None", "-", "Na"]),
        (["e\u0301", "é\0", " é "], ["é"] * 3),
    ],
)
def test_spellings(read, cells, values):
    assert read(table(cells))["x"] == values


@pytest.mark.parametrize(
    ("separator", "cell", "point", "comma"), [("\t", "1,234", 1234, 1.234), (";", "1.234", 1.234, 1234)]
)
@pytest.mark.parametrize("before", [1, 400])
def test_decimals_or_thousands(read, small_pieces, separator, cell, point, comma, before):
    text = table(["12"] * before + [cell], separator)
    with pytest.raises(DataError, match=rf"line {before + 2} .*'{cell}'.*--decimal \. .*decimal='\.'"):
        read(text)
    assert [read(text, decimal=mark)["x"][-1] for mark in ".,"] == [point, comma]


def test_other_columns_show_the_decimal_mark(opened, columns):
    source = opened("x;y\n1.234;0,5\n12;1,25\n")
    assert columns(source)["x"] == [1234, 12]
    assert source.notes == ("In 'x', 1.234 is read as 1234.",)


def test_columns_may_differ_in_their_decimal_mark(read):
    assert read("x;y\n1.5;0,5\n2.25;1,25\n") == {"x": [1.5, 2.25], "y": [0.5, 1.25]}


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", "."), (";", ",")])
def test_decimals_that_start_late(read, small_pieces, separator, mark):
    cells = [f"{i % 5}{mark}4" if i >= 2500 else i % 5 for i in range(3000)]
    assert read(table(cells, separator))["x"] == [i % 5 + 0.4 * (i >= 2500) for i in range(3000)]


@pytest.mark.parametrize("cell", ["?", "3 kg", "1,5", "(3)"])
@pytest.mark.parametrize("row", [0, 1, 250, 399])
def test_text_among_numbers_is_named_only_if_read(read, small_pieces, cell, row):
    text = table([cell if i == row else i + 0.5 for i in range(400)])
    with pytest.raises(DataError, match=rf"Column 'x', line {row + 2} of .* is not a number") as caught:
        read(text)
    assert repr(cell) in str(caught.value)
    assert len(read(text, ["y"])["y"]) == 400
    assert read(text, labels=["x"])["x"][row] == cell
    assert read(text, na_values=cell)["x"][row] is None


@pytest.mark.parametrize(
    "cells", [["<LOD"] * 9 + [1, 2, 3], ["1.5 kg", "2.5 kg"], ["USD 1.50"], ["5-", "(6)", "7"], ["?"] * 400 + [1, 2]]
)
def test_amounts_never_become_levels(opened, small_pieces, cells):
    assert opened(table(cells)).schema["x"].kind is Kind.NUMBER


def test_a_number_can_mean_missing(read):
    assert read(table([1, -999]), na_values=[-999])["x"] == [1, None]


def test_numerals_as_levels(read):
    cells = ["3", "3.0", "03", "2.50", "9007199254740993", "9007199254740992", "NA", "0.0", "1e2", "x7"]
    expected = ["3", "3", "03", "2.5", "9007199254740993", "9007199254740992", None, "0", "100", "x7"]
    assert read(table(cells), labels=["x"])["x"] == expected


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [("", "2.5", [None, 2.5]), ("", "red", [None, "red"]), ("NA", "EU", ["NA", "EU"]), ("", "", [None, None])],
)
def test_a_column_that_starts_empty(read, small_pieces, early, late, expected):
    assert read(table([early] * 500 + [late]))["x"][-2:] == expected


DAYS = [date(2024, 2, 1), date(2023, 12, 25)]


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%m-%y",
        "%d %b %Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%A, %d %B %Y",
        "%Y-%m-%d 00:00:00",
        "%m/%d/%Y 12:00 AM",
    ],
)
def test_dates(read, layout):
    text = table([day.strftime(layout) for day in DAYS] + ["NA"])
    assert read(text)["x"] == [(day - date(1970, 1, 1)).days for day in DAYS] + [None]
    assert read(text, labels=["x"])["x"] == [*map(str, DAYS), None]


@pytest.mark.parametrize(
    "cell",
    ["2024-02-21 15:04:05", "2024-02-21T15:04:05Z", "2024-02-21T10:34:05.000-04:30", "2/21/2024 3:04:05 PM"],
)
def test_datetimes(read, cell):
    assert read(table([cell]))["x"] == [datetime(2024, 2, 21, 15, 4, 5, tzinfo=UTC).timestamp()]


def test_day_or_month_first(read, small_pieces):
    cells = ["01/01/1970"] + ["01/02/1970"] * 300
    with pytest.raises(DataError, match=r"line 3 .*'01/02/1970'.*--day-first .*day_first=True"):
        read(table(cells))
    assert [read(table(cells), day_first=order)["x"][1] for order in (True, False)] == [31, 1]
    assert [read(table([*cells, late]))["x"][1] for late in ("13/01/1970", "01/13/1970")] == [31, 1]


def test_an_impossible_date_is_named(read):
    with pytest.raises(DataError, match=r"line 4 .*'2023-02-30' is not a date"):
        read(table([*DAYS, "2023-02-30"]))
