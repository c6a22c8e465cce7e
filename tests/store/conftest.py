import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def fixtures():
    return Path(__file__).resolve().parents[1] / "fixtures"


@pytest.fixture
def parts(fixtures):
    """Call it for the header and the arrays of the version 1 file, read without leastwise."""

    def read():
        with np.load(fixtures / "version-1.lw") as saved:
            return json.loads(saved["leastwise.json"]), {name: saved[name] for name in saved.files[1:]}

    return read


@pytest.fixture
def pack(tmp_path):
    """Write a header and arrays, or their bytes, as a file with valid checksums."""

    def write(header, arrays, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(path := tmp_path / "edited.lw", "w", compression) as members:
            members.writestr("leastwise.json", header if isinstance(header, str) else json.dumps(header))
            for name, array in arrays.items():
                if not isinstance(array, bytes):
                    np.save(content := io.BytesIO(), array)
                    array = content.getvalue()
                members.writestr(f"{name}.npy", array)
        return path

    return write
