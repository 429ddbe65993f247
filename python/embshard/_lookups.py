"""The lookups of one table, and of a model's features together."""

from collections.abc import Sequence
from typing import Any, Literal, NoReturn, TypeAlias

from . import _core
from ._core import Prefetched
from ._errors import ArgumentError

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor or another DLPack array. An input may also be a list."""
Pooling: TypeAlias = Literal["sum", "mean", "max"]


class ProcessLocal:
    """Holds memory and open files, which no pickle could bring to another process."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"an embshard {type(self).__name__} cannot be pickled or copied: call embshard.open again")


class Table(ProcessLocal):
    """One table of a `Model`, which it keeps loaded. Any thread may call it."""

    name: str
    id_count: int
    """The number of valid ids, which start at 0."""
    dim: int
    precision: str
    """The precision that it is served in, such as "int4"."""
    padding_idx: int | None
    mode: Pooling
    """How it pools a bag, unless a call says otherwise."""
    features: list[str]
    """The keys of a batch that read it."""
    is_sequence: bool
    """Whether `Model.lookup` gives the row of each of its ids, and does not pool them."""
    is_managed: bool
    """Whether it has managed collision, and so takes raw ids."""
    is_weighted: bool | None
    """Whether `Model.lookup` needs a batch's weights for it, or ignores them. If None, it uses any that there are."""
    position_weights: dict[str, list[float]]
    """For each feature that has them, the weight of each position in a bag, in place of the batch's weights."""
    _tensor: str
    _collisions: dict[str, Any]

    def __init__(self, core: _core.Table) -> None:
        self._core = core
        vars(self).update(core.describe())

    def __repr__(self) -> str:
        return f"<embshard.Table {self.name!r}: {self.id_count} x {self.dim}, {self.precision}>"

    def gather(self, ids: Array, *, out: Array = None, dtype: Any = None, stream: Any = None) -> Array:
        """Returns the row of each id, in the shape `ids.shape + (dim,)`. `ids` may be the result of `prefetch`.

        The result is `out` if that is given. Otherwise it is a new array of the same kind as `ids`, whose `dtype` is
        float32, or on request float16 or bfloat16. `stream` is the CUDA stream for arrays on a GPU.
        """
        return self._core.gather(ids, out, dtype, stream)

    def pool(
        self,
        ids: Array,
        offsets: Array = None,
        *,
        mode: Pooling | None = None,
        weights: Array = None,
        include_last_offset: bool = True,
        padding_idx: int | None = None,
        out: Array = None,
        dtype: Any = None,
        stream: Any = None,
    ) -> Array:
        """Returns one row for each bag. `ids` may be the result of `prefetch_bags`.

        Bag `b` is `ids[offsets[b]:offsets[b + 1]]`. With `include_last_offset=False`, the last bag runs to the end.
        Without offsets, each row of 2-D ids is a bag. `weights` has a factor for each id. `mode` and `padding_idx` are
        by default the table's own, but to pool a weighted table without its weights, you must give a `mode`.
        The other arguments are those of `gather`.
        """
        if mode is None and self.position_weights:
            raise ArgumentError(
                f"{self.name!r} has position weights, which only a lookup of the model applies: "
                "to pool without them, give a mode"
            )
        if mode is None and weights is None and self.is_weighted:
            raise ArgumentError(
                f"{self.name!r} is weighted in its model: give weights or, to pool without them, a mode"
            )
        return self._core.pool(ids, offsets, mode, weights, bool(include_last_offset), padding_idx, out, dtype, stream)

    def prefetch(self, ids: Array) -> Prefetched:
        """Copies `ids`, starts reading their rows for a later `gather`, and returns."""
        return self._core.prefetch(ids)

    def prefetch_bags(
        self,
        ids: Array,
        offsets: Array = None,
        *,
        weights: Array = None,
        include_last_offset: bool = True,
        padding_idx: int | None = None,
    ) -> Prefetched:
        """Copies the bags, starts reading their rows for a later `pool`, and returns."""
        return self._core.prefetch_bags(ids, offsets, weights, bool(include_last_offset), padding_idx)


class Features(ProcessLocal):
    """Looks up some or all of a model's features in one call, on plain arrays. Any thread may call it."""

    pooled: list[tuple[str, str, int]]
    """The name, the key and the dim of each feature of the pooled output, in order."""
    sequences: list[tuple[str, str, int]]
    """The same for the sequence output."""

    def __init__(self, core: _core.Features, has_optional_weights: bool) -> None:
        self._core, self._has_optional_weights = core, has_optional_weights
        self.pooled, self.sequences = core.pooled, core.sequences

    def __call__(
        self,
        keys: Sequence[str] | Prefetched,
        ids: Array = None,
        lengths: Array = None,
        *,
        offsets: Array = None,
        weights: Array = None,
        batch_sizes: Array = None,
        inverse: Array = None,
        shared: Sequence[str] | None = None,
        ids_per_key: Array = None,
        dtype: Any = None,
        stream: Any = None,
    ) -> tuple[Array, Array]:
        """Returns the pooled and the sequence output. Either is None if there is no such feature.

        `ids` are ordered by key and then by sample, and `lengths` or `offsets` cut them into bags. The pooled output is
        `[samples, sum of dims]`. The sequence output is flat, and has each feature's `[ids, dim]` in turn.

        The `shared` keys have one bag for all samples. Or `batch_sizes` gives each key's number of bags, and `inverse`,
        which is `[keys, samples]`, the bag that each sample takes. Without `inverse`, the pooled output is flat too.
        On a GPU, sequence features need `ids_per_key`. That and `batch_sizes` stay in host memory.

        The result of `prefetch` stands for all the arguments but `dtype`.
        """
        if type(keys) is not Prefetched:
            return self._core.lookup(
                keys, ids, lengths, offsets, weights, batch_sizes, inverse, shared, ids_per_key, dtype, stream
            )
        if any(given is not None for given in (ids, lengths, offsets, weights, batch_sizes, inverse, shared)):
            raise ArgumentError("a prefetch has its own batch")
        return self._core.consume(keys, dtype)

    def prefetch(
        self,
        keys: Sequence[str],
        ids: Array,
        lengths: Array = None,
        *,
        offsets: Array = None,
        weights: Array = None,
        batch_sizes: Array = None,
        inverse: Array = None,
        shared: Sequence[str] | None = None,
    ) -> Prefetched:
        """Copies a batch, starts reading its rows for a later call, and returns."""
        return self._core.prefetch(keys, ids, lengths, offsets, weights, batch_sizes, inverse, shared)
