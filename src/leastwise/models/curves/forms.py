"""A curve written as equations or as a Python function: its values, and its derivatives by the parameters."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from leastwise.design.formula import Factor, Node, compiled, names_in, parse_expression, parse_factor, quote, render
from leastwise.design.formula.scaling import is_scaling
from leastwise.design.formula.sets import is_membership
from leastwise.design.formula.syntax import cite
from leastwise.design.formula.values import TINY_STEP
from leastwise.errors import FormulaError, OptionError, listing
from leastwise.numerics.extended import Floats
from leastwise.sources.names import Names, match_column
from leastwise.sources.table import Column, Kind, Schema

EPSILON = float(np.finfo(float).eps)
ModelValues = Callable[[Floats], Floats]
_TOGETHER = 1500  # values up to which one walk of the tree for all parameters beats a walk for each


def norm(values: Floats) -> float:
    flat = values.ravel()
    return float(flat @ flat) ** 0.5


def complex_steps(theta: Floats) -> Floats:
    """So small against the parameters, in any units, that the steps' squares vanish."""
    return np.abs(theta) * 1e-30 + 1e-100


def difference(values: ModelValues, theta: Floats, j: int, centre: Floats) -> Floats:
    """A five-point derivative. The step is searched for, since a parameter's size says little of its reach."""

    overshot = False  # the step went past what the parameter shapes, such as a narrow peak

    def slope(step: float) -> Floats:
        nonlocal overshot
        up, down = theta.copy(), theta.copy()
        up[j], down[j] = theta[j] + step, theta[j] - step
        above, below = values(up), values(down)
        overshot = norm(above + below - 2 * centre) > norm(above - below) + 100 * noise
        both = (above - below) / (up[j] - down[j])
        if np.isfinite(both).all():
            return both
        either = np.where(np.isfinite(above), (above - centre) / (up[j] - theta[j]), (centre - below) / step)
        return np.where(np.isfinite(both), both, either)  # at the edge of the model's domain

    step, noise = 1e-4 * (abs(theta[j]) or 1.0), EPSILON * norm(np.nan_to_num(centre))
    best, least = np.zeros_like(centre), 0.1
    for _ in range(12):
        wide, narrow = np.nan_to_num(slope(step)), np.nan_to_num(slope(step / 2))
        size = norm(narrow)
        rounding, bending = (noise / step / size, norm(wide - narrow) / size) if size else (np.inf, 0.0)
        if (error := rounding + bending**2) < least:
            best, least = (4 * narrow - wide) / 3, error
        if least < 1e-10 or step < 100 * EPSILON * abs(theta[j]):
            break
        step *= min(max(rounding * 1e11, 10), 1e4) if 10 * rounding > bending and not overshot else 0.03
    return best


@dataclass(frozen=True, eq=False)
class Equations:
    """`x` has a row for each input, values have one for each target, and slopes have values for each parameter."""

    texts: tuple[str, ...]
    terms: tuple[str, ...]
    targets: tuple[Factor, ...]
    inputs: tuple[Factor, ...]
    sides: tuple[Node, ...]  # their names are positions in the parameters followed by the inputs
    exact = True
    rowwise = True

    def _compute(self, x: Floats, theta: Sequence[Any], out: Any, part: Any = np.asarray) -> Any:
        known = [*theta, *x]
        with np.errstate(all="ignore"):
            for i, side in enumerate(self.sides):
                out[..., i, :] = part(compiled(side)(lambda name: known[int(name)], None))
        return out

    def values(self, x: Floats, theta: Floats) -> Floats:
        return np.asarray(self._compute(x, list(theta), np.empty((len(self.sides), x.shape[1]))))

    def slopes(self, x: Floats, theta: Floats) -> Floats:
        steps, out = complex_steps(theta), np.empty((len(theta), len(self.sides), x.shape[1]))
        if out.size <= _TOGETHER:
            self._compute(x, list(theta[:, None, None] + steps[:, None] * _imaginary_unit(len(theta))), out, np.imag)
        else:
            for j, step in enumerate(steps):
                self._compute(x, [*theta[:j], theta[j] + 1j * step, *theta[j + 1 :]], out[j], np.imag)
        out /= steps[:, None, None]
        if not np.isfinite(out).all():  # complex arithmetic has no way through an infinity, as in exp(-b/0)
            centre = self.values(x, theta)
            for j, own in enumerate(out):
                if (lost := ~np.isfinite(own)).any():
                    own[lost] = difference(lambda at: self.values(x, at), theta, j, centre)[lost]
        return out

    def slopes_along(self, x: Floats, direction: Floats, theta: Floats) -> Floats:
        """Of the values, as the inputs move in a direction."""
        out = np.empty((len(self.sides), x.shape[1]))
        return np.asarray(self._compute(x + 1j * TINY_STEP * direction, list(theta), out, np.imag) / TINY_STEP)


