"""Delta files, which take a served model from one version to a later one. See docs/file-format.md."""

import json
import os
import secrets
import struct
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._safetensors import replacing, write_tensors
from ._stored import Stored, is_safetensors, of_array

LISTS = "ids", "erased", "rows", "assigned_ids", "assigned_rows"


class Revision(NamedTuple):
    """One exact state of a model. A delta applies only to the revision that it follows."""

    model_id: str
    """It names the training run."""
    version: int
    mark: int
    """A random number, which tells apart two histories that have reached the same version."""

    @staticmethod
    def first(version: int = 0) -> "Revision":
        """Returns the first revision of a new training run."""
        return Revision(secrets.token_hex(16), version, new_mark())

    @staticmethod
    def of(path: str | os.PathLike[str]) -> "Revision":
        """Returns the revision that an export has, or that a delta makes. Raises ValueError if the file has none."""
        with open(path, "rb") as file:
            return revision_in(header_of(file))


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What a delta does to one table. Its arrays are NumPy's or PyTorch's, and ids may also be lists."""

    ids: Any = None
    """The ids that get new `values`. A virtual table adds those that it lacks."""
    values: Any = None
    """A whole row for each of `ids` or of `rows`, as floats."""
    erased: Any = None
    """The ids that leave a virtual or managed-collision table."""
    rows: Any = None
    """For a managed-collision table, in place of `ids`: the numbers of the rows that get new `values`."""
    assigned_ids: Any = None
    """For a managed-collision table, the ids that are new or have moved."""
    assigned_rows: Any = None
    """The row that each of `assigned_ids` now has. Any other id loses it."""
    precision: str | None = None
    """If `values` are the bytes of quantized rows, with scale and bias at the back, their precision such as "int4"."""


def new_mark() -> int:
    return 1 + secrets.randbelow(2**64 - 1)


def metadata_of(revision: Revision, role: str = "") -> dict[str, str]:
    model_id, version, mark = revision
    if not isinstance(version, int | np.integer) or not 0 <= version < 2**64 or not 0 < mark < 2**64:
        raise ValueError(f"{revision} needs an unsigned 64-bit version, and such a mark other than 0")
    return {
        "embshard.model_id": str(model_id),
        f"embshard.{role}version": str(int(version)),
        f"embshard.{role}mark": f"{mark:016x}",
    }


def header_of(file: BinaryIO) -> dict[str, Any]:
    """It leaves the file at the start of its tensors."""
    if not is_safetensors(start := file.read(9)):
        raise ValueError(f"'{file.name}' is no safetensors file")
    file.seek(8)
    header: dict[str, Any] = json.loads(file.read(struct.unpack("<Q", start[:8])[0]))
    return header


def revision_in(header: dict[str, Any], role: str = "") -> Revision:
    text = header.get("__metadata__", {})
    if f"embshard.{role}mark" not in text:
        raise ValueError("the file has no revision: give `export` one, or write it with a Publisher")
    version, mark = int(text[f"embshard.{role}version"]), int(text[f"embshard.{role}mark"], 16)
    return Revision(text["embshard.model_id"], version, mark)


def read_lists(path: str) -> tuple[Revision, Revision, dict[str, NDArray[np.int64]]]:
    """The revision that a delta follows, the one that it makes, and its tensors other than values."""
    with open(path, "rb") as file:
        header, lists = header_of(file), {}
        start = file.tell()
        for name, entry in header.items():
            if name.rpartition("/")[2] in LISTS:
                file.seek(start + entry["data_offsets"][0])
                lists[name] = np.fromfile(file, "<i8", entry["shape"][0])
                if len(lists[name]) != entry["shape"][0]:
                    raise ValueError(f"'{path}' is truncated")
    return revision_in(header, "follows_"), revision_in(header), lists


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def integers(name: str, given: Any) -> NDArray[np.int64]:
    if isinstance(given, list | tuple) and all(type(each) is int and -(2**63) <= each < 2**64 for each in given):
        # NumPy would make floats of an empty list, and of a mixture of small and unsigned ids.
        given = np.array([each % 2**64 for each in given], np.uint64)
    array = np.asarray(given.cpu() if is_tensor(given) else given)
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise ValueError(f"{name} must be a list of 64-bit integers, not {array.dtype} of the shape {array.shape}")
    return array.astype("<i8")


def stored_values(name: str, given: Any) -> Stored:
    if is_tensor(given):
        from ._tensors import in_memory, plain

        tensor = plain(name, given)
        return in_memory(tensor.float() if tensor.is_floating_point() and tensor.element_size() == 8 else tensor)
    array = np.asarray(given)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be floats, not {array.dtype}")
    is_wide = array.dtype.kind == "f" and array.itemsize > 4
    return of_array(array.astype("<f4" if is_wide else array.dtype.newbyteorder("<"), copy=False))


def tensors_of(table: str, changes: Changes) -> dict[str, Stored]:
    """It refuses what a server would refuse whatever its tables, since a bad delta holds up all that follow it."""
    if not isinstance(changes, Changes):
        raise ValueError(f"the changes of '{table}' must be a Changes, not a {type(changes).__name__}")
    given = {part: getattr(changes, part) for part in LISTS if getattr(changes, part) is not None}
    lists = {part: integers(f"the {part} of '{table}'", listed) for part, listed in given.items()}
    if "ids" in lists and not lists.keys() <= {"ids", "erased"}:
        raise ValueError(f"'{table}' has ids, and also the rows or assigned ids of a managed-collision table")
    if len(lists.get("assigned_ids", ())) != len(lists.get("assigned_rows", ())):
        raise ValueError(f"'{table}' needs as many assigned_rows as assigned_ids")
    for what, parts in ("id", ("ids", "erased", "assigned_ids")), ("row", ("rows",)), ("row", ("assigned_rows",)):
        named = np.sort(np.concatenate([lists.get(part, np.empty(0, np.int64)) for part in parts]))
        if len(twice := named[1:][named[1:] == named[:-1]]):
            raise ValueError(f"'{table}' has the {what} {twice[0]} twice in its {' or '.join(parts)}")
        if what == "row" and len(named) and named[0] < 0:
            raise ValueError(f"'{table}' has the negative row {named[0]}")
    tensors = {part: of_array(listed) for part, listed in lists.items()}
    written = lists.get("ids", lists.get("rows"))
    if (written is None) != (changes.values is None):
        raise ValueError(f"'{table}' needs values together with its ids or rows")
    if written is not None:
        values = tensors["values"] = stored_values(f"the values of '{table}'", changes.values)
        if len(values.shape) != 2 or values.shape[0] != len(written):
            raise ValueError(f"'{table}' needs {len(written)} rows of values, not the shape {values.shape}")
        if values.dtype not in (("U8",) if changes.precision else ("F32", "F16", "BF16")):
            raise ValueError(f"the values of '{table}' are {values.dtype}: give floats, or bytes with a precision")
    return {f"{table}/{part}": tensor for part, tensor in tensors.items()}


def write_delta(
    path: str | os.PathLike[str], tables: Mapping[str, Changes], follows: Revision, *, version: int | None = None
) -> Revision:
    """Writes a delta with the changes of each named table, and returns the revision that it makes.

    `version` is by default the one after that of `follows`. The file appears whole or not at all. Raises ValueError or
    OSError, and then leaves `path` as it was.
    """
    made = Revision(follows.model_id, follows.version + 1 if version is None else version, new_mark())
    metadata = {"embshard.delta": "1"} | metadata_of(follows, "follows_") | metadata_of(made)
    if made.version <= follows.version:
        raise ValueError(f"a delta that follows version {follows.version} cannot make version {made.version}")
    tensors: dict[str, Stored] = {}
    for table, changes in tables.items():
        tensors |= tensors_of(table, changes)
        if changes.precision and changes.values is not None:
            metadata[f"embshard.precision/{table}"] = changes.precision
    with replacing(os.fspath(path)) as file:
        write_tensors(file, tensors, metadata=metadata)
    return made
