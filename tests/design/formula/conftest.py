import numpy as np
import pytest

from leastwise.sources.table import Column, Kind, Table, as_levels

NAN = np.nan
COLUMNS = {
    **{name: (Kind.NUMBER, [1.0, 2.0, 3.0, 4.0]) for name in ("y", "a", "b", "c", "d")},
    "x": (Kind.NUMBER, [0.25, 0.5, 0.75, NAN]),
    "z": (Kind.NUMBER, [-7.0, 0.0, 7.0, 2.0]),
    "big": (Kind.NUMBER, np.array([70000, 52000, 61000, 83000], np.int32)),
    "single": (Kind.NUMBER, np.array([0.1, 0.2, 0.3, 0.4], np.float32)),
    "g": (Kind.TEXT, ["p", "q", None, "é"]),
    "h": (Kind.CATEGORY, ["q", "q", "1", "é"]),
    "flag": (Kind.BOOLEAN, [True, False, True, False]),
    "day": (Kind.DATE, [19752.0, 19753.0, 19754.0, NAN]),  # from 2024-01-30
    "moment": (Kind.DATETIME, [1706659199.0, 1706659200.0, 1706662800.0, NAN]),  # around the start of 2024-01-31
    **{name: (Kind.NUMBER, [4.0, 3.0, 2.0, 1.0]) for name in ("unit price", "2024", "Größe", "Sepal.Length")},
}


class Rows(Table):
    start, length = 0, 4

    def numbers(self, name):
        return np.asarray(COLUMNS[name][1])

    def levels(self, name):
        return as_levels(np.arange(4), COLUMNS[name][1])


@pytest.fixture
def table():
    return Rows()


@pytest.fixture
def schema():
    unusable = Column(Kind.UNUSABLE, problem="Column 'blob' holds bytes.")
    return {name: Column(kind) for name, (kind, _) in COLUMNS.items()} | {"blob": unusable}
