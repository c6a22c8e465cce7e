"""The warning that missing values have changed the question."""

from leastwise.data.blocks import Dropped
from leastwise.data.design import Design
from leastwise.data.scatter import Scatter
from leastwise.errors import warn

_WORRYING_LOSS = 0.05


def target_mean(design: Design, scatter: Scatter) -> float:
    return float(scatter.means()[len(scatter.shift) - len(design.formula.targets)])


def warn_of_loss(design: Design, dropped: Dropped, n: int, kept_mean: float | None = None) -> None:
    """`kept_mean` is the first target's, if that is a number."""
    if dropped.rows <= _WORRYING_LOSS * (n + dropped.rows):
        return None
    message = f"{dropped.rows:,} of {n + dropped.rows:,} rows ({dropped.rows / (n + dropped.rows):.0%}) were dropped"
    message += f" for missing values: {dropped.explained()}."
    if kept_mean is not None:
        message += f" The mean of {design.formula.targets[0].name} is {kept_mean:.4g} in the rows kept"
        if not dropped.target_count:
            return warn(f"{message}, and unknown in the others.")
        message += f" and {dropped.target_sum / dropped.target_count:.4g} in those dropped."
    return warn(f'{message} To keep them, leave out those columns or use missing="indicator" (--missing indicator).')
