"""`Source`: rows that can be reduced or mapped block by block, with a report of the progress."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from leastwise.errors import OptionError
from leastwise.numerics.threads import ordered_map
from leastwise.sources.table import Schema, Table

T = TypeVar("T")

# Called after each block with the share of the pass that is done, or None if that is unknown.
watcher: ContextVar[Callable[[float | None], None] | None] = ContextVar("watcher", default=None)
_HELD = 12  # blocks of a file or stream that are worked on at once, whatever the cores


def tracked(blocks: Iterator[T], share: Callable[[T], float | None]) -> Iterator[T]:
    report = watcher.get()
    for block in blocks:
        yield block
        if report:
            report(share(block))


class Request(NamedTuple):
    """What one pass reads."""

    columns: tuple[str, ...]
    labels: frozenset[str] = frozenset()  # those read only as levels: a text file need not parse them
    rows: int = 65_536  # the block length that suits the work; a file may choose its own
    positions: bool = False  # whether `Table.start` matters: a cluster may have to count its rows for that
    expected: Schema = {}  # noqa: RUF012  # how to read written columns, where a source or a model has decided that


class Mark(NamedTuple):
    """A file that a source reads."""

    path: Path
    name: str  # as the user gave it
    variant: str = ""  # what else decides its rows: its sheet, or its folders' values
    opener: Callable[[], "Source"] | None = None  # of this file alone


class Source(ABC):
    """Rows that can be read block by block."""

    schema: Schema
    length: int | None = None  # the number of rows, where that is known without reading them
    in_memory = False  # a second pass costs no more than its arithmetic
    positional = False  # its columns have no names of their own
    repeatable = True  # False for a stream
    why_once = "a stream can be read only once. Save it to a file first"
    distributed = False  # `map` and `reduce` run on other processes
    paths: tuple[Path, ...] = ()  # the files that it reads
    notes: tuple[str, ...] = ()  # what the reader decided that the user should know
    row_labels: Any = None  # a pandas index

    @abstractmethod
    def tables(self, request: Request) -> Iterator[Table]:
        """The blocks in row order. Their bounds depend on the data and the request alone."""

    @property
    def most_rows(self) -> int | None:
        """A bound on the number of rows, where one is known."""
        return self.length

    @property
    def stored_bytes(self) -> int:
        """The size of its files, as judged by the first."""
        return len(self.paths) * self.paths[0].stat().st_size if self.paths and self.paths[0].exists() else 0

    def marks(self) -> Sequence[Mark]:
        return [Mark(path, getattr(self, "name", path.name)) for path in self.paths if self.repeatable]

    def pieces(self) -> Sequence[tuple[Callable[[], "Source"], int]]:
        """For a file that can be read from the middle: an opener and the length of each stretch of it."""
        return ()

    def share_read(self, table: Table) -> float | None:
        """How much of the input lies at or before `table`, from 0 to 1, if that is known."""
        return (table.start + table.length) / self.length if self.length else None

    def map(self, function: Callable[[Table], T], request: Request) -> Iterator[T]:
        """Apply a pure function to every block, on all cores, and yield the results in row order."""
        return ordered_map(function, tracked(self.tables(request), self.share_read), 0 if self.in_memory else _HELD)

    def reduce(
        self, function: Callable[[Table], T], request: Request, merge: Callable[[T, T], T] = operator.add
    ) -> T | None:
        """Merge the results of `map` with an associative function; None if there is no block."""
        table = self.lone_table(request)  # spares small fits the machinery
        return merge_in_order(self.map(function, request), merge) if table is None else function(table)

    def persisted(self, function: Callable[[Table], Any], request: Request) -> "Source | None":
        """The results of `map`, kept on a cluster's workers, as a source that hands them out in the place of tables.

        None if there are no workers.
        """
        return None

    def lone_table(self, request: Request) -> Table | None:
        """All the rows, if they are at hand and `tables` would give them as one block."""
        return None


class MemorySource(Source):
    """Rows that can be sliced at will."""

    length: int
    in_memory = True

    @abstractmethod
    def slice(self, start: int, length: int) -> Table: ...

    def lone_table(self, request: Request) -> Table | None:
        return self.slice(0, self.length) if 0 < self.length <= request.rows else None

    def tables(self, request: Request) -> Iterator[Table]:
        blocks = -(-self.length // request.rows)
        blocks += blocks % 2 if blocks > 1 else 0  # an odd one out would leave cores idle
        for block in range(blocks):
            start = self.length * block // blocks
            yield self.slice(start, self.length * (block + 1) // blocks - start)


class Rowless(Source):
    """Columns whose rows are gone."""

    repeatable = False
    in_memory = True
    why_once = "moments hold no rows. Give the rows themselves"

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def tables(self, request: Request) -> Iterator[Table]:
        raise OptionError(f"This needs the rows, and {self.why_once}.")


def require_repeatable(source: Source, *needs: str) -> None:
    """Refuse a stream if any of `needs` names something that will read the rows again."""
    if not source.repeatable and (need := next(filter(None, needs), "")):
        raise OptionError(f"{need} needs a second pass over the rows, and {source.why_once}, or leave that out.")


def skipping_none(merge: Callable[[Any, Any], Any] = operator.add) -> Callable[[Any, Any], Any]:
    """`merge`, for a pass in which a block without rows gives None."""
    return lambda first, second: second if first is None else first if second is None else merge(first, second)


def merge_in_order(parts: Iterable[T], merge: Callable[[T, T], T] = operator.add) -> T | None:
    """Merge neighbours in a balanced tree whose shape depends on the number of parts alone."""
    stack: list[T] = []
    for count, part in enumerate(parts, 1):
        stack.append(part)
        for _ in range((count & -count).bit_length() - 1):
            stack[-2:] = [merge(stack[-2], stack[-1])]
    while len(stack) > 1:
        stack[-2:] = [merge(stack[-2], stack[-1])]
    return stack[0] if stack else None
