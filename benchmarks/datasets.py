"""The data that the families share."""

import os
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / (os.environ.get("LEASTWISE_REFERENCE") or "../shared/reference")
PENGUINS = ROOT / "examples" / "penguins.csv"
PENGUINS_FORMULA = "body_mass_g ~ flipper_length_mm + species + sex"


def regression(rows: int, columns: int) -> tuple[Floats, Floats]:
    """Independent Gaussian columns, in row-major order, and a target with standard normal slopes and noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    return X, 1 + X @ rng.standard_normal(columns) + rng.standard_normal(rows)


def correlated(rows: int, columns: int) -> Floats:
    """Standard normal columns with a correlation of 0.7 between neighbours."""
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    return np.random.default_rng(0).standard_normal((rows, columns)) @ np.linalg.cholesky(0.7**lags).T


def names(columns: int) -> list[str]:
    return [f"x{j}" for j in range(columns)]


def as_frame(X: Floats, y: Floats) -> pl.DataFrame:
    return pl.DataFrame(X, schema=names(X.shape[1]), orient="row").with_columns(y=y)


def regression_file(folder: Path, rows: int, columns: int, suffix: str) -> Path:
    """`regression` as a CSV with six decimals or as Parquet, written only if it is not there yet."""
    path = folder / f"regression-{rows}x{columns}.{suffix}"
    if not path.exists():
        frame = as_frame(*regression(rows, columns))
        unfinished = path.with_name(f"{path.name}.part")  # or an interrupted run would leave a short file for reuse
        if suffix == "csv":
            frame.write_csv(unfinished, float_precision=6)
        else:
            frame.write_parquet(unfinished)
        unfinished.replace(path)
    return path
