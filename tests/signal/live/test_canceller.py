import io
import json
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter, resample

import leastwise as lw
from benchmarks.families.echo import RATE, calls, cancelled, score, through
from leastwise.cli import main


def talker(rng, seconds):
    """Syllables of gliding pitch and breath through two resonances, with pauses."""
    parts = []
    while sum(map(len, parts)) < seconds * RATE:
        count = rng.integers(RATE // 8, RATE // 3)
        sound = np.diff(np.cumsum(np.linspace(*rng.uniform(100, 220, 2), count + 1) / RATE) // 1)
        sound = sound - sound.mean() + rng.normal(0, 0.02, count)
        for hertz in (rng.uniform(300, 900), rng.uniform(1000, 2800)):
            sound = lfilter([1], [1, -1.9 * np.cos(2 * np.pi * hertz / RATE), 0.95**2], sound)
        parts += [0.05 * sound / sound.std() * np.hanning(count), np.zeros(rng.choice([0, 0, 0, RATE // 4]))]
    return np.concatenate(parts)[: seconds * RATE] + rng.normal(0, 1e-4, seconds * RATE)


def room(rng, decay):
    """A response whose amplitude falls by e in `decay` seconds."""
    count = round(7 * decay * RATE)
    response = rng.normal(size=count) * np.exp(-np.arange(count) / (decay * RATE))
    response[0] = np.linalg.norm(response) / 2
    return np.r_[np.zeros(rng.integers(20, 80)), response / np.linalg.norm(response)]


def removed(echo, voice, far, rate=RATE, start=0.0):
    """Decibels of the echo that go, from `start` seconds on. Harm to the voice counts as echo."""
    left, first = cancelled(echo + voice, far, rate) - voice, round(start * rate)
    return 10 * np.log10(np.sum(echo[first:] ** 2) / np.sum(left[first:] ** 2))


def loudest(cleaned, primary):
    after, before = (np.convolve(part**2, np.ones(RATE // 4), "valid") + 1e-20 for part in (cleaned, primary))
    return 10 * np.log10(np.max(after / before))


@pytest.fixture(scope="module")
def call():
    rng = np.random.default_rng(0)
    far = talker(rng, 4)
    return through(far, room(rng, 0.015)), talker(rng, 4) * (np.arange(4 * RATE) > RATE), far


def test_it_converges_at_once_and_holds_through_double_talk(call):
    assert removed(*call) > 30


def test_a_change_of_path_in_double_talk(call):
    echo, voice, far = call
    changed = np.r_[echo[: 2 * RATE], through(far, room(np.random.default_rng(1), 0.015))[2 * RATE :]]
    assert removed(changed, voice, far, start=3) > 18


@pytest.mark.parametrize("ppm", [-250, 125])
def test_it_finds_the_lag_and_the_drift(call, ppm):
    far = call[2]
    echo = 0.5 * np.r_[np.zeros(6400), resample(far, round(len(far) * (1 + ppm / 1e6)))][: len(far)]
    canceller = lw.signal.Canceller(RATE)
    canceller.process(echo[: 2 * RATE], far[: 2 * RATE])
    assert canceller.process(echo[2 * RATE :], far[2 * RATE :]).reduction > 25
    assert (canceller.echo_delay, canceller.drift) == (pytest.approx(0.4, abs=0.002), pytest.approx(-ppm, rel=0.05))


def test_recorded_voices_in_measured_rooms(reference):
    """Speex removes 3 dB of these echoes on average."""
    scores = [
        score(echo, cancelled(echo + voice, far) - voice) for _, echo, voice, far in calls(reference / "audio", 8)
    ]
    assert np.mean(scores) > 15
    assert min(scores) > 7


def test_a_rumble_is_no_offset(call):
    echo, voice, far = call
    rumble = lfilter([1], [1, -1.99, 0.99005], np.random.default_rng(6).normal(size=len(far)))
    rumble *= far.std() / rumble.std()
    assert removed(echo + 2 * np.r_[np.zeros(60), rumble[:-60]], voice, far + rumble) > 15


@pytest.mark.parametrize("seed", range(3))
def test_a_rumble_that_began_before_the_call_does_not_mislead_it_for_good(call, seed):
    echo, voice, far = call
    resonance = [1, -1.999 * np.cos(2 * np.pi * 6 / RATE), 0.9995**2]
    rumble = lfilter([1], resonance, np.random.default_rng(seed).normal(size=RATE + len(far)))[RATE:]
    rumble *= far.std() / rumble.std()
    heard = through(rumble, np.r_[np.zeros(80), np.full(900, 0.005)])
    assert removed(echo + heard, voice, far + rumble, start=2) > 25


@pytest.mark.parametrize("near_offset", [1, -1, 3])
def test_offsets_as_large_as_the_signals_are_not_taken_for_an_echo(call, near_offset):
    echo, voice, far = call
    assert removed(echo, voice + near_offset * far.std(), far + far.std()) > 20


def test_a_delay_that_jumps(call):
    echo, _, far = call
    canceller = lw.signal.Canceller(RATE)
    canceller.process(np.r_[echo[: 3 * RATE // 2], echo[3 * RATE // 2 - 2400 : 3 * RATE - 2400]], far[: 3 * RATE])
    assert canceller.process(echo[3 * RATE - 2400 : -2400], far[3 * RATE :]).reduction > 20
    assert canceller.echo_delay == pytest.approx(0.153, abs=0.004)


def test_a_path_that_falls_silent_is_known_when_it_returns(call):
    echo, voice, far = call
    assert removed(echo * (np.abs(np.arange(4 * RATE) - 2 * RATE) > RATE // 2), voice, far, start=2.7) > 18


def test_a_path_that_keeps_moving(call):
    echo, voice, far = call
    share = np.linspace(0, 0.5, len(far))
    assert removed(echo + share * through(far, room(np.random.default_rng(1), 0.015)), voice, far, start=2) > 17


@pytest.mark.parametrize("seed", range(3))
def test_a_long_tone_cannot_wear_out_the_covariance(seed):
    rng, rate = np.random.default_rng(seed), 8000
    far = rng.normal(size=30 * rate)
    far[3 * rate : 24 * rate] = np.sin(2 * np.pi * 440 * np.arange(21 * rate) / rate)
    primary = through(far, np.r_[np.zeros(400), room(rng, 0.01)]) + rng.normal(0, 1e-3, len(far))
    canceller = lw.signal.Canceller(rate)
    canceller.process(primary[:-rate], far[:-rate])
    assert canceller.process(primary[-rate:], far[-rate:]).reduction > 25


def test_a_weaker_arrival_before_the_strongest_survives_a_change():
    rng = np.random.default_rng(0)
    far, paths = rng.normal(size=5 * RATE), np.zeros((2, 1100))
    paths[0, [160, 960]] = paths[1, [176, 992]] = 0.7, 1
    echo = np.where(np.arange(len(far)) < 3 * RATE, through(far, paths[0]), through(far, paths[1]))
    assert removed(echo, 0 * echo, far, start=4) > 25


@pytest.mark.parametrize("channel", [0, 1])
def test_it_recovers_from_an_absurd_sample(call, channel):
    signals = np.array([call[0], call[2]])
    signals[channel, RATE] = 1e30
    assert np.std(cancelled(*signals)[-RATE:]) < 0.05 * np.std(call[0][-RATE:])


def test_it_is_no_suppressor(call):
    """A background 30 dB under the echo comes through, even while the path is being learnt."""
    echo, _, far = call
    background = np.random.default_rng(5).normal(0, 0.03 * echo.std(), len(far))
    gains = (cancelled(echo + background, far) * background).reshape(4, -1).mean(axis=1) / background.var()
    assert gains == pytest.approx(1, abs=0.15)


def test_blocks_change_no_sample(call):
    primary, far = (call[0] + call[1])[:RATE], call[2][:RATE]
    canceller, parts = lw.signal.Canceller(RATE), []
    whole = canceller.process(primary, far)
    canceller.reset()
    cuts = np.r_[0, 1, 1, np.sort(np.random.default_rng(0).integers(1, RATE, 60))]
    for near, heard in zip(np.split(primary, cuts), np.split(far, cuts), strict=True):
        parts.append(canceller.process(near, heard).cleaned)
        canceller = pickle.loads(pickle.dumps(canceller)) if len(parts) == 30 else canceller
    np.testing.assert_allclose(np.concatenate(parts), whole.cleaned, atol=1e-6)
    np.testing.assert_allclose((whole.cleaned + whole.noise_estimate)[320:], primary[:-320], atol=1e-12)


@pytest.mark.parametrize(("near_unit", "far_unit", "offset"), [(1e-30, 1e40, 0), (500, 500, 2048)])
def test_units_and_offsets_cost_nothing(call, near_unit, far_unit, offset):
    echo, voice, far = call
    moved = removed(echo * near_unit, voice * near_unit + offset, far * far_unit + offset)
    assert moved == pytest.approx(removed(*call), abs=1.5)


def test_an_idle_or_unrelated_reference_leaves_the_voice_alone(call):
    voice, hiss = call[1], np.random.default_rng(2).normal(0, 1e-4, 4 * RATE)
    assert np.array_equal(cancelled(voice, 0 * hiss), voice)
    for far in (hiss, call[2]):
        cleaned = cancelled(voice + hiss[::-1], far)
        assert loudest(cleaned, voice + hiss[::-1]) < 1
        assert np.std(cleaned - voice) < 0.1 * np.std(voice)


def test_a_muted_loudspeaker_or_microphone_is_never_made_louder(call):
    echo, _, far = call
    for floor in (0, 1e-4):
        primary = echo * (np.abs(np.arange(4 * RATE) - 2 * RATE) > 0.4 * RATE)
        primary += np.random.default_rng(3).normal(0, floor, 4 * RATE)
        cleaned = cancelled(primary, far)
        assert loudest(cleaned, primary) < 1
        assert np.std(cleaned[-RATE:]) < 0.2 * np.std(primary[-RATE:])


@pytest.mark.parametrize(("rate", "references"), [(8000, 2), (44_100, 1)])
def test_other_rates_and_several_references(rate, references):
    rng = np.random.default_rng(4)
    far = rng.normal(size=(3 * rate // 2, references))
    echo = sum(through(one, rng.normal(size=60)) for one in far.T)
    assert removed(echo, 0 * echo, far, rate, start=1) > 22
    assert lw.signal.Canceller(rate).delay <= 0.02 * rate


def test_bad_input_is_refused_and_changes_nothing():
    with pytest.raises(lw.LimitError, match="is for sound"):
        lw.signal.Canceller(250)
    canceller = lw.signal.Canceller(RATE)
    canceller.process([1, 2], [3, 4])
    for primary, far, cause in (([np.nan], [1], "nan"), ([1j], [1], "real"), ([1], [[1, 2]], "1 reference")):
        with pytest.raises(lw.DataError, match=cause):
            canceller.process(primary, far)
    assert np.array_equal(canceller.flush().cleaned[-2:], cancelled([1, 2], [3, 4]))


def test_the_command_on_files(call, tmp_path, capsys):
    echo, voice, far = call
    paths = [str(tmp_path / name) for name in ("near.wav", "far.wav", "out.wav")]
    soundfile.write(paths[0], echo + voice, RATE, "DOUBLE")
    soundfile.write(paths[1], far[:-100], RATE, "DOUBLE")
    assert main(["denoise", *paths[:2], "-o", paths[2], "--live", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == len(far)
    assert np.std(soundfile.read(paths[2])[0] - voice) < 0.15 * np.std(echo)
    for arguments, cause in (
        ([], "needs a reference"),
        ([paths[1], "--hum", "50"], "--hum"),
        (["--channel", "3"], "'3'"),
    ):
        assert main(["denoise", paths[0], *arguments, "-o", paths[2], "--live"]) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("header", [False, True])
def test_a_pipe_answers_before_its_input_ends(call, header):
    samples, wav = np.rint(np.c_[call[0], call[2]][: 2 * RATE] * 2**15).astype("<i2"), io.BytesIO()
    soundfile.write(wav, samples, RATE, format="WAV")
    sent, options = (wav.getvalue(), []) if header else (samples.tobytes(), ["--rate", str(RATE)])
    command = [sys.executable, "-m", "leastwise", "denoise", "-", "-o", "-", "--live", *options]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
    ) as job:
        job.stdin.write(sent[:4000])
        first = job.stdout.read(2)
        rest, report = job.communicate(sent[4000:])
    np.testing.assert_allclose(np.frombuffer(first + rest, "<i2"), cancelled(*samples.T), atol=1)
    assert b"The echo is" in report


def test_a_header_is_not_taken_for_bare_samples(call):
    soundfile.write(wav := io.BytesIO(), np.c_[call[0], call[2]][:1000], RATE, format="WAV")
    command = [sys.executable, "-m", "leastwise", "denoise", "-", "-o", "-", "--live", "--rate", str(RATE)]
    job = subprocess.run(command, input=wav.getvalue(), capture_output=True, check=False)
    assert (job.returncode, job.stdout) == (1, b"")
    assert b"is a WAV stream" in job.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_ends_a_piped_recording_and_keeps_it(call, tmp_path):
    sent, out = np.rint(np.c_[call[0], call[2]] * 2**15).astype("<i2").tobytes(), tmp_path / "out.wav"
    command = [sys.executable, "-m", "leastwise", "denoise", "-", "-o", out, "--live", "--rate", str(RATE)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdin.write(sent)  # more than a pipe holds, so the command is reading when this returns
        job.stdin.flush()
        job.send_signal(signal.SIGINT)
        job.communicate()
    assert job.returncode == 0
    assert soundfile.info(out).frames > 2 * RATE


@pytest.mark.parametrize("samples", [0, 5, 4000])
def test_a_call_without_an_echo_says_so(samples, tmp_path, capsys):
    soundfile.write(tmp_path / "in.wav", np.random.default_rng(0).normal(0, 0.1, (samples, 2)), RATE)
    assert main(["denoise", str(tmp_path / "in.wav"), "-o", str(tmp_path / "out.wav"), "--live"]) == 0
    assert "No echo" in capsys.readouterr().out
    assert soundfile.info(tmp_path / "out.wav").frames == samples


@pytest.mark.parametrize("gain", [0.1, 1e-2, 1e-3])
def test_a_microphone_that_is_turned_down_and_up_again(call, gain):
    echo, _, far = call
    primary = echo * np.where(np.abs(np.arange(4 * RATE) - 2 * RATE - 17) < RATE // 2, gain, 1)
    cleaned = cancelled(primary, far)
    assert loudest(cleaned, primary) < 1
    assert np.std(cleaned[-RATE:]) < 0.1 * np.std(primary[-RATE:])


def test_each_reference_has_its_own_delay(call):
    echo, voice, far = call
    late = np.r_[np.zeros(RATE // 2), through(other := voice[::-1] + voice, room(np.random.default_rng(1), 0.015))]
    assert removed(echo + late[: len(far)], 0 * echo, np.c_[far, other], start=3) > 20


@pytest.mark.parametrize("gain", [1, -0.5])
def test_the_command_warns_of_one_signal_given_twice(call, gain, tmp_path, capsys):
    soundfile.write(tmp_path / "in.wav", np.c_[call[2], gain * call[2]][:RATE], RATE)
    assert main(["denoise", str(tmp_path / "in.wav"), "-o", str(tmp_path / "out.wav"), "--live"]) == 0
    assert "the same signal" in capsys.readouterr().err
