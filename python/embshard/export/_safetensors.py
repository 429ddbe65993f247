"""Writes a safetensors file, which appears whole or not at all."""

import json
import os
import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from ._stored import Stored


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` unless the block raises."""
    folder = os.path.dirname(path)
    if not os.path.isdir(folder or "."):
        raise FileNotFoundError(f"there is no folder '{folder}' for the output")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"the output '{path}' is not a file: name one, such as model.safetensors")
    draft = os.path.join(folder, f".embshard-export.{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)


def write_tensors(
    file: BinaryIO, tensors: dict[str, Stored], config: Any = None, metadata: dict[str, str] | None = None
) -> None:
    if "__metadata__" in tensors:
        raise ValueError("a safetensors file cannot hold a tensor called '__metadata__'")
    # transformers opens only a file that says its format.
    header: dict[str, Any] = {"__metadata__": {"format": "pt"} if config is None else {"embshard": json.dumps(config)}}
    header["__metadata__"] |= metadata or {}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.size
        header[name] = {"dtype": tensor.dtype, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(struct.pack("<Q", len(text)) + text)
    for tensor in tensors.values():
        for block in tensor.blocks():
            file.write(block.data)
