"""Prints pip constraints that pin each requirement in pyproject.toml to the oldest release that it allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        if floor := re.match(r"([\w.-]+)(?:\[.*\])?\s*>=\s*([\d.]+)", requirement):
            print(f"{floor[1]}=={floor[2]}")
