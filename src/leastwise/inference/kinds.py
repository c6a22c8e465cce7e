"""The kinds of standard error by name: from an estimator's arguments, and in a saved file."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.prepare import RowOptions, prepare
from leastwise.design.design import Role
from leastwise.errors import OptionError, choose
from leastwise.inference.clustered import Clustered
from leastwise.inference.heteroskedastic import HC
from leastwise.inference.newey_west import MAX_LAGS, NeweyWest
from leastwise.inference.sandwich import Classical, Errors, Sandwich
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import Archive, checked
from leastwise.store.fields import Codec, Named, Sizes

_KINDS: dict[str, Errors] = {
    errors.kind: errors for errors in (Classical(), HC(0), HC(1), HC(2), HC(3), NeweyWest(), Clustered())
}


class ErrorOptions(RowOptions, total=False):
    """What every estimator with standard errors takes by keyword. `lw.fit` describes them."""

    errors: str | None
    cluster: Values
    lags: int | None


class RegressionOptions(ErrorOptions, total=False):
    intercept: bool


class ErrorChoice(NamedTuple):
    errors: Errors
    roles: dict[Role, Values]  # the columns that they need, for `prepare`
    second_pass: str  # the option that makes them read the rows again, if any
    rest: dict[str, Any]  # the options that are not about errors


def choose_errors(options: Mapping[str, Any], default: str = "classical") -> ErrorChoice:
    """Take the options that are about standard errors out of an estimator's."""
    rest = dict(options)
    name, cluster, lags = rest.pop("errors", None), rest.pop("cluster", None), rest.pop("lags", None)
    kind = default if name is None else name if name == "classical" else choose("errors", name, _KINDS)
    if cluster is not None and kind not in ("classical", "HC1", "CR1"):
        raise OptionError(f"Clustered errors are CR1, and do not combine with errors={kind!r}. Give one or the other.")
    if cluster is None and kind == "CR1":
        raise OptionError("errors='CR1' needs the clusters. Name their column with cluster=.")
    errors = _errors_named(kind if cluster is None else "CR1", lags)
    option = "cluster" if cluster is not None else "" if kind == "classical" else f"errors={kind}"
    return ErrorChoice(errors, {Role.CLUSTER: cluster}, option, rest)


def _errors_named(kind: str, lags: int | None) -> Errors:
    if lags is None:
        return _KINDS[kind]
    if kind != "Newey-West":
        raise OptionError('lags applies only to errors="Newey-West".')
    if not (isinstance(lags, int | np.integer) and 0 <= lags <= MAX_LAGS):
        raise OptionError(f"lags={lags!r} must be a whole number from 0 to {MAX_LAGS:,}.")
    return NeweyWest(int(lags))


def prepare_regression(
    data: Data, target: Values, options: Mapping[str, Any], default: str = "classical"
) -> tuple[Dataset, Errors]:
    """`prepare` for an estimator that takes `RegressionOptions`, and its kind of errors."""
    errors, roles, second_pass, rest = choose_errors(options, default)
    return prepare(data, target, roles=roles, second_pass=second_pass, **rest), errors


class SandwichCodec(Codec):
    """It follows the whitener, whose columns are its coordinates."""

    def write(self, name: str, value: Sandwich, archive: Archive) -> None:
        kind = {"kind": value.errors.kind, "lags": value.errors.lags}
        archive.header[name] = {"label": value.label, "freedom": value.freedom, **kind}
        archive.arrays.update(meat=value.meat, blind=value.blind)

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Sandwich:
        header, rank = archive.header[name], sizes["absorbed"] + sizes["directions"]
        meat = archive.array("meat", sizes.get("equations", sizes["targets"]), rank, rank)
        errors = _errors_named(header["kind"], header["lags"])
        label, freedom = checked(header["label"], str), checked(header["freedom"], int)
        return Sandwich(meat, archive.array("blind", rank, None), errors, label, freedom)


SavedSandwich = Annotated[Sandwich | None, SandwichCodec(), Named("errors")]
