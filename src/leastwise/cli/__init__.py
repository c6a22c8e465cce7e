"""The `leastwise` command. Nothing numerical is imported until a command runs."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cyclopts import App, Parameter

import leastwise as lw
from leastwise.cli import audit, classify, compare, curve, denoise, effects, fit, moments, predict, show
from leastwise.cli.terminal import complain, progress
from leastwise.errors import LeastwiseError, LeastwiseWarning

app = App(
    name="leastwise",
    help="Fast and exact linear estimation.",
    version=lw.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), show_default=False),
    result_action="return_value",
)
_COMMANDS: list[Any] = [
    fit.fit,
    audit.audit,
    classify.classify,
    compare.compare,
    curve.curve,
    predict.predict,
    effects.effects,
    show.show,
    moments.moments,
    denoise.denoise,
]
for _order, _command in enumerate(_COMMANDS):
    app.command(_command, sort_key=_order)


def _show_warning(message: Warning | str, *_: Any) -> None:
    complain("warning", str(message))


def _give_up_output() -> None:
    """Drop what cannot be written, or Python would complain again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its status."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by whoever started the command
            setattr(sys, name, io.StringIO())
    try:
        with warnings.catch_warnings(), progress():
            warnings.simplefilter("always", LeastwiseWarning)
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            app(arguments)
            sys.stdout.flush()
    except LeastwiseError as error:
        complain("error", str(error))
        return 1
    except MemoryError:
        complain("error", "There is not enough memory. Use fewer columns or levels.")
        return 1
    except BrokenPipeError:  # as when piped to `head`
        _give_up_output()
        return 141
    except OSError as error:  # such as a full disk
        complain("error", f"Cannot finish reading or writing: {error}.")
        _give_up_output()
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
