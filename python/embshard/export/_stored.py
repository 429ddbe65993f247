"""A tensor that is read a block at a time, wherever it is stored."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

PIECE_BYTES = 16 << 20
# The safetensors type for each of PyTorch's and NumPy's, which agree on their names.
TYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}

Box = tuple[slice, ...]
Read = Callable[[Box], NDArray[Any]]
Key = tuple[str, ...]


def width_of(dtype: str) -> int:
    return 1 if dtype == "BOOL" else int(dtype.split("_")[0].lstrip("BCFIU")) // 8


@dataclass(frozen=True)
class Stored:
    dtype: str
    shape: tuple[int, ...]
    open: Callable[[ExitStack], Read]
    """Gives a function for the little-endian elements in a box. The stack has what must be closed afterwards."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) * width_of(self.dtype)

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Its elements in row-major order, in contiguous arrays of at most `PIECE_BYTES`."""
        if self.size == 0:
            return
        steps, room = [], PIECE_BYTES // width_of(self.dtype)
        for extent in reversed(self.shape):
            steps.append(max(1, min(extent, room)))
            room //= extent
        cuts = [
            [slice(start, min(start + step, extent)) for start in range(0, extent, step)]
            for extent, step in zip(self.shape, reversed(steps), strict=True)
        ]
        with ExitStack() as stack:
            read = self.open(stack)
            for box in itertools.product(*cuts):
                yield np.ascontiguousarray(read(box))


@dataclass(frozen=True)
class Unusable:
    """A tensor that cannot be saved, which is an error only if it is wanted."""

    reason: str
    shape: tuple[int, ...] = ()
    dtype: str = ""


Entry = Stored | Unusable


@dataclass
class Source:
    """What a checkpoint holds, by the keys that lead to each value. Those that are no `Entry` are Python's own."""

    values: dict[Key, Any] = field(default_factory=dict)
    is_in_order: bool = True
    stamps: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def note(self, path: str) -> bytes:
        """Call it for each file before that is read. Returns its first bytes."""
        self.stamps.setdefault(path, stamp_of(path))
        if not os.path.isfile(path):
            raise ValueError(f"'{path}' is not a file, so it cannot be read twice: copy it to one")
        with open(path, "rb") as file:
            start = file.read(32)
        if start.startswith(b"version https://git-lfs"):
            raise ValueError(f"'{path}' is a Git LFS pointer, not the data: run `git lfs pull` in its repository")
        return start

    def add(self, key: Key, value: Any) -> None:
        if key in self.values:
            raise ValueError(f"the checkpoint has two values called '{'.'.join(key)}'")
        self.values[key] = value


def is_safetensors(start: bytes) -> bool:
    return start[4:9] == b"\0\0\0\0{"


def stamp_of(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def extents_of(box: Box) -> tuple[int, ...]:
    return tuple(cut.stop - cut.start for cut in box)


def span_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The number of elements from the first of a view to its last."""
    return 0 if 0 in shape else 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def read_box(file: BinaryIO, offset: int, dtype: np.dtype[Any], strides: tuple[int, ...], box: Box) -> NDArray[Any]:
    """A part of the view that starts at `offset`, and whose strides count elements.

    A mapping would be simpler, but its pages count as the process's memory, and a transposed view touches them all.
    """
    width = dtype.itemsize

    def read(first: int, shape: tuple[int, ...]) -> NDArray[Any]:
        data = np.empty(span_of(shape, strides) * width, np.uint8)
        file.seek(offset + first * width)
        if file.readinto(data.data) != data.size:  # type: ignore[attr-defined]
            raise ValueError(f"'{file.name}' is truncated")
        return np.ndarray(shape, dtype, data, strides=[stride * width for stride in strides])

    def is_dense(shape: tuple[int, ...]) -> bool:
        return span_of(shape, strides) <= max(2 * math.prod(shape), (1 << 16) // width)

    def fill(first: int, out: NDArray[Any]) -> None:
        if is_dense(out.shape):
            out[...] = read(first, out.shape)
            return
        axis = max(range(out.ndim), key=lambda axis: strides[axis] * (out.shape[axis] > 1))
        half, before = out.shape[axis] // 2, (slice(None),) * axis
        fill(first, out[(*before, slice(half))])
        fill(first + half * strides[axis], out[(*before, slice(half, None))])

    first, shape = sum(cut.start * stride for cut, stride in zip(box, strides, strict=True)), extents_of(box)
    if is_dense(shape):
        return read(first, shape)
    block = np.empty(shape, dtype)
    fill(first, block)
    return block


def of_array(array: NDArray[Any]) -> Stored:
    return Stored(TYPES[array.dtype.name], array.shape, lambda _: lambda box: np.asarray(array[box]))
