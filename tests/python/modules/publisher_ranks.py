"""A Publisher of a DistributedModelParallel, on one of two ranks. Usage: publisher_ranks.py FOLDER RANK"""

import contextlib
import copy
import datetime
import os
import random
import sys
import unittest
import warnings
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torchrec
from embshard.export import Publisher, _record
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from following import CPU, DIM, RAW_IDS, ROWS, FollowingCase, Model, bags, loss_of, managed, step
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed import sharding_plan as ways
from torchrec.distributed.model_tracker.types import DeltaTrackerConfig
from torchrec.distributed.types import ShardingPlan
from torchrec.modules.feature_processor_ import PositionWeightedModule, PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule

FOLDER, RANK = Path(sys.argv[1]), int(sys.argv[2])
FUSED = {"compute_kernel": "fused"}
TABLES = {("twin", "by_rows"): "twin"}


def sharded(model, plans):
    sharders = ways.get_module_to_default_sharders()
    plan = {
        name: ways.construct_module_sharding_plan(model[name], plans[name], sharders[type(model[name])], 2, 2, "cpu")
        for name in plans
    }
    return DistributedModelParallel(model, device=CPU, plan=ShardingPlan(plan))


def local_weight(model, table):
    (value,) = (value for name, value in model.state_dict().items() if name.endswith(f".{table}.weight"))
    return value.local_shards()[0].tensor


