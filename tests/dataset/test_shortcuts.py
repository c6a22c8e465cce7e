"""The quick routes for common shapes give what the general ones give."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import product


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_one_output_has_the_bits_of_several(dtype):
    rng = np.random.default_rng(0)
    X, shift, matrix = rng.standard_normal((301, 10)).astype(dtype)[::-1, ::2], rng.random(6), rng.random((6, 2))
    one, two = (product(Columns([X], 301), None, shift, own) for own in (matrix[:, :1], matrix))
    assert (one == two[:, :1]).all()
    np.testing.assert_allclose(one[:, 0], matrix[0, 0] + (X - shift[1:]) @ matrix[1:, 0], atol=1e-14)


def test_a_wide_frame_of_mixed_types():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((200, 20))).add_prefix("v")
    frame.insert(3, "g", rng.choice(["a", "b"], 200))
    frame.insert(9, "k", pd.array(rng.integers(9, size=200), "Int64"))
    design = np.c_[np.ones(200), frame.assign(g=frame.g == "b").drop(columns="v19").to_numpy(float)]
    np.testing.assert_allclose(lw.fit(frame, "v19").coef, np.linalg.lstsq(design, frame.v19)[0], atol=1e-12)