@cache
def _imaginary_unit(size: int) -> Any:
    return 1j * np.eye(size)[..., None]


def numeric(name: str, schema: Schema) -> Factor:
    """A column as a number: a logical one counts as 0 and 1."""
    text = quote(name)
    return parse_factor(f"as.numeric({text})" if schema[name].kind is Kind.BOOLEAN else text, schema)


def parse_equations(texts: Sequence[str], terms: Sequence[str], schema: Schema) -> Equations:
    return _parsed(tuple(texts), tuple(terms), tuple(schema.items()))


@lru_cache(maxsize=32)  # one curve is often fitted to many groups
def _parsed(texts: tuple[str, ...], terms: tuple[str, ...], columns: tuple[tuple[str, Column], ...]) -> Equations:
    schema = dict(columns)
    names, places = Names(schema), {name: j for j, name in enumerate(terms)}
    inputs: dict[Factor, int] = {}

    def place(factor: Factor) -> Node:
        return Node("name", str(len(terms) + inputs.setdefault(factor, len(inputs))))

    def resolve(node: Node) -> Node:
        if node.kind in ("name", "constant") and node.value in places:
            return Node("name", str(places[node.value]))
        if node.kind == "name" or (node.kind == "constant" and node.value in schema):
            return place(numeric(_column(node.value, names), schema))
        has_text = any(child.kind == "string" for child in node.args)  # as in (species == "Gentoo")
        if has_text or is_membership(node) or is_scaling(node):
            return place(parse_factor(f"as.numeric({render(node)})", schema))
        return node._replace(args=tuple(map(resolve, node.args)))

    targets, sides = [], []
    for text in texts:
        node = parse_expression(text)
        if node.ops not in (("=",), ("~",)):
            raise FormulaError(f"{cite(text)} is not an equation. Put the target on the left, as in 'y = a*exp(-b*x)'.")
        if misplaced := [name for name in names_in(node.args[0]) if name in places]:
            raise FormulaError(f"The left side of {cite(text)} has the parameter {listing(misplaced)}. Move it right.")
        targets.append(parse_factor(render(node.args[0]), schema))
        sides.append(resolve(node.args[1]))
    used = {name for side in sides for name in names_in(side)}
    if idle := [name for name, j in places.items() if str(j) not in used]:
        raise FormulaError(f"start has {listing(idle)}, which the model does not use. Check the spelling.")
    if len(set(targets)) < len(targets):
        raise FormulaError("Two equations have the same left side. Give one for each target.")
    return Equations(texts, terms, tuple(targets), tuple(inputs), tuple(sides))


def _column(name: str, names: Names) -> str:
    if name == "x" and list(names.schema)[:1] == ["x0"] and not {"x", "x1"} & names.schema.keys():
        return "x0"  # a lone array
    try:
        return names.match(name)
    except FormulaError as error:
        raise FormulaError(f"{error} If {name!r} is a parameter, give it a starting value.") from None


def starting_names(start: Any) -> list[str]:
    if not isinstance(start, Mapping):
        raise FormulaError('An equation\'s parameters need names. Give start as in {"a": 1, "b": 0.1}.')
    return list(start)


