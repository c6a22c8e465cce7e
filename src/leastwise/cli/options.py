"""Groups of options that several commands share."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import leastwise as lw
from leastwise.cli.terminal import say, say_json
from leastwise.display.report import Report, frame_grid
from leastwise.display.text import printable
from leastwise.errors import OptionError
from leastwise.sources.files import ReadOptions
from leastwise.store.atomic import StrPath, refuse_overwriting

if TYPE_CHECKING:
    from leastwise.results.model import Model

Flag = Annotated[bool, Parameter(negative=())]
Surplus = Annotated[str, Parameter(show=False)]


@dataclass(frozen=True, kw_only=True)
class FileOptions(ReadOptions):
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then read the files."""


Reading = Annotated[FileOptions | None, Parameter(name="*", group="Reading files")]


def source(path: str | list[str], reading: FileOptions | None) -> Any:
    """Rows from files or, for "-", from standard input."""
    options = dict(vars(reading or FileOptions()))
    return lw.read(sys.stdin.buffer if path in ("-", ["-"]) else path, client=options.pop("scheduler"), **options)


def refuse_surplus(surplus: tuple[str, ...], example: str) -> None:
    """What the shell makes of a glob or a formula without quotes. `example` starts with the command's name."""
    if surplus:
        raise OptionError(
            f"{example.split()[0]} takes 2 arguments, but got {2 + len(surplus)}. Put a glob or a formula in quotes, "
            f"as in: leastwise {example}"
        )


def files_of(data: str | None, rows: Any) -> list[StrPath]:
    """Those that the rows come from. Standard input may be a file too."""
    return ["/dev/stdin"] if data == "-" else list(rows.paths)


def check_outputs(inputs: Iterable[StrPath], **outputs: Path | None) -> None:
    """Before the long work: each option's file can be written, and is neither an input nor another's."""
    given, inputs = {name: path for name, path in outputs.items() if path}, list(inputs)
    for name, path in given.items():
        refuse_overwriting(path, inputs)
        if name == "save":
            from leastwise.store.archive import require_replaceable

            require_replaceable(path)
        if name == "plot" and path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise OptionError(f"Cannot draw into {str(path)!r}. End its name in .png, .svg or .pdf.")
        if os.path.isdir(path) or not os.path.isdir(path.parent):
            raise OptionError(f"Cannot write {str(path)!r}. Name a file in a folder that exists and can be written.")
    for (first, one), (second, other) in combinations(given.items(), 2):
        if os.path.realpath(one) == os.path.realpath(other):
            raise OptionError(f"--{first} and --{second} would both write {str(one)!r}. Give each its own file.")


def refuse(owner: str, **options: object) -> None:
    """An option that was given and would have no effect is an error."""
    for name, value in options.items():
        if value is not None and value is not False and value != ():
            raise OptionError(f"--{name.replace('_', '-')} applies only to {owner}. Leave it out.")


def pairs(option: str, texts: Iterable[str]) -> dict[str, float]:
    """From options such as a=1."""
    try:
        return {name.strip(): float(value) for name, value in (text.rsplit("=", 1) for text in texts)}
    except ValueError:
        raise OptionError(f"--{option} takes a name, an equals sign and a number, as in --{option} a=1.") from None


@Parameter(name="*", group="Rows")
@dataclass(frozen=True, kw_only=True)
class Selecting:
    where: str | None = None
    """Use only the rows that pass a test, such as "year >= 2000 & region == 'north'"."""
    missing: Literal["drop", "indicator"] = "drop"
    """Drop incomplete rows (default), or keep them with an indicator."""


@Parameter(name="*", group="Rows")
@dataclass(frozen=True, kw_only=True)
class Weighing(Selecting):
    weights: str | None = None
    """A column of precision weights."""
    counts: str | None = None
    """A column that says how often each row is repeated."""


@Parameter(name="*", group="Standard errors")
@dataclass(frozen=True, kw_only=True)
class Inferring:
    errors: str | None = None
    """classical, HC0 to HC3, CR1 to CR3, Newey-West or Driscoll-Kraay. By default, the model's own."""
    lags: int | None = None
    """The lags of Newey-West or Driscoll-Kraay errors."""
    time: str | None = None
    """The column that orders the rows for Newey-West errors, or gives the periods for Driscoll-Kraay."""
    cluster: tuple[str, ...] = ()
    """A column to cluster the errors by. Give it twice for two."""
    bootstrap: int | None = None
    """Draws of the wild cluster bootstrap, such as 9999, for a second p-value."""


def keywords(*groups: Selecting | Inferring | None) -> dict[str, Any]:
    """The options of these groups that were given, as the Python functions take them."""
    return {name: value for group in groups if group for name, value in vars(group).items() if value not in (None, ())}


def refuse_errors(owner: str, inferring: Inferring | None) -> None:
    refuse(
        owner,
        **{name: value for name, value in keywords(inferring).items() if (name, value) != ("errors", "classical")},
    )


