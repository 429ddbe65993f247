"""Checks what the CUDA kernels cost without a GPU: registers by ptxas, and the rest by a simulator's counters.

Usage: budget.py SIMULATOR GPU_COUNTED
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from math import ceil
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]
BITS = {"int4": 4, "int8": 8, "bf16": 16, "fp16": 16, "fp32": 32}
PARAM_BYTES = {"int4": 4, "int8": 8}
BAGS, BAG = 512, 32


def counted(*arguments: str | int) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("r") as report:
        command = [*sys.argv[1:3], *map(str, arguments)]
        subprocess.run(command, env={**os.environ, "GPUSIM_REPORT": report.name, "GPUSIM_SEED": "0"}, check=True)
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
    name = f"{precision} dim {dim}"
    passes = [check(f"{name}: sectors over the rows' own", (sectors - other_sectors) / row_sectors, 1.15)]
    if dim == 128 and precision in ("int4", "fp16"):
        passes.append(check(f"{name}: warp instructions a row", kernel["warp_instructions"] / ids, 16.5))
    return [*passes, kernel["local_bytes"] == 0]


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


def check_registers() -> list[bool]:
    """Compiles for every architecture. Only INT2, whose decode is the tightest, may spill a little."""
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in ARCHITECTURES]
    with tempfile.TemporaryDirectory() as folder:
        command = ["nvcc", "-std=c++20", "-Iinclude", "-Itools", "-Xptxas=-v", "-fatbin", *targets]
        command += ["tools/prebuilt/gpu_kernels.cu", "-o", f"{folder}/kernels"]
        log = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stderr
    pattern = r"reduce_kernel\w*?\d(int\d|[a-z]+\d\d)ELb(\d)\w*' for 'sm_(\d+)'.*?(\d+) bytes spill st.*?Used (\d+) reg"
    kernels = re.findall(pattern, log, re.DOTALL)
    passes = [len(kernels) == 12 * len(ARCHITECTURES), check("registers", max(int(k[4]) for k in kernels), 64)]
    for precision, is_sum, architecture, spilled, _ in kernels:
        if spilled != "0":
            name = f"{precision} {'sum' if is_sum == '1' else 'max'} on sm_{architecture}: bytes spilled"
            passes.append(check(name, int(spilled), 0 if precision in BITS else 16))
    return passes


if __name__ == "__main__":
    results = [passed for name in BITS for dim in (64, 128, 256) for passed in check_rows(name, dim)]
    sys.exit(0 if all(results + check_many_tables() + check_moe() + check_registers()) else 1)
