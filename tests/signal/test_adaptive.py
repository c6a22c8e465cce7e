import itertools
import pickle
import re
from functools import partial

import numpy as np
import pytest
import soundfile
from scipy.linalg import toeplitz
from scipy.signal import butter, lfilter, resample_poly

import leastwise as lw
from leastwise.signal import LMS, NLMS, RLS, BlockNLMS

PATH = np.array([0.6, -0.3, 0.2, 0.1])
FORGETFUL = partial(RLS, forgetting=0.99)
every_filter = pytest.mark.parametrize(
    "kind", [LMS, NLMS, BlockNLMS, RLS, FORGETFUL], ids=["LMS", "NLMS", "BlockNLMS", "RLS", "forgetful RLS"]
)


def white(length, seed=0, is_complex=False):
    parts = np.random.default_rng(seed).normal(0, 0.1, (2, length))
    return parts[0] + 1j * parts[1] if is_complex else parts[0]


def heard(x, noise=0.001, path=PATH):
    return lfilter(path, 1, x) + white(len(x), 99) * noise * 10


def rms(x):
    return np.sqrt(np.mean(np.abs(x) ** 2))


def lagged(x, taps):
    return toeplitz(x, np.zeros(taps))


@every_filter
@pytest.mark.parametrize(("gain", "reference_gain"), [(1, 1), (1e-30, 1e-30), (1e20, 1e-9), (1e-6, 1e12)])
def test_defaults_find_the_path_at_any_level(kind, gain, reference_gain):
    x, adaptive = white(8000), kind(16)
    d = heard(x) * gain
    found = adaptive.process(d, x * reference_gain)
    assert rms(found.cleaned[-2000:]) < 0.0012 * gain
    np.testing.assert_allclose(adaptive.weights * reference_gain / gain, np.r_[PATH, np.zeros(12)], atol=0.004)
    np.testing.assert_allclose(found.cleaned + found.noise_estimate, d, atol=1e-15 * gain)


@every_filter
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_any_chunking_gives_the_same_output(kind, chunk, is_complex):
    x = np.c_[white(1300, 0, is_complex), white(1300, 1)]
    x[:200] *= 1e-4
    d, adaptive = heard(x.sum(axis=1)), kind(37)
    parts = [adaptive.process(d[i : i + chunk], x[i : i + chunk]).cleaned for i in range(0, len(d), chunk)]
    np.testing.assert_allclose(np.concatenate(parts), kind(37).process(d, x).cleaned, rtol=0, atol=1e-12)


@every_filter
def test_several_complex_references_after_real_ones(kind):
    x = np.c_[white(30_000, 0, True), white(30_000, 1, True)]
    x[:101] = x[:101].real
    paths = np.c_[PATH * (1 + 1j), PATH[::-1] * -1j]
    d, adaptive = heard(x[:, 0], 0, paths[:, 0]) + heard(x[:, 1], 0, paths[:, 1]), kind(4)
    adaptive.process(d[:101].real, x[:101].real)
    adaptive.process(d[101:], x[101:])
    np.testing.assert_allclose(adaptive.weights, paths, atol=0.004 if kind is RLS else 1e-8)


@pytest.mark.parametrize("kind", [NLMS, BlockNLMS, RLS, FORGETFUL])
def test_references_in_different_units_one_silent_and_one_repeated(kind):
    a, b = white(12_000), white(12_000, 1)
    b[:500] = 0
    found = kind(8).process(heard(a + b), np.c_[a * 1e5, b * 1e-5, 0 * a, a])
    assert rms(found.cleaned[-2000:]) < 0.0013


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("normalised", [False, True])
def test_explicit_options_give_the_textbook_recursion(normalised, is_complex):
    x = white(300, 0, is_complex)
    d, weights, errors = heard(x), np.zeros(19), []
    for row, wanted in zip(lagged(x, 19), d, strict=True):
        errors.append(wanted - row @ weights)
        weights = weights + 0.7 * errors[-1] * row.conj() / (0.01 + np.vdot(row, row) if normalised else 1)
    adaptive = NLMS(19, 0.7, regularisation=0.01) if normalised else LMS(19, 0.7)
    np.testing.assert_allclose(adaptive.process(d, x).cleaned, errors, atol=1e-14)


