import bz2
import csv
import gzip
import io
import lzma
import os
import pickle
import random
import threading
import warnings
import zipfile
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import leastwise as lw
from leastwise.errors import DataError, LeastwiseError, OptionError
from leastwise.sources.files import open_file, records
from leastwise.sources.source import Request

CLEAN = "g,x,y\na,1.5,3\nb,2.25,5\na,3,4\nc,4.5,8\n"
VALUES = {"g": ["a", "b", "a", "c"], "x": [1.5, 2.25, 3, 4.5], "y": [3, 5, 4, 8]}
SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'g,x,y\na,"1,5",3\nb,"2,25",5\na,3,4\nc,"4,5",8\n',
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CRCRLF": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 1).replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "Ctrl-Z": CLEAN + "\x1a",
    "padding": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "padded quotes": CLEAN.replace("a,", ' "a" ,').replace("x", ' "x"'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "title": "Sales\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "wide title": "Sales, by region, 2024\n\n" + CLEAN,
    "details": "Exported,2024-01-31\nBy,me\n\n" + CLEAN,
    "comments": '# a 5" disk, 3 runs, no more\n# b\n' + CLEAN,
    "title with a comma": "Sales, net\n" + CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": "\n" + CLEAN.replace("\nb", "\n\n  \n,,\nb") + ',,\n"","",""\n\n',
    "a blank row after each": CLEAN.replace("\n", "\n\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    "leading separators": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "gzip": gzip.compress(CLEAN.encode()),
}


def long_file(rows=300, **lines):
    """Columns g, x, y, with some lines (counted from 1) replaced: line_7="..."."""
    text = ["g,x,y", *(f"{'abc'[i % 3]},{i},{i / 4}" for i in range(rows))]
    return "".join(lines.get(f"line_{number}", line) + "\n" for number, line in enumerate(text, 1))


@pytest.mark.parametrize("variant", SAME)
def test_variants_give_the_clean_values(read, variant):
    assert read(SAME[variant]) == VALUES
    assert read(SAME[variant], ["y", "x"]) == {"y": VALUES["y"], "x": VALUES["x"]}


@pytest.mark.parametrize("name", ["T.CSV", "t [1]*.csv", "t.tsv", "t.Csv.GZ", "t"])
def test_paths_are_literal(read, name):
    assert read(CLEAN, name=name) == VALUES


@pytest.mark.parametrize("seed", range(30))
def test_pieces_agree_with_the_csv_module(opened, columns, small_pieces, seed):
    rng = random.Random(seed)
    separator, ending = rng.choice(",;\t"), rng.choice(["\n", "\r\n", "\r"])
    words = ["plain", "x^y", *rng.sample(["a,b;c", 'say "hi"', "two\nlines", "é"], rng.randrange(5))]
    rows = [(rng.choice(words), rng.choice([None, rng.gauss(0, 1)]), rng.randrange(99)) for _ in range(300)]
    stream, lines = io.StringIO(newline=""), []
    writer = csv.writer(stream, delimiter=separator, lineterminator="\r\n")
    writer.writerow("gxy")
    for row in rows:
        stream.write(rng.choice([""] * 20 + ["\r\n", 2 * separator + "\r\n"]))
        lines.append(stream.getvalue().count("\n") + 1)
        writer.writerow(row)
    source = opened(stream.getvalue().replace("\r\n", ending))
    expected = dict(zip("gxy", map(list, zip(*rows, strict=True)), strict=True))
    names = rng.sample("gxy", rng.randint(1, 3))
    assert columns(source, names) == {name: expected[name] for name in names}
    tables = list(source.tables(Request(tuple(names))))
    assert [int(table.where(row).split()[1]) for table in tables for row in range(table.length)] == lines
    shares = [source.share_read(table) for table in tables]
    assert len(shares) > 3
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize("names", [["x"], ["g", "x", "y"]])
def test_stray_quotes_lose_no_rows(read, small_pieces, names):
    found = read(long_file(line_3="5'11\",1,0", line_4="6'1\",2,0", line_200='"Big" Joe,198,0'), names)
    assert found["x"] == list(range(300))
    if "g" in found:
        assert [found["g"][row] for row in (1, 2, 198)] == ["5'11\"", "6'1\"", '"Big" Joe']


@pytest.mark.parametrize("names", [["x"], ["g", "x", "y"]])
@pytest.mark.parametrize("line", [3, 200, 301])
@pytest.mark.parametrize(
    ("text", "message"), [("a,1,2,5", "has 4 fields"), ("a,1", "has 2 fields"), ('a,1,"2', "opens a quote")]
)
def test_a_misshapen_row_is_named(read, small_pieces, names, line, text, message):
    with pytest.raises(DataError, match=rf"Line {line} of .*t\.csv' {message}"):
        read(long_file(**{f"line_{line}": text}), names)


def test_a_long_and_a_short_row_do_not_cancel(read):
    with pytest.raises(DataError, match="Line 3"):
        read(long_file(line_3="a,1,2,5", line_4="a,1"), ["x"])


def test_short_rows_can_be_padded(read):
    assert read(long_file(4, line_3="b,1"), pad_rows=True)["y"] == [0, None, 0.5, 0.75]


def test_an_open_quote_does_not_swallow_the_file(read, small_pieces, monkeypatch):
    monkeypatch.setattr(records, "LONGEST_RECORD", 600)
    with pytest.raises(DataError, match=r"Line 100 .* quote"):
        read(long_file(line_100='"a,1,2'))


def test_a_row_may_look_like_compressed_data(read):
    assert read("g,y\nx^2,1\nb,2\n")["g"] == ["x^2", "b"]


def test_lines_longer_than_a_piece(read, small_pieces):
    names = [f"column{i}" for i in range(300)]
    assert read(",".join(names) + "\n" + ("1.5," * 299 + "2\n") * 20)["column299"] == [2] * 20


def test_a_file_without_a_header(read):
    bare = CLEAN.partition("\n")[2]
    with pytest.raises(DataError, match=r"line 1 .*--header-row 0 .*header_row=0"):
        read(bare)
    assert list(read(bare, header_row=0).values()) == list(VALUES.values())


@pytest.mark.parametrize("header", ["g,2023,2024", "unit price,2024,a-b", ",0,1"])
def test_numbers_can_be_names(read, header):
    assert list(read(CLEAN.replace("g,x,y", header)))[1:] == header.split(",")[1:]


def test_a_row_of_units(read):
    text = CLEAN.replace("\n", "\n,kg,m\n", 1)
    with pytest.raises(DataError, match=r"'x', line 2 .*'kg'.*units.*--data-row 3"):
        read(text)
    assert read(text, data_row=3) == VALUES


@pytest.mark.parametrize("rows", [8, 300])
def test_a_row_of_totals(read, small_pieces, rows):
    text = long_file(rows) + "Total,1,2\n\n"
    with pytest.raises(DataError, match=rf"totals, at line {rows + 2} .*--footer 1"):
        read(text, ["x", "y"])
    assert read(text, footer=1)["x"] == list(range(rows))
    assert read(text, footer=0)["g"][-1] == "Total"


def test_totals_without_a_label(read):
    with pytest.raises(DataError, match="sums of the rows above"):
        read(long_file(8) + ",28,7\n")


def test_total_may_be_a_level(read):
    assert read("g,y\nMen,1\nTotal,2\nMen,3\nTotal,5\n")["y"] == [1, 2, 3, 5]


def test_duplicate_names_matter_only_where_used(opened, columns):
    source = opened("x,x,y\n1,2,3\n4,5,7\n")
    assert "Several columns are named 'x'" in source.schema["x"].problem
    assert columns(source, ["y"]) == {"y": [3, 7]}


@pytest.mark.parametrize(
    ("text", "counter"),
    [
        (",y\n0,5\n1,7\n3,6\n", True),
        ('"","y"\n"1",5\n"2",7\n', True),
        ("rownames,y\n1,5\n2,7\n", True),
        ('"x" "y"\n"1" 4 5\n"2" 3 7\n', True),
        (",y\n7,5\n3,7\n", False),
        ("x,y\n1,5\n2,7\n", False),
    ],
)
def test_row_counters(opened, columns, text, counter):
    source = opened(text)
    assert next(iter(source.schema.values())).counter is counter
    assert columns(source)["y"][:2] == [5, 7]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("line", [2, 200])
def test_another_encoding(read, small_pieces, encoding, line):
    content = long_file(**{f"line_{line}": "é,1,2"}).encode(encoding)
    with pytest.raises(DataError, match=r"(?i)t\.csv' is not utf-8.*--encoding"):
        read(content)
    assert read(content, encoding=encoding)["g"][line - 2] == "é"


@pytest.mark.parametrize(
    "content", [b"", b"\n ,\n", b"\xef\xbb\xbf", gzip.compress(long_file().encode())[:-30], b"\x1f\x8bjunk", b"PK\3\4"]
)
def test_a_broken_file_is_named(read, content):
    with pytest.raises(DataError, match=r"t\.csv"):
        read(content)


def test_a_header_alone_has_no_rows(read):
    assert read("x,y\n") == {"x": [], "y": []}


@pytest.mark.parametrize("name", ["no.csv", "no.xlsx", "no.parquet", "no.arrow", ""])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(DataError, match="does not exist" if name else "directory"):
        open_file(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [{"sep": ";"}, {"separator": "ab"}, {"decimal": ";"}, {"encoding": "hex"}, {"footer": -1}, {"sheet": 1}],
)
def test_bad_options(read, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        read(CLEAN, **options)


def test_a_source_pickles(opened, columns, small_pieces):
    source = opened(long_file())
    assert columns(pickle.loads(pickle.dumps(source))) == columns(source)


def test_a_pipe_is_read_once(columns, small_pieces):
    reading, writing = os.pipe()

    def feed():
        with open(writing, "wb", buffering=0) as pipe:
            for byte in gzip.compress(long_file().encode()):
                pipe.write(bytes([byte]))

    threading.Thread(target=feed).start()
    with open(reading, "rb", buffering=0) as pipe:
        source = open_file(pipe)
        assert columns(source)["x"] == list(range(300))
        with pytest.raises(DataError, match="twice"):
            columns(source)


def test_damage_gives_values_or_a_clear_error(read, small_pieces):
    rng, outcomes = random.Random(1), set()
    scraps = [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b" ", b"NA", b"1/2/24", b"12:30", b"%", b"\t", b"."]
    for _ in range(300):
        content = bytearray(long_file(rng.choice([0, 1, 3, 80])).encode())
        for _ in range(rng.randint(1, 6)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.randrange(4)] = rng.choice(scraps)
        try:
            with warnings.catch_warnings(action="error"):
                outcomes.add(type(read(bytes(content))))
        except LeastwiseError as error:
            outcomes.add(type(error))
    assert outcomes == {dict, DataError}


def test_spaces_that_align_columns_are_not_empty_fields(tmp_path):
    rows = [(i * 37 % 1000 / 4, -i) for i in range(90_000)]
    (tmp_path / "t.dat").write_text(
        "   level  count \n" + "".join(f"{a:8.2f} {b:8d} \r\n" for a, b in rows), newline=""
    )
    m = lw.moments(tmp_path / "t.dat")
    assert (m.terms, m.count) == (["level", "count"], 90_000)
    assert m.means.tolist() == pytest.approx([sum(own) / 90_000 for own in zip(*rows, strict=True)])


def test_a_level_with_a_full_stop_is_not_another(tmp_path):
    (tmp_path / "t.csv").write_text("g,y\nNorth,1\nNorth.,2\nSouth,4\n")
    with pytest.raises(DataError, match="full stop"):
        lw.fit(tmp_path / "t.csv", "y")


BODY = "   a   1.5    3\n   b  2.25    5\n   a     3    4\n   c   4.5    8\n"
SPACED = {
    "a title": "Sales by region, 2024\n\n   g     x    y\n" + BODY,
    "a title of three words": "Sales by region\n   g     x    y\n" + BODY,
    "a rule and units": "Sales\n=====\n   g     x    y\n       (kg)\n---------------\n" + BODY,
    "comments": '# a 5" disk, 3 runs\n#\n# more, and more; and more\n#  g     x    y\n' + BODY + "# the end\n",
    "comments above the names": "% made in 2024, by hand\n% see also\ng x y\n" + BODY,
    "names with commas": "% Temperatures\n%\n%  g,    x,   y\n\n" + BODY,
    "repeated names": "g  x  y\n" + BODY.replace("   b", "\ng  x  y\n   b"),
    "flags and remarks": "g  x  y\n" + BODY.replace("    8", "*    8#  Provisional"),
    "many comments": "# one, two, three\n" * 300 + "g x y\n" + BODY,
    "CRLF": ("Sales\n\ng x y\n" + BODY).replace("\n", " \r\n"),
    "decimal commas": "g x y\n" + BODY.replace(".", ","),
    "tabs here and there": "g x y\n" + BODY.replace("    ", " \t"),
}


@pytest.mark.parametrize("variant", SPACED)
def test_aligned_columns(read, variant):
    assert read(SPACED[variant]) == VALUES


@pytest.mark.parametrize("names", ["Run no  time (s)  y", "% Run no, time (s), y"])
def test_names_with_spaces_above_aligned_columns(read, names):
    assert list(read(f"{names}\n{BODY}")) == ["Run no", "time (s)", "y"]


def test_cells_with_spaces_in_aligned_columns(read):
    text = (
        "Cities, 2024\n\ncity name      x    y\nNew York     1.5    3\nOslo           2    5\nRome           4    6\n"
    )
    assert read(text) == {"city name": ["New York", "Oslo", "Rome"], "x": [1.5, 2, 4], "y": [3, 5, 6]}
    with pytest.raises(DataError, match=r"Line 2 .* has 4 fields"):
        read("city x y\nNew York 1 3\nOslo 2 5\nRome 4 6\nBern 1 1\n")


def test_an_odd_first_row_is_not_taken_for_the_names(read):
    with pytest.raises(DataError, match=r"'x', line 2 .*'bad' is not a number"):
        read("g x y\na bad 3\nb 2 5\na 3 4\nc 4 8\n")


def test_aligned_columns_without_names(read):
    text = "# Three words here\n# and more of them in a sentence\n" + BODY
    with pytest.raises(DataError, match=r"line 3 .*--header-row 0"):
        read(text)
    assert list(read(text, header_row=0).values()) == list(VALUES.values())


def test_a_short_first_row_is_not_taken_for_a_title(read):
    with pytest.raises(DataError, match=r"Line 2 .* has 2 fields"):
        read("g  x  y\n1  2\n" + BODY)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("between", [" ", None])
def test_the_header_of_savetxt(tmp_path, columns, delimiter, between):
    np.savetxt(tmp_path / "t.txt", [[1, 2.5], [3, -4]], delimiter=delimiter, header=f"Run 7\nx{between or delimiter}y")
    assert columns(open_file(tmp_path / "t.txt")) == {"x": [1, 3], "y": [2.5, -4]}


def test_spaces_and_a_tab_before_a_quoted_name(read):
    rows = '18.0   8   307.0\t"big  red car"\n15.0   4   350.0\t"van"\n9.0   4   97.0\t"old van"\n'
    expected = [[18, 15, 9], [8, 4, 4], [307, 350, 97], ["big  red car", "van", "old van"]]
    assert list(read("mpg n size name\n" + rows).values()) == expected
    assert list(read(rows, header_row=0).values()) == expected


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("when\n2024-01-01 10:00\n2024-01-02 11:00\n", ["when"]),
        ("full name\tx y\nAnn Lee\t1 234\nBo Li\t2 500\n", ["full name", "x y"]),
        ("a, b\n1, 2\n3, 4\n", ["a", "b"]),
        ("#,x\n1,2\n2,4\n", ["#", "x"]),
        ("# of rooms,x\n1,2\n2,4\n", ["# of rooms", "x"]),
        ("a b c\n1  3\n4 5 6\n7  9\n1 2 3\n", ["a", "b", "c"]),
    ],
)
def test_spaces_and_hashes_that_part_nothing(read, text, names):
    assert list(read(text)) == names


