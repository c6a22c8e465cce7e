"""Compiles kernels on first use, keeps them on disk, and says when it is doing so."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile to machine code that runs without the GIL. No fast-math: it would undo extended precision."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    try:
        compiled.enable_caching()  # beside the source or, where that is read-only, in the user's cache folder
    except RuntimeError:
        _Announcer.kept = False
    return cast(F, compiled)


def inner(function: F) -> F:
    """A piece of other kernels. Called from Python it stays Python, and so works on whole arrays."""
    return cast(F, numba.extending.register_jitable(error_model="numpy")(function))


def inlined(function: F, *liberties: str) -> F:
    """A piece of a kernel that runs for every sample, where a call or a reference count would cost more than it."""
    options = {"error_model": "numpy", "forceinline": True, "_nrt": False, "fastmath": set(liberties) or False}
    return cast(F, numba.extending.register_jitable(**options)(function))


class _Announcer(event.Listener):  # type: ignore[misc]
    said = False
    kept = True

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("leastwise."):
            self.said = True
            future = "later runs reuse them" if self.kept else "set NUMBA_CACHE_DIR to a writable folder to keep them"
            print(f"leastwise: compiling kernels for this CPU, which takes a few seconds; {future}.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
