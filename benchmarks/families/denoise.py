"""Noise cancelling with default settings, on recorded voices and engines. The scenes are outside data."""

import itertools
import runpy
import statistics
import time
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np

import leastwise as lw
from benchmarks.datasets import REFERENCE
from benchmarks.harness import Row, Setting, Workload, met

NOISES = "helicopter_5-177957", "helicopter_1-172649", "chainsaw_1-47250"
ANGLES = "-80", "-40", "+00", "+40", "+80"


def denoise(setting: Setting) -> Iterator[Row]:
    from scipy.signal import resample

    script = REFERENCE / "audio" / "scene.py"
    if not script.is_file():
        yield Row("Denoise", result="skipped: set LEASTWISE_REFERENCE to the folder of reference data")
        return
    scenes, speeds = SimpleNamespace(**runpy.run_path(str(script))), []

    def score(scene: SimpleNamespace, reference: np.ndarray | None = None, clip: np.ndarray | None = None) -> float:
        start = time.perf_counter()
        result = lw.signal.denoise(
            scene.primary, scene.reference if reference is None else reference, scenes.RATE, clip
        )
        speeds.append(scenes.LENGTH / scenes.RATE / (time.perf_counter() - start))
        return scene.snr(result.cleaned)

    def row(title: str, value: float, target: float, unit: str = " dB") -> Row:
        return Row(
            f"Denoise, {title}", ours=f"{value:.1f}{unit}", target=f"{target}{unit}", result=met(value >= target)
        )

    near, pair, leak = scenes.mix(direct=True), scenes.mix(direct=False), scenes.mix(direct=True, leak_db=-20)
    score(near)
    speeds.clear()  # that run paid for the imports
    yield row("`near`", score(near), 27)
    yield row("`pair`", score(pair), 29)
    yield row("`leak` with its voice-only clip", score(leak, clip=leak.voice_only), 26)
    yield row("`leak` without it", score(leak), 6)
    moved = np.r_[np.zeros(4000), resample(pair.reference, scenes.LENGTH + 16)][: scenes.LENGTH]
    yield row("`pair`, 250 ms late and 100 ppm fast", score(pair, moved), 22)
    others = list(itertools.product(scenes.VOICES, NOISES, ANGLES))[: max(setting.rows(45), 1)]
    worst = min(score(scenes.mix(direct=False, speech=v, noise=n, angle=a)) for v, n, a in others)
    yield row(f"the worst of {len(others)} voices, noises and angles", worst, 25)
    turns = 2 * np.pi * np.cumsum(50.1 + 0.05 * np.sin(np.arange(scenes.LENGTH) / scenes.RATE / 2)) / scenes.RATE
    hum = sum(0.01 * np.sin(k * turns + k * k) / k for k in range(1, 20))
    quiet = lw.signal.denoise(near.voice + hum, None, scenes.RATE, hum=50).cleaned
    yield row("a voice under drifting hum as loud, with no reference", near.snr(quiet), 30)
    yield row("times real time at 16 kHz, median scene", statistics.median(speeds), 5, "x")
    yield row("times real time at 16 kHz, slowest scene", min(speeds), 5, "x")


WORKLOADS = [Workload("denoise", denoise)]
