"""The stand-ins for TorchRec's collections, against those."""

import copy
import itertools
import warnings

import embshard
import torch
import torchrec
from embshard.export import export
from embshard.torch import swap
from support import SwapCase
from tensordict import TensorDict
from torch import nn
from torch.ao.quantization import PlaceholderObserver, QConfig
from torch.testing import assert_close
from torchrec import DataType, KeyedJaggedTensor, PoolingType
from torchrec.modules.feature_processor_ import (
    FeatureProcessor,
    PositionWeightedModule,
    PositionWeightedModuleCollection,
)
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.quant import embedding_modules as quant

KEYS, FEATURES = ["c", "unread", "a", "b"], {"t": ["a", "b"], "u": ["b"], "v": ["c"]}


def bags(is_weighted=False, data_type=DataType.FP32):
    """The key `b` reads two tables, and the table `t` has two keys."""
    modes = [PoolingType.SUM, PoolingType.SUM if is_weighted else PoolingType.MEAN, PoolingType.SUM]
    tables = [
        torchrec.EmbeddingBagConfig(50, dim, name, data_type, keys, pooling=mode)
        for (name, keys), dim, mode in zip(FEATURES.items(), (16, 32, 8), modes, strict=True)
    ]
    return torchrec.EmbeddingBagCollection(tables, is_weighted)


def sequences(need_indices=False, data_type=DataType.FP32):
    tables = [torchrec.EmbeddingConfig(50, 16, name, data_type, keys) for name, keys in FEATURES.items()]
    return torchrec.EmbeddingCollection(tables, need_indices=need_indices)


class Halving(FeatureProcessor):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.tensor(0.5))

    def forward(self, bags):
        return torchrec.JaggedTensor(bags.values(), self.factor * bags.weights(), bags.lengths())


def processed(processors=None):
    module = FeatureProcessedEmbeddingBagCollection(
        bags(True), processors or PositionWeightedModuleCollection({"a": 3, "b": 4})
    )
    for parameter in module._feature_processors.parameters():
        nn.init.normal_(parameter)
    return module


def quantized(module, dtype, output=torch.float):
    module.qconfig = QConfig(PlaceholderObserver.with_args(dtype=output), PlaceholderObserver.with_args(dtype=dtype))
    return getattr(quant, type(module).__name__).from_float(module)


def batch(samples=5, bags_per_key=None, longest=3, **more):
    lengths = torch.randint(longest + 1, (sum(bags_per_key or [samples] * len(KEYS)),), dtype=torch.int32)
    ids = torch.randint(50, (int(lengths.sum()),))
    if bags_per_key:
        more["stride_per_key_per_rank"] = [[count] for count in bags_per_key]
    return KeyedJaggedTensor(KEYS, ids, torch.rand(len(ids)), lengths, **more)


def deduplicated():
    """Its inverse has another order of keys, and leaves one out."""
    inverse = torch.tensor([[0, 1, 2, 2, 0], [0, 0, 0, 0, 0], [1, 0, 1, 1, 0]])
    return batch(bags_per_key=[2, 4, 3, 1], inverse_indices=(["a", "b", "c"], inverse))


def contents(result):
    if isinstance(result, torchrec.KeyedTensor):
        return result.keys(), [result.values(), torch.tensor(result.length_per_key())]
    return list(result), [(rows.values(), rows.lengths(), rows.weights_or_none()) for rows in result.values()]


class Tensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags, self.weighted, self.sequences = bags(), bags(True), sequences()

    def forward(self, ids, weights, lengths):
        keyed = KeyedJaggedTensor(KEYS, ids, weights, lengths)
        return self.bags(keyed)["b@u"], self.weighted(keyed).values(), self.sequences(keyed)["a"].values()


