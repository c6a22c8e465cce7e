"""Several fits in one table, or one picture."""

from leastwise.results.side_by_side.table import SideBySide, side_by_side

__all__ = ["SideBySide", "side_by_side"]
