"""Runs a function over blocks on all the cores that the process may use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

S = TypeVar("S")
T = TypeVar("T")

LIMIT_VARIABLES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _Blas:
    """Holds BLAS to one thread while any of our pools runs: its setting is shared by the whole process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.libraries: Any = None
        self.users = 0
        self.allowed: list[int] = []

    def _set(self, counts: list[int]) -> None:
        from threadpoolctl import OpenBLASController

        for library, count in zip(self.libraries, counts, strict=True):
            library.set_num_threads(count)
        # Recent releases would let only this thread change it again, and another may be the last to finish.
        if hasattr(OpenBLASController, "clear_controlling_thread"):
            OpenBLASController.clear_controlling_thread()

    @contextmanager
    def single(self) -> Iterator[int]:
        """Yield the number of threads that BLAS was allowed, which `threadpool_limits` sets; 0 if unknown."""
        with self.lock:
            if self.libraries is None:
                import scipy.linalg  # noqa: F401  # its own BLAS must be loaded to be found; numba loads it anyway
                from threadpoolctl import ThreadpoolController

                self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            if not self.users:
                self.allowed = [library.num_threads for library in self.libraries]
                self._set([1] * len(self.libraries))
            self.users += 1
        try:
            yield min(self.allowed, default=0)
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self._set(self.allowed)

    def after_fork(self) -> None:
        # The threads that held the lock and the limit do not exist in the child.
        if self.users:
            self._set(self.allowed)
        self.lock, self.users = threading.Lock(), 0


_blas = _Blas()
serial_blas = _blas.single  # for work outside a pass: how BLAS rounds depends on its number of threads
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas.after_fork)


_local = threading.local()


@contextmanager
def alone() -> Iterator[None]:
    """Keep this thread's work on this thread, as where a cluster has already given each core a task."""
    before, _local.alone = is_alone(), True
    try:
        with _blas.single():
            yield
    finally:
        _local.alone = before


def is_alone() -> bool:
    return getattr(_local, "alone", False)


def _thread_count(*limits: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    settings = (os.environ.get(name, "").partition(",")[0].strip() for name in LIMIT_VARIABLES)
    return min(limit for limit in (cores, *limits, *(int(s) for s in settings if s.isdecimal())) if limit)


def ordered_map(function: Callable[[S], T], items: Iterator[S], most: int = 0) -> Iterator[T]:
    """Like `map`, on threads, with few items in flight. The pool ends with the call, so a fork inherits none.

    `most` limits the threads, where the items are large enough for memory to grow with the cores.
    """
    head = list(islice(items, 2))
    if len(head) < 2:
        yield from map(function, head)
        return
    items = chain(iter(head), items)
    del head
    with _blas.single() as blas_threads:
        workers = _thread_count(blas_threads, most)
        if workers == 1 or is_alone():
            yield from map(function, items)
            return
        pool = ThreadPoolExecutor(workers, "leastwise", setattr, (_local, "alone", True))  # pools do not nest
        pending: deque[Future[T]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                while pending and (len(pending) > workers + 1 or pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
