"""Delta files from arrays, and a Publisher in one process. publisher_ranks.py has those in two."""

import io
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import embshard
import numpy as np
import torch
import torchrec
from embshard.export import Changes, Publisher, Revision, export, write_delta
from embshard.export._delta import metadata_of
from following import CPU, DIM, RAW_IDS, ROWS, FollowingCase, Model, bags, managed, step
from safetensors.numpy import load_file, save_file
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule


class Case(FollowingCase):
    def setUp(self):
        random.seed(0)
        torch.manual_seed(0)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))


class WriteDeltaTest(Case):
    def test_a_server_takes_rows_of_each_kind(self):
        model = torch.nn.ModuleDict({"a/b": torch.nn.Embedding(5, 2)})
        revision, path = Revision.first(), self.folder / "delta"
        export(model, self.folder / "model.safetensors", revision=revision)
        self.serve(self.folder / "model.safetensors")
        rows = np.array([[1.0, 2.0], [3.0, 4.0]])
        for ids, values in (
            ([4, 0], rows),
            (np.array([1, 2], np.uint8), rows.astype(">f2").T),
            (torch.tensor([3, 4], dtype=torch.int32), torch.tensor(rows, requires_grad=True).bfloat16()),
            ((0, 2), torch.tensor(rows).T),
            ([], rows[:0]),
        ):
            revision = write_delta(path, {"a/b": Changes(ids=ids, values=values)}, revision)
            self.assertEqual((self.server.apply_delta(path), Revision.of(path)), (revision.version, revision))
            self.assertEqual(self.server["a/b"].gather(np.int64([*map(int, ids)])).tolist(), values.tolist())
        write_delta(path, {}, revision, version=70)
        self.assertEqual(self.server.apply_delta(path), 70)

    def test_quantized_rows_are_neither_misread_nor_rounded_roughly_in_silence(self):
        codes, params = np.uint8([[0, 255, 0, 200, 0, 200]]), np.float16([[1e-6, -1e-4]]).view(np.uint8)
        revision, path = Revision.first(), self.folder / "delta"
        table = {"name": "t", "tensor": "t", "data_type": "INT8", "embedding_dim": 6}
        metadata = {"embshard": json.dumps({"tables": [table]})} | metadata_of(revision)
        save_file({"t": np.hstack([params, codes])}, self.folder / "model", metadata)
        with self.assertWarnsRegex(UserWarning, "some rows of 't' are so small"):
            server = embshard.open(self.folder / "model", live=True)
        write_delta(path, {"t": Changes(ids=[0], values=np.hstack([params, codes]), precision="int8_half")}, revision)
        self.assertRaisesRegex(embshard.Error, "negative scale", server.apply_delta, path)
        write_delta(path, {"t": Changes(ids=[0], values=np.hstack([codes, params]), precision="int8_half")}, revision)
        self.assertEqual(server.apply_delta(path), 1)

    def test_unsigned_ids_keep_their_bits(self):
        write_delta(self.folder / "delta", {"t": Changes(erased=[2**64 - 1, 5, -2])}, Revision.first())
        self.assertEqual(load_file(self.folder / "delta")["t/erased"].tolist(), [-1, 5, -2])

    def test_refuses_what_no_server_would_take(self):
        row = np.ones((1, 2))
        for cause, changes in (
            ("64-bit integers", Changes(ids=[1.5], values=row)),
            ("64-bit integers", Changes(erased=[2**64])),
            ("id 1 twice", Changes(ids=[1], values=row, erased=[1])),
            ("row 3 twice", Changes(assigned_ids=[1, 2], assigned_rows=[3, 3])),
            ("negative row", Changes(rows=[-1], values=row)),
            ("as many", Changes(assigned_ids=[1])),
            ("also the rows", Changes(ids=[1], rows=[1], values=row)),
            ("values together", Changes(ids=[1])),
            ("values together", Changes(values=row)),
            ("2 rows of values", Changes(ids=[1, 2], values=row)),
            ("with a precision", Changes(ids=[1], values=row.astype(np.uint8))),
            ("with a precision", Changes(ids=[1], values=row, precision="int4")),
            ("must be a Changes", ([1], row)),
        ):
            with self.assertRaisesRegex(ValueError, cause):
                write_delta(self.folder / "delta", {"t": changes}, Revision.first())
        with self.assertRaisesRegex(ValueError, "cannot make version 3"):
            write_delta(self.folder / "delta", {}, Revision.first(3), version=3)
        self.assertEqual(os.listdir(self.folder), [])


