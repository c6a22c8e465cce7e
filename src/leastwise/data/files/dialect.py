"""Chooses the character between fields."""

import csv
import re

# The comma comes last: where another character is as regular, the commas are decimal marks.
_SEPARATORS = "\t;|,"
_QUOTED = re.compile(r'(?<![^\n\t;|, ])"[^"]*(?:""[^"]*)*"')
_DECLARED = re.compile(r'"?sep=(.)"?[;,]*[\r\n]', re.IGNORECASE)  # Excel's first line


def find_separator(head: str, complete: bool) -> str:
    """The separator of a file that starts with `head`."""
    if (declared := _DECLARED.match(head)) and declared[1].isascii() and declared[1] not in '"\r':
        return declared[1]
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
