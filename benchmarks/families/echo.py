"""The live canceller beside Speex, on calls that are mixed from recorded voices and rooms.

The score is the echo's power over that of the output less the near-end voice, across the whole call.
"""

import ctypes
import ctypes.util
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from scipy.signal import oaconvolve, resample, resample_poly

import leastwise as lw
from benchmarks.datasets import REFERENCE, Floats
from benchmarks.harness import Row, Setting, Workload, met

RATE, BLOCK = 16_000, 160


def through(signal: Floats, response: Floats) -> Floats:
    return oaconvolve(signal, response)[: len(signal)]


def cancelled(primary: Floats, reference: Floats, rate: int = RATE) -> Floats:
    canceller = lw.signal.Canceller(rate)
    return np.r_[canceller.process(primary, reference).cleaned, canceller.flush().cleaned][canceller.delay :]


def speex(library: ctypes.CDLL, primary: Floats, reference: Floats, taps: int) -> Floats:
    library.speex_echo_state_init.restype = ctypes.c_void_p
    state, scale = ctypes.c_void_p(library.speex_echo_state_init(BLOCK, taps)), 16_000 / np.abs(primary).max()
    library.speex_echo_ctl(state, 24, ctypes.byref(ctypes.c_int(RATE)))  # SPEEX_ECHO_SET_SAMPLING_RATE
    signals = np.array([primary * scale, reference * 16_000 / np.abs(reference).max(), 0 * primary], np.int16)
    for start in range(0, len(primary), BLOCK):
        library.speex_echo_cancellation(state, *(ctypes.c_void_p(row[start:].ctypes.data) for row in signals))
    library.speex_echo_state_destroy(state)
    return signals[2] / scale


class Call(NamedTuple):
    kind: str
    echo: Floats
    voice: Floats  # at the near end, with a little hiss
    far: Floats


KINDS = "A steady room", "A change of path", "Late and drifting", "Late, drifting and changing"


def calls(folder: Path, seconds: int) -> Iterator[Call]:
    """Each kind with double talk at -10, 0 and 10 dB, which begins within the first quarter of the call."""
    rng, count = np.random.default_rng(0), seconds * RATE
    voices, rooms = ([_load(path) for path in sorted((folder / name).iterdir())] for name in ("speech", "ir"))
    for level, kind in itertools.product((-10, 0, 10), KINDS):
        far, voice = (np.resize(voices[i], count) for i in rng.permutation(len(voices))[:2])
        voice[: rng.integers(count // 4)] = 0
        played, (first, second) = far, (rooms[i][:, 0] for i in rng.permutation(len(rooms))[:2])
        if "drifting" in kind:  # by 125 ppm, and 50 to 250 ms late
            stretched = resample(far, count + rng.choice([-2, 2]) * seconds)
            played = np.r_[np.zeros(rng.integers(RATE // 20, RATE // 4)), stretched][:count]
        echo = through(played, first)
        if "chang" in kind:
            echo[count // 2 :] = through(played, second)[count // 2 :]
        hiss = rng.normal(0, 10 ** (-45 / 20), count)
        yield Call(kind, echo, echo.std() * (voice / voice.std() * 10 ** (level / 20) + hiss), far)


def _load(path: Path) -> Floats:
    samples, rate = soundfile.read(path)
    return resample_poly(samples, RATE, rate, axis=0)


def score(echo: Floats, left: Floats) -> float:
    return float(10 * np.log10((echo @ echo) / (left @ left)))


def _some_calls(setting: Setting) -> list[Call]:
    if not (REFERENCE / "audio").is_dir():
        return []
    return list(calls(REFERENCE / "audio", max(setting.rows(12), 2)))[: max(setting.rows(12), len(KINDS))]


_NO_CALLS = "skipped: set LEASTWISE_REFERENCE to the folder of reference data"


def beside_speex(setting: Setting) -> Iterator[Row]:
    """Speex gets the best of three lengths, and is not charged for what its high-pass filter does to the voice."""
    name, chosen = ctypes.util.find_library("speexdsp"), _some_calls(setting)
    if not (name and chosen):
        yield Row("Echo removed", result="skipped: libspeexdsp is not installed" if chosen else _NO_CALLS)
        return
    library, scores = ctypes.CDLL(name), []
    for _, echo, voice, far in chosen:
        passed = speex(library, voice, np.eye(1, len(far), len(far) - 1)[0], BLOCK)
        theirs = max(score(echo, speex(library, echo + voice, far, taps) - passed) for taps in (2048, 4096, 8192))
        scores.append((theirs, score(echo, cancelled(echo + voice, far) - voice)))
    for kind in KINDS:
        theirs, ours = np.mean([pair for pair, call in zip(scores, chosen, strict=True) if call.kind == kind], axis=0)
        yield Row(kind, "Speex", f"{theirs:.1f} dB", f"{ours:.1f} dB", f"{ours - theirs:+.1f} dB")
    theirs, ours = np.mean(scores, axis=0)
    figures = f"{theirs:.1f} dB", f"{ours:.1f} dB", f"{ours - theirs:+.1f} dB"
    yield Row(f"All {len(chosen)} calls", "Speex", *figures, "+11 dB", met(ours - theirs >= 11))


def speed(setting: Setting) -> Iterator[Row]:
    if not (chosen := _some_calls(setting)):
        yield Row("Live cancelling", result=_NO_CALLS)
        return
    cancelled(chosen[0].echo, chosen[0].far)
    spent = np.array([_block_times(call.echo + call.voice, call.far) for call in chosen])
    seconds, mean = len(chosen[0].far) / RATE, spent.sum(axis=1).mean()
    figures = f"{seconds:g} s", f"{mean:.3g} s", f"{seconds / mean:.1f}x"
    yield Row("16 kHz in blocks of 10 ms", "real time", *figures, "20x", met(seconds / mean >= 20))
    slowest = np.median(spent.max(axis=1))
    yield Row("A call's slowest block", "real time", "10 ms", f"{1000 * slowest:.2g} ms", f"{0.01 / slowest:.1f}x")


def _block_times(primary: Floats, far: Floats) -> Floats:
    canceller, times = lw.signal.Canceller(RATE), [time.perf_counter()]
    for start in range(0, len(far), BLOCK):
        canceller.process(primary[start : start + BLOCK], far[start : start + BLOCK])
        times.append(time.perf_counter())
    return np.diff(times)


WORKLOADS = [Workload("echo", beside_speex), Workload("echo-speed", speed)]
