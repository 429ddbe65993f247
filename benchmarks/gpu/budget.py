"""Checks what the CUDA kernels cost without a GPU, by a simulator's counters.

Usage: budget.py SIMULATOR GPU_COUNTED
"""

import json
import os
import subprocess
import sys
import tempfile
from math import ceil
from pathlib import Path
from typing import Any

BITS = {"int4": 4, "int8": 8, "bf16": 16, "fp16": 16, "fp32": 32, "int4_tight": 4, "int8_tight": 8}
PARAM_BYTES = {"int4": 4, "int8": 8}
BAGS, BAG = 512, 32


def counted(*arguments: str | int, multiprocessors: int = 1) -> dict[str, Any]:
    """The batch is a large one for one multiprocessor, and a small one for a whole GPU."""
    with tempfile.NamedTemporaryFile("r") as report:
        command = [*sys.argv[1:3], *map(str, arguments)]
        settings = {"GPUSIM_REPORT": report.name, "GPUSIM_SEED": "0", "GPUSIM_SMS": str(multiprocessors)}
        subprocess.run(command, env={**os.environ, **settings}, check=True)
        return dict(json.loads(Path(report.name).read_text()))


def check(name: str, value: float, most: float) -> bool:
    print(f"{name:58} {value:7.3f}  at most {most:<5} {'' if value <= most else 'OVER'}")
    return value <= most


def check_rows(precision: str, dim: int) -> list[bool]:
    (kernel,) = counted(precision, dim, 1, 1)["kernels"]
    ids = BAGS * BAG
    row_sectors = ids * ceil((dim * BITS[precision] / 8 + PARAM_BYTES.get(precision, 0)) / 32)
    other_sectors = (8 * ids + 4 * BAGS * dim) / 32
    sectors = kernel["global_loads"]["sectors"] + kernel["global_stores"]["sectors"]
    name, most = f"{precision} dim {dim}", 1.02 if precision.endswith("_tight") else 1.15
    if (precision, dim) == ("int4_tight", 64):
        most = 1.3  # A group of two lanes asks for half a sector of ids at a time, so each of those counts twice.
    passes = [check(f"{name}: sectors over the rows' own", (sectors - other_sectors) / row_sectors, most)]
    if dim == 128 and precision in ("int4", "fp16"):
        passes.append(check(f"{name}: warp instructions a row", kernel["warp_instructions"] / ids, 16.5))
        (small,) = counted(precision, dim, 1, 1, multiprocessors=132)["kernels"]
        passes.append(check(f"{name}: the same in a small batch", small["warp_instructions"] / ids, 23))
    return [*passes, kernel["local_bytes"] == 0]


def check_gathers() -> list[bool]:
    def second_lookup(cache_bytes: int) -> float:
        once, twice = (counted("gather", 128, cache_bytes, lookups)["kernels"] for lookups in (1, 2))
        return float(sum(k["warp_instructions"] for k in twice) - sum(k["warp_instructions"] for k in once))

    return [
        check("fp16 dim 128: warp instructions a gathered row", second_lookup(0) / (BAGS * BAG), 50),
        check("the same from a cache that has them all", second_lookup(1 << 20) / (BAGS * BAG), 75),
    ]


def check_many_tables() -> list[bool]:
    once, twice = counted("int4", 16, 26, 1), counted("int4", 16, 26, 2)
    launches = sum(kernel["launches"] for kernel in twice["kernels"]) - sum(k["launches"] for k in once["kernels"])
    others = sum(abs(count - once["process"][name]) for name, count in twice["process"].items())
    return [check("26 tables: launches", launches, 1), check("26 tables: allocations, copies and waits", others, 0)]


def check_combine(hidden: int, top_k: int, tokens: int) -> list[bool]:
    (kernel,) = counted("combine", hidden, top_k, tokens)["kernels"]
    name, needed = f"combine of {tokens} x {top_k} x {hidden}", 2 * (top_k + 1) * tokens * hidden
    both = [kernel["global_loads"], kernel["global_stores"]]
    in_wide_accesses = 32 * 16 * sum(side["widths"]["16"] for side in both)
    return [
        check(f"{name}: sectors over the least", 32 * sum(side["sectors"] for side in both) / needed, 1.05),
        check(f"{name}: the least over 16-byte accesses", needed / in_wide_accesses, 1),
        check(f"{name}: columns a block", tokens * hidden / kernel["grid"][0], 1024),
        kernel["local_bytes"] == 0,
    ]


def check_moe() -> list[bool]:
    shapes = [(7168, 8, 1), (7168, 8, 8), (4096, 2, 8), (2048, 8, 8), (2880, 4, 8), (2560, 6, 8), (2048, 5, 8)]
    launches = sum(len(counted(name, 2048, 8, 0)["kernels"]) for name in ("combine", "backward", "dispatch", "scatter"))
    return [
        *(passed for shape in shapes for passed in check_combine(*shape)),
        check("no tokens: launches", launches, 0),
    ]


if __name__ == "__main__":
    results = [passed for name in BITS for dim in (64, 128, 256) for passed in check_rows(name, dim)]
    sys.exit(0 if all(results + check_gathers() + check_many_tables() + check_moe()) else 1)
