"""The linear MMSE estimator: all at once, and step by step."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import leastwise as lw
from benchmarks.harness import Answer, Contender, Row, Setting, Workload, race


def states(mean: Any, cov: Any, loglik: float) -> Answer:
    """At fifty steps. The numbers are offset, so that agreement is absolute."""
    every = max(len(mean) // 50, 1)
    values = np.r_[mean[::every].ravel(), cov[::every].ravel()]
    return {"loglik": loglik} | {str(at): value + np.copysign(1, value) for at, value in enumerate(values)}


def kalman(setting: Setting) -> Iterator[Row]:
    """The peer is asked for the states and their covariances, and for nothing else that it could leave out."""
    from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

    rng, steps = np.random.default_rng(0), setting.rows(200_000)
    transition, observation = 0.95 * np.linalg.qr(rng.normal(size=(4, 4)))[0], rng.normal(size=(2, 4))
    process_cov, noise_cov = np.cov(rng.normal(size=(4, 12))), np.cov(rng.normal(size=(2, 12)))
    y = np.where(rng.random((steps, 2)) < 0.05, np.nan, rng.normal(size=(steps, 2)))
    peer = kalman_smoother.KalmanSmoother(
        2, 4, design=observation, transition=transition, selection=np.eye(4), state_cov=process_cov, obs_cov=noise_cov
    )
    peer.bind(y)
    peer.initialize_known(np.zeros(4), np.eye(4))
    peer.set_smoother_output(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)

    def model() -> Any:
        return lw.signal.Kalman(transition, observation, process_cov, noise_cov, np.zeros(4), np.eye(4))

    def ours(run: Any) -> Contender:
        return Contender("leastwise", run, lambda found: states(found.mean, found.cov, found.loglik))

    filtering = Contender(
        "statsmodels",
        lambda: peer.filter(conserve_memory=kalman_filter.MEMORY_NO_SMOOTHING),
        lambda found: states(found.filtered_state.T, found.filtered_state_cov.T, found.llf),
    )
    smoothing = Contender(
        "statsmodels", peer.smooth, lambda found: states(found.smoothed_state.T, found.smoothed_state_cov.T, found.llf)
    )
    shape = f"4 states, 2 outputs, {steps:,} steps, 5% missing"
    yield race(f"Filter, {shape}", filtering, ours(lambda: model().filter(y)), 3, setting)
    yield race(f"Smoother, {shape}", smoothing, ours(lambda: model().smooth(y)), 3, setting)


def lmmse(setting: Setting) -> Iterator[Row]:
    """The peer neither checks the covariances nor gives the error's variance."""
    cov = np.cov(np.random.default_rng(0).normal(size=(701, 2000)))
    xx, xy, yy = cov[:-1, :-1].copy(), cov[:-1, -1].copy(), cov[-1, -1]

    def answer(weights: Any) -> Answer:
        return {str(at): weight for at, weight in enumerate(weights)}

    peer = Contender("np.linalg.solve", lambda: np.linalg.solve(xx, xy), answer)
    yield race("700 inputs", peer, Contender("leastwise", lambda: lw.lmmse(xx, xy, yy).weights, answer), 0.33, setting)


WORKLOADS = [Workload("kalman", kalman, ("statsmodels",)), Workload("lmmse", lmmse)]
