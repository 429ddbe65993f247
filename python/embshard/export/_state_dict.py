"""Finds the model's tensors among all that a training checkpoint holds, and names them."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._names import may_change_rows
from ._stored import Entry, Key, Stored, Unusable, of_array

MODEL = re.compile(r"(model|module|net|network)(_state(_dict)?|_sd)?|state(_dict)?|params|app", re.IGNORECASE)
OPTIMIZER = re.compile(r"optim(izer)?s?(_.*)?")
SETTINGS = re.compile(r"(.*_)?(args|config|cfg|hparams|hyper_parameters)", re.IGNORECASE)
TRAINING = re.compile(
    r"(.*_)?(optim|optimizers?|opt|schedulers?|scaler|rng|args|config|cfg|hparams|hyper_parameters|loops|callbacks"
    r"|dataloader|train_state|trainer)(_states?(_dict)?)?",
    re.IGNORECASE,
)


def is_entry(value: Any) -> bool:
    return isinstance(value, Stored | Unusable)


def is_of_training(key: str) -> bool:
    return bool(TRAINING.fullmatch(key)) and not may_change_rows(key.replace("scaler", ""))


def under(values: dict[Key, Any], name: str) -> dict[Key, Any]:
    return {key[1:]: value for key, value in values.items() if len(key) > 1 and key[0] == name}


def chosen(values: dict[Key, Any], wanted: str) -> dict[Key, Any]:
    """`wanted` may lead through several dictionaries, with dots between their keys."""
    found = {
        key[depth:]: value
        for key, value in values.items()
        for depth in range(1, len(key))
        if ".".join(key[:depth]) == wanted
    }
    if not any(map(is_entry, found.values())):
        keys = dict.fromkeys(key[0] for key, value in values.items() if len(key) > 1 and is_entry(value))
        others = f"there are {', '.join(map(repr, list(keys)[:8]))}" if keys else "the checkpoint is not nested"
        raise ValueError(f"no tensors are under the key '{wanted}'; {others}")
    return found


def unwrapped(values: dict[Key, Any]) -> dict[Key, Any]:
    """Drops the state of training. Unless only one model is left then, all the rest stays under its full name."""
    models = {key[0] for key, value in values.items() if len(key) > 1 and is_entry(value) and MODEL.fullmatch(key[0])}
    if not models:
        return {key: value for key, value in values.items() if len(key) == 1 or not OPTIMIZER.fullmatch(key[0])}
    values = {key: value for key, value in values.items() if not is_of_training(key[0])}
    # A scalar, such as the loss, is no part of the model either.
    tops = {
        key[0]
        for key, value in values.items()
        if (is_entry(value) and (len(key) > 1 or value.shape))
        or (may_change_rows(key[0]) and (is_entry(value) or numbers_in(value) is not None))
    }
    if len(tops) > 1:
        return values
    warn_of_others({key: value for key, value in values.items() if key[0] not in tops})
    return unwrapped(under(values, tops.pop()))


def numbers_in(value: Any) -> Stored | None:
    if isinstance(value, bool) or not isinstance(value, int | float | list | tuple):
        return None
    try:
        array = np.array(value)
    except ValueError:  # It is ragged.
        return None
    return of_array(array) if array.dtype.kind in "bif" and array.size != 0 else None


def warn_of_others(values: dict[Key, Any]) -> None:
    for key, value in values.items():
        is_plain = value is None or isinstance(value, bool | str) or (isinstance(value, Mapping | list) and not value)
        if may_change_rows(key[-1]) and not is_plain:
            warnings.warn(
                f"'{'.'.join(key)}' is no tensor, so it is left out: if it changes a table's ids or rows, apply it "
                "yourself",
                stacklevel=2,
            )


def warn_of_neighbours(values: dict[Key, Any], key: str | None) -> None:
    """Of scales and the like that are kept beside the model's dictionary, or among the settings of training."""
    top = (key or "").split(".")[0]
    # A setting that is called a scale matters only if there are codes to scale.
    if any(isinstance(value, Stored) and value.dtype.startswith(("I8", "F8")) for value in values.values()):
        settings = [steps for steps in values if steps[1:] and SETTINGS.fullmatch(steps[0])]
        warn_of_others({steps: values[steps] for steps in settings if re.search("scale|zero", steps[-1])})
    for name in dict.fromkeys(steps[0] for steps in values if key is not None and steps[0] not in (top, key)):
        if may_change_rows(name) and not is_of_training(name):
            warnings.warn(
                f"'{name}' is outside '{key}', so it is left out: if it changes a table's rows, apply it yourself",
                stacklevel=2,
            )


def entries_of(values: dict[Key, Any], key: str | None) -> dict[str, Entry]:
    warn_of_neighbours(values, key)
    entries: dict[str, Entry] = {}
    others = {}
    for steps, value in (unwrapped(values) if key is None else chosen(values, key)).items():
        name = ".".join(steps)
        # A scale is still one if it is a Python number.
        entry = value if is_entry(value) else numbers_in(value) if may_change_rows(steps[-1]) else None
        if entry is None:
            others[steps] = value
        elif entries.setdefault(name, entry) is not entry:
            raise ValueError(f"the checkpoint has two tensors called '{name}'")
    warn_of_others(others)
    return entries
