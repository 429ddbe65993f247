"""Checks that a compiler flag which embshard cannot work under gets one short message that says what to do.

Usage: flags.py [--all]. It tries embshard.hpp, or with --all every public one.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from platform import machine

ROOT = Path(__file__).resolve().parents[2]
COMPILERS = ["g++", "clang++"]
CURES = {"-std=c++17": "-std=c++20", "-fno-exceptions": "-fexceptions"}
CHANGE_BITS = [
    "-ffast-math",
    "-ffast-math -fno-finite-math-only",
    "-funsafe-math-optimizations",
    "-fassociative-math -fno-signed-zeros -fno-trapping-math",
    "-freciprocal-math",
    "-fno-signed-zeros",
]
CHANGE_BITS_WITH = {
    "g++": ["-mfpmath=387"] if machine() == "x86_64" else [],
    "clang++": ["-fapprox-func", "-ffinite-math-only"],
}
KEEP_BITS = ["-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-frounding-math"]
KEEP_BITS_WITH = {"g++": ["-ffinite-math-only"], "clang++": ["-fno-honor-nans"]}
MPI = " ".join(re.findall(r"-I\S+", subprocess.getoutput("mpicxx -show")))


def errors_of(compiler, flags, header):
    command = f"{compiler} -std=c++20 {flags} {MPI} -fopenmp -fsyntax-only -x c++ -".split() + [f"-I{ROOT}/include"]
    done = subprocess.run(command, input=f"#include <{header}>\n", capture_output=True, text=True, check=False)
    return done.stderr if done.returncode else ""


def check_language(compiler, flag, header):
    said = errors_of(compiler, flag, header)
    errors = re.findall(r"error: .*", said)
    is_explained = len(errors) == 2 and CURES[flag] in errors[0] and "stopping here" in errors[1]
    # A header that throws nothing and is plain C++17 may simply compile.
    is_fine = is_explained or (not said and header != "embshard/embshard.hpp")
    return None if is_fine else f"{compiler} {flag} says of {header}:\n{said[:1000]}"


def check_arithmetic(compiler, flags, is_refused):
    said = errors_of(compiler, flags, "embshard/core/config.hpp")
    is_fine = "EMBSHARD_ALLOW_FAST_MATH" in said if is_refused else not said
    return None if is_fine else f"{compiler} {flags} says: {said or 'nothing'}"


if "--all" in sys.argv:
    paths = sorted(ROOT.glob("include/**/*.hpp"))
    headers = [str(path.relative_to(ROOT / "include")) for path in paths if "detail" not in path.parts]
else:
    headers = ["embshard/embshard.hpp"]
jobs = []
for compiler in COMPILERS:
    jobs += [(check_language, compiler, flag, header) for flag in CURES for header in headers]
    jobs += [(check_arithmetic, compiler, flags, False) for flags in KEEP_BITS + KEEP_BITS_WITH[compiler]]
    for flags in CHANGE_BITS + CHANGE_BITS_WITH[compiler]:
        jobs += [(check_arithmetic, compiler, flags, True)]
        jobs += [(check_arithmetic, compiler, f"{flags} -DEMBSHARD_ALLOW_FAST_MATH", False)]
with ThreadPoolExecutor(os.cpu_count()) as threads:
    faults = list(filter(None, threads.map(lambda job: job[0](*job[1:]), jobs)))
print("\n".join(faults) or f"{len(jobs)} compilations with unusual flags say what they should")
sys.exit(bool(faults))
