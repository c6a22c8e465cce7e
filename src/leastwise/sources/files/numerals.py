"""Numbers as people write them."""

import polars as pl

_SIGNS = r"[$€£¥₹]"
_SPACED = r"^[+-]?[1-9]\d{0,2}(?:[\s'’]\d{3})+(?:[.,]\d*)?$"
_STYLES = {
    ".": r"^[+-]?(?:(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d+)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?$",
    ",": r"^[+-]?(?:(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?$",
}
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# Not readable, but plainly meant as a number: an amount with a unit or a currency, or a bound.
NEARLY = r"^(?:[A-Z]{3} |[^\w]{0,3})\d+[.,]\d+\D{0,10}$"
NEGATIVE = r"^(?:\(\d+\)|\d+-)$"  # among other numerals; without them, a footnote or an open range


def bare(cells: pl.Series) -> pl.Series:
    """Numerals with the minus in front, and without currency or percent signs, or spaces between thousands."""
    if cells.str.contains(r"[^\x00-\x7f]|[-)$%]$|\$").any():
        cells = cells.str.normalize("NFKC").zip_with(cells.str.contains("[０-９]").fill_null(False), cells)
        cells = cells.str.replace(r"^\((.*\d[.,]\d.*)\)$|^(.*\d[.,]\d+)-$", "-${1}${2}")  # an accountant's negative
        cells = cells.str.replace_all("−", "-", literal=True)
        cells = cells.str.replace(rf"^([+-]?){_SIGNS}\s*|\s*(?:{_SIGNS}|%)$", "${1}")
    spaced = cells.str.contains(_SPACED).fill_null(False)
    return cells.str.replace_all(r"[\s'’]", "").zip_with(spaced, cells) if spaced.any() else cells


def votes(cells: pl.Series) -> dict[str, int]:
    """For each decimal mark, how many of the bare `cells` are numbers only if that is the mark."""
    point, comma = (cells.str.contains(style) for style in _STYLES.values())
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def elected(count: dict[str, int]) -> str | None:
    return max(count, key=count.__getitem__) if any(count.values()) else None


def parse(cells: pl.Series, decimal: str) -> pl.Series:
    """Cells as float64, null where they are not numbers with this decimal mark."""
    if decimal == "." or not cells.str.contains(".", literal=True).any():
        plain = (cells if decimal == "." else cells.str.replace(",", ".", literal=True)).cast(pl.Float64, strict=False)
        if plain.null_count() == cells.null_count():
            return plain
    text, cell = bare(cells), pl.col("cell")
    digits = cell.str.replace_all("," if decimal == "." else ".", "", literal=True).str.replace(",", ".", literal=True)
    # An exponent moves the point exactly, where 12.3 / 100 would round twice.
    digits = pl.when(cells.str.ends_with("%")).then(digits + "e-2").otherwise(digits)
    readable = cell.str.contains(_STYLES[decimal]) | ~cell.str.contains("[.,]")
    return text.to_frame("cell").select(pl.when(readable).then(digits).cast(pl.Float64, strict=False)).to_series()


def label(cell: str, value: float) -> object:
    """What a numeral stands for as a level. The digits of an id or a postal code are kept as they are."""
    whole, _, fraction = cell.partition(".")
    if whole.removeprefix("-").isdecimal() and not fraction.strip("0") and (abs(value) >= 2**53 or whole[0] == "0"):
        return whole
    return value
