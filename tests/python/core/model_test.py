"""Opening a model, its features, updates and reports, and its life among threads and processes."""

import copy
import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import embshard
import numpy as np
from support import Batch, WithModel, same, save_safetensors


class Opening(WithModel):
    def test_is_a_mapping_of_tables(self):
        self.assertEqual(list(self.model), ["users", "words", "items"])
        words = self.model["words"]
        facts = words.name, words.id_count, words.dim, words.precision, words.padding_idx, words.mode, words.features
        self.assertEqual(facts, ("words", 50, 5, "fp32", 3, "mean", ["query"]))
        self.assertEqual([table.is_sequence for table in self.model.values()], [False, False, True])
        self.assertNotIn("nobody", self.model)
        self.assertIsNone(self.model.get(0))
        with self.refuses("'nobody'", KeyError):
            self.model["nobody"]
        self.assertIn("words", str(self.model))

    def test_keeps_to_a_budget(self):
        for ram in ("100kB", 100_000, 1e5, np.int64(100_000)):
            model = self.open(ram=ram)
            self.assertLess(model.memory()["host"], 110_000)
        self.assertGreater(self.model.memory()["host"], 256_000)
        same(model["items"].gather(np.arange(4000)), self.rows["items"])

    def test_plans_for_requests(self):
        with self.refuses("absent", FileNotFoundError):
            self.open(requests=self.folder / "absent.safetensors")
        np.save(self.folder / "items.npy", self.rows["items"])
        np.save(self.folder / "asked.npy", np.arange(1000) % 7)
        self.assertIn(
            "asked.npy", str(embshard.open(self.folder / "items.npy", ram=50_000, requests=self.folder / "asked.npy"))
        )

    def test_changes_the_precision(self):
        model = self.open(precision="fp16", ram=50_000, ssd=self.folder / "rows")
        self.assertEqual(model["items"].precision, "fp16")
        same(model["items"].gather(np.arange(4000)), self.rows["items"])
        self.assertTrue(any((self.folder / "rows").iterdir()))

    def test_names_an_npy_files_table_after_it(self):
        for name in ("plain", "naïve", os.fsdecode(b"latin\xe9")):
            np.save(self.folder / f"{name}.npy", self.user_rows)
            model = embshard.open(self.folder / f"{name}.npy")
            same(model[name].gather(2), self.user_rows[2])
            str(model).encode()

    def test_warns_of_doubts(self):
        path = self.folder / "doubtful.safetensors"
        save_safetensors(path, {"embeddings.items.weight": self.user_rows})
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            embshard.open(path)
        self.assertEqual([(each.filename, "items" in str(each.message)) for each in caught], [(__file__, True)])

    def test_says_why_it_cannot(self):
        with self.refuses("absent", FileNotFoundError) as caught:
            embshard.open(self.folder / "absent.safetensors")
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).code, "not_found")
        (self.folder / "short.safetensors").write_bytes(self.path.read_bytes()[:-1])
        with self.refuses("short.safetensors", embshard.FileError):
            embshard.open(self.folder / "short.safetensors")
        with self.refuses("no path"):
            embshard.open(f"{self.path}\0")
        for message, options in [
            ("16G", {"ram": "16G"}),
            ("negative", {"ram": -1}),
            ("ram must be", {"ram": True}),
            ("threads", {"threads": 0}),
            ("threads", {"threads": 1.5}),
            ("list of", {"tensors": "users"}),
            ("int5", {"precision": "int5"}),
        ]:
            with self.subTest(message), self.refuses(message, embshard.Error):
                self.open(**options)

    def test_is_not_pickled(self):
        for held in (self.model, self.users, self.model.features()):
            for duplicate in (pickle.dumps, copy.deepcopy):
                with self.refuses("embshard.open", TypeError):
                    duplicate(held)

    def test_counts(self):
        model = self.open(statistics=True)
        model["users"].gather([1, 2, 3])
        with self.assertRaises(IndexError):
            model["users"].gather([100])
        counts = model.statistics()["users"]
        self.assertEqual((counts["lookups"], counts["ids"], counts["errors"]), (2, 3, {"bad_id": 1}))
        self.assertIn('table="users"', model.metrics())
        with self.refuses("statistics=True", embshard.Error):
            self.model.statistics()


