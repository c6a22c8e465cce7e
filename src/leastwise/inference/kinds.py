"""The kinds of standard error by name: from an estimator's arguments, and in a saved file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.dataset.prepare import RowOptions, prepare
from leastwise.design.design import Role
from leastwise.errors import OptionError, choose
from leastwise.inference.clustered import Clustered
from leastwise.inference.heteroskedastic import HC
from leastwise.inference.newey_west import MAX_LAGS, DriscollKraay, NeweyWest
from leastwise.inference.sandwich import Classical, Errors, Sandwich
from leastwise.inference.wild_bootstrap import FEWEST_DRAWS, MOST_DRAWS
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import Archive, checked
from leastwise.store.fields import Codec, Named, Sizes

_KINDS: dict[str, Errors] = {
    errors.kind: errors
    for errors in (Classical(), *map(HC, range(4)), *map(Clustered, (1, 2, 3)), NeweyWest(), DriscollKraay())
}


class ErrorOptions(RowOptions, total=False):
    """What every estimator with standard errors takes by keyword. `lw.fit` describes them."""

    errors: str | None
    cluster: Values
    lags: int | None
    time: Values
    bootstrap: int | None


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
    time, draws = rest.pop("time", None), rest.pop("bootstrap", None)
    if name is cluster is lags is time is draws is None and default == "classical":  # small fits notice the checks
        return ErrorChoice(_KINDS[default], {}, "", rest)
    kind = default if name is None else name if name == "classical" else choose("errors", name, _KINDS)
    if cluster is not None and (name is None or kind in ("classical", "HC1")):
        kind = "CR1"
    errors = _errors_named(kind, lags)
    if cluster is not None and not isinstance(errors, Clustered):
        raise OptionError(
            f"Clustered errors are CR1, CR2 or CR3, and do not combine with errors={kind!r}. Give one or the other."
        )
    if cluster is None and isinstance(errors, Clustered):
        raise OptionError(f"errors={kind!r} needs the clusters. Name their column with cluster=.")
    if time is not None and not isinstance(errors, NeweyWest | DriscollKraay):
        raise OptionError('time applies only to errors="Newey-West" and "Driscoll-Kraay". Choose one, or leave it out.')
    if time is None and isinstance(errors, DriscollKraay):
        raise OptionError("errors='Driscoll-Kraay' needs the periods. Name their column with time=.")
    option = "cluster" if cluster is not None else "" if kind == "classical" else f"errors={kind}"
    roles = {Role.CLUSTER: cluster, Role.TIME: time}
    return ErrorChoice(errors if draws is None else _bootstrapped(errors, draws), roles, option, rest)


def _bootstrapped(errors: Errors, draws: int) -> Errors:
    if not isinstance(errors, Clustered):
        raise OptionError("bootstrap is the wild cluster bootstrap, and needs the clusters. Name them with cluster=.")
    if not (isinstance(draws, int | np.integer) and FEWEST_DRAWS <= draws <= MOST_DRAWS):
        raise OptionError(
            f"bootstrap={draws!r} must be a number of draws from {FEWEST_DRAWS} to {MOST_DRAWS:,}, such as 9999."
        )
    return replace(errors, bootstrap=int(draws))


def _errors_named(kind: str, lags: int | None) -> Errors:
    errors = _KINDS[kind]
    if lags is None:
        return errors
    if not isinstance(errors, NeweyWest | DriscollKraay):
        raise OptionError('lags applies only to errors="Newey-West" and "Driscoll-Kraay".')
    if not (isinstance(lags, int | np.integer) and 0 <= lags <= MAX_LAGS):
        raise OptionError(f"lags={lags!r} must be a whole number from 0 to {MAX_LAGS:,}.")
    return replace(errors, lags=int(lags))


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
        archive.header[name] = {"label": value.label, "freedom": value.freedom, "draws": value.draws, **kind}
        arrays = {
            "meat_factor": value.factor,
            "effective_clusters": value.effective_clusters,
            "term_freedom": value.term_freedom,
            "p_bootstrap": value.p_bootstrap,
        }
        archive.arrays.update({key: own for key, own in arrays.items() if own is not None})
        archive.arrays.update(meat=value.meat, blind=value.blind)

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Sandwich:
        header, rank = archive.header[name], sizes["absorbed"] + sizes["directions"]
        meat = archive.array("meat", sizes.get("equations", sizes["targets"]), rank, rank)
        errors = _errors_named(header["kind"], header["lags"])
        label, freedom = checked(header["label"], str), checked(header["freedom"], int)

        def optional(key: str, *shape: int) -> Any:
            return archive.array(key, *shape) if key in archive.arrays else None

        return Sandwich(
            meat,
            archive.array("blind", rank, None),
            errors,
            label,
            freedom,
            optional("meat_factor", *meat.shape),
            optional("effective_clusters", sizes["parameters"]),
            optional("term_freedom", sizes["parameters"]),
            optional("p_bootstrap", sizes["parameters"], len(meat)),
            checked(header.get("draws", 0), int),
        )


SavedSandwich = Annotated[Sandwich | None, SandwichCodec(), Named("errors")]
