"""Filters that take out of a primary signal whatever reference signals predict.

>>> import leastwise as lw
>>> lw.signal.wiener([2, 4, 6], [1, 2, 3], taps=1).weights.round(9).tolist()
[2.0]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leastwise.signal.adaptive.gradient import LMS, NLMS
    from leastwise.signal.adaptive.interface import AdaptiveFilter
    from leastwise.signal.adaptive.partitioned import BlockNLMS
    from leastwise.signal.adaptive.recursive import RLS
    from leastwise.signal.denoising.jobs import denoise
    from leastwise.signal.denoising.result import Denoised
    from leastwise.signal.filtered import Filtered
    from leastwise.signal.live.canceller import Canceller
    from leastwise.signal.prediction import LinearPrediction, linear_prediction
    from leastwise.signal.state_space.kalman import Kalman, States
    from leastwise.signal.wiener_filter import Wiener, wiener, wiener_from_correlations

# Each name is imported on first use, so that one filter does not pay for the libraries of another.
_HOMES = {
    "AdaptiveFilter": "adaptive.interface",
    "BlockNLMS": "adaptive.partitioned",
    "Canceller": "live.canceller",
    "Denoised": "denoising.result",
    "Filtered": "filtered",
    "Kalman": "state_space.kalman",
    "LMS": "adaptive.gradient",
    "LinearPrediction": "prediction",
    "NLMS": "adaptive.gradient",
    "RLS": "adaptive.recursive",
    "States": "state_space.kalman",
    "Wiener": "wiener_filter",
    "denoise": "denoising.jobs",
    "linear_prediction": "prediction",
    "wiener": "wiener_filter",
    "wiener_from_correlations": "wiener_filter",
}

__all__ = [
    "LMS",
    "NLMS",
    "RLS",
    "AdaptiveFilter",
    "BlockNLMS",
    "Canceller",
    "Denoised",
    "Filtered",
    "Kalman",
    "LinearPrediction",
    "States",
    "Wiener",
    "denoise",
    "linear_prediction",
    "wiener",
    "wiener_from_correlations",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leastwise.signal' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"leastwise.signal.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
