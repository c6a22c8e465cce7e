"""Tail areas and quantiles. SciPy is imported only when one is asked for."""

from typing import Any

import numpy as np

from leastwise.errors import OptionError
from leastwise.numerics.extended import Floats


def t_tails(t: Floats, freedom: float | Floats) -> Floats:
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(freedom, -np.abs(t)))


def t_reach(level: float, freedom: float) -> float:
    """How many standard errors a two-sided interval reaches."""
    from scipy.special import stdtrit

    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise OptionError(f"level={level!r} must lie between 0 and 1, as in level=0.95.")
    return -float(stdtrit(freedom, (1 - level) / 2))


def normal_tails(z: Floats) -> Floats:
    return t_tails(z, np.inf)


def f_tail(f: Any, df: Any, freedom: float) -> Floats:
    from scipy.special import chdtrc, fdtrc

    return np.asarray(chdtrc(df, df * f) if freedom == np.inf else fdtrc(df, freedom, f))
