"""A model written as a Python function."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.formula import Factor
from leastwise.errors import OptionError, listing
from leastwise.models.curves.derivatives import complex_steps, difference, norm
from leastwise.models.curves.equations import Equations, numeric
from leastwise.numerics.extended import Floats
from leastwise.sources.names import match_column
from leastwise.sources.table import Schema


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
