"""The operators and the module of examples/pytorch, against PyTorch's own and under its tracers."""

import io
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch
from embshard_torch import TieredEmbeddingBag, combine
from torch.testing import assert_close

IDS, OFFSETS = torch.tensor([3, 99, 7, 7, 50, 0]), torch.tensor([0, 2, 2, 5])
SLOTS = torch.tensor([[0, 3], [2, -1], [3, 3], [1, 0]])


def plain_combine(experts, indices, weights):
    return (experts[indices] * (weights * (indices >= 0)).unsqueeze(-1)).sum(1)


class Ranker(torch.nn.Module):
    def __init__(self, bag):
        super().__init__()
        self.bag = bag

    def forward(self, ids, offsets, slots, weights):
        return torch.ops.embshard.combine(self.bag(ids, offsets), slots, weights)


class OperatorsTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def tiered(self, precision="fp32", **settings):
        bag = torch.nn.EmbeddingBag(100, 16, **settings).requires_grad_(False)
        return bag, TieredEmbeddingBag.from_float(bag, self.folder / "t", precision, ram_share=0.3, cache_bytes=4096)

    def test_the_module_stands_in_for_embedding_bag(self):
        for mode in "sum", "mean", "max":
            for has_end in False, True:
                theirs, ours = self.tiered(mode=mode, padding_idx=7, include_last_offset=has_end)
                offsets = torch.cat([OFFSETS, torch.tensor([6])]) if has_end else OFFSETS
                weights = torch.rand(6) if mode == "sum" else None
                for inputs in (IDS, offsets, weights), (IDS.int(), offsets.int()), (IDS.view(2, 3).t(),):
                    assert_close(ours(*inputs), theirs(*inputs))
        with self.assertRaisesRegex(RuntimeError, "id 100 at position 1"):
            ours(torch.tensor([[1, 100]]))

    def test_int4_is_pytorchs(self):
        bag, ours = self.tiered("int4", mode="sum")
        packed = torch.ops.quantized.embedding_bag_4bit_prepack(bag.weight)
        assert_close(ours(IDS, OFFSETS), torch.ops.quantized.embedding_bag_4bit_rowwise_offsets(packed, IDS, OFFSETS))

    def test_combine_and_its_gradients(self):
        for dtype in torch.float32, torch.bfloat16, torch.float16:
            inputs = [torch.randn(5, 24).to(dtype).requires_grad_(), torch.rand(4, 2).to(dtype).requires_grad_()]
            wide, grad = [value.detach().double().requires_grad_() for value in inputs], torch.randn(4, 24).to(dtype)
            ours, theirs = combine(inputs[0], SLOTS, inputs[1]), plain_combine(wide[0], SLOTS, wide[1])
            found = [ours, *torch.autograd.grad(ours, inputs, grad)]
            assert_close(
                found, [value.to(dtype) for value in (theirs, *torch.autograd.grad(theirs, wide, grad.double()))]
            )
            torch.library.opcheck(combine.default, (inputs[0], SLOTS, inputs[1]))

    def test_opcheck(self):
        ours = self.tiered()[1]
        bounds = torch.tensor([0, 2, 6])
        torch.library.opcheck(
            torch.ops.embshard.lookup.default, (IDS, bounds, torch.rand(6), ours.path, 0.5, 0, 16, "sum", None)
        )
        torch.library.opcheck(
            torch.ops.embshard.combine_backward.default, (torch.rand(4, 8), torch.rand(5, 8), SLOTS, torch.rand(4, 2))
        )

    def test_every_tracer(self):
        theirs, ours = self.tiered()
        model, inputs = Ranker(ours), (IDS, OFFSETS, SLOTS, torch.rand(4, 2))
        other = (torch.arange(9) * 11, torch.tensor([0, 1, 3, 4, 8]), SLOTS[:3], torch.rand(3, 2))
        saved = io.BytesIO()
        torch.export.save(torch.export.export(model, inputs, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * 4), saved)
        compiled = torch.compile(model, fullgraph=True, dynamic=True)
        for traced in (
            torch.fx.symbolic_trace(model),
            torch.jit.script(model),
            torch.export.load(saved).module(),
            compiled,
        ):
            for ids, offsets, slots, weights in inputs, other:
                assert_close(traced(ids, offsets, slots, weights), plain_combine(theirs(ids, offsets), slots, weights))

    def test_a_script_runs_in_another_process_with_the_library_alone(self):
        theirs, ours = self.tiered()
        torch.jit.script(ours).save(self.folder / "saved.pt")
        program = """import os, sys, torch
torch.ops.load_library(os.environ["EMBSHARD_TORCH_LIBRARY"])
print(torch.jit.load(sys.argv[1])(torch.tensor([[42]]))[0, 0].item())"""
        printed = subprocess.check_output([sys.executable, "-c", program, self.folder / "saved.pt"])
        self.assertEqual(float(printed), theirs.weight[42, 0].item())


unittest.main()
