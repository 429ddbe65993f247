"""Has the real TorchRec and FBGEMM compute what torchrec_test.cpp compares with. Usage: make_cases.py FOLDER"""

import copy
import itertools
import json
import random
import sys
from pathlib import Path

import torch
import torchrec
from safetensors.torch import save_file
from torchrec.distributed.sharding_plan import calculate_shard_sizes_and_offsets
from torchrec.quant import embedding_modules as quantized

FOLDER = Path(sys.argv[1])
TYPES = {"int8_half": torch.qint8, "int4": torch.quint4x2, "int2": torch.quint2x4, "fp16": torch.float16}
# Name, rows, dim, pooling and features. Two tables share "query", and "users" has two features.
TABLES = [
    ("users", 300, 32, "sum", ["viewer", "author"]),
    ("words", 100, 16, "mean", ["query", "title"]),
    ("topics", 100, 64, "sum", ["query"]),
    ("ads", 1000, 32, "mean", ["ad"]),
]


def random_batch(is_weighted, is_variable):
    keys = sorted({key for table in TABLES for key in table[4]})
    random.shuffle(keys)
    sizes = [random.randint(1, 6) if is_variable else 9 for _ in keys]
    lengths = torch.randint(0, 6, (sum(sizes),))
    tensors = {"lengths": lengths, "ids": torch.randint(0, 100, (int(lengths.sum()),))}
    more = {}
    if is_weighted:
        more["weights"] = tensors["weights"] = torch.rand(len(tensors["ids"]))
    if is_variable:
        inverse = torch.stack([torch.randint(0, size, (9,)) for size in sizes])
        tensors |= {"batch_sizes": torch.tensor(sizes), "inverse": inverse.flatten().clone()}
        more |= {"stride_per_key_per_rank": [[size] for size in sizes], "inverse_indices": (keys, inverse)}
    return torchrec.KeyedJaggedTensor(keys=keys, values=tensors["ids"], lengths=lengths, **more), tensors


def make_module(tables, is_pooled, is_weighted):
    def config(name, rows, dim, pooling, features):
        fields = {"name": name, "num_embeddings": rows, "embedding_dim": dim, "feature_names": features}
        if not is_pooled:
            return torchrec.EmbeddingConfig(**fields)
        return torchrec.EmbeddingBagConfig(**fields, pooling=torchrec.PoolingType[pooling.upper()])

    configs = [config(*table) for table in tables]
    if is_pooled:
        return torchrec.EmbeddingBagCollection(configs, is_weighted=is_weighted)
    return torchrec.EmbeddingCollection(configs)


def lookup_case(precision, is_pooled, is_weighted=False, is_variable=False):
    # PyTorch weighs only sums, and an EmbeddingCollection has one dim.
    tables = [(n, r, d if is_pooled else 32, "sum" if is_weighted else p, f) for n, r, d, p, f in TABLES]
    module = make_module(tables, is_pooled, is_weighted)
    weights = {key.split(".")[1]: value.normal_().clone() for key, value in module.state_dict().items()}
    if precision != "fp32":
        module = copy.deepcopy(module)
        observer = torch.ao.quantization.PlaceholderObserver.with_args
        module.qconfig = torch.ao.quantization.QConfig(observer(dtype=torch.float), observer(dtype=TYPES[precision]))
        module = (quantized.EmbeddingBagCollection if is_pooled else quantized.EmbeddingCollection).from_float(module)
    if precision == "int8_half":
        # TorchRec quantizes INT8 in a way of its own, so its stored rows are served, with scale and bias moved last.
        stored = {key.split(".")[1]: value for key, value in module.state_dict().items()}
        weights = {name: stored[name][:, : 4 + value.shape[1]].roll(-4, 1) for name, value in weights.items()}
    batch, tensors = random_batch(is_weighted, is_variable)
    result = module(batch)
    outputs = result.to_dict() if is_pooled else {key: jagged.values() for key, jagged in result.items()}
    tensors |= {f"table.{name}": value for name, value in weights.items()}
    tensors |= {f"output.{key}": value.detach().clone().contiguous() for key, value in outputs.items()}
    if is_pooled and precision == "fp32":
        tensors["matrix"] = result.values().detach()
    name = f"{precision}-{is_pooled}-{is_weighted}-{is_variable}"
    save_file(tensors, FOLDER / name)
    listed = [{"name": n, "pooling": p, "features": f} for n, _, _, p, f in tables]
    return {"file": name, "precision": precision, "is_pooled": is_pooled, "keys": batch.keys(), "tables": listed}


