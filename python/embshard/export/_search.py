"""Finds the modules of a model that hold tables, and refuses those that embshard would not compute as they do."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

# These compute a module's weight before each lookup, so after training or loading it is out of date.
WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)
# The Python modules whose `forward` methods embshard knows.
PLAIN = {"torch.nn.modules.sparse"}
COLLECTIONS = {"torchrec.modules.embedding_modules", "torchrec.quant.embedding_modules"}
MANAGED = {"torchrec.modules.mc_embedding_modules", "torchrec.quant.embedding_modules"}
PROCESSING = {"torchrec.modules.fp_embedding_modules", "torchrec.modules.feature_processor_"}


def key_of(config: Any, state: dict[str, Any]) -> str | None:
    keys = (f"{kind}.{getattr(config, 'name', '')}.weight" for kind in ("embedding_bags", "embeddings"))
    return next((key for key in keys if key in state), None)


def inner_of(module: Any, config: Any) -> tuple[str, Any] | None:
    """The child of a collection that has a table, and its name."""
    for kind in "embedding_bags", "embeddings":
        if kind in module._modules and getattr(config, "name", "") in getattr(module._modules[kind], "_modules", ()):
            return f"{kind}.{config.name}", module._modules[kind]._modules[config.name]
    return None


def kind_of(module: Any) -> str:
    return str(getattr(module, "original_name", type(module).__name__))


def is_a(module: Any, *words: str) -> bool:
    """Whether the name of its class, or of a base, has one of the words."""
    names = (kind_of(module), *(base.__name__ for base in type(module).__mro__))
    return any(word in name for name in names for word in words)


def processors_of(module: Any) -> Any:
    """What computes the weights of a float, quantized or sharded feature-processed collection, or None."""
    for name in "_feature_processors", "feature_processor", "feature_processors_per_rank":
        if (found := module._modules.get(name)) is not None:
            return found[0] if isinstance(found, torch.nn.ModuleList) and len(found) != 0 else found
    return None


def is_managed(module: Any) -> bool:
    return "_managed_collision_collection" in module._modules


def rows_holder(module: Any) -> Any:
    """The collection that has the weights of a managed-collision one. Any other module has its own."""
    return module._embedding_module if is_managed(module) and "_embedding_module" in module._modules else module


def is_patched(module: Any) -> bool:
    """Whether something that was added to this one object may change its ids or its output."""
    has_pre_hook = any(not isinstance(hook, WEIGHT_HOOKS) for hook in module._forward_pre_hooks.values())
    return has_pre_hook or len(module._forward_hooks) != 0 or "forward" in vars(module)


def is_stock(module: Any, homes: set[str]) -> bool:
    """Whether a call of it runs only a `forward` that is defined in one of these Python modules."""
    owner = next(base for base in type(module).__mro__ if "forward" in vars(base))
    return owner.__module__ in homes and type(module).__call__ is torch.nn.Module.__call__ and not is_patched(module)


@contextmanager
def weights_as_in_eval(*modules: Any) -> Iterator[None]:
    """In training, what computes a weight may drop some of it, or change its own state."""
    owners = [each for module in modules if module is not None for each in module.modules()]
    computing = [each for each in owners if each._forward_pre_hooks or "parametrizations" in each._modules]
    training = [part for each in computing for part in each.modules() if part.training]
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True


def update_weights(module: Any) -> None:
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, WEIGHT_HOOKS):
            hook(module, ())


def warn_if_changed(path: str, module: Any) -> None:
    """For one of TorchRec's collections."""
    owners = [next(base for base in type(module).__mro__ if name in vars(base)) for name in ("forward", "__call__")]
    if not all(owner.__module__.startswith(("torchrec.", "torch.")) for owner in owners) or is_patched(module):
        warnings.warn(
            f"'{path or kind_of(module)}' has a forward of its own or a hook, and only its tables are exported",
            stacklevel=2,
        )


def check_features(path: str, module: Any, configs: list[Any]) -> None:
    """A float collection keeps the lists of features that its configurations had when it was made."""
    kept = getattr(module, "_feature_names", None)
    if kind_of(module) not in ("EmbeddingBagCollection", "EmbeddingCollection") or not kept or isinstance(kept[0], str):
        return
    if kept != [config.feature_names for config in configs]:
        raise ValueError(
            f"the configurations of '{path}' were changed after it was made, and it reads the features {kept}: "
            "give each collection configurations of its own"
        )


