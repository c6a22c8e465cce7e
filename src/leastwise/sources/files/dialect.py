"""Chooses the character between fields."""

import csv
import re

# The comma comes last: where another character is as regular, the commas are decimal marks.
_SEPARATORS = "\t;|,"
_QUOTED = re.compile(r'(?<![^\n\t;|, ])"[^"]*(?:""[^"]*)*"')
_PLAIN_LINES = re.compile(r'(?:[^\S\r\n]*+[^\s"][^"\r\n]*+[\r\n]++){200}')  # as many as are looked at
_DECLARED = re.compile(r'"?sep=(.)"?[;,]*[\r\n]', re.IGNORECASE)  # Excel's first line


def is_aligned(head: str) -> bool:
    """Whether runs of spaces line the columns up, and so do not stand for empty fields."""
    lines = [line for line in head.splitlines()[:200][:-1] if line.strip()]
    padded = any(line.startswith(" ") or "  " in line.rstrip() for line in lines)
    return padded and '"' not in head and len({len(line.split()) for line in lines}) == 1


def squeezed(data: bytes) -> bytes:
    """Whole lines of an aligned table, with single spaces."""
    return re.sub(rb"(?m)^ | (?=\r?$)", b"", re.sub(rb" +", b" ", data))


def find_separator(head: str, complete: bool) -> str:
    """The separator of a file that starts with `head`."""
    if (declared := _DECLARED.match(head)) and declared[1].isascii() and declared[1] not in '"\r':
        return declared[1]
    if plain := _PLAIN_LINES.match(head):
        head, complete = plain[0], True
    # The sniffer goes by the first quote that it meets, and is slow on long text.
    lines = _QUOTED.sub("x", re.sub(r"\r\n?", "\n", head)).split("\n")
    lines = [line for line in (lines if complete else lines[:-1] or lines) if line.strip()][:200]
    # A separator is in the header as well as in the rows; a decimal comma is not.
    found_in = {mark: sum(mark in line for line in lines) for mark in _SEPARATORS}
    most = max(found_in.values())
    if 2 * most <= len(lines) and all(" " in line.strip() for line in lines) and len(lines) > 1:
        return " "
    likely = [mark for mark, count in found_in.items() if count == most or (count >= 0.8 * most and mark != ",")]
    if not most or len(likely) == 1:
        return likely[-1]
    sniffer = csv.Sniffer()
    sniffer.preferred = likely
    marks = re.compile(f"[^{''.join(likely)}]+")
    top = next((i for i, line in enumerate(lines) if all(mark in line for mark in likely[-1:])), 0)
    try:
        return sniffer.sniff("\n".join(marks.sub("x", line) for line in lines[top:][:10]), "".join(likely)).delimiter
    except csv.Error:
        return max(likely, key=found_in.__getitem__)
