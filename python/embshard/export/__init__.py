"""Saves embedding tables, and deltas to them, as safetensors files that embshard reads."""

# embshard-export loads this folder without the rest of the package, so all imports within it are relative.
# PyTorch and NumPy are imported only by the calls that need it.

import importlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import torch

    from ._delta import Changes, Revision, write_delta
    from ._publisher import Publisher

__all__ = [
    "Changes",
    "ModuleTables",
    "Publisher",
    "Revision",
    "convert",
    "export",
    "list_tables",
    "main",
    "write_delta",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module("._publisher" if name == "Publisher" else "._delta", __name__), name)


class ModuleTables(NamedTuple):
    """An `nn.Embedding`, an `nn.EmbeddingBag` or one of TorchRec's collections, and the tables that it becomes."""

    path: str
    """Its attribute path, without the steps through wrappers such as those of `torch.compile` and `DataParallel`."""
    module: "torch.nn.Module"
    """For a feature-processed collection, this is the collection inside it. The tables have the position weights."""
    tables: list[str]
    """The names of its tables in the exported file, in the module's order."""


def list_tables(
    model: "torch.nn.Module", *, modules: "Iterable[torch.nn.Module | str] | None" = None
) -> list[ModuleTables]:
    """Says which module becomes which tables if `export` is given the same arguments. It writes nothing.

    A module that is in the model twice is listed twice. Raises ValueError for what embshard cannot serve.
    """
    from ._describe import describe_model

    holders = describe_model(model, modules, {})
    return [ModuleTables(path, module, [table["name"] for table in tables]) for path, module, tables in holders]


def export(
    model: "torch.nn.Module",
    path: str | os.PathLike[str],
    *,
    modules: "Iterable[torch.nn.Module | str] | None" = None,
    revision: "Revision | None" = None,
) -> list[str]:
    """Saves a model's tables with their features and pooling, 16 MiB at a time, and returns the tables' names.

    `modules` limits it to the tables within those parts of the model, which are modules or their names in
    `named_modules()`. With a `revision`, the model takes the deltas of `write_delta` that follow it. Raises ValueError
    for what embshard cannot serve.
    """
    from ._delta import metadata_of
    from ._describe import configuration_of, describe_model, warn_of_differences
    from ._tensors import plain, write

    tensors: dict[str, torch.Tensor] = {}
    holders = describe_model(model, modules, tensors)
    tables = [table for _, _, tables in holders for table in tables]
    if not tables:
        raise ValueError("the model has no embedding table")
    warn_of_differences(model, holders)
    unwrapped = {name: plain(name, tensor) for name, tensor in tensors.items()}
    write(unwrapped, configuration_of(tables), os.fspath(path), metadata_of(revision) if revision else None)
    return [table["name"] for table in tables]


def convert(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    tensors: Iterable[str] | None = None,
    key: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> list[str]:
    """Saves a checkpoint's tensors as the safetensors file `path`, and returns their names. It runs none of its code.

    `source` is a file of `torch.save` or `numpy.savez`, a folder of transformers, or one of
    torch.distributed.checkpoint. `tensors` are names or patterns such as `*.embed_tokens.weight`, and any tensor that
    may change their rows is saved too. `key` is that of the state dict in a training checkpoint, if it is not clear.
    `config` is a JSON file that describes the tables. A `config.json` that the tensors need is copied beside `path`.
    Raises ValueError or OSError, and then leaves `path` as it was.
    """
    from ._convert import convert

    patterns = [tensors] if isinstance(tensors, str) else tensors
    return convert(os.fspath(source), os.fspath(path), patterns, key, None if config is None else os.fspath(config))


def main() -> None:
    """Runs the command `embshard-export`."""
    from ._command import main

    main()
