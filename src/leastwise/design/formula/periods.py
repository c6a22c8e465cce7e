"""Months, quarters and days that are written as text, as `as.Date` reads them."""

import re
from datetime import date

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _NAME = r"(?P<year>\d{4})", rf"(?P<name>{'|'.join(_MONTHS)})[a-z]*"
_FORMS = (
    rf"{_YEAR}[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?)(?:[t ]\d\d:.*)?)?",
    rf"{_YEAR}[-: ]?m(?P<month>\d\d?)",
    rf"(?P<month>\d\d?)[-/]{_YEAR}",
    rf"{_YEAR}[-/: ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[-/ ]?{_YEAR}",
    rf"{_YEAR}[-/ ]?{_NAME}",
    rf"{_NAME}[-/., ]*{_YEAR}",
)


def first_day(text: str) -> int | None:
    """The start of a period such as 1960-01, Jan 1960 or 1960Q1, in days since 1970; None if it is no such thing."""
    found = next(filter(None, (re.fullmatch(form, text.strip().lower()) for form in _FORMS)), None)
    if found is None:
        return None
    parts = found.groupdict()
    if "quarter" in parts:
        month = 3 * int(parts["quarter"]) - 2
    else:
        month = _MONTHS.index(parts["name"]) + 1 if "name" in parts else int(parts["month"])
    try:
        return (date(int(parts["year"]), month, int(parts.get("day") or 1)) - date(1970, 1, 1)).days
    except ValueError:
        return None
