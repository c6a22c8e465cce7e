"""A forked child has none of its parent's threads. If polars had started its own, it would wait for them for ever."""

import os
import sys
from pathlib import Path

from leastwise.errors import LeastwiseError

_started = False  # whether polars had threads when this process last forked
_lost = False  # whether this process is the child of such a fork


def require_polars_threads() -> None:
    if _lost:
        raise LeastwiseError(
            "This needs polars, which would hang: this process was forked from one that had used it. Start processes "
            'with "spawn", as in multiprocessing.get_context("spawn").Pool().'
        )


def _before_fork() -> None:
    global _started
    _started = "polars" in sys.modules and _has_polars_threads()


def _has_polars_threads() -> bool:
    try:
        names = [(thread / "comm").read_text() for thread in Path("/proc/self/task").iterdir()]
    except OSError:  # only Linux tells
        return True
    return any(name.startswith(("polars-0", "async-executor", "tokio-")) for name in names)


def _in_child() -> None:
    global _lost
    _lost = _lost or _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
