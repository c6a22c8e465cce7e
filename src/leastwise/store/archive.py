"""The one file format: an uncompressed ZIP of a JSON header and NumPy arrays. Reading it runs no code."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError, LeastwiseError, OptionError
from leastwise.store.atomic import StrPath, file_name, refuse_overwriting, replacing
from leastwise.store.migrations import upgrade_version_1

VERSION = 2
_HEADER = "leastwise.json"
_TYPES = {"f": "<f8", "i": "<i8", "b": "|b1"}


class Archive(NamedTuple):
    kind: str
    header: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    path: str = ""  # that it was read from

    def array(self, name: str, *shape: int | None, of: str = "f") -> NDArray[Any]:
        """An array that must have this shape, where None is any length. The kernels do not check bounds."""
        found = self.arrays[name]
        wanted = tuple(has if length is None else length for has, length in zip(found.shape, shape, strict=True))
        require(found.shape == wanted and found.dtype.kind == of, f"{name} has the wrong shape or type")
        return found

    def indices(self, name: str, bound: int) -> NDArray[np.int64]:
        found = self.array(name, None, of="i")
        require(bool(((found >= 0) & (found < bound)).all()), f"{name} is out of range")
        return found


def require(holds: bool, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def checked(value: Any, kind: Any) -> Any:
    """A header's value, which must have this type. Whole numbers are counts."""
    require(
        type(value) is kind and (kind is not int or value in range(2**63)),
        f"{value!r:.40} is not a valid {kind.__name__}",
    )
    return value


def texts(values: Any) -> tuple[str, ...]:
    return tuple(checked(value, str) for value in checked(values, list))


def _encoded(header: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(header, indent=1, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        text = error.object[max(error.start - 20, 0) : error.end].rpartition('"')[2]
        raise DataError(
            f"The name or level {text!r} is not valid Unicode. Read the data in its own encoding."
        ) from None


def require_replaceable(path: StrPath) -> None:
    """A model or moments may take the place of a leastwise file or an empty one, and of no other."""
    if os.path.isfile(name := file_name(path)) and os.path.getsize(name) and not is_archive(name):
        raise OptionError(
            f"Saving would overwrite {name!r}, which leastwise did not save. Choose another name, or delete it first."
        )


def write(path: StrPath, archive: Archive, inputs: Iterable[StrPath] = ()) -> None:
    refuse_overwriting(file_name(path), inputs)
    require_replaceable(path)
    header = {"format": "leastwise", "version": VERSION, "kind": archive.kind, **archive.header}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as members:
        members.writestr(zipfile.ZipInfo(_HEADER), _encoded(header))
        for name, array in archive.arrays.items():
            with members.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array, _TYPES[array.dtype.kind]), (1, 0))


def is_archive(path: StrPath) -> bool:
    """Whether a file starts as ours do. A pipe is not opened, since that would consume it."""
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            start = file.read(30 + len(_HEADER))
    except (OSError, ValueError):
        return False
    return start[:4] == b"PK\3\4" and start[30:] == _HEADER.encode()


@contextmanager
def opened(path: StrPath) -> Iterator[Archive]:
    """The file's contents. Whatever goes wrong in reading or interpreting them is reported as damage."""
    name = repr(file_name(path))
    if not is_archive(path):
        found = "was not saved by leastwise, or is damaged" if os.path.isfile(path) else "is not a file"
        raise DataError(f"{name} {found}. Name a file written by `save` or by --save.")
    version = VERSION
    try:
        with zipfile.ZipFile(path) as members:
            require(members.getinfo(_HEADER).compress_type == zipfile.ZIP_STORED, "it is compressed")
            header = json.loads(members.read(_HEADER))
            _encoded(header)  # JSON can spell text that is not Unicode, which no table could hold
            version = checked(header["version"], int)
            require(header["format"] == "leastwise" and 1 <= version <= VERSION, f"it claims version {version}")
            require(all(m.compress_type == zipfile.ZIP_STORED for m in members.infolist()), "it is compressed")
            require(sum(m.file_size for m in members.infolist()) <= os.path.getsize(path), "its members overlap")
            arrays = {m[:-4]: _array(members.read(m)) for m in members.namelist() if m.endswith(".npy")}
        archive = Archive(checked(header["kind"], str), header, arrays, os.fspath(path))
        if version == 1:
            upgrade_version_1(archive.kind, header, arrays)
        yield archive
    except MemoryError:
        raise
    except Exception as error:
        if version > VERSION:
            raise DataError(
                f"{name} has format version {version}, newer than this leastwise reads. Upgrade it."
            ) from None
        why = error if isinstance(error, LeastwiseError | ValueError | zipfile.BadZipFile) else repr(error)
        raise DataError(f"{name} is damaged ({why}). Restore it from a copy, or save it again.") from error


def _array(content: bytes) -> NDArray[Any]:
    """Sized by the bytes that are there, never by what the array's header claims."""
    stream = io.BytesIO(content)
    require(np.lib.format.read_magic(stream) == (1, 0), "an array has another format")
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    require(dtype.str in _TYPES.values() and not fortran, "an array has another type")
    values = np.frombuffer(content, dtype, offset=stream.tell())
    require(len(values) == math.prod(shape), "an array is cut short")
    return values.reshape(shape).copy()
