"""What the extension asks of Python: copies of the arrays that it cannot view as they are, and new ones for results.

PyTorch is never imported here. If the program has not imported it, nothing is a tensor.
"""

import operator
import sys
from typing import Any

import numpy as np
from numpy import ndarray

from ._errors import ArgumentError

_FLOAT_NAMES = ("float32", "float16", "bfloat16")
_FLOAT32 = np.dtype(np.float32)
_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's numbers for device memory and managed memory


def _torch_of(value: object) -> Any:
    """PyTorch if `value` is a tensor, and otherwise None."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(value, torch.Tensor) else None


def _is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES


def _namespace_of(value: Any) -> Any:
    if not hasattr(value, "__array_namespace__"):
        raise ArgumentError(f"{type(value).__name__} has no __array_namespace__ to make a GPU array with: pass out")
    return value.__array_namespace__()


def exchange_api_of(kind: type) -> object:
    is_tensor = kind is getattr(sys.modules.get("torch"), "Tensor", None)
    return getattr(kind, "__dlpack_c_exchange_api__", None) if is_tensor else None


def prepared(value: Any, name: str, role: str, stream: Any) -> tuple[object, int | None]:
    """A plain array or a DLPack capsule, and for a GPU the stream on which it is ready. `out` is never copied."""
    if torch := _torch_of(value):
        value = _plain_tensor(torch, value, name, role)
        if value.is_cpu:
            return value, None
        if stream is None:
            stream = torch.cuda.current_stream(value.device)
    elif not _is_on_gpu(value):
        return _plain_array(value, name, role), None
    handle = _stream_handle(stream)
    exported_on = handle or 1  # DLPack calls the default stream 1.
    try:
        return value.__dlpack__(stream=exported_on, max_version=(1, 0)), handle
    except TypeError:  # A producer from before DLPack 1.0.
        return value.__dlpack__(stream=exported_on), handle


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    stream = getattr(stream, "cuda_stream", getattr(stream, "ptr", 0 if stream is None else stream))
    if isinstance(stream, bool) or not hasattr(stream, "__index__") or stream < 0:
        raise ArgumentError(f"stream must be a CUDA stream or its handle, not {stream!r}")
    return operator.index(stream)


def _plain_tensor(torch: Any, tensor: Any, name: str, role: str) -> Any:
    if torch.jit.is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        raise ArgumentError("a trace would take this call's result for a constant: use embshard.torch")
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise ArgumentError(f"{name} must be a plain dense tensor, not a sparse, nested, quantized or wrapped one")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ArgumentError(f"{name} must be on the CPU or a CUDA device, not on {tensor.device}")
    if tensor.requires_grad and torch.is_grad_enabled() and role != "rows":
        raise ArgumentError(f"{name} requires grad, and this call records none: detach it, or use torch.no_grad()")
    tensor = tensor.detach()
    if role == "out":
        if tensor.is_neg():
            raise ArgumentError("out is a negated view")
        return tensor
    kind = (
        "b"
        if tensor.dtype == torch.bool
        else "c"
        if tensor.is_complex()
        else "f"
        if tensor.is_floating_point()
        else "i"
    )
    if _needs_float32(name, role, kind, str(tensor.dtype).removeprefix("torch.")):
        tensor = tensor.float()
    return tensor.resolve_neg().contiguous()


def _plain_array(value: Any, name: str, role: str) -> Any:
    if role == "out":
        if isinstance(value, np.ma.MaskedArray) or not hasattr(value, "__dlpack__"):
            raise ArgumentError(f"out must be a plain array, not a {type(value).__name__}")
        return value
    is_list = isinstance(value, list | tuple | range)
    parts = value if is_list and len(value) != 0 and isinstance(value[0], ndarray) else [value]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ArgumentError(f"{name} has masked entries: fill them or leave them out")
    try:
        is_only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if is_only_dlpack else np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as cause:
        raise ArgumentError(f"{name} cannot be read as an array: {cause}") from None
    if is_list and array.size == 0:
        array = array.astype(np.int64)  # NumPy takes [] for floats.
    dtype = array.dtype.newbyteorder("=")
    described = type(value).__name__ if dtype.kind == "O" and array.ndim == 0 else dtype.name
    return np.require(array, _FLOAT32 if _needs_float32(name, role, dtype.kind, described) else dtype, "CA")


def _needs_float32(name: str, role: str, kind: str, dtype: str) -> bool:
    """Refuses the types that would lose their meaning. `kind` is NumPy's letter."""
    if kind not in ("iu" if role == "indices" else "iuf"):
        raise ArgumentError(f"{name} must be {'integers' if role == 'indices' else 'real numbers'}, not {dtype}")
    return role == "weights" or (role != "indices" and dtype not in _FLOAT_NAMES)


def dtype_name(dtype: Any) -> str:
    """For NumPy's and PyTorch's types, and their names."""
    name = "float32" if dtype is None else getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if name not in _FLOAT_NAMES:
        raise ArgumentError(f"dtype must be float32, float16 or bfloat16, not {dtype!r}")
    return name


def empty(like: Any, shape: tuple[int, ...], dtype: Any) -> object:
    """A new array from the library and the allocator that `like` is from. Other inputs on the host give NumPy's."""
    if type(like) is not ndarray:
        if torch := _torch_of(like):
            return like.new_empty(*shape, dtype=torch.float32 if dtype is None else getattr(torch, dtype_name(dtype)))
        if _is_on_gpu(like):
            library = _namespace_of(like)
            return library.empty(shape, dtype=getattr(library, dtype_name(dtype)), device=like.device)
    if dtype is None:
        return np.empty(shape, _FLOAT32)
    name = dtype_name(dtype)
    if name == "bfloat16":
        raise ArgumentError("NumPy has no bfloat16: pass PyTorch tensors, or ask for float32")
    return np.empty(shape, name)


def with_end(offsets: Any, end: int) -> object:
    """Offsets on a GPU, and then the number of ids."""
    library = _torch_of(offsets) or _namespace_of(offsets)
    last = library.asarray([end], dtype=library.int64, device=offsets.device)
    return library.concat([library.asarray(offsets, dtype=library.int64, device=offsets.device), last])


def note_write(out: object) -> None:
    """Autograd may have saved the tensor's old values, and then has to refuse its backward pass."""
    if torch := _torch_of(out):
        torch.autograd.graph.increment_version(out)
