"""Whether the standard errors allow for the way in which rows are related: by group, or by being neighbours."""

import re
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.audit.check import UNLIKELY, Check
from leastwise.design.blocks import compact
from leastwise.design.design import Role
from leastwise.design.formula import quote
from leastwise.display.numbers import number
from leastwise.display.text import named
from leastwise.errors import DataError
from leastwise.inference.clustered import FEW_CLUSTERS, TOO_FEW_CLUSTERS
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock, FittedRows
from leastwise.models.least_squares.diagnostics.survey import Survey
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.distributions import f_tail, normal_tails
from leastwise.numerics.extended import Floats, Indices
from leastwise.sources.source import Request
from leastwise.sources.table import Kind, Levels

MOST_ROWS = 300_000  # that are searched for groups
_MOST_TERMS = 10
_MOST_COLUMNS = 200
_PROBED = 2_048  # rows that show whether a column holds whole numbers
_MOST_CODES = 3_000_000  # rows times columns
_FEWEST_GROUPS, _FEWEST_NAMED_GROUPS = 8, 5
_CHANCE = 0.005  # for all columns and terms together
_UNDERSTATED = 1.2  # the ratio of a clustered standard error to the one shown
_CORRELATION = 0.2
_FORGOTTEN = 0.35  # the correlation that may be left at the first lag that Newey-West leaves out
_IDENTIFIER = re.compile(
    r"(?i:(^|[^a-z])(id|nr|no|code|fips|zip|firm|company|state|country|county|city|village|district|region|school|"
    r"class|site|subject|patient|person|household|family|unit|group|cluster|batch|year|quarter|month|wave)s?$)|"
    r"[a-z]I[dD]$|^[a-z]{1,8}_?(id|code)$"
)

Codes = NDArray[np.integer[Any]]


class GroupColumn(NamedTuple):
    """A column that may put the rows in groups. Rows that lack it count as one group."""

    codes: Codes
    labels: list[str]


class GroupedScores(NamedTuple):
    """The first rows of the fit. A score is a row's part in a term's error, in classical standard errors."""

    places: Indices
    scores: Floats  # a column for each of those terms
    sensitivities: Floats  # the same without the residual
    errors: Floats
    clusters: list[GroupColumn]  # the fit's own
    others: dict[str, GroupColumn]

    @staticmethod
    def of(fitted_rows: FittedRows, places: Indices) -> "GroupedScores | None":
        """None if nothing puts the rows in groups."""
        fit, places, names = fitted_rows.fit, places[:_MOST_TERMS], _grouping_columns(fitted_rows)
        count = len(fit.layout.design.clusters)
        if not (len(places) and (names or count)):
            return None
        loadings = fitted_rows.loadings(places.tolist()) / fit.solution.unit_errors[places]
        blocks, rows = [], 0
        for block in replace(fitted_rows, also_read=tuple(names)).map(partial(_read_block, loadings, names)):
            blocks.append(block)
            if (rows := rows + len(block[1])) >= MOST_ROWS:
                break
        sensitivities, errors, levels = zip(*blocks, strict=True)
        sensitivity, error = np.concatenate(sensitivities), np.concatenate(errors) / fit.sigma
        groupings = [_united(parts) for parts in zip(*levels, strict=True)]
        others = dict(zip(names, groupings[count:], strict=True))
        return GroupedScores(places, sensitivity * error[:, None], sensitivity, error, groupings[:count], others)


