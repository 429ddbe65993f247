"""Tests diff and fold against a model that is kept in dicts. Usage: deltas_test.py EMBSHARD"""

import copy
import json
import random
import signal
import struct
import sys
import unittest

from tool_case import FORMATS, TABLE, ToolCase

SLOTS, EMPTY, MODULE = 8, 2**63 - 1, "zch._managed_collision_modules.managed"
CONFIG = [
    {"name": "plain", "tensor": "plain"},
    {"name": "a/virtual", "tensor": "v.weight", "num_embeddings": 40, "total_num_buckets": 1},
    {"name": "managed", "tensor": "managed", "managed_collision": {"module": MODULE, "input_hash_size": 40}},
]


def matrix(rows, dtype="F32"):
    return dtype, [len(rows), 2], [value for row in rows for value in row]


def integers(values):
    return "I64", [len(values)], list(values)


class Model:
    """A table of each kind, whose small integers are exact in FP16."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.plain, self.managed = [self.row() for _ in range(40)], [self.row() for _ in range(SLOTS)]
        self.virtual, self.slots = {}, {}

    def row(self):
        return self.random.randrange(1, 999), self.random.randrange(999)

    def trained(self):
        after = copy.deepcopy(self)
        some = lambda count, bound: after.random.sample(range(bound), count)  # noqa: E731
        for rows in after.plain, after.managed:
            for row in some(3, len(rows)):
                rows[row] = after.row()
        kept = [item for item in after.virtual.items() if after.random.random() < 0.7]
        after.virtual = dict(after.random.sample(kept, len(kept))) | {i: after.row() for i in some(9, 40)}
        after.slots = {i: row for i, row in after.slots.items() if after.random.random() < 0.8}
        for i, row in zip(some(3, 12), some(3, SLOTS - 1), strict=True):
            after.slots = {other: own for other, own in after.slots.items() if own != row} | {i: row}
        return after

    def tensors(self):
        held = sorted(self.slots)
        free = sorted(set(range(SLOTS)) - set(self.slots.values()))
        return {
            "plain": matrix(self.plain, "F16"),
            "v.weight": matrix(list(self.virtual.values())),
            "v.weight_id": integers(self.virtual),
            "managed": matrix(self.managed),
            f"{MODULE}._mch_sorted_raw_ids": integers(held + [EMPTY] * len(free)),
            f"{MODULE}._mch_remapped_ids_mapping": integers([self.slots[i] for i in held] + free),
            f"{MODULE}._output_segments_tensor": integers([0, SLOTS, -1]),
        }


class Deltas(ToolCase):
    def export(self, name, model, revision=None, config=CONFIG, **more):
        metadata = {"embshard": json.dumps({"version": 3, "tables": config})}
        if revision:
            metadata |= {f"embshard.{key}": text for key, text in zip(("model_id", "version", "mark"), revision)}  # noqa: B905
        self.save(name, metadata, **model.tensors() | more)

    def read(self, name):
        contents = (self.folder / name).read_bytes()
        start = 8 + struct.unpack_from("<Q", contents)[0]
        header, tensors = json.loads(contents[8:start]), {}
        metadata = header.pop("__metadata__")
        for key, entry in header.items():
            data = contents[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
            tensors[key] = [value for (value,) in struct.iter_unpack("<" + FORMATS[entry["dtype"]], data)]
        return metadata, tensors

    def assert_same_tables(self, first, second):
        self.run_tool("diff", first, second, "none")
        self.assertEqual(self.read("none")[1], {})

    def chain(self, seed, length):
        """Saves the checkpoints 0, 1 and so on, and the deltas d1, d2 and so on that lead to them."""
        models = [Model(seed).trained()]
        self.export("0", models[0])
        for step in range(1, length + 1):
            models.append(models[-1].trained())
            self.export(str(step), models[-1])
            self.run_tool("diff", str(step - 1), str(step), f"d{step}", *(["--after", f"d{step - 1}"] * (step > 1)))
        return models

    def test_a_delta_has_just_what_has_changed(self):
        models = self.chain(1, 6)
        for step in range(1, 7):
            before, after = models[step - 1 : step + 1]
            metadata, tensors = self.read(f"d{step}")
            self.assertEqual(metadata["embshard.version"], str(step))
            for table, key, old, new in (
                ("plain", "ids", dict(enumerate(before.plain)), dict(enumerate(after.plain))),
                ("a/virtual", "ids", before.virtual, after.virtual),
                ("managed", "rows", dict(enumerate(before.managed)), dict(enumerate(after.managed))),
            ):
                changed = {i: row for i, row in new.items() if old.get(i) != row}
                self.assertEqual(tensors.pop(f"{table}/{key}"), list(changed))
                self.assertEqual(tensors.pop(f"{table}/values"), matrix(changed.values())[2])
            self.assertCountEqual(tensors.pop("a/virtual/erased", []), before.virtual.keys() - after.virtual.keys())
            self.assertCountEqual(tensors.pop("managed/erased", []), before.slots.keys() - after.slots.keys())
            assigned = dict(zip(tensors.pop("managed/assigned_ids"), tensors.pop("managed/assigned_rows"), strict=True))
            assigned.pop(EMPTY, None)  # TorchRec finds this id in the first empty slot.
            self.assertEqual(assigned, dict(after.slots.items() - before.slots.items()))
            self.assertEqual(tensors, {})

    def test_a_fold_has_the_last_checkpoint_and_takes_the_next_delta(self):
        models = self.chain(2, 5)
        self.assertIn("version 3 ", self.run_tool("fold", "0", "d1", "d2", "d3", "third"))
        self.assert_same_tables("third", "3")
        self.run_tool("convert", "third", "copy", "--all")
        self.run_tool("fold", "copy", "d4", "d5", "fifth")
        self.save_batch(range(40), range(41))
        self.assertEqual(self.lookup("--tensor", "plain", file="fifth"), matrix(models[5].plain)[2])
        self.assertEqual([path for path in (self.folder / "fifth").iterdir() if path.is_dir()], [])
        self.assert_same_tables("fifth", "5")
        self.assertIn("version 6 ", self.run_tool("fold", "fifth", "none", "sixth"))

    def test_a_converted_model_takes_encoded_rows_or_those_of_its_checkpoint(self):
        self.chain(4, 1)
        for step in "01":
            self.run_tool("convert", step, f"bytes{step}", "--all", "--precision", "int8")
        self.run_tool("diff", "bytes0", "bytes1", "encoded", warnings=["has int8 rows"])
        self.assertEqual(self.read("encoded")[0]["embshard.precision/a/virtual"], "int8")
        for delta in "encoded", "d1":
            self.run_tool("fold", "bytes0", delta, "folded")
            self.assert_same_tables("folded", "bytes1")

    def test_a_delta_for_some_tables_is_refused_by_a_model_with_more(self):
        first = Model(5).trained()
        self.export("first", first, ("run", "1", "00000000000000aa"))
        self.export("second", first.trained(), ("run", "2", "00000000000000bb"))
        self.run_tool("diff", "first", "second", "delta", "--tensor", "plain")
        self.assertIn("comparing the table 'a/virtual'", self.run_tool("fold", "first", "delta", "all", status=1))
        self.assertIn("version 2 ", self.run_tool("fold", "first", "delta", "some", "--tensor", "plain"))

    def test_a_change_that_a_conversion_has_rounded_away_is_warned_of(self):
        for name, value in ("old", 1), ("new", 1.0001):
            self.save(name, **{"embedding_bags.t.weight": ("F32", [1, 2], [value, 2])})
            self.run_tool("convert", name, f"{name}16", "--all", "--precision", "fp16", warnings=["summed"])
        self.assertIn(" 0 rows", self.run_tool("diff", "old16", "new16", "delta", warnings=["has fp16 rows"]))

    def test_exports_keep_their_revisions(self):
        first = Model(5).trained()
        self.export("first", first, ('run "7"', "100", "00000000000000aa"))
        self.export("second", first.trained(), ('run "7"', "250", "00000000000000bb"))
        self.run_tool("diff", "first", "second", "delta")
        self.run_tool("fold", "first", "delta", "folded")
        saved = json.loads((self.folder / "folded/collection.json").read_text())
        self.assertEqual([saved[f"model_{key}"] for key in ("id", "version", "mark")], ['run "7"', 250, f"{0xBB:016x}"])
        self.export("edited", first.trained(), ('run "7"', "100", "00000000000000aa"))
        self.assertIn("state the same revision", self.run_tool("diff", "first", "edited", "delta", status=1))
        self.export("half", first, ("run", "100"))
        self.assertIn("embshard.mark", self.run_tool("diff", "half", "second", "delta", status=1))

    def test_an_exports_delta_is_refused_if_a_table_has_a_second_name(self):
        listed = [{"name": "t", "tensor": "rows"}]
        revision = {"embshard.model_id": "run", "embshard.version": "1", "embshard.mark": f"{1:016x}"}
        self.save("v1", revision | {"embshard": json.dumps({"tables": listed})}, rows=("F32", [1, 1], [1]))
        steps = {"follows_version": "1", "follows_mark": f"{1:016x}", "version": "2", "mark": f"{2:016x}"}
        metadata = {f"embshard.{key}": text for key, text in (steps | {"delta": "1", "model_id": "run"}).items()}
        self.save("delta", metadata, **{"t/ids": integers([0]), "t/values": ("F32", [1, 1], [2])})
        (self.folder / "config").write_text(json.dumps({"tables": listed}))
        self.run_tool("fold", "v1", "delta", "folded", "--config", "config")
        (self.folder / "config").write_text(json.dumps({"tables": [*listed, {"name": "again", "tensor": "rows"}]}))
        self.assertIn("another model", self.run_tool("fold", "v1", "delta", "both", "--config", "config", status=1))
        (self.folder / "two").mkdir()
        (self.folder / "v1").rename(self.folder / "two/v1.safetensors")
        self.save("two/more.safetensors", other=("F32", [1, 1], [5]))
        (self.folder / "config").write_text(json.dumps({"tables": [{"name": "t", "tensor": "other"}]}))
        self.assertIn("another model", self.run_tool("fold", "two", "delta", "both", "--config", "config", status=1))

    def test_an_exports_delta_is_refused_if_its_shards_are_rearranged(self):
        def tables(*order):
            shards = [{"tensor": name, "shard_offsets": [row, 0]} for row, name in enumerate(order)]
            return [{"name": "t", "shards": shards}]

        for name, mark, value in ("old", 1, 1), ("new", 2, 5):
            revision = {"embshard.model_id": "run", "embshard.version": str(mark), "embshard.mark": f"{mark:016x}"}
            metadata = revision | {"embshard": json.dumps({"tables": tables("a", "b")})}
            self.save(name, metadata, a=("F32", [1, 1], [value]), b=("F32", [1, 1], [2]))
        self.run_tool("diff", "old", "new", "delta")
        (self.folder / "config").write_text(json.dumps({"tables": tables("b", "a")}))
        self.assertIn("another model", self.run_tool("fold", "old", "delta", "out", "--config", "config", status=1))

    def test_a_delta_out_of_turn_is_refused_by_name_and_leaves_nothing(self):
        models = self.chain(6, 3)
        self.export("fork", models[0].trained().trained())
        self.run_tool("diff", "0", "fork", "forked")
        self.run_tool("diff", "2", "3", "unchained")
        for paths, words in (
            ("0 d2", "gap"),
            ("0 d1 d3", "gap"),
            ("0 d1 d1", "already applied"),
            ("1 d1", "another model"),
            ("0 d1 d2 unchained", "another model"),
            ("0 forked d2", "diverged"),
            ("0 1", "is no delta"),
            ("d1 d2", "is a delta"),
        ):
            self.assertIn(words, self.run_tool("fold", *paths.split(), "new/folder", status=1))
            self.assertFalse((self.folder / "new").exists())
        self.assertIn("does not lead to '2'", self.run_tool("diff", "2", "3", "new", "--after", "d1", status=1))
        for call in "fold 0 d1", "fold 0 d1 0", "diff 0 1 1", "diff 1 2 d1 --after d1":
            self.run_tool(*call.split(), status=2)

    def test_a_change_that_no_delta_can_carry_is_refused(self):
        model, weights = Model(7).trained(), ("F32", [2], [1, 2])
        weighted = [CONFIG[0] | {"position_weights": {"plain": "weights"}}, *CONFIG[1:]]
        other_rule = CONFIG[2] | {"managed_collision": {"module": MODULE, "input_hash_size": 41}}
        self.export("old", model, config=weighted, weights=weights)
        for config, tensors, words in (
            (weighted, {"weights": ("F32", [2], [1, 3])}, "position weights"),
            (weighted, {"plain": matrix(model.plain[1:], "F16")}, "39 rows"),
            (weighted, {"plain": matrix(model.plain)}, "fp32"),
            (weighted, {"plain": ("F16", [40, 1], range(40))}, "dim 1"),
            ([*weighted[:2], other_rule], {}, "rule for collisions"),
            ([*weighted[:2], CONFIG[2] | {"pooling": "MEAN"}], {}, "pooling"),
            ([*weighted, {"name": "more", "tensor": "more"}], {"more": TABLE}, "'more'"),
        ):
            self.export("new", model, config=config, **{"weights": weights} | tensors)
            self.assertIn(words, self.run_tool("diff", "old", "new", "delta", status=1))
            self.assertFalse((self.folder / "delta").exists())

    def save_large(self, name, rows, changed):
        header = json.dumps({"weight": {"dtype": "F32", "shape": [rows, 256], "data_offsets": [0, rows * 1024]}})
        with (self.folder / name).open("wb") as file:
            start = file.write(struct.pack("<Q", len(header)) + header.encode())
            file.truncate(start + rows * 1024)
            for row in changed:
                file.seek(start + row * 1024 + 1020)
                file.write(struct.pack("<f", row + 1))

    def test_a_model_larger_than_its_budget(self):
        changed = [0, 1023, 1024, 2050, 4999]
        self.save_large("old", 5000, [])
        self.save_large("new", 5000, changed)
        self.run_tool("diff", "old", "new", "delta")
        self.assertEqual(self.read("delta")[1]["weight/ids"], changed)
        self.run_tool("fold", "old", "delta", "folded", "--ram", "200kB")
        self.save_batch([*changed, 7], range(7))
        self.assertEqual(self.lookup(file="folded", dim=256)[255::256], [row + 1 for row in changed] + [0])
        self.assert_same_tables("folded", "new")

    def test_an_interrupted_fold_leaves_nothing(self):
        self.save_large("old", 200_000, [])
        self.run_tool("diff", "old", "old", "delta")
        self.interrupt(signal.SIGINT, "folded/*", "fold", "old", "delta", "folded", "--ram", "1MB")


unittest.main(argv=sys.argv[:1])