def zipped(content, names=("t.csv", "__MACOSX/._t.csv")):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return stream.getvalue()


@pytest.mark.parametrize(
    "pack", [bz2.compress, lzma.compress, zipped, partial(pa.compress, codec="zstd", asbytes=True)]
)
def test_compressions(read, small_pieces, pack):
    content = pack(long_file().encode())
    assert read(content)["x"] == list(range(300))
    with pytest.raises(DataError, match=r"t\.csv.* cut short"):
        read(content[:-40])


def test_a_zip_of_several_tables(read):
    with pytest.raises(DataError, match=r"'a\.csv', 'b\.csv'\. Unpack"):
        read(zipped(CLEAN, ["a.csv", "b.csv"]))


def test_a_gap_in_the_first_row_does_not_make_it_a_header(read):
    with pytest.raises(DataError, match="--header-row 0"):
        read("3,?,gas,2548,13495\n1,164,gas,2823,16500\n2,158,diesel,2337,13950\n")


@pytest.mark.parametrize("names", [["x", "y"], ["y"]])
def test_totals_without_a_label_after_many_pieces(read, small_pieces, names):
    with pytest.raises(DataError, match=r"line 302 .*sums of the rows above"):
        read(long_file() + f",{sum(range(300))},{sum(range(300)) / 4}\n", names)
