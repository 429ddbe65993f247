"""A converted table means to embshard what it would if it had been saved as safetensors.

Usage: convert_meaning_test.py TOOL [TRIALS]
"""

import json
import os
import random
import shutil
import sys
import unittest
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from convert_case import DIM, ROWS, ConvertCase, codes, table
from safetensors.torch import save_file

TRIALS = int(sys.argv[2]) if len(sys.argv) > 2 else 100
TABLES = """
    weight embeddings m.emb.weight m.emb.weight_orig m.emb.base_layer.weight m.codes.users m.emb.shard_0.weight
    m.emb.shards.0.weight m.layers.0.weight m.embedding_bags.t.weight m.emb.parametrizations.weight.original
    m.emb.parametrizations.weight.original1 weight_v embedding.weight shards.0.weight
    m._embedding_bag_collection.embedding_bags.t.weight"""
WORDS = """
    scale scales weight_scale weight_scale_inv SCB zero_point weight_zero_point weights row_weights mapping absmax
    index_remapping pre_quant_scale zp offset min ranges qscale bias shift weight_mask weight_u weight_g id factor
    weight lora_embedding_A.default oft.weight u_output.weight weight_fake_quant.scale scale.weight scales.users
    other.weight t.position_weight _feature_processors.t.position_weight _feature_processors.t.decay
    mc.t._mch_sorted_raw_ids 0.mask original0 weight_format"""


def bags(*names):
    return {f"ebc.embedding_bags.{name}.weight": table() for name in names}