@Parameter(name="*", group="Penalty")
@dataclass(frozen=True, kw_only=True)
class Penalising:
    penalty: Literal["ridge", "lasso", "elastic-net"] | None = None
    """Shrink the coefficients."""
    alpha: float | None = None
    """The penalty's strength. By default, cross-validation chooses it."""
    l1_ratio: float | None = None
    """The lasso's share of an elastic net (default 0.5)."""
    folds: str | None = None
    """How many folds (default 10) or, for ridge, loo to leave out one row at a time."""
    rule: Literal["min", "1se"] | None = None
    """Take the least held-out error (default), or the largest alpha within one standard error of it."""
    groups: str | None = None
    """A column whose rows stay together in a fold."""
    forward: Annotated[bool | None, Parameter(negative=())] = None
    """For time series: score each stretch of rows by a fit to the rows before it."""
    seed: int | None = None
    """The seed of the folds (default 0)."""
    standardize: bool | None = None
    """Whether the penalty is on standardised terms (default: it is)."""
    nonnegative: Annotated[bool | None, Parameter(negative=())] = None
    """Hold every coefficient but the intercept at or above zero."""
    penalty_factor: tuple[str, ...] = ()
    """A multiple of the penalty for one term, as in age=0. Repeat it for more."""

    def arguments(self) -> dict[str, Any]:
        """As the Python functions take them; empty without a penalty."""
        given = {name: value for name, value in vars(self).items() if value is not None and value != ()}
        if not given.pop("penalty", None):
            refuse("a fit with --penalty", **dict.fromkeys(given, True))
            return {}
        if self.penalty != "elastic-net":
            refuse("--penalty elastic-net", l1_ratio=self.l1_ratio)
        if self.folds and self.folds.isdecimal():
            given["folds"] = int(self.folds)
        if given.pop("penalty_factor", None):
            given["penalty_factors"] = pairs("penalty-factor", self.penalty_factor)
        return {"alpha": "cv", "l1_ratio": {"ridge": 0, "lasso": 1}.get(str(self.penalty), 0.5)} | given


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Printing:
    json: Flag = False
    """Print the result as JSON, at full precision."""
    full: Flag = False
    """Print everything, however many screens it takes."""

    def print(self, result: Any) -> None:
        say_json(result.to_dict()) if self.json else say(result.summary(full=self.full))


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Testing(Printing):
    level: float = 0.95
    """The coverage of confidence intervals (default 0.95)."""
    hypothesis: tuple[str, ...] = ()
    """Test a hypothesis such as 'a = b', or a whole term. Repeat it for more tests."""
    estimate: tuple[str, ...] = ()
    """Estimate an expression of terms, such as 'a + a:b' or 'exp(a)'. Repeat it for more."""
    effects: Flag = False
    """Add the average marginal effects. For more choices, see the command effects."""

    def show(
        self, fit: "Model", tables: Mapping[str, Any] = {}, more: Mapping[str, Any] = {}, rows: Any = None
    ) -> None:
        """The summary, then `tables`, which are frames by title, the tests, and `more` results that print."""
        from leastwise.results.inferential import Inferential

        if self.effects:
            if rows is None or not rows.repeatable:
                raise OptionError(
                    "--effects reads the rows again. Save the model, and run: leastwise effects MODEL DATA"
                )
            tables = {**tables, "effects": lw.marginal_effects(fit, rows, level=self.level)}
        limits, tests, estimates = {}, [], []
        if isinstance(fit, Inferential):
            limits = dict(zip(("lower", "upper"), fit.confidence_interval(self.level), strict=True))
            tests = [(name, fit.test(text, target=name)) for name in fit.equations for text in self.hypothesis]
            estimates = [
                (name, fit.estimate(text, self.level, target=name)) for name in fit.equations for text in self.estimate
            ]
        else:
            refuse("a fit with standard errors", test=self.hypothesis, estimate=self.estimate)
        if self.json:
            asked: dict[str, list[Any]] = {"tests": tests, "estimates": estimates}
            tested = {key: [{"target": name, **vars(one)} for name, one in own] for key, own in asked.items() if own}
            others = {name: result and result.to_dict() for name, result in more.items()}
            return say_json({**fit.to_dict(), **limits, **tables, **tested, **others})
        several = len(tests) + len(estimates) > len(self.hypothesis) + len(self.estimate)
        lines = [f"{name}, " * several + str(one) for name, one in [*tests, *estimates]]
        grids = [frame_grid(frame, title) for title, frame in tables.items()]
        report = Report([*fit.summary(self.level, full=self.full).parts, *grids, lines])
        return say("\n\n".join(map(str, [report, *filter(None, more.values())])))


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Showing(Testing):
    hypothesis: Annotated[tuple[str, ...], Parameter(alias="--test")] = ()
    """Test a hypothesis such as 'a = b', or a whole term. Repeat it for more tests."""
    anova: Flag = False
    """Add the analysis of variance by term."""
    vif: Flag = False
    """Add variance inflation factors."""

    def show_model(self, fit: "Model", rows: Any = None) -> None:
        from leastwise.results.inferential import Inferential

        tables: dict[str, Any] = {}
        if self.vif:
            if not isinstance(fit, lw.Fit):
                return refuse("a least-squares fit", vif=self.vif)
            tables = {"vif": fit.vif()}
        if self.anova:
            if not isinstance(fit, Inferential):
                return refuse("a fit with standard errors", anova=self.anova)
            for name in fit.equations:
                tables["anova" if len(fit.equations) == 1 else f"anova of {name}"] = fit.anova(target=name)
        return self.show(fit, tables, rows=rows)


def show_moments(moments: "lw.Moments", json: bool) -> None:
    say_json(moments.to_dict()) if json else say(printable(repr(moments)))
