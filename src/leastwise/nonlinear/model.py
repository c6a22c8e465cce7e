"""What the estimates of E[y | x] share: predicting new rows, summaries and saving."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from leastwise.classify.labels import class_values
from leastwise.classify.model import classes_at, decide
from leastwise.data.blocks import Block, Dropped
from leastwise.data.encoding import Encoder
from leastwise.data.layout import Layout
from leastwise.data.new_rows import Unseen, for_rows, matched, report_unseen, unseen_levels
from leastwise.data.saving import layout_header, read_dropped, read_layout
from leastwise.data.source import Request, Source
from leastwise.data.table import Table
from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report, Summarises
from leastwise.errors import OptionError, listing, warn
from leastwise.linear.prediction import collect, squeezed
from leastwise.linear.summary import brief, design_notes, heading
from leastwise.nonlinear.features import Scaling
from leastwise.numerics.extended import Floats
from leastwise.store import archive
from leastwise.store.archive import Archive, checked, require, texts
from leastwise.store.atomic import StrPath

if TYPE_CHECKING:
    from leastwise.data.outputs import Output, Present


@dataclass(frozen=True, eq=False, repr=False)
class Estimator(Summarises):
    """An estimate of the target's mean, or of each class's probability, as a function of the columns."""

    layout: Layout
    n: int  # observations used, with counts
    dropped: Dropped
    labels: tuple[str, ...]  # of the classes; none for numbers
    inputs: tuple[Path, ...]  # the files that it was read from, which `save` will not overwrite

    kind: ClassVar[str]  # of its saved file
    method: ClassVar[str]
    reported: ClassVar[tuple[str, ...]]  # its own attributes in `to_dict`

    @property
    def formula(self) -> str:
        return self.layout.design.text

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self.layout.design.formula.targets]

    @property
    def n_dropped(self) -> int:
        return self.dropped.rows

    @property
    def classes(self) -> NDArray[Any] | None:
        """In order; None if the target holds numbers."""
        return class_values(self.layout.design, self.labels) if self.labels else None

    @abstractmethod
    def _estimate(self, layout: Layout, encoder: Encoder, block: Block) -> tuple[Floats, Unseen]:
        """A column for each target or class, and what the rows have that the fit never saw."""

    def _report(self, unseen: Unseen) -> None:
        report_unseen(unseen, "Such a row is taken to have none of the known levels.")

    def _each(self, source: Source, request: Request, present: Callable[[Table, Floats], Any]) -> Iterator[Any]:
        layout = for_rows(self.layout, False)

        def one(table: Table) -> tuple[Any, Unseen]:
            encoder = Encoder(layout.design, table)
            block = encoder.block()
            values, unseen = self._estimate(layout, encoder, block)
            return present(table, block.spread(values)), unseen

        unseen: Unseen = Counter()
        for result, own in source.map(one, request):
            unseen.update(own)
            yield result
        self._report(unseen)

    def _values(self, new: Any) -> Floats:
        design = for_rows(self.layout, False).design
        source = matched(new, design)
        parts = self._each(source, design.request, lambda _, values: values)
        return collect(parts, source.length, len(self.labels or self.targets))

    def predict(self, new: Any) -> NDArray[Any]:
        """The mean, or the likeliest class, for new rows, whose columns are matched by name.

        A row with a gap gets NaN, or None among text.
        """
        if (classes := self.classes) is None:
            return squeezed(self._values(new))
        return classes_at(decide(self._values(new), None), classes)

    def predict_proba(self, new: Any) -> Floats:
        """A column for each of `classes`."""
        if not self.labels:
            raise OptionError(
                f"The target {self.targets[0]!r} was taken as numbers, so there are no probabilities. "
                "For classes, give lw.knn or lw.mlp a target such as C(y)."
            )
        return self._values(new)

    def predictions(self, new: Any, *, keep: Sequence[str] = ()) -> "Output":
        """The same as frames, block by block, to iterate over or `write(path)`. `keep` copies columns of the input."""
        import polars as pl

        from leastwise.data.outputs import Output

        design, classes = for_rows(self.layout, False).design, self.classes
        source, names = matched(new, design), [] if classes is None else [*classes.tolist(), None]
        schema: dict[str, Any] = {f"predicted_{name}": float for name in self.targets}
        if names:
            target = self.layout.design.formula.targets[0]
            schema = {f"predicted_{target.column or target.name}": type(names[0])}
            schema |= {f"probability_{label}": float for label in self.labels}

        def columns(values: Floats) -> list[Any]:
            return [pl.Series(names).gather(decide(values, None)), *values.T] if names else list(values.T)

        def run(request: Request, present: "Present") -> Iterator[Any]:
            return self._each(source, request, lambda table, values: present(table, columns(values)))

        return Output(source, design.request, schema, run, keep)

    @abstractmethod
    def _described(self, full: bool) -> list[Grid | list[str]]: ...

    def summary(self, *, full: bool = False) -> Report:
        """One screen, or everything with `full`."""
        opening = heading(self.method, self.layout, self.n, self.dropped)
        opening += [f"Classes: {listing(self.labels, len(self.labels) if full else 8)}."] * bool(self.labels)
        notes = [note.partition('; scale="original"')[0].rstrip(".") + "." for note in design_notes(self.layout)]
        return Report([brief(opening, full), *self._described(full), brief(notes, full)])

    def to_dict(self) -> dict[str, Any]:
        """The result under its attributes' names."""
        names = ["formula", "targets", "n", "n_dropped", *["classes"] * bool(self.labels), *self.reported]
        return {name: getattr(self, name) for name in names} | {"dropped_by": dict(self.dropped.causes)}

    @abstractmethod
    def _saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its own header and arrays."""

    def save(self, path: StrPath) -> None:
        """Write one file, at exactly this path, for `lw.load`."""
        header, arrays = self._saved()
        shared = layout_header(self.layout) | {"n": self.n, "dropped": vars(self.dropped), "classes": self.labels}
        archive.write(path, Archive(self.kind, shared | header, arrays), self.inputs)


@dataclass(frozen=True, eq=False, repr=False)
class Smoother(Estimator):
    """One that works on standardised features."""

    scaling: Scaling
    held_out_error: float  # that of the chosen setting; NaN if there was nothing to choose

    @abstractmethod
    def _smooth(self, x: Floats) -> Floats: ...

    def _estimate(self, layout: Layout, encoder: Encoder, block: Block) -> tuple[Floats, Unseen]:
        x = self.scaling.features(layout, block)
        values = self._smooth(x) if len(x) else np.empty((0, len(self.labels or self.targets)))
        return values, unseen_levels(layout, encoder, block)[0]

    def _saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, self.scaling._asdict() | {"held_out_error": np.array([self.held_out_error])}

    def _tuning(self, what: str) -> list[str]:
        if np.isnan(self.held_out_error):
            return []
        measure = "Brier score" if self.labels else "mean squared error"
        return [f"Leave-one-out chose {what}, with a {measure} of {number(self.held_out_error, 4)}."]

    def _say_rows_are_saved(self, path: StrPath) -> None:
        warn(f"{str(path)!r} holds the training rows, which this method predicts from. Share it as you would the data.")


def read_estimator(saved: Archive) -> tuple[dict[str, Any], int]:
    """The fields of an `Estimator`, and its number of targets or classes."""
    layout, labels, n = read_layout(saved.header), texts(saved.header["classes"]), checked(saved.header["n"], int)
    design, dropped = layout.design, read_dropped(saved.header["dropped"])
    require(n > 0 and bool(design.formula.targets), "it has no rows or no target")
    require(len(set(labels)) == len(labels) != 1 and design.labelled == bool(labels), "its classes are incomplete")
    if labels:
        class_values(design, labels)
    fields = {"layout": layout, "n": n, "dropped": dropped, "labels": labels, "inputs": ()}
    return fields, len(labels or design.formula.targets)


def read_smoother(saved: Archive) -> tuple[dict[str, Any], int, int]:
    """The fields of a `Smoother`, and its numbers of features and of targets or classes."""
    fields, outputs = read_estimator(saved)
    scaling, error = Scaling.read(saved, fields["layout"]), float(saved.array("held_out_error", 1)[0])
    return fields | {"scaling": scaling, "held_out_error": error}, len(scaling.centre), outputs