class TorchRecTest(SwapCase):
    def assert_agree(self, ours, theirs, *batches, **tolerance):
        for each in batches or (batch(), batch(1), batch(longest=0)):
            (our_keys, our_tensors), (keys, tensors) = contents(ours(each)), contents(theirs(each))
            self.assertEqual(our_keys, keys)
            assert_close(our_tensors, tensors, **tolerance)

    def test_bags(self):
        for theirs in bags(), bags(True):
            ours, plain = self.swapped(theirs), batch()
            self.assertEqual(list(ours.parameters()), [])
            self.assertEqual((ours.is_weighted(), ours.device), (theirs.is_weighted(), theirs.device))
            self.assertEqual([each.feature_names for each in ours.embedding_bag_configs()], list(FEATURES.values()))
            by_offsets = KeyedJaggedTensor(KEYS, plain.values().int(), plain.weights(), offsets=plain.offsets().int())
            self.assert_agree(ours, theirs)
            self.assert_agree(ours, theirs, by_offsets, deduplicated(), batch(bags_per_key=[3, 1, 3, 3]))
            self.assertRaisesRegex(KeyError, "'c'", ours, plain.permute([2, 3]))
        self.assertRaisesRegex(
            AssertionError, "weights", ours, KeyedJaggedTensor(KEYS, plain.values(), None, plain.lengths())
        )

    def test_inverse_indices_are_applied_or_refused_as_the_original_would_use_them(self):
        repeated = batch(3, inverse_indices=(KEYS, torch.randint(3, (4, 7))))
        empty = batch(inverse_indices=(KEYS, torch.zeros(4, 0, dtype=torch.int64)))
        theirs = bags()
        ours = self.swapped(theirs)
        self.assert_agree(ours, theirs, repeated, empty)
        self.assert_agree(lambda keyed: ours.tables.lookup(keyed)[0], theirs, repeated, empty)
        for ignoring in processed(), quantized(bags(), torch.qint8):
            self.assertRaisesRegex(ValueError, "inverse indices", swap(ignoring, self.folder), repeated)

    def test_batch_sizes_that_the_original_would_misread_are_refused(self):
        ours = swap(quantized(sequences(), torch.qint8), self.folder)
        self.assertRaisesRegex(ValueError, "different batch sizes", ours, batch(bags_per_key=[2, 2, 1, 3]))
        self.assertRaisesRegex(ValueError, "stride_per_key_per_rank", ours, batch(2, stride_per_key=[2, 2, 1, 3]))

    def test_a_module_that_does_not_use_its_weights_as_it_says_is_refused(self):
        reordered, assigned, stale = bags(), quantized(bags(), torch.quint4x2), nn.Sequential(processed())
        reordered.embedding_bags["t"] = reordered.embedding_bags.pop("t")
        assigned.load_state_dict(quantized(bags(), torch.quint4x2).state_dict(), assign=True)
        stale.load_state_dict(nn.Sequential(processed()).state_dict(), assign=True)
        for module in reordered, assigned, stale:
            self.assert_refused("trial batch", module)
            self.assertRaisesRegex(ValueError, "trial batch", export, module, self.folder / "exported")

    def test_stale_position_weights_past_the_trial_batch_are_refused(self):
        module = processed(PositionWeightedModuleCollection({"a": 9, "b": 4}))
        processors = module._feature_processors
        changed = processors.position_weights["a"].detach().clone()
        changed[-1] += 1
        processors.position_weights["a"] = nn.Parameter(changed)
        self.assert_refused("other position weights for 'a'", module)

    def test_the_trial_batch_leaves_no_trace(self):
        module = bags()
        quant.quant_prep_enable_cache_features_order(module, [type(module)])
        caching, plain = quantized(module, torch.qint8), quantized(bags(), torch.qint8)
        plain.load_state_dict(caching.state_dict())
        state = torch.get_rng_state()
        export(caching, self.folder / "exported")
        self.assert_same(torch.get_rng_state(), state)
        self.assert_agree(caching, plain, batch())

    def test_a_processor_is_not_taken_for_torchrecs_by_its_name(self):
        namesake = type("PositionWeightedModule", (Halving,), {"position_weight": torch.ones(3)})
        with self.assertWarnsRegex(UserWarning, "pass them with each batch"):
            export(processed({key: namesake() for key in "abc"}), self.folder / "exported")

    def test_sequences_have_the_same_bits(self):
        for need_indices, data_type in itertools.product((False, True), (DataType.FP32, DataType.FP16)):
            theirs = sequences(need_indices, data_type)
            ours = self.swapped(theirs)
            for name in "need_indices", "embedding_dim", "embedding_names_by_table":
                self.assertEqual(getattr(ours, name)(), getattr(theirs, name)())
            self.assert_agree(ours, theirs, batch(), batch(longest=0), deduplicated(), rtol=0, atol=0)

    def test_half_bags_a_changed_bag_and_a_tensordict(self):
        theirs = bags(data_type=DataType.FP16)
        self.assert_agree(self.swapped(theirs), theirs, atol=1e-3, rtol=0)
        theirs = bags()
        theirs.embedding_bags["t"].mode, theirs.embedding_bags["u"].padding_idx = "max", 7
        nested = torch.nested.nested_tensor([torch.tensor([7, 9]), torch.tensor([3])], layout=torch.jagged)
        self.assert_agree(self.swapped(theirs), theirs, batch(40), TensorDict(dict.fromkeys("abc", nested)))

    def test_collections_that_share_keys_and_table_names(self):
        theirs = nn.ModuleDict({"one": bags(), "two": bags(True), "rows": sequences(), "a": nn.Embedding(9, 4)})
        export(theirs, self.folder / "exported")
        on_meta = swap(copy.deepcopy(theirs).to("meta"), embshard.open(self.folder / "exported"))
        for ours, name in itertools.product((self.swapped(theirs), on_meta), ("one", "two", "rows")):
            self.assert_agree(ours[name], theirs[name])

    def test_the_tables_of_another_collection_are_not_taken_silently(self):
        theirs = nn.ModuleDict({"ebc": bags(), "teacher": nn.ModuleDict({"ebc": bags()}), "t": nn.Embedding(50, 16)})
        export(theirs, self.folder / "one", modules=["ebc"])
        export(theirs, self.folder / "both", modules=["ebc", "teacher"])
        one, both = (embshard.open(self.folder / name) for name in ("one", "both"))
        for module in "teacher.ebc", "t":
            with self.assertWarnsRegex(UserWarning, f"'{module}' takes the table 't', but it was saved as 'ebc.emb"):
                swap(copy.deepcopy(theirs), one, modules=[module])
        embshard.open(self.folder / "both", live=True).save(self.folder / "saved")
        for tables in both, embshard.open(self.folder / "saved"):
            with self.assertWarnsRegex(UserWarning, "there is also 'teacher.ebc.t'"):
                swap(copy.deepcopy(theirs["teacher"]), tables)
        with warnings.catch_warnings(action="error", category=UserWarning):
            swap(copy.deepcopy(theirs), one, modules=["teacher"], names={name: name for name in FEATURES})
            ours = swap(copy.deepcopy(theirs), both, modules=["ebc", "teacher"])
        self.assert_agree(ours["teacher"]["ebc"], theirs["teacher"]["ebc"])

    def test_a_lookup_says_that_it_does_not_expand_sequences(self):
        export(sequences(), self.folder / "rows")
        inverse = KEYS, torch.tensor([[1, 0]] * 4)
        ids = KeyedJaggedTensor(
            KEYS, torch.arange(8), lengths=torch.ones(8, dtype=torch.int64), inverse_indices=inverse
        )
        with self.assertWarnsRegex(UserWarning, "not applied to sequence features"):
            embshard.open(self.folder / "rows").lookup(ids)

    def test_the_export_of_a_subclass_with_its_own_call_is_warned_of(self):
        class Tripled(torchrec.EmbeddingBagCollection):
            def __call__(self, features):
                return 3 * super().__call__(features).values()

        with self.assertWarnsRegex(UserWarning, "a forward of its own"):
            export(Tripled(bags().embedding_bag_configs()), self.folder / "tripled")

    def test_open_tables_that_are_used_otherwise_are_refused(self):
        export(processed(), self.folder / "positions")
        export(bags(), self.folder / "bags")
        renamed = bags()
        renamed.embedding_bag_configs()[2].feature_names = ["d"]
        for cause, module, file in (
            ("position weights", bags(True), "positions"),
            ("position weights", processed(), "bags"),
            ("is_weighted False", bags(True), "bags"),
            ("pooling sum", sequences(), "bags"),
            ("features", renamed, "bags"),
        ):
            self.assert_refused(cause, module, embshard.open(self.folder / file))

    def test_position_weights(self):
        for theirs in processed(), processed({key: PositionWeightedModule(3) for key in "abc"}):
            ours = self.swapped(theirs)
            self.assertEqual((type(ours), list(ours.parameters())), (embshard.torch.EmbeddingBagCollection, []))
            self.assert_agree(ours, theirs)
            self.assertRaisesRegex(ValueError, "position", ours, batch(20, longest=9))
            export(theirs, self.folder / "exported")
            self.assert_agree(swap(copy.deepcopy(theirs).to("meta"), embshard.open(self.folder / "exported")), theirs)

    def test_other_processors_stay_and_train(self):
        hooked = processed({key: PositionWeightedModule(3) for key in "abc"})
        hooked.register_forward_pre_hook(lambda _module, inputs: (inputs[0].permute([0, 2, 3]),))
        for theirs in processed({"a": Halving(), "b": PositionWeightedModule(3), "c": Halving()}), hooked:
            ours, keyed = self.swapped(theirs), batch()
            self.assertIsInstance(ours._embedding_bag_collection, embshard.torch.EmbeddingBagCollection)
            for module in ours, theirs:
                module(keyed).values().square().sum().backward()
            assert_close(
                *([each.grad for each in module._feature_processors.parameters()] for module in (ours, theirs))
            )
            with torch.no_grad():
                self.assert_agree(ours, theirs)

    def test_weights_of_a_deduplicated_batch_get_their_gradient(self):
        theirs, keyed = bags(True), deduplicated()
        weights = keyed.weights().requires_grad_()
        losses = [module(keyed).values().square().sum() for module in (self.swapped(theirs), theirs)]
        assert_close(*(torch.autograd.grad(loss, weights, retain_graph=True) for loss in losses))

    def test_quantized_collections(self):
        makers = bags, lambda: bags(True), processed, lambda: sequences(True)
        for make, dtype in itertools.product(makers, (torch.qint8, torch.quint4x2, torch.float16)):
            ours, theirs = (quantized(module, dtype) for module in map(copy.deepcopy, [make()] * 2))
            self.assert_agree(swap(ours, self.folder), theirs, batch(), batch(1))
        ours, theirs = (quantized(module, torch.qint8, torch.half) for module in map(copy.deepcopy, [bags()] * 2))
        self.assert_agree(swap(ours, self.folder), theirs, batch(), atol=1e-3, rtol=0)

    def test_what_would_compute_something_else_is_refused(self):
        class Normalized(torchrec.EmbeddingBagCollection):
            def forward(self, features):
                return super().forward(features).values().tanh()

        hooked, inner = sequences(), bags()
        hooked.register_forward_hook(lambda _module, _inputs, output: output)
        inner.embedding_bags["u"].register_forward_hook(lambda _module, _inputs, output: 2 * output)
        for module in Normalized(bags().embedding_bag_configs()), hooked, inner:
            self.assert_refused("a forward of its own or a hook", module)
        self.assert_refused("only floats", quantized(bags(), torch.qint8, torch.qint8))
        halving = {key: Halving() for key in "abc"}
        self.assert_refused("feature processor", quantized(processed(halving), torch.qint8))

    def test_compile_export_and_opcheck(self):
        theirs = Tensors()
        ours = self.swapped(theirs)
        first, second = ((each.values(), each.weights(), each.lengths()) for each in (batch(), batch(7)))
        exported = torch.export.export(ours, first, dynamic_shapes=[{0: torch.export.Dim.AUTO}] * 3).module()
        for traced in exported, torch.compile(ours, fullgraph=True, dynamic=True):
            for inputs in first, second:
                assert_close(traced(*inputs), theirs(*inputs))
        for name, keyed in ("bags", batch()), ("sequences", batch()), ("bags", deduplicated()):
            compiled = torch.compile(getattr(ours, name), fullgraph=True, backend="aot_eager")
            self.assert_agree(compiled, getattr(theirs, name), keyed)
        ids, weights, lengths = first
        names = KEYS, ours.weighted._key, ours.weighted._outputs
        arguments = ids, lengths, weights, None, *names, [5, 72], torch.float32
        torch.library.opcheck(torch.ops.embshard.lookup.default, arguments)
