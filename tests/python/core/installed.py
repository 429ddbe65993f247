"""Checks what pip has installed in this environment, which has nothing else."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import embshard
import numpy as np

assert Path(embshard.__file__).is_relative_to(sys.prefix)
assert not {"torch", "embshard.torch", "embshard.export"} & set(sys.modules)
assert embshard.__version__ == importlib.metadata.version("embshard")
installed = {each.name.lower() for each in importlib.metadata.distributions()}
assert installed - {"pip", "setuptools"} == {"embshard", "numpy"}, installed

files = [Path(file) for file in importlib.metadata.files("embshard")]
assert {"py.typed", "_core.pyi"} <= {file.name for file in files}
others = {file.name for file in files if not file.parts[0].startswith("embshard")}
assert others == {"embshard", "embshard-export"}, others
assert not {file.suffix for file in files} & {".hpp", ".h", ".cpp", ".a", ".pc", ".cmake"}
assert not [file for file in files if file.name.startswith("lib")]

rows = np.arange(12, dtype=np.float32).reshape(4, 3)
np.save("items.npy", rows)
assert (embshard.open("items.npy")["items"].gather([3, 1]) == rows[[3, 1]]).all()

commands = Path(sys.executable).parent
assert "items" in subprocess.check_output([commands / "embshard", "inspect", "items.npy"], text=True)
assert "usage" in subprocess.check_output([commands / "embshard-export", "--help"], text=True).lower()
