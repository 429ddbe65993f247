"""What the command's tests share: a folder with a model and a batch, and ways to run the command there."""

import json
import signal
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

TOOL = str(Path(sys.argv[1]).resolve())
INTEGERS = {"I8": "b", "U8": "B", "I16": "h", "U16": "H", "I32": "i", "U32": "I", "I64": "q", "U64": "Q"}
FORMATS = {"F32": "f", "F16": "e", "F64": "d", "F8_E4M3": "B"} | INTEGERS
TABLE = ("F32", [4, 2], [0, 15, 1, 16, 2, 17, 3, 18])


class ToolCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.save("model", weight=TABLE, other=("F16", [1, 2], [5, 6]))
        self.save_batch([0, 3, 1], [0, 2, 3])

    def save(self, name, metadata=None, **tensors):
        header, data = {"__metadata__": metadata} if metadata else {}, b""
        for key, (dtype, shape, values) in tensors.items():
            packed = struct.pack(f"<{len(values)}{FORMATS[dtype]}", *values)
            header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(packed)]}
            data += packed
        text = json.dumps(header).encode()
        (self.folder / name).write_bytes(struct.pack("<Q", len(text)) + text + data)

    def save_batch(self, indices, offsets, **more):
        self.save("batch", indices=("I32", [len(indices)], indices), offsets=("I64", [len(offsets)], offsets), **more)

    def run_tool(self, *arguments, status=0, warnings=()):
        done = subprocess.run([TOOL, *arguments], cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertEqual(len(done.stderr.splitlines()), 1 if status else len(warnings), done.stderr)
        for warning in warnings:
            self.assertIn(warning, done.stderr)
        return done.stderr if status else done.stdout

    def lookup(self, *options, file="model", dim=2):
        self.run_tool("lookup", file, "--batch", "batch", "--out", "out", *options)
        contents = (self.folder / "out").read_bytes()
        start = 8 + struct.unpack_from("<Q", contents)[0]
        values = list(struct.unpack(f"<{(len(contents) - start) // 4}f", contents[start:]))
        self.assertEqual(json.loads(contents[8:start])["output"]["shape"], [len(values) // dim, dim])
        return values

    def refusal(self, *options, file="model", status=1):
        message = self.run_tool("lookup", file, "--batch", "batch", "--out", "out", *options, status=status)
        self.assertFalse((self.folder / "out").exists())
        return message

    def interrupt(self, sent, begun, *arguments):
        """Sends a signal once a path matches `begun`, and checks that the tool ends by it and leaves nothing."""
        before = set(self.folder.rglob("*"))

        def with_default_action():
            signal.signal(sent, signal.SIG_DFL)

        with subprocess.Popen([TOOL, *arguments], cwd=self.folder, preexec_fn=with_default_action) as tool:
            while tool.poll() is None and not any(self.folder.glob(begun)):
                time.sleep(0.001)
            tool.send_signal(sent)
        self.assertEqual(tool.returncode, -sent)
        self.assertEqual(set(self.folder.rglob("*")), before)
