"""Moments in the place of data."""

from collections.abc import Sequence
from pathlib import Path

from leastwise.design.formula import Node, names_in, parse_expression, parse_factor, render
from leastwise.errors import DataError, FormulaError
from leastwise.moments.origins import Origin, distinct
from leastwise.moments.summary import MOMENTS, Moments, read_moment_fields
from leastwise.sources.source import Mark, Rowless, merge_in_order
from leastwise.store.archive import Archive, opened


def read_moments(saved: Archive) -> Moments:
    design, patterns, origins, untracked = read_moment_fields(saved)
    # Rows that came from no file are known from now on by this one.
    own = [Origin.of(Mark(Path(saved.path).absolute(), saved.path))] if untracked else []
    return Moments(design, patterns, distinct([*origins, *own]))


def load_moments(paths: Sequence[Path]) -> Moments:
    """The sum of saved moments."""

    def one(path: Path) -> tuple[Path, Moments]:
        with opened(path) as saved:
            if saved.kind == MOMENTS:
                return path, read_moments(saved)
        raise DataError(f"{str(path)!r} holds a saved model, not data or moments. To apply it, use predict.")

    def add(first: tuple[Path, Moments], second: tuple[Path, Moments]) -> tuple[Path, Moments]:
        try:
            return first[0], first[1] + second[1]
        except DataError as error:
            raise DataError(f"Cannot merge {str(first[0])!r} and {str(second[0])!r}. {error}") from None

    total = merge_in_order(map(one, paths), add)
    assert total
    return total[1]


class MomentsSource(Rowless):
    """It has columns and no rows: `prepare` makes of it a dataset that has only its scatter."""

    def __init__(self, moments: Moments, paths: Sequence[Path] = ()) -> None:
        self.moments, self.schema, self.paths = moments, moments.design.schema, tuple(p.absolute() for p in paths)
        self.width, self.positional = moments.design.positional, bool(moments.design.positional)

    def formula_for(self, target: str | Sequence[str] | None) -> str:
        """The formula in which `.`, or a bare target, stands for the terms that the moments hold."""
        if target is None:
            return self.moments.design.text
        if not isinstance(target, str) or "~" not in target or target in self.schema:
            names = [target] if isinstance(target, str) else target
            target = f"cbind({', '.join(map(self._written, names))}) ~ ."
        try:
            whole = parse_expression(target)
            left = names_in(whole.args[0]) if whole.ops == ("~",) else ()
            explained = {column for name in left for column in parse_factor(_quoted(name), self.schema).columns}
        except FormulaError:
            return target  # to be explained where formulas are read
        terms = self._regressors(explained)
        if len(terms) == len(self.moments.design.formula.dotted - explained) == len(self.schema) - len(explained):
            return target  # they are the other columns, as `.` always means
        expanded = _with_dot(whole, Node("group", "", (parse_expression(" + ".join(terms) or "1"),)))
        return target if expanded == whole else render(expanded)

    def _written(self, target: str) -> str:
        """A bare target is a column's name, or else an expression such as log(y)."""
        return _quoted(target) if target in self.schema or (" " in target and "(" not in target) else target

    def _regressors(self, explained: set[str]) -> list[str]:
        """The terms that read none of these columns. The moments' own targets do not explain each other."""
        formula = self.moments.design.formula
        terms = list(formula.terms)
        if all(explained.isdisjoint(factor.columns) for factor in formula.targets):
            terms += [(factor,) for factor in formula.targets]
        return [":".join(f.text for f in term) for term in terms if all(explained.isdisjoint(f.columns) for f in term)]


def _quoted(name: str) -> str:
    return render(Node("name", name))


def _with_dot(node: Node, dot: Node) -> Node:
    return dot if node.kind == "dot" else node._replace(args=tuple(_with_dot(arg, dot) for arg in node.args))
