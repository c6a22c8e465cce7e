"""What every check of an audit returns. A problem must be both beyond chance and large enough to matter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

UNLIKELY = 0.001  # a departure counts only if chance would give it less often than this


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["fine", "problem", "skipped"]
    text: str  # what was found
    advice: str = ""  # what to do about a problem
    figures: Mapping[str, Any] = field(default_factory=dict)
    remark: str = ""  # no problem, but the verdict should mention it

    def sentence(self) -> str:
        return f"{self.text} {self.advice}".strip()


def joined(parts: Sequence[str], word: str = "and") -> str:
    """As a sentence lists them."""
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