def _grouping_columns(fitted_rows: FittedRows) -> list[str]:
    """The columns, in the formula or not, that hold text, dates or whole numbers. Likely identifiers come first."""
    source, design = fitted_rows.source, fitted_rows.fit.layout.design
    scales = (*design.formula.targets, design.weights, design.counts, *design.clusters)
    excluded = {name for factor in scales if factor for name in factor.columns}
    amounts = {name for factor in design.factors if not factor.categorical for name in factor.columns}
    excluded |= {name for name in amounts if not _IDENTIFIER.search(name)}
    excluded |= {name for name, column in source.schema.items() if column.counter or column.sparse}
    usable = (name for name, column in source.schema.items() if column.kind not in (Kind.UNUSABLE, Kind.BOOLEAN))
    names = list(islice((name for name in usable if name not in excluded), _MOST_COLUMNS))
    numeric = tuple(name for name in names if source.schema[name].kind is Kind.NUMBER)
    fractional = set()
    try:
        for table in islice(source.tables(Request(numeric, rows=_PROBED)), 1) if numeric else ():
            fractional = {name for name in numeric if (np.modf(table.numbers(name)[:_PROBED])[0] ** 2 > 0).any()}
    except DataError:  # a bad cell in a column that the fit never read must not stop its audit
        fractional = {name for name in numeric if not _IDENTIFIER.search(name)}
    names = [name for name in names if name not in fractional]
    names.sort(key=lambda name: (not _IDENTIFIER.search(name), name in numeric))
    return names[: _MOST_CODES // min(fitted_rows.fit.n, MOST_ROWS)]


def _read_block(loadings: Floats, names: list[str], fitted_block: FittedBlock) -> tuple[Floats, Floats, list[Levels]]:
    block, roots = fitted_block.block, np.sqrt(fitted_block.counts)
    others = [Levels(block.select(codes), labels) for codes, labels in map(block.table.levels, names)]
    levels = [*(block.levels[factor] for factor in fitted_block.design.clusters), *others]
    return fitted_block.rows.times(loadings) * roots[:, None], fitted_block.errors * roots, levels


def _united(parts: tuple[Levels, ...]) -> GroupColumn:
    index: dict[str, int] = {}
    recoded = [np.array([index.setdefault(key, len(index)) for key in (*labels, "")])[codes] for codes, labels in parts]
    codes, present = compact(np.concatenate(recoded), len(index))
    labels = list(index)
    return GroupColumn(codes, [labels[i] for i in present])


def _sums(codes: Codes, values: Floats) -> Floats:
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def _is_measurement(grouping: GroupColumn, errors: Floats) -> bool:
    """Whether whole numbers are amounts, such as ages: then rows with adjacent values are alike too."""
    order = np.lexsort((grouping.labels, list(map(len, grouping.labels))))
    sums, sizes = np.bincount(grouping.codes, errors)[order], np.bincount(grouping.codes)[order].astype(float)
    within = (sums @ sums - errors @ errors) / (sizes @ (sizes - 1))
    adjacent = sums[1:] @ sums[:-1] / (sizes[1:] @ sizes[:-1])
    return bool(within > 0 and adjacent > within * max(0.4, 2 / len(sums) ** 0.5))


class _Understatement(NamedTuple):
    ratio: float  # of the standard error that allows for the column to the one shown
    p: float
    column: str
    groups: int
    place: int
    one_way: float  # the standard error if clustered by that column alone


def _understatement(fit: LeastSquares, grouped: GroupedScores, name: str) -> _Understatement:
    """Compare each term's variance with and without the products of scores that share a group but no cluster.

    Flipping the scores' signs at random gives the sum of those products a known variance, and a chi-square's skew.
    """
    from scipy.special import gammaincc

    codes, size = grouped.others[name].codes, len(grouped.others[name].labels)
    cells, group_of_cell, within_clusters = grouped.scores, codes, grouped.scores
    if grouped.clusters:
        own = grouped.clusters[0].codes
        pairs, cell_codes = np.unique(own.astype(np.int64) * size + codes, return_inverse=True)
        cells, group_of_cell = _sums(cell_codes, grouped.scores), pairs % size
        within_clusters = _sums(own, grouped.scores)
    allowed = np.square(within_clusters).sum(axis=0) + 1e-300
    by_group, squares = np.square(_sums(group_of_cell, cells)).sum(axis=0), _sums(group_of_cell, cells**2)
    total = allowed + by_group - squares.sum(axis=0)

    classical = fit.sigma * fit.solution.unit_errors[grouped.places]
    share = np.square(grouped.sensitivities).sum(axis=0) + 1e-300  # of the information that lies in these rows
    shown = np.nan_to_num(fit.std_error[grouped.places] / classical) ** 2 * share
    expected = np.maximum(allowed, shown)
    second, third = ((squares**power).sum(axis=0) + 1e-100 for power in (2, 3))
    spread = np.sqrt(2 * np.maximum(second - (cells**4).sum(axis=0), 1e-12 * second)) * expected / allowed
    freedom = np.maximum(second**3 / third**2, 1.0)
    statistic = np.maximum(freedom + (total - expected) / spread * np.sqrt(2 * freedom), 0.0)
    p = gammaincc(freedom / 2, statistic / 2) * len(statistic)
    if not grouped.clusters:
        p = np.minimum(p, _moulton(grouped, codes))
    ratios = np.sqrt(np.maximum(total, 0.0) / np.where(shown > 0, shown, np.inf))
    best = int(np.argmax(ratios * (p < _CHANCE)))
    one_way = classical[best] * np.sqrt(by_group[best] / share[best] * size / (size - 1))
    return _Understatement(float(ratios[best]), float(p[best]), name, size, int(grouped.places[best]), float(one_way))


def _moulton(grouped: GroupedScores, codes: Codes) -> Floats:
    """For each term that an effect shared by a group's rows would harm, the p-value of that effect; else one.

    With few groups the residuals' means show it far more surely than the scores do.
    """
    sizes, errors = np.bincount(codes).astype(np.float64), grouped.errors
    sums, freedom = np.bincount(codes, errors), len(errors) - len(sizes)
    between = sums @ (sums / sizes)
    within = max(float(errors @ errors - between), 1e-12) / freedom
    correlation = (sums @ sums - errors @ errors) / (sizes @ (sizes - 1)) / np.mean(errors**2)
    grouping = np.square(_sums(codes, grouped.sensitivities)).sum(axis=0)
    inflation = 1 + correlation * (grouping / (np.square(grouped.sensitivities).sum(axis=0) + 1e-300) - 1)
    # Ten times stricter than it looks, since unequal variance between groups also spreads their means.
    p = 10 * f_tail(between / len(sizes) / within, len(sizes), freedom)
    return np.where(inflation >= 2, p, 1.0)


def clusters(fitted_rows: FittedRows, grouped: GroupedScores | None, places: Indices) -> Check:
    """Are the errors related within groups that the fit ignores, and are its own clusters enough?"""
    fit, tried = fitted_rows.fit, []
    factors = {factor.column for factor in (*fit.layout.design.categorical, *fit.layout.design.groupings)}
    for name, grouping in grouped.others.items() if grouped else ():
        assert grouped
        is_named = _IDENTIFIER.search(name)
        is_number = fitted_rows.source.schema[name].kind is Kind.NUMBER and name not in factors
        sizes = np.bincount(grouping.codes).astype(np.float64)
        # A few large levels of an unnamed column are an omitted term, and too few to cluster by.
        enough = len(sizes) >= _FEWEST_NAMED_GROUPS if is_named else sizes.sum() ** 2 >= _FEWEST_GROUPS * sizes @ sizes
        if not enough or len(sizes) > 0.8 * sizes.sum():
            continue
        if is_named or not (is_number and _is_measurement(grouping, grouped.errors)):
            tried.append(_understatement(fit, grouped, name))
    ignored = [own for own in tried if own.ratio >= _UNDERSTATED and own.p * len(tried) < _CHANCE]
    figures: dict[str, Any] = {"tried": [own.column for own in tried], "column": None}
    texts, advice = [], ""
    if few := _too_few(fit, grouped, places):
        texts, advice, figures = [few.text], few.advice, figures | dict(few.figures)
    if ignored:
        # Of several columns that do nearly as well, the one with the most groups gives the surest errors.
        largest = max(own.ratio for own in ignored)
        worst = max(
            ignored, key=lambda own: (own.ratio > 0.8 * largest, bool(_IDENTIFIER.search(own.column)), own.groups)
        )
        text, advice = _ignored_groups(fit, worst)
        texts = [text, *texts]
        figures |= {
            "column": worst.column,
            "term": fit.terms[worst.place],
            "std_error": worst.one_way,
            "ratio": worst.ratio,
        }
    if texts:
        return Check("clusters", "problem", " ".join(texts), advice, figures)
    texts = ["There are enough clusters behind each term of interest."] * bool(fit.layout.design.clusters)
    texts += [f"No correlation that matters was found within {named(figures['tried'], 3)}."] if tried else []
    if not texts:
        return Check("clusters", "skipped", "No column puts the rows in enough groups to cluster by.", "", figures)
    return Check("clusters", "fine", " ".join(texts), "", figures)


def _ignored_groups(fit: LeastSquares, found: _Understatement) -> tuple[str, str]:
    own, shown = [factor.name for factor in fit.layout.design.clusters], fit.std_error[found.place]
    column, term = named([found.column]), named([fit.terms[found.place]])
    alone = not own or (found.one_way >= _UNDERSTATED * shown and fit.df_tests + 1 < found.groups)
    text = f"The errors are correlated within {column} ({found.groups:,} groups), which "
    text += f"clustering by {named(own)} does" if own else "the standard errors do"
    text += f" not allow for. Clustered by {column if alone else 'both'}, the standard error of {term} is about "
    text += f"{number(found.one_way if alone else found.ratio * shown, 2)}, not {number(shown, 2)}."
    advice = f"Fit with cluster={found.column if alone else [own[0], found.column]!r}"
    if own:
        return text, advice + (f", or with cluster={[own[0], found.column]!r}." if alone else ".")
    advice += " and errors='CR2'" * (found.groups < 5 * FEW_CLUSTERS)
    design = fit.layout.design
    if any(found.column in factor.columns for factor in (*design.factors, *design.groupings)):
        return text, f"{advice}."
    return text, f"{advice}. To compare rows only within a group, also absorb it, as in y ~ x | {quote(found.column)}."


def _too_few(fit: LeastSquares, grouped: GroupedScores | None, places: Indices) -> Check | None:
    if fit.effective_clusters is None or not len(places):
        return None
    counts = np.fmin(fit.effective_clusters[places].round(1), fit.df_tests + 1)
    corrected = fit.estimates.errors.needs_cluster_rows or fit.p_bootstrap is not None
    short = counts < (TOO_FEW_CLUSTERS if corrected else FEW_CLUSTERS)
    if not short.any():
        return None
    count, place = float(counts.min()), int(places[counts.argmin()])
    term, figures = named([fit.terms[place]]), {"term": fit.terms[place], "effective_clusters": count}
    total = len(grouped.clusters[0].labels) if grouped and len(grouped.clusters) == 1 else 0
    total = total if fit.n <= MOST_ROWS else 0
    text = f"{term} rests on about {count:.2g} effective clusters"
    if count < 1.5:
        text = f"{term} rests on one cluster"
        if grouped and total and place in grouped.places:
            codes, labels = grouped.clusters[0]
            shares = np.bincount(codes, grouped.sensitivities[:, grouped.places.tolist().index(place)] ** 2)
            text += f", {named([labels[shares.argmax()]])},"
    text = f"{text} of {total:,}" if total else text.rstrip(",")
    text += ", which is too few: its standard error and p-value cannot be trusted."
    if others := [fit.terms[other] for other in places[short] if other != place]:
        text += f" The same goes for {named(others)}."
    advice = "Fit with errors='CR2' or 'CR3', or with bootstrap=9999."
    if count < TOO_FEW_CLUSTERS:
        advice = "No kind of standard error mends that. Get more clusters in which the term varies"
        advice += ", or use a permutation test over the clusters." if fit.df_tests + 1 >= 2 * FEW_CLUSTERS else "."
    return Check("clusters", "problem", text, advice, figures)


def autocorrelation(fit: LeastSquares, survey: Survey, grouped: GroupedScores | None) -> Check:
    name, (steps, rises, falls) = "autocorrelation", survey.order.totals
    if fit.layout.design.counts:
        return Check(name, "skipped", "Rows with counts have no order.")
    if not (rises and falls) and not fit.r2 > 0.99:  # a steady trend with little noise may only ever rise
        return Check(name, "skipped", "The rows are sorted by the target, so their order says nothing.")
    squares = survey.sums.spread[0, 1]
    correlation = float(1 - (steps + np.square(survey.order.ends[0]).sum()) / (2 * squares))
    # Fitting a mean to each run of T rows gives their residuals a correlation of -1/T.
    excess = correlation if correlation > 0 else min(correlation + 1 - fit.df_residual / fit.n, 0.0)
    p = float(normal_tails(excess * np.sqrt(fit.df_residual)))
    figures = {"durbin_watson": float(steps / squares), "correlation": correlation, "p": p}
    size = f"(correlation {round(correlation, 2) + 0.0:.2f})"
    if p >= UNLIKELY and Role.TIME in fit.layout.design.roles:
        text = "The rows' own order shows none, but the standard errors follow time=, which may order them otherwise."
        return Check(name, "skipped", text, "", figures)
    if p >= UNLIKELY or abs(excess) < _CORRELATION:
        how = "no more than chance allows" if p >= UNLIKELY else "too little to matter"
        return Check(name, "fine", f"Neighbouring rows' errors are related {how} {size}.", "", figures)

    text, errors = (
        f"Neighbouring rows have {'similar' if correlation > 0 else 'opposite'} errors {size}",
        fit.estimates.errors,
    )
    if errors.lags is not None and correlation > 0 and correlation ** (errors.lags + 1) > _FORGOTTEN:
        text += f", which last longer than the {errors.lags} lags that the standard errors allow for."
        advice = "Series that wander or trend look related when they are not. Fit their changes, or use more lags."
        return Check(name, "problem", text, advice, figures)
    if grouped and grouped.clusters:
        if not _related_across_clusters(grouped):
            return Check(name, "fine", f"{text}, but not in a way that the clusters leave out.", "", figures)
        text += ", and they lie in different clusters, so the standard errors do not allow for that."
        return Check(name, "problem", text, "Cluster by whatever neighbouring rows share.", figures)
    if errors.allows_correlation:
        return Check(name, "fine", f"{text}. The standard errors are of a kind that allows for that.", "", figures)
    text += f", so the standard errors may be too {'small' if correlation > 0 else 'large'}."
    if grouped and (column := _column_of_runs(grouped)):
        advice = f"It is rows with the same {named([column])} that are alike, so fit with cluster={column!r}."
        return Check(name, "problem", text, advice, figures | {"column": column})
    in_time = "fit their changes, since series that wander look related when they are not"
    in_time = in_time if correlation > 0.9 else "use errors='Newey-West'"
    advice = f"For rows in time order, {in_time}. For rows in groups, cluster by the group."
    return Check(name, "problem", text, f"{advice} If they were only sorted by outcome, ignore this.", figures)


def _column_of_runs(grouped: GroupedScores) -> str | None:
    """A column whose groups lie in runs of rows, and at whose edges the correlation of neighbours breaks off."""
    products, found = grouped.errors[1:] * grouped.errors[:-1], {}
    for name, (codes, labels) in grouped.others.items():
        edges = codes[1:] != codes[:-1]
        in_runs = len(labels) >= _FEWEST_GROUPS and edges.sum() == len(labels) - 1 and edges.mean() < 0.6
        if in_runs and products[edges].mean() < products[~edges].mean() / 3:
            found[name] = len(labels)
    return max(found, key=found.__getitem__, default=None)


def _related_across_clusters(grouped: GroupedScores) -> bool:
    """Whether some term's scores are correlated between neighbours that share no cluster."""
    crossing = np.logical_and.reduce([codes[1:] != codes[:-1] for codes, _ in grouped.clusters])
    products = (grouped.scores[1:] * grouped.scores[:-1])[crossing]
    totals, spread = products.sum(axis=0), np.sqrt(np.square(products).sum(axis=0)) + 1e-300
    large = totals > _CORRELATION * np.square(_sums(grouped.clusters[0].codes, grouped.scores)).sum(axis=0) / 2
    return bool((large & (normal_tails(totals / spread) * len(totals) < UNLIKELY)).any())
