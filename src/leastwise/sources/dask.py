"""Dask as a source: each part is read where it lies, and only results travel."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from leastwise.errors import ClusterError
from leastwise.numerics.threads import alone
from leastwise.sources.arrays import VectorsSource
from leastwise.sources.files.watched import Stamps, Watched
from leastwise.sources.parts import Concatenation, Part, PartTable
from leastwise.sources.source import Mark, MemorySource, Request, Source, merge_in_order, watcher
from leastwise.sources.spelling import family
from leastwise.sources.table import Kind, Schema, Table
from leastwise.sources.views import Origins, View, mismatch

T = TypeVar("T")

_FAN_IN = 8
_LOCAL_BATCH = 8  # parts whose results are held at once where there are no workers to hold them
_CONNECT_SECONDS = 4


class Tasks(NamedTuple):
    """What makes each part's source on a worker. An opener is given its part of every input."""

    openers: Sequence[Callable[..., Source]]
    inputs: tuple[Any, ...] = ()
    split: Callable[[Any], Sequence[Any]] | None = None  # makes of the inputs a delayed tuple for each part


Planner = Callable[[Sequence[str]], Tasks]  # given the columns that will be read


def connect(client: Any) -> Any:
    """A Dask client, from one or from its scheduler's address."""
    try:
        from distributed import Client
    except ImportError:
        raise ClusterError(
            'Clusters need Dask. Install the extra: pip install ".[dask]" in leastwise\'s folder '
            '(leastwise[dask]), or pip install "dask[dataframe,distributed]".'
        ) from None
    if isinstance(client, Client):
        return client
    try:
        return Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise ClusterError(f"No Dask scheduler answers at {client!r} ({error}). Check the address.") from error


def limit_parsers(client: Any) -> None:
    """polars parses text on a pool of its own, with a thread for every core unless it is told before it loads."""

    def limit(dask_worker: Any) -> None:
        os.environ.setdefault("POLARS_MAX_THREADS", str(dask_worker.state.nthreads))

    with _failures(client):
        client.run(limit, on_error="ignore")


class DaskSource(Source):
    distributed = True

    def __init__(self, schema: Schema, tasks: Planner, lengths: Sequence[int | None], client: Any) -> None:
        """Without a client, Dask's current scheduler runs the tasks."""
        self.schema, self.tasks, self.client = schema, tasks, client
        self._lengths, self._marks = list(lengths), list[Mark]()
        self.stamps = Stamps([])
        self.length = None if None in lengths else sum(self.lengths())

    @staticmethod
    def of_files(files: Watched, parts: Sequence[Part], client: Any) -> "DaskSource":
        schema = files.schema
        tasks = Tasks([partial(Concatenation, [part], schema) for part in parts])
        cluster = DaskSource(schema, lambda _: tasks, [part.length for part in parts], client)
        cluster.paths, cluster.notes, cluster._marks = files.paths, files.notes, list(files.marks())
        cluster.stamps = files.stamps
        return cluster

    def marks(self) -> Sequence[Mark]:
        return self._marks

    def lengths(self) -> list[int]:
        """The rows in each part, which may take a pass to count."""
        if None in self._lengths:
            first = tuple(name for name, column in self.schema.items() if column.kind is not Kind.UNUSABLE)[:1]
            jobs = self._jobs(_reduce, operator.attrgetter("length"), Request(first, frozenset(first)), operator.add)
            self._lengths[:] = [count or 0 for count in self._results(jobs)]
        return [length or 0 for length in self._lengths]

    def viewed(self, origins: Origins, roles: Mapping[str, str]) -> "DaskSource":
        """With columns added or renamed. Each worker gets only its own rows of an added array."""
        shown = copy(self)
        shown.schema = View(self, origins, roles).schema
        added = {id(source): source for source, _ in origins.values() if source}
        for name, (source, _) in origins.items():
            if isinstance(source, MemorySource) and source.length != sum(self.lengths()):
                raise mismatch(roles[name], source.length, f"{sum(self.lengths()):,}")
        extras = [self._beside(source) for source in added.values()]
        places = {name: (list(added).index(id(of)) + 1 if of else 0, inner) for name, (of, inner) in origins.items()}

        def tasks(columns: Sequence[str]) -> Tasks:
            own = [origins[name][1] if name in origins else name for name in columns if name not in roles]
            each = [self.tasks(own), *extras]
            counts = [len(one.inputs) for one in each]
            groups = zip(*(one.openers for one in each), strict=True)
            openers = [partial(_view, list(zip(group, counts, strict=True)), places, roles) for group in groups]
            return Tasks(openers, tuple(value for one in each for value in one.inputs), each[0].split)

        shown.tasks = tasks
        return shown

    def _beside(self, source: Source) -> Tasks:
        if isinstance(source, DaskSource):
            return source.tasks(list(source.schema))
        assert isinstance(source, MemorySource)
        tables = (source.slice(start, stop - start) for start, stop in pairwise(accumulate(self.lengths(), initial=0)))
        return Tasks([partial(VectorsSource, _vectors(table, source.schema)) for table in tables])

    def _jobs(self, run: Callable[..., Any], function: Callable[..., Any], request: Request, *rest: Any) -> list[Any]:
        from dask.delayed import delayed

        tasks = self.tasks(request.columns)
        starts = accumulate(self.lengths() if request.positions else [0] * len(tasks.openers), initial=0)
        parts = tasks.split(tasks.inputs) if tasks.split else [()] * len(tasks.openers)
        # In a partial, the arguments are hidden from Dask, which would search them for tasks and hash them.
        return [
            delayed(partial(run, opener, start, function, request, *rest), "leastwise", False)(part)
            for opener, part, start in zip(tasks.openers, parts, starts, strict=False)
        ]

    def map(self, function: Callable[[Table], T], request: Request) -> Iterator[T]:
        for results in self._results(self._jobs(_map, function, request)):
            yield from results

    def tables(self, request: Request) -> Iterator[Table]:
        """Brings the rows here, a part at a time."""
        jobs = self._jobs(_map, lambda table: table, request._replace(positions=True))
        return self.stamps.around(table for job in jobs for table in next(self._computed([job])))

    def persisted(self, function: Callable[[Table], Any], request: Request) -> "DaskSource | None":
        if (client := self.client or _default_client()) is None:
            return None
        with _failures(client):
            kept = client.persist(self._jobs(_map, function, request))
        tasks = Tasks([_Kept] * len(kept), (None,), lambda _: [(part,) for part in kept])
        source = DaskSource(self.schema, lambda _: tasks, self._lengths, client)
        source.stamps = self.stamps
        return source

    def reduce(
        self, function: Callable[[Table], T], request: Request, merge: Callable[[T, T], T] = operator.add
    ) -> T | None:
        from dask.delayed import delayed

        jobs = self._jobs(_reduce, function, request, merge)
        join = delayed(partial(_join, merge), "leastwise-merge", False)
        while len(jobs) > 1:
            jobs = [join(*jobs[i : i + _FAN_IN]) for i in range(0, len(jobs), _FAN_IN)]
        return next(iter(list(self._results(jobs))), None)  # to the end, where the files are checked

    def _results(self, jobs: list[Any]) -> Iterator[Any]:
        return self.stamps.around(self._computed(jobs))

    def _computed(self, jobs: list[Any]) -> Iterator[Any]:
        client = self.client or _default_client()
        if client is None:
            from dask.base import compute

            for first in range(0, len(jobs), _LOCAL_BATCH):
                yield from compute(*jobs[first : first + _LOCAL_BATCH])
            return
        with _failures(client):
            futures = client.compute(jobs)[::-1]
        report = watcher.get()
        while futures:
            future = futures.pop()
            while True:
                with _failures(client), suppress(TimeoutError):
                    failure = future.exception(0.25)
                    result = None if failure else future.result()
                    break
                if report:
                    report(1 - (len(futures) + 1) / len(jobs) if len(jobs) > 1 else None)
            if failure:
                with _failures(client):
                    raise failure
            yield result


