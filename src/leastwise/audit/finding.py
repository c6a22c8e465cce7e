"""What one check concludes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from leastwise.display.text import shortened

LEVEL = 0.95  # a term is significant if its interval of this coverage excludes zero
UNLIKELY = 0.001  # a departure counts only if chance would give it less often than this, and it is large as well


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["fine", "problem", "skipped"]
    text: str  # what was seen
    advice: str = ""  # what to do about a problem
    figures: Mapping[str, Any] = field(default_factory=dict)

    def sentence(self) -> str:
        return f"{self.text} {self.advice}".strip()


def named(terms: Sequence[str], most: int = 4) -> str:
    """Terms as a sentence lists them."""
    names = [repr(shortened(term, 60)) for term in terms[:most]]
    names += [f"{len(terms) - most:,} more"] * (len(terms) > most)
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