class MeaningTest(ConvertCase):
    def test_picking_a_table_keeps_whatever_changes_it(self):
        chance, changed = random.Random(2), 0
        for _ in range(TRIALS):
            name = chance.choice(TABLES.split())
            state = {name: chance.choice([table, codes])()}
            plain = state[name].float()
            starts = ["", name + "_", name + "."]
            starts += [name[:at] + end for at, letter in enumerate(name) if letter == "." for end in "._"]
            for _ in range(chance.randint(1, 5)):
                shape = chance.choice([(), (ROWS,), (ROWS, 1), (ROWS, DIM), (DIM, DIM), (ROWS, 2)])
                other = chance.choice([torch.rand(shape) + 1] * 2 + [torch.randint(1, ROWS, shape)])
                state.setdefault(chance.choice(starts) + chance.choice(WORDS.split()), other)
            save_file(state, "whole")
            self.saved(state, tensors=[name])
            expected, found = self.rows(name, path="whole"), self.rows(name)
            changed += isinstance(expected, str) or not torch.equal(expected, plain)
            with self.subTest(table=name, state={key: (value.dtype, value.shape) for key, value in state.items()}):
                self.assertEqual(type(found), type(expected), (found, expected))
                self.assertTrue(isinstance(found, str) or torch.equal(found, expected))
        self.assertTrue(TRIALS / 5 < changed < TRIALS * 4 / 5, changed)

    def test_picking_leaves_out_other_tables_and_layers(self):
        state = bags("user", "user_age", "item") | {
            "fc.weight": codes(),
            "fc.weight_scale": table(),
            "fc.bias": table(),
        }
        self.assertEqual(list(self.saved(state, tensors=["*.user.weight"])), ["ebc.embedding_bags.user.weight"])
        self.assert_refused(
            "nearest are 'ebc.embedding_bags.item.weight'", "in.pt", tensors=["ebc.embedding_bags.iten.weight"]
        )
        np.savez("in.npz", user=table().numpy(), user_age=table().numpy(), ids=np.arange(ROWS))
        self.assertEqual(list(self.converted("in.npz", tensors=["user"])), ["user"])
        pieces = {f"ngram.shard_{number}.weight": table() for number in range(3)}
        self.assert_same(self.saved(state | pieces, tensors=["ngram.shard_{}.weight"]), pieces)

    def test_what_only_a_whole_model_heeds_is_kept_too(self):
        for other in (
            "zch._managed_collision_collection.x.weight",
            "ebc.embedding_bags.t.weight_id",
            "p.f.position_weight",
        ):
            self.saved(bags("t", "u") | {other: torch.arange(ROWS)}, tensors=["*.t.weight"])
            self.assertRegex(self.tool("convert", self.OUT, "saved", "--all").stderr, "managed-coll|virtual|weighs")

    def test_companions_with_no_hint_in_their_names(self):
        for name, other in ("weight_v", "weight_g"), ("t", "t_id"), ("t", "t_bias"):
            self.assertEqual(list(self.saved({name: codes(), other: table()}, tensors=[name])), [name, other])

    def test_a_scale_that_is_a_python_number(self):
        rows = codes()
        self.saved({"model": {"t.weight": rows, "t.weight_scale": 0.25}}, tensors=["t.weight"])
        self.assertTrue(torch.equal(self.rows("t.weight"), rows / 4))
        self.saved({"t": {"weight": rows, "qparams": {"scale": 0.25}}})
        self.assertIn("t.qparams.scale", self.rows("t.weight"))
        self.saved({"state_dict": {"t.weight": rows}, "scale": 0.25})
        self.assertIn("'scale'", self.rows("state_dict.t.weight"))
        with self.assertWarnsRegex(UserWarning, "'id_mapping' is no tensor"):
            self.saved({"model": bags("t"), "id_mapping": {"alice": 0}})

    def test_the_order_of_the_tables_is_known_only_if_the_source_has_one(self):
        names = ["t2", "t10", "t1"]
        self.saved({"model": bags(*names)})  # As dcp_to_torch_save writes it.
        self.assertEqual(self.whole_model(), (sorted(names), False))
        self.saved(state := OrderedDict(bags(*names)))
        self.assertEqual(self.whole_model(), (names, True))
        np.savez("in.npz", **{name: rows.numpy() for name, rows in state.items()})
        self.converted("in.npz")
        self.assertEqual(self.whole_model(), (names, True))
        self.saved(OrderedDict(bags(*sorted(names))) | {"added": torch.ones(1)})
        self.assertEqual(self.whole_model(), (sorted(names), False))
        towers = {"user": OrderedDict(bags("c", "d")), "item": OrderedDict(bags("a", "b"))}
        self.saved(OrderedDict((f"{tower}.{key}", rows) for tower in towers for key, rows in towers[tower].items()))
        self.assertEqual(self.whole_model(), (["a", "b", "c", "d"], False))
        parts = {"1.bin": bags("z", "b") | {"count": torch.tensor(1)}, "2.bin": bags("ä", "a") | {"c": codes()}}
        for name, part in parts.items():
            torch.save(part, name)
        Path("index.json").write_text(json.dumps({"weight_map": {key: name for name in parts for key in parts[name]}}))
        self.converted("index.json")
        self.assertEqual(self.whole_model(), (["a", "b", "z", "ä"], False))

    def test_a_configuration_goes_into_the_file(self):
        packed = torch.ops.quantized.embedding_bag_byte_prepack(table(ROWS, 8))
        torch.save(bags("t", "unused") | {"q": packed, "ec.embeddings.s.weight": table(), "w": torch.ones(2)}, "in.pt")
        tables = [
            {"name": "q", "tensor": "q", "data_type": "INT8", "embedding_dim": 8, "scale_bias_position": "BACK"},
            {"name": "t", "feature_names": ["f"], "position_weights": {"f": "w"}},
            {"name": "s", "pooling": "NONE"},
        ]
        config = Path("tables.json")
        config.write_text(json.dumps({"tables": tables}))
        self.assertEqual(len(self.converted("in.pt", config=config, tensors=["q"])), 4)
        self.assertEqual(self.whole_model(), (["q", "t", "s"], True))
        torch.testing.assert_close(self.rows("q"), torch.ops.quantized.embedding_bag_byte_unpack(packed))
        del tables[0]["scale_bias_position"]
        mistakes = {"scale_bias_position": tables[0], "pooling": {"name": "s"}, "no key": {"name": "x"}, "not like": 3}
        for words, wrong in (mistakes | {"lacks": {"name": "x", "tensor": "x"}}).items():
            config.write_text(json.dumps({"tables": [wrong]}))
            self.assert_refused(words, "in.pt", config=config)

    def test_an_adapter_beside_its_model_is_warned_of(self):
        os.mkdir("tuned")
        torch.save({"t.weight": table()}, "tuned/pytorch_model.bin")
        Path("tuned", "adapter_config.json").write_text("{}")
        with self.assertWarnsRegex(UserWarning, "adapter in 'tuned' is not applied"):
            self.converted("tuned")

    def test_config_json_keeps_its_meaning(self):
        os.mkdir("hf")
        rows, scales = torch.randn(ROWS, 320).to(torch.float8_e4m3fn), torch.rand(ROWS, 4)
        torch.save({"t.weight": rows, "t.weight_scale_inv": scales}, "hf/pytorch_model.bin")
        Path("hf/config.json").write_text(json.dumps({"quantization_config": {"weight_block_size": [1, 96]}}))
        for _ in range(2):
            self.converted("hf")
        torch.testing.assert_close(self.rows("t.weight"), rows.float() * scales.repeat_interleave(96, 1)[:, :320])
        shutil.copy("hf/pytorch_model.bin", "other.bin")
        self.assert_refused("config.json.* not the checkpoint's", "other.bin")
        Path("out/config.json").write_text("{}")
        self.assert_refused("config.json.* not the checkpoint's", "hf")
        os.rename("out/config.json", "out/other.safetensors")
        self.assert_refused("would apply to 'out/other.safetensors'", "hf")
        os.remove("out/other.safetensors")

        torch.save({"model.embed_tokens.weight": (tokens := table())}, "hf/pytorch_model.bin")
        Path("hf/config.json").write_text('{"hidden_size": 6}')
        self.converted("hf")
        self.assertEqual(os.listdir("out"), ["model.safetensors"])
        Path("hf/config.json").write_text('{"tie_word_embeddings": true}')
        self.converted("hf")
        self.assertTrue(torch.equal(self.rows("lm_head.weight"), tokens))
        self.assert_refused("not the checkpoint's", "other.bin")

        state = {
            "encoder.embed_tokens.weight": table(),
            "decoder.embed_tokens.weight": tokens,
            "lm_head.weight": tokens,
        }
        torch.save(state, "hf/pytorch_model.bin")
        self.converted("hf", tensors=["encoder.*"])
        self.assertIn("pick this one too", self.rows("lm_head.weight"))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
