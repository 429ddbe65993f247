"""Where TorchRec's sharded modules compute something other than its unsharded ones."""

import warnings
from collections import Counter
from typing import Any

from ._search import is_a, is_managed, rows_holder

REMEDY = "If the unsharded module's results are what you want, load the weights into that and export it"


def check_divided_means(path: str, module: Any, configs: list[Any]) -> None:
    """A float collection sums a mean that is sharded by rows, and then divides its whole output."""
    by_rows = module._pooling_type_to_rs_features
    mean = f"the row-wise MEAN '{by_rows['MEAN'][0]}'"
    if module._is_weighted:
        raise ValueError(
            f"'{path}' is weighted and has {mean}, which TorchRec divides by the sum of its weights, and embshard by "
            f"the length of its bag. {REMEDY}"
        )
    readers = Counter(feature for config in configs for feature in config.feature_names)
    for config in configs:
        if module.module_sharding_plan[config.name].sharding_type not in ("row_wise", "table_row_wise"):
            raise ValueError(
                f"'{path}' has {mean}, so TorchRec also divides '{config.name}', which is sharded in another way, "
                f"by the lengths of its bags. {REMEDY}"
            )
    for feature in by_rows.get("SUM", ()):
        if readers[feature] > 1:
            raise ValueError(
                f"'{path}' has {mean}, so TorchRec divides the wrong one of the tables that share the feature "
                f"'{feature}'. {REMEDY}"
            )


def check_plan(path: str, module: Any, configs: list[Any], tables: list[dict[str, Any]]) -> None:
    """A shard of rows sees only part of each bag. That is always right for a sum or a sequence, and for no other."""
    divides = getattr(module, "_has_mean_pooling_callback", False)
    if divides:
        check_divided_means(path, module, configs)
    for table in tables:
        if len({shard["shard_offsets"][0] for shard in table["shards"]}) == 1:
            continue
        if table["pooling"] not in ("SUM", "NONE") and not divides:
            raise ValueError(
                f"'{path}' has the {table['pooling']} table '{table['name']}' in shards of rows, and TorchRec adds up "
                f"the result of each shard. {REMEDY}"
            )
        if table.get("position_weights") and is_a(module, "ShardedQuant"):
            raise ValueError(
                f"'{path}' has the position-weighted table '{table['name']}' in shards of rows, and TorchRec counts "
                f"the positions within each shard. {REMEDY}"
            )


def check_replicated(path: str, module: Any, state: dict[str, Any]) -> None:
    """The state dict has views of a data-parallel kernel's weights, until something replaces its tensors."""
    if not is_a(module, "ShardedEmbedding"):
        return
    for lookup in module._lookups:
        for kernel in getattr(getattr(lookup, "module", lookup), "_emb_modules", ()):
            names = [table.name for table in kernel._config.embedding_tables]
            if any(module.module_sharding_plan[name].sharding_type != "data_parallel" for name in names):
                continue
            for name, used in zip(names, kernel.split_embedding_weights(), strict=True):
                saved = state.get(f"embedding_bags.{name}.weight", state.get(f"embeddings.{name}.weight"))
                if not used.is_meta and not used.to(saved).allclose(saved, rtol=0, atol=0, equal_nan=True):
                    raise ValueError(
                        f"the data-parallel table '{name}' of '{path}' has other rows in its state dict than its "
                        "lookups read, as after half(), to_empty() or a load with assign=True: do that before sharding"
                    )


def follow_use_of_weights(path: str, module: Any, tables: list[dict[str, Any]]) -> None:
    """A sharded float collection passes a batch's weights to its kernels, even if it is not `is_weighted`."""
    rows = rows_holder(module)
    if not is_a(rows, "ShardedEmbeddingBag") or rows._is_weighted:
        return
    if rows._has_mean_pooling_callback:
        warnings.warn(
            f"'{path}' has a row-wise MEAN and is not weighted, so its exported tables ignore a batch's weights. If "
            "its batches have weights, the results will differ: TorchRec divides by their sum",
            stacklevel=5,
        )
        return
    drops_them = is_managed(module) and module._managed_collision_collection.need_preprocess
    for table in () if drops_them else tables:
        del table["is_weighted"]


def warn_of_order(path: str, module: Any) -> None:
    """A sharded or quantized collection groups its columns by kernel, and an export has them as they are configured."""
    rows = rows_holder(module)
    configs = getattr(rows, "_embedding_bag_configs", ())
    own = list(dict.fromkeys(getattr(rows, "_embedding_names", ()) if configs else ()))
    reads = [(feature, f"{feature}@{config.name}") for config in configs for feature in config.feature_names]
    exported = [shared if shared in own else feature for feature, shared in reads]
    if own != exported and set(own) == set(exported):
        warnings.warn(
            f"'{path or type(module).__name__}' gives its columns in the order {own}, and its export in that of its "
            "configurations: if the model reads them by position, look them up with these as the outputs",
            stacklevel=4,
        )
