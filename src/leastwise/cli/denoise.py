"""The command that cancels noise."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.options import Flag, check_outputs, refuse
from leastwise.cli.terminal import say, say_json
from leastwise.errors import OptionError
from leastwise.sources.files import ReadOptions
from leastwise.sources.files.formats import Format, format_of

_SOUND = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
_TABLES = ".csv .tsv .tab .txt .dat .gz .bz2 .xz .zst .zip .jsonl .ndjson".split()  # noqa: SIM905


def denoise(
    primary: Path,
    reference: Path | None = None,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    live: Flag = False,
    voice_only: Path | None = None,
    hum: float | None = None,
    rate: float | None = None,
    channel: tuple[str, ...] = (),
    reference_channel: tuple[str, ...] = (),
    plot: Path | None = None,
    json: Flag = False,
    reading: Annotated[ReadOptions | None, Parameter(name="*", group="Reading tables")] = None,
) -> None:
    """Take out of a recording the noise that a second sensor heard, or mains hum.

    Args:
        primary: A sound file or a table with the wanted signal and noise. If it is the only file, the first channel
            is cleaned and the others are references.
        reference: The noise as other sensors heard it, with a channel or column for each.
        output: The cleaned recording: a sound file, or a table if the primary is one.
        live: Cancel sound as it arrives, at most 20 ms late. An input of - is a WAV stream on standard input or, with
            --rate, bare 16-bit samples. An output of - is bare 16-bit samples on standard output.
        voice_only: A clip of the wanted signal without noise, with a channel for the primary and then for each
            reference. It undoes the colouring where the wanted signal leaks into a reference.
        hum: The mains' frequency, 50 or 60. Its hum and harmonics are removed, with no need of a reference.
        rate: Rows a second, for a table without a time column.
        channel: The channel to clean, counting from 1, or the column. Repeat it for more.
        reference_channel: The channel or column to use as a reference. Repeat it for more. A table with more than two
            signals needs it.
        plot: Draw the signal before and after into this PNG, SVG or PDF file.
        json: Print the report as JSON, at full precision.
    """
    if live:
        refuse("denoising without --live", voice_only=voice_only, hum=hum, plot=plot)
        refuse("tables", **_changed(reading))
        _live(primary, reference, output, rate, channel, reference_channel, json)
        return
    if Path("-") in (primary, reference, output):
        raise OptionError("A pipe (-) needs --live. Give that, or name a file.")

    from leastwise.signal.denoising.files import denoise_files
    from leastwise.signal.inputs import positive

    inputs = [path for path in (primary, reference, voice_only) if path]
    check_outputs(inputs, output=output, plot=plot)
    options = vars(reading or ReadOptions())
    suffix = primary.suffix.lower()
    tables = rate is not None or suffix in _TABLES or format_of(primary) is not Format.TEXT
    if not tables:
        refuse("tables", **_changed(reading))
    elif any(path.suffix.lower() in _SOUND for path in inputs):
        refuse("tables, since a sound file states its own", rate=rate)
        raise OptionError("Sound files and tables cannot be mixed. Convert the inputs to one kind.")

    with ExitStack() as stack:

        def opened(path: Path | None) -> Any:
            if path is None:
                return None
            if not tables:
                from leastwise.signal.recordings.audio import Audio

                return Audio(path, stack)
            from leastwise.signal.recordings.tables import TableSignals

            given = None if rate is None else positive(rate, "rate")
            return TableSignals(lw.read(path, **options), str(path), given, stack)

        result = denoise_files(
            opened(primary), opened(reference), opened(voice_only), output, channel, reference_channel, hum
        )
    if plot:
        result.plot(plot)
    say_json(result.to_dict()) if json else say(result)


def _changed(reading: ReadOptions | None) -> dict[str, bool]:
    return {name: value != getattr(ReadOptions(), name) for name, value in vars(reading or ReadOptions()).items()}


def _live(
    primary: Path,
    reference: Path | None,
    output: Path,
    rate: float | None,
    channel: tuple[str, ...],
    reference_channel: tuple[str, ...],
    json: bool,
) -> None:
    from leastwise.signal.live.streams import PIPE, cancel_live

    inputs = [path for path in (primary, reference) if path]
    if PIPE not in inputs:
        refuse("bare samples on standard input, with --live", rate=rate)
    if tables := [path for path in inputs if path.suffix.lower() in _TABLES]:
        raise OptionError(f"--live takes sound, and {str(tables[0])!r} is a table. Leave out --live.")
    if output != PIPE:
        check_outputs(["/dev/stdin" if path == PIPE else path for path in inputs], output=output)
    call = cancel_live(primary, reference, output, rate, channel, reference_channel)
    with redirect_stdout(sys.stderr if output == PIPE else sys.stdout):
        say_json(call.to_dict()) if json else say(call)
