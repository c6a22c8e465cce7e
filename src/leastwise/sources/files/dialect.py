"""How a text file lays out its table: the character between fields, aligned columns, and comments above them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from leastwise.sources.files.header import GAPS, VALUE
from leastwise.sources.files.options import ReadOptions
from leastwise.sources.files.records import CR, LF, QUOTE

# The comma comes last: where another character is as regular, the commas are decimal marks.
_SEPARATORS = "\t;|,"
_QUOTED = re.compile(r'(?<![^\n\t;|, ])"[^"]*(?:""[^"]*)*"')
_PLAIN_LINES = re.compile(r'(?:[^\S\r\n]*+[^\s"][^"\r\n]*+[\r\n]++){200}')  # as many as are looked at
_DECLARED = re.compile(r'"?sep=(.)"?[;,]*[\r\n]', re.IGNORECASE)  # Excel's first line
_COMMA_NUMBER = re.compile(r"-?\d+(?:\.\d{3})*(?:,\d+)?")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_MOST_LINES = 1200  # in which the table has to start
_COMMENT = re.compile(r"\s*(?:[#%]+|//)")
_REMARK = r"[ \t]*(?:[#%]+|//)(?![^\s])"  # surely a comment, where #3 might be a value
_WORD = re.compile(r'"[^"]*(?:""[^"]*)*"(?![^ \t])|[^ \t]+')
_UNIT = re.compile(r"[(\[].*[)\]]|[-=_+|]+")  # or a rule under the names
_INNER_SPACE = re.compile(r"(?<=[^\s#%]) (?=\S)")
_TIE = "\ue000"  # stands for a space within a cell while a table is examined
_SPACE = ord(" ")


class Dialect(NamedTuple):
    separator: str
    aligned: bool = False  # a run of spaces and tabs is one separator, and stands for no empty field
    preamble: bytes = b""  # the lines above the rows
    tidied: bytes = b""  # the same lines, with the names as a plain row, and titles and comments blank
    heading: bytes = b""  # the line of names, which a long printed table repeats

    def tidy(self, blocks: Iterator[tuple[bytes, bool]]) -> Iterator[tuple[bytes, bool]]:
        for index, (block, last) in enumerate(blocks):
            block = block if index else block[len(self.preamble) :]
            block = block.replace(b"\n" + self.heading, b"\n\n") if self.heading else block
            block = block if index else self.tidied + block
            yield block.replace(b"\t", b" ") if self.aligned else block, last


def squeezed(data: bytes, separator: str) -> bytes:
    """Whole lines of an aligned table, with blank comments and one `separator`, a space or a tab, in each gap."""
    if b"#" in data or b"%" in data:
        data = re.sub(b"(?m)^%b.*" % _REMARK.encode(), b"", data)
    if separator == "\t":
        return re.sub(rb" {2,}", b"\t", re.sub(rb"(?m)^ +|(?<! ) +(?=\r?$)", b"", data))
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    free = codes == _SPACE
    if QUOTE in data:
        free &= ~np.logical_xor.accumulate(codes == QUOTE)
    codes, free = codes[kept := ~(free & np.roll(free | (codes == LF), 1))], free[kept]
    return codes[~(free & np.roll((codes == LF) | (codes == CR), -1))][1:-1].tobytes()


def find_dialect(first: bytes, complete: bool, options: ReadOptions) -> Dialect:
    """That of a file that starts with `first`, or is all of it if `complete`."""
    raw = [line[0] for line in islice(_LINE.finditer(first), _MOST_LINES + 1)]
    if len(raw) > 1 and (len(raw) > _MOST_LINES or not complete):
        raw.pop()  # it may be cut short
    lines = [line.rstrip(b"\r\n\x1a").decode(errors="replace") for line in raw]
    start = next((at for at, line in enumerate(lines) if line.strip() and not _COMMENT.match(line)), 0)
    separator = options.separator or find_separator("\n".join([*lines[start if len(lines) > start + 1 else 0 :], ""]))
    aligned, spaced = False, options.separator in (None, " ")
    if (
        spaced
        and _has_phrases(lines)
        and (table := _spaced_table([_INNER_SPACE.sub(_TIE, line) for line in lines], separator, options))
    ):
        separator, aligned = "\t", True
        changes = {at: names.replace(" ", "  ").replace(_TIE, " ") for at, names in table[1].items()}
    elif spaced and (table := _spaced_table(lines, separator, options)):
        separator, (aligned, changes) = " ", table
    else:
        changes = _without_comments(lines, start, separator, options) if start else {}
    heading = next((raw[at] for at, names in changes.items() if names and aligned), b"")
    # Each gets a line feed: a lone carriage return above a blank line would make one line of the two.
    raw = raw[: max(changes, default=-1) + 1]
    tidied = (changes[at].encode() if at in changes else line.rstrip(b"\r\n") for at, line in enumerate(raw))
    return Dialect(separator, aligned, b"".join(raw), b"".join(line + b"\n" for line in tidied), heading)


def _without_comments(lines: list[str], start: int, separator: str, options: ReadOptions) -> dict[int, str]:
    """The lines to rewrite above `start`, where the comments of a delimited file end. The last may hold the names."""
    comments = [at for at in range(start) if lines[at].strip()]
    last = options.header_row - 1 if options.header_row else max(comments, default=0)
    changes = {at: "" for at in comments if re.match(_REMARK, lines[at]) or separator not in lines[at]}
    if last not in changes or options.header_row == 0:
        return changes
    cells = [cell.strip() for cell in lines[start].split(separator)]
    if (
        _count_values(cells) == len(cells)
        and separator not in lines[last]
        and (names := _names(lines[last], len(cells)))
    ):
        return changes | {last: separator.join(names)}
    del changes[last]
    if _count_values(cells) == len(cells) and re.match(
        rf"\s*[#%] [^ {re.escape(separator)}]+{re.escape(separator)}", lines[last]
    ):
        changes[last] = lines[last].lstrip()[2:]  # as NumPy's `savetxt` writes them
    return changes


def _names(line: str, width: int) -> list[str]:
    """A line as so many names, in quotes where they need them, if it can be cut so. Else nothing."""
    comment = _COMMENT.match(line)
    text = (line[comment.end() :] if comment else line).strip()
    words = [word.removesuffix(",") for word in _WORD.findall(text)]
    if len(words) == width:
        return words
    for names in (
        re.split(r"\s{2,}|\t", text),
        re.split(r"\s*,\s*", text) if comment else [],
        re.split(r"\s+(?![\s(\[])", text),
    ):
        if len(names) == width and '"' not in text and max(len(name.split()) for name in names) <= 4:
            return [f'"{name}"' for name in names]
    return []


def _has_phrases(lines: list[str]) -> bool:
    """Whether it takes two spaces to part the columns, since cells such as New York hold single ones."""
    rows = [line.strip() for line in lines if "  " in line and not _COMMENT.match(line)]
    if 2 * len(rows) <= sum(bool(line.strip()) and not _COMMENT.match(line) for line in lines):
        return False
    rows = [row for row in rows if _count_values(row.split()[-2:])][:200]
    regular = len({len(re.split(" {2,}", row)) for row in rows}) == 1 and not any(
        '"' in row or "\t" in row for row in rows
    )
    return regular and any(re.search(r"[^\W\d][.,]? [^\W\d]", row) for row in rows)


def _words(line: str) -> list[str]:
    comment = _COMMENT.match(line)
    return _WORD.findall(line[comment.end() :] if comment else line)


def _count_values(words: list[str]) -> int:
    """With gaps, and values that carry a flag, such as 12.5*."""
    return sum(word in GAPS or VALUE.fullmatch(word.rstrip("*#")) is not None for word in words)


def _spaced_table(lines: list[str], separator: str, options: ReadOptions) -> tuple[bool, dict[int, str]] | None:
    """If spaces part the columns: whether they align them, and the lines to rewrite above the rows."""
    filled = [at for at, line in enumerate(lines) if line.strip() and not _COMMENT.match(line)]
    rows = [lines[at] for at in filled[len(filled) // 2 :][:40]]
    if 2 * sum(" " in row for row in rows) <= len(rows):
        return None
    width, count = Counter(len(_words(row)) for row in rows).most_common(1)[0]
    gapped = len({row.count(" ") for row in rows}) == 1 and count < len(rows)  # single spaces, and empty fields
    rows = [row for row in rows if len(_words(row)) == width]
    counts = sorted(_count_values(_words(row)) for row in rows)
    values = next(filter(None, counts)) if counts[len(counts) // 2] else 0  # the names may be repeated among them
    if width < 2 or gapped or not (values or separator == " "):
        return None

    def is_row(at: int) -> bool:
        return len(words := _words(lines[at])) == width and _count_values(words) >= values

    body = next(filter(is_row, filled))
    while body > 1 and all(len(_words(lines[at])) == width for at in (body - 1, body - 2)) and body - 1 in filled:
        if not _count_values(_words(lines[body - 1])):
            break
        body -= 1  # a row with text in place of a value
    above = [at for at in range(body) if lines[at].strip()]
    header = _header_line(lines, above, width) if options.header_row is None else options.header_row - 1
    if separator != " " and not _outranks(separator, rows, [lines[at] for at in above], header in above):
        return None
    if separator != " " and header is None and above == [filled[0]] and len(_words(lines[filled[0]])) < width <= 3:
        return None  # one column, such as of dates with times
    changes = {}
    for at in reversed(above):
        words, remark = _words(lines[at]), _COMMENT.match(lines[at])
        if at == header:
            changes[at] = " ".join(_names(lines[at], width) or words)
        elif remark or all(map(_UNIT.fullmatch, words)) or (header is not None and at < header):
            changes[at] = ""
        elif header is None and at == above[-1] and len(words) == width - 1 and lines[body].startswith(('"1" ', "1 ")):
            header = at  # R gives its row numbers no name
        elif len(words) != width and _count_values(words) < max(1, min(values, len(words) // 2 + 1)):
            changes[at] = ""  # a title or units. What looks like a misshapen row stays, and is refused
    if header is not None and body <= header < len(lines):
        changes = dict.fromkeys(range(header), "")
    padded = any(line.startswith(" ") or "  " in line or "\t" in line or _COMMENT.match(line) for line in lines[body:])
    return padded or any("  " in lines[at] for at in above), changes


def _header_line(lines: list[str], above: list[int], width: int) -> int | None:
    """The line just above the rows that has a name for each column. Rules and a line of units may lie between."""
    worded = [at for at in above if not all(map(_UNIT.fullmatch, _words(lines[at])))]
    named = [at for at in worded[-2:] if _names(lines[at], width)]
    if not named or (named[-1] != worded[-1] and len(_words(lines[worded[-1]])) > width):
        return None
    # Of two, the upper is a title unless it lines up its words, as names do above their units.
    upper, lower = named[0], named[-1]
    lined_up = len(_words(lines[upper])) == width and re.search(r"\w[ \t]{2}", lines[upper].strip())
    return upper if lined_up and lower == upper + 1 else lower


def _outranks(separator: str, rows: list[str], above: list[str], named: bool) -> bool:
    """Whether spaces part the columns, although `separator` seemed to."""
    bare = [_QUOTED.sub('"', row) for row in rows]
    if 2 * sum(separator in row for row in bare) <= len(rows):
        return True
    if separator == "\t":
        fields = [field.strip() for field in bare[0].split("\t")]
        several = [field for field in fields if len(field.split()) > 1 and _count_values(field.split()) > 1]
        mixed = any("  " in field or len(re.findall(r"\d\.\d", field)) > 1 or '"' in fields for field in several)
        return mixed or (named and len(above[-1].split("\t")) < len(fields) and len(_words(above[-1])) > len(fields))
    # Decimal commas are not in the header, and have a digit on each side.
    decimals = separator == "," and not any(re.search(r"(?<!\d),|,(?!\d)", row) for row in bare)
    return decimals and named and "," not in above[-1]


def find_separator(head: str) -> str:
    """The separator of a file that starts with these whole lines."""
    if (declared := _DECLARED.match(head)) and declared[1].isascii() and declared[1] not in '"\r':
        return declared[1]
    if plain := _PLAIN_LINES.match(head):
        head = plain[0]
    # The sniffer goes by the first quote that it meets, and is slow on long text.
    lines = [line for line in _QUOTED.sub("x", head).split("\n") if line.strip()][:200]
    if len(lines) > 1 and re.fullmatch(r"[^\W\d]\w*", lines[0]) and all(map(_COMMA_NUMBER.fullmatch, lines[1:])):
        return "\t"  # one column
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
