"""Compares managed-collision tables with TorchRec's own, for ids with and without a row. Usage: managed_test.py TOOL"""

import importlib
import itertools
import json
import logging
import multiprocessing
import os
import random
import sys
import unittest
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchrec
from convert_case import ConvertCase
from export_model import convert, export, list_tables
from managed_models import (
    CPU,
    DIM,
    EDGES,
    LARGEST,
    ROWS,
    batch_of,
    fill,
    hashed_module,
    managed,
    quantized,
    results_of,
    sharded,
    some_ids,
    sorted_module,
    train,
    two_tables,
    valid_for,
)
from safetensors.torch import save_file
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.global_settings import set_propogate_device
from torchrec.distributed.mc_modules import InferManagedCollisionCollectionSharder
from torchrec.distributed.quant_embeddingbag import (
    QuantEmbeddingBagCollectionSharder,
    QuantManagedCollisionEmbeddingBagCollectionSharder,
)
from torchrec.distributed.types import ShardingEnv, ShardingPlan
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection

exporter = importlib.import_module("_embshard_export._managed")
RANKS = 3
HASHED = {
    "input_hash_size": 0,
    "max_probe": 3,
    "reserved_slots": 0,
    "disable_fallback": True,
    "inference_dispatch_div_train_world_size": False,
}
# Each table's module and its configuration. 1000 ids do not fill the last of three shards.
ON_RANKS = {
    "dropping": (lambda: hashed_module(max_probe=3, disable_fallback=True), HASHED),
    "large": (sorted_module, {"input_hash_size": LARGEST}),
    "none": (lambda: sorted_module(input_hash_size=0), {"input_hash_size": 0}),
    "small": (lambda: sorted_module(input_hash_size=1000), {"input_hash_size": 1000}),
}


