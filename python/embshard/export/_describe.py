"""Turns the modules that hold tables into the tensors and the configuration of an export."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch

from ._managed import describe_collisions
from ._plans import check_plan, check_replicated, follow_use_of_weights, warn_of_order
from ._probe import probe
from ._search import (
    PROCESSING,
    embedding_modules,
    inner_of,
    is_patched,
    key_of,
    kind_of,
    rows_holder,
    unused_processors,
    update_weights,
    weights_as_in_eval,
)

Table = dict[str, Any]
Holder = tuple[str, Any, list[Table]]


def settings_of(path: str, module: Any) -> Table:
    """Those of an `nn.Embedding` or an `nn.EmbeddingBag`, whose weight this brings up to date."""
    if module.max_norm is not None:
        raise ValueError(f"'{path}' has a max_norm, which rescales rows at each lookup")
    if any(getattr(getattr(module, "weight_fake_quant", None), "fake_quant_enabled", ())):
        raise ValueError(f"'{path}' rounds its weights at each lookup: apply disable_fake_quant to export the floats")
    if getattr(getattr(module, "weight_quantizer", None), "is_enabled", False):
        raise ValueError(
            f"'{path}' rounds its weights at each lookup: disable its weight_quantizer to export the floats"
        )
    has_own_forward = type(module).forward not in (torch.nn.EmbeddingBag.forward, torch.nn.Embedding.forward)
    update_weights(module)
    if has_own_forward or type(module).__call__ is not torch.nn.Module.__call__ or is_patched(module):
        warnings.warn(f"'{path}' has a forward of its own or a hook, and only its weights are exported", stacklevel=4)
    return {"pooling": getattr(module, "mode", "none").upper(), "padding_idx": module.padding_idx}


def describe_plain(path: str, module: Any, tensors: dict[str, Any]) -> Table:
    settings = settings_of(path, module)
    key = f"{path}.weight".lstrip(".")
    tensors[key] = module.weight
    if settings["pooling"] == "MEAN":  # PyTorch weighs only sums, so a batch's weights are for other tables.
        settings["is_weighted"] = False
    return {"name": path or "weight", "tensor": key} | settings


def describe_inner(path: str, module: Any, config: Any, state: dict[str, Any]) -> Table:
    """A float collection calls a module for each table, which may have been changed, wrapped or replaced.

    If that computes its weight, or keeps it under another name, this adds the weight to `state`.
    """
    name, inner = inner_of(module, config) or ("", None)
    if inner is None or kind_of(inner) == "Module":  # Those of other collections only hold tensors.
        return {}
    path = f"{path}.{name}".lstrip(".")
    bags = [bag for _, bag, configs, _ in embedding_modules(inner, path) if not configs]
    if len(bags) != 1 and f"{name}.weight" not in state:
        raise ValueError(f"'{path}' is a {kind_of(inner)}, in which no one tensor is the table")
    if inner not in bags and not getattr(inner, "merged", False):
        warnings.warn(f"'{path}' has a forward of its own, and only its weights are exported", stacklevel=3)
    if len(bags) != 1:
        return {}
    settings = settings_of(path, bags[0])
    state.setdefault(f"{name}.weight", bags[0].weight)
    return settings


def local_shards(value: Any, spans_ranks: bool = False) -> list[tuple[list[int], Any]]:
    """With `spans_ranks`, it also lists those of other ranks, as tensors on the meta device."""
    if hasattr(value, "to_local"):
        if value.to_local().shape != value.shape:
            raise ValueError("a table is a DTensor over several ranks: gather the model on one first")
        value = value.to_local()
    if not hasattr(value, "local_shards"):
        return [([0, 0], value)]
    shards = [(list(shard.metadata.shard_offsets), shard.tensor) for shard in value.local_shards()]
    if len(shards) != len(value.metadata().shards_metadata):
        if not spans_ranks:
            raise ValueError("a table has shards on other ranks: gather the model on one first, or use a Publisher")
        here = [offsets for offsets, _ in shards]
        shards += [
            (list(shard.shard_offsets), torch.empty(shard.shard_sizes, device="meta"))
            for shard in value.metadata().shards_metadata
            if list(shard.shard_offsets) not in here
        ]
    return sorted(shards, key=lambda shard: shard[0])


def describe_torchrec(
    path: str, config: Any, state: dict[str, Any], tensors: dict[str, Any], spans_ranks: bool = False
) -> Table:
    key = key_of(config, state) or config.name
    table: Table = {
        name: getattr(config, name, None)
        for name in ("name", "embedding_dim", "num_embeddings", "feature_names", "use_virtual_table")
    }
    table |= {
        "data_type": config.data_type.name,
        "pooling": config.pooling.name if hasattr(config, "pooling") else "NONE",
        "shards": [],
    }
    if table["use_virtual_table"]:
        table["total_num_buckets"] = config.total_num_buckets
    for number, (offsets, weight) in enumerate(local_shards(state[key], spans_ranks)):
        name = f"{path}.{key}".lstrip(".") + (f".{number}" if hasattr(state[key], "local_shards") else "")
        tensors[name] = weight
        table["shards"].append({"tensor": name, "shard_offsets": offsets})
        for ending in "_qscale", "_qbias", "_id":
            if (beside := state.get(key + ending)) is not None:
                # Column shards have a list of whole copies.
                parts = local_shards(beside[0] if isinstance(beside, list) else beside)
                tensors[name + ending] = parts[number if len(parts) > 1 else 0][1]
    return table


def position_weights_of(processors: Any, feature: str) -> Any:
    """None if the feature is not weighted. Raises LookupError for a processor that is not TorchRec's own."""

    def is_torchrecs(module: Any, kind: str) -> bool:
        return kind_of(module) == kind and type(module).__module__ in PROCESSING

    if is_torchrecs(processors, "PositionWeightedModuleCollection"):
        return processors.position_weights.get(feature)
    processors = getattr(processors, "_feature_processors", processors)
    if not isinstance(processors, torch.nn.ModuleDict):
        raise LookupError(kind_of(processors))
    if feature not in processors:
        return None
    if not is_torchrecs(processors[feature], "PositionWeightedModule"):
        raise LookupError(kind_of(processors[feature]))
    update_weights(processors[feature])
    return processors[feature].position_weight


