"""PyTorch's tensors and TorchRec's batches, against those packages' own lookups."""

import subprocess
import sys
import warnings

import embshard
import numpy as np
import torch
from support import Batch, WithModel, same
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import embedding_bag
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor

IDS, OFFSETS = torch.tensor([4, 9, 3, 3, 7]), torch.tensor([0, 2, 2, 5])
close = torch.testing.assert_close


class Marked(torch.Tensor):
    pass


class Tensors(WithModel):
    def setUp(self):
        self.weight = torch.from_numpy(self.user_rows)

    def test_gathers(self):
        grid = torch.arange(24).view(2, 3, 4)
        types = torch.uint8, torch.int8, torch.int16, torch.int32, torch.uint16, torch.uint32, torch.uint64
        views = grid, grid.mT, grid[1, 1:], grid[..., ::2], IDS.expand(2, 5), IDS[0], grid[:, :0], torch._neg_view(-IDS)
        for ids in (*views, *map(IDS.to, types)):
            close(self.users.gather(ids), self.weight[ids.long().resolve_neg()])
        close(self.users.gather(IDS.as_subclass(Marked)), self.weight[IDS].as_subclass(Marked))
        close(self.users.gather(self.users.prefetch(IDS)), self.weight[IDS])

    def test_gives_each_type_whatever_the_defaults(self):
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            close(self.users.gather(IDS, dtype=dtype), self.weight[IDS].to(dtype))
            close(self.users.gather(IDS.numpy(), out=torch.empty(5, 8, dtype=dtype)), self.weight[IDS].to(dtype))
        self.addCleanup(torch.set_default_dtype, torch.float32)
        torch.set_default_dtype(torch.float64)
        with torch.device("meta"), torch.inference_mode():
            rows = self.users.gather(IDS, out=self.users.gather(IDS))
        close(rows, self.weight[IDS])

    def test_pools_as_embedding_bag_does(self):
        for mode in ("sum", "mean", "max"):
            options = {"mode": mode, "padding_idx": 3, "include_last_offset": False}
            close(
                self.users.pool(IDS, OFFSETS[:-1], **options), embedding_bag(IDS, self.weight, OFFSETS[:-1], **options)
            )
        weights = torch.arange(5.0)
        expected = embedding_bag(IDS, self.weight, OFFSETS[:-1], mode="sum", per_sample_weights=weights)
        for given in (weights, weights.bfloat16(), weights.double(), (-1j * weights).conj().imag):
            close(self.users.pool(IDS, OFFSETS, weights=given), expected)

    def test_refuses_what_has_no_plain_ids(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            masked = torch.masked.masked_tensor(IDS, IDS > 3)
            nested = torch.nested.nested_tensor([IDS, IDS[:2]])
        for ids in (IDS > 3, IDS.float(), IDS.to("meta"), IDS.to_sparse(), masked, nested):
            with self.refuses("ids must be"):
                self.users.gather(ids)
        with self.refuses("ids must be"):
            torch.vmap(self.users.gather)(IDS)

    def test_is_not_traced_into_a_constant(self):
        with self.refuses("embshard.torch"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.jit.trace(lambda ids: self.users.gather(ids), IDS)
        with self.refuses("embshard.torch"):
            make_fx(lambda ids: self.users.gather(ids))(IDS)

    def test_loses_no_gradient_silently(self):
        for weights in (torch.ones(5, requires_grad=True), torch.nn.Parameter(torch.ones(5))):
            with self.refuses("weights requires grad"):
                self.users.pool(IDS, OFFSETS, weights=weights)
            with torch.no_grad():
                close(self.users.pool(IDS, OFFSETS, weights=weights), self.users.pool(IDS, OFFSETS))
        out, factor = torch.zeros(5, 8), torch.ones(1, requires_grad=True)
        loss = (factor * out).sum()
        self.users.gather(IDS, out=out)
        with self.refuses("modified by an inplace operation", RuntimeError):
            loss.backward()

    def test_refuses_an_out_that_it_cannot_fill(self):
        for out in (torch.zeros(8).expand(5, 8), torch.zeros(8, 5).T, torch._neg_view(torch.zeros(5, 8))):
            with self.refuses("contiguous|negated"):
                self.users.gather(IDS, out=out)

    def test_updates_from_a_parameter(self):
        model, rows = self.open(live=True), torch.nn.Parameter(torch.ones(1, 8, dtype=torch.bfloat16))
        model.update({"users": (IDS[:1], rows)})
        close(model["users"].gather(IDS[:1]), torch.ones(1, 8))

    def test_combines_bfloat16(self):
        combined = embshard.combine(self.weight.bfloat16(), IDS[None], torch.ones(1, 5))
        close(combined, self.weight[IDS].sum(0, keepdim=True).bfloat16())


class OlderPyTorch(WithModel):
    def test_works_without_dlpacks_c_functions(self):
        program = "import torch, unittest; del torch.Tensor.__dlpack_c_exchange_api__\n"
        program += "unittest.main('tensors_test', 'Tensors')"
        ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
        self.assertEqual(ended.returncode, 0, ended.stderr)


class Jagged(WithModel):
    def keyed(self, batch, **options):
        options = {"lengths": torch.from_numpy(batch.lengths)} if "offsets" not in options else options
        return KeyedJaggedTensor(batch.keys, torch.from_numpy(batch.ids), **options)

    def uneven(self, batch, inverse):
        ids, lengths = torch.from_numpy(batch.ids), torch.from_numpy(batch.lengths)
        sizes = [[size] for size in batch.sizes]
        return KeyedJaggedTensor(
            batch.keys, ids, lengths=lengths, stride_per_key_per_rank=sizes, inverse_indices=inverse
        )

    def check_sequences(self, sequences, batch):
        self.assertEqual(list(sequences), ["history", "author@items"])
        for jagged, key in zip(sequences.values(), ("history", "author"), strict=True):
            same(jagged.values().numpy(), batch.sequence(key))
            self.assertEqual(jagged.lengths().tolist(), [len(bag) for bag in batch.bags[key]])

    def check_against_torchrec(self, keyed):
        config = EmbeddingBagConfig(100, 8, "users", feature_names=["viewer", "author"])
        peer = EmbeddingBagCollection([config], is_weighted=keyed.weights_or_none() is not None)
        peer.embedding_bags["users"].weight.data = torch.from_numpy(self.user_rows)
        pooled, sequences = self.model.lookup(keyed, outputs=["viewer", "author@users"])
        close(pooled.values(), peer(keyed).values())
        self.assertEqual(sequences, {})

    def test_gives_torchrecs_types(self):
        for samples in (0, 6):
            batch = Batch(self.rows, [samples] * 5)
            by_offsets = self.keyed(batch, offsets=torch.from_numpy(batch.offsets))
            for given in (self.keyed(batch), by_offsets, self.model.prefetch(self.keyed(batch))):
                pooled, sequences = self.model.lookup(given)
                self.assertIsInstance(pooled, KeyedTensor)
                same(pooled.values().numpy(), batch.pooled())
                same(pooled["query"].numpy(), batch.pooled_blocks()["query"])
                self.check_sequences(sequences, batch)
        self.assertIsNone(self.model.lookup(self.keyed(batch), outputs=["history"])[0])

    def test_weighs(self):
        batch = Batch(self.rows, [6] * 5)
        offsets, weights = torch.from_numpy(batch.offsets), torch.from_numpy(batch.weights)
        self.check_against_torchrec(self.keyed(batch, offsets=offsets, weights=weights))
        with self.refuses("make them floats"):
            self.model.lookup(self.keyed(batch, offsets=offsets, weights=weights.long()))

    def test_takes_inverse_indices_with_keys_of_their_own(self):
        batch = Batch(self.rows, [2, 1, 3, 2, 1])
        inverse = torch.from_numpy(np.arange(4) % np.array(batch.sizes)[:, None])
        for places in ([0, 1, 2, 3, 4], [2, 4, 3]):
            keyed = self.uneven(batch, ([batch.keys[place] for place in places], inverse[places]))
            self.check_against_torchrec(keyed)
            self.check_sequences(self.model.lookup(keyed)[1], batch)
        with self.refuses("no key 'viewer'", KeyError):
            self.model.lookup(self.uneven(batch, (batch.keys[:4], inverse[:4])))
        with self.refuses("needs inverse indices"):
            self.model.lookup(self.uneven(batch, None))
        self.check_sequences(self.model.lookup(self.uneven(batch, None), outputs=["history", "author@items"])[1], batch)

    def test_says_what_is_missing(self):
        lone = KeyedJaggedTensor(["viewer"], IDS, offsets=OFFSETS)
        for call in (self.model.lookup, self.model.prefetch):
            with self.refuses("no key 'author'", KeyError):
                call(lone)
        with self.refuses("KeyedJaggedTensor"):
            self.model.lookup({"viewer": IDS})
        with self.refuses("another model"):
            self.open().lookup(self.model.prefetch(lone, outputs=["viewer"]))
