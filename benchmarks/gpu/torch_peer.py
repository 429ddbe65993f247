"""Times PyTorch's embedding and embedding_bag on the floating-point cases of a GPU report, if PyTorch has a GPU."""

import csv
import sys
from pathlib import Path
from statistics import median

import torch

TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
ROUNDS = 21


def microseconds(table: torch.Tensor, bags: int, bag: int) -> float:
    offsets = torch.arange(bags + 1, device="cuda") * bag
    times = []
    for _ in range(ROUNDS + 1):
        ids = torch.randint(len(table), (bags * bag,), device="cuda")
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        if bag == 1:
            torch.nn.functional.embedding(ids, table)
        else:
            torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)
        end.record()
        end.synchronize()
        times.append(1000 * float(start.elapsed_time(end)))
    return median(times[1:])


def main() -> None:
    if not torch.cuda.is_available():
        print("PyTorch sees no GPU, so it is left out.")
        return
    print("PyTorch, timed afterwards. It writes 16-bit output for 16-bit tables, and we FP32.")
    for case in csv.DictReader(Path(sys.argv[1]).read_text().splitlines()):
        if case["precision"] not in TYPES:
            continue
        rows, dim, bags, bag = (int(case[name]) for name in ("rows", "dim", "bags", "bag"))
        peer = microseconds(torch.rand(rows, dim, dtype=TYPES[case["precision"]], device="cuda"), bags, bag)
        ratio = peer / float(case["microseconds"])
        print(f"{case['precision']} dim {dim:3} bag {bag:2}  {peer:9.1f} us  {ratio:5.2f} times ours")


if __name__ == "__main__":
    main()
