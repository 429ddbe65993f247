"""Runs a small batch through a module, and refuses it unless the result is what its exported tables would give.

A module can be changed in more ways than can be listed, so this looks at the effect. It runs only modules whose
code is PyTorch's or TorchRec's, and that are whole and on the CPU. A sharded one would fix its order of keys, and
wait for other ranks.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._search import COLLECTIONS, PLAIN, PROCESSING, is_managed, is_stock
from ._tensors import MODULE_DTYPES

BAGS, LONGEST = 8, 4
BITS = {"INT8": 8, "INT4": 4, "INT2": 2}
FLOATS = {"FP32": torch.float32, "FP16": torch.float16}
KNOWN_CODE = PLAIN | COLLECTIONS | PROCESSING | {"torchrec.modules.fused_embedding_modules"}


class Bags(NamedTuple):
    """Each is `[bags, longest]`. A bag has the ids of its row that are `used`."""

    ids: Tensor
    weights: Tensor
    used: Tensor


class Stored:
    """An exported table, read as the file format says."""

    def __init__(self, table: dict[str, Any], tensors: dict[str, Any]) -> None:
        self.table, self.tensors = table, tensors
        self.key = table.get("tensor") or table["shards"][0]["tensor"]
        self.weight = getattr(tensors[self.key], "elem", tensors[self.key])

    def is_readable(self) -> bool:
        """The others are refused when they are saved, or are not in this process's memory."""
        weight, is_packed = self.weight, self.table.get("data_type") in BITS | FLOATS
        is_dense = weight.is_cpu and weight.layout == torch.strided and weight.dim() == 2 and weight.numel() != 0
        if not is_dense or weight.dtype not in MODULE_DTYPES or self.table.get("use_virtual_table"):
            return False
        if weight.untyped_storage().nbytes() == 0:
            return False
        # PyTorch would copy all of a table that is not contiguous.
        return bool(weight.is_contiguous()) if weight.is_floating_point() else is_packed

    def rows(self, ids: Tensor) -> Tensor:
        rows: Tensor = self.weight[ids]
        if rows.is_floating_point():
            return rows.double()
        data_type, dim = self.table["data_type"], self.table["embedding_dim"]
        if data_type in FLOATS:
            return rows.view(FLOATS[data_type])[..., :dim].double()
        if f"{self.key}_qscale" in self.tensors:
            header = torch.cat([self.tensors[self.key + ending][ids] for ending in ("_qscale", "_qbias")], -1)
        else:
            header, rows = rows[..., :4].contiguous(), rows[..., 4:]
        scale, bias = header.view(torch.float16).double().split(1, -1)
        codes = (rows.unsqueeze(-1) >> torch.arange(0, 8, BITS[data_type])) % (1 << BITS[data_type])
        return codes.flatten(-2)[..., :dim] * scale + bias

    def positions(self, feature: str) -> Tensor | None:
        name = self.table.get("position_weights", {}).get(feature)
        return None if name is None else self.tensors[name]

    def gives(self, found: Tensor, feature: str, bags: Bags) -> bool:
        """Whether this is the result for those bags, within the rounding of the narrowest type on the way."""
        rows, pooling = self.rows(bags.ids), self.table["pooling"]
        if pooling == "NONE":
            expected = rows[bags.used]
            size = expected.abs().amax(-1, keepdim=True)
        else:
            padding = self.table.get("padding_idx")
            used = (bags.used if padding is None else bags.used & (bags.ids != padding % len(self.weight)))[..., None]
            if (positions := self.positions(feature)) is not None:
                rows = rows * positions[: rows.shape[1], None]
            elif self.table.get("is_weighted"):
                rows = rows * bags.weights[..., None]
            expected, size = rows.where(used, 0).sum(1), rows.where(used, 0).abs().amax(2, keepdim=True).sum(1)
            if pooling == "MEAN":
                expected = expected / used.sum(1).clamp(min=1)
            elif pooling == "MAX":
                expected = rows.where(used, -torch.inf).amax(1).where(used.any(1), 0)
        if found.shape != expected.shape:
            return False
        types = [torch.finfo(each.dtype) for each in (found, self.weight) if each.is_floating_point()]
        allowed = max(4 * max(each.eps for each in types), 1e-5) * (size + max(each.tiny for each in types))
        can_be_compared = size < min(each.max for each in types)  # Not if a row is infinite or NaN.
        return bool((((found - expected).abs() <= allowed) | ~can_be_compared).all())


