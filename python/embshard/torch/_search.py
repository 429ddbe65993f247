"""Finds the modules that `swap` replaces, and refuses those that compute more than their stand-ins would."""

import gc
import types
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..export._describe import chosen_modules, position_weights_of
from ..export._search import (
    COLLECTIONS,
    MANAGED,
    PLAIN,
    PROCESSING,
    embedding_modules,
    inner_of,
    is_managed,
    is_patched,
    is_stock,
    kind_of,
    rows_holder,
)


def _require_stock(path: str, module: Any, homes: set[str]) -> None:
    if not is_stock(module, homes):
        raise ValueError(
            f"'{path or kind_of(module)}' has a forward of its own or a hook, which its stand-in would not run: "
            "remove that, or name the other tables in `modules`"
        )


def _only_weighs_positions(processors: Any, configs: list[Any]) -> bool:
    for part in processors.modules():
        is_container = type(part) in (torch.nn.ModuleDict, torch.nn.ParameterDict)
        if not is_container and (not is_stock(part, PROCESSING) or getattr(part, "_pre_processed", False)):
            return False
    try:
        for config in configs:
            for feature in config.feature_names:
                position_weights_of(processors, feature)
    except LookupError:
        return False
    return True


def _check_collection(path: str, module: Any, configs: list[Any]) -> None:
    _require_stock(path, module, COLLECTIONS)
    for config in configs:
        name, inner = inner_of(module, config) or ("", None)
        if inner is not None and type(inner) is not torch.nn.Module:  # A quantized one's only hold tensors.
            _require_stock(f"{path}.{name}".lstrip("."), inner, PLAIN)
    for fused in getattr(module, "tbes", ()):
        if is_patched(fused):
            raise ValueError(f"'{path}' has a hook on its table-batched module, which its stand-in would not run")
    dtype = getattr(module, "_output_dtype", torch.float32)
    if not dtype.is_floating_point:
        raise ValueError(f"'{path}' gives {dtype}, and embshard gives only floats")


def _check_managed(path: str, module: Any, configs: list[Any]) -> None:
    _require_stock(path, module, MANAGED)
    rows = rows_holder(module)
    _check_collection(path if rows is module else f"{path}._embedding_module".lstrip("."), rows, configs)
    if module._return_remapped_features or getattr(rows, "_need_indices", False):
        raise ValueError(
            f"'{path or kind_of(module)}' also returns the row of each id, by return_remapped_features or "
            "need_indices, which its stand-in would not"
        )


def _held_by(value: Any) -> list[Any]:
    """It leaves out all ways to a program's global variables, which may well have the original module."""
    if isinstance(value, types.FunctionType):
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    is_global = isinstance(value, type | types.ModuleType | types.FrameType | types.GeneratorType)
    return [] if is_global else gc.get_referents(value)


def held_by_the_rest(model: Any, found: dict[Any, list[str]]) -> Iterator[tuple[str, Any]]:
    """All that the modules which stay refer to, other than their submodules, each with the way to it in words."""
    replaced = {id(part) for module in found for part in module.modules()}
    kept = [(path, module) for path, module in model.named_modules() if id(module) not in replaced]
    seen = {id(module) for _, module in kept}
    for path, module in kept:
        members = {**vars(module), **module._parameters, **module._buffers}
        for name in sorted(members.keys() - {"_modules", "_parameters", "_buffers"}):
            pending = [members[name]]
            while pending:
                if id(held := pending.pop()) not in seen:
                    seen.add(id(held))
                    yield f"'{name}' of '{path or kind_of(module)}'", held
                    pending += _held_by(held)


def _check_only_registered(model: Any, found: dict[Any, list[str]]) -> None:
    """A module that is also held in a list, a closure or any other object would go on being called from there."""
    replaced = {id(part): paths[0] for module, paths in found.items() for part in module.modules()}
    for holder, held in held_by_the_rest(model, found):
        if id(held) in replaced:
            raise ValueError(
                f"{holder} refers to '{replaced[id(held)]}', and would go on calling the original: hold it only as a "
                "submodule, and compile it only after the swap"
            )


def replaceable(model: Any, modules: Iterable[Any] | None) -> dict[Any, list[str]]:
    """Each module to replace, with all its paths.

    embshard applies TorchRec's position weights itself. Other feature processors stay, and only the collection that
    they feed is replaced.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # What the exporter warns of is either refused here or stays in the model.
        holders = list(embedding_modules(model, only=chosen_modules(model, modules)))
    wrappers = [each for each in model.modules() if "_embedding_bag_collection" in each._modules]
    found: dict[Any, list[str]] = {}
    for path, module, configs, processors in holders:
        if is_managed(module):
            _check_managed(path, module, configs)
        elif configs:
            _check_collection(path, module, configs)
        else:
            _require_stock(path, module, PLAIN)
        if configs and processors is not None:
            is_known = _only_weighs_positions(processors, configs)
            if processors in module.children() and not is_known:
                raise ValueError(f"'{path}' is quantized with a feature processor that embshard does not apply")
            for wrapper in wrappers if is_known else ():
                if set(wrapper.children()) == {module, processors} and is_stock(wrapper, PROCESSING):
                    path, module = path.rpartition(".")[0], wrapper
                    break
        found.setdefault(module, []).append(path)
    if not found:
        raise ValueError("the model has no embedding table")
    _check_only_registered(model, found)
    return found
