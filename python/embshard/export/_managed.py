"""TorchRec's managed collision, which gives each of any 64-bit ids a row of a small table."""

from typing import Any

import numpy as np
import torch

from ._search import is_a, is_managed, is_patched, kind_of

SORTED_TENSORS = "_mch_sorted_raw_ids", "_mch_remapped_ids_mapping"
MAPPING_METHODS = "__call__", "forward", "preprocess", "remap", "_zero_collision_hash", "_get_values_sizes_offsets"


def is_hashed(module: Any) -> bool:
    return is_a(module, "HashZchManagedCollisionModule")


def is_sharded(collection: Any) -> bool:
    return is_a(collection, "ShardedModule")


def managed_modules(collection: Any) -> dict[str, Any]:
    """The module that maps the ids of each table, by the table's name. It is empty for an ordinary collection."""
    if not is_managed(collection):
        return {}
    maps = collection._managed_collision_collection
    modules = maps._managed_collision_modules
    if is_sharded(maps):
        return dict(modules.items())
    # Unless it is sharded, TorchRec pairs them by their order, whatever their names.
    return dict(zip(maps._table_to_features, modules.values(), strict=False))


def check_is_torchrecs(path: str, module: Any) -> None:
    """Another way to map ids would give other rows, which is more than a warning can cover."""
    methods = (getattr(type(module), name, None) for name in MAPPING_METHODS)
    is_own = any(method and not method.__module__.startswith(("torchrec.", "torch.")) for method in methods)
    if is_own or is_patched(module) or not vars(module).keys().isdisjoint(MAPPING_METHODS):
        raise ValueError(f"'{path}' maps ids with a method of its own or a hook, which cannot be exported")


def check_collection(path: str, collection: Any, is_weighted: bool) -> None:
    maps = collection._managed_collision_collection
    check_is_torchrecs(f"{path}._managed_collision_collection", maps)
    features = [feature for own in maps._table_to_features.values() for feature in own]
    if len(set(features)) != len(features):
        raise ValueError(
            f"the managed tables of '{path}' share the feature '{max(features, key=features.count)}', for which "
            "TorchRec reads them all with the rows of one"
        )
    if is_weighted and is_sharded(maps) and maps.need_preprocess:
        raise ValueError(
            f"'{path}' is weighted, but TorchRec drops the weights of a sharded managed collection that has "
            "need_preprocess: turn that off, or export the module before it is sharded"
        )


def hashed_settings(path: str, module: Any, table: dict[str, Any]) -> dict[str, Any]:
    reserved = module.get_reserved_slots_per_bucket()
    if module._opt_in_prob != -1 and (module._opt_in_prob <= 0 or reserved == 0):
        raise ValueError(f"'{path}' has an opt_in_prob and no reserved slots to go with it, which FBGEMM refuses")
    if module._disable_fallback:
        for applies, reason in (
            (table["pooling"] == "NONE", "shortens a sequence, while embshard gives a row for each id"),
            (table.get("is_weighted"), "keeps the weight of an id that it drops"),
            (getattr(module, "_no_bag", False), "with no_bag keeps a row for an id that its bag no longer counts"),
        ):
            if applies:
                raise ValueError(f"'{path}' has disable_fallback, which in TorchRec {reason}")
    mapper = module.input_mapper
    settings = {
        "input_hash_size": mapper._input_hash_size,
        "total_num_buckets": mapper._buckets,
        "max_probe": module._max_probe,
        "reserved_slots": max(reserved, 0),
        "disable_fallback": bool(module._disable_fallback),
        "inference_dispatch_div_train_world_size": bool(mapper._inference_dispatch_div_train_world_size),
    }
    if len(set(np.diff(module._output_segments))) != 1:
        settings["output_segments"] = list(module._output_segments)
    return settings


def segments_of(table: dict[str, Any]) -> list[int]:
    """Where each shard starts, and the end. A module's own list is stale after it loads a checkpoint of more ranks."""
    return [shard["shard_offsets"][0] for shard in table["shards"]] + [table["num_embeddings"]]


