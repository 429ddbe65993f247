"""Prints the peak memory of embshard-export for a table of 1 GiB in each format, and checks the rows that it wrote.

It fails if a format that can be read in pieces takes a fifth of that, beyond what PyTorch itself takes.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from torch.distributed.tensor import Shard, distribute_tensor

SCRIPT = str(Path(__file__).resolve().parents[2] / "tools/export_model.py")
ROWS, DIM, RANKS = 1 << 21, 128, 2
# A process's own ru_maxrss would start at its parent's.
MEASURED = """
import runpy, sys
runpy.run_path(sys.argv.pop(1), run_name="__main__")
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""
torch.set_num_threads(1)  # Its threads would not survive a fork.
TABLE = torch.arange(ROWS * DIM, dtype=torch.int32).remainder_(4093).view(ROWS, DIM).float()


def save_indexed(path):
    path.mkdir()
    torch.save({"t": TABLE}, path / "1.bin")
    torch.save({"u": torch.ones(2, 2)}, path / "2.bin")
    (path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": {"t": "1.bin", "u": "2.bin"}}))


def save_distributed(path, axis):
    def save(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{path}.store", rank=rank, world_size=RANKS)
        mesh = dist.device_mesh.init_device_mesh("cpu", (RANKS,))
        dcp.save({"t": distribute_tensor(TABLE, mesh, [Shard(axis)], src_data_rank=None)}, checkpoint_id=path)
        dist.destroy_process_group()

    ranks = [multiprocessing.get_context("fork").Process(target=save, args=[rank]) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()


def peak_of(name, save, expected=TABLE):
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, name), Path(folder, "model.safetensors")
        save(source)
        printed = subprocess.check_output([sys.executable, "-B", "-c", MEASURED, SCRIPT, source, output])
        with safe_open(output, "pt") as file:
            assert torch.equal(file.get_tensor("t"), expected)
    mebibytes = int(printed.split()[-1]) >> 10
    print(f"{name:24}{mebibytes:6} MiB", flush=True)
    return mebibytes


IN_PIECES = {
    "zip.pt": lambda path: torch.save({"model": {"t": TABLE}}, path),
    "transposed.pt": lambda path: torch.save({"t": TABLE.T.contiguous().T}, path),
    "transformers": save_indexed,
    "distributed-by-rows": lambda path: save_distributed(path, 0),
    "distributed-by-columns": lambda path: save_distributed(path, 1),
    "stored.npz": lambda path: np.savez(path, t=TABLE.numpy()),
    "compressed.npz": lambda path: np.savez_compressed(path, t=TABLE.numpy()),
    "fortran.npz": lambda path: np.savez_compressed(path, t=np.asfortranarray(TABLE.numpy())),
}

floor = peak_of("one-row.pt", lambda path: torch.save({"t": TABLE[:1].clone()}, path), TABLE[:1])
peaks = [peak_of(name, save) for name, save in IN_PIECES.items()]
peak_of("legacy.pt", lambda path: torch.save({"t": TABLE}, path, _use_new_zipfile_serialization=False))
sys.exit(max(peaks) > floor + 1024 / 5)
