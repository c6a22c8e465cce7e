"""Numbers as people read them."""

import math

UNDEFINED = "-"


def number(value: float, digits: int = 6) -> str:
    if math.isnan(value):
        return UNDEFINED
    text = f"{value:.{digits}g}"
    return f"{value:.0f}" if "e+" in text and abs(value) < 1e9 else text


def p_value(value: float, relation: bool = False) -> str:
    """With `relation`, as it follows "p" in a sentence."""
    if value < 1e-16:
        return "< 1e-16" if relation else "<1e-16"
    return ("= " if relation else "") + number(value, 3 if value >= 1e-3 else 2)


def degrees(freedom: float) -> str:
    """Degrees of freedom, which need not be whole."""
    return f"{freedom:,.1f}".removesuffix(".0")
