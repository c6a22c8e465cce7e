"""`leastwise denoise`."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import soundfile
from polars.testing import assert_frame_equal

from leastwise.cli import main

RATE = 16_000
NOISE, WANTED = np.random.default_rng(0).normal(size=(2, RATE)) * [[0.1], [0.01]]
PRIMARY = WANTED + np.convolve(NOISE, [0.6, -0.3, 0.2, 0.1])[:RATE]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    soundfile.write("p.wav", PRIMARY, RATE)
    soundfile.write("r.wav", NOISE, RATE)
    return lambda line: (main(["denoise", *line.split()]), *capsys.readouterr())


def error(name):
    return np.std(soundfile.read(name)[0] - WANTED)


def test_two_files_with_a_report_and_a_plot(run):
    soundfile.write("r.wav", np.roll(NOISE, -160), RATE)
    status, out, err = run("p.wav r.wav -o o.wav --plot o.png")
    assert (status, err) == (0, "")
    assert "-10.00" in out
    assert "Held-out reduction 1" in out
    assert np.std((soundfile.read("o.wav")[0] - WANTED)[200:]) < 5e-4
    assert Path("o.png").read_bytes().startswith(b"\x89PNG")
    report = json.loads(run("p.wav r.wav -o o.wav --json")[1])
    assert (report["lag"], report["drift"], report["length"]) == (-0.01, 0, RATE)
    assert report["reductions"] == pytest.approx([17], abs=1)


@pytest.mark.parametrize(
    "kind",
    ["wav PCM_U8", "wav PCM_16", "wav PCM_32", "wav FLOAT", "wav DOUBLE", "wav ULAW", "flac PCM_24", "aiff PCM_16"],
)
def test_the_sample_format_is_kept_to_the_bit(run, kind):
    suffix, subtype = kind.split()
    soundfile.write(f"in.{suffix}", PRIMARY, RATE, subtype)
    soundfile.write("r.wav", 0 * NOISE, RATE)
    assert run(f"in.{suffix} r.wav -o o.{suffix}")[::2] == (0, "")
    assert soundfile.info(f"o.{suffix}").subtype == subtype
    assert np.array_equal(soundfile.read(f"o.{suffix}")[0], soundfile.read(f"in.{suffix}")[0])


@pytest.mark.parametrize("suffix", ["ogg", "mp3"])
def test_compressed_sound(run, suffix):
    soundfile.write(f"in.{suffix}", PRIMARY, RATE)
    assert run(f"in.{suffix} r.wav -o o.{suffix}")[0] == run(f"in.{suffix} r.wav -o o.wav")[0] == 0
    for name in (f"o.{suffix}", "o.wav"):
        samples = soundfile.read(name)[0]
        assert len(samples) == RATE
        assert samples.std() < 0.7 * PRIMARY.std()  # the codec's own noise stays


def test_one_file_of_several_channels(run):
    soundfile.write("both.wav", np.c_[PRIMARY, NOISE], RATE)
    soundfile.write("swapped.wav", np.c_[NOISE, PRIMARY, NOISE[::-1]], RATE)
    assert run("both.wav -o a.wav")[0] == run("swapped.wav --channel 2 -o b.wav")[0] == 0
    assert max(error("a.wav"), error("b.wav")) < 1e-3


def test_a_voice_only_clip(run):
    soundfile.write("r.wav", NOISE + WANTED / 3, RATE)
    soundfile.write("clip.wav", np.outer(NOISE[::-1], [1, 1 / 3]), RATE)
    assert run("p.wav r.wav -o a.wav")[0] == run("p.wav r.wav -o b.wav --voice-only clip.wav")[0] == 0
    assert error("b.wav") < error("a.wav") / 4


def test_clipping_is_reported_and_never_wraps(run):
    at = NOISE.argmin()
    primary = NOISE + WANTED
    primary[at] = 0.99
    soundfile.write("p.wav", primary, RATE)
    assert "clipped" in run("p.wav r.wav -o o.wav")[2]
    assert soundfile.read("o.wav", dtype="int16")[0][at] == 32_767


def test_another_rate_and_length_are_reported(run):
    soundfile.write("r.wav", np.repeat(NOISE, 3)[:36_000], 48_000)
    status, _, err = run("p.wav r.wav -o o.wav")
    assert status == 0
    assert "rates differ" in err
    assert "lengths differ" in err
    assert (soundfile.info("o.wav").frames, soundfile.info("o.wav").samplerate) == (RATE, RATE)


TIMES = np.arange(RATE) / 500
CLOCKS = {
    "time": TIMES,
    "time_ms": np.arange(RATE) * 2,
    "when": np.datetime_as_string(np.datetime64("2024-03-01T23:59:50") + np.arange(RATE) * np.timedelta64(2, "ms")),
    "time_h": TIMES / 3600,
    "jittered time": TIMES + np.random.default_rng(0).uniform(0, 0.0015, RATE),
    "Time (s)": (TIMES + 1.7e9).round(2),
}


@pytest.mark.parametrize(("clock", "options"), [*((name, "") for name in CLOCKS), ("time", "--rate 500")])
def test_a_table_keeps_its_columns_and_gives_its_rate(run, clock, options):
    event, belly = (np.arange(RATE) % 1000 == 0).astype(int), pl.Series(PRIMARY).scatter(700, None)
    columns = {"id": "007", clock: CLOCKS[clock], "belly": belly, "event": event, "note": "a b", "chest": NOISE}
    pl.DataFrame(columns).write_csv("ecg.csv")
    status, out, err = run(f"ecg.csv -o o.csv --json {options}")
    assert (status, err) == (0, "")
    assert json.loads(out)["rate"] == pytest.approx(500, rel=1e-4)
    assert json.loads(out)["references"] == ["column 'chest' of 'ecg.csv'"]
    before, after = (pl.read_csv(name, infer_schema=False) for name in ("ecg.csv", "o.csv"))
    assert after.columns == before.columns
    assert after.drop("belly").equals(before.drop("belly"))
    assert after["belly"].is_null().arg_true().to_list() == [700]
    assert np.nanstd(after["belly"].cast(float).to_numpy() - WANTED) < 1e-3


@pytest.mark.parametrize(
    "first",
    [np.arange(RATE) % 256, np.arange(RATE) % 8, np.arange(RATE) // 10 % 2, TIMES % 2, TIMES[::-1], TIMES * 3.3],
)
def test_a_counter_or_trigger_is_no_signal_and_yields_to_the_time(run, first):
    pl.DataFrame({"first": first, "time": TIMES, "belly": PRIMARY, "chest": NOISE}).write_csv("ecg.csv")
    out = run("ecg.csv -o o.csv --reference-channel chest")[1]
    assert "at 500 Hz" in out
    assert "Taken as the primary: 'belly'" in out
    assert np.std(pl.read_csv("o.csv")["belly"].to_numpy() - WANTED) < 1e-3


@pytest.mark.parametrize(("other", "options"), [({}, ""), ({"time": TIMES}, "--reference-channel relay")])
def test_a_square_wave_serves_as_a_reference(run, other, options):
    relay = np.cumsum(NOISE > 0.22) % 2
    pl.DataFrame({**other, "probe": WANTED + relay / 5, "relay": relay}).write_csv("relay.csv")
    assert run(f"relay.csv -o o.csv --rate 500 {options}")[0] == 0
    assert np.std(pl.read_csv("o.csv")["probe"].to_numpy() - WANTED) < 1e-3


def test_parquet_keeps_its_types(run):
    times = pl.Series(CLOCKS["when"]).str.to_datetime(time_zone="Asia/Tokyo")
    table = pl.DataFrame({"at": times, "belly": PRIMARY, "chest": NOISE.astype(np.float32), "marked": NOISE > 0.2})
    table.write_parquet("ecg.parquet")
    assert run("ecg.parquet -o o.parquet")[::2] == (0, "")
    assert_frame_equal(pl.read_parquet("o.parquet").drop("belly"), table.drop("belly"))


def test_references_among_three_columns_must_be_named(run):
    pl.DataFrame({"abdomen": PRIMARY, "abdomen2": WANTED - NOISE, "chest": NOISE}).write_csv("ecg.csv")
    for options in ("", "--channel abdomen"):
        assert "Name the references" in run(f"ecg.csv --rate 500 -o o.csv {options}")[2]
    assert "column 'chest'" in run("ecg.csv --rate 500 -o o.csv --channel abdomen --reference-channel chest")[1]
    assert np.std(pl.read_csv("o.csv")["abdomen"].to_numpy() - WANTED) < 1e-3


def test_times_that_contradict_the_rate_or_jump(run):
    table = pl.DataFrame({"time": TIMES, "a": PRIMARY, "b": NOISE})
    table.write_csv("even.csv")
    assert "gives 500 rows a second" in run("even.csv --rate 250 -o o.csv")[2]
    pl.concat([table[:900], table[1000:]]).write_csv("cut.csv")
    status, out, err = run("cut.csv -o o.csv")
    assert (status, "at 500 Hz" in out, "jump at 1 row" in err) == (0, True, True)


def test_hum_goes_from_every_channel_without_a_reference(run):
    hum = 0.1 * np.sin(2 * np.pi * 60.1 * np.arange(RATE) / 2000)
    soundfile.write("hum.wav", np.c_[WANTED + hum, WANTED - hum], 2000)
    status, out, _ = run("hum.wav --hum 60 -o o.wav")
    assert (status, "60.10" in out) == (0, True)
    assert np.std(soundfile.read("o.wav")[0].T - WANTED) < 1e-3


def test_a_wav_too_long_for_its_header_becomes_rf64(run, monkeypatch):
    monkeypatch.setattr("leastwise.signal.recordings.audio._MOST_BYTES", RATE)
    assert run("p.wav r.wav -o o.wav")[0] == 0
    assert (soundfile.info("o.wav").format, soundfile.info("o.wav").frames) == ("RF64", RATE)
    assert "4 GiB" in run("p.wav r.wav -o o.aiff")[2]


def test_memory_does_not_grow_with_the_recording(run):
    peaks = []
    for stretches in (1, 2, 5):  # the first run also imports
        x, wanted = np.random.default_rng(0).normal(size=(2, stretches * 2**15)) * [[0.1], [0.01]]
        soundfile.write("long.wav", np.c_[x + wanted, x], 1000)
        tracemalloc.start()
        assert run("long.wav -o o.wav")[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 3 * 2**15 * 8 * 2  # less than the further samples themselves


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("p.wav p.wav -o o.wav", "same signal is in 'p.wav' and in 'p.wav'"),
        ("p.wav -o o.wav", "too few signals"),
        ("p.wav none.wav -o o.wav", "'none.wav'"),
        ("p.wav r.wav -o r.wav", "overwrite"),
        ("p.wav r.wav -o o.csv", "End its name in .wav"),
        ("p.wav r.wav -o o.wav --plot o.gif", ".png"),
        ("p.wav r.wav -o o.wav --channel 3", "Choose from '1'"),
        ("p.wav r.wav -o o.wav --rate 8000", "--rate"),
        ("p.wav r.wav -o o.wav --voice-only r.wav", "needs 2"),
        ("gap.csv -o o.csv", "--rate"),
        ("gap.csv -o o.csv --rate 500", "too few signals"),
    ],
)
def test_bad_input_gets_a_message_and_no_output(run, line, message):
    Path("gap.csv").write_text("a,b\n3,2\n1,\n2,1\n")
    status, out, err = run(line)
    assert (status, out) == (1, "")
    assert message in err
    assert not list(Path().glob("o.*"))
