"""Users' text, made safe for a terminal and fitted to its width."""

import textwrap
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

WIDTH = 100
_GAP = "..."


def printable(text: str) -> str:
    """With control characters spelled out, so that they cannot act on a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text)


def cells(text: str) -> int:
    """How wide a terminal draws it."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def shortened(text: str, width: int) -> str:
    """Without its middle, if it is too wide: names often differ only at the end."""
    if cells(text) <= width:
        return text

    def head(part: str, room: int) -> str:
        return part[: bisect_right(list(accumulate(map(cells, part[: 2 * room]))), room)]

    room = width - len(_GAP)
    return head(text, room - room // 3) + _GAP + head(text[::-1], room // 3)[::-1]


def shortened_apart(names: Sequence[str], width: int) -> list[str]:
    """Names that would then look alike lose their common start instead."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        alike.setdefault(shortened(name, width), []).append(name)
    short, kept = {}, width // 8
    for group in alike.values():
        cut = next((i for i, column in enumerate(zip(*group, strict=False)) if len(set(column)) > 1), 0) - kept
        for name in group:
            short[name] = shortened(name[:kept] + _GAP + name[cut:] if cut > kept + len(_GAP) else name, width)
    return [short[name] for name in names]


def wrapped(line: str) -> str:
    # textwrap counts characters, so a wide one is followed by a filler, which a break may part from it.
    padded = "".join(c.ljust(cells(c), "\0") for c in printable(line))
    text = textwrap.fill(padded, WIDTH - ("\0" in padded), subsequent_indent="  ", break_on_hyphens=False)
    return text.replace("\0", "")


def named(terms: Sequence[str], most: int = 4) -> str:
    """Terms as a sentence lists them."""
    names = [repr(shortened(term, 60)) for term in terms[:most]]
    names += [f"{len(terms) - most:,} more"] * (len(terms) > most)
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
