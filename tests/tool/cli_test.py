"""Runs the embshard command as a user would. Usage: cli_test.py TOOL"""

import contextlib
import json
import math
import os
import pty
import resource
import signal
import struct
import subprocess
import sys
import unittest
from xml.etree import ElementTree

from tool_case import INTEGERS, TABLE, TOOL, ToolCase


class CommandTest(ToolCase):
    def test_poolings(self):
        self.assertEqual(self.lookup(), [3, 33, 1, 16])
        self.assertEqual(self.lookup("--pooling", "mean"), [1.5, 16.5, 1, 16])
        self.assertEqual(self.lookup("--pooling", "max", "--threads", "2"), [3, 18, 1, 16])
        self.assertEqual(self.lookup("--pooling", "none"), [0, 15, 3, 18, 1, 16])
        self.assertEqual(self.lookup("--padding-idx", "-1"), [0, 15, 1, 16])
        self.assertEqual(self.lookup("--padding-idx", "0"), [3, 18, 1, 16])

    def test_weights_and_empty_batches(self):
        self.save_batch([0, 3], [0, 2], per_sample_weights=("F64", [2], [2, -1]))
        self.assertEqual(self.lookup(), [-3, 12])
        self.save_batch([], [0])
        self.assertEqual(self.lookup(), [])

    def test_ids_of_any_integer_type(self):
        for dtype in INTEGERS:
            self.save("batch", indices=(dtype, [3], [0, 3, 1]), offsets=(dtype, [3], [0, 2, 3]))
            self.assertEqual(self.lookup(), [3, 33, 1, 16], dtype)
        (self.folder / "out").unlink()
        self.save("batch", indices=("U64", [1, 1], [2**64 - 1]))
        self.assertIn(str(2**64 - 1), self.refusal("--padding-idx", "-1"))

    def test_ids_of_two_dimensions_are_a_bag_a_row(self):
        ids = ("I64", [2, 3], [0, 1, 2, 3, 3, 0])
        self.save("batch", indices=ids, per_sample_weights=("F32", [3, 2], [1] * 6))
        self.assertIn("[3, 2] for indices of shape [2, 3]", self.refusal())
        self.save("batch", indices=ids, offsets=("I64", [2], [0, 6]))
        self.assertIn("indices of shape [2, 3]", self.refusal())
        self.save("batch", indices=ids, lengths=("I64", [2], [3, 2]))
        self.assertIn("lengths", self.refusal())
        self.save("batch", indices=ids, attention_mask=("I64", [2, 3], [1, 1, 1, 1, 1, 0]))
        self.assertIn("'attention_mask'", self.refusal())
        self.assertIn("--padding-idx", self.refusal("--pooling", "mean"))
        self.save_batch([0, 3], [0, 2], weights=("F32", [2, 1], [1, 2]))
        self.assertIn("'weights'", self.refusal())
        self.save_batch([0, 3], [0, 2], mask=("F32", [2], [1, 0]))
        self.run_tool(
            "lookup", "model", "--batch", "batch", "--out", "masked", warnings=["'mask' of 'batch' is ignored"]
        )
        self.save("batch", indices=ids)
        self.assertEqual(self.lookup(), [3, 48, 6, 51])
        self.assertEqual(self.lookup("--pooling", "mean", "--padding-idx", "0"), [1.5, 16.5, 3, 18])
        self.assertEqual(self.lookup("--pooling", "none"), [0, 15, 1, 16, 2, 17, 3, 18, 3, 18, 0, 15])
        self.save("batch", indices=ids, per_sample_weights=("F32", [2, 3], [0, 0, 2, 1, 0, -1]))
        self.assertEqual(self.lookup(), [4, 34, 3, 3])
        self.save("batch", indices=("I64", [2, 1], [1, 2]), offsets=("I64", [2], [0, 2]))
        self.assertEqual(self.lookup(), [3, 33])

    def test_precisions_and_placements(self):
        for precision in ["fp32", "fp16", "bf16", "int8", "int4", "int2"]:
            for sharding in ["row", "column"]:
                options = ["--precision", precision, "--sharding", sharding, "--place", "hbm:0%,ssd:50%, cpu:50%"]
                self.assertEqual(self.lookup(*options), [3, 33, 1, 16])
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"model", "batch", "out"})
        self.lookup("--place", "ssd", "--ssd-dir", "kept")
        self.assertEqual(self.lookup(file="kept/weight.fp32.r0-4.c0-2.embshard"), [3, 33, 1, 16])

    def test_convert_inspect_verify(self):
        self.run_tool("convert", "model", "table", "--precision", "int4")
        self.assertEqual(self.lookup(file="table"), [3, 33, 1, 16])
        described = json.loads(self.run_tool("inspect", "table", "--json"))
        self.assertEqual(described["tensors"], [{"name": "weight", "type": "int4", "shape": [4, 2]}])
        self.assertIn("other: F16 [1, 2]", self.run_tool("inspect", "model"))
        self.assertIn("passes", self.run_tool("verify", "table"))
        damaged = bytearray((self.folder / "table").read_bytes())
        damaged[4097] ^= 1
        (self.folder / "table").write_bytes(damaged)
        self.assertIn("block 0", self.run_tool("verify", "table", status=1))

    def test_convert_reports_the_error(self):
        self.save("odd", weight=("F32", [1, 3], [0, 1.25, 3]))
        report = json.loads(self.run_tool("convert", "odd", "table", "--precision", "int2", "--json"))["tables"][0]
        self.assertEqual((report["max_error"], report["bytes"]), (0.25, 5))
        self.assertAlmostEqual(report["relative_rms_error"], 0.25 / 3.25)
        self.assertIn("7.69%", self.run_tool("convert", "odd", "table", "--precision", "int2"))

    def test_tight_rows_are_compared_with_plain_ones(self):
        self.assertIn("multiple of 32", self.refusal("--precision", "int4_tight"))
        values = [math.sin(index) + 20 for index in range(4 * 128)]
        self.save("far", tokens=("F32", [4, 128], values))
        reports = {
            name: json.loads(self.run_tool("convert", "far", name, "--precision", name, "--json"))["tables"][0]
            for name in ("int4", "int4_tight")
        }
        tight, plain = reports["int4_tight"], reports["int4"]["relative_rms_error"]
        self.assertEqual((tight["bytes"], tight["plain"]), (256, {"precision": "int4", "relative_rms_error": plain}))
        self.assertGreater(tight["relative_rms_error"], 5 * plain)
        self.assertIn("int8 would have", self.run_tool("convert", "far", "int8", "--precision", "int8_tight"))
        self.save_batch([1], [0, 1])
        for place in "cpu", "mapped", "ssd":
            for got, given in zip(self.lookup("--place", place, file="int8", dim=128), values[128:256], strict=True):
                self.assertAlmostEqual(got, given, delta=0.15)

    def test_torchrecs_quantizer_loses_less_on_small_rows(self):
        self.save("small", weight=("F32", [8, 64], [(i * 37 % 101 - 50) * 3e-6 for i in range(512)]))
        ours, theirs = (
            json.loads(self.run_tool("convert", "small", "table", "--precision", precision, "--json"))["tables"][0]
            for precision in ("int8_half", "int8_torchrec")
        )
        self.assertEqual(theirs["to"], "int8_half")
        self.assertLess(theirs["relative_rms_error"], ours["relative_rms_error"] / 2)

    def test_more_tables_than_descriptors(self):
        def limited():
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

        self.save("state", **{f"embedding_bags.t{number}.weight": TABLE for number in range(100)})
        for command in ["convert", "state", "saved", "--all"], ["verify", "saved"], ["inspect", "saved"]:
            done = subprocess.run(
                [TOOL, *command], cwd=self.folder, preexec_fn=limited, capture_output=True, check=True
            )
        self.assertEqual(done.stdout.count(b"fp32 [4, 2]"), 100)

    def test_sizes_fill_the_tiers_in_turn(self):
        self.assertIn("16 bytes find no room", self.refusal("--place", "cpu:16B", status=2))
        self.assertIn("8GiB", self.refusal("--place", "cpu:8G,ssd", status=2))
        for place, fetched in ("cpu:15B,ssd", 2), ("cpu:16B,ssd:1KiB", 1), ("cpu:8GiB,ssd", 0):
            said = self.run_tool("lookup", "model", "--batch", "batch", "--out", "out", "--place", place, "--json")
            self.assertEqual(json.loads(said)["rows_fetched"], fetched)

    def test_convert_shows_progress_on_a_terminal_and_then_clears_it(self):
        ours, theirs = pty.openpty()
        subprocess.run(
            [TOOL, "convert", "model", "table"], cwd=self.folder, stdout=subprocess.DEVNULL, stderr=theirs, check=True
        )
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # A terminal ends in EIO.
            while more := os.read(ours, 1000):
                shown += more
        self.assertRegex(shown.decode(), r"100% \[#+\] 4 of 4 rows.*\r\x1b\[K$")
        os.close(ours)

    def test_a_signal_leaves_nothing(self):
        # The second table is 16 GiB of holes.
        header = {
            "embedding_bags.a.weight": {"dtype": "F32", "shape": [4, 2], "data_offsets": [0, 32]},
            "embedding_bags.b.weight": {"dtype": "F32", "shape": [2**24, 256], "data_offsets": [32, 32 + 2**34]},
        }
        text = json.dumps(header).encode()
        (self.folder / "big").write_bytes(struct.pack("<Q", len(text)) + text)
        os.truncate(self.folder / "big", 8 + len(text) + 32 + 2**34)
        devices = [{"name": "disk", "tier": "ssd", "capacity": "1GiB", "path": "new/shards"}]
        tables = [{"name": "t", "rows": 10, "dim": 8, "precision": "int4"}]
        (self.folder / "model.json").write_text(json.dumps({"devices": devices, "tables": tables}))
        big = ["--tensor", "embedding_bags.b.weight", "--precision", "int2"]
        lookup = ["lookup", "big", *big, "--batch", "batch", "--out", "out", "--place", "ssd"]
        for sent in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            self.interrupt(sent, "a/b/*.embshard", "convert", "big", "a/b/", "--all", "--precision", "int2")
            self.interrupt(sent, "table.*", "convert", "big", "table", *big)
            self.interrupt(sent, "embshard-*", *lookup)
            self.interrupt(sent, "kept/*", *lookup, "--ssd-dir", "kept")
            self.interrupt(sent, "new/shards/*", "plan", "model.json", "--measure")

    def test_a_limit_on_file_sizes_is_an_error(self):
        def limited():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        command = [TOOL, "convert", "model", "table"]
        done = subprocess.run(command, cwd=self.folder, preexec_fn=limited, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 1)
        self.assertIn("cannot write 'table'", done.stderr)
        self.assertEqual({path.name for path in self.folder.iterdir()}, {"model", "batch"})

    def test_mapped(self):
        self.assertIn("convert it first", self.refusal("--place", "mapped", "--precision", "int4", status=2))
        self.assertEqual(self.lookup("--place", "mapped"), [3, 33, 1, 16])
        self.assertEqual(self.lookup("--place", "cpu:8B,mapped:16B,ssd"), [3, 33, 1, 16])
        self.assertEqual(self.lookup("--place", "cpu:50%,mapped:50%", "--sharding", "column"), [3, 33, 1, 16])

    def test_plan(self):
        name = "<b>&'\"\x01\uffff"
        devices = [
            {"name": name, "tier": "cpu", "capacity": "1MiB"},
            {"name": "disk", "tier": "ssd", "capacity": "4MB", "path": "shards"},
        ]
        model = {"devices": devices, "tables": [{"name": name, "rows": 30000, "dim": 128, "precision": "int4"}]}
        (self.folder / "model.json").write_text(json.dumps(model))
        self.assertRegex(
            self.run_tool("plan", "model.json", "--out", "plan", "--svg", "svg"), r"disk +\[15420, 30000\)"
        )
        saved = json.loads((self.folder / "plan").read_text())
        self.assertEqual([shard["device"] for shard in saved["tables"][0]["shards"]], [name, "disk"])
        self.assertIn("<b>&'\"", "".join(ElementTree.parse(self.folder / "svg").getroot().itertext()))
        self.assertEqual([load["speeds"] for load in saved["loads"]], ["assumed", "assumed"])
        measured = json.loads(self.run_tool("plan", "model.json", "--json", "--measure"))
        self.assertTrue(all(load["speeds"] == "known" and load["costs"]["shard_ns"] > 0 for load in measured["loads"]))
        memory, drive = measured["devices"]
        self.assertTrue(all(device[key] > 0 for device in (memory, drive) for key in ("row_ns", "bandwidth")))
        self.assertEqual(list((self.folder / "shards").iterdir()), [])
        self.assertIn("replace", self.run_tool("plan", "model.json", "--out", "model.json", status=2))
        self.assertIn("same file", self.run_tool("plan", "model.json", "--out", "new", "--svg", "./new", status=2))
        self.save_batch([0, 4], [0, 2])
        sampled = model["tables"][0] | {"sample": {"file": "batch", "tensor": "indices"}}
        (self.folder / "model.json").write_text(json.dumps(model | {"tables": [sampled]}))
        self.assertIn("replace", self.run_tool("plan", "model.json", "--out", "batch", status=2))
        (self.folder / "model.json").write_text(json.dumps(model | {"devices": devices[:1]}))
        self.assertIn("(991440 bytes)", self.run_tool("plan", "model.json", status=1))

    def test_plan_with_a_cache_in_hbm(self):
        devices = [
            {"name": "gpu", "tier": "hbm", "capacity": "1MiB"},
            {"name": "ram", "tier": "cpu", "capacity": "1GB"},
        ]
        table = {
            "name": "t",
            "rows": 100000,
            "dim": 128,
            "precision": "int8",
            "pooling_factor": 50,
            "sample": [7] * 400,
        }
        model = {"devices": devices, "tables": [table], "may_cache_in_hbm": True}
        (self.folder / "model.json").write_text(json.dumps(model))
        self.assertIn("iB on gpu", self.run_tool("plan", "model.json", "--out", "plan", "--svg", "svg"))
        saved = json.loads((self.folder / "plan").read_text())
        cache = saved["tables"][0]["shards"][0]["hbm_cache"]
        self.assertEqual((saved["version"], cache), (2, {"device": "gpu", "bytes": saved["loads"][0]["bytes"]}))
        self.assertIn("cache of t", "".join(ElementTree.parse(self.folder / "svg").getroot().itertext()))

    def test_failures_name_the_cause(self):
        self.assertRegex(self.refusal("--tensor", "wte"), "no tensor 'wte'.*'weight'")
        self.assertIn("absent", self.refusal(file="absent"))
        (self.folder / "cut").write_bytes((self.folder / "model").read_bytes()[:-1])
        self.assertRegex(self.refusal(file="cut"), "'cut' is truncated")
        self.save("two", **{"a\nb": TABLE, "c": TABLE})
        self.assertIn("--tensor", self.refusal(file="two"))
        self.save_batch([0, 4], [0, 2])
        self.assertIn("id 4 at position 1", self.refusal())
        self.save_batch([0, 1], [0, 1])
        self.assertIn("offsets[1] is 1", self.refusal())

    def test_wrong_calls(self):
        self.assertIn("90%", self.refusal("--place", "cpu:30%,ssd:60%", status=2))
        self.assertIn("'tape'", self.refusal("--place", "tape:100%", status=2))
        self.assertIn("cpu:nan", self.refusal("--place", "cpu:nan", status=2))
        self.assertIn("int3", self.refusal("--precision", "int3", status=2))
        self.assertIn("--threads", self.refusal("--threads", "0", status=2))
        self.assertIn("whole number", self.refusal("--padding-idx", "0x1", status=2))
        self.assertIn("padding_idx 10 ", self.refusal("--padding-idx", "010"))
        self.assertIn("replace", self.run_tool("convert", "model", "./model", status=2))
        self.assertIn("command", self.run_tool(status=2))
        self.assertIn("lookup", self.run_tool("--help"))
        self.assertNotRegex(self.run_tool("bench", "--help"), "{false}|UINT|Excludes:")


unittest.main(argv=sys.argv[:1])
