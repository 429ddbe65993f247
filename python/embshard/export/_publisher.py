"""Publishes a model in training as a folder of exports and deltas."""

import copy
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._delta import Revision, new_mark, read_lists, write_delta

if TYPE_CHECKING:
    import torch

    from ._ranks import Ask


class Publisher:
    """Keeps servers up to date with a model's tables while it trains.

    It writes `model-VERSION.safetensors` into `folder` at once, and then `delta-VERSION.safetensors` at each `publish`.
    Versions count up by one, from 0 or from after the folder's latest. If torch.distributed is initialized, all ranks
    of `group` must make the same calls, of which only `state_dict` is not collective, and the first writes the files.

    Args:
        model: Whatever `export` takes, in floats. It may also be sharded over several ranks.
        tracker: TorchRec's ModelDeltaTrackerTrec, which saves comparing all the rows of the tables that it can follow.
        consumer: The tracker's consumer to read as, which nothing else should use.
        modules: As for `export`.
        group: The ranks that have the model. By default they are all.
        state: This rank's `state_dict()` from before a restart. The deltas then go on, and no model is written.
    """

    _revision: Revision
    _kind: str
    _scanned: list[str]

    def __init__(
        self,
        model: "torch.nn.Module",
        folder: str | os.PathLike[str],
        *,
        tracker: Any = None,
        consumer: str | None = None,
        modules: "Iterable[torch.nn.Module | str] | None" = None,
        group: Any = None,
        state: dict[str, Any] | None = None,
    ) -> None:
        from ._ranks import rank_in
        from ._record import Record
        from ._tracker import Tracker

        chosen = modules if modules is None or isinstance(modules, str) else list(modules)
        self._folder, self._group = Path(folder).absolute(), group
        self._record = Record(model, chosen, None if tracker is None else Tracker(tracker, consumer), rank_in(group))
        self._record.state = copy.deepcopy(state)
        self._lead(self._start)

    @property
    def revision(self) -> Revision:
        """That of the last file."""
        return self._revision

    @property
    def path(self) -> Path:
        """The last file."""
        return self._path(self._kind, self._revision.version)

    @property
    def scanned(self) -> list[str]:
        """The tables of which each `publish` compares all rows, because no tracker can follow them."""
        return list(self._scanned)

    def publish(self, *, scan: bool = False) -> Path:
        """Writes what has changed since the last file as the next delta, and returns its path. Call it between steps.

        With `scan` it compares all rows, whatever the tracker says. Raises ValueError for a change that a delta cannot
        carry, and OSError if it cannot write. Nothing is lost then: the next call that succeeds has all the changes.
        """
        self._lead(lambda ask: self._publish(ask, scan))
        return self.path

    def export(self) -> Path:
        """Writes the whole model as the next version, and returns its path. Servers must open it anew."""
        revision = Revision(self._revision.model_id, self._revision.version + 1, new_mark())
        self._lead(lambda ask: self._export(ask, revision))
        return self.path

    def state_dict(self) -> dict[str, Any]:
        """Returns what this rank knows of the servers' rows, for `torch.save` beside the model's checkpoint."""
        return {"revision": list(self._revision), **copy.deepcopy(self._record.served)}

    def _lead(self, work: "Callable[[Ask], Revision]") -> None:
        import torch

        from ._ranks import lead

        def work_and_report(ask: "Ask") -> tuple[Revision, str, list[str]]:
            revision = work(ask)
            kind = "model" if self._path("model", revision.version).exists() else "delta"
            return revision, kind, sorted({name for names in ask("scanned") for name in names})

        with torch.inference_mode(False), torch.no_grad():  # Tensors of inference mode could not be updated later.
            self._revision, self._kind, self._scanned = lead(self._group, self._record, work_and_report)

    def _path(self, kind: str, version: int) -> Path:
        return self._folder / f"{kind}-{version}.safetensors"

    def _latest(self) -> int:
        names = (re.fullmatch(r"(?:model|delta)-([0-9]+)\.safetensors", name) for name in os.listdir(self._folder))
        return max((int(name[1]) for name in names if name), default=-1)

    def _check_is_new(self, version: int) -> None:
        if (latest := self._latest()) >= version:
            raise FileExistsError(f"'{self._folder}' already has version {latest}: is another publisher writing there?")

    def _start(self, ask: "Ask") -> Revision:
        from ._gather import look

        saved = ask("restore")
        if any(each != saved[0] for each in saved):
            raise ValueError("the ranks' states are of different versions: save them all at the same step")
        self._folder.mkdir(parents=True, exist_ok=True)
        if saved[0] is None:
            return self._export(ask, Revision.first(self._latest() + 1))
        look(ask)
        ask("check_shards")
        revision = Revision(*saved[0])
        while revision.version < self._latest():
            path = self._path("delta", revision.version + 1)
            follows, made, lists = read_lists(str(path)) if path.exists() else (None, revision, {})
            if follows != revision:
                raise ValueError(
                    f"'{self._folder}' has no delta from the state's version {revision.version} to its later ones: "
                    "start without a state, which publishes the whole model"
                )
            ask("replay", lists)
            revision = made
        for path in self._path("model", revision.version), self._path("delta", revision.version):
            if path.exists() and Revision.of(path) != revision:
                raise ValueError(f"'{path}' is not from the publisher whose state this is")
        return revision

    def _export(self, ask: "Ask", revision: Revision) -> Revision:
        from ._gather import write_model

        self._check_is_new(revision.version)
        write_model(ask, str(self._path("model", revision.version)), revision)
        ask("commit")
        return revision

    def _publish(self, ask: "Ask", scan: bool) -> Revision:
        from ._gather import changes_of

        version = self._revision.version + 1
        changes = changes_of(ask, version, scan)
        self._check_is_new(version)
        revision = write_delta(self._path("delta", version), changes, self._revision)
        ask("commit")
        return revision
