"""Arrays on a GPU or its simulator. They are the test's own, since PyTorch's CUDA cannot run on the simulator."""

import ctypes
import types
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import embshard
import numpy as np
from support import Batch, WithModel, pooled, same

RUNTIME = ctypes.CDLL(embshard._core.__file__)  # Its symbols include those of the CUDA runtime that it has loaded.
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
CAPSULE_NAME = b"dltensor"


def cuda(name, *arguments):
    assert getattr(RUNTIME, name)(*arguments) == 0, name


def new_stream():
    stream = c_void_p()
    cuda("cudaStreamCreateWithFlags", byref(stream), 1)  # It does not wait for the default stream.
    return stream.value


class ManagedTensor(ctypes.Structure):
    _fields_ = [
        *[("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("ndim", c_int32)],
        *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)],
        *[("context", c_void_p), ("deleter", c_void_p)],
    ]


class OnGpu:
    """Its values are sent only when it is exported, on the consumer's stream. Another stream would not find them."""

    def __init__(self, values, device=0, is_sent=True):
        values = np.ascontiguousarray(values)
        self.shape, self.dtype, self.bytes, self.device = values.shape, values.dtype, values.nbytes, device
        self.pointer, self.pinned, self.is_unsent, self.streams = c_void_p(), c_void_p(), is_sent, []
        cuda("cudaSetDevice", device)
        cuda("cudaMalloc", byref(self.pointer), c_size_t(max(self.bytes, 1)))
        cuda("cudaMallocHost", byref(self.pinned), c_size_t(max(self.bytes, 1)))
        cuda("cudaSetDevice", 0)
        ctypes.memmove(self.pinned, values.ctypes.data, self.bytes)
        kind, sizes = "iuf".index(self.dtype.kind), (c_int64 * values.ndim)(*self.shape)
        self.tensor = ManagedTensor(self.pointer, 2, device, values.ndim, kind, 8 * values.itemsize, 1, sizes)

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        self.streams.append(stream)
        if self.is_unsent:
            on = c_void_p(0 if stream == 1 else stream)
            cuda("cudaMemcpyAsync", self.pointer, self.pinned, c_size_t(self.bytes), 1, on)
        self.is_unsent = False
        return new_capsule(ctypes.addressof(self.tensor), CAPSULE_NAME, None)

    def __array_namespace__(self):
        return types.SimpleNamespace(
            float32=np.float32,
            float16=np.float16,
            int64=np.int64,
            empty=lambda shape, dtype, device: OnGpu(np.empty(shape, dtype), device, is_sent=False),
            asarray=lambda values, dtype, device: np.asarray(
                values.get() if isinstance(values, OnGpu) else values, dtype
            ),
            concat=lambda parts: KEPT.append(OnGpu(np.concatenate(parts))) or KEPT[-1],
        )

    def get(self):
        values = np.empty(self.shape, self.dtype)
        if self.is_unsent:
            ctypes.memmove(values.ctypes.data, self.pinned, self.bytes)
        else:
            cuda("cudaMemcpy", c_void_p(values.ctypes.data), self.pointer, c_size_t(self.bytes), 2)
        return values


KEPT = []  # These capsules own nothing.
IDS, OFFSETS, BAGS = np.array([4, 9, 3, 3, 7]), np.array([0, 2, 2, 5], np.int32), [[4, 9], [], [3, 3, 7]]


class RowsOnTheGpu(WithModel):
    budget = {"hbm": "1MiB"}

    @classmethod
    def open(cls, **options):
        return super().open(**cls.budget, **options)

    def test_is_where_the_budget_says(self):
        self.assertEqual(self.open().memory()["device"] != 0, "hbm" in self.budget)

    def test_gathers_on_the_stream(self):
        for stream in (None, 0, new_stream(), types.SimpleNamespace(cuda_stream=new_stream())):
            ids = OnGpu(IDS[None].astype(np.uint16))
            rows = self.users.gather(ids, stream=stream, dtype=np.float16)
            same(rows.get(), self.user_rows[IDS[None]].astype(np.float16))
            self.assertEqual(ids.streams + rows.streams, 2 * [getattr(stream, "cuda_stream", stream) or 1])
        same(self.users.gather(OnGpu(IDS[:0])).get(), self.user_rows[:0])

    def test_outlives_a_stream(self):
        for _ in range(2):
            stream = new_stream()
            same(self.users.gather(OnGpu(IDS), stream=stream).get(), self.user_rows[IDS])
            cuda("cudaStreamDestroy", c_void_p(stream))

    def test_pools(self):
        weighted = self.users.pool(OnGpu(IDS), OnGpu(OFFSETS), weights=OnGpu(np.float32(IDS)), stream=new_stream())
        same(weighted.get(), pooled(self.user_rows, BAGS, weights=BAGS))
        words = self.model["words"].pool(OnGpu(IDS), OnGpu(OFFSETS[:-1]), include_last_offset=False)
        same(words.get(), pooled(self.rows["words"], BAGS, "mean", padding=3))
        same(self.users.pool(OnGpu(IDS[None]), mode="max").get(), pooled(self.user_rows, [IDS], "max"))

    def test_takes_ids_from_the_host(self):
        same(self.users.gather(IDS), self.user_rows[IDS])
        for ids in (IDS, self.users.prefetch(IDS)):
            out = OnGpu(np.zeros((5, 8), np.float32))
            self.assertIs(self.users.gather(ids, out=out, stream=new_stream()), out)
            same(out.get(), self.user_rows[IDS])

    def test_raises_for_bad_input_in_its_own_call(self):
        with self.refuses("id 100 at position 1", IndexError):
            self.users.gather(OnGpu([0, 100]), stream=new_stream())
        with self.refuses("include_last_offset=False"):
            self.users.pool(OnGpu(IDS), OnGpu(OFFSETS[:-1]))
        with self.refuses("id 100", IndexError):
            self.model.features(["viewer"])(["viewer"], OnGpu([100]), OnGpu([1]))
        same(self.users.gather(OnGpu(IDS)).get(), self.user_rows[IDS])

    def test_refuses_arrays_in_different_places(self):
        with self.refuses("offsets is in host memory, but ids is on GPU 0"):
            self.users.pool(OnGpu(IDS), OFFSETS)
        with self.refuses("out is in host memory"):
            self.users.gather(OnGpu(IDS), out=np.zeros((5, 8), np.float32))
        with self.refuses("ids must be integers"):
            self.users.gather(OnGpu(np.float32(IDS)))
        with self.refuses("host memory", embshard.Error):
            self.users.prefetch(OnGpu(IDS))

    def test_looks_up_a_model(self):
        batch = Batch(self.rows, [4] * 5)
        options = {"weights": OnGpu(batch.weights), "ids_per_key": batch.lengths.reshape(5, 4).sum(1)}
        results = self.model.features()(
            batch.keys, OnGpu(batch.ids), OnGpu(batch.lengths), stream=new_stream(), **options
        )
        same(results[0].get(), batch.pooled(True))
        same(results[1].get(), batch.sequences())
        history = self.model.features(["history"])(
            batch.keys, OnGpu(batch.ids), OnGpu(batch.lengths), ids_per_key=options["ids_per_key"]
        )
        same(history[1].get(), batch.sequence("history").ravel())


class RowsOnTheHost(RowsOnTheGpu):
    budget = {"ram": 100_000}
