"""What the command writes: results to standard output, and messages and progress to standard error."""

import json
import math
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from leastwise.display.text import printable
from leastwise.sources.source import watcher

_PATIENCE = 0.5  # seconds before a bar is worth drawing


class _Bar:
    """Drawn once work has gone on for a while, and taken down before anything else is written."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.display: Any = None

    def update(self, share: float | None) -> None:
        if self.display is None:
            if time.monotonic() - self.started < _PATIENCE:
                return
            from rich.console import Console
            from rich.progress import Progress

            self.display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self.task = self.display.add_task("Working", total=None if share is None else 1)
            self.display.start()
        self.display.update(self.task, completed=share)

    def clear(self) -> None:
        if self.display is not None:
            self.display.stop()
        self.display, self.started = None, time.monotonic()


_bar = _Bar()


@contextmanager
def progress(wanted: bool = True) -> Iterator[None]:
    _bar.clear()
    token = watcher.set(_bar.update if wanted and sys.stderr.isatty() else None)
    try:
        yield
    finally:
        watcher.reset(token)
        _bar.clear()


def complain(level: str, message: str) -> None:
    _bar.clear()
    print(f"{level}: {printable(message)}", file=sys.stderr)


def say(result: object) -> None:
    _bar.clear()
    encoding = sys.stdout.encoding or "utf-8"
    print(str(result).encode(encoding, "backslashreplace").decode(encoding))


def say_json(result: object) -> None:
    say(json.dumps(_plain(result), allow_nan=False))


def _plain(value: Any) -> Any:
    """As JSON can hold it: null for what is undefined or infinite."""
    library = type(value).__module__.partition(".")[0]  # neither is imported for its type alone
    if library == "polars":
        value = value.to_dicts()
    elif library == "numpy":
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
