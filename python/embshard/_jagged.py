"""TorchRec's types: a KeyedJaggedTensor as the arguments of `Features`, and its results as TorchRec gives them."""

import warnings
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ._core import Prefetched
from ._errors import ArgumentError, NotFoundError
from ._lookups import Array, Features


@dataclass(frozen=True)
class PrefetchedBatch:
    """What `Model.prefetch` returns. Give it once to `Model.lookup`."""

    reads: Prefetched
    """Says whether the rows are there."""
    _features: Features
    _sequence_lengths: list[tuple[int, Array]]


def look_up(features: Features, batch: Any) -> tuple[Any, dict[str, Any]]:
    keys, ids, options = _arguments_of(features, batch)
    if features.sequences:
        options["ids_per_key"] = _ids_per_key(batch)
    pooled, sequences = features(keys, ids, **options)
    return _wrapped(features, pooled, sequences, _sequence_lengths(features, batch))


def prefetch(features: Features, batch: Any) -> PrefetchedBatch:
    keys, ids, options = _arguments_of(features, batch)
    reads = features.prefetch(keys, ids, **options)
    kept = [(count, lengths.clone()) for count, lengths in _sequence_lengths(features, batch)]
    return PrefetchedBatch(reads, features, kept)


def consume(batch: PrefetchedBatch) -> tuple[Any, dict[str, Any]]:
    pooled, sequences = batch._features(batch.reads)
    return _wrapped(batch._features, pooled, sequences, batch._sequence_lengths)


def inverse_of(batch: Any) -> tuple[list[str], Array] | None:
    """As in TorchRec, empty inverse indices are none."""
    inverse: tuple[list[str], Array] | None = batch.inverse_indices_or_none()
    return None if inverse is None or inverse[1].numel() == 0 else inverse


def bags_per_key(batch: Any) -> list[int]:
    sizes: list[int] = batch.stride_per_key()
    if not batch.variable_stride_per_key() and any(size != batch.stride() for size in sizes):
        raise ArgumentError("TorchRec ignores a batch's stride_per_key unless it also has stride_per_key_per_rank")
    return sizes


def _arguments_of(features: Features, batch: Any) -> tuple[list[str], Array, dict[str, Any]]:
    if not hasattr(batch, "variable_stride_per_key"):
        raise ArgumentError(f"a batch is a KeyedJaggedTensor, not a {type(batch).__name__}: for arrays, use features()")
    keys, lengths = batch.keys(), batch.lengths_or_none()
    options = {"lengths": lengths} if lengths is not None else {"offsets": batch.offsets_or_none()}
    inverse = inverse_of(batch) if features.pooled else None
    if features.sequences and inverse_of(batch) is not None:
        warnings.warn(
            "inverse indices are not applied to sequence features, as in TorchRec's unsharded EmbeddingCollection. "
            "A sharded one applies them: for its results, expand those features first",
            stacklevel=4,
        )
    if features.pooled:
        options["weights"] = weights = batch.weights_or_none()
        if weights is not None and features._has_optional_weights and not weights.is_floating_point():
            raise ArgumentError(
                f"the batch's weights are {weights.dtype}, which TorchRec applies or ignores by its sharding: "
                "make them floats, or leave them out"
            )
    if inverse is not None:
        options["inverse"] = _in_order_of(keys, features, *inverse)
    if inverse is not None or batch.variable_stride_per_key():
        sizes = bags_per_key(batch)
        if inverse is not None or len(set(sizes)) > 1:
            if inverse is None and features.pooled:
                raise ArgumentError("the keys have different batch sizes, so pooling them needs inverse indices")
            options["batch_sizes"] = sizes
    return keys, batch.values(), options


def _in_order_of(keys: list[str], features: Features, listed: list[str], inverse: Array) -> Array:
    """The inverse indices have a list of keys of their own. A key that is not pooled need not be in it."""
    if listed == keys:
        return inverse
    place_of = {key: place for place, key in enumerate(listed)}
    for _, key, _ in features.pooled:
        if key not in place_of:
            raise NotFoundError(f"the inverse indices have no key {key!r}")
    ordered = inverse[[place_of.get(key, 0) for key in keys]]
    ordered[[place for place, key in enumerate(keys) if key not in place_of]] = 0
    return ordered


def _ids_per_key(batch: Any) -> list[int]:
    """TorchRec cannot count those of a batch that has offsets and no samples."""
    counts: list[int] = batch.length_per_key() if len(batch.values()) != 0 else [0] * len(batch.keys())
    return counts


def _sequence_lengths(features: Features, batch: Any) -> list[tuple[int, Array]]:
    """For each sequence feature, its number of ids and the lengths of its bags."""
    if not features.sequences:
        return []
    place_of = {key: place for place, key in enumerate(batch.keys())}
    counts, lengths, starts = _ids_per_key(batch), batch.lengths(), [0, *accumulate(bags_per_key(batch))]
    places = [place_of[key] for _, key, _ in features.sequences]
    return [(counts[place], lengths[starts[place] : starts[place + 1]]) for place in places]


def _wrapped(
    features: Features, pooled: Array, sequences: Array, lengths: list[tuple[int, Array]]
) -> tuple[Any, dict[str, Any]]:
    from torchrec.sparse.jagged_tensor import JaggedTensor, KeyedTensor

    if pooled is not None:
        pooled = KeyedTensor([name for name, _, _ in features.pooled], [dim for _, _, dim in features.pooled], pooled)
    if sequences is None:
        return pooled, {}
    listed = list(zip(features.sequences, lengths, strict=True))
    blocks = sequences.split([count * dim for (_, _, dim), (count, _) in listed])
    return pooled, {
        name: JaggedTensor(block.view(count, dim), lengths=bags)
        for ((name, _, dim), (count, bags)), block in zip(listed, blocks, strict=True)
    }
