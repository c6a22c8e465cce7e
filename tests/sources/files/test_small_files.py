"""Small files are read together, which must change neither answers nor messages."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw

FORMULA = "y ~ a + b + g"


def split(table, folder, suffix="csv", **options):
    for i in range(10):
        part = table[300 * i : 300 * (i + 1)]
        getattr(part, f"to_{suffix.removesuffix('.gz')}")(folder / f"{i}.{suffix}", **{"index": False} | options)
    return folder


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("csv", {}),
        ("csv", {"na_rep": "NA", "lineterminator": "\r\n", "quoting": 2, "encoding": "utf-8-sig"}),
        ("csv.gz", {}),
        ("parquet", {}),
    ],
)
def test_they_are_joined_and_give_the_same_fit(table, same, tmp_path, suffix, options):
    table = table.assign(a=table.a.mask(table.index % 97 == 0))
    source = lw.read(split(table, tmp_path, suffix, **options))
    assert len(source.base.members) == 1
    assert len(lw.moments(source, FORMULA).files) == 10
    same(lw.fit(source, FORMULA), lw.fit(table, FORMULA))


def test_categories_in_parquet(table, same, tmp_path):
    table = table.astype({"g": pd.CategoricalDtype(["r", "q", "first", "p"])})
    same(lw.fit(split(table, tmp_path, "parquet"), FORMULA), lw.fit(table, FORMULA))


@pytest.mark.parametrize("row", [0, 299, 300, 1799, 1800, 2999])
@pytest.mark.parametrize(("suffix", "unit", "first"), [("csv", "line", 2), ("parquet", "row", 1)])
def test_a_bad_value_is_placed(table, tmp_path, row, suffix, unit, first):
    split(table.assign(a=table.a.mask(table.index == row, np.inf)), tmp_path, suffix)
    with pytest.raises(lw.LeastwiseError, match=rf"{unit} {row % 300 + first} of '.*\b{row // 300}\.{suffix}'"):
        lw.fit(tmp_path, FORMULA)


@pytest.mark.parametrize(
    "ending", ["1,2", "1,2,3,p,4,5,6", "Total,1,1,p,1,1", "?,1,1,p,1,1", '1,1,1,"p,1,1', "\n\ninf,1,1,p,1,1", "sums"]
)
def test_a_bad_ending_is_named_as_in_a_lone_file(table, tmp_path, ending):
    path = split(table, tmp_path) / "5.csv"
    sums = table[1500:1800].assign(g=0).sum().astype(object).replace(0, "")
    path.write_text(path.read_text() + (",".join(map(str, sums)) if ending == "sums" else ending))
    messages = []
    for data in (path, tmp_path):
        with pytest.raises(lw.LeastwiseError, match=r"5\.csv") as caught:
            lw.fit(data, FORMULA)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_each_file_keeps_its_own_decimal_mark(table, same, tmp_path):
    split(table, tmp_path, sep="\t")
    table[300:600].to_csv(tmp_path / "1.csv", index=False, sep="\t", decimal=",")
    same(lw.fit(tmp_path, FORMULA), lw.fit(table, FORMULA))


def test_row_numbers_that_start_again_are_left_out(table, tmp_path):
    split(table[["y", "a"]].set_axis(table.index % 300), tmp_path, index=True)
    assert lw.fit(tmp_path, "y").terms == ["Intercept", "a"]


def test_each_file_keeps_its_own_words_for_truth(table, same, tmp_path):
    table = table.assign(flag=table.w > 1)
    split(table, tmp_path)
    table[300:600].assign(flag=table.flag.map({True: "T", False: "F"})).to_csv(tmp_path / "1.csv", index=False)
    same(lw.fit(tmp_path, "y ~ flag"), lw.fit(table, "y ~ flag"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_they_are_joined_across_partitions(table, same, tmp_path, suffix):
    table = table.assign(k=table.index // 250, side=np.where(table.index % 250 < 70, "left", "right"))
    for (k, side), part in table.groupby(["k", "side"]):
        (folder := tmp_path / f"k={k}" / f"side={side}").mkdir(parents=True)
        getattr(part.drop(columns=["k", "side"]), f"to_{suffix}")(folder / f"0.{suffix}", index=False)
    assert len(lw.read(tmp_path).base.members) == 1
    for formula in ("y ~ a + k + side", "y ~ a + C(k) + C(b)"):
        same(lw.fit(tmp_path, formula), lw.fit(table, formula))