def describe_collisions(path: str, collection: Any, tables: list[dict[str, Any]], tensors: dict[str, Any]) -> None:
    """Gives the tables of a managed collection their `managed_collision`, and adds its tensors to `tensors`."""
    modules = managed_modules(collection)
    if not modules:
        return
    check_collection(path or kind_of(collection), collection, any(table.get("is_weighted") for table in tables))
    for table in tables:
        module = modules[table["name"]]
        place = f"{path}._managed_collision_collection._managed_collision_modules.{table['name']}".lstrip(".")
        if not is_hashed(module) and not is_a(module, "MCHManagedCollisionModule"):
            raise ValueError(f"'{place}' is a {kind_of(module)}, whose mapping of ids embshard does not apply")
        for part in (module, module.input_mapper) if is_hashed(module) else (module,):
            check_is_torchrecs(place, part)
        if getattr(module, "_input_hash_func", None) is not None:
            raise ValueError(
                f"'{place}' has an input_hash_func, which cannot be exported: hash the ids before the model instead"
            )
        if table.get("padding_idx") is not None:
            raise ValueError(f"the managed table '{table['name']}' has a padding_idx, which is a row and not an id")
        is_spread = is_sharded(collection) and len(table["shards"]) > 1  # Then this is one rank's module.
        if module.output_size() != table["num_embeddings"] and not is_spread:
            raise ValueError(
                f"TorchRec gives the table '{table['name']}' of {table['num_embeddings']} rows a managed-collision "
                f"module of {module.output_size()}: list the modules in the order of the tables"
            )
        if is_hashed(module):
            settings, names = hashed_settings(place, module, table), ["_hash_zch_identities"]
        else:
            settings, names = {"input_hash_size": module._input_hash_size}, list(SORTED_TENSORS)
            tensors[f"{place}._output_segments_tensor"] = torch.tensor(segments_of(table))
        table["managed_collision"] = {"module": place} | settings
        tensors.update({f"{place}.{name}": getattr(module, name) for name in names})


def sorted_ids_of_rows(module: Any, starts: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    stored, first = module._mch_sorted_raw_ids.cpu(), module._output_global_offset
    # A search ends at the first of equal ids, and a shard is asked only for the ids that FBGEMM sends to it.
    shards, bits = len(starts) - 1, stored.numpy().view(np.uint64)
    block = -(-module._input_hash_size // shards)
    asked = np.where(bits < np.uint64(block * shards), bits // np.uint64(max(block, 1)), bits % np.uint64(shards))
    is_found = torch.from_numpy(asked == starts.index(first))
    is_found[1:] &= stored[1:] != stored[:-1]
    rows = module._mch_remapped_ids_mapping.cpu()[is_found] - first
    ids, is_vacant = torch.zeros_like(stored), torch.ones_like(is_found)
    ids[rows], is_vacant[rows] = stored[is_found], False
    return ids, is_vacant


def hashed_ids_of_rows(module: Any) -> tuple[torch.Tensor, torch.Tensor]:
    stored, mapper = module._hash_zch_identities.detach(), module.input_mapper
    keys, rows = stored.flatten(), torch.arange(len(stored), device=stored.device)
    starts = torch.tensor(module._output_segments, device=stored.device)
    first = module._output_segments[module._start_bucket]
    bucket = torch.bucketize(rows + first, starts, right=True) - 1
    block = -(-mapper._input_hash_size // mapper._buckets)
    ids = keys
    if mapper._inference_dispatch_div_train_world_size:
        ids = keys * mapper._buckets + bucket if block == 0 else bucket * block + keys
        # An id that has overflowed does not lead back to its key.
        is_asked = (ids // mapper._buckets if block == 0 else ids % block) == keys
    else:
        is_asked = torch.ones_like(keys, dtype=torch.bool)
    is_asked &= (ids % mapper._buckets if block == 0 else ids // block) == bucket
    found, _ = torch.ops.fbgemm.zero_collision_hash(
        keys,
        stored,
        module._max_probe,
        circular_probe=True,
        readonly=True,
        local_sizes=starts.diff()[bucket],
        offsets=starts[bucket] - first,
        disable_fallback=True,
        opt_in_prob=module._opt_in_prob,
        num_reserved_slots=module.get_reserved_slots_per_bucket(),
    )
    is_vacant = ~is_asked | (found != rows)
    return ids.masked_fill(is_vacant, 0).cpu(), is_vacant.cpu()


def ids_of_rows(module: Any, segments: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    """The id of each of a managed module's own rows as embshard holds them, and which rows have none.

    A row has the id for which TorchRec's lookup would find it. That includes the value that marks an empty slot.
    """
    return hashed_ids_of_rows(module) if is_hashed(module) else sorted_ids_of_rows(module, segments)