def describe_weights(path: str, module: Any, config: Any, processors: Any, tensors: dict[str, Any]) -> Table:
    is_weighted = getattr(module, "is_weighted", getattr(module, "_is_weighted", None))
    if not hasattr(config, "pooling") or is_weighted is None:
        return {}
    table: Table = {
        "is_weighted": bool(is_weighted() if callable(is_weighted) else is_weighted),
        "position_weights": {},
    }
    if processors is None:
        return table
    table["is_weighted"] = False  # A processor's weights take the place of the batch's.
    for feature in config.feature_names:
        try:
            weights = position_weights_of(processors, feature)
        except LookupError as kind:
            warnings.warn(
                f"'{feature}' gets its weights from a {kind.args[0]}: pass them with each batch", stacklevel=3
            )
            table["is_weighted"] = True
            continue
        if weights is not None:
            table["position_weights"][feature] = f"{path}.position_weights.{feature}".lstrip(".")
            tensors[table["position_weights"][feature]] = weights.float()
    return table


def check_position_weights(path: str, processors: Any) -> None:
    """TorchRec reads them from a second dictionary. The trial batch is short, and not every module gets one."""
    for feature, used in getattr(processors, "position_weights_dict", {}).items():
        saved = processors.position_weights[feature]
        if not saved.is_meta and not used.is_meta and not saved.equal(used.to(saved)):
            raise ValueError(
                f"'{path}' uses other position weights for '{feature}' than it saves, as after a load with "
                "assign=True: load them without it"
            )


