"""The extension's stub has finer types than nanobind could generate, but must have the same calls."""

import ast
import unittest
from pathlib import Path

from embshard import _core
from nanobind.stubgen import StubGen


def calls_in(body):
    """Each name, with its members or its number of parameters."""
    found = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            found[node.name] = calls_in(node.body)
        elif isinstance(node, ast.FunctionDef):
            found[node.name] = len(node.args.posonlyargs + node.args.args), len(node.decorator_list)
        elif isinstance(node, ast.AnnAssign):
            found[node.target.id] = ast.unparse(node.annotation)
    return found


class Stub(unittest.TestCase):
    def test_has_the_calls_of_the_extension(self):
        generator = StubGen(_core)
        generator.put(_core)
        written = Path(_core.__file__).with_name("_core.pyi").read_text()
        self.assertEqual(calls_in(ast.parse(written).body), calls_in(ast.parse(generator.get()).body))
