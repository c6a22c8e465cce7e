"""Adaptive filters learning an unknown path. Every contender must end up cancelling as well as the other."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.datasets import Floats
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, race

STEP = 0.5


def problem(length: int, taps: int) -> tuple[Floats, Floats]:
    rng = np.random.default_rng(1)
    reference, path = rng.normal(0, 0.1, length), rng.normal(0, taps**-0.5, taps)
    return np.convolve(reference, path)[:length] + rng.normal(0, 0.001, length), reference


def answer(cleaned: Floats) -> Answer:
    return {"final rms error": float(cleaned[-1000:].std())}


def ours(make: Callable[[], Any], primary: Floats, reference: Floats) -> Contender:
    return Contender("leastwise", lambda: make().process(primary, reference).cleaned, answer)


def nlms_padasip(setting: Setting) -> Iterator[Row]:
    from padasip.filters import FilterNLMS

    for taps in (32, 256):
        primary, reference = problem(max(setting.rows(100_000), 20_000), taps)
        rows = np.lib.stride_tricks.sliding_window_view(np.r_[np.zeros(taps - 1), reference], taps).copy()

        def run(taps: int = taps, primary: Floats = primary, rows: Floats = rows) -> Floats:
            return FilterNLMS(taps, mu=STEP, eps=1e-6, w="zeros").run(primary, rows)[1]

        mine = ours(partial(lw.signal.NLMS, taps, STEP), primary, reference)
        yield race(f"{taps} taps, {len(primary):,} samples", Contender("padasip", run, answer), mine, 50, setting, 3)


def nlms_ffmpeg(setting: Setting) -> Iterator[Row]:
    """Long enough that starting ffmpeg and piping the samples are a small part of its time."""
    if not (ffmpeg := shutil.which("ffmpeg")):
        yield Row("256 taps", result="skipped: ffmpeg is not installed")
        return
    primary, reference = problem(max(setting.rows(5_000_000), 20_000), 256)
    command = [ffmpeg, "-v", "error", "-nostdin"]
    for name, signal in (("reference", reference), ("primary", primary)):
        signal.astype("<f4").tofile(path := setting.folder / f"nlms-{name}.f32")
        command += ["-f", "f32le", "-i", str(path)]
    command += ["-filter_complex", f"anlms=order=256:mu={STEP}:eps=1e-6:out_mode=o", "-f", "f32le", "-"]
    peer = Contender(
        "ffmpeg anlms",
        partial(subprocess.run, command, capture_output=True, check=True),
        lambda done: answer(np.frombuffer(done.stdout, "<f4")),
    )
    mine = ours(partial(lw.signal.NLMS, 256, STEP), primary, reference)
    yield race(f"256 taps, {len(primary):,} samples", peer, mine, 2, setting, digits=3)


def rls(taps: int, length: int, target: float, setting: Setting) -> Iterator[Row]:
    """Without forgetting, since with it the peer diverges in float32, which is its default and its fastest."""
    from pyroomacoustics.adaptive import RLS

    primary, reference = problem(max(setting.rows(length), 10_000), taps)

    def run() -> Floats:
        adaptive = RLS(taps, lmbd=1, delta=1e-4)
        for x, d in zip(reference, primary, strict=True):
            adaptive.update(x, d)
        return adaptive.w

    def learn() -> Floats:
        (adaptive := lw.signal.RLS(taps)).process(primary, reference)
        return adaptive.weights

    def weights(found: Floats) -> Answer:
        """Offset by one, so that agreement is absolute."""
        return {str(tap): 1 + value for tap, value in enumerate(found)}

    peer, mine = Contender("pyroomacoustics", run, weights), Contender("leastwise", learn, weights)
    yield race(f"{taps} taps, {len(primary):,} samples", peer, mine, target, setting, digits=4)


WORKLOADS = [
    Workload("nlms-padasip", nlms_padasip, ("padasip",)),
    Workload("nlms-ffmpeg", nlms_ffmpeg),
    Workload("rls-32", partial(rls, 32, 20_000, 20), ("pyroomacoustics",)),
    Workload("rls-256", partial(rls, 256, 10_000, 5), ("pyroomacoustics",)),
]
