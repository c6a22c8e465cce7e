"""Moments in the saved-model format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.design.design import Design
from leastwise.design.saved import design_header, read_design, read_dropped
from leastwise.moments.origins import Origin
from leastwise.moments.patterns import Patterns
from leastwise.moments.scatter import Scatter
from leastwise.numerics.sparse import Pairs
from leastwise.store import archive
from leastwise.store.archive import Archive, checked, require, texts
from leastwise.store.atomic import StrPath

MOMENTS = "moments"


def write_moments(
    path: StrPath, design: Design, patterns: Patterns, origins: Sequence[Origin], untracked: bool
) -> None:
    scatters = list(patterns.scatters.values())
    index = {key: i for i, key in enumerate(dict.fromkeys(key for own in scatters for key in own.sparse_keys))}
    header = {
        "design": design_header(design),
        "files": [origin[:3] for origin in origins],
        "untracked": untracked,
        "dropped": vars(patterns.dropped),
        "entangled": sorted(patterns.entangled),
        "cells": [sorted(key) for key in index],
        "patterns": [
            {"missing": sorted(pattern), "rows": own.rows, "n": own.n, "log_weight": own.log_weight}
            for pattern, own in patterns.scatters.items()
        ],
    }
    arrays: dict[str, Any] = {}
    for i, own in enumerate(scatters):
        cells = np.array([index[key] for key in own.sparse_keys], np.int64)
        named = {"shift": own.shift, "sums": own.sums, "noise": own.noise, "cells": cells}
        named |= {"pairs": np.array(own.pairs[:2]), "pair_sums": own.pairs.sums}
        arrays |= {f"{name}{i}": values for name, values in named.items()}
    tables = [origin.mark.path for origin in origins if origin.mark and not archive.is_archive(origin.mark.path)]
    archive.write(path, Archive(MOMENTS, header, arrays), tables)


def read_moment_fields(saved: Archive) -> tuple[Design, Patterns, tuple[Origin, ...], bool]:
    header = saved.header
    design = read_design(header["design"])
    width, identities = len(design.dense_keys), set(design.identities.values())
    cells = [frozenset((checked(name, str), part) for name, part in key) for key in header["cells"]]
    require(all(name in identities and type(part) in (str, int) for key in cells for name, part in key), "a stray term")
    scatters = {}
    for i, entry in enumerate(header["patterns"]):
        keys = (*design.dense_keys, *(cells[j] for j in saved.indices(f"cells{i}", len(cells))))
        row, column = saved.array(f"pairs{i}", 2, None, of="i")
        require(len(set(keys)) == len(keys), "a column is repeated")
        require(bool(((width <= column) & (column <= row) & (row < len(keys))).all()), "a product is out of range")
        pairs = Pairs(row, column, saved.array(f"pair_sums{i}", 2, len(row)))
        shift, sums = saved.array(f"shift{i}", width), saved.array(f"sums{i}", 2, len(keys), width)
        noise = saved.array(f"noise{i}", len(keys))
        rows, n = checked(entry["rows"], int), checked(entry["n"], int)
        own = Scatter(keys, shift, sums, pairs, noise, True, rows, n, checked(entry["log_weight"], float))
        require(all(np.isfinite(values).all() for values in (shift, sums, noise, pairs.sums)), "a sum is not finite")
        require(0 < rows <= n and own.weight > 0 and bool((noise >= 0).all()), "a count is not positive")
        scatters[frozenset(texts(entry["missing"]))] = own
    patterns = Patterns(scatters, read_dropped(header["dropped"]), frozenset(texts(header["entangled"])))
    files = (Origin(checked(name, str), checked(size, int), checked(sum_, str)) for name, size, sum_ in header["files"])
    return design, patterns, tuple(files), checked(header["untracked"], bool)
