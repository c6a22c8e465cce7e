"""Delta and Iceberg tables. Their folders keep deleted rows too, so only their own libraries can read them."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse
from urllib.request import url2pathname

import pyarrow as pa

from leastwise.errors import DataError, listing
from leastwise.sources.files.formats import Format, reader_library
from leastwise.sources.queries import Query, asking
from leastwise.sources.source import Mark, Source


def open_lake(folder: Path, kind: Format) -> Source:
    name = f"the {kind} table {str(folder)!r}"
    if kind is Format.DELTA:
        library = reader_library("deltalake", "delta", name)
        with asking(name):
            return delta_source(library.DeltaTable(folder.absolute()), name)
    library = reader_library("pyiceberg.table", "iceberg", name)
    with asking(name):
        table = library.StaticTable.from_metadata(str(current := _current_metadata(folder).absolute()))
    # Iceberg names its files by their full paths, so a copy of the folder would give the rows of the original.
    if (home := _local(table.location())) is None or home.resolve() != folder.resolve():
        raise DataError(
            f"The metadata of {name} places its files in {table.location()!r}. "
            "Load the table from its catalog with pyiceberg, and pass that as the data."
        )
    source = iceberg_source(table, name)
    source.notes = (f"The rows are those that {current.name!r} lists.",)
    return source


def delta_source(table: Any, name: str = "the Delta table") -> Source:
    def run(columns: list[str]) -> Any:
        # With several partitions, the rows would come in a different order each time.
        return table.scan(columns, session_config={"datafusion.execution.target_partitions": 1})

    with asking(name):
        return Query(pa.schema(table.schema().to_arrow()), run, name, _marks(table.file_uris()))


def iceberg_source(table: Any, name: str = "the Iceberg table") -> Source:
    def run(columns: list[str]) -> Any:
        return table.scan(selected_fields=tuple(columns)).to_arrow_batch_reader()

    with asking(name):
        return Query(
            table.schema().as_arrow(), run, name, _marks([t.file.file_path for t in table.scan().plan_files()])
        )


def _current_metadata(folder: Path) -> Path:
    """The metadata file that the version hint names, or else the one with the highest number."""
    files = {path: re.match(r"v?([0-9]+)", path.name) for path in folder.glob("metadata/*.metadata.json")}
    versions = {path: int(number[1]) if number else -1 for path, number in files.items()}
    hint = folder / "metadata" / "version-hint.text"
    hinted = hint.read_text().strip() if hint.is_file() else ""
    wanted = int(hinted) if hinted.isdecimal() else max(versions.values())
    if len(current := [path for path, version in versions.items() if version == wanted]) != 1:
        raise DataError(
            f"Only its catalog knows which of {listing(sorted(path.name for path in current or versions), 3)} "
            f"describes the Iceberg table {str(folder)!r}. Load the table with pyiceberg, and pass that as the data."
        )
    return current[0]


def _local(address: str) -> Path | None:
    if address.startswith("file:"):
        return Path(url2pathname(urlparse(address).path))
    return None if "://" in address else Path(address)


def _marks(addresses: list[str]) -> list[Mark]:
    """The live files that are on this machine, so that moments count each once."""
    local = ((path if path.is_file() else Path(unquote(str(path)))) for path in filter(None, map(_local, addresses)))
    return [Mark(path, str(path), repr([part for part in path.parts if "=" in part])) for path in local]
