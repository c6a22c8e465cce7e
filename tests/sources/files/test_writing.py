import csv
import io
import os

import openpyxl
import pandas as pd
import polars as pl
import pytest

from leastwise.errors import DataError, LimitError, OptionError
from leastwise.sources.files import open_file, write_table
from leastwise.sources.files import writer as writing
from leastwise.store.atomic import replacing

NAMES = ["o.csv", "o.TSV", "o.csv.gz", "o.parquet", "o.arrow", "o.xlsx"]
VALUES = [None, 0.1 + 0.2, None, -1.2345678901234567e-300, None]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("width", [1, 3])
def test_every_row_and_bit_comes_back(tmp_path, columns, name, width):
    frame = pl.DataFrame({f"p{i}": VALUES for i in range(width)})
    write_table([frame[:0], frame[:2], frame[2:]], tmp_path / name)
    assert columns(open_file(tmp_path / name)) == frame.to_dict(as_series=False)
    assert os.listdir(tmp_path) == [name]


def test_standard_output(capsys):
    write_table([pl.DataFrame({"p": VALUES})] * 2, None)
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["p"].isna().tolist() == [v is None for v in VALUES] * 2


def test_text_is_never_a_formula(tmp_path):
    text = ["=1+1", "@SUM(A1)", "-2+3", "-2", "plain"]
    frame = pl.DataFrame({"=name": text}).cast(pl.Categorical)
    write_table([frame], tmp_path / "o.csv")
    cells = [row[0] for row in csv.reader((tmp_path / "o.csv").read_text().splitlines())]
    assert cells == ["'=name", "'=1+1", "'@SUM(A1)", "'-2+3", "-2", "plain"]
    write_table([frame], tmp_path / "o.xlsx")
    column = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in column] == [(value, "s") for value in ["=name", *text]]


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_an_input_is_never_overwritten(tmp_path, link):
    data, out = tmp_path / "in.csv", tmp_path / ("out.csv" if link else "in.csv")
    data.write_text("x\n1\n")
    if link:
        link(data, out)
    with pytest.raises(OptionError, match="overwrite the input"):
        write_table([pl.DataFrame({"p": [2]})], out, inputs=[data])
    assert data.read_text() == "x\n1\n"


@pytest.mark.parametrize("name", NAMES)
def test_an_interrupted_write_leaves_the_old_file(tmp_path, name):
    def frames():
        yield pl.DataFrame({"p": [1.0]})
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_outputs_that_cannot_be_written(tmp_path, monkeypatch):
    frames = [pl.DataFrame({"p": [1, 2, 3]})]
    with pytest.raises(OptionError, match=r"o\.json"):
        write_table(frames, tmp_path / "o.json")
    for path in (tmp_path / "no" / "o.csv", tmp_path):
        with pytest.raises(DataError, match="Cannot write"):
            write_table(frames, path)
    monkeypatch.setattr(writing, "SHEET_ROWS", 3)
    with pytest.raises(LimitError, match="3 rows"):
        write_table(frames, tmp_path / "o.xlsx")
    assert not os.listdir(tmp_path)
