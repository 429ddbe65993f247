"""Compares gather and scatter with Paddle's on the CPU, bit for bit. Usage: against_paddle.py BRIDGE"""

import itertools

import numpy as np
import paddle
from bridge import call

OVERWRITE, ADD, ZERO_THEN_ADD = range(3)
generator = np.random.default_rng(1)


def values(rows, dim):
    return generator.standard_normal((rows, dim), dtype=np.float32)


def check_same(ours, theirs):
    assert ours.shape == tuple(theirs.shape) and ours.tobytes() == theirs.numpy().tobytes(), (ours, theirs)


def check_gather(table, ids):
    out = np.full((len(ids), table.shape[1]), np.nan, np.float32)
    assert call("gather", table, ids, out)
    check_same(out, paddle.gather(paddle.to_tensor(table), paddle.to_tensor(ids)))


def check_scatter(table, ids, updates):
    for mode in (OVERWRITE, ZERO_THEN_ADD):
        target = table.copy()
        assert call("scatter", updates, ids, target, mode)
        check_same(target, paddle.scatter(*map(paddle.to_tensor, (table, ids, updates)), overwrite=mode == OVERWRITE))


def check_add(table, ids, updates):
    """Paddle adds to the row one update at a time, so the values are whole numbers, on which no order rounds."""
    target, updates = (table * 100).round() + 1000, (updates * 100).round()
    theirs = paddle.scatter_nd_add(*map(paddle.to_tensor, (target, ids[:, None], updates)))
    assert call("scatter", updates, ids, target, ADD)
    check_same(target, theirs)


def paddle_refuses(operation, *arrays):
    try:
        operation(*map(paddle.to_tensor, arrays))
    except (IndexError, ValueError):
        return True
    return False


paddle.set_device("cpu")
cases = list(itertools.product([0, 1, 6, 300], [0, 1, 200], [1, 19, 128], [np.int32, np.int64], [False, True]))
cases = [case for case in cases if case[0] != 0 or case[1] == 0]
for rows, count, dim, index_type, has_negatives in cases:
    table, updates = values(rows, dim), values(count, dim)
    ids = generator.integers(-rows * has_negatives, max(rows, 1), count).astype(index_type)
    check_gather(table, ids)
    check_scatter(table, ids, updates)
    if count != 0:  # With no ids, Paddle's scatter_nd_add returns no rows at all.
        check_add(table, ids, updates)

table = values(5, 3)
check_scatter(table, np.array([], np.int64), values(4, 3))
assert paddle_refuses(paddle.scatter, table, np.array([1, 2]), values(0, 3))
assert not call("scatter", values(0, 3), np.array([1, 2]), table, OVERWRITE)
for bad in (np.array([5]), np.array([-6])):
    assert paddle_refuses(paddle.gather, table, bad) and not call("gather", table, bad, values(1, 3))
    assert paddle_refuses(paddle.scatter, table, bad, values(1, 3))
    assert not call("scatter", values(1, 3), bad, table, OVERWRITE)
print(f"{len(cases)} gathers and scatters agree with Paddle {paddle.__version__}")
