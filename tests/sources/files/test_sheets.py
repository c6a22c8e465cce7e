import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest
import xlsxwriter

import leastwise as lw
from leastwise.errors import DataError, OptionError
from leastwise.sources.files import open_file


@pytest.fixture
def workbook(tmp_path):
    def save_and_open(rows, others=None, **options):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, content in {"Data": rows, **(others or {})}.items():
            sheet = book.create_sheet(name)
            for row in content:
                sheet.append(row)
        book.save(tmp_path / "Book [1].XLSX")
        return open_file(tmp_path / "Book [1].XLSX", **options)

    return save_and_open


def test_cells_keep_their_values(workbook, columns):
    rows = [
        [],
        ["A title"],
        [],
        [None, " x ", "ok", "day", "when", "clock", "region", 2024],
        [None, 1 / 3, True, date(1970, 1, 3), datetime(1970, 1, 1, 0, 1, 2), time(1, 0), "EU", 1.234],
        [],
        [None, 1e-12, False, "1970-01-05", None, None, "NA", " 7 "],
        [None, "#N/A", None, None, None, None, None, 1.5e22],
    ]
    assert columns(workbook(rows)) == {
        "x": [1 / 3, 1e-12, None],
        "ok": [1, 0, None],
        "day": [2, 4, None],
        "when": [62, None, None],
        "clock": [3600, None, None],
        "region": ["EU", "NA", None],
        "2024": [1.234, 7, 1.5e22],
    }


def test_stored_numbers_beside_typed_decimal_commas(workbook, columns):
    source = workbook([["x", "y"], [1.234, 1.234], ["2,5", 2]])
    assert columns(source) == {"x": [1.234, 2.5], "y": [1.234, 2]}


@pytest.mark.parametrize("cell", ["?", "3 kg", "#DIV/0!", True])
@pytest.mark.parametrize("row", [3, 1500])
def test_text_among_numbers_is_named(workbook, columns, cell, row):
    source = workbook([[], ["x", "y"], *([cell if number == row else number, 1] for number in range(3, 1510))])
    with pytest.raises(DataError, match=f"'x', row {row} of sheet 'Data'") as caught:
        columns(source)
    assert str(cell).lower() in str(caught.value).lower()
    assert len(columns(source, ["y"])["y"]) == 1507


@pytest.mark.parametrize("sheet", [None, "More", "more", 2, "2"])
def test_choice_of_sheet(workbook, columns, sheet):
    assert columns(workbook([], {"More": [["x"], [5]], "Last": [["z"], [1]]}, sheet=sheet)) == {"x": [5]}


def test_a_sheet_of_notes_is_passed_over(workbook, columns):
    source = workbook([["Read me"], ["Exported today"]], {"Table": [["x", "y"], [1, 2]]})
    assert columns(source) == {"x": [1], "y": [2]}
    assert "Sheet 'Table' is read" in source.notes[0]


@pytest.mark.parametrize("sheet", ["Other", 0, 2])
def test_an_unknown_sheet(workbook, sheet):
    with pytest.raises(OptionError, match="Choose from 'Data'"):
        workbook([["x"], [1]], sheet=sheet)


def test_a_row_of_totals(workbook, columns):
    rows = [["g", "x"], ["a", 1], ["b", 2], ["Total", 3]]
    with pytest.raises(DataError, match="totals, at row 4"):
        workbook(rows)
    assert columns(workbook(rows, footer=1))["x"] == [1, 2]


def test_empty_and_damaged_workbooks(workbook, opened):
    with pytest.raises(DataError, match="empty"):
        workbook([])
    content = workbook([["x"], [1]]).paths[0].read_bytes()
    with pytest.raises(DataError, match=r"cut\.xlsx"):
        opened(content[:-200], "cut.xlsx")


@pytest.fixture
def written(tmp_path):
    """A workbook from XlsxWriter, whose table starts in column B."""

    def save_and_open(rows, extra=None, settings=None, **options):
        with xlsxwriter.Workbook(tmp_path / "w.xlsx", settings) as book:
            chart, picture = book.add_chartsheet("Chart"), book.add_chart({"type": "line"})
            picture.add_series({"values": "=Data!$B$2:$B$3"})
            chart.set_chart(picture)
            notes = book.add_worksheet("Notes")
            notes.write_row(0, 0, ["Source", "A survey"])
            notes.write_row(1, 0, ["Licence", "Open"])
            sheet = book.add_worksheet("Data")
            if extra:
                extra(book, sheet)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
        return open_file(tmp_path / "w.xlsx", **options)

    return save_and_open


def test_a_chart_and_notes_are_passed_over_and_named(written, columns):
    source = written([["x", "y"], [1, 2], [2, 5]])
    assert columns(source) == {"x": [1, 2], "y": [2, 5]}
    with pytest.raises(lw.LeastwiseError, match=r"no column 'price'.*'Notes', 'Data'.*--sheet"):
        lw.fit(source, "price ~ x")
    with pytest.raises(OptionError, match="is a chart"):
        written([["x"], [1]], sheet=1)


def test_formulas_that_were_never_calculated(written, workbook, columns):
    rows = [["x", "y", "z"], [1, "=B2*2", 1], [2, "=B3*2", 3], [3, "=B4*2", 4]]
    for source in (written(rows), workbook(rows)):
        with pytest.raises(DataError, match=r"'y', row 2 of .*never calculated"):
            lw.fit(source, "y ~ x")
        assert lw.fit(source, "z ~ x").n == 3

    def results(book, sheet):
        for row, value in ((1, 0), (2, 2)):
            sheet.write_formula(row, 2, "=1", value=value)

    assert columns(written([["x", "y"], [1], [2]], results))["y"] == [0, 2]


def test_a_new_kind_of_error_matters_only_where_used(workbook, tmp_path, columns):
    path = workbook([["x", "y"], [1, 2], [2, "#REF!"], [3, 4]]).paths[0]
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "spill.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"#REF!", b"#SPILL!"))
    source = open_file(tmp_path / "spill.xlsx")
    assert columns(source, ["x"]) == {"x": [1, 2, 3]}
    with pytest.raises(DataError, match=r"row 3 .*'#SPILL!'"):
        columns(source)


@pytest.mark.parametrize("from_1904", [False, True])
def test_times_durations_and_merged_cells(written, columns, from_1904):
    def cells(book, sheet):
        for row, hours in enumerate((6, 36, 2400), 1):
            sheet.write_number(row, 2, hours / 24, book.add_format({"num_format": "[h]:mm:ss"}))
            sheet.write_number(row, 3, row / 24, book.add_format({"num_format": "h:mm"}))
            sheet.write_datetime(row, 4, datetime(1970, 1, row), book.add_format({"num_format": "yyyy-mm-dd"}))
        sheet.merge_range(1, 1, 2, 1, "a")

    assert columns(written([["g", "span", "clock", "day"], [], [], ["b"]], cells, {"date_1904": from_1904})) == {
        "g": ["a", "a", "b"],
        "span": [21_600, 129_600, 8_640_000],
        "clock": [3600, 7200, 10_800],
        "day": [0, 1, 2],
    }
