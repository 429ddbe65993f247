"""Tells what kind of checkpoint a path is, and opens all of it."""

import json
import os
import re
import warnings
import zipfile
from contextlib import ExitStack

from ._npz import add_npz
from ._stored import Source, is_safetensors
from ._zip import naming_damage

INDEX, SINGLE = "pytorch_model.bin.index.json", "pytorch_model.bin"
# As in detail/io/rank_files.hpp, which would refuse such a file if it were safetensors. The last is DeepSpeed's.
KNOWN_RANK = r"(?:(?:^|[-_.])[tm]p[-_.]rank[-_.]?|^rank|^consolidated\.|^model(?=\d+-mp)|^layer_\d+-model_)(\d+)"
POSSIBLE_RANK = r"(?:^|[-_.])(?:(?<!pp[-_.])rank|tp)[-_.]?(\d+)"
RANK_COUNT = r"(?:[-_]of[-_]|-mp|world_size_)(\d+)"


def is_one_of_several_ranks(folder: str, name: str, pattern: str) -> bool:
    for found in re.finditer(pattern, name, re.IGNORECASE):
        like = re.compile(re.escape(name[: found.start(1)]) + r"(\d+)" + re.escape(name[found.end(1) :]))
        ranks = {int(other[1]) for other in map(like.fullmatch, os.listdir(folder)) if other}
        stated = max(map(int, re.findall(RANK_COUNT, name)), default=0)
        if stated > 1 or (ranks != {0} and (pattern == KNOWN_RANK or 0 in ranks)):
            return True
    return False


def refuse_part_of_a_model(path: str) -> None:
    """Only the path shows it, and the output has another."""
    folder, name = os.path.split(os.path.abspath(path))
    parent, folder_name = os.path.split(folder)
    if (
        is_one_of_several_ranks(folder, name, KNOWN_RANK)
        or is_one_of_several_ranks(folder, name, POSSIBLE_RANK)
        or (re.search("[tm]p.rank", folder_name) and is_one_of_several_ranks(parent, folder_name, KNOWN_RANK))
    ):
        raise ValueError(
            f"'{path}' seems to be one rank's part of a model, by its path, and nothing says how the ranks cut it. "
            "Use the model as it was before it was sharded. If its tensors are whole, link it to a path with no rank"
        )


def add_file(source: Source, path: str, scratch: str, stack: ExitStack) -> None:
    refuse_part_of_a_model(path)
    start = source.note(path)
    if start.startswith((b"\x93NUMPY", b"GGUF", b"EMBSHARD")) or is_safetensors(start):
        raise ValueError(f"'{path}' needs no conversion: embshard reads it as it is")
    if not start.startswith((b"PK", b"\x80")):
        raise ValueError(f"'{path}' is {'not a file of torch.save or numpy.savez' if start else 'empty'}")
    if start.startswith(b"PK"):
        with naming_damage(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
        if not any(name.endswith("/data.pkl") for name in archive.namelist()):
            return add_npz(source, archive, path, scratch)
        archive.close()
    from ._torch_file import values_in

    for key, value in values_in(path, 0, os.path.getsize(path), source):
        source.add(key or ("weight",), value)


def add_indexed(source: Source, index: str, scratch: str, stack: ExitStack) -> None:
    source.note(index)
    try:
        with open(index, "rb") as file:
            files = {str(name): os.path.normpath(place) for name, place in json.load(file)["weight_map"].items()}
    except (ValueError, LookupError, TypeError, AttributeError) as cause:
        raise ValueError(f"the index '{index}' is not JSON with a weight_map of names and files") from cause
    for relative in sorted(set(files.values())):
        path = os.path.join(os.path.dirname(index), relative)
        if os.path.isabs(relative) or relative.startswith("../"):
            raise ValueError(f"the index '{index}' names '{relative}', which is outside its folder")
        if not os.path.exists(path):
            raise ValueError(f"the index '{index}' names '{path}', which is missing: fetch that file")
        part = Source(stamps=source.stamps)
        add_file(part, path, scratch, stack)
        source.is_in_order &= part.is_in_order
        for key, value in part.values.items():
            # One that the index omits may be a scale.
            if files.get(".".join(key), relative) == relative:
                source.add(key, value)
    present = set(map(".".join, source.values))
    for name, relative in files.items():
        if name not in present:
            raise ValueError(f"the index '{index}' is out of date: '{relative}' has no tensor '{name}'")
    # A tensor that is larger than a file should be is moved ahead of the others.
    source.is_in_order &= len(set(files.values())) == 1


def add_folder(source: Source, folder: str, scratch: str, stack: ExitStack) -> None:
    names = sorted(os.listdir(folder))
    saves = [name for name in (".metadata", INDEX, SINGLE) if name in names]
    if saves:  # transformers leaves an older pickle beside the safetensors that it saves.
        saves += [name for name in ("model.safetensors", "model.safetensors.index.json") if name in names]
    if any(re.fullmatch(r"__\d+\.metadata", name) for name in names):
        raise ValueError(f"each rank saved its own metadata in '{folder}': save it without use_collectives=False")
    if len(saves) > 1:
        raise ValueError(f"'{folder}' has two saves, {saves[0]} and {saves[1]}: name the one that you want")
    has_base = any(re.fullmatch(r"(?!adapter_model|training_args).*\.(safetensors|bin|distcp)", name) for name in names)
    if has_base and "adapter_config.json" in names:
        warnings.warn(
            f"the adapter in '{folder}' is not applied: if it changes a table, merge it into the model", stacklevel=2
        )
    if saves:
        return add_path(source, os.path.join(folder, saves[0]), scratch, stack)
    if any(name.endswith(".distcp") for name in names):
        raise ValueError(
            f"'{folder}' has no .metadata, so its save did not finish, or a copy left out that hidden file"
        )
    if any(name.endswith(".safetensors") for name in names):
        raise ValueError(f"'{folder}' needs no conversion: embshard reads its safetensors files as they are")
    others = [name for name in names if name.endswith((".pt", ".pth", ".bin", ".ckpt", ".npz", ".index.json"))]
    hint = f": name a file, such as '{os.path.join(folder, others[0])}'" if others else ""
    raise ValueError(f"the folder '{folder}' has no {SINGLE}, {INDEX} or .metadata{hint}")


def add_path(source: Source, path: str, scratch: str, stack: ExitStack) -> None:
    """`stack` keeps files open for the tensors, and `scratch` is a folder for temporary files."""
    folder, name = os.path.split(path)
    numbered = re.search(r"-\d+-of-(\d+)\.\w+$", name)
    if os.path.isdir(path):
        add_folder(source, path, scratch, stack)
    elif name == ".metadata":
        from ._distributed import add_distributed

        source.note(path)
        add_distributed(source, folder or ".")
    elif name.endswith(".json"):
        add_indexed(source, path, scratch, stack)
    elif name.endswith(".distcp") or (numbered and int(numbered[1]) > 1):
        raise ValueError(f"'{path}' is only part of a model, and its scales may be in another file: name its folder")
    else:
        add_file(source, path, scratch, stack)
