"""The command that cancels noise."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.options import Flag, check_outputs, refuse
from leastwise.cli.terminal import say, say_json
from leastwise.sources.files import ReadOptions

_SOUND = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")


def denoise(
    primary: Path,
    reference: Path | None = None,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    voice_only: Path | None = None,
    rate: float | None = None,
    channel: tuple[str, ...] = (),
    reference_channel: tuple[str, ...] = (),
    plot: Path | None = None,
    json: Flag = False,
    reading: Annotated[ReadOptions | None, Parameter(name="*", group="Reading tables")] = None,
) -> None:
    """Take out of a recording the noise that a second sensor heard.

    Args:
        primary: A sound file or a table with the wanted signal and noise. If it is the only file, the first channel
            is cleaned and the others are references.
        reference: The noise as other sensors heard it, with a channel or column for each.
        output: The cleaned recording: a sound file, or a table if the primary is one.
        voice_only: A clip of the wanted signal without noise, with a channel for the primary and then for each
            reference. It undoes the colouring where the wanted signal leaks into a reference.
        rate: Rows a second. It is needed for tables, and only for them.
        channel: The channel to clean, counting from 1, or the column. Repeat it for more.
        reference_channel: The channel or column to use as a reference. Repeat it for more.
        plot: Draw spectrograms before and after into this PNG, SVG or PDF file.
        json: Print the report as JSON, at full precision.
    """
    from leastwise.signal.denoising.jobs import denoise_files
    from leastwise.signal.inputs import positive

    inputs = [path for path in (primary, reference, voice_only) if path]
    check_outputs(inputs, output=output, plot=plot)
    options = vars(reading or ReadOptions())
    if rate is None:
        refuse("tables, which need --rate", **{k: True for k, v in options.items() if v != getattr(ReadOptions(), k)})
    elif any(path.suffix.lower() in _SOUND for path in inputs):
        refuse("tables, since a sound file states its own", rate=rate)

    with ExitStack() as stack:

        def opened(path: Path | None) -> Any:
            if path is None:
                return None
            if rate is None:
                from leastwise.signal.denoising.audio import Audio

                return Audio(path, stack)
            from leastwise.signal.denoising.tables import TableSignals

            return TableSignals(lw.read(path, **options), str(path), positive(rate, "rate"), stack)

        result = denoise_files(
            opened(primary), opened(reference), opened(voice_only), output, channel, reference_channel
        )
    if plot:
        result.plot(plot)
    say_json(result.to_dict()) if json else say(result)
