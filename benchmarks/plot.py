"""Draws the lookups of a CPU benchmark: python benchmarks/plot.py build/bench/cpu.json docs/cpu.svg"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib.pyplot as plt

PRECISIONS = ["int4", "int8", "bf16", "fp16", "fp32"]
BAG_COLOURS = {1: "#b8c4d6", 20: "#4a7fc1", 100: "#173f73"}
PANELS = {
    "In cache, same memory": {"table": "cache", "memory": "same"},
    "1 GiB, same memory": {"table": "large", "memory": "same"},
    "1 GiB, each on its default memory": {"table": "large", "memory": "default"},
}


def speedups(cells: list[dict[str, Any]], wanted: dict[str, Any]) -> list[float]:
    return [cell["peer_ns"] / cell["ours_ns"] for cell in cells if wanted.items() <= cell.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    cells = [cell for cell in json.loads(arguments.results.read_text()) if cell["limit_ns"] is not None]

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "embshard", "font.size": 9})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(11, 3.2), sharey=True, layout="constrained")
    for panel, (title, setting) in zip(panels, PANELS.items(), strict=True):
        for shift, (bag, colour) in enumerate(BAG_COLOURS.items(), start=-1):
            groups = [speedups(cells, {**setting, "precision": name, "bag": bag}) for name in PRECISIONS]
            means = [geometric_mean(group) for group in groups]
            places = [index + 0.27 * shift for index in range(len(PRECISIONS))]
            panel.bar(places, means, 0.25, color=colour, label=f"bags of {bag}")
            panel.vlines(places, list(map(min, groups)), list(map(max, groups)), color="#999999", linewidth=0.8)
        panel.axhline(1, color="#c0392b", linewidth=0.8)
        panel.set_xticks(range(len(PRECISIONS)), [name.upper() for name in PRECISIONS])
        panel.set_title(title)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Speed over the faster peer")
    panels[1].legend(frameon=False)
    figure.savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
