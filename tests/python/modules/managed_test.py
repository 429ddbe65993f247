"""The stand-in for TorchRec's managed-collision collections, against those."""

import copy
import random
import sys
from pathlib import Path

import embshard
import torch
import torchrec
from embshard.export import export
from embshard.torch import ManagedCollection, swap
from support import SwapCase
from torch.testing import assert_close

sys.path.append(str(Path(__file__).parents[2] / "torchrec"))
from managed_models import (
    DIM,
    EDGES,
    ROWS,
    batch_of,
    hashed_module,
    managed,
    quantized,
    results_of,
    sorted_module,
    two_tables,
)


class ManagedTest(SwapCase):
    def setUp(self):
        super().setUp()
        random.seed(0)

    def test_float_and_quantized_collections_in_memory_and_on_a_drive(self):
        for pooling, is_weighted, dtype, ram in (
            ("MEAN", False, None, None),
            ("SUM", True, None, 4000),
            ("NONE", False, None, 4000),
            ("SUM", False, torch.qint8, None),
            ("NONE", False, torch.quint4x2, None),
        ):
            with self.subTest(pooling=pooling, is_weighted=is_weighted, dtype=dtype):
                module, ids = two_tables(pooling, is_weighted=is_weighted)
                module = quantized(module, dtype) if dtype else module
                batch = batch_of(["a", "b"], ids, is_weighted)
                expected = results_of(module, batch)
                ours = swap(torch.nn.ModuleDict({"zch": module}), self.folder, ram=ram)["zch"]
                self.assertIsInstance(ours, ManagedCollection)
                self.assertTrue(ours.tables["a"].is_managed)
                self.assertIsNone(ours(batch)[1])
                assert_close(results_of(ours, batch), expected)

    def test_a_model_on_the_meta_device_takes_open_tables(self):
        module, ids = two_tables()
        export(module, self.folder / "model")
        batch = batch_of(["a", "b"], ids)
        ours = swap(copy.deepcopy(module).to("meta"), embshard.open(self.folder / "model"))
        assert_close(results_of(ours, batch), results_of(module, batch))

    def test_open_tables_with_other_settings_are_refused(self):
        export(managed({"t": hashed_module()}), self.folder / "model")
        for cause, module in {
            "managed collision hashed": sorted_module(),
            "output_segments": hashed_module(3),
            "input_hash_size 0": hashed_module(input_hash_size=4000),
            "disable_fallback False": hashed_module(disable_fallback=True),
            "reserved_slots 0": hashed_module(opt_in_prob=50, percent_reserved_slots=25),
        }.items():
            self.assert_refused(cause, managed({"t": module}), embshard.open(self.folder / "model"))
        export(managed({"t": sorted_module(9)}, rows={"t": 9}), self.folder / "short")
        self.assert_refused("rows 9", managed({"t": sorted_module()}), embshard.open(self.folder / "short"))

    def test_inverse_indices_count_only_where_torchrec_does_not_reorder_the_keys(self):
        module, ids = two_tables()
        ours, inverse = self.swapped(module), (["a", "b"], torch.tensor([[1, 1, 0], [0, 1, 0]]))
        ordered, reordered = (
            torchrec.KeyedJaggedTensor(
                keys, torch.tensor(ids[:4]), lengths=torch.ones(4, dtype=torch.int64), inverse_indices=inverse
            )
            for keys in (["a", "b"], ["b", "a"])
        )
        assert_close(results_of(ours, ordered), results_of(module, ordered))
        self.assertRaisesRegex(ValueError, "inverse indices", ours, reordered)

    def test_raw_ids_and_row_numbers_are_never_taken_for_each_other(self):
        module = managed({"t": hashed_module(input_hash_size=ROWS)})
        plain = torchrec.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(ROWS, DIM, "t")])
        for saved, other in (module, plain), (plain, module):
            export(saved, self.folder / "model")
            self.assert_refused("is_managed", other, embshard.open(self.folder / "model"))
        with self.assertRaises(IndexError):
            self.swapped(module)(batch_of(["t"], EDGES))

    def test_what_the_stand_in_would_not_return_is_refused(self):
        remapping, indexed, hooked = (two_tables("NONE")[0] for _ in range(3))
        remapping._return_remapped_features = indexed._embedding_module._need_indices = True
        hooked._embedding_module.register_forward_hook(lambda *_: None)
        self.assert_refused("also returns the row of each id", remapping)
        self.assert_refused("also returns the row of each id", indexed)
        self.assert_refused("'_embedding_module' has a forward of its own or a hook", hooked)
