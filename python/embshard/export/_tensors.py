"""Writes PyTorch's tensors."""

import json
import os
import struct
from typing import Any

import torch

DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.uint8: "U8",
    torch.int64: "I64",
}
PIECE_BYTES = 16 << 20
Table = dict[str, Any]


def plain(name: str, tensor: Any) -> torch.Tensor:
    """TorchRec's INT4 and INT2 tensors count columns, and wrap the bytes."""
    unwrapped: torch.Tensor = getattr(tensor, "elem", tensor).detach()
    if unwrapped.is_meta or unwrapped.dtype not in DTYPES:
        raise ValueError(f"'{name}' is {unwrapped.dtype} on the device '{unwrapped.device}', which cannot be saved")
    return unwrapped


def write(tensors: dict[str, torch.Tensor], config: Table, path: str) -> None:
    header: Table = {"__metadata__": {"embshard": json.dumps(config)}}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.numel() * tensor.element_size()
        header[name] = {"dtype": DTYPES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for tensor in filter(torch.numel, tensors.values()):
                for piece in tensor.split(max(1, PIECE_BYTES // (tensor[0].numel() * tensor.element_size()))):
                    file.write(
                        piece.cpu()
                        .flatten()
                        .clone(memory_format=torch.contiguous_format)
                        .view(torch.uint8)
                        .numpy()
                        .data
                    )
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)
