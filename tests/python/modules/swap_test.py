"""What swap replaces, and what it refuses."""

import copy
import functools
import gc
import pickle
import types
import weakref
from unittest import mock

import embshard
import torch
from embshard.export import export
from embshard.torch import swap
from safetensors.torch import save_file
from support import IDS, OFFSETS, SwapCase
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.testing import assert_close


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward(ids)


def two_tables(rows=100):
    return nn.ModuleDict({"words": nn.Embedding(rows, 32), "tags": nn.EmbeddingBag(rows, 32, padding_idx=7)})


class SwapTest(SwapCase):
    def assert_serves(self, ours, theirs):
        self.assertEqual(list(ours.parameters()), [])
        self.assert_same(ours.words(IDS), theirs.words(IDS))
        assert_close(ours.tags(IDS, OFFSETS), theirs.tags(IDS, OFFSETS))

    def test_all_tables_share_one_budget_and_the_weights_are_freed(self):
        model = two_tables(40_000)
        theirs, weight = copy.deepcopy(model), weakref.ref(model.words.weight)
        self.assertIs(swap(model, self.folder, ram="1MiB", statistics=True), model)
        gc.collect()
        self.assertIsNone(weight())
        self.assertIs(model.words.tables, model.tags.tables)
        self.assertLessEqual(model.words.tables.memory()["host"], 1 << 20)
        self.assert_serves(model, theirs)
        self.assertEqual(model.words.tables.statistics()["tags"]["lookups"], 1)
        self.assert_same(model.words(torch.arange(40_000)), theirs.words.weight)

    def test_a_module_that_would_still_be_called_from_elsewhere_is_refused(self):
        for hold in (
            lambda own: [own],
            lambda own: {"a": (own,)},
            lambda own: own.forward,
            lambda own: lambda: own(IDS),
            lambda own: lambda ids, own=own: own(ids),
            lambda own: [types.SimpleNamespace(table=own)],
        ):
            model = two_tables()
            model.other = hold(model.words)
            self.assertRaisesRegex(ValueError, "'other' of 'ModuleDict' refers to 'words'", swap, model, self.folder)
        model = two_tables()
        model.words = torch.compile(model.words, backend="eager")
        self.assertRaisesRegex(ValueError, "only after the swap", swap, model, self.folder)
        whole = torch.compile(nn.Sequential(nn.Embedding(100, 4)), backend="eager")
        export(theirs := nn.Sequential(nn.Embedding(100, 4)), self.folder / "exported")
        self.assert_same(swap(whole, embshard.open(self.folder / "exported"))(IDS), theirs(IDS))

    def test_hundreds_of_tables(self):
        theirs = nn.ModuleList(nn.Embedding(100, 4) for _ in range(300))
        for ours, original in zip(self.swapped(theirs), theirs, strict=True):
            self.assert_same(ours(IDS), original(IDS))

    def test_shared_modules_and_tied_weights(self):
        theirs = two_tables()
        theirs.update({"again": nn.Sequential(theirs.words), "head": nn.Linear(32, 100), "all": nn.EmbeddingBag(1, 1)})
        theirs.tags.weight = theirs.head.weight = theirs.all.weight = theirs.words.weight
        ours = self.swapped(theirs)
        self.assertIs(ours.again[0], ours.words)
        self.assertEqual(list(ours.words.tables), ["words"])
        self.assert_same(ours.head(ours.words(IDS)), theirs.head(theirs.words(IDS)))
        for name in "tags", "all":
            assert_close(ours[name](IDS, OFFSETS), theirs[name](IDS, OFFSETS))

    def test_each_tied_module_is_checked(self):
        model = nn.ModuleDict({"a": nn.Embedding(9, 4), "b": nn.Embedding(9, 4, max_norm=1)})
        model.b.weight = model.a.weight
        self.assert_refused("'b' has a max_norm", model)

    def test_a_weight_is_computed_as_in_eval_mode(self):
        theirs = parametrize.register_parametrization(nn.Embedding(100, 4), "weight", nn.Dropout())
        ours = swap(theirs, self.folder)
        self.assertTrue(all(part.training for part in theirs.modules()))
        self.assert_same(ours(IDS), theirs.eval()(IDS))

    def test_a_patch_of_pytorch_itself_is_noticed(self):
        with mock.patch.object(nn.Embedding, "forward", lambda table, ids: 1.001 * table.weight[ids]):
            self.assert_refused("'words' does not compute", two_tables())

    def test_a_stand_in_is_not_swapped_again_and_takes_no_max_norm(self):
        ours = self.swapped(two_tables(), modules=["words"])
        with self.assertRaisesRegex(ValueError, "'words' is served by embshard already"):
            self.swapped(ours)
        with self.assertRaisesRegex(ValueError, "max_norm"):
            ours.words.max_norm = 1

    def test_modules_limits_it(self):
        theirs = nn.ModuleDict(
            {"inner": two_tables(), "scaled": Scaled(9, 4), "capped": nn.Embedding(9, 4, max_norm=1)}
        )
        ours = self.swapped(theirs, modules=["inner"])
        self.assertIsInstance(ours.scaled, Scaled)
        self.assert_serves(ours.inner, theirs.inner)
        self.assert_refused("'absent' is no module", theirs, modules=["absent"])

    def test_a_weight_that_is_computed_is_up_to_date(self):
        for wrap in (lambda bag: prune.l1_unstructured(bag, "weight", 0.5)), parametrizations.weight_norm:
            trained, loaded = (wrap(nn.EmbeddingBag(100, 4)).eval() for _ in range(2))
            loaded.load_state_dict(trained.state_dict())
            assert_close(swap(loaded, self.folder)(IDS, OFFSETS), trained(IDS, OFFSETS))

    def test_what_would_compute_something_else_is_refused(self):
        class Shifted(nn.Embedding):
            def __call__(self, ids):
                return super().__call__(ids + 2)

        before, after, patched, adapted = (nn.EmbeddingBag(4, 8) for _ in range(4))
        before.register_forward_pre_hook(lambda _bag, inputs: inputs)
        after.register_forward_hook(lambda _bag, _inputs, output: 2 * output)
        patched.forward = lambda ids: ids
        adapted.lora_embedding_A = {"default": torch.ones(1, 4)}
        rounding = torch.ao.quantization.default_embedding_qat_qconfig
        refused = [("a forward of its own", each) for each in (Scaled(4, 8), Shifted(4, 8), before, after, patched)]
        refused += [
            ("LoRA", adapted),
            ("max_norm", nn.Embedding(4, 8, max_norm=1)),
            ("forward of its own", torch.ao.nn.qat.EmbeddingBag(4, 8, qconfig=rounding)),
            ("float64", nn.Embedding(4, 8).double()),
            ("meta device", nn.Embedding(4, 8, device="meta")),
        ]
        for cause, module in refused:
            self.assert_refused(f"'last.*{cause}", nn.ModuleDict({"first": nn.Embedding(4, 8), "last": module}))
        self.assert_refused("no embedding table", nn.Linear(2, 2))
        self.assertEqual(list(self.folder.iterdir()), [])
        self.assert_refused("int5", two_tables(), error=embshard.Error, precision="int5")

    def test_a_folder_serves_several_models_and_keeps_its_files(self):
        first, second = two_tables(), two_tables()
        ours = self.swapped(first)
        [file] = self.folder.iterdir()
        inode = file.stat().st_ino
        self.assert_serves(self.swapped(second), second)
        self.assert_serves(self.swapped(first, ram="1MiB"), first)
        self.assert_serves(ours, first)
        self.assertEqual((len(list(self.folder.iterdir())), file.stat().st_ino), (2, inode))

    def test_a_model_on_the_meta_device_takes_open_tables(self):
        theirs = two_tables()
        export(theirs, self.folder / "exported")
        with torch.device("meta"):
            ours, longer, unpadded = two_tables(), two_tables(101), two_tables()
        unpadded.tags.padding_idx = None
        opened = embshard.open(self.folder / "exported")
        self.assert_refused(r"shape \(100, 32\), where its module has \(101, 32\)", longer, opened)
        self.assert_refused("padding_idx 7", unpadded, opened)
        self.assert_refused("give ram to embshard.open", ours, opened, ram="1GiB")
        self.assert_serves(swap(ours, opened), theirs)
        self.assertRaisesRegex(RuntimeError, "give swap a folder", pickle.dumps, ours)

    def test_a_tied_layer_that_gets_no_rows_from_open_tables_is_warned_of(self):
        for tie in (
            lambda weight: weight,
            lambda weight: nn.Parameter(weight),
            lambda weight: functools.partial(nn.functional.linear, weight=weight),
        ):
            model = nn.ModuleDict({"words": nn.Embedding(100, 4), "head": nn.Module()})
            model.head.weight = tie(model.words.weight)
            export(model, self.folder / "exported")
            with self.assertWarnsRegex(UserWarning, "'weight' of 'head' was tied to 'words'"):
                swap(model, embshard.open(self.folder / "exported"))

    def test_open_tables_for_a_weight_that_is_computed_are_warned_of(self):
        model = two_tables()
        export(model, self.folder / "before")
        prune.l1_unstructured(model.words, "weight", 0.5)
        with self.assertWarnsRegex(UserWarning, "'words' takes the table 'words', but the module computes"):
            swap(model, embshard.open(self.folder / "before"))

    def test_a_stand_in_keeps_what_the_model_has_put_on_its_module(self):
        model = two_tables()
        model.words.register_buffer("weight_scale", torch.tensor(3.0))
        model.words._offset, model.words.norm = 2, nn.LayerNorm(4)
        ours = self.swapped(model).half().words
        self.assertEqual((ours._offset, ours.weight_scale, ours.weight_scale.dtype), (2, 3, torch.float16))
        self.assertEqual(list(ours.state_dict()), ["weight_scale", "norm.weight", "norm.bias"])

    def test_a_weight_whose_memory_was_freed_is_refused(self):
        model = two_tables()
        model.words.weight.untyped_storage().resize_(0)
        self.assert_refused("'words.weight' was freed", model)

    def test_a_stand_ins_table_has_its_padding(self):
        ours = self.swapped(two_tables()).tags
        self.assertEqual(ours.tables["tags"].padding_idx, 7)
        self.assertRaisesRegex(ValueError, "before the swap", setattr, ours, "padding_idx", None)

    def test_a_model_that_picks_its_tables_by_type_finds_the_stand_ins(self):
        ours = self.swapped(two_tables())
        self.assertIsInstance(ours.words, nn.Embedding)
        self.assertIsInstance(ours.tags, nn.EmbeddingBag)

    def test_tied_modules_do_not_hide_tables_that_were_saved_apart(self):
        theirs, ours = (nn.ModuleDict({"a": nn.Embedding(100, 4), "b": nn.Embedding(100, 4)}) for _ in range(2))
        ours.b.weight = ours.a.weight
        save_file(theirs.state_dict(), self.folder / "apart.safetensors")
        opened = embshard.open(self.folder / "apart.safetensors")
        self.assert_refused("share a weight", ours, opened)
        self.assert_refused("share a weight", ours, opened, names={"b": "b.weight"})
        self.assert_same(swap(ours, opened, names={"a": "b.weight"}).a(IDS), theirs.b(IDS))

    def test_tables_of_a_checkpoint_are_matched_by_name(self):
        theirs, ours = two_tables(), two_tables()
        save_file({"words.weight": theirs.words.weight, "other": theirs.tags.weight}, self.folder / "c.safetensors")
        opened = embshard.open(self.folder / "c.safetensors", tensors=["words.weight", "other"])
        self.assert_refused("no table is called 'tags'", ours, opened)
        self.assert_refused("`names` has .'wrods'", ours, opened, names={"tags": "other", "wrods": "other"})
        self.assert_serves(swap(ours, opened, names={"tags": "other"}), theirs)
