"""The stand-ins for nn.Embedding and nn.EmbeddingBag, against those."""

import copy
import io
import itertools

import embshard.torch
import torch
from support import IDS, OFFSETS, SwapCase
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

FLOATS = torch.float32, torch.float16, torch.bfloat16


class ModulesTest(SwapCase):
    def test_embedding_has_the_same_bits_in_each_shape_and_dtype(self):
        for dtype in FLOATS:
            theirs = nn.Embedding(100, 24, padding_idx=-93, dtype=dtype)
            nn.init.normal_(theirs.weight)  # A loaded padding row need not be zeros.
            ours = self.swapped(theirs)
            self.assertIsInstance(ours, embshard.torch.Embedding)
            self.assertEqual((ours.num_embeddings, ours.embedding_dim, ours.padding_idx), (100, 24, 7))
            for ids in IDS, IDS.int(), IDS[1], IDS[:0], IDS[::2], IDS.view(1, 2, 3).mT, IDS.expand(2, 6):
                self.assert_same(ours(ids), theirs(ids))
        for bad in 100, -1:
            self.assertRaisesRegex(IndexError, f"id {bad} at position 1", ours, torch.tensor([1, bad]))

    def test_embedding_bag_in_each_form(self):
        for mode, has_end, padding in itertools.product(("sum", "mean", "max"), (False, True), (None, 7)):
            theirs = nn.EmbeddingBag(100, 16, mode=mode, padding_idx=padding, include_last_offset=has_end)
            ours = self.swapped(theirs)
            offsets = torch.cat([OFFSETS, torch.tensor([6])]) if has_end else OFFSETS
            forms = [(IDS, offsets), (IDS.int(), offsets.int()), (IDS.view(2, 3).t(),), (IDS[:0], offsets * 0)]
            if mode == "sum":
                forms += [(IDS, offsets, torch.rand(6)), (IDS.view(2, 3), None, torch.rand(3, 2).t())]
            for inputs in forms:
                assert_close(ours(*inputs), theirs(*inputs))

    def test_bags_that_pytorch_refuses_or_leaves_undefined_are_refused(self):
        ours = self.swapped(nn.EmbeddingBag(100, 16, mode="sum", include_last_offset=True))
        matrix, bounds = IDS.view(2, 3), torch.tensor([0, 2, 6])
        for inputs in (IDS,), (matrix, bounds), (IDS, bounds, torch.rand(5)), (IDS.float(), bounds):
            self.assertRaises(ValueError, ours, *inputs)
        for offsets in [0, 4, 2, 6], [0, 2, 7], [0, 2, 5], [1, 2, 6]:
            self.assertRaisesRegex(ValueError, "offsets", ours, IDS, torch.tensor(offsets))
        ours.mode = "mean"
        self.assertRaisesRegex(NotImplementedError, "mode 'sum'", ours, IDS, bounds, torch.rand(6))

    def test_narrow_bags_round_the_exact_sum(self):
        for dtype in FLOATS[1:]:
            theirs, weights = nn.EmbeddingBag(100, 16, mode="sum", dtype=dtype), torch.rand(6).to(dtype)
            found = self.swapped(theirs)(IDS, OFFSETS, weights)
            assert_close(found, theirs.double()(IDS, OFFSETS, weights.double()).to(dtype))

    def test_int4_is_pytorchs(self):
        bag = nn.EmbeddingBag(100, 16, mode="sum")
        packed = torch.ops.quantized.embedding_bag_4bit_prepack(bag.weight.detach())
        expected = torch.ops.quantized.embedding_bag_4bit_rowwise_offsets(packed, IDS, OFFSETS)
        assert_close(self.swapped(bag, precision="int4")(IDS, OFFSETS), expected)

    def test_sample_weights_get_their_gradient(self):
        for has_end, padding in itertools.product((False, True), (None, 7)):
            theirs = nn.EmbeddingBag(100, 16, mode="sum", padding_idx=padding, include_last_offset=has_end)
            nn.init.normal_(theirs.weight)
            ours = self.swapped(theirs)
            for ids, offsets in (IDS, torch.tensor([0, 0, 2, 2, 6])), (IDS.view(2, 3), None):
                weights = torch.rand(ids.shape, requires_grad=True)
                grads = [
                    torch.autograd.grad(bag(ids, offsets, weights).square().sum(), weights) for bag in (ours, theirs)
                ]
                assert_close(*grads)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(torch.rand(2, 3), torch.ones(2, 3))
            self.assertRaisesRegex(NotImplementedError, "reverse mode", ours, ids, None, dual)

    def test_it_follows_conversions_of_the_model(self):
        theirs = nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 2))
        ours = self.swapped(theirs)
        for dtype in torch.float16, torch.bfloat16, torch.float64:
            converted = copy.deepcopy(ours).to(dtype)
            self.assert_same(converted(IDS), copy.deepcopy(theirs).to(dtype)(IDS))
            self.assertIs(converted[0].tables, ours[0].tables)
        self.assert_same(ours(IDS), theirs(IDS))

    def test_the_rest_of_the_model_trains_and_saves(self):
        theirs = nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 2)).eval()
        ours = self.swapped(theirs)
        self.assertFalse(ours[0].training)
        for model in ours, theirs:
            model.train()(IDS).sum().backward()
        self.assert_same(ours[1].weight.grad, theirs[1].weight.grad)
        self.assertEqual(list(ours.state_dict()), ["1.weight", "1.bias"])
        self.assertRaisesRegex(RuntimeError, 'Unexpected key.*"0.weight"', ours.load_state_dict, theirs.state_dict())
        saved = io.BytesIO()
        torch.save(ours, saved)
        loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
        self.assertIs(loaded[0].tables, ours[0].tables)
        self.assert_same(loaded(IDS), theirs(IDS))

    def test_the_weight_gives_its_shape_and_refuses_the_rest(self):
        ours = self.swapped(nn.Embedding(100, 8)).half()
        weight, hidden = ours.weight, torch.rand(2, 8)
        self.assertEqual((weight.shape, weight.size(0), weight.dtype), ((100, 8), 100, torch.float16))
        self.assertEqual(weight.device, torch.device("cpu"))
        for use in (
            lambda: nn.functional.linear(hidden, weight),
            lambda: hidden @ weight,
            lambda: weight[3],
            lambda: weight.T,
            lambda: weight.data,
            lambda: setattr(ours, "weight", nn.Parameter(hidden)),
        ):
            self.assertRaisesRegex(RuntimeError, "is no tensor", use)
        self.assertRaises(AttributeError, setattr, weight, "data", hidden)
