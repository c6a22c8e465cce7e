"""Rewrites an older file's header and arrays as the current version has them. No other code knows of old files."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SMOOTHERS = ("conditional-mean", "knn", "kernel-regression", "mlp")


def upgrade_version_1(kind: str, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    if design := header.get("design"):
        clusters = design.pop("clusters")  # under a penalty, these were the groups of cross-validation
        design["roles"] = {"groups" if design.get("penalised") else "cluster": clusters} if clusters else {}
        design["where"] = ""
        # Whether times had a zone is unknown. As UTC, they go with new rows of either sort, as they used to.
        design["zones"] = {name: "UTC" for name, own in design["columns"].items() if own[0] in ("date", "datetime")}
    if kind in _SMOOTHERS:
        header["notes"] = []
    if "held_out_error" in arrays:
        (header["held_out_error"],) = arrays.pop("held_out_error").tolist()
    if kind == "least-squares" and header["errors"]:
        header["errors"] |= _errors_of(header["errors"]["label"])
    if kind == "logistic":
        _upgrade_logistic(header, arrays)
    if kind == "curve":
        _upgrade_curve(header, arrays)


def _errors_of(label: str) -> dict[str, Any]:
    """Version 1 kept only the printed name of the standard errors."""
    lags = re.match(r"Newey-West, (\d+)", label)
    return {"kind": label.partition(",")[0], "lags": lags and int(lags[1])}


def _estimates(coef: NDArray[Any], root: NDArray[Any], unknown: Any, variances: Any) -> dict[str, Any]:
    """The arrays of `Estimates`, for one equation."""
    return {
        "coef": coef[:, None],
        "std_error": np.sqrt(np.where(unknown | ~(variances >= 0), np.nan, variances))[:, None],
        "unknown": unknown,
        "root": root,
        "absorbed": np.empty(0, np.int64),
        "scale": np.empty(0),
        "offset": np.empty(0),
        "variance": np.ones(1),
    }


def _upgrade_logistic(header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    """It held the covariance itself. The standard errors now become the bread, and the correlations the meat."""
    header["shrinkage" if header["design"].get("penalised") else "estimates"] = True
    label, weights = header.pop("errors"), arrays["class_weights"]
    shares = weights / weights.sum() if header["design"]["intercept"] else np.full(len(weights), 1 / len(weights))
    header |= {"deviance": -2 * header["loglik"], "null_deviance": float(-2 * weights @ np.log(shares))}
    if "shrinkage" in header:
        return
    covariance, shift, matrix, beyond = (arrays[name] for name in ("covariance", "shift", "matrix", "beyond"))
    coef, variances, firsts = matrix + beyond, covariance.diagonal(), slice(None, None, len(shift))
    coef[0] -= shift @ matrix
    sizes = np.sqrt(np.where(variances > 0, variances, 1.0))
    root = np.diag(sizes)
    offset = root[firsts].flatten()
    root[firsts] += shift @ root.reshape(-1, len(shift), len(root))
    arrays |= _estimates(coef.T.ravel(), root, beyond.T.ravel() != 0, np.where(variances > 0, variances, np.nan))
    arrays |= {"offset": offset, "meat": (covariance / sizes / sizes[:, None])[None], "blind": root[:, :0]}
    header |= {"freedom": np.inf, "errors": {"label": label, "freedom": header["n"], **_errors_of(label)}}


def _upgrade_curve(header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    root, targets = arrays["root"], len(header["equations"])
    arrays |= _estimates(arrays["coef"], root, arrays["flags"].any(axis=0), np.square(root).sum(axis=1))
    freedom = header["n"] * targets - root.shape[1]
    header |= {"levels": {}, "freedom": float(freedom), "errors": None}
    if header["cost"] != "squared":
        header["errors"] = {"label": "HC1", "freedom": freedom, **_errors_of("HC1")}
        arrays |= {"meat": np.eye(root.shape[1])[None], "blind": np.empty((root.shape[1], 0))}
