"""Compiles the C and C++ snippets of the manual, each with only the includes that its page has shown by then.

Usage: snippets.py [PAGE...]. A snippet sees the names of those before it on its page, and the variables in context.hpp.
"""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("*.md")])
INCLUDE = re.compile(r"^#include.*", re.M)
# This is quicker than header-only, and stricter, because the headers bring in less.
FLAGS = ["-std=c++20", "-DEMBSHARD_SEPARATE_COMPILATION", f"-I{ROOT}/include", f"-I{ROOT}/tests/docs"]
FLAGS += re.findall(r"-I\S+", subprocess.getoutput("mpicxx -show"))


def programs_of(page):
    """One for each snippet that has a `main`, and one for the rest, which has a function for each set of includes."""
    text = page.read_text()
    program, blocks = "", []

    def function():
        return f"void up_to_{len(blocks)}() {{{''.join(blocks)}{'}' * len(blocks)}}}\n" if blocks else ""

    for snippet in re.finditer(r"^```cpp\n(.*?)^```", text, re.M | re.S):
        line = text.count("\n", 0, snippet.start(1)) + 1
        place = f'#line {line} "{page}"\n'
        if "int main(" in snippet[1]:
            yield place + snippet[1]
            continue
        includes = "\n".join(INCLUDE.findall(snippet[1]))
        if includes:
            program += f'{function()}{place}{includes}\n#include "context.hpp"\n'
            program += '#include "context.cuh"\n' if ".cuh>" in includes else ""
        blocks.append("{\n" + place + INCLUDE.sub("", snippet[1]))
    if blocks:
        yield program + function()


def fault_in(page, program):
    is_cuda = ".cuh>" in program
    command = ["nvcc", "-w", "-ptx", "--fdevice-syntax-only"] if is_cuda else ["g++", "-w", "-fsyntax-only"]
    if not shutil.which(command[0]):
        print(f"skipping the snippets of {page.name}, which need {command[0]}")
        return None
    with TemporaryDirectory() as folder:
        source = Path(folder, "snippets.cu" if is_cuda else "snippets.cpp")
        source.write_text(program)
        done = subprocess.run([*command, *FLAGS, source], cwd=folder, capture_output=True, text=True, check=False)
    return (
        f"{page.name} does not compile with the includes it shows:\n{done.stderr[:2000]}" if done.returncode else None
    )


def fault_in_c(page):
    """A page's C snippets are whole functions, which make one file."""
    program = "".join(re.findall(r"^```c\n(.*?)^```", page.read_text(), re.M | re.S))
    if not program:
        return None
    command = ["cc", "-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{ROOT}/c", "-xc", "-"]
    done = subprocess.run(command, input=program, capture_output=True, text=True, check=False)
    return f"the C of {page.name} does not compile:\n{done.stderr[:2000]}" if done.returncode else None


def faults_in_snippets(pages):
    jobs = [(page, program) for page in pages for program in programs_of(page)]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(filter(None, [*threads.map(lambda job: fault_in(*job), jobs), *map(fault_in_c, pages)]))


if __name__ == "__main__":
    sys.exit("\n".join(faults_in_snippets([Path(name).resolve() for name in sys.argv[1:]] or PAGES)) or 0)
