"""The user's configuration of the tables, and the files beside a checkpoint that say what its tensors mean."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._names import table_in
from ._stored import Entry

NEIGHBOURS = "config.json", "hf_quant_config.json"
# What the reader looks for in them. Text is enough, and it also covers a file that cannot be parsed.
QUANTIZES = re.compile(
    rb'"(quantization|compression|transform)_config"\s*:(?!\s*null)|"quant(_algo|ization_bit)"|^version https://git'
)
TIES = re.compile(rb'"tie_word_embeddings"\s*:\s*true')
MANAGED_IDS = re.compile(
    r"(.*)_managed_collision_collection\._managed_collision_modules\.(.*)\.(?:_mch_sorted_raw_ids|_hash_zch_identities)"
)


def neighbours_in(folder: Path) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in NEIGHBOURS if (folder / name).is_file()}


def neighbours_to_copy(folder: Path, output: Path, names: Mapping[str, Entry]) -> dict[Path, bytes]:
    """The reader takes these from the output's folder, so there they must mean what they do in the checkpoint's."""
    own, there = neighbours_in(folder), neighbours_in(output.parent)

    def says(pattern: re.Pattern[bytes], files: dict[str, bytes]) -> bool:
        return any(map(pattern.search, files.values()))

    is_needed = says(QUANTIZES, own) or (
        says(TIES, own) and not says(TIES, there) and not any(name.endswith("lm_head.weight") for name in names)
    )
    is_misleading = says(QUANTIZES, there) or (says(TIES, there) and not says(TIES, own))
    if not is_needed and not is_misleading:
        return {}
    for name, text in there.items():
        if own.get(name) != text:
            raise ValueError(
                f"embshard would read '{output.parent / name}' with the output, but it is not the checkpoint's: "
                "write the output into a folder of its own"
            )
    missing = {output.parent / name: text for name, text in own.items() if name not in there}
    others = [path for path in output.parent.glob("*.safetensors") if path.name != output.name]
    if missing and others:
        raise ValueError(
            f"the output needs a copy of '{folder / next(iter(missing)).name}' beside it, which would apply to "
            f"'{others[0]}' too: write the output into a folder of its own"
        )
    return missing


def read_config(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except ValueError as cause:
        raise ValueError(f"the configuration '{path}' is not JSON: {cause}") from cause


def rows_of(table: Any, keys: Mapping[str | None, list[str]]) -> list[str]:
    if "tensor" in table:
        return [table["tensor"]]
    if "shards" in table:
        return [shard["tensor"] for shard in table["shards"]]
    if table["name"] not in keys:
        raise ValueError(f"no key is like 'embedding_bags.{table['name']}.weight': give that table its \"tensor\"")
    return keys[table["name"]]


def check_is_stated(table: Any, tensor: str, entries: Mapping[str, Entry]) -> None:
    """The reader trusts a configuration that is inside the file, and skips the checks of these two defaults."""
    has_scales = any(tensor.removesuffix("_packed") + ending in entries for ending in ("_scale", "_qscale"))
    if entries[tensor].dtype == "U8" and not has_scales and "scale_bias_position" not in table:
        raise ValueError(
            f"'{tensor}' has packed rows, so the configuration must give its scale_bias_position: FRONT for TorchRec, "
            "or BACK for PyTorch's prepack"
        )
    if (
        f".{tensor}".removesuffix("_packed").endswith(f".embeddings.{table_in(tensor)}.weight")
        and "pooling" not in table
    ):
        raise ValueError(f"'{tensor}' is of an EmbeddingCollection, so the configuration must give its pooling: NONE")


def tensors_in_config(config: Any, entries: Mapping[str, Entry]) -> set[str]:
    """Those that it names. The reader checks the rest of it, when the output is opened."""
    keys: dict[str | None, list[str]] = {}
    for name in entries:
        keys.setdefault(table_in(name), []).append(name)
    named: set[str] = set()
    try:
        for table in config["tables"]:
            rows = rows_of(table, keys)
            scales = [] if table.get("scale", "none") == "none" else [table["scale"]]
            for name in *rows, *scales, *table.get("position_weights", {}).values():
                if name not in entries:
                    raise ValueError(f"the configuration names the tensor '{name}', which the checkpoint lacks")
                named.add(name)
            for name in rows:
                check_is_stated(table, name, entries)
    except (LookupError, TypeError, AttributeError) as cause:
        raise ValueError('the configuration is not like {"tables": [{"name": "users"}]}') from cause
    return named


def check_modules_are_in_order(config: Any, names: Iterable[str]) -> None:
    """The reader pairs a table with the managed-collision module of its name, but unsharded TorchRec goes by order."""
    modules: dict[str, list[str]] = {}
    tables: dict[str, list[str | None]] = {}
    for name in names:
        if found := MANAGED_IDS.fullmatch(name):
            modules.setdefault(found[1], []).append(found[2])
        elif table_in(name) is not None and "_embedding_module." in name:
            tables.setdefault(name.rpartition("_embedding_module.")[0], []).append(table_in(name))
    listed = [] if config is None else config["tables"]
    settled = {table.get("name") for table in listed if "module" in table.get("managed_collision", ())}
    for collection, own in modules.items():
        for table, module in zip(tables.get(collection, []), own, strict=False):
            if table != module and table not in settled:
                raise ValueError(
                    f"unless it was sharded, TorchRec mapped the ids of '{table}' with the module '{module}', "
                    f"which is in its place: give --config, with a \"module\" in the managed_collision of '{table}'"
                )
