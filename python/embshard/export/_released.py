"""The helpers that `export_model` had when it was a single file, as they were called then."""

from collections.abc import Iterator
from typing import Any

from . import _search
from ._describe import Table, describe_plain, describe_torchrec, local_shards
from ._search import key_of
from ._stored import PIECE_BYTES
from ._tensors import DTYPES, plain, write

__all__ = ["DTYPES", "PIECE_BYTES", "Table", "describe_plain", "describe_torchrec", "embedding_modules", "key_of"]
__all__ += ["local_shards", "plain", "write"]


def embedding_modules(module: Any, path: str = "") -> Iterator[tuple[str, Any, list[Any]]]:
    return (found[:3] for found in _search.embedding_modules(module, path))
