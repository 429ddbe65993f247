"""Reads TorchRec's `ModelDeltaTrackerTrec`, and says for which tables that is enough."""

from typing import Any

import torch

from ._search import is_a

# FBGEMM's that change only the rows that were looked up. Those with a moving average rewrite all now and then.
SPARSE_OPTIMIZERS = {"SGD", "EXACT_SGD", "LARS_SGD", "ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB"}
SPARSE_OPTIMIZERS |= {"EXACT_ADAGRAD", "ROWWISE_ADAGRAD", "EXACT_ROWWISE_ADAGRAD"}


def gets_other_ids(name: str, shards: list[Any], deduplicates: bool) -> bool:
    """Whether a feature of this table also goes to a shard with other ids. The tracker records those of only one."""
    features = {feature for shard in shards if shard.name == name for feature in shard.feature_names}
    if deduplicates and any(shard.name != name and features.intersection(shard.feature_names) for shard in shards):
        return True  # A table's distinct ids are spread over all of its features.
    ranges = {
        (shard.local_metadata.shard_offsets[0] if shard.local_metadata else 0, shard.local_rows)
        for shard in shards
        if features.intersection(shard.feature_names)
    }
    return len(ranges) > 1


class Tracker:
    """It reads the tracker's store, since `get_unique_ids` forgets the ids before they are safely in a file, and
    raises if a table has had no lookup since the last call."""

    def __init__(self, tracker: Any, consumer: str | None) -> None:
        if not is_a(tracker, "ModelDeltaTrackerTrec"):
            raise ValueError(f"the tracker must be a ModelDeltaTrackerTrec, not a {type(tracker).__name__}")
        self.tracker, self.consumer = tracker, consumer or tracker.DEFAULT_CONSUMER
        if self.consumer not in tracker.per_consumer_batch_idx:
            raise ValueError(f"the tracker has no consumer '{self.consumer}', only {[*tracker.per_consumer_batch_idx]}")
        self.position: int | None = None
        self.has_lost_lookups = False
        self.is_passed_by: dict[Any, bool] = {}
        self.watch(tracker.store)

    def watch(self, store: Any) -> None:
        """The tracker's `clear` and `compact` can take lookups from us, and leave no trace of that."""
        delete, compact = store.delete, store.compact

        def watched_delete(up_to_idx: int | None = None) -> None:
            self.has_lost_lookups |= up_to_idx is None or up_to_idx > (self.position or 0)
            delete(up_to_idx)

        def watched_compact(start_idx: int, end_idx: int) -> None:
            self.has_lost_lookups |= start_idx < (self.position or 0) < end_idx  # It files them under the start.
            compact(start_idx, end_idx)

        store.delete, store.compact = watched_delete, watched_compact

    def has_called_compute(self, collection: Any) -> bool:
        """That call looks rows up without telling the tracker. It is watched from the first question on."""
        if collection not in self.is_passed_by:
            self.is_passed_by[collection], compute = False, collection.compute

            def watched_compute(*arguments: Any, **options: Any) -> Any:
                self.is_passed_by[collection] = True
                return compute(*arguments, **options)

            collection.compute = watched_compute
        return self.is_passed_by[collection]

    def follows(self, collection: Any, name: str) -> bool:
        """Whether training changes only those rows of a table that the tracker hears of on this rank.

        That holds for most of FBGEMM's fused optimizers. Any other may decay all rows, or apply other ranks' gradients.
        """
        is_heard = getattr(collection, "post_lookup_tracker_fn", None) == self.tracker.record_lookup
        if not is_heard or is_a(collection._env, "2D") or self.has_called_compute(collection):
            return False
        shards = [
            (table, kernel._emb_module)
            for lookup in collection._lookups
            for kernel in getattr(lookup, "_emb_modules", ())
            for table in kernel._config.embedding_tables
        ]
        if gets_other_ids(name, [table for table, _ in shards], getattr(collection, "_use_index_dedup", False)):
            return False
        kernels = [kernel for table, kernel in shards if table.name == name]
        return bool(kernels) and all(
            is_a(kernel, "SplitTableBatched") and kernel.optimizer.name in SPARSE_OPTIMIZERS for kernel in kernels
        )

    def has_all_lookups(self) -> bool:
        """It has not if something else has read as our consumer or removed lookups, or before our first file."""
        return self.tracker.per_consumer_batch_idx[self.consumer] == self.position and not self.has_lost_lookups

    def ids_of(self, features: list[str], device: torch.device) -> torch.Tensor:
        """The ids since `advance`, which are local to a shard. Tables that share a feature get each other's too."""
        lookups = self.tracker.store.get_indexed_lookups(self.position or 0, self.tracker.curr_batch_idx + 1)
        places = {self.tracker.feature_to_fqn.get(feature) for feature in features}
        ids = [lookup.ids.to(device, torch.int64) for place in places for lookup in lookups.get(place, ())]
        distinct: torch.Tensor = torch.cat([torch.empty(0, dtype=torch.int64, device=device), *ids]).unique()
        return distinct

    def advance(self) -> None:
        # A lookup that does not pass through DistributedModelParallel.forward would count as already read.
        self.tracker.step()
        self.position = self.tracker.per_consumer_batch_idx[self.consumer] = self.tracker.curr_batch_idx
        self.has_lost_lookups = False
        if self.tracker._delete_on_read:
            self.tracker.store.delete(min(self.tracker.per_consumer_batch_idx.values()))
