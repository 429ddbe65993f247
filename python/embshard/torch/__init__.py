"""embshard in PyTorch: `swap`, the modules that it puts into a model, and the operators `torch.ops.embshard.*`.

Importing it registers the operators, so import it before you load a graph that has them.
"""

from ._modules import Embedding, EmbeddingBag
from ._operators import combine
from ._sources import release
from ._swap import swap
from ._torchrec import EmbeddingBagCollection, EmbeddingCollection, ManagedCollection

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "ManagedCollection",
    "combine",
    "release",
    "swap",
]
