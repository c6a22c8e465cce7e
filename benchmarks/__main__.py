"""Time leastwise beside its peers and print a Markdown table. Fails if a workload breaks or the answers differ."""

import argparse
import os
import pkgutil
import platform
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from importlib import import_module, metadata
from pathlib import Path

from benchmarks import families
from benchmarks.harness import Row, Setting, Workload
from leastwise.numerics.jit import always_compile


def discover() -> Iterator[Workload]:
    for module in pkgutil.iter_modules(families.__path__):
        yield from import_module(f"{families.__name__}.{module.name}").WORKLOADS


def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{model or platform.processor()} ({platform.machine()}), {cores} cores, {memory:.0f} GiB, {platform.system()}"
    )


def describe(workloads: list[Workload], setting: Setting) -> None:
    needed = sorted({package for workload in workloads for package in workload.needs})
    packages = ["leastwise", "numpy", "scipy", "numba", "polars", *needed]
    versions = ", ".join(f"{package} {found}" for package in packages if (found := version(package)))
    print(f"{hardware()}.\nPython {platform.python_version()}, {versions}.")
    print(f"Medians of {setting.repeats} alternating runs. A ratio is the peer's time over ours.")
    if setting.scale != 1:
        print(f"Generated data has {setting.scale:g} times the stated rows; the targets are for the full sizes.")
    print(f"\n{Row('Workload', 'Peer', 'Peer took', 'leastwise took', 'Ratio', 'Target', 'Result')}")
    print("|---|---|--:|--:|--:|--:|---|", flush=True)


def run(workload: Workload, setting: Setting) -> bool:
    """Print a workload's rows, and say whether it went without a fault."""
    if absent := [package for package in workload.needs if not version(package)]:
        print(Row(workload.name, result=f"skipped: {', '.join(absent)} is not installed"), flush=True)
        return True
    try:
        for row in workload.run(setting):
            print(row._replace(workload=f"`{workload.name}`: {row.workload}"), flush=True)
    except Exception as error:  # one broken workload should not cost the others' results
        traceback.print_exc()
        print(Row(workload.name, result=f"FAILED: {type(error).__name__}"), flush=True)
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="Generated files go to a temporary folder. Set LEASTWISE_BENCH_DIR to keep and reuse them.",
    )
    parser.add_argument("filters", nargs="*", help="run only the workloads whose names contain one of these")
    parser.add_argument("--list", action="store_true", help="print the names and stop")
    parser.add_argument("--repeats", type=int, default=5, help="timed runs of each contender (default 5)")
    parser.add_argument("--scale", type=float, default=1, help="multiply the rows of generated data, for a quick look")
    options = parser.parse_args()
    if not (options.repeats > 0 and options.scale > 0):
        parser.error("--repeats and --scale must be positive")
    known = list(discover())
    for word in options.filters:
        if not any(word in workload.name for workload in known):
            parser.error(f"no workload's name contains {word!r}; see --list")
    chosen = [workload for workload in known if any(word in workload.name for word in options.filters or [""])]
    if options.list:
        print("\n".join(workload.name for workload in chosen))
        return 0

    always_compile()  # as a loop of fits does after its first few
    kept = os.environ.get("LEASTWISE_BENCH_DIR")
    with nullcontext(kept) if kept else tempfile.TemporaryDirectory(prefix="leastwise-bench-") as folder:
        setting = Setting(Path(folder), options.repeats, options.scale)
        setting.folder.mkdir(parents=True, exist_ok=True)
        describe(chosen, setting)
        outcomes = [run(workload, setting) for workload in chosen]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
