"""`Model`: what every fitted model can do. `LinearModel`: one that is a weighted sum of the design's columns."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self

from leastwise.dataset.dataset import Training
from leastwise.dataset.matrix_layout import MatrixLayout
from leastwise.design.layout import Layout
from leastwise.design.new_rows import for_rows, matched
from leastwise.design.saved import layout_header, read_layout
from leastwise.display.report import Grid, Report, Summarises
from leastwise.errors import OptionError, choose, listing
from leastwise.inference.derived import Estimate
from leastwise.inference.term_names import Parameters, place_of
from leastwise.numerics.extended import Floats
from leastwise.results.prediction import Predictor, linear_predictor, squeezed
from leastwise.results.summary import brief, design_notes, rows_line, title_line
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data, Values
from leastwise.store import archive
from leastwise.store.archive import Archive, checked, require
from leastwise.store.atomic import StrPath
from leastwise.store.fields import Codec, Sizes, read_fields, write_fields

if TYPE_CHECKING:
    import polars as pl

    from leastwise.results.output import Output


class _LayoutCodec(Codec):
    """It comes first, and gives their lengths to the axes "terms", "slopes" and "targets"."""

    def write(self, name: str, value: Layout, archive: Archive) -> None:
        if isinstance(value, MatrixLayout):
            archive.header["matrix"] = value.width, value.outputs, value.intercept, value.sparse
        else:
            archive.header.update(layout_header(value))

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Layout:
        layout: Layout
        if "matrix" in archive.header:
            layout = MatrixLayout(*map(checked, archive.header["matrix"], (int, int, bool, bool)))
            archive.array("matrix", layout.size, layout.outputs)  # so that a small file cannot claim many columns
        else:
            layout = read_layout(archive.header)
        sizes.update(terms=layout.size, slopes=layout.size - layout.intercept, targets=len(layout.targets))
        return layout


class PredictionOptions(NamedTuple):
    """The arguments of `Model.predictions`."""

    interval: str | None = None
    level: float = 0.95
    scale: str = "model"
    weights: Values = None
    residuals: bool = False
    threshold: float | None = None
    keep: Sequence[str] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Model(Summarises):
    """A fitted model. It is immutable, and its fields are saved as their annotations say: see `store.fields`.

    A subclass gives its `kind` and `method`, a `_predictor` and the `_body` of its summary.

    Example:
        >>> import leastwise as lw
        >>> isinstance(lw.knn([1, 2, 3], [1, 4, 9]), lw.Model)
        True
    """

    layout: Annotated[Layout, _LayoutCodec()]
    training: Training

    kind: ClassVar[str]  # of its saved file
    reported: ClassVar[str] = "formula targets n n_dropped"  # the attributes that each class adds to `to_dict`
    prediction_options: ClassVar[tuple[str, ...]] = ()  # those of `predictions` that it honours, besides `keep`

    @property
    @abstractmethod
    def method(self) -> str:
        """How the summary names it."""

    @property
    def formula(self) -> str:
        return self.layout.formula

    @property
    def targets(self) -> list[str]:
        """What it predicts, and so on which scale: `log(y)` for a fit of log(y)."""
        return self.layout.targets

    @property
    def n(self) -> int:
        """Observations used, with counts."""
        return self.training.n

    @property
    def n_dropped(self) -> int:
        """Observations left out for a missing value."""
        return self.training.dropped.rows

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader of the files decided, and anything else that the summary ends with."""
        return self.training.notes

    @abstractmethod
    def _predictor(self) -> Predictor: ...

    def predict(self, new: Data) -> Any:
        """Predictions for new rows, whose columns are matched by name. NaN where a row has a gap."""
        return squeezed(self._predictor().array(new))

    def predictions(
        self,
        new: Data,
        interval: str | None = None,
        level: float = 0.95,
        *,
        scale: str = "model",
        weights: Values = None,
        residuals: bool = False,
        threshold: float | None = None,
        keep: Sequence[str] = (),
    ) -> "Output":
        """Predictions as frames, block by block. Iterate over the result, or call its `collect()` or `write(path)`.

        An option that this kind of model cannot honour is an error.

        Args:
            new: Rows from any source.
            interval: Add limits: "confidence" for the mean, or "prediction" for a new observation.
            level: The interval's coverage.
            scale: "original" gives a fit of log(y) in y's own units, with Duan's smearing.
            weights: The new rows' precision weights, for the prediction interval of a weighted fit.
            residuals: Add the target less the prediction.
            threshold: For two classes, the strength from which the positive one is predicted.
            keep: Columns of the input to copy in front, as text.
        """
        interval = None if interval is None else choose("interval", interval, ("confidence", "prediction"))
        scale, kept = choose("scale", scale, ("model", "original")), (keep,) if isinstance(keep, str) else tuple(keep)
        given = {"interval": interval, "level": level != 0.95, "scale": scale != "model", "residuals": residuals}
        for name, value in (given | {"weights": weights is not None, "threshold": threshold is not None}).items():
            if value and name not in self.prediction_options:
                raise OptionError(f"{name} (--{name}) applies only to other kinds of model than this. Leave it out.")
        return self._output(new, PredictionOptions(interval, level, scale, weights, residuals, threshold, kept))

    def _output(self, new: Data, options: PredictionOptions) -> "Output":
        from leastwise.results.output import Output

        predictor, schema = self._predictor(), {f"predicted_{name}": float for name in self.targets}
        return Output(matched(new, predictor.layout.design), predictor, schema, keep=options.keep)

    def table(self) -> "pl.DataFrame":
        """The model's main numbers, as a polars frame. Without coefficients, that is one row of its settings."""
        import polars as pl

        values = self.to_dict()
        return pl.DataFrame({name: [value] for name, value in values.items() if isinstance(value, int | float | str)})

    def to_dict(self) -> dict[str, Any]:
        """The result under its attributes' names."""
        names = (name for base in type(self).__mro__[::-1] for name in vars(base).get("reported", "").split())
        return {name: getattr(self, name) for name in names} | {"dropped_by": dict(self.training.dropped.causes)}

    def summary(self, level: float = 0.95, *, full: bool = False) -> Report:
        """What printing the model shows. It keeps to one screen unless `full`. `level` is that of any intervals."""
        closing = brief([*self._closing(full), *self._design_notes()], full)
        return Report([brief(self._opening(full), full), *self._body(level, full), [*closing, *self.notes]])

    def _opening(self, full: bool) -> list[str]:
        return [title_line(self.method, self.formula), rows_line(self.layout, self.training)]

    @abstractmethod
    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        """The summary's tables and paragraphs."""

    def _closing(self, full: bool) -> list[str]:
        return []

    def _design_notes(self) -> list[str]:
        return design_notes(self.layout)

    def save(self, path: StrPath) -> None:
        """Write the model to one file, at exactly this path. `lw.load` reads it."""
        write_fields(self, saved := Archive(self.kind, {}, {}))
        archive.write(path, saved, self.training.inputs)

    @classmethod
    def read(cls, saved: Archive) -> Self:
        model = read_fields(cls, saved, {})
        model._check()
        return model

    def _check(self) -> None:
        """Use `require` on whatever a saved file must satisfy beyond its fields' types and shapes."""
        require(self.n > 0 and bool(self.targets), "it has no rows or no target")


