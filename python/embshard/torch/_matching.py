"""Finds each module's tables in a model that the user has opened, and checks that they are its own."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch

import embshard

from ..export._describe import Holder, Table
from ..export._search import kind_of
from ._search import held_by_the_rest
from ._sources import Source

WRAPPERS = {"module", "_orig_mod", "_dmp_wrapped_module", "_embedding_bag_collection", "_embedding_module"}


def is_plain(module: Any) -> bool:
    return isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)


def _name_in(source: Source, candidates: list[str], names: Mapping[str, str]) -> str:
    chosen = [names[name] for name in candidates if name in names] or candidates
    for name in chosen:
        if name in source.tables:
            return name
    raise ValueError(f"no table is called '{chosen[0]}', among {list(source.tables)}: say which it is in `names`")


def _check_ties(by_path: list[list[str]], source: Source, names: Mapping[str, str]) -> None:
    """A model that is built from its configuration may tie weights that were trained and saved apart."""
    known = [each for each in by_path if any(name in names or name in source.tables for name in each)]
    tables = {_name_in(source, each, names): each[0] for each in known}
    if len(tables) > 1:
        raise ValueError(
            f"the modules {list(tables.values())} share a weight, but have the tables {list(tables)}: "
            "untie them first, or give them one table in `names`"
        )


def _collision_settings(has: dict[str, Any], wanted: Table) -> dict[str, tuple[Any, Any]]:
    """They decide which row an id reads if it has none of its own. A sorted table keeps its trainer's shards."""
    needs, rows, segments = wanted["managed_collision"], wanted["num_embeddings"], has["output_segments"]
    kinds = ["hashed" if is_hashed else "sorted" for is_hashed in (has["is_hashed"], "max_probe" in needs)]
    settings = {"managed collision": (kinds[0], kinds[1]), "rows": (segments[-1], rows)}
    if "max_probe" in needs:
        even = [bucket * (rows // needs["total_num_buckets"]) for bucket in range(needs["total_num_buckets"] + 1)]
        needs = {"output_segments": even} | needs
    elif len(segments) == 2:
        return settings
    return settings | {name: (has[name], needs[name]) for name in has if name in needs}


def _check_table(table: embshard.Table, wanted: Table, module: Any) -> None:
    """Whether a table of a model that the user has opened is served as the module would use it."""
    settings: dict[str, tuple[Any, Any]] = {"is_managed": (table.is_managed, "managed_collision" in wanted)}
    if table.is_managed and "managed_collision" in wanted:
        settings |= _collision_settings(table._collisions, wanted)
    if is_plain(module):
        settings["shape"] = (table.id_count, table.dim), tuple(module.weight.shape)
        if isinstance(module, torch.nn.EmbeddingBag) and table.padding_idx is not None:
            settings["padding_idx"] = table.padding_idx, module.padding_idx
    else:
        features = wanted["feature_names"]
        rows = table.id_count if table.is_managed else wanted["num_embeddings"]  # A managed table counts its raw ids.
        settings["shape"] = (table.id_count, table.dim), (rows, wanted["embedding_dim"])
        settings["features"] = [key for key in features if key in table.features], features
        settings["pooling"] = "none" if table.is_sequence else table.mode, wanted["pooling"].lower()
    if not is_plain(module) and not table.is_sequence:
        settings["padding_idx"] = table.padding_idx, wanted.get("padding_idx")
        settings["position weights"] = sorted(table.position_weights), sorted(wanted.get("position_weights", ()))
        if table.is_weighted is not None:
            settings["is_weighted"] = table.is_weighted, wanted.get("is_weighted")
    for what, (has, needs) in settings.items():
        if has != needs:
            raise ValueError(f"the table '{table.name}' has the {what} {has}, where its module has {needs}")


def _collection_of(tensor: str) -> str | None:
    """`sparse.ebc` for `sparse.ebc.embedding_bags.NAME.weight`, without any wrappers."""
    found = re.match(r"(.*)\.(embedding_bags|embeddings)\.", f".{tensor}", re.DOTALL)
    return found and ".".join(part for part in found[1].split(".") if part and part not in WRAPPERS)


def _path_in(name: str) -> tuple[str, ...]:
    """It is the same for a module, for its tensor, and for the table that an export makes of it."""
    parts = re.sub(r"\.weight(\.\d+)?$", "", name).split(".")
    return tuple(part for part in parts if part not in WRAPPERS | {"embedding_bags", "embeddings"})


def _rivals(model: Any, source: Source) -> dict[tuple[str, ...], str]:
    """If `model` is only a part of the saved one, `ebc` may be what was saved as `teacher.ebc`. By the shorter path."""
    own = {_path_in(name) for name, _ in model.named_modules(remove_duplicate=False)}
    paths = {name: _path_in(table._tensor or name) for name, table in source.tables.items()}
    return {path[at:]: name for name, path in paths.items() if path not in own for at in range(1, len(path))}


def _doubt_about(table: embshard.Table, wanted: Table, holder: Any, rivals: dict[tuple[str, ...], str]) -> str | None:
    """Why a table with the right name and settings may still have other rows than the module."""
    saved = _collection_of(table._tensor)
    if is_plain(holder):
        is_anothers = saved is not None and table._tensor not in (table.name, f"{table.name}.weight")
    elif saved is None:
        is_anothers = table._tensor.endswith(".weight")
    else:
        is_anothers = bool(saved) and saved != _collection_of(wanted["shards"][0]["tensor"])
    if is_anothers:
        return f"it was saved as '{table._tensor}'"
    if rival := rivals.get(_path_in(table._tensor or table.name)):
        return f"there is also '{rival}'"
    if any(is_plain(part) and "weight" not in part._parameters for part in holder.modules()):
        return "the module computes its weight, and only an export has the result"
    return None


def warn_of_tied_layers(model: Any, found: dict[Any, list[str]]) -> None:
    """A checkpoint has a tied weight under one name, so loading it would now leave the other layer as it is."""

    def memory_of(tensor: Any) -> int:
        is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        return tensor.untyped_storage()._cdata if is_dense else id(tensor)

    owners = {memory_of(weight): paths[0] for module, paths in found.items() for weight in module.parameters()}
    for holder, held in held_by_the_rest(model, found):
        if memory_of(held) in owners:
            warnings.warn(
                f"{holder} was tied to '{owners[memory_of(held)]}', and does not get its rows: "
                "unless it has them already, load them into it under its own name",
                stacklevel=3,
            )


def match(
    model: Any,
    holders: list[Holder],
    groups: list[list[Any]],
    found: dict[Any, list[str]],
    source: Source,
    names: Mapping[str, str],
) -> list[list[str]]:
    """The tables of an open model for each holder, by the names that the exporter or a checkpoint gives them."""
    served, known, rivals = [], set(), _rivals(model, source)
    for group, (prefix, holder, described) in zip(groups, holders, strict=True):
        own = []
        for table in described:
            if is_plain(holder):
                by_path = [[path, f"{path}.weight".lstrip(".")] for module in group for path in found[module]]
                _check_ties(by_path, source, names)
                candidates = [name for each in by_path for name in each]
            else:
                candidates = [f"{prefix}.{table['name']}", table["name"]]
            known.update(candidates)
            own.append(_name_in(source, candidates, names))
            for module in group:
                _check_table(source.tables[own[-1]], table, module)
            doubt = _doubt_about(source.tables[own[-1]], table, holder, rivals)
            if doubt and names.keys().isdisjoint(candidates):
                message = f"'{prefix or kind_of(holder)}' takes the table '{own[-1]}', but {doubt}"
                warnings.warn(f"{message}: if it is the right one, give it in `names`", stacklevel=3)
        served.append(own)
    if unknown := set(names) - known:
        raise ValueError(f"`names` has {sorted(unknown)}, which no module or table that is swapped is called")
    return served