@dataclass(frozen=True, eq=False)
class CurveFunction:
    """It has the methods of `Equations`."""

    texts: tuple[str, ...]
    terms: tuple[str, ...]
    targets: tuple[Factor, ...]
    inputs: tuple[Factor, ...]
    call: Callable[[Floats, list[Any]], Any]
    exact: bool = True  # whether complex steps pass through it
    rowwise = False  # it may look across rows, as an integral does, so it is given them all at once

    def _shaped(self, x: Floats, theta: list[Any]) -> Any:
        values, wanted = np.asarray(self.call(x, theta)), (x.shape[1], len(self.targets))
        if values.dtype.kind in "biufc":
            if values.shape == wanted:
                return values.T
            if values.shape in ((), wanted[::-1]) or (values.shape == wanted[:1] and wanted[1] == 1):
                return np.broadcast_to(values, wanted[::-1])
        raise OptionError(
            f"The function returned {values.dtype} of shape {values.shape}. It must return a number for each of "
            f"{wanted[0]:,} rows and {wanted[1]} target(s)."
        )

    def values(self, x: Floats, theta: Floats) -> Floats:
        try:
            values = self._shaped(x, list(theta))
        except OptionError:
            raise
        except (ArithmeticError, ValueError):  # how the math module says NaN
            return np.full((len(self.targets), x.shape[1]), np.nan)
        return np.where(values.imag == 0, values.real, np.nan) if values.dtype.kind == "c" else values.astype(float)

    def check(self, x: Floats, theta: Floats) -> None:
        """Call it once with its errors in the open."""
        try:
            self._shaped(x, list(theta))
        except OptionError:
            raise
        except Exception as error:
            raise OptionError(
                f"The function failed at the start: {error!r}. It is called with whole arrays, so use NumPy in it."
            ) from error

    def _stepped(self, x: Floats, theta: Floats, j: int) -> Floats | None:
        step = complex_steps(theta)[j]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", np.exceptions.ComplexWarning)
                slope: Floats = self._shaped(x, [*theta[:j], theta[j] + 1j * step, *theta[j + 1 :]]).imag / step
        except Exception:  # whatever the user's code makes of a complex number
            return None
        return slope if np.isfinite(slope).all() else None

    def _differenced(self, x: Floats, theta: Floats, j: int) -> Floats:
        return difference(lambda at: self.values(x, at), theta, j, self.values(x, theta))

    def slopes(self, x: Floats, theta: Floats) -> Floats:
        out = np.empty((len(theta), len(self.targets), x.shape[1]))
        for j in range(len(theta)):
            slope = self._stepped(x, theta, j) if self.exact else None
            out[j] = self._differenced(x, theta, j) if slope is None else slope
        return out

    def is_analytic(self, x: Floats, theta: Floats) -> bool:
        """Whether complex steps agree with differences here. np.abs, for one, drops them without a word."""
        for j in range(len(theta)):
            slope = self._stepped(x, theta, j)
            if slope is None:
                return False
            step = np.eye(len(theta))[j] * 1e-5 * (theta[j] or 1.0)
            quick = (self.values(x, theta + step) - self.values(x, theta - step)) / (2 * step[j])
            allowed = 1e-7 * norm(slope)
            if not norm(slope - quick) < allowed and norm(slope - self._differenced(x, theta, j)) > allowed:
                return False
        return True


CurveModel = Equations | CurveFunction


def required(function: Callable[..., Any]) -> list[str]:
    """The names of the arguments that have no default."""
    try:
        known = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in
        return []
    return [p.name for p in known if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def bind_function(
    function: Callable[..., Any], start: Any, targets: Sequence[Factor], others: Sequence[str], schema: Schema
) -> CurveFunction:
    """Its arguments that are not parameters are columns by name, or else one array of the `others`."""
    arguments, count = required(function), len(start)
    packed = len(arguments) == 2 and count > 1 and not (isinstance(start, Mapping) and arguments[1] in start)
    if isinstance(start, Mapping):
        terms = list(start)
    else:
        terms = arguments[-count:] if len(arguments) > count else [f"p{j}" for j in range(count)]
    by_name = not packed and (isinstance(start, Mapping) or len(arguments) > count) and len(arguments) != 1
    data = ([name for name in arguments if name not in terms] if by_name else arguments[:1]) or ["x"]
    whole = len(data) == 1 and data[0] not in schema
    if not whole and (unknown := [name for name in data[1:] if name not in schema]):
        raise OptionError(f"The function's argument {listing(unknown)} is neither a column nor in start. Add it.")
    columns = others if whole else [match_column(name, schema) for name in data]

    def call(x: Floats, theta: list[Any]) -> Any:
        given = [x.T] if whole and len(x) != 1 else list(x)
        if by_name and arguments:
            return function(**dict(zip([*data, *terms], [*given, *theta], strict=True)))
        return function(*given, np.array(theta)) if packed else function(*given, *theta)

    text = f"{', '.join(t.name for t in targets)} = {getattr(function, '__name__', 'f')}({', '.join([*data, *terms])})"
    return CurveFunction((text,), tuple(terms), tuple(targets), tuple(numeric(name, schema) for name in columns), call)
