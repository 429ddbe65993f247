#!/usr/bin/env python3
"""The command embshard-export, and the module export_model, for those who have not installed the Python package.

The code is that of `embshard.export`. It is loaded under another name, since `embshard` needs the compiled extension.
"""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

# Where it is from here in a checkout, and after `meson install`.
_FOLDERS = "../python/embshard/export", "../share/embshard/export"
_NAME = "_embshard_export"

_files = [Path(__file__).resolve().parent / folder / "__init__.py" for folder in _FOLDERS]
_spec = importlib.util.spec_from_file_location(_NAME, next(filter(Path.exists, _files), _files[0]).resolve())
assert _spec and _spec.loader
_package = sys.modules[_NAME] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_package)


def __getattr__(name: str) -> Any:
    """The package's names, and the helpers that this script had when it was a single file."""
    if name in _package.__all__:
        return getattr(_package, name)
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{_NAME}._released"), name)


if __name__ == "__main__":
    _package.main()