@pytest.mark.parametrize("rows", [5, 40, 1000])
def test_rls_without_forgetting_is_the_ridge_fit_of_the_rows_so_far(rows):
    from sklearn.linear_model import Ridge

    x, adaptive = white(rows), RLS(16, regularisation=0.3)
    adaptive.process(d := heard(x, 0.05), x)
    np.testing.assert_allclose(
        adaptive.weights, Ridge(0.3, fit_intercept=False).fit(lagged(x, 16), d).coef_, atol=1e-13
    )


@pytest.mark.parametrize("is_complex", [False, True])
def test_rls_with_forgetting_is_weighted_least_squares(is_complex):
    x, adaptive = white(4000, 0, is_complex), FORGETFUL(9)
    adaptive.process(d := heard(x, 0.01), x)
    roots = 0.99 ** (np.arange(4000)[::-1] / 2)
    np.testing.assert_allclose(
        adaptive.weights, np.linalg.lstsq(lagged(x, 9) * roots[:, None], d * roots)[0], atol=1e-10
    )


@pytest.mark.parametrize("first", [1e-40, 1e-17, 1e-7, 1e-3])
def test_the_default_rls_is_least_squares_however_faint_the_first_sample(first):
    x, adaptive = np.r_[first, white(3000)], RLS(16)
    adaptive.process(d := heard(x, 0.01), x)
    np.testing.assert_allclose(adaptive.weights, np.linalg.lstsq(lagged(x, 16), d)[0], atol=5e-5)


@every_filter
@pytest.mark.parametrize("middle", ["silence", "tone", "constant"])
def test_no_burst_after_a_reference_that_excites_little(kind, middle):
    tone = 0.14 * np.sin(2 * np.pi * 440 / 16_000 * np.arange(80_000))
    x = np.r_[white(2000), {"silence": 0 * tone, "tone": tone, "constant": 0 * tone + 0.1}[middle], white(2000, 1)]
    cleaned = kind(16).process(heard(x), x).cleaned
    assert np.abs(cleaned[2000:]).max() < (np.abs(heard(x)).max() if middle == "constant" else 0.1)
    assert rms(cleaned[-500:]) < 0.0015


@pytest.mark.parametrize("noise", [0, 0.001])
def test_rls_outlasts_a_million_samples_of_one_tone(noise):
    x = np.r_[0.1 * np.sin(0.17 * np.arange(10**6)), white(1000)]
    d = heard(x, noise)
    cleaned = FORGETFUL(16).process(d, x).cleaned
    assert np.abs(cleaned).max() < 2 * np.abs(d).max()
    assert max(rms(cleaned[-5000:-1000]), rms(cleaned[-500:])) < 1.2 * noise + 1e-5


@every_filter
@pytest.mark.parametrize("start", [0, 4000])
@pytest.mark.parametrize("seed", range(3))
def test_a_faint_reference_never_makes_the_output_much_louder(kind, start, seed):
    x = white(12_000, seed)
    x[start : start + 4000] *= 1e-4
    d = heard(x, 0.01)
    cleaned = kind(16).process(d, x).cleaned
    assert np.abs(cleaned).max() < 2 * np.abs(d).max()
    assert (cleaned.reshape(-1, 200).std(axis=1) < 1.6 * d.reshape(-1, 200).std(axis=1)).all()
    assert rms(cleaned[-1000:]) < 0.012


@pytest.mark.parametrize("kind", [LMS, NLMS, BlockNLMS, FORGETFUL])
def test_a_path_that_changes_is_followed(kind):
    x = white(8000)
    assert rms(kind(16).process(np.r_[heard(x)[:4000], -heard(x)[4000:]], x).cleaned[-1000:]) < 0.0013


def test_block_nlms_learns_a_long_path_from_a_coloured_reference():
    x = lfilter([1], [1, -0.97], white(80_000))
    d = heard(x, path=white(1000, 5) * np.exp(-np.arange(1000) / 300))
    assert rms(BlockNLMS(1000).process(d, x).cleaned[-5000:]) < 0.0015


