"""The modules that stand in for `nn.Embedding` and `nn.EmbeddingBag`."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

import embshard

from ._operators import gather_rows, needs_operator, pool_rows
from ._sources import Source

# What pruning, norms and parametrizations compute a weight from.
OF_THE_WEIGHT = {"weight", "weight_orig", "weight_mask", "weight_g", "weight_u", "weight_v", "parametrizations"}


class StandIn(torch.nn.Module):  # type: ignore[misc]
    """It has no weight, but follows `.to()` and `.half()` in its `dtype` and `device`."""

    __jit_unused_properties__ = ["tables", "weight"]

    def __init__(self, source: Source, dtype: torch.dtype, device: torch.device) -> None:
        torch.nn.Module.__init__(self)  # That of nn.Embedding would make a weight.
        self._source, self._key = source, source.key
        self.dtype, self.device = dtype, torch.device("cpu") if device.type == "meta" else device

    @property
    def tables(self) -> embshard.Model:
        """The model that has the rows of all the modules of one `swap`."""
        return self._source.model

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "StandIn":
        probe = fn(torch.empty(0, dtype=self.dtype, device=self.device))
        self.dtype, self.device = probe.dtype, probe.device
        super()._apply(fn, recurse)
        return self


class AbsentWeight:
    """Models often read the shape, dtype or device of a table's weight. Any other use of this raises."""

    __slots__ = ("device", "dtype", "shape")  # So assigning to `data` raises too.
    requires_grad = False

    def __init__(self, module: "TableModule") -> None:
        self.shape = torch.Size((module.num_embeddings, module.embedding_dim))
        self.dtype, self.device = module.dtype, module.device

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    @staticmethod
    def refuse(*arguments: Any, **options: Any) -> NoReturn:
        raise RuntimeError(
            "the weight of a table that embshard serves is no tensor: call the module to get rows, "
            "or leave it out of the `modules` of swap"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Python and the tracers probe for these.
            raise AttributeError(name)
        self.refuse()

    __torch_function__ = classmethod(refuse.__func__)  # type: ignore[attr-defined, var-annotated]
    __getitem__ = __setitem__ = __matmul__ = __mul__ = __rmul__ = __truediv__ = __add__ = __array__ = refuse


class TableModule(StandIn):
    max_norm, norm_type, scale_grad_by_freq, sparse = None, 2.0, False, False

    def __init__(self, source: Source, table: str, original: Any) -> None:
        super().__init__(source, original.weight.dtype, original.weight.device)
        self._table = table
        self.num_embeddings, self.embedding_dim = original.weight.shape
        self.padding_idx: int | None = original.padding_idx
        self._take_over_extras(original)

    def _take_over_extras(self, original: Any) -> None:
        """What a model has put on the module, such as a scale, it may read only if it is there."""
        weight = original.weight

        def extras(members: dict[str, Any]) -> dict[str, Any]:
            own = {name: each for name, each in members.items() if name not in OF_THE_WEIGHT}
            return {name: each for name, each in own.items() if each is not weight and not hasattr(self, name)}

        for kind in "__dict__", "_parameters", "_buffers", "_modules":
            getattr(self, kind).update(extras(getattr(original, kind)))
        self._non_persistent_buffers_set.update(original._non_persistent_buffers_set)

    @property
    def weight(self) -> AbsentWeight:
        """Has only the `shape`, `dtype` and `device` of the rows."""
        return AbsentWeight(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            AbsentWeight.refuse()
        if name == "max_norm" and value is not None:
            raise ValueError("embshard does not apply max_norm")
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, served by embshard as {self._table!r}"


class Embedding(TableModule, torch.nn.Embedding):  # type: ignore[misc]
    """What `swap` puts in place of an `nn.Embedding`."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102  # TorchScript skips only a branch with this exact test.
            if not needs_operator(input):
                return gather_rows(self._source.tables[self._table], input, self.dtype)
        return torch.ops.embshard.gather(input, self._key, self._table, self.embedding_dim, self.dtype)


class EmbeddingBag(TableModule, torch.nn.EmbeddingBag):  # type: ignore[misc]
    """What `swap` puts in place of an `nn.EmbeddingBag`. It gives `per_sample_weights` their gradient."""

    def __init__(self, source: Source, table: str, original: Any) -> None:
        super().__init__(source, table, original)
        self.mode: str = original.mode
        self.include_last_offset: bool = original.include_last_offset

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "padding_idx" and value is None and self._source.tables[self._table].padding_idx is not None:
            raise ValueError("the table has a padding_idx of its own: clear the module's before the swap")
        super().__setattr__(name, value)

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        weights, mode, has_end, padding = per_sample_weights, self.mode, self.include_last_offset, self.padding_idx
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not needs_operator(input, weights):
                table = self._source.tables[self._table]
                return pool_rows(table, input, offsets, weights, mode, has_end, padding, self.dtype)
        return torch.ops.embshard.pool(
            input, offsets, weights, self._key, self._table, self.embedding_dim, mode, has_end, padding, self.dtype
        )
