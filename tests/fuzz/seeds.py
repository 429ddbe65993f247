"""Writes a few valid inputs for each fuzz target to start from. Usage: seeds.py FOLDER"""

import json
import struct
import sys
from pathlib import Path


def safetensors(**tensors):
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape, count) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [size, size + count]}
        size += count
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text + bytes(range(size))


def npy(version, dtype, order):
    text = f"{{'descr': '{dtype}', 'fortran_order': {order}, 'shape': (3, 2), }}\n".encode()
    return (
        b"\x93NUMPY" + bytes([version, 0]) + struct.pack("<H" if version == 1 else "<I", len(text)) + text + bytes(48)
    )


def text(words):
    return struct.pack("<Q", len(words)) + words.encode()


def gguf(keys, **tensors):
    """Aligned to one byte, so that a mutation of the header need not also mend its padding."""
    keys = {"general.alignment": struct.pack("<II", 4, 1)} | keys
    header, size = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)), 0
    header += b"".join(text(key) + value for key, value in keys.items())
    for name, (kind, shape, count) in tensors.items():
        header += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), kind, size)
        size += count
    return header + bytes(range(size))


GGUF_KEYS = {
    "general.type": struct.pack("<I", 8) + text("model"),
    "split.count": struct.pack("<IH", 2, 1),
    "nested": struct.pack("<IIQIQf", 9, 9, 1, 6, 1, 0.5),
    "prism.hadamard.weight_names": struct.pack("<IIQ", 9, 8, 1) + text("r"),
    "comfy.gguf.orig_shape.w": struct.pack("<IIQii", 9, 5, 2, 2, 2),
}

SEEDS = {
    "gguf": [
        gguf(GGUF_KEYS, w=(0, [2, 2], 16), r=(30, [1, 2, 2], 8)),
        gguf({}, q=(2, [2, 32], 36), forked=(137, [1, 8], 5), ternary=(34, [1, 256], 54)),
        gguf({}, **{"t.weight": (40, [2, 64], 72), "t.scale": (0, [1], 4)}),
        gguf({}, **{"t.weight": (40, [2, 64], 72), "t.scale": (0, [2], 8)}),
        (Path(__file__).parents[1] / "data/tokens.gguf").read_bytes(),
    ],
    "safetensors": [
        safetensors(w0=("F32", [2, 2], 16), w1=("F32", [1, 2], 8)),
        safetensors(w=("F8_E4M3", [2, 3], 6), w_scale=("BF16", [2, 1], 4)),
        safetensors(w=("F8_E4M3", [2, 3], 6), w_scale_inv=("F32", [], 4)),
        safetensors(w0=("U8", [2, 8], 16), w0_scale=("F8_E4M3", [2, 1], 2), w0_scale_2=("F32", [], 4)),
        safetensors(
            weight_shape=("I64", [2], 16),
            weight_packed=("I32", [2, 8], 64),
            weight_scale=("BF16", [2, 2], 8),
            weight_zero_point=("I32", [1, 2], 8),
        ).replace(bytes(range(16)), struct.pack("<2q", 2, 64)),
    ],
    "index": [b'{"metadata": {"total_size": 8}, "weight_map": {"a.0": "one.safetensors", "b": "x/two"}}'],
    "npy": [npy(1, "<f4", False), npy(2, ">f8", True), npy(3, "<f2", False)],
    "table": [(Path(__file__).parents[1] / "data/version1.embshard").read_bytes()[:1160]],
    "delta": [(Path(__file__).parents[1] / "data/version1.delta").read_bytes()],
    "model": [(Path(__file__).parents[2] / "examples/model.json").read_bytes()],
    "plan": [(Path(__file__).parents[1] / f"data/plan_version{number}.json").read_bytes() for number in (1, 2)],
    "rocksdb_header": [struct.pack("<9Q", 1, 4, 2, 0, 4, 0, 2, 8, 0) + b"fp32\0items"],
    "placement": [b"hbm:10%,cpu:30%, ssd:60", b"ssd", b"cpu:1.5KiB,ssd"],
}

for target, seeds in SEEDS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True)
    for number, seed in enumerate(seeds):
        (folder / str(number)).write_bytes(seed)
