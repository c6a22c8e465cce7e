"""The time and peak memory of a whole process, on Linux and macOS."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# A child's ru_maxrss starts from its parent's size, which here may be gigabytes. So a bare interpreter starts it.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss}", end="")
sys.exit(os.waitstatus_to_exitcode(status))
"""
RSS_UNIT = 1 if sys.platform == "darwin" else 1024

Command = Sequence[str | Path]


class Finished(NamedTuple):
    output: str
    seconds: float
    gigabytes: float  # the peak resident set, mapped pages of files included


def launch(command: Command, environment: Mapping[str, str] | None = None) -> Finished:
    """Run a command whose first word is a full path."""
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", LAUNCHER, *command],
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}:\n{done.stderr}")
    output, _, usage = done.stdout.rpartition("\n")
    seconds, peak = map(float, usage.split())
    return Finished(output, seconds, peak * RSS_UNIT / 1e9)
