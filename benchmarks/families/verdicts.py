"""How often the audit cries wolf, and how often it finds and names a problem that was planted."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import leastwise as lw
from benchmarks.datasets import Floats
from benchmarks.harness import Row, Setting, Workload, met

if TYPE_CHECKING:
    from leastwise.audit.examine import Audit

FITS = 400  # of each kind
MOST_FALSE_ALARMS, FEWEST_FOUND = 0.05, 0.9
Random = np.random.Generator


@dataclass
class Case:
    """A table whose target is `mean + noise`, and how to fit it. The audit must say `words` in the check `culprit`."""

    columns: dict[str, Any]
    terms: list[str]
    mean: Floats
    noise: Floats
    options: dict[str, Any] = field(default_factory=dict)
    culprit: str = ""
    words: str = ""

    def but(self, **changes: Any) -> "Case":
        return Case(**vars(self) | changes)

    def audit(self) -> "Audit":
        table = self.columns | {"y": self.mean + self.noise}
        with warnings.catch_warnings(action="ignore"):
            return lw.examine(lw.fit(table, f"y ~ {' + '.join(self.terms)}", **self.options), table)


def predictor(rng: Random, n: int) -> Floats:
    """Symmetric, skewed, whole, or with a pile at zero."""
    shapes = (
        rng.normal(18, 4, n),
        rng.uniform(0, 10, n).round(1),
        rng.lognormal(0, 0.5, n),
        rng.poisson(4, n),
        rng.integers(18, 100, n),
        rng.integers(1, 6, n),
        rng.gamma(3, 10, n) * (rng.random(n) < 0.7),
    )
    return shapes[rng.integers(len(shapes))].astype(float)


def standardised(x: Floats) -> Floats:
    return (x - x.mean()) / x.std()


def cross_section(rng: Random, fewest: int = 30) -> Case:
    """Up to six columns, with effects from none to overwhelming, and perhaps a factor and columns that are unused."""
    n = int(np.exp(rng.uniform(np.log(fewest), np.log(2_000))))
    columns = {f"x{j}": predictor(rng, n) for j in range(rng.integers(1, 7))}
    mean = 10 + sum(standardised(x) * rng.choice([0, 3, 8, 20]) / n**0.5 for x in columns.values())
    terms = list(columns)
    if n > 100 and rng.random() < 0.4:
        levels = rng.integers(0, rng.choice([2, 4, 12]), n)
        columns["kind"], mean = np.char.add("k", levels.astype(str)), mean + rng.normal(size=12)[levels] / 2
        terms.append("kind")
    columns |= {"site": rng.integers(0, 15, n), "visits": rng.poisson(20, n)}
    return Case(columns, terms, mean, rng.normal(size=n))


def panel(rng: Random, units: int, periods: int, by_unit: float = 0, by_period: float = 0) -> Case:
    """`by_unit` and `by_period` are the sizes of the parts of x and of the noise that such rows share."""
    unit, period = np.divmod(np.arange(units * periods), periods)
    if rng.random() < 0.5:
        shuffled = rng.permutation(len(unit))
        unit, period = unit[shuffled], period[shuffled]
    x, noise = (
        rng.normal(size=len(unit))
        + by_unit * rng.normal(size=units)[unit]
        + by_period * rng.normal(size=periods)[period]
        for _ in range(2)
    )
    columns = {"x0": x, "x1": predictor(rng, len(x)), "firm": unit, "year": 1990 + period}
    return Case(columns, ["x0", "x1"], rng.choice([0, 0.2, 1]) * x, noise)


def series(rng: Random, persistence: float) -> Case:
    from scipy.signal import lfilter

    x, noise = lfilter([1], [1, -persistence], rng.normal(size=(2, rng.integers(120, 800))))
    return Case({"x0": x}, ["x0"], 0.5 * x, noise)


def treated(rng: Random, units: int, count: int) -> Case:
    """Differences in differences, with `count` units treated in the later periods."""
    case = panel(rng, units, 6)
    case.columns["post"] = 1.0 * ((case.columns["firm"] < count) & (case.columns["year"] > 1992))
    mean = rng.normal(size=units)[case.columns["firm"]] + case.columns["post"] / 2
    return case.but(terms=["post", "C(firm)", "C(year)"], mean=mean, options={"cluster": "firm"})


def uneven(rng: Random) -> Case:
    case = cross_section(rng, 250)
    case.columns["x0"] = x = rng.normal(size=len(case.noise))
    return case.but(terms=["x0"], mean=x, noise=case.noise * (np.exp(x / 2) if rng.random() < 0.5 else 0.3 + abs(x)))


def bent(rng: Random) -> Case:
    case = cross_section(rng, 100)
    return case.but(mean=case.mean + rng.uniform(0.6, 1.5) * standardised(standardised(case.columns["x0"]) ** 2))


# Sound fits.


def heavy_tails(rng: Random) -> Case:
    case = cross_section(rng, 100)
    n = len(case.noise)
    return case.but(noise=rng.standard_t(5, n) if rng.random() < 0.5 else rng.gamma(2, size=n))


def weighted(rng: Random) -> Case:
    case = cross_section(rng)
    case.columns["w"] = weights = rng.uniform(0.2, 5, len(case.noise))
    return case.but(noise=case.noise / weights**0.5, options={"weights": "w"})


def unit_dummies(rng: Random) -> Case:
    case = panel(rng, rng.integers(30, 60), rng.integers(2, 9), by_unit=1)
    return case.but(terms=[*case.terms, "C(firm)"], options={"cluster": "firm"} if rng.random() < 0.5 else {})


def absorbed(rng: Random) -> Case:
    case = panel(rng, rng.integers(40, 100), rng.integers(2, 9), by_unit=1)
    return case.but(terms=["x0", "x1 | firm + year"], options={"cluster": "firm"} if rng.random() < 0.5 else {})


def modelled_curve(rng: Random) -> Case:
    case = bent(rng)
    return case.but(terms=[*case.terms, "I(x0^2)"])


def experiment(rng: Random) -> Case:
    """Doses far apart, which are no codes."""
    doses = np.array([[0, 1, 2, 10], [0, 5, 25, 100], [-1, 0, 1, 2], [1, 3, 6, 12]][rng.integers(4)], float)
    dose = doses.repeat(rng.integers(6, 60))
    return Case({"x0": dose}, ["x0"], standardised(dose) * rng.choice([0, 1]), rng.normal(size=len(dose)))


def binary_target(rng: Random) -> Case:
    case = cross_section(rng, 200)
    chance = np.clip(0.5 + 0.1 * standardised(case.columns["x0"]), 0, 1)
    return case.but(mean=0 * chance, noise=1.0 * (rng.random(len(chance)) < chance), options={"errors": "HC1"})


SOUND: dict[str, Callable[[Random], Case]] = {
    "cross-section": cross_section,
    "heavy or skewed noise": heavy_tails,
    "weights": weighted,
    "unequal variance, HC3": lambda rng: uneven(rng).but(options={"errors": "HC3"}),
    "modelled curve": modelled_curve,
    "experiment": experiment,
    "binary target": binary_target,
    "independent panel": lambda rng: panel(rng, rng.integers(20, 100), rng.integers(3, 15)),
    "right clusters": lambda rng: panel(rng, rng.integers(50, 150), 8, by_unit=1).but(options={"cluster": "firm"}),
    "unit dummies": unit_dummies,
    "absorbed effects": absorbed,
    "many treated": lambda rng: treated(rng, 40, rng.integers(12, 25)),
    "Newey-West": lambda rng: series(rng, rng.uniform(0.2, 0.6)).but(options={"errors": "Newey-West"}),
}


# Planted problems.


def coded(rng: Random) -> Case:
    case = cross_section(rng, 60)
    code, n = rng.choice([-999, -200, -99, 999, 9999, -9999]), len(case.noise)
    rows, where = rng.choice(n, max(3, int(n * rng.uniform(0.01, 0.1))), replace=False), rng.integers(3)
    if where != 0:
        case.columns["x0"][rows] = code
    if where != 1:
        case.mean[rows], case.noise[rows] = code, 0
    return case.but(culprit="missing_codes", words=f"na_values={code}")


def influential(rng: Random) -> Case:
    """Up to five rows, far out in x and off the line, that move its slope by some four to ten standard errors."""
    case = cross_section(rng, 100)
    n = len(case.noise)
    case.columns["x0"] = x = rng.normal(size=n)
    rows = rng.choice(n, rng.integers(1, 6), replace=False)
    x[rows] = rng.uniform(3, 6) + rng.normal(size=len(rows)) / 4
    case.noise[rows] += max(8, rng.uniform(5, 10) * np.sqrt(x @ x) / x[rows].sum())
    return case.but(terms=["x0"], mean=rng.choice([0, 2]) * x, culprit="outliers", words=str(rows[0]))


def twins(rng: Random) -> Case:
    case = cross_section(rng)
    case.columns["twin"] = standardised(case.columns["x0"]) + rng.normal(size=len(case.noise)) * rng.uniform(
        0.005, 0.05
    )
    return case.but(terms=[*case.terms, "twin"], culprit="collinearity", words="'twin'")


def interaction(rng: Random) -> Case:
    case = cross_section(rng, 150)
    case.columns["other"] = other = predictor(rng, len(case.noise))
    mean = case.mean + rng.uniform(0.5, 1) * standardised(other) * standardised(case.columns["x0"])
    return case.but(terms=[*case.terms, "other"], mean=mean, culprit="curvature", words="x0:other")


def ignored_groups(rng: Random, **options: Any) -> Case:
    case = panel(rng, rng.integers(40, 150), rng.integers(10, 16), by_unit=rng.uniform(0.8, 1.5))
    return case.but(options=options, culprit="clusters", words="within 'firm'")


def shared_shocks(rng: Random) -> Case:
    case = panel(rng, rng.integers(40, 80), rng.integers(20, 40), by_period=1)
    return case.but(options={"cluster": "firm"}, culprit="clusters", words="within 'year'")


def few_clusters(rng: Random) -> Case:
    case = panel(rng, rng.integers(2, 8), rng.integers(20, 80), by_unit=0.5)
    return case.but(options={"cluster": "firm"}, culprit="clusters", words="too few")


PLANTED: dict[str, Callable[[Random], Case]] = {
    "code for missing": coded,
    "influential rows": influential,
    "curve": lambda rng: bent(rng).but(culprit="curvature", words="'x0'"),
    "unequal variance": lambda rng: uneven(rng).but(culprit="variance", words="HC3"),
    "autocorrelation": lambda rng: series(rng, rng.uniform(0.45, 0.85)).but(culprit="autocorrelation", words="Newey"),
    "random walks": lambda rng: series(rng, 1).but(
        options={"errors": "Newey-West"}, culprit="autocorrelation", words="changes"
    ),
    "interaction": interaction,
    "collinearity": twins,
    "no clusters": ignored_groups,
    "wrong clusters": lambda rng: ignored_groups(rng, cluster="year"),
    "shared shocks": shared_shocks,
    "few clusters": few_clusters,
    "few treated": lambda rng: treated(rng, rng.integers(20, 50), rng.integers(1, 4)).but(
        culprit="clusters", words="'post' rests on"
    ),
}


class Outcome(NamedTuple):
    shape: str
    seed: int
    right: bool
    verdict: list[str]


def study(shapes: dict[str, Callable[[Random], Case]], fits: int, first_seed: int = 0) -> Iterator[Outcome]:
    """A sound fit must be called sound. A planted problem must fail its own check, in words that point to it."""
    for seed in range(first_seed, first_seed + fits):
        shape = list(shapes)[seed % len(shapes)]
        case = shapes[shape](np.random.default_rng(seed))
        audit = case.audit()
        check = audit.checks.get(case.culprit)
        right = check.status == "problem" and case.words in check.sentence() if check else audit.status == "sound"
        yield Outcome(shape, seed, right, audit.verdict)


def verdicts(setting: Setting) -> Iterator[Row]:
    fits = max(setting.rows(FITS), len(SOUND))
    alarms = sum(not outcome.right for outcome in study(SOUND, fits)) / fits
    found = sum(outcome.right for outcome in study(PLANTED, fits)) / fits
    title = f"Audit of {fits} sound fits, false alarms"
    yield Row(title, ours=f"{alarms:.1%}", target=f"{MOST_FALSE_ALARMS:.0%}", result=met(alarms <= MOST_FALSE_ALARMS))
    title = f"Audit of {fits} planted problems, found and named"
    yield Row(title, ours=f"{found:.1%}", target=f"{FEWEST_FOUND:.0%}", result=met(found >= FEWEST_FOUND))


WORKLOADS = [Workload("audit-verdicts", verdicts)]