def chosen_modules(model: Any, modules: Iterable[Any] | None) -> set[Any] | None:
    if modules is None:
        return None
    named = dict(model.named_modules(remove_duplicate=False))
    chosen = set()
    for choice in [modules] if isinstance(modules, str) else modules:
        module = named.get(choice) if isinstance(choice, str) else choice
        label = repr(choice) if isinstance(choice, str) else f"that {kind_of(choice)}"
        if module is None or module not in named.values():
            raise ValueError(f"{label} is no module of the model")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are given once, when the tables are described.
            holders = [holder for _, holder, _, _ in embedding_modules(model, only={module})]
        if not holders:
            raise ValueError(f"{label} holds no embedding table")
        if set(module.modules()).isdisjoint(holders):
            raise ValueError(f"{label} is a part of a {kind_of(holders[0])}: choose the whole collection")
        chosen.add(module)
    return chosen


def describe_holder(
    prefix: str, module: Any, configs: list[Any], processors: Any, tensors: dict[str, Any], spans_ranks: bool
) -> list[Table]:
    rows = rows_holder(module)
    path = prefix if rows is module else f"{prefix}._embedding_module".lstrip(".")
    state = rows.state_dict()
    settings = [describe_inner(path, rows, config, state) for config in configs]
    tables = [
        describe_torchrec(path, config, state, tensors, spans_ranks)
        | inner
        | describe_weights(path, rows, config, processors, tensors)
        for config, inner in zip(configs, settings, strict=True)
    ]
    check_plan(prefix or kind_of(module), rows, configs, tables)
    check_replicated(prefix or kind_of(module), rows, state)
    follow_use_of_weights(prefix or kind_of(module), module, tables)
    describe_collisions(prefix, module, tables, tensors)
    tables = tables or [describe_plain(prefix, module, tensors)]
    probe(prefix or kind_of(module), rows, processors, tables, tensors)
    check_position_weights(prefix or kind_of(module), processors)
    return tables


def describe_model(
    model: Any, modules: Iterable[Any] | None, tensors: dict[str, Any], spans_ranks: bool = False
) -> list[Holder]:
    """Each module that holds tables, with its path and its tables. It adds their tensors to `tensors`."""
    if not isinstance(model, torch.nn.Module):
        raise ValueError(f"it takes a module, not a {type(model).__name__}: load a state dict into its model first")
    holders: list[Holder] = []
    for prefix, module, configs, processors in list(embedding_modules(model, only=chosen_modules(model, modules))):
        with weights_as_in_eval(module, processors):
            holders.append((prefix, module, describe_holder(prefix, module, configs, processors, tensors, spans_ranks)))
    names = [table["name"] for _, _, tables in holders for table in tables]
    for prefix, _, tables in holders:
        for table in tables:
            if names.count(table["name"]) > 1:
                table["name"] = f"{prefix}.{table['name']}"
    return holders


def configuration_of(tables: list[Table]) -> dict[str, Any]:
    """Version 3 only adds managed collision, so an export without it stays open to earlier releases."""
    return {"version": 3 if any("managed_collision" in table for table in tables) else 2, "tables": tables}


def warn_of_differences(model: Any, holders: list[Holder]) -> None:
    """Between the model's results and those of its export, where the tables alone would not show them."""
    tables = [table for _, _, own in holders for table in own]
    for path, module, _ in holders:
        warn_of_order(path, module)
    for name in unused_processors(model):
        warnings.warn(
            f"the feature processor '{name}' is outside a feature-processed collection, and is not exported: "
            "apply it yourself, and pass its weights with each batch",
            stacklevel=3,
        )
    bags = [table for table in tables if table["pooling"] in ("SUM", "MEAN")]
    unsure = [table["name"] for table in bags if "is_weighted" not in table]
    if unsure and any(table.get("is_weighted") for table in tables):
        warnings.warn(
            f"every batch of this model has weights, which the bags {unsure} will use too: "
            "give their ids a weight of 1 if the model gives them none",
            stacklevel=3,
        )
    others = [table["name"] for table in bags if table.get("is_weighted") is not False]
    if others and any(vars(module).get("_row_wise_sharded") for module in model.modules()):
        warnings.warn(
            "a row-wise feature-processed collection may write positions into a batch's weights. If the same batch "
            f"then goes to the bags {others}, TorchRec applies those to them, and embshard does not",
            stacklevel=3,
        )
