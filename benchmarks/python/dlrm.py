"""Times DLRM's tables from Python: TorchRec's quantized EmbeddingBagCollection, and what swap makes of it.

docs/pytorch.md gives the method.
"""

import argparse
import json
import random
import re
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import embshard.torch
import torch
import torchrec
from torchrec.quant import EmbeddingBagCollection

DIM = 128
SHAPE = (Path(__file__).parents[2] / "examples/dlrm.hpp").read_text().replace("most_rows", "40000000")
ROWS, BAG_SIZES = (
    [int(number) for number in re.findall(name + r" = \{([^}]*)", SHAPE)[0].split(",")]
    for name in ("full_rows", "bag_sizes")
)
KEYS = [f"cat_{table}" for table in range(len(ROWS))]
BITS = {"int4": 4, "int8": 8}


def quantized_model(rows: list[int], precision: str) -> torch.nn.Module:
    """What TorchRec's `from_float` gives, made from random codes so that no FP32 tables are needed."""
    data_type = torchrec.DataType[precision.upper()]
    configs, weights = [], {}
    for key, count in zip(KEYS, rows, strict=True):
        configs.append(torchrec.EmbeddingBagConfig(count, DIM, key, data_type, [key]))
        codes = torch.empty(count, DIM * BITS[precision] // 64, dtype=torch.int64).random_().view(torch.uint8)
        weights[key] = codes, (torch.rand(count, 2) / 256).half().view(torch.uint8)
    model: torch.nn.Module = EmbeddingBagCollection(
        configs, False, torch.device("cpu"), table_name_to_quantized_weights=weights, cache_features_order=True
    )
    return model


def fresh_batch(rows: list[int], samples: int) -> torchrec.KeyedJaggedTensor:
    ids = [torch.randint(count, (samples * size,)) for count, size in zip(rows, BAG_SIZES, strict=True)]
    lengths = torch.tensor(BAG_SIZES, dtype=torch.int32).repeat_interleave(samples)
    return torchrec.KeyedJaggedTensor.from_lengths_sync(KEYS, torch.cat(ids), lengths)


def race(models: dict[str, torch.nn.Module], rows: list[int], samples: int, rounds: int) -> dict[str, list[float]]:
    """Each model's median nanoseconds a call in each round, after one round to warm up."""
    times: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(rounds + 1):
        for name in random.sample(list(models), len(models)):
            calls = []
            for batch in [fresh_batch(rows, samples) for _ in range(max(5, min(200, 2000 // samples)))]:
                start = time.perf_counter_ns()
                models[name](batch).values()
                calls.append(time.perf_counter_ns() - start)
            times[name].append(median(calls))
    return {name: own[1:] for name, own in times.items()}


def measure(precision: str, options: argparse.Namespace, folder: str) -> list[dict[str, Any]]:
    rows = [min(count, options.row_limit) for count in ROWS]
    peer = quantized_model(rows, precision)
    ours = embshard.torch.swap(peer, folder, ram="1TiB", threads=options.threads)
    results = []
    for samples in options.batch:
        batch = fresh_batch(rows, samples)
        torch.testing.assert_close(ours(batch).values(), peer(batch).values())
        times = race({"ours": ours, "peer": peer}, rows, samples, options.rounds)
        ratios = [theirs / own for theirs, own in zip(times["peer"], times["ours"], strict=True)]
        result = {"case": "python_dlrm", "precision": precision, "batch": samples, "threads": options.threads}
        results.append(result | {"peer": "torchrec"} | {f"{name}_ns": median(own) for name, own in times.items()})
        line = f"{precision:9} {samples:6} {median(times['ours']) / 1000:10.1f} {median(times['peer']) / 1000:10.1f}"
        print(f"{line} {median(ratios):6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 64, 2048])
    parser.add_argument("--precision", choices=BITS, nargs="+", default=["int4"])
    parser.add_argument("--row-limit", type=int, default=4_000_000)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(1)
    random.seed(1)
    print("us a call  batch       ours   TorchRec   speed (of the rounds)")
    with tempfile.TemporaryDirectory(dir=options.json.parent) as folder, torch.inference_mode():
        results = [result for precision in options.precision for result in measure(precision, options, folder)]
    options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