class RanksTest(FollowingCase):
    def setUp(self):
        random.seed(RANK)
        self.folder = FOLDER / self.id()

    def start(self):
        plans = {
            "plain": {
                "by_rows": ways.row_wise(**FUSED),
                "by_columns": ways.column_wise(ranks=[1, 0], **FUSED),
                "whole": ways.table_wise(rank=1, **FUSED),
                "copied": ways.data_parallel(),
            },
            # The tracker files this table's lookups under the other table of the same feature.
            "twin": {"twin": ways.table_wise(rank=0, **FUSED)},
            "skipped": {"unheard": ways.row_wise(**FUSED)},
            "managed": {"raw": ways.row_wise(**FUSED)},
        }
        twin = torchrec.EmbeddingCollection([torchrec.EmbeddingConfig(ROWS, DIM, "twin", feature_names=["by_rows"])])
        model = Model(
            plain=(bags(*plans["plain"]), [*plans["plain"]]),
            twin=(twin, ["by_rows"]),
            skipped=(bags("unheard"), ["unheard"]),
            managed=(managed("raw"), ["raw"]),
        )
        fused = [weight for name, weight in model.named_parameters() if "copied" not in name]
        _apply_optimizer_in_backward(torch.optim.SGD, fused, {"lr": 0.1})
        model.bias = torch.nn.Parameter(torch.zeros(1))  # TorchRec's tracker needs a model with a dense part.
        self.model = sharded(model, plans)
        dense = [weight for name, weight in self.model.named_parameters() if "copied" in name]
        self.optimizer = torch.optim.SGD(dense, 0.1, weight_decay=0.1)
        step(self.model, self.optimizer)
        self.early_loss = loss_of(self.model, [60 + RANK])
        self.tracker = self.model.init_torchrec_delta_tracker(DeltaTrackerConfig(fqns_to_skip=["skipped"]))
        self.publisher = Publisher(self.model, self.folder, tracker=self.tracker)
        self.serve(self.publisher.path)

    def publish_and_check(self, **options):
        delta = self.follow(self.publisher.publish(**options))
        # The check looks up every id, which would hide any that the publisher misses next time.
        with mock.patch.object(self.tracker.store, "append"):
            self.assert_agrees(self.model, TABLES)
        return delta

    def test_every_sharding(self):
        self.start()
        self.assertEqual(self.publisher.scanned, ["copied", "raw", "unheard"])
        step(self.model, self.optimizer, [3, 150])
        self.publish_and_check()
        step(self.model, self.optimizer, [[3, 150], [99, 100]][RANK])
        with mock.patch.object(_record, "hashes_of", wraps=_record.hashes_of) as hashes_of:
            delta = self.publish_and_check()
        for table in "by_rows", "by_columns", "whole", "twin", "unheard":
            self.assertEqual(delta[f"{table}/ids"].tolist(), [3, 99, 100, 150])
        self.assertEqual(len(delta["copied/ids"]), ROWS)
        self.assertEqual(sum(call.args[1:] == (None,) for call in hashes_of.call_args_list), [3, 2][RANK])
        self.assertEqual(self.publish_and_check(), {})
        evicted = 0
        for _ in range(6):
            step(self.model, self.optimizer)
            step(self.model.module, self.optimizer)  # As a training pipeline may, this passes the tracker's step by.
            evicted += len(self.publish_and_check()["raw/erased"])
        self.assertGreater(evicted, 10)
        self.assertFalse(any(self.tracker.store.per_fqn_lookups.values()))
        self.serve(self.publisher.export())
        self.assert_agrees(self.model, TABLES)

    def test_what_the_tracker_misses(self):
        self.start()
        self.early_loss.backward()
        self.assertEqual(self.publish_and_check()["whole/ids"].tolist(), [60, 61])
        loss = loss_of(self.model, [10 + RANK])
        self.publish_and_check()
        with torch.no_grad():
            self.model.eval()([70, 170])
        self.publish_and_check()
        loss.backward()
        self.assertEqual(self.publish_and_check()["whole/ids"].tolist(), [10, 11])

        step(self.model, self.optimizer, [20])
        self.tracker.get_unique_ids()
        self.publish_and_check()

        step(self.model, self.optimizer, [21])
        loss = loss_of(self.model, [24])
        self.tracker.clear()
        self.assertEqual(self.publish_and_check()["whole/ids"].tolist(), [21])
        loss.backward()
        self.assertEqual(self.publish_and_check()["whole/ids"].tolist(), [24])
        for row in 22, 23:
            step(self.model, self.optimizer, [row])
        self.tracker.compact(0, self.tracker.curr_batch_idx + 1)
        self.assertEqual(self.publish_and_check()["whole/ids"].tolist(), [22, 23])
        step(self.model, self.optimizer, [25, 125])  # All is compared until the tracker has heard of another lookup.
        self.publish_and_check()

        state = copy.deepcopy(self.model.state_dict())
        local_weight(self.model, "by_columns")[30, 0] = 1
        self.assertEqual(self.publish_and_check()["by_columns/ids"].tolist(), [30])
        self.model.load_state_dict(state)
        self.assertEqual(self.publish_and_check()["by_columns/ids"].tolist(), [30])

        with torch.no_grad():
            self.model.module["plain"].embedding_bags["by_rows"].weight[50] = 1
        self.assertEqual(self.publish_and_check()["by_rows/ids"].tolist(), [50, 150])

        local_weight(self.model, "by_rows").data[40] = 1
        self.assertEqual(self.publish_and_check(scan=True)["by_rows/ids"].tolist(), [40, 140])
        local_weight(self.model, "by_rows").data.mul_(0.5)
        with self.assertWarnsRegex(UserWarning, "'by_rows' have changed without"):
            self.publish_and_check()

    def test_a_collection_that_passes_the_tracker_by_is_scanned(self):
        self.start()
        plain = self.model.module["plain"]
        step(self.model, self.optimizer, [4])
        self.publish_and_check()
        with mock.patch.object(
            plain,
            "compute_and_output_dist",
            lambda context, features: plain.output_dist(context, plain.compute(context, features)),
        ):
            for row in 5, 6:
                step(self.model, self.optimizer, [row])
                self.assertEqual(self.publish_and_check()["whole/ids"].tolist(), [row])
        self.assertIn("whole", self.publisher.scanned)

    def test_the_order_of_a_sharded_collection_is_warned_of(self):
        plans = {"a": ways.table_wise(rank=1, **FUSED), "b": ways.table_wise(rank=0, **FUSED)}
        model = sharded(Model(plain=(bags(*plans), [*plans])), {"plain": plans})
        with self.assertWarnsRegex(UserWarning, r"in the order \['b', 'a'\]"):
            Publisher(model, self.folder)

    def test_an_optimizer_that_rewrites_all_rows_is_not_tracked(self):
        self.start()
        for kernel in self.model.module["twin"]._lookups[0]._emb_modules:
            kernel._emb_module.optimizer = EmbOptimType.EMAINPLACE_ROWWISE_ADAGRAD
        self.publisher.publish()
        self.assertIn("twin", self.publisher.scanned)

    def test_a_data_parallel_table_that_has_left_its_kernel_is_refused(self):
        self.start()
        table = self.model.module["plain"].embedding_bags["copied"]
        table.weight.data = table.weight.data + 1
        with self.assertRaisesRegex(ValueError, "'copied' of '.*plain' has other rows in its state dict"):
            self.publisher.publish()

    def test_a_failure_on_one_rank_raises_on_all_and_loses_nothing(self):
        self.start()
        for rank, broken in (0, "os.fsync"), (1, "embshard.export._record.hashes_of"):
            for call in self.publisher.publish, self.publisher.export:
                step(self.model, self.optimizer)
                failure = mock.patch(broken, side_effect=OSError("broken"))
                with failure if rank == RANK else contextlib.nullcontext(), self.assertRaisesRegex(OSError, "broken"):
                    call()
        self.publish_and_check()
        self.assertEqual(self.server.version, 1)

    def test_a_restart(self):
        self.start()
        step(self.model, self.optimizer)
        weights, state = copy.deepcopy(self.model.state_dict()), self.publisher.state_dict()
        for _ in range(3):
            step(self.model, self.optimizer)
            self.publish_and_check()
        self.model.load_state_dict(weights)
        with self.assertRaisesRegex(ValueError, "different versions"):
            Publisher(self.model, self.folder, state=[state, self.publisher.state_dict()][RANK])
        self.publisher = Publisher(self.model, self.folder, tracker=self.tracker, state=state)
        self.publish_and_check()

    def test_tables_that_share_a_feature_but_not_their_rows_are_scanned(self):
        sizes = {"short": ROWS, "long": 2 * ROWS}
        configs = [torchrec.EmbeddingBagConfig(rows, DIM, name, feature_names=["f"]) for name, rows in sizes.items()]
        model = Model(plain=(torchrec.EmbeddingBagCollection(configs), ["f"]))
        _apply_optimizer_in_backward(torch.optim.SGD, model.parameters(), {"lr": 0.1})
        model.bias = torch.nn.Parameter(torch.zeros(1))
        model = sharded(model, {"plain": {name: ways.row_wise(**FUSED) for name in sizes}})
        publisher = Publisher(model, self.folder, tracker=model.init_torchrec_delta_tracker(DeltaTrackerConfig()))
        self.serve(publisher.path)
        loss_of(model, [150 + RANK]).backward()
        delta = self.follow(publisher.publish())
        self.assertEqual([delta[f"{name}/ids"].tolist() for name in sizes], [[150, 151]] * 2)

    def test_whole_tables_of_two_sizes_that_share_a_feature_are_scanned(self):
        sizes = {"long": 2 * ROWS, "short": ROWS}
        configs = [torchrec.EmbeddingBagConfig(rows, DIM, name, feature_names=["f"]) for name, rows in sizes.items()]
        model = Model(plain=(torchrec.EmbeddingBagCollection(configs), ["f"]))
        model.bias = torch.nn.Parameter(torch.zeros(1))
        model = sharded(model, {"plain": {name: ways.table_wise(rank=0, **FUSED) for name in sizes}})
        publisher = Publisher(model, self.folder, tracker=model.init_torchrec_delta_tracker(DeltaTrackerConfig()))
        self.assertEqual(publisher.scanned, [*sizes])

    def test_deduplicated_tables_that_share_a_feature_are_scanned(self):
        features = {"t": ["a", "b"], "u": ["a"], "alone": ["c"]}
        configs = [torchrec.EmbeddingConfig(ROWS, DIM, name, feature_names=keys) for name, keys in features.items()]
        model = Model(rows=(torchrec.EmbeddingCollection(configs), [*"abc"]))
        model.bias = torch.nn.Parameter(torch.zeros(1))
        model = sharded(model, {"rows": {name: ways.row_wise(**FUSED) for name in features}})
        model.module["rows"]._use_index_dedup = True
        publisher = Publisher(model, self.folder, tracker=model.init_torchrec_delta_tracker(DeltaTrackerConfig()))
        self.assertEqual(publisher.scanned, ["t", "u"])

    def test_position_weights_that_have_left_their_module_are_refused(self):
        config = torchrec.EmbeddingBagConfig(ROWS, DIM, "t", feature_names=["t"])
        weighted = torchrec.EmbeddingBagCollection([config], is_weighted=True)
        processed = FeatureProcessedEmbeddingBagCollection(weighted, PositionWeightedModuleCollection({"t": 3}))
        model = sharded(Model(plain=(processed, ["t"])), {"plain": {"t": ways.table_wise(rank=0, **FUSED)}})
        model.module["plain"]._feature_processors.position_weights["t"] = torch.nn.Parameter(torch.zeros(3))
        with self.assertRaisesRegex(ValueError, "uses other position weights for 't'"):
            Publisher(model, self.folder)

    def test_plain_tables_must_be_the_same_on_all_ranks(self):
        def model_of(rows):
            return torch.nn.ModuleDict({"t": torch.nn.EmbeddingBag.from_pretrained(torch.ones(rows, DIM), mode="sum")})

        with self.assertRaisesRegex(ValueError, "different values for the table 't'"):
            Publisher(model_of(5 + RANK), self.folder)
        publisher = Publisher(model := model_of(5), self.folder)
        model["t"].weight.data[3] += RANK
        with self.assertRaisesRegex(ValueError, "different values for the table 't'"):
            publisher.publish()

    def test_unsharded_collections_must_be_the_same_on_all_ranks(self):
        config = torchrec.EmbeddingBagConfig(ROWS, DIM, "t", feature_names=["t"])
        model = FeatureProcessedEmbeddingBagCollection(
            torchrec.EmbeddingBagCollection([config], is_weighted=True), {"t": PositionWeightedModule(4)}
        )
        for weight in model.parameters():
            weight.data.fill_(1)
        publisher = Publisher(model, self.folder)
        for weight in model.parameters():
            weight.data[3] += RANK
            with self.assertRaisesRegex(ValueError, "different values for the table 't'"):
                publisher.export()
            weight.data.fill_(1)

    def test_hashed_ids(self):
        model = Model(managed=(managed("raw", HashZchManagedCollisionModule(20, CPU, 4)), ["raw"]))
        model = sharded(model, {"managed": {"raw": ways.row_wise(**FUSED)}})
        slots = model.module["managed"]._managed_collision_collection._managed_collision_modules["raw"]

        def fill():  # Only CUDA can insert.
            slots._hash_zch_identities.data[:, 0] = torch.tensor(random.sample(RAW_IDS, 10))

        fill()
        publisher = Publisher(model, self.folder)
        self.serve(publisher.path)
        for _ in range(5):
            self.assert_agrees(model)
            fill()
            self.follow(publisher.publish())
        self.assert_agrees(model)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.filterwarnings("error", ".*without a tracked lookup")
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{FOLDER}/store", patience, world_size=2, rank=RANK)
    result = unittest.main(argv=sys.argv[:1], failfast=True, warnings=False, exit=False).result
    if result.wasSuccessful():
        dist.barrier()
    # A thread of gloo's that frees a tensor while Python shuts down aborts the process.
    os._exit(0 if result.wasSuccessful() else 1)