@every_filter
def test_integer_samples_cancel_as_well(kind):
    x = white(6000)
    d, x = (np.round(signal * 32767).astype(np.int16) for signal in (heard(x), x))
    assert rms(kind(16).process(d, x).cleaned[-1000:]) < 0.0012 * 32767


def test_a_step_that_diverges_names_a_safe_one():
    x = white(6000)
    d, x = (np.round(signal * 32767).astype(np.int16) for signal in (heard(x), x))
    adaptive = LMS(16, step=0.1)
    with pytest.raises(lw.LeastwiseError, match="diverged") as caught:
        adaptive.process(d, x)
    assert not adaptive.weights.any()
    safe = float(re.search(r"step=(\S+) is safe", str(caught.value))[1])
    assert rms(LMS(16, safe).process(d, x).cleaned[-1000:]) < 0.0012 * 32767


@every_filter
def test_a_silent_reference_leaves_the_primary_unchanged(kind):
    np.testing.assert_array_equal(kind(16).process(white(500), np.zeros(500)).cleaned, white(500))


@every_filter
def test_state_survives_pickling_and_empty_chunks_until_reset(kind):
    x, adaptive = white(600), kind(5)
    d = heard(x)
    whole = adaptive.process(d, x).cleaned
    adaptive.reset()
    adaptive.process(d[:301], x[:301])
    assert not len(adaptive.process([], []).cleaned)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(adaptive)).process(d[301:], x[301:]).cleaned, whole[301:])


