"""Times a call from Python beside the same call in C++, in turns. Usage: overhead.py LIBRARY

The Python call also makes its result, and the C++ one fills a buffer that it has.
Times are those of the thread on its processor, so that other programs do not add to them.
"""

import ctypes
import functools
import json
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import embshard
import numpy as np
import torch
from safetensors.numpy import save_file

ROUNDS, CALLS, ROWS, DIM = 41, 1000, 1000, 64
STATEMENTS = {
    "gather": "table.gather(ids)",
    "pool": "table.pool(ids, offsets, mode='sum')",
    "features": "features(keys, ids, offsets=offsets)[0]",
}


def compare(library: ctypes.CDLL, folder: Path, kind: str, tables: int, bags: int, bag_size: int) -> None:
    random = np.random.default_rng(0)
    keys = [f"table{index}" for index in range(tables)]
    path, config = folder / f"{kind}{tables}.safetensors", folder / "tables.json"
    save_file({f"embedding_bags.{key}.weight": random.random((ROWS, DIM), np.float32) for key in keys}, path)
    config.write_text(json.dumps({"tables": [{"name": key} for key in keys]}))
    model, native = embshard.open(path, config=config), library.open_model(bytes(path), bytes(config))

    ids, offsets = random.integers(0, ROWS, bags * bag_size), np.arange(bags + 1) * bag_size
    out = np.empty(bags * DIM, np.float32)
    arrays = ids.ctypes.data, ids.size, offsets.ctypes.data, bags, out.ctypes.data, out.size
    time_native = functools.partial(library.time_calls, native, kind.encode(), *arrays, CALLS)
    time_native()
    timers = []
    converters: list[Any] = [np.asarray, torch.from_numpy]
    for convert in converters:
        names = {"table": model[keys[0]], "features": model.features(), "keys": keys}
        names |= {"ids": convert(ids), "offsets": convert(offsets)}
        assert (np.asarray(eval(STATEMENTS[kind], names)).ravel() == out).all()
        timers.append(timeit.Timer(STATEMENTS[kind], timer=time.thread_time, globals=names))

    rounds = [(time_native(), *(timer.timeit(CALLS) / CALLS for timer in timers)) for _ in range(ROUNDS)]
    own, numpy_more, torch_more = (
        1e6 * statistics.median(times[side] - (times[0] if side else 0) for times in rounds) for side in range(3)
    )
    print(f"{kind:9}{tables:7}{ids.size:6}{own:9.2f}{numpy_more:+9.2f}{torch_more:+9.2f}")


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    library.open_model.restype, library.time_calls.restype = pointer, ctypes.c_double
    library.time_calls.argtypes = [pointer, ctypes.c_char_p, pointer, size, pointer, size, pointer, size, size]
    print("Microseconds of a C++ call, and how many more it takes from Python")
    print(f"{'call':9}{'tables':>7}{'ids':>6}{'C++':>9}{'NumPy':>9}{'PyTorch':>9}")
    with tempfile.TemporaryDirectory() as folder:
        for case in [
            ("gather", 1, 1, 1),
            ("gather", 1, 64, 1),
            ("pool", 1, 1, 20),
            ("pool", 1, 64, 20),
            ("features", 26, 26, 8),
            ("features", 400, 400, 1),
        ]:
            compare(library, Path(folder), *case)


if __name__ == "__main__":
    main()
