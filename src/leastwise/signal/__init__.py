"""Filters that take out of a primary signal whatever reference signals predict."""

from importlib import import_module
from typing import Any

# Each name is imported on first use, so that one filter does not pay for the libraries of another.
_HOMES: dict[str, str] = {}

__all__: list[str] = []


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leastwise.signal' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"leastwise.signal.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
