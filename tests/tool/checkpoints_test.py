"""Checks that the command heeds what a checkpoint says of its tables. Usage: checkpoints_test.py TOOL"""

import json
import os
import shutil
import struct
import sys
import unittest
from pathlib import Path

from tool_case import TABLE, ToolCase


class CheckpointsTest(ToolCase):
    def assert_warned_of(self, folder, words, is_state_dict=False):
        for command in "lookup {} --batch batch --out out", "convert {} table":
            self.run_tool(*command.format(folder).split(), warnings=[words])
        for command in "plan", "verify":
            self.run_tool(command, folder, warnings=[words, "summed"] if is_state_dict else [words])

    def test_fp8_is_served_and_converted_as_it_is(self):
        # The codes are 1, 2, -1 and 4.
        self.save("fp8", weight=("F8_E4M3", [2, 2], [0x38, 0x40, 0xB8, 0x48]), weight_scale=("F32", [2], [2, 3]))
        self.save_batch([0, 1, 1], [0, 2, 3])
        self.assertEqual(self.lookup("--place", "cpu:50%,ssd:50%", file="fp8"), [-1, 16, -3, 12])
        self.assertIn("fp8_e4m3_fp32", self.run_tool("convert", "fp8", "table"))
        self.assertEqual(self.lookup(file="table"), [-1, 16, -3, 12])

    def test_an_export_keeps_its_meaning_beside_other_files(self):
        (self.folder / "both").mkdir()
        config = json.dumps({"tables": [{"name": "items", "tensor": "rows", "pooling": "MEAN"}]})
        self.save("both/tables.safetensors", {"embshard": config}, rows=TABLE)
        self.save("both/dense.safetensors", bias=("F32", [1], [1]))
        self.assertEqual(self.lookup(file="both"), [1.5, 16.5, 1, 16])
        self.save("both/dense.safetensors", dense=TABLE)
        self.assertEqual(self.lookup("--tensor", "dense", file="both"), [3, 33, 1, 16])

    def test_weights_that_a_table_ignores_are_warned_of(self):
        table = {"name": "items", "shards": [{"tensor": "rows", "shard_offsets": [0, 0]}], "is_weighted": False}
        self.save("export", {"embshard": json.dumps({"tables": [table]})}, rows=TABLE)
        self.save_batch([0, 3], [0, 2], per_sample_weights=("F32", [2], [5, 7]))
        self.run_tool("lookup", "export", "--batch", "batch", "--out", "out", warnings=["per_sample_weights"])

    def test_a_table_file_warns_of_the_pooling_that_it_loses(self):
        for pooling, warnings in ("MEAN", ["mean pooling"]), ("MAX", ["max pooling"]), ("SUM", []):
            table = {"name": "items", "tensor": "rows", "pooling": pooling}
            self.save("export", {"embshard": json.dumps({"tables": [table]})}, rows=TABLE)
            self.run_tool("convert", "export", "items.embshard", warnings=warnings)

    def test_a_configuration_that_omits_what_an_export_states_is_warned_of(self):
        stated = {"pooling": "MEAN", "padding_idx": 0, "feature_names": ["f"], "is_weighted": False}
        shards = [{"tensor": "rows", "shard_offsets": [0, 0]}]
        exported = json.dumps({"tables": [{"name": "items", "shards": shards} | stated]})
        self.save("export", {"embshard": exported}, rows=TABLE)

        def convert(settings, *warnings):
            (self.folder / "config").write_text(json.dumps({"tables": [{"name": "t", "tensor": "rows"} | settings]}))
            self.run_tool("convert", "export", "saved", "--all", "--config", "config", warnings=warnings)

        for lost in stated:
            convert({key: value for key, value in stated.items() if key != lost}, f"omits 't.{lost}', so")
        convert(stated | {"pooling": "SUM", "padding_idx": None})
        for harmless in json.dumps({"tables": [{"name": "t", "tensor": "rows", "pooling": "SUM"}]}), "{", "[1]":
            self.save("export", {"embshard": harmless}, rows=TABLE)
            convert({})

    def test_a_collection_in_its_checkpoints_folder_is_not_converted_in_its_place(self):
        (self.folder / "both").mkdir()
        self.save("both/model.safetensors", **{"embedding_bags.t.weight": ("F32", [4, 2], [9] * 8)})
        self.run_tool("convert", "both", "both", "--all", warnings=["summed"])
        self.save("both/model.safetensors", **{"embedding_bags.t.weight": TABLE})
        self.assertIn("both a saved collection", self.run_tool("convert", "both", "./both/", "--all", status=2))
        self.run_tool("convert", "both/model.safetensors", "both", "--all", warnings=["summed"])
        (self.folder / "both/model.safetensors").unlink()
        self.run_tool("convert", "both", "both", "--all", "--precision", "fp16")
        self.assertEqual(self.lookup(file="both"), [3, 33, 1, 16])

    def test_a_later_save_in_the_other_format_is_noticed(self):
        (self.folder / "both").mkdir()
        self.save("both/model.safetensors", weight=TABLE)
        self.save("both/__0_0.distcp", weight=("F32", [4, 2], [9] * 8))
        os.utime(self.folder / "both/model.safetensors", (2, 2))
        self.assertIn("two saves", self.refusal(file="both"))
        self.assertEqual(self.lookup(file="both/model.safetensors"), [3, 33, 1, 16])
        os.utime(self.folder / "both/__0_0.distcp", (1, 1))
        self.assert_warned_of("both", "__0_0.distcp' is of another save")  # A copy may have changed the times.
        (self.folder / "both/__0_0.distcp").write_text("PK, as a pickle starts")
        (self.folder / "out").unlink()
        self.assertIn("two saves", self.refusal(file="both"))

    def test_a_save_that_was_cut_off_over_another_is_warned_of(self):
        (self.folder / "ranks").mkdir()
        self.save("ranks/__0_0.distcp", **{"embedding_bags.t.weight": TABLE})
        (self.folder / "ranks/.metadata").write_text("__0_0.distcp")
        self.assertEqual(self.lookup(file="ranks"), [3, 33, 1, 16])
        os.utime(self.folder / "ranks/.metadata", (1, 1))
        self.assert_warned_of("ranks", "mix two saves", is_state_dict=True)

    def test_a_save_that_another_in_its_folder_hides_is_warned_of(self):
        for folder in "indexed", "pickled", "converted":
            (self.folder / folder).mkdir()
            self.save(f"{folder}/model.safetensors", **{"embedding_bags.t.weight": TABLE})
        index = {"weight_map": {"embedding_bags.t.weight": "model.safetensors"}}
        (self.folder / "indexed/model.safetensors.index.json").write_text(json.dumps(index))
        for name in "indexed/shard-00001-model-00001-of-00001.safetensors", "pickled/pytorch_model.bin":
            self.save(name, **{"embedding_bags.t.weight": TABLE})
            os.utime(self.folder / name, (1, 1))
        self.assert_warned_of("indexed", "00001.safetensors' is of another save", is_state_dict=True)
        self.assertEqual(self.lookup(file="pickled"), [3, 33, 1, 16])
        os.utime(self.folder / "pickled/model.safetensors", (0, 0))
        self.assert_warned_of("pickled", "pytorch_model.bin' is of another save", is_state_dict=True)
        self.assertEqual(self.lookup(file="pickled/model.safetensors"), [3, 33, 1, 16])
        self.run_tool("convert", "converted", "converted", "--all", warnings=["summed"])
        self.assert_warned_of("converted", "model.safetensors' is of another save")

    def test_a_later_file_that_an_index_hides_is_warned_of(self):
        (self.folder / "both").mkdir()
        for name in "old", "final":
            self.save(f"both/{name}.safetensors", weight=TABLE)
        self.save("both/consolidated.safetensors", other=TABLE)
        (index := self.folder / "both/model.safetensors.index.json").write_text(
            '{"weight_map": {"weight": "old.safetensors"}}'
        )
        self.assertEqual(self.lookup(file="both"), [3, 33, 1, 16])
        os.utime(index, (1, 1))
        self.assert_warned_of("both", "final.safetensors' is of another save")

    def test_a_table_that_other_files_may_add_to_is_warned_of(self):
        self.save("m-00001-of-00002.safetensors", **{"embedding_bags.t.weight": TABLE, "e.0": TABLE})
        for name in "embedding_bags.t.weight", "e.{}":
            command = f"lookup m-00001-of-00002.safetensors --batch batch --out out --tensor {name}"
            self.run_tool(*command.split(), warnings=["only part of a model"])

    def test_a_rank_is_not_served_without_the_others_that_its_metadata_names(self):
        (self.folder / "ranks").mkdir()
        sharding = json.dumps({"weight": {"saved_offsets": [0, 0]}})
        self.save("ranks/__0_0.distcp", {"DCP_SHARDING_INFO": sharding}, weight=TABLE)
        (self.folder / "ranks/.metadata").write_text("__0_0.distcp __1_0.distcp")
        self.assertIn("__1_0.distcp' is missing", self.refusal(file="ranks/__0_0.distcp"))

    def test_a_dense_layer_is_not_taken_for_a_table_of_three_axes(self):
        self.save("layers", **{"embed.weight": ("F32", [4, 1, 2], TABLE[2]), "proj.weight": TABLE})
        self.assertIn("name one with --tensor", self.refusal(file="layers"))
        self.save("layers", ngram=("F32", [5, 2, 1], range(10)), proj=TABLE)
        self.assertIn("name one with --tensor", self.refusal(file="layers"))
        self.save("layers", ngram_embedding=("F32", [5, 2, 1], range(10)), pos_embedding=TABLE)
        self.assertIn("name one with --tensor", self.refusal(file="layers"))
        self.save("layers", conv=("F32", [2, 2, 1], range(4)), words=TABLE)
        self.assertEqual(self.lookup(file="layers"), [3, 33, 1, 16])

    def test_an_adapter_beside_its_model_is_warned_of(self):
        (self.folder / "tuned").mkdir()
        self.save("tuned/model.safetensors", weight=TABLE)
        (self.folder / "tuned/adapter_config.json").write_text("{}")
        self.assert_warned_of("tuned", "adapter in 'tuned' is not applied")

    def test_a_lookup_says_that_it_sums_a_sequence(self):
        self.save("state", **{"embeddings.t.weight": TABLE})
        for options in [], ["--tensor", "t"]:
            self.run_tool("lookup", "state", "--batch", "batch", "--out", "out", *options, warnings=["are summed"])
        self.assertEqual(self.lookup("--pooling", "sum", file="state"), [3, 33, 1, 16])

    def test_a_whole_model(self):
        self.save("state", **{"embedding_bags.a.weight": TABLE, "embedding_bags.b.weight": TABLE})
        said = self.run_tool("convert", "state", "saved", "--all", "--precision", "int4", warnings=["order", "summed"])
        self.assertIn("b: 4 x 2 as int4", said)
        self.assertIn("'a', 'b'", self.refusal(file="saved"))
        self.assertEqual(self.lookup("--tensor", "b", file="saved"), [3, 33, 1, 16])
        self.assertIn("a: int4 [4, 2]", self.run_tool("inspect", "saved"))
        self.assertTrue(json.loads(self.run_tool("verify", "saved", "--json"))["has_checksums"])
        table = next((self.folder / "saved").glob("*.embshard"))
        table.write_bytes(table.read_bytes()[:4096] + bytes(4096))
        self.assertIn("block 0", self.run_tool("verify", "saved", status=1))

    def test_no_table_is_left_out_silently(self):
        self.save("state", **{"embedding_bags.b.weight": TABLE, "embedding_bags.a.weight": TABLE, "plain": TABLE})
        said = json.loads(self.run_tool("convert", "state", "saved", "--all", "--json", warnings=["'plain'", "summed"]))
        self.assertEqual([table["name"] for table in said["tables"]], ["b", "a"])
        self.assertEqual((said["left_out"], said["is_order_known"]), (["plain"], True))

    def test_what_cannot_be_served_is_neither_converted_nor_verified(self):
        tables = [{"name": "v", "tensor": "w", "num_embeddings": 100, "total_num_buckets": 2}]
        (self.folder / "config").write_text(json.dumps({"tables": tables}))
        for ids in [1, 2, 2, 70], [1, 70, 2, 80]:
            self.save("state", w=TABLE, w_id=("I64", [4, 1], ids))
            self.assertIn("'v'", self.run_tool("convert", "state", "saved", "--all", "--config", "config", status=1))
            self.assertFalse((self.folder / "saved").exists())
            self.assertIn("'v'", self.run_tool("verify", "state", "--config", "config", status=1))
        self.save("state", w=TABLE, w_id=("I64", [4, 1], [1, 2, 70, 80]))
        self.assertIn("1 table can be served", self.run_tool("verify", "state", "--config", "config"))
        self.run_tool("convert", "state", "saved", "--all", "--config", "config")
        self.assertIn("1 table can be served", self.run_tool("verify", "saved"))

        self.save("fp8", weight=("F8_E4M3", [2, 1], [0x38] * 2), weight_scale=("F32", [2], [1, float("nan")]))
        self.assertIn("row 1", self.run_tool("convert", "fp8", "table", status=1))
        self.assertIn("row 1", self.run_tool("verify", "fp8", status=1))

    def test_ids_are_not_taken_for_row_numbers(self):
        name = "zch.embedding_bags.t.weight"
        for ids in name + "_id", "zch._managed_collision_modules.t._mch_sorted_raw_ids":
            self.save("state", **{name: TABLE, ids: ("I64", [4], [9, 8, 7, 6])})
            self.assertIn(ids, self.refusal(file="state"))
            self.assertEqual(self.lookup("--scale", "none", file="state"), [3, 33, 1, 16])
            (self.folder / "out").unlink()

    def test_a_map_of_ids_that_stands_alone_may_be_for_any_table(self):
        ids = ("I64", [4], [9, 8, 7, 6])
        for module in "zch._managed_collision_modules.ads", "zch":
            self.save("state", **{"ads.weight": TABLE, f"{module}._mch_sorted_raw_ids": ids})
            self.assertIn("_mch_sorted_raw_ids", self.refusal(file="state"))
        wrapped = "zch._managed_collision_collection._managed_collision_modules.t._mch_sorted_raw_ids"
        self.save("state", **{"ads.weight": TABLE, wrapped: ids})
        self.assertEqual(self.lookup(file="state"), [3, 33, 1, 16])

    def test_an_absent_id_reads_the_default_row(self):
        shutil.copytree(Path(__file__).parents[1] / "data/collection_version1", self.folder / "saved")
        manifest = json.loads((self.folder / "saved/collection.json").read_text())
        users = manifest["tables"][1]
        users["virtual"] = {"file": users["virtual"]["file"], "takes_any_id": True}
        (self.folder / "saved/collection.json").write_text(json.dumps({"version": 3, "tables": [users]}))
        self.save_batch([9, 1234], [0, 1, 2])
        self.assertEqual(self.lookup(file="saved"), [1, 10, *users["default_row"]])

    def test_one_table_of_a_state_dict_is_weighted_as_in_its_model(self):
        name, weights = "fp._embedding_bag_collection.embedding_bags.t.weight", ("F32", [2], [2, 0.5])
        for key in "position_weights.t", "t.position_weight":
            self.save("state", **{name: TABLE, f"fp._feature_processors.{key}": weights})
            self.assertEqual(self.lookup("--tensor", name, file="state"), [1.5, 39, 2, 32])
        self.assertEqual(self.lookup("--scale", "none", file="state"), [3, 33, 1, 16])
        self.run_tool("convert", "state", "table", warnings=["position weights"])
        self.assertIn("can be served", self.run_tool("verify", "state", "--tensor", name))

        tables = {f"ebc.embedding_bags.{table}.weight": TABLE for table in "tu"}
        for key in "fp._feature_processors.position_weights.f", "own.position_weights.u":
            self.save("state", **{name: TABLE, key: weights}, **tables)
            self.assertEqual(self.lookup("--tensor", "ebc.embedding_bags.t.weight", file="state"), [3, 33, 1, 16])
        (self.folder / "out").unlink()
        for key in "fp._feature_processors.position_weights.f", "own.position_weights.t", "own.f.position_weight":
            self.save("state", **{name: TABLE, key: weights})
            self.assertIn("feature processor", self.refusal(file="state"))
            self.run_tool("convert", "state", "table", warnings=["weighting"])
        self.save_batch([0, 3], [0, 2], per_sample_weights=weights)
        self.assertEqual(self.lookup(file="state"), [1.5, 39])

    def test_ids_are_noticed_beside_pieces_scales_and_itep(self):
        name, ids = "_embedding_bag_collection.embedding_bags.t.weight", ("I64", [4], [3, 2, 1, 0])
        self.save("state", **{name: TABLE, "_itep_module.t_itp_address_lookup": ids})
        self.assertIn("t_itp_address_lookup", self.refusal(file="state"))
        self.save("state", **{"tbes.0.t.weight": TABLE, "tbes.0.t.weight_id": ids})
        self.assertIn("weight_id", self.refusal("--tensor", "tbes.{}.t.weight", file="state"))
        self.save("state", weight=("I8", *TABLE[1:]), step=("F32", [], [2]), weight_id=ids)
        self.assertRegex(self.refusal("--scale", "step", file="state"), "weight_id.*--config$")

    def test_verify_passes_models_that_are_no_collection(self):
        self.save("vit", **{"embeddings.patches.weight": ("F32", [1, 1, 1, 1], [1])})
        self.save("clip", **{f"{tower}.embeddings.position.weight": TABLE for tower in ("text", "vision")})
        for model in "vit", "clip":
            self.assertIn("sound", self.run_tool("verify", model))

    def test_packed_rows(self):
        rows = [([0, 255, 7 * row % 256, 99], 0.5 + row / 4, -3.0 - row) for row in range(8)]
        expected = [code * scale + bias for codes, scale, bias in (rows[5], rows[2]) for code in codes]
        back = b"".join(struct.pack("<4Bff", *codes, scale, bias) for codes, scale, bias in rows)
        front = b"".join(struct.pack("<ee4B", scale, bias, *codes) for codes, scale, bias in rows)
        self.save("back", weight=("U8", [8, 12], back))
        self.save("front", **{"embedding_bags.t.weight": ("U8", [8, 8], front)})
        self.save_batch([5, 2], [0, 1, 2])
        self.assertIn("--packed", self.refusal(file="back"))
        self.assertIn("--packed", self.refusal("--dim", "4", file="back", status=2))
        self.assertIn("scale", self.refusal("--packed", "int8", "--dim", "4", file="back"))
        self.assertEqual(self.lookup("--packed", "int8", "--scale-bias-position", "BACK", file="back", dim=4), expected)
        self.run_tool("convert", "front", "saved", "--all", "--packed", "int8_half", "--dim", "4", warnings=["summed"])
        self.assertEqual(self.lookup(file="saved", dim=4), expected)
        self.assertIn("takes none", self.run_tool("verify", "saved", "--packed", "int4", status=2))

    def test_fp8_with_scales_for_blocks_or_with_none(self):
        codes = ("F8_E4M3", [2, 256], [0x38] * 512)
        self.save("blocks", embed=codes, embed_scale_inv=("F32", [2, 2], [1, 2, 3, 4]))
        self.save("bare", embed=codes)
        self.save_batch([1], [0, 1])
        self.assertIn("--scale none", self.refusal(file="bare"))
        self.assertEqual(self.lookup("--scale", "none", file="bare", dim=256), [1] * 256)
        self.assertIn("copied as it is", self.run_tool("convert", "blocks", "table"))
        for file in "blocks", "table":
            for place in "cpu", "mapped", "ssd":
                self.assertEqual(self.lookup("--place", place, file=file, dim=256), [3] * 128 + [4] * 128)

    def test_other_types_and_shapes_of_tables(self):
        _, shape, values = TABLE
        for table in ("F64", shape, values), ("I8", shape, values), ("F16", [4, 2, 1], values):
            self.save("model", tokens=table)
            self.assertEqual(self.lookup(), [3, 33, 1, 16])
            self.assertEqual(self.lookup("--place", "ssd"), [3, 33, 1, 16])
        self.save("model", embeddings=TABLE, weights=("F32", [4], [2, 1, 1, 0.5]))
        self.assertEqual(self.lookup(), [1.5, 39, 1, 16])

    def test_pieces_saved_by_rank(self):
        (self.folder / "ranks").mkdir()
        for rank in 0, 1:
            metadata = {"DCP_SHARDING_INFO": json.dumps({"t": {"saved_offsets": [2 * rank, 0]}}), "DCP_VERSION": "1.0"}
            name = f"ranks/shard-0000{rank + 1}-model-00001-of-00001.safetensors"
            self.save(name, metadata, t=("F32", [2, 2], TABLE[2][4 * rank : 4 * rank + 4]))
        self.assertIn("piece", self.refusal(file=name))
        self.assertIn("piece", self.run_tool("verify", name, status=1))
        self.assertIn("t: F32 [4, 2]", self.run_tool("inspect", "ranks"))
        self.assertEqual(self.lookup(file="ranks"), [3, 33, 1, 16])

    def test_a_checkpoint_in_pieces(self):
        (self.folder / "llm").mkdir()
        self.save("llm/a", **{"e.0": ("F8_E4M3", [3, 2], [0x38, 0x40, 0xB8, 0x7E, 0, 0]), "s": ("F32", [], [0.25])})
        self.save("llm/b", **{"e.1": ("F8_E4M3", [1, 2], [0x40, 0x40])})
        index = {"weight_map": {"e.0": "a", "e.1": "b", "s": "a"}}
        (self.folder / "llm/model.safetensors.index.json").write_text(json.dumps(index))
        pieces = ["--tensor", "e.{}", "--precision", "fp16"]
        self.assertIn("no scale", self.refusal(*pieces, file="llm"))
        self.assertEqual(self.lookup("--tensor", "e.{}", "--scale", "s", file="llm"), [0.75, 1, -0.25, 112])
        self.assertIn("replace", self.run_tool("convert", "llm", "llm/b", *pieces, "--scale", "s", status=2))
        self.assertEqual(self.lookup(*pieces, "--scale", "s", file="llm"), [0.75, 1, -0.25, 112])
        self.assertIn("e.1: F8_E4M3 [1, 2]", self.run_tool("inspect", "llm"))
        (self.folder / "llm/b").unlink()
        self.assertIn("llm/b", self.run_tool("verify", "llm", status=1))


unittest.main(argv=sys.argv[:1])
