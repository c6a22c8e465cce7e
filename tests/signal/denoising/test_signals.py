"""`lw.signal.denoise` on signals whose clean form is known."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import butter, freqz, lfilter, oaconvolve, resample, resample_poly

import leastwise as lw
from leastwise.sources.source import watcher

RATE = 16_000
PATH = (0.6, -0.3, 0.2, 0.1)


def db(signal, error):
    return 10 * np.log10(np.sum(signal**2) / np.sum(error**2))


def white(length, seed=0):
    """The primary, the reference and the wanted signal."""
    x, wanted = np.random.default_rng(seed).normal(size=(2, length)) * [[0.1], [0.001]]
    return lfilter(PATH, 1, x) + wanted, x, wanted


def rumble(length, seed=0):
    """Noise with nothing near half the rate, as a recorder's filter leaves it."""
    return 0.1 * resample(np.random.default_rng(seed).normal(size=length * 3 // 4), length)


def talk(length, seed):
    """Syllables of gliding harmonics and breath, with pauses."""
    rng, speech = np.random.default_rng(seed), np.zeros(length)
    for start in range(0, length - 4000, 4000):
        phase = 2 * np.pi * np.cumsum(np.linspace(*rng.uniform(90, 260, 2), 4000)) / RATE
        sound = sum(rng.uniform() / k * np.sin(k * phase) for k in range(1, 25)) + rumble(4000, start + seed)
        speech[start : start + 4000] = 0.05 * sound * np.hanning(4000) * (rng.uniform() < 0.7)
    return speech


def beats(length, a_minute, width, seed):
    times = np.arange(length) / 500
    peaks = np.cumsum(60 / a_minute * np.random.default_rng(seed).normal(1, 0.03, length * a_minute // 25_000))
    return sum(np.exp(-(((times - at) / width) ** 2)) - np.exp(-(((times - at) / width - 2) ** 2)) / 4 for at in peaks)


def late(signal, samples):
    return np.r_[np.zeros(samples), signal] if samples >= 0 else signal[-samples:]


def fitted(signal, length):
    return np.r_[signal, np.zeros(length)][:length]


def fast_clock(signal, ppm):
    size = 10**6 if len(signal) > 95_000 else 10**5
    return resample(fitted(signal, size), size + ppm * size // 10**6)[: len(signal)]


def test_a_late_reference_is_found_and_the_output_stays_aligned():
    primary, x, wanted = white(RATE)
    result = lw.signal.denoise(primary, late(x, 20)[:RATE], RATE)
    assert (result.lag, result.drift) == (20 / RATE, 0)
    assert db(primary[:-20], result.cleaned[:-20]) > 35
    assert db(wanted[:-20], (result.cleaned - wanted)[:-20]) > 20
    assert result.reduction == pytest.approx(db(primary, wanted), abs=0.5)
    assert 4 <= result.taps <= 16


@pytest.mark.parametrize(("lag", "ppm"), [(0, 100), (RATE, -300), (-RATE, 300), (500, 10)])
def test_lag_and_drift_are_found_and_corrected(lag, ppm):
    x, voice = rumble(4 * RATE), talk(4 * RATE, 1) / 5
    reference = fitted(late(fast_clock(x, ppm), lag), len(x))
    result = lw.signal.denoise(voice + lfilter(PATH, 1, x), reference, RATE)
    both = slice(RATE + 200, -RATE - 200)
    assert result.drift == pytest.approx(ppm, abs=0.1)
    assert result.lag * RATE == pytest.approx(lag, abs=2)
    assert db(voice[both], (result.cleaned - voice)[both]) > 25


def test_an_echo_goes_while_both_people_talk():
    length, rng = 8 * RATE, np.random.default_rng(0)
    far, near = talk(length, 1) * (np.arange(length) // 24_000 != 2), talk(length, 2)
    room = np.r_[np.zeros(1920), 0.7, rng.normal(size=1500) * 0.05 * np.exp(-np.arange(1500) / 250)]
    wanted = near + 1e-4 * rng.normal(size=length)
    echo = oaconvolve(far, room)[:length]
    result = lw.signal.denoise(wanted + echo, fast_clock(far, 120), RATE)
    assert result.lag == pytest.approx(-0.120, abs=0.001)
    assert result.drift == pytest.approx(120, abs=0.5)
    assert db(echo, result.cleaned - wanted) > 30


def echoed(far, seed):
    room = np.r_[0.7, np.random.default_rng(seed).normal(size=1500) * 0.05 * np.exp(-np.arange(1500) / 250)]
    return oaconvolve(far, room)[: len(far)]


@pytest.mark.parametrize("seed", range(3))
def test_an_echo_of_speech_alone_is_cancelled_deeply_and_shows_no_leak(seed):
    far, hiss = talk(6 * RATE, seed), white(6 * RATE)[2] / 100
    result = lw.signal.denoise(echoed(far, seed) + hiss, far, RATE)
    assert db(echoed(far, seed), result.cleaned) > 40
    assert np.isnan(result.leak)


@pytest.mark.parametrize("seed", range(3))
def test_a_delay_that_jumps_makes_nothing_louder(seed):
    far = talk(8 * RATE, seed)
    echo = echoed(far, seed)
    primary = np.r_[echo[: 4 * RATE], echo[4 * RATE - 320 : -320]] + white(len(far))[2] / 10
    cleaned = lw.signal.denoise(primary, far, RATE).cleaned
    assert (cleaned.reshape(-1, 4000).std(axis=1) < 2 * primary.reshape(-1, 4000).std(axis=1)).all()
    assert db(primary, cleaned) > 25


def test_a_few_codes_for_missing_samples_in_the_reference_are_bridged():
    primary, x, wanted = white(RATE)
    x[[3000, 3001, 9000]] = -999
    error = lw.signal.denoise(primary, x, RATE).cleaned - wanted
    assert np.delete(error, np.r_[2990:3020, 8990:9020]).std() < 3e-4


@pytest.mark.parametrize("level", [0, 3])
def test_a_silent_reference_changes_nothing(level):
    primary = white(RATE)[0] + 0.2
    result = lw.signal.denoise(primary, np.full(RATE, level), RATE)
    assert np.array_equal(result.cleaned, primary)
    assert (result.taps, result.reduction) == (0, 0)
    assert "unchanged" in str(result)


@pytest.mark.parametrize("length", [300, 4000, 3 * RATE])
def test_an_unrelated_reference_changes_nothing(length):
    primary = talk(length, 1) + white(length)[2]
    for reference in (rumble(length, 5), talk(length, 2), np.sin(np.arange(length) / 9)):
        assert np.array_equal(lw.signal.denoise(primary, reference, RATE).cleaned, primary)


@pytest.mark.parametrize(("gain", "samples"), [(1e-4, 4000), (100, 200)])
def test_a_reference_that_fades_or_is_knocked_never_makes_the_output_loud(gain, samples):
    primary, x, wanted = white(RATE)
    primary += 9 * wanted
    x[6000 : 6000 + samples] *= gain
    cleaned = lw.signal.denoise(primary, x, RATE).cleaned
    assert (cleaned.reshape(-1, 200).std(axis=1) < 2 * primary.std()).all()
    assert cleaned[11_000:].std() < 0.011


def test_integers_offsets_and_scales_cancel_alike():
    primary, x, wanted = white(RATE)
    whole = lw.signal.denoise(*((one * 32_768).round().astype(np.int16) for one in (primary, x)), RATE)
    assert db(wanted, whole.cleaned / 32_768 - wanted) > 20
    shifted = lw.signal.denoise((primary + 3) * 1e-80, (x - 50) * 1e80, RATE).cleaned * 1e80
    assert db(wanted, shifted - shifted.mean() - wanted) > 20
    assert shifted.mean() == pytest.approx(3, abs=0.01)


def test_unequal_lengths_and_rates_are_reported():
    primary, x, _ = white(RATE)
    with pytest.warns(lw.LeastwiseWarning, match="16,000 samples.*12,000"):
        result = lw.signal.denoise(primary, x[:12_000], RATE)
    assert db(primary[:12_000], result.cleaned[:12_000]) > 35
    assert np.array_equal(result.cleaned[12_500:], primary[12_500:])
    x = rumble(RATE)
    primary = resample_poly(lfilter(PATH, 1, x), 3, 1)
    with pytest.warns(lw.LeastwiseWarning, match="16000 to 48000"):
        result = lw.signal.denoise(primary, x, 48_000, reference_rate=RATE)
    assert result.cleaned.shape == primary.shape
    assert db(primary, result.cleaned) > 30


def test_several_references_have_their_own_lags_and_may_repeat_or_be_useless():
    primary, x, wanted = white(RATE)
    other = white(RATE, 1)[1]
    result = lw.signal.denoise(primary + late(other, 900)[:RATE], np.c_[x, other, x, 0 * x, rumble(RATE, 7)], RATE)
    assert (result.lag[:3] * RATE).round().tolist() == [0, -900, 0]
    assert result.cleaned[1000:].std() < 1.05 * wanted.std()


def test_each_column_of_the_primary_is_cleaned():
    primary, x, wanted = white(8000)
    cleaned = lw.signal.denoise(np.c_[primary, 2 * wanted - x], x, RATE).cleaned
    assert cleaned.std(axis=0) == pytest.approx([0.001, 0.002], rel=0.05)


def test_a_path_that_jumps_is_followed_to_the_sample():
    x, voice = rumble(4 * RATE), talk(4 * RATE, 1) / 5
    moved = (np.arange(len(x)) >= 23_456) & (np.arange(len(x)) < 41_000)
    noise = np.where(moved, lfilter([0, 0, -0.2, 0.7, 0.3], 1, x), lfilter(PATH, 1, x))
    result = lw.signal.denoise(voice + noise + white(len(x))[2] / 10, x, RATE)
    assert result.changes * RATE == pytest.approx([23_456, 41_000], abs=3)
    assert db(voice, result.cleaned - voice) > 20


def test_a_path_that_wanders_is_followed():
    x, voice = rumble(2 * RATE), talk(2 * RATE, 1) / 5 + white(2 * RATE)[2]
    noise = lfilter(PATH, 1, x) * (1 + 0.2 * np.sin(2 * np.arange(len(x)) / RATE))
    assert db(noise, lw.signal.denoise(voice + noise, x, RATE).cleaned - voice) > 35  # a fixed filter gives 20


def test_a_voice_only_clip_undoes_leakage():
    x, voice, other = rumble(4 * RATE), talk(4 * RATE, 1) / 5, talk(RATE, 2)
    hiss = white(len(x))[2] / 100

    def leaked(signal):
        return lfilter([0, 0, 0.3, 0.2], 1, signal)

    pair = voice + lfilter(PATH, 1, x) + hiss, x + leaked(voice)
    assert db(voice, lw.signal.denoise(*pair, RATE).cleaned - voice) < 12
    clip = np.c_[other, leaked(other)] + hiss[: 2 * RATE].reshape(-1, 2)
    assert db(voice, lw.signal.denoise(*pair, RATE, voice_only=clip).cleaned - voice) > 25


def test_a_foetal_heartbeat_survives_its_mothers():
    mother, hiss = beats(5000, 72, 0.012, 0), 0.005 * np.random.default_rng(0).normal(size=(3, 5000))
    foetus = 0.15 * beats(5000, 140, 0.006, 1) + hiss[0]
    chest = np.c_[mother, lfilter([0.5, 0.3, -0.4], 1, mother)] + hiss[1:].T
    result = lw.signal.denoise(foetus + lfilter([0.2, 0.7, -0.2], 1, mother), chest, 500)
    assert db(foetus, result.cleaned - foetus) > 17
    assert result.taps < 100


@pytest.mark.parametrize("mains", [50, 50.01])
def test_hum_goes_from_the_first_sample_to_the_last(mains):
    heart, turns = beats(10_000, 72, 0.012, 0), 2 * np.pi * np.arange(10_000) / 500
    cleaned = lw.signal.denoise(heart + np.sin(mains * turns + 1), np.sin(50 * turns), 500).cleaned
    assert np.abs(cleaned - heart).max() < 0.03


def test_a_wanted_tone_is_kept():
    primary, x, _ = white(2 * RATE)
    tone = 0.02 * np.sin(np.arange(2 * RATE) * 0.17)
    assert db(tone, lw.signal.denoise(primary + tone, x, RATE).cleaned - tone) > 22


def test_a_long_recording_has_no_seams_and_reports_progress():
    length, shares = 100_000, []
    x, wanted = rumble(length), white(length, 1)[2]
    token = watcher.set(shares.append)
    result = lw.signal.denoise(wanted + lfilter(PATH, 1, x), fast_clock(x, 250), 1000)
    watcher.reset(token)
    assert shares == pytest.approx([1 / 3, 2 / 3, 1], abs=0.001)
    assert result.drift == pytest.approx(250, abs=0.1)
    assert np.abs(result.cleaned - wanted)[50:-50].max() < 0.001
    assert len(result.times) == 100
    assert np.nanmin(result.reductions[1:-1]) > 30


@pytest.mark.parametrize("seed", range(3))
def test_a_steady_tone_is_kept_whole(seed):
    x, hiss = np.random.default_rng(seed).normal(size=(2, 10_000)) * [[0.1], [0.001]]
    tone = 0.05 * np.sin(2 * np.pi * (10 + seed / 7) * np.arange(10_000) / 500)
    assert db(tone, lw.signal.denoise(tone + x / 2 + hiss, x, 500).cleaned - tone) > 28


def kept_shares(tones, wanted, cleaned):
    return 1 + tones @ (cleaned - wanted) / (tones**2).sum(axis=1)


@pytest.mark.parametrize("seed", range(24))
def test_any_tones_are_kept_without_a_note(seed):
    rng, count = np.random.default_rng(seed), (1, 2, 5, 20)[seed % 4]
    length = int(rng.integers(3000, 20_000))
    frequencies, phases, levels = rng.uniform([0.002, 0, -2], [0.498, 7, 0.5], (count, 3)).T[:, :, None]
    tones = 10**levels * np.sin(2 * np.pi * frequencies * np.arange(length) + phases)
    x, hiss = rng.normal(size=(2, length))
    wanted = tones.sum(axis=0) + (1e-4 * hiss, 0.02 * hiss, 1e-4 * hiss + talk(length, seed))[seed % 3]
    result = lw.signal.denoise(wanted + x / 2, x, RATE)
    assert kept_shares(tones, wanted, result.cleaned) == pytest.approx(1, abs=0.02)
    assert not result.notes


@pytest.mark.parametrize("seed", range(3))
def test_tones_are_kept_where_the_path_needs_a_long_filter(seed):
    rng = np.random.default_rng(seed)
    x, hiss = rng.normal(size=(2, RATE))
    room = np.r_[0.5, rng.normal(size=600) * 0.05 * np.exp(-np.arange(600) / 150)]
    tones = np.array([0.1 * sine(frequency, RATE, RATE) for frequency in rng.uniform(50, 7900, 12)])
    wanted = tones.sum(axis=0) + hiss / 1000
    cleaned = lw.signal.denoise(wanted + oaconvolve(x, room)[:RATE], x, RATE).cleaned
    assert kept_shares(tones, wanted, cleaned) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_a_tone_does_not_lengthen_the_filter(seed):
    rng = np.random.default_rng(seed)
    x, hiss = rng.normal(size=(2, 8000))
    assert lw.signal.denoise(sine(rng.uniform(50, 7900), 8000, RATE) + x / 2 + hiss / 1000, x, RATE).taps <= 16


@pytest.mark.parametrize("seed", range(4))
def test_a_gliding_tone_does_not_lengthen_the_filter(seed):
    x, hiss = np.random.default_rng(seed).normal(size=(2, 3 * RATE))
    glide = 0.05 * np.sin(np.arange(3 * RATE) ** 1.2 / 100)
    assert lw.signal.denoise(glide + lfilter(PATH, 1, x) + hiss / 1000, x, RATE).taps <= 64


@pytest.mark.parametrize("seed", range(3))
def test_a_faint_tone_is_kept_under_a_loud_voice(seed):
    x, hiss = np.random.default_rng(seed).normal(size=(2, 24_000))
    tones = np.array([0.003 * sine(frequency, 24_000, RATE) for frequency in (2345, 5432, 7001)])
    wanted = tones.sum(axis=0) + 4 * talk(24_000, seed) + hiss / 10_000
    assert kept_shares(tones, wanted, lw.signal.denoise(wanted + x / 2, x, RATE).cleaned) == pytest.approx(1, abs=0.02)


def test_a_tone_alone_is_not_nothing():
    x, tone = white(RATE)[1], sine(1000, RATE, RATE) / 10
    result = lw.signal.denoise(tone + x / 2, x, RATE)
    assert db(tone, result.cleaned - tone) > 40
    assert not result.notes


@pytest.mark.parametrize("seed", range(3))
def test_rare_blinks_go_though_the_reference_hears_the_brain(seed):
    times, rng = np.arange(15_000) / 250, np.random.default_rng(seed)
    brain = 3 * lfilter([1], [1, -0.95], rng.normal(size=len(times))) + 5 * np.sin(2 * np.pi * 10 * times)
    blinks = sum(300 * np.exp(-(((times - at) / 0.1) ** 2)) for at in range(3 + seed, 59, 8))
    result = lw.signal.denoise(brain + blinks, 0.3 * brain - 0.6 * blinks + rng.normal(size=len(times)), 250)
    assert np.abs(result.cleaned - brain)[blinks > 200].mean() < 25
    assert (result.method, result.taps) == ("plain", 1)
    assert result.reduction > 8


def mains(length, rate, frequency, wander, orders):
    phase = 2 * np.pi * np.cumsum(frequency + wander * np.sin(np.arange(length) / rate / 3)) / rate
    return sum(np.sin(k * phase + k * k) / k for k in orders)


def test_a_weak_line_goes_with_a_perfect_reference():
    heart = beats(20_000, 72, 0.012, 0) + 0.02 * np.random.default_rng(0).normal(size=20_000)
    hum = 0.006 * mains(20_000, 500, 50.03, 0, [1])
    cleaned = lw.signal.denoise(heart + hum, np.sin(2 * np.pi * np.arange(20_000) / 10), 500).cleaned
    assert db(hum, cleaned - heart) > 15


@pytest.mark.parametrize(("level", "least"), [(0.02, 20), (1, 40)])
@pytest.mark.parametrize(("nominal", "frequency", "orders"), [(50, 50.2, [1, 3]), (60, 59.9, [2, 4])])
def test_hum_needs_no_reference_and_may_drift(level, least, nominal, frequency, orders):
    heart = beats(15_000, 72, 0.012, 0) + 0.01 * np.random.default_rng(0).normal(size=15_000) + 100
    hum = level * mains(15_000, 500, frequency, 0.05, orders)
    result = lw.signal.denoise(heart + hum, None, 500, hum=nominal)
    assert db(hum, result.cleaned - heart) > least
    loud = [line for line in result.lines if line.amplitude > level / 10]
    np.testing.assert_allclose(loud, [(k * frequency, level / k) for k in orders], rtol=0.05)
    assert "line removed" in str(result)


def test_hum_that_is_switched_on_is_followed():
    wanted, times = np.random.default_rng(0).normal(size=5000) / 30, np.arange(5000)
    error = lw.signal.denoise(wanted + np.sin(np.pi * times / 5) * (times > 2500), None, 500, hum=50).cleaned - wanted
    assert np.delete(error, range(2300, 2700)).std() < 0.01


def test_hum_goes_beside_a_reference_and_spares_a_voice():
    primary, x, wanted = white(3 * RATE)
    voice, hum = talk(3 * RATE, 1) + wanted, 0.02 * mains(3 * RATE, RATE, 50.1, 0.05, range(1, 15))
    assert db(voice, lw.signal.denoise(primary - wanted + voice + hum, x, RATE, hum=50).cleaned - voice) > 22
    result = lw.signal.denoise(voice, None, RATE, hum=50)
    assert np.array_equal(result.cleaned, voice)
    assert "No hum was found" in str(result)


@pytest.mark.parametrize("gain", [0, 0.5])
def test_pauses_show_a_leak(gain):
    x, voice = rumble(4 * RATE) / 3, talk(4 * RATE, 1)
    result = lw.signal.denoise(voice + lfilter(PATH, 1, x) + white(len(x))[2] / 10, x + gain * voice, RATE)
    assert result.leak == pytest.approx(-6 if gain else np.nan, abs=2, nan_ok=True)
    assert ("leaks into the reference" in str(result)) == bool(gain)


@pytest.mark.parametrize(
    "copy", [lambda s: 0.9 * s, lambda s: late(s, 30)[: len(s)], lambda s: np.round(s * 128) / 128]
)
def test_one_microphone_twice_gets_a_warning(copy):
    voice = talk(3 * RATE, 1) * 3 + white(3 * RATE)[2]
    with pytest.warns(lw.LeastwiseWarning, match="Nothing is left.*one microphone"):
        lw.signal.denoise(voice, copy(voice), RATE)


def test_a_copy_that_is_late_by_part_of_a_sample_gets_the_warning():
    voice = talk(2 * RATE, 1)
    with pytest.warns(lw.LeastwiseWarning, match="one microphone"):
        lw.signal.denoise(voice, np.roll(resample(voice, 6 * RATE), 31)[::3], RATE)


@pytest.mark.parametrize("seed", [17, 41])
def test_a_dropout_in_the_reference_is_not_a_leak(seed):
    rng = np.random.default_rng(seed)
    x, hiss = rng.normal(size=(2, 3 * RATE))
    rooms = rng.normal(size=(2, 2000)) * np.exp(-np.arange(2000) / 300)
    noise, reference = (oaconvolve(x, room)[: len(x)] for room in rooms)
    reference[20_000:24_000] = 0
    assert np.isnan(lw.signal.denoise(noise + hiss / 100, reference, RATE).leak)


def test_a_copy_so_coarse_that_quiet_sounds_are_lost_gets_the_warning_too():
    hisses = np.diff(white(3 * RATE + 1)[1]) * (np.arange(3 * RATE) // 1000 == 20) / 4
    voice = lfilter(*butter(4, 0.2), talk(3 * RATE, 1)) * 3 + hisses + white(3 * RATE, 1)[2]
    with pytest.warns(lw.LeastwiseWarning, match="one microphone"):
        lw.signal.denoise(voice, np.round(voice * 128) / 128, RATE)


def sine(frequency, length, rate):
    return np.sin(2 * np.pi * frequency * np.arange(length) / rate)


def test_a_wanted_tone_beside_a_line_of_the_reference_is_kept():
    wanted, line = sine(49.3, 20_000, 500) + 50 * white(20_000)[2], sine(50, 20_000, 500)
    assert db(wanted, lw.signal.denoise(wanted + line / 2, line, 500).cleaned - wanted) > 40


def test_a_tone_of_only_ten_cycles_is_kept():
    primary, x, _ = white(10_000)
    tone = 0.05 * sine(0.5, 10_000, 500)
    assert db(tone, lw.signal.denoise(primary + tone, x, 500).cleaned - tone) > 28


@pytest.mark.parametrize("notes", [(196, 247), (196, 294), (440, 1000)])
def test_notes_near_harmonics_are_not_taken_for_hum(notes):
    music = sum(0.1 * sine(note, 24_000, 4000) for note in notes) + white(24_000)[2]
    assert np.array_equal(lw.signal.denoise(music, None, 4000, hum=50).cleaned, music)
    hum = 0.01 * mains(24_000, 4000, 50.04, 0.02, [1, 3])
    assert db(hum, lw.signal.denoise(music + hum, None, 4000, hum=50).cleaned - music) > 25


def test_hum_goes_from_a_baseline_that_climbs_far():
    wanted, hum = np.linspace(0, 300, 10_000) + 10 * white(10_000)[2], 0.05 * sine(50, 10_000, 360)
    result = lw.signal.denoise(wanted + hum, None, 360, hum=50)
    assert db(hum, result.cleaned - wanted) > 30
    assert [round(line.frequency) for line in result.lines] == [50]


def test_hum_is_followed_past_the_end_of_a_short_reference():
    _, x, wanted = white(20_000)
    hum = 0.3 * mains(20_000, 500, 50.05, 0.05, [1])
    with pytest.warns(lw.LeastwiseWarning, match="lengths differ"):
        cleaned = lw.signal.denoise(wanted + hum + fitted(x[:8000], 20_000), x[:8000], 500, hum=50).cleaned
    assert db(hum[9000:], (cleaned - wanted)[9000:]) > 40


def test_noise_in_a_narrow_band_goes_though_it_hardly_adds_to_the_whole():
    wanted, x = np.random.default_rng(0).normal(size=(2, 4 * RATE))
    noise = 3 * lfilter(*butter(2, [0.1, 0.104], "bandpass"), x)
    assert db(noise, lw.signal.denoise(wanted + noise, noise + x[::-1] / 100, RATE).cleaned - wanted) > 15


@pytest.mark.parametrize("seed", range(3))
def test_a_resampled_reference_with_an_empty_band_cancels(seed):
    x, voice = np.random.default_rng(seed).normal(size=2 * RATE) / 10, talk(4 * RATE, 1) / 5
    with pytest.warns(lw.LeastwiseWarning, match="rates differ"):
        result = lw.signal.denoise(voice + resample(x, 4 * RATE), resample(x, 192_000), RATE, reference_rate=48_000)
    assert db(voice, result.cleaned - voice) > 35


def test_a_line_that_slips_a_little_does_not_make_one_recorder_two():
    x, wanted = np.random.default_rng(0).normal(size=(2, 30_000))
    primary = wanted + x / 5 + 0.9 * sine(60.0002, 30_000, 128)
    assert lw.signal.denoise(primary, x + sine(60, 30_000, 128), 128).drift == 0


def test_the_filter_its_response_and_the_coherence():
    x, other, wanted = np.random.default_rng(0).normal(size=(3, 2 * RATE)) * [[1], [1], [0.3]]
    primary = 5 * (lfilter(PATH, 1, x) + wanted)
    result = lw.signal.denoise(primary, pl.Series("outside", late(x, 20)[: len(x)]), RATE)
    assert result.references == ("column 'outside' of the reference",)
    np.testing.assert_allclose(result.weights[np.isin(result.lags, range(-20, -16))], 5 * np.array(PATH), atol=0.05)
    path = freqz(PATH, worN=result.frequencies, fs=RATE)[1]
    np.testing.assert_allclose(
        result.response, 5 * path * np.exp(2j * np.pi * result.frequencies * 20 / RATE), atol=0.2
    )
    assert np.abs(result.coherence - abs(path) ** 2 / (abs(path) ** 2 + 0.09)).mean() < 0.04
    both = lw.signal.denoise(primary + 2 * late(other, 300)[: len(x)], np.c_[x, other], RATE)
    assert both.lags[both.weights.argmax(axis=0)].tolist() == [0, 300]


def test_missing_samples_are_bridged_and_stay_missing():
    primary, x, wanted = white(RATE)
    primary[[0, 500, -1]] = primary[3000:4000] = x[9000:9400] = np.nan
    cleaned = lw.signal.denoise(primary, x, RATE).cleaned
    assert np.array_equal(np.isnan(cleaned), np.isnan(primary))
    assert np.nanstd(np.delete(cleaned - wanted, range(8990, 9410))) < 3e-4


@pytest.mark.parametrize(("rate", "title"), [(500, "Before (grey) and after (blue)"), (RATE, "Before")])
def test_slow_signals_are_drawn_as_waveforms(rate, title):
    primary, x, _ = white(4000)
    first = lw.signal.denoise(primary, x, rate).plot().axes[0]
    assert first.get_title("left") == title
    assert [line.get_ydata().max() for line in first.lines[:1]] == [primary.max()] * (rate == 500)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reference": white(1000)[0]}, "same signal is in the primary and in the reference"),
        ({"primary": np.ones(10)}, "10 samples in the primary"),
        ({"reference": []}, "0 samples in the reference"),
        ({"reference": np.ones((2, 1000))}, "Transpose"),
        ({"reference": np.ones((1000, 17))}, "limit is 16"),
        ({"reference": np.full(1000, np.nan)}, "1,000 of the 1,000 samples of the reference are missing"),
        ({"reference": np.full(1000, np.inf)}, "inf in the reference"),
        ({"reference": None}, "hum=50"),
        ({"hum": 50}, "To follow hum"),
        ({"hum": 50, "rate": 100}, "samples a second"),
        ({"primary": np.ones(1000) * 1j}, "complex"),
        ({"rate": 0}, "rate=0"),
        ({"voice_only": np.arange(1000)}, "needs 2"),
        ({"voice_only": np.zeros((1000, 2))}, "silence"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    primary, x, _ = white(1000)
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.signal.denoise(**{"primary": primary, "reference": x, "rate": RATE} | change)
