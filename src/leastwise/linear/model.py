"""What every model that is a weighted sum of the design's columns shares, where it has no standard errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leastwise.data.binding import bind
from leastwise.data.blocks import Dropped
from leastwise.data.layout import INTERCEPT, Layout
from leastwise.data.new_rows import for_rows, matched
from leastwise.data.saving import layout_header, read_dropped, read_layout
from leastwise.data.source import Request
from leastwise.display.report import Summarises
from leastwise.linear.prediction import Finish, Rule, apply, collect, squeezed
from leastwise.linear.summary import brief, design_notes, heading
from leastwise.numerics.extended import Floats
from leastwise.store import archive
from leastwise.store.archive import Archive, checked, require, texts
from leastwise.store.atomic import StrPath

if TYPE_CHECKING:
    import polars as pl

    from leastwise.data.outputs import Output, Present


class Matrix(NamedTuple):
    """Stands for the layout of a plain matrix until it is needed: for a wide one, it takes longer than the fit."""

    width: int
    targets: int
    intercept: bool
    sparse: bool

    def names(self) -> list[str]:
        return [INTERCEPT] * self.intercept + [f"x{j}" for j in range(self.width)]

    def target_names(self) -> list[str]:
        return ["y"] if self.targets == 1 else [f"y{j}" for j in range(self.targets)]

    def layout(self) -> Layout:
        from scipy.sparse import csr_array

        empty = csr_array((0, self.width)) if self.sparse else np.empty((0, self.width))
        return Layout(bind(empty, np.empty((0, self.targets)), intercept=self.intercept, penalised=True)[1], {})


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(Summarises):
    """It is immutable and holds no rows. With several targets, `coef` has a column for each."""

    shape: Layout | Matrix
    rule: Rule
    n: int  # observations used, with counts
    dropped: Dropped
    notes: tuple[str, ...]
    inputs: tuple[Path, ...]  # the files that it was read from, which `save` will not overwrite

    @cached_property
    def layout(self) -> Layout:
        return self.shape if isinstance(self.shape, Layout) else self.shape.layout()

    @property
    def intercept(self) -> bool:
        return self.shape.design.formula.intercept if isinstance(self.shape, Layout) else self.shape.intercept

    @property
    def formula(self) -> str:
        if isinstance(self.shape, Matrix):
            return f"{' + '.join(self.targets)} ~ .{'' if self.intercept else ' - 1'}"
        return self.layout.design.text

    @property
    def targets(self) -> list[str]:
        if isinstance(self.shape, Matrix):
            return self.shape.target_names()
        return [target.name for target in self.layout.design.formula.targets]

    @property
    def terms(self) -> list[str]:
        return self.shape.names() if isinstance(self.shape, Matrix) else list(self.shape.names)

    @property
    def n_dropped(self) -> int:
        return self.dropped.rows

    @property
    def coef(self) -> Any:
        return squeezed(self.rule.unshifted(self.intercept))

    def _scores(self, new: Any, finish: Finish | None = None, width: int | None = None) -> Floats:
        """The weighted sums, with a column for each of the rule's, or the `width` columns that `finish` makes."""
        shape = self.shape
        plain = type(new) is np.ndarray or getattr(new, "format", "") in ("csr", "csc")
        if (
            isinstance(shape, Matrix)
            and not finish
            and plain
            and new.shape[1:] == (shape.width,)
            and new.dtype.kind in "biuf"
        ):
            coef = self.rule.unshifted(shape.intercept)
            with np.errstate(all="ignore"):
                values = new @ coef[shape.intercept :] + coef[0] * shape.intercept
            if np.isfinite(values).all():
                return values
        layout = for_rows(self.layout, False)
        source = matched(new, layout.design)
        return collect(apply(source, layout, self.rule, finish), source.length, width or self.rule.matrix.shape[1])

    def predict(self, new: Any) -> Any:
        """Predictions for new rows, whose columns are matched by name. NaN where a row has a gap."""
        return squeezed(self._scores(new))

    def _output(
        self, new: Any, schema: dict[str, Any], columns: Any, keep: Sequence[str], finish: Finish | None = None
    ) -> "Output":
        """`columns` makes the schema's columns of a table's weighted sums."""
        from leastwise.data.outputs import Output

        layout, rule = for_rows(self.layout, False), self.rule
        source = matched(new, layout.design)

        def run(request: Request, present: "Present") -> Iterator[Any]:
            return apply(source, layout, rule, finish, request, lambda table, values: present(table, columns(values)))

        return Output(source, layout.design.request, schema, run, keep)

    def predictions(self, new: Any, *, keep: Sequence[str] = ()) -> "Output":
        """The same as frames, block by block, to iterate over or `write(path)`. `keep` copies columns of the input."""
        return self._output(new, {f"predicted_{name}": float for name in self.targets}, lambda v: list(v.T), keep)

    def table(self) -> "pl.DataFrame":
        """A row for each term (and target), with its estimate."""
        import polars as pl

        targets = self.targets
        labels = {"target": [name for name in targets for _ in self.rule.shift]} if len(targets) > 1 else {}
        return pl.DataFrame({**labels, "term": self.terms * len(targets), "estimate": self.coef.T.ravel()})

    def to_dict(self) -> dict[str, Any]:
        """The result under its attributes' names."""
        names = ["formula", "targets", "terms", "coef", "intercept", "n", "n_dropped"]
        return {name: getattr(self, name) for name in names} | {"dropped_by": dict(self.dropped.causes)}

    def _framing(self, method: str, full: bool) -> tuple[list[str], list[str]]:
        """The lines that open and close a summary."""
        if isinstance(self.shape, Matrix):
            return [f"{method}: {self.formula}", f"{self.n:,} rows of {self.shape.width:,} columns"], []
        return brief(heading(method, self.shape, self.n, self.dropped), full), brief(design_notes(self.shape), full)

    def _write(self, path: StrPath, kind: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
        """Save these fields, with those of a subclass."""
        shared: dict[str, Any] = {"matrix": self.shape} if isinstance(self.shape, Matrix) else layout_header(self.shape)
        shared |= {"n": self.n, "dropped": vars(self.dropped), "notes": self.notes}
        rule = {name: values for name, values in self.rule._asdict().items() if values is not None}
        archive.write(path, Archive(kind, shared | header, rule | arrays), self.inputs)


def read_model(saved: Archive, outputs: int | None = None, *, plain: bool = False) -> dict[str, Any]:
    """The fields of a `LinearModel`, whose rule has a column for each target unless `outputs` says otherwise.

    With `plain`, its shape may be a `Matrix`.
    """
    header = saved.header
    layout: Layout | Matrix
    if plain and "matrix" in header:
        layout = Matrix(*map(checked, header["matrix"], (int, int, bool, bool)))
        p, targets = layout.width + layout.intercept, layout.targets
    else:
        layout = read_layout(header)
        p, targets = len(layout.keys), len(layout.design.formula.targets)
    probe = saved.array("probe", p) if "probe" in saved.arrays else None
    rule = Rule(saved.array("shift", p), saved.array("matrix", p, outputs or targets), probe)
    require(p > 0 and targets > 0, "it has no terms or no target")
    require(bool(np.isfinite(rule.shift).all() and np.isfinite(rule.matrix).all()), "a coefficient is not finite")
    n, dropped = checked(header["n"], int), read_dropped(header["dropped"])
    require(n > 0, "it was fitted to no rows")
    return {"shape": layout, "rule": rule, "n": n, "dropped": dropped, "notes": texts(header["notes"]), "inputs": ()}
