"""Models that are a weighted sum of the design's columns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from leastwise.design.new_rows import for_rows
from leastwise.numerics.extended import Floats
from leastwise.results.model import Model
from leastwise.results.prediction import Predictor, linear_predictor, squeezed
from leastwise.solvers.rule import Rule
from leastwise.store.archive import require

if TYPE_CHECKING:
    import polars as pl


class LinearModel(Model):
    """A subclass has `rule`, as a field or a property. With several targets, `coef` has a column for each."""

    rule: Rule
    reported: ClassVar[tuple[str, ...]] = ("terms", "coef", "intercept")

    @property
    def intercept(self) -> bool:
        return self.layout.intercept

    @property
    def terms(self) -> list[str]:
        return list(self.layout.names)

    @property
    def coef(self) -> Any:
        return squeezed(self.rule.unshifted(self.intercept))

    def _predictor(self) -> Predictor:
        return linear_predictor(for_rows(self.layout, False), self.rule)

    def _equations(self) -> tuple[str, Sequence[str]]:
        """What each column of `coef` is for: a heading, and their names."""
        return "target", self.targets

    def table(self) -> "pl.DataFrame":
        """A row for each term (and target or class), with its estimate."""
        return term_table(self.terms, *self._equations(), {"estimate": self.coef})

    def _check(self) -> None:
        super()._check()
        require(self.layout.size > 0 and self.rule.matrix.shape[1] == len(self._equations()[1]), "its sizes differ")


def term_table(
    terms: list[str], heading: str, equations: Sequence[str], columns: Mapping[str, Floats]
) -> "pl.DataFrame":
    """From arrays that have a row for each term and a column for each equation."""
    import polars as pl

    labels = {heading: [name for name in equations for _ in terms]} if len(equations) > 1 else {}
    numbers = {name: values.T.ravel() for name, values in columns.items()}
    return pl.DataFrame({**labels, "term": terms * len(equations), **numbers})
