"""A small model on disk, and plain NumPy to compare with. Values are small integers, so every sum is exact."""

import json
import tempfile
import unittest
from pathlib import Path

import embshard
import numpy as np

CONFIG = [
    {"name": "users", "feature_names": ["viewer", "author"], "pooling": "SUM"},
    {"name": "words", "feature_names": ["query"], "pooling": "MEAN", "padding_idx": 3, "is_weighted": False},
    {"name": "items", "feature_names": ["history", "author"], "pooling": "NONE"},
]
SHAPES = {"users": (100, 8), "words": (50, 5), "items": (4000, 16)}


def save_safetensors(path, tensors, metadata=None):
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, values in tensors.items():
        dtype = "I64" if values.dtype == np.int64 else "F32"
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [end, end + values.nbytes]}
        end += values.nbytes
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + b"".join(v.tobytes() for v in tensors.values()))


def pooled(rows, bags, mode="sum", weights=None, padding=None):
    out = np.zeros((len(bags), rows.shape[1]))
    for bag, ids in enumerate(bags):
        factors = np.ones(len(ids)) if weights is None else weights[bag]
        terms = [factor * rows[i].astype(float) for i, factor in zip(ids, factors, strict=True) if i != padding]
        if terms:
            out[bag] = getattr(np, mode)(terms, axis=0)
    return out.astype(np.float32)


def same(actual, expected):
    assert isinstance(actual, np.ndarray), type(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), (actual.shape, actual.dtype)
    np.testing.assert_allclose(actual, expected, rtol=2e-7)


class WithModel(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)
        cls.path, cls.config = cls.folder / "model.safetensors", cls.folder / "tables.json"
        random = np.random.default_rng(1)
        cls.rows = {name: random.integers(-99, 99, shape).astype(np.float32) for name, shape in SHAPES.items()}
        save_safetensors(cls.path, {f"embedding_bags.{name}.weight": rows for name, rows in cls.rows.items()})
        cls.config.write_text(json.dumps({"tables": CONFIG}))
        cls.model = cls.open()
        cls.users, cls.user_rows = cls.model["users"], cls.rows["users"]

    @classmethod
    def open(cls, **options):
        return embshard.open(cls.path, config=cls.config, **options)

    def refuses(self, message, kind=embshard.ArgumentError):
        return self.assertRaisesRegex(kind, message)


class Batch:
    """Random bags for each key, and what the model should make of them."""

    keys = ["history", "unread", "query", "author", "viewer"]

    def __init__(self, rows, sizes, seed=0):
        random = np.random.default_rng(seed)
        self.rows, self.sizes = rows, sizes
        self.bags = {
            key: [random.integers(0, 50, random.integers(0, 4)) for _ in range(size)]
            for key, size in zip(self.keys, sizes, strict=True)
        }
        every_bag = [bag for key in self.keys for bag in self.bags[key]]
        self.ids = np.array([i for bag in every_bag for i in bag], np.int64)
        self.lengths = np.array([len(bag) for bag in every_bag], np.int32)
        self.offsets = np.concatenate([[0], np.cumsum(self.lengths)])
        self.weights = (self.ids % 3).astype(np.float32)

    def pooled_blocks(self, is_weighted=False):
        def of_users(key):
            weights = [bag % 3 for bag in self.bags[key]] if is_weighted else None
            return pooled(self.rows["users"], self.bags[key], weights=weights)

        words = pooled(self.rows["words"], self.bags["query"], "mean", padding=3)
        return {"viewer": of_users("viewer"), "author": of_users("author"), "query": words}

    def pooled(self, is_weighted=False, inverse=None):
        blocks = self.pooled_blocks(is_weighted).items()
        return np.hstack([rows if inverse is None else rows[inverse[self.keys.index(key)]] for key, rows in blocks])

    def sequence(self, key):
        return self.rows["items"][[i for bag in self.bags[key] for i in bag]]

    def sequences(self):
        return np.concatenate([self.sequence("history").ravel(), self.sequence("author").ravel()])
