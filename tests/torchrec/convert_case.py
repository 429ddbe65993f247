"""What the tests of converted checkpoints share. The first argument of each is the command embshard."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from export_model import convert
from safetensors.torch import load_file, save_file

TOOL = str(Path(sys.argv[1]).resolve())
ROWS, DIM = 10, 6


def table(rows=ROWS, dim=DIM):
    return torch.randn(rows, dim)


def codes():
    return torch.randint(-100, 100, (ROWS, DIM), dtype=torch.int8)


class ConvertCase(unittest.TestCase):
    """It works in a folder of its own, and writes to out/model.safetensors."""

    OUT = "out/model.safetensors"

    def setUp(self):
        torch.manual_seed(0)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.enterContext(tempfile.TemporaryDirectory()))
        os.mkdir("out")
        save_file({"indices": torch.arange(ROWS), "offsets": torch.arange(ROWS + 1)}, "batch")

    def converted(self, source, **options):
        convert(source, self.OUT, **options)
        return load_file(self.OUT)

    def saved(self, state, **options):
        torch.save(state, "in.pt")
        return self.converted("in.pt", **options)

    def assert_same(self, found, expected):
        self.assertEqual(sorted(found), sorted(expected))
        for name, tensor in expected.items():
            self.assertEqual((found[name].dtype, found[name].shape), (tensor.dtype, tensor.shape), name)
            bits = (
                each.detach().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
                for each in (found[name], tensor)
            )
            self.assertTrue(torch.equal(*bits), name)

    def assert_refused(self, words, source, **options):
        before = {path: path.read_bytes() for path in Path("out").iterdir()}
        with self.assertRaisesRegex((ValueError, OSError), words):
            convert(source, self.OUT, **options)
        self.assertEqual({path: path.read_bytes() for path in Path("out").iterdir()}, before)

    def tool(self, *arguments):
        return subprocess.run([TOOL, *arguments], capture_output=True, text=True, check=False)

    def rows(self, name, *options, path=OUT):
        """The first rows as embshard serves them, or its error."""
        done = self.tool("lookup", path, "--tensor", name, "--batch", "batch", "--out", "rows", *options)
        return done.stderr if done.returncode else load_file("rows")["output"].clone()

    def whole_model(self):
        done = self.tool("convert", self.OUT, "saved", "--all", "--json")
        self.assertEqual(done.returncode, 0, done.stderr)
        report = json.loads(done.stdout)
        return [table["name"] for table in report["tables"]], report["is_order_known"]
