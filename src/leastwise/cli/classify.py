"""The command that fits classifiers."""

from pathlib import Path
from typing import Any, Literal

import leastwise as lw
from leastwise.cli.options import (
    Flag,
    Inferring,
    Penalising,
    Reading,
    Surplus,
    Testing,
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


def classify(
    data: str,
    target: str,
    /,
    *surplus: Surplus,
    method: Literal["logistic", "least-squares"] = "logistic",
    positive: str | None = None,
    firth: Flag = False,
    intercept: bool = True,
    threshold: float | None = None,
    test: str | None = None,
    save: Path | None = None,
    plot: Path | None = None,
    weighing: Weighing | None = None,
    inferring: Inferring | None = None,
    testing: Testing | None = None,
    penalising: Penalising | None = None,
    reading: Reading = None,
) -> None:
    """Fit a classifier, and print its summary and how well it does.

    Args:
        data: A file, a folder, a quoted glob, or - for CSV on standard input.
        target: A formula such as 'sex ~ a + b', or a column of classes to explain by all the others.
        method: logistic (default; softmax for more than two classes) or least-squares.
        positive: Of two classes, the one to model. By default, the second in order.
        firth: Firth's correction, which gives finite estimates when two classes are separated.
        intercept: Whether the model has an intercept (default: it has).
        threshold: The probability from which the positive class is predicted (default 0.5).
        test: A file of other rows to judge the fit on. By default it is judged on the training rows.
        save: Write the model to this file.
        plot: Draw ROC, calibration and the decision boundary into this PNG, SVG or PDF file.
    """
    from leastwise.design.where import where_rows

    refuse_surplus(surplus, "classify 'parts/*.csv' 'y ~ a + b'")
    penalty = (penalising or Penalising()).arguments()
    refuse("leastwise fit", nonnegative=penalty.pop("nonnegative", None))
    rows = source(data, reading)
    judged = source(test, reading) if test else rows
    check_outputs([*files_of(data, rows), *files_of(test, judged)], save=save, plot=plot)
    if plot and not judged.repeatable:
        raise OptionError("--plot reads the rows again, which needs a file. Give one as the data or as --test.")
    shared = {"positive": positive, "intercept": intercept, **keywords(weighing)}
    fit: Any
    if method == "logistic":
        fit = lw.logistic(rows, target, firth=firth, **keywords(inferring), **shared, **penalty)
    else:
        if penalty and penalty.pop("l1_ratio"):
            raise OptionError("The least-squares classifier takes only --penalty ridge.")
        tuning = {name: True for name in penalty if name not in ("alpha", "standardize", "folds", "seed")}
        refuse("logistic regression", firth=firth, **tuning)
        refuse_errors("logistic regression", inferring)
        fit = lw.linear_classifier(rows, target, **shared, **penalty)
    if shares := isinstance(fit, lw.GeneralisedLinear):
        refuse("a target of classes", threshold=threshold, test=test, plot=plot)
    if save:
        fit.save(save)
    if not test:
        judged = where_rows(rows, fit.layout.design.where)
    verdict = fit.evaluate(judged, threshold=threshold) if (judged.repeatable or test) and not shares else None
    if plot:
        fit.plot(judged, plot)
    (testing or Testing()).show(fit, more={"evaluation": verdict}, rows=rows)
