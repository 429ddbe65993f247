"""Looks up GPT-2's token table as INT4 over HBM, host memory and SSD, and compares with PyTorch.

Run it with `./dev gpt2`. Each paragraph of a text is one bag of token ids.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from itertools import accumulate
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

MODEL = "openai-community/gpt2"
TENSOR = "wte.weight"


def tokenize(text: str) -> tuple[torch.Tensor, torch.Tensor]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    bags = [tokenizer.encode(" ".join(paragraph.split())).ids for paragraph in text.split("\n\n")]
    indices = torch.tensor([token for bag in bags for token in bag], dtype=torch.int64)
    return indices, torch.tensor([0, *accumulate(len(bag) for bag in bags)])


def look_up(tool: list[str], checkpoint: str, indices: torch.Tensor, offsets: torch.Tensor, place: str) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as folder:
        batch, out = f"{folder}/batch.safetensors", f"{folder}/out.safetensors"
        save_file({"indices": indices, "offsets": offsets}, batch)
        command = [*tool, "lookup", checkpoint, "--tensor", TENSOR, "--precision", "int4", "--place", place]
        if subprocess.run([*command, "--batch", batch, "--out", out], check=False).returncode != 0:
            sys.exit("The lookup failed. Without a GPU, pass --place cpu:40%,ssd:60%")
        return load_file(out)["output"].clone()


def tolerance(packed: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """How far two orders of FP32 addition can differ: (ids + 2) * 2^-23 * sum(|scale * code| + |bias|)."""
    codes = torch.stack([packed[:, :-4] & 15, packed[:, :-4] >> 4], dim=2).flatten(1).float()
    scale, bias = packed[:, -4:].contiguous().view(torch.float16).float().abs().split(1, dim=1)
    sizes = torch.nn.functional.embedding_bag(
        indices, scale * codes + bias, offsets, mode="sum", include_last_offset=True
    )
    return (offsets.diff().unsqueeze(1) + 2) * 2.0**-23 * sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", help="the embshard command")
    parser.add_argument("--place", default="hbm:10%,cpu:30%,ssd:60%")
    parser.add_argument("--wrapper", default="", help="a command to run it under, such as compute-sanitizer")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[2] / "LICENSE")
    arguments = parser.parse_args()

    checkpoint = hf_hub_download(MODEL, "model.safetensors")
    indices, offsets = tokenize(arguments.text.read_text(encoding="utf-8-sig"))
    ours = look_up([*shlex.split(arguments.wrapper), arguments.tool], checkpoint, indices, offsets, arguments.place)

    with safe_open(checkpoint, "pt") as file:
        packed = torch.ops.quantized.embedding_bag_4bit_prepack(file.get_tensor(TENSOR))
    theirs = torch.ops.quantized.embedding_bag_4bit_rowwise_offsets(packed, indices, offsets, include_last_offset=True)
    difference = (ours - theirs).abs()
    allowed = tolerance(packed, indices, offsets)
    print(f"{len(indices)} tokens in {len(offsets) - 1} bags, from {len(packed)} rows placed {arguments.place}")
    print(f"Largest difference from PyTorch: {difference.max():.2g}")
    print(f"Largest share of the tolerance: {(difference / allowed).nan_to_num().max():.1%}")
    if not (difference <= allowed).all():
        sys.exit("The results disagree")


if __name__ == "__main__":
    main()
