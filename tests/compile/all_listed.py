"""Fails if a test file would never run, because no bundle, build file or command names it."""

import re
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
scripts = TESTS / "meson.build", TESTS.parent / "dev", TESTS.parent / "tools/dev/python.sh"
runners = "".join(path.read_text() for path in scripts)
bundles = sorted(TESTS.glob("bundles/*"))
lines = [line for path in bundles for line in path.read_text().splitlines()]
included = {line.split('"')[1] for line in lines if line.startswith('#include "')}
for folder in re.findall(r"(?:unittest discover -s|for test in) tests/([\w/]+)", runners):
    included |= {str(path.relative_to(TESTS)) for path in (TESTS / folder).glob("*_test.py")}
for modules in re.findall(r"core_tests .* -m unittest ([\w ]+)", runners):
    included |= {f"python/core/{module}.py" for module in modules.split()}
names = [str(path.relative_to(TESTS)) for path in [*bundles, *sorted(TESTS.rglob("*_test.*"))]]
left_out = [name for name in names if name not in included and name not in runners and not name.endswith(".pyc")]
sys.exit("\n".join(f"tests/{name} is in no bundle, and nothing else runs it" for name in left_out) or 0)
