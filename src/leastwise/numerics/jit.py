"""Kernels: functions that numba compiles on first use. A small job runs without them, and so without numba.

Loading the compiler takes half a second, and compiling several. So the few kernels that every fit needs have an *array
form* in NumPy, or can run as they stand in Python. A process uses those until it has spent about what the kernels cost,
or needs the compiler for something else.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

_MOST_SECONDS = 1.0  # that a process spends on array forms in all, and twice what one call may take
_MOST_JOBS = 12  # estimators called, after which the process is taken to be fitting in a loop

_lock = threading.RLock()
_unregistered: list[Callable[[Any], Any]] = []  # each tells numba of one piece of a kernel


class _Budget:
    seconds = _MOST_SECONDS
    jobs = _MOST_JOBS
    patience = 0.0  # further seconds, for short loops whose kernels have yet to be compiled


def expect_one_job() -> None:
    """Even a large job then runs its short loops as Python, where that halves what it has to compile."""
    _Budget.patience = _MOST_SECONDS


def always_compile() -> None:
    """From now on, use the kernels even for small jobs."""
    _Budget.seconds = 0.0


def count_job() -> None:
    _Budget.jobs -= 1
    if _Budget.jobs < 0:
        always_compile()


def spares_compiler(seconds: float) -> bool:
    """Whether to use an array form that would take about this long. If so, run it under `array_form`."""
    return _Budget.seconds > 0 and seconds < _MOST_SECONDS / 2


@contextmanager
def array_form() -> Iterator[None]:
    """Counts the time, and keeps NumPy as quiet about infinities as a kernel is."""
    start = time.thread_time()
    with np.errstate(all="ignore"):
        yield
    _Budget.seconds -= time.thread_time() - start


class Deferred:
    """Something of numba's that is made only when it is first needed. Kernels can call it as if it had been."""

    def __init__(self, make: Callable[[], Any], python: Callable[..., Any] | None = None) -> None:
        self.make, self.python = make, python

    @cached_property
    def made(self) -> Any:
        with _lock:
            import numba.extending

            while _unregistered:
                _unregistered.pop()(numba.extending)
            return self.make()

    @property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target

        made, typing = self.made, cpu_target.typing_context
        typing.refresh()
        return typing.resolve_value_type(made)

    def __call__(self, *arguments: Any) -> Any:
        assert self.python, "this instruction exists only inside kernels"
        return self.python(*arguments)


class _Kernel(Deferred):
    def __call__(self, *arguments: Any) -> Any:
        return self.made(*arguments)

    @property
    def is_compiled(self) -> bool:
        from leastwise.numerics.kernel_cache import has_code

        return has_code(self.made)

    def __reduce__(self) -> str:
        return cast(Any, self).__qualname__


def kernel(function: F) -> F:
    """Compile to machine code that runs without the GIL. No fast-math: it would undo extended precision."""

    def make() -> Any:
        from leastwise.numerics.kernel_cache import compiled

        always_compile()
        return compiled(function)

    return cast(F, update_wrapper(_Kernel(make, function), function, updated=()))


def run_kernel(function: Callable[..., Any], seconds: float, *arguments: Any) -> Any:
    """Call a kernel or, to spare the compiler, its own source as Python, which would take about this long."""
    own = cast(_Kernel, function)
    if not spares_compiler(seconds):
        if seconds >= _Budget.patience or own.is_compiled:
            return own.made(*arguments)
        _Budget.patience -= seconds
    with array_form():
        return cast(Any, own.python)(*arguments)


def inner(function: F) -> F:
    """A piece of other kernels. Called from Python it stays Python, and so works on whole arrays."""
    _unregistered.append(lambda extending: extending.register_jitable(error_model="numpy")(function))
    return function


def inlined(function: F, *liberties: str) -> F:
    """A piece of a kernel that runs for every sample, where a call or a reference count would cost more than it."""
    options = {"error_model": "numpy", "forceinline": True, "_nrt": False, "fastmath": set(liberties) or False}
    _unregistered.append(lambda extending: extending.register_jitable(**options)(function))
    return function


def compiled_as(loop: Callable[..., Any]) -> Callable[[F], F]:
    """For a piece of kernels that Python runs best on whole rows, and numba as this loop over them."""

    def register(function: F) -> F:
        options = {"jit_options": {"error_model": "numpy", "forceinline": True, "_nrt": False}, "strict": False}
        _unregistered.append(lambda extending: extending.overload(function, **options)(lambda *_: loop))
        return function

    return register
