"""Replaces a model's embedding modules with stand-ins."""

import filecmp
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import torch

import embshard

from ..export._describe import Holder, Table, configuration_of, describe_model
from ..export._search import is_managed, rows_holder
from ..export._tensors import plain, write
from ._matching import is_plain, match, warn_of_tied_layers
from ._modules import Embedding, EmbeddingBag
from ._search import replaceable
from ._sources import Source, open_source
from ._torchrec import EmbeddingBagCollection, EmbeddingCollection, ManagedCollection

Network = TypeVar("Network", bound=torch.nn.Module)
PathLike = str | os.PathLike[str]


def _sharing_tables(found: dict[Any, list[str]]) -> list[list[Any]]:
    """Plain modules that are tied to one weight get one table."""
    groups: dict[int, list[Any]] = {}
    for module in found:
        weight = module._parameters.get("weight") if is_plain(module) else None
        groups.setdefault(id(module if weight is None else weight), []).append(module)
    return list(groups.values())


def _describe(modules: list[Any], found: dict[Any, list[str]], tensors: dict[str, Any]) -> list[Holder]:
    """The exporter sees only these modules, under the paths that they have in the model."""
    chosen = torch.nn.Module()
    chosen._modules.update((found[module][0], module) for module in modules)
    return describe_model(chosen, None, tensors)


def _save(tensors: dict[str, Any], tables: list[Table], folder: Path) -> Path:
    """The file is named by a hash of its contents, so a saved graph can never meet other rows at its path."""
    for name, tensor in tensors.items():
        if tensor.is_meta:
            raise ValueError(f"'{name}' is on the meta device: give swap the embshard.Model that has its rows")
        if tensor.dtype == torch.float64:
            raise ValueError(f"'{name}' is float64, which embshard would round: convert it to float32 first")
    unwrapped = {name: plain(name, tensor) for name, tensor in tensors.items()}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as scratch:
        draft = Path(scratch, "tables")
        write(unwrapped, configuration_of(tables), str(draft))
        digest = hashlib.sha256()
        with draft.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
        path = folder / f"tables-{digest.hexdigest()[:32]}.safetensors"
        # Other processes may be serving the file, and shards that were made from it are reused while it stays.
        if not (path.exists() and filecmp.cmp(draft, path, shallow=False)):
            draft.replace(path)
    return path


def _stand_in(module: Any, holder: Any, tables: list[str], source: Source) -> torch.nn.Module:
    """`holder` is the module itself, or the collection in a feature-processed one."""
    if is_plain(module):
        return (Embedding if isinstance(module, torch.nn.Embedding) else EmbeddingBag)(source, tables[0], module)
    rows = rows_holder(holder)
    is_pooled = hasattr(rows, "embedding_bag_configs")
    configs = rows.embedding_bag_configs() if is_pooled else rows.embedding_configs()
    by_name = {config.name: table for config, table in zip(configs, tables, strict=True)}
    collection = (
        EmbeddingBagCollection(source, by_name, rows, holder is not module or hasattr(rows, "feature_processor"))
        if is_pooled
        else EmbeddingCollection(source, by_name, rows)
    )
    return ManagedCollection(collection) if is_managed(holder) else collection


def swap(
    model: Network,
    tables: PathLike | embshard.Model,
    *,
    modules: Iterable[torch.nn.Module | str] | None = None,
    names: Mapping[str, str] | None = None,
    ram: int | str | None = None,
    ssd: PathLike | None = None,
    hbm: int | str | None = None,
    gpu: int | None = None,
    precision: str | None = None,
    plan: PathLike | None = None,
    requests: PathLike | None = None,
    threads: int | None = None,
    statistics: bool | None = None,
) -> Network:
    """Replaces the embedding modules of `model` with ones that embshard serves, all under one budget.

    `tables` is a folder to export them to. The options from `ram` on are then those of `embshard.open`, and `ssd` is
    that folder by default. Or it is an open `embshard.Model`, whose tables are matched by name, and the modules may
    then be on the meta device. `names` maps a module's path, or a TorchRec table's name, to a table of another name.
    `modules` limits the swap to those parts of the model.

    It returns `model`, or its stand-in if that is itself an embedding module. It raises ValueError for a module that
    would compute something else. Whatever it raises, the model is left as it was.
    """
    if not isinstance(model, torch.nn.Module):
        raise ValueError(f"it takes a module, not a {type(model).__name__}")
    given = {"ram": ram, "ssd": ssd, "hbm": hbm, "gpu": gpu, "precision": precision, "plan": plan}
    given |= {"requests": requests, "threads": threads, "statistics": statistics}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    found = replaceable(model, modules)
    groups = _sharing_tables(found)
    tensors: dict[str, Any] = {}
    holders = _describe([group[0] for group in groups], found, tensors)
    _describe([tied for group in groups for tied in group[1:]], found, {})  # These add no table, but may be refused.

    if isinstance(tables, embshard.Model):
        if options:
            raise ValueError(f"the tables are already open, so give {', '.join(options)} to embshard.open")
        source = Source(tables)
        served = match(model, holders, groups, found, source, names or {})
        warn_of_tied_layers(model, found)
    else:
        if names:
            raise ValueError("`names` are for tables that are already open")
        for group, (_, holder, described) in zip(groups, holders, strict=True):
            if is_plain(holder) and len({module.padding_idx for module in group}) > 1:
                del described[0]["padding_idx"]  # Each of the modules that share the table gives its own.
        path = _save(tensors, [table for _, _, described in holders for table in described], Path(tables).resolve())
        options |= {"path": path, "ssd": ssd or path.parent}
        for name in options.keys() & {"path", "ssd", "plan", "requests"}:
            options[name] = os.path.abspath(options[name])
        source = open_source(json.dumps(options, sort_keys=True))
        served = [[table["name"] for table in described] for _, _, described in holders]

    stand_ins = {
        module: _stand_in(module, holder, own, source).train(module.training)
        for group, (_, holder, _), own in zip(groups, holders, served, strict=True)
        for module in group
    }
    for parent in list(model.modules()):
        for name, child in parent._modules.items():
            if child in stand_ins:
                parent._modules[name] = stand_ins[child]
    return cast(Network, stand_ins.get(model, model))