class Features(WithModel):
    def test_lists_its_outputs(self):
        features = self.model.features()
        self.assertEqual(
            features.pooled, [("viewer", "viewer", 8), ("author@users", "author", 8), ("query", "query", 5)]
        )
        self.assertEqual(features.sequences, [("history", "history", 16), ("author@items", "author", 16)])
        with self.refuses("nobody", KeyError):
            self.model.features(["nobody"])

    def test_looks_all_of_them_up(self):
        features = self.model.features()
        for samples in (0, 1, 7):
            batch = Batch(self.rows, [samples] * 5)
            for pooled, sequences in (
                features(batch.keys, batch.ids, batch.lengths),
                features(tuple(batch.keys), batch.ids, offsets=batch.offsets),
                features(features.prefetch(batch.keys, batch.ids, batch.lengths)),
            ):
                same(pooled, batch.pooled())
                same(sequences, batch.sequences())
            same(features(batch.keys, batch.ids, batch.lengths, weights=batch.weights)[0], batch.pooled(True))

    def test_looks_some_of_them_up(self):
        batch = Batch(self.rows, [3] * 5)
        pooled, sequences = self.model.features(["query", "viewer"])(batch.keys, batch.ids, batch.lengths)
        same(pooled, np.hstack([batch.pooled_blocks()[key] for key in ("query", "viewer")]))
        self.assertIsNone(sequences)
        pooled, sequences = self.model.features(["history"])(batch.keys, batch.ids, batch.lengths, dtype=np.float16)
        same(sequences, batch.sequence("history").ravel().astype(np.float16))
        self.assertIsNone(pooled)

    def test_sees_a_list_of_keys_change(self):
        features, keys = self.model.features(["viewer"]), ["viewer", "other"]
        same(features(keys, [1, 2], [1, 1])[0], self.user_rows[[1]])
        keys.reverse()
        same(features(keys, [1, 2], [1, 1])[0], self.user_rows[[2]])

    def test_takes_batch_sizes_of_each_key(self):
        features, batch = self.model.features(), Batch(self.rows, [2, 1, 3, 2, 1])
        arguments = batch.keys, batch.ids, batch.lengths
        flat = np.concatenate([block.ravel() for block in batch.pooled_blocks().values()])
        same(features(*arguments, batch_sizes=batch.sizes)[0], flat)
        inverse = np.arange(4) % np.array(batch.sizes)[:, None]
        same(features(*arguments, batch_sizes=batch.sizes, inverse=inverse)[0], batch.pooled(inverse=inverse))
        with self.refuses("inverse must have the shape"):
            features(*arguments, batch_sizes=batch.sizes, inverse=inverse.T)

    def test_pools_shared_keys_once(self):
        batch = Batch(self.rows, [3, 3, 3, 3, 1])
        pooled, _ = self.model.features()(batch.keys, batch.ids, batch.lengths, shared=["viewer"])
        same(pooled, batch.pooled(inverse=np.arange(3) % np.array(batch.sizes)[:, None]))

    def test_refuses_a_batch_that_does_not_add_up(self):
        features = self.model.features(["viewer"])
        for message, keys, options in [
            ("either lengths or offsets", ["viewer"], {}),
            ("either lengths or offsets", ["viewer"], {"lengths": [2], "offsets": [0, 2]}),
            ("there are 2", ["viewer"], {"lengths": [1]}),
            ("same number", ["viewer", "other"], {"lengths": [1, 1, 0]}),
            ("1-D", ["viewer"], {"lengths": [[1], [1]]}),
            ("list of names", "viewer", {"lengths": [2]}),
            ("must be a str", [1], {"lengths": [2]}),
            ("no key 'viewer'", [], {"lengths": [2]}),
        ]:
            with self.subTest(message), self.refuses(message, embshard.Error):
                features(keys, [1, 2], **options)


class Updates(WithModel):
    def test_are_seen_whole_or_not_at_all(self):
        model, ones = self.open(live=True), np.ones((2, 8))
        self.assertEqual((model.version, model.update({"users": ([5, 6], ones)}), model.version), (0, 1, 1))
        with self.refuses("id 50", IndexError):
            model.update({"users": ([5, 6], 2 * ones), "words": ([50], np.ones((1, 5)))})
        with self.refuses("'users'.*shape"):
            model.update({"users": ([5, 6], ones.T)})
        same(model["users"].gather([5, 6]), ones.astype(np.float32))
        self.assertEqual(model.update({}, version=9), 9)

    def test_outlast_the_model_in_a_directory(self):
        self.open(updates=self.folder / "updates").update({"users": (5, np.ones(8))})
        same(self.open(updates=self.folder / "updates")["users"].gather(5), np.ones(8, np.float32))

    def test_go_on_from_a_save(self):
        model = self.open(live=True)
        model.update({"users": (5, np.ones(8))}, version=7)
        self.assertEqual(model.save(self.folder / "replica"), 7)
        replica = embshard.open(self.folder / "replica", live=True)
        same(replica["users"].gather(5), np.ones(8, np.float32))
        self.assertEqual(replica.update({}), 8)

    def test_need_a_live_model(self):
        with self.refuses("live", embshard.Error):
            self.model.update({"users": (5, np.ones(8))})