class _Kept(Source):
    def __init__(self, results: list[Any]) -> None:
        self.results = results

    def tables(self, request: Request) -> Iterator[Any]:
        return iter(self.results)


def _default_client() -> Any:
    from dask.base import get_scheduler

    return getattr(get_scheduler(), "__self__", None)


@contextmanager
def _failures(client: Any) -> Iterator[None]:
    from concurrent.futures import CancelledError

    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    lost = "The connection to the Dask scheduler is lost. Start it again, and make a new client."
    if client.status != "running":
        raise ClusterError(lost)
    try:
        yield
    except KilledWorker as error:
        raise ClusterError("Workers keep dying on one part. Give them more memory, or use smaller parts.") from error
    except Exception as error:  # in older releases, a closed client raises a bare Exception
        if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
            raise ClusterError(lost) from error
        raise


def _vectors(table: Table, schema: Schema) -> dict[str, Any]:
    def vector(name: str) -> Any:
        if family(schema[name].kind) is not Kind.TEXT:
            return table.numbers(name)
        codes, labels = table.levels(name)
        return np.array([*labels, None], object)[codes]

    return {name: vector(name) for name in schema}


def _view(
    openers: list[tuple[Callable[..., Source], int]],
    places: Mapping[str, tuple[int, str]],
    roles: Mapping[str, str],
    *inputs: Any,
) -> Source:
    given = iter(inputs)
    base, *others = (opener(*(next(given) for _ in range(count))) for opener, count in openers)
    whole = [None, *(other.members[0].open() if isinstance(other, Concatenation) else other for other in others)]
    return View(base, {name: (whole[which], inner) for name, (which, inner) in places.items()}, roles)


def _each(source: Source, start: int, function: Callable[[Table], T], request: Request) -> Iterator[T]:
    with alone():  # Dask gives each task one thread
        for table in source.tables(request):
            yield function(PartTable(table, start, {}) if start else table)


def _map(opener: Callable[..., Source], start: int, function: Any, request: Request, inputs: Any) -> list[Any]:
    return list(_each(opener(*inputs), start, function, request))


def _reduce(opener: Callable[..., Source], start: int, function: Any, request: Request, merge: Any, inputs: Any) -> Any:
    return merge_in_order(_each(opener(*inputs), start, function, request), merge)


def _join(merge: Callable[[T, T], T], *results: T | None) -> T | None:
    return merge_in_order((result for result in results if result is not None), merge)
