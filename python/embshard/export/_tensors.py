"""PyTorch's tensors in memory, as something to write."""

from contextlib import ExitStack
from typing import Any

import torch
from numpy.typing import NDArray

from ._safetensors import replacing, write_tensors
from ._stored import TYPES, Box, Read, Stored

DTYPES = {getattr(torch, name): dtype for name, dtype in TYPES.items() if hasattr(torch, name)}
# Those of a model's table. Other codes would need scales, which the module keeps in a way of its own.
MODULE_DTYPES = torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.int64


def in_memory(tensor: torch.Tensor) -> Stored:
    """One that `torch.ao` has quantized gives the floats that it stands for."""

    def open_tensor(_: ExitStack) -> Read:
        values = tensor.dequantize() if tensor.is_quantized else tensor.detach()

        def read(box: Box) -> NDArray[Any]:
            block = values[box].cpu().clone(memory_format=torch.contiguous_format)
            data: NDArray[Any] = block.flatten().view(torch.uint8).numpy()
            return data.view(f"<u{block.element_size()}").reshape(block.shape)

        return read

    return Stored("F32" if tensor.is_quantized else DTYPES[tensor.dtype], tuple(tensor.shape), open_tensor)


def plain(name: str, tensor: Any) -> torch.Tensor:
    """TorchRec's INT4 and INT2 tensors count columns, and wrap the bytes."""
    unwrapped: torch.Tensor = getattr(tensor, "elem", tensor).detach()
    if unwrapped.is_meta or unwrapped.dtype not in MODULE_DTYPES:
        raise ValueError(f"'{name}' is {unwrapped.dtype} on the device '{unwrapped.device}', which cannot be saved")
    if unwrapped.layout != torch.strided:
        raise ValueError(f"'{name}' is sparse: call to_dense() on it first")
    if unwrapped.numel() != 0 and unwrapped.untyped_storage().nbytes() == 0:
        raise ValueError(f"the memory of '{name}' was freed, as FSDP does: export within summon_full_params")
    return unwrapped


def write(
    tensors: dict[str, torch.Tensor], config: dict[str, Any], path: str, metadata: dict[str, str] | None = None
) -> None:
    with replacing(path) as file:
        write_tensors(file, {name: in_memory(tensor) for name, tensor in tensors.items()}, config, metadata)