class ThreadsAndProcesses(WithModel):
    def python(self, program):
        start = (
            f"import embshard, os, signal, sys, threading\npath, config = {str(self.path)!r}, {str(self.config)!r}\n"
        )
        ended = subprocess.run([sys.executable, "-c", start + program], capture_output=True, text=True, timeout=300)
        self.assertEqual((ended.returncode, ended.stderr), (0, ""))

    def test_threads_share_a_model_under_updates(self):
        model = self.open(ram=100_000, updates=self.folder / "shared", threads=2)

        def work(seed):
            batch = Batch(self.rows, [20] * 5, seed)
            ids = np.random.default_rng(seed).integers(0, 4000, 500)
            for _ in range(10):
                same(model.features()(batch.keys, batch.ids, batch.lengths)[0], batch.pooled())
                same(model["items"].gather(ids), self.rows["items"][ids])
            model.update({"users": ([98, 99], np.full((2, 8), seed))})
            same(*model["users"].gather([98, 99]))

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(16)))

    def test_more_tables_than_descriptors_are_read_from_a_drive(self):
        tables = {f"embedding_bags.t{i}.weight": np.full((300, 16), i, np.float32) for i in range(200)}
        save_safetensors(self.folder / "many.safetensors", tables)
        self.python("""
import resource, warnings
warnings.filterwarnings("ignore", ".*how its bags are pooled")
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
model = embshard.open(path.replace("model.safetensors", "many.safetensors"), ram="100kB")
for name, table in model.items():
    assert (table.gather([1, 299]) == int(name[1:])).all() and (table.gather(table.prefetch(7)) == int(name[1:])).all()
files = [open(path) for _ in range(16)]
for file in files: file.close()
""")

    def test_a_lookup_releases_the_gil(self):
        # With so long an interval, the other thread runs only if this one lets it.
        self.python("""
import numpy
table, ids = embshard.open(path, config=config)["users"], numpy.zeros((100, 1000), int)
out, go, ran = table.pool(ids), threading.Event(), []
sys.setswitchinterval(1000)
threading.Thread(target=lambda: (go.wait(), ran.append(1)), daemon=True).start()
go.set()
assert any(table.pool(ids, out=out) is out and ran for _ in range(100_000))
""")

    def test_a_child_of_fork_looks_up(self):
        self.python("""
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
table = embshard.open(path, config=config, ram=100_000, threads=2)["items"]
expected = embshard.open(path, config=config)["items"].gather(range(4000))
def keep_busy():
    while True: table.gather(range(4000))
threading.Thread(target=keep_busy, daemon=True).start()
for _ in range(5):
    assert (table.gather(range(4000)) == expected).all()
    if os.fork() == 0: sys.exit(int((table.gather(range(4000)) != expected).any()))
    assert os.wait()[1] == 0
""")

    def test_the_interpreter_ends_while_daemon_threads_look_up(self):
        self.python("""
import time
table, started = embshard.open(path, config=config)["users"], threading.Barrier(5)
def keep_busy():
    started.wait()
    while True: table.gather(list(range(100)))
class SlowToEnd:
    def __del__(self, sleep=time.sleep): sleep(0.1)
sys.slow = SlowToEnd()
for _ in range(4): threading.Thread(target=keep_busy, daemon=True).start()
started.wait()
time.sleep(0.01)
""")

    def test_ctrl_c_ends_a_long_open(self):
        # The thread that loads has this signal blocked, as a system call that cannot be interrupted would.
        self.python("""
def endless(*arguments):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()
signal.signal(signal.SIGINT, signal.default_int_handler)
embshard._core.open = endless
try: embshard.open(path)
except KeyboardInterrupt: sys.exit(0)
sys.exit(1)
""")
