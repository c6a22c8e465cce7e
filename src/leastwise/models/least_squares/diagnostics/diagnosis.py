"""What the plots of a fit show, and what the audit starts from."""

from dataclasses import dataclass
from pathlib import Path

from leastwise.models.least_squares.diagnostics.fitted_rows import FittedRows
from leastwise.models.least_squares.diagnostics.fragility import Fragility, fragilities
from leastwise.models.least_squares.diagnostics.survey import Survey, survey
from leastwise.models.least_squares.result import LeastSquares


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Of the rows it keeps only the few thousand points that the plots show."""

    fit: LeastSquares
    terms: list[Fragility]  # those examined, weakest first
    survey: Survey
    inputs: tuple[Path, ...]

    @staticmethod
    def of(subject: FittedRows, place: int | None = None) -> "Diagnosis":
        """`place` is the term to try to overturn. By default, the weakest few of those that are significant."""
        fit, found = subject.fit, survey(subject)
        inputs = (*fit.training.inputs, *(path.absolute() for path in subject.source.paths))
        return Diagnosis(fit, fragilities(subject, found, place), found, inputs)
