"""Any text as LaTeX that compiles, with any engine and without packages."""

import re
import unicodedata

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATHEMATICS = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", (f"\\{name}" for name in _GREEK.split()), strict=True)),
    "≤": r"\leq",
    "≥": r"\geq",
    "≠": r"\neq",
    "≈": r"\approx",
    "±": r"\pm",
    "∞": r"\infty",
    "→": r"\to",
    "\N{MULTIPLICATION SIGN}": r"\times",
    "\N{MINUS SIGN}": "-",
    "\N{MICRO SIGN}": r"\mu",
    "°": r"^\circ",
    **{c: f"^{i}" for i, c in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{c: f"_{i}" for i, c in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{c: c for c in "<>|"},
}
_ESCAPES = {
    **{c: f"${code}$" for c, code in _MATHEMATICS.items()},
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # which a line break would take for its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # pdfLaTeX has these, though not in the font encoding that a document starts in.
    **{c: rf"{{\ifdefined\Umathchar\else\fontencoding{{T1}}\selectfont\fi {c}}}" for c in "ĄąĘęĮįŲųǪǫ˛ÐðÞþĐđŊŋ«»„"},
}
_ESCAPES |= {c: _ESCAPES["„"].replace("„", c) for c in "\u2039\u203a\u201a"}
_EVERYWHERE = re.compile(r"[ -~À-ĥ]")  # what is left of these after the escapes is in every font

# pdfLaTeX stops at a character that no package has declared. This prints its code point instead.
_FALLBACK = (
    r"\providecommand{\anychar}[2]{\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else{[U+#2]}\fi\fi}%"
)


def escaped(text: str) -> str:
    def character(c: str) -> str:
        return _ESCAPES.get(c) or (c if _EVERYWHERE.match(c) else rf"\anychar{{{c}}}{{{ord(c):04X}}}")

    code = "".join(map(character, unicodedata.normalize("NFC", text)))
    code = re.sub(r"([-',])(?=\1)", r"\1{}", code)  # so that -- is not set as a dash
    return re.sub(r"^-(?=\d)", "$-$", code)


def with_definitions(code: str) -> str:
    """With what it needs in order to compile."""
    return f"{_FALLBACK}\n{code}" if r"\anychar{" in code else code
