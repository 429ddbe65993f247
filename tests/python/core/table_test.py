"""One table's lookups, on every kind of NumPy array."""

import array
import sys
import tracemalloc
from pathlib import Path

import embshard
import numpy as np
from support import WithModel, pooled, same

IDS, OFFSETS, BAGS = np.array([4, 9, 3, 3, 7]), np.array([0, 2, 2, 5]), [[4, 9], [], [3, 3, 7]]


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def unaligned(values):
    return np.frombuffer(bytearray(b"\0" + values.tobytes()), values.dtype, offset=1).reshape(values.shape)


class Gather(WithModel):
    def test_takes_every_integer_type_in_either_byte_order(self):
        for dtype in (order + kind + size for order in "<>" for kind in "iu" for size in "1248"):
            same(self.users.gather(IDS.astype(dtype)), self.user_rows[IDS])
        same(self.model["items"].gather(np.array([200], np.uint8)), self.rows["items"][[200]])

    def test_takes_every_layout(self):
        grid = np.arange(24).reshape(2, 3, 4)
        views = [grid, grid.T, grid[::-1], grid[..., ::2], grid[:1, :1, ::-1], np.broadcast_to(IDS, (3, 5))]
        for ids in [*views, unaligned(IDS), np.array(5), np.int16(5), grid[:, :0], np.ma.array(IDS)]:
            same(self.users.gather(ids), self.user_rows[np.asarray(ids)])

    def test_takes_what_is_no_numpy_array(self):
        for ids in (IDS.tolist(), tuple(IDS), array.array("h", IDS), OnlyDLPack(IDS)):
            same(self.users.gather(ids), self.user_rows[IDS])
        same(self.users.gather(7), self.user_rows[7])
        same(self.users.gather([]), self.user_rows[:0])

    def test_refuses_what_is_not_ids(self):
        for ids in (IDS > 3, IDS * 1.0, [1.5], "12", b"12", None, [2**70], [-1, 2**63], IDS.astype("m8[s]"), {1}):
            with self.subTest(ids), self.refuses("ids must be integers"):
                self.users.gather(ids)
        masked = np.ma.array(IDS, mask=IDS == 3)
        for ids in (masked, [IDS, masked]):
            with self.refuses("masked"):
                self.users.gather(ids)
        with self.refuses("cannot be read as an array|must be integers"):
            self.users.gather([[1, 2], [3]])
        with self.refuses("up to 8 dimensions", embshard.Error):
            self.users.gather(np.zeros([1] * 8, int))

    def test_names_a_bad_id_and_goes_on(self):
        for bad in (np.array([0, 100]), np.array([0, -1]), np.array([0, 2**64 - 1], np.uint64)):
            with self.refuses(f"'users'.*id {bad[1]} at position 1", IndexError) as caught:
                self.users.gather(bad)
            self.assertIsInstance(caught.exception, embshard.Error)
            self.assertEqual(caught.exception.code, "bad_id")
        same(self.users.gather(IDS), self.user_rows[IDS])

    def test_gives_float16(self):
        for dtype in (np.float16, np.dtype("f2"), "float16"):
            same(self.users.gather(IDS, dtype=dtype), self.user_rows[IDS].astype(np.float16))
        for dtype in (np.float64, float, np.int32, np.dtype(">f4"), "bfloat16"):
            with self.refuses("bfloat16"):
                self.users.gather(IDS, dtype=dtype)

    def test_fills_out(self):
        for dtype in (np.float32, np.float16):
            whole = np.zeros((7, 8), dtype)
            out = whole[1:6]
            self.assertIs(self.users.gather(IDS, out=out, dtype=dtype), out)
            same(whole, np.pad(self.user_rows[IDS], [(1, 1), (0, 0)]).astype(dtype))

    def test_refuses_an_out_that_it_cannot_fill(self):
        good = np.zeros((5, 8), np.float32)
        for message, out in [
            ("writable", np.frombuffer(good.tobytes(), np.float32).reshape(5, 8)),
            ("contiguous", np.zeros((5, 16), np.float32)[:, ::2]),
            ("contiguous", np.asfortranarray(good)),
            ("aligned|plain numbers", unaligned(good)),
            ("byte order", good.astype(">f4")),
            ("float32", good.astype(float)),
            (r"shape \(5, 8\), not \(8, 5\)", good.reshape(8, 5)),
            ("plain array", np.ma.array(good)),
            ("plain array", good.tolist()),
        ]:
            with self.subTest(message), self.refuses(message):
                self.users.gather(IDS, out=out)
        with self.refuses("out is float32"):
            self.users.gather(IDS, out=good, dtype=np.float16)
        with self.refuses("out overlaps ids"):
            self.users.gather(good.view(np.int32)[4, 3:], out=good)

    def test_copies_no_array_and_keeps_none(self):
        ids, out = np.zeros(100_000, np.int64), np.empty((100_000, 8), np.float32)
        references = sys.getrefcount(ids), sys.getrefcount(out)
        tracemalloc.start()
        self.users.gather(ids, out=out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        self.assertLess(peak, 10_000)
        self.assertEqual((sys.getrefcount(ids), sys.getrefcount(out)), references)


class Pool(WithModel):
    def test_pools_in_each_mode(self):
        for mode in ("sum", "mean", "max"):
            same(self.users.pool(IDS, OFFSETS, mode=mode), pooled(self.user_rows, BAGS, mode))
            same(self.users.pool(IDS, OFFSETS, mode=mode, padding_idx=3), pooled(self.user_rows, BAGS, mode, padding=3))
        with self.refuses("'avg'"):
            self.users.pool(IDS, OFFSETS, mode="avg")

    def test_has_the_tables_own_pooling_and_padding(self):
        words, rows = self.model["words"], self.rows["words"]
        same(words.pool(IDS, OFFSETS), pooled(rows, BAGS, "mean", padding=3))
        same(words.pool(IDS, OFFSETS, padding_idx=9), pooled(rows, BAGS, "mean", padding=9))

    def test_takes_offsets_without_an_end_only_on_request(self):
        same(self.users.pool(IDS, OFFSETS[:-1], include_last_offset=False), pooled(self.user_rows, BAGS))
        narrow = self.users.pool(np.ones(300, int), np.int8([0, 100]), include_last_offset=False)
        same(narrow, self.user_rows[1] * np.float32([[100], [200]]))
        for offsets in (OFFSETS[:-1], [0]):
            with self.refuses("include_last_offset=False"):
                self.users.pool(IDS, offsets)
        for has_end in (True, False):
            for offsets in ([], [1, 5], [0, 3, 2, 5], [0, 6]):
                with self.refuses("offset|bags"):
                    self.users.pool(IDS, offsets, include_last_offset=has_end)

    def test_takes_each_row_of_a_matrix_as_a_bag(self):
        grid = np.arange(6).reshape(2, 3)
        for ids in (grid, grid.T, grid[:, :0], grid[:0]):
            same(self.users.pool(ids), pooled(self.user_rows, ids))
        for arguments in ([IDS], [grid, [0, 3, 6]], [grid[None]]):
            with self.refuses("1-D ids with offsets, or 2-D ids without"):
                self.users.pool(*arguments)

    def test_takes_no_ids(self):
        same(self.users.pool([], [0, 0]), np.zeros((1, 8), np.float32))
        same(self.users.pool([], [0]), np.zeros((0, 8), np.float32))
        same(self.users.pool([], [], include_last_offset=False), np.zeros((0, 8), np.float32))

    def test_does_not_drop_position_weights(self):
        model = embshard.open(Path(__file__).parents[2] / "data/collection_version2")
        (table,) = (table for table in model.values() if table.position_weights)
        with self.refuses("position weights"):
            table.pool([[0, 1]])
        same(table.pool([[0, 1]], mode="sum"), table.gather([[0, 1]]).sum(1))

    def test_does_not_forget_that_a_table_is_weighted(self):
        (config := self.folder / "weighted.json").write_text('{"tables": [{"name": "users", "is_weighted": true}]}')
        table = embshard.open(self.path, config=config)["users"]
        with self.refuses("is weighted"):
            table.pool([[0, 1]])
        same(table.pool([[0, 1]], weights=[[1, 1]]), table.pool([[0, 1]], mode="sum"))

    def test_weighs(self):
        expected = pooled(self.user_rows, BAGS, weights=[[1, 2], [], [3, 4, 5]])
        for dtype in ("f2", "f4", ">f4", "f8", "i4"):
            same(self.users.pool(IDS, OFFSETS, weights=np.arange(5, 0, -1).astype(dtype)[::-1]), expected)
        for message, weights in [("shape", []), ("shape", np.ones((5, 1))), ("real numbers", np.ones(5, complex))]:
            with self.refuses(message):
                self.users.pool(IDS, OFFSETS, weights=weights)
        out = np.zeros((3, 8), np.float32)
        with self.refuses("out overlaps weights"):
            self.users.pool(IDS, OFFSETS, weights=out[0, :5], out=out)


class Prefetch(WithModel):
    def test_reads_ahead_from_a_drive(self):
        for threads in (1, 2):
            model = self.open(ram=100_000, threads=threads, statistics=True)
            items, rows = model["items"], self.rows["items"]
            ids = np.arange(0, 4000, 100).reshape(4, 10)
            expected = rows[ids], pooled(rows, ids, "max")
            first, second = items.prefetch(ids), items.prefetch_bags(ids)
            ids[:] = 0
            self.assertTrue(second.wait() and second.ready())
            same(items.pool(second, mode="max"), expected[1])
            same(items.gather(first), expected[0])
            self.assertGreater(model.statistics()["items"]["ids"], 0)
            self.assertGreater(sum(tier["bytes_read"] for tier in model.statistics()["items"]["tiers"].values()), 0)

    def test_is_used_once_and_as_it_was_made(self):
        pending = self.users.prefetch(IDS)
        with self.refuses("prefetch_bags"):
            self.users.pool(pending)
        self.users.gather(pending)
        with self.refuses("already used"):
            self.users.gather(pending)
        with self.refuses("another table"):
            self.model["words"].gather(self.users.prefetch(IDS))
        with self.refuses("its own offsets"):
            self.users.pool(self.users.prefetch_bags(IDS, OFFSETS), weights=IDS)
        with self.refuses("include_last_offset"):
            self.users.pool(self.users.prefetch_bags(IDS, OFFSETS), include_last_offset=False)

    def test_outlives_its_model(self):
        self.assertTrue(self.open(ram=100_000, threads=2)["items"].prefetch([3999, 2000]).wait(60))


class WithoutAModel(WithModel):
    experts = np.arange(12, dtype=np.float32).reshape(4, 3)
    indices, weights = np.array([[0, 3], [3, -1]]), np.array([[0.5, 2], [1, 9]])

    def test_combines(self):
        expected = np.stack([self.experts[0] / 2 + self.experts[3] * 2, self.experts[3]])
        for dtype in (np.float32, np.float16):
            same(embshard.combine(self.experts.astype(dtype), self.indices, self.weights), expected.astype(dtype))
        with self.refuses("id 4", IndexError):
            embshard.combine(self.experts, self.indices + 1, self.weights)
        with self.refuses("shape"):
            embshard.combine(self.experts, self.indices, self.weights.ravel())
        with self.refuses("out overlaps experts"):
            embshard.combine(self.experts, self.indices, self.weights, out=self.experts[:2])

    def test_gives_the_gradients_of_combine(self):
        grad = np.float32([[1, 0, 2], [0, 1, 0]])
        of_experts, of_weights = embshard.combine_backward(grad, self.experts, self.indices, self.weights)
        same(of_experts, np.float32([[0.5, 0, 1], [0, 0, 0], [0, 0, 0], [2, 1, 4]]))
        same(of_weights, np.float32([[4, 31], [10, 0]]))
        with self.refuses("grad is float16"):
            embshard.combine_backward(grad.astype(np.float16), self.experts, self.indices, self.weights)

    def test_saves_a_table(self):
        path = self.folder / "saved.est"
        embshard.save_table(path, self.user_rows.T, name="turned")
        same(embshard.open(path)["turned"].gather(np.arange(8)), self.user_rows.T)
        embshard.save_table(path, np.float32([[0, 15, 7, 1]]), precision="int4")
        table = embshard.open(path)["weight"]
        self.assertEqual((table.precision, table.gather(0).tolist()), ("int4", [0, 15, 7, 1]))
