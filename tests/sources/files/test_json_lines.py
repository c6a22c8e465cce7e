import json

import pytest

import leastwise as lw
from leastwise.sources.files import json_lines
from leastwise.sources.table import Kind


@pytest.fixture(params=[1, 1 << 20], autouse=True)
def _block_bytes(request, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", request.param)


def lines(*rows):
    return "".join(json.dumps(row) + "\n\n" for row in rows)


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson.gz", "t.json.bz2"])
def test_the_fit_of_the_frame(table, same, tmp_path, name):
    table[:90].to_json(tmp_path / name, orient="records", lines=True, double_precision=15)
    same(lw.fit(tmp_path / name, "y ~ b + w + g", errors="HC1"), lw.fit(table[:90], "y ~ b + w + g", errors="HC1"))


def test_keys_and_fractions_may_come_late(read):
    text = lines({"x": 1, "g": None}, {"x": float("nan"), "g": "NaN"}, {"z": True, "x": 2.5, "more": {"a": [1]}})
    assert read(text, ["x", "g", "z"], name="t.jsonl") == {
        "x": [1, None, 2.5],
        "g": [None, "NaN", None],
        "z": [None, None, 1],
    }


def test_dates_and_long_ids(opened, columns):
    row = {
        "d": "1970-01-03",
        "t": "1970-01-01T09:00:01+09:00",
        "n": "1970-01-01 00:00:02.5",
        "z": "1970-01-01T00:00:00.000Z",
    }
    source = opened(lines(row | {"id": 2**60 + 1}, {}), name="t.jsonl")
    assert source.schema["d"].kind is Kind.DATE
    first = {name: values[0] for name, values in columns(source, labels=["id"]).items()}
    assert first == {"d": 2, "t": 1, "n": 2.5, "z": 0, "id": str(2**60 + 1)}


def test_na_values(read):
    text = lines({"x": 1, "y": "?", "b": True}, {"x": -9, "y": 2.5, "b": False})
    assert read(text, name="t.jsonl", na_values=[-9, "?"]) == {"x": [1, None], "y": [None, 2.5], "b": [1, 0]}


@pytest.mark.parametrize("bad", ['{"x": 2', "[1, 2]", "x,y"])
def test_a_bad_line_is_named(read, bad):
    with pytest.raises(lw.DataError, match=r"Line 3 of .*t\.jsonl"):
        read(lines({"x": 1}) + bad, name="t.jsonl")
