"""Draws docs/speed.svg from the table in docs/benchmarks.md. Run: python -m benchmarks.chart"""

import re
from pathlib import Path

from leastwise.display.plots import BLUE, describe, panels

DOCS = Path(__file__).resolve().parents[1] / "docs"
HEADLINES = {
    "dense-10-row-major": "Least squares, 10M x 10",
    "dense-100-row-major": "Least squares, 1M x 100",
    "dense-1000-row-major": "Least squares, 100k x 1,000",
    "ill-conditioned": "Ill-conditioned, 1M x 100",
    "small-arrays": "Least squares, 1,000 x 10",
    "hc3": "HC3 errors, 1M x 20",
    "penalty-lasso": "Lasso with 10 folds, 500k x 100",
    "logistic-binary": "Logistic, 1M x 50",
    "glm-poisson": "Poisson, 1M x 50",
    "robust-median": "Median regression, 1M x 10",
    "panel-three": "Three fixed effects, 1M x 10",
    "many-windows": "Rolling windows, 2M x 5",
    "rls-32": "RLS filter, 32 taps",
}


def main() -> None:
    rows = re.findall(r"(?m)^\| `([\w-]+)`.*?\| (.+?) \|.*?\|.*?\| ([\d.]+)x \|", (DOCS / "benchmarks.md").read_text())
    closest = [min((float(ratio), peer) for own, peer, ratio in rows if own == name) for name in HEADLINES]
    figure, (axes,) = panels(size=(7.5, 4.6))
    bars = axes.barh(list(HEADLINES.values()), [ratio - 1 for ratio, _ in closest], 0.6, left=1, color=BLUE)
    axes.bar_label(bars, [f"{ratio:.3g}x {peer}" for ratio, peer in closest], padding=4, fontsize=9)
    axes.set(xscale="log", xlim=(1, 600))
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1", "2", "5", "10", "20", "50", "100"])
    axes.invert_yaxis()
    describe(axes, "How many times faster than the fastest peer", "the peer's time over leastwise's", "")
    figure.saved(DOCS / "speed.svg")


if __name__ == "__main__":
    main()