def test_the_learning_curve_falls_to_the_noise(tmp_path):
    x = white(4000)
    primary, cleaned = NLMS(16).process(heard(x), x).plot(tmp_path / "curve.png").axes[0].lines
    assert primary.get_ydata().mean() == pytest.approx(-23, abs=1)
    assert cleaned.get_ydata()[-50:].mean() == pytest.approx(-60, abs=1)
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NLMS(0), "taps=0"),
        (lambda: NLMS(2.5), "whole number"),
        (lambda: NLMS(4, 2), "safe"),
        (lambda: BlockNLMS(4, 1.5), "safe"),
        (lambda: LMS(4, float("nan")), "step=nan"),
        (lambda: RLS(4, 1.1), "forgetting"),
        (lambda: RLS(10**6), "2,048"),
        (lambda: BlockNLMS(10**12), "fewer taps"),
        (lambda: NLMS(4).process([1, 2], [1]), "2 samples"),
        (lambda: NLMS(4).process([1, 2, 3], np.ones((2, 3))), "Transpose"),
        (lambda: NLMS(4).process([1, np.nan], [1, 2]), r"nan in the primary at \[1\]"),
        (lambda: NLMS(4).process("a.wav", [1, 2]), "numbers"),
        (lambda: [(adaptive := NLMS(4)).process([1], [1]), adaptive.process([1], [[1, 2]])], "reset"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        call()


@every_filter
def test_a_path_is_learnt_from_clicks(kind):
    x = 1.0 * (np.arange(30_000) % 333 == 0)
    adaptive, path = kind(64), np.r_[np.zeros(40), PATH, np.zeros(20)]
    adaptive.process(heard(x, path=path), x)
    np.testing.assert_allclose(adaptive.weights, path, atol=0.003)


@every_filter
@pytest.mark.parametrize("offsets", [(2048, 2048), (2048, 0), (0, -1e6), (100, 150), (2048j, 5 + 900j)])
def test_offsets_cost_nothing_and_the_primary_keeps_its_own(kind, offsets):
    x, wanted = 2000 * white(24_000), 80 * white(24_000, 1)
    d = heard(x, 0) + wanted
    centred, raw = ((kind(16).process(d + a, x + b).cleaned - wanted)[12_000:] for a, b in ((0, 0), offsets))
    assert raw.std() < 1.4 * centred.std()
    assert abs(raw.mean() - offsets[0]) < x.std() / 2


@every_filter
def test_raw_counts_stream_in_any_chunks(kind):
    x, adaptive = lfilter([1], [1, -0.99], white(3000)), kind(20)
    d, x = heard(x) + 50, x + 20
    parts = [adaptive.process(d[i : i + 7], x[i : i + 7]).cleaned for i in range(0, len(d), 7)]
    np.testing.assert_allclose(np.concatenate(parts), kind(20).process(d, x).cleaned, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("kind", "taps"), [(LMS, 1024), (NLMS, 1024), (BlockNLMS, 1024), (RLS, 64), (NLMS, 16)])
@pytest.mark.parametrize("first", [0, 1])
def test_an_idle_reference_leaves_the_pauses_alone_and_wakes_without_a_burst(kind, taps, first):
    times = np.arange(120_000)
    voice = lfilter([0.3], [1, -0.9], white(len(times), 1)) * (times // 8000 % 2 == first) * (times < 64_000)
    x = white(len(times)) * np.where(times < 60_000, 0.004, 0.7)
    d = voice + white(len(times), 2) / 500 + heard(x, 0) * (times >= 60_000)
    cleaned = kind(taps).process(d, x).cleaned
    assert (cleaned.reshape(-1, 4000).std(axis=1) < 1.12 * d.reshape(-1, 4000).std(axis=1)).all()
    assert np.abs(cleaned).max() < 1.2 * np.abs(d).max()
    assert rms(cleaned[-4000:]) < 0.2 * rms(d[-4000:])


@every_filter
def test_a_weak_hum_goes_without_harm_to_the_rest(kind):
    if kind is FORGETFUL:
        kind = partial(RLS, forgetting=0.9995)
    turns = 2 * np.pi * 0.05 * np.arange(60_000)
    wanted, hum = lfilter([1], [1, -0.97], white(len(turns))), 0.05 * np.sin(turns + 1)
    cleaned = kind(16).process(wanted + hum, np.sin(turns)).cleaned
    assert rms((cleaned - wanted)[30_000:]) < 0.5 * rms(hum)


@every_filter
def test_a_frozen_filter_is_the_convolution_and_learns_on_when_thawed(kind):
    x, adaptive = white(9000), kind(40)
    d = heard(x)
    adaptive.process(d[:3001], x[:3001])
    adaptive.frozen, weights = True, adaptive.weights
    parts = [adaptive.process(-d[i : i + 100], x[i : i + 100]).noise_estimate for i in range(3001, 4001, 100)]
    np.testing.assert_allclose(np.concatenate(parts), lfilter(weights, 1, x)[3001:4001], atol=1e-14)
    np.testing.assert_allclose(adaptive.apply(x), lfilter(weights, 1, x), atol=1e-14)
    np.testing.assert_array_equal(adaptive.weights, weights)
    adaptive.frozen = False
    assert np.abs(adaptive.process(d[4001:], x[4001:]).cleaned).max() < 0.006


@every_filter
@pytest.mark.parametrize("offset", [0, 100])
def test_given_weights_cancel_from_the_start(kind, offset):
    x, adaptive = np.c_[white(400), white(400, 1)], kind(4)
    adaptive.weights = np.c_[PATH, -PATH]
    assert adaptive.process(heard(x[:, 0] - x[:, 1]) + offset, x + offset).cleaned[60:].std() < 0.003
    with pytest.raises(lw.LeastwiseError, match="4 taps"):
        adaptive.weights = np.ones(5)


def worst_stretch(primary, cleaned, width=4000):
    """The most by which any stretch is louder, in decibels."""
    before, after = (np.convolve(signal**2, np.ones(width), "valid") for signal in (primary, cleaned))
    return 10 * np.log10((after / before).max())


@every_filter
@pytest.mark.parametrize("event", ["a constant in the reference", "a new path", "a pop at the start"])
def test_no_stretch_is_louder(kind, event):
    times = np.arange(40_000)
    x = lfilter([1], [1, -0.9], white(len(times))) * np.sin(times / 3000) ** 8
    d = heard(x, 1e-4)
    if event == "a constant in the reference":
        x = x + 0.01 * (times > 17_000)
    elif event == "a new path":
        d[19_000:] *= -0.2
    else:
        d, x = d + 0.3 * (times < 250), x + 0.1 * (times < 300)
    assert worst_stretch(d, kind(32).process(d, x).cleaned) < 1


@pytest.mark.parametrize("kind", [LMS, NLMS, BlockNLMS])
@pytest.mark.parametrize("taps", [16, 256])
def test_an_unrelated_voice_in_the_reference_makes_no_stretch_louder(kind, taps, reference):
    clips = [soundfile.read(path) for path in sorted((reference / "audio" / "speech").iterdir())]
    voices = [np.resize(resample_poly(samples, 16_000, rate), 128_000) for samples, rate in clips]
    for d, x in itertools.permutations(voices, 2):
        d = d + white(len(d)) / 10_000
        assert worst_stretch(d, kind(taps).process(d, x).cleaned) < 1


@every_filter
def test_a_muted_primary_stays_silent(kind):
    x = white(6000)
    d = heard(x) * (np.arange(6000) < 5000)
    assert not kind(16).process(d, x).cleaned[5001:].any()


@every_filter
def test_clicks_are_cancelled(kind):
    x = 1.0 * (np.arange(30_000) % 333 == 0)
    d = heard(x, 1e-4, np.r_[0, 0, PATH])
    assert rms(kind(16).process(d, x).cleaned[-5000:]) < 2e-4


@every_filter
@pytest.mark.parametrize(("offsets", "zeros"), [((250, 250), 0), ((0, 120), 0), ((2048, 2048), 100)])
def test_moderate_offsets_and_those_after_zeros_cost_nothing(kind, offsets, zeros):
    x, wanted = 2000 * white(40_000), 4 * white(40_000, 1)
    d, begun = heard(x, 0) + wanted, np.arange(len(x)) >= zeros
    cleaned = kind(16).process((d + offsets[0]) * begun, (x + offsets[1]) * begun).cleaned
    assert cleaned[-8000:].std() < 1.2 * wanted.std()


@every_filter
@pytest.mark.parametrize("event", ["a frozen start", "a dropout"])
def test_offsets_cost_nothing_after(kind, event):
    x, wanted = 2000 * white(40_000), 4 * white(40_000, 1)
    d, x, adaptive = heard(x, 0) + wanted + 2048, x + 2048, kind(16)
    if event == "a dropout":
        d[9000:9200] = x[9000:9200] = 0
    else:
        adaptive.frozen = True
    adaptive.process(d[:2000], x[:2000])
    adaptive.frozen = False
    assert adaptive.process(d[2000:], x[2000:]).cleaned[-8000:].std() < 1.2 * wanted.std()


@pytest.mark.parametrize("kind", [LMS, NLMS])
def test_a_faint_drifting_hum_goes_from_a_wandering_pulse(kind):
    times = np.arange(40_000) / 1000
    wanted = np.exp(-(((times % 0.8 - 0.4) / 0.02) ** 2)) + 0.2 * np.sin(1.5 * times) + white(len(times)) / 20
    hum = 0.012 * np.sin(2 * np.pi * 50.04 * times + 1)
    cleaned = kind(16).process(wanted + hum, np.sin(2 * np.pi * 50 * times)).cleaned
    assert rms((cleaned - wanted)[10_000:]) < 0.3 * rms(hum)


def test_block_nlms_follows_a_drifting_echo():
    times = np.arange(100_000)
    x = lfilter(*butter(4, 0.15), white(len(times)))
    d = np.interp(times * (1 - 126e-6) - 500, times, x, left=0) + white(len(times), 1) / 1000
    assert rms(BlockNLMS(4096).process(d, x).cleaned[50_000:]) < 0.3 * rms(d)


@pytest.mark.parametrize("kind", [LMS, NLMS, BlockNLMS])
def test_a_long_filter_learns_as_quickly_after_the_reference_has_idled(kind):
    x, path = white(16_000), white(1024, 5) * np.exp(-np.arange(1024) / 200) / 2
    d, idled = heard(x, path=path), kind(1024)
    idled.process(lfilter([1], [1, -0.9], white(80_000, 1)), white(80_000, 2) / 300)
    fresh, woken = (rms(adaptive.process(d, x).cleaned[-4000:]) for adaptive in (kind(1024), idled))
    assert woken < 1.5 * fresh < 0.3 * rms(d)


def test_a_step_that_diverges_late_leaves_the_filter_as_it_was():
    x, adaptive = np.r_[white(70_000), 100 * white(1000)], LMS(16, step=0.1)
    with pytest.raises(lw.LeastwiseError, match="diverged"):
        adaptive.process(heard(x), x)
    assert adaptive.n == 0


def voice(length):
    """Syllables with an RMS of 0.05, whose low pitch glides."""
    times = np.arange(length) / 16_000
    turns = 2 * np.pi * np.cumsum(120 + 30 * np.sin(5 * times)) / 16_000
    sound = sum(np.sin(k * turns) / k for k in range(1, 9)) * np.maximum(np.sin(9 * times), 0) ** 2
    return 0.05 * sound / rms(sound) + white(length, 7) / 100


def mains(length, phase=0.0):
    return np.sin(2 * np.pi * 50 / 16_000 * np.arange(length) + phase)


@pytest.mark.parametrize("size", [0.02, 0.05])
def test_a_proven_estimate_of_a_hum_goes_through_whole_under_a_voice(size):
    wanted, hum = voice(96_000), size * mains(96_000, 1)
    cleaned = RLS(2).process(wanted + hum, mains(96_000)).cleaned
    assert rms((cleaned - wanted)[48_000:]) < 0.01 * rms(hum)
    assert worst_stretch(wanted + hum, cleaned) < 1


def test_a_proven_estimate_of_a_rumble_loses_little_under_a_voice():
    wanted, x = voice(96_000), lfilter(*butter(2, 0.02), white(96_000)) * 4
    d = wanted + heard(x, 0)
    default, textbook = (
        rms((f.process(d, x).cleaned - wanted)[48_000:]) for f in (RLS(4), RLS(4, regularisation=1e-4))
    )
    assert default < 2 * textbook


def test_block_nlms_soon_learns_a_hum_that_starts_under_a_voice():
    wanted, hum = voice(80_000), 0.2 * mains(80_000, 1) * (np.arange(80_000) >= 48_000)
    cleaned = BlockNLMS(32).process(wanted + hum, mains(80_000)).cleaned
    assert rms((cleaned - wanted)[-8000:]) < 0.15 * rms(hum[-8000:])


def test_two_taps_soon_learn_a_loud_hum():
    wanted, hum = voice(48_000), 0.5 * mains(48_000, 1)
    cleaned = NLMS(2).process(wanted + hum, mains(48_000)).cleaned
    assert rms((cleaned - wanted)[32_000:]) < 0.25 * rms(hum)


@every_filter
@pytest.mark.parametrize("low", [0, 1, 1j])
def test_a_mean_that_comes_through_the_path_is_cancelled(kind, low):
    x = (white(24_000) > 0) + low
    d = heard(x, 0.01, np.abs(PATH))
    cleaned = kind(4).process(d, x).cleaned
    assert rms(cleaned[4000:]) < 0.012
    assert rms(cleaned) < 0.1 * rms(d)
    streamed = kind(4)
    parts = [streamed.process(d[i : i + 77], x[i : i + 77]).cleaned for i in range(0, len(d), 77)]
    np.testing.assert_allclose(np.concatenate(parts), cleaned, rtol=0, atol=1e-10)


@every_filter
def test_raw_counts_keep_their_offset_though_the_path_is_a_plain_delay(kind):
    x = 2000 * white(24_000)
    cleaned = kind(16).process(heard(x, 1, [0, 0, 1]) + 2048, x + 2048).cleaned[4000:]
    assert cleaned.std() < 1.2
    assert cleaned.mean() == pytest.approx(2048, abs=100)


def test_raw_counts_cost_nothing_beside_a_much_smaller_rumble():
    x = lfilter(*butter(2, 0.02), white(40_000)) * 20_000 + 100 * white(40_000, 1)
    assert RLS(4).process(heard(x, 1, [0, 1]) + 2048, x + 2048).cleaned[20_000:].std() < 1.2
