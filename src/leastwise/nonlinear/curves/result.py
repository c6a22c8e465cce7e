"""A fitted curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leastwise.data.blocks import Dropped
from leastwise.data.design import Design
from leastwise.data.saving import design_header
from leastwise.display.report import Report, Summarises
from leastwise.errors import OptionError, choose, warn
from leastwise.linear.prediction import squeezed
from leastwise.nonlinear.curves.functions import Function, Model
from leastwise.nonlinear.curves.prediction import Predictor
from leastwise.nonlinear.curves.summary import summarise
from leastwise.numerics.distributions import t_reach, t_tails
from leastwise.numerics.extended import Floats
from leastwise.store import archive
from leastwise.store.atomic import StrPath

if TYPE_CHECKING:
    import polars as pl

    from leastwise.data.outputs import Output
    from leastwise.display.plots import Plot

COSTS = ("squared", "absolute", "huber")


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Summarises):
    """What `lw.curve_fit` returns. It is immutable and holds no rows.

    With several targets, `rss`, `sigma` and `r2` have a value for each.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.curve_fit({"x": [1, 2, 4], "y": [3, 12, 48]}, "y = a*x**b", start={"a": 1, "b": 1})
        >>> fit.terms, fit.predict({"x": [3]}).round(6).tolist()
        (['a', 'b'], [27.0])
    """

    model: Model
    design: Design
    coef: Floats
    root: Floats  # of the covariance, with a column for each direction that the data determines
    sums: Floats  # rss, total sum of squares and sigma, by target
    flags: NDArray[np.bool_]  # undetermined and at a bound, by parameter
    cost: str
    deltas: Floats
    mean_cost: float
    n: int
    dropped: Dropped
    notes: tuple[str, ...]
    inputs: tuple[Path, ...] = ()  # the files that it was read from, which `save` will not overwrite

    def __post_init__(self) -> None:
        for values in (self.coef, self.root, self.sums, self.flags, self.deltas):
            values.flags.writeable = False

    def _by_target(self, values: Floats) -> Any:
        return float(values[0]) if len(values) == 1 else values

    @property
    def formula(self) -> str:
        return "; ".join(self.model.texts)

    @property
    def terms(self) -> list[str]:
        return list(self.model.terms)

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self.model.targets]

    @property
    def undetermined(self) -> list[str]:
        """The parameters for which other values fit as well. They have no standard error."""
        return [name for name, flag in zip(self.terms, self.flags[0], strict=True) if flag]

    @property
    def at_bounds(self) -> list[str]:
        """The parameters that a bound holds. The others' errors take them as fixed."""
        return [name for name, flag in zip(self.terms, self.flags[1], strict=True) if flag]

    @property
    def n_dropped(self) -> int:
        return self.dropped.rows

    @property
    def df_residual(self) -> int:
        return int(self.n * len(self.targets) - self.root.shape[1])

    @property
    def covariance(self) -> Floats:
        known = np.where(self.flags.any(axis=0), np.nan, 1.0)
        return np.asarray(self.root @ self.root.T * np.outer(known, known))

    @property
    def std_error(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @property
    def t(self) -> Floats:
        return self.coef / np.where(self.std_error > 0, self.std_error, np.nan)

    @property
    def p(self) -> Floats:
        return t_tails(self.t, self.df_residual)

    @property
    def rss(self) -> Any:
        return self._by_target(self.sums[0])

    @property
    def sigma(self) -> Any:
        return self._by_target(self.sums[2])

    @property
    def r2(self) -> Any:
        return self._by_target(1 - self.sums[0] / np.where(self.sums[1] > 0, self.sums[1], np.nan))

    @property
    def delta(self) -> Any:
        """Where Huber's cost turns linear; None for another cost."""
        return self._by_target(self.deltas) if len(self.deltas) else None

    def confidence_interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and the upper limits of the parameters."""
        reach = t_reach(level, self.df_residual) * self.std_error
        return self.coef - reach, self.coef + reach

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each parameter: estimate, std_error, t, p, and the confidence limits."""
        import polars as pl

        values = (self.terms, self.coef, self.std_error, self.t, self.p, *self.confidence_interval(level))
        return pl.DataFrame(
            dict(zip(("term", "estimate", "std_error", "t", "p", "lower", "upper"), values, strict=True))
        )

    def to_dict(self) -> dict[str, Any]:
        """The result under its attributes' names."""
        names = "formula targets terms coef std_error t p covariance undetermined at_bounds cost delta mean_cost n "
        names += "n_dropped df_residual rss sigma r2"
        return {name: getattr(self, name) for name in names.split()} | {"dropped_by": dict(self.dropped.causes)}

    def summary(self, level: float = 0.95, *, full: bool = False) -> Report:
        """The table and the fit's quality. Without `full`, a long equation is cut short."""
        return summarise(
            self.to_dict(), self.confidence_interval(level), level, self.design, self.dropped, self.notes, full
        )

    def _predictor(self, interval: str | None = None, level: float = 0.95) -> Predictor:
        plain = Predictor(self.model, self.design, self.coef, self.root)
        if interval is None:
            return plain
        fresh = choose("interval", interval, ("confidence", "prediction")) == "prediction"
        if fresh and self.design.weights:
            warn("The fit is weighted, and these intervals are for new rows of weight 1.")
        return plain._replace(
            reach=t_reach(level, self.df_residual), noise=self.sums[2, :, None] ** 2 if fresh else 0.0
        )

    def predict(self, new: Any) -> Floats:
        """The curve at new rows, whose columns are matched by name. NaN where a row has a gap."""
        return squeezed(self._predictor().array(new))

    def predictions(
        self, new: Any, *, interval: str | None = None, level: float = 0.95, keep: Sequence[str] = ()
    ) -> "Output":
        """The same as frames to `collect()` or `write(path)`, with "confidence" or "prediction" limits."""
        return self._predictor(interval, level).frames(new, keep)

    def plot(self, data: Any, path: StrPath | None = None, *, target: Any = None) -> "Plot":
        """The rows with the curve and its 95% band, and the residuals. Give `target` if it was an array."""
        from leastwise.nonlinear.curves.plot import plot_curve

        return plot_curve(self._predictor("confidence"), data, target).saved(path)

    def save(self, path: StrPath) -> None:
        """Write a model of equations to one file, for `lw.load`."""
        if isinstance(self.model, Function):
            raise OptionError("A Python function cannot be saved, as files run no code. Write it as an equation.")
        header: dict[str, Any] = {
            "equations": self.model.texts,
            "parameters": self.terms,
            "design": design_header(self.design),
        }
        header |= {"cost": self.cost, "mean_cost": self.mean_cost, "n": self.n, "notes": self.notes}
        arrays = {name: getattr(self, name) for name in ("coef", "root", "sums", "flags", "deltas")}
        archive.write(path, archive.Archive("curve", header | {"dropped": vars(self.dropped)}, arrays), self.inputs)
