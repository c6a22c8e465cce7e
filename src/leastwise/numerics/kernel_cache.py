"""Compiles kernels and keeps them on disk. Kept code is used only if none of the source behind it has changed."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event

from leastwise.errors import OptionError

_ROOT = Path(__file__).parents[2]


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """A module's source and, if it has kernels or pieces of them, the modules of ours that it imports."""
    base = _ROOT.joinpath(*module.split("."))
    path = next((own for own in (base.with_suffix(".py"), base / "__init__.py") if own.is_file()), None)
    source = path.read_bytes() if path else b""
    if b"leastwise.numerics.jit" not in source:
        return source, []
    imports = re.findall(r"(?m)^from (leastwise[\w.]*) import (\w*)", source.decode())
    return source, [name for package, first in imports for name in (package, f"{package}.{first}")]


@cache
def _fingerprint(module: str) -> str:
    """Of a module and of all that its kernels may call. numba would look at the module's own file alone."""
    found, waiting = set[str](), [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += _read(name)[1]
    return hashlib.sha256(b"\0".join(_read(name)[0] for name in sorted(found))).hexdigest()


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _fingerprint(function.__module__)

    def has_entries(self) -> bool:
        try:
            return bool(self._cache_file._load_index())
        except Exception:  # as below
            return False

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged file can fail to unpickle in any way; the kernel is compiled again
            self.flush()
            return None


def compiled(function: Callable[..., Any]) -> Any:
    if numba.config.DISABLE_JIT:
        raise OptionError("A job of this size or kind needs compiled kernels. Unset NUMBA_DISABLE_JIT.")
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    try:  # beside the source or, where that is read-only, in the user's cache folder
        dispatcher._cache = _Cache(function)
    except RuntimeError:
        _Announcer.kept = False
    return dispatcher


def has_code(dispatcher: Any) -> bool:
    """Whether a kernel has been compiled, in this process or an earlier one."""
    return bool(dispatcher.overloads) or (isinstance(dispatcher._cache, _Cache) and dispatcher._cache.has_entries())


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
