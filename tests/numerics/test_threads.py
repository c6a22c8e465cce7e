"""The same bits however the work is spread, and good manners towards the rest of the process."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw
from leastwise.numerics.threads import LIMIT_VARIABLES, ordered_map
from leastwise.sources.source import watcher


def bits(shape=(90_000, 60)):
    rows = np.random.default_rng(10).random(shape)
    fit = lw.fit(rows[:, 1:], rows[:, 0])
    return fit.coef.tobytes() + fit.std_error.tobytes() + fit.predict(rows[:, 1:]).tobytes()


def threads_used():
    return set(ordered_map(lambda _: threading.get_ident(), iter(range(20))))


def blas_threads():
    return {library["filepath"]: library["num_threads"] for library in threadpool_info()}


@pytest.mark.parametrize("shape", [(90_000, 60), (3000, 150), (3000, 230), (3000, 500), (17_000, 330)])
def test_same_bits_for_any_thread_count(shape):
    first = bits(shape)
    with threadpool_limits(1):
        assert bits(shape) == first


@pytest.mark.parametrize("name", LIMIT_VARIABLES)
def test_limits_from_the_environment(name, monkeypatch):
    monkeypatch.setenv(name, "1")
    assert threads_used() == {threading.get_ident()}


def test_limits_from_threadpoolctl():
    with threadpool_limits(1):
        assert threads_used() == {threading.get_ident()}


def test_calls_from_several_threads():
    shapes = [(90_000, 60), (2000, 330)] * 3
    expected, before = [bits(shape) for shape in shapes[:2]] * 3, blas_threads()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bits, shapes)) == expected
    assert blas_threads() == before


def test_blas_is_released_by_whichever_thread_finishes_last():
    before, ours, theirs = blas_threads(), ordered_map(abs, iter(range(20))), ordered_map(abs, iter(range(20)))
    with ThreadPoolExecutor(1) as pool:
        next(ours)
        pool.submit(next, theirs).result()
        ours.close()
        pool.submit(theirs.close).result()
    assert blas_threads() == before


def test_a_pass_that_is_left_unfinished_does_not_hold_blas_back():
    before = blas_threads()
    results = ordered_map(abs, iter(range(20)))
    next(results)
    results.close()
    assert blas_threads() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork_in_the_middle_of_a_pass():
    expected, running = bits(), ordered_map(abs, iter(range(20)))
    next(running)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(bits).get(120) == expected
    running.close()


def test_ctrl_c_stops_a_pass(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    rows = np.broadcast_to(np.arange(30.0), (10**10, 30))  # hours of work
    before, threads = blas_threads(), threading.active_count()
    token = watcher.set(lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        lw.fit(rows, rows[:, 0])
    watcher.reset(token)
    assert (blas_threads(), threading.active_count()) == (before, threads)
