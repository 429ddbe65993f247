"""Checks that includes point down the layers, and that each .hpp compiles alone. Usage: headers.py COMPILER..."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2] / "include"
LAYERS = ["core", "precision", "kernel", "moe", "storage", "tier", "sharding", "serving", "live", "distributed", "io"]
FLAGS = ["-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror", f"-I{ROOT}"]


def layer_of(path):
    folder = Path(path).parts[1]
    return len(LAYERS) if "." in folder else LAYERS.index(folder)


def misplaced_includes(header):
    for included in re.findall(r'#include "(embshard/[^"]+)"', (ROOT / header).read_text()):
        if layer_of(included) > layer_of(header) or (included.endswith(".cuh") and header.suffix != ".cuh"):
            yield f"{header} must not include {included}"


def command_for(compiler, header):
    flags = [compiler, *FLAGS]
    if header.parts[1] == "distributed":
        flags += ["-isystem", subprocess.getoutput("pkg-config --variable=includedir mpi-cxx")]
    return [*flags, *(["-fopenmp"] if "openmp" in header.name else []), "-x", "c++", "-"]


def compile_alone(job):
    command, header = job
    done = subprocess.run(command, input=f"#include <{header}>\n", capture_output=True, text=True, check=False)
    return f"{header} with {command[0]}:\n{done.stderr[:1500]}" if done.returncode else None


headers = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.*"))
faults = [fault for header in headers for fault in misplaced_includes(header)]
jobs = [
    (command_for(compiler, header), header)
    for compiler in sys.argv[1:]
    for header in headers
    if header.suffix == ".hpp"
]
with ThreadPoolExecutor(os.cpu_count()) as threads:
    faults += filter(None, threads.map(compile_alone, jobs))
print("\n".join(faults) or f"{len(headers)} headers keep to their layers, and {len(jobs)} compilations are clean")
sys.exit(bool(faults))
