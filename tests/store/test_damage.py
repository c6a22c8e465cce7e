"""Whatever a file holds, loading and using it gives a result or a LeastwiseError."""

import pickle
import random
import zipfile
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import leastwise as lw

VALUES = [None, True, 0, 1, -1, 2**62, 10**400, 0.5, -1.0, 1e308, float("nan"), float("inf"), "", "x", "\ud800", [], {}]
VALUES += [[[]], ["sex"], "sex", "bill_depth_mm", "log(sex)", "poly(year, 50)", "C(bill_depth_mm)", "text", "number"]


def test_a_newer_version(parts, pack):
    header, _ = parts()
    with pytest.raises(lw.LeastwiseError, match=r"version 99, newer.*Upgrade"):
        lw.load(pack(header | {"version": 99}, {}))
    with zipfile.ZipFile(path := pack(header | {"version": 99}, {}), "a", zipfile.ZIP_DEFLATED) as members:
        members.writestr("novel.npy", bytes(100_000))  # only the header's form is promised to last
    with pytest.raises(lw.LeastwiseError, match=r"version 99, newer.*Upgrade"):
        lw.load(path)


def test_an_unknown_kind(parts, pack):
    header, arrays = parts()
    with pytest.raises(lw.LeastwiseError, match=r"'forest'.*Upgrade"):
        lw.load(pack(header | {"kind": "forest"}, arrays))


def test_other_files(tmp_path, penguins):
    (pickled := tmp_path / "pickled").write_bytes(pickle.dumps([1]))
    (empty := tmp_path / "empty").touch()
    for path in (penguins, pickled, empty, tmp_path, tmp_path / "absent"):
        with pytest.raises(lw.LeastwiseError, match=path.name):
            lw.load(path)


@pytest.mark.parametrize("path", [None, 3.5, ["model.lw"]])
def test_what_is_no_path(fixtures, path):
    with pytest.raises(lw.LeastwiseError, match="path"):
        lw.load(path)
    with pytest.raises(lw.LeastwiseError, match="path"):
        lw.load(fixtures / "version-1.lw").save(path)


def test_no_code_runs(parts, pack, tmp_path):
    header, arrays = parts()
    with pytest.raises(lw.LeastwiseError, match="another type"):
        lw.load(pack(header, arrays | {"coef": np.array([{}], object)}))
    header["design"]["terms"][0] = [f"open({str(tmp_path / 'ran')!r}, 'w')"]
    with pytest.raises(lw.LeastwiseError, match="damaged"):
        lw.load(pack(header, arrays))
    assert not (tmp_path / "ran").exists()


def test_small_files_cannot_claim_much_memory(parts, pack):
    header, arrays = parts()
    claim = b"{'descr': '<f8', 'fortran_order': False, 'shape': (1000000000000,)}\n"
    for edited in (
        (header, arrays | {"coef": b"\x93NUMPY\1\0" + len(claim).to_bytes(2, "little") + claim}),
        (header, arrays, zipfile.ZIP_DEFLATED),
        ("[" * 100_000, arrays),
    ):
        with pytest.raises(lw.LeastwiseError, match="damaged"):
            lw.load(pack(*edited))


def test_damaged_bytes_never_change_the_answer(fixtures, tmp_path):
    good, dice, refused = (fixtures / "version-1.lw").read_bytes(), random.Random(0), 0
    wanted = lw.load(fixtures / "version-1.lw")
    for _ in range(400):
        at = dice.randrange(len(good))
        flipped = good[:at] + bytes([good[at] ^ 1 << dice.randrange(8)]) + good[at + 1 :]
        (path := tmp_path / "bad").write_bytes(dice.choice([flipped, flipped, good[:at], good[:at] + good[at + 9 :]]))
        try:
            assert_array_equal(lw.load(path).table(), wanted.table())
        except lw.LeastwiseError:
            refused += 1
    assert refused > 300


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def edit(dice, header, arrays):
    if dice.random() < 0.7:
        node, key = dice.choice(list(places(header)))
        node[key] = dice.choice(VALUES)
        if dice.random() < 0.15:
            del node[key]
        return
    array = arrays[name := dice.choice(list(arrays))]
    if array.size and dice.random() < 0.7:
        extremes = [np.nan, np.inf, 1e308, 1e-320] * (array.dtype.kind == "f")
        array.flat[dice.randrange(array.size)] = dice.choice([0, -1, 3, 10**9, *extremes])
    else:
        arrays[name] = dice.choice([array[1:], array[None], array.ravel(), array.astype(bool), array[::-1], array.T])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_edited_files_work_or_are_refused(parts, pack, fixtures, seed):
    dice, new, opened = random.Random(seed), pl.read_csv(fixtures / "version-1-predictions.csv"), 0
    for _ in range(150):
        edit(dice, *(edited := parts()))
        try:
            fit = lw.load(path := pack(*edited))
        except lw.LeastwiseError:
            continue
        opened += 1
        for name, *arguments in (
            *(("__str__",), ("table",), ("vif",), ("covariance",), ("anova",), ("anova", "sequential")),
            *(("test", "sex"), ("predict", new), ("predict", new, "prediction"), ("residuals", new), ("save", path)),
        ):
            with suppress(lw.LeastwiseError):
                getattr(fit, name)(*arguments)
    assert 5 < opened < 100
