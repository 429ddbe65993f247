"""TorchRec's managed-collision modules with ids in them, and batches that try every way through their lookups."""

import random

import torch
import torchrec
from torch.ao.quantization import PlaceholderObserver, QConfig
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.mc_embedding import ManagedCollisionEmbeddingCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.modules import mc_embedding_modules, mc_modules
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.quant import embedding_modules as quant

ROWS, DIM, CPU = 60, 8, torch.device("cpu")
LARGEST = 2**63 - 1
EDGES = [*range(-13, 14), *range(LARGEST - 7, LARGEST + 1), *range(-LARGEST - 1, -LARGEST + 7), *range(995, 1010)]


def some_ids(count):
    """Of all sizes and both signs."""
    return [random.randint(-LARGEST - 1, LARGEST) >> random.choice([0, 20, 52, 52, 58]) for _ in range(count)]


def sorted_module(rows=ROWS, **settings):
    return mc_modules.MCHManagedCollisionModule(rows, CPU, mc_modules.LFU_EvictionPolicy(), 1, **settings)


def hashed_module(total_num_buckets=6, **settings):
    return HashZchManagedCollisionModule(ROWS, CPU, total_num_buckets, **settings)


def managed(modules, pooling="SUM", is_weighted=False, features=None, rows=None, **settings):
    """A table for each module, which reads the feature of its name."""
    fields = [
        {"name": name, "num_embeddings": (rows or {}).get(name, ROWS), "embedding_dim": DIM}
        | {"feature_names": features or [name]}
        for name in sorted(modules)
    ]
    if pooling == "NONE":
        configs = [torchrec.EmbeddingConfig(**each) for each in fields]
        tables, kind = torchrec.EmbeddingCollection(configs), mc_embedding_modules.ManagedCollisionEmbeddingCollection
    else:
        configs = [torchrec.EmbeddingBagConfig(**each, pooling=torchrec.PoolingType[pooling]) for each in fields]
        tables = torchrec.EmbeddingBagCollection(configs, is_weighted)
        kind = mc_embedding_modules.ManagedCollisionEmbeddingBagCollection
    for weight in tables.parameters():
        weight.data.normal_()
    return kind(tables, mc_modules.ManagedCollisionCollection(modules, configs, **settings)).eval()


def quantized(module, dtype):
    rows, observer = module._embedding_module, PlaceholderObserver.with_args
    module.qconfig = rows.qconfig = QConfig(observer(dtype=torch.float), observer(dtype=dtype))
    weights = getattr(quant, type(rows).__name__).from_float(rows).state_dict()
    made = getattr(quant, f"Quant{type(module).__name__}").from_float(module).eval()
    made.load_state_dict(weights, strict=False)  # from_float has left the rows random.
    return made


def sharded(module, ranks=1):
    is_pooled = hasattr(module, "_embedding_bag_collection")
    sharder = (
        ManagedCollisionEmbeddingBagCollectionSharder() if is_pooled else ManagedCollisionEmbeddingCollectionSharder()
    )
    by_rows = sharding_plan.row_wise(compute_kernel="fused")  # The dense kernel for CPUs pools even sequences.
    ways = dict.fromkeys(module._managed_collision_collection._table_to_features, by_rows)
    plan = sharding_plan.construct_module_sharding_plan(module, ways, sharder, ranks, ranks, "cpu")
    model = torch.nn.ModuleDict({"zch": module.train()})
    model = DistributedModelParallel(model, device=CPU, plan=ShardingPlan({"zch": plan}), sharders=[sharder]).eval()
    for name, value in model.state_dict().items():
        if name.endswith(".weight"):
            value.local_shards()[0].tensor.normal_()
    return model


def train(module, ids):
    """A sorted module admits and evicts ids."""
    module.train()
    for start in range(0, len(ids), 20):
        step = torch.tensor(ids[start : start + 20])
        module({"t": torchrec.JaggedTensor(step, lengths=torch.tensor([len(step)]))})
    module.evict()
    module.eval()


def valid_for(module, ids):
    """A hashed module with an input_hash_size raises for the others."""
    if not isinstance(module, HashZchManagedCollisionModule) or module.input_size() == 0:
        return ids
    end = -(-module.input_size() // module.buckets()) * module.buckets()
    return [each for each in ids + [abs(each) % end for each in ids] + [end - 1] if 0 <= each < min(end, 2**63)]


def fill(module, ids):
    """Only CUDA can insert into a hashed module. This also leaves keys twice, and where no search reaches them."""
    slots, reserved = module._hash_zch_identities.data, max(module.get_reserved_slots_per_bucket(), 0)
    first = module._output_segments[module._start_bucket]
    keys, sizes, starts = module.input_mapper(torch.tensor(ids))
    homes, _ = torch.ops.fbgemm.zero_collision_hash(
        keys, torch.full((ROWS, 1), 77), 0, True, readonly=True, local_sizes=sizes - reserved, offsets=starts * 0
    )
    for key, size, start, home in zip(keys, sizes, starts - first, homes, strict=True):
        for _ in range(random.choice([1, 1, 1, 2]) if 0 <= start < len(slots) else 0):
            slots[start + (home + random.choice([0, 0, 1, 2, 3, 4])) % (size - reserved)] = key
    for stray in random.sample([LARGEST, -LARGEST, 5, -2, ids[0]], 2):
        slots[random.randrange(len(slots))] = stray


def two_tables(pooling="SUM", **settings):
    """The sorted table `a` and the hashed table `b`, and ids to ask them for."""
    modules, known = {"a": sorted_module(), "b": hashed_module()}, some_ids(40)
    train(modules["a"], known)
    fill(modules["b"], known)
    return managed(modules, pooling, **settings), known + EDGES


def batch_of(keys, ids, is_weighted=False, longest=4):
    """The same bags for each key. With `longest` 1, each has exactly one id."""
    lengths = []
    while sum(lengths) < len(ids):
        lengths.append(min(random.randint(longest == 1, longest), len(ids) - sum(lengths)))
    weights = torch.rand(len(ids)).repeat(len(keys)) if is_weighted else None
    return torchrec.KeyedJaggedTensor(
        keys, torch.tensor(ids * len(keys)), weights, lengths=torch.tensor(lengths * len(keys))
    )


def results_of(module, batch):
    """By feature."""
    with torch.no_grad():
        result = module(batch)[0]
    result = result.wait() if hasattr(result, "wait") else result
    return {key: jagged.values() for key, jagged in result.items()} if isinstance(result, dict) else result.to_dict()
