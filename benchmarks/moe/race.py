"""Times combine beside PyTorch's forms of it, on one thread. docs/moe.md gives the method."""

import argparse
import ctypes
import json
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch

MODELS = {"DeepSeek-V3": (7168, 8), "Mixtral": (4096, 2), "Qwen3": (2048, 8)}
TYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
Contender = Callable[[], torch.Tensor]


class Shape(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("experts", "indices", "weights", "tokens", "k", "hidden", "bytes")]


def recycle_memory() -> None:
    """Keeps freed tensors in the heap, so that no contender's time is page faults."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    ctypes.CDLL(None).mallopt(trim_threshold, -1)


def select_and_sum(experts: torch.Tensor, indices: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    rows = experts.index_select(0, indices.flatten()).view(*indices.shape, -1)
    return (rows * weights.unsqueeze(-1)).sum(1)


def slot_by_slot(experts: torch.Tensor, indices: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """The form that torch.compile turns into one vectorized loop."""
    terms = [experts[indices[:, slot]].float() * weights[:, slot, None] for slot in range(indices.shape[1])]
    return sum(terms[1:], terms[0]).to(experts.dtype)


def race(contenders: dict[str, Contender], calls: int, rounds: int) -> dict[str, float]:
    """Nanoseconds a call: the median of rounds in shuffled order, after one to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name in random.sample(list(contenders), len(contenders)):
            run, start = contenders[name], time.perf_counter_ns()
            for _ in range(calls):
                run()
            times[name].append((time.perf_counter_ns() - start) / calls)
    return {name: median(own[1:]) for name, own in times.items()}


def measure(library: ctypes.CDLL, model: str, precision: str, tokens: int, rounds: int) -> dict[str, Any]:
    (hidden, top_k), dtype = MODELS[model], TYPES[precision]
    experts = torch.empty(tokens * top_k, hidden, dtype=dtype).uniform_(-1, 1)
    indices = torch.randperm(tokens * top_k).view(tokens, top_k)
    weights = torch.rand(tokens, top_k).softmax(1).to(dtype)
    pointers = (tensor.data_ptr() for tensor in (experts, indices, weights))
    shape = ctypes.byref(Shape(*pointers, tokens, top_k, hidden, dtype.itemsize))

    def calling(function: Callable[..., int], *more: object) -> torch.Tensor:
        out = torch.empty(tokens, hidden, dtype=dtype)
        function(shape, ctypes.c_void_p(out.data_ptr()), *more)
        return out

    torch.compiler.reset()
    ours = {"ours": partial(calling, library.combine)}
    # The operator behind embedding_bag, with its arguments made beforehand as ours are.
    flat = (experts, indices.flatten(), torch.arange(tokens) * top_k, False, 0, False, weights.flatten())
    peers: dict[str, Contender] = {
        "embedding_bag": lambda: torch.embedding_bag(*flat)[0],
        "index_select": partial(select_and_sum, experts, indices, weights),
        "torch.compile": partial(torch.compile(slot_by_slot, dynamic=False), experts, indices, weights),
    }
    limits = {
        f"stream {ahead} {bypasses}": partial(calling, library.stream, ctypes.c_size_t(ahead), ctypes.c_bool(bypasses))
        for ahead in (0, 16, 64)
        for bypasses in (False, True)
    }
    for peer in peers.values():
        torch.testing.assert_close(ours["ours"](), peer(), rtol=0, atol=4 * torch.finfo(dtype).eps)
    times = race({**ours, **peers, **limits}, max(1, 640 // tokens), rounds)
    best = min(peers, key=times.__getitem__)
    result = {"case": model, "peer": best, "ours_ns": times["ours"], "peer_ns": times[best]}
    result |= {"limit_ns": min(times[name] for name in limits), "threads": 1, "precision": precision}
    return result | {"dim": hidden, "bag": top_k, "tokens": tokens, "all_ns": times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the build of ours.cpp")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--precision", choices=TYPES, nargs="+", default=list(TYPES))
    options = parser.parse_args()
    recycle_memory()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    random.seed(1)
    library = ctypes.CDLL(options.library)

    print("us a call            tokens       ours     stream          fastest PyTorch form")
    results = []
    for precision in options.precision:
        for model in MODELS:
            for tokens in (1, 32, 4096):
                results.append(measure(library, model, precision, tokens, options.rounds))
                ours, peer, limit = (results[-1][f"{name}_ns"] / 1000 for name in ("ours", "peer", "limit"))
                line = f"{precision} {model:15} {tokens:6} {ours:10.1f} {limit:10.1f} ({ours / limit:4.2f}x)"
                print(f"{line} {peer:10.1f} {results[-1]['peer']:14} {peer / ours:5.2f}x", flush=True)
    speeds = [result["peer_ns"] / result["ours_ns"] for result in results]
    worst = max(result["ours_ns"] / result["limit_ns"] for result in results if result["tokens"] == 4096)
    print(f"Over PyTorch: {geometric_mean(speeds):.2f}x on average, {min(speeds):.2f}x at least")
    print(f"At 4096 tokens: at most {worst:.2f}x the time of streaming")
    options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    with torch.inference_mode():
        main()
