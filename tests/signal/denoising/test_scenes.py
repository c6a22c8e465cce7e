"""Recorded voices and engines, mixed through measured paths."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import resample

import leastwise as lw


@pytest.fixture(scope="module")
def scenes(reference):
    return SimpleNamespace(**runpy.run_path(str(reference / "audio" / "scene.py")))


@pytest.mark.parametrize(
    ("options", "voice", "least"),
    [
        ({"direct": True}, 0, 27),
        ({"direct": False}, 0, 29),
        ({"direct": False, "noise": "helicopter_1-172649", "angle": "+40"}, 1, 25),
        ({"direct": False, "noise": "chainsaw_1-47250", "angle": "+80"}, 2, 25),
    ],
)
def test_the_voice_comes_out(scenes, options, voice, least):
    scene = scenes.mix(speech=scenes.VOICES[voice], **options)
    assert scene.snr(lw.signal.denoise(scene.primary, scene.reference, scenes.RATE).cleaned) > least


def test_leakage_with_and_without_its_clip(scenes):
    scene = scenes.mix(direct=True, leak_db=-20)
    for clip, least in ((None, 6), (scene.voice_only, 26)):
        assert scene.snr(lw.signal.denoise(scene.primary, scene.reference, scenes.RATE, clip).cleaned) > least


def test_lag_and_drift(scenes):
    scene = scenes.mix(direct=False)
    reference = np.r_[np.zeros(4000), resample(scene.reference, scenes.LENGTH + 16)][: scenes.LENGTH]
    result = lw.signal.denoise(scene.primary, reference, scenes.RATE)
    assert result.drift == pytest.approx(100, abs=0.1)
    assert scene.snr(result.cleaned) > 22