def int8_case(dim):
    """TorchRec's bytes for rows of all sizes that FP16 can scale: centred or not, constant, and of zeros."""
    sizes = 10 ** torch.linspace(-9, 4, 500).unsqueeze(1)
    spread, centre = sizes * torch.randn(500, dim), sizes.flip(0) * torch.randn(500, 1) / 10
    signed_zeros = torch.randint(0, 2, (100, dim)) * torch.randn(100, dim).sign() * (torch.arange(100) % 2).unsqueeze(1)
    fresh = torch.empty(500, dim).uniform_(-(40e6**-0.5), 40e6**-0.5)
    values = torch.cat([spread, spread + centre, centre.expand(500, dim), signed_zeros, signed_zeros.relu(), fresh])
    module, packed = torch.nn.ModuleDict({"t": torch.nn.Embedding.from_pretrained(values)}), {}
    quantized.quantize_state_dict(module, packed, {"t": torchrec.DataType.INT8})
    save_file({"values": values, "rows": torch.cat(packed["t"], 1)}, FOLDER / f"int8-{dim}")
    return f"int8-{dim}"


def boundary_case():
    kind = random.choice(["row_wise", "table_row_wise", "column_wise", "table_column_wise", "grid_shard"])
    per_host, hosts = random.randint(1, 4), random.randint(1, 3)
    buckets = random.choice([0, random.randint(per_host * hosts, 100)]) if kind == "row_wise" else 0
    rows = buckets * random.choice([1, 7, 2**40]) or random.choice([1, 5, 10, 100, 12345])
    dim, width = random.choice([4, 30, 96, 128, 192, 256, 1000]), random.choice([8, 20, 32, 128])
    capacities = [random.randint(1, 100) for _ in range(per_host * hosts * random.randint(0, kind == "row_wise"))]
    sizes, offsets = calculate_shard_sizes_and_offsets(
        torch.empty(rows, dim, device="meta"), per_host * hosts, per_host, kind, width, capacities, buckets or None
    )
    given = {"kind": kind, "rows": rows, "dim": dim, "per_host": per_host, "hosts": hosts, "width": width}
    return given | {"buckets": buckets, "capacities": capacities, "sizes": sizes, "offsets": offsets}


def bucketize_case(is_even, is_variable):
    shards = random.randint(1, 5)
    rows = [random.randint(1, 60) for _ in range(3)]
    blocks = [-(-count // shards) for count in rows]
    starts = [
        [min(shard * block, count) for shard in range(shards + 1)]
        if is_even
        else [0, *sorted(random.randint(0, count) for _ in range(shards - 1)), count]
        for count, block in zip(rows, blocks, strict=True)
    ]
    bags = [random.randint(1, 5) if is_variable else 4 for _ in rows]
    lengths = [[random.randint(0, 5) for _ in range(count)] for count in bags]
    ids = [random.randrange(count) for count, own in zip(rows, lengths, strict=True) for _ in range(sum(own))]
    lengths, weights = list(itertools.chain(*lengths)), [float(i) for i in range(len(ids))]
    results = torch.ops.fbgemm.block_bucketize_sparse_features(
        *(torch.tensor(lengths), torch.tensor(ids), True, True, torch.tensor(blocks), shards, torch.tensor(weights)),
        batch_size_per_feature=torch.tensor(bags) if is_variable else None,
        max_B=max(bags) if is_variable else -1,
        block_bucketize_pos=None if is_even else [torch.tensor(own) for own in starts],
    )
    given = {"starts": starts, "bags": bags, "lengths": lengths, "ids": ids, "weights": weights}
    return given | {"results": [result.tolist() for result in results]}


random.seed(1)
torch.manual_seed(1)
FOLDER.mkdir(parents=True, exist_ok=True)
lookups = [lookup_case(precision, is_pooled) for precision in ["fp32", *TYPES] for is_pooled in (True, False)]
lookups += [lookup_case("fp32", True, is_weighted=True), lookup_case("int4", True, is_weighted=True)]
lookups += [lookup_case("fp32", True, is_variable=True)]
cases = {
    "lookups": lookups,
    "boundaries": [boundary_case() for _ in range(1000)],
    "bucketize": [bucketize_case(number % 2 == 0, number % 3 == 0) for number in range(100)],
    "int8": [int8_case(dim) for dim in (2, 4, 6, 16, 34, 64, 128, 300)],
}
(FOLDER / "cases.json").write_text(json.dumps(cases))
