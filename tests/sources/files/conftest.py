import math

import pytest

from leastwise.sources.files import open_file, records
from leastwise.sources.source import Request
from leastwise.sources.table import Kind


def columns_of(source, names=None, labels=()):
    """A source's columns as lists, with None where a value is missing."""
    found = {name: [] for name in names or source.schema}
    position = 0
    for table in source.tables(Request(tuple(found), frozenset(labels))):
        assert table.start == position
        position += table.length
        for name, values in found.items():
            if name in labels or source.schema[name].kind in (Kind.TEXT, Kind.CATEGORY):
                codes, levels = table.levels(name)
                values += [levels[code] if code >= 0 else None for code in codes]
            else:
                values += [None if math.isnan(value) else value for value in table.numbers(name).tolist()]
    assert source.length in (None, position)
    return found


@pytest.fixture
def columns():
    return columns_of


@pytest.fixture
def opened(tmp_path):
    def save_and_open(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_file(tmp_path / name, **options)

    return save_and_open


@pytest.fixture
def read(opened):
    return lambda content, names=None, labels=(), **options: columns_of(opened(content, **options), names, labels)


@pytest.fixture
def small_pieces(monkeypatch):
    """Make a file of a few kilobytes behave like a long one."""
    monkeypatch.setattr(records, "FIRST_BYTES", 256)
    monkeypatch.setattr(records, "BLOCK_BYTES", 512)
