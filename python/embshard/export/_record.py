"""One rank's shards of a model in training, and its record of what the servers have of them."""

import json
import warnings
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._describe import Holder, Table, describe_model, warn_of_differences
from ._managed import ids_of_rows, managed_modules, segments_of
from ._search import rows_holder
from ._stored import Box
from ._tensors import in_memory, plain
from ._tracker import Tracker

BLOCK_VALUES = 1 << 20
# Each delta compares one row in so many of a tracked table, to notice changes that the tracker cannot see.
AUDIT_STRIDE = 64


def hashes_of(weight: torch.Tensor, rows: torch.Tensor | None = None) -> torch.Tensor:
    """A 64-bit hash of the bits of each row, or of those listed. It is the same in every process."""
    factors = np.random.PCG64(0).random_raw(weight.shape[1] * 2).view(np.int64)
    step = max(1, BLOCK_VALUES // max(1, weight.shape[1]))
    hashes = torch.empty(len(weight if rows is None else rows), dtype=torch.int64)
    odd = torch.from_numpy(factors | 1).to(weight.device)
    for start in range(0, len(hashes), step):
        block = weight[start : start + step] if rows is None else weight[rows[start : start + step].to(weight.device)]
        words = block.contiguous().view(torch.int16 if weight.element_size() == 2 else torch.int32)
        hashes[start : start + step] = (words * odd[: words.shape[1]]).sum(1)
    return hashes


def shards_of(table: Table) -> list[dict[str, Any]]:
    shards: list[dict[str, Any]] = table.get("shards") or [{"tensor": table["tensor"], "shard_offsets": [0, 0]}]
    return shards


def parameter_of(collection: Any, name: str) -> Any:
    """It shares its memory with the tensor in the state dict, but counts writes by itself."""
    return (collection.embedding_bags if hasattr(collection, "embedding_bags") else collection.embeddings)[name].weight


@dataclass
class Shard:
    table: Table
    first_row: int
    first_column: int
    weight: torch.Tensor
    id_map: Any
    """Its managed-collision module, or None."""
    writes: int | None
    """How often PyTorch has written to it in place, which a fused optimizer does not. None if it is not tracked."""


class Record:
    """The first rank calls these methods on all ranks. Only `restore`, `replay` and `commit` change the record."""

    def __init__(self, model: Any, modules: Any, tracker: Tracker | None, rank: int) -> None:
        self.model, self.modules, self.tracker, self.rank = model, modules, tracker, rank
        self.holders: list[Holder] = []
        self.tables: list[Table] = []
        self.tensors: dict[str, torch.Tensor] = {}
        self.shards: dict[str, Shard] = {}
        # What the servers have: "fixed" by its description, and "hashes" and "maps" by the shard's tensor.
        self.served: dict[str, dict[str, Any]] = {"fixed": {}, "hashes": {}, "maps": {}}
        self.next: dict[str, dict[str, Any]] = {}
        self.next_hashes: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        self.last_lookups: dict[str, torch.Tensor] = {}
        self.writes: dict[str, int | None] = {}
        self.must_scan = False
        self.state: dict[str, Any] | None = None

    def restore(self) -> list[Any] | None:
        """Takes over the `state` from before a restart, if there is one, and returns its revision."""
        state, self.state = self.state, None
        if state is None:
            return None
        if not isinstance(state, dict) or state.keys() != {"revision", *self.served}:
            raise ValueError("the state is not the state_dict() of a Publisher")
        self.served["fixed"] = state["fixed"]
        self.served["hashes"] = {name: hashes.cpu() for name, hashes in state["hashes"].items()}
        self.served["maps"] = {name: (ids.cpu(), is_vacant.cpu()) for name, (ids, is_vacant) in state["maps"].items()}
        return list(state["revision"])

    def check_shards(self) -> None:
        saved = {name: len(hashes) for name, hashes in self.served["hashes"].items()}
        if saved != {name: len(shard.weight) for name, shard in self.shards.items()}:
            raise ValueError(f"the state of rank {self.rank} is of other tables or shards: start without a state")

    def look(self) -> tuple[list[Table], dict[str, tuple[str, tuple[int, ...]]]]:
        """Finds the tables anew. Returns them, and the type and shape of each tensor that this rank has."""
        found: dict[str, Any] = {}
        self.holders = holders = describe_model(self.model, self.modules, found, spans_ranks=True)
        self.tables, self.shards = [table for _, _, tables in holders for table in tables], {}
        for _, module, tables in holders:
            collection, maps = rows_holder(module), managed_modules(module)
            for table in tables:
                self.check(table, found)
                own_name = shards_of(table)[0]["tensor"].rpartition(".weight")[0].rpartition(".")[2]
                # Eviction rewrites rows without a lookup.
                is_tracked = not maps and self.tracker is not None and self.tracker.follows(collection, own_name)
                for shard in shards_of(table):
                    if not (weight := found[shard["tensor"]]).is_meta:
                        row, column = shard["shard_offsets"]
                        id_map = maps[own_name] if maps else None
                        writes = weight._version + parameter_of(collection, own_name)._version if is_tracked else None
                        self.shards[shard["tensor"]] = Shard(table, row, column, weight.detach(), id_map, writes)
        self.tensors = {name: plain(name, tensor) for name, tensor in found.items() if not tensor.is_meta}
        return self.tables, {name: (in_memory(each).dtype, tuple(each.shape)) for name, each in self.tensors.items()}

    @staticmethod
    def check(table: Table, found: dict[str, Any]) -> None:
        weight = found[shards_of(table)[0]["tensor"]]
        for applies, what in (
            (table.get("use_virtual_table") or not isinstance(weight, torch.Tensor), "kept in a key-value store"),
            (hasattr(weight, "to_local"), "a DTensor"),
            (isinstance(weight, torch.Tensor) and not weight.is_floating_point(), "quantized"),
        ):
            if applies:
                raise ValueError(f"the table '{table['name']}' is {what}, which a Publisher cannot follow")

    def digests(self, names: list[str]) -> dict[str, int]:
        own = {name: torch.atleast_2d(self.tensors[name]) for name in names if name in self.tensors}
        return {name: zlib.crc32(hashes_of(tensor).numpy()) for name, tensor in own.items()}

    def own(self, owners: dict[str, int]) -> None:
        """Drops the shards of which another rank has a copy to publish."""
        self.shards = {name: shard for name, shard in self.shards.items() if owners[name] == self.rank}

    def fixed(self) -> dict[str, str]:
        """What a delta cannot change, by the words for it."""
        fixed = {"the list of tables": json.dumps([table["name"] for table in self.tables])}
        for table in self.tables:
            own = [shard.weight for shard in self.shards.values() if shard.table is table]
            kinds = [(str(weight.dtype), *weight.shape) for weight in own]
            fixed[f"the settings, shape or shards of '{table['name']}'"] = json.dumps([table, kinds])
            for feature, name in table.get("position_weights", {}).items():
                fixed[f"the position weights of '{feature}'"] = json.dumps(self.tensors[name].tolist())
        return fixed

    def maps(self) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        return {
            name: ids_of_rows(shard.id_map, segments_of(shard.table))
            for name, shard in self.shards.items()
            if shard.id_map is not None
        }

    def start_export(self) -> None:
        warn_of_differences(self.model, self.holders)
        hashes = {name: hashes_of(shard.weight) for name, shard in self.shards.items()}
        self.next, self.next_hashes = {"fixed": self.fixed(), "hashes": hashes, "maps": self.maps()}, {}
        for name, shard in self.shards.items():
            self.lookups_of(name, shard)

    def read(self, rank: int, name: str, box: Box) -> NDArray[Any] | None:
        return in_memory(self.tensors[name]).open(ExitStack())(box) if rank == self.rank else None

    def start_delta(self, version: int, scans: bool) -> list[tuple[str, dict[str, torch.Tensor]]]:
        """For each shard, its table, and its changed rows and ids in that table's numbers."""
        self.must_scan |= scans  # It stays so if this delta fails.
        for what, text in self.fixed().items():
            if self.served["fixed"].get(what) != text:
                raise ValueError(f"a delta cannot carry the change in {what}: call export() to publish the whole model")
        self.next, self.next_hashes, changes = {"maps": self.maps()}, {}, []
        for name, shard in self.shards.items():
            rows = self.suspects(name, shard, version)
            hashes, served = hashes_of(shard.weight, rows), self.served["hashes"][name]
            differing = (hashes != (served if rows is None else served[rows])).nonzero().flatten()
            changed = differing if rows is None else rows[differing]
            self.next_hashes[name] = changed, hashes[differing]
            lists = {"rows": changed + shard.first_row}
            if shard.id_map is not None:
                lists |= self.moves(name, shard)
            changes.append((shard.table["name"], lists))
        return changes

    def lookups_of(self, name: str, shard: Shard) -> torch.Tensor | None:
        """The rows that were looked up since the last file, or for it: their backward pass may have come after it."""
        if self.tracker is None or shard.writes is None:
            return None
        ids = self.tracker.ids_of(shard.table["feature_names"], shard.weight.device).cpu()
        # FBGEMM trains row 0 for an id that is out of range.
        rows = ids.masked_fill((ids < 0) | (ids >= len(shard.weight)), 0)[: len(ids) if len(shard.weight) else 0]
        if len(rows):
            self.next.setdefault("lookups", {})[name] = rows
        both: torch.Tensor = torch.cat([rows, self.last_lookups.get(name, rows)]).unique()
        return both

    def suspects(self, name: str, shard: Shard, version: int) -> torch.Tensor | None:
        """The rows that may have changed, or None for all."""
        rows = self.lookups_of(name, shard)
        if self.must_scan or rows is None or self.tracker is None or not self.tracker.has_all_lookups():
            return None
        # The tracker may not hear of its lookups, or one from before the tracker may have had its backward pass since.
        if name not in self.last_lookups:
            return None
        if shard.writes != self.writes.get(name):  # As after load_state_dict.
            return None
        audited = torch.arange(min(version % AUDIT_STRIDE, len(shard.weight)), len(shard.weight), AUDIT_STRIDE)
        audited = audited[~torch.isin(audited, rows)]
        if hashes_of(shard.weight, audited).equal(self.served["hashes"][name][audited]):
            return rows
        warnings.warn(
            f"rows of '{shard.table['name']}' have changed without a tracked lookup, so all were compared: "
            "call publish(scan=True) after such a change, or earlier deltas may lack it",
            stacklevel=2,
        )
        return None

    def moves(self, name: str, shard: Shard) -> dict[str, torch.Tensor]:
        (old, was_vacant), (new, is_vacant) = self.served["maps"][name], self.next["maps"][name]
        differs = (old != new) | (was_vacant != is_vacant)
        taken, left = (differs & ~is_vacant).nonzero().flatten(), old[differs & ~was_vacant]
        erased = left[~torch.isin(left, new[taken])]
        return {"assigned_ids": new[taken], "assigned_rows": taken + shard.first_row, "erased": erased}

    def values(self, table: str, rows: torch.Tensor) -> list[tuple[int, int, torch.Tensor]]:
        """This rank's parts of the ascending `rows`, each with its first position among them and its first column."""
        parts = []
        for shard in self.shards.values():
            if shard.table["name"] == table:
                own = rows - shard.first_row
                inside = own[(own >= 0) & (own < len(shard.weight))].to(shard.weight.device)
                parts.append((int((own < 0).sum()), shard.first_column, shard.weight[inside].cpu()))
        return parts

    def commit(self) -> None:
        """The file is in place."""
        for name, rows in self.next.pop("lookups", {}).items():
            # Until a row changes, the earlier lookups may still be waiting for their backward pass.
            is_trained = name in self.next_hashes and len(self.next_hashes[name][0]) != 0
            waiting = rows if is_trained else self.last_lookups.get(name, rows)
            self.last_lookups[name] = torch.cat([rows, waiting]).unique()
        if self.tracker is not None and not self.tracker.has_all_lookups():
            self.last_lookups.clear()  # One that was lost may have its backward pass before the next delta.
        self.served |= self.next
        self.must_scan = False
        for name, (rows, hashes) in self.next_hashes.items():
            self.served["hashes"][name][rows] = hashes
        self.writes = {name: shard.writes for name, shard in self.shards.items()}
        if self.tracker is not None:
            self.tracker.advance()

    def scanned(self) -> list[str]:
        return [shard.table["name"] for shard in self.shards.values() if shard.writes is None]

    def replay(self, lists: dict[str, NDArray[np.int64]]) -> None:
        """Takes note of a delta that the servers got after this record was saved."""
        for name, shard in self.shards.items():
            ids, rows, erased, assigned_ids, assigned_rows = (
                torch.from_numpy(lists.get(f"{shard.table['name']}/{part}", np.empty(0, np.int64)))
                for part in ("ids", "rows", "erased", "assigned_ids", "assigned_rows")
            )
            written, taken = torch.cat([ids, rows]) - shard.first_row, assigned_rows - shard.first_row
            # No row is likely to have this hash, so the next delta has them all.
            self.served["hashes"][name][written[(written >= 0) & (written < len(shard.weight))]] = 0x5CA1AB1E0DDBA115
            if shard.id_map is not None:
                held, is_vacant = self.served["maps"][name]
                is_vacant |= torch.isin(held, torch.cat([erased, assigned_ids]))
                is_own = (taken >= 0) & (taken < len(held))
                held[taken[is_own]], is_vacant[taken[is_own]] = assigned_ids[is_own], False
                held[is_vacant] = 0