def embedding_modules(
    module: Any, path: str = "", processors: Any = None, only: set[Any] | None = None
) -> Iterator[tuple[str, Any, list[Any], Any]]:
    """Each module that holds tables, with TorchRec's configurations of them and its feature processors.

    With `only`, it looks at nothing but those modules, what is in them, and the way to them.
    """
    if only is not None and only.isdisjoint(module.modules()):
        return
    if only is not None and module in only:
        only = None
    kind = kind_of(module)
    if is_a(module, "FeatureProcessed"):
        processors = processors_of(module)
        warn_if_changed(path, module)
        if processors is not None and any(map(is_patched, processors.modules())):
            warnings.warn(
                f"a feature processor of '{path or kind}' has a forward of its own or a hook, which is not exported",
                stacklevel=2,
            )
    is_unknown = not is_a(module, "ManagedCollisionEmbedding") or isinstance(module, torch.jit.ScriptModule)
    is_bare_map = is_a(module, "ManagedCollisionCollection", "ManagedCollisionModule")
    if (is_managed(module) and is_unknown) or is_bare_map or "ITEP" in kind:
        raise ValueError(f"'{path}' is a {kind}, whose mapping of ids embshard does not apply")
    if is_managed(module) and is_a(module, "ShardedQuant"):
        raise ValueError(
            f"'{path}' is a {kind}, whose ranks each have a map of ids: export the quantized module that it was "
            "made from"
        )
    if rows_holder(module) is not module:
        warn_if_changed(path, module)
        inside = list(embedding_modules(rows_holder(module), f"{path}._embedding_module".lstrip(".")))
        if [found[1] for found in inside] != [rows_holder(module)]:
            raise ValueError(f"'{path}' has its rows in a {kind_of(rows_holder(module))}, which is no plain collection")
        yield path, module, inside[0][2], processors
        return
    for name, what in ("lora_embedding_A", "LoRA weights"), ("trainable_tokens_delta", "trainable tokens"):
        if len(getattr(module, name, ())) != 0 and not getattr(module, "merged", False):
            raise ValueError(f"'{path}' has {what}, which embshard does not apply: merge them first")
    # PEFT's other kinds of adapter have only this in common.
    is_adapted = getattr(module, "merged", None) is False and "base_layer" in module._modules
    if is_adapted and any(embedding_modules(module.base_layer, f"{path}.base_layer".lstrip("."))):
        raise ValueError(f"'{path}' has an adapter, which embshard does not apply: merge it first")
    if type(module).__module__.startswith("embshard.torch."):
        raise ValueError(f"'{path}' is served by embshard already, and has no weights: name the others in `modules`")
    if isinstance(module, torch.nn.EmbeddingBag | torch.nn.Embedding):
        yield path, module, [], None
        return
    if (
        kind in ("Embedding", "EmbeddingBag")
        and not any(module.children())
        or "PackedParams" in kind
        and "Embedding" in kind
        or "TableBatched" in kind
    ):
        raise ValueError(f"'{path}' is a scripted, quantized or fused {kind}: export the module that it was made from")
    for name in "embedding_bag_configs", "embedding_configs", "_embedding_bag_configs", "_embedding_configs":
        # A wrapper may pass on the attributes of the collection in it.
        configs = getattr(module, name, None) if name in vars(module) or hasattr(type(module), name) else None
        configs = configs() if callable(configs) else configs
        if not isinstance(configs, list) or not configs:
            continue
        if inner_of(module, configs[0]) or key_of(configs[0], module.state_dict()):
            warn_if_changed(path, module)
            check_features(path, module, configs)
            yield path, module, configs, processors
            return
    if isinstance(module, torch.fx.GraphModule):
        warnings.warn(
            f"'{path or kind}' was traced, so its collections are left out, or lose their features and position "
            "weights: export the model that it was made from",
            stacklevel=2,
        )
    is_wrapper = kind in ("OptimizedModule", "DataParallel", "DistributedDataParallel")
    for name, child in module._modules.items():
        if child is None:
            continue
        for found in embedding_modules(child, path if is_wrapper else f"{path}.{name}".lstrip("."), processors, only):
            if is_wrapper and found[0] == path and (module._forward_hooks or module._forward_pre_hooks):
                warnings.warn(f"'{path or kind}' has a hook, and only its weights are exported", stacklevel=2)
            yield found


def unused_processors(module: Any, path: str = "") -> Iterator[str]:
    """The feature processors that are not those of a feature-processed collection, so that no table has them."""
    if is_a(module, "FeatureProcessor", "PositionWeighted"):
        yield path
        return
    own = processors_of(module) if is_a(module, "FeatureProcessed") else None
    for name, child in module.named_children():
        if own not in child.modules():
            yield from unused_processors(child, f"{path}.{name}".lstrip("."))
