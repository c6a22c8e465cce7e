"""Groups of options that several commands share."""

import sys
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.terminal import say, say_json
from leastwise.data.files import ReadOptions
from leastwise.display.report import Report, frame_grid
from leastwise.display.text import printable

Flag = Annotated[bool, Parameter(negative=())]


@dataclass(frozen=True, kw_only=True)
class Where(ReadOptions):
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then read the files."""


Reading = Annotated[Where | None, Parameter(name="*", group="Reading files")]


def source(path: str | list[str], reading: Where | None) -> Any:
    """Rows from files or, for "-", from standard input."""
    options = dict(vars(reading or Where()))
    return lw.read(sys.stdin.buffer if path in ("-", ["-"]) else path, client=options.pop("scheduler"), **options)


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Showing:
    json: Flag = False
    """Print the result as JSON, at full precision."""
    full: Flag = False
    """List every term, however many screens it takes."""
    level: float = 0.95
    """The coverage of confidence intervals (default 0.95)."""
    anova: Flag = False
    """Add the analysis of variance by term."""
    vif: Flag = False
    """Add variance inflation factors."""
    test: tuple[str, ...] = ()
    """Test a hypothesis such as 'a = b', or a whole term. Repeat it for more tests."""

    def show(self, fit: Any) -> None:
        if not hasattr(fit, "summary"):
            return say_json(fit.to_dict()) if self.json else say(printable(repr(fit)))
        targets = fit.targets
        extras: dict[str, Any] = {"vif": fit.vif()} if self.vif else {}
        if self.anova:
            extras |= {"anova" if len(targets) == 1 else f"anova of {name}": fit.anova(target=name) for name in targets}
        tests = [(name, fit.test(text, target=name)) for name in targets for text in self.test]
        if self.json:
            limits = dict(zip(("lower", "upper"), fit.confidence_interval(self.level), strict=True))
            tested = {"tests": [{"target": name, **vars(test)} for name, test in tests]} if tests else {}
            return say_json(fit.to_dict() | limits | extras | tested)
        lines = [f"{name}, {test}" if len(targets) > 1 else str(test) for name, test in tests]
        grids = [frame_grid(frame, title) for title, frame in extras.items()]
        return say(Report([*fit.summary(self.level, full=self.full).parts, *grids, lines]))
