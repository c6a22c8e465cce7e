"""Saves a record field by field, and checks each field as it is read back.

A record is a dataclass or a NamedTuple, and its annotations say how it is saved:

- Numbers, flags, text and tuples of text go in the header.
- `Annotated[Floats, Array("terms", "targets")]` is an array. Axes that share a name must have one length.
- A record inside a record is saved beside the outer one's fields.
- Any of these may be optional, and `Annotated[..., Named("other")]` saves it under another name.
- Anything else needs a `Codec` of its own, or `UNSAVED` and a default.
"""

import dataclasses
import types
import typing
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from leastwise.store.archive import Archive, checked, require, texts

R = TypeVar("R")
Sizes = dict[str, int]  # the length of each named axis


class Codec(ABC):
    """How one field is written and read."""

    @abstractmethod
    def write(self, name: str, value: Any, archive: Archive) -> None: ...

    @abstractmethod
    def read(self, name: str, archive: Archive, sizes: Sizes) -> Any: ...

    def is_saved(self, name: str, archive: Archive) -> bool:
        """Whether an optional field has a value in this file."""
        return archive.header.get(name) is not None


class Named(NamedTuple):
    name: str


UNSAVED = Named("")


class Array(Codec):
    """An axis is a name, a fixed length, or None for any length. `of` is "f" for floats, "i" or "b"."""

    def __init__(self, *axes: str | int | None, of: str = "f", finite: bool = False) -> None:
        self.axes, self.of, self.finite = axes, of, finite

    def write(self, name: str, value: Any, archive: Archive) -> None:
        archive.arrays[name] = value

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Any:
        lengths = zip(self.axes, archive.arrays[name].shape, strict=True)
        shape = [sizes.setdefault(axis, length) if isinstance(axis, str) else axis for axis, length in lengths]
        values = archive.array(name, *shape, of=self.of)
        require(not self.finite or bool(np.isfinite(values).all()), f"{name} is not finite")
        return values

    def is_saved(self, name: str, archive: Archive) -> bool:
        return name in archive.arrays


class Places(Array):
    """Indices into the axis `among`."""

    def __init__(self, axis: str | None, among: str) -> None:
        super().__init__(axis, of="i")
        self.among = among

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Any:
        super().read(name, archive, sizes)
        return archive.indices(name, sizes[self.among])


class _Plain(Codec):
    def __init__(self, kind: Any) -> None:
        self.kind = typing.get_origin(kind) or kind
        assert self.kind in (int, float, bool, str, tuple), f"{kind} needs a codec"

    def write(self, name: str, value: Any, archive: Archive) -> None:
        archive.header[name] = self.kind(value)

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Any:
        return texts(archive.header[name]) if self.kind is tuple else checked(archive.header[name], self.kind)


class _Record(Codec):
    def __init__(self, kind: type, optional: bool) -> None:
        self.kind, self.optional = kind, optional

    def write(self, name: str, value: Any, archive: Archive) -> None:
        if self.optional:
            archive.header[name] = True
        write_fields(value, archive)

    def read(self, name: str, archive: Archive, sizes: Sizes) -> Any:
        return read_fields(self.kind, archive, sizes)


class _Field(NamedTuple):
    attribute: str
    name: str  # in the file
    codec: Codec
    optional: bool


def _attributes(kind: Any) -> Sequence[str]:
    """Those of a record; none for any other type."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return kind._fields if isinstance(kind, type) and issubclass(kind, tuple) else ()  # type: ignore[attr-defined]


@cache
def _fields(record: type) -> list[_Field]:
    hints, found = typing.get_type_hints(record, include_extras=True), []
    for attribute in _attributes(record):
        hint = hints[attribute]
        kind, *marks = typing.get_args(hint) if typing.get_origin(hint) is Annotated else [hint]
        if name := next((mark.name for mark in marks if isinstance(mark, Named)), attribute):
            optional = typing.get_origin(kind) in (types.UnionType, typing.Union) and types.NoneType in kind.__args__
            kind = kind.__args__[0] if optional else kind
            codec = next((mark for mark in marks if isinstance(mark, Codec)), None)
            codec = codec or (_Record(kind, optional) if _attributes(kind) else _Plain(kind))
            found.append(_Field(attribute, name, codec, optional))
    return found


def write_fields(record: Any, archive: Archive) -> None:
    for attribute, name, codec, _ in _fields(record.__class__):
        if (value := getattr(record, attribute)) is not None:
            codec.write(name, value, archive)
        elif not isinstance(codec, Array):
            archive.header[name] = None


def read_fields(record: type[R], archive: Archive, sizes: Sizes) -> R:
    """Fields are read in order, so an axis has the length that the first field to use it gives it."""
    values = {
        attribute: None if optional and not codec.is_saved(name, archive) else codec.read(name, archive, sizes)
        for attribute, name, codec, optional in _fields(record)  # type: ignore[arg-type]
    }
    return record(**values)