def serve_as_rank(rank, folder):
    """Saves a model that is sharded over processes, and what it gives for a batch."""
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    random.seed(0)
    torch.manual_seed(rank)
    known, others = EDGES[::3] + some_ids(30), EDGES + some_ids(100)
    model = sharded(managed({name: make() for name, (make, _) in ON_RANKS.items()}, "MEAN"), RANKS)
    maps = model.module["zch"]._managed_collision_collection
    modules = exporter.managed_modules(model.module["zch"])
    # TorchRec sends a negative id to another rank than that of its bucket.
    asked = {name: [each & LARGEST if name == "dropping" else each for each in known + others] for name in ON_RANKS}
    batch = batch_of(list(ON_RANKS), known + others)
    batch.values().copy_(torch.tensor(list(asked.values())).flatten())
    for name in "large", "none", "small":
        modules[name].train()
    trained = batch_of(list(ON_RANKS), known, longest=1)
    trained["dropping"].values().zero_()
    maps.compute(context := maps.create_context(), maps.input_dist(context, trained).wait().wait())
    maps.evict()
    model.eval()
    fill(modules["dropping"], asked["dropping"][: len(known)])
    expected = results_of(model.module["zch"], batch)
    dcp.save(model.state_dict(), checkpoint_id=folder / "checkpoint")
    held = {
        name: exporter.ids_of_rows(module, list(range(0, ROWS + 1, ROWS // RANKS))) for name, module in modules.items()
    }
    torch.save((batch, expected, held), folder / f"rank{rank}")
    dist.destroy_process_group()


class ManagedTest(ConvertCase):
    def setUp(self):
        super().setUp()
        random.seed(0)

    def join_a_group_of_one(self):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        self.addCleanup(dist.destroy_process_group)

    def succeed(self, *arguments):
        done = self.tool(*arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def served(self, name, bags, *options, path="saved"):
        tensors = {"indices": bags.values().clone(), "offsets": bags.offsets().clone()}
        if bags.weights_or_none() is not None:
            tensors["per_sample_weights"] = bags.weights().clone()
        save_file(tensors, "batch")
        return self.rows(name, *options, path=path)

    def check_saved_ids(self, number, ids, is_vacant):
        """The exporter and the server agree on each row's id."""
        entry = json.loads(Path("saved/collection.json").read_text())["tables"][number]["virtual"]
        self.assertNotIn(entry["no_id"], ids[~is_vacant].tolist())
        column = ids.masked_fill(is_vacant, entry["no_id"]).numpy().tobytes()
        self.assertTrue(column in Path("saved", entry["file"]).read_bytes())

    def check(self, module, batch, model=None):
        names = export(model or module, self.OUT)
        self.succeed("convert", self.OUT, "saved", "--all")
        expected = results_of(module, batch)
        for name, its_module in exporter.managed_modules(module).items():
            self.check_saved_ids(names.index(name), *exporter.ids_of_rows(its_module, [0, ROWS]))
            for path in self.OUT, "saved":
                torch.testing.assert_close(self.served(name, batch[name], path=path), expected[name])

    def test_sorted_modules_that_are_empty_filling_or_evicting(self):
        for count, (pooling, is_weighted) in itertools.product(
            (0, 20, 200), [("SUM", False), ("SUM", True), ("MEAN", False), ("NONE", False)]
        ):
            with self.subTest(count=count, pooling=pooling, is_weighted=is_weighted):
                known = some_ids(count) + EDGES[: count // 4]
                train(module := sorted_module(), known)
                self.check(managed({"t": module}, pooling, is_weighted), batch_of(["t"], known + EDGES, is_weighted))

    def test_hashed_modules_of_every_setting(self):
        shapes = [(1, {}), (6, {}), (4, {"output_segments": [0, 9, 30, 41, ROWS]})]
        for (buckets, shape), hash_size, divides, reserves in itertools.product(
            shapes, (0, 1000, LARGEST), (False, True), (False, True)
        ):
            settings = shape | {
                "input_hash_size": hash_size,
                "inference_dispatch_div_train_world_size": divides,
                "max_probe": random.choice([1, 3, 128]),
                "disable_fallback": random.random() < 0.3,
            }
            settings |= {"opt_in_prob": 50, "percent_reserved_slots": 25} if reserves else {}
            with self.subTest(buckets=buckets, **settings):
                module = hashed_module(buckets, **settings)
                known = random.sample(valid_for(module, some_ids(300) + EDGES), random.choice([10, 50, 200]))
                fill(module, known)
                strays = module._hash_zch_identities.flatten().tolist()
                asked = known + valid_for(module, EDGES + strays + some_ids(50))
                # Unless it is sharded, TorchRec can drop ids only from bags of one.
                pooling, longest = ("SUM", 1) if settings["disable_fallback"] else ("NONE", 4)
                self.check(managed({"t": module}, pooling), batch_of(["t"], asked, longest=longest))

    def test_an_id_that_torchrec_refuses_is_a_bad_id(self):
        module = managed({"t": hashed_module(input_hash_size=1000)})
        self.check(module, batch_of(["t"], [0, 1001]))
        for bad in -1, 1002:
            batch = batch_of(["t"], [5, bad])
            self.assertRaises((IndexError, RuntimeError), module, batch)
            self.assertIn(f"id {bad} at position 1 is out of range [0, 1002)", self.served("t", batch["t"]))

    def test_a_model_with_other_tables_on_any_tier(self):
        module, ids = two_tables()
        model = torch.nn.ModuleDict({"zch": module, "plain": torch.nn.Embedding(ROWS, DIM)})
        self.assertEqual([(each.path, each.tables) for each in list_tables(model)][0], ("zch", ["a", "b"]))
        self.check(module, batch := batch_of(["a", "b"], ids), model)
        for name, place in itertools.product("ab", ("ssd", "cpu:50%,ssd:50%")):
            torch.testing.assert_close(
                self.served(name, batch[name], "--place", place), results_of(module, batch)[name]
            )
        plain = batch_of(["plain"], [3, 59])["plain"]
        torch.testing.assert_close(self.served("plain", plain), model["plain"].weight[[3, 59]].detach())
        for path in self.OUT, "saved":
            self.assertIn("3 tables can be served", self.succeed("verify", path).stdout)
        tensors = json.loads(self.succeed("inspect", "saved", "--json").stdout)["tensors"]
        self.assertEqual([each.get("managed_collision") for each in tensors], ["sorted", "hashed", None])
        self.assertIn("ids would be lost", self.tool("convert", "saved", "one", "--tensor", "a").stderr)

        self.assertIn(b'\\"version\\": 3', Path(self.OUT).read_bytes())
        export(model, self.OUT, modules=["plain"])
        self.assertIn(b'\\"version\\": 2', Path(self.OUT).read_bytes())
        with self.assertRaisesRegex(ValueError, "choose the whole collection"):
            export(model, self.OUT, modules=["zch._embedding_module"])

    def test_modules_that_are_listed_in_another_order_than_their_tables(self):
        modules = {"b": sorted_module(), "a": sorted_module()}
        train(modules["b"], EDGES[:20])
        self.check(module := managed(modules), batch := batch_of(["a", "b"], EDGES))
        for state in dict(module.state_dict()), module.state_dict():
            torch.save(state, "state")
            with self.assertRaisesRegex(ValueError, "ids of 'a' with the module 'b'"):
                convert("state", self.OUT)
        start, settings = "_managed_collision_collection._managed_collision_modules.", {"input_hash_size": LARGEST}
        tables = [{"name": name, "managed_collision": settings | {"module": start + its}} for name, its in ("ab", "ba")]
        Path("config").write_text(json.dumps({"tables": tables}))
        convert("state", self.OUT, config="config")
        torch.testing.assert_close(self.served("a", batch["a"], path=self.OUT), results_of(module, batch)["a"])

    def test_a_module_that_has_loaded_a_checkpoint_of_more_ranks(self):
        train(its_module := sorted_module(), [1001, 77777])
        its_module._output_segments_tensor[:3] = torch.tensor([0, ROWS // 2, ROWS])  # What such a load leaves.
        self.check(module := managed({"t": its_module}), batch := batch_of(["t"], [1001, 77777, 5, *EDGES]))
        dcp.save(module.state_dict(), checkpoint_id="checkpoint", no_dist=True)
        Path("config").write_text(
            json.dumps({"tables": [{"name": "t", "managed_collision": {"input_hash_size": LARGEST}}]})
        )
        convert("checkpoint", self.OUT, config="config")
        torch.testing.assert_close(self.served("t", batch["t"], path=self.OUT), results_of(module, batch)["t"])

    def test_quantized_collections(self):
        for pooling, dtype in ("MEAN", torch.qint8), ("SUM", torch.quint4x2), ("NONE", torch.float16):
            with self.subTest(pooling=pooling):
                module, ids = two_tables(pooling)
                self.check(quantized(module, dtype), batch_of(["a", "b"], ids))

    def test_collections_that_are_sharded_in_one_process(self):
        self.join_a_group_of_one()
        for pooling, is_weighted in ("MEAN", False), ("SUM", True), ("NONE", False):
            with self.subTest(pooling=pooling):
                modules, known = {"a": sorted_module(), "b": hashed_module()}, some_ids(40)
                model = sharded(managed(modules, pooling, is_weighted, need_preprocess=not is_weighted))
                modules = exporter.managed_modules(model.module["zch"])
                train(modules["a"], known)
                fill(modules["b"], known)
                self.check(model.module["zch"], batch_of(["a", "b"], known + EDGES, is_weighted), model)
        self.assert_not_exported("drops the weights", sharded(managed({"a": sorted_module()}, is_weighted=True)))

    def test_a_checkpoint_of_several_ranks_with_a_configuration(self):
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=serve_as_rank, args=(rank, Path.cwd()), daemon=True) for rank in range(RANKS)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(300)
            self.assertEqual(process.exitcode, 0)
        convert("checkpoint", self.OUT)
        self.assertRegex(
            self.tool("convert", self.OUT, "saved", "--all").stderr, 'a "managed_collision" with .* max_probe'
        )

        tables = [{"name": name, "pooling": "MEAN", "managed_collision": its[1]} for name, its in ON_RANKS.items()]
        Path("config").write_text(json.dumps({"tables": tables}))
        warned = self.succeed("convert", self.OUT, "saved", "--all", "--config", "config").stderr
        self.assertEqual([name for name in ON_RANKS if f"'{name}' has the settings" in warned], ["dropping"])
        saved = [torch.load(f"rank{rank}", weights_only=False) for rank in range(RANKS)]
        batches, expected, held = zip(*saved, strict=True)
        for number, name in enumerate(ON_RANKS):
            torch.testing.assert_close(self.served(name, batches[0][name]), expected[0][name])
            self.check_saved_ids(number, *map(torch.cat, zip(*(shard[name] for shard in held), strict=True)))

        tables[1]["managed_collision"] = {"input_hash_size": 1000}
        Path("config").write_text(json.dumps({"tables": tables}))
        self.assertIn("'large' has the settings", self.succeed("verify", self.OUT, "--config", "config").stderr)

    def assert_not_exported(self, words, model):
        with self.assertRaisesRegex(ValueError, words):
            export(model, self.OUT)

    def test_what_cannot_be_matched_is_refused_by_name(self):
        class Shifted(type(sorted_module())):
            def preprocess(self, features):
                return features

        class Salted(type(hashed_module())):
            def _zero_collision_hash(self, input, **options):
                return super()._zero_collision_hash(input=input ^ 5, **options)

        salted = hashed_module()
        salted.__class__ = Salted
        hooked, padded = sorted_module(), managed({"t": sorted_module()})
        hooked.register_forward_pre_hook(lambda *_: None)
        padded._embedding_module.embedding_bags["t"].padding_idx = 3
        shifted = sorted_module()
        shifted.__class__ = Shifted
        for words, model in {
            "modules.t' has an input_hash_func": managed({"t": sorted_module(input_hash_func=lambda ids, _: ids)}),
            "shortens a sequence": managed({"t": hashed_module(disable_fallback=True)}, "NONE"),
            "keeps the weight": managed({"t": hashed_module(disable_fallback=True)}, is_weighted=True),
            "no_bag": managed({"t": hashed_module(disable_fallback=True, no_bag=True)}),
            "no reserved slots": managed({"t": hashed_module(opt_in_prob=50, percent_reserved_slots=1)}),
            "share the feature 'f'": managed({"a": sorted_module(), "b": sorted_module()}, features=["f"]),
            "order of the tables": managed({"b": sorted_module(9), "a": sorted_module()}, rows={"b": 9}),
            "a method of its own": managed({"t": shifted}),
            "maps ids with": managed({"t": salted}),
            "or a hook": managed({"t": hooked}),
            "has a padding_idx": padded,
            "is a ManagedCollisionCollection": managed({"t": sorted_module()})._managed_collision_collection,
        }.items():
            with self.subTest(words):
                self.assert_not_exported(words, model)

    def test_a_collection_that_is_quantized_and_sharded_is_refused(self):
        module = quantized(managed({"t": hashed_module()}), torch.qint8)
        sharder = QuantManagedCollisionEmbeddingBagCollectionSharder(
            QuantEmbeddingBagCollectionSharder(fused_params={"__register_quant_state_dict_split_scale_bias": True}),
            InferManagedCollisionCollectionSharder(),
        )
        plan = sharding_plan.construct_module_sharding_plan(
            module, {"t": sharding_plan.row_wise()}, sharder, 2, 2, "cpu"
        )
        set_propogate_device(True)  # Or the shards would go to GPUs.
        self.addCleanup(set_propogate_device, False)
        model = sharder.shard(module, plan, ShardingEnv.from_local(2, 0), CPU)
        self.assert_not_exported("export the quantized module that it was made from", model)

    def test_row_wise_means_that_torchrec_divides_in_its_own_way_are_refused(self):
        self.join_a_group_of_one()
        by_rows, whole = sharding_plan.row_wise(), sharding_plan.table_wise(0)
        for is_weighted, ways, words in (
            (True, (by_rows, by_rows), "row-wise MEAN 'a', which TorchRec divides by the sum of its weights"),
            (False, (by_rows, whole), "also divides 'b'"),
            (True, (whole, whole), None),
            (False, (by_rows, by_rows), None),
        ):
            tables = [torchrec.EmbeddingBagConfig(ROWS, DIM, name, pooling=torchrec.PoolingType.MEAN) for name in "ab"]
            module, sharder = torchrec.EmbeddingBagCollection(tables, is_weighted), EmbeddingBagCollectionSharder()
            plan = sharding_plan.construct_module_sharding_plan(
                module, dict(zip("ab", ways, strict=True)), sharder, 1, 1, "cpu"
            )
            model = DistributedModelParallel(module, device=CPU, plan=ShardingPlan({"": plan}), sharders=[sharder])
            if words:
                self.assert_not_exported(words, model)
                continue
            export(model, self.OUT)
            batch = batch_of(["a", "b"], list(range(ROWS)), is_weighted)
            torch.testing.assert_close(self.served("a", batch["a"], path=self.OUT), model(batch).wait()["a"].detach())

    def test_a_collection_that_may_weigh_the_ids_of_another_is_warned_of(self):
        self.join_a_group_of_one()
        first, second = (
            torchrec.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(ROWS, DIM, name)], name == "a")
            for name in "ab"
        )
        processed = FeatureProcessedEmbeddingBagCollection(first, PositionWeightedModuleCollection({"a": 4}))
        model = torch.nn.ModuleDict({"a": processed, "b": second})
        plans = {
            name: sharding_plan.construct_module_sharding_plan(
                module, {name: sharding_plan.row_wise()}, None, 1, 1, "cpu"
            )
            for name, module in model.items()
        }
        with self.assertWarnsRegex(UserWarning, r"goes to the bags \['b'\]"):
            export(DistributedModelParallel(model, device=CPU, plan=ShardingPlan(plans)), self.OUT)

    def test_a_sharded_collection_that_is_not_weighted(self):
        self.join_a_group_of_one()

        def make(how, poolings, second_feature="b"):
            tables = [
                torchrec.EmbeddingBagConfig(ROWS, DIM, name, feature_names=[key], pooling=torchrec.PoolingType[pooling])
                for name, key, pooling in zip("ab", ("a", second_feature), poolings, strict=True)
            ]
            module, sharder = torchrec.EmbeddingBagCollection(tables), EmbeddingBagCollectionSharder()
            plan = sharding_plan.construct_module_sharding_plan(module, dict.fromkeys("ab", how), sharder, 1, 1, "cpu")
            return DistributedModelParallel(module, device=CPU, plan=ShardingPlan({"": plan}), sharders=[sharder])

        self.assert_not_exported("share the feature 'a'", make(sharding_plan.row_wise(), ("MEAN", "SUM"), "a"))
        with self.assertWarnsRegex(UserWarning, "divides by their sum"):
            export(make(sharding_plan.row_wise(), ("MEAN", "SUM")), self.OUT)
        with self.assertWarnsRegex(UserWarning, "divides by their sum"):
            export(sharded(managed({"a": sorted_module()}, "MEAN")), self.OUT)
        export(model := make(sharding_plan.table_wise(0), ("SUM", "SUM")), self.OUT)
        batch = batch_of(["a", "b"], list(range(ROWS)), is_weighted=True)
        torch.testing.assert_close(self.served("a", batch["a"], path=self.OUT), model(batch).wait()["a"].detach())


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
logging.disable(logging.WARNING)
unittest.main(argv=[sys.argv[0], *sys.argv[2:]], warnings="ignore")
