"""Fails if a test file would never run, because no bundle, build file or command names it."""

import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
runners = "".join(path.read_text() for path in (TESTS / "meson.build", TESTS.parent / "dev"))
bundles = sorted(TESTS.glob("bundles/*"))
lines = [line for path in bundles for line in path.read_text().splitlines()]
included = {line.split('"')[1] for line in lines if line.startswith('#include "')}
names = [str(path.relative_to(TESTS)) for path in [*bundles, *sorted(TESTS.rglob("*_test.*"))]]
left_out = [name for name in names if name not in included and name not in runners and not name.endswith(".pyc")]
sys.exit("\n".join(f"tests/{name} is in no bundle, and nothing else runs it" for name in left_out) or 0)
