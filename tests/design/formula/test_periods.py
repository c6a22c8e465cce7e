from datetime import date, datetime

import numpy as np
import pytest

import leastwise as lw
from leastwise.errors import DataError, FormulaError

STARTS = [date(1960 + month // 12, month % 12 + 1, 1) for month in range(0, 36, 3)]
Y = [5 + 2.0 * (day - date(1970, 1, 1)).days for day in STARTS]


@pytest.mark.parametrize("layout", ["%Y-%m", "%YQ{q}", "Q{q} %Y", "%Y-Q{q}", "%YM%m", "%b %Y", "%Y %B", "%m/%Y"])
def test_periods_are_read_as_their_first_days(tmp_path, layout):
    months = [day.strftime(layout).format(q=day.month // 3 + 1) for day in STARTS]
    (tmp_path / "t.csv").write_text("Month,y\n" + "".join(f"{m},{y}\n" for m, y in zip(months, Y, strict=True)))
    lw.fit(tmp_path / "t.csv", "y ~ as.Date(Month)").save(tmp_path / "m.lw")
    fit = lw.load(tmp_path / "m.lw")
    np.testing.assert_allclose(fit.coef, [5, 2], rtol=1e-9)
    for new in (["1970-02"], ["1970-02-01"], [date(1970, 2, 1)]):
        np.testing.assert_allclose(fit.predict({"Month": new}), [67])


def test_the_advice_gives_it():
    rows = {"Month": [f"{day:%Y-%m}" for day in STARTS], "y": Y}
    with pytest.raises(DataError, match=r"Use: y ~ \. - Month \+ as\.Date\(Month\)$"):
        lw.fit(rows, "y")
    np.testing.assert_allclose(lw.fit(rows, "y ~ . - Month + as.Date(Month)").coef, [5, 2], rtol=1e-9)
    with pytest.warns(lw.LeastwiseWarning) as caught:
        assert len(lw.fit(rows, "y ~ Month").terms) == 12
    assert any("as.Date(Month)" in str(warning.message) for warning in caught)


def test_datetimes_lose_their_time_and_dates_can_be_compared():
    rows = {"t": [datetime(day.year, day.month, 1, i) for i, day in enumerate(STARTS)], "y": Y}
    np.testing.assert_allclose(lw.fit(rows, "y ~ as.Date(t)").coef, [5, 2], rtol=1e-9)
    assert lw.fit(rows, "y ~ 1", where="as.Date(t) >= as.Date('1962Q1')").n == 4


def test_what_is_no_period_is_named():
    with pytest.raises(DataError, match=r"row 1 .*'1960-13'"):
        lw.fit({"m": ["1960-12", "1960-13"], "y": [1, 2]}, "y ~ as.Date(m)")
    with pytest.raises(FormulaError, match="needs a column"):
        lw.fit({"m": [1960, 1961], "y": [1, 2]}, "y ~ as.Date(m)")