def draw(feature: str, readers: list[Stored], generator: torch.Generator) -> Bags:
    """They have every length, the first and the last id, and the padding."""
    rows = min(len(each.weight) for each in readers)
    longest = min([LONGEST, *(len(its) for each in readers if (its := each.positions(feature)) is not None)])
    ids = torch.randint(rows, (BAGS, LONGEST), generator=generator)
    ids[1, 0], ids[2, 0], ids[3, 0] = 0, rows - 1, (readers[0].table.get("padding_idx") or 0) % rows
    weights = torch.randint(1, 8, ids.shape, generator=generator) / 4  # Exact in every type.
    used = torch.arange(LONGEST) < torch.arange(BAGS)[:, None] % (longest + 1)
    return Bags(ids[:, :longest], weights[:, :longest], used[:, :longest])


def runs_known_code(module: Any) -> bool:
    """What computes a weight has run already, and the map of a managed collection is left out."""
    only_holds = type(module) in (torch.nn.Module, torch.nn.ModuleDict, torch.nn.ParameterDict)
    if not only_holds and not is_stock(module, KNOWN_CODE):
        return False
    called = ("embedding_bags", "embeddings", "feature_processor")
    is_container = isinstance(module, torch.nn.ModuleDict)
    return all(runs_known_code(child) for name, child in module.named_children() if is_container or name in called)


def twin_of(module: Any) -> Any:
    """It shares the weights, but what a call notes in it does not reach the module."""
    twin = object.__new__(type(module))
    state = {name: each.copy() if type(each) in (dict, set) else each for name, each in vars(module).items()}
    vars(twin).update(state, _compiled_call_impl=None, _features_order=None)
    if is_managed(module):
        vars(twin)["_managed_collision_collection"] = lambda batch: batch
    return twin


def call_plain(module: Any, bags: Bags) -> Tensor:
    offsets = torch.nn.functional.pad(bags.used.sum(1).cumsum(0), (1, 0))
    if isinstance(module, torch.nn.Embedding):
        return twin_of(module)(bags.ids[bags.used])
    return twin_of(module)(bags.ids[bags.used], offsets if module.include_last_offset else offsets[:-1])


def call_collection(module: Any, processors: Any, drawn: dict[str, Bags], dtype: torch.dtype) -> dict[str, Tensor]:
    from torchrec import KeyedJaggedTensor
    from torchrec.modules.fp_embedding_modules import apply_feature_processors_to_kjt

    ids, weights, used = (torch.cat([each.flatten() for each in part]) for part in zip(*drawn.values(), strict=True))
    lengths = torch.cat([bags.used.sum(1) for bags in drawn.values()])
    batch = KeyedJaggedTensor(list(drawn), ids[used], weights[used].to(dtype), lengths)
    if isinstance(processors, torch.nn.ModuleDict):
        batch = apply_feature_processors_to_kjt(batch, processors)
    elif processors is not None and processors not in module.children():
        batch = processors(batch)
    result = twin_of(module)(batch)
    result = result[0] if isinstance(result, tuple) else result
    if isinstance(result, dict):
        return {key: each.values() for key, each in result.items()}
    return result.to_dict() if result.values().shape[1] == sum(result.length_per_key()) else {}


def probe(path: str, module: Any, processors: Any, tables: list[dict[str, Any]], tensors: dict[str, Any]) -> None:
    """`module` is a plain one, or the collection that has the rows."""
    if not runs_known_code(module) or (processors is not None and not runs_known_code(processors)):
        return
    stored = [Stored(table, tensors) for table in tables]
    if not all(each.is_readable() for each in stored):
        return
    readers: dict[str, list[Stored]] = {}
    for each in stored:
        for feature in each.table.get("feature_names", [""]):
            readers.setdefault(feature, []).append(each)
    with torch.no_grad(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
        generator = torch.Generator().manual_seed(0)
        drawn = {feature: draw(feature, its, generator) for feature, its in readers.items()}
        try:
            if "tensor" in tables[0]:
                results = {"": call_plain(module, drawn[""])}
            else:
                dtype = stored[0].weight.dtype if stored[0].weight.is_floating_point() else torch.float32
                results = call_collection(module, processors, drawn, dtype)
        except (RuntimeError, AssertionError):
            return  # Some run only once they are sharded or quantized, such as a weighted mean.
        except (LookupError, ValueError):
            results = {}  # It has other features or fewer rows.
        for feature, each in ((feature, each) for feature, its in readers.items() for each in its):
            found = results.get(f"{feature}@{each.table['name']}", results.get(feature))
            if found is None or (found.is_floating_point() and not each.gives(found, feature, drawn[feature])):
                raise ValueError(
                    f"'{path}' does not compute what the weights and settings of its table '{each.table['name']}' "
                    "say, as a trial batch shows. If it was patched, copied, or loaded with assign=True, build it "
                    "anew and load its state dict into that"
                )
