"""The calls that need no model."""

from . import _core
from ._lookups import Array
from ._model import Path, encoded_path


def combine(experts: Array, indices: Array, weights: Array, *, out: Array = None) -> Array:
    """Combines the results of a mixture of experts, in host memory.

    Row `t` of the result is the sum over `k` of `weights[t, k] * experts[indices[t, k]]`. A slot whose index is -1 or
    whose weight is 0 is not read. The result has the type of `experts` if that is float16 or bfloat16, and is otherwise
    float32.
    """
    return _core.combine(experts, indices, weights, out)


def combine_backward(grad: Array, experts: Array, indices: Array, weights: Array) -> tuple[Array, Array]:
    """Returns the gradients of `combine` for `experts`, in their type, and for `weights`, in float32.

    `grad` is that of the result, and has the type of `experts`.
    """
    return _core.combine_backward(grad, experts, indices, weights)


def save_table(path: Path, rows: Array, *, precision: str | None = None, name: str = "weight") -> None:
    """Writes a matrix as a table file that `open` reads, by default in its own precision.

    `path` keeps its old contents until all is written.
    """
    _core.save_table(encoded_path(path), rows, name, precision)
