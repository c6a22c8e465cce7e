"""The live canceller beside Speex, on simulated calls.

The score is the echo's power over that of the output less the near-end voice, across the whole call.
"""

import ctypes
import ctypes.util
import time
from collections.abc import Iterator

import numpy as np
from scipy.signal import lfilter, oaconvolve, resample

import leastwise as lw
from benchmarks.datasets import Floats
from benchmarks.harness import Row, Setting, Workload, met

RATE, BLOCK = 16_000, 160


def talker(rng: np.random.Generator, seconds: int) -> Floats:
    """Syllables of gliding pitch and breath through two resonances, with pauses."""
    parts: list[Floats] = []
    while sum(map(len, parts)) < seconds * RATE:
        count = rng.integers(RATE // 8, RATE // 3)
        sound = np.diff(np.cumsum(np.linspace(*rng.uniform(100, 220, 2), count + 1) / RATE) // 1)
        sound = sound - sound.mean() + rng.normal(0, 0.02, count)
        for hertz in (rng.uniform(300, 900), rng.uniform(1000, 2800)):
            sound = lfilter([1], [1, -1.9 * np.cos(2 * np.pi * hertz / RATE), 0.95**2], sound)
        parts += [0.05 * sound / sound.std() * np.hanning(count), np.zeros(rng.choice([0, 0, 0, RATE // 4]))]
    return np.concatenate(parts)[: seconds * RATE] + rng.normal(0, 1e-4, seconds * RATE)


def room(rng: np.random.Generator, decay: float) -> Floats:
    """A response whose amplitude falls by e in `decay` seconds."""
    count = round(7 * decay * RATE)
    response = rng.normal(size=count) * np.exp(-np.arange(count) / (decay * RATE))
    response[0] = np.linalg.norm(response) / 2
    return np.r_[np.zeros(rng.integers(20, 80)), response / np.linalg.norm(response)]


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


def calls(seconds: int) -> Iterator[tuple[str, Floats, Floats, Floats]]:
    """A name, the echo, the near-end voice and the reference."""
    rng, count = np.random.default_rng(0), seconds * RATE
    for name, level, changes, late in (
        ("Double talk at -10 dB", -10, False, False),
        ("Double talk at 10 dB", 10, False, False),
        ("A change of path", 0, True, False),
        ("200 ms late, drifting by 125 ppm", 0, False, True),
    ):
        far, voice = talker(rng, seconds), talker(rng, seconds) * (np.arange(count) > count // 4)
        played = np.r_[np.zeros(RATE // 5), resample(far, count + 2 * seconds)][:count] if late else far
        echo = through(played, room(rng, 0.06))
        if changes:
            echo[count // 2 :] = through(played, room(rng, 0.06))[count // 2 :]
        yield name, echo, voice * echo.std() / voice.std() * 10 ** (level / 20), far


def score(echo: Floats, left: Floats) -> float:
    return float(10 * np.log10((echo @ echo) / (left @ left)))


def beside_speex(setting: Setting) -> Iterator[Row]:
    """Speex gets the better of two lengths, and is not charged for what its high-pass filter does to the voice."""
    if not (name := ctypes.util.find_library("speexdsp")):
        yield Row("Echo removed", result="skipped: libspeexdsp is not installed")
        return
    library, margins = ctypes.CDLL(name), []
    for title, echo, voice, far in calls(max(setting.rows(12), 2)):
        passed = speex(library, voice, np.eye(1, len(far), len(far) - 1)[0], BLOCK)
        theirs = max(score(echo, speex(library, echo + voice, far, taps) - passed) for taps in (2048, 8192))
        ours = score(echo, cancelled(echo + voice, far) - voice)
        margins.append(ours - theirs)
        yield Row(title, "Speex", f"{theirs:.1f} dB", f"{ours:.1f} dB", f"{ours - theirs:+.1f} dB")
    yield Row("Their mean", "Speex", "", "", f"{np.mean(margins):+.1f} dB", "+11 dB", met(np.mean(margins) >= 11))


def speed(setting: Setting) -> Iterator[Row]:
    seconds, spent = max(setting.rows(12), 2), []
    for _, echo, voice, far in calls(seconds):
        primary, canceller = echo + voice, lw.signal.Canceller(RATE)
        cancelled(primary[:RATE], far[:RATE])
        began = time.perf_counter()
        for start in range(0, len(far), BLOCK):
            canceller.process(primary[start : start + BLOCK], far[start : start + BLOCK])
        spent.append(time.perf_counter() - began)
    mean = float(np.mean(spent))
    ratio = seconds / mean
    yield Row(
        "16 kHz in blocks of 10 ms",
        "real time",
        f"{seconds} s",
        f"{mean:.3g} s",
        f"{ratio:.1f}x",
        "20x",
        met(ratio >= 20),
    )


WORKLOADS = [Workload("echo", beside_speex), Workload("echo-speed", speed)]