class PublisherTest(Case):
    def start(self, **settings):
        self.model = Model(plain=(bags("a", "b"), ["a", "b"]), managed=(managed("raw"), ["raw"]))
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1, **settings)
        step(self.model, self.optimizer)  # The first step sets how many ids a managed table considers at each.
        with torch.inference_mode():
            self.publisher = Publisher(self.model, self.folder)
        self.serve(self.publisher.path)

    def train_and_follow(self, ids=None):
        step(self.model, self.optimizer, ids)
        delta = self.follow(self.publisher.publish())
        self.assert_agrees(self.model)
        return delta

    def test_a_delta_has_only_what_changed(self):
        self.start()
        self.assertEqual(self.train_and_follow([7, 199])["a/ids"].tolist(), [7, 199])
        self.assertEqual(self.follow(self.publisher.publish()), {})
        self.assertGreater(sum(len(self.train_and_follow()["raw/erased"]) for _ in range(8)), 10)

    def test_rows_that_change_without_a_lookup(self):
        self.start(weight_decay=0.1)
        self.assertEqual(len(self.train_and_follow()["a/ids"]), ROWS)
        weight = self.model["plain"].embedding_bags["b"].weight.data
        weight[3, :2] *= -1
        weight[5] = weight[5].flip(0)
        self.assertEqual(self.follow(self.publisher.publish())["b/ids"].tolist(), [3, 5])

    def test_other_types_and_plain_modules(self):
        for dtype in torch.float16, torch.bfloat16, torch.float64:
            model = torch.nn.ModuleDict({"t": torch.nn.Embedding(9, 3, dtype=dtype)})
            publisher = Publisher(model, self.folder)
            self.serve(publisher.path)
            model["t"].weight.data[8, 2] = 5
            self.server.apply_delta(publisher.publish())
            self.assertTrue(self.server["t"].gather(torch.arange(9)).equal(model["t"].weight.float()))

    def test_hashed_ids_come_and_go(self):
        id_map = HashZchManagedCollisionModule(20, CPU, 1, is_inference=True)
        model = Model(managed=(managed("raw", id_map), ["raw"]))
        publisher = Publisher(model, self.folder)
        self.serve(publisher.path)
        for _ in range(5):  # Only CUDA can insert.
            id_map._hash_zch_identities.data[:, 0] = torch.tensor(random.sample(RAW_IDS[:25] + [-1] * 5, 20))
            self.follow(publisher.publish())
            self.assert_agrees(model)

    def test_a_failed_write_loses_nothing(self):
        self.start()
        step(self.model, self.optimizer)
        with mock.patch("os.fsync", side_effect=OSError("no space")), self.assertRaisesRegex(OSError, "no space"):
            self.publisher.publish()
        self.assertEqual(os.listdir(self.folder), ["model-0.safetensors"])
        self.train_and_follow()

    def test_position_weights_need_an_export(self):
        tables = torchrec.EmbeddingBagCollection(bags("a").embedding_bag_configs(), is_weighted=True)
        positions = PositionWeightedModuleCollection({"a": 3})
        model = Model(weighted=(FeatureProcessedEmbeddingBagCollection(tables, positions), ["a"]))
        publisher = Publisher(model, self.folder)
        positions.position_weights["a"].data[2] = 7
        with self.assertRaisesRegex(ValueError, "position weights of 'a'"):
            publisher.publish()
        self.serve(publisher.export())
        tables.embedding_bags["a"].weight.data[0] = 1
        self.assertEqual(self.server.apply_delta(publisher.publish()), 2)
        self.assert_agrees(model)

    def test_a_table_cannot_change_its_shape(self):
        model = torch.nn.ModuleDict({"t": torch.nn.Embedding(9, DIM)})
        publisher = Publisher(model, self.folder)
        model["t"] = torch.nn.Embedding(10, DIM)
        with self.assertRaisesRegex(ValueError, "shape or shards of 't'"):
            publisher.publish()

    def test_a_restart_takes_back_what_came_after_its_checkpoint(self):
        self.start()
        for _ in range(4):
            self.train_and_follow()
        step(self.model, self.optimizer)
        torch.save({"model": self.model.state_dict(), "publisher": self.publisher.state_dict()}, saved := io.BytesIO())
        for _ in range(3):
            self.train_and_follow()
        old, checkpoint = self.publisher, torch.load(io.BytesIO(saved.getvalue()))
        self.model.load_state_dict(checkpoint["model"])
        self.publisher = Publisher(self.model, self.folder, state=checkpoint["publisher"])
        self.assertEqual(self.publisher.revision, old.revision)
        self.train_and_follow()

        with self.assertRaisesRegex(FileExistsError, "another publisher"):
            old.publish()
        with self.assertRaisesRegex(ValueError, "other tables"):
            Publisher(bags("c"), self.folder, state=checkpoint["publisher"])
        (self.folder / "delta-6.safetensors").unlink()
        with self.assertRaisesRegex(ValueError, "no delta from"):
            Publisher(self.model, self.folder, state=checkpoint["publisher"])

    def test_a_restart_without_a_state_starts_a_new_model(self):
        self.start()
        self.train_and_follow()
        publisher = Publisher(self.model, self.folder)
        self.assertEqual(publisher.path.name, "model-2.safetensors")
        with self.assertRaises(embshard.OtherModelError):
            self.server.apply_delta(publisher.publish())

    def test_two_ranks(self):
        command = [sys.executable, "-B", Path(__file__).with_name("publisher_ranks.py"), self.folder]
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        logs = [self.enterContext(tempfile.TemporaryFile("w+")) for _ in range(2)]
        ranks = [subprocess.Popen([*command, str(rank)], env=env, stderr=log) for rank, log in enumerate(logs)]
        statuses = [rank.wait() for rank in ranks]
        for log in logs:
            log.seek(0)
        self.assertEqual(statuses, [0, 0], "".join(log.read()[-6000:] for log in logs))
