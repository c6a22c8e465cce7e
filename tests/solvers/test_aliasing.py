import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


def shown(fit):
    return " ".join(str(fit.summary(full=True)).split())


def panel(people):
    rng, person = np.random.default_rng(people), np.arange(people).repeat(3)
    data = {"person": person, "region": person // 10 % 4, "x": rng.normal(size=len(person))}
    data |= {"educ": rng.normal(12, 2, people)[person], "y": data["x"] + rng.normal(size=len(person))}
    return data | {"rest": rng.normal(size=people)[person] - data["x"]}


@pytest.mark.parametrize("people", [40, 500, 501, 700])
@pytest.mark.parametrize(
    "formula", ["y ~ educ + x + C(person)", "y ~ C(person) + x + educ", "y ~ educ + x + C(person) - 1"]
)
def test_a_numeric_term_that_a_factor_explains_is_the_one_aliased(people, formula):
    data = panel(people)
    fit, without = lw.fit(data, formula), lw.fit(data, "y ~ x + C(person)")
    assert fit.aliased == ["educ"]
    assert "'educ' is explained by 'C(person)'." in shown(fit)
    assert_allclose(fit.predict(data), without.predict(data), atol=1e-10)


@pytest.mark.parametrize("people", [40, 700])
def test_otherwise_the_formulas_order_decides(people):
    data = panel(people)
    nested = lw.fit(data, "y ~ C(region) + C(person)")
    lasts = [np.flatnonzero(data["region"] == region)[-1] // 3 for region in (1, 2, 3)]
    assert nested.aliased == [f"C(person)[{person}]" for person in sorted(lasts)]
    assert nested.anova()["df"].to_list() == [3, people - 4, 2 * people]
    assert lw.fit(data, "y ~ C(person) + C(region)").aliased == [f"C(region)[{region}]" for region in (1, 2, 3)]
    together = lw.fit(data, "y ~ x + rest + C(person)")  # their sum is explained, but neither alone
    assert together.aliased == [f"C(person)[{people - 1}]"]
    assert "explained by 'x', 'rest', 'C(person)'" in shown(together)


def test_the_explanation_is_saved(tmp_path):
    lw.fit(panel(40) | {"one": np.ones(120)}, "y ~ educ + one + C(person)").save(tmp_path / "fit.lw")
    assert "'one' is constant in the rows used." in shown(lw.load(tmp_path / "fit.lw"))
