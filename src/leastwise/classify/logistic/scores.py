"""What needs each row's own score or leverage: robust covariances, and Firth's correction."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.classify.logistic.likelihood import Likelihood, Point, Value
from leastwise.classify.logistic.limits import probabilities
from leastwise.classify.logistic.maximum import Setup
from leastwise.classify.logistic.newton import Outcome, Settings, newton, run
from leastwise.classify.logistic.quadratic import inverse_root
from leastwise.classify.logistic.rows import Labelled
from leastwise.data.source import merge_in_order
from leastwise.linear.clusters import Groups, cluster_meat
from leastwise.linear.whitened import Parts, Rows, assembled
from leastwise.numerics.extended import Floats, Indices

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")

_MOST_VALUES = 2_000_000


class Chunk(NamedTuple):
    at: Indices  # among the block's rows
    rows: Rows  # the sparse columns by parameter, if there are any, and then the dense ones
    chances: Floats  # of the classes after the first
    misses: Floats  # the same, subtracted from one for the row's own class
    weights: Floats
    counts: Floats


def chunks(likelihood: Likelihood, theta: Floats, item: Labelled, width: int) -> Iterator[Chunk]:
    """`width` is the most values that will be made of a row."""
    from scipy.sparse import csr_array

    codes, step = item.recode(likelihood.classes)[item.codes], max(256, _MOST_VALUES // width)
    for start in range(0, len(codes), step):
        at = np.arange(start, min(start + step, len(codes)))
        raw = item.block if len(at) == len(codes) else item.block.take(at)
        block = likelihood.seen(raw)
        rows = Rows(block.dense.shifted(likelihood.block_shift)[:, likelihood.dense[0]])
        if block.sparse:
            places = likelihood.layout.places(block)[block.dense.width :][block.sparse.columns]
            entries = (block.sparse.values * (places >= 0), np.maximum(places, 0), block.sparse.starts)
            rows = Rows(rows.dense, csr_array(entries, (len(at), likelihood.width)))
        scores = rows.times(theta.T[_parameters(likelihood, 1)])
        chances = probabilities(likelihood.limits, likelihood.layout.design, raw, scores)[:, 1:]
        misses = (codes[at, None] == np.arange(1, len(theta) + 1)) - chances
        scales = (np.ones(len(at)) if own is None else own for own in (block.weights, block.counts))
        yield Chunk(at, rows, chances, misses, *scales)


def _parameters(likelihood: Likelihood, free: int) -> Indices:
    """The parameter of each column of a chunk's rows, or of its scores for so many classes."""
    width = likelihood.width
    dense = (np.arange(free)[:, None] * width + likelihood.dense[1]).ravel()
    return np.r_[np.arange(free * width * likelihood.coded), dense]


def _gathered(likelihood: Likelihood, free: int) -> Any:
    """The matrix that adds up the columns of each parameter."""
    from scipy.sparse import csr_array

    own = _parameters(likelihood, free)
    return csr_array((np.ones(len(own)), (own, np.arange(len(own)))), (free * likelihood.width, len(own)))


def _leverage(likelihood: Likelihood, chunk: Chunk, root: Floats) -> Floats:
    """For two classes, of one observation."""
    spread = np.square(chunk.rows.times(root[_parameters(likelihood, 1)])).sum(axis=1)
    return spread * chunk.weights * chunk.chances[:, 0] * (1 - chunk.chances[:, 0])


def _meat(likelihood: Likelihood, theta: Floats, root: Floats | None, power: float, item: Labelled) -> Parts:
    from scipy.sparse import hstack

    parts = []
    for chunk in chunks(
        likelihood, theta, item, len(theta) * len(likelihood.block_shift) if root is None else len(root)
    ):
        by = chunk.weights * (chunk.counts if item.cells else np.sqrt(chunk.counts))
        if root is not None:
            left = 1 - _leverage(likelihood, chunk, root)
            by = by / np.where(left > 1e-9, left, np.nan) ** power
        each = [chunk.rows.scaled(by * misses) for misses in chunk.misses.T]
        leading = hstack([own.leading for own in each], "csr") if likelihood.coded else None
        scores = Rows(np.hstack([own.dense for own in each]), leading)
        groups = Parts(Groups.of(codes[chunk.at], labels, scores, np.ones(len(by))) for codes, labels in item.cells)
        parts.append(groups or scores.gram())
    total = merge_in_order(parts)
    assert total is not None
    return total


def robust_covariance(setup: Setup, theta: Floats, root: Floats, kind: str, n: int, rank: int) -> tuple[Floats, str]:
    """Of the parameters, given a root of the classical one; and its name."""
    likelihood, power = setup.likelihood, {"HC2": 0.5, "HC3": 1.0}.get(kind, 0.0)
    sums = setup.rows.reduce(partial(_meat, likelihood, theta, root if power else None, power))
    if likelihood.layout.design.clusters:
        meat, kind, _ = cluster_meat(likelihood.layout.design, sums, n, max(n - rank, 1))
    else:
        meat = assembled(sums) * (n / max(n - rank, 1) if kind == "HC1" else 1.0)
    gather, bread = _gathered(likelihood, len(theta)), root @ root.T
    return bread @ (gather @ (gather @ meat).T) @ bread, kind


def embedded_root(setup: Setup, hessian: Floats) -> Floats:
    """A root of the inverse of the live parameters' Hessian, with a row for every parameter."""
    root = np.zeros(((len(setup.likelihood.classes) - 1) * setup.likelihood.width, len(setup.live)))
    root[setup.live] = inverse_root(hessian)
    return root


def _correction(likelihood: Likelihood, theta: Floats, root: Floats, item: Labelled) -> Parts:
    parts = []
    for chunk in chunks(likelihood, theta, item, len(root)):
        leverage, chance, rows = chunk.counts * _leverage(likelihood, chunk, root), chunk.chances[:, 0], chunk.rows
        by = leverage * (0.5 - chance)
        pull = np.concatenate([by @ own for own in rows[::-1] if own is not None])
        parts.append(Parts([pull, rows.scaled(np.sqrt(leverage * chance * (1 - chance))).gram()]))
    total = merge_in_order(parts)
    assert total is not None
    return total


def firth(setup: Setup) -> Outcome:
    """Maximise the likelihood times the root of the information's determinant. The value returned is the plain one."""
    likelihood, live = setup.likelihood, np.ix_(setup.live, setup.live)
    gather = _gathered(likelihood, 1)

    def plain(theta: Floats) -> tuple[Value, Floats]:
        value = likelihood.at(setup.rows, [Point(theta)])[0]
        assert value.hessian is not None
        return value, value.hessian

    def evaluate(points: list[Point]) -> list[Value]:
        value, hessian = plain(points[0].theta)
        root = embedded_root(setup, hessian[live])
        pull, gram = setup.rows.reduce(partial(_correction, likelihood, points[0].theta, root))
        # In units of each column's spread the root's diagonal is at least one, which keeps the loss positive.
        loss = value.loss + float(np.log(np.abs(root[setup.live].diagonal()) * units).sum())
        curvature = hessian + gather @ (gather @ assembled(gram)).T
        return [value._replace(loss=loss, pull=value.pull + gather @ pull, hessian=curvature)]

    units = np.sqrt(plain(np.zeros((1, likelihood.width)))[1].diagonal()[setup.live])
    outcome = run([newton(setup.start(), Settings(setup.live, setup.size(), 1e-10, 1000, finite=True))], evaluate)[0]
    value, hessian = plain(outcome.theta)
    return outcome._replace(value=value._replace(hessian=hessian[live]))
