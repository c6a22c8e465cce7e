"""The command that fits linear models."""

from pathlib import Path
from typing import Any

import leastwise as lw
from leastwise.cli.many_fits import Repeating, fit_many
from leastwise.cli.options import (
    Inferring,
    Penalising,
    Reading,
    Showing,
    Surplus,
    Weighing,
    check_outputs,
    files_of,
    keywords,
    refuse,
    refuse_errors,
    refuse_surplus,
    source,
)
from leastwise.errors import OptionError


def fit(
    data: str,
    target: str,
    /,
    *surplus: Surplus,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    quantile: tuple[float, ...] = (),
    huber: bool = False,
    intercept: bool = True,
    rank: int | None = None,
    save: Path | None = None,
    plot: Path | None = None,
    weighing: Weighing | None = None,
    inferring: Inferring | None = None,
    penalising: Penalising | None = None,
    repeating: Repeating | None = None,
    showing: Showing | None = None,
    reading: Reading = None,
) -> None:
    """Fit a linear model, by least squares, with a family or robustly, and print its summary.

    Args:
        data: A CSV, TSV, Excel, Parquet or Arrow file; a folder or a quoted glob; saved moments; or - for CSV on
            standard input.
        target: A formula such as 'y ~ a + log(b)', or a column to explain by all the others.
        family: Fit a generalised linear model: gaussian, binomial, poisson, negative-binomial, gamma or tweedie.
        link: identity, log, logit, probit, cloglog, inverse or sqrt. By default, the family's own.
        power: For tweedie, the power of the mean that the variance grows as (default 1.5).
        theta: For negative-binomial, a known theta. By default it is estimated.
        quantile: Fit this quantile of the target, such as 0.5 for the median. Give it again for several.
        huber: Fit Huber's M-estimate, in which far rows count for less.
        intercept: Whether the model has an intercept (default: it has).
        rank: With several targets, the highest rank of the coefficients.
        save: Write the model to this file.
        plot: Draw the fit's plots into this PNG, SVG or PDF file.
    """
    refuse_surplus(surplus, "fit 'parts/*.csv' 'y ~ a + b'")
    refuse("a fit without --rank", plot=plot if rank is not None else None)
    penalty = (penalising or Penalising()).arguments()
    refuse("a fit with --family", **({} if family else {"link": link, "power": power, "theta": theta}))
    if quantile or huber:
        others = {"family": family, "rank": rank, "penalty": penalty or None, "plot": plot}
        refuse("a fit without --quantile or --huber", **others)
        refuse("a fit without --quantile", huber=huber and bool(quantile))
    rows = source(data, reading)
    shared = {"intercept": intercept, **keywords(weighing)}
    if repeating and repeating.is_wanted():
        refuse("a single fit", family=family, quantile=quantile, huber=huber, rank=rank, penalty=penalty or None)
        options = repeating, inferring or Inferring(), showing or Showing()
        return fit_many(data, rows, target, shared, *options, save, plot)
    check_outputs(files_of(data, rows), save=save, plot=plot)
    if plot and not (penalty or rows.repeatable):
        raise OptionError(f"--plot needs a second pass over the rows, and {rows.why_once}.")
    result: Any
    if family:
        refuse("least squares", rank=rank, nonnegative=penalty.pop("nonnegative", None))
        refuse("least squares, or a fit with --penalty", plot=None if penalty else plot)
        result = lw.glm(
            rows, target, family, link, power=power, theta=theta, **shared, **keywords(inferring), **penalty
        )
    elif quantile:
        result = lw.quantile_regression(rows, target, quantile, **shared, **keywords(inferring))
    elif huber:
        result = lw.huber(rows, target, **shared, **keywords(inferring))
    elif penalty:
        refuse_errors("a fit without a penalty", inferring)
        refuse("a fit without a penalty", rank=rank)
        result = lw.elastic_net(rows, target, **shared, **penalty)
    else:
        result = lw.fit(rows, target, **shared, **keywords(inferring), rank=rank)
    if plot and family:
        result.plot_path(plot)
    elif plot:
        result.plot(plot) if penalty else result.plot(rows, plot)
    if save:
        result.save(save)
    return (showing or Showing()).show_model(result, rows)