class LinearModel(Model):
    """A subclass has `rule`, as a field or a property. With several targets, `coef` has a column for each."""

    rule: Rule
    reported = "terms coef intercept"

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

    __iter__ = None  # or `__getitem__` would make it pass for a sequence

    def __getitem__(self, term: str | tuple[str, str | int]) -> Estimate:
        """One coefficient, without a standard error. With several targets, name one as in `fit["x", "y2"]`."""
        name, target = term if isinstance(term, tuple) and len(term) == 2 else (term, None)
        i, equation = place_of(name, Parameters(self.terms, {})), equation_of(target, self._equations()[1])
        value = self.coef.reshape(len(self.terms), -1)[i, equation]
        return Estimate.of(self.terms[i], value, math.nan, math.inf, 0.95)

    def table(self) -> "pl.DataFrame":
        """A row for each term (and target or class), with its estimate."""
        return term_table(self.terms, *self._equations(), {"estimate": self.coef})

    def _check(self) -> None:
        super()._check()
        require(self.layout.size > 0 and self.rule.matrix.shape[1] == len(self._equations()[1]), "its sizes differ")


def equation_of(target: str | int | None, names: Sequence[str]) -> int:
    """Which of these a name or a number means. None will do if there is only one."""
    if target in names:
        return names.index(str(target))
    if (target is None and len(names) == 1) or target in range(len(names)):
        return int(target or 0)
    raise OptionError(f"Say which target is meant: target= takes one of {listing(names)}.")


def term_table(
    terms: list[str], heading: str, equations: Sequence[str], columns: Mapping[str, Floats]
) -> "pl.DataFrame":
    """From arrays that have a row for each term and a column for each equation."""
    import polars as pl

    labels = {heading: [name for name in equations for _ in terms]} if len(equations) > 1 else {}
    numbers = {name: values.T.ravel() for name, values in columns.items()}
    return pl.DataFrame({**labels, "term": terms * len(equations), **numbers})
