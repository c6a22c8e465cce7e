"""What one check concludes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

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
